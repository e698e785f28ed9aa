/* Scaled dot-product attention. A hidden key's score is replaced by -inf, which softmax takes as absent. */
#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

static int64_t from_end(const tensor *t, int back) { return dim_of(t, rank_of(t) - back); }

static bool check_operands(const tensor *query, const tensor *key, const tensor *value) {
    tpn_context *ctx = query->handle.ctx;
    if (rank_of(query) < 2 || rank_of(key) < 2 || rank_of(value) < 2 ||
        from_end(query, 1) != from_end(key, 1) || from_end(key, 2) != from_end(value, 2))
        return tpn_fail(ctx, TPN_ERROR_SHAPE,
                        "the query, key and value are %s, %s and %s, not [..,queries,width], [..,keys,width] "
                        "and [..,keys,out]",
                        SHAPE_TEXT(layout_of(query)), SHAPE_TEXT(layout_of(key)),
                        SHAPE_TEXT(layout_of(value)));
    return tpn_check_float(ctx, dtype_of(query)) && tpn_check_same_dtype(query, key) &&
           tpn_check_same_dtype(query, value);
}

static tpn_tensor masked(tpn_tensor scores, const tensor *mask) {
    const tensor *t = operand(scores.ctx, scores);
    if (!t || !tpn_check_broadcasts_to(scores.ctx, layout_of(mask), layout_of(t))) return failed(scores.ctx);
    if (dtype_of(mask) == TPN_BOOL) return tpn_hide_over(scores, mask->handle);
    tpn_tensor bias = upcast(mask);
    tpn_tensor seen = tpn_ne(bias, constant_like(bias, -INF));
    return tpn_hide_over(tpn_add_over(scores, bias), seen);
}

/* [queries, keys]: true on and below the diagonal. */
static tpn_tensor causal_mask(tpn_context *ctx, int64_t queries, int64_t keys) {
    const layout *rows = tpn_new_layout(ctx, TPN_SHAPE(queries, 1));
    const layout *columns = tpn_new_layout(ctx, TPN_SHAPE(keys));
    return handle_of(ctx,
                     tpn_map(ctx, TPN_BOOL, FORMULA_le, TPN_I64, INPUTS(OFFSETS(columns), OFFSETS(rows))));
}

tpn_tensor tpn_attention(tpn_tensor query, tpn_tensor key, tpn_tensor value,
                         const tpn_attention_options *options) {
    tpn_attention_options o = options ? *options : (tpn_attention_options){0};
    tensor *t[4] = {NULL};
    tpn_context *ctx =
        enter_all("attention", is_none(o.mask) ? 3 : 4, (tpn_tensor[]){query, key, value, o.mask}, t);
    if (ctx->status || !check_operands(t[0], t[1], t[2])) return failed(ctx);
    const tensor *mask = t[3];
    if (mask && dtype_of(mask) != TPN_BOOL) tpn_check_same_dtype(t[0], mask);
    if (!isfinite(o.scale)) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the scale must be finite, not %g", o.scale);
    if (o.scale == 0) o.scale = 1 / sqrt((double)from_end(t[0], 1));

    static const op attention = {"attention",
                                 .gradient_text = "its part of g through softmax(scale * $1 @ $2^T) @ $3"};
    composite parent = begin_composite(ctx, attention, (inputs){4, t});
    tpn_tensor scaled = tpn_mul_scalar(upcast(t[0]), o.scale);
    tpn_tensor scores = tpn_matmul(scaled, tpn_transpose(upcast(t[1]), -1, -2));
    if (mask) scores = masked(scores, mask);
    if (o.causal) scores = tpn_hide_over(scores, causal_mask(ctx, from_end(t[0], 2), from_end(t[1], 2)));
    tpn_tensor weights = tpn_dropout(tpn_softmax(scores, -1), o.dropout, true);
    return tpn_end_composite(&parent, tpn_cast(tpn_chain_matmul(weights, upcast(t[2])), dtype_of(t[0])));
}
