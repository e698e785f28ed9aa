/* Standardising, layer norm, and RMS norm, which is the same with a mean of 0. float64, and any gradient that
 * is recorded, is made of ops. The rest has formulas of its own, in backends/math/moments.h. */
#include "autograd/ops/moments.h"

typedef struct {
    unsigned axes;
    double epsilon, count;
    bool about_zero; /* the mean counts as 0 */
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
    tpn_tensor c = a->about_zero ? tpn_made_finite(x, a->axes) : tpn_centered(x, a->axes);
    tpn_tensor deviation = tpn_div_scalar(tpn_norm(c, 2, axes), sqrt(a->count));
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
    tpn_tensor level = a->about_zero ? g : tpn_sub(g, tpn_mean(g, kept_axes(a->axes)));
    tpn_tensor vanishes = tpn_lt(s.inverse, constant_like(g, VANISHING));
    return tpn_chain_mul(
        tpn_where(vanishes, constant_like(g, 0), s.inverse),
        tpn_sub(level, tpn_chain_mul(s.y, tpn_mean(tpn_chain_mul(g, s.y), kept_axes(a->axes)))));
}

/* ---- Fused: one command each way, on a backend that has them ---- */

static bool is_plain(const tensor *t) { return dtype_of(t) == TPN_F32 && layout_of(t)->contiguous; }

static bool fits_rows(const tensor *factor, const tensor *x, const standard_args *a) {
    return factor->view.kind == IMMEDIATE ||
           (is_plain(factor) && (double)count_of(factor) == a->count &&
            !(tpn_broadcast_axes(layout_of(x), layout_of(factor)) & a->axes));
}

static bool may_fuse(inputs in, const standard_args *a) {
    const tensor *x = in.at[0];
    unsigned kept = all_axes(rank_of(x)) & ~a->axes;
    return x->handle.ctx->backend->kernels[COMMAND_STANDARDIZE] && !a->about_zero && is_plain(x) &&
           count_of(x) > 0 && (kept & (kept + 1)) == 0 && a->count <= CHUNK && fits_rows(in.at[1], x, a) &&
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

static tensor *fused(inputs in, standard_args *a) {
    tpn_context *ctx = in.at[0]->handle.ctx;
    const layout *each_row = tpn_new_layout(ctx, tpn_reduced_shape(layout_of(in.at[0]), a->axes, true));
    if (each_row) a->moments = new_tensor(ctx, TPN_F64, tpn_new_layout(ctx, TPN_SHAPE(2, each_row->count)));
    if (!a->moments) return NULL;
    a->mean = tpn_new_view(a->moments, each_row, 0);
    a->inverse = tpn_new_view(a->moments, each_row, each_row->count);
    return issue_rows((command){COMMAND_STANDARDIZE, .epsilon = a->epsilon}, in, a->moments);
}

/* ---- Unfused: maps and reductions ---- */

static tensor *unfused(inputs in, standard_args *a) {
    tensor *x = in.at[0];
    tpn_context *ctx = x->handle.ctx;
    if (a->about_zero) {
        a->mean = tpn_constant(ctx, TPN_F64, 0);
        a->inverse = reduce_to_f64(ctx, REDUCE_unscaled_sum2, TPN_F32, a->axes, INPUTS(x));
    } else {
        a->mean = reduce_to_f64(ctx, REDUCE_finite_sum, TPN_F64, a->axes, INPUTS(x));
        tpn_map_into(ctx, a->mean, FORMULA_div, TPN_F64, INPUTS(a->mean, NUMBER(a->count)));
        a->inverse = reduce_to_f64(ctx, REDUCE_squared_deviations, TPN_F64, a->axes, INPUTS(x, a->mean));
    }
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
    tensor *g_sum = a->about_zero
                        ? a->mean
                        : reduce_to_f64(ctx, REDUCE_scaled_sum, TPN_F64, a->axes, INPUTS(r->g, weight));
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
    tpn_tensor y = composed(x, a).y, infinite = tpn_isinf(handle_of(y.ctx, tpn_largest_if_f64(x, a->axes)));
    return tpn_end_composite(&parent, tpn_where(infinite, tpn_detach(y), y)); /* a limit has no slope */
}

static tpn_tensor standardize_in_f32(tpn_context *ctx, tensor *x, standard_args a, tensor *weight,
                                     tensor *bias) {
    const op *o = weight || bias ? &affine : &standardize;
    if (!weight) weight = tpn_constant(ctx, TPN_F32, 1);
    if (!bias) bias = tpn_constant(ctx, TPN_F32, -0.0); /* which keeps the sign of a zero */
    if (ctx->status) return failed(ctx);
    inputs in = INPUTS(x, weight, bias);
    tensor *out = may_fuse(in, &a) ? fused(in, &a) : unfused(in, &a);
    return record_with(ctx, o, out, in, &a, sizeof a);
}

/* `a` has the epsilon, and says whether the mean counts. */
static tpn_tensor standardize_over(tpn_tensor x, tpn_axes axes, standard_args a, tensor *weight,
                                   tensor *bias) {
    tensor *t = enter_float_reduction(x, "standardize", axes, &a.axes);
    if (t && !(a.epsilon >= 0))
        t = tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "epsilon must be 0 or more, not %g", a.epsilon);
    if (!t) return failed(x.ctx);
    a.count = (double)tpn_count_along(layout_of(t), a.axes);

    /* An untracked x may be refilled before backward, so the weight's gradient must not need it. */
    bool is_double = dtype_of(t) == TPN_F64;
    if (!is_double && (is_tracked(t) || !will_record(x.ctx, INPUTS(weight ? weight : t, bias ? bias : t))))
        return standardize_in_f32(x.ctx, t, a, weight, bias);
    tpn_tensor y = is_double ? standardize_f64(t, &a)
                             : standardize_in_f32(x.ctx, operand(x.ctx, upcast(t)), a, NULL, NULL);
    if (weight) y = tpn_mul(y, upcast(weight));
    return tpn_cast(bias ? tpn_add(y, upcast(bias)) : y, dtype_of(t));
}

tpn_tensor tpn_affine_standardize(tpn_tensor x, tpn_axes axes, double epsilon, tensor *weight, tensor *bias) {
    return standardize_over(x, axes, (standard_args){.epsilon = epsilon}, weight, bias);
}

tpn_tensor tpn_standardize(tpn_tensor x, tpn_axes axes, double epsilon) {
    return tpn_affine_standardize(x, axes, epsilon, NULL, NULL);
}

/* A weight or bias has the shape of x's last `rank` axes. */
static void check_affine(const tensor *x, const tensor *t, const char *role, int *rank) {
    if (!t || !check_computes_alike(x, t)) return;
    if (*rank == 0) *rank = rank_of(t);
    int lead = rank_of(x) - *rank;
    bool fits = rank_of(t) == *rank && *rank > 0 && lead >= 0;
    for (int axis = 0; fits && axis < *rank; axis++)
        fits = dim_of(t, axis) == dim_of(x, lead + axis);
    if (!fits)
        tpn_fail(x->handle.ctx, TPN_ERROR_SHAPE, "the %s is %s, which is not how x %s ends", role,
                 SHAPE_TEXT(layout_of(t)), SHAPE_TEXT(layout_of(x)));
}

static tpn_tensor norm_of_last_axes(const op *o, tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                                    standard_args a) {
    tensor *t = enter(x, o->name);
    if (!t) return failed(x.ctx);
    tensor *scale = optional_operand(x.ctx, weight), *shift = optional_operand(x.ctx, bias);
    int rank = 0;
    check_affine(t, scale, "weight", &rank);
    check_affine(t, shift, "bias", &rank);
    if (x.ctx->status || !tpn_check_float(x.ctx, dtype_of(t))) return failed(x.ctx);
    tpn_axes axes = {.count = rank ? rank : 1};
    for (int i = 0; i < axes.count; i++)
        axes.axis[i] = -1 - i;
    composite parent = begin_composite(x.ctx, *o, INPUTS(t, scale, shift));
    return tpn_end_composite(&parent, standardize_over(x, axes, a, scale, shift));
}

tpn_tensor tpn_layer_norm(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, double epsilon) {
    static const op layer_norm = {"layer_norm",
                                  .gradient_text = "its part of g through standardize(x) * weight + bias"};
    return norm_of_last_axes(&layer_norm, x, weight, bias, (standard_args){.epsilon = epsilon});
}

tpn_tensor tpn_rms_norm(tpn_tensor x, tpn_tensor weight, double epsilon) {
    static const op rms_norm = {"rms_norm", .gradient_text = "its part of g through x / rms(x) * weight"};
    return norm_of_last_axes(&rms_norm, x, weight, TPN_NONE,
                             (standard_args){.epsilon = epsilon, .about_zero = true});
}
