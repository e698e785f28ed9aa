/* The p-norm and its derivatives. */
#include "autograd/ops/norm.h"

measure tpn_measure(tensor *x, tensor *origin, double p, unsigned axes) {
    tpn_context *ctx = x->handle.ctx;
    measure m = {p, axes, NULL, NULL};
    bool as_stored = dtype_of(x) != TPN_F64 && !origin;
    if (dtype_of(x) != TPN_F64 && is_small_whole(p)) {
        m.sum =
            origin
                ? reduce_wide(ctx, REDUCE_unscaled_gap_sum, TPN_F64, axes, INPUTS(x, origin, NUMBER(p)))
                : reduce_wide(ctx, (reduction)(REDUCE_unscaled_sum1 + (int)p - 1), TPN_F32, axes, INPUTS(x));
        return m;
    }
    tensor *zero = NUMBER(0), *one = NUMBER(1), *from = origin ? origin : zero;
    if (p == 0) {
        m.scale = tpn_constant(ctx, TPN_F64, 1);
        m.sum = reduce_wide(ctx, REDUCE_nonzero_gaps, TPN_F64, axes, INPUTS(x, from));
        return m;
    }

    reducer by_gap = {p > 0 ? REDUCE_largest_gap : REDUCE_smallest_gap, TPN_F64, TPN_F64, TPN_F64, axes};
    reducer by_size = {REDUCE_largest_size, TPN_F32, TPN_F32, TPN_F64, axes};
    reduced dominant = as_stored && p > 0 ? tpn_reduce(ctx, by_size, INPUTS(x, one))
                                          : tpn_reduce(ctx, by_gap, INPUTS(x, from, one));
    m.scale = dominant.value;
    m.sum = dominant.tally;
    if (fabs(p) == INF) return m;
    if (is_small_whole(p))
        tpn_map_into(ctx, m.scale, FORMULA_binade, TPN_F64, INPUTS(m.scale, NUMBER(exponent_range(TPN_F64))));
    reduction powers = needs_pow(p) ? REDUCE_general_power_sum : REDUCE_simple_power_sum;
    m.sum = reduce_wide(ctx, powers, TPN_F64, axes, INPUTS(x, from, m.scale, NUMBER(p)));
    return m;
}

measure tpn_with_scale(tpn_context *ctx, measure m) {
    if (m.scale) return m;
    m.scale = tpn_map(ctx, TPN_F64, FORMULA_scale_of_unscaled, TPN_F64,
                      INPUTS(m.sum, NUMBER(m.p), NUMBER(exponent_range(TPN_F32))));
    m.sum = tpn_map(ctx, TPN_F64, FORMULA_sum_of_unscaled, TPN_F64, INPUTS(m.sum, NUMBER(m.p), m.scale));
    return m;
}

tensor *tpn_norm_of(tpn_context *ctx, measure m, tpn_dtype dtype) {
    return tpn_map(ctx, dtype, FORMULA_norm_value, TPN_F64,
                   INPUTS(m.scale ? m.scale : NUMBER(1), m.sum, NUMBER(m.p)));
}

/* For p = 0 the divisor is infinite, so any simple formula gives the 0 that is due. */
static slope_terms formulas_for(double p) {
    if (needs_pow(p))
        return (slope_terms){FORMULA_general_norm_gradient, FORMULA_general_rescale_gradient, .takes_p = 1};
    if (fabs(p) == INF)
        return (slope_terms){FORMULA_norm_inf_gradient, .of_rescale = FORMULA_rescale_inf_gradient};
    if (p == 3) return (slope_terms){FORMULA_norm3_gradient, .of_rescale = FORMULA_rescale3_gradient};
    if (p == 2) return (slope_terms){FORMULA_norm2_gradient, .of_rescale = FORMULA_rescale2_gradient};
    return (slope_terms){FORMULA_norm1_gradient, .of_rescale = FORMULA_rescale1_gradient};
}

slope_terms tpn_slope_terms(tpn_context *ctx, measure m, tpn_dtype dtype) {
    slope_terms t = formulas_for(m.p);
    t.compute = needs_pow(m.p) ? TPN_F64 : compute_type(dtype);
    t.key = m.scale;
    if (is_small_whole(m.p))
        t.key = tpn_map(ctx, t.compute, FORMULA_div, TPN_F64, INPUTS(NUMBER(1), m.scale));
    t.divisor = tpn_map(ctx, t.compute, FORMULA_norm_divisor, TPN_F64, INPUTS(m.scale, m.sum, NUMBER(m.p)));
    return t;
}

/* chain(g, slope), in one pass. */
static tensor *times_slope(tpn_context *ctx, tensor *x, measure m, tensor *g) {
    slope_terms t = tpn_slope_terms(ctx, tpn_with_scale(ctx, m), dtype_of(x));
    tensor *in[] = {x, t.key, t.divisor, g, NUMBER(m.p)};
    return tpn_map(ctx, dtype_of(x), t.of_norm, t.compute, (inputs){4 + t.takes_p, in});
}

/* With u the slope and N the norm, the Hessian times g is (p - 1) (g u / x - u sum(g u) / N). u / x is 1 / N
 * for p = 2. Otherwise it counts as 0 at x = 0, as 1 / N does at N = 0: the slope there is a constant by
 * rule. */
static tpn_tensor slope_gradient(const request *r) {
    const measure *m = r->args;
    if (m->p == 0 || m->p == 1 || fabs(m->p) == INF) return TPN_NONE;
    tpn_tensor x = r->in[0]->handle, u = r->out->handle, g = r->g->handle;
    tpn_tensor norm = tpn_norm(x, m->p, kept_axes(m->axes));
    tpn_tensor inverse = tpn_zero_where(norm, 0, tpn_div(constant_like(x, 1), norm));
    tpn_tensor own = tpn_chain(g, m->p == 2 ? inverse : tpn_zero_where(x, 0, tpn_div(u, x)));
    tpn_tensor shared = tpn_chain(u, tpn_chain(tpn_sum(tpn_chain(g, u), kept_axes(m->axes)), inverse));
    return tpn_mul_scalar(tpn_sub(own, shared), m->p - 1);
}

tpn_tensor tpn_norm_slope(tpn_tensor x, double p, unsigned axes) {
    static const op slope = {"norm_slope", slope_gradient, SAVES_BOTH, .words = "the norm's Hessian @ g"};
    tensor *t = operand(x.ctx, x);
    if (!t) return failed(x.ctx);
    measure m = tpn_measure(t, NULL, p, axes);
    return record_with(x.ctx, &slope, times_slope(x.ctx, t, m, NUMBER(1)), INPUTS(t), &m, sizeof m);
}

static tpn_tensor norm_gradient(const request *r) {
    const measure *m = r->args;
    tpn_tensor g = tpn_restore_axes(r, m->axes);
    if (!r->ctx->recording) return handle_of(r->ctx, times_slope(r->ctx, r->in[0], *m, operand(r->ctx, g)));
    tpn_tensor slope = tpn_norm_slope(tpn_cast(r->in[0]->handle, TPN_F64), m->p, m->axes);
    return tpn_chain(tpn_cast(g, TPN_F64), slope);
}

/* A zero entry for p <= 1, a tie for an infinite p, and the origin. */
static tpn_tensor at_corner(const request *r) {
    const measure *m = r->args;
    tpn_tensor x = r->in[0]->handle, norm = tpn_norm(x, m->p, kept_axes(m->axes));
    tpn_tensor origin = tpn_logical_not(norm);
    if (fabs(m->p) == INF) return tpn_maximum(origin, tpn_tied(tpn_abs(x), norm, m->axes));
    return m->p <= 1 ? tpn_at_zero(r) : tpn_minimum(tpn_at_zero(r), origin);
}

tpn_tensor tpn_norm(tpn_tensor x, double p, tpn_axes axes) {
    static const op norm = {"norm", norm_gradient, SAVES_INPUTS,
                            .words = "g * sign($1) * (|$1| / $y)^(p - 1)",
                            .kink = {at_corner, "the slope is the mean of those around it"}};
    unsigned mask;
    tensor *t = enter_float_reduction(x, "norm", axes, &mask);
    if (t && p != p) t = tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "p is NaN");
    if (!t) return failed(x.ctx);
    if (p == INF && count_of(t) > 0 && !will_record(x.ctx, INPUTS(t))) { /* only a slope counts the ties */
        reducer r = {.code = REDUCE_max_size, .compute = dtype_of(t), .dtype = dtype_of(t), .axes = mask};
        tensor *largest = tpn_drop_axes(x.ctx, tpn_reduce(x.ctx, r, INPUTS(t)).value, mask, axes.keep);
        return record(x.ctx, &norm, largest, INPUTS(t));
    }
    measure m = tpn_measure(t, NULL, p, mask);
    tensor *out = tpn_drop_axes(x.ctx, tpn_norm_of(x.ctx, m, dtype_of(t)), mask, axes.keep);
    return record_with(x.ctx, &norm, out, INPUTS(t), &m, sizeof m);
}

static tpn_tensor squared_norm_gradient(const request *r) {
    tpn_tensor g = tpn_cast(tpn_restore_axes(r, *(const unsigned *)r->args), compute_type(dtype_of(r->g)));
    tpn_tensor half = tpn_chain(g, widened(r->in[0]));
    return tpn_add(half, half);
}

tpn_tensor tpn_squared_norm(tpn_tensor x, tpn_axes axes) {
    static const op squared_norm = {"squared_norm", squared_norm_gradient, SAVES_INPUTS,
                                    .words = "g * 2 * $1"};
    unsigned mask;
    tensor *t = enter_float_reduction(x, "squared_norm", axes, &mask);
    if (!t) return failed(x.ctx);
    reducer r = {.code = REDUCE_dot, .compute = dtype_of(t), .dtype = dtype_of(t), .axes = mask};
    tensor *out = tpn_drop_axes(x.ctx, tpn_reduce(x.ctx, r, INPUTS(t, t)).value, mask, axes.keep);
    return record_with(x.ctx, &squared_norm, out, INPUTS(t), &mask, sizeof mask);
}
