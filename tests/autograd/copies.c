/* clone, contiguous, concat, stack and take. */
#include "tests/harness.h"

TEST(clone_always_copies_and_contiguous_only_if_it_must) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 2)), same = tpn_contiguous(x);
    tpn_tensor copy = tpn_clone(x), turned = tpn_contiguous(tpn_transpose(x, 0, 1));
    expect(same.slot == x.slot && tpn_data(turned) != NULL);
    tpn_copy(x, F32(9));
    expect_values(copy, 0, 1, 2, 3);
    expect_values(turned, 0, 2, 1, 3);
}

TEST_EACH(copies_take_every_dtype, DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        note("%s", arrangement_name(how));
        tpn_tensor a = arranged(TENSOR(dtype, TPN_SHAPE(2, 2), 0, 1, 2, 3), how);
        tpn_tensor pair[] = {a, TENSOR(dtype, TPN_SHAPE(2, 2), 4, 0, 6, 7)};
        expect_same_bits(tpn_clone(a), a);
        expect_same_bits(tpn_concat(2, pair, 0), TENSOR(dtype, TPN_SHAPE(4, 2), 0, 1, 2, 3, 4, 0, 6, 7));
        expect_same_bits(tpn_concat(2, pair, -1), TENSOR(dtype, TPN_SHAPE(2, 4), 0, 1, 4, 0, 2, 3, 6, 7));
        expect_same_bits(tpn_stack(2, pair, -1), TENSOR(dtype, TPN_SHAPE(2, 2, 2), 0, 4, 1, 0, 2, 6, 3, 7));
        expect_same_bits(tpn_take(a, 1, I64(1, 1, 0)), TENSOR(dtype, TPN_SHAPE(2, 3), 1, 1, 0, 3, 3, 2));
    }
}

TEST(copies_keep_every_bit_of_an_int64) {
    const int64_t data[] = {INT64_MAX, INT64_MIN + 1};
    tpn_tensor x = tpn_from(ctx, TPN_I64, TPN_SHAPE(2), data);
    expect_same_bits(tpn_take(tpn_concat(1, &x, 0), 0, I64(0, 1)), x);
}

TEST(joining_empty_and_scalar_parts) {
    tpn_tensor none = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0)), scalar = tpn_scalar(ctx, TPN_F32, 4);
    expect_values(tpn_concat(3, (tpn_tensor[]){none, F32(1, 2), none}, 0), 1, 2);
    expect_shape(tpn_stack(2, (tpn_tensor[]){none, none}, 0), TPN_SHAPE(2, 0));
    expect_same_bits(tpn_stack(2, (tpn_tensor[]){scalar, scalar}, 0), F32(4, 4));
}

TEST(joining_many_parts_gives_each_its_gradient) {
    enum { PARTS = 300 };
    tpn_tensor parts[PARTS], repeated = tpn_variable(F32(1)), last = tpn_variable(F32(2));
    for (int i = 0; i < PARTS; i++)
        parts[i] = i % 2 ? F32(0) : repeated;
    parts[PARTS - 1] = last;
    tpn_tensor joined = tpn_concat(PARTS, parts, 0);
    memset(parts, 0, sizeof parts);
    tpn_backward(tpn_matmul(joined, counting(TPN_F32, TPN_SHAPE(PARTS))));
    expect_values(tpn_grad(repeated), 149 * 150);
    expect_values(tpn_grad(last), PARTS - 1);
}

TEST(take_puts_the_shape_of_the_indices_in_place_of_the_axis) {
    const tpn_dtype index_dtypes[] = {TPN_I64, TPN_I32, TPN_U8};
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3, 2));
    for (int i = 0; i < COUNT(index_dtypes); i++) {
        tpn_tensor y =
            tpn_take(x, 1, arranged(TENSOR(index_dtypes[i], TPN_SHAPE(2, 2), 2, 0, 1, 2), TRANSPOSED));
        expect_shape(y, TPN_SHAPE(2, 2, 2, 2));
        expect_values(y, 4, 5, 0, 1, 2, 3, 4, 5, 10, 11, 6, 7, 8, 9, 10, 11);
    }
    expect_same_bits(tpn_take(x, 1, tpn_scalar(ctx, TPN_I64, 2)), tpn_select(x, 1, 2));
    expect_shape(tpn_take(x, -1, tpn_zeros(ctx, TPN_I64, TPN_SHAPE(0))), TPN_SHAPE(2, 3, 0));
}

TEST_EACH(the_gradients_of_a_repeated_index_add_up_in_double, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = tpn_variable(VECTOR(dtype, 1, 2, 3)), grad;
    tpn_vjp(tpn_take(x, 0, tpn_ones(ctx, TPN_I32, TPN_SHAPE(4096))), TPN_NONE, 1, &x, &grad);
    expect_values(grad, 0, 4096, 0);
    tpn_vjp(tpn_take(x, 0, I64(2, 2, 2)), VECTOR(dtype, 0x1p15, 0x1p-12, -0x1p15), 1, &x, &grad);
    expect_values(grad, 0, 0, 0x1p-12);
}

TEST(a_bad_index_is_an_error_by_the_next_read) {
    tpn_tensor x = F32(1, 2, 3), target = F32(7), bad = I64(5);
    expect_refused(tpn_take(x, 0, I64(0, 3)), TPN_ERROR_INDEX, "take", "3");
    expect_refused(tpn_take(x, 0, I64(-1)), TPN_ERROR_INDEX, "take", "-1");
    expect_refused(tpn_take(x, 0, I64(TPN_IGNORE_LABEL)), TPN_ERROR_INDEX, "take", "-100");
    expect_refused(tpn_take(x, 0, I64(0x1p32)), TPN_ERROR_INDEX, "take", "4294967296");
    expect_refused(tpn_take(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0)), 0, I64(0)), TPN_ERROR_INDEX, "take");

    expect(isnan(tpn_item(tpn_take(x, 0, bad))) && tpn_error(ctx) == TPN_ERROR_INDEX);
    tpn_clear_error(ctx);

    tpn_copy(target, tpn_take(x, 0, bad));
    tpn_write(target, &(float){8}, sizeof(float));
    expect_error(TPN_ERROR_INDEX, "take", "5");
    expect_values(target, 7);
}

TEST(clearing_forgets_an_index_error_that_was_never_seen) {
    tpn_take(F32(1), 0, I64(5));
    tpn_clear_error(ctx);
    expect_values(tpn_take(F32(1), 0, I64(0)), 1);
}

TEST(copies_refuse_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3)), unlike[] = {x, tpn_transpose(x, 0, 1)};
    tpn_tensor full_rank = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    expect_refused(tpn_concat(2, unlike, 0), TPN_ERROR_SHAPE, "concat", "[2,3]", "[3,2]");
    expect_refused(tpn_concat(2, (tpn_tensor[]){x, F32(1, 2, 3)}, 0), TPN_ERROR_SHAPE, "concat");
    expect_refused(tpn_concat(1, &x, 2), TPN_ERROR_AXIS, "concat", "2");
    expect_refused(tpn_stack(2, unlike, 0), TPN_ERROR_SHAPE, "stack", "[2,3]", "[3,2]");
    expect_refused(tpn_stack(1, &x, 3), TPN_ERROR_AXIS, "stack", "3");
    expect_refused(tpn_stack(1, &full_rank, 0), TPN_ERROR_SHAPE, "stack");
    expect_refused(tpn_take(x, 2, I64(0)), TPN_ERROR_AXIS, "take");
    expect_refused(tpn_take(x, 0, F32(0)), TPN_ERROR_DTYPE, "take", "float32");
    expect_refused(tpn_take(x, 0, BOOLS(0)), TPN_ERROR_DTYPE, "take", "bool");
    expect_refused(tpn_take(x, 0, full_rank), TPN_ERROR_SHAPE, "take");

    /* With no parts there is no context to tell, so the result carries the failure. */
    expect_refused(tpn_add(x, tpn_concat(0, NULL, 0)), TPN_ERROR_HANDLE, "add");
    expect_refused(tpn_add(x, tpn_stack(2, NULL, 0)), TPN_ERROR_HANDLE, "add");
}
