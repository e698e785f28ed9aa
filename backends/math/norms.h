/* p-norms, of x or of the differences a - b, in double.
 *
 * A slice is measured by a scale and a sum of (|x| / scale)^p, and its norm is scale sum^(1/p). The scale is
 * near the entry that dominates, so no power overflows, and infinite entries count as equal because each is
 * 1 times an infinite scale. For p = +-inf the sum counts the entries that tie.
 *
 * Where a function takes `general`, that is false only for p = 0, 1, 2, 3 and +-inf, which need no pow. */
#ifndef TAPELINE_MATH_NORMS_H
#define TAPELINE_MATH_NORMS_H

/* For p = 1, 2 and 3, float32 entries need no scale, which saves a pass: their powers fit a double. So do
 * those of this stand-in for infinity, beside which they vanish. */
#define STAND_IN 0x1p300

INLINE double stand_in(double x) { return fabs(x) > STAND_IN ? STAND_IN : fabs(x); }
INLINE double squared(double x) { return x * x; }
INLINE double cubed(double x) { return x * x * x; }

/* r^p for p = 0, 1, 2 or 3; for an infinite p, 1 at r = 1 and else 0. */
INLINE double simple_power(double r, double p) {
    double power = (p >= 1 ? r : 1) * (p >= 2 ? r : 1) * (p >= 3 ? r : 1);
    return fabs(p) == INF ? (r == 1 ? 1 : 0) : power;
}

/* The scale and sum that an unscaled sum amounts to. */
INLINE double scale_of_unscaled(double sum, double p) { return sum >= simple_power(STAND_IN, p) ? INF : 1; }
INLINE double sum_of_unscaled(double sum, double p) {
    double infinite_term = simple_power(STAND_IN, p);
    return sum >= infinite_term ? sum / infinite_term : sum;
}

/* The power of two at or below x, by which division is exact. */
INLINE double binade(double x) {
    double power = from_bits_f64(bits_f64(x) & 0x7ffULL << 52);
    return x >= DBL_MIN ? power : x > 0 ? DBL_MIN : x;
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

/* sign(x) (|x| / norm)^(p - 1) */
INLINE double norm_slope(double x, double scale, double divisor, double p, bool general) {
    double slope = copysign(ratio_power(x, scale, p - 1, general) / divisor, x);
    slope = x == 0 ? 0 : divisor == INF ? 0 : slope;
    return divisor != divisor ? divisor : slope;
}

INLINE double times_norm_slope(double x, double scale, double divisor, double p, double g, bool general) {
    return chain_f64(g, norm_slope(x, scale, divisor, p, general));
}

/* ---- Rescaling to a length. A slice whose norm is at most the threshold is left alone. ---- */

/* x length / norm, in the order that cannot underflow early. */
INLINE double to_length(double x, double scale, double root, double length) {
    double r = ratio(x, scale), y = (r < DBL_MIN ? fabs(x) * (length / scale) / root : r / root * length);
    y = x == 0 ? 0 : y;
    return scale * root != scale * root ? NOT_A_NUMBER : copysign(y, x);
}

INLINE double rescale(double x, double scale, double root, double length, double threshold) {
    double y = to_length(x, scale, root, length);
    return scale * root <= threshold ? x : y;
}

INLINE double rescale_factor(double scale, double root, double length, double threshold) {
    double norm = scale * root;
    return norm <= threshold ? 1 : norm == 0 ? 0 : length / root / scale;
}

/* factor (g - slope pull), where pull = sum(g x / norm), or 0 for a slice that is left alone. */
INLINE double rescale_pull_back(double x, double scale, double divisor, double p, double g, double pull,
                                double factor, bool general) {
    return chain_f64(factor, g - times_norm_slope(x, scale, divisor, p, pull, general));
}

#define NORM_FORMULAS(X)                                                         \
    X(binade, 1, binade(a))                                                      \
    X(scale_of_unscaled, 2, scale_of_unscaled(a, b))                             \
    X(sum_of_unscaled, 2, sum_of_unscaled(a, b))                                 \
    X(norm_root, 2, norm_root(a, b))                                             \
    X(norm_value, 3, norm_value(a, b, c))                                        \
    X(norm_divisor, 3, norm_divisor(a, b, c))                                    \
    X(simple_norm_gradient, 5, times_norm_slope(a, b, c, d, e, false))           \
    X(general_norm_gradient, 5, times_norm_slope(a, b, c, d, e, true))           \
    X(rescale, 5, rescale(a, b, c, d, e))                                        \
    X(rescale_factor, 4, rescale_factor(a, b, c, d))                             \
    X(rescale_pull, 4, (a)*b <= c ? 0 : d)                                       \
    X(simple_rescale_gradient, 7, rescale_pull_back(a, b, c, d, e, f, g, false)) \
    X(general_rescale_gradient, 7, rescale_pull_back(a, b, c, d, e, f, g, true))

/* These read float32 as it is stored. */
#define UNSCALED_NORM_REDUCTIONS(X)                     \
    X(unscaled_sum1, 1, FOLD_SUM, stand_in(a))          \
    X(unscaled_sum2, 1, FOLD_SUM, squared(stand_in(a))) \
    X(unscaled_sum3, 1, FOLD_SUM, cubed(stand_in(a)))   \
    X(largest_size, 2, FOLD_MAX_TIES, LIBM(fabs)(a))

#define NORM_REDUCTIONS(X)                                                          \
    X(nonzero_gaps, 2, FOLD_SUM, fabs(abs_slope_f64(a - b)))                        \
    X(unscaled_gap_sum, 3, FOLD_SUM, simple_power(stand_in(a - b), c))              \
    X(simple_gap_gradient, 6, FOLD_SUM, times_norm_slope(a - b, c, d, e, f, false)) \
    X(general_gap_gradient, 6, FOLD_SUM, times_norm_slope(a - b, c, d, e, f, true)) \
    X(largest_gap, 3, FOLD_MAX_TIES, fabs(a - b))                                   \
    X(smallest_gap, 3, FOLD_MIN_TIES, fabs(a - b))                                  \
    X(simple_power_sum, 4, FOLD_SUM, ratio_power(a - b, c, d, false))               \
    X(general_power_sum, 4, FOLD_SUM, ratio_power(a - b, c, d, true))               \
    X(pull, 4, FOLD_SUM, chain_f64(d, to_length(a, b, c, 1)))

#endif
