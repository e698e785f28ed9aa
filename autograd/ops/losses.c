/* Losses between two tensors of one shape. */
#include "autograd/ops/ops.h"

/* 2 (prediction - target) g / n, and its negative for the target */
static tpn_tensor mse_gradient(const request *r) {
    tpn_tensor weight = tpn_div_scalar(widened(r->g), (r->input ? -0.5 : 0.5) * (double)count_of(r->in[0]));
    tpn_tensor prediction = widened(r->in[0]), target = widened(r->in[1]);
    return tpn_chain(tpn_sub(prediction, target), weight);
}

tpn_tensor tpn_mse(tpn_tensor prediction, tpn_tensor target) {
    static const op mse = {"mse", mse_gradient, SAVES_INPUTS};
    tensor *t[2];
    tpn_context *ctx = enter_all("mse", 2, (tpn_tensor[]){prediction, target}, t);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !tpn_check_same_dtype(t[0], t[1]))
        return failed(ctx);
    if (!same_shape(layout_of(t[0]), layout_of(t[1])))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the prediction is %s and the target %s, but the shapes must be equal",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));
    inputs in = {2, t};
    tensor *sum = reduce_wide(ctx, REDUCE_squared_error, dtype_of(t[0]), EVERY_AXIS, in);
    tensor *out =
        tpn_map(ctx, dtype_of(t[0]), FORMULA_div, TPN_F64, INPUTS(sum, NUMBER((double)count_of(t[0]))));
    return record(ctx, &mse, tpn_drop_axes(ctx, out, EVERY_AXIS, false), in);
}
