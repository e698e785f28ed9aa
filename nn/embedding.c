#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

tpn_tensor tpn_embedding(tpn_tensor indices, tpn_tensor weight, const tpn_embedding_options *options) {
    tensor *t[2];
    tpn_context *ctx = enter_all("embedding", 2, (tpn_tensor[]){indices, weight}, t);
    if (!ctx->status && rank_of(t[1]) != 2)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight is %s, not [count,width]", SHAPE_TEXT(layout_of(t[1])));
    if (ctx->status) return failed(ctx);

    composite parent = begin_composite(
        ctx, (op){"embedding", .gradient_text = "0; g, added up in the rows $1"}, (inputs){2, t});
    tpn_tensor rows = tpn_take_as("embedding", weight, 0, indices);
    if (options && options->max_norm != 0) {
        tpn_tensor listed = tpn_reshape(rows, TPN_SHAPE(count_of(t[0]), dim_of(t[1], 1)));
        listed = tpn_renorm(listed, options->p != 0 ? options->p : 2, 0, options->max_norm);
        rows = tpn_reshape(listed, tpn_shape_of(rows));
    }
    return tpn_end_composite(&parent, rows);
}
