/* Clipping by the global norm: tpn_renorm's formulas, for one slice that is all the gradients. */
#include "autograd/ops/norm.h"
#include "nn/params.h"
#include "tapeline/training.h"

/* NULL for a frozen parameter, whose zeros would count for a negative p. */
static tensor *gradient_at(const tpn_params *params, int index) {
    return params->at[index]->frozen ? NULL : leaf_gradient(params->at[index]);
}

/* All the gradients, end to end. */
static tensor *joined(const tpn_params *params, tpn_dtype dtype, int64_t count) {
    tpn_context *ctx = params->ctx;
    tensor *all = new_tensor(ctx, dtype, tpn_new_layout(ctx, TPN_SHAPE(count)));
    int64_t offset = 0;
    for (int i = 0; i < params->count && all; i++) {
        tensor *g = gradient_at(params, i);
        if (!g) continue;
        tpn_map_into(ctx, tpn_new_view(all, layout_of(g), offset), FORMULA_copy, dtype, INPUTS(g));
        offset += count_of(g);
    }
    return ctx->status ? NULL : all;
}

static void clip(const tpn_params *params, tensor *all, double max_norm, double p, tensor *norm) {
    tpn_context *ctx = params->ctx;
    norm_parts parts = tpn_with_scale(ctx, tpn_norm_parts(all, NULL, p, 1U));
    parts.scale = tpn_drop_axes(ctx, parts.scale, 1U, false);
    parts.sum = tpn_drop_axes(ctx, parts.sum, 1U, false);
    tpn_norm_into(ctx, norm, parts);
    if (dtype_of(norm) != TPN_F64) max_norm = (float)max_norm;
    scaling s = tpn_scaling_for(ctx, parts, dtype_of(norm), max_norm, max_norm);
    for (int i = 0; i < params->count; i++) {
        tensor *g = gradient_at(params, i);
        if (!g) continue;
        uint8_t holds = g->holds; /* an unused parameter stays unused */
        tpn_map_over(ctx, g, FORMULA_rescale, dtype_of(norm), INPUTS(g, s.shift, s.divisor, s.factor));
        g->holds = holds;
    }
}

tpn_tensor tpn_clip_grad_norm(tpn_params *params, double max_norm, double p) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, "clip_grad_norm")) return failed(ctx);
    if (!(max_norm >= 0)) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "max_norm must be 0 or more, not %g", max_norm);
    if (p != p) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "p is NaN");
    tpn_dtype dtype = TPN_F32;
    int64_t count = 0;
    for (int i = 0; i < params->count; i++) {
        const tensor *g = gradient_at(params, i);
        count += g ? count_of(g) : 0;
        if (g && dtype_of(g) == TPN_F64) dtype = TPN_F64;
    }

    tensor *norm = new_tensor(ctx, dtype, tpn_scalar_layout());
    region_mark mark = region_position(&ctx->scoped);
    tensor *all = joined(params, dtype, count);
    if (all) clip(params, all, max_norm, p, norm);
    tpn_rewind(ctx, &ctx->scoped, mark);
    return handle_of(ctx, norm);
}
