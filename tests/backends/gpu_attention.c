/* The paths of attention that only a GPU has, compared with the CPU. */
#include "tests/harness.h"

enum { QUERY, KEY, VALUE, SEED, MASK, OPERANDS, ANSWERS = 4 };

static void set_some(tpn_tensor *t, int count, double value) {
    double *values = values_of(*t);
    for (int i = 0; i < count; i++)
        values[random_below((int)tpn_numel(*t))] = value;
    *t = from_doubles(tpn_dtype_of(*t), tpn_shape_of(*t), values);
}

static void draw_operands(tpn_tensor x[OPERANDS], int64_t heads, int64_t queries, int64_t keys,
                          int64_t width) {
    for (int i = 0; i < MASK; i++)
        x[i] =
            random_tensor(TPN_F32, TPN_SHAPE(heads, i == KEY || i == VALUE ? keys : queries, width), -1, 1);
    x[MASK] = tpn_gt(random_tensor(TPN_F32, TPN_SHAPE(queries, keys), -1, 3), tpn_scalar(ctx, TPN_F32, 0));
}

/* The result, and then the three gradients. */
static void solve(tpn_context *context, const tpn_tensor x[OPERANDS], tpn_attention_options o,
                  tpn_tensor answers[ANSWERS]) {
    tpn_tensor in[SEED];
    for (int i = 0; i < SEED; i++)
        in[i] = tpn_variable(tpn_to(context, x[i]));
    if (x[MASK].ctx) o.mask = tpn_to(context, x[MASK]);
    tpn_seed(context, 5);
    answers[0] = tpn_attention(in[QUERY], in[KEY], in[VALUE], &o);
    tpn_vjp(answers[0], tpn_to(context, x[SEED]), SEED, in, answers + 1);
}

/* Work that fills the card has larger blocks. The bits of _i ask for a wide head, and for all the options. */
CUDA_TEST_EACH(attention_with_many_heads_has_the_bits_of_the_cpu, 4) {
    const tpn_config config = {.reproducible = true};
    reopen(config);
    tpn_tensor x[OPERANDS], got[ANSWERS], want[ANSWERS];
    tpn_attention_options o = {0};
    draw_operands(x, 128, 70, 90, _i & 1 ? 67 : 24);
    if (_i & 2) {
        o = (tpn_attention_options){.causal = true, .query_offset = 11, .dropout = 0.25};
        for (int i = 0; i < MASK; i++) {
            set_some(&x[i], 10, INF);
            set_some(&x[i], 10, NaN);
        }
    } else {
        x[MASK] = TPN_NONE;
    }
    solve(ctx, x, o, got);
    solve(open_another(config), x, o, want);
    for (int i = 0; i < ANSWERS; i++)
        expect_same_bits(got[i], want[i]);
}

/* Some heads of one operand have a NaN or an infinity, and the others have none. */
CUDA_TEST_EACH(attention_on_tensor_cores_keeps_the_edge_rules, MASK) {
    const tpn_config config = {.mixed_precision = true};
    reopen(config);
    tpn_context *cpu = open_another(config);
    for (int round = 0; round < 6; round++) {
        note("round %d", round);
        tpn_tensor x[OPERANDS], got[ANSWERS], again[ANSWERS], want[ANSWERS];
        const tpn_attention_options o = {.causal = true, .query_offset = -3, .dropout = round % 3 ? 0 : 0.25};
        draw_operands(x, 6, 100, 130, round % 2 ? 100 : 32);
        set_some(&x[_i], 4, round < 2 ? NaN : round < 4 ? INF : -INF);
        if (round % 3 == 1) x[MASK] = TPN_NONE;
        solve(ctx, x, o, got);
        solve(ctx, x, o, again);
        solve(cpu, x, o, want);
        for (int i = 0; i < ANSWERS; i++) {
            expect_close(got[i], want[i], 2 * epsilon_of(TPN_BF16), 2 * epsilon_of(TPN_BF16));
            expect_same_bits(again[i], got[i]);
        }
    }
}
