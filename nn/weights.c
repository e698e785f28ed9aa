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

static const tpn_weight *find_weight(const tpn_weights *weights, const char *name) {
    for (int i = 0; i < weights->count; i++)
        if (strcmp(weights->entries[i].name, name) == 0) return &weights->entries[i];
    return NULL;
}

/* `w` is the table's entry for the name, or NULL. */
static tensor *tensor_of_weight(tpn_context *ctx, const tpn_weight *w, const char *name) {
    if (!w) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "there is no weight \"%s\"", name);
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
    if (!name) return handle_of(ctx, tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL"));
    return finish(handle_of(ctx, tensor_of_weight(ctx, find_weight(weights, name), name)), "weights_get");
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

/* What a parameter or a buffer is loaded from. */
typedef struct {
    const tpn_weight *entry; /* the first with its name, or NULL */
    tensor *values;
} weight_source;

/* Returns the first entry that the model does not have, or NULL. */
static const tpn_weight *match_entries(const tpn_params *params, const tpn_weights *weights,
                                       weight_source *sources) {
    const tpn_weight *unexpected = NULL;
    for (int i = weights->count; i > 0; i--) {
        const tpn_weight *w = &weights->entries[i - 1];
        int index = tpn_find_param(params, w->name);
        *(index < 0 ? &unexpected : &sources[index].entry) = w;
    }
    return unexpected;
}

static tpn_status load(const char *call, tpn_params *params, const tpn_weights *weights, bool strict) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, call) || !check_table(ctx, weights)) return ctx->status;
    int count = params->count + tpn_params_count(params->buffers);
    region_mark mark = region_position(&ctx->scoped);
    weight_source *sources = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof *sources);
    if (!sources) return ctx->status;
    memset(sources, 0, (size_t)count * sizeof *sources);
    const tpn_weight *unexpected = match_entries(params, weights, sources);
    for (int i = 0; i < count && !ctx->status; i++) {
        const tensor *target = param_or_buffer(params, i);
        sources[i].values = tensor_of_weight(ctx, sources[i].entry, target->name);
        if (sources[i].values) check_fits(ctx, sources[i].values, target);
    }
    if (strict && unexpected)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                 "the model has no \"%s\"; tpn_load_weights_subset would leave it out", unexpected->name);
    for (int i = 0; i < count && !ctx->status; i++)
        tpn_load_into(param_or_buffer(params, i), sources[i].values);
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
