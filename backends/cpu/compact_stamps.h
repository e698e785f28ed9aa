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

typedef void across_loop(int64_t n, void *values, void *tallies, const void *const *in);

/* Folding along is folding across, LANES terms at a time. */
static void fold_by_lanes(size_t n, void *values, void *tallies, const void *const *in, across_loop *across,
                          int inputs, size_t size) {
    for (size_t start = 0; start < n; start += LANES) {
        const void *rest[MAX_INPUTS];
        for (int v = 0; v < inputs; v++)
            rest[v] = (const char *)in[v] + start * size;
        across((int64_t)(n - start < LANES ? n - start : LANES), values, tallies, rest);
    }
}

#undef STAMP_FOLD_IN
#define STAMP_FOLD_IN(type, fn, across, along, inputs, kind, term)                                       \
    static void LOOP(across)(int64_t n, void *values, void *tallies, const void *const *in) {            \
        EACH_##inputs(ARRAY) const real *last_array = in[(inputs)-1];                                    \
        type *value = values, *tally = tallies;                                                          \
        for (size_t i = 0; i < (size_t)n; i++) {                                                         \
            EACH_##inputs(ELEMENT) type next = (type)(term);                                             \
            FOLD_INTO(fn, kind, i, next, last_array[i])                                                  \
        }                                                                                                \
    }                                                                                                    \
    static void LOOP(along)(int64_t n, void *values, void *tallies, const void *const *in, bool first) { \
        for (int slot = 0; first && slot < LANES; slot++) {                                              \
            ((type *)values)[slot] = fn(fold_identity)(kind);                                            \
            if (fold_has_tally(kind)) ((type *)tallies)[slot] = fn(tally_identity)(kind);                \
        }                                                                                                \
        fold_by_lanes((size_t)n, values, tallies, in, LOOP(across), inputs, sizeof(real));               \
    }

/* A sum of floats has lanes of double, so no sum collapses in a type that its own loop does not add in. */
#undef STAMP_COLLAPSE
#define STAMP_COLLAPSE(name, inputs, kind, term)                                                      \
    static void LOOP(collapse_##name)(void *values, void *tallies) {                                  \
        for (int half = LANES / 2; half > 0; half /= 2)                                               \
            LOOP(across_##name)                                                                       \
            (half, values, tallies, (const void *[]){(real *)values + half, (real *)tallies + half}); \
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
