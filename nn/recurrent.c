/* The recurrent cells: GRU and LSTM. */
#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

static bool check_weights(const tensor *ih, const tensor *hh, int gates) {
    return (rank_of(ih) == 2 && rank_of(hh) == 2 && dim_of(hh, 0) == gates * dim_of(hh, 1) &&
            dim_of(ih, 0) == dim_of(hh, 0)) ||
           tpn_fail(ih->handle.ctx, TPN_ERROR_SHAPE,
                    "the weights are %s and %s, not [%d size,in] and [%d size,size]",
                    SHAPE_TEXT(layout_of(ih)), SHAPE_TEXT(layout_of(hh)), gates, gates);
}

/* The state for an input: the one given, or zeros. */
static tpn_tensor state_for(const tensor *x, tpn_tensor state, const char *kind, int64_t size) {
    tpn_context *ctx = x->handle.ctx;
    if (ctx->status) return failed(ctx);
    layout needed = *layout_of(x);
    needed.dim[needed.rank - 1] = size;
    if (is_none(state)) return tpn_zeros(ctx, dtype_of(x), shape_of(&needed));
    const tensor *given = operand(ctx, state);
    if (given && !same_shape(layout_of(given), &needed))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the %s state is %s, but the input %s needs %s", kind,
                 SHAPE_TEXT(layout_of(given)), SHAPE_TEXT(layout_of(x)), SHAPE_TEXT(&needed));
    return handle_of(ctx, given);
}

tpn_tensor tpn_gru_cell(tpn_tensor x, tpn_tensor hidden, tpn_gru_cell_weights weights) {
    tensor *t[3];
    tpn_context *ctx = enter_all("gru_cell", 3, (tpn_tensor[]){x, weights.weight_ih, weights.weight_hh}, t);
    if (ctx->status || !check_weights(t[1], t[2], 3)) return failed(ctx);
    int64_t size = dim_of(t[2], 1);
    tpn_dtype wide = compute_type(dtype_of(t[0]));

    inputs in = INPUTS(t[0], optional_operand(ctx, hidden), t[1], t[2],
                       optional_operand(ctx, weights.bias_ih), optional_operand(ctx, weights.bias_hh));
    composite parent =
        begin_composite(ctx, (op){"gru_cell", .gradient_text = "its part of g through the gates"}, in);
    tpn_tensor from_x = tpn_cast(tpn_linear(x, weights.weight_ih, weights.bias_ih), wide);
    hidden = state_for(t[0], hidden, "hidden", size);
    tpn_tensor from_hidden = tpn_cast(tpn_linear(hidden, weights.weight_hh, weights.bias_hh), wide);
    tpn_tensor gates = tpn_slice(from_x, -1, 0, 2 * size, 1);
    gates = tpn_sigmoid(tpn_add(gates, tpn_slice(from_hidden, -1, 0, 2 * size, 1)));
    tpn_tensor reset = tpn_slice(gates, -1, 0, size, 1);
    tpn_tensor update = tpn_slice(gates, -1, size, TPN_END, 1);
    tpn_tensor recalled = tpn_mul(reset, tpn_slice(from_hidden, -1, 2 * size, TPN_END, 1));
    tpn_tensor candidate = tpn_tanh(tpn_add(tpn_slice(from_x, -1, 2 * size, TPN_END, 1), recalled));
    tpn_tensor next = tpn_lerp(candidate, tpn_cast(hidden, wide), update);
    return tpn_end_composite(&parent, tpn_cast(next, dtype_of(t[0])));
}

/* The next hidden state and cell state, stacked, so that the op has one result. */
static tpn_tensor stacked_lstm_state(const tensor *x, tpn_lstm_state state, const tpn_lstm_cell_weights *w,
                                     int64_t size) {
    tpn_dtype wide = compute_type(dtype_of(x));
    tpn_tensor from_x = tpn_cast(tpn_linear(x->handle, w->weight_ih, w->bias_ih), wide);
    tpn_tensor hidden = state_for(x, state.hidden, "hidden", size);
    tpn_tensor gates = tpn_add(from_x, tpn_cast(tpn_linear(hidden, w->weight_hh, w->bias_hh), wide));
    const tensor *before = operand(x->handle.ctx, state_for(x, state.cell, "cell", size));
    if (!before || !check_computes_alike(x, before)) return failed(x->handle.ctx);

    tpn_tensor input = tpn_sigmoid(tpn_slice(gates, -1, 0, size, 1));
    tpn_tensor forget = tpn_sigmoid(tpn_slice(gates, -1, size, 2 * size, 1));
    tpn_tensor candidate = tpn_tanh(tpn_slice(gates, -1, 2 * size, 3 * size, 1));
    tpn_tensor output = tpn_sigmoid(tpn_slice(gates, -1, 3 * size, TPN_END, 1));
    tpn_tensor kept = tpn_mul(forget, upcast(before));
    tpn_tensor cell = tpn_add(kept, tpn_mul(input, candidate));
    return tpn_cast(tpn_stack(2, (tpn_tensor[]){tpn_mul(output, tpn_tanh(cell)), cell}, 0), dtype_of(x));
}

tpn_lstm_state tpn_lstm_cell(tpn_tensor x, tpn_lstm_state state, tpn_lstm_cell_weights weights) {
    static const op lstm_cell = {"lstm_cell", .gradient_text = "its part of g through the gates"};
    tensor *t[3];
    tpn_context *ctx =
        enter_all(lstm_cell.name, 3, (tpn_tensor[]){x, weights.weight_ih, weights.weight_hh}, t);
    if (ctx->status || !check_weights(t[1], t[2], 4)) return (tpn_lstm_state){failed(ctx), failed(ctx)};
    inputs in = INPUTS(t[0], optional_operand(ctx, state.hidden), optional_operand(ctx, state.cell), t[1],
                       t[2], optional_operand(ctx, weights.bias_ih), optional_operand(ctx, weights.bias_hh));
    composite parent = begin_composite(ctx, lstm_cell, in);
    tpn_tensor both = tpn_end_composite(&parent, stacked_lstm_state(t[0], state, &weights, dim_of(t[2], 1)));
    tpn_tensor hidden = tpn_select(both, 0, 0), cell = finish(tpn_select(both, 0, 1), lstm_cell.name);
    return (tpn_lstm_state){ctx->status ? cell : hidden, cell};
}
