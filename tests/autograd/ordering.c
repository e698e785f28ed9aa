/* Sorting, running sums and the ops that move entries about. */
#include "tests/harness.h"

TEST_EACH(nan_is_the_largest_and_ties_keep_their_order, FLOAT_DTYPES) {
    tpn_tensor x = tpn_variable(VECTOR((tpn_dtype)_i, 2, NaN, 0, -INF, 2, -0.0, -NaN, INF));
    expect_values(tpn_sort(x, 0, false).indices, 3, 5, 2, 0, 4, 7, 1, 6);
    expect_values(tpn_sort(x, 0, true).indices, 1, 6, 7, 0, 4, 2, 5, 3);
    tpn_indexed top = tpn_topk(x, 0, 4);
    expect_values(top.values, NaN, NaN, INF, 2);
    expect_values(tpn_derivative(top.values, x), 1, 1, 0, 0, 0, 0, 1, 1);
}

TEST_EACH(any_dtype_sorts_along_any_axis, DTYPES) {
    const int64_t lengths[] = {1, 2, 63, 64, 65, 129, 700, 5000};
    for (int round = 0; round < COUNT(lengths); round++) {
        int64_t n = lengths[round];
        tpn_tensor x = tpn_cast(tpn_randint(ctx, TPN_SHAPE(2, n, 3), 0, 90), (tpn_dtype)_i);
        tpn_indexed sorted = tpn_sort(x, 1, round % 2);
        const double *values = values_of(sorted.values), *from = values_of(sorted.indices);
        for (int64_t i = 0; i < 6 * n; i++) {
            double rise = i % (3 * n) < 3 ? 1 : (values[i] - values[i - 3]) * (round % 2 ? -1 : 1);
            expect(rise > 0 || (rise == 0 && from[i] > from[i - 3]));
        }
        expect_equal(tpn_topk(x, 1, n / 3).indices, tpn_slice(tpn_sort(x, 1, true).indices, 1, 0, n / 3, 1));
    }
}

TEST(large_integers_sort_exactly_and_k_is_checked) {
    tpn_tensor x = TPN_FROM(ctx, TPN_SHAPE(3), (int64_t[]){INT64_MAX, INT64_MIN, INT64_MAX - 1});
    expect_values(tpn_sort(x, 0, false).indices, 1, 2, 0);
    expect_shape(tpn_sort(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0)), 1, false).values, TPN_SHAPE(2, 0));
    expect_refused(tpn_topk(x, 0, 4), TPN_ERROR_ARGUMENT, "topk: k is 4", "[3]");
    expect_refused(tpn_sort(x, 1, true), TPN_ERROR_AXIS, "sort");
}

TEST(running_sums_of_every_length_are_exact_on_whole_numbers) {
    for (int64_t n = 0; n < 70; n++) {
        tpn_tensor k = tpn_expand(tpn_arange(ctx, TPN_I32, n), TPN_SHAPE(2, n)), wide = tpn_cast(k, TPN_I64);
        expect_same_bits(tpn_mul_scalar(tpn_cumsum(k, -1), 2), tpn_mul(wide, tpn_add_scalar(wide, 1)));
    }
}

TEST(running_sums_round_once_and_look_only_back) {
    expect_values(tpn_cumsum(F32(0x1p30, 1, -0x1p30, 3e38, 3e38, -3e38), 0), 0x1p30, 0x1p30, 1, 3e38F, INF,
                  3e38F);
    expect_values(tpn_cumsum(F64(1, 2, INF, 4, NaN, 6), 0), 1, 3, INF, INF, NaN, NaN);
    expect_values(tpn_cumsum(BOOLS(1, 0, 1), 0), 1, 1, 2);
}

TEST_EACH(parts_of_matrices_in_any_dtype, DTYPES - 1) {
    tpn_tensor m = tpn_add_scalar(counting((tpn_dtype)_i, TPN_SHAPE(2, 3)), 1);
    expect_values(tpn_eye(ctx, (tpn_dtype)_i, 2), 1, 0, 0, 1);
    expect_values(tpn_diagonal(m, 1), 2, 6);
    expect_values(tpn_diagonal(m, -1), 4);
    expect_values(tpn_diagonal(tpn_transpose(m, 0, 1), 0), 1, 5);
    expect_shape(tpn_diagonal(m, INT64_MIN), TPN_SHAPE(0));
    expect_values(tpn_tril(m, 0), 1, 0, 0, 4, 5, 0);
    expect_values(tpn_triu(m, 1), 0, 2, 3, 0, 0, 6);
    expect_equal(tpn_tril(m, INT64_MAX), m);
    expect_values(tpn_pad(m, 1, 0, 1, 9), 1, 2, 3, 9, 4, 5, 6, 9);
    expect_values(tpn_slice_scatter(m, VECTOR((tpn_dtype)_i, 7, 8), 1, -1, TPN_END, -2), 8, 2, 7, 8, 5, 7);
}

TEST(what_is_replaced_cannot_spoil_a_gradient) {
    tpn_tensor x = tpn_variable(F32(-1, 4)), v = tpn_variable(F32(5)),
               y = tpn_slice_scatter(tpn_sqrt(x), v, 0, 0, 1, 1);
    expect_values(y, 5, 2);
    expect_values(tpn_derivative(y, x), 0, 0.25);
    expect_values(tpn_derivative(y, v), 1);
    expect_values(tpn_tril(TENSOR(TPN_F32, TPN_SHAPE(1, 2), 1, NaN), 0), 1, 0);
}

TEST(bad_shapes_are_named) {
    expect_refused(tpn_diagonal(F32(1), 0), TPN_ERROR_SHAPE, "diagonal: needs matrices");
    expect_refused(tpn_eye(ctx, TPN_F32, -1), TPN_ERROR_SHAPE, "eye");
    expect_refused(tpn_pad(F32(1), 0, -1, 0, 0), TPN_ERROR_ARGUMENT, "pad", "tpn_slice");
    expect_refused(tpn_pad(F32(1), 0, INT64_MAX, INT64_MAX, 0), TPN_ERROR_MEMORY, "pad");
    expect_refused(tpn_slice_scatter(F32(1, 2, 3), F32(1, 2, 3), 0, 0, 2, 1), TPN_ERROR_SHAPE,
                   "slice_scatter", "[3]", "[2]");
}
