/* trap_singular. */
#include "tests/printed.h"

static void trap_singular(void) { reopen((tpn_config){.trap_singular = true}); }
static tpn_status backward(tpn_tensor y) { return tpn_backward(tpn_sum(y, TPN_ALL)); }

static tpn_tensor rolled(tpn_tensor v, int by) {
    return tpn_take(v, 0, I64(by % 3, (by + 1) % 3, (by + 2) % 3));
}

/* Rodrigues' formula turns (1, 0, 2) by w. At w = 0 the gradient of its y is (-2, 0, 1). */
static tpn_tensor turned_y(const tpn_tensor *w, void *user) {
    (void)user;
    tpn_tensor v = tpn_cast(F32(1, 0, 2), tpn_dtype_of(*w)), angle = tpn_norm(*w, 2, TPN_ALL);
    tpn_tensor axis = tpn_normalize(*w, 2, TPN_ALL), cosine = tpn_cos(angle);
    tpn_tensor cross =
        tpn_sub(tpn_mul(rolled(axis, 1), rolled(v, 2)), tpn_mul(rolled(axis, 2), rolled(v, 1)));
    tpn_tensor along = tpn_mul(axis, tpn_sum(tpn_mul(axis, v), TPN_ALL));
    return tpn_select(tpn_add(tpn_lerp(along, v, cosine), tpn_mul(cross, tpn_sin(angle))), 0, 1);
}

TEST(the_textbook_rotation_is_caught_at_zero) {
    trap_singular();
    tpn_tensor w = leaf("w", F32(0, 0, 0)), y = turned_y(&w, NULL);
    expect_values(y, 0);
    expect_refused(tpn_backward(y), TPN_ERROR_TRAP, "backward: normalize: no derivative for w at [0]",
                   "tpn_so3_exp");
    expect_refused(tpn_jvp(y, w, w), TPN_ERROR_TRAP, "jvp: normalize: no derivative");
    expect_values(tpn_jacobian(tpn_select(tpn_matmul(tpn_so3_exp(w), F32(1, 0, 2)), 0, 1), w), -2, 0, 1);
    expect_refused(tpn_jacobian(y, w), TPN_ERROR_TRAP, "jacobian: normalize: no derivative");
    w = leaf("w", F32(0, 1e-20, 0));
    expect_close(tpn_derivative(turned_y(&w, NULL), w), F32(-2, 0, 1), 1e-6, 1e-6);
}

TEST(a_failing_gradcheck_names_the_point) {
    tpn_gradcheck_report report = tpn_gradcheck(turned_y, NULL, 1, (tpn_tensor[]){F32(0, 0, 0)}, NULL);
    expect(!report.passed);
    expect_holds(report.message, "; normalize: no derivative for input 0 at [0]");
    tpn_tensor w = leaf("w", F32(0, 0, 0));
    expect_values(tpn_derivative(turned_y(&w, NULL), w), 0, 0, 0);
}

TEST_EACH(each_singular_point_is_named, FLOAT_DTYPES) {
    trap_singular();
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = leaf("x", TENSOR(dtype, TPN_SHAPE(2, 2), 3, 4, 0, 0)), zero = VECTOR(dtype, 0);
    expect_refused(backward(tpn_sqrt(x)), TPN_ERROR_TRAP,
                   "sqrt: no derivative for x at [1,0], where it is 0");
    expect_refused(backward(tpn_pow_scalar(x, 0.25)), TPN_ERROR_TRAP, "pow_scalar: ", "[1,0]");
    expect_refused(backward(tpn_pow(x, VECTOR(dtype, 1, 0.5))), TPN_ERROR_TRAP, "pow: ", "[1,1]");
    expect_refused(backward(tpn_pow(zero, x)), TPN_ERROR_TRAP, "pow: ", "[1,0]");
    expect_refused(backward(tpn_atan2(zero, x)), TPN_ERROR_TRAP, "atan2: ", "[1,0]", "origin");
    expect_refused(backward(tpn_normalize(x, 2, TPN_AXES(1))), TPN_ERROR_TRAP, "normalize: ", "[1,0]");
    expect_refused(backward(tpn_cdist(x, x, 2)), TPN_ERROR_TRAP, "cdist: ", "[0,0]", "tpn_squared_cdist");
    expect_refused(backward(tpn_acos(tpn_sign(x))), TPN_ERROR_TRAP, "acos: ", "[0,0]", "tpn_so3_log");
    expect_refused(backward(tpn_angle_between(x, VECTOR(dtype, 6, 8))), TPN_ERROR_TRAP,
                   "angle_between: ", "[0]", "in line");
    expect_refused(backward(tpn_angle_between(x, VECTOR(dtype, 1, 0))), TPN_ERROR_TRAP,
                   "angle_between: ", "[1]", "is 0");
    tpn_tensor other = TENSOR(dtype, TPN_SHAPE(1, 2), 0, 1);
    expect_refused(backward(tpn_cdist(x, other, 0.5)), TPN_ERROR_TRAP, "cdist: ", "[1,0]",
                   "share a coordinate");
    expect_refused(backward(tpn_std(x, TPN_AXES(1), 1)), TPN_ERROR_TRAP, "std: ", "[1]", "tpn_var");
    expect_refused(backward(tpn_norm(x, 0.5, TPN_ALL)), TPN_ERROR_TRAP, "norm: ", "[1,0]");
    const double powers[] = {1, 2, 2.5, INF, -1};
    for (int i = 0; i < COUNT(powers); i++)
        expect_refused(backward(tpn_norm(x, powers[i], TPN_AXES(1))), TPN_ERROR_TRAP, "norm: ", "[1,0]",
                       "tpn_squared_norm");
}

TEST_EACH(kinks_and_smooth_ops_pass_to_any_order, FLOAT_DTYPES) {
    trap_singular();
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = leaf("x", TENSOR(dtype, TPN_SHAPE(2, 2), 0, 4, 0, 0)), zero = VECTOR(dtype, 0);
    const tpn_tensor results[] = {
        tpn_relu(x),
        tpn_abs(x),
        tpn_clamp(x, 0, 4),
        tpn_maximum(x, zero),
        tpn_min(x, TPN_ALL),
        tpn_norm(x, 1, TPN_ALL),
        tpn_norm(x, 2, TPN_ALL),
        tpn_squared_norm(x, TPN_AXES(1)),
        tpn_var(x, TPN_AXES(1), 1),
        tpn_squared_cdist(x, x),
        tpn_sinc(x),
        tpn_det(x),
        tpn_so3_log(tpn_so3_exp(tpn_pad(x, 1, 0, 1, 0))),
        tpn_renorm(x, 2, 0, 1),
        tpn_layer_norm(x, TPN_NONE, TPN_NONE, 1e-2),
        tpn_pow_scalar(x, 2),
        tpn_pow(zero, tpn_add_scalar(x, 0.5)),
        tpn_mul(x, tpn_sqrt(zero)),
    };
    for (int i = 0; i < COUNT(results); i++) {
        note("result %d", i);
        tpn_hessian(tpn_sin(results[i]), x);
        expect_ok();
    }
}

static void differentiate_root(void *x) { backward(tpn_sqrt(*(tpn_tensor *)x)); }

TEST(only_a_derivative_that_is_asked_for_counts) {
    trap_singular();
    tpn_tensor x = leaf("x", F32(0)), w = leaf("w", F32(2));
    expect_values(tpn_derivative(tpn_mul(w, tpn_sqrt(x)), w), 0);
    expect_values(tpn_log(tpn_neg(w)), NaN);
    expect_refused(tpn_replay(tpn_record(ctx, differentiate_root, &w)), TPN_ERROR_RECORDING, "trap_singular");
}
