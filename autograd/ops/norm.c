/* The p-norm and its derivatives. Start at tpn_norm, near the end. */
#include "autograd/ops/norm.h"

/* ---- The value ---- */

/* The sum of |x|^p, for p = 1, 2 or 3 and a dtype narrower than float64. It saves the pass that finds a
 * scale, and a division for each entry. Gain: 6x on the 2-norm of a large matrix. */
static tensor *unscaled_sum(tensor *x, tensor *center, double p, unsigned axes) {
    tpn_context *ctx = x->handle.ctx;
    if (center && p == 2)
        return reduce_to_f64(ctx, REDUCE_unscaled_distance_sum2, TPN_F32, axes, INPUTS(x, center));
    if (center)
        return reduce_to_f64(ctx, REDUCE_unscaled_distance_sum, TPN_F64, axes, INPUTS(x, center, NUMBER(p)));
    reduction powers = p == 1 ? REDUCE_unscaled_sum1 : p == 2 ? REDUCE_unscaled_sum2 : REDUCE_unscaled_sum3;
    return reduce_to_f64(ctx, powers, TPN_F32, axes, INPUTS(x));
}

/* The largest |x - center| for p > 0 and otherwise the smallest, and as the second output, how many tie for
 * it, each counting as NUMBER(1). The usual case runs in float32. Gain: 1.5x on an infinity norm and its
 * gradient. */
static reduced dominant_entry(tensor *x, tensor *center, double p, unsigned axes) {
    tpn_context *ctx = x->handle.ctx;
    reducer in_float = {REDUCE_max_abs_ties, TPN_F32, TPN_F32, TPN_F64, axes};
    if (dtype_of(x) != TPN_F64 && !center && p > 0) return tpn_reduce(ctx, in_float, INPUTS(x, NUMBER(1)));
    reducer in_double = {p > 0 ? REDUCE_max_distance : REDUCE_min_distance, TPN_F64, TPN_F64, TPN_F64, axes};
    return tpn_reduce(ctx, in_double, INPUTS(x, center ? center : NUMBER(0), NUMBER(1)));
}

norm_parts tpn_norm_parts(tensor *x, tensor *center, double p, unsigned axes) {
    tpn_context *ctx = x->handle.ctx;
    if (dtype_of(x) != TPN_F64 && is_1_2_or_3(p))
        return (norm_parts){p, axes, NULL, unscaled_sum(x, center, p, axes)};
    tensor *from = center ? center : NUMBER(0);
    if (p == 0) {
        tensor *one = tpn_constant(ctx, TPN_F64, 1);
        return (norm_parts){p, axes, one,
                            reduce_to_f64(ctx, REDUCE_count_nonzero, TPN_F64, axes, INPUTS(x, from))};
    }

    reduced dominant = dominant_entry(x, center, p, axes);
    tensor *scale = dominant.value;
    if (fabs(p) == INF) return (norm_parts){p, axes, scale, dominant.second};
    if (is_1_2_or_3(p)) /* dividing by a power of two is exact */
        tpn_map_into(ctx, scale, FORMULA_power_of_two, TPN_F64,
                     INPUTS(scale, NUMBER(exponent_range(TPN_F64))));
    reduction powers = needs_pow(p) ? REDUCE_general_power_sum : REDUCE_simple_power_sum;
    return (norm_parts){p, axes, scale,
                        reduce_to_f64(ctx, powers, TPN_F64, axes, INPUTS(x, from, scale, NUMBER(p)))};
}

norm_parts tpn_with_scale(tpn_context *ctx, norm_parts parts) {
    if (parts.scale) return parts;
    parts.scale = tpn_map(ctx, TPN_F64, FORMULA_scale_of_unscaled, TPN_F64,
                          INPUTS(parts.sum, NUMBER(parts.p), NUMBER(exponent_range(TPN_F32))));
    parts.sum = tpn_map(ctx, TPN_F64, FORMULA_sum_of_unscaled, TPN_F64,
                        INPUTS(parts.sum, NUMBER(parts.p), parts.scale));
    return parts;
}

/* Whether sum^(1/p) needs no pow, which would cost more than a short slice's whole sum. */
static bool has_plain_root(double p) { return !needs_pow(p) && p != 3; }

tensor *tpn_norm_into(tpn_context *ctx, tensor *out, norm_parts parts) {
    /* An unscaled sum is of float32 or narrower, in which the root of an infinity's substitute overflows. */
    if (parts.p == 2 && !parts.scale) return tpn_map_into(ctx, out, FORMULA_sqrt, TPN_F64, INPUTS(parts.sum));
    formula f = has_plain_root(parts.p) ? FORMULA_plain_norm_value : FORMULA_norm_value;
    return tpn_map_into(ctx, out, f, TPN_F64,
                        INPUTS(parts.scale ? parts.scale : NUMBER(1), parts.sum, NUMBER(parts.p)));
}

/* ---- The derivatives ---- */

/* SIMPLE_SLOPES in backends/math/norms.inc makes these formulas. For p = 0 the divisor is infinite, so the
 * formula for p = 1 gives the 0 that is due. */
static slope_terms formulas_for(double p) {
    if (needs_pow(p))
        return (slope_terms){FORMULA_general_norm_gradient, FORMULA_general_rescale_gradient, .takes_p = 1};
    if (fabs(p) == INF)
        return (slope_terms){FORMULA_norm_inf_gradient, .of_rescale = FORMULA_rescale_inf_gradient};
    if (p == 3) return (slope_terms){FORMULA_norm3_gradient, .of_rescale = FORMULA_rescale3_gradient};
    if (p == 2) return (slope_terms){FORMULA_norm2_gradient, .of_rescale = FORMULA_rescale2_gradient};
    return (slope_terms){FORMULA_norm1_gradient, .of_rescale = FORMULA_rescale1_gradient};
}

slope_terms tpn_slope_terms(tpn_context *ctx, norm_parts parts, tpn_dtype dtype) {
    slope_terms t = formulas_for(parts.p);
    t.compute = needs_pow(parts.p) ? TPN_F64 : compute_type(dtype);
    t.scale_term = parts.scale;
    if (is_1_2_or_3(parts.p))
        t.scale_term = tpn_map(ctx, t.compute, FORMULA_div, TPN_F64, INPUTS(NUMBER(1), parts.scale));
    t.divisor =
        tpn_map(ctx, t.compute, has_plain_root(parts.p) ? FORMULA_plain_norm_divisor : FORMULA_norm_divisor,
                TPN_F64, INPUTS(parts.scale, parts.sum, NUMBER(parts.p)));
    return t;
}

/* g times the norm's slope in each entry of x, in one pass. */
static tensor *times_slope(tpn_context *ctx, tensor *x, norm_parts parts, tensor *g) {
    slope_terms t = tpn_slope_terms(ctx, tpn_with_scale(ctx, parts), dtype_of(x));
    tensor *in[] = {x, t.scale_term, t.divisor, g, NUMBER(parts.p)};
    return tpn_map(ctx, dtype_of(x), t.of_norm, t.compute, (inputs){4 + t.takes_p, in});
}

/* With u the slope and N the norm, the Hessian times g is (p - 1) (g u / x - u sum(g u) / N). u / x is 1 / N
 * for p = 2. Otherwise it counts as 0 at x = 0, as 1 / N does at N = 0: the slope there is a constant by
 * rule. */
static tpn_tensor slope_gradient(const request *r) {
    const norm_parts *parts = r->args;
    if (parts->p == 0 || parts->p == 1 || fabs(parts->p) == INF) return TPN_NONE;
    tpn_tensor x = r->in[0]->handle, u = r->out->handle, g = r->g->handle;
    tpn_tensor norm = tpn_norm(x, parts->p, kept_axes(parts->axes));
    tpn_tensor inverse = tpn_zero_where(norm, 0, tpn_div(constant_like(x, 1), norm));
    tpn_tensor diagonal = tpn_chain_mul(g, parts->p == 2 ? inverse : tpn_zero_where(x, 0, tpn_div(u, x)));
    tpn_tensor rank_one =
        tpn_chain_mul(u, tpn_chain_mul(tpn_sum(tpn_chain_mul(g, u), kept_axes(parts->axes)), inverse));
    return tpn_mul_scalar(tpn_sub(diagonal, rank_one), parts->p - 1);
}

tpn_tensor tpn_norm_slope(tpn_tensor x, double p, unsigned axes) {
    static const op slope = {"norm_slope", slope_gradient, SAVES_BOTH,
                             .gradient_text = "the norm's Hessian @ g"};
    tensor *t = operand(x.ctx, x);
    if (!t) return failed(x.ctx);
    norm_parts parts = tpn_norm_parts(t, NULL, p, axes);
    return record_with(x.ctx, &slope, times_slope(x.ctx, t, parts, NUMBER(1)), INPUTS(t), &parts,
                       sizeof parts);
}

/* One kernel does it, unless the gradient is to be differentiated too: then it is made of ops. */
static tpn_tensor norm_gradient(const request *r) {
    const norm_parts *parts = r->args;
    tpn_tensor g = tpn_restore_axes(r, parts->axes);
    if (!r->ctx->recording)
        return handle_of(r->ctx, times_slope(r->ctx, r->in[0], *parts, operand(r->ctx, g)));
    tpn_tensor slope = tpn_norm_slope(tpn_cast(r->in[0]->handle, TPN_F64), parts->p, parts->axes);
    return tpn_chain_mul(tpn_cast(g, TPN_F64), slope);
}

static tpn_tensor norm_tangent(const request *r) {
    return tpn_tangent_over(r, ((const norm_parts *)r->args)->axes);
}

/* The norm has kinks at a zero entry for p <= 1, at a tie for an infinite p, and where all entries are 0. */
static tpn_tensor at_kink(const request *r) {
    const norm_parts *parts = r->args;
    tpn_tensor x = r->in[0]->handle, norm = tpn_norm(x, parts->p, kept_axes(parts->axes));
    tpn_tensor is_zero = tpn_logical_not(norm);
    if (fabs(parts->p) == INF) return tpn_maximum(is_zero, tpn_tied(tpn_abs(x), norm, parts->axes));
    return parts->p <= 1 ? tpn_at_zero(r) : tpn_minimum(tpn_at_zero(r), is_zero);
}

/* The origin, and for a p between 0 and 1 any zero entry, where the slope is infinite. */
static tpn_tensor at_singular_point(const request *r) {
    const norm_parts *parts = r->args;
    if (parts->p > 0 && parts->p < 1) return tpn_at_zero(r);
    tpn_tensor norm = tpn_norm(r->in[0]->handle, parts->p, kept_axes(parts->axes));
    return tpn_minimum(tpn_at_zero(r), tpn_logical_not(norm));
}
static const singularity norm_of_zero = {
    at_singular_point, "where it is 0",
    "tpn_squared_norm is smooth, and so are tpn_so3_exp and tpn_quat_exp of a rotation vector"};

/* ---- The ops ---- */

/* In the text for traces, $1 is x and $y is the result. */
#define NORM_OP(text)                                                                                       \
    {                                                                                                       \
        "norm", norm_gradient, SAVES_INPUTS, .tangent = norm_tangent, .gradient_text = (text),              \
                                             .kink = {at_kink, "the slope is the mean of those around it"}, \
                                             .singularity = &norm_of_zero                                   \
    }

tpn_tensor tpn_norm(tpn_tensor x, double p, tpn_axes axes) {
    static const op euclidean = NORM_OP("g * $1 / $y");
    static const op extreme = NORM_OP("g * sign($1), shared among the elements of size $y");
    static const op general = NORM_OP("g * sign($1) * (|$1| / $y)^(the norm's p - 1)");
    const op *norm = p == 2 ? &euclidean : fabs(p) == INF ? &extreme : &general;
    unsigned mask;
    tensor *t = enter_float_reduction(x, "norm", axes, &mask);
    if (t && p != p) t = tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "p is NaN");
    if (!t) return failed(x.ctx);
    /* Only a gradient needs the count of ties. Gain: 1.7x on the infinity norm of a large matrix. */
    if (p == INF && count_of(t) > 0 && !will_record(x.ctx, INPUTS(t))) {
        reducer r = {.code = REDUCE_max_abs, .compute = dtype_of(t), .dtype = dtype_of(t), .axes = mask};
        tensor *largest = tpn_drop_axes(x.ctx, tpn_reduce(x.ctx, r, INPUTS(t)).value, mask, axes.keep);
        return record(x.ctx, norm, largest, INPUTS(t));
    }
    norm_parts parts = tpn_norm_parts(t, NULL, p, mask);
    tensor *out = parts.sum ? new_tensor(x.ctx, dtype_of(t), layout_of(parts.sum)) : NULL;
    out = tpn_drop_axes(x.ctx, tpn_norm_into(x.ctx, out, parts), mask, axes.keep);
    return record_with(x.ctx, norm, out, INPUTS(t), &parts, sizeof parts);
}

static tpn_tensor squared_norm_gradient(const request *r) {
    tpn_tensor g = tpn_cast(tpn_restore_axes(r, *(const unsigned *)r->args), compute_type(dtype_of(r->g)));
    tpn_tensor half = tpn_chain_mul(g, upcast(r->in[0]));
    return tpn_add(half, half);
}

tpn_tensor tpn_squared_norm(tpn_tensor x, tpn_axes axes) {
    static const op squared_norm = {"squared_norm", squared_norm_gradient, SAVES_INPUTS,
                                    .tangent = tpn_reduction_tangent, .gradient_text = "g * 2 * $1"};
    unsigned mask;
    tensor *t = enter_float_reduction(x, "squared_norm", axes, &mask);
    if (!t) return failed(x.ctx);
    reducer r = {.code = REDUCE_dot, .compute = dtype_of(t), .dtype = dtype_of(t), .axes = mask};
    tensor *out = tpn_drop_axes(x.ctx, tpn_reduce(x.ctx, r, INPUTS(t, t)).value, mask, axes.keep);
    return record_with(x.ctx, &squared_norm, out, INPUTS(t), &mask, sizeof mask);
}
