/* The activations and losses of neural networks, and layer norm, against formulas in long double. */
#include "tests/harness.h"

#include <float.h>

static long double logistic(long double x) { return 1 / (1 + expl(-x)); }
static long double normal_share(long double x) { return erfcl(-x / sqrtl(2)) / 2; }
static long double gpt_argument(long double x) { return sqrtl(8 / acosl(-1)) * (x + 0.044715L * x * x * x); }

static long double gelu(long double x) { return x * normal_share(x); }
static long double gelu_slope(long double x) {
    return normal_share(x) + x * expl(-x * x / 2) / sqrtl(2 * acosl(-1));
}
static long double gelu_tanh(long double x) { return x * logistic(gpt_argument(x)); }
static long double gelu_tanh_slope(long double x) {
    long double u = gpt_argument(x), du = sqrtl(8 / acosl(-1)) * (1 + 3 * 0.044715L * x * x);
    return logistic(u) * (1 + x * du * logistic(-u));
}
static long double silu(long double x) { return x * logistic(x); }
static long double silu_slope(long double x) { return logistic(x) * (1 + x * logistic(-x)); }
static long double softplus(long double x) { return log1pl(expl(x)); }

static const struct {
    const char *name;
    tpn_tensor (*op)(tpn_tensor);
    long double (*value)(long double), (*slope)(long double);
} curves[] = {
    {"gelu", tpn_gelu, gelu, gelu_slope},
    {"gelu_tanh", tpn_gelu_tanh, gelu_tanh, gelu_tanh_slope},
    {"silu", tpn_silu, silu, silu_slope},
    {"softplus", tpn_softplus, softplus, logistic},
};

static tpn_tensor slope_at(tpn_tensor x, tpn_tensor y) {
    tpn_tensor slope;
    tpn_vjp(y, TPN_NONE, 1, &x, &slope);
    return slope;
}

/* Relative, even in the left tail, where 1 + erf(x) would cancel. Only near the slope's zero is it
 * absolute. */
TEST_EACH(curves_follow_their_formulas, 2 * COUNT(curves)) {
    enum { N = 2000 };
    tpn_dtype dtype = _i % 2 ? TPN_F64 : TPN_F32;
    double tolerance = _i % 2 ? 1e-13 : 1e-5;
    tpn_tensor x = tpn_variable(random_tensor(dtype, TPN_SHAPE(N), -9, 9)), y = curves[_i / 2].op(x);
    const double *at = values_of(x), *values = values_of(y), *slopes = values_of(slope_at(x, y));
    for (int i = 0; i < N; i++) {
        note("%s at %.17g: %.17g, slope %.17g", curves[_i / 2].name, at[i], values[i], slopes[i]);
        double near_zero = at[i] > -1.5 && at[i] < -0.5 ? tolerance / 10 : 0;
        expect(is_close(values[i], (double)curves[_i / 2].value(at[i]), tolerance, 0));
        expect(is_close(slopes[i], (double)curves[_i / 2].slope(at[i]), tolerance, near_zero));
    }
}

TEST_EACH(curves_reach_their_limits, FLOAT_DTYPES) {
    double huge = (double[]){FLT_MAX, DBL_MAX, 65504, 0x1p127}[_i];
    for (int i = 0; i < COUNT(curves); i++) {
        note("%s", curves[i].name);
        tpn_tensor x = tpn_variable(VECTOR((tpn_dtype)_i, -INF, -huge, huge, INF, NaN, 0)),
                   y = curves[i].op(x);
        expect_values(y, 0, 0, huge, INF, NaN, rounded_to((tpn_dtype)_i, (double)curves[i].value(0)));
        expect_values(slope_at(x, y), 0, 0, 1, 1, NaN, 0.5);
        expect_refused(curves[i].op(I64(1)), TPN_ERROR_DTYPE, curves[i].name, "int64");
    }
}

TEST(leaky_relu_takes_the_mean_slope_at_its_kink) {
    tpn_tensor x = tpn_variable(F32(-INF, -4, 0, 3, INF, NaN)), y = tpn_leaky_relu(x, 0.25);
    expect_values(y, -INF, -1, 0, 3, INF, NaN);
    expect_values(slope_at(x, y), 0.25, 0.25, 0.625, 1, 1, 1);
    expect_values(tpn_leaky_relu(x, -2), INF, 8, 0, 3, INF, NaN);
    expect_values(tpn_leaky_relu(x, 0), 0, 0, 0, 3, INF, NaN);
    expect_refused(tpn_leaky_relu(x, NaN), TPN_ERROR_ARGUMENT, "leaky_relu");
    expect_refused(tpn_leaky_relu(x, INF), TPN_ERROR_ARGUMENT, "leaky_relu");
}

/* ---- Losses ---- */

TEST(huber_is_square_within_delta_and_straight_beyond) {
    tpn_tensor x = tpn_variable(F32(1, 2, 3, -4)), loss = tpn_huber(x, F32(1, 1, 1, 1), 2);
    expect_values(loss, (0 + 0.5 + 2 + 8) / 4);
    expect_values(slope_at(x, loss), 0, 0.25, 0.5, -0.5);
    expect_values(tpn_huber(x, F32(1, 1, 1, 1), INF), (0 + 0.5 + 2 + 12.5) / 4);

    x = tpn_variable(F32(INF, 0x1p100));
    loss = tpn_huber(x, F32(0, 0), 1);
    expect_values(loss, INF);
    expect_values(slope_at(x, loss), 0.5, 0.5);
    expect_values(tpn_huber(F32(0x1p100), F32(0), 1), 0x1p100);
    expect_values(tpn_huber(F32(NaN), F32(0), 1), NaN);
}

TEST(bce_follows_its_formula) {
    tpn_tensor x = tpn_variable(F64(-2, 0.5)), t = tpn_variable(F64(1, 0.25)),
               loss = tpn_bce_with_logits(x, t);
    expect_near(loss, 1e-14, (double)(softplus(2) + softplus(0.5L) - 0.125L) / 2);
    expect_near(slope_at(x, loss), 1e-14, (double)(logistic(-2) - 1) / 2,
                (double)(logistic(0.5L) - 0.25L) / 2);
    expect_near(slope_at(t, loss), 1e-14, 1, -0.25);
}

TEST(bce_is_right_for_sure_logits) {
    tpn_tensor x = tpn_variable(F32(INF, -INF)), loss = tpn_bce_with_logits(x, F32(1, 0));
    expect_values(loss, 0);
    expect_values(slope_at(x, loss), 0, 0);
    loss = tpn_bce_with_logits(x, F32(0, 1));
    expect_values(loss, INF);
    expect_values(slope_at(x, loss), 0.5, -0.5);

    x = tpn_variable(F32(40));
    loss = tpn_bce_with_logits(x, F32(1));
    expect_near(loss, 1e-6, exp(-40));
    expect_near(slope_at(x, loss), 1e-6, -exp(-40));
    expect_values(tpn_bce_with_logits(F32(NaN), F32(0)), NaN);
}

TEST(smoothing_spreads_the_target_and_passes_over_ignored_rows) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F64, TPN_SHAPE(2, 2), 0, log(3), NaN, INF));
    tpn_tensor labels = I64(0, TPN_IGNORE_LABEL), loss = tpn_cross_entropy_smoothed(x, labels, 0.25);
    expect_near(loss, 1e-14, -0.875 * log(0.25) - 0.125 * log(0.75));
    expect_near(slope_at(x, loss), 1e-14, 0.25 - 0.875, 0.75 - 0.125, 0, 0);
    expect_same_bits(tpn_cross_entropy_smoothed(x, labels, 0), tpn_cross_entropy(x, labels));

    tpn_tensor absent = TENSOR(TPN_F32, TPN_SHAPE(1, 2), 0, -INF);
    expect_values(tpn_cross_entropy_smoothed(absent, I64(0), 0), 0);
    expect_values(tpn_cross_entropy_smoothed(absent, I64(0), 0.1), 0);
}

TEST(losses_refuse_bad_arguments) {
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(1, 2), 1, 2);
    expect_refused(tpn_huber(x, F32(1, 2), 1), TPN_ERROR_SHAPE, "huber", "[1,2]", "[2]");
    expect_refused(tpn_huber(x, x, 0), TPN_ERROR_ARGUMENT, "huber", "delta");
    expect_refused(tpn_huber(x, x, NaN), TPN_ERROR_ARGUMENT, "huber", "delta");
    expect_refused(tpn_bce_with_logits(x, F32(1, 2)), TPN_ERROR_SHAPE, "bce_with_logits", "[1,2]");
    expect_refused(tpn_bce_with_logits(F32(1), I64(1)), TPN_ERROR_DTYPE, "bce_with_logits", "int64");
    expect_refused(tpn_cross_entropy_smoothed(x, I64(0), 1.5), TPN_ERROR_ARGUMENT, "cross_entropy_smoothed",
                   "1.5");
    expect_refused(tpn_cross_entropy_smoothed(x, I64(0, 0), 0.1), TPN_ERROR_SHAPE, "cross_entropy_smoothed");
    expect_refused(tpn_cross_entropy_smoothed(x, I64(2), 0.1), TPN_ERROR_INDEX, "cross_entropy_smoothed",
                   "index 2");
}

/* ---- Layer norm ---- */

TEST(layer_norm_covers_the_axes_of_its_weight) {
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(2, 2), 1, 3, 13, 15);
    expect_values(tpn_layer_norm(x, TPN_NONE, TPN_NONE, 3), -0.5, 0.5, -0.5, 0.5);
    expect_values(tpn_layer_norm(x, F32(2, 3), F32(10, 20), 0), 8, 23, 8, 23);
    expect_values(tpn_layer_norm(x, TPN_NONE, x, 27), 1 - 0.875, 3 - 0.625, 13 + 0.625, 15 + 0.875);
}

TEST(layer_norm_neither_overflows_nor_cancels) {
    expect_near(tpn_layer_norm(F32(-2e25, 0, 2e25), TPN_NONE, TPN_NONE, 1e-5), 1e-7, -1.2247449, 0,
                1.2247449);
    expect_near(tpn_layer_norm(F32(-1e-30, 1e-30), TPN_NONE, TPN_NONE, 0), 1e-7, -1, 1);
    expect_values(tpn_layer_norm(F32(0x1p24 - 1, 0x1p24), TPN_NONE, TPN_NONE, 0), -1, 1);
    expect_values(tpn_layer_norm(VECTOR(TPN_F16, -6e4, 6e4), TPN_NONE, TPN_NONE, 1e-5), -1, 1);
}

TEST(a_row_that_the_loss_ignores_cannot_poison_layer_norm) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(2, 2), 7, 7, NaN, 1)),
               weight = tpn_variable(F32(1, 1));
    tpn_tensor y = tpn_layer_norm(x, weight, TPN_NONE, 0.25);
    expect_values(y, 0, 0, NaN, NaN);
    tpn_backward(tpn_select(tpn_select(y, 0, 0), 0, 0));
    expect_values(tpn_grad(x), 1, -1, 0, 0);
    expect_values(tpn_grad(weight), 0, 0);
}

TEST(layer_norm_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_refused(tpn_layer_norm(x, F32(1, 2), TPN_NONE, 0), TPN_ERROR_SHAPE, "layer_norm", "[2]");
    expect_refused(tpn_layer_norm(x, F32(1, 2, 3), F32(1), 0), TPN_ERROR_SHAPE, "layer_norm", "[1]");
    expect_refused(tpn_layer_norm(x, F64(1, 2, 3), TPN_NONE, 0), TPN_ERROR_DTYPE, "layer_norm", "float64");
    expect_refused(tpn_layer_norm(x, TPN_NONE, TPN_NONE, -1), TPN_ERROR_ARGUMENT, "layer_norm", "epsilon");
}

/* ---- RMS norm ---- */

TEST_EACH(rms_norm_divides_by_the_root_mean_square, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 2), 1, -7, 3, 3);
    expect_values(tpn_rms_norm(tpn_select(x, 0, 0), VECTOR(dtype, 2, 4), 39), 0.25, -3.5);
    expect_values(tpn_rms_norm(x, tpn_ones(ctx, dtype, TPN_SHAPE(2, 2)), 47), 0.125, -0.875, 0.375, 0.375);
    expect_values(tpn_rms_norm(tpn_select(x, 0, 1), TPN_NONE, 0), 1, 1);
    expect_shape(tpn_rms_norm(tpn_zeros(ctx, dtype, TPN_SHAPE(2, 0)), TPN_NONE, 0), TPN_SHAPE(2, 0));
}

TEST_EACH(norms_take_a_float32_x_with_a_16_bit_weight, 2) {
    tpn_tensor x = tpn_variable(random_tensor(TPN_F32, TPN_SHAPE(3, 40), -2, 2));
    tpn_tensor narrow = tpn_variable(random_tensor(_i ? TPN_BF16 : TPN_F16, TPN_SHAPE(40), -2, 2));
    tpn_tensor wide = tpn_variable(tpn_cast(tpn_detach(narrow), TPN_F32)), got[2], want[2];
    tpn_tensor y = tpn_rms_norm(x, narrow, 1e-5), plain = tpn_rms_norm(x, wide, 1e-5);
    expect_same_bits(y, plain);
    tpn_vjp(y, x, 2, (tpn_tensor[]){x, narrow}, got);
    tpn_vjp(plain, x, 2, (tpn_tensor[]){x, wide}, want);
    expect_same_bits(got[0], want[0]);
    expect_same_bits(got[1], tpn_cast(want[1], tpn_dtype_of(narrow)));
    expect_same_bits(tpn_layer_norm(x, narrow, narrow, 1e-5), tpn_layer_norm(x, wide, wide, 1e-5));
}

TEST(rms_norm_neither_overflows_nor_underflows) {
    expect_values(tpn_rms_norm(F32(-3e38, 3e38), TPN_NONE, 1e-5), -1, 1);
    expect_values(tpn_rms_norm(F32(0x1p-149, 0, 0, 0), TPN_NONE, 0), 2, 0, 0, 0);
    expect_values(tpn_rms_norm(VECTOR(TPN_F16, -6e4, 6e4), TPN_NONE, 1e-5), -1, 1);
    expect_near(tpn_rms_norm(F64(1e300, 0, 0, 0), TPN_NONE, 1e-5), 1e-15, 2, 0, 0, 0);
    expect_near(tpn_rms_norm(F64(1e-300, 0, 0, 0), TPN_NONE, 0), 1e-15, 2, 0, 0, 0);
}

TEST_EACH(rms_norm_has_limits_and_spoils_only_a_row_with_a_nan, 2) {
    tpn_tensor x =
        tpn_variable(TENSOR((tpn_dtype)_i, TPN_SHAPE(3, 4), 0, 0, 0, 0, -INF, 0, 0, 0, NaN, 1, 2, 3));
    tpn_tensor y = tpn_rms_norm(x, TPN_NONE, 0), loss = tpn_sum(tpn_slice(y, 0, 0, 2, 1), TPN_ALL);
    expect_values(y, 0, 0, 0, 0, -2, 0, 0, 0, NaN, NaN, NaN, NaN);
    expect_values(tpn_derivative(loss, x), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    tpn_backward(loss);
    expect_values(tpn_grad(x), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

TEST(rms_norm_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_refused(tpn_rms_norm(x, F32(1, 2), 0), TPN_ERROR_SHAPE, "rms_norm", "[2]", "[2,3]");
    expect_refused(tpn_rms_norm(x, F64(1, 2, 3), 0), TPN_ERROR_DTYPE, "rms_norm", "float64");
    expect_refused(tpn_rms_norm(I64(1), TPN_NONE, 0), TPN_ERROR_DTYPE, "rms_norm", "int64");
    expect_refused(tpn_rms_norm(x, TPN_NONE, NaN), TPN_ERROR_ARGUMENT, "rms_norm", "epsilon");
}

/* ---- ELU, inverse trigonometry, sinc and steps ---- */

static tpn_tensor nth_derivative(tpn_tensor (*f)(tpn_tensor), tpn_tensor at, int order) {
    tpn_tensor x = tpn_variable(at), y = f(x);
    while (order-- > 0)
        y = tpn_derivative(y, x);
    return y;
}

static tpn_tensor smooth_elu(tpn_tensor x) { return tpn_elu(x, 1); }
static tpn_tensor kinked_elu(tpn_tensor x) { return tpn_elu(x, 2); }

TEST_EACH(elu_has_its_limits_and_the_mean_slope_at_0, FLOAT_DTYPES) {
    tpn_tensor x = VECTOR((tpn_dtype)_i, -INF, 0, 1000, INF, NaN);
    expect_values(kinked_elu(x), -2, 0, 1000, INF, NaN);
    expect_values(nth_derivative(kinked_elu, x, 1), 0, 1.5, 1, 1, NaN);
    expect_values(nth_derivative(kinked_elu, x, 2), 0, 0, 0, 0, NaN);
    expect_values(nth_derivative(smooth_elu, x, 1), 0, 1, 1, 1, NaN);
    expect_values(nth_derivative(smooth_elu, x, 2), 0, 0.5, 0, 0, NaN);
    expect_values(nth_derivative(smooth_elu, x, 3), 0, 0.5, 0, 0, NaN);
    expect_values(smooth_elu(F32(-0x1p-100)), -0x1p-100);
    expect_refused(tpn_elu(x, INF), TPN_ERROR_ARGUMENT, "elu", "alpha");
    expect_refused(tpn_elu(I64(1), 1), TPN_ERROR_DTYPE, "elu", "int64");
}

#define HALF_TURN 3.14159265358979323846

TEST_EACH(arcs_have_slope_0_at_their_ends_and_nan_beyond, 2) {
    tpn_tensor x = VECTOR((tpn_dtype)_i, -1, 0, 1, 1.5, NaN), far = VECTOR((tpn_dtype)_i, -INF, 0, INF);
    double rounding = epsilon_of((tpn_dtype)_i);
    expect_near(tpn_acos(x), rounding, HALF_TURN, HALF_TURN / 2, 0, NaN, NaN);
    expect_near(tpn_asin(x), rounding, -HALF_TURN / 2, 0, HALF_TURN / 2, NaN, NaN);
    expect_values(nth_derivative(tpn_acos, x, 1), 0, -1, 0, NaN, NaN);
    expect_values(nth_derivative(tpn_asin, x, 2), 0, 0, 0, NaN, NaN);
    expect_near(tpn_atan(far), rounding, -HALF_TURN / 2, 0, HALF_TURN / 2);
    expect_values(nth_derivative(tpn_atan, far, 1), 0, 1, 0);
    expect_values(nth_derivative(tpn_tan, far, 1), NaN, 1, NaN);
    expect_values(tpn_log_sigmoid(VECTOR((tpn_dtype)_i, -INF, -1000, INF)), -INF, -1000, 0);
    expect_values(nth_derivative(tpn_log_sigmoid, far, 1), 1, 0.5, 0);
}

TEST_EACH(sinc_is_smooth_at_0_and_has_its_limits, 2) {
    tpn_tensor x = VECTOR((tpn_dtype)_i, 0, 0x1p-100, INF, NaN);
    double square = HALF_TURN * HALF_TURN, rounding = 8 * epsilon_of((tpn_dtype)_i);
    expect_values(tpn_sinc(x), 1, 1, 0, NaN);
    expect_values(tpn_sinc(VECTOR((tpn_dtype)_i, 1, -7, 1e30)), 0, 0, 0);
    expect_near(nth_derivative(tpn_sinc, x, 1), rounding, 0, -square / 3 * 0x1p-100, 0, NaN);
    expect_near(nth_derivative(tpn_sinc, x, 2), rounding, -square / 3, -square / 3, 0, NaN);
    expect_near(nth_derivative(tpn_sinc, x, 4), rounding, square * square / 5, square * square / 5, 0, NaN);
}

TEST_EACH(steps_have_slope_0, FLOAT_DTYPES) {
    tpn_tensor x = VECTOR((tpn_dtype)_i, -1.5, -0.5, 0, 2.5, INF, NaN);
    expect_values(tpn_sign(x), -1, -1, 0, 1, 1, NaN);
    expect_values(tpn_floor(x), -2, -1, 0, 2, INF, NaN);
    expect_values(tpn_ceil(x), -1, 0, 0, 3, INF, NaN);
    expect_values(tpn_round(x), -2, 0, 0, 2, INF, NaN);
    expect_values(nth_derivative(tpn_round, x, 1), 0, 0, 0, 0, 0, NaN);
    expect_values(tpn_sign(I64(-7, 0, 7)), -1, 0, 1);
}

TEST(comparisons_take_any_number) {
    expect_values(tpn_gt_scalar(I64(2, 3), 2.5), 0, 1);
    expect_values(tpn_le_scalar(VECTOR(TPN_U8, 0, 255), -1), 0, 0);
    expect_values(tpn_lt_scalar(I64(-1, 1), INF), 1, 1);
    expect_values(tpn_eq_scalar(F32(0.1, NaN), 0.1), 1, 0);
    expect_values(tpn_ne_scalar(F32(1, NaN), NaN), 1, 1);
    expect_values(tpn_ge_scalar(F64(1, 2, NaN), 2), 0, 1, 0);
    expect_values(tpn_eq_scalar(TPN_FROM(ctx, TPN_SHAPE(1), (int64_t[]){(1LL << 60) + 1}), 0x1p60), 0);
}
