/* Measuring slices by a p-norm, which norm, renorm and their relatives share. backends/math/norms.h has the
 * formulas. */
#ifndef TAPELINE_NORM_H
#define TAPELINE_NORM_H

#include "autograd/ops/ops.h"

/* norm = scale sum^(1/p), for each slice. Both are float64, with the axes kept. */
typedef struct {
    double p;
    unsigned axes;
    tensor *scale, *sum; /* a NULL scale is 1, with a stand-in for each infinite entry in the sum */
} measure;

/* Of x, or of x - origin if there is one, which is never stored. */
measure tpn_measure(tensor *x, tensor *origin, double p, unsigned axes);

/* The same measure with a scale, as every formula but the norm's value needs. */
measure tpn_with_scale(tpn_context *ctx, measure m);

tensor *tpn_norm_of(tpn_context *ctx, measure m, tpn_dtype dtype);

/* What the slope divides by, for a measure with a scale. */
static inline tensor *divisor_of(tpn_context *ctx, measure m) {
    return tpn_map(ctx, TPN_F64, FORMULA_norm_divisor, TPN_F64, INPUTS(m.scale, m.sum, NUMBER(m.p)));
}

static inline bool is_small_whole(double p) { return p == 1 || p == 2 || p == 3; }
static inline bool needs_pow(double p) { return !is_small_whole(p) && p != 0 && fabs(p) != INF; }

/* The norm's slope in each entry of a float64 x, as an op. */
tpn_tensor tpn_norm_slope(tpn_tensor x, double p, unsigned axes);

#endif
