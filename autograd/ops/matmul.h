/* What matrix products and convolutions share: their dtypes, and their arithmetic. */
#ifndef TAPELINE_MATMUL_H
#define TAPELINE_MATMUL_H

#include "autograd/ops/ops.h"

/* The factors have one float dtype, or else one is float32 and the other has 16 bits. The bias, unless it is
 * NULL, has the dtype of either. */
bool tpn_check_factor_dtypes(const tensor *a, const tensor *b, const tensor *bias);

static inline tpn_dtype product_dtype(const tensor *a, const tensor *b) {
    return dtype_of(a) == dtype_of(b) ? dtype_of(a) : TPN_F32;
}

/* Whether a product with such a result is done in mixed precision. If it is, so are its derivatives. */
static inline bool is_mixed(const tpn_context *ctx, tpn_dtype result) {
    return ctx->mixed_precision && result == TPN_F32;
}

/* A result of 16 bits is rounded only by its own dtype. */
static inline product_rules rules_for(bool strong_zero, bool mixed, tpn_dtype result) {
    return (product_rules){strong_zero, mixed, mixed && result == TPN_F32};
}

#endif
