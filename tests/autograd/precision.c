/* Products with 16-bit factors, and products in mixed precision. The reference for both is the float32
 * product of factors that were widened or rounded beforehand. */
#include "tests/op_table.h"

typedef struct {
    tpn_tensor (*apply)(tpn_tensor a, tpn_tensor b, tpn_tensor bias);
    tpn_shape a, b;
    int64_t biases; /* or 0, for an op that has none and no weight either */
} product;

static tpn_tensor matmul(tpn_tensor a, tpn_tensor b, tpn_tensor unused) {
    (void)unused;
    return tpn_matmul(a, b);
}

static tpn_tensor conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_conv1d(x, weight, bias, &(tpn_window_options){.groups = 2, .dilation = 2});
}

static tpn_tensor conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_conv2d(x, weight, bias, &(tpn_window_options){.stride = 2, .padding = 1});
}

static const product products[] = {
    {matmul, {2, {9, 33}}, {2, {33, 18}}, 0},
    {matmul, {3, {2, 5, 33}}, {1, {33}}, 0},
    {matmul, {4, {2, 1, 5, 17}}, {3, {3, 17, 6}}, 0},
    {tpn_linear, {2, {9, 33}}, {2, {18, 33}}, 18},
    {tpn_linear, {3, {3, 7, 20}}, {2, {5, 20}}, 5},
    {conv1d, {3, {2, 4, 19}}, {3, {6, 2, 3}}, 6},
    {conv2d, {4, {5, 3, 17, 18}}, {4, {4, 3, 3, 3}}, 4}, /* the weight's gradient has two chunks */
};

enum { A, B, BIAS, RESULT, PARTS };

/* Draws the operands and a seed. */
static void draw(const product *p, const tpn_dtype *dtypes, tpn_tensor *x) {
    const tpn_shape shapes[] = {p->a, p->b, TPN_SHAPE(p->biases)};
    for (int i = A; i <= BIAS; i++)
        x[i] = arranged(random_tensor(dtypes[i], shapes[i], -1, 1), (arrangement)random_below(ARRANGEMENTS));
    x[RESULT] = random_tensor(dtypes[RESULT], tpn_shape_of(p->apply(x[A], x[B], x[BIAS])), -1, 1);
}

/* The three gradients and the result, in a context. */
static void run(tpn_context *context, const product *p, const tpn_tensor *x, tpn_tensor *results) {
    tpn_tensor leaves[3];
    for (int i = A; i <= BIAS; i++)
        leaves[i] = tpn_variable(context == x[i].ctx ? x[i] : tpn_to(context, x[i]));
    results[RESULT] = p->apply(leaves[A], leaves[B], leaves[BIAS]);
    tpn_vjp(results[RESULT], tpn_to(context, x[RESULT]), 3, leaves, results);
}

static tpn_tensor rounded(tpn_tensor x) { return tpn_cast(tpn_cast(x, TPN_BF16), TPN_F32); }

/* ---- 16-bit factors ---- */

TEST_EACH(a_16_bit_factor_counts_as_its_float32_value, 2 * COUNT(products)) {
    reopen((tpn_config){.reproducible = true});
    const product *p = &products[_i / 2];
    const tpn_dtype half = _i % 2 ? TPN_F16 : TPN_BF16;
    const tpn_dtype mixes[][PARTS] = {{half, half, half, half},
                                      {TPN_F32, half, half, TPN_F32},
                                      {TPN_F32, half, TPN_F32, TPN_F32},
                                      {half, TPN_F32, half, TPN_F32}};
    for (int mix = 0; mix < COUNT(mixes); mix++) {
        tpn_tensor x[PARTS], got[PARTS], want[PARTS];
        draw(p, mixes[mix], x);
        run(ctx, p, x, got);
        for (int i = 0; i < PARTS; i++)
            x[i] = tpn_cast(x[i], TPN_F32);
        run(ctx, p, x, want);
        for (int i = 0; i < PARTS; i++) {
            note("mix %d, part %d", mix, i);
            expect_same_bits(got[i], tpn_cast(want[i], mixes[mix][i]));
        }
    }
}

TEST(other_mixes_of_dtypes_are_refused) {
    const tpn_dtype mixes[][3] = {{TPN_F16, TPN_BF16, TPN_F16},  {TPN_F64, TPN_F32, TPN_F64},
                                  {TPN_BF16, TPN_F64, TPN_BF16}, {TPN_F32, TPN_I32, TPN_F32},
                                  {TPN_F32, TPN_F16, TPN_BF16},  {TPN_F16, TPN_F16, TPN_F32}};
    for (const product *p = products; p < products + COUNT(products); p++) {
        for (int mix = 0; mix < COUNT(mixes) - (p->biases ? 0 : 2); mix++) {
            note("product %d, mix %d", (int)(p - products), mix);
            const tpn_dtype *of = mixes[mix];
            expect_refused(p->apply(tpn_ones(ctx, of[A], p->a), tpn_ones(ctx, of[B], p->b),
                                    tpn_ones(ctx, of[BIAS], TPN_SHAPE(p->biases))),
                           TPN_ERROR_DTYPE, tpn_dtype_name(of[A]), "differ");
        }
    }
}

TEST_EACH(a_16_bit_weight_is_not_widened, 8) {
    reopen((tpn_config){.threads = 1});
    tpn_dtype half = _i % 2 ? TPN_F16 : TPN_BF16;
    tpn_tensor weight = tpn_ones(ctx, half, TPN_SHAPE(1024, 1024));
    tpn_tensor x = tpn_variable(tpn_ones(ctx, _i / 2 % 2 ? half : TPN_F32, TPN_SHAPE(2, 1, 1024)));
    size_t before = tpn_peak_memory(ctx);
    tpn_tensor y =
        _i < 4 ? tpn_matmul(tpn_mul_scalar(tpn_linear(x, weight, TPN_NONE), 0x1p-20), weight)
               : tpn_mul_scalar(tpn_conv1d(tpn_transpose(x, 1, 2), tpn_unsqueeze(weight, 2), TPN_NONE, NULL),
                                0x1p-10);
    tpn_backward(tpn_sum(y, TPN_ALL));
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, (size_t)tpn_numel(weight));
    expect_values(tpn_max(y, TPN_ALL), 1);
    expect_values(tpn_min(tpn_grad(x), TPN_ALL), 1);
}

/* In bfloat16, 256 + 1 is 256. */
TEST_EACH(a_16_bit_weights_gradient_builds_up_in_float32, 4) {
    tpn_tensor weight = tpn_variable(tpn_ones(ctx, TPN_BF16, _i < 2 ? TPN_SHAPE(1, 1) : TPN_SHAPE(1, 1, 1)));
    for (int step = 0; step <= 64; step++) {
        tpn_tensor x = tpn_full(ctx, _i % 2 ? TPN_BF16 : TPN_F32, TPN_SHAPE(1, 1), step ? 1 : 256);
        tpn_backward(_i < 2 ? tpn_linear(x, weight, TPN_NONE) : tpn_conv1d(x, weight, TPN_NONE, NULL));
    }
    expect_values(tpn_grad(weight), 320);
}

/* ---- Mixed precision ---- */

static const tpn_dtype all_float32[PARTS] = {TPN_F32, TPN_F32, TPN_F32, TPN_F32};

/* The reference is on the CPU, whatever the device. */
TEST_EACH(mixed_precision_rounds_factors_and_results_but_no_bias_or_weights_gradient, 2 * COUNT(products)) {
    bool reproducible = _i % 2;
    reopen((tpn_config){.mixed_precision = true, .reproducible = reproducible});
    tpn_context *plain = open_another((tpn_config){.reproducible = true});
    const product *p = &products[_i / 2];
    tpn_tensor x[PARTS], got[PARTS], want[PARTS];
    draw(p, all_float32, x);
    run(ctx, p, x, got);
    run(plain, p, x, want);
    expect_same_bits(got[BIAS], want[BIAS]);

    run(plain, p, (tpn_tensor[]){rounded(x[A]), rounded(x[B]), x[BIAS], rounded(x[RESULT])}, want);
    for (int i = 0; i < PARTS; i++) {
        note("part %d", i);
        bool rounds = i != B || !p->biases;
        if (i == BIAS) continue;
        if (rounds) expect_same_bits(got[i], rounded(got[i]));
        if (reproducible) expect_same_bits(got[i], rounds ? rounded(want[i]) : want[i]);
        expect_close(got[i], want[i], rounds ? epsilon_of(TPN_BF16) / 2 : 0, 1e-4);
    }
}

/* A GPU copies large factors to bfloat16, and the gradients share the copies. In the first products all three
 * are large, and in the others one is. Factors of -1, 0 and 1 keep every sum exact. */
static const product large_products[] = {
    {tpn_linear, {2, {700, 650}}, {2, {610, 650}}, 610},
    {matmul, {3, {2, 530, 515}}, {3, {2, 515, 520}}, 0},
    {tpn_linear, {2, {5, 2051}}, {2, {18, 2051}}, 18},
    {tpn_linear, {2, {2051, 33}}, {2, {18, 33}}, 18},
    {matmul, {2, {9, 33}}, {2, {33, 2051}}, 0},
    {conv2d, {4, {8, 64, 31, 31}}, {4, {136, 64, 3, 3}}, 136},
};

CUDA_TEST_EACH(large_products_in_mixed_precision_agree_with_the_cpu, 3 * COUNT(large_products)) {
    reopen((tpn_config){.mixed_precision = true});
    const product *p = &large_products[_i / 3];
    tpn_tensor x[PARTS], got[PARTS], want[PARTS];
    draw(p, all_float32, x);
    for (int i = 0; i < PARTS; i++) {
        tpn_tensor whole = tpn_cast(tpn_cast(tpn_mul_scalar(x[i], 1.9), TPN_I32), TPN_F32);
        tpn_copy(x[i], tpn_mul_scalar(whole, i == BIAS ? 1 : 1 + 0x1p-10));
    }
    run(ctx, p, x, got);
    run(open_another((tpn_config){.mixed_precision = true}), p, x, want);
    for (int i = 0; i < PARTS; i++) {
        note("part %d", i);
        expect_close(got[i], want[i], 0, 0);
    }
}

/* In bfloat16, 2051 is 2048. So many terms also send a GPU's product to cuBLAS. */
TEST(the_bias_is_added_before_the_result_is_rounded) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_tensor ones = tpn_ones(ctx, TPN_F32, TPN_SHAPE(8, 2051));
    tpn_tensor y = tpn_linear(ones, ones, tpn_full(ctx, TPN_F32, TPN_SHAPE(8), -2048));
    expect_same_bits(y, tpn_full(ctx, TPN_F32, TPN_SHAPE(8, 8), 3));
}

TEST(a_gradient_that_builds_up_is_not_rounded) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_tensor weight = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 1), 1));
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(2, 1), 256, 1 + 0x1p-10);
    for (int i = 0; i < 3; i++)
        tpn_backward(tpn_sum(tpn_matmul(x, weight), TPN_ALL));
    expect_values(tpn_grad(weight), 3 * 257);
}

/* y = w x, so the derivative of (dy/dx) v by w is v, rounded as a factor. */
TEST_EACH(second_derivatives_are_in_mixed_precision_too, 2) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(1, 1, 1)));
    tpn_tensor w = tpn_variable(tpn_full(ctx, TPN_F32, TPN_SHAPE(1, 1, 1), 3 + 0x1p-10));
    tpn_tensor slope = tpn_derivative(_i ? tpn_matmul(x, w) : tpn_conv1d(x, w, TPN_NONE, NULL), x);
    expect_values(slope, 3);
    expect_values(tpn_derivative(tpn_mul_scalar(slope, 5 + 0x1p-10), w), 5);
}

TEST_EACH(mixed_precision_leaves_other_dtypes_alone, COUNT(products)) {
    reopen((tpn_config){.mixed_precision = true, .reproducible = true});
    tpn_context *plain = open_another((tpn_config){.reproducible = true});
    for (tpn_dtype dtype = TPN_F64; dtype <= TPN_BF16; dtype++) {
        tpn_tensor x[PARTS], got[PARTS], want[PARTS];
        draw(&products[_i], (tpn_dtype[]){dtype, dtype, dtype, dtype}, x);
        run(ctx, &products[_i], x, got);
        run(plain, &products[_i], x, want);
        for (int i = 0; i < PARTS; i++)
            expect_same_bits(got[i], want[i]);
    }
}

static op_result differentiate_in(tpn_context *context, const op_case *op, const tpn_tensor *x,
                                  tpn_tensor seed) {
    tpn_tensor copies[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        copies[i] = tpn_to(context, x[i]);
    return differentiate(apply_op, op, copies, tpn_to(context, seed));
}

TEST(it_changes_only_the_ops_with_products_and_those_alike_on_every_device) {
    reopen((tpn_config){.mixed_precision = true, .reproducible = true, .threads = 3});
    tpn_context *plain = open_another((tpn_config){.reproducible = true});
    tpn_context *mixed =
        open_another((tpn_config){.mixed_precision = true, .reproducible = true, .threads = 1});
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s", op->name);
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(op, TPN_F32, 37, x);
        tpn_tensor seed = random_tensor(TPN_F32, tpn_shape_of(apply_op(op, x)), -1, 1);
        op_result got = differentiate(apply_op, op, x, seed), exact = differentiate_in(plain, op, x, seed);
        op_result want = has_products(op) ? differentiate_in(mixed, op, x, seed) : exact;
        expect_same_bits(got.value, want.value);
        for (int i = 0; i < op->inputs; i++)
            expect_same_bits(got.grads[i], want.grads[i]);
        if (has_products(op)) expect(tpn_item(tpn_mse(tpn_to(plain, got.value), exact.value)) > 0);
    }
}

TEST(zero_is_strong_in_mixed_precision) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_tensor weight = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 2), 1, INF));
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(2, 2), 2, 3, NaN, 0));
    tpn_tensor y = tpn_linear(x, weight, TPN_NONE);
    expect_values(y, INF, NaN);
    tpn_backward(tpn_select(y, 0, 0));
    expect_values(tpn_grad(weight), 2, 3);
    expect_values(tpn_grad(x), 1, INF, 0, 0);
}

static tpn_tensor small_network(const tpn_tensor *x, void *unused) {
    (void)unused;
    return tpn_matmul(tpn_tanh(tpn_conv1d(x[0], x[1], TPN_NONE, NULL)), x[2]);
}

/* It computes in float64. */
TEST(gradcheck_works_in_mixed_precision) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_tensor x[] = {random_tensor(TPN_F32, TPN_SHAPE(2, 4), -1, 1),
                      random_tensor(TPN_F32, TPN_SHAPE(2, 2, 2), -1, 1),
                      random_tensor(TPN_F32, TPN_SHAPE(3, 2), -1, 1)};
    tpn_gradcheck_report report = tpn_gradcheck(small_network, NULL, 3, x, NULL);
    expect_that(report.passed, "%s", report.message);
}

typedef struct {
    const product *product;
    tpn_tensor x[PARTS], results[PARTS];
} step;

static void run_step(void *user) {
    step *s = user;
    tpn_tensor leaves[] = {tpn_variable(s->x[A]), tpn_variable(s->x[B]), tpn_variable(s->x[BIAS])};
    s->results[RESULT] = s->product->apply(leaves[A], leaves[B], leaves[BIAS]);
    tpn_vjp(s->results[RESULT], s->x[RESULT], 3, leaves, s->results);
}

TEST_EACH(a_replay_has_the_bits_of_the_calls, COUNT(products)) {
    reopen((tpn_config){.mixed_precision = true});
    step called = {.product = &products[_i]};
    draw(called.product, (tpn_dtype[]){TPN_F32, _i % 2 ? TPN_F16 : TPN_F32, TPN_F32, TPN_F32}, called.x);
    step replayed = called;
    run_step(&called);
    tpn_replay(tpn_record(ctx, run_step, &replayed));
    for (int i = 0; i < PARTS; i++)
        expect_same_bits(replayed.results[i], called.results[i]);
}

/* ---- Training in mixed precision ---- */

typedef struct {
    tpn_layer conv, mix;
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_tensor x, loss;
} learner;

static void learn(void *user) {
    learner *l = user;
    tpn_tensor h = tpn_transpose(tpn_conv1d(l->x, l->conv.weight, l->conv.bias, NULL), 1, 2);
    h = tpn_attention(h, h, h, &(tpn_attention_options){.causal = true});
    l->loss = tpn_mean(tpn_squared_norm(tpn_linear(h, l->mix.weight, l->mix.bias), TPN_AXES(2)), TPN_ALL);
    tpn_zero_grad(l->params);
    tpn_backward(l->loss);
    tpn_step(l->adam);
}

/* Returns the last loss. */
static double learn_by_calls(learner *l, int steps) {
    double loss = NaN;
    for (int i = 0; i < steps; i++) {
        tpn_scope scope = tpn_begin(l->x.ctx);
        learn(l);
        loss = tpn_item(l->loss);
        tpn_end(scope);
    }
    return loss;
}

static learner make_learner(tpn_context *context) {
    learner l = {.params = tpn_params_new(context)};
    l.conv = tpn_conv1d_layer(l.params, "conv", 3, 16, 5, NULL);
    l.mix = tpn_linear_layer(l.params, "mix", 16, 4, NULL);
    l.adam = tpn_adam(l.params, 1e-2, NULL);
    l.x = tpn_randn(context, TPN_F32, TPN_SHAPE(4, 3, 70));
    return l;
}

/* One side calls on one CPU thread, in fixed memory of the size that it needs. The other replays. */
TEST(reproducible_training_has_the_same_bits_anywhere) {
    tpn_config config = {.mixed_precision = true, .reproducible = true, .threads = 1};
    tpn_context *sizing = open_another(config);
    learner first = make_learner(sizing);
    double first_loss = learn_by_calls(&first, 1);
    learn_by_calls(&first, 1);
    reopen((tpn_config){.mixed_precision = true, .reproducible = true, .threads = 3});
    config.memory_size = tpn_peak_memory(sizing);
    config.memory = scratch((int64_t)config.memory_size, 1);
    tpn_context *fixed = open_another(config);

    learner called = make_learner(fixed), replayed = make_learner(ctx);
    tpn_plan plan = tpn_record(ctx, learn, &replayed);
    for (int i = 0; i < 20; i++)
        tpn_replay(plan);
    expect_values(replayed.loss, learn_by_calls(&called, 20));
    expect_same_bits(replayed.conv.weight, called.conv.weight);
    expect_same_bits(replayed.mix.weight, called.mix.weight);
    expect(tpn_item(replayed.loss) < first_loss / 4);
}

/* The gradient is a sum of whole numbers, which is exact but too long for bfloat16. The steps are far below
 * bfloat16's last place. */
TEST(weights_and_the_optimizers_state_stay_float32) {
    reopen((tpn_config){.mixed_precision = true});
    tpn_context *contexts[] = {ctx, open_another((tpn_config){0})};
    tpn_tensor weights[2];
    for (int c = 0; c < 2; c++) {
        tpn_params *params = tpn_params_new(contexts[c]);
        weights[c] = tpn_param(params, "weight", tpn_ones(contexts[c], TPN_F32, TPN_SHAPE(1, 1)));
        tpn_optimizer *adam = tpn_adam(params, 1e-4, NULL);
        for (int i = 0; i < 9; i++) {
            tpn_tensor x = tpn_to(contexts[c], TENSOR(TPN_F32, TPN_SHAPE(2, 1), i % 3 ? 1024 : -512, i));
            tpn_zero_grad(params);
            tpn_backward(tpn_sum(tpn_linear(x, weights[c], TPN_NONE), TPN_ALL));
            tpn_step(adam);
        }
    }
    expect_same_bits(weights[0], weights[1]);
    expect(tpn_item(weights[0]) < 1 && tpn_item(rounded(weights[0])) == 1);
}
