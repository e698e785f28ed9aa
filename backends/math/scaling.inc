/* What norms do to each entry, given what norms.h has found for its slice. Compiled for float and double. */

/* x times a power of two. That is 0 for an infinite norm, beside which an infinite entry counts as 1. */
INLINE real F(shifted)(real x, real shift) {
    real y = x * shift;
    return F(choose)(LIBM(fabs)(x) == (real)INFINITY, F(choose)(shift == 0, LIBM(copysign)((real)1, x), y),
                     y);
}

/* chain(g, sign(x) (|x| / norm)^(p - 1)) for a simple p. The key is 1 / scale, or the scale for an infinite
 * p. */
INLINE real F(times_simple_slope)(real x, real key, real divisor, real p, real g) {
    real size = LIBM(fabs)(F(shifted)(x, key));
    real power = F(choose)(p >= 2, size, 1) * F(choose)(p >= 3, size, 1);
    power = F(choose)(LIBM(fabs)(p) == (real)INFINITY, F(choose)(LIBM(fabs)(x) == key, 1, 0), power);
    return F(chain)(g, LIBM(copysign)(F(choose)(x == 0, 0, power), x) / divisor);
}

/* A gradient times length / norm, as a shift and the quotient of the other two parts. */
INLINE real F(scaled_back)(real g, real shift, real quotient) {
    return F(chain)(F(chain)(g, shift), quotient);
}

#define SCALING_FORMULAS(X)                                          \
    X(simple_norm_gradient, 5, F(times_simple_slope)(a, b, c, d, e)) \
    X(rescale, 4, F(shifted)(a, b) / c * d)                          \
    X(simple_rescale_gradient, 8, F(scaled_back)(e - F(times_simple_slope)(a, b, c, d, f), g, h))

#define SCALING_REDUCTIONS(X) X(shifted_dot, 3, FOLD_SUM, chain_f64(c, F(shifted)(a, b)))
