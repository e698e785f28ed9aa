/* Gathers all the scalar math into tables. Each backend makes a kernel from each row, so a formula is written
 * only once, and gives the same bits on every device.
 *
 *     X(name, (inputs), expression)          a formula, which a map applies to each element: FORMULA_name
 *     X(name, combiner, (inputs), term)      a reduction, which combines the terms of a slice: REDUCE_name
 *
 * The inputs are listed in the order that a command gives them, and all have the command's compute type. A
 * sum of floats accumulates in double. Any other reduction stays in the compute type. */
#ifndef TAPELINE_MATH_FORMULAS_H
#define TAPELINE_MATH_FORMULAS_H

#include "backends/math/angles.h"
#include "backends/math/combiners.h"
#include "backends/math/elementary.h"
#include "backends/math/gelu.h"
#include "backends/math/integer.h"
#include "backends/math/random.h"
#include "backends/math/updates.h"

/* ---- An .inc file is C's template: it is compiled once for each type, with these names defined ----
 *     real         the type
 *     F(name)      name_f32, name_f64 or name_i64
 *     LIBM(sqrt)   the C library's function for the type
 *     WIDE(log)    a function of doubles that is accurate enough for the type
 *     ORDINAL      an integer type of the same width, in which a float can be made to sort as it does itself
 * INLINE marks a function that compiles for both the CPU and the GPU. */

#define LOWEST ((real)-INFINITY)
#define HIGHEST ((real)INFINITY)
#define PLUS(a, b) ((a) + (b))
#define IS_NAN(x) ((x) != (x))

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#define LIBM(name) name##f
#define WIDE(name) portable_##name
#include "backends/math/combiners.inc"
#include "backends/math/elementwise.inc"
#include "backends/math/norms.inc"
#include "backends/math/softmax.inc"
#include "backends/math/updates.inc"
#undef real
#undef F
#undef LIBM
#undef WIDE

#undef ORDINAL
#define ORDINAL int64_t
#define real double
#define F(name) name##_f64
#define LIBM(name) name
#define WIDE(name) name
#include "backends/math/combiners.inc"
#include "backends/math/elementwise.inc"
#include "backends/math/norms.inc"
#include "backends/math/softmax.inc"
#include "backends/math/updates.inc"
#undef real
#undef F
#undef LIBM
#undef WIDE

#undef LOWEST
#undef HIGHEST
#undef PLUS
#undef IS_NAN

#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#define PLUS(a, b) WRAPPING(a, +, b)
#define IS_NAN(x) false
#define real int64_t
#define F(name) name##_i64
#include "backends/math/combiners.inc"
#undef real
#undef F
#undef ORDINAL

#include "backends/math/norms.h"
#include "backends/math/softmax.h"

#include "backends/math/moments.h"

/* ---- The tables, by compute type ---- */

/* The rows of float64 that call no transcendental function of the C library. */
#define F64_BASIC_FORMULAS(X) \
    BASIC_FORMULAS(X)         \
    NORM_ENTRY_FORMULAS(X)    \
    SOFTMAX_ENTRY_FORMULAS(X) \
    NORM_FORMULAS(X) MOMENT_FORMULAS(X) SOFTMAX_FORMULAS(X) RANDOM_FORMULAS(X) ANGLE_FORMULAS(X)
#define F64_FORMULAS(X) F64_BASIC_FORMULAS(X) TRANSCENDENTAL_FORMULAS(X)
#define F32_FORMULAS(X) \
    BASIC_FORMULAS(X) TRANSCENDENTAL_FORMULAS(X) NORM_ENTRY_FORMULAS(X) SOFTMAX_ENTRY_FORMULAS(X)
#define I64_FORMULAS(X) INTEGER_FORMULAS(X) RANDOM_INTEGER_FORMULAS(X)
#define ALL_FORMULAS(X) F64_FORMULAS(X) RANDOM_INTEGER_FORMULAS(X)

#define PLAIN_REDUCTIONS(X)                      \
    X(sum, COMBINE_SUM, (x), x)                  \
    X(max, COMBINE_MAX, (x), x)                  \
    X(min, COMBINE_MIN, (x), x)                  \
    X(max_ties, COMBINE_MAX_TIES, (x, count), x) \
    X(min_ties, COMBINE_MIN_TIES, (x, count), x) \
    X(argmax, COMBINE_ARGMAX, (x, index), x)     \
    X(argmin, COMBINE_ARGMIN, (x, index), x)
#define FLOAT_REDUCTIONS(X)                                                                                \
    PLAIN_REDUCTIONS(X)                                                                                    \
    NORM_ENTRY_REDUCTIONS(X)                                                                               \
    SOFTMAX_ENTRY_REDUCTIONS(X)                                                                            \
    X(dot, COMBINE_SUM, (x, y), chain_mul_f64(x, y))                                                       \
    X(squared_error_gradient, COMBINE_SUM, (x, y, g), chain_mul_f64((double)x - (double)y, 2 * (double)g)) \
    X(squared_error, COMBINE_SUM, (prediction, target), squared((double)prediction - (double)target))
#define F32_REDUCTIONS(X) FLOAT_REDUCTIONS(X) UNSCALED_NORM_REDUCTIONS(X)
#define F64_REDUCTIONS(X) FLOAT_REDUCTIONS(X) NORM_REDUCTIONS(X) MOMENT_REDUCTIONS(X) SOFTMAX_REDUCTIONS(X)
#define I64_REDUCTIONS(X) PLAIN_REDUCTIONS(X)
#define ALL_REDUCTIONS(X) F64_REDUCTIONS(X) UNSCALED_NORM_REDUCTIONS(X)

#define FORMULA_CODE(name, ...) FORMULA_##name,
#define REDUCTION_CODE(name, ...) REDUCE_##name,
typedef enum { ALL_FORMULAS(FORMULA_CODE) FORMULA_COUNT } formula;
typedef enum { ALL_REDUCTIONS(REDUCTION_CODE) REDUCTION_COUNT } reduction;

/* This array and the enum above come from the same rows, so they have the same order. */
#define COMBINER_ENTRY(name, kind, ...) kind,
static inline combiner combiner_of(reduction r) {
    static const combiner kinds[] = {ALL_REDUCTIONS(COMBINER_ENTRY)};
    return kinds[r];
}

/* The reduction that merges the partial results of one with this combiner. */
#define MERGING_CASE(name, kind, ...) \
    case kind: return REDUCE_##name;
static inline reduction merging(combiner kind) {
    switch (kind) { PLAIN_REDUCTIONS(MERGING_CASE) }
    return REDUCTION_COUNT;
}

#endif
