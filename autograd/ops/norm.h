/* Measuring slices by a p-norm, which norm, renorm and their relatives share. backends/math/norms.h has the
 * formulas. */
#ifndef TAPELINE_NORM_H
#define TAPELINE_NORM_H

#include "autograd/ops/ops.h"

/* norm = scale sum^(1/p), for each slice. Both have the axes kept. */
typedef struct {
    double p;
    unsigned axes;
    tensor *scale, *sum; /* a NULL scale is 1, with a stand-in for each infinite entry in the sum */
} norm_parts;

/* Of x, or of x - origin if there is one, which is never stored. */
norm_parts tpn_norm_parts(tensor *x, tensor *origin, double p, unsigned axes);

/* The same measure with a scale, as every formula but the norm's value needs. */
norm_parts tpn_with_scale(tpn_context *ctx, norm_parts parts);

tensor *tpn_norm_from_parts(tpn_context *ctx, norm_parts parts, tpn_dtype dtype);

static inline bool is_1_2_or_3(double p) { return p == 1 || p == 2 || p == 3; }
static inline bool needs_pow(double p) { return !is_1_2_or_3(p) && p != 0 && fabs(p) != INF; }

/* What the slope's formulas take for each slice, for a measure with a scale, and the type that they run in.
 */
typedef struct {
    formula of_norm, of_rescale; /* the gradients */
    int takes_p;                 /* 1 if they have p as their last input, else 0 */
    tensor *scale_term, *divisor;
    tpn_dtype compute;
} slope_terms;
slope_terms tpn_slope_terms(tpn_context *ctx, norm_parts parts, tpn_dtype dtype);

/* The exponents that a scale may have in the type that `dtype` computes in, with room to spare. */
static inline double exponent_range(tpn_dtype dtype) { return dtype == TPN_F64 ? 1016 : 120; }

/* FORMULA_rescale's last three inputs, which bring each slice whose norm is over the threshold to the length.
 */
typedef struct {
    tensor *root, *shift, *divisor, *factor;
} scaling;
scaling tpn_scaling_for(tpn_context *ctx, norm_parts parts, tpn_dtype dtype, double length, double threshold);

/* The norm's slope in each entry of a float64 x, as an op. */
tpn_tensor tpn_norm_slope(tpn_tensor x, double p, unsigned axes);

#endif
