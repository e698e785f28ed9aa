#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

/* The draws are float32, so that a seed drops the same elements in every dtype. */
tpn_tensor tpn_dropout(tpn_tensor x, double probability, bool training) {
    tpn_context *ctx = x.ctx;
    tensor *t = enter(x, "dropout");
    if (t && !(probability >= 0 && probability <= 1))
        t = tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the dropout probability must be from 0 to 1, not %g",
                     probability);
    if (!t || !tpn_check_float(ctx, dtype_of(t))) return failed(ctx);
    if (!training || probability == 0) return x;

    composite parent = begin_composite(
        ctx, (op){"dropout", .gradient_text = "g / (1 - probability), where $1 was kept"}, INPUTS(t));
    tpn_tensor draws = tpn_rand(ctx, TPN_F32, shape_of(layout_of(t)));
    tpn_tensor kept = tpn_ge(draws, constant_like(draws, probability));
    tpn_tensor scaled = tpn_div_scalar(x, 1 - probability);
    return tpn_end_composite(&parent, tpn_where(kept, scaled, tpn_scalar(ctx, dtype_of(t), 0)));
}
