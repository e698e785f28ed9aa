/* A matrix product, as the built-in kernels and OpenBLAS both see it. */
#ifndef TAPELINE_PRODUCT_H
#define TAPELINE_PRODUCT_H

#include "backends/cpu/cpu.h"

/* Element [h, i, j] lies h batch + i row + j column elements from data. */
typedef struct {
    const void *data;
    int64_t batch, row, column;
} matrices;

/* out [batch, m, n] = a [batch, m, k] x b [batch, k, n] + bias [batch, m, n], where out is dense. */
typedef struct {
    int64_t batch, m, k, n;
    matrices a, b;
    matrices bias; /* without one, a zero with strides of 0. It may be out itself */
    void *out;
    bool is_double, reproducible, strong_zero;
    bool computed; /* by BLAS, so that only strong_zero is left to see to */
} product;

/* Has OpenBLAS compute the product, without regard to strong_zero. Returns false, having written nothing,
 * where it is absent, is not allowed on this device, or cannot take these sizes and strides. */
bool tpn_blas_product(cpu_device *cpu, const product *p);

#endif
