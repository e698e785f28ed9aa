/* A card that plans steps and has NVRTC compile their kernels, but runs nothing. So a machine without a GPU
 * can test that much. Its memory is the host's. */
#ifndef TAPELINE_TESTS_PLAN_PRETEND_GPU_H
#define TAPELINE_TESTS_PLAN_PRETEND_GPU_H

#include "backends/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

backend pretend_backend(void);
device *open_pretend_gpu(int capability);
void close_pretend_gpu(device *d);

#ifdef __cplusplus
}
#endif

#endif
