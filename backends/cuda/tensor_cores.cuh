/* A warp's bfloat16 product on tensor cores, which only code for compute capability 8 and later has. In the
 * layouts below, a thread is lane 4 g + t of its warp, and a register holds two neighbours, the first in its
 * low half. */
#ifndef TAPELINE_CUDA_TENSOR_CORES_CUH
#define TAPELINE_CUDA_TENSOR_CORES_CUH

#include "backends/cuda/threads.cuh"

/* Rounds both to nearest, with ties to even. */
DEVICE unsigned pack_bf16([[maybe_unused]] float first, [[maybe_unused]] float second) {
    unsigned pair = 0;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#endif
    return pair;
}

/* sum [16, 8] += a [16, 16] x b [16, 8], in float32.
 *     a[0], a[1]      rows g and g + 8, at columns 2 t and 2 t + 1; a[2] and a[3] are 8 columns on
 *     b0, b1          column g, at rows 2 t and 2 t + 1; b1 is 8 rows on
 *     sum[0], sum[1]  row g, at columns 2 t and 2 t + 1; sum[2] and sum[3] are 8 rows on */
DEVICE void multiply_add_bf16([[maybe_unused]] float (&sum)[4], [[maybe_unused]] const unsigned (&a)[4],
                              [[maybe_unused]] unsigned b0, [[maybe_unused]] unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
                 "{%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

/* Loads four 8 x 8 matrices of 16-bit numbers from shared memory. Lane 8 i + r points to row r of matrix i,
 * aligned to 16 bytes. to[i] gets matrix i's row g, at columns 2 t and 2 t + 1, or those of its transpose. */
template <bool TRANSPOSED>
DEVICE void load_matrices([[maybe_unused]] unsigned (&to)[4], [[maybe_unused]] const void *row) {
#if __CUDA_ARCH__ >= 800
    unsigned address = (unsigned)__cvta_generic_to_shared(row);
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
#endif
}

#endif
