/* p-norms, in double, of x or of the differences x - origin.
 *
 * A slice is the set of entries that one norm is taken over. Its norm is computed in two parts:
 *
 *     norm = scale * sum^(1/p),  where  sum = the sum of (|x| / scale)^p
 *
 * The scale is near the largest |x|, or the smallest for p < 0, so no power overflows. If it is infinite,
 * each infinite entry counts as 1. For p = +-inf, the sum counts the entries that tie for the scale.
 *
 * The values p = 0, 1, 2, 3 and +-inf are called "simple", as they need no pow, and any other p is "general".
 * This file has what is done once for each slice, and all that a general p needs. norms.inc has what a simple
 * p does for each entry. formulas.h explains INLINE, and the tables of X(..) rows. The helpers, such as
 * `choose` and ROUNDER_F64, are in scalar.h and elementary.h. */
#ifndef TAPELINE_MATH_NORMS_H
#define TAPELINE_MATH_NORMS_H

/* For p = 1, 2 and 3, the powers of float32 entries fit a double. So their sum needs no scale, which saves a
 * pass. An infinite entry enters such an unscaled sum as this number, beside which all others vanish. */
#define INF_SUBSTITUTE 0x1p300

INLINE double at_most(double x, double bound) { return bound < x ? bound : x; } /* NaN passes */
INLINE double capped_abs(double x) { return at_most(fabs(x), INF_SUBSTITUTE); }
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
INLINE double power_of_two(double x, double p, double range) {
    double power = two_to_f64(within(round_small(exponent_of(x) / p), range));
    return choose(x > 0, choose(x < INF, power, x), x);
}

/* Splits an unscaled sum into a scale and a scaled sum. */
INLINE double scale_of_unscaled(double sum, double p, double range) {
    return choose(sum >= simple_power(INF_SUBSTITUTE, p), INF, power_of_two(sum, p, range));
}
INLINE double sum_of_unscaled(double sum, double p, double scale) {
    return sum / simple_power(choose(scale == INF, INF_SUBSTITUTE, choose(scale == 0, 1, scale)), p);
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

/* sum^(1/p). A Newton step makes the cube root of a cube exact. Without `any_p`, p is 0, 1, 2 or infinite. */
INLINE double norm_root(double sum, double p, bool any_p) {
    double root = any_p ? positive_power(sum, 1 / p) : 1;
    double polished = root - (root - sum / squared(root)) / 3;
    if (any_p) root = p == 3 ? (polished == polished ? polished : root) : root;
    root = p == 2 ? sqrt(sum) : root;
    return p == 1 ? sum : p == 0 ? sum : root;
}

/* For p near 0 the root alone can leave the range of a double, so it is then applied in two halves. */
INLINE double norm_value(double scale, double sum, double p, bool any_p) {
    double root = norm_root(sum, p, any_p), norm = scale * root;
    if (any_p) {
        double half = positive_power(sum, 0.5 / p), halves = scale * half * half;
        norm = root < DBL_MIN ? halves : root > DBL_MAX ? halves : norm;
    }
    norm = scale == 0 ? 0 : scale == INF ? INF : norm;
    norm = p == 0 ? sum : norm;
    return sum == 0 ? (p < 0 ? INF : 0) : norm;
}

/* sum^(1 - 1/p), by which the slope divides. It is NaN for a slice with a NaN, and inf where every slope is
 * 0. */
INLINE double norm_divisor(double scale, double sum, double p, bool any_p) {
    double root = norm_root(sum, p, any_p), divisor = p == 2 ? root : sum / root;
    divisor = p == 0 ? INF : scale == 0 ? INF : sum == 0 ? INF : divisor;
    return scale != scale || sum != sum ? NOT_A_NUMBER : divisor;
}

/* g times the norm's slope in x, which is sign(x) (|x| / norm)^(p - 1), for any p. */
INLINE double times_general_slope(double x, double scale, double divisor, double p, double g) {
    double slope = copysign(ratio_power(x, scale, p - 1, true) / divisor, x);
    slope = choose(x == 0, 0, choose(divisor == INF, 0, slope));
    return chain_mul_f64(g, choose(divisor != divisor, divisor, slope));
}

/* ---- Euclidean distances between float32 points, from their unscaled sums ---- */

/* For a normal x, to within a few ulp. Halving the bits halves the exponent, which is right to 4%, and each
 * of Newton's steps squares the error. Gain: 1.1x on cdist in 3 dimensions, both ways, on a Xeon. */
INLINE double newton_step(double y, double half_x) { return y * (1.5 - half_x * y * y); }
INLINE double inverse_sqrt(double x) {
    double half = x / 2, guess = from_bits_f64(0x5fe6ec0000000000U - (bits_f64(x) >> 1));
    return newton_step(newton_step(newton_step(newton_step(guess, half), half), half), half);
}

INLINE double capped_square(double x) { return at_most(squared(x), squared(INF_SUBSTITUTE)); }

/* The sum for three coordinates, in a reduction's order. */
INLINE double sum_of_3_squares(double x, double y, double z) {
    return (capped_square(x) + capped_square(z)) + capped_square(y);
}

/* g times a slope takes two steps, so that the one for each coordinate is short. The first gives 1 /
 * distance, or 0 where the pair adds nothing. In the second an infinite difference counts as
 * INF_SUBSTITUTE^2. The finite ones beside it then have a slope far below any true one, and that is taken for
 * 0. */
INLINE double inverse_distance(double sum, double g) {
    double unit = choose(sum >= squared(INF_SUBSTITUTE), 1 / INF_SUBSTITUTE, 1);
    return choose(sum == 0, 0, choose(g == 0, 0, unit * inverse_sqrt(sum)));
}
INLINE double times_euclidean_slope(double difference, double inverse, double g) {
    double size = fabs(difference), most = squared(INF_SUBSTITUTE);
    double slope = (size < most ? size : most) * inverse;
    return choose(slope < 0x1p-400, 0, g * copysign(slope, difference));
}

/* ---- Rescaling to a length ----
 * length / norm may be far outside the compute type's range where x length / norm is not. So it is split into
 * shift / divisor * factor, applied in that order: a power of two, the norm's digits and the length's, each
 * taking as much of the exponent as it can hold. The shift is 0 where only infinite entries remain. A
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
INLINE double projection_of(double sum, double scale, double root, double inverse, double threshold) {
    double projection = chain_mul_f64(sum, 1 / root / choose(scale == INF, 1, scale * inverse));
    return choose(scale * root <= threshold, 0, choose(scale == 0, 0, projection));
}

#define SCALING_PART(X, part)                                  \
    X(scaling_##part, (scale, root, length, threshold, range), \
      split_scaling(scale, root, length, threshold, range).part)

#define NORM_FORMULAS(X)                                                                              \
    X(power_of_two, (x, range), power_of_two(x, 1, range))                                            \
    X(inverse_power_of_two, (x, range), 1 / power_of_two(x, 1, range))                                \
    X(scale_of_unscaled, (sum, p, range), scale_of_unscaled(sum, p, range))                           \
    X(sum_of_unscaled, (sum, p, scale), sum_of_unscaled(sum, p, scale))                               \
    X(norm_root, (sum, p), norm_root(sum, p, true))                                                   \
    X(norm_value, (scale, sum, p), norm_value(scale, sum, p, true))                                   \
    X(plain_norm_value, (scale, sum, p), norm_value(scale, sum, p, false))                            \
    X(norm_divisor, (scale, sum, p), norm_divisor(scale, sum, p, true))                               \
    X(plain_norm_divisor, (scale, sum, p), norm_divisor(scale, sum, p, false))                        \
    X(sum_of_3_squares, (x, y, z, x0, y0, z0), sum_of_3_squares(x - x0, y - y0, z - z0))              \
    X(inverse_distance, (sum, g), inverse_distance(sum, g))                                           \
    X(general_norm_gradient, (x, scale, divisor, g, p), times_general_slope(x, scale, divisor, p, g)) \
    SCALING_PART(X, shift)                                                                            \
    SCALING_PART(X, divisor)                                                                          \
    SCALING_PART(X, factor)                                                                           \
    X(projection, (sum, scale, root, inverse, threshold),                                             \
      projection_of(sum, scale, root, inverse, threshold))                                            \
    X(general_rescale_gradient, (x, scale, divisor, g, projection, shift, quotient, p),               \
      scaled_back_f64(g - times_general_slope(x, scale, divisor, p, projection), shift, quotient))

/* These read float32 as it is stored. */
#define UNSCALED_NORM_REDUCTIONS(X)                                                                \
    X(unscaled_sum1, COMBINE_SUM, (x), at_most(LIBM(fabs)(x), INF_SUBSTITUTE))                     \
    X(unscaled_sum2, COMBINE_SUM, (x), capped_square(x))                                           \
    X(unscaled_sum3, COMBINE_SUM, (x), at_most(cubed(LIBM(fabs)(x)), cubed(INF_SUBSTITUTE)))       \
    X(unscaled_distance_sum2, COMBINE_SUM, (x, origin), capped_square((double)x - (double)origin)) \
    X(max_abs_ties, COMBINE_MAX_TIES, (x, count), LIBM(fabs)(x))

/* count_nonzero counts with |sign(x)|, which is NaN for a NaN. */
#define NORM_REDUCTIONS(X)                                                                            \
    X(count_nonzero, COMBINE_SUM, (x, origin), fabs(abs_slope_f64(x - origin)))                       \
    X(unscaled_distance_sum, COMBINE_SUM, (x, origin, p), simple_power(capped_abs(x - origin), p))    \
    X(max_distance, COMBINE_MAX_TIES, (x, origin, count), fabs(x - origin))                           \
    X(min_distance, COMBINE_MIN_TIES, (x, origin, count), fabs(x - origin))                           \
    X(simple_power_sum, COMBINE_SUM, (x, origin, scale, p), ratio_power(x - origin, scale, p, false)) \
    X(general_power_sum, COMBINE_SUM, (x, origin, scale, p), ratio_power(x - origin, scale, p, true)) \
    X(euclidean_gradient, COMBINE_SUM, (origin, x, inverse, g),                                       \
      times_euclidean_slope(x - origin, inverse, g))                                                  \
    X(simple_distance_gradient, COMBINE_SUM, (origin, x, scale_term, divisor, p, g),                  \
      times_simple_slope_f64(x - origin, scale_term, divisor, p, g))                                  \
    X(general_distance_gradient, COMBINE_SUM, (origin, x, scale, divisor, p, g),                      \
      times_general_slope(x - origin, scale, divisor, p, g))

#endif
