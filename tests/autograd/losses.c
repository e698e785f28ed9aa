/* Mean squared error and cross entropy. */
#include "tests/harness.h"

TEST_EACH(mse_is_the_mean_squared_difference, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    expect_same_bits(tpn_mse(VECTOR(dtype, 1, 2, 3, 4), VECTOR(dtype, 1, 0, 6, 3)),
                     tpn_scalar(ctx, dtype, 3.5));
    expect_values(tpn_mse(VECTOR(dtype, 256, 0, 0, 0), VECTOR(dtype, 0, 0, 0, 0)), 16384);
    tpn_tensor none = tpn_zeros(ctx, dtype, TPN_SHAPE(0));
    expect_values(tpn_mse(none, none), NaN);
}

static void expect_cross_entropy(tpn_tensor logits, tpn_tensor labels) {
    int64_t classes = tpn_dim(logits, -1), rows = tpn_numel(labels);
    const double *x = values_of(logits), *label = values_of(labels);
    double *slopes = scratch(rows * classes, sizeof *slopes), loss = 0, counted = 0;
    for (int64_t row = 0; row < rows; row++)
        counted += label[row] != TPN_IGNORE_LABEL;
    for (int64_t row = 0; row < rows; row++) {
        if (label[row] == TPN_IGNORE_LABEL) continue;
        const double *line = x + row * classes;
        double sum = 0;
        for (int64_t c = 0; c < classes; c++)
            sum += exp(line[c]);
        for (int64_t c = 0; c < classes; c++)
            slopes[row * classes + c] = (exp(line[c]) / sum - ((double)c == label[row])) / counted;
        loss += (log(sum) - line[(int64_t)label[row]]) / counted;
    }

    tpn_dtype dtype = tpn_dtype_of(logits);
    double tolerance = dtype == TPN_F64 ? 1e-13 : 2 * epsilon_of(dtype);
    tpn_tensor leaf = tpn_variable(logits), got = tpn_cross_entropy(leaf, labels);
    expect_shape(got, TPN_SCALAR);
    expect_near(got, tolerance, loss);
    tpn_backward(got);
    expect_array(tpn_grad(leaf), slopes, tolerance, dtype == TPN_F16 ? 0x1p-24 : 0);
}

TEST_EACH(cross_entropy_and_its_gradient, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    expect_cross_entropy(VECTOR(dtype, 1, -2, 0.5), tpn_scalar(ctx, TPN_I64, 2));
    expect_cross_entropy(random_tensor(dtype, TPN_SHAPE(1500, 10), -1, 1),
                         random_tensor(TPN_U8, TPN_SHAPE(1500), 0, 10));
    expect_cross_entropy(random_tensor(dtype, TPN_SHAPE(2, 1500), -1, 1), I64(1499, 0));
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        tpn_tensor labels = TENSOR(TPN_I32, TPN_SHAPE(2, 3), 0, TPN_IGNORE_LABEL, 3, 3, 1, TPN_IGNORE_LABEL);
        expect_cross_entropy(arranged(random_tensor(dtype, TPN_SHAPE(2, 3, 4), -1, 1), how),
                             arranged(labels, how));
    }
}

TEST(cross_entropy_at_extreme_logits) {
    tpn_tensor first = tpn_scalar(ctx, TPN_I64, 0);
    expect_values(tpn_cross_entropy(F32(-1000, 1000), first), 2000);
    expect_near(tpn_cross_entropy(F32(1e30, 1e30), first), 1e-7, log(2));
    expect_near(tpn_cross_entropy(F32(INF, INF, 0), first), 1e-7, log(2));
    expect_near(tpn_cross_entropy(F32(50, 0), first), 1e-6, exp(-50));
    expect_values(tpn_cross_entropy(F32(-INF, 0), first), INF);
    expect_values(tpn_cross_entropy(F32(1, NaN), first), NaN);

    tpn_tensor masked = tpn_variable(F32(3, -INF)), loss = tpn_cross_entropy(masked, first);
    tpn_backward(loss);
    expect_values(loss, 0);
    expect_values(tpn_grad(masked), 0, 0);
}

TEST(an_ignored_row_adds_nothing_whatever_it_holds) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(2, 2), NaN, INF, 1, 1));
    tpn_tensor loss = tpn_cross_entropy(x, I64(TPN_IGNORE_LABEL, 1));
    tpn_backward(loss);
    expect_near(loss, 1e-7, log(2));
    expect_values(tpn_grad(x), 0, 0, 0.5, -0.5);
}

TEST(with_every_row_ignored_the_mean_is_empty) {
    tpn_tensor x = tpn_variable(counting(TPN_F32, TPN_SHAPE(1, 2)));
    tpn_tensor loss = tpn_cross_entropy(x, I64(TPN_IGNORE_LABEL));
    tpn_backward(loss);
    expect_values(loss, NaN);
    expect_values(tpn_grad(x), 0, 0);
    expect_values(
        tpn_cross_entropy(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 3)), tpn_zeros(ctx, TPN_I64, TPN_SHAPE(0))),
        NaN);
}

TEST(losses_refuse_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_refused(tpn_mse(x, F32(1, 2, 3)), TPN_ERROR_SHAPE, "mse", "[2,3]", "[3]");
    expect_refused(tpn_mse(I64(1), I64(1)), TPN_ERROR_DTYPE, "mse", "int64");
    expect_refused(tpn_cross_entropy(x, I64(0, 1, 2)), TPN_ERROR_SHAPE, "cross_entropy", "[2,3]", "[3]");
    expect_refused(tpn_cross_entropy(x, I64(0)), TPN_ERROR_SHAPE, "cross_entropy");
    expect_refused(tpn_cross_entropy(tpn_scalar(ctx, TPN_F32, 1), tpn_scalar(ctx, TPN_I64, 0)),
                   TPN_ERROR_SHAPE, "cross_entropy");
    expect_refused(tpn_cross_entropy(x, F32(0, 1)), TPN_ERROR_DTYPE, "cross_entropy", "float32");
    expect_refused(tpn_cross_entropy(x, I64(0, 7)), TPN_ERROR_INDEX, "cross_entropy", "7");
    expect_refused(tpn_cross_entropy(x, I64(-1, 0)), TPN_ERROR_INDEX, "cross_entropy", "-1");
    expect_refused(tpn_cross_entropy(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1, 0)), I64(0)), TPN_ERROR_INDEX,
                   "cross_entropy");
}

TEST_EACH(smoothing_leaves_out_an_absent_class, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = tpn_variable(TENSOR(dtype, TPN_SHAPE(2, 3), 0, 0, -INF, -INF, -INF, -INF));
    tpn_tensor loss = tpn_cross_entropy_smoothed(x, I64(0, TPN_IGNORE_LABEL), 0.3);
    expect_near(loss, epsilon_of(dtype), log(2));
    tpn_backward(loss);
    expect_near(tpn_grad(x), 2 * epsilon_of(dtype), -0.35, 0.35, 0, 0, 0, 0);
    expect_values(tpn_cross_entropy_smoothed(x, I64(2, TPN_IGNORE_LABEL), 0.3), INF);
}

TEST_EACH(a_masked_class_is_absent_from_entropy_and_soft_targets, 2) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor masked = tpn_variable(VECTOR(dtype, 1, -INF, 2)), plain = tpn_variable(VECTOR(dtype, 1, 2)),
               kept = I64(0, 2);
    const tpn_tensor got[] = {tpn_entropy(masked),
                              tpn_cross_entropy_soft(masked, VECTOR(dtype, 0.5, 0.25, 0.25))};
    const tpn_tensor want[] = {tpn_entropy(plain), tpn_cross_entropy_soft(plain, VECTOR(dtype, 0.5, 0.25))};
    for (int i = 0; i < 2; i++) {
        expect_equal(got[i], want[i]);
        tpn_tensor gradient = tpn_derivative(got[i], masked), hessian = tpn_hessian(got[i], masked);
        expect_equal(tpn_take(gradient, 0, kept), tpn_derivative(want[i], plain));
        expect_close(tpn_take(tpn_take(hessian, 0, kept), 1, kept), tpn_hessian(want[i], plain), 1e-6, 0);
        expect_values(tpn_select(gradient, 0, 1), 0);
        expect_values(tpn_select(hessian, 0, 1), 0, 0, 0);
    }
    tpn_tensor edges =
        tpn_variable(TENSOR(dtype, TPN_SHAPE(3, 3), -INF, -INF, -INF, INF, INF, 0, 0, -1e30, -INF));
    expect_near(tpn_entropy(edges), epsilon_of(dtype), 0, log(2), 0);
    expect_values(tpn_derivative(tpn_entropy(edges), edges), 0, 0, 0, 0, 0, 0, 0, 0, 0);
    expect_values(tpn_cross_entropy_soft(VECTOR(dtype, INF, 0), VECTOR(dtype, 1, 0)), 0);
}
