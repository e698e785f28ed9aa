/* Tensors and parameters from a table in the program. */
#include "tapeline/weights.h"
#include "nn/params.h"

static const tpn_weight *find_weight(tpn_context *ctx, const tpn_weights *weights, const char *name) {
    if (!weights || (weights->count > 0 && !weights->at))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the table of weights is NULL");
    if (!name) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    for (int i = 0; i < weights->count; i++)
        if (weights->at[i].name && strcmp(weights->at[i].name, name) == 0) return &weights->at[i];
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
    if (!begin_call(ctx, "weights_get")) return failed(ctx);
    return finish(handle_of(ctx, weight_named(ctx, weights, name)), "weights_get");
}

static void check_fits(tpn_context *ctx, const tensor *source, const tensor *target) {
    tpn_dtype from = dtype_of(source), to = dtype_of(target);
    if (!same_shape(layout_of(source), layout_of(target)))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "\"%s\" is %s in the table, but %s in the model", target->name,
                 SHAPE_TEXT(layout_of(source)), SHAPE_TEXT(layout_of(target)));
    if (from != to && !(is_float(from) && is_float(to)))
        tpn_fail(ctx, TPN_ERROR_DTYPE, "\"%s\" is %s in the table, but %s in the model", target->name,
                 tpn_dtype_name(from), tpn_dtype_name(to));
}

/* The parameters, and then the buffers. */
static tensor *target_at(const tpn_params *params, int index) {
    return index < params->count ? params->at[index] : params->buffers->at[index - params->count];
}

tpn_status tpn_load_weights(tpn_params *params, const tpn_weights *weights) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, "load_weights")) return ctx->status;
    int count = params->count + tpn_params_count(params->buffers);
    region_mark mark = region_position(&ctx->scoped);
    tensor **sources = take(ctx, &ctx->scoped.host, (uint64_t)count * sizeof(tensor *));
    for (int i = 0; i < count && !ctx->status; i++) {
        sources[i] = weight_named(ctx, weights, target_at(params, i)->name);
        if (sources[i]) check_fits(ctx, sources[i], target_at(params, i));
    }
    for (int i = 0; i < count && !ctx->status; i++)
        tpn_map_over(ctx, target_at(params, i), FORMULA_copy, dtype_of(sources[i]), INPUTS(sources[i]));
    tpn_rewind(ctx, &ctx->scoped, mark);
    tpn_blame(ctx, "load_weights");
    return ctx->status;
}
