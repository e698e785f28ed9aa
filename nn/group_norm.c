/* Group norm: tpn_standardize over the last two axes of [batch, groups, a group's channels, the rest]. */
#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

static bool check_groups(const tensor *x, int64_t groups) {
    tpn_context *ctx = x->handle.ctx;
    if (rank_of(x) < 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, not [batch,channels,..]", SHAPE_TEXT(layout_of(x)));
    if (groups < 1)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "groups must be positive, not %lld", (long long)groups);
    return dim_of(x, 1) % groups == 0 ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "%lld groups cannot share the %lld channels of x %s",
                    (long long)groups, (long long)dim_of(x, 1), SHAPE_TEXT(layout_of(x)));
}

/* A weight or bias [channels] as [groups, a group's channels, 1]; NULL stays so. */
static tensor *by_group(const tensor *vector, const char *role, const tensor *x, int64_t groups) {
    tpn_context *ctx = x->handle.ctx;
    if (!vector || !check_computes_alike(x, vector)) return NULL;
    int64_t channels = dim_of(x, 1);
    if (rank_of(vector) != 1 || dim_of(vector, 0) != channels)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "the %s is %s, but x %s has %lld channels", role,
                        SHAPE_TEXT(layout_of(vector)), SHAPE_TEXT(layout_of(x)), (long long)channels);
    return operand(ctx, tpn_reshape(vector->handle, TPN_SHAPE(groups, channels / groups, 1)));
}

tpn_tensor tpn_group_norm(tpn_tensor x, int64_t groups, tpn_tensor weight, tpn_tensor bias, double epsilon) {
    static const op group_norm = {"group_norm",
                                  .gradient_text = "its part of g through standardize(x) * weight + bias"};
    tensor *t = enter(x, group_norm.name);
    if (!t || !tpn_check_float(x.ctx, dtype_of(t)) || !check_groups(t, groups)) return failed(x.ctx);
    inputs in = INPUTS(t, optional_operand(x.ctx, weight), optional_operand(x.ctx, bias));
    composite parent = begin_composite(x.ctx, group_norm, in);
    tensor *scale = by_group(in.at[1], "weight", t, groups), *shift = by_group(in.at[2], "bias", t, groups);
    int64_t rest = tpn_count_along(layout_of(t), ~(1U << 0 | 1U << 1));
    tpn_tensor grouped = tpn_reshape(x, TPN_SHAPE(dim_of(t, 0), groups, dim_of(t, 1) / groups, rest));
    tpn_tensor y = tpn_affine_standardize(grouped, TPN_AXES(2, 3), epsilon, scale, shift);
    return tpn_end_composite(&parent, tpn_reshape(y, shape_of(layout_of(t))));
}
