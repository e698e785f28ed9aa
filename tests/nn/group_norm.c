/* Group norm. */
#include "tests/harness.h"

TEST_EACH(group_norm_standardises_groups_and_scales_channels, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(1, 4, 2), 1, 1, 3, 3, 10, 30, 30, 10);
    tpn_tensor weight = VECTOR(dtype, 1, 2, 3, 4), bias = VECTOR(dtype, 0, 10, 20, 30);
    expect_values(tpn_group_norm(x, 2, weight, bias, 0), -1, -1, 12, 12, 17, 23, 34, 26);
    expect_values(tpn_group_norm(x, 4, TPN_NONE, TPN_NONE, 0), 0, 0, 0, 0, -1, 1, 1, -1);
    expect_values(tpn_group_norm(tpn_select(x, 2, 0), 2, TPN_NONE, bias, 0), -1, 11, 19, 31);
    expect_shape(tpn_group_norm(tpn_slice(x, 0, 0, 0, 1), 2, weight, bias, 0), TPN_SHAPE(0, 4, 2));
}

TEST(one_group_of_plain_rows_is_layer_norm) {
    tpn_tensor in[3], got[3], want[3];
    for (int i = 0; i < 3; i++)
        in[i] = tpn_variable(random_tensor(TPN_F32, i ? TPN_SHAPE(40) : TPN_SHAPE(5, 40), -2, 2));
    tpn_tensor y = tpn_group_norm(in[0], 1, in[1], in[2], 1e-5),
               plain = tpn_layer_norm(in[0], in[1], in[2], 1e-5);
    expect_same_bits(y, plain);
    tpn_vjp(y, in[0], 3, in, got);
    tpn_vjp(plain, in[0], 3, in, want);
    for (int i = 0; i < 3; i++)
        expect_same_bits(got[i], want[i]);
}

TEST(a_group_neither_overflows_nor_spoils_another) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 4), -3e38, 3e38, NaN, 1));
    tpn_tensor weight = tpn_variable(VECTOR(TPN_BF16, 1, 2, 3, 4));
    tpn_tensor y = tpn_group_norm(x, 2, weight, TPN_NONE, 1e-5);
    expect_values(y, -1, 2, NaN, NaN);
    tpn_backward(tpn_select(y, 1, 1));
    expect_values(tpn_grad(weight), 0, 1, 0, 0);
    expect_values(tpn_slice(tpn_grad(x), 1, 2, 4, 1), 0, 0);
}

TEST(group_norm_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(1, 2, 3));
    expect_refused(tpn_group_norm(x, 3, TPN_NONE, TPN_NONE, 0), TPN_ERROR_SHAPE, "group_norm", "3 groups",
                   "2 channels");
    expect_refused(tpn_group_norm(x, 0, TPN_NONE, TPN_NONE, 0), TPN_ERROR_ARGUMENT, "group_norm", "groups");
    expect_refused(tpn_group_norm(F32(1, 2), 1, TPN_NONE, TPN_NONE, 0), TPN_ERROR_SHAPE, "group_norm", "[2]");
    expect_refused(tpn_group_norm(x, 1, TPN_NONE, F32(1, 2, 3), 0), TPN_ERROR_SHAPE, "group_norm",
                   "bias is [3]");
    expect_refused(tpn_group_norm(x, 1, F64(1, 2), TPN_NONE, 0), TPN_ERROR_DTYPE, "group_norm", "float64");
    expect_refused(tpn_group_norm(x, 1, TPN_NONE, TPN_NONE, -1), TPN_ERROR_ARGUMENT, "group_norm", "epsilon");
}
