/* The library's own float32 functions against libm's double. With TPN_EVERY_FLOAT=1, as in `meson compile
 * every-float`, those of one argument meet all 2^32 inputs and print their worst errors. */
#include "tests/harness.h"

#include <float.h>

enum { BATCH = 1 << 18 };
static const double allowed_ulps = 2, pi = 3.14159265358979323846;

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double gelu(double x) { return x == -INF ? -0.0 : x * erfc(-x / sqrt(2)) / 2; }

static double sigmoid_slope(double x) { return sigmoid(x) * sigmoid(-x); }
static double tanh_slope(double x) { return 4 * sigmoid_slope(2 * x); }

/* Near its zero, double loses too many digits to judge a float. There it takes Simpson's rule from the zero.
 */
static double gelu_curvature(double x) { return (2 - x * x) * exp(-x * x / 2) / sqrt(2 * pi); }
static double gelu_slope(double x) {
    const double zero = -0.75179152469356445746;
    if (fabs(x - zero) < 1e-3)
        return (x - zero) * (gelu_curvature(zero) + 4 * gelu_curvature((x + zero) / 2) + gelu_curvature(x)) /
               6;
    return fabs(x) > 30 ? x > 0 : erfc(-x / sqrt(2)) / 2 + x * exp(-x * x / 2) / sqrt(2 * pi);
}

typedef struct {
    const char *name;
    tpn_tensor (*unary)(tpn_tensor);
    double (*unary_reference)(double);
    tpn_tensor (*binary)(tpn_tensor, tpn_tensor);
    double (*binary_reference)(double, double);
    bool is_slope;
} function;

#define UNARY(f) \
    { #f, .unary = tpn_##f, .unary_reference = (f) }
#define BINARY(f) \
    { #f, .binary = tpn_##f, .binary_reference = (f) }
#define SLOPE(f) \
    { #f "'", .unary = tpn_##f, .unary_reference = f##_slope, .is_slope = true }
static const function of_one[] = {UNARY(exp),     UNARY(expm1), UNARY(log),     UNARY(log1p), UNARY(sin),
                                  UNARY(cos),     UNARY(tanh),  UNARY(sigmoid), UNARY(sqrt),  UNARY(gelu),
                                  UNARY(tan),     UNARY(asin),  UNARY(acos),    UNARY(atan),  SLOPE(tanh),
                                  SLOPE(sigmoid), SLOPE(gelu)};
static const function of_two[] = {BINARY(pow), BINARY(atan2)};

/* The error in units in the last place, where infinity is one unit past the largest float. A wrong sign, even
 * of zero, or a miss where the result must be exact, is an infinite error. */
static double ulps_between(float result, double want, bool exact) {
    double got = (double)result;
    if (isnan(want) || isnan(got)) return isnan(want) && isnan(got) ? 0 : INF;
    if (!signbit(got) != !signbit(want)) return INF;
    if (exact || want == 0 || fabs(want) >= 0x1p128) return result == (float)want ? 0 : INF;
    int exponent = fabs(want) < (double)FLT_MIN ? FLT_MIN_EXP - 1 : ilogb(want);
    return ldexp(fabs(fmin(fabs(got), 0x1p128) - fabs(want)), FLT_MANT_DIG - 1 - exponent);
}

typedef struct {
    float x[BATCH], y[BATCH], result[BATCH];
    double worst;
    float worst_x, worst_y;
} sweep;

static bool is_special(float x) { return x == 0 || isinf(x); }

static void measure(const function *f, sweep *s) {
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor x = tpn_from(ctx, TPN_F32, TPN_SHAPE(BATCH), s->x);
    if (f->is_slope) x = tpn_variable(x);
    tpn_tensor result = f->unary ? f->unary(x) : f->binary(x, tpn_from(ctx, TPN_F32, TPN_SHAPE(BATCH), s->y));
    if (f->is_slope) result = tpn_derivative(result, x);
    expect(tpn_read(result, s->result, sizeof s->result) == TPN_OK);
    tpn_end(scope);

    for (int i = 0; i < BATCH; i++) {
        double want = f->unary ? f->unary_reference((double)s->x[i])
                               : f->binary_reference((double)s->x[i], (double)s->y[i]);
        /* The chain rule's zero has no sign. */
        if (f->is_slope && s->result[i] == 0) s->result[i] = copysignf(0, (float)want);
        double error =
            ulps_between(s->result[i], want, is_special(s->x[i]) || (f->binary && is_special(s->y[i])));
        if (error <= s->worst) continue;
        s->worst = error;
        s->worst_x = s->x[i];
        s->worst_y = s->y[i];
    }
}

static void expect_accurate(const function *f, const sweep *s) {
    note("%s", f->name);
    expect_that(s->worst <= allowed_ulps, "%.3f ulp at x = %a, y = %a", s->worst, (double)s->worst_x,
                (double)s->worst_y);
}

static float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Kind 0 is any bit pattern. The others crowd where functions are used or are hard: ordinary sizes, close to
 * 1 and -1, around overflow and underflow of exp, and at multiples of pi / 2. */
enum { KINDS = 6 };
static float sample(int kind) {
    double sign = random_below(2) ? 1 : -1, within_one = random_between(-1, 1);
    switch (kind) {
    case 0: return float_of((uint32_t)random_bits());
    case 1: return (float)ldexp(within_one, random_below(12) - 6);
    case 2: return (float)(sign + ldexp(within_one, -random_below(24)));
    case 3: return (float)(sign * (96 + 10 * within_one));
    case 4: return (float)(sign * pi / 2 * random_below(2 << random_below(29)));
    default: return (float)special_value(random_below(SPECIAL_VALUES));
    }
}

TEST_EACH(functions_of_one_argument, COUNT(of_one)) {
    const char *every = getenv("TPN_EVERY_FLOAT");
    uint32_t stride = every && strcmp(every, "1") == 0 ? 1 : 4099;
    sweep *s = scratch(1, sizeof *s);
    for (uint64_t first = 0; first <= UINT32_MAX; first += (uint64_t)BATCH * stride) {
        for (uint32_t i = 0; i < BATCH; i++)
            s->x[i] = float_of((uint32_t)first + i * stride);
        measure(&of_one[_i], s);
    }
    if (stride == 1) {
        printf("%-8s %.3f ulp at %a\n", of_one[_i].name, s->worst, (double)s->worst_x);
        (void)fflush(stdout);
    }
    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; i < BATCH; i++)
            s->x[i] = sample(kind);
        measure(&of_one[_i], s);
    }
    expect_accurate(&of_one[_i], s);
}

TEST_EACH(functions_of_two_arguments, COUNT(of_two)) {
    sweep *s = scratch(1, sizeof *s);
    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; i < BATCH; i++) {
            s->x[i] = sample(kind);
            s->y[i] = sample(i % KINDS);
            /* Exponents that take a power to anywhere in the range, and whole ones for negative bases. */
            if (i % 5 == 0) s->y[i] = (float)(random_between(-152, 130) / log2(fabs((double)s->x[i])));
            if (i % 10 == 0) s->y[i] = roundf(s->y[i]);
        }
        measure(&of_two[_i], s);
    }
    expect_accurate(&of_two[_i], s);
}
