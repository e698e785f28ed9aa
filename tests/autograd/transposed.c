/* Transposed convolution. */
#include "tests/harness.h"

typedef struct {
    int64_t batch, groups, in, out; /* the channels are a group's */
    int64_t size[2], taps[2], result[2];
    tpn_window_axis axis[2];
} spreading;

static spreading random_spreading(void) {
    spreading s = {.batch = 1 + random_below(3), .groups = 1 + random_below(3)};
    s.in = 1 + random_below(4);
    s.out = 1 + random_below(9);
    for (int i = 0; i < 2; i++) {
        tpn_window_axis *a = &s.axis[i];
        s.size[i] = 1 + random_below(6);
        s.taps[i] = 1 + random_below(5);
        a->stride = 1 + random_below(4);
        a->dilation = 1 + random_below(3);
        a->output_padding = random_below((int)(a->stride > a->dilation ? a->stride : a->dilation));
        int64_t covered = (s.size[i] - 1) * a->stride + a->dilation * (s.taps[i] - 1) + a->output_padding + 1;
        a->padding = random_below((int)(covered + 1) / 2);
        s.result[i] = covered - 2 * a->padding;
    }
    return s;
}

/* Whole numbers, so that every order of adding gives the same sums. */
static tpn_tensor small_whole(tpn_dtype dtype, tpn_shape shape) {
    return tpn_variable(tpn_round(random_tensor(dtype, shape, -3, 3)));
}

enum { X, WEIGHT, BIAS, RESULT, PARTS };

/* Adds one plane of x, spread by one plane of the weight, to one of the result, and likewise the gradients.
 * The values of the result are its gradient. */
static void add_plane(const spreading *s, const int64_t *plane, double *const *values, double *const *sums) {
    int64_t inputs = s->size[0] * s->size[1], taps = s->taps[0] * s->taps[1];
    for (int64_t term = 0; term < inputs * taps; term++) {
        int64_t input = term / taps, tap = term % taps;
        int64_t row = input / s->size[1] * s->axis[0].stride + tap / s->taps[1] * s->axis[0].dilation -
                      s->axis[0].padding;
        int64_t column = input % s->size[1] * s->axis[1].stride + tap % s->taps[1] * s->axis[1].dilation -
                         s->axis[1].padding;
        if (row < 0 || row >= s->result[0] || column < 0 || column >= s->result[1]) continue;
        int64_t x = plane[X] * inputs + input, w = plane[WEIGHT] * taps + tap;
        int64_t y = (plane[RESULT] * s->result[0] + row) * s->result[1] + column;
        sums[RESULT][y] += values[X][x] * values[WEIGHT][w];
        sums[X][x] += values[RESULT][y] * values[WEIGHT][w];
        sums[WEIGHT][w] += values[RESULT][y] * values[X][x];
    }
}

static void expect_plain_loops(const spreading *s, const tpn_tensor *t, const tpn_tensor *got,
                               bool has_bias) {
    double *values[PARTS], *sums[PARTS];
    for (int i = 0; i < PARTS; i++) {
        values[i] = values_of(t[i]);
        sums[i] = scratch(tpn_numel(t[i]), sizeof(double));
    }
    for (int64_t x = 0; x < s->batch * s->groups * s->in; x++) {
        for (int64_t out = 0; out < s->out; out++) {
            int64_t weight = x % (s->groups * s->in) * s->out + out;
            add_plane(s, (int64_t[]){[X] = x, [WEIGHT] = weight, [RESULT] = x / s->in * s->out + out}, values,
                      sums);
        }
    }
    for (int64_t y = 0; has_bias && y < tpn_numel(t[RESULT]); y++) {
        int64_t channel = y / (s->result[0] * s->result[1]) % (s->groups * s->out);
        sums[RESULT][y] += values[BIAS][channel];
        sums[BIAS][channel] += values[RESULT][y];
    }
    for (int i = 0; i < PARTS; i++)
        expect_array(got[i], sums[i], 0, 0);
}

TEST_EACH(a_transposed_convolution_and_its_gradients_equal_plain_loops, 2) {
    tpn_dtype dtype = (tpn_dtype)_i;
    for (int round = 0; round < 150; round++) {
        note("round %d", round);
        tpn_scope scope = tpn_begin(ctx);
        spreading s = random_spreading();
        tpn_tensor t[PARTS], got[PARTS];
        t[X] = small_whole(dtype, TPN_SHAPE(s.batch, s.groups * s.in, s.size[0], s.size[1]));
        t[WEIGHT] = small_whole(dtype, TPN_SHAPE(s.groups * s.in, s.out, s.taps[0], s.taps[1]));
        t[BIAS] = small_whole(dtype, TPN_SHAPE(s.groups * s.out));
        t[RESULT] = small_whole(dtype, TPN_SHAPE(s.batch, s.groups * s.out, s.result[0], s.result[1]));
        tpn_window_options options = {.groups = s.groups, .height = s.axis[0], .width = s.axis[1]};
        got[RESULT] = tpn_conv_transpose2d(t[X], t[WEIGHT], round % 2 ? t[BIAS] : TPN_NONE, &options);
        expect_shape(got[RESULT], tpn_shape_of(t[RESULT]));
        tpn_vjp(got[RESULT], t[RESULT], RESULT, t, got);
        expect_plain_loops(&s, t, got, round % 2);
        tpn_end(scope);
    }
}

TEST_EACH(an_output_that_no_tap_reaches_is_its_bias, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(1, 2), 1, NaN), weight = TENSOR(dtype, TPN_SHAPE(1, 2, 1), 2, 3);
    const tpn_window_options options = {.stride = 2, .output_padding = 1};
    tpn_tensor y = tpn_conv_transpose1d(x, weight, arranged(VECTOR(dtype, 10, 20), REVERSED), &options);
    expect_shape(y, TPN_SHAPE(2, 4));
    expect_values(y, 12, 10, NaN, 10, 23, 20, NaN, 20);
    x = tpn_slice(x, 0, 0, 0, 1);
    y = tpn_conv_transpose1d(x, tpn_slice(weight, 0, 0, 0, 1), VECTOR(dtype, 10, 20), &options);
    expect_values(y, 10, 10, 10, 10, 20, 20, 20, 20);
}

TEST(zero_is_strong_behind_a_transposed_convolution) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 2), 2, NaN));
    tpn_tensor weight = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 1, 2), 3, INF));
    tpn_tensor y = tpn_conv_transpose1d(x, weight, TPN_NONE, &(tpn_window_options){.stride = 2});
    expect_values(y, 6, INF, NaN, NaN);
    tpn_backward(tpn_select(y, 1, 0));
    expect_values(tpn_grad(x), 3, 0);
    expect_values(tpn_grad(weight), 2, 0);
}

TEST(a_transposed_convolution_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3)), weight = counting(TPN_F32, TPN_SHAPE(2, 4, 1));
    const struct {
        tpn_window_options options;
        tpn_status status;
        const char *words;
    } bad[] = {
        {{.stride = 2, .output_padding = 2}, TPN_ERROR_ARGUMENT, "output_padding 2"},
        {{.output_padding = -1}, TPN_ERROR_ARGUMENT, "output_padding -1"},
        {{.width = {.output_padding = 1}}, TPN_ERROR_ARGUMENT, "no height or width"},
        {{.stride = -1}, TPN_ERROR_ARGUMENT, "stride -1"},
        {{.padding = 2}, TPN_ERROR_SHAPE, "none of the 3 outputs"},
        {{.groups = 4}, TPN_ERROR_SHAPE, "4 groups"},
    };
    for (int i = 0; i < COUNT(bad); i++)
        expect_refused(tpn_conv_transpose1d(x, weight, TPN_NONE, &bad[i].options), bad[i].status,
                       "conv_transpose1d", bad[i].words);
    expect_refused(tpn_conv_transpose1d(x, tpn_transpose(weight, 0, 1), TPN_NONE, NULL), TPN_ERROR_SHAPE,
                   "[4,2,1]", "2 channels");
    expect_refused(tpn_conv_transpose1d(x, weight, F32(1, 2), NULL), TPN_ERROR_SHAPE, "bias is [2]", "[4]");
    expect_refused(tpn_conv_transpose1d(tpn_slice(x, 1, 0, 0, 1), weight, TPN_NONE, NULL), TPN_ERROR_SHAPE,
                   "axis of 0");
    expect_refused(tpn_conv_transpose2d(x, weight, TPN_NONE, NULL), TPN_ERROR_SHAPE, "conv_transpose2d",
                   "[channels,out,height,width]");
    expect_refused(tpn_avg_pool1d(x, 2, &(tpn_window_options){.output_padding = 1}), TPN_ERROR_ARGUMENT,
                   "avg_pool1d", "only a transposed");
}
