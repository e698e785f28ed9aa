/* Elementary functions that give the same bits everywhere, which libm's do not. Most are evaluated in
 * double, so that a float32 result is rounded once. exp, tanh and sigmoid, where training spends its time,
 * are evaluated in float. */
#ifndef TAPELINE_MATH_ELEMENTARY_H
#define TAPELINE_MATH_ELEMENTARY_H

#include "backends/math/coefficients.h"
#include "backends/math/scalar.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

INLINE double horner_f64(double x, const double *coefficients, int count) {
    double sum = coefficients[0];
    for (int i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}

INLINE float horner_f32(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
    for (int i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}

/* Adding these rounds a small number to a whole one, which lands in the sum's low bits. */
#define ROUNDER_F64 0x1.8p52
#define ROUNDER_F32 0x1.8p23F

INLINE double round_small(double x) { return (x + ROUNDER_F64) - ROUNDER_F64; }

/* Limits x to [-bound, bound]; NaN passes. */
INLINE double within(double x, double bound) { return choose(fabs(x) > bound, copysign(bound, x), x); }

/* 2^n for a whole n that a normal number's exponent can hold. */
INLINE double two_to_f64(double n) { return from_bits_f64((bits_f64(n + ROUNDER_F64) + 1023) << 52); }
INLINE float two_to_f32(float n) { return from_bits_f32((bits_f32(n + ROUNDER_F32) + 127) << 23); }

/* ---- exp and log ---- */

/* exp(r) - 1 for |r| <= 0.35 */
INLINE double expm1_near_zero(double r) {
    const double series[] = {EXP_F64};
    return r + r * r * horner_f64(r, series, LENGTH(series));
}

/* exp(head + tail) = 2^n exp(r). 2^n comes in two halves, so that it may overflow or be subnormal. */
INLINE double exp_of_sum(double head, double tail) {
    double n = round_small(within(head + tail, 800) * LOG2_E), half = round_small(n * 0.5);
    double r = within((head - n * LN2_HEAD_F64) + (tail - n * LN2_TAIL_F64), 1);
    return (1 + expm1_near_zero(r)) * two_to_f64(half) * two_to_f64(n - half);
}

INLINE double portable_exp(double x) { return exp_of_sum(x, 0); }

/* A number whose division is still to be done, so that a formula can merge it with its own. */
typedef struct {
    double top, bottom;
} quotient_parts;

/* 2^x for |x| < 1000, to the 30 bits that a float32 result needs. With x = n + r for a whole n, it is
 * 2^n (e + r) / (e - r), where e is even in r and so has a short series. */
INLINE quotient_parts exp2_quotient(double x) {
    const double series[] = {EXP2_F64};
    double rounded = x + ROUNDER_F64, r = x - (rounded - ROUNDER_F64);
    double even = horner_f64(r * r, series, LENGTH(series));
    quotient_parts power = {from_bits_f64(bits_f64(even + r) + (bits_f64(rounded) << 52)), even - r};
    return power;
}

/* exp(x) for x <= 0, as accurately; 0 below -400. */
INLINE quotient_parts portable_decay(double x) {
    quotient_parts power = exp2_quotient(choose(x < -400, 0, x * LOG2_E));
    power.top = choose(x < -400, 0, power.top);
    return power;
}

INLINE double portable_expm1(double x) {
    double near = x == 0 ? x : expm1_near_zero(x), far = portable_exp(x) - 1;
    return fabs(x) < 0.35 ? near : far;
}

/* Splits a finite x > 0 into 2^exponent m, with m within a factor sqrt(2) of 1. Returns log(m) = 2 atanh(s),
 * where s = (m - 1) / (m + 1), and 2 s = f - f s for f = m - 1. */
INLINE double log_of_mantissa(double x, double *exponent) {
    const double series[] = {ATANH_F64};
    const uint64_t one = 1023ULL << 52, root_half = 0x3fe6a09e667f3bcdULL;
    uint64_t bits = bits_f64(x < DBL_MIN ? x * 0x1p54 : x), biased = (bits + one - root_half) >> 52;
    double f = from_bits_f64(bits + one - (biased << 52)) - 1, s = f / (2 + f), z = s * s;
    *exponent =
        (from_bits_f64(bits_f64(ROUNDER_F64) + biased) - ROUNDER_F64) - (x < DBL_MIN ? 1077.0 : 1023.0);
    return f - s * (f - 2 * z * horner_f64(z, series, LENGTH(series)));
}

INLINE double portable_log(double x) {
    double exponent, rest = log_of_mantissa(x, &exponent);
    double finite = exponent * LN2_HEAD_F64 + (exponent * LN2_TAIL_F64 + rest);
    double positive = x < INF ? finite : x;
    double edge = x == 0 ? -INF : NOT_A_NUMBER;
    return x > 0 ? positive : edge;
}

/* With u = 1 + x rounded, log(1 + x) = log(u) + (x - (u - 1)) / u. */
INLINE double portable_log1p(double x) {
    double u = 1 + x, lost = (x - (u - 1)) / u;
    double y = portable_log(u) + (lost == lost ? lost : 0);
    return x == 0 ? x : y;
}

/* x^y for x >= 0. y's first 26 bits times the first 26 of log(x)'s large part is an exact product, which
 * keeps the error from growing with x's exponent. */
INLINE double positive_power(double x, double y) {
    const uint64_t first_bits = ~0ULL << 27;
    double exponent, rest = log_of_mantissa(x, &exponent), bounded = within(y, 0x1p900);
    double large = exponent * LN2_HEAD_F64, log_head = from_bits_f64(bits_f64(large) & first_bits);
    double log_tail = (large - log_head) + (exponent * LN2_TAIL_F64 + rest);
    double y_head = from_bits_f64(bits_f64(bounded) & first_bits);
    double head = y_head * log_head, tail = (bounded - y_head) * log_head + bounded * log_tail;
    double power = exp_of_sum(head, tail);
    power = choose(x == 0, choose(y > 0, 0, INF), power);
    power = choose(x == INF, choose(y > 0, INF, 0), power);
    power = choose(x != x, x, choose(y != y, y, power));
    return choose(x == 1, 1, choose(y == 0, 1, power));
}

/* C's pow: an odd y keeps x's sign, and a finite negative x has no fractional power. */
INLINE double portable_pow(double x, double y) {
    double power = positive_power(fabs(x), y);
    double whole = rint(y * 0.5) == y * 0.5 ? power : copysign(power, x);
    double fractional = (x > -INF ? x : 0) < 0 ? NOT_A_NUMBER : power;
    return rint(y) == y ? whole : fractional;
}

/* ---- Trigonometry ---- */

/* sin((quarters + r) pi/2), for a whole number of quarter turns and |r| <= 1/2. */
INLINE double sin_of_quarters(double quarters, double r) {
    const double sine[] = {SIN_F64}, cosine[] = {COS_F64};
    uint64_t quadrant = bits_f64(quarters + ROUNDER_F64);
    double even = r * horner_f64(r * r, sine, LENGTH(sine)), odd = horner_f64(r * r, cosine, LENGTH(cosine));
    return from_bits_f64(bits_f64(quadrant & 1 ? odd : even) ^ (quadrant >> 1 << 63));
}

/* sin(x + quarters pi/2) for an x that a float holds. Whole turns drop out of x 2/pi piece by piece and
 * exactly, so the result is right however large x is. */
INLINE double shifted_sin(double x, double quarters) {
    const double pieces[] = {TWO_OVER_PI};
    double r = 0;
    for (int i = 0; i < LENGTH(pieces); i++) {
        double product = x * pieces[i];
        r += product - 4 * rint(product * 0.25);
        quarters += round_small(r);
        r -= round_small(r);
    }
    return sin_of_quarters(quarters, r);
}

INLINE double portable_sin(double x) {
    double y = shifted_sin(x, 0);
    return x == 0 ? x : y;
}

INLINE double portable_cos(double x) { return shifted_sin(x, 1); }

/* Reflects the angle into the first octant, and that around pi/4. Accurate enough for float32 only. */
INLINE double portable_atan2(double y, double x) {
    const double series[] = {ATAN_F64};
    double across = fabs(x), up = fabs(y), low = up < across ? up : across, high = up < across ? across : up;
    double t = low == high ? (low == 0 ? 0 : 1) : low / high;
    double u = t > 0.414 ? (t - 1) / (t + 1) : t;
    double angle = u * horner_f64(u * u, series, LENGTH(series)) + (t > 0.414 ? HALF_PI / 2 : 0);
    angle = up > across ? HALF_PI - angle : angle;
    angle = copysign(1.0, x) < 0 ? 2 * HALF_PI - angle : angle;
    return copysign(angle, y);
}

/* ---- In float throughout ---- */

INLINE float exp_f32(float x) {
    const float series[] = {EXP_F32};
    x = x > 110 ? 110 : x;
    x = x < -110 ? -110 : x;
    float n = (x * (float)LOG2_E + ROUNDER_F32) - ROUNDER_F32, half = (n * 0.5F + ROUNDER_F32) - ROUNDER_F32;
    float r = (x - n * LN2_HEAD_F32) - n * LN2_TAIL_F32;
    return (1 + (r + r * r * horner_f32(r, series, LENGTH(series)))) * two_to_f32(half) *
           two_to_f32(n - half);
}

/* The lesser of |x| and a bound, which a NaN gives too. It is one instruction, as it compares the bits. */
INLINE float size_at_most(float x, float bound) {
    int32_t size = (int32_t)bits_f32(fabsf(x)), most = (int32_t)bits_f32(bound);
    return from_bits_f32((uint32_t)(size < most ? size : most));
}

/* Far from 0 it is 1 - 2 / (exp(2 x) + 1), with the quotient of exp2_quotient. */
INLINE float tanh_f32(float x) {
    const float near_series[] = {TANH_F32}, far_series[] = {EXP2_F32};
    float size = fabsf(x), square = size * size;
    float near = size + size * square * horner_f32(square, near_series, LENGTH(near_series));
    float power = size_at_most(x, 10) * (float)(2 * LOG2_E), rounded = power + ROUNDER_F32,
          r = power - (rounded - ROUNDER_F32);
    float even = horner_f32(r * r, far_series, LENGTH(far_series)), bottom = even - r;
    float top = from_bits_f32(bits_f32(even + r) + (bits_f32(rounded) << 23));
    float far = 1 - (bottom + bottom) / (top + bottom);
    return from_bits_f32(bits_f32(size >= 0.65F ? far : near) | (bits_f32(x) & 0x80000000U));
}

/* The sigmoid and its slope are each 1 over a sum of exponentials, and both sides of that division are
 * multiplied by this. Its exponent keeps the sum finite wherever the result is not 0. Its digits keep the
 * result within 2 ulp: a sum rounds worst just above a power of two, and with a unit of 1 the result would
 * then be just below one, where an ulp is least. */
#define SIGMOID_UNIT 0x1.6p-32F

/* SIGMOID_UNIT exp(x) = power exp(r), where power / SIGMOID_UNIT is a power of two, and r is small. */
typedef struct {
    float power, r;
    float even, odd; /* cosh(r) - 1 and sinh(r) - r */
} split_exp;

/* `bounded` is x, or 110 if x is larger or NaN. x is at least -64. */
INLINE split_exp split_exp_of(float x, float bounded) {
    const float cosh_series[] = {COSH_F32}, sinh_series[] = {SINH_F32};
    float rounded = bounded * (float)LOG2_E + ROUNDER_F32, n = rounded - ROUNDER_F32;
    float r = (x - n * LN2_HEAD_F32) - n * LN2_TAIL_F32, square = r * r;
    split_exp e = {from_bits_f32(bits_f32(SIGMOID_UNIT) + (bits_f32(rounded) << 23)), r,
                   square * horner_f32(square, cosh_series, LENGTH(cosh_series)),
                   r * square * horner_f32(square, sinh_series, LENGTH(sinh_series))};
    return e;
}

/* 1 / (1 + exp(-x)) */
INLINE float sigmoid_f32(float x) {
    float exponent = choose_f32(x > 20, -20, -x);
    split_exp e = split_exp_of(exponent, choose_f32(exponent < 110, exponent, 110));
    return SIGMOID_UNIT / (e.power + (SIGMOID_UNIT + e.power * (e.r + (e.even + e.odd))));
}

/* height / (2 + exp(x) + exp(-x)), for a height of 1 or 4. */
INLINE float sigmoid_bell_f32(float x, float height) {
    split_exp e = split_exp_of(fabsf(x), size_at_most(x, 110));
    int32_t mirrored = (int32_t)(2 * bits_f32(SIGMOID_UNIT) - bits_f32(e.power));
    float inverse = from_bits_f32((uint32_t)(mirrored > 0 ? mirrored : 0)); /* as power, for -x; or 0 */
    float rest =
        (2 * SIGMOID_UNIT + inverse) + (e.power + inverse) * e.even + (e.power - inverse) * (e.r + e.odd);
    return height * SIGMOID_UNIT / (e.power + rest);
}

/* ---- float64 results come from the platform ---- */

INLINE double exp_f64(double x) { return exp(x); }
INLINE double tanh_f64(double x) { return tanh(x); }

INLINE quotient_parts decay(double x) {
    quotient_parts power = {exp(x), 1};
    return power;
}

INLINE double sigmoid_f64(double x) {
    double small = exp(-fabs(x));
    return choose(x < 0, small, 1) / (1 + small);
}

INLINE double sigmoid_bell_f64(double x, double height) {
    double small = exp(-fabs(x));
    return height * (small / ((1 + small) * (1 + small)));
}

#endif
