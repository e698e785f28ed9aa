/* Conversions between the eight dtypes. */
#include "tests/harness.h"

enum { PATTERNS = 1 << 16 };

static tpn_tensor every_value(tpn_dtype dtype) {
    uint16_t *bits = scratch(PATTERNS, sizeof *bits);
    for (int i = 0; i < PATTERNS; i++)
        bits[i] = (uint16_t)i;
    return tpn_from(ctx, dtype, TPN_SHAPE(PATTERNS), bits);
}

TEST(the_16_bit_formats_are_the_standard_ones) {
    const uint16_t half[] = {0x3c00, 0xc000, 0x7bff, 0x0001, 0x7c00},
                   brain[] = {0x3f80, 0xc000, 0x0001, 0xff80};
    expect_values(tpn_cast(tpn_from(ctx, TPN_F16, TPN_SHAPE(5), half), TPN_F32), 1, -2, 65504, 0x1p-24, INF);
    expect_values(tpn_cast(tpn_from(ctx, TPN_BF16, TPN_SHAPE(4), brain), TPN_F32), 1, -2, 0x1p-133, -INF);
}

TEST_EACH(every_16_bit_value_converts_to_every_float, 2) {
    tpn_dtype narrow = _i ? TPN_BF16 : TPN_F16;
    tpn_tensor x = every_value(narrow);
    const double *values = values_of(x);
    for (tpn_dtype to = 0; (int)to < FLOAT_DTYPES; to++) {
        note("%s to %s", tpn_dtype_name(narrow), tpn_dtype_name(to));
        expect_same_bits(tpn_cast(x, to), from_doubles(to, TPN_SHAPE(PATTERNS), values));
        if (to == TPN_F32 || to == TPN_F64) expect_same_bits(tpn_cast(tpn_cast(x, to), narrow), x);
    }
}

/* The point halfway between each two neighbours, and the wide floats just either side of it. From float64,
 * these go wrong if they round to float32 on the way. */
TEST_EACH(narrowing_rounds_once_with_ties_to_even, 4) {
    tpn_dtype narrow = _i % 2 ? TPN_BF16 : TPN_F16, wide = _i / 2 ? TPN_F64 : TPN_F32;
    const double *grid = values_of(every_value(narrow));
    double *points = scratch(PATTERNS, 3 * sizeof *points);
    int64_t count = 0;
    for (int i = 0; i < PATTERNS; i++) {
        if (!isfinite(grid[i])) continue;
        double step = isinf(grid[i + 1]) ? grid[i] - grid[i - 1] : grid[i + 1] - grid[i];
        double tie = grid[i] + step / 2;
        points[count++] = tie;
        points[count++] = wide == TPN_F64 ? nextafter(tie, INF) : (double)nextafterf((float)tie, INFINITY);
        points[count++] = wide == TPN_F64 ? nextafter(tie, -INF) : (double)nextafterf((float)tie, -INFINITY);
    }
    tpn_shape shape = TPN_SHAPE(count);
    expect_same_bits(tpn_cast(from_doubles(wide, shape, points), narrow),
                     from_doubles(narrow, shape, points));
}

TEST(narrowing_at_the_ends_of_the_range) {
    expect_values(tpn_cast(F32(2049, 2051, 65519, 65520, 1e30, NaN), TPN_F16), 2048, 2052, 65504, INF, INF,
                  NaN);
    expect_values(tpn_cast(F32(257, 259, 0x1.fffffep127, NaN), TPN_BF16), 256, 260, INF, NaN);
    expect_same_bits(tpn_cast(F64(1e300, -1e-300, 0x1.8p-149), TPN_F32), F32(INF, -0.0, 0x1p-148));
    expect_same_bits(tpn_cast(F64(1e300, -1e-300), TPN_BF16), VECTOR(TPN_BF16, INF, -0.0));

    const uint32_t faint_nans[] = {0x7f800001, 0xffffffff};
    expect_values(tpn_cast(tpn_from(ctx, TPN_F32, TPN_SHAPE(2), faint_nans), TPN_BF16), NaN, NaN);
    expect_values(tpn_cast(tpn_from(ctx, TPN_F32, TPN_SHAPE(2), faint_nans), TPN_F16), NaN, NaN);
}

TEST(large_integers_round_once) {
    const int64_t one = 1, data[] = {(one << 60) + (one << 36) + 1, (one << 60) + (one << 52) + 1};
    tpn_tensor x = tpn_from(ctx, TPN_I64, TPN_SHAPE(2), data);
    expect_values(tpn_cast(x, TPN_F32), 0x1p60 + 0x1p37, 0x1p60 + 0x1p52);
    expect_values(tpn_cast(x, TPN_BF16), 0x1p60, 0x1p60 + 0x1p53);
    expect_values(tpn_cast(VECTOR(TPN_I32, 0x1p30 + 0x1p22 + 1), TPN_BF16), 0x1p30 + 0x1p23);
    expect_values(tpn_cast(VECTOR(TPN_I32, 0x1p30 + 1), TPN_F64), 0x1p30 + 1);
}

TEST_EACH(floats_become_integers_by_truncating_and_saturating, FLOAT_DTYPES) {
    tpn_tensor x = VECTOR((tpn_dtype)_i, 2.75, -2.75, -0.5, 512, NaN, INF, -INF, 1e30, -1e30, 0x1p63);
    const int64_t want[] = {2, -2, 0, 512, 0, INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN, INT64_MAX};
    expect_same_bits(tpn_cast(x, TPN_I64), tpn_from(ctx, TPN_I64, TPN_SHAPE(10), want));
    expect_values(tpn_cast(x, TPN_I32), 2, -2, 0, 512, 0, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN,
                  INT32_MAX);
    expect_values(tpn_cast(x, TPN_U8), 2, 0, 0, 255, 0, 255, 0, 255, 0, 255);
}

TEST(any_non_zero_is_true) {
    expect_values(tpn_cast(F64(0, -0.0, 1e-300, 0.5, NaN, -INF), TPN_BOOL), 0, 0, 1, 1, 1, 1);
    expect_values(tpn_cast(I64(0, 256, 0x1p32, -1), TPN_BOOL), 0, 1, 1, 1);
}

TEST(integers_wrap_when_they_narrow) {
    expect_values(tpn_cast(I64(257, -1), TPN_U8), 1, 255);
    expect_values(tpn_cast(I64(0x1p32 + 5, 0x1p31), TPN_I32), 5, INT32_MIN);
}

TEST(every_pair_of_dtypes_converts) {
    for (tpn_dtype from = 0; (int)from < DTYPES; from++) {
        tpn_tensor x =
            arranged(random_tensor(from, TPN_SHAPE(3, 37), 0, 1.5), (arrangement)(from % ARRANGEMENTS));
        x = tpn_cast(tpn_mul_scalar(tpn_cast(x, TPN_F64), 100), from);
        for (tpn_dtype to = 0; (int)to < DTYPES; to++) {
            note("%s to %s", tpn_dtype_name(from), tpn_dtype_name(to));
            tpn_tensor strided = arranged(x, (arrangement)(to % ARRANGEMENTS));
            expect_same_bits(tpn_cast(strided, to), from_doubles(to, tpn_shape_of(x), values_of(x)));
        }
        expect(tpn_cast(x, from).slot == x.slot);
    }
    expect_refused(tpn_cast(F32(1), (tpn_dtype)DTYPES), TPN_ERROR_DTYPE, "cast");
}

TEST(a_gradient_comes_back_in_its_leafs_dtype) {
    tpn_tensor x = tpn_variable(VECTOR(TPN_F16, 3));
    tpn_backward(tpn_mul_scalar(tpn_cast(x, TPN_F64), 0.1));
    expect_same_bits(tpn_grad(x), VECTOR(TPN_F16, 0.1));
}
