/* What may be overwritten between the forward and the backward pass, without changing a gradient. */
#include "tests/harness.h"

enum { X, WEIGHT, THIRD, OPERANDS };

static tpn_tensor layer_norm(const tpn_tensor *t) { return tpn_layer_norm(t[X], t[WEIGHT], t[THIRD], 1e-5); }

static tpn_tensor batch_norm(const tpn_tensor *t) {
    tpn_batch_norm_state state = {
        .weight = t[WEIGHT], .bias = t[THIRD], .running_mean = F32(0, 0, 0), .running_var = F32(1, 1, 1)};
    return tpn_batch_norm(t[X], state, true, NULL);
}

static tpn_tensor square_of(tpn_tensor row) { return tpn_mul(tpn_unsqueeze(row, 1), F32(1, 2, -1)); }

static tpn_tensor linear(const tpn_tensor *t) { return tpn_linear(t[X], square_of(t[WEIGHT]), t[THIRD]); }

static tpn_tensor convolution(const tpn_tensor *t) {
    return tpn_conv1d(t[X], tpn_unsqueeze(square_of(t[WEIGHT]), 2), t[THIRD], NULL);
}

static tpn_tensor attention(const tpn_tensor *t) {
    tpn_attention_options options = {.mask = tpn_expand(t[THIRD], TPN_SHAPE(3, 3))};
    return tpn_attention(t[X], square_of(t[WEIGHT]), square_of(t[WEIGHT]), &options);
}

static const struct {
    tpn_tensor (*apply)(const tpn_tensor *t);
    int refilled;
} cases[] = {{layer_norm, X}, {layer_norm, THIRD},  {batch_norm, X}, {batch_norm, THIRD},
             {linear, THIRD}, {convolution, THIRD}, {attention, X},  {attention, THIRD}};

/* The refilled operand is an untracked buffer, and the others are variables. */
TEST_EACH(a_buffer_may_be_refilled_before_backward, COUNT(cases)) {
    tpn_tensor t[OPERANDS], before, after, seed = random_tensor(TPN_F32, TPN_SHAPE(3, 3), -1, 1);
    for (int i = 0; i < OPERANDS; i++) {
        t[i] = random_tensor(TPN_F32, i == X ? TPN_SHAPE(3, 3) : TPN_SHAPE(3), -1, 1);
        if (i != cases[_i].refilled) t[i] = tpn_variable(t[i]);
    }
    tpn_tensor y = cases[_i].apply(t), buffer = t[cases[_i].refilled];
    tpn_vjp(y, seed, 1, &t[WEIGHT], &before);
    tpn_copy(buffer, tpn_exp(buffer));
    tpn_vjp(y, seed, 1, &t[WEIGHT], &after);
    expect_same_bits(after, before);
}
