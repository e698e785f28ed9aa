/* Scaling slices to a given norm: y = x length / N, for each slice whose norm N is over a threshold.
 *
 * With u the norm's slope, the gradient is (length / N) (g - u sum(g x / N)). */
#include "autograd/ops/norm.h"

/* Every slice is over this threshold. */
#define ALWAYS (-1.0)

typedef struct {
    norm_parts parts;
    scaling s;
    double length, threshold;
} rescale_args;

scaling tpn_scaling_for(tpn_context *ctx, norm_parts parts, tpn_dtype dtype, double length,
                        double threshold) {
    scaling s = {.root =
                     tpn_map(ctx, TPN_F64, FORMULA_norm_root, TPN_F64, INPUTS(parts.sum, NUMBER(parts.p)))};
    inputs in = INPUTS(parts.scale, s.root, NUMBER(length), NUMBER(threshold), NUMBER(exponent_range(dtype)));
    s.shift = tpn_map(ctx, compute_type(dtype), FORMULA_scaling_shift, TPN_F64, in);
    s.divisor = tpn_map(ctx, compute_type(dtype), FORMULA_scaling_divisor, TPN_F64, in);
    s.factor = tpn_map(ctx, compute_type(dtype), FORMULA_scaling_factor, TPN_F64, in);
    return s;
}

static tpn_tensor rescaled(const op *o, tpn_tensor x, double p, unsigned axes, double length,
                           double threshold) {
    tpn_context *ctx = x.ctx;
    tensor *t = operand(ctx, x);
    if (!t) return failed(ctx);
    norm_parts parts = tpn_with_scale(ctx, tpn_norm_parts(t, NULL, p, axes));
    rescale_args a = {parts, tpn_scaling_for(ctx, parts, dtype_of(t), length, threshold), length, threshold};
    tensor *out = tpn_map(ctx, dtype_of(t), FORMULA_rescale, dtype_of(t),
                          INPUTS(t, a.s.shift, a.s.divisor, a.s.factor));
    return record_with(ctx, o, out, INPUTS(t), &a, sizeof a);
}

static tpn_tensor fused_gradient(const request *r) {
    const rescale_args *a = r->args;
    tpn_context *ctx = r->ctx;
    tensor *x = r->in[0], *scale = a->parts.scale;
    tpn_dtype compute = compute_type(dtype_of(x));
    tensor *inverse = tpn_map(ctx, compute, FORMULA_inverse_power_of_two, TPN_F64,
                              INPUTS(scale, NUMBER(exponent_range(compute))));
    tensor *dot = reduce_to_f64(ctx, REDUCE_shifted_dot, compute, a->parts.axes, INPUTS(x, inverse, r->g));
    slope_terms t = tpn_slope_terms(ctx, a->parts, compute);
    tensor *projection = tpn_map(ctx, t.compute, FORMULA_projection, TPN_F64,
                                 INPUTS(dot, scale, a->s.root, inverse, NUMBER(a->threshold)));
    tensor *quotient = tpn_map(ctx, t.compute, FORMULA_div, t.compute, INPUTS(a->s.factor, a->s.divisor));
    tensor *in[] = {x, t.scale_term, t.divisor, r->g, projection, a->s.shift, quotient, NUMBER(a->parts.p)};
    return handle_of(ctx, tpn_map(ctx, dtype_of(x), t.of_rescale, t.compute, (inputs){7 + t.takes_p, in}));
}

static tpn_tensor at_threshold(const request *r) {
    const rescale_args *a = r->args;
    tpn_tensor norm = tpn_norm(upcast(r->in[0]), a->parts.p, kept_axes(a->parts.axes));
    return tpn_eq(norm, constant_like(norm, greatest_f64(a->threshold, 0)));
}

static tpn_tensor at_origin(const request *r) { return tpn_minimum(tpn_at_zero(r), at_threshold(r)); }
static const singularity direction_of_zero = {
    at_origin, "where its slice is all zeros",
    "tpn_so3_exp and tpn_quat_exp are smooth there, and so is a series in tpn_squared_norm"};

static tpn_tensor rescale_gradient(const request *r);
static const op normalize = {"normalize",
                             rescale_gradient,
                             SAVES_INPUTS,
                             .gradient_text = "(g - the norm's slope * sum(g * $y)) / norm",
                             .kink = {at_threshold, "a slice of zeros has gradient 0"},
                             .singularity = &direction_of_zero};

static tpn_tensor rescale_gradient(const request *r) {
    if (!r->ctx->recording) return fused_gradient(r);
    const rescale_args *a = r->args;
    tpn_axes axes = kept_axes(a->parts.axes);
    tpn_tensor x = tpn_cast(r->in[0]->handle, TPN_F64), g = tpn_cast(r->g->handle, TPN_F64);
    tpn_tensor norm = tpn_norm(x, a->parts.p, axes), slope = tpn_norm_slope(x, a->parts.p, a->parts.axes);
    tpn_tensor projection =
        tpn_sum(tpn_chain_mul(g, rescaled(&normalize, x, a->parts.p, a->parts.axes, 1, ALWAYS)), axes);
    tpn_tensor factor = tpn_zero_where(norm, 0, tpn_div(constant_like(x, a->length), norm));
    tpn_tensor scaled = tpn_chain_mul(factor, tpn_sub(g, tpn_chain_mul(slope, projection)));
    tensor *composed = operand(r->ctx, tpn_where(tpn_le(norm, constant_like(x, a->threshold)), g, scaled));

    /* Those ops are there to be differentiated. The value is the kernel's, which has the wider range. */
    static const op same = {"copy", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
    return record(r->ctx, &same, operand(r->ctx, fused_gradient(r)), INPUTS(composed));
}

static bool check_positive_p(tpn_context *ctx, double p) {
    return p > 0 || tpn_fail(ctx, TPN_ERROR_ARGUMENT, "p must be above 0, not %g", p);
}

tpn_tensor tpn_renorm(tpn_tensor x, double p, int axis, double max_norm) {
    static const op renorm = {
        "renorm", rescale_gradient, SAVES_INPUTS,
        .gradient_text =
            "g in a slice that was left alone, else (g * max_norm - the norm's slope * sum(g * $y)) / norm",
        .kink = {at_threshold, "a slice on the boundary is left alone"}};
    unsigned mask;
    const tensor *t = enter_float_reduction(x, "renorm", TPN_AXES(axis), &mask);
    if (!t || !check_positive_p(x.ctx, p)) return failed(x.ctx);
    if (!(max_norm >= 0)) tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "max_norm must be 0 or more, not %g", max_norm);
    if (dtype_of(t) != TPN_F64) max_norm = (float)max_norm;
    return rescaled(&renorm, x, p, all_axes(rank_of(t)) & ~mask, max_norm, max_norm > 0 ? max_norm : ALWAYS);
}

tpn_tensor tpn_normalize(tpn_tensor x, double p, tpn_axes axes) {
    unsigned mask;
    if (!enter_float_reduction(x, "normalize", axes, &mask) || !check_positive_p(x.ctx, p))
        return failed(x.ctx);
    return rescaled(&normalize, x, p, mask, 1, ALWAYS);
}
