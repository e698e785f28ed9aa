#ifndef TAPELINE_CUDA_NVRTC_CUH
#define TAPELINE_CUDA_NVRTC_CUH

#include "backends/cuda/cuda.cuh"

struct compilation {
    const char *source; /* which may include "library.cuh" */
    char *machine_code; /* from malloc, or NULL if there is an error */
    char error[sizeof cuda_device::compiler_error];
};

/* Several threads may call this at once. */
extern "C" void tpn_nvrtc_compile(const nvrtc *compiler, compilation *job);

#endif
