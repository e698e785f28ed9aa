/* The code of docs/robotics.md, and what that page says that it prints. */
#include "tests/harness.h"

static tpn_tensor textbook_turn(tpn_tensor w, tpn_tensor p) {
    tpn_tensor angle = tpn_norm(w, 2, TPN_ALL), axis = tpn_normalize(w, 2, TPN_ALL);
    tpn_tensor along = tpn_mul(axis, tpn_sum(tpn_mul(axis, p), TPN_ALL));
    return tpn_add(tpn_lerp(along, p, tpn_cos(angle)), tpn_mul(tpn_cross(axis, p), tpn_sin(angle)));
}

static tpn_tensor smooth_turn(tpn_tensor w, tpn_tensor p) { return tpn_matmul(tpn_so3_exp(w), p); }

static tpn_tensor kalman_gain(tpn_tensor p, tpn_tensor h, tpn_tensor r) {
    tpn_tensor hp = tpn_matmul(h, p), s = tpn_add(tpn_matmul(hp, tpn_transpose(h, -2, -1)), r);
    return tpn_transpose(tpn_solve(s, hp), -2, -1);
}

static void expect_prints(tpn_tensor t, const char *want) {
    char text[128] = "";
    tpn_format(t, text, sizeof text);
    expect_string(text, want);
}

TEST_EACH(the_wrong_rotation_the_trap_and_the_right_one, 2) {
    reopen((tpn_config){.trap_singular = _i});
    double angles[3] = {0, 0, 0}, point[3] = {1, 0, 2};
    tpn_tensor w = tpn_name(tpn_variable(TPN_FROM(ctx, TPN_SHAPE(3), angles)), "w");
    tpn_tensor p = TPN_FROM(ctx, TPN_SHAPE(3), point), wrong = tpn_jacobian(textbook_turn(w, p), w);
    if (_i)
        expect_error(TPN_ERROR_TRAP,
                     "jacobian: normalize: no derivative for w at [0], where its slice is all zeros; "
                     "tpn_so3_exp and tpn_quat_exp are smooth there, and so is a series in tpn_squared_norm");
    else
        expect_prints(wrong, "[[0. 0. 0.]\n [0. 0. 0.]\n [0. 0. 0.]]");
    expect_prints(tpn_jacobian(smooth_turn(w, p), w), "[[ 0.  2.  0.]\n [-2.  0.  1.]\n [ 0. -1.  0.]]");
}

TEST(a_kalman_gain) {
    tpn_tensor p = TENSOR(TPN_F64, TPN_SHAPE(2, 2), 3, 1, 1, 2), h = TENSOR(TPN_F64, TPN_SHAPE(1, 2), 1, 0);
    expect_values(kalman_gain(p, h, tpn_eye(ctx, TPN_F64, 1)), 0.75, 0.25);
}
