/* The elementwise ops that integers have. They compute in int64, and wrap around. */
#ifndef TAPELINE_MATH_INTEGER_H
#define TAPELINE_MATH_INTEGER_H

#include "backends/math/scalar.h"

#define WRAPPING(a, op, b) ((int64_t)((uint64_t)(a)op(uint64_t)(b)))

INLINE int64_t least_i64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest_i64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Each name is a row of ELEMENTWISE_FORMULAS too. */
#define INTEGER_ELEMENTWISE_FORMULAS(X)           \
    X(abs, 1, a < 0 ? WRAPPING(0, -, a) : a)      \
    X(mul, 2, WRAPPING(a, *, b))                  \
    X(maximum, 2, greatest_i64(a, b))             \
    X(minimum, 2, least_i64(a, b))                \
    X(clamp, 3, least_i64(greatest_i64(a, b), c)) \
    X(copy, 1, a)                                 \
    X(neg, 1, WRAPPING(0, -, a))                  \
    X(add, 2, WRAPPING(a, +, b))                  \
    X(sub, 2, WRAPPING(a, -, b))                  \
    X(where, 3, a != 0 ? b : c)                   \
    X(eq, 2, a == b)                              \
    X(ne, 2, a != b)                              \
    X(lt, 2, a < b)                               \
    X(le, 2, a <= b)                              \
    X(isinf, 1, 0)

#endif
