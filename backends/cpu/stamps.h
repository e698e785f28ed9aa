/* How a row of a formula table becomes a loop. These expand in typed_loops.inc, which names the types. */
#ifndef TAPELINE_CPU_STAMPS_H
#define TAPELINE_CPU_STAMPS_H

#include "backends/cpu/loops.h"

/* The iterations are independent, even if the output is one of the inputs. */
#define SIMD _Pragma("omp simd")

#ifdef __GNUC__
#define NOINLINE __attribute__((noinline))
#define PREFETCH_LINE(address) __builtin_prefetch((const void *)(address), 0, 2) /* NOLINT */
#else
#define NOINLINE
#define PREFETCH_LINE(address) (void)(address)
#endif

/* EACH_n(ARRAY) finds the first n inputs, and EACH_n(ELEMENT) names their elements at i: a, b, c, .. */
#define EACH_1(X) X(a, 0)
#define EACH_2(X) EACH_1(X) X(b, 1)
#define EACH_3(X) EACH_2(X) X(c, 2)
#define EACH_4(X) EACH_3(X) X(d, 3)
#define EACH_5(X) EACH_4(X) X(e, 4)
#define EACH_6(X) EACH_5(X) X(f, 5)
#define EACH_7(X) EACH_6(X) X(g, 6)
#define EACH_8(X) EACH_7(X) X(h, 7)
#define ARRAY(name, index) const real *name##_array = in[index];
#define REST(name, index) name##_array + start,
#define ELEMENT(name, index)     \
    real name = name##_array[i]; \
    (void)name;

#define STAMP_MAP(name, inputs, expression)                                                        \
    TARGET static void LOOP(map_##name)(int64_t n, void *out, const void *const *in) {             \
        EACH_##inputs(ARRAY) real *y = out;                                                        \
        SIMD for (int64_t i = 0; i < n; i++) { EACH_##inputs(ELEMENT) y[i] = (real)(expression); } \
    }

/* A sum accumulates in SUM_TYPE, and the other folds in the compute type. */
#define FOLD_SUM_STAMP(...) STAMP_FOLD_IN(SUM_TYPE, SUM_F, __VA_ARGS__)
#define FOLD_MAX_STAMP(...) STAMP_FOLD_IN(real, F, __VA_ARGS__)
#define FOLD_MIN_STAMP FOLD_MAX_STAMP
#define FOLD_MAX_TIES_STAMP FOLD_MAX_STAMP
#define FOLD_MIN_TIES_STAMP FOLD_MAX_STAMP
#define FOLD_MAX_FIRST_STAMP FOLD_MAX_STAMP
#define FOLD_MIN_FIRST_STAMP FOLD_MAX_STAMP
#define STAMP_FOLD(name, inputs, kind, term) kind##_STAMP(across_##name, along_##name, inputs, kind, term)

#define FOLD_INTO(fn, kind, slot, term, term_tally)                                     \
    if (fold_has_tally(kind))                                                           \
        tally[slot] = fn(fold_tally)(kind, value[slot], tally[slot], term, term_tally); \
    value[slot] = fn(fold_value)(kind, value[slot], term);

enum { ACROSS_RUN = 128 }; /* elements between prefetches */

/* Folds `count` terms, from element `start` on, into accumulators 0, 1, 2, .. */
#define FOLD_RUN(type, fn, inputs, kind, term, start, count) \
    SIMD for (int64_t slot = 0; slot < (count); slot++) {    \
        int64_t i = (start) + slot;                          \
        EACH_##inputs(ELEMENT) type next = (type)(term);     \
        FOLD_INTO(fn, kind, slot, next, last_array[i])       \
    }

/* Asks for the part of the first input that lies `ahead` bytes after these `count` elements. The address is
 * an integer, as it may be outside any array. */
#define PREFETCH_RUN(start, count)                                      \
    for (uintptr_t byte = 0; byte < (count) * sizeof(real); byte += 64) \
        PREFETCH_LINE((uintptr_t)(a_array + (start)) + (uintptr_t)ahead + byte);

#define FOLD_HALVES(fn, kind, half)                                           \
    SIMD for (int slot = 0; slot < (half); slot++) {                          \
        FOLD_INTO(fn, kind, slot, value[slot + (half)], tally[slot + (half)]) \
    }

#define STAMP_FOLD_IN(type, fn, across, along, inputs, kind, term)                                          \
    TARGET NOINLINE static void LOOP(across)(int64_t n, void *values, void *tallies, const void *const *in, \
                                             int64_t ahead) {                                               \
        EACH_##inputs(ARRAY) const real *last_array = in[(inputs)-1];                                       \
        for (int64_t start = 0; start < n; start += ACROSS_RUN) {                                           \
            type *value = (type *)values + start, *tally = (type *)tallies + start;                         \
            int64_t count = least_i64(ACROSS_RUN, n - start);                                               \
            if (ahead) PREFETCH_RUN(start, ACROSS_RUN)                                                      \
            FOLD_RUN(type, fn, inputs, kind, term, start, count)                                            \
        }                                                                                                   \
    }                                                                                                       \
    TARGET static void LOOP(along)(int64_t n, void *values, void *tallies, const void *const *in,           \
                                   bool first) {                                                            \
        const int64_t ahead = TILE_BYTES;                                                                   \
        EACH_##inputs(ARRAY) const real *last_array = in[(inputs)-1];                                       \
        type value[LANES], tally[LANES]; /* local, so that they can stay in registers */                    \
        SIMD for (int slot = 0; slot < LANES; slot++) {                                                     \
            value[slot] = fn(fold_identity)(kind);                                                          \
            tally[slot] = fn(tally_identity)(kind);                                                         \
        }                                                                                                   \
        if (!first) memcpy(value, values, sizeof value);                                                    \
        if (!first && fold_has_tally(kind)) memcpy(tally, tallies, sizeof tally);                           \
        int64_t start = 0;                                                                                  \
        for (; start + LANES <= n; start += LANES) {                                                        \
            PREFETCH_RUN(start, LANES)                                                                      \
            FOLD_RUN(type, fn, inputs, kind, term, start, LANES)                                            \
        }                                                                                                   \
        memcpy(values, value, sizeof value);                                                                \
        if (fold_has_tally(kind)) memcpy(tallies, tally, sizeof tally);                                     \
        if (start < n) LOOP(across)(n - start, values, tallies, (const void *[]){EACH_##inputs(REST)}, 0);  \
    }

/* Folds the lanes into the first. Only the folds that merge need this, and only they have the type for it. */
#define STAMP_COLLAPSE(name, inputs, kind, term)                                                        \
    TARGET static void LOOP(collapse_##name)(void *values, void *tallies) {                             \
        real *value = values, *tally = tallies;                                                         \
        FOLD_HALVES(F, kind, 16)                                                                        \
        FOLD_HALVES(F, kind, 8) FOLD_HALVES(F, kind, 4) FOLD_HALVES(F, kind, 2) FOLD_HALVES(F, kind, 1) \
    }

/* Unit strides get a loop of their own, which vectorises. */
#define FOR_EACH_COLUMN(statement)             \
    if (stride == 1) {                         \
        SIMD for (int64_t i = 0; i < n; i++) { \
            int64_t at = i;                    \
            statement;                         \
        }                                      \
    } else {                                   \
        for (int64_t i = 0; i < n; i++) {      \
            int64_t at = i * stride;           \
            statement;                         \
        }                                      \
    }

#define LOAD_CASE(dtype, stored, widened, from_real, from_integer)                               \
    case dtype:                                                                                  \
        FOR_EACH_COLUMN(stored x = ((const stored *)data)[offset + at]; to[i] = (real)(widened)) \
        break;

#define STORE_CASE(dtype, stored, widened, from_real, from_integer)                                      \
    case dtype:                                                                                          \
        FOR_EACH_COLUMN(real x = from[i]; ((stored *)data)[offset + at] = PICK(from_real, from_integer)) \
        break;

#define MAP_ENTRY(name, inputs, expression) [FORMULA_##name] = LOOP(map_##name),
#define COLLAPSE_ENTRY(name, inputs, kind, term) [kind] = LOOP(collapse_##name),
#define FOLD_ENTRY(name, inputs, kind, term) [REDUCE_##name] = {LOOP(along_##name), LOOP(across_##name)},

#endif
