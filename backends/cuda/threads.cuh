/* What every kernel knows of its threads. NVRTC compiles this header too, so it has no host code. */
#ifndef TAPELINE_CUDA_THREADS_CUH
#define TAPELINE_CUDA_THREADS_CUH

#include "backends/command.h"

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__

enum { WARP = 32, BLOCK = 256 };
#define WHOLE_WARP 0xffffffffU

/* From compute capability 9 on, a kernel starts while the one before it still runs, which hides the time that
 * a launch takes. Gain: 1.3x on the replayed tiny step.
 * So every kernel calls one of these two before it touches memory. */
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE bool is_halted(const int *guard) {
    wait_for_previous_kernel();
    return guard && *guard;
}

DEVICE int64_t thread_number() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

/* The sum of x over a warp, or over each run of `lanes` of its threads. Every thread gets the same bits, as
 * addition commutes. */
template <typename T> DEVICE T sum_of_warp(T x, int lanes = WARP) {
    for (int gap = lanes / 2; gap > 0; gap /= 2)
        x += __shfl_xor_sync(WHOLE_WARP, x, gap);
    return x;
}

/* Calls visit(0) to visit(COUNT - 1) without a loop, so that arrays with that index stay in registers. */
template <int COUNT, typename Visit> DEVICE void unrolled(Visit visit) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        visit(i);
}

#endif
