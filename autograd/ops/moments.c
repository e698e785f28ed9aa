/* Variance and standard deviation. backends/math/moments.h says how infinity is met. */
#include "autograd/ops/moments.h"

tensor *tpn_largest_if_f64(tensor *x, unsigned axes) {
    return dtype_of(x) == TPN_F64 ? tpn_norm_parts(x, NULL, INF, axes).scale
                                  : tpn_constant(x->handle.ctx, TPN_F64, 0);
}

tpn_tensor tpn_made_finite(tensor *x, unsigned axes) {
    static const op finite = {"finite", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
    tpn_context *ctx = x->handle.ctx;
    double substitute = dtype_of(x) == TPN_F64 ? INF_SUBSTITUTE_F64 : INF_SUBSTITUTE;
    tensor *substituted = tpn_map(ctx, TPN_F64, FORMULA_substitute_inf, TPN_F64,
                                  INPUTS(x, NUMBER(substitute), tpn_largest_if_f64(x, axes)));
    return record(ctx, &finite, substituted, INPUTS(x));
}

/* Measuring from the first entry makes it exactly 0 for a constant slice. */
tpn_tensor tpn_centered(tensor *x, unsigned axes) {
    tpn_tensor wide = tpn_made_finite(x, axes), first = tpn_detach(wide);
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axes >> axis & 1U) first = tpn_slice(first, axis, 0, 1, 1);
    tpn_tensor shifted = tpn_sub(wide, first);
    return tpn_sub(shifted, tpn_mean(shifted, kept_axes(axes)));
}

/* y, which was computed from tpn_centered(x), with the substitutes of a float64 x turned back into infinity.
 */
static tpn_tensor at_limit(tpn_tensor y, tensor *x, unsigned axes) {
    if (dtype_of(x) != TPN_F64) return y;
    tensor *largest = tpn_largest_if_f64(x, axes);
    tensor *rest =
        tpn_map(y.ctx, TPN_F64, FORMULA_rest_of_limit, TPN_F64, INPUTS(operand(y.ctx, y), largest));
    return tpn_add(y, handle_of(y.ctx, rest));
}

typedef struct {
    unsigned axes;
    double freedom; /* n - correction, or 0 if that is negative */
} variance_args;

static tensor *enter_variance(tpn_tensor x, const char *call, tpn_axes axes, int correction,
                              variance_args *a) {
    tensor *t = enter_float_reduction(x, call, axes, &a->axes);
    if (t) a->freedom = greatest_f64((double)tpn_count_along(layout_of(t), a->axes) - correction, 0);
    return t;
}

static tpn_tensor var_gradient(const request *r) {
    const variance_args *a = r->args;
    tpn_tensor weight = tpn_div_scalar(tpn_cast(tpn_restore_axes(r, a->axes), TPN_F64), a->freedom / 2);
    return tpn_chain_mul(weight, at_limit(tpn_centered(r->in[0], a->axes), r->in[0], a->axes));
}

tpn_tensor tpn_var(tpn_tensor x, tpn_axes axes, int correction) {
    static const op var = {"var", var_gradient, SAVES_INPUTS, .tangent = tpn_reduction_tangent,
                           .gradient_text = "g * 2 * ($1 - mean($1)) / (n - correction)"};
    variance_args a;
    tensor *t = enter_variance(x, "var", axes, correction, &a);
    if (!t) return failed(x.ctx);
    tensor *out = new_tensor(x.ctx, dtype_of(t),
                             tpn_new_layout(x.ctx, tpn_reduced_shape(layout_of(t), a.axes, axes.keep)));
    composite parent = begin_composite(x.ctx, var, INPUTS(t));
    tpn_scope scope = tpn_begin_inference(x.ctx);
    tensor *squares = operand(x.ctx, tpn_squared_norm(tpn_centered(t, a.axes), axes));
    tpn_map_into(x.ctx, out, FORMULA_div, TPN_F64, INPUTS(squares, NUMBER(a.freedom)));
    tpn_end(scope);
    return tpn_end_composite(&parent, record_with(x.ctx, &var, out, INPUTS(t), &a, sizeof a));
}

static const singularity spread_of_zero = {tpn_at_zero_result, "where the deviation is 0",
                                           "tpn_var is smooth"};

tpn_tensor tpn_std(tpn_tensor x, tpn_axes axes, int correction) {
    static const op std = {"std", .gradient_text = "g * ($1 - mean($1)) / ((n - correction) * $y)",
                           .kink = {tpn_at_zero_result, "constant input has slope 0"},
                           .singularity = &spread_of_zero};
    variance_args a;
    tensor *t = enter_variance(x, "std", axes, correction, &a);
    if (!t) return failed(x.ctx);
    composite parent = begin_composite(x.ctx, std, INPUTS(t));
    /* The root of the variance rounds least. The norm takes over at the kink, and where squares leave the
     * range. */
    tpn_tensor c = tpn_centered(t, a.axes),
               by_norm = tpn_div_scalar(tpn_norm(c, 2, kept_axes(a.axes)), sqrt(a.freedom));
    tpn_tensor variance = tpn_div_scalar(tpn_squared_norm(c, kept_axes(a.axes)), a.freedom);
    tpn_tensor in_range = tpn_eq(variance, tpn_clamp(variance, 0x1p-400, 0x1p400));
    tpn_tensor spread = tpn_where(in_range, tpn_sqrt(variance), by_norm);
    tpn_tensor result = tpn_cast(at_limit(spread, t, a.axes), dtype_of(t));
    return tpn_end_composite(&parent,
                             tpn_reshape(result, tpn_reduced_shape(layout_of(t), a.axes, axes.keep)));
}
