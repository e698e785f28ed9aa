/* What the parts of the CUDA backend share: the device's state, and how a kernel is launched.
 *
 * A kernel takes one struct, its job, which holds all that it needs by value. So issuing a command never
 * waits, allocates or copies. */
#ifndef TAPELINE_CUDA_CUH
#define TAPELINE_CUDA_CUH

#include "backends/backend.h"

#include <cuda_runtime.h>

#define DEVICE static __device__ __forceinline__

enum { WARP = 32, BLOCK = 256 };
#define WHOLE_WARP 0xffffffffU

/* Where kernels report a bad index. The thread that raises the flag fills in the report. */
struct fault_line {
    int *raised;          /* on the device, where guarded kernels read it */
    device_fault *report; /* in pinned host memory, so that a wait needs no copy to learn of it */
};

struct cuda_device {
    device base;
    int ordinal, processors;
    size_t memory_size;
    cudaStream_t stream;
    fault_line faults;
    struct {
        bool tried;
        void *library, *handle, *workspace, *sgemm, *dgemm;
    } blas; /* loaded on first need */
};

extern "C" {
kernel tpn_cuda_map, tpn_cuda_reduce, tpn_cuda_matmul, tpn_cuda_gather, tpn_cuda_scatter, tpn_cuda_update;
kernel tpn_cuda_unfold, tpn_cuda_fold, tpn_cuda_radius;

/* Queues a kernel on the device's stream. A failure becomes the device's fault. */
void tpn_cuda_launch(device *d, const void *function, int64_t blocks, int threads, const void *job);

/* Queues a matmul command's bare product, if cuBLAS is there and can take its sizes and strides. */
bool tpn_cublas_multiply(device *d, const command *c);
void tpn_close_cublas(device *d);
}

static inline cuda_device *gpu_of(device *d) { return reinterpret_cast<cuda_device *>(d); }

template <typename Job>
static void launch(device *d, void (*function)(Job), int64_t blocks, int threads, const Job &job) {
    tpn_cuda_launch(d, reinterpret_cast<const void *>(function), blocks, threads, &job);
}

/* A job's guard is the fault flag, or NULL if it runs regardless. */
static inline const int *guard_of(device *d, const command *c) {
    return c->guarded ? gpu_of(d)->faults.raised : nullptr;
}

DEVICE bool halted(const int *guard) { return guard && *guard; }

DEVICE int64_t thread_number() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* A team is 2^bits threads of one warp: the fewest that give each of `count` things a thread, or all 32. */
static inline int team_bits(int64_t count) {
    int bits = 0;
    while (1 << bits < least_i64(count, WARP))
        bits++;
    return bits;
}

#endif
