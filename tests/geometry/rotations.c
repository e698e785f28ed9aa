/* Rotations. The parity suite checks them against mpmath and SciPy too. */
#include "tests/harness.h"

#define HALF_TURN 3.14159265358979323846

static const double angles[] = {0, 1e-30, 1e-9, 1e-4, 0.1, 1, 1.6, 2.5, 3, HALF_TURN - 1e-6};

static tpn_tensor about_an_axis(tpn_dtype dtype, double angle) {
    return VECTOR(dtype, angle * 2 / 7, angle * -6 / 7, angle * 3 / 7);
}

static tpn_tensor by_matrix(tpn_tensor w) { return tpn_so3_log(tpn_so3_exp(w)); }
static tpn_tensor by_quaternion(tpn_tensor w) { return tpn_quat_log(tpn_mul_scalar(tpn_quat_exp(w), -3)); }
static tpn_tensor by_both(tpn_tensor w) {
    return tpn_quat_log(tpn_matrix_to_quat(tpn_quat_to_matrix(tpn_quat_exp(w))));
}
static tpn_tensor by_nearest(tpn_tensor w) {
    return tpn_so3_log(tpn_nearest_rotation(tpn_mul(tpn_so3_exp(w), F64(2, 2, 0.5))));
}
static tpn_tensor by_pose(tpn_tensor twist) { return tpn_se3_log(tpn_se3_exp(twist)); }

TEST_EACH(there_and_back_is_the_identity_to_third_order, COUNT(angles)) {
    tpn_tensor (*const ways[])(tpn_tensor) = {by_matrix, by_quaternion, by_both, by_nearest, by_pose};
    for (int way = 0; way < COUNT(ways); way++) {
        note("way %d", way);
        tpn_tensor w = about_an_axis(TPN_F64, angles[_i]);
        tpn_tensor x =
            tpn_variable(ways[way] == by_pose ? tpn_concat(2, (tpn_tensor[]){F64(1, -2, 0.5), w}, 0) : w);
        tpn_tensor y = ways[way](x), jacobian = tpn_jacobian(y, x), second = tpn_jacobian(jacobian, x);
        expect_close(y, x, 4e-15, 0);
        expect_close(jacobian, tpn_eye(ctx, TPN_F64, tpn_numel(x)), 0, 4e-15);
        expect_close(tpn_norm(second, INF, TPN_ALL), tpn_scalar(ctx, TPN_F64, 0), 0, 1e-14);
        expect_close(tpn_norm(tpn_derivative(second, x), INF, TPN_ALL), tpn_scalar(ctx, TPN_F64, 0), 0,
                     1e-12);
    }
}

/* About one axis, an entry is sin(angle) or cos(angle). */
TEST_EACH(derivatives_at_the_identity_go_on, FLOAT_DTYPES) {
    tpn_tensor angle = tpn_variable(VECTOR((tpn_dtype)_i, 0));
    tpn_tensor column = tpn_select(tpn_so3_exp(tpn_pad(angle, 0, 2, 0, 0)), 1, 0),
               y = tpn_sum(column, TPN_ALL);
    for (int order = 0; order <= 5; order++, y = tpn_derivative(y, angle))
        expect_near(y, 4 * epsilon_of((tpn_dtype)_i), order % 4 < 2 ? 1 : -1);
}

TEST_EACH(a_logarithm_is_right_at_half_a_turn, 2) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor axes =
        TENSOR(dtype, TPN_SHAPE(5, 3), 1, 0, 0, 0, 1, 0, 0, 0, 1, 0.6, -0.8, 0, -2. / 7, 3. / 7, 6. / 7);
    tpn_tensor outer = tpn_mul(tpn_unsqueeze(axes, 2), tpn_unsqueeze(axes, 1));
    tpn_tensor half_turns = tpn_sub(tpn_add(outer, outer), tpn_eye(ctx, dtype, 3)),
               w = tpn_so3_log(half_turns);
    expect_close(tpn_abs(w), tpn_mul_scalar(tpn_abs(axes), HALF_TURN), 4 * epsilon_of(dtype), 0);
    expect_close(tpn_so3_exp(w), half_turns, 0, 8 * epsilon_of(dtype));
    expect_near(tpn_quat_log(VECTOR(dtype, 0, 0, 2, 0)), epsilon_of(dtype), 0, HALF_TURN, 0);
}

TEST(the_conventions_are_the_headers) {
    tpn_tensor quarter = F64(0, 0, HALF_TURN / 2), other = F64(0.3, -0.2, 0.9), q = tpn_quat_exp(quarter);
    expect_close(tpn_matmul(tpn_so3_exp(quarter), F64(1, 0, 0)), F64(0, 1, 0), 0, 1e-15);
    expect_near(q, 1e-15, sqrt(0.5), 0, 0, sqrt(0.5));
    expect_close(tpn_quat_to_matrix(tpn_quat_mul(q, tpn_quat_exp(other))),
                 tpn_matmul(tpn_so3_exp(quarter), tpn_so3_exp(other)), 0, 1e-15);
    expect_close(tpn_quat_mul(q, tpn_quat_conjugate(q)), F64(1, 0, 0, 0), 0, 1e-15);
    expect_near(tpn_quat_log(tpn_quat_exp(F64(4, 0, 0))), 1e-15, 4 - 2 * HALF_TURN, 0, 0);
    expect_values(tpn_se3_exp(F64(1, 2, 3, 0, 0, 0)), 1, 0, 0, 1, 0, 1, 0, 2, 0, 0, 1, 3, 0, 0, 0, 1);
    expect_values(tpn_cross(F64(1, 0, 0), F64(0, 1, 0)), 0, 0, 1);
}

TEST(the_nearest_rotation_is_no_reflection_at_any_scale) {
    tpn_tensor rotation = tpn_so3_exp(about_an_axis(TPN_F64, 2));
    const double scales[] = {1e-300, 1, 1e300};
    for (int i = 0; i < COUNT(scales); i++) {
        expect_close(tpn_nearest_rotation(tpn_mul_scalar(tpn_mul(rotation, F64(3, 2, -1)), scales[i])),
                     rotation, 0, 2e-15);
        expect_close(tpn_nearest_rotation(tpn_mul_scalar(tpn_mul(rotation, F64(1, 1, 0)), scales[i])),
                     rotation, 0, 2e-15);
    }
    tpn_tensor m = tpn_variable(tpn_eye(ctx, TPN_F64, 3));
    expect_values(tpn_derivative(tpn_select(tpn_select(tpn_nearest_rotation(m), 0, 1), 0, 0), m), 0, -0.5, 0,
                  0.5, 0, 0, 0, 0, 0);
    expect_equal(tpn_nearest_rotation(tpn_zeros(ctx, TPN_F64, TPN_SHAPE(3, 3))), m);
}

TEST(a_nan_spoils_only_its_own_rotation) {
    tpn_tensor w = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(3, 3), 0, 0, 0, NaN, 0, 0, INF, 0, 0));
    tpn_tensor back = tpn_so3_log(tpn_nearest_rotation(tpn_so3_exp(w)));
    expect_values(back, 0, 0, 0, NaN, NaN, NaN, NaN, NaN, NaN);
    expect_values(tpn_derivative(tpn_select(back, 0, 0), w), 1, 1, 1, 0, 0, 0, 0, 0, 0);
    expect_values(tpn_quat_log(F32(0, 0, 0, 0)), NaN, NaN, NaN);
}

TEST_EACH(an_angle_is_accurate_near_its_kinks, 2) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor a = tpn_variable(TENSOR(dtype, TPN_SHAPE(5, 2), 1, 0x1p-100, 3, 0, -2, 0, 0, 2, 0, 0));
    tpn_tensor angle = tpn_angle_between(a, VECTOR(dtype, 1e30, 0));
    expect_near(angle, 2 * epsilon_of(dtype), 0x1p-100, 0, HALF_TURN, HALF_TURN / 2, HALF_TURN / 2);
    expect_close(tpn_derivative(angle, a), TENSOR(dtype, TPN_SHAPE(5, 2), 0, 1, 0, 0, 0, 0, -0.5, 0, 0, 0), 0,
                 2 * epsilon_of(dtype));
}

TEST(bad_shapes_are_named) {
    expect_refused(tpn_so3_exp(F32(1, 2)), TPN_ERROR_SHAPE, "so3_exp: needs vectors [..,3], not [2]");
    expect_refused(tpn_se3_log(tpn_eye(ctx, TPN_F32, 3)), TPN_ERROR_SHAPE,
                   "se3_log: needs matrices [..,4,4], not [3,3]");
    expect_refused(tpn_cross(F32(1, 2, 3), F32(1)), TPN_ERROR_SHAPE, "cross: needs vectors");
    expect_refused(tpn_quat_log(I64(1, 0, 0, 0)), TPN_ERROR_DTYPE, "quat_log", "int64");
    expect_refused(tpn_angle_between(F32(1, 2), F32(1)), TPN_ERROR_SHAPE, "angle_between", "[2]", "[1]");
    expect_shape(tpn_se3_log(tpn_se3_exp(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0, 6)))), TPN_SHAPE(2, 0, 6));
}
