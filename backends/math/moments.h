/* Means and variances, in double. An infinite entry enters as a finite stand-in, so far out that the others
 * vanish beside it. That gives the limit, in which infinite entries count as equal. */
#ifndef TAPELINE_MATH_MOMENTS_H
#define TAPELINE_MATH_MOMENTS_H

/* float64 has no wider type to hold its stand-in, so results that are near it are put back at infinity. */
#define WIDE_STAND_IN 0x1p980

INLINE double finite_for(double x, double stand) { return choose(fabs(x) == INF, copysign(stand, x), x); }

/* What to add to y, in a slice whose largest entry is of the given size. */
INLINE double rest_of_limit(double y, double largest) {
    return choose(largest == INF && fabs(y) > 0x1p-80 * WIDE_STAND_IN, copysign(INF, y), 0);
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

#define MOMENT_FORMULAS(X)                        \
    X(finite_for, 2, finite_for(a, b))            \
    X(rest_of_limit, 2, rest_of_limit(a, b))      \
    X(inverse_spread, 3, inverse_spread(a, b, c)) \
    X(standardize, 3, deviation(a, b) * c)        \
    X(standardize_gradient, 7, standardize_pull_back(a, b, c, d, e *g, f *g))

#define MOMENT_REDUCTIONS(X)                                     \
    X(finite_sum, 1, FOLD_SUM, finite_for(a, STAND_IN))          \
    X(squared_deviations, 2, FOLD_SUM, squared(deviation(a, b))) \
    X(standardized_dot, 4, FOLD_SUM, chain_f64(d, deviation(a, b) * c))

#endif
