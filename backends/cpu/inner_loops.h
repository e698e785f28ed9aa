/* The macros with which loops.inc makes an inner loop from each row of the tables in backends/math.
 *
 * map_loop.inc and reduce_loops.inc have generic loops, which take a row's scalar function as an argument.
 * Each row gets a one-line wrapper that calls such a loop. The compiler inlines the loop and the function
 * into the wrapper, and vectorises the result. A compact build inlines neither, so all rows share one
 * loop. */
#ifndef TAPELINE_CPU_INNER_LOOPS_H
#define TAPELINE_CPU_INNER_LOOPS_H

#include "backends/cpu/loops.h"
#include "backends/math/functions.h"

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(TPN_COMPACT)
#define GENERIC_LOOP static inline __attribute__((always_inline)) TARGET
#else
#define GENERIC_LOOP static TARGET
#endif

/* The iterations are independent, even if the output is one of the inputs. */
#define PRAGMA(text) _Pragma(#text)
#define SIMD PRAGMA(omp simd)
#define SIMD_WITH(clauses) PRAGMA(omp simd clauses)

/* Element i of each input array, as the arguments of a scalar function. */
#define ELEMENTS(x, i)                                                                                \
    (x).at[0][i], (x).at[1][i], (x).at[2][i], (x).at[3][i], (x).at[4][i], (x).at[5][i], (x).at[6][i], \
        (x).at[7][i]

/* Calls f(dtype, ..) with the dtype as a constant, so that each dtype gets its own copy of a generic loop. */
#ifdef TPN_COMPACT
#define CALL_WITH_DTYPE(f, dtype, ...) f(dtype, __VA_ARGS__)
#else
#define CALL_WITH_DTYPE(f, dtype, ...)              \
    switch (dtype) {                                \
    case TPN_F32: f(TPN_F32, __VA_ARGS__); break;   \
    case TPN_F64: f(TPN_F64, __VA_ARGS__); break;   \
    case TPN_F16: f(TPN_F16, __VA_ARGS__); break;   \
    case TPN_BF16: f(TPN_BF16, __VA_ARGS__); break; \
    case TPN_I64: f(TPN_I64, __VA_ARGS__); break;   \
    case TPN_I32: f(TPN_I32, __VA_ARGS__); break;   \
    case TPN_U8: f(TPN_U8, __VA_ARGS__); break;     \
    case TPN_BOOL: f(TPN_BOOL, __VA_ARGS__); break; \
    }
#endif

enum { TERMS_PER_PREFETCH = 128 };
enum { ALONG_PREFETCH_BYTES = 2 * TILE_BYTES }; /* how far ahead a reduction along a row prefetches */

/* NOLINTBEGIN(bugprone-macro-parentheses): `inputs` is a list of names */

#ifdef TPN_COMPACT
#define DEFINE_MAP_LOOP(...)
#define MAP_ENTRY(name, ...) [FORMULA_##name] = (map_loop *)F(formula_##name),
#else
#define MAP_ENTRY(name, ...) [FORMULA_##name] = LOOP(map_##name),
#define DEFINE_MAP_LOOP(name, inputs, expression)                                        \
    TARGET static void LOOP(map_##name)(ptrdiff_t n, void *out, const void *const *in) { \
        LOOP(map)(n, out, in, INPUT_COUNT inputs, F(formula_##name));                    \
    }
#endif

#define DEFINE_REDUCE_LOOPS(name, kind, inputs, term)                                     \
    TARGET NOINLINE static void LOOP(across_##name)(const reduce_args *args) {            \
        LOOP(across)(args, kind, INPUT_COUNT inputs, F(term_##name));                     \
    }                                                                                     \
    TARGET static void LOOP(along_##name)(const reduce_args *args) {                      \
        LOOP(along)(args, kind, INPUT_COUNT inputs, F(term_##name), LOOP(across_##name)); \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

#define REDUCE_ENTRY(name, ...) [REDUCE_##name] = {LOOP(along_##name), LOOP(across_##name)},

#endif
