/* prod, var, std, the squared norm and normalize. */
#include "tests/harness.h"

#define LEAF(dtype, ...) tpn_variable(VECTOR(dtype, __VA_ARGS__))

/* The gradient of y's sum by the fused path, which the recorded one must match. */
static tpn_tensor slope(tpn_tensor y, tpn_tensor x) {
    tpn_tensor grad = TPN_NONE;
    tpn_vjp(y, TPN_NONE, 1, &x, &grad);
    expect_close(tpn_derivative(y, x), grad, 4 * epsilon_of(tpn_dtype_of(x)), 0);
    return grad;
}

static tpn_tensor prod_slope(tpn_tensor values) {
    tpn_tensor x = tpn_variable(values);
    return slope(tpn_prod(x, TPN_ALL), x);
}

TEST_EACH(prod_multiplies_along_axes, DTYPES - 1) {
    tpn_tensor x = TENSOR((tpn_dtype)_i, TPN_SHAPE(2, 3), 1, 2, 3, 4, 5, 0);
    expect_values(tpn_prod(x, TPN_AXES(0)), 4, 10, 0);
    expect_values(tpn_prod(x, TPN_AXES(-1)), 6, 0);
    expect_shape(tpn_prod(x, TPN_KEEP(1)), TPN_SHAPE(2, 1));
    expect_values(tpn_prod(tpn_slice(x, 1, 0, 0, 1), TPN_AXES(1)), 1, 1);
}

TEST_EACH(the_slope_of_prod_is_the_product_of_the_others, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    expect_values(prod_slope(VECTOR(dtype, 0, 2, 3)), 6, 0, 0);
    expect_values(prod_slope(VECTOR(dtype, 0, 2, 0)), 0, 0, 0);
    expect_values(prod_slope(VECTOR(dtype, INF, 2)), 2, INF);
    expect_values(prod_slope(VECTOR(dtype, INF, -INF, 2)), -INF, INF, -INF);
    expect_values(prod_slope(VECTOR(dtype, NaN, 2)), 2, NaN);
    expect_values(prod_slope(VECTOR(dtype, 0, INF)), INF, 0);
    tpn_tensor x = LEAF(dtype, 0, 0, 3);
    expect_values(tpn_hessian(tpn_prod(x, TPN_ALL), x), 0, 3, 0, 3, 0, 0, 0, 0, 0);
}

TEST(the_slope_of_prod_survives_a_product_out_of_range) {
    expect_near(prod_slope(F32(1e-30, 1e-30, 1e20)), 1e-6, 1e-10, 1e-10, 0);
    expect_near(prod_slope(F32(1e30, 1e30)), 1e-6, 1e30, 1e30);
    expect_near(prod_slope(F64(1e-200, 1e-200)), 1e-15, 1e-200, 1e-200);
}

TEST_EACH(var_and_std_take_a_correction, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = tpn_variable(TENSOR(dtype, TPN_SHAPE(2, 3), 1, 3, 5, 5, 9, 13));
    expect_values(tpn_var(x, TPN_AXES(1), 1), 4, 16);
    expect_values(tpn_std(x, TPN_AXES(0), 0), 2, 3, 4);
    expect_values(slope(tpn_var(x, TPN_AXES(1), 1), x), -2, 0, 2, -4, 0, 4);
    expect_values(slope(tpn_std(x, TPN_KEEP(1), 1), x), -0.5, 0, 0.5, -0.5, 0, 0.5);
    expect_values(tpn_var(VECTOR(dtype, 3), TPN_ALL, 1), NaN);
    expect_values(tpn_var(tpn_zeros(ctx, dtype, TPN_SHAPE(0)), TPN_ALL, 1), NaN);
    expect_values(tpn_std(VECTOR(dtype, 1, NaN), TPN_ALL, 1), NaN);
}

TEST_EACH(std_has_slope_0_on_constant_input, FLOAT_DTYPES) {
    const double levels[] = {6, 0, 0.1, -1e4 / 3};
    for (int i = 0; i < COUNT(levels); i++) {
        note("at %g", levels[i]);
        tpn_tensor x = tpn_variable(tpn_full(ctx, (tpn_dtype)_i, TPN_SHAPE(3), levels[i]));
        expect_values(tpn_std(x, TPN_ALL, 1), 0);
        expect_values(slope(tpn_std(x, TPN_ALL, 1), x), 0, 0, 0);
    }
}

TEST(moments_neither_overflow_nor_cancel) {
    expect_values(tpn_var(F32(16777213, 16777214, 16777215), TPN_ALL, 1), 1);
    expect_values(tpn_var(F32(3e38, 3e38), TPN_ALL, 0), 0);
    expect_near(tpn_std(F32(-3e38, 3e38), TPN_ALL, 0), 1e-7, 3e38);
    expect_near(tpn_std(F32(-3e-30, 3e-30), TPN_ALL, 0), 1e-7, 3e-30);
    expect_values(tpn_std(VECTOR(TPN_F16, -1000, 1000), TPN_ALL, 0), 1000);
    expect_near(tpn_layer_norm(F32(-2e25, 0, 2e25), TPN_NONE, TPN_NONE, 1e-5), 1e-6, -sqrt(1.5), 0,
                sqrt(1.5));
}

TEST_EACH(the_squared_norm_is_smooth_at_0, FLOAT_DTYPES) {
    tpn_tensor x = tpn_variable(TENSOR((tpn_dtype)_i, TPN_SHAPE(2, 2), 0, 0, 3, -4));
    expect_values(tpn_squared_norm(x, TPN_AXES(1)), 0, 25);
    expect_values(slope(tpn_squared_norm(x, TPN_AXES(1)), x), 0, 0, 6, -8);
    expect_values(tpn_hvp(tpn_squared_norm(x, TPN_ALL), x, tpn_add_scalar(x, 1)), 2, 2, 8, -6);
}

TEST_EACH(normalize_has_no_epsilon, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    double tiny = (double[]){0x1p-149, 0x1p-1074, 0x1p-24, 0x1p-133}[_i], eps = epsilon_of(dtype);
    double huge = (double[]){0x1.cp125, 0x1.cp1021, 0x1.cp13, 0x1.cp125}[_i];
    tpn_tensor origin = LEAF(dtype, 0, 0);
    expect_values(tpn_normalize(origin, 2, TPN_ALL), 0, 0);
    expect_values(slope(tpn_normalize(origin, 2, TPN_ALL), origin), 0, 0);
    expect_near(tpn_normalize(VECTOR(dtype, 3 * tiny, -4 * tiny), 2, TPN_ALL), eps, 0.6, -0.8);
    expect_near(tpn_normalize(VECTOR(dtype, 3 * huge, -4 * huge), 2, TPN_ALL), eps, 0.6, -0.8);
    expect_values(tpn_normalize(VECTOR(dtype, INF, -INF, 5), 1, TPN_ALL), 0.5, -0.5, 0);
    expect_values(tpn_normalize(TENSOR(dtype, TPN_SHAPE(2, 2), NaN, 1, 0, 2), INF, TPN_AXES(0)), NaN, 0.5,
                  NaN, 1);
}

TEST(statistics_refuse_bad_input) {
    expect_refused(tpn_prod(F32(1), TPN_AXES(1)), TPN_ERROR_AXIS, "prod");
    expect_refused(tpn_var(I64(1, 2), TPN_ALL, 1), TPN_ERROR_DTYPE, "var");
    expect_refused(tpn_std(F32(1, 2), TPN_AXES(0, -1), 1), TPN_ERROR_AXIS, "std");
    expect_refused(tpn_squared_norm(I64(1), TPN_ALL), TPN_ERROR_DTYPE, "squared_norm");
    expect_refused(tpn_normalize(F32(1), 0, TPN_ALL), TPN_ERROR_ARGUMENT, "normalize");
    expect_refused(tpn_normalize(F32(1), NaN, TPN_ALL), TPN_ERROR_ARGUMENT, "normalize");
}
