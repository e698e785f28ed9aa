/* The elementwise ops that integers have. They compute in int64, and wrap around. */
#ifndef TAPELINE_MATH_INTEGER_H
#define TAPELINE_MATH_INTEGER_H

#include "backends/math/scalar.h"

#define WRAPPING(a, op, b) ((int64_t)((uint64_t)(a)op(uint64_t)(b)))

INLINE int64_t least_i64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest_i64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Each name is a row of BASIC_FORMULAS too. */
#define INTEGER_FORMULAS(X)                                         \
    X(abs, (x), x < 0 ? WRAPPING(0, -, x) : x)                      \
    X(mul, (x, y), WRAPPING(x, *, y))                               \
    X(maximum, (x, y), greatest_i64(x, y))                          \
    X(minimum, (x, y), least_i64(x, y))                             \
    X(clamp, (x, low, high), least_i64(greatest_i64(x, low), high)) \
    X(sign, (x), (x > 0) - (x < 0))                                 \
    X(copy, (x), x)                                                 \
    X(neg, (x), WRAPPING(0, -, x))                                  \
    X(add, (x, y), WRAPPING(x, +, y))                               \
    X(sub, (x, y), WRAPPING(x, -, y))                               \
    X(where, (condition, x, y), condition != 0 ? x : y)             \
    X(eq, (x, y), x == y)                                           \
    X(ne, (x, y), x != y)                                           \
    X(lt, (x, y), x < y)                                            \
    X(le, (x, y), x <= y)                                           \
    X(isinf, (x), 0)

#endif
