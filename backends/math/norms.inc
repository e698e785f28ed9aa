/* What norms do to each entry, given what norms.h has found for its slice, for float and double. formulas.h
 * explains real, F, LIBM and the X(..) rows. */

/* x times `shift`, a power of two. The shift is 0 for an infinite norm, and an infinite x then gives +-1. */
INLINE real F(shifted)(real x, real shift) {
    real y = x * shift;
    return F(choose)(LIBM(fabs)(x) == (real)INFINITY, F(choose)(shift == 0, LIBM(copysign)((real)1, x), y),
                     y);
}

/* g times the norm's slope in x, which is sign(x) (|x| / norm)^(p - 1), for a simple p. `scale_term` is
 * 1 / scale, or the scale itself for an infinite p, and `divisor` is norm_divisor. Where the slope is 0, a
 * last factor makes it so, because a GPU divides 0 slowly. */
INLINE real F(times_simple_slope)(real x, real scale_term, real divisor, real p, real g) {
    bool infinite = LIBM(fabs)(p) == (real)INFINITY,
         flat = (x == 0) | (infinite & (LIBM(fabs)(x) != scale_term));
    real scaled = F(choose)(flat | infinite, 1, LIBM(fabs)(F(shifted)(x, scale_term)));
    real power = F(choose)(p >= 2, scaled, 1) * F(choose)(p >= 3, scaled, 1);
    return F(chain_mul)(g, LIBM(copysign)(power, x) / divisor * F(choose)(flat, 0, 1));
}

/* A gradient times length / norm, as a shift and the quotient of the other two parts. */
INLINE real F(scaled_back)(real g, real shift, real quotient) {
    return F(chain_mul)(F(chain_mul)(g, shift), quotient);
}

/* Each simple p has its own rows, in which the compiler drops what only the others need. The name 2
 * gives FORMULA_norm2_gradient and FORMULA_rescale2_gradient. */
#define SIMPLE_SLOPES(X, name, p)                                                         \
    X(norm##name##_gradient, (x, scale_term, divisor, g),                                 \
      F(times_simple_slope)(x, scale_term, divisor, p, g))                                \
    X(rescale##name##_gradient, (x, scale_term, divisor, g, projection, shift, quotient), \
      F(scaled_back)(g - F(times_simple_slope)(x, scale_term, divisor, p, projection), shift, quotient))

#define NORM_ENTRY_FORMULAS(X)                                                       \
    X(rescale, (x, shift, divisor, factor), F(shifted)(x, shift) / divisor * factor) \
    SIMPLE_SLOPES(X, 1, 1)                                                           \
    SIMPLE_SLOPES(X, 2, 2)                                                           \
    SIMPLE_SLOPES(X, 3, 3)                                                           \
    SIMPLE_SLOPES(X, _inf, (real)INFINITY)

#define NORM_ENTRY_REDUCTIONS(X)                \
    X(max_abs, COMBINE_MAX, (x), LIBM(fabs)(x)) \
    X(shifted_dot, COMBINE_SUM, (x, shift, g), chain_mul_f64(g, F(shifted)(x, shift)))
