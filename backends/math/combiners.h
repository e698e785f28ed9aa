/* How a reduction combines its terms. combiners.inc has the arithmetic. */
#ifndef TAPELINE_MATH_COMBINERS_H
#define TAPELINE_MATH_COMBINERS_H

#include "backends/math/scalar.h"

/* Four of these have a second output, which they make from the reduction's last input. */
typedef enum {
    COMBINE_SUM,
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_MAX_TIES, /* also sums the last input over the entries that tie; ones count the ties */
    COMBINE_MIN_TIES,
    COMBINE_ARGMAX, /* also finds the least last input among the winners; indices give the first winner */
    COMBINE_ARGMIN
} combiner;

INLINE bool counts_ties(combiner kind) { return kind == COMBINE_MAX_TIES || kind == COMBINE_MIN_TIES; }
INLINE bool finds_index(combiner kind) { return kind == COMBINE_ARGMAX || kind == COMBINE_ARGMIN; }
INLINE bool has_second_output(combiner kind) { return counts_ties(kind) || finds_index(kind); }
INLINE bool seeks_max(combiner kind) {
    return kind == COMBINE_MAX || kind == COMBINE_MAX_TIES || kind == COMBINE_ARGMAX;
}

/* A number's ordinal is an integer that sorts as the number does, with -0 below +0. So one integer comparison
 * finds a maximum. Flipping a negative float's lower bits gives the ordinal, and flipping again undoes it. */
INLINE int32_t flipped_f32(int32_t bits) { return bits ^ (int32_t)((0 - ((uint32_t)bits >> 31)) >> 1); }
INLINE int64_t flipped_f64(int64_t bits) { return bits ^ (int64_t)((0 - ((uint64_t)bits >> 63)) >> 1); }
INLINE int32_t ordinal_f32(float x) { return flipped_f32((int32_t)bits_f32(x)); }
INLINE int64_t ordinal_f64(double x) { return flipped_f64((int64_t)bits_f64(x)); }
INLINE int64_t ordinal_i64(int64_t x) { return x; }
INLINE float from_ordinal_f32(int32_t ordinal) { return from_bits_f32((uint32_t)flipped_f32(ordinal)); }
INLINE double from_ordinal_f64(int64_t ordinal) { return from_bits_f64((uint64_t)flipped_f64(ordinal)); }
INLINE int64_t from_ordinal_i64(int64_t ordinal) { return ordinal; }

#endif
