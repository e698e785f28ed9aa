/* SGD, Adam and AdamW. backends/math/updates.inc has the formulas. */
#include "nn/params.h"

static bool check_range(tpn_context *ctx, const char *name, double value, double limit) {
    return (value >= 0 && value < limit) ||
           tpn_fail(ctx, TPN_ERROR_ARGUMENT, "%s must be at least 0 and under %g, not %g", name, limit,
                    value);
}

static optimizer_state new_state(tpn_context *ctx, update_rule rule, const tensor *param) {
    optimizer_state s = {NULL, NULL,
                         tpn_new_in(ctx, &ctx->persistent, TPN_F64, tpn_new_layout(ctx, TPN_SHAPE(3)))};
    tpn_dtype dtype = compute_type(dtype_of(param));
    /* A counter starts at {0, 1, 1}: whether the position is above 0. */
    if (s.counter)
        tpn_map_into(ctx, s.counter, FORMULA_lt, TPN_F64, INPUTS(NUMBER(0), OFFSETS(layout_of(s.counter))));
    if (rule != UPDATE_SGD) s.mean = tpn_filled(ctx, &ctx->persistent, dtype, layout_of(param), 0);
    if (rule == UPDATE_ADAM) s.square = tpn_filled(ctx, &ctx->persistent, dtype, layout_of(param), 0);
    return s;
}

static void *data_of(const tensor *t) { return t ? t->view.data : NULL; }

/* What belongs to the parameter stays, even after a failure. A captured step does not repeat any of this. */
static void prepare(const tpn_optimizer *o, int index) {
    tpn_context *ctx = o->params.ctx;
    tensor *param = o->params.at[index];
    const tensor *weight = tpn_master_of(param), *g = leaf_gradient(param);
    capture_hook *capture = ctx->capture;
    ctx->capture = NULL;
    region_mark before = region_position(&ctx->persistent);
    optimizer_state s = new_state(ctx, o->rule, param);
    if (ctx->status) {
        tpn_rewind(ctx, &ctx->persistent, before);
    } else {
        o->state[index] = s;
        o->params.arrays[index] = (param_arrays){.weight = data_of(weight),
                                                 .gradient = data_of(g),
                                                 .mean = data_of(s.mean),
                                                 .square = data_of(s.square),
                                                 .counter = data_of(s.counter),
                                                 .count = count_of(param),
                                                 .dtype = dtype_of(param)};
    }
    ctx->capture = capture;
}

bool tpn_prepare_optimizer(const tpn_optimizer *o, bool frozen_too) {
    for (int i = 0; i < o->params.count && !o->params.ctx->status; i++)
        if (!o->state[i].counter && (frozen_too || !o->params.at[i]->frozen)) prepare(o, i);
    return !o->params.ctx->status;
}

static tpn_optimizer *with_state(tpn_context *ctx, const tpn_params *params, update_rule rule, double rate,
                                 update_settings s) {
    tpn_optimizer *o = allocate(ctx, &ctx->persistent.host, sizeof *o);
    param_arrays *arrays = allocate(ctx, &ctx->persistent.host, (uint64_t)params->count * sizeof *arrays);
    optimizer_state *state = allocate(ctx, &ctx->persistent.host, (uint64_t)params->count * sizeof *state);
    if (ctx->status) return NULL;
    *o = (tpn_optimizer){*params, memset(state, 0, (size_t)params->count * sizeof *state),
                         rule,    s,
                         false,   tpn_filled(ctx, &ctx->persistent, TPN_F64, tpn_scalar_layout(), rate)};
    o->params.arrays = arrays;
    return tpn_prepare_optimizer(o, false) ? o : NULL;
}

static tpn_optimizer *new_optimizer(const char *call, const tpn_params *params, update_rule rule, double rate,
                                    update_settings s) {
    tpn_context *ctx = context_of(params);
    bool adam = rule == UPDATE_ADAM;
    if (!begin_call(ctx, call) || !check_range(ctx, "the rate", rate, INF) ||
        !check_range(ctx, adam ? "beta1" : "momentum", s.beta1, adam ? 1 : INF) ||
        !check_range(ctx, "beta2", s.beta2, 1) || !check_range(ctx, "epsilon", s.epsilon, INF) ||
        !check_range(ctx, "weight_decay", s.weight_decay, INF))
        return NULL;
    if (params->count == 0)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "there are no parameters yet; add them first");

    for (int i = 0; i < params->count; i++) /* these stay, even after a failure */
        if (!params->at[i]->frozen && tpn_master_of(params->at[i])) leaf_gradient(params->at[i]);
    region_mark before = region_position(&ctx->persistent);
    tpn_optimizer *o = with_state(ctx, params, rule, rate, s);
    if (!o) tpn_rewind(ctx, &ctx->persistent, before);
    return o;
}

tpn_optimizer *tpn_sgd(tpn_params *params, double rate, const tpn_sgd_options *options) {
    tpn_sgd_options o = options ? *options : (tpn_sgd_options){0};
    update_settings s = {.beta1 = o.momentum, .weight_decay = o.weight_decay, .nesterov = o.nesterov};
    return new_optimizer("sgd", params, o.momentum == 0 ? UPDATE_SGD : UPDATE_MOMENTUM, rate, s);
}

tpn_adam_options tpn_adam_defaults(void) { return (tpn_adam_options){0.9, 0.999, 1e-8, 0}; }
tpn_adam_options tpn_adamw_defaults(void) { return (tpn_adam_options){0.9, 0.999, 1e-8, 0.01}; }

static tpn_optimizer *new_adam(const char *call, tpn_params *params, double rate, tpn_adam_options o,
                               bool decoupled) {
    update_settings s = {o.beta1, o.beta2, o.epsilon, o.weight_decay, decoupled, false};
    return new_optimizer(call, params, UPDATE_ADAM, rate, s);
}

tpn_optimizer *tpn_adam(tpn_params *params, double rate, const tpn_adam_options *options) {
    return new_adam("adam", params, rate, options ? *options : tpn_adam_defaults(), false);
}

tpn_optimizer *tpn_adamw(tpn_params *params, double rate, const tpn_adam_options *options) {
    return new_adam("adamw", params, rate, options ? *options : tpn_adamw_defaults(), true);
}

void tpn_set_rate(tpn_optimizer *optimizer, double rate) {
    tpn_context *ctx = optimizer ? optimizer->params.ctx : NULL;
    if (begin_call(ctx, "set_rate") && check_range(ctx, "the rate", rate, INF))
        tpn_map_over(ctx, optimizer->rate, FORMULA_copy, TPN_F64, INPUTS(NUMBER(rate)));
}

void tpn_skip_unused(tpn_optimizer *optimizer, bool skip) {
    if (optimizer && begin_call(optimizer->params.ctx, "skip_unused")) optimizer->skip_unused = skip;
}

static bool is_stepped(const tpn_optimizer *o, const tensor *param) {
    return !param->frozen && !(o->skip_unused && param->grad->holds == HOLDS_NO_GRADIENT);
}

/* Which parameters are used is known on the host, so a captured step must settle that itself. */
static bool check_uses_are_known(const tpn_optimizer *o) {
    tpn_context *ctx = o->params.ctx;
    for (int i = 0; ctx->capture && o->skip_unused && i < o->params.count; i++)
        if (!o->params.at[i]->frozen && o->params.at[i]->grad->written_at <= ctx->capture->began_at)
            return tpn_fail(ctx, TPN_ERROR_RECORDING,
                            "with tpn_skip_unused, a recorded step must call tpn_zero_grad first");
    return true;
}

/* One command for each run of parameters that are stepped. */
static void update(const tpn_optimizer *o, const tensor *condition) {
    const tpn_params *params = &o->params;
    tpn_context *ctx = params->ctx;
    for (int first = 0, end = 0; first < params->count; first = ++end) {
        for (; end < params->count && is_stepped(o, params->at[end]); end++) {
            mark_written(ctx, params->at[end]);
            if (params->at[end]->master) tpn_open_master(params->at[end]);
        }
        command c = {.kind = COMMAND_UPDATE,
                     .code = (int)o->rule,
                     .guarded = true,
                     .inputs = condition != NULL,
                     .in = {condition ? &condition->view : NULL},
                     .update = {params->arrays + first, end - first, &o->settings, data_of(o->rate)}};
        if (end > first) issue(ctx, &c, NO_INPUTS);
        for (int i = first; i < end; i++)
            tpn_close_master(params->at[i]);
    }
}

/* Only the result can tell, so a step that is trapped has been taken. */
static void trapped_update(const tpn_optimizer *o, const tensor *condition) {
    const tpn_params *params = &o->params;
    tpn_context *ctx = params->ctx;
    region_mark mark = region_position(&ctx->scoped);
    tensor **before = allocate(ctx, &ctx->scoped.host, (uint64_t)params->count * sizeof(tensor *));
    for (int i = 0; before && i < params->count; i++) {
        before[i] = params->at[i]->frozen ? NULL : tpn_convert(ctx, params->at[i], dtype_of(params->at[i]));
        if (before[i]) before[i]->name = params->names[i];
    }
    if (before && !ctx->status) update(o, condition);
    for (int i = 0; i < params->count && !ctx->status; i++) {
        if (!before[i]) continue;
        tensor *weight = params->at[i], *g = tpn_new_view(weight->grad, layout_of(weight), 0);
        if (g) g->name = "its gradient";
        ctx->traps->check(
            ctx, &(trap_check){weight, INPUTS(before[i], g), true,
                               .advice = "the step has been taken; go back to a checkpoint, and clip the "
                                         "gradients or lower the rate"});
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
}

static void step(const tpn_optimizer *o, const tensor *condition) {
    const tpn_context *ctx = o->params.ctx;
    if (!check_uses_are_known(o) || !tpn_prepare_optimizer(o, false)) return;
    if (!IS_COMPACT && ctx->traps && (ctx->trap_nan || ctx->trap_inf))
        trapped_update(o, condition);
    else
        update(o, condition);
}

tpn_status tpn_step(tpn_optimizer *optimizer) {
    tpn_context *ctx = optimizer ? optimizer->params.ctx : NULL;
    if (optimizer && begin_call(ctx, "step")) step(optimizer, NULL);
    return tpn_error(ctx);
}

/* Each sum of squares is rounded to the type that Adam keeps its squares in: a gradient that overflows there
 * would hold its weight still for a long time. `loss` may be NULL. */
static void test_finite(const tpn_params *params, tensor *loss, tensor *finite) {
    tpn_context *ctx = params->ctx;
    region_mark mark = region_position(&ctx->scoped);
    tensor *largest = NUMBER(0);
    if (loss) {
        tensor *size = reduce_to_f64(ctx, REDUCE_max_abs, dtype_of(loss), EVERY_AXIS, INPUTS(loss));
        largest = tpn_drop_axes(ctx, size, EVERY_AXIS, false);
    }
    for (int i = 0; i < params->count; i++) {
        if (params->at[i]->frozen) continue;
        tensor *g = leaf_gradient(params->at[i]);
        reducer r = {REDUCE_dot, dtype_of(g), compute_type(dtype_of(g)), .axes = all_axes(rank_of(g))};
        tensor *squares = tpn_drop_axes(ctx, tpn_reduce(ctx, r, INPUTS(g, g)).value, r.axes, false);
        largest = tpn_map(ctx, TPN_F64, FORMULA_maximum, TPN_F64, INPUTS(squares, largest));
    }
    tpn_map_into(ctx, finite, FORMULA_lt, TPN_F64, INPUTS(largest, NUMBER(INF)));
    tpn_rewind(ctx, &ctx->scoped, mark);
}

static tpn_tensor step_if_finite(const tpn_optimizer *o, tensor *loss) {
    tpn_context *ctx = o->params.ctx;
    tensor *finite = new_tensor(ctx, TPN_BOOL, tpn_scalar_layout());
    test_finite(&o->params, loss, finite);
    if (!ctx->status) step(o, finite);
    return handle_of(ctx, finite);
}

tpn_tensor tpn_step_if_finite(tpn_optimizer *optimizer) {
    tpn_context *ctx = context_of(optimizer ? &optimizer->params : NULL);
    return optimizer && begin_call(ctx, "step_if_finite") ? step_if_finite(optimizer, NULL) : failed(ctx);
}

tpn_tensor tpn_step_if_loss_finite(tpn_optimizer *optimizer, tpn_tensor loss) {
    tpn_context *ctx = context_of(optimizer ? &optimizer->params : NULL);
    tensor *t = optimizer && begin_call(ctx, "step_if_loss_finite") ? operand(ctx, loss) : NULL;
    return t && tpn_check_float(ctx, dtype_of(t)) ? step_if_finite(optimizer, t) : failed(ctx);
}
