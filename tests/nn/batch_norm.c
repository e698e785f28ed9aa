#include "tests/harness.h"

static tpn_batch_norm_state new_state(tpn_dtype dtype, int64_t channels) {
    return tpn_batch_norm_layer(tpn_params_new(ctx), "", channels, &(tpn_layer_options){.dtype = dtype});
}

static const tpn_batch_norm_options exact = {.momentum = 0.5, .epsilon = 1e-300};

TEST_EACH(training_uses_the_batch_and_moves_the_running_statistics, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_batch_norm_state s = new_state(dtype, 2);
    tpn_copy(s.weight, VECTOR(dtype, 1, 3));
    tpn_copy(s.bias, VECTOR(dtype, 0, 10));
    /* The channels hold 1, 3, 3, 1 and 0, 0, 12, 12. */
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 2, 2), 1, 3, 0, 0, 3, 1, 12, 12);
    for (arrangement how = 0; how < 2; how++) {
        expect_near(tpn_batch_norm(arranged(x, how), s, true, &exact), epsilon_of(dtype), -1, 1, 7, 7, 1, -1,
                    13, 13);
        expect_values(s.num_batches_tracked, (int)how + 1.0);
    }
    expect_values(s.running_mean, 1.5, 4.5);
    expect_near(s.running_var, epsilon_of(dtype), 1.25, 36.25);
}

TEST(the_defaults_are_pytorchs) {
    tpn_batch_norm_state s = new_state(TPN_F64, 1);
    tpn_tensor x = TENSOR(TPN_F64, TPN_SHAPE(2, 1), 1, 3);
    expect_near(tpn_batch_norm(x, s, true, NULL), 1e-14, -1 / sqrt(1 + 1e-5), 1 / sqrt(1 + 1e-5));
    expect_near(tpn_batch_norm(x, s, false, NULL), 1e-14, 0.8 / sqrt(1.1 + 1e-5), 2.8 / sqrt(1.1 + 1e-5));
}

TEST(evaluation_uses_the_running_statistics_and_leaves_them) {
    tpn_batch_norm_state s = {.running_mean = F32(1, -2), .running_var = F32(4, 0.25)};
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 2, 1, 2), 3, 5, NaN, 0));
    tpn_tensor y = tpn_batch_norm(x, s, false, &exact);
    expect_values(y, 1, 2, NaN, 4);
    expect_values(s.running_mean, 1, -2);
    expect_values(s.running_var, 4, 0.25);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 0.5, 0.5, 2, 2);
}

TEST(nothing_overflows_on_the_way) {
    tpn_batch_norm_state s = new_state(TPN_F32, 2);
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(2, 2), -2e19, 3e38, 2e19, 3e38);
    expect_near(tpn_batch_norm(x, s, true, NULL), 1e-6, -1, 0, 1, 0);
    expect_near(s.running_mean, 1e-6, 0, 3e37);
    expect_near(s.running_var, 1e-6, 8e37, 0.9);

    s = (tpn_batch_norm_state){.running_mean = F32(-3e38), .running_var = F32(1e38)};
    expect_near(tpn_batch_norm(TENSOR(TPN_F32, TPN_SHAPE(1, 1), 3e38), s, false, NULL), 1e-6, 6e19);
}

TEST(a_nan_stays_in_its_channel) {
    tpn_batch_norm_state s = new_state(TPN_F32, 2);
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(2, 2), NaN, 1, 0, 3));
    tpn_tensor y = tpn_batch_norm(x, s, true, &exact);
    expect_values(y, NaN, -1, NaN, 1);
    expect_values(s.running_mean, 0, 1);
    tpn_backward(tpn_select(tpn_select(y, 1, 1), 0, 1));
    expect_values(tpn_select(tpn_grad(x), 1, 0), 0, 0);
    expect_values(tpn_grad(s.weight), 0, 1);
}

TEST(a_layer_may_be_applied_again_before_backward) {
    tpn_batch_norm_state s = new_state(TPN_F32, 1);
    tpn_tensor y = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(3, 1), 1, 2, 4));
    for (int i = 0; i < 3; i++)
        y = tpn_batch_norm(y, s, i > 0, NULL);
    expect(tpn_backward(tpn_sum(y, TPN_ALL)) == TPN_OK);
    expect(!tpn_is_tracked(s.running_mean));
}

TEST(batch_norm_refuses_bad_arguments_and_keeps_its_state) {
    tpn_batch_norm_state s = new_state(TPN_F32, 2), other = s;
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 2));
    expect_refused(tpn_batch_norm(F32(1, 2), s, true, NULL), TPN_ERROR_SHAPE, "batch_norm", "[2]");
    expect_refused(tpn_batch_norm(tpn_slice(x, 0, 0, 1, 1), s, true, NULL), TPN_ERROR_SHAPE, "batch_norm",
                   "two values", "[1,2]");
    expect_refused(tpn_batch_norm(counting(TPN_F32, TPN_SHAPE(2, 3)), s, false, NULL), TPN_ERROR_SHAPE,
                   "batch_norm", "running_mean", "3 channels");
    expect_refused(tpn_batch_norm(tpn_cast(x, TPN_F64), s, true, NULL), TPN_ERROR_DTYPE, "batch_norm",
                   "float64");
    expect_refused(tpn_batch_norm(x, s, true, &(tpn_batch_norm_options){.momentum = 2}), TPN_ERROR_ARGUMENT,
                   "batch_norm", "momentum");
    expect_refused(tpn_batch_norm(x, s, false, &(tpn_batch_norm_options){.epsilon = NaN}), TPN_ERROR_ARGUMENT,
                   "batch_norm", "epsilon");
    other.bias = F32(1);
    expect_refused(tpn_batch_norm(x, other, true, NULL), TPN_ERROR_SHAPE, "batch_norm", "bias");
    expect_refused(tpn_batch_norm(x, (tpn_batch_norm_state){0}, true, NULL), TPN_ERROR_HANDLE, "batch_norm");
    expect_values(s.running_mean, 0, 0);
    expect_values(s.num_batches_tracked, 0);
}
