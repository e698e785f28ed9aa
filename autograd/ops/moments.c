/* Variance, standard deviation and standardising. backends/math/moments.h says how infinity is met. */
#include "autograd/ops/norm.h"

/* Each slice's largest |x|, which only float64 needs to know. */
static tensor *largest_of(tensor *x, unsigned axes) {
    return dtype_of(x) == TPN_F64 ? tpn_norm_parts(x, NULL, INF, axes).scale
                                  : tpn_constant(x->handle.ctx, TPN_F64, 0);
}

/* x - mean(x) in float64. Measuring from the first entry makes that exactly 0 for a constant slice. */
static tpn_tensor centered(tensor *x, unsigned axes) {
    static const op finite = {"finite", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
    tpn_context *ctx = x->handle.ctx;
    double substitute = dtype_of(x) == TPN_F64 ? INF_SUBSTITUTE_F64 : INF_SUBSTITUTE;
    tensor *substituted = tpn_map(ctx, TPN_F64, FORMULA_substitute_inf, TPN_F64,
                                  INPUTS(x, NUMBER(substitute), largest_of(x, axes)));
    tpn_tensor wide = record(ctx, &finite, substituted, INPUTS(x));
    tpn_tensor first = tpn_detach(wide);
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axes >> axis & 1U) first = tpn_slice(first, axis, 0, 1, 1);
    tpn_tensor shifted = tpn_sub(wide, first);
    return tpn_sub(shifted, tpn_mean(shifted, kept_axes(axes)));
}

/* y, which was computed from centered(x), with the substitutes of a float64 x turned back into infinity. */
static tpn_tensor at_limit(tpn_tensor y, tensor *x, unsigned axes) {
    if (dtype_of(x) != TPN_F64) return y;
    tensor *largest = largest_of(x, axes);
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
    return tpn_chain_mul(weight, at_limit(centered(r->in[0], a->axes), r->in[0], a->axes));
}

tpn_tensor tpn_var(tpn_tensor x, tpn_axes axes, int correction) {
    static const op var = {"var", var_gradient, SAVES_INPUTS,
                           .gradient_text = "g * 2 * ($1 - mean($1)) / (n - correction)"};
    variance_args a;
    tensor *t = enter_variance(x, "var", axes, correction, &a);
    if (!t) return failed(x.ctx);
    tensor *out = new_tensor(x.ctx, dtype_of(t),
                             tpn_new_layout(x.ctx, tpn_reduced_shape(layout_of(t), a.axes, axes.keep)));
    composite parent = begin_composite(x.ctx, var, INPUTS(t));
    tpn_scope scope = tpn_begin_inference(x.ctx);
    tensor *squares = operand(x.ctx, tpn_squared_norm(centered(t, a.axes), axes));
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
    tpn_tensor c = centered(t, a.axes),
               by_norm = tpn_div_scalar(tpn_norm(c, 2, kept_axes(a.axes)), sqrt(a.freedom));
    tpn_tensor variance = tpn_div_scalar(tpn_squared_norm(c, kept_axes(a.axes)), a.freedom);
    tpn_tensor in_range = tpn_eq(variance, tpn_clamp(variance, 0x1p-400, 0x1p400));
    tpn_tensor spread = tpn_where(in_range, tpn_sqrt(variance), by_norm);
    tpn_tensor result = tpn_cast(at_limit(spread, t, a.axes), dtype_of(t));
    return tpn_end_composite(&parent,
                             tpn_reshape(result, tpn_reduced_shape(layout_of(t), a.axes, axes.keep)));
}

/* ---- Standardising. float64, and any gradient that is recorded, is made of ops; the rest is fused. ---- */

typedef struct {
    unsigned axes;
    double epsilon, count;
    tensor *mean, *inverse;
    tensor *moments; /* holds both, if the backend has a kernel that takes these rows */
} standard_args;

typedef struct {
    tpn_tensor y, inverse;
} standardised;

/* The spread is sqrt(var + epsilon). Where epsilon is lost beside the variance it comes from the norm, whose
 * squares cannot overflow or underflow. */
static standardised composed(tensor *x, const standard_args *a) {
    tpn_axes axes = kept_axes(a->axes);
    tpn_tensor c = centered(x, a->axes), deviation = tpn_div_scalar(tpn_norm(c, 2, axes), sqrt(a->count));
    tpn_tensor smooth =
        tpn_sqrt(tpn_add_scalar(tpn_div_scalar(tpn_squared_norm(c, axes), a->count), a->epsilon));
    tpn_tensor vast = tpn_gt(deviation, constant_like(c, 0x1p30 * sqrt(a->epsilon)));
    tpn_tensor spread = tpn_where(vast, deviation, smooth);
    tpn_tensor inverse = tpn_zero_where(spread, 0, tpn_div(constant_like(c, 1), spread));
    return (standardised){tpn_mul(c, inverse), inverse};
}

static tpn_tensor recorded_gradient(const request *r) {
    const standard_args *a = r->args;
    standardised s = composed(r->in[0], a);
    if (r->input == 1) return tpn_chain_mul(upcast(r->g), tpn_cast(s.y, TPN_F32));
    tpn_tensor g = tpn_cast(tpn_chain_mul(upcast(r->g), upcast(r->in[1])), TPN_F64);
    tpn_tensor level = tpn_sub(g, tpn_mean(g, kept_axes(a->axes)));
    tpn_tensor vanishes = tpn_lt(s.inverse, constant_like(g, VANISHING));
    return tpn_chain_mul(
        tpn_where(vanishes, constant_like(g, 0), s.inverse),
        tpn_sub(level, tpn_chain_mul(s.y, tpn_mean(tpn_chain_mul(g, s.y), kept_axes(a->axes)))));
}

/* ---- In one command each way, on a backend that has them ---- */

static bool is_plain(const tensor *t) { return dtype_of(t) == TPN_F32 && layout_of(t)->contiguous; }

static bool fits_rows(const tensor *factor, const tensor *x, const standard_args *a) {
    return factor->view.kind == IMMEDIATE ||
           (is_plain(factor) && (double)count_of(factor) == a->count &&
            !(tpn_broadcast_axes(layout_of(x), layout_of(factor)) & a->axes));
}

static bool takes_one_command(inputs in, const standard_args *a) {
    const tensor *x = in.at[0];
    unsigned kept = all_axes(rank_of(x)) & ~a->axes;
    return x->handle.ctx->backend->kernels[COMMAND_STANDARDIZE] && is_plain(x) && count_of(x) > 0 &&
           (kept & (kept + 1)) == 0 && a->count <= CHUNK && fits_rows(in.at[1], x, a) &&
           fits_rows(in.at[2], x, a);
}

static tensor *issue_rows(command c, inputs in, const tensor *second_out) {
    tpn_context *ctx = in.at[0]->handle.ctx;
    tensor *out = new_tensor(ctx, TPN_F32, layout_of(in.at[0]));
    if (!out) return NULL;
    c.compute = TPN_F64;
    c.inputs = in.count;
    for (int i = 0; i < in.count; i++)
        c.in[i] = &in.at[i]->view;
    c.out = &out->view;
    c.second_out = second_out ? &second_out->view : NULL;
    issue(ctx, &c, in);
    return out;
}

static tensor *in_one_command(inputs in, standard_args *a) {
    tpn_context *ctx = in.at[0]->handle.ctx;
    const layout *each_row = tpn_new_layout(ctx, tpn_reduced_shape(layout_of(in.at[0]), a->axes, true));
    if (each_row) a->moments = new_tensor(ctx, TPN_F64, tpn_new_layout(ctx, TPN_SHAPE(2, each_row->count)));
    if (!a->moments) return NULL;
    a->mean = tpn_new_view(a->moments, each_row, 0);
    a->inverse = tpn_new_view(a->moments, each_row, each_row->count);
    return issue_rows((command){COMMAND_STANDARDIZE, .epsilon = a->epsilon}, in, a->moments);
}

/* ---- In several ---- */

static tensor *in_several_commands(inputs in, standard_args *a) {
    tensor *x = in.at[0];
    tpn_context *ctx = x->handle.ctx;
    a->mean = reduce_to_f64(ctx, REDUCE_finite_sum, TPN_F64, a->axes, INPUTS(x));
    tpn_map_into(ctx, a->mean, FORMULA_div, TPN_F64, INPUTS(a->mean, NUMBER(a->count)));
    a->inverse = reduce_to_f64(ctx, REDUCE_squared_deviations, TPN_F64, a->axes, INPUTS(x, a->mean));
    tpn_map_into(ctx, a->inverse, FORMULA_inverse_spread, TPN_F64,
                 INPUTS(a->inverse, NUMBER(a->count), NUMBER(a->epsilon)));
    return tpn_map(ctx, dtype_of(x), FORMULA_standardize, TPN_F64,
                   INPUTS(x, a->mean, a->inverse, in.at[1], in.at[2]));
}

/* The cache has the terms, if x's gradient has left them. */
static tensor *weight_gradient(const request *r) {
    const standard_args *a = r->args;
    tensor *x = r->in[0], *weight = r->in[1], *terms = *r->cache;
    reducer sum = {terms ? REDUCE_sum : REDUCE_scale_gradient, terms ? TPN_F32 : TPN_F64, dtype_of(weight),
                   .axes = tpn_broadcast_axes(layout_of(x), layout_of(weight))};
    return tpn_reduce(r->ctx, sum, terms ? INPUTS(terms) : INPUTS(x, a->mean, a->inverse, r->g)).value;
}

/* The inputs are x, the weight and the bias. */
static tpn_tensor standardize_gradient(const request *r) {
    const standard_args *a = r->args;
    tpn_context *ctx = r->ctx;
    tensor *x = r->in[0], *weight = r->in[1];
    if (r->input == 2) return r->g->handle;
    if (ctx->recording) return recorded_gradient(r);
    if (r->input == 1) return handle_of(ctx, weight_gradient(r));
    if (a->moments && is_plain(r->g) && r->g->view.kind == IN_MEMORY) {
        if (is_tracked(weight)) *r->cache = new_tensor(ctx, TPN_F32, layout_of(x));
        return handle_of(ctx, issue_rows((command){.kind = COMMAND_STANDARDIZE_GRADIENT},
                                         INPUTS(x, weight, r->g, a->moments), *r->cache));
    }
    tensor *g_sum = reduce_to_f64(ctx, REDUCE_scaled_sum, TPN_F64, a->axes, INPUTS(r->g, weight));
    tensor *gy_sum = reduce_to_f64(ctx, REDUCE_standardized_dot, TPN_F64, a->axes,
                                   INPUTS(x, a->mean, a->inverse, r->g, weight));
    inputs in = INPUTS(x, a->mean, a->inverse, r->g, weight, g_sum, gy_sum, NUMBER(1 / a->count));
    return handle_of(ctx, tpn_map(ctx, dtype_of(x), FORMULA_standardize_gradient, TPN_F64, in));
}

static const op standardize = {"standardize", standardize_gradient, SAVES_INPUTS,
                               .gradient_text = "(g - mean(g) - $y * mean(g * $y)) / spread",
                               .internal_inputs = 2};
static const op affine = {"standardize", standardize_gradient, SAVES_INPUTS, .has_bias = true,
                          .gradient_text = "g * $2 through standardize; g * standardize($1); g"};

static tpn_tensor standardize_f64(tensor *x, const standard_args *a) {
    op of_x_alone = standardize;
    of_x_alone.internal_inputs = 0;
    composite parent = begin_composite(x->handle.ctx, of_x_alone, INPUTS(x));
    tpn_tensor y = composed(x, a).y, infinite = tpn_isinf(handle_of(y.ctx, largest_of(x, a->axes)));
    return tpn_end_composite(&parent, tpn_where(infinite, tpn_detach(y), y)); /* a limit has no slope */
}

static tpn_tensor standardize_narrow(tpn_context *ctx, tensor *x, standard_args a, tensor *weight,
                                     tensor *bias) {
    const op *o = weight || bias ? &affine : &standardize;
    if (!weight) weight = tpn_constant(ctx, TPN_F32, 1);
    if (!bias) bias = tpn_constant(ctx, TPN_F32, -0.0); /* which keeps the sign of a zero */
    if (ctx->status) return failed(ctx);
    inputs in = INPUTS(x, weight, bias);
    tensor *out = takes_one_command(in, &a) ? in_one_command(in, &a) : in_several_commands(in, &a);
    return record_with(ctx, o, out, in, &a, sizeof a);
}

tpn_tensor tpn_affine_standardize(tpn_tensor x, tpn_axes axes, double epsilon, tensor *weight, tensor *bias) {
    standard_args a = {.epsilon = epsilon};
    tensor *t = enter_float_reduction(x, "standardize", axes, &a.axes);
    if (t && !(epsilon >= 0))
        t = tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "epsilon must be 0 or more, not %g", epsilon);
    if (!t) return failed(x.ctx);
    a.count = (double)tpn_count_along(layout_of(t), a.axes);

    /* An untracked x may be refilled before backward, so the weight's gradient must not need it. */
    bool is_double = dtype_of(t) == TPN_F64;
    if (!is_double && (is_tracked(t) || !will_record(x.ctx, INPUTS(weight ? weight : t, bias ? bias : t))))
        return standardize_narrow(x.ctx, t, a, weight, bias);
    tpn_tensor y = is_double ? standardize_f64(t, &a)
                             : standardize_narrow(x.ctx, operand(x.ctx, upcast(t)), a, NULL, NULL);
    if (weight) y = tpn_mul(y, upcast(weight));
    return tpn_cast(bias ? tpn_add(y, upcast(bias)) : y, dtype_of(t));
}

tpn_tensor tpn_standardize(tpn_tensor x, tpn_axes axes, double epsilon) {
    return tpn_affine_standardize(x, axes, epsilon, NULL, NULL);
}

/* A weight or bias has the shape of x's last `rank` axes. */
static void check_affine(const tensor *x, tpn_tensor h, const char *role, int *rank) {
    const tensor *t = is_none(h) ? NULL : operand(x->handle.ctx, h);
    if (!t || !tpn_check_same_dtype(x, t)) return;
    if (*rank == 0) *rank = rank_of(t);
    int lead = rank_of(x) - *rank;
    bool fits = rank_of(t) == *rank && *rank > 0 && lead >= 0;
    for (int axis = 0; fits && axis < *rank; axis++)
        fits = dim_of(t, axis) == dim_of(x, lead + axis);
    if (!fits)
        tpn_fail(x->handle.ctx, TPN_ERROR_SHAPE, "the %s is %s, which is not how x %s ends", role,
                 SHAPE_TEXT(layout_of(t)), SHAPE_TEXT(layout_of(x)));
}

tpn_tensor tpn_layer_norm(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, double epsilon) {
    static const op layer_norm = {"layer_norm",
                                  .gradient_text = "its part of g through standardize(x) * weight + bias"};
    tensor *t = enter(x, "layer_norm");
    if (!t) return failed(x.ctx);
    int rank = 0;
    check_affine(t, weight, "weight", &rank);
    check_affine(t, bias, "bias", &rank);
    if (x.ctx->status || !tpn_check_float(x.ctx, dtype_of(t))) return failed(x.ctx);
    tpn_axes axes = {.count = rank ? rank : 1};
    for (int i = 0; i < axes.count; i++)
        axes.axis[i] = -1 - i;
    tensor *scale = is_none(weight) ? NULL : look_up(weight), *shift = is_none(bias) ? NULL : look_up(bias);
    composite parent = begin_composite(x.ctx, layer_norm, INPUTS(t, scale, shift));
    return tpn_end_composite(&parent, tpn_affine_standardize(x, axes, epsilon, scale, shift));
}
