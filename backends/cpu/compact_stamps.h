/* The stamps of a compact build: the same operations in the same order, in the least code. */
#ifndef TAPELINE_CPU_COMPACT_STAMPS_H
#define TAPELINE_CPU_COMPACT_STAMPS_H

#include "backends/compact.h"
#include "backends/cpu/stamps.h"

#undef STAMP_MAP
#define STAMP_MAP(name, inputs, expression)                                     \
    static void LOOP(map_##name)(int64_t n, void *out, const void *const *in) { \
        EACH_##inputs(ARRAY) real *y = out;                                     \
        for (size_t i = 0; i < (size_t)n; i++) {                                \
            EACH_##inputs(ELEMENT) y[i] = (real)(expression);                   \
        }                                                                       \
    }

#undef MAP_ENTRY
#define MAP_ENTRY(name, inputs, expression)                                      \
    [FORMULA_##name] = _Generic((real)0, double                                  \
                                : LACKS_IN_FLOAT64(FORMULA_##name), default : 0) \
                           ? NULL                                                \
                           : LOOP(map_##name),

#undef FOR_EACH_TERM
#define FOR_EACH_TERM(inputs, ahead, statement) \
    (void)(ahead);                              \
    for (size_t i = 0; i < (size_t)n; i++) {    \
        EACH_##inputs(ELEMENT) statement;       \
    }

typedef void across_loop(int64_t n, void *values, void *tallies, const void *const *in, int64_t ahead);

/* Folding along is folding across, a term for each lane at a time. */
NOINLINE static void fold_by_lanes(size_t n, void *values, void *tallies, const void *const *in,
                                   across_loop *across, int inputs, size_t size, size_t lanes) {
    for (size_t start = 0; start < n; start += lanes) {
        const void *rest[MAX_INPUTS];
        for (int v = 0; v < inputs; v++)
            rest[v] = (const char *)in[v] + start * size;
        across((int64_t)(n - start < lanes ? n - start : lanes), values, tallies, rest, 0);
    }
}

#undef SUM_ALONG
#define SUM_ALONG(across, along, inputs, kind, term)                                              \
    ALONG(along) {                                                                                \
        if (first) memset(values, 0, LANES * sizeof(SUM_TYPE));                                   \
        fold_by_lanes((size_t)n, values, tallies, in, LOOP(across), inputs, sizeof(real), LANES); \
    }

#undef EXTREME_ALONG
#define EXTREME_ALONG(across, along, inputs, kind, term)                                      \
    ALONG(along) {                                                                            \
        if (first) *(real *)values = F(fold_identity)(kind);                                  \
        if (first && fold_has_tally(kind)) *(real *)tallies = F(tally_identity)(kind);        \
        fold_by_lanes((size_t)n, values, tallies, in, LOOP(across), inputs, sizeof(real), 1); \
    }

#undef FOR_EACH_COLUMN
#define FOR_EACH_COLUMN(statement)                                                  \
    for (ptrdiff_t i = 0, at = 0; i < (ptrdiff_t)n; i++, at += (ptrdiff_t)stride) { \
        statement;                                                                  \
    }

#undef LOAD_CASE
#define LOAD_CASE(dtype, stored, widened, from_real, from_integer)                                   \
    case dtype:                                                                                      \
        if (!LACKS_DTYPE(dtype))                                                                     \
            FOR_EACH_COLUMN(stored x = ((const stored *)data)[offset + at]; to[i] = (real)(widened)) \
        break;

#undef STORE_CASE
#define STORE_CASE(dtype, stored, widened, from_real, from_integer)                                          \
    case dtype:                                                                                              \
        if (!LACKS_DTYPE(dtype))                                                                             \
            FOR_EACH_COLUMN(real x = from[i]; ((stored *)data)[offset + at] = PICK(from_real, from_integer)) \
        break;

#endif
