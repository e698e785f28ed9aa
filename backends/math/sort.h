/* The order of sorting: NaN is the largest, -0 is below +0, and equal entries keep their places. */
#ifndef TAPELINE_MATH_SORT_H
#define TAPELINE_MATH_SORT_H

#include "backends/math/formulas.h"

/* The entries to put in order. Without data, all are equal. */
typedef struct {
    const void *data;
    tpn_dtype dtype;
    bool descending;
} sort_keys;

/* An integer that is less for an entry that comes earlier. */
INLINE int64_t sort_key(sort_keys keys, int64_t at) {
    int64_t key = !keys.data ? 0
                  : is_float(keys.dtype)
                      ? ordinal_of_term_f64(COMBINE_MAX, read_element_f64(keys.dtype, keys.data, at))
                      : read_element_i64(keys.dtype, keys.data, at);
    return keys.descending ? ~key : key;
}

INLINE bool comes_before(sort_keys keys, int64_t i, int64_t j) {
    int64_t first = sort_key(keys, i), second = sort_key(keys, j);
    return first == second ? i < j : first < second;
}

#endif
