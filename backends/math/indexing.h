/* The two kinds of scatter, and what the one by totals needs on every device. */
#ifndef TAPELINE_MATH_INDEXING_H
#define TAPELINE_MATH_INDEXING_H

#include "backends/math/scalar.h"

typedef enum {
    SCATTER_TERMS, /* adds each value to its target */
    SCATTER_TOTALS /* sums the values that share a target, and adds that */
} scatter_kind;

/* One of the indices. Its place counts along j, and then over the other axes that the indices have. A stable
 * sort by index brings together the entries that share their targets, in order of rising j. */
typedef struct {
    uint32_t index, place;
} index_entry;

/* It is a radix sort, from the lowest digit up, with the fewest digits of up to 8 bits. */
enum { MOST_DIGIT_BITS = 8 };

typedef struct {
    int count, bits;
} index_digits;

INLINE index_digits digits_below(int64_t bound) {
    int bits = 1;
    while ((bound - 1) >> bits > 0)
        bits++;
    int count = (bits + MOST_DIGIT_BITS - 1) / MOST_DIGIT_BITS;
    index_digits digits = {count, (bits + count - 1) / count};
    return digits;
}

INLINE uint32_t digit_of(index_entry entry, int digit, int bits) {
    return entry.index >> digit * bits & ((1U << bits) - 1);
}

/* Adds a total to a 16-bit element by way of its master copy, as tpn_build_up does. Returns the new master.
 */
INLINE float add_to_master(float master, tpn_dtype dtype, uint16_t *element, double total) {
    bool is_f16 = dtype == TPN_F16;
    float held = is_f16 ? widen_f16(*element) : widen_bf16(*element);
    float term = is_f16 ? widen_f16(narrow(total, 10, 15)) : widen_bf16(narrow(total, 7, 127));
    master = (round_alike(master, held, is_f16) ? master : held) + term;
    *element = is_f16 ? narrow(master, 10, 15) : narrow(master, 7, 127);
    return master;
}

#endif
