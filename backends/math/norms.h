/* p-norms, of x or of the differences a - b, in double.
 *
 * A slice is measured by a scale and a sum of (|x| / scale)^p, and its norm is scale sum^(1/p). The scale is
 * near the entry that dominates, so no power overflows, and infinite entries count as equal because each is
 * 1 times an infinite scale. For p = +-inf the sum counts the entries that tie.
 *
 * p = 0, 1, 2, 3 and +-inf are "simple": they need no pow, and their formulas for each entry, in scaling.inc,
 * run in the compute type. Here is what is done once a slice, and what is done for any other p. */
#ifndef TAPELINE_MATH_NORMS_H
#define TAPELINE_MATH_NORMS_H

/* For p = 1, 2 and 3, float32 entries need no scale, which saves a pass: their powers fit a double. So do
 * those of this stand-in for infinity, beside which they vanish. */
#define STAND_IN 0x1p300

INLINE double at_most(double x, double bound) { return bound < x ? bound : x; } /* NaN passes */
INLINE double stand_in(double x) { return at_most(fabs(x), STAND_IN); }
INLINE double squared(double x) { return x * x; }
INLINE double cubed(double x) { return x * x * x; }

/* r^p for p = 0, 1, 2 or 3; for an infinite p, 1 at r = 1 and else 0. */
INLINE double simple_power(double r, double p) {
    double power = (p >= 1 ? r : 1) * (p >= 2 ? r : 1) * (p >= 3 ? r : 1);
    return fabs(p) == INF ? (r == 1 ? 1 : 0) : power;
}

/* A finite x > 0 is mantissa 2^exponent, with the mantissa in [1, 2). */
INLINE double exponent_of(double x) {
    uint64_t biased = bits_f64(choose(x < DBL_MIN, x * 0x1p54, x)) >> 52 & 0x7ffU;
    return (from_bits_f64(bits_f64(ROUNDER_F64) + biased) - ROUNDER_F64) - choose(x < DBL_MIN, 1077, 1023);
}

INLINE double mantissa_of(double x) {
    return from_bits_f64((bits_f64(choose(x < DBL_MIN, x * 0x1p54, x)) & ~0ULL >> 12) | bits_f64(1));
}

/* The power of two near x^(1/p), by which division is exact. `range` bounds its exponent, so that a compute
 * type holds it and its inverse. 0, infinity and NaN stay. */
INLINE double binade(double x, double p, double range) {
    double power = two_to_f64(within(round_small(exponent_of(x) / p), range));
    return choose(x > 0, choose(x < INF, power, x), x);
}

/* The scale and the sum that an unscaled sum amounts to. */
INLINE double scale_of_unscaled(double sum, double p, double range) {
    return choose(sum >= simple_power(STAND_IN, p), INF, binade(sum, p, range));
}
INLINE double sum_of_unscaled(double sum, double p, double scale) {
    return sum / simple_power(choose(scale == INF, STAND_IN, choose(scale == 0, 1, scale)), p);
}

INLINE double ratio(double x, double scale) { return choose(fabs(x) == scale, 1, fabs(x) / scale); }

/* (|x| / scale)^p. A ratio that no double holds is replaced by its square root, with twice the power. */
INLINE double ratio_power(double x, double scale, double p, bool general) {
    double r = ratio(x, scale);
    if (!general) return simple_power(r, p);
    double root = sqrt(fabs(x)) / sqrt(scale);
    bool in_range = bits_f64(r) - bits_f64(DBL_MIN) < bits_f64(INF) - bits_f64(DBL_MIN);
    return positive_power(choose(in_range, r, root), choose(in_range, p, 2 * p));
}

/* sum^(1/p). A Newton step makes the cube root of a cube exact. */
INLINE double norm_root(double sum, double p) {
    double root = positive_power(sum, 1 / p), polished = root - (root - sum / squared(root)) / 3;
    root = p == 3 ? (polished == polished ? polished : root) : root;
    root = p == 2 ? sqrt(sum) : root;
    return p == 1 ? sum : p == 0 ? sum : root;
}

/* For p near 0 the root alone can leave the range of a double, so it is then applied in two halves. */
INLINE double norm_value(double scale, double sum, double p) {
    double root = norm_root(sum, p), half = positive_power(sum, 0.5 / p), halves = scale * half * half;
    double norm = root < DBL_MIN ? halves : root > DBL_MAX ? halves : scale * root;
    norm = scale == 0 ? 0 : scale == INF ? INF : norm;
    norm = p == 0 ? sum : norm;
    return sum == 0 ? (p < 0 ? INF : 0) : norm;
}

/* sum^(1 - 1/p), by which the slope divides: NaN for a slice with a NaN, inf where the slope is 0 throughout.
 */
INLINE double norm_divisor(double scale, double sum, double p) {
    double root = norm_root(sum, p), divisor = p == 2 ? root : sum / root;
    divisor = p == 0 ? INF : scale == 0 ? INF : sum == 0 ? INF : divisor;
    return scale != scale || sum != sum ? NOT_A_NUMBER : divisor;
}

/* chain(g, sign(x) (|x| / norm)^(p - 1)), for any p */
INLINE double times_general_slope(double x, double scale, double divisor, double p, double g) {
    double slope = copysign(ratio_power(x, scale, p - 1, true) / divisor, x);
    slope = choose(x == 0, 0, choose(divisor == INF, 0, slope));
    return chain_f64(g, choose(divisor != divisor, divisor, slope));
}

/* ---- Rescaling to a length ----
 * length / norm may be far outside the compute type's range where x length / norm is not. So it is split into
 * shift / divisor * factor, applied in that order: a power of two, the norm's digits and the length's, each
 * taking as much of the exponent as it has room for. The shift is 0 where only infinite entries remain. A
 * slice whose norm is at most the threshold is left alone. */

typedef struct {
    double shift, divisor, factor;
} scaling_parts;

INLINE scaling_parts split_scaling(double scale, double root, double length, double threshold, double range) {
    double norm = scale * root, total = exponent_of(length) - exponent_of(scale) - exponent_of(root) - 2;
    double first = within(total, range), second = within(total - first, range),
           third = within(total - first - second, range);
    scaling_parts s = {two_to_f64(first), mantissa_of(scale) * mantissa_of(root) * two_to_f64(-2 - second),
                       mantissa_of(length) * two_to_f64(third)};
    bool vanishes = choose(length == 0, 0, choose(scale == INF, 0, choose(root == INF, 0, norm))) == 0,
         alone = norm <= threshold;
    s.shift = choose(alone, 1, choose(norm != norm, 1, choose(vanishes, 0, s.shift)));
    s.divisor = choose(
        alone, 1, choose(norm != norm, norm, choose(vanishes, choose(scale == INF, root, 1), s.divisor)));
    s.factor = choose(alone, 1, choose(vanishes, length, s.factor));
    return s;
}

/* sum(g x / norm) from sum(g x inverse), or 0 for a slice that is left alone. */
INLINE double pull_of(double sum, double scale, double root, double inverse, double threshold) {
    double pull = chain_f64(sum, 1 / root / choose(scale == INF, 1, scale * inverse));
    return choose(scale * root <= threshold, 0, choose(scale == 0, 0, pull));
}

#define NORM_FORMULAS(X)                                            \
    X(binade, 2, binade(a, 1, b))                                   \
    X(inverse_binade, 2, 1 / binade(a, 1, b))                       \
    X(scale_of_unscaled, 3, scale_of_unscaled(a, b, c))             \
    X(sum_of_unscaled, 3, sum_of_unscaled(a, b, c))                 \
    X(norm_root, 2, norm_root(a, b))                                \
    X(norm_value, 3, norm_value(a, b, c))                           \
    X(norm_divisor, 3, norm_divisor(a, b, c))                       \
    X(scaling_shift, 5, split_scaling(a, b, c, d, e).shift)         \
    X(scaling_divisor, 5, split_scaling(a, b, c, d, e).divisor)     \
    X(scaling_factor, 5, split_scaling(a, b, c, d, e).factor)       \
    X(pull, 5, pull_of(a, b, c, d, e))                              \
    X(general_norm_gradient, 5, times_general_slope(a, b, c, e, d)) \
    X(general_rescale_gradient, 8, scaled_back_f64(d - times_general_slope(a, b, c, h, e), f, g))

/* These read float32 as it is stored. */
#define UNSCALED_NORM_REDUCTIONS(X)                                               \
    X(unscaled_sum1, 1, FOLD_SUM, at_most(LIBM(fabs)(a), STAND_IN))               \
    X(unscaled_sum2, 1, FOLD_SUM, at_most(squared(a), squared(STAND_IN)))         \
    X(unscaled_sum3, 1, FOLD_SUM, at_most(cubed(LIBM(fabs)(a)), cubed(STAND_IN))) \
    X(largest_size, 2, FOLD_MAX_TIES, LIBM(fabs)(a))

#define NORM_REDUCTIONS(X)                                                         \
    X(nonzero_gaps, 2, FOLD_SUM, fabs(abs_slope_f64(a - b)))                       \
    X(unscaled_gap_sum, 3, FOLD_SUM, simple_power(stand_in(a - b), c))             \
    X(largest_gap, 3, FOLD_MAX_TIES, fabs(a - b))                                  \
    X(smallest_gap, 3, FOLD_MIN_TIES, fabs(a - b))                                 \
    X(simple_power_sum, 4, FOLD_SUM, ratio_power(a - b, c, d, false))              \
    X(general_power_sum, 4, FOLD_SUM, ratio_power(a - b, c, d, true))              \
    X(simple_gap_gradient, 6, FOLD_SUM, times_simple_slope_f64(a - b, c, d, e, f)) \
    X(general_gap_gradient, 6, FOLD_SUM, times_general_slope(a - b, c, d, e, f))

#endif
