/* Printing. Each text is what NumPy 2.4's str() gives for the same array. */
#include "tests/harness.h"

#define expect_text(t, want) expect_string(text_of(t), want)

static const char *text_of(tpn_tensor t) {
    enum { CAPACITY = 2000 };
    char *text = scratch(CAPACITY, 1);
    tpn_format(t, text, CAPACITY);
    expect_ok();
    return text;
}

TEST(integers_and_bools) {
    expect_text(I64(1, -20, 300), "[  1 -20 300]");
    expect_text(TENSOR(TPN_U8, TPN_SHAPE(2, 2), 0, 255, 7, 10), "[[  0 255]\n"
                                                                " [  7  10]]");
    expect_text(VECTOR(TPN_I32, -2147483648, 5), "[-2147483648           5]");
    expect_text(VECTOR(TPN_BOOL, 1, 0, 1), "[ True False  True]");
    expect_text(VECTOR(TPN_BOOL, 1, 1), "[ True  True]");
    expect_text(counting(TPN_I32, TPN_SHAPE(2, 2, 3)), "[[[ 0  1  2]\n"
                                                       "  [ 3  4  5]]\n"
                                                       "\n"
                                                       " [[ 6  7  8]\n"
                                                       "  [ 9 10 11]]]");
    expect_text(counting(TPN_I64, TPN_SHAPE(2, 1, 2, 2)), "[[[[0 1]\n"
                                                          "   [2 3]]]\n"
                                                          "\n"
                                                          "\n"
                                                          " [[[4 5]\n"
                                                          "   [6 7]]]]");
    expect_text(tpn_from(ctx, TPN_I64, TPN_SHAPE(2), (int64_t[]){INT64_MIN, INT64_MAX}),
                "[-9223372036854775808  9223372036854775807]");
}

TEST(scalars) {
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, 1), "1.0");
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, 0.1), "0.1");
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, -0.0), "-0.0");
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, 1e+20), "1e+20");
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, 1.5e-5), "1.5e-05");
    expect_text(TENSOR(TPN_F32, TPN_SCALAR, NaN), "nan");
    expect_text(TENSOR(TPN_F64, TPN_SCALAR, -INF), "-inf");
    expect_text(TENSOR(TPN_F64, TPN_SCALAR, 0.3333333333333333), "0.3333333333333333");
    expect_text(TENSOR(TPN_F64, TPN_SCALAR, 1000000000000000.0), "1000000000000000.0");
    expect_text(TENSOR(TPN_F64, TPN_SCALAR, 1e+16), "1e+16");
    expect_text(TENSOR(TPN_F64, TPN_SCALAR, 0.0001), "0.0001");
    expect_text(TENSOR(TPN_F16, TPN_SCALAR, 0.1), "0.1");
    expect_text(TENSOR(TPN_I64, TPN_SCALAR, -7), "-7");
    expect_text(TENSOR(TPN_BOOL, TPN_SCALAR, 1), "True");
    expect_text(TENSOR(TPN_BOOL, TPN_SCALAR, 0), "False");
}

TEST(empty_tensors) {
    expect_text(counting(TPN_F32, TPN_SHAPE(0)), "[]");
    expect_text(counting(TPN_I64, TPN_SHAPE(2, 0, 3)), "[]");
}

TEST(floats_line_up_on_the_point) {
    expect_text(F32(1, 2, 3), "[1. 2. 3.]");
    expect_text(F32(0.1, 0.25, -3), "[ 0.1   0.25 -3.  ]");
    expect_text(TENSOR(TPN_F32, TPN_SHAPE(2, 2), 1.5, -20, 300.125, 4), "[[  1.5   -20.   ]\n"
                                                                        " [300.125   4.   ]]");
    expect_text(F32(0, -0.0), "[ 0. -0.]");
    expect_text(F32(0.3333333333333333, 0.6666666666666666), "[0.33333334 0.6666667 ]");
    expect_text(F64(0.3333333333333333, 0.6666666666666666, 100), "[  0.33333333   0.66666667 100.        ]");
    expect_text(F64(0.30000000000000004, 0.999999999), "[0.3 1. ]");
    expect_text(VECTOR(TPN_F16, 0.1, 3.14159, 20), "[ 0.1   3.14 20.  ]");
    expect_text(F32(123456.7, 1000), "[123456.7   1000. ]");
}

TEST(special_values) {
    expect_text(F32(NaN, INF, -INF), "[ nan  inf -inf]");
    expect_text(F32(1, NaN), "[ 1. nan]");
    expect_text(F32(1.25, NaN, -INF, 100), "[  1.25    nan   -inf 100.  ]");
    expect_text(F64(1e-10, INF, NaN), "[1.e-10    inf    nan]");
}

TEST(wide_ranges_use_exponents) {
    expect_text(F32(1e-5, 1), "[1.e-05 1.e+00]");
    expect_text(F32(1, 1001), "[1.000e+00 1.001e+03]");
    expect_text(F32(1, 1000), "[   1. 1000.]");
    expect_text(F32(15000000000.0, -2250000000000.0, 0), "[ 1.50e+10 -2.25e+12  0.00e+00]");
    expect_text(F64(100000000.0), "[1.e+08]");
    expect_text(F64(99999999), "[99999999.]");
    expect_text(F64(0.0001), "[0.0001]");
    expect_text(F64(1e-300, 0.3333333333333333), "[1.00000000e-300 3.33333333e-001]");
    expect_text(F32(1e-45, 3.4028235e+38), "[1.4012985e-45 3.4028235e+38]");
}

TEST(long_rows_wrap) {
    expect_text(counting(TPN_I32, TPN_SHAPE(40)),
                "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n"
                " 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39]");
    expect_text(tpn_div_scalar(counting(TPN_F32, TPN_SHAPE(2, 12)), 7),
                "[[0.         0.14285715 0.2857143  0.42857143 0.5714286  0.71428573\n"
                "  0.85714287 1.         1.1428572  1.2857143  1.4285715  1.5714285 ]\n"
                " [1.7142857  1.8571428  2.         2.142857   2.2857144  2.4285715\n"
                "  2.5714285  2.7142856  2.857143   3.         3.142857   3.2857144 ]]");
    expect_text(counting(TPN_BOOL, TPN_SHAPE(14)),
                "[False  True  True  True  True  True  True  True  True  True  True  True\n"
                "  True  True]");
}

TEST(large_tensors_show_their_ends) {
    expect_text(counting(TPN_I64, TPN_SHAPE(1001)), "[   0    1    2 ...  998  999 1000]");
    expect_text(counting(TPN_F32, TPN_SHAPE(40, 30)),
                "[[0.000e+00 1.000e+00 2.000e+00 ... 2.700e+01 2.800e+01 2.900e+01]\n"
                " [3.000e+01 3.100e+01 3.200e+01 ... 5.700e+01 5.800e+01 5.900e+01]\n"
                " [6.000e+01 6.100e+01 6.200e+01 ... 8.700e+01 8.800e+01 8.900e+01]\n"
                " ...\n"
                " [1.110e+03 1.111e+03 1.112e+03 ... 1.137e+03 1.138e+03 1.139e+03]\n"
                " [1.140e+03 1.141e+03 1.142e+03 ... 1.167e+03 1.168e+03 1.169e+03]\n"
                " [1.170e+03 1.171e+03 1.172e+03 ... 1.197e+03 1.198e+03 1.199e+03]]");
    expect_text(counting(TPN_I32, TPN_SHAPE(2, 600)), "[[   0    1    2 ...  597  598  599]\n"
                                                      " [ 600  601  602 ... 1197 1198 1199]]");
    expect_text(tpn_div_scalar(counting(TPN_F64, TPN_SHAPE(2000)), 1000),
                "[0.000e+00 1.000e-03 2.000e-03 ... 1.997e+00 1.998e+00 1.999e+00]");
    expect_text(counting(TPN_I32, TPN_SHAPE(7, 150, 1)), "[[[   0]\n"
                                                         "  [   1]\n"
                                                         "  [   2]\n"
                                                         "  ...\n"
                                                         "  [ 147]\n"
                                                         "  [ 148]\n"
                                                         "  [ 149]]\n"
                                                         "\n"
                                                         " [[ 150]\n"
                                                         "  [ 151]\n"
                                                         "  [ 152]\n"
                                                         "  ...\n"
                                                         "  [ 297]\n"
                                                         "  [ 298]\n"
                                                         "  [ 299]]\n"
                                                         "\n"
                                                         " [[ 300]\n"
                                                         "  [ 301]\n"
                                                         "  [ 302]\n"
                                                         "  ...\n"
                                                         "  [ 447]\n"
                                                         "  [ 448]\n"
                                                         "  [ 449]]\n"
                                                         "\n"
                                                         " ...\n"
                                                         "\n"
                                                         " [[ 600]\n"
                                                         "  [ 601]\n"
                                                         "  [ 602]\n"
                                                         "  ...\n"
                                                         "  [ 747]\n"
                                                         "  [ 748]\n"
                                                         "  [ 749]]\n"
                                                         "\n"
                                                         " [[ 750]\n"
                                                         "  [ 751]\n"
                                                         "  [ 752]\n"
                                                         "  ...\n"
                                                         "  [ 897]\n"
                                                         "  [ 898]\n"
                                                         "  [ 899]]\n"
                                                         "\n"
                                                         " [[ 900]\n"
                                                         "  [ 901]\n"
                                                         "  [ 902]\n"
                                                         "  ...\n"
                                                         "  [1047]\n"
                                                         "  [1048]\n"
                                                         "  [1049]]]");
}

TEST(a_thousand_elements_print_whole) {
    char *text = scratch(5000, 1);
    tpn_format(counting(TPN_I32, TPN_SHAPE(1000)), text, 5000);
    expect(strstr(text, " 500 ") != NULL && strstr(text, "...") == NULL);
}

TEST(views_print_their_own_elements) {
    expect_text(tpn_transpose(counting(TPN_I32, TPN_SHAPE(2, 2)), 0, 1), "[[0 2]\n [1 3]]");
    expect_text(tpn_expand(F32(2), TPN_SHAPE(INT64_C(1) << 40)), "[2. 2. 2. ... 2. 2. 2.]");
}

TEST(bfloat16_prints_its_shortest_digits_too) { expect_text(VECTOR(TPN_BF16, 0.1, -2.5), "[ 0.1 -2.5]"); }

TEST(print_adds_a_newline) {
    char line[16] = "";
    FILE *file = tmpfile();
    expect(file != NULL);
    expect(tpn_print(I64(1, 2), file) == TPN_OK);
    expect(fseek(file, 0, SEEK_SET) == 0 && fread(line, 1, sizeof line - 1, file) == 6 && fclose(file) == 0);
    expect_string(line, "[1 2]\n");
    expect_refused(tpn_print(I64(1), NULL), TPN_ERROR_ARGUMENT, "print");
}

TEST(format_refuses_a_short_buffer) {
    char text[8] = "???????";
    expect_refused(tpn_format(I64(1, 2), text, 5), TPN_ERROR_ARGUMENT, "format", "5");
    expect(text[5] == '?');
    expect_refused(tpn_format(I64(1, 2), NULL, 0), TPN_ERROR_ARGUMENT, "format");
    expect(tpn_format(I64(1, 2), text, 6) == TPN_OK);
    expect_string(text, "[1 2]");
}

TEST(printing_a_vast_view_reads_only_its_corners) {
    char text[512];
    tpn_format(tpn_expand(F32(7), TPN_SHAPE(1 << 29, 1 << 29)), text, sizeof text);
    expect(strncmp(text, "[[7. 7. 7. ... 7. 7. 7.]", 24) == 0);
    expect(tpn_peak_memory(ctx) < 1 << 20);
}
