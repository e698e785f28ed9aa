/* Compiled while the build is configured, to learn whether this nvcc can make the backend. */
#include <bitset>
#include <cublas_v2.h>
#include <cuda.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "gpu_arch names an architecture under sm_70"
#endif

__global__ void probe_kernel(unsigned *peers) { *peers = __match_any_sync(~0U, *peers); }
