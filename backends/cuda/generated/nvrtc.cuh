#ifndef TAPELINE_CUDA_NVRTC_CUH
#define TAPELINE_CUDA_NVRTC_CUH

#include "backends/cuda/cuda.cuh"

enum { MOST_MODULES = 16 };

extern "C" {
/* Compiles up to MOST_MODULES sources side by side, and loads each as a module. A source may include
 * "library.cuh". A failure becomes the device's fault. */
void tpn_nvrtc_build(device *d, int count, const char *const *sources, CUmodule *modules);

/* Whether this NVRTC is of the release that built the eager kernels. It then has their float64 functions. */
bool tpn_nvrtc_has_own_libm(device *d);
}

#endif
