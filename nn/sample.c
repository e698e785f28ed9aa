/* Sampling as a race: each class waits an exponential time, and the largest probability / wait wins. That
 * needs no running sum and no search. */
#include "autograd/ops/ops.h"
#include "tapeline/training.h"

/* The k largest of each row, and -inf for the others. Each pass strikes out the next winner. */
static tpn_tensor keep_largest(tpn_tensor logits, int64_t k) {
    tpn_context *ctx = logits.ctx;
    tpn_tensor classes = tpn_arange(ctx, TPN_I64, tpn_dim(logits, -1));
    tpn_tensor rest = tpn_clone(logits), absent = constant_like(logits, -INF);
    for (int64_t i = 0; i < k && !ctx->status; i++) {
        tpn_scope pass = tpn_begin(ctx);
        tpn_tensor winners = tpn_unsqueeze(tpn_max_indexed(rest, -1).indices, -1);
        tpn_copy(rest, tpn_where(tpn_eq(classes, winners), absent, rest));
        tpn_end(pass);
    }
    return tpn_where(tpn_eq(rest, absent), logits, absent);
}

/* -log(1 - u), above 0 and finite. u is drawn in float64, for the short waits by which rare classes win; the
 * logarithm is float32's, which has the same bits on every device. */
static tpn_tensor exponential(tpn_context *ctx, tpn_shape shape) {
    tpn_tensor u = tpn_clamp(tpn_cast(tpn_rand(ctx, TPN_F64, shape), TPN_F32), 0x1p-54, 1 - 0x1p-24);
    return tpn_cast(tpn_neg(tpn_log1p(tpn_neg(u))), TPN_F64);
}

/* The first largest score, or -1 where none is above the floor. */
static tpn_tensor winner_above(tpn_tensor scores, double floor) {
    tpn_indexed best = tpn_max_indexed(scores, -1);
    tpn_tensor found = tpn_gt(best.values, constant_like(best.values, floor));
    return tpn_where(found, best.indices, constant_like(best.indices, -1));
}

static tpn_tensor race(tpn_tensor logits, double temperature, int64_t top_k) {
    if (temperature == 0) return winner_above(logits, -INF);
    if (top_k > 0 && top_k < tpn_dim(logits, -1)) logits = keep_largest(logits, top_k);
    tpn_tensor probabilities = tpn_softmax(tpn_div_scalar(tpn_cast(logits, TPN_F64), temperature), -1);
    return winner_above(tpn_div(probabilities, exponential(logits.ctx, tpn_shape_of(logits))), 0);
}

tpn_tensor tpn_sample(tpn_tensor logits, double temperature, const tpn_sample_options *options) {
    tpn_context *ctx = logits.ctx;
    unsigned classes;
    tensor *t = enter_float_reduction(logits, "sample", TPN_AXES(-1), &classes);
    if (!t) return failed(ctx);
    int64_t top_k = options ? options->top_k : 0;
    if (!(temperature >= 0 && temperature < INF))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the temperature must be finite and 0 or more, not %g",
                 temperature);
    if (top_k < 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "top_k must be 0 or more, not %lld", (long long)top_k);

    tensor *drawn =
        new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, tpn_reduced_shape(layout_of(t), classes, false)));
    if (!drawn) return failed(ctx);
    composite parent = begin_composite(ctx, (op){.name = "sample"}, INPUTS(t));
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_copy(drawn->handle, race(upcast(t), temperature, top_k));
    tpn_end(scope);
    return tpn_end_composite(&parent, handle_of(ctx, drawn));
}
