/* Rotary positions. */
#include "tests/harness.h"

TEST_EACH(rotary_turns_entries_that_are_half_a_row_apart, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 4), 1, 2, 3, 4, 5, 6, 7, 8);
    tpn_tensor y = tpn_rotary(x, VECTOR(dtype, 0, 0.5), VECTOR(dtype, 1, 0.25));
    expect(tpn_dtype_of(y) == dtype);
    expect_values(y, -3, 0, 1, 2.5, -7, 1, 5, 5.5);
}

TEST(rotary_takes_float32_angles_for_a_16_bit_x) {
    tpn_tensor x = tpn_variable(VECTOR(TPN_BF16, 256, 256)), cos = tpn_variable(F32(1 + 0x1p-12));
    tpn_tensor y = tpn_rotary(x, cos, F32(1));
    expect(tpn_dtype_of(y) == TPN_BF16);
    expect_values(y, 0x1p-4, 512);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 2, 0x1p-12);
    expect_values(tpn_grad(cos), 512);
}

TEST(rotary_has_strong_zeros_only_in_backward) {
    tpn_tensor x = tpn_variable(F32(INF, 1, 2, 3)), sin = tpn_variable(F32(0, NaN));
    tpn_tensor y = tpn_rotary(x, F32(1, NaN), sin), grads[2];
    expect_values(y, INF, NaN, NaN, NaN);
    tpn_vjp(y, F32(INF, 0, 0, 0), 2, (tpn_tensor[]){x, sin}, grads);
    expect_values(grads[0], INF, 0, 0, 0);
    expect_values(grads[1], -INF, 0);
}

TEST(a_score_depends_only_on_the_distance_between_two_positions) {
    tpn_tensor angles = tpn_rotary_angles(TENSOR(TPN_I64, TPN_SHAPE(2, 2), 3, 0, 20, 17), 8, 100);
    tpn_tensor pair = tpn_expand(random_tensor(TPN_F32, TPN_SHAPE(2, 8), -1, 1), TPN_SHAPE(2, 2, 8));
    tpn_tensor turned = tpn_rotary(pair, tpn_cos(angles), tpn_sin(angles));
    tpn_tensor scores = tpn_sum(tpn_prod(turned, TPN_AXES(1)), TPN_AXES(-1));
    expect_close(tpn_select(scores, 0, 0), tpn_select(scores, 0, 1), 0, 1e-5);
}

TEST(rotary_angles_fall_by_powers_of_the_base) {
    tpn_tensor angles = tpn_rotary_angles(VECTOR(TPN_I32, 0, 3), 6, 64);
    expect(tpn_dtype_of(angles) == TPN_F32);
    expect_shape(angles, TPN_SHAPE(2, 3));
    expect_near(angles, 2e-7, 0, 0, 0, 3, 0.75, 0.1875);
    tpn_tensor position = tpn_variable(tpn_scalar(ctx, TPN_F64, 0.5));
    expect_values(tpn_derivative(tpn_rotary_angles(position, 4, 16), position), 1.25);
}

TEST(rotary_takes_empty_tensors) {
    tpn_tensor none = tpn_rotary_angles(I64(1, 2), 0, 10);
    expect_shape(tpn_rotary(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0)), none, none), TPN_SHAPE(2, 0));
    expect_shape(tpn_rotary(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 2)), F32(1), F32(0)), TPN_SHAPE(0, 2));
}

TEST(rotary_sets_off_no_trap_by_itself) {
    reopen((tpn_config){.trap_nan = true, .trap_inf = true});
    tpn_scope scope = tpn_begin(ctx);
    for (int i = 0; i < 8; i++)
        tpn_full(ctx, TPN_F32, TPN_SHAPE(2), NaN); /* which the result's memory then holds at first */
    tpn_end(scope);
    expect_values(tpn_rotary(F32(1, 2), F32(0), F32(1)), -2, 1);
    expect_refused(tpn_rotary(F32(3e38, 3e38), F32(1), F32(1)), TPN_ERROR_TRAP, "rotary", "inf");
}

TEST(rotary_refuses_bad_arguments) {
    tpn_tensor x = F32(1, 2, 3, 4), half = F32(1, 0);
    expect_refused(tpn_rotary(F32(1, 2, 3), F32(1), F32(0)), TPN_ERROR_SHAPE, "rotary", "[3]", "even");
    expect_refused(tpn_rotary(tpn_scalar(ctx, TPN_F32, 1), half, half), TPN_ERROR_SHAPE, "rotary", "even");
    expect_refused(tpn_rotary(x, x, half), TPN_ERROR_SHAPE, "rotary", "each pair", "[4]", "[2]");
    expect_refused(tpn_rotary(x, half, tpn_expand(half, TPN_SHAPE(3, 2))), TPN_ERROR_SHAPE, "rotary",
                   "[3,2]");
    expect_refused(tpn_rotary(x, half, F64(1, 0)), TPN_ERROR_DTYPE, "rotary", "float64");
    expect_refused(tpn_rotary(I64(1, 2), I64(1), I64(0)), TPN_ERROR_DTYPE, "rotary", "int64");
    expect_refused(tpn_rotary_angles(x, 3, 10), TPN_ERROR_ARGUMENT, "rotary_angles", "even", "3");
    expect_refused(tpn_rotary_angles(x, -2, 10), TPN_ERROR_ARGUMENT, "rotary_angles", "-2");
    expect_refused(tpn_rotary_angles(x, 4, 0), TPN_ERROR_ARGUMENT, "rotary_angles", "base");
    expect_refused(tpn_rotary_angles(x, 4, NaN), TPN_ERROR_ARGUMENT, "rotary_angles", "base");
    expect_refused(tpn_rotary_angles(BOOLS(1), 4, 10), TPN_ERROR_DTYPE, "rotary_angles", "bool");
}
