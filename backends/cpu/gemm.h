/* A gemm (general matrix multiplication), as the built-in kernels and OpenBLAS both see it. */
#ifndef TAPELINE_CPU_GEMM_H
#define TAPELINE_CPU_GEMM_H

#include "backends/cpu/cpu.h"
#include "backends/math/fma.h"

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

/* A tiny product has from 2 terms to this many, and no bias. b's rows are contiguous, and fit a vector. */
enum { TINY_DEPTH = 4 };

/* Whether a few rows meet a b that is larger than the cache. Then b is read a few long rows at a time.
 * Gain: 2x on one row. */
INLINE bool streams_b(const gemm *p) { return p->m <= 4 && p->b.column == 1 && p->k * p->n >= 1 << 21; }

/* Has OpenBLAS compute the product, without regard to strong_zero. Returns false, having written nothing,
 * where it is absent, is not allowed on this device, or cannot take these sizes and strides. */
bool tpn_blas_gemm(cpu_device *cpu, const gemm *p);

#endif
