/* Tensors and parameters from a table in the program. */
#include "tapeline/weights.h"
#include "nn/params.h"

static bool check_table(tpn_context *ctx, const tpn_weights *weights) {
    if (!weights || (weights->count > 0 && !weights->entries))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the table of weights is NULL");
    for (int i = 0; i < weights->count; i++)
        if (!weights->entries[i].name) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "weight %d has no name", i);
    return true;
}

static const tpn_weight *find_weight(tpn_context *ctx, const tpn_weights *weights, const char *name) {
    if (!name) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    for (int i = 0; i < weights->count; i++)
        if (strcmp(weights->entries[i].name, name) == 0) return &weights->entries[i];
    return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "there is no weight \"%s\"", name);
}

static tensor *weight_named(tpn_context *ctx, const tpn_weights *weights, const char *name) {
    const tpn_weight *w = find_weight(ctx, weights, name);
    if (!w) return NULL;
    tensor *t =
        operand(ctx, ctx->backend->shares_host_memory ? tpn_wrap_const(ctx, w->dtype, w->shape, w->data)
                                                      : tpn_from(ctx, w->dtype, w->shape, w->data));
    if (t)
        t->read_only = true;
    else
        tpn_explain(ctx, "\"%s\"", name);
    return t;
}

tpn_tensor tpn_weights_get(tpn_context *ctx, const tpn_weights *weights, const char *name) {
    if (!begin_call(ctx, "weights_get") || !check_table(ctx, weights)) return failed(ctx);
    return finish(handle_of(ctx, weight_named(ctx, weights, name)), "weights_get");
}

static void check_fits(tpn_context *ctx, tensor *source, const tensor *target) {
    tpn_dtype from = dtype_of(source), to = dtype_of(target);
    if (!same_shape(layout_of(source), layout_of(target)))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "\"%s\" is %s in the table, but %s in the model", target->name,
                 SHAPE_TEXT(layout_of(source)), SHAPE_TEXT(layout_of(target)));
    if (from != to && !(is_float(from) && is_float(to)))
        tpn_fail(ctx, TPN_ERROR_DTYPE, "\"%s\" is %s in the table, but %s in the model", target->name,
                 tpn_dtype_name(from), tpn_dtype_name(to));
    tpn_check_loadable(target->name, source, target);
}

/* The parameters, and then the buffers. */
static tensor *target_at(const tpn_params *params, int index) {
    return index < params->count ? params->at[index] : params->buffers->at[index - params->count];
}

static bool has_target(const tpn_params *params, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(target_at(params, i)->name, name) == 0) return true;
    return false;
}

static tpn_status load(const char *call, tpn_params *params, const tpn_weights *weights, bool strict) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, call) || !check_table(ctx, weights)) return ctx->status;
    int count = params->count + tpn_params_count(params->buffers);
    region_mark mark = region_position(&ctx->scoped);
    tensor **sources = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof(tensor *));
    for (int i = 0; i < count && !ctx->status; i++) {
        sources[i] = weight_named(ctx, weights, target_at(params, i)->name);
        if (sources[i]) check_fits(ctx, sources[i], target_at(params, i));
    }
    for (int i = 0; strict && i < weights->count && !ctx->status; i++)
        if (!has_target(params, count, weights->entries[i].name))
            tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                     "the model has no \"%s\"; tpn_load_weights_subset would leave it out",
                     weights->entries[i].name);
    for (int i = 0; i < count && !ctx->status; i++)
        tpn_load_into(target_at(params, i), sources[i]);
    tpn_rewind(ctx, &ctx->scoped, mark);
    tpn_blame(ctx, call);
    return ctx->status;
}

tpn_status tpn_load_weights(tpn_params *params, const tpn_weights *weights) {
    return load("load_weights", params, weights, true);
}

tpn_status tpn_load_weights_subset(tpn_params *params, const tpn_weights *weights) {
    return load("load_weights_subset", params, weights, false);
}
