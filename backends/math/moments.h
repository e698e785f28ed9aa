/* Means, variances and products, in double. An infinite entry enters as a finite stand-in, so far out that
 * the others vanish beside it. That gives the limit, in which infinite entries count as equal. */
#ifndef TAPELINE_MATH_MOMENTS_H
#define TAPELINE_MATH_MOMENTS_H

/* float64 has no wider type to hold its stand-in, so results that are near it are put back at infinity. */
#define WIDE_STAND_IN 0x1p980

INLINE double finite_for(double x, double stand) { return choose(fabs(x) == INF, copysign(stand, x), x); }

/* What to add to y, in a slice whose largest entry is of the given size. */
INLINE double rest_of_limit(double y, double largest) {
    return choose(largest == INF && fabs(y) > 0x1p-80 * WIDE_STAND_IN, copysign(INF, y), 0);
}

/* ---- Products ---- */

INLINE bool is_ordinary(double x) {
    return bits_f64(fabs(x)) - 1 < bits_f64(INF) - 1;
} /* finite, and not 0 */

/* The exponent that brings a b back to within 2^range of 1. */
INLINE double recentring(double a, double b, double range) {
    double exponent = exponent_of(fabs(a)) + exponent_of(fabs(b));
    return choose(is_ordinary(a), choose(is_ordinary(b), within(exponent, range) - exponent, 0), 0);
}

/* a b 2^shift, with no overflow or underflow on the way. Zero may be strong. */
INLINE double shifted_product(double a, double b, double shift, double strong) {
    double exponent = within(exponent_of(fabs(a)) + exponent_of(fabs(b)) + shift, 1200),
           half = round_small(exponent / 2);
    double size =
        mantissa_of(fabs(a)) * mantissa_of(fabs(b)) * two_to_f64(half) * two_to_f64(exponent - half);
    double plain = choose(strong != 0, chain_f64(a, b), a * b);
    return choose(is_ordinary(a), choose(is_ordinary(b), copysign(size, plain), plain), plain);
}

/* ---- Standardising float32 and narrower ---- */

/* Only a stand-in makes the inverse spread smaller than this, and the gradient then is 0. */
#define VANISHING 0x1p-200

INLINE double deviation(double x, double mean) { return finite_for(x, STAND_IN) - mean; }

/* 1 / sqrt(variance + epsilon), but 0 for a constant slice without epsilon, as at the kink of a norm. */
INLINE double inverse_spread(double squares, double count, double epsilon) {
    double spread = sqrt(squares / count + epsilon);
    return choose(spread == 0, 0, 1 / spread);
}

/* (g - mean(g) - y mean(g y)) / spread, for y the standardised x. */
INLINE double standardize_pull_back(double x, double mean, double inverse, double g, double g_mean,
                                    double gy_mean) {
    double y = deviation(x, mean) * inverse;
    return chain_f64(choose(inverse < VANISHING, 0, inverse), g - g_mean - chain_f64(y, gy_mean));
}

#define MOMENT_FORMULAS(X)                                                                         \
    X(finite_for, 3, finite_for(choose(c == INF && fabs(a) < INF, within(a, 0x1p-100 * b), a), b)) \
    X(recentring, 3, recentring(a, b, c))                                                          \
    X(shifted_product, 4, shifted_product(a, b, c, d))                                             \
    X(rest_of_limit, 2, rest_of_limit(a, b))                                                       \
    X(inverse_spread, 3, inverse_spread(a, b, c))                                                  \
    X(standardize, 3, deviation(a, b) * c)                                                         \
    X(standardize_gradient, 7, standardize_pull_back(a, b, c, d, e *g, f *g))

#define MOMENT_REDUCTIONS(X)                                     \
    X(finite_sum, 1, FOLD_SUM, finite_for(a, STAND_IN))          \
    X(squared_deviations, 2, FOLD_SUM, squared(deviation(a, b))) \
    X(standardized_dot, 4, FOLD_SUM, chain_f64(d, deviation(a, b) * c))

#endif
