/* Means, variances and products, in double. An infinite entry is replaced by a finite substitute, which is so
 * large that the other entries vanish beside it. That gives the limit in which infinite entries are equal. */
#ifndef TAPELINE_MATH_MOMENTS_H
#define TAPELINE_MATH_MOMENTS_H

/* float64 has no wider type to hold its substitute, so results that are near it are turned back into
 * infinity. */
#define INF_SUBSTITUTE_F64 0x1p980

INLINE double substitute_inf(double x, double substitute) {
    return choose(fabs(x) == INF, copysign(substitute, x), x);
}

/* The same in a slice whose largest |x| is `largest`. Beside an infinity, finite entries are capped too. */
INLINE double substitute_in_slice(double x, double substitute, double largest) {
    return substitute_inf(choose(largest == INF && fabs(x) < INF, within(x, 0x1p-100 * substitute), x),
                          substitute);
}

/* What to add to y to turn a substitute back into infinity. */
INLINE double rest_of_limit(double y, double largest) {
    return choose(largest == INF && fabs(y) > 0x1p-80 * INF_SUBSTITUTE_F64, copysign(INF, y), 0);
}

/* ---- Products ---- */

/* Whether x is finite and not 0. */
INLINE bool is_ordinary(double x) { return bits_f64(fabs(x)) - 1 < bits_f64(INF) - 1; }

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
    double plain = choose(strong != 0, chain_mul_f64(a, b), a * b);
    return choose(is_ordinary(a), choose(is_ordinary(b), copysign(size, plain), plain), plain);
}

/* ---- Standardising float32 and narrower ---- */

/* Only a substitute for infinity makes the inverse spread smaller than this, and the gradient then is 0. */
#define VANISHING 0x1p-200

INLINE double deviation(double x, double mean) { return substitute_inf(x, INF_SUBSTITUTE) - mean; }

/* 1 / sqrt(variance + epsilon), but 0 for a constant slice without epsilon, as at the kink of a norm. */
INLINE double inverse_spread(double squares, double count, double epsilon) {
    double spread = sqrt(squares / count + epsilon);
    return choose(spread == 0, 0, 1 / spread);
}

/* (g - mean(g) - y mean(g y)) / spread, for y the standardised x. */
INLINE double standardize_backward(double x, double mean, double inverse, double g, double g_mean,
                                   double gy_mean) {
    double y = deviation(x, mean) * inverse;
    return chain_mul_f64(choose(inverse < VANISHING, 0, inverse), g - g_mean - chain_mul_f64(y, gy_mean));
}

/* The weight and the bias apply in float, so they give the bits of a separate mul and add. */
INLINE double affine_in_float(double y, double weight, double bias) {
    return (double)((float)y * (float)weight + (float)bias);
}

INLINE double times_in_float(double g, double factor) {
    return (double)chain_mul_f32((float)g, (float)factor);
}

#define MOMENT_FORMULAS(X)                                                                       \
    X(substitute_inf, (x, substitute, largest), substitute_in_slice(x, substitute, largest))     \
    X(recentring, (a, b, range), recentring(a, b, range))                                        \
    X(shifted_product, (a, b, shift, strong), shifted_product(a, b, shift, strong))              \
    X(rest_of_limit, (y, largest), rest_of_limit(y, largest))                                    \
    X(inverse_spread, (squares, count, epsilon), inverse_spread(squares, count, epsilon))        \
    X(standardize, (x, mean, inverse, weight, bias),                                             \
      affine_in_float(deviation(x, mean) * inverse, weight, bias))                               \
    X(standardize_gradient, (x, mean, inverse, g, weight, g_sum, gy_sum, inverse_count),         \
      standardize_backward(x, mean, inverse, times_in_float(g, weight), (g_sum * inverse_count), \
                           (gy_sum * inverse_count)))

#define MOMENT_REDUCTIONS(X)                                                   \
    X(finite_sum, COMBINE_SUM, (x), substitute_inf(x, INF_SUBSTITUTE))         \
    X(squared_deviations, COMBINE_SUM, (x, mean), squared(deviation(x, mean))) \
    X(standardized_dot, COMBINE_SUM, (x, mean, inverse, g, weight),            \
      chain_mul_f64(times_in_float(g, weight), deviation(x, mean) * inverse))  \
    X(scaled_sum, COMBINE_SUM, (g, weight), times_in_float(g, weight))         \
    X(scale_gradient, COMBINE_SUM, (x, mean, inverse, g), times_in_float(g, deviation(x, mean) * inverse))

#endif
