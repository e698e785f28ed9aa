/* Views. Their gradients are in the table of ops. */
#include "tests/harness.h"

/* Whether a write to the view shows in its base. */
static bool shares_memory(tpn_tensor view, tpn_tensor base) {
    tpn_copy(base, tpn_scalar(ctx, tpn_dtype_of(base), 0));
    tpn_copy(view, tpn_scalar(ctx, tpn_dtype_of(base), 1));
    return tpn_item(tpn_sum(base, TPN_ALL)) == (double)tpn_numel(view);
}

TEST(reshape_is_a_view_where_the_strides_allow) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3, 4));
    tpn_tensor even = tpn_slice(x, 2, 0, TPN_END, 2), turned = tpn_transpose(x, 0, 2);
    expect_shape(tpn_reshape(x, TPN_SHAPE(4, -1)), TPN_SHAPE(4, 6));
    expect_shape(tpn_reshape(F32(1), TPN_SCALAR), TPN_SCALAR);
    expect(shares_memory(tpn_reshape(x, TPN_SHAPE(1, 24, 1)), x));
    expect(shares_memory(tpn_reshape(even, TPN_SHAPE(12)), x));
    expect(shares_memory(tpn_reshape(turned, TPN_SHAPE(2, 2, 1, 3, 2)), x));
    expect(shares_memory(tpn_reshape(tpn_slice(x, 2, 0, 3, 1), TPN_SHAPE(6, 3)), x));
    expect(!shares_memory(tpn_reshape(turned, TPN_SHAPE(24)), x));
}

/* The prime factors of the shape's sizes, dealt out over other axes. */
static tpn_shape random_regrouping(tpn_shape from) {
    tpn_shape to = {1 + random_below(5), {1, 1, 1, 1, 1}};
    int64_t left = numel_of(from);
    for (int factor = 2; left > 1; factor++)
        for (; left % factor == 0; left /= factor)
            to.dim[random_below(to.rank)] *= factor;
    return to;
}

TEST(reshape_keeps_row_major_order) {
    for (int round = 0; round < 200; round++) {
        note("round %d", round);
        tpn_shape from = random_shape(4, 4), to = random_regrouping(from);
        tpn_tensor x = arranged(counting(TPN_I32, from), (arrangement)(round % ARRANGEMENTS));
        if (from.rank > 0 && round % 3 == 0)
            x = tpn_expand(tpn_slice(x, random_below(from.rank), 0, 1, 1), from);
        expect_same_bits(tpn_reshape(x, to), from_doubles(TPN_I32, to, values_of(x)));
    }
}

TEST_EACH(views_take_every_dtype, DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 3), 0, 1, 2, 3, 0, 5);
    expect_same_bits(tpn_transpose(x, -1, 0), TENSOR(dtype, TPN_SHAPE(3, 2), 0, 3, 1, 0, 2, 5));
    expect_same_bits(tpn_transpose(x, 1, 1), x);
    expect_same_bits(tpn_select(x, 1, -2), VECTOR(dtype, 1, 0));
    expect_same_bits(tpn_slice(x, 1, 0, 3, 2), TENSOR(dtype, TPN_SHAPE(2, 2), 0, 2, 3, 5));
    expect_same_bits(tpn_expand(tpn_select(x, 1, 0), TPN_SHAPE(2, 2)),
                     TENSOR(dtype, TPN_SHAPE(2, 2), 0, 3, 0, 3));
    expect_same_bits(tpn_squeeze(tpn_unsqueeze(tpn_detach(x), 1), -2), x);
}

TEST(permute_names_the_source_of_each_axis) {
    tpn_tensor y = tpn_permute(counting(TPN_F32, TPN_SHAPE(2, 2, 3)), TPN_AXES(-1, 0, 1));
    expect_shape(y, TPN_SHAPE(3, 2, 2));
    expect_values(y, 0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11);
}

/* Python's rule for a bound of a slice. */
static int64_t clipped(int64_t bound, int64_t size, int64_t step) {
    int64_t low = step < 0 ? -1 : 0, high = low + size;
    if (bound < 0) bound += size;
    if (bound < low) return low;
    return bound > high ? high : bound;
}

TEST(slice_follows_python) {
    enum { SIZE = 5 };
    const int64_t bounds[] = {INT64_MIN, -6, -5, -2, -1, 0, 1, 4, 5, 9, TPN_END};
    const int64_t steps[] = {INT64_MIN, -7, -2, -1, 1, 2, 3, INT64_MAX};
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(SIZE));
    for (int i = 0; i < COUNT(bounds) * COUNT(bounds) * COUNT(steps); i++) {
        int64_t start = bounds[i % COUNT(bounds)], stop = bounds[i / COUNT(bounds) % COUNT(bounds)];
        int64_t step = steps[i / COUNT(bounds) / COUNT(bounds)], count = 0;
        note("[%lld:%lld:%lld]", (long long)start, (long long)stop, (long long)step);
        double want[SIZE] = {0}, end = stop == TPN_END && step < 0 ? -1 : (double)clipped(stop, SIZE, step);
        for (; count < SIZE; count++) {
            want[count] = (double)clipped(start, SIZE, step) + (double)count * (double)step;
            if (step > 0 ? want[count] >= end : want[count] <= end) break;
        }
        tpn_tensor y = tpn_slice(x, 0, start, stop, step);
        expect_shape(y, TPN_SHAPE(count));
        expect_array(y, want, 0, 0);
    }
}

TEST(views_share_memory) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 1, 4));
    expect(shares_memory(tpn_permute(x, TPN_AXES(2, 0, 1)), x) && shares_memory(tpn_transpose(x, 0, 2), x));
    expect(shares_memory(tpn_slice(x, 2, 3, 0, -2), x) && shares_memory(tpn_select(x, 0, 1), x));
    expect(shares_memory(tpn_squeeze(x, 1), x) && shares_memory(tpn_unsqueeze(x, 3), x));
    expect(shares_memory(tpn_detach(x), x) && shares_memory(tpn_expand(x, TPN_SHAPE(1, 2, 1, 4)), x));
    expect_shape(tpn_unsqueeze(x, -1), TPN_SHAPE(2, 1, 4, 1));
    expect_shape(tpn_unsqueeze(x, -4), TPN_SHAPE(1, 2, 1, 4));
}

TEST(views_of_empty_tensors) {
    tpn_tensor x = tpn_variable(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0, 3)));
    expect_shape(tpn_reshape(x, TPN_SHAPE(0, 7)), TPN_SHAPE(0, 7));
    expect_shape(tpn_reshape(x, TPN_SHAPE(3, -1)), TPN_SHAPE(3, 0));
    expect_shape(tpn_slice(x, 1, -1, TPN_END, -1), TPN_SHAPE(2, 0, 3));
    expect_shape(tpn_select(x, 2, 2), TPN_SHAPE(2, 0));
    expect_shape(tpn_expand(F32(1), TPN_SHAPE(4, 0)), TPN_SHAPE(4, 0));
    tpn_backward(tpn_sum(tpn_select(tpn_transpose(x, 0, 1), 2, 1), TPN_ALL));
    expect_shape(tpn_grad(x), TPN_SHAPE(2, 0, 3));

    tpn_tensor one = tpn_variable(F32(1));
    tpn_backward(
        tpn_sum(tpn_concat(2, (tpn_tensor[]){tpn_expand(one, TPN_SHAPE(0)), tpn_slice(one, 0, 1, 1, 1)}, 0),
                TPN_ALL));
    expect_values(tpn_grad(one), 0);
}

TEST(sizes_are_64_bit) {
    const int64_t big = (INT64_C(1) << 33) + 5;
    tpn_tensor x = tpn_expand(F32(1, 2, 3), TPN_SHAPE(big, 3));
    expect(tpn_numel(x) == 3 * big && tpn_dim(x, 0) == big);
    expect_values(tpn_select(x, 0, big - 1), 1, 2, 3);
    expect_values(tpn_sum(tpn_slice(x, 0, 0, TPN_END, INT64_C(1) << 32), TPN_AXES(0)), 3, 6, 9);
    expect_values(tpn_take(x, 0, I64((double)big - 1)), 1, 2, 3);
    expect_shape(tpn_slice(x, 0, 1, TPN_END, 2), TPN_SHAPE(big / 2, 3));
    expect_shape(tpn_reshape(tpn_transpose(x, 0, 1), TPN_SHAPE(3, 1, -1)), TPN_SHAPE(3, 1, big));
    expect_refused(tpn_take(x, 0, I64((double)big)), TPN_ERROR_INDEX, "take", "8589934597");
}

TEST(views_refuse_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3)), empty = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 3));
    tpn_tensor full_rank = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    expect_refused(tpn_reshape(x, TPN_SHAPE(4, 2)), TPN_ERROR_SHAPE, "reshape", "[2,3]", "[4,2]");
    expect_refused(tpn_reshape(x, TPN_SHAPE(4, -1)), TPN_ERROR_SHAPE, "reshape");
    expect_refused(tpn_reshape(x, TPN_SHAPE(-1, -1)), TPN_ERROR_SHAPE, "reshape");
    expect_refused(tpn_reshape(x, TPN_SHAPE(-2, -3)), TPN_ERROR_SHAPE, "reshape");
    expect_refused(tpn_reshape(x, (tpn_shape){.rank = 99}), TPN_ERROR_SHAPE, "reshape");
    expect_refused(tpn_reshape(empty, TPN_SHAPE(0, -1)), TPN_ERROR_SHAPE, "reshape");
    expect_refused(tpn_permute(x, TPN_AXES(0, 0)), TPN_ERROR_AXIS, "permute");
    expect_refused(tpn_permute(x, TPN_AXES(0)), TPN_ERROR_AXIS, "permute");
    expect_refused(tpn_permute(x, TPN_AXES(0, 2)), TPN_ERROR_AXIS, "permute", "2");
    expect_refused(tpn_transpose(x, 0, -3), TPN_ERROR_AXIS, "transpose", "-3");
    expect_refused(tpn_slice(x, 7, 0, 1, 1), TPN_ERROR_AXIS, "slice", "7");
    expect_refused(tpn_slice(x, 0, 0, 1, 0), TPN_ERROR_ARGUMENT, "slice", "step");
    expect_refused(tpn_select(x, 1, 3), TPN_ERROR_INDEX, "select", "3");
    expect_refused(tpn_select(x, 1, -4), TPN_ERROR_INDEX, "select", "-4");
    expect_refused(tpn_select(empty, 0, 0), TPN_ERROR_INDEX, "select");
    expect_refused(tpn_expand(x, TPN_SHAPE(4, 3)), TPN_ERROR_SHAPE, "expand", "[2,3]", "[4,3]");
    expect_refused(tpn_expand(x, TPN_SHAPE(3)), TPN_ERROR_SHAPE, "expand");
    expect_refused(tpn_squeeze(x, 0), TPN_ERROR_SHAPE, "squeeze");
    expect_refused(tpn_unsqueeze(x, 3), TPN_ERROR_AXIS, "unsqueeze", "3");
    expect_refused(tpn_unsqueeze(full_rank, 0), TPN_ERROR_SHAPE, "unsqueeze");

    tpn_reshape(x, TPN_SHAPE(INT64_C(1) << 32, INT64_C(1) << 32, -1));
    expect(tpn_error(ctx) == TPN_ERROR_SHAPE || tpn_error(ctx) == TPN_ERROR_MEMORY);
    tpn_clear_error(ctx);
    expect_values(x, 0, 1, 2, 3, 4, 5);
}

/* As a transformer splits one projection into its query, key and value. */
TEST(slices_of_a_permuted_view_share_one_gradient) {
    enum { ROWS = 512, WIDTH = 8, COLUMNS = 3 * WIDTH };
    tpn_tensor x = tpn_variable(counting(TPN_F32, TPN_SHAPE(ROWS, COLUMNS)));
    tpn_tensor parts = tpn_permute(tpn_reshape(x, TPN_SHAPE(ROWS, 3, WIDTH)), TPN_AXES(1, 0, 2));
    tpn_tensor loss =
        tpn_add(tpn_sum(tpn_select(parts, 0, 0), TPN_ALL), tpn_sum(tpn_slice(parts, 0, 0, 2, 1), TPN_ALL));
    size_t before = tpn_peak_memory(ctx);
    tpn_backward(loss);
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, 2 * sizeof(float) * ROWS * COLUMNS);
    expect_equal(tpn_reshape(tpn_grad(x), TPN_SHAPE(ROWS, 3, WIDTH)),
                 tpn_expand(TENSOR(TPN_F32, TPN_SHAPE(3, 1), 2, 1, 0), TPN_SHAPE(ROWS, 3, WIDTH)));
}

/* The product adds to the slice's gradient where that lies, which rounds otherwise than adding afterwards. */
TEST(strides_do_not_change_how_a_slices_gradient_is_added_to) {
    reopen((tpn_config){.reproducible = true});
    tpn_tensor x = random_tensor(TPN_F32, TPN_SHAPE(8, 8), -1, 1), gradients[ARRANGEMENTS];
    tpn_tensor weight = random_tensor(TPN_F32, TPN_SHAPE(8, 8), -1, 1);
    for (int how = 0; how < ARRANGEMENTS; how++) {
        tpn_tensor v = tpn_variable(arranged(x, (arrangement)how));
        tpn_tensor product = tpn_sum(tpn_sin(tpn_matmul(v, weight)), TPN_ALL);
        tpn_tensor part = tpn_sum(tpn_sin(tpn_slice(v, 0, 0, 4, 1)), TPN_ALL);
        tpn_vjp(tpn_add(product, part), TPN_NONE, 1, &v, &gradients[how]);
        expect_same_bits(gradients[how], gradients[0]);
    }
}
