/* Finding the largest entries of a row, by way of integers that sort as the entries do. */
#ifndef TAPELINE_MATH_RANKS_H
#define TAPELINE_MATH_RANKS_H

#include "backends/math/combiners.h"
#include "backends/math/integer.h"

/* The ordinal of a float64, from its bits. Any NaN is the largest. */
INLINE int64_t ordinal_of_bits(int64_t bits) {
    return (bits & INT64_MAX) > (int64_t)bits_f64(INF) ? INT64_MAX : flipped_f64(bits);
}

/* The ordinal of a float32, and below it the position, backwards. So no two entries of a row have the same
 * key, and the first of two equal entries has the larger. */
INLINE int64_t rank_key(int64_t bits, int64_t position) {
    int64_t size = bits & INT32_MAX, ordinal = size > 0x7f800000 ? INT32_MAX : bits < 0 ? ~size : size;
    return (int64_t)((uint64_t)ordinal << 32 | ((uint64_t)position ^ UINT32_MAX));
}

/* A key that orders the entries at a level by position, backwards, and keeps the others above or below them.
 */
INLINE int64_t tie_key(int64_t ordinal, int64_t level, int64_t position, int64_t count) {
    return ordinal > level ? count : ordinal == level ? count - 1 - position : -1;
}

#define RANK_FORMULAS(X)                                                                    \
    X(ordinal, (bits), ordinal_of_bits(bits))                                               \
    X(rank_key, (bits, position), rank_key(bits, position))                                 \
    X(key_position, (key, modulus), (uint32_t)~key % (uint32_t)modulus)                     \
    X(tie_key, (ordinal, level, position, count), tie_key(ordinal, level, position, count)) \
    X(raised_level, (level, trial, count_above, k), count_above >= k ? WRAPPING(trial, +, 1) : level)

#define RANK_REDUCTIONS(X) X(count_above, COMBINE_SUM, (x, level), x > level)

#endif
