/* Interpolation and adaptive pooling. */
#include "tests/harness.h"

#define LINE(dtype, ...) tpn_unsqueeze(VECTOR(dtype, __VA_ARGS__), 0)

static const tpn_interpolate_options linear = {.mode = TPN_INTERPOLATE_LINEAR};
static const tpn_interpolate_options cornered = {.mode = TPN_INTERPOLATE_LINEAR, .align_corners = true};

TEST_EACH(nearest_takes_the_input_at_or_before_each_output, FLOAT_DTYPES) {
    tpn_tensor x = tpn_variable(LINE((tpn_dtype)_i, 1, NaN, INF));
    expect_values(tpn_interpolate1d(x, 6, NULL), 1, 1, NaN, NaN, INF, INF);
    expect_values(tpn_interpolate1d(x, 5, NULL), 1, 1, NaN, NaN, INF);
    expect_values(tpn_interpolate1d(x, 2, NULL), 1, NaN);
    expect_values(tpn_derivative(tpn_interpolate1d(x, 5, NULL), x), 2, 2, 1);
    expect(tpn_data(tpn_interpolate1d(x, 3, NULL)) != tpn_data(x));
    tpn_tensor y = tpn_interpolate2d(counting((tpn_dtype)_i, TPN_SHAPE(1, 1, 2, 2)), 4, 3, NULL);
    expect_shape(y, TPN_SHAPE(1, 1, 4, 3));
    expect_values(y, 0, 0, 1, 0, 0, 1, 2, 2, 3, 2, 2, 3);
}

TEST_EACH(linear_interpolation_places_centres_or_corners, FLOAT_DTYPES) {
    tpn_tensor x = LINE((tpn_dtype)_i, 0, 8);
    expect_values(tpn_interpolate1d(x, 4, &linear), 0, 2, 6, 8);
    expect_values(tpn_interpolate1d(x, 5, &cornered), 0, 2, 4, 6, 8);
    expect_values(tpn_interpolate1d(x, 1, &linear), 4);
    expect_values(tpn_interpolate1d(x, 1, &cornered), 0);
    expect_values(tpn_interpolate1d(LINE((tpn_dtype)_i, 7), 2, &cornered), 7, 7);
    tpn_tensor y = tpn_interpolate2d(counting((tpn_dtype)_i, TPN_SHAPE(1, 2, 2)), 3, 3, &cornered);
    expect(tpn_dtype_of(y) == (tpn_dtype)_i);
    expect_values(y, 0, 0.5, 1, 1, 1.5, 2, 2, 2.5, 3);
}

TEST(an_input_of_weight_0_is_absent) {
    tpn_tensor x = tpn_variable(LINE(TPN_F32, 1, NaN, INF, 3e38, -3e38)), slope;
    tpn_tensor y = tpn_interpolate1d(x, 9, &cornered);
    expect_values(y, 1, NaN, NaN, NaN, INF, INF, (double)3e38F, 0, (double)-3e38F);
    tpn_vjp(y, LINE(TPN_F32, INF, 0, 0, 0, 0, 0, 0, 2, 0), 1, &x, &slope);
    expect_values(slope, INF, 0, 0, 1, 1);
}

static double mean_of_bin(const double *x, int n, int m, int output) {
    int first = output * n / m, end = ((output + 1) * n + m - 1) / m;
    double sum = 0;
    for (int i = first; i < end; i++)
        sum += x[i];
    return sum / (end - first);
}

TEST(adaptive_bins_are_pytorchs_at_every_size) {
    enum { MOST = 13 };
    for (int n = 1; n <= MOST; n++) {
        for (int m = 1; m <= MOST; m++) {
            note("%d to %d", n, m);
            tpn_tensor x = random_tensor(TPN_F64, TPN_SHAPE(1, n), 1, 2);
            double want[MOST];
            for (int i = 0; i < m; i++)
                want[i] = mean_of_bin(values_of(x), n, m, i);
            expect_shape(tpn_adaptive_avg_pool1d(x, m), TPN_SHAPE(1, m));
            expect_array(tpn_adaptive_avg_pool1d(x, m), want, 1e-14, 0);
            expect_array(tpn_adaptive_avg_pool2d(tpn_unsqueeze(x, -1), m, 1), want, 1e-14, 0);
        }
    }
}

TEST(a_bin_neither_overflows_nor_sees_its_neighbours) {
    tpn_tensor x = tpn_variable(LINE(TPN_F32, 0x1p127, 0x1p127, 0, NaN, 1)), slope;
    tpn_tensor y = tpn_adaptive_avg_pool1d(x, 4);
    expect_values(y, 0x1p127, 0x1p126, NaN, NaN);
    tpn_vjp(y, LINE(TPN_F32, INF, 2, 0, 0), 1, &x, &slope);
    expect_values(slope, INF, INF, 1, 0, 0);
    expect_values(tpn_adaptive_avg_pool1d(LINE(TPN_F32, 0x1p127, 0x1p127), 1), 0x1p127);
}

TEST(an_empty_batch_can_be_resized) {
    tpn_tensor x = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 2, 3, 3));
    expect_shape(tpn_interpolate2d(x, 6, 4, NULL), TPN_SHAPE(0, 2, 6, 4));
    expect_shape(tpn_interpolate2d(x, 6, 4, &linear), TPN_SHAPE(0, 2, 6, 4));
    expect_shape(tpn_adaptive_avg_pool2d(x, 2, 1), TPN_SHAPE(0, 2, 2, 1));
}

TEST(resizing_refuses_bad_arguments) {
    tpn_tensor x = LINE(TPN_F32, 1, 2);
    expect_refused(tpn_interpolate1d(x, 0, NULL), TPN_ERROR_ARGUMENT, "interpolate1d", "size", "0");
    expect_refused(tpn_interpolate2d(x, 2, 2, NULL), TPN_ERROR_SHAPE, "interpolate2d", "[1,2]", "height");
    expect_refused(tpn_interpolate1d(LINE(TPN_I64, 1), 2, NULL), TPN_ERROR_DTYPE, "interpolate1d", "int64");
    expect_refused(tpn_interpolate1d(x, 3, &(tpn_interpolate_options){.align_corners = true}),
                   TPN_ERROR_ARGUMENT, "interpolate1d", "align_corners");
    expect_refused(tpn_interpolate1d(x, 3, &(tpn_interpolate_options){.mode = (tpn_interpolation)9}),
                   TPN_ERROR_ARGUMENT, "interpolate1d", "mode 9");
    expect_refused(tpn_adaptive_avg_pool1d(x, INT64_MAX), TPN_ERROR_ARGUMENT, "adaptive_avg_pool1d", "2^31");
    expect_refused(tpn_adaptive_avg_pool2d(tpn_unsqueeze(x, 0), 1, -1), TPN_ERROR_ARGUMENT,
                   "adaptive_avg_pool2d", "-1");
    expect_refused(tpn_adaptive_avg_pool1d(tpn_slice(x, 1, 0, 0, 1), 1), TPN_ERROR_SHAPE,
                   "adaptive_avg_pool1d", "[1,0]");
}
