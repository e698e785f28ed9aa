/* How a row of a formula table becomes a loop. These expand in typed_loops.inc, which names the types. */
#ifndef TAPELINE_CPU_STAMPS_H
#define TAPELINE_CPU_STAMPS_H

#include "backends/cpu/loops.h"

/* The iterations are independent, even if the output is one of the inputs. */
#define PRAGMA(text) _Pragma(#text)
#define SIMD PRAGMA(omp simd)
#define SIMD_WITH(clauses) PRAGMA(omp simd clauses)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and statements */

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

/* ---- Folds ---- */

/* Asks for a later part of the first input. */
#define PREFETCH_RUN(start, count, ahead, cache)                                \
    for (uintptr_t byte = 0; byte < (count) * sizeof(real); byte += CACHE_LINE) \
        PREFETCH(a_array + (start), (uintptr_t)(ahead) + byte, cache);

enum { FOLD_RUN = 128 }; /* elements between prefetches */

/* The statement, for each element i of n. */
#define FOR_EACH_TERM(inputs, ahead, statement)                                          \
    for (int64_t start = 0; start < n; start += FOLD_RUN) {                              \
        int64_t end = least_i64(start + FOLD_RUN, n);                                    \
        if (ahead) PREFETCH_RUN(start, FOLD_RUN, ahead, SECOND_CACHE)                    \
        SIMD for (int64_t i = start; i < end; i++) { EACH_##inputs(ELEMENT) statement; } \
    }

/* The statement, for each element i of n's whole rounds of lanes. Leaves `start` at the first of the rest. */
#define FOR_EACH_LANE(inputs, statement)                    \
    for (; start + LANES <= n; start += LANES) {            \
        PREFETCH_RUN(start, LANES, TILE_BYTES, FIRST_CACHE) \
        SIMD for (int lane = 0; lane < LANES; lane++) {     \
            int64_t i = start + lane;                       \
            EACH_##inputs(ELEMENT) statement;               \
        }                                                   \
    }

#define FOLD_SUM_STAMP STAMP_SUM
#define FOLD_MAX_STAMP STAMP_EXTREME
#define FOLD_MIN_STAMP STAMP_EXTREME
#define FOLD_MAX_TIES_STAMP STAMP_EXTREME
#define FOLD_MIN_TIES_STAMP STAMP_EXTREME
#define FOLD_MAX_FIRST_STAMP STAMP_EXTREME
#define FOLD_MIN_FIRST_STAMP STAMP_EXTREME
#define STAMP_FOLD(name, inputs, kind, term) kind##_STAMP(across_##name, along_##name, inputs, kind, term)

#define ACROSS(name)                                                                                      \
    TARGET NOINLINE static void LOOP(name)(int64_t n, void *values, void *tallies, const void *const *in, \
                                           int64_t ahead)
#define ALONG(name) \
    TARGET static void LOOP(name)(int64_t n, void *values, void *tallies, const void *const *in, bool first)

#define STAMP_SUM(across, along, inputs, kind, term) \
    SUM_ACROSS(across, inputs, kind, term) SUM_ALONG(across, along, inputs, kind, term)
#define STAMP_EXTREME(across, along, inputs, kind, term) \
    EXTREME_ACROSS(across, inputs, kind, term) EXTREME_ALONG(across, along, inputs, kind, term)

/* A sum accumulates in SUM_TYPE. */
#define SUM_ACROSS(across, inputs, kind, term)                                                   \
    ACROSS(across) {                                                                             \
        EACH_##inputs(ARRAY) SUM_TYPE *sum = values;                                             \
        (void)tallies;                                                                           \
        FOR_EACH_TERM(inputs, ahead, sum[i] = SUM_F(fold_value)(kind, sum[i], (SUM_TYPE)(term))) \
    }

/* Along a chunk its lanes are local, so that they can stay in registers. */
#define SUM_ALONG(across, along, inputs, kind, term)                                                       \
    ALONG(along) {                                                                                         \
        EACH_##inputs(ARRAY) SUM_TYPE lanes[LANES] = {0};                                                  \
        if (!first) memcpy(lanes, values, sizeof lanes);                                                   \
        int64_t start = 0;                                                                                 \
        FOR_EACH_LANE(inputs, lanes[lane] = SUM_F(fold_value)(kind, lanes[lane], (SUM_TYPE)(term)))        \
        memcpy(values, lanes, sizeof lanes);                                                               \
        if (start < n) LOOP(across)(n - start, values, tallies, (const void *[]){EACH_##inputs(REST)}, 0); \
    }

#define EXTREME_ACROSS(across, inputs, kind, term)                                \
    ACROSS(across) {                                                              \
        EACH_##inputs(ARRAY) real *value = values, *tally = tallies;              \
        const real *keys = in[(inputs)-1];                                        \
        FOR_EACH_TERM(inputs, ahead,                                              \
                      if (fold_has_tally(kind)) tally[i] =                        \
                          F(fold_tally)(kind, value[i], tally[i], term, keys[i]); \
                      value[i] = F(fold_value)(kind, value[i], term))             \
    }

#define RAISE(best, rank) best = (rank) > best ? (rank) : best

/* An extreme is the same in any order. Along a chunk, one pass finds the winning rank, and a second, over
 * what is now in the cache, the tally of those that have it. Long chunks go by lanes, which prefetch. */
#define EXTREME_ALONG(across, along, inputs, kind, term)                                                     \
    ALONG(along) {                                                                                           \
        EACH_##inputs(ARRAY) real *value = values, *tally = tallies, count = 0;                              \
        const real *keys = in[(inputs)-1];                                                                   \
        RANK flip = fold_seeks_max(kind) ? 0 : -1, best = F(rank)(F(fold_identity)(kind)) ^ flip;            \
        int64_t start = 0;                                                                                   \
        if (n >= FOLD_RUN) {                                                                                 \
            RANK lanes[LANES];                                                                               \
            SIMD for (int lane = 0; lane < LANES; lane++) lanes[lane] = best;                                \
            FOR_EACH_LANE(inputs, RANK rank = F(rank_of_term)(kind, term) ^ flip; RAISE(lanes[lane], rank))  \
            SIMD_WITH(reduction(max : best)) for (int i = 0; i < LANES; i++) { RAISE(best, lanes[i]); }      \
        }                                                                                                    \
        SIMD_WITH(reduction(max : best)) for (int64_t i = start; i < n; i++) {                               \
            EACH_##inputs(ELEMENT) RANK rank = F(rank_of_term)(kind, term) ^ flip;                           \
            RAISE(best, rank);                                                                               \
        }                                                                                                    \
        real winner = F(of_rank)(best ^ flip);                                                               \
        RANK least = F(rank)(F(tally_identity)(FOLD_MAX_FIRST));                                             \
        SIMD_WITH(reduction(+ : count) reduction(min : least))                                               \
        for (int64_t i = 0; i < (fold_has_tally(kind) ? n : 0); i++) {                                       \
            EACH_##inputs(ELEMENT) real x = term;                                                            \
            if (fold_finds_first(kind)) {                                                                    \
                RANK key =                                                                                   \
                    F(rank)(F(choose)(F(is_winner)(x, winner), keys[i], F(tally_identity)(FOLD_MAX_FIRST))); \
                least = key < least ? key : least;                                                           \
            } else {                                                                                         \
                count += F(choose)(F(ties_winner)(x, winner), keys[i], 0);                                   \
            }                                                                                                \
        }                                                                                                    \
        if (fold_finds_first(kind)) count = F(of_rank)(least);                                               \
        if (fold_has_tally(kind))                                                                            \
            *tally = first ? count : F(fold_tally)(kind, *value, *tally, winner, count);                     \
        *value = first ? winner : F(fold_value)(kind, *value, winner);                                       \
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
#define FOLD_ENTRY(name, inputs, kind, term) [REDUCE_##name] = {LOOP(along_##name), LOOP(across_##name)},

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
