/* A convolution by blocks, in a workspace whose size has a fixed bound for each thread. */
#ifndef TAPELINE_CPU_IMPLICIT_GEMM_H
#define TAPELINE_CPU_IMPLICIT_GEMM_H

#include "backends/cpu/gemm_variants.h"
#include "backends/cpu/window_product.h"

int64_t tpn_implicit_gemm_workspace(const device *d, const window_product *p);
void tpn_implicit_gemm(device *d, const window_product *p, const view *workspace);

#endif
