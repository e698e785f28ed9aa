/* The arithmetic of product_rules, one term at a time. Numbers of either compute type travel as double. */
#ifndef TAPELINE_CPU_PRODUCT_TERMS_H
#define TAPELINE_CPU_PRODUCT_TERMS_H

#include "backends/cpu/gemm.h"

static inline double read_factor(const view *v, int64_t at, product_rules rules) {
    double x = read_element_f64(v->dtype, v->data, at);
    return rules.bf16_factors ? (double)round_to_bf16((float)x) : x;
}

static inline double add_term(tpn_dtype compute, double x, double y, double sum) {
    return compute == TPN_F64 ? fma(x, y, sum) : (double)fused_f32((float)x, (float)y, (float)sum);
}

static inline void write_sum(const view *out, int64_t at, double sum, product_rules rules) {
    write_element_f64(out->dtype, out->data, at, rules.bf16_result ? (double)round_to_bf16((float)sum) : sum);
}

#endif
