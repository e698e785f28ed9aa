/* What norms do to each entry, given what norms.h has found for its slice. Compiled for float and double. */

/* x times a power of two. That is 0 for an infinite norm, beside which an infinite entry counts as 1. */
INLINE real F(shifted)(real x, real shift) {
    real y = x * shift;
    return F(choose)(LIBM(fabs)(x) == (real)INFINITY, F(choose)(shift == 0, LIBM(copysign)((real)1, x), y),
                     y);
}

/* chain(g, sign(x) (|x| / norm)^(p - 1)) for a simple p. The key is 1 / scale, or the scale for an infinite
 * p. A slope of 0 comes from a factor, since a GPU divides 0 slowly. */
INLINE real F(times_simple_slope)(real x, real key, real divisor, real p, real g) {
    bool infinite = LIBM(fabs)(p) == (real)INFINITY, flat = (x == 0) | (infinite & (LIBM(fabs)(x) != key));
    real size = F(choose)(flat | infinite, 1, LIBM(fabs)(F(shifted)(x, key)));
    real power = F(choose)(p >= 2, size, 1) * F(choose)(p >= 3, size, 1);
    return F(chain)(g, LIBM(copysign)(power, x) / divisor * F(choose)(flat, 0, 1));
}

/* A gradient times length / norm, as a shift and the quotient of the other two parts. */
INLINE real F(scaled_back)(real g, real shift, real quotient) {
    return F(chain)(F(chain)(g, shift), quotient);
}

/* Each simple p has its own rows, in which the compiler drops what only the others need. */
#define SIMPLE_SLOPES(X, name, p)                                     \
    X(norm##name##_gradient, 4, F(times_simple_slope)(a, b, c, p, d)) \
    X(rescale##name##_gradient, 7, F(scaled_back)(d - F(times_simple_slope)(a, b, c, p, e), f, g))

#define SCALING_FORMULAS(X)                 \
    X(rescale, 4, F(shifted)(a, b) / c * d) \
    SIMPLE_SLOPES(X, 1, 1)                  \
    SIMPLE_SLOPES(X, 2, 2)                  \
    SIMPLE_SLOPES(X, 3, 3)                  \
    SIMPLE_SLOPES(X, _inf, (real)INFINITY)

#define SCALING_REDUCTIONS(X)               \
    X(max_size, 1, FOLD_MAX, LIBM(fabs)(a)) \
    X(shifted_dot, 3, FOLD_SUM, chain_f64(c, F(shifted)(a, b)))
