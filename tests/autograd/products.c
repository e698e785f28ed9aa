/* The shapes and values of matmul and linear. The kernels behind them have their tests in backends/. */
#include "tests/harness.h"

/* a [.., m, k] x b [.., k, n], from broadcasting and a sum. Small whole numbers make it exact. */
static tpn_tensor slow_product(tpn_tensor a, tpn_tensor b) {
    return tpn_sum(tpn_mul(tpn_unsqueeze(a, -1), tpn_unsqueeze(b, -3)), TPN_AXES(-2));
}

static tpn_tensor small_integers(tpn_dtype dtype, tpn_shape shape) {
    return arranged(tpn_cast(random_tensor(TPN_I32, shape, -3, 4), dtype),
                    (arrangement)random_below(ARRANGEMENTS));
}

TEST(vectors_count_as_rows_on_the_left_and_columns_on_the_right) {
    tpn_tensor m = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_same_bits(tpn_matmul(m, tpn_transpose(m, 0, 1)), TENSOR(TPN_F32, TPN_SHAPE(2, 2), 5, 14, 14, 50));
    expect_same_bits(tpn_matmul(m, F32(1, 10, 100)), F32(210, 543));
    expect_same_bits(tpn_matmul(F32(1, 10), m), F32(30, 41, 52));
    expect_same_bits(tpn_matmul(F32(1, 2), F32(3, 4)), tpn_scalar(ctx, TPN_F32, 11));
}

TEST_EACH(leading_axes_broadcast, FLOAT_DTYPES) {
    const tpn_shape shapes[][2] = {
        {TPN_SHAPE(3, 4), TPN_SHAPE(4, 5)},
        {TPN_SHAPE(2, 3, 4), TPN_SHAPE(2, 4, 5)},
        {TPN_SHAPE(2, 3, 4), TPN_SHAPE(4, 1)},
        {TPN_SHAPE(1, 4), TPN_SHAPE(2, 3, 4, 5)},
        {TPN_SHAPE(2, 1, 3, 4), TPN_SHAPE(3, 4, 2)},
        {TPN_SHAPE(2, 1, 2, 1, 2, 3, 1), TPN_SHAPE(1, 2, 1, 2, 1, 1, 3)},
        {TPN_SHAPE(3, 0), TPN_SHAPE(0, 2)},
        {TPN_SHAPE(0, 3), TPN_SHAPE(3, 2)},
        {TPN_SHAPE(0, 2, 3), TPN_SHAPE(3, 2)},
    };
    for (int round = 0; round < 3 * COUNT(shapes); round++) {
        note("shapes %d", round / 3);
        tpn_tensor x[2], got[2], want[2];
        for (int i = 0; i < 2; i++)
            x[i] = tpn_variable(small_integers((tpn_dtype)_i, shapes[round / 3][i]));
        tpn_tensor fast = tpn_matmul(x[0], x[1]), slow = slow_product(x[0], x[1]);
        tpn_tensor seed = small_integers((tpn_dtype)_i, tpn_shape_of(slow));
        expect_equal(fast, slow);
        tpn_vjp(fast, seed, 2, x, got);
        tpn_vjp(slow, seed, 2, x, want);
        for (int i = 0; i < 2; i++)
            expect_equal(got[i], want[i]);
    }
}

/* As attention's keys do: the last two axes swapped, and the batch axes too, so that it must be copied. */
TEST_EACH(a_right_factor_may_lie_transposed, FLOAT_DTYPES) {
    const tpn_shape left[] = {TPN_SHAPE(3, 2, 6, 4), TPN_SHAPE(3, 1, 6, 4), TPN_SHAPE(7, 1, 2, 6, 4)};
    for (int i = 0; i < COUNT(left); i++) {
        note("shapes %d", i);
        tpn_tensor keys = tpn_cast(random_tensor(TPN_I32, TPN_SHAPE(3, 5, 2, 4), -3, 4), (tpn_dtype)_i);
        tpn_tensor x[] = {tpn_variable(small_integers((tpn_dtype)_i, left[i])), tpn_variable(keys)}, got[2],
                   want[2];
        tpn_tensor right = tpn_permute(x[1], TPN_AXES(0, 2, 3, 1));
        tpn_tensor fast = tpn_matmul(x[0], right), slow = slow_product(x[0], right);
        tpn_tensor seed = small_integers((tpn_dtype)_i, tpn_shape_of(slow));
        expect_equal(fast, slow);
        tpn_vjp(fast, seed, 2, x, got);
        tpn_vjp(slow, seed, 2, x, want);
        expect_equal(got[0], want[0]);
        expect_equal(got[1], want[1]);
    }
}

TEST(matmul_at_full_rank) {
    tpn_tensor a = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(2, 1, 1, 1, 1, 1, 1, 3)));
    tpn_tensor y = tpn_matmul(a, tpn_ones(ctx, TPN_F32, TPN_SHAPE(2, 3, 1)));
    expect_shape(y, TPN_SHAPE(2, 1, 1, 1, 1, 2, 1, 1));
    expect_values(y, 3, 3, 3, 3);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(a), 2, 2, 2, 2, 2, 2);
}

TEST_EACH(linear_is_a_product_with_the_transpose_plus_a_bias, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = small_integers(dtype, TPN_SHAPE(2, 3, 4)), weight = small_integers(dtype, TPN_SHAPE(5, 4));
    tpn_tensor bias = small_integers(dtype, TPN_SHAPE(5)),
               want = slow_product(x, tpn_transpose(weight, 0, 1));
    expect_equal(tpn_linear(x, weight, TPN_NONE), want);
    expect_equal(tpn_linear(x, weight, bias), tpn_add(want, bias));
    expect_equal(tpn_linear(VECTOR(dtype, 0, 1, 0, 0), weight, bias),
                 tpn_add(tpn_select(weight, 1, 1), bias));
    expect_equal(
        tpn_linear(tpn_zeros(ctx, dtype, TPN_SHAPE(0)), tpn_zeros(ctx, dtype, TPN_SHAPE(5, 0)), bias), bias);
}

TEST(float16_products_accumulate_wide) {
    tpn_tensor ones = tpn_ones(ctx, TPN_F16, TPN_SHAPE(4096));
    expect_values(tpn_matmul(ones, ones), 4096);
    expect_values(tpn_matmul(VECTOR(TPN_F16, 512, 512), VECTOR(TPN_F16, 512, -511)), 512);
}

TEST(products_refuse_bad_arguments) {
    tpn_tensor m = counting(TPN_F32, TPN_SHAPE(2, 3)), scalar = tpn_scalar(ctx, TPN_F32, 1);
    tpn_tensor two = counting(TPN_F32, TPN_SHAPE(2, 1, 1)), three = counting(TPN_F32, TPN_SHAPE(3, 1, 1));
    expect_refused(tpn_matmul(m, m), TPN_ERROR_SHAPE, "matmul", "[2,3]", "3 != 2");
    expect_refused(tpn_matmul(m, F32(1)), TPN_ERROR_SHAPE, "matmul");
    expect_refused(tpn_matmul(two, three), TPN_ERROR_SHAPE, "matmul", "[2,1,1]", "[3,1,1]");
    expect_refused(tpn_matmul(scalar, m), TPN_ERROR_SHAPE, "matmul");
    expect_refused(tpn_matmul(I64(1), I64(1)), TPN_ERROR_DTYPE, "matmul", "int64");
    expect_refused(tpn_linear(F32(1, 2), m, TPN_NONE), TPN_ERROR_SHAPE, "linear", "[2]", "[2,3]");
    expect_refused(tpn_linear(m, m, F32(1)), TPN_ERROR_SHAPE, "linear", "[1]");
    expect_refused(tpn_linear(m, F32(1, 2, 3), TPN_NONE), TPN_ERROR_SHAPE, "linear");
    expect_refused(tpn_linear(scalar, m, TPN_NONE), TPN_ERROR_SHAPE, "linear");
    expect_refused(tpn_linear(m, TPN_NONE, TPN_NONE), TPN_ERROR_HANDLE, "linear");
}

TEST_EACH(a_broadcast_operand_is_not_repeated, 3) {
    const tpn_shape left[] = {TPN_SHAPE(128, 128), TPN_SHAPE(128, 1, 128), TPN_SHAPE(64, 2, 1, 128)};
    const tpn_shape right[] = {TPN_SHAPE(128, 128, 1), TPN_SHAPE(1, 128, 128), TPN_SHAPE(2, 128, 128)};
    tpn_tensor a = tpn_variable(tpn_ones(ctx, TPN_F32, left[_i])),
               b = tpn_variable(tpn_ones(ctx, TPN_F32, right[_i]));
    size_t before = tpn_peak_memory(ctx);
    tpn_backward(tpn_sum(tpn_matmul(a, b), TPN_ALL));
    expect(tpn_peak_memory(ctx) - before < 1 << 20);
    expect_values(tpn_min(tpn_grad(a), TPN_ALL), 128);
}
