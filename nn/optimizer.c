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

static tpn_optimizer *with_state(tpn_context *ctx, const tpn_params *params, update_rule rule, double rate,
                                 update_settings s) {
    tpn_optimizer *o = allocate(ctx, &ctx->persistent.host, sizeof *o);
    param_arrays *arrays = allocate(ctx, &ctx->persistent.host, (uint64_t)params->count * sizeof *arrays);
    optimizer_state *state = allocate(ctx, &ctx->persistent.host, (uint64_t)params->count * sizeof *state);
    if (ctx->status) return NULL;
    *o = (tpn_optimizer){*params, state, rule, s,
                         tpn_filled(ctx, &ctx->persistent, TPN_F64, tpn_scalar_layout(), rate)};
    o->params.arrays = arrays;
    for (int i = 0; i < params->count; i++) {
        state[i] = new_state(ctx, rule, params->at[i]);
        arrays[i] = params->arrays[i];
        arrays[i].mean = data_of(state[i].mean);
        arrays[i].square = data_of(state[i].square);
        arrays[i].counter = data_of(state[i].counter);
    }
    return ctx->status ? NULL : o;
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

static update_settings adam_settings(tpn_adam_options o, bool decoupled) {
    return (update_settings){o.beta1, o.beta2, o.epsilon, o.weight_decay, decoupled, false};
}

tpn_optimizer *tpn_adam(tpn_params *params, double rate, const tpn_adam_options *options) {
    update_settings s = adam_settings(options ? *options : tpn_adam_defaults(), false);
    return new_optimizer("adam", params, UPDATE_ADAM, rate, s);
}

tpn_optimizer *tpn_adamw(tpn_params *params, double rate, const tpn_adam_options *options) {
    update_settings s = adam_settings(options ? *options : tpn_adamw_defaults(), true);
    return new_optimizer("adamw", params, UPDATE_ADAM, rate, s);
}

void tpn_set_rate(tpn_optimizer *optimizer, double rate) {
    tpn_context *ctx = optimizer ? optimizer->params.ctx : NULL;
    if (begin_call(ctx, "set_rate") && check_range(ctx, "the rate", rate, INF))
        tpn_map_over(ctx, optimizer->rate, FORMULA_copy, TPN_F64, INPUTS(NUMBER(rate)));
}

/* One command for each run of parameters that are not frozen. */
static void update(const tpn_optimizer *o, const tensor *condition) {
    const tpn_params *params = &o->params;
    tpn_context *ctx = params->ctx;
    for (int first = 0, end = 0; first < params->count; first = ++end) {
        for (; end < params->count && !params->at[end]->frozen; end++)
            mark_written(ctx, params->at[end]);
        command c = {.kind = COMMAND_UPDATE,
                     .code = (int)o->rule,
                     .guarded = true,
                     .update = {params->arrays + first, end - first, &o->settings, data_of(o->rate),
                                data_of(condition)}};
        if (end > first) issue(ctx, &c);
    }
}

/* Only the result can tell, so a step that is trapped has been taken. */
static void trapped_update(const tpn_optimizer *o, const tensor *condition) {
    const tpn_params *params = &o->params;
    tpn_context *ctx = params->ctx;
    region_mark mark = region_position(&ctx->scoped);
    tensor **before = allocate(ctx, &ctx->scoped.host, (uint64_t)params->count * sizeof(tensor *));
    for (int i = 0; before && i < params->count; i++) {
        before[i] = tpn_convert(ctx, params->at[i], dtype_of(params->at[i]));
        if (before[i]) before[i]->name = params->names[i];
    }
    if (before && !ctx->status) update(o, condition);
    for (int i = 0; i < params->count && !ctx->status; i++) {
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
    if (o->params.ctx->traps)
        trapped_update(o, condition);
    else
        update(o, condition);
}

tpn_status tpn_step(tpn_optimizer *optimizer) {
    tpn_context *ctx = optimizer ? optimizer->params.ctx : NULL;
    if (optimizer && begin_call(ctx, "step")) step(optimizer, NULL);
    return tpn_error(ctx);
}

/* Each sum of squares is rounded to the type that Adam keeps its squares in: one that overflowed there would
 * stay infinite, and stop its weight for good. */
static void test_gradients(const tpn_params *params, tensor *finite) {
    tpn_context *ctx = params->ctx;
    region_mark mark = region_position(&ctx->scoped);
    tensor *largest = NUMBER(0);
    for (int i = 0; i < params->count; i++) {
        if (params->at[i]->frozen) continue;
        tensor *g = params->at[i]->grad;
        reducer r = {REDUCE_dot, dtype_of(g), compute_type(dtype_of(g)), .axes = all_axes(rank_of(g))};
        tensor *squares = tpn_drop_axes(ctx, tpn_reduce(ctx, r, INPUTS(g, g)).value, r.axes, false);
        largest = tpn_map(ctx, TPN_F64, FORMULA_maximum, TPN_F64, INPUTS(squares, largest));
    }
    tpn_map_into(ctx, finite, FORMULA_lt, TPN_F64, INPUTS(largest, NUMBER(INF)));
    tpn_rewind(ctx, &ctx->scoped, mark);
}

tpn_tensor tpn_step_if_finite(tpn_optimizer *optimizer) {
    tpn_context *ctx = context_of(optimizer ? &optimizer->params : NULL);
    if (!optimizer || !begin_call(ctx, "step_if_finite")) return failed(ctx);
    tensor *finite = new_tensor(ctx, TPN_BOOL, tpn_scalar_layout());
    test_gradients(&optimizer->params, finite);
    if (!ctx->status) step(optimizer, finite);
    return handle_of(ctx, finite);
}
