/* A gemm (general matrix multiplication), as the built-in kernels and OpenBLAS both see it. */
#ifndef TAPELINE_CPU_GEMM_H
#define TAPELINE_CPU_GEMM_H

#include "backends/cpu/cpu.h"

/* Element [h, i, j] lies h batch + i row + j column elements from data. */
typedef struct {
    const void *data;
    int64_t batch, row, column;
} matrices;

/* out [batch, m, n] = a [batch, m, k] x b [batch, k, n] + bias [batch, m, n], where out is contiguous. */
typedef struct {
    int64_t batch, m, k, n;
    matrices a, b;
    matrices bias; /* without one, a zero with strides of 0. It may be out itself */
    void *out;
    bool is_double, reproducible, strong_zero;
    bool computed; /* by BLAS, so that only the repair of NaNs is left */
} gemm;

/* Whether a few rows meet a b that is larger than the cache. Then b is read a few long rows at a time.
 * Gain: 2x on one row. */
INLINE bool streams_b(const gemm *p) { return p->m <= 4 && p->b.column == 1 && p->k * p->n >= 1 << 21; }

/* x y + z, rounded once. Where the processor cannot do that, several C libraries round twice. In double the
 * product is exact, and the sum is rounded to odd, which leaves a trace of all that it lost. */
INLINE float fused_f32(float x, float y, float z) {
#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
    return fmaf(x, y, z);
#else
    double term = (double)x * y, sum = term + z, kept = sum - term;
    double lost = (term - (sum - kept)) + (z - kept);
    uint64_t inexact = fabs(lost) > 0, overshot = (bits_f64(lost) ^ bits_f64(sum)) >> 63;
    return (float)from_bits_f64((bits_f64(sum) - (inexact & overshot)) | inexact);
#endif
}

/* Has OpenBLAS compute the product, without regard to strong_zero. Returns false, having written nothing,
 * where it is absent, is not allowed on this device, or cannot take these sizes and strides. */
bool tpn_blas_gemm(cpu_device *cpu, const gemm *p);

#endif
