/* A moving average of weights. */
#include "nn/params.h"
#include "tapeline/training.h"

/* Of two sets of parameters, or of buffers, which may be NULL. */
static bool check_pairs(tpn_context *ctx, const tpn_params *average, const tpn_params *params,
                        const char *kind) {
    int count = tpn_params_count(average);
    if (tpn_params_count(params) != count)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the average has %d %s, but the model %d", count, kind,
                        tpn_params_count(params));
    for (int i = 0; i < count && !ctx->status; i++) {
        const tensor *to = average->at[i], *from = params->at[i];
        if (!same_shape(layout_of(to), layout_of(from)))
            tpn_fail(ctx, TPN_ERROR_SHAPE, "the average's \"%s\" is %s, but the model's \"%s\" is %s",
                     average->names[i], SHAPE_TEXT(layout_of(to)), params->names[i],
                     SHAPE_TEXT(layout_of(from)));
        if (!is_float(dtype_of(to)) || !is_float(dtype_of(from))) tpn_check_same_dtype(to, from);
    }
    return !ctx->status;
}

/* First, so that a lack of memory changes nothing. */
static bool make_masters(const tpn_params *average) {
    for (const tpn_params *set = average; set; set = set->buffers)
        for (int i = 0; i < set->count; i++)
            tpn_master_of(set->at[i]);
    return !average->ctx->status;
}

static void lerp_pairs(const tpn_params *average, const tpn_params *params, double weight) {
    for (int i = 0; i < tpn_params_count(average); i++) {
        tensor *to = average->at[i], *from = params->at[i];
        if (is_float(dtype_of(to)))
            tpn_build_up(to, FORMULA_lerp, from, NUMBER(weight));
        else
            tpn_map_over(average->ctx, to, FORMULA_copy, dtype_of(to), INPUTS(from));
    }
}

tpn_status tpn_params_lerp(tpn_params *average, const tpn_params *params, double weight) {
    tpn_context *ctx = context_of(average ? average : params);
    if (!begin_call(ctx, "params_lerp")) return ctx->status;
    if (!average || !params)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a set of parameters is NULL");
    else if (params->ctx != ctx)
        tpn_fail(ctx, TPN_ERROR_HANDLE, "the two sets are from different contexts");
    else if (!(weight >= 0 && weight <= 1))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the weight must be from 0 to 1, not %g", weight);
    else if (check_pairs(ctx, average, params, "parameters") &&
             check_pairs(ctx, average->buffers, params->buffers, "buffers") && make_masters(average)) {
        lerp_pairs(average, params, weight);
        lerp_pairs(average->buffers, params->buffers, weight);
    }
    return ctx->status;
}
