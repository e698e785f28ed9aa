/* Batch norm: tpn_standardize over every axis but the channels', and the running statistics. */
#include "autograd/ops/ops.h"
#include "src/master.h"
#include "tapeline/layers.h"

static unsigned all_but_channels(const tensor *x) { return all_axes(rank_of(x)) & ~(1U << 1); }

static bool check_per_channel(const tensor *x, tpn_tensor given, const char *name) {
    const tensor *t = operand(x->handle.ctx, given);
    if (t && (rank_of(t) != 1 || dim_of(t, 0) != dim_of(x, 1)))
        t = tpn_fail(x->handle.ctx, TPN_ERROR_SHAPE, "the %s is %s, but the input %s has %lld channels", name,
                     SHAPE_TEXT(layout_of(t)), SHAPE_TEXT(layout_of(x)), (long long)dim_of(x, 1));
    return t && check_computes_alike(x, t);
}

static bool check_operands(const tensor *x, const tpn_batch_norm_state *s, bool training) {
    tpn_context *ctx = x->handle.ctx;
    if (rank_of(x) < 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "the input is %s, not [batch,channels,..]",
                        SHAPE_TEXT(layout_of(x)));
    if (training && tpn_count_along(layout_of(x), all_but_channels(x)) < 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "training needs two values a channel, and the input is %s",
                        SHAPE_TEXT(layout_of(x)));
    return tpn_check_float(ctx, dtype_of(x)) && check_per_channel(x, s->running_mean, "running_mean") &&
           check_per_channel(x, s->running_var, "running_var") &&
           (is_none(s->weight) || check_per_channel(x, s->weight, "weight")) &&
           (is_none(s->bias) || check_per_channel(x, s->bias, "bias"));
}

/* A vector [channels] in y's dtype, as [channels, 1, ..] to broadcast against y. */
static tpn_tensor along_channels(tpn_tensor vector, tpn_tensor y) {
    for (int axis = 2; axis < tpn_shape_of(y).rank; axis++)
        vector = tpn_unsqueeze(vector, -1);
    return tpn_cast(vector, tpn_dtype_of(y));
}

static tpn_tensor scaled_and_shifted(tpn_tensor y, const tpn_batch_norm_state *s, tpn_dtype dtype) {
    if (!is_none(s->weight)) y = tpn_mul(y, along_channels(s->weight, y));
    if (!is_none(s->bias)) y = tpn_add(y, along_channels(s->bias, y));
    return tpn_cast(y, dtype);
}

/* A 16-bit buffer's steps add up in its master copy. */
static bool has_master(tensor *running) {
    return is_16_bit(running) && running->handle.slot & PERSISTENT_SLOT && tpn_master_of(running);
}

/* A running statistic, as precisely as it is known. */
static tpn_tensor value_of(tpn_tensor running) {
    tensor *t = operand(running.ctx, running);
    if (!t || !has_master(t)) return running;
    inputs in = INPUTS(t->master, t, NUMBER(dtype_of(t) == TPN_F16));
    return handle_of(running.ctx, tpn_map(running.ctx, TPN_F32, FORMULA_master_value, TPN_F32, in));
}

/* In float64, where a variance fits until the momentum has shrunk it. */
static tpn_tensor moved_towards(tpn_tensor now, tpn_tensor target, double momentum) {
    return tpn_cast(tpn_lerp_scalar(tpn_cast(now, TPN_F64), target, momentum),
                    compute_type(tpn_dtype_of(now)));
}

static tpn_tensor is_finite(tpn_tensor x) { return tpn_lt(tpn_abs(x), constant_like(x, INF)); }

/* A variance that is too large for float16 saturates there. */
static tpn_tensor as_stored(tpn_tensor x, tpn_dtype dtype) {
    return tpn_cast(dtype == TPN_F16 ? tpn_clamp(x, -INF, F16_MAX) : x, dtype);
}

/* A channel moves only if both of its statistics stay finite. The writes come last, so that a failure leaves
 * the state as it was. */
static void track(tpn_tensor x, tpn_axes axes, const tpn_batch_norm_state *s, double momentum) {
    tpn_scope scope = tpn_begin_inference(x.ctx);
    x = tpn_cast(x, TPN_F64);
    tpn_tensor running[] = {s->running_mean, s->running_var}, now[2], next[2], stored[2];
    for (int i = 0; i < 2; i++) {
        now[i] = value_of(running[i]);
        next[i] = moved_towards(now[i], i == 0 ? tpn_mean(x, axes) : tpn_var(x, axes, 1), momentum);
    }
    tpn_tensor moves = is_finite(next[0]);
    moves = tpn_minimum(moves, is_finite(next[1]));
    for (int i = 0; i < 2; i++) {
        next[i] = tpn_where(moves, next[i], tpn_cast(now[i], tpn_dtype_of(next[i])));
        stored[i] = as_stored(next[i], tpn_dtype_of(running[i]));
    }
    if (!is_none(s->num_batches_tracked))
        tpn_copy(s->num_batches_tracked, tpn_add_scalar(s->num_batches_tracked, 1));
    for (int i = 0; i < 2; i++) {
        tpn_copy(running[i], stored[i]);
        if (look_up(running[i])->master) tpn_copy(look_up(running[i])->master->handle, next[i]);
    }
    tpn_end(scope);
}

static tpn_tensor by_batch(const tensor *x, const tpn_batch_norm_state *s, tpn_batch_norm_options o) {
    tpn_axes axes = kept_axes(all_but_channels(x));
    axes.keep = false;
    tpn_tensor y = upcast(x);
    tensor *weight = is_none(s->weight) ? NULL : operand(y.ctx, along_channels(s->weight, y));
    tensor *bias = is_none(s->bias) ? NULL : operand(y.ctx, along_channels(s->bias, y));
    y = tpn_cast(tpn_affine_standardize(y, axes, o.epsilon, weight, bias), dtype_of(x));
    track(x->handle, axes, s, o.momentum);
    return y;
}

/* In float64, since x - mean may not fit float32. */
static tpn_tensor by_running(const tensor *x, const tpn_batch_norm_state *s, double epsilon) {
    tpn_tensor y = tpn_cast(x->handle, TPN_F64);
    y = tpn_sub(y, along_channels(s->running_mean, y));
    tpn_tensor variance = along_channels(s->running_var, y);
    if (tpn_dtype_of(s->running_var) == TPN_F16)
        variance = tpn_where(tpn_eq(variance, constant_like(y, F16_MAX)),
                             along_channels(value_of(s->running_var), y), variance);
    y = tpn_div(y, tpn_sqrt(tpn_add_scalar(variance, epsilon)));
    return scaled_and_shifted(y, s, dtype_of(x));
}

tpn_tensor tpn_batch_norm(tpn_tensor x, tpn_batch_norm_state state, bool training,
                          const tpn_batch_norm_options *options) {
    static const op batch_norm = {
        "batch_norm", .gradient_text = "its part of g through (x - mean) / spread * weight + bias"};
    tensor *t = enter(x, "batch_norm");
    if (!t || !check_operands(t, &state, training)) return failed(x.ctx);
    tpn_batch_norm_options o = options ? *options : (tpn_batch_norm_options){0};
    if (o.momentum == 0) o.momentum = 0.1;
    if (o.epsilon == 0) o.epsilon = 1e-5;
    if (!(o.momentum > 0 && o.momentum <= 1))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "the momentum must be from 0 to 1, not %g", o.momentum);
    if (!(o.epsilon > 0 && o.epsilon < INF))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "epsilon must be finite and 0 or more, not %g", o.epsilon);
    tensor *in[] = {t, optional_operand(x.ctx, state.weight), optional_operand(x.ctx, state.bias),
                    look_up(state.running_mean), look_up(state.running_var)};
    composite parent = begin_composite(x.ctx, batch_norm, (inputs){training ? 3 : 5, in});
    return tpn_end_composite(&parent, training ? by_batch(t, &state, o) : by_running(t, &state, o.epsilon));
}
