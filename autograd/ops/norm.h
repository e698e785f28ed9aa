/* The parts of a p-norm, which norm, renorm and their relatives all need. backends/math/norms.h has the
 * formulas. A slice is the set of entries that one norm is taken over. */
#ifndef TAPELINE_NORM_H
#define TAPELINE_NORM_H

#include "autograd/ops/ops.h"

/* For each slice, norm = scale * sum^(1/p). Both tensors keep the reduced axes, at size 1. */
typedef struct {
    double p;
    unsigned axes;
    tensor *scale; /* NULL if the sum is of unscaled powers, with INF_SUBSTITUTE for each infinite entry */
    tensor *sum;
} norm_parts;

/* The parts of the norm of x, or of x - center if `center` is not NULL. That difference is never stored. */
norm_parts tpn_norm_parts(tensor *x, tensor *center, double p, unsigned axes);

/* The same parts with a scale that is not NULL. Every formula but the norm's value needs one. */
norm_parts tpn_with_scale(tpn_context *ctx, norm_parts parts);

/* Writes the norms to `out`, which has the shape of the parts, and returns it. */
tensor *tpn_norm_into(tpn_context *ctx, tensor *out, norm_parts parts);

static inline bool is_1_2_or_3(double p) { return p == 1 || p == 2 || p == 3; }
static inline bool needs_pow(double p) { return !is_1_2_or_3(p) && p != 0 && fabs(p) != INF; }

/* The formulas for the norm's slope (its derivative in each entry), and what they take for each slice. */
typedef struct {
    formula of_norm, of_rescale; /* tpn_norm's gradient, and that of tpn_normalize and tpn_renorm */
    int takes_p;                 /* 1 if they have p as their last input, else 0 */
    tensor *scale_term;          /* 1 / scale for p = 1, 2 or 3, and otherwise the scale */
    tensor *divisor;             /* sum^(1 - 1/p) */
    tpn_dtype compute;           /* the type that the formulas run in */
} slope_terms;
slope_terms tpn_slope_terms(tpn_context *ctx, norm_parts parts, tpn_dtype dtype);

/* The exponents that a scale may have in the type that `dtype` computes in, with a margin. */
static inline double exponent_range(tpn_dtype dtype) { return dtype == TPN_F64 ? 1016 : 120; }

/* FORMULA_rescale's last three inputs, which bring each slice whose norm is over the threshold to the
 * length. */
typedef struct {
    tensor *root, *shift, *divisor, *factor;
} scaling;
scaling tpn_scaling_for(tpn_context *ctx, norm_parts parts, tpn_dtype dtype, double length, double threshold);

/* The norm's slope in each entry of a float64 x, as an op. */
tpn_tensor tpn_norm_slope(tpn_tensor x, double p, unsigned axes);

#endif
