/* Attention's gradients as ordinary ops, which can be differentiated again, and which include a float mask's.
 * They take memory for all the scores. A hidden key's score is -inf, which softmax takes as absent. */
#include "nn/attention.h"

static tpn_tensor flipped(tpn_tensor x) { return tpn_transpose(x, -1, -2); }

static tpn_tensor with_mask(tpn_tensor scores, const tensor *mask) {
    if (dtype_of(mask) == TPN_BOOL) return tpn_hide_over(scores, mask->handle);
    tpn_tensor bias = upcast(mask);
    tpn_tensor seen = tpn_ne(bias, constant_like(bias, -INF));
    return tpn_hide_over(tpn_add_over(scores, bias), seen);
}

static tpn_tensor with_causal_mask(tpn_tensor scores, int64_t query_offset) {
    tpn_context *ctx = scores.ctx;
    const tensor *t = operand(ctx, scores);
    if (!t) return failed(ctx);
    tensor *queries = tpn_positions(t, rank_of(t) - 2), *keys = tpn_positions(t, rank_of(t) - 1);
    tensor *last = tpn_map(ctx, TPN_I64, FORMULA_add, TPN_I64, INPUTS(queries, INTEGER(query_offset)));
    return tpn_hide_over(scores,
                         handle_of(ctx, tpn_map(ctx, TPN_BOOL, FORMULA_le, TPN_I64, INPUTS(keys, last))));
}

/* Where dropout kept a weight, drawn again from each row's state; or TPN_NONE. */
static tpn_tensor kept_weights(const request *r) {
    const attention_args *a = r->args;
    if (!a->draws) return TPN_NONE;
    const layout *keys = tpn_new_layout(r->ctx, TPN_SHAPE(dim_from_end(r->in[KEY_INPUT], 2)));
    tensor *bits = tpn_map(r->ctx, TPN_F32, FORMULA_draw_bits, TPN_I64,
                           INPUTS(a->draws, OFFSETS(keys), INTEGER(FLT_MANT_DIG)));
    tensor *least = NUMBER(a->spec.dropout * two_to_f64(FLT_MANT_DIG));
    return handle_of(r->ctx, tpn_map(r->ctx, TPN_BOOL, FORMULA_le, TPN_F32, INPUTS(least, bits)));
}

static tpn_tensor after_dropout(tpn_tensor x, tpn_tensor kept, double dropout) {
    return is_none(kept) ? x : tpn_where(kept, tpn_div_scalar(x, 1 - dropout), constant_like(x, 0));
}

/* y (g - sum(g y)) in float64, about the pivot, which is g at each row's winner. */
static tpn_tensor through_weights(const request *r, tpn_tensor weights, tpn_tensor g) {
    tpn_context *ctx = r->ctx;
    tpn_tensor saved = ((const attention_args *)r->args)->saved->handle;
    tensor *winners =
        operand(ctx, tpn_cast(tpn_slice(saved, -1, SAVED_WINNER, SAVED_WINNER + 1, 1), TPN_I64));
    tensor *wide = operand(ctx, tpn_cast(g, TPN_F64));
    if (!wide) return failed(ctx);
    tensor *pivot = tpn_map(ctx, TPN_F64, FORMULA_pivot, TPN_F64, INPUTS(tpn_pick(wide, winners), NUMBER(1)));
    tpn_tensor y = tpn_cast(weights, TPN_F64), rest = tpn_sub(wide->handle, handle_of(ctx, pivot));
    tpn_tensor mean = tpn_sum(tpn_chain_mul(rest, y), kept_axes(1U << (rank_of(wide) - 1)));
    return tpn_cast(tpn_chain_mul(y, tpn_sub(rest, mean)), compute_type(dtype_of(r->g)));
}

/* Mixed precision is off here, as it would round the scores, which the fused op does not. */
void tpn_compose_attention_gradients(const request *r, tpn_tensor gradients[ATTENTION_INPUTS]) {
    const attention_spec *spec = &((const attention_args *)r->args)->spec;
    bool was_mixed = r->ctx->mixed_precision;
    r->ctx->mixed_precision = false;
    tpn_tensor query = tpn_mul_scalar(upcast(r->in[QUERY_INPUT]), spec->scale);
    tpn_tensor key = upcast(r->in[KEY_INPUT]), value = upcast(r->in[VALUE_INPUT]), g = upcast(r->g);

    tpn_tensor scores = tpn_matmul(query, flipped(key));
    if (r->out->node->count > MASK_INPUT) scores = with_mask(scores, r->in[MASK_INPUT]);
    if (spec->causal) scores = with_causal_mask(scores, spec->query_offset);
    tpn_tensor weights = tpn_zero_where(scores, -INF, tpn_softmax(scores, -1)); /* even beside a NaN */
    tpn_tensor kept = kept_weights(r);

    tpn_tensor slopes =
        through_weights(r, weights, after_dropout(tpn_chain_matmul(g, flipped(value)), kept, spec->dropout));
    gradients[MASK_INPUT] = slopes;
    if (r->input != MASK_INPUT) {
        gradients[QUERY_INPUT] =
            tpn_chain_mul(tpn_chain_matmul(slopes, key), constant_like(key, spec->scale));
        gradients[KEY_INPUT] = tpn_chain_matmul(flipped(slopes), query);
        gradients[VALUE_INPUT] = tpn_chain_matmul(flipped(after_dropout(weights, kept, spec->dropout)), g);
    }
    r->ctx->mixed_precision = was_mixed;
}
