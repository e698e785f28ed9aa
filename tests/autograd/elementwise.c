/* Elementwise ops against C's own arithmetic in double. */
#include "tests/harness.h"

static double negate(double x) { return -x; }
static double sigmoid(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }
static double relu(double x) { return x < 0 ? 0 : x; }
static double add(double a, double b) { return a + b; }
static double subtract(double a, double b) { return a - b; }
static double multiply(double a, double b) { return a * b; }
static double divide(double a, double b) { return a / b; }
static double larger(double a, double b) { return isnan(a) || a > b ? a : b; }
static double smaller(double a, double b) { return isnan(a) || a < b ? a : b; }
static double equal(double a, double b) { return a == b; }
static double unequal(double a, double b) { return a != b; }
static double less(double a, double b) { return a < b; }
static double at_most(double a, double b) { return a <= b; }
static double greater(double a, double b) { return a > b; }
static double at_least(double a, double b) { return a >= b; }

/* An exact op gives the correctly rounded result; the others may be two units in the last place off. */
static const struct {
    const char *name;
    tpn_tensor (*op)(tpn_tensor);
    double (*reference)(double);
    bool exact, takes_integers;
} unary_ops[] = {
    {"neg", tpn_neg, negate, true, true},   {"abs", tpn_abs, fabs, true, true},
    {"sqrt", tpn_sqrt, sqrt, true, false},  {"relu", tpn_relu, relu, true, false},
    {"exp", tpn_exp, exp, false, false},    {"expm1", tpn_expm1, expm1, false, false},
    {"log", tpn_log, log, false, false},    {"log1p", tpn_log1p, log1p, false, false},
    {"sin", tpn_sin, sin, false, false},    {"cos", tpn_cos, cos, false, false},
    {"tanh", tpn_tanh, tanh, false, false}, {"sigmoid", tpn_sigmoid, sigmoid, false, false},
};

typedef enum { FLOATS, NUMBERS, ANY_DTYPE, COMPARISON } op_kind;

static const struct {
    const char *name;
    tpn_tensor (*op)(tpn_tensor, tpn_tensor);
    double (*reference)(double, double);
    bool exact;
    op_kind kind;
} binary_ops[] = {
    {"add", tpn_add, add, true, NUMBERS},
    {"sub", tpn_sub, subtract, true, NUMBERS},
    {"mul", tpn_mul, multiply, true, NUMBERS},
    {"div", tpn_div, divide, true, FLOATS},
    {"pow", tpn_pow, pow, false, FLOATS},
    {"atan2", tpn_atan2, atan2, false, FLOATS},
    {"maximum", tpn_maximum, larger, true, ANY_DTYPE},
    {"minimum", tpn_minimum, smaller, true, ANY_DTYPE},
    {"eq", tpn_eq, equal, true, COMPARISON},
    {"ne", tpn_ne, unequal, true, COMPARISON},
    {"lt", tpn_lt, less, true, COMPARISON},
    {"le", tpn_le, at_most, true, COMPARISON},
    {"gt", tpn_gt, greater, true, COMPARISON},
    {"ge", tpn_ge, at_least, true, COMPARISON},
};

static bool is_float(tpn_dtype dtype) { return (int)dtype < FLOAT_DTYPES; }

/* Every special value and some ordinary ones, or small integers. */
static tpn_tensor samples(tpn_dtype dtype) {
    double values[SPECIAL_VALUES + 14];
    if (!is_float(dtype)) return random_tensor(dtype, TPN_SHAPE(COUNT(values)), -3, 20);
    for (int i = 0; i < COUNT(values); i++)
        values[i] = i < SPECIAL_VALUES ? special_value(i) : random_between(-6, 6);
    return from_doubles(dtype, TPN_SHAPE(COUNT(values)), values);
}

static void expect_result(tpn_tensor got, tpn_dtype dtype, const double *want, bool exact) {
    static const double tiniest[FLOAT_DTYPES] = {0x1p-149, 0x1p-1074, 0x1p-24, 0x1p-133};
    expect_ok();
    expect(tpn_dtype_of(got) == dtype);
    tpn_tensor rounded = from_doubles(dtype, tpn_shape_of(got), want);
    if (exact || !is_float(dtype))
        expect_equal(got, rounded);
    else
        expect_close(got, rounded, 2 * epsilon_of(dtype), 2 * tiniest[dtype]);
}

TEST_EACH(unary_ops_match_c, COUNT(unary_ops)) {
    for (tpn_dtype dtype = 0; (int)dtype < DTYPES; dtype++) {
        note("%s, %s", unary_ops[_i].name, tpn_dtype_name(dtype));
        tpn_tensor x = samples(dtype);
        if (dtype == TPN_BOOL || !(is_float(dtype) || unary_ops[_i].takes_integers)) {
            expect_refused(unary_ops[_i].op(x), TPN_ERROR_DTYPE, unary_ops[_i].name, tpn_dtype_name(dtype));
            continue;
        }
        double *want = values_of(x);
        for (int64_t k = 0; k < tpn_numel(x); k++)
            want[k] = unary_ops[_i].reference(want[k]);
        expect_result(unary_ops[_i].op(x), dtype, want, unary_ops[_i].exact);
    }
}

TEST_EACH(binary_ops_match_c_on_every_pair, COUNT(binary_ops)) {
    op_kind kind = binary_ops[_i].kind;
    for (tpn_dtype dtype = 0; (int)dtype < DTYPES; dtype++) {
        note("%s, %s", binary_ops[_i].name, tpn_dtype_name(dtype));
        tpn_tensor a = samples(dtype), b = samples(dtype), got = binary_ops[_i].op(tpn_unsqueeze(a, 1), b);
        if ((kind == FLOATS && !is_float(dtype)) || (kind == NUMBERS && dtype == TPN_BOOL)) {
            expect_error(TPN_ERROR_DTYPE, binary_ops[_i].name, tpn_dtype_name(dtype));
            continue;
        }
        int64_t n = tpn_numel(a);
        const double *left = values_of(a), *right = values_of(b);
        double *want = scratch(n * n, sizeof *want);
        for (int64_t k = 0; k < n * n; k++)
            want[k] = binary_ops[_i].reference(left[k / n], right[k % n]);
        expect_shape(got, TPN_SHAPE(n, n));
        expect_result(got, kind == COMPARISON ? TPN_BOOL : dtype, want, binary_ops[_i].exact);
    }
}

/* The row-major position in an operand of the element that broadcasts to position k of the result. */
static int64_t source_of(int64_t k, tpn_shape result, tpn_shape operand) {
    int64_t position = 0, stride = 1;
    for (int back = 1; back <= operand.rank; back++) {
        int64_t size = operand.dim[operand.rank - back];
        position += (size == 1 ? 0 : k % size) * stride;
        stride *= size;
        k /= result.dim[result.rank - back];
    }
    return position;
}

static tpn_shape random_operand_of(tpn_shape result) {
    tpn_shape shape = {.rank = random_below(result.rank + 1)};
    for (int back = 1; back <= shape.rank; back++)
        shape.dim[shape.rank - back] = random_below(3) ? result.dim[result.rank - back] : 1;
    return shape;
}

TEST(broadcasting_follows_numpy) {
    for (int round = 0; round < 150; round++) {
        note("round %d", round);
        tpn_shape full = round % 2 ? random_shape(TPN_MAX_RANK, 3) : random_shape(2, 70), shape[3];
        tpn_tensor x[3];
        const double *values[3];
        for (int i = 0; i < 3; i++) {
            shape[i] = i == round % 3 ? full : random_operand_of(full);
            x[i] = random_tensor(i ? TPN_F32 : TPN_BOOL, shape[i], 0, 2);
            x[i] = arranged(x[i], (arrangement)random_below(ARRANGEMENTS));
            values[i] = values_of(x[i]);
        }
        double *want = scratch(numel_of(full), sizeof *want);
        for (int64_t k = 0; k < numel_of(full); k++) {
            int picked = values[0][source_of(k, full, shape[0])] != 0 ? 1 : 2;
            want[k] = values[picked][source_of(k, full, shape[picked])];
        }
        expect_same_bits(tpn_where(x[0], x[1], x[2]), from_doubles(TPN_F32, full, want));
    }
}

TEST(empty_operands_broadcast) {
    tpn_tensor none = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 1)), x = tpn_variable(F32(1, 2));
    tpn_tensor y = tpn_exp(tpn_mul(none, x));
    expect_shape(y, TPN_SHAPE(0, 2));
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 0, 0);
}

TEST(integers_wrap_around_and_stay_exact) {
    const int64_t data[] = {INT64_MAX, INT64_MIN, INT64_MAX - 1};
    tpn_tensor x = tpn_from(ctx, TPN_I64, TPN_SHAPE(3), data), max = tpn_select(x, 0, 0),
               min = tpn_select(x, 0, 1);
    expect_same_bits(tpn_add_scalar(max, 1), min);
    expect_same_bits(tpn_neg(min), min);
    expect_same_bits(tpn_abs(min), min);
    expect_values(tpn_mul(max, max), 1);
    expect_values(tpn_eq(x, max), 1, 0, 0);
    expect_same_bits(tpn_clamp(x, -INF, INF), x);
    expect_values(tpn_add_scalar(VECTOR(TPN_I32, INT32_MAX, 0), 16777217), INT32_MIN + 16777216, 16777217);
    expect_values(tpn_mul_scalar(VECTOR(TPN_U8, 200), 2), 144);
}

TEST_EACH(where_and_the_tests_take_every_dtype, DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = VECTOR(dtype, 0, 1, 2);
    expect_same_bits(tpn_where(BOOLS(1, 0, 1), x, VECTOR(dtype, 0)), VECTOR(dtype, 0, 0, 2));
    expect_same_bits(tpn_isnan(x), BOOLS(0, 0, 0));
    expect_same_bits(tpn_isinf(x), BOOLS(0, 0, 0));
    expect_same_bits(tpn_logical_not(x), BOOLS(1, 0, 0));
    if (!is_float(dtype)) return;
    x = VECTOR(dtype, NaN, INF, -INF, -0.0, 65504);
    expect_values(tpn_isnan(x), 1, 0, 0, 0, 0);
    expect_values(tpn_isinf(x), 0, 1, 1, 0, 0);
    expect_values(tpn_logical_not(x), 0, 0, 0, 1, 0);
}

TEST_EACH(a_number_acts_as_a_tensor_of_that_value, FLOAT_DTYPES) {
    const double numbers[] = {0, -0.0, 0.5, 1, 2, 3, -1, -0.5, INF, NaN};
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = samples(dtype), other = arranged(samples(dtype), REVERSED);
    for (int i = 0; i < COUNT(numbers); i++) {
        double c = numbers[i];
        tpn_tensor same = tpn_scalar(ctx, dtype, c);
        note("%g", c);
        expect_same_bits(tpn_add_scalar(x, c), tpn_add(x, same));
        expect_same_bits(tpn_mul_scalar(x, c), tpn_mul(x, same));
        expect_same_bits(tpn_div_scalar(x, c), tpn_div(x, same));
        expect_result(tpn_pow_scalar(x, c), dtype, values_of(tpn_pow(x, same)), false);
        expect_same_bits(tpn_lerp_scalar(x, other, c), tpn_lerp(x, other, same));
    }
}

TEST(a_number_first_rounds_to_the_type_that_the_op_computes_in) {
    expect_values(tpn_add_scalar(F32(-0.1), 0.1), 0);
    expect_values(tpn_add_scalar(F64(0), 0.1), 0.1);
    expect_values(tpn_mul_scalar(VECTOR(TPN_F16, 0x1p-10), 0x1p20), 1024);
    expect_values(tpn_mul_scalar(F32(0), 1e300), NaN);

    tpn_tensor x = tpn_variable(F32(0.1));
    tpn_backward(tpn_clamp(x, 0.1, 1));
    expect_values(tpn_grad(x), 0.5);
}

TEST_EACH(clamp_takes_floats_and_integers, DTYPES - 1) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = VECTOR(dtype, 0, 3, 9);
    expect_same_bits(tpn_clamp(x, 1, 5), VECTOR(dtype, 1, 3, 5));
    expect_same_bits(tpn_clamp(x, -INF, 5), VECTOR(dtype, 0, 3, 5));
    expect_same_bits(tpn_clamp(x, -300, 300), x);
}

TEST(lerp_interpolates_and_extrapolates) {
    expect_values(tpn_lerp(F32(2), F32(10), F32(0, 0.25, 0.75, 1, 2, -1)), 2, 4, 8, 10, 18, -6);
}

TEST(elementwise_ops_refuse_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_refused(tpn_add(x, F32(1, 2)), TPN_ERROR_SHAPE, "add", "[2,3]", "[2]");
    expect_refused(tpn_mul(x, tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0))), TPN_ERROR_SHAPE, "mul");
    expect_refused(tpn_lerp(x, x, F32(1, 2)), TPN_ERROR_SHAPE, "lerp");
    expect_refused(tpn_lerp_scalar(I64(1), I64(2), 1), TPN_ERROR_DTYPE, "lerp", "int64");
    expect_refused(tpn_where(x, x, x), TPN_ERROR_DTYPE, "where", "float32");
    expect_refused(tpn_where(BOOLS(1), x, F64(1)), TPN_ERROR_DTYPE, "where", "float64");
    expect_refused(tpn_where(BOOLS(1, 0), x, x), TPN_ERROR_SHAPE, "where");
    expect_refused(tpn_clamp(x, 2, 1), TPN_ERROR_ARGUMENT, "clamp");
    expect_refused(tpn_clamp(x, NaN, 1), TPN_ERROR_ARGUMENT, "clamp");
    expect_refused(tpn_clamp(I64(1), 0.5, 1), TPN_ERROR_ARGUMENT, "clamp", "0.5");
    expect_refused(tpn_add_scalar(I64(1), 0.5), TPN_ERROR_ARGUMENT, "add_scalar", "0.5");
    expect_refused(tpn_mul_scalar(I64(1), NaN), TPN_ERROR_ARGUMENT, "mul_scalar");
    expect_refused(tpn_mul_scalar(I64(1), INF), TPN_ERROR_ARGUMENT, "mul_scalar");
    expect_refused(tpn_div_scalar(I64(4), 2), TPN_ERROR_DTYPE, "div_scalar", "int64");
}

TEST(an_integer_clamp_needs_a_value_between_its_bounds) {
    expect_refused(tpn_clamp(VECTOR(TPN_U8, 1), 300, 400), TPN_ERROR_ARGUMENT, "clamp", "uint8");
    expect_refused(tpn_clamp(VECTOR(TPN_U8, 1), -5, -1), TPN_ERROR_ARGUMENT, "clamp", "uint8");
    expect_refused(tpn_clamp(VECTOR(TPN_I32, 1), 3e9, INF), TPN_ERROR_ARGUMENT, "clamp", "int32");
    expect_values(tpn_clamp(VECTOR(TPN_U8, 1, 255), -5, 400), 1, 255);
}

/* Wide rows that meet one and the same row take a path of their own on the CPU. */
TEST_EACH(a_row_broadcasts_over_wide_rows, 2) {
    enum { ROWS = 19, COLUMNS = 2101 };
    tpn_dtype dtype = _i ? TPN_F64 : TPN_F32;
    tpn_tensor x = tpn_slice(counting(dtype, TPN_SHAPE(ROWS, COLUMNS + 3)), 1, 3, TPN_END, 1);
    double *want = scratch(tpn_numel(x), sizeof(double));
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            want[(ROWS - 1 - row) * COLUMNS + column] = row * (COLUMNS + 3) + 3 + 2 * column;
    expect_array(tpn_add(tpn_slice(x, 0, -1, TPN_END, -1), counting(dtype, TPN_SHAPE(COLUMNS))), want, 0, 0);
}
