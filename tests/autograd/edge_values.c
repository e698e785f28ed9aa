/* The rules at zero, NaN and infinity, in the cases that a table of single ops on vectors cannot hold. */
#include "tests/harness.h"

/* The gradient of y's sum. */
static tpn_tensor slope(tpn_tensor y, tpn_tensor x) {
    tpn_tensor grad = TPN_NONE;
    tpn_vjp(y, TPN_NONE, 1, &x, &grad);
    return grad;
}

#define LEAF(dtype, ...) tpn_variable(VECTOR(dtype, __VA_ARGS__))

/* ---- Zero is strong ---- */

TEST_EACH(a_branch_not_picked_cannot_poison_a_gradient, FLOAT_DTYPES) {
    tpn_tensor x = LEAF((tpn_dtype)_i, -2, 1, 0), zero = VECTOR((tpn_dtype)_i, 0);
    expect_values(slope(tpn_where(tpn_gt(x, zero), tpn_mul(x, tpn_log(x)), zero), x), 0, 1, 0);
}

TEST_EACH(a_row_not_used_cannot_poison_a_gradient, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor w = LEAF(dtype, 1, 1), rows = TENSOR(dtype, TPN_SHAPE(2, 2), 2, 3, NaN, INF);
    expect_values(slope(tpn_select(tpn_matmul(rows, w), 0, 0), w), 2, 3);
    expect_values(slope(tpn_select(tpn_linear(w, rows, TPN_NONE), 0, 0), w), 2, 3);
    expect_values(slope(tpn_select(tpn_linear(rows, tpn_unsqueeze(w, 0), TPN_NONE), 0, 0), w), 2, 3);
    expect_values(slope(tpn_matmul(rows, w), w), NaN, INF);
}

TEST(zero_is_strong_on_either_side_but_only_backward) {
    tpn_tensor x = LEAF(TPN_F32, 1, -1), grad;
    expect_values(tpn_mul(F32(0), F32(INF)), NaN);
    expect_values(tpn_matmul(F32(0, 1), F32(INF, 1)), NaN);
    tpn_vjp(tpn_mul(x, F32(0)), F32(INF, NaN), 1, &x, &grad);
    expect_values(grad, 0, 0);
    tpn_vjp(tpn_relu(x), F32(NaN, NaN), 1, &x, &grad);
    expect_values(grad, NaN, 0);
    tpn_vjp(tpn_max(x, TPN_KEEP_ALL), F32(INF), 1, &x, &grad);
    expect_values(grad, INF, 0);
    tpn_vjp(tpn_mul_scalar(x, 0), F32(INF, NaN), 1, &x, &grad);
    expect_values(grad, 0, 0);
}

/* ---- Kinks, poles and infinite slopes ---- */

TEST_EACH(sqrt_has_slope_0_at_0, FLOAT_DTYPES) {
    tpn_tensor x = LEAF((tpn_dtype)_i, 0, -0.0, -1, 4, INF);
    expect_values(slope(tpn_sqrt(x), x), 0, 0, NaN, 0.25, 0);

    tpn_tensor origin = LEAF((tpn_dtype)_i, 0, 0), three = LEAF((tpn_dtype)_i, 3);
    expect_values(slope(tpn_sqrt(tpn_sum(tpn_mul(origin, origin), TPN_ALL)), origin), 0, 0);
    tpn_tensor square = tpn_add_scalar(tpn_sub(tpn_mul(three, three), tpn_mul_scalar(three, 6)), 9);
    expect_values(slope(tpn_sqrt(square), three), 0);
}

TEST_EACH(pow_at_zero, FLOAT_DTYPES) {
    const double powers[] = {0, 0.25, 1, 3, -1}, slopes[] = {0, 0, 1, 0, -INF};
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = LEAF(dtype, 0, 0, 0, 0, 0), y = tpn_variable(from_doubles(dtype, TPN_SHAPE(5), powers));
    expect_values(tpn_pow(x, y), 1, 0, 0, 0, INF);
    expect_array(slope(tpn_pow(x, y), x), slopes, 0, 0);
    expect_values(tpn_slice(slope(tpn_pow(x, y), y), 0, 0, 4, 1), 0, 0, 0, 0);
    for (int i = 0; i < COUNT(powers); i++)
        expect_values(tpn_select(slope(tpn_pow_scalar(x, powers[i]), x), 0, 0), slopes[i]);
}

TEST_EACH(poles_keep_their_infinity_and_outside_the_domain_is_nan, FLOAT_DTYPES) {
    tpn_tensor x = LEAF((tpn_dtype)_i, 0, -0.0, -1, -2);
    expect_values(slope(tpn_log(x), x), INF, INF, NaN, NaN);
    expect_values(slope(tpn_log1p(x), x), 1, 1, INF, NaN);
    expect_values(slope(tpn_pow_scalar(x, 0.5), x), 0, 0, NaN, NaN);
    expect_values(slope(tpn_div(VECTOR((tpn_dtype)_i, 1), x), x), -INF, -INF, -1, -0.25);
}

TEST(slopes_keep_their_digits_where_the_value_saturates) {
    tpn_tensor x = LEAF(TPN_F32, -20, 20);
    expect_near(slope(tpn_tanh(x), x), 1e-6, 4 * exp(-40), 4 * exp(-40));
    expect_near(slope(tpn_sigmoid(x), x), 1e-6, exp(-20), exp(-20));
    expect_near(slope(tpn_expm1(x), x), 1e-6, exp(-20), exp(20));
}

TEST_EACH(atan2_at_the_origin_and_the_ends_of_the_range, 2) {
    double huge = _i ? 0x1p1000 : 0x1p100;
    tpn_tensor y = LEAF((tpn_dtype)_i, 0, huge, 1 / huge, 1, INF),
               x = LEAF((tpn_dtype)_i, 0, huge, 1 / huge, INF, 1);
    expect_near(slope(tpn_atan2(y, x), y), 1e-6, 0, 0.5 / huge, 0.5 * huge, 0, 0);
    expect_near(slope(tpn_atan2(y, x), x), 1e-6, 0, -0.5 / huge, -0.5 * huge, 0, 0);
}

TEST_EACH(minus_zero_orders_below_plus_zero_but_ties_for_the_gradient, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor a = LEAF(dtype, -0.0, 0), b = LEAF(dtype, 0, -0.0);
    expect_same_bits(tpn_maximum(a, b), VECTOR(dtype, 0, 0));
    expect_same_bits(tpn_minimum(a, b), VECTOR(dtype, -0.0, -0.0));
    expect_values(slope(tpn_maximum(a, b), a), 0.5, 0.5);
    for (int i = 0; i < 2; i++) {
        tpn_tensor x = i ? a : b;
        expect_same_bits(tpn_max(x, TPN_KEEP_ALL), VECTOR(dtype, 0));
        expect_same_bits(tpn_min(x, TPN_KEEP_ALL), VECTOR(dtype, -0.0));
        expect_values(slope(tpn_max(x, TPN_ALL), x), 0.5, 0.5);
    }
}

/* ---- NaN wins ---- */

TEST_EACH(nan_wins_min_and_max_in_its_own_line_alone, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    double values[25];
    for (int i = 0; i < 25; i++)
        values[i] = i == 12 ? NaN : i;
    tpn_tensor x = from_doubles(dtype, TPN_SHAPE(5, 5), values);

    expect_values(tpn_max(x, TPN_ALL), NaN);
    expect_values(tpn_min(x, TPN_ALL), NaN);
    expect_values(tpn_max(x, TPN_AXES(0)), 20, 21, NaN, 23, 24);
    expect_values(tpn_max(x, TPN_AXES(1)), 4, 9, NaN, 19, 24);
    expect_values(tpn_min(x, TPN_AXES(0)), 0, 1, NaN, 3, 4);
    expect_values(tpn_min(x, TPN_AXES(1)), 0, 5, NaN, 15, 20);
    for (int axis = 0; axis < 2; axis++) {
        tpn_indexed max = tpn_max_indexed(x, axis), min = tpn_min_indexed(x, axis);
        expect_values(max.indices, 4, 4, 2, 4, 4);
        expect_values(min.indices, 0, 0, 2, 0, 0);
        expect_same_bits(max.values, tpn_max(x, TPN_AXES(axis)));
        expect_same_bits(min.values, tpn_min(x, TPN_AXES(axis)));
    }
}

TEST(an_index_names_the_first_nan) {
    expect_values(tpn_max_indexed(F32(7, NaN, 9, NaN), 0).indices, 1);
    expect_values(tpn_min_indexed(F32(7, -NaN, 9, NaN), 0).indices, 1);
    expect_values(tpn_max_indexed(tpn_full(ctx, TPN_F32, TPN_SHAPE(40), -INF), 0).indices, 0);
}

TEST(a_nan_anywhere_in_a_long_slice_is_found) {
    enum { LENGTH = 2100 };
    const int places[] = {0, 15, 31, 32, 1023, 1024, 2047, LENGTH - 1};
    const double powers[] = {0, 1, 2, 3, INF, -2, -INF};
    for (int i = 0; i < COUNT(places); i++) {
        note("at %d", places[i]);
        tpn_tensor x = tpn_full(ctx, TPN_F32, TPN_SHAPE(LENGTH), i % 2 ? INF : 0);
        tpn_copy(tpn_slice(x, 0, places[i], places[i] + 1, 1), F32(i % 3 ? NaN : -NaN));
        expect_values(tpn_max(x, TPN_ALL), NaN);
        expect_values(tpn_min_indexed(x, 0).indices, places[i]);
        expect_values(tpn_logsumexp(x, TPN_ALL), NaN);
        for (int p = 0; p < COUNT(powers); p++)
            expect_values(tpn_norm(x, powers[p], TPN_ALL), NaN);
    }
}

/* ---- Absent terms and empty reductions ---- */

TEST_EACH(an_empty_reduction_gives_its_identity, FLOAT_DTYPES) {
    const double powers[] = {2, INF, -2, -INF, 0, 1, 0.5}, norms[] = {0, 0, INF, INF, 0, 0, 0};
    tpn_tensor x = tpn_variable(tpn_zeros(ctx, (tpn_dtype)_i, TPN_SHAPE(2, 0)));
    expect_values(tpn_sum(x, TPN_AXES(1)), 0, 0);
    expect_values(tpn_mean(x, TPN_AXES(1)), NaN, NaN);
    expect_values(tpn_max(x, TPN_AXES(1)), -INF, -INF);
    expect_values(tpn_min(x, TPN_ALL), INF);
    expect_values(tpn_logsumexp(x, TPN_ALL), -INF);
    for (int i = 0; i < COUNT(powers); i++) {
        expect_values(tpn_norm(x, powers[i], TPN_ALL), norms[i]);
        expect_shape(slope(tpn_norm(x, powers[i], TPN_ALL), x), TPN_SHAPE(2, 0));
    }
    expect_shape(tpn_max(x, TPN_AXES(0)), TPN_SHAPE(0));
    expect_shape(tpn_max_indexed(x, 0).indices, TPN_SHAPE(0));
    for (int axis = 0; axis < 2; axis++) {
        expect_shape(slope(tpn_softmax(x, axis), x), TPN_SHAPE(2, 0));
        expect_shape(slope(tpn_renorm(x, 2, axis, 1), x), TPN_SHAPE(2, 0));
        expect_shape(slope(tpn_max(x, TPN_AXES(axis)), x), TPN_SHAPE(2, 0));
    }
    expect(!tpn_valid(tpn_max_indexed(x, 1).indices));
    expect(tpn_error(ctx) != TPN_OK && strstr(tpn_error_message(ctx), "max_indexed") != NULL);
    tpn_clear_error(ctx);
}

TEST(the_extremes_of_no_integers) {
    const double lowest[] = {-0x1p63, INT32_MIN, 0, 0}, highest[] = {0x1p63, INT32_MAX, 255, 1};
    for (int i = 0; i < 4; i++) {
        tpn_tensor none = tpn_zeros(ctx, (tpn_dtype)(FLOAT_DTYPES + i), TPN_SHAPE(0));
        expect_values(tpn_max(none, TPN_ALL), lowest[i]);
        expect_values(tpn_min(none, TPN_ALL), highest[i]);
    }
}

TEST_EACH(log_softmax_at_infinite_logits, 2) {
    tpn_dtype dtype = (tpn_dtype)_i;
    expect_near(tpn_log_softmax(VECTOR(dtype, INF, INF, 2), 0), 1e-7, -log(2), -log(2), -INF);
    expect_values(tpn_log_softmax(VECTOR(dtype, -INF, 5), 0), -INF, 0);
    expect_values(tpn_log_softmax(VECTOR(dtype, -INF, -INF), 0), -INF, -INF);
    expect_values(tpn_log_softmax(VECTOR(dtype, NaN, 1), 0), NaN, NaN);
    expect_near(tpn_log_softmax(VECTOR(dtype, 1e30, 1e30), 0), 1e-7, -log(2), -log(2));
}

/* ---- Nothing overflows or cancels on the way ---- */

TEST(an_answer_that_fits_is_found) {
    expect_same_bits(tpn_mean(F32(2e38, 2e38), TPN_KEEP_ALL), F32(2e38));
    expect_values(tpn_norm(VECTOR(TPN_F16, 3000, 4000), 2, TPN_ALL), 5000);
    expect_values(tpn_norm(VECTOR(TPN_F16, 0x3p-24, 0x4p-24), 2, TPN_ALL), 0x5p-24);
    expect_near(tpn_norm(F64(0x3p-1074, 0x4p-1074), 2, TPN_ALL), 1e-15, 0x5p-1074);
    expect_near(tpn_norm(F32(2, 2), 1000, TPN_ALL), 1e-7, 2 * pow(2, 0.001));
    expect_near(tpn_logsumexp(F32(0, -50), TPN_ALL), 1e-6, exp(-50));
    expect_near(tpn_logsumexp(F64(0, -50), TPN_ALL), 1e-14, exp(-50));
}

/* The norm itself is past the dtype's range here, but what is made from it is not. */
TEST_EACH(a_norm_that_overflows_still_has_a_direction, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    double unit = (double[]){0x1.cp125, 0x1.cp1021, 0x1.cp13, 0x1.cp125}[_i],
           tolerance = 4 * epsilon_of(dtype);
    tpn_tensor x = LEAF(dtype, 3 * unit, -4 * unit);
    expect_values(tpn_norm(x, 2, TPN_ALL), INF);
    expect_near(slope(tpn_norm(x, 2, TPN_ALL), x), tolerance, 0.6, -0.8);
    expect_near(tpn_renorm(tpn_unsqueeze(x, 0), 2, 0, 1), tolerance, 0.6, -0.8);
}

TEST(renorm_has_no_hidden_epsilon) {
    tpn_tensor huge = TENSOR(TPN_F32, TPN_SHAPE(1, 2), 6e21, 8e21),
               tiny = TENSOR(TPN_F32, TPN_SHAPE(1, 2), 3e-7, 4e-7);
    expect_near(tpn_renorm(huge, 2, 0, 1), 1e-7, 0.6, 0.8);
    expect_same_bits(tpn_renorm(tiny, 2, 0, 1e-6), tiny);
    expect_near(tpn_renorm(tiny, 2, 0, 1e-7), 2e-7, 0.6e-7, 0.8e-7);
}

/* ---- lerp ---- */

static tpn_tensor of_any_size(tpn_dtype dtype, int64_t count) {
    int range = (int[]){120, 1000, 14, 120}[dtype];
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = ldexp(random_between(-2, 2), i % 2 ? 6 : random_below(2 * range) - range);
    return from_doubles(dtype, TPN_SHAPE(count, 1), values);
}

TEST_EACH(lerp_is_exact_at_both_ends_and_between_equals, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor a = of_any_size(dtype, 500), b = of_any_size(dtype, 500);
    expect_equal(tpn_lerp_scalar(a, b, 0), a);
    expect_equal(tpn_lerp_scalar(a, b, 1), b);
    expect_equal(tpn_lerp(a, b, VECTOR(dtype, 0, 1)), tpn_concat(2, (tpn_tensor[]){a, b}, 1));
    expect_equal(tpn_lerp(a, a, random_tensor(dtype, TPN_SHAPE(500, 1), -2, 3)), a);
}

TEST_EACH(lerp_is_monotone, FLOAT_DTYPES) {
    enum { PAIRS = 400, AROUND = 9, WEIGHTS = 5 * AROUND };
    tpn_dtype dtype = (tpn_dtype)_i;
    double weights[WEIGHTS]; /* neighbouring floats around 0, 1/4, 1/2, 3/4 and 1 */
    for (int i = 0; i < WEIGHTS; i++) {
        int quarters = i / AROUND, steps = i % AROUND - AROUND / 2;
        weights[i] = quarters / 4.0 + steps * epsilon_of(dtype) / (quarters == 4 ? 2 : 4);
    }
    tpn_tensor a = of_any_size(dtype, PAIRS), b = of_any_size(dtype, PAIRS);
    const double *from = values_of(a), *to = values_of(b);
    const double *y = values_of(tpn_lerp(a, b, from_doubles(dtype, TPN_SHAPE(WEIGHTS), weights)));
    for (int pair = 0; pair < PAIRS; pair++, y += WEIGHTS)
        for (int i = 1; i < WEIGHTS; i++)
            expect_that(to[pair] > from[pair] ? y[i] >= y[i - 1] : y[i] <= y[i - 1],
                        "lerp(%a, %a) turns back at %a", from[pair], to[pair], weights[i]);

    const double *across = values_of(tpn_lerp(F32(67.416756), F32(-40.068516), F32(0.49999997, 0.5)));
    expect(across[1] <= across[0]);
}

/* ---- Nothing cancels or overflows on the way ---- */

/* Holds the fused gradient and the recorded one. */
static void expect_gradient(tpn_tensor y, tpn_tensor seed, tpn_tensor x, double relative,
                            const double *want) {
    tpn_tensor grad = TPN_NONE;
    tpn_vjp(y, seed, 1, &x, &grad);
    expect_array(grad, want, relative, 0);
    expect_array(tpn_derivative(tpn_mul(y, seed), x), want, relative, 0);
}

TEST_EACH(the_winner_of_a_softmax_keeps_its_small_gradient, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    double gap = dtype == TPN_F16 ? 9 : 40, small = exp(-gap) / (1 + exp(-gap)), both = small * (1 - small);
    double tolerance = 8 * epsilon_of(dtype);
    tpn_tensor x = LEAF(dtype, gap, 0), first = VECTOR(dtype, 1, 0);
    expect_gradient(tpn_softmax(x, 0), first, x, tolerance, (double[]){both, -both});
    expect_gradient(tpn_log_softmax(x, 0), first, x, tolerance, (double[]){small, -small});
    expect_gradient(tpn_cross_entropy(x, tpn_scalar(ctx, TPN_I64, 0)), tpn_scalar(ctx, dtype, 1), x,
                    tolerance, (double[]){-small, small});
    expect_near(tpn_hessian(tpn_logsumexp(x, TPN_ALL), x), tolerance, both, -both, -both, both);
}

TEST(softmax_gradients_take_large_seeds) {
    tpn_tensor x = LEAF(TPN_F32, 0, 0);
    expect_gradient(tpn_softmax(x, 0), F32(0x1p23 + 1, 0x1p23), x, 0, (double[]){0.25, -0.25});
    expect_gradient(tpn_softmax(x, 0), F32(0x1p127, -0x1p127), x, 0, (double[]){0x1p126, -0x1p126});
    expect_gradient(tpn_log_softmax(x, 0), F32(0x1p127, 0x1p127), x, 0, (double[]){0, 0});
}

TEST(logsumexp_of_log_probabilities_is_right_near_zero) {
    double a = (float)log(0.3), b = (float)log(0.7);
    expect_near(tpn_logsumexp(F32(a, b), TPN_ALL), 1e-5, log(exp(a) + exp(b)));
}

TEST(a_product_does_not_overflow_on_the_way) {
    expect_values(tpn_prod(counting(TPN_F32, TPN_SHAPE(400)), TPN_ALL), 0);
    tpn_tensor halves[] = {tpn_full(ctx, TPN_F32, TPN_SHAPE(64), 0x1p100),
                           tpn_full(ctx, TPN_F32, TPN_SHAPE(64), 0x1p-100)};
    tpn_tensor x = tpn_variable(tpn_concat(2, halves, 0)), y = tpn_prod(x, TPN_ALL);
    expect_values(y, 1);
    expect_equal(slope(y, x), tpn_pow_scalar(x, -1));
    x = LEAF(TPN_F64, 0x1p700, -0x1p700, 0x1p-700);
    expect_values(y = tpn_prod(x, TPN_ALL), -0x1p700);
    expect_values(slope(y, x), -1, 1, -INF);
    expect_values(tpn_prod(F64(1e200, 1e200, 0), TPN_ALL), 0);
    x = LEAF(TPN_F64, 0x1p-700, 0x1p-700);
    expect_values(slope(tpn_prod(x, TPN_ALL), x), 0x1p-700, 0x1p-700);
}

TEST(a_loss_fits_where_one_of_its_terms_does_not) {
    expect_near(tpn_huber(F32(3e19, 0, 0, 0), F32(0, 0, 0, 0), 1e30), 1e-6, 9e38 / 8);
    expect_near(tpn_cross_entropy_smoothed(F32(3e38, -3e38), tpn_scalar(ctx, TPN_I64, 0), 0.1), 1e-6, 3e37);
}

TEST_EACH(an_infinite_bound_is_no_bound, FLOAT_DTYPES) {
    tpn_tensor x = LEAF((tpn_dtype)_i, -INF, 0, INF);
    expect_values(slope(tpn_clamp(x, 0, INF), x), 0, 0.5, 1);
    expect_values(slope(tpn_clamp(x, -INF, INF), x), 1, 1, 1);
    expect_values(slope(tpn_clamp(x, INF, INF), x), 0, 0, 0);
}

TEST_EACH(slopes_outside_the_domain_are_nan_however_the_exponent_rounds, 2) {
    tpn_tensor x = LEAF((tpn_dtype)_i, -2), y = tpn_pow_scalar(x, 1e-20);
    expect_values(slope(y, x), NaN);
    expect_values(tpn_hessian(y, x), NaN);
    x = LEAF((tpn_dtype)_i, -1);
    expect_values(slope(tpn_pow_scalar(x, 0x1p70), x), -0x1p70);
    x = LEAF((tpn_dtype)_i, -INF);
    expect_values(tpn_hessian(tpn_sqrt(x), x), NaN);
}

TEST_EACH(a_nan_of_either_sign_fills_a_normalized_gradient, 2) {
    tpn_tensor x = LEAF(TPN_F32, _i ? NaN : -NaN, 1, 1);
    expect_gradient(tpn_normalize(x, 2, TPN_ALL), F32(1, -1, 0), x, 0, (double[]){NaN, NaN, NaN});
}

TEST(infinity_outweighs_any_float64_in_a_layer_norm) {
    tpn_tensor x = LEAF(TPN_F64, INF, 1e300, 0), y = tpn_layer_norm(x, TPN_NONE, TPN_NONE, 1e-5);
    expect_near(y, 1e-14, sqrt(2), -sqrt(0.5), -sqrt(0.5));
    expect_gradient(y, F64(1, 2, 4), x, 0, (double[]){0, 0, 0});
    expect_values(slope(tpn_var(x, TPN_ALL, 1), x), INF, -INF, -INF);
}

TEST(numbers_round_to_float32_before_they_are_used) {
    tpn_tensor point = TENSOR(TPN_F32, TPN_SHAPE(1, 1), 0.1), origin = TENSOR(TPN_F32, TPN_SHAPE(1, 1), 0);
    expect_values(tpn_radius(point, origin, 0.1, 1, NULL).counts, 1);
    expect_refused(tpn_leaky_relu(point, 1e39), TPN_ERROR_ARGUMENT, "leaky_relu", "finite");
}

TEST(a_norm_too_large_for_any_double_scales_to_zero) {
    expect_values(tpn_renorm(TENSOR(TPN_F64, TPN_SHAPE(1, 2), 3, 4), 1e-4, 0, 1e30), 0, 0);
}

TEST(a_recorded_rescaling_gradient_has_the_range_of_the_fused_one) {
    tpn_tensor x = LEAF(TPN_F64, 3e-310, 4e-310);
    expect_gradient(tpn_normalize(x, 2, TPN_ALL), F64(1e-10, 0), x, 1e-12, (double[]){1.28e299, -0.96e299});
}
