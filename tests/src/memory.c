/* Memory stays flat in a loop, fits in a caller's buffer, and runs out with an error. */
#include "tests/harness.h"

typedef struct {
    tpn_context *ctx;
    tpn_params *params;
    tpn_layer hidden, output;
    tpn_optimizer *optimizer;
} model;

static model new_model(tpn_context *context) {
    model m = {.ctx = context, .params = tpn_params_new(context)};
    m.hidden = tpn_linear_layer(m.params, "hidden", 6, 9, NULL);
    m.output = tpn_linear_layer(m.params, "output", 9, 3, NULL);
    m.optimizer = tpn_adam(m.params, 0.01, NULL);
    return m;
}

static double train_step(model m) {
    tpn_scope step = tpn_begin(m.ctx);
    tpn_tensor all = tpn_name(tpn_randn(m.ctx, TPN_F32, TPN_SHAPE(8, 6)), "inputs");
    tpn_tensor x = tpn_take(all, 0, tpn_randperm(m.ctx, 8));
    tpn_tensor labels = tpn_randint(m.ctx, TPN_SHAPE(8), 0, 3);
    tpn_tensor h = tpn_renorm(tpn_tanh(tpn_linear(x, m.hidden.weight, m.hidden.bias)), 3, 0, 1);
    tpn_tensor loss = tpn_cross_entropy(tpn_linear(h, m.output.weight, m.output.bias), labels);
    tpn_zero_grad(m.params);
    tpn_backward(loss);
    tpn_step(m.optimizer);
    tpn_end_detach(step, 1, &loss);
    return tpn_item(loss);
}

static double train(model m, int steps) {
    double loss = NaN;
    for (int i = 0; i < steps; i++) {
        tpn_scope scope = tpn_begin(m.ctx);
        loss = train_step(m);
        tpn_end(scope);
    }
    return loss;
}

TEST(the_peak_counts_what_was_in_use_at_once) {
    enum { MEBIBYTE = 1 << 20 };
    size_t before = tpn_peak_memory(ctx);
    for (int i = 0; i < 5; i++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_zeros(ctx, TPN_U8, TPN_SHAPE(MEBIBYTE));
        tpn_end(scope);
    }
    expect(tpn_peak_memory(ctx) >= MEBIBYTE && tpn_peak_memory(ctx) < before + MEBIBYTE + MEBIBYTE / 8);
}

TEST(memory_is_flat_from_step_to_step) {
    model m = new_model(ctx);
    train(m, 2);
    size_t peak = tpn_peak_memory(ctx);
    expect(isfinite(train(m, on_cuda() ? 20 : 500)));
    ck_assert_uint_eq(tpn_peak_memory(ctx), peak);
}

TEST(memory_is_flat_with_carried_state) {
    tpn_tensor weight = tpn_variable(random_tensor(TPN_F32, TPN_SHAPE(16, 16), -1, 1));
    tpn_scope loop = tpn_begin(ctx);
    tpn_tensor state = tpn_ones(ctx, TPN_F32, TPN_SHAPE(4, 16));
    size_t peak = 0;
    for (int i = 0; i < (on_cuda() ? 30 : 2000); i++) {
        state = tpn_tanh(tpn_matmul(state, weight));
        tpn_backward(tpn_sum(state, TPN_ALL));
        tpn_restart(loop, 1, &state);
        if (i == 2) peak = tpn_peak_memory(ctx);
    }
    ck_assert_uint_eq(tpn_peak_memory(ctx), peak);
    tpn_end(loop);
}

/* The loop of docs/performance.md. */
TEST(deep_inference_holds_a_few_activations) {
    enum { WIDTH = 64, ROWS = 1024, DEPTH = 50, ACTIVATION = ROWS * WIDTH * (int)sizeof(float) };
    tpn_layer layer = tpn_linear_layer(tpn_params_new(ctx), "layer", WIDTH, WIDTH, NULL);
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(ROWS, WIDTH));
    size_t before = tpn_peak_memory(ctx);
    tpn_scope scope = tpn_begin_inference(ctx);
    for (int i = 0; i < DEPTH; i++) {
        x = tpn_relu(tpn_linear(x, layer.weight, layer.bias));
        tpn_restart(scope, 1, &x);
    }
    tpn_end_detach(scope, 1, &x);
    expect_shape(x, TPN_SHAPE(ROWS, WIDTH));
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, 5 * ACTIVATION + ACTIVATION / 8);
}

TEST(backward_reuses_its_temporaries) {
    enum { SIZE = 1 << 16, DEPTH = 40 };
    tpn_tensor y = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(SIZE)));
    for (int i = 0; i < DEPTH; i++)
        y = tpn_sin(y);
    tpn_tensor loss = tpn_sum(y, TPN_ALL);
    size_t forward = tpn_peak_memory(ctx);
    tpn_backward(loss);
    size_t peak = tpn_peak_memory(ctx);
    ck_assert_uint_lt(peak - forward, sizeof(float) * SIZE * DEPTH / 4);
    for (int i = 0; i < 5; i++)
        tpn_backward(loss);
    ck_assert_uint_eq(tpn_peak_memory(ctx), peak);
}

TEST(views_copy_nothing) {
    tpn_tensor x = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(512, 512));
    size_t before = tpn_peak_memory(ctx);
    x = tpn_permute(tpn_reshape(tpn_contiguous(x), TPN_SHAPE(64, 8, -1)), TPN_AXES(2, 0, 1));
    x = tpn_unsqueeze(tpn_slice(tpn_transpose(tpn_detach(x), 0, 1), 1, 1, TPN_END, 2), 0);
    x = tpn_select(tpn_expand(x, TPN_SHAPE(9, 64, 256, 8)), 0, 3);
    expect_shape(tpn_cast(x, TPN_F32), TPN_SHAPE(64, 256, 8));
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, 1 << 16);
}

/* Trains in exactly `size` bytes that start `offset` into an allocation, so that a sanitizer sees an
 * overrun. */
static tpn_status train_within(size_t size, size_t offset, double *loss) {
    char *memory = malloc(offset + size);
    expect(memory != NULL);
    memset(memory, 0xa5, offset + size);
    tpn_context *fixed =
        tpn_open(&(tpn_config){.memory = memory + offset, .memory_size = size, .reproducible = true});
    *loss = train(new_model(fixed), 2);
    tpn_status status = tpn_error(fixed);
    expect(status == TPN_OK || strchr(tpn_error_message(fixed), ':') != NULL);
    tpn_close(fixed);
    free(memory);
    return status;
}

CPU_TEST(the_peak_is_enough_fixed_memory_at_any_alignment) {
    reopen((tpn_config){.reproducible = true});
    double want = train(new_model(ctx), 2), loss;
    for (size_t offset = 0; offset < 260; offset++) {
        note("offset %zu", offset);
        expect(train_within(tpn_peak_memory(ctx), offset, &loss) == TPN_OK && loss == want);
    }
}

CPU_TEST(the_peak_is_enough_for_large_products_and_reductions) {
    tpn_tensor sums[2];
    tpn_context *context = ctx;
    for (int fixed = 0; fixed < 2; fixed++) {
        size_t size = tpn_peak_memory(ctx);
        if (fixed) context = open_another((tpn_config){.memory = scratch(1, size), .memory_size = size});
        tpn_tensor a = tpn_variable(tpn_rand(context, TPN_F32, TPN_SHAPE(300, 300)));
        tpn_backward(tpn_norm(tpn_matmul(a, tpn_transpose(a, 0, 1)), 2, TPN_ALL));
        sums[fixed] = tpn_sum(tpn_grad(a), TPN_ALL);
    }
    expect_close(sums[1], sums[0], 1e-5, 0);
}

CPU_TEST(too_little_fixed_memory_is_an_error_wherever_it_runs_out) {
    reopen((tpn_config){.reproducible = true});
    double want = train(new_model(ctx), 2), loss;
    size_t peak = tpn_peak_memory(ctx), largest_refused = 0;
    for (size_t size = 1; size < peak; size += 24) {
        note("%zu of %zu bytes", size, peak);
        tpn_status status = train_within(size, 0, &loss);
        expect_that(status == TPN_OK ? loss == want : status == TPN_ERROR_MEMORY, "status %d", (int)status);
        if (status != TPN_OK) largest_refused = size;
    }
    ck_assert_uint_gt(largest_refused, peak / 2);
}

CPU_TEST(a_full_context_has_all_its_memory_again_after_its_scope_ends) {
    enum { SIZE = 1 << 16 };
    tpn_context *fixed = open_another((tpn_config){.memory = scratch(SIZE, 1), .memory_size = SIZE});
    tpn_tensor x = tpn_arange(fixed, TPN_F32, 3);
    tpn_shape nearly_all = TPN_SHAPE(SIZE - (int64_t)tpn_peak_memory(fixed) - 512);
    tpn_scope scope = tpn_begin(fixed);
    for (int i = 0; i < SIZE; i++)
        tpn_neg(x);
    tpn_end(scope);
    expect_error_in(fixed, TPN_ERROR_MEMORY, "neg");

    scope = tpn_begin(fixed);
    expect_shape(tpn_zeros(fixed, TPN_U8, nearly_all), nearly_all);
    tpn_end(scope);
    expect_values(tpn_add(x, x), 0, 2, 4);
}

TEST(a_size_past_memory_is_refused) {
    const int64_t huge = INT64_C(1) << 55;
    tpn_tensor x = F32(1, 2), wide = tpn_expand(F32(1), TPN_SHAPE(huge));
    size_t peak = tpn_peak_memory(ctx);
    expect_refused(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(huge)), TPN_ERROR_MEMORY, "zeros");
    expect_refused(tpn_exp(wide), TPN_ERROR_MEMORY, "exp");
    expect_refused(tpn_clone(wide), TPN_ERROR_MEMORY, "clone");
    expect_refused(tpn_randperm(ctx, huge), TPN_ERROR_MEMORY, "randperm");
    expect_values(tpn_neg(x), -1, -2);
    ck_assert_uint_lt(tpn_peak_memory(ctx), peak + (1 << 20));
}

TEST(a_size_that_overflows_is_refused) {
    const int64_t big = INT64_C(1) << 32;
    tpn_tensor one = F32(1), row = tpn_expand(one, TPN_SHAPE(1, big)), column = tpn_transpose(row, 0, 1);
    tpn_tensor half = tpn_expand(one, TPN_SHAPE(INT64_C(1) << 58));
    expect_refused(tpn_ones(ctx, TPN_U8, TPN_SHAPE(big, big)), TPN_ERROR_MEMORY, "ones");
    expect_refused(tpn_ones(ctx, TPN_F64, TPN_SHAPE(INT64_MAX)), TPN_ERROR_MEMORY, "ones");
    expect_refused(tpn_ones(ctx, TPN_U8, TPN_SHAPE(0, big, big)), TPN_ERROR_MEMORY, "ones");
    expect_refused(tpn_expand(one, TPN_SHAPE(INT64_C(1) << 59)), TPN_ERROR_MEMORY, "expand");
    expect_refused(tpn_add(row, column), TPN_ERROR_MEMORY, "add");
    expect_refused(tpn_matmul(column, row), TPN_ERROR_MEMORY, "matmul");
    expect_refused(tpn_take(column, 1, tpn_expand(I64(0), TPN_SHAPE(big))), TPN_ERROR_MEMORY, "take");

    tpn_tensor parts[64];
    for (int i = 0; i < COUNT(parts); i++)
        parts[i] = half;
    expect_refused(tpn_concat(COUNT(parts), parts, 0), TPN_ERROR_MEMORY, "concat");
    expect_refused(tpn_stack(COUNT(parts), parts, 0), TPN_ERROR_MEMORY, "stack");
}

TEST(small_temporaries_do_not_keep_large_ones_from_being_reused) {
    enum { BYTES = 1 << 20 };
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(BYTES / 4))), loss = tpn_sum(x, TPN_ALL);
    for (int i = 0; i < 20; i++) {
        tpn_tensor norm = tpn_norm(x, 2, TPN_ALL), multiples[64];
        for (int k = 0; k < COUNT(multiples); k++)
            multiples[k] = tpn_mul_scalar(norm, k + 1);
        for (int k = 0; k < COUNT(multiples); k++)
            loss = tpn_add(loss, tpn_sin(multiples[k]));
    }
    size_t forward = tpn_peak_memory(ctx);
    tpn_backward(loss);
    expect(tpn_peak_memory(ctx) - forward < (size_t)3 * BYTES);
}
