#include "tests/harness.h"

enum { HEADS = 2, QUERIES = 3, KEYS = 4, WIDTH = 5, OUT = 2 };

/* One query's output. `bias` has an entry for each key, and the first `seen` keys count. */
static void attend(const double *query, const double *keys, const double *values, const double *bias,
                   int64_t seen, double scale, double *out) {
    double weights[KEYS], total = 0;
    for (int64_t j = 0; j < seen; j++) {
        double score = bias[j];
        for (int k = 0; k < WIDTH; k++)
            score += scale * query[k] * keys[j * WIDTH + k];
        total += weights[j] = exp(score);
    }
    for (int64_t j = 0; j < seen; j++)
        for (int k = 0; k < OUT; k++)
            out[k] += weights[j] / total * values[j * OUT + k];
}

/* The heads share their keys. The three bits of _i ask for a causal mask, a bias and a scale. */
TEST_EACH(attention_follows_its_formula, 8) {
    tpn_tensor query = random_tensor(TPN_F64, TPN_SHAPE(HEADS, QUERIES, WIDTH), -2, 2);
    tpn_tensor key = random_tensor(TPN_F64, TPN_SHAPE(KEYS, WIDTH), -2, 2);
    tpn_tensor value = random_tensor(TPN_F64, TPN_SHAPE(HEADS, KEYS, OUT), -2, 2);
    tpn_tensor bias = _i & 2 ? F64(0.5, -INF, -1, 2) : F64(0, 0, 0, 0);
    tpn_attention_options o = {
        .causal = _i & 1, .mask = _i & 2 ? bias : TPN_NONE, .scale = _i & 4 ? -0.75 : 0};
    double want[HEADS * QUERIES * OUT] = {0};
    for (int64_t row = 0; row < (int64_t)HEADS * QUERIES; row++)
        attend(values_of(query) + row * WIDTH, values_of(key), values_of(value) + row / QUERIES * KEYS * OUT,
               values_of(bias), o.causal ? row % QUERIES + 1 : KEYS, _i & 4 ? o.scale : 1 / sqrt(WIDTH),
               want + row * OUT);
    tpn_tensor got = tpn_attention(query, key, value, _i ? &o : NULL);
    expect_shape(got, TPN_SHAPE(HEADS, QUERIES, OUT));
    expect_array(got, want, 1e-13, 1e-14);
}

static tpn_tensor column(tpn_tensor vector) { return tpn_variable(tpn_unsqueeze(vector, 1)); }

/* The first query sees the first two keys, and the second none. */
static tpn_tensor mask_of(bool additive) {
    return additive ? TENSOR(TPN_F32, TPN_SHAPE(2, 3), 0, 0, -INF, -INF, -INF, -INF)
                    : TENSOR(TPN_BOOL, TPN_SHAPE(2, 3), 1, 1, 0, 0, 0, 0);
}

TEST_EACH(a_hidden_key_is_absent_and_a_blind_query_gives_zeros, 4) {
    double poison = _i & 2 ? NaN : INF;
    tpn_tensor query = column(F32(1, poison)), key = column(F32(0, 0, poison)),
               value = column(F32(2, 6, poison));
    tpn_tensor y = tpn_attention(query, key, value, &(tpn_attention_options){.mask = mask_of(_i & 1)});
    expect_values(y, 4, 0);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(query), 0, 0);
    expect_values(tpn_grad(key), -1, 1, 0);
    expect_values(tpn_grad(value), 0.5, 0.5, 0);
}

TEST(a_nan_reaches_only_the_queries_that_see_it) {
    tpn_tensor ones = column(F32(1, 1, 1)), late = column(F32(1, 1, NaN));
    const tpn_attention_options causal = {.causal = true};
    expect_values(tpn_attention(ones, late, ones, &causal), 1, 1, NaN);
    expect_values(tpn_attention(ones, ones, late, &causal), 1, 1, NaN);
}

TEST(float16_scores_do_not_overflow) {
    tpn_tensor key = column(VECTOR(TPN_F16, 300, 400)), value = column(VECTOR(TPN_F16, 1, 5));
    expect_values(tpn_attention(key, key, value, NULL), 5, 5);
}

TEST(attention_over_nothing_gives_zeros) {
    tpn_tensor none = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 1));
    expect_values(tpn_attention(column(F32(1, 2)), none, none, &(tpn_attention_options){.causal = true}), 0,
                  0);
}

TEST(attention_without_width_is_a_mean_and_empty_results_have_zero_gradients) {
    tpn_tensor flat = tpn_variable(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0))), value = column(F32(2, 6));
    tpn_tensor y = tpn_attention(flat, flat, value, &(tpn_attention_options){.causal = true});
    expect_values(y, 2, 4);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(value), 1.5, 0.5);
    tpn_tensor both = column(F32(2, 6));
    tpn_backward(tpn_sum(tpn_attention(both, both, flat, NULL), TPN_ALL));
    expect_values(tpn_grad(both), 0, 0);
    expect_shape(tpn_attention(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 3, 1)), value, value, NULL),
                 TPN_SHAPE(0, 3, 1));
}

TEST(a_query_offset_moves_the_causal_mask) {
    tpn_tensor query = column(F32(0, 0)), key = column(F32(0, 0, 0)), value = column(F32(2, 4, 9));
    const int64_t offsets[] = {INT64_MIN, -1, 1, INT64_MAX};
    const double want[][2] = {{0, 0}, {0, 2}, {3, 5}, {5, 5}};
    for (int i = 0; i < COUNT(offsets); i++) {
        tpn_attention_options o = {.causal = true, .query_offset = offsets[i]};
        expect_array(tpn_attention(query, key, value, &o), want[i], 0, 0);
    }
    expect_refused(tpn_attention(query, key, value, &(tpn_attention_options){.query_offset = 1}),
                   TPN_ERROR_ARGUMENT, "attention", "query_offset", "causal");
}

TEST(infinite_scores_tie) {
    tpn_tensor key = column(F32(INF, 3, INF, -INF)), value = column(F32(2, NaN, 6, NaN));
    expect_values(tpn_attention(column(F32(1)), key, value, NULL), 4);
}

TEST(a_value_is_absent_if_its_weight_underflows_or_is_dropped) {
    tpn_tensor query = column(F32(1)), value = column(F32(2, NaN));
    expect_values(tpn_attention(query, column(F32(0, -200)), value, NULL), 2);
    expect_values(tpn_attention(query, column(F32(0, 0)), value, &(tpn_attention_options){.dropout = 1}), 0);
}

TEST(large_values_overflow_neither_the_result_nor_its_gradient) {
    tpn_tensor query = column(F32(0)), key = column(F32(0, 0, 0, 1));
    tpn_tensor value = column(F32(0x1p127, 0x1p127, 0x1p127, -0x1p127));
    tpn_tensor y = tpn_attention(query, key, value, NULL);
    expect_values(y, 0x1p126);
    tpn_backward(y);
    expect_values(tpn_grad(query), -0x3p124);
}

/* The score's gradient is w (1 - w) times the difference of the values. */
TEST(a_weight_of_nearly_one_keeps_its_gradient) {
    tpn_tensor key = column(F32(0, 30));
    tpn_backward(tpn_attention(column(F32(1)), key, column(F32(1000, 1001)), NULL));
    expect_near(tpn_grad(key), 1e-6, -exp(-30), exp(-30));
}

TEST(dropout_acts_on_the_weights) {
    tpn_tensor query = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(32, 1)), key = column(F32(0, 0));
    tpn_tensor identity = TENSOR(TPN_F32, TPN_SHAPE(2, 2), 1, 0, 0, 1);
    tpn_tensor y = tpn_attention(query, key, identity, &(tpn_attention_options){.dropout = 0.5});
    tpn_seed(ctx, 0);
    expect_same_bits(y, tpn_dropout(tpn_full(ctx, TPN_F32, TPN_SHAPE(32, 2), 0.5), 0.5, true));
}

TEST(attention_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3)), other = counting(TPN_F32, TPN_SHAPE(3, 2));
    expect_refused(tpn_attention(x, other, other, NULL), TPN_ERROR_SHAPE, "attention",
                   "[2,3], [3,2] and [3,2]");
    expect_refused(tpn_attention(x, x, other, NULL), TPN_ERROR_SHAPE, "attention", "[3,2]");
    expect_refused(tpn_attention(F32(1, 2, 3), x, x, NULL), TPN_ERROR_SHAPE, "attention", "[3]");
    tpn_tensor two = counting(TPN_F32, TPN_SHAPE(2, 2, 3)), three = counting(TPN_F32, TPN_SHAPE(3, 2, 3));
    expect_refused(tpn_attention(two, three, three, NULL), TPN_ERROR_SHAPE, "[2,2,3], [3,2,3]",
                   "[2] and [3]");
    tpn_tensor whole = tpn_cast(x, TPN_I64);
    expect_refused(tpn_attention(whole, whole, whole, NULL), TPN_ERROR_DTYPE, "attention", "int64");
    expect_refused(tpn_attention(x, x, x, &(tpn_attention_options){.mask = BOOLS(1, 0, 1)}), TPN_ERROR_SHAPE,
                   "attention", "[3]", "[2,2]");
    expect_refused(tpn_attention(x, x, x, &(tpn_attention_options){.mask = I64(1, 0)}), TPN_ERROR_DTYPE,
                   "attention", "int64");
    expect_refused(tpn_attention(x, x, x, &(tpn_attention_options){.scale = NaN}), TPN_ERROR_ARGUMENT,
                   "attention", "scale");
    expect_refused(tpn_attention(x, x, x, &(tpn_attention_options){.dropout = 2}), TPN_ERROR_ARGUMENT,
                   "attention", "dropout");
}
