/* Gathers every scalar formula into the tables from which each backend stamps out its kernels.
 *
 * A formula is X(name, inputs, expression), and a reduction is X(name, inputs, fold, term). Expressions and
 * terms name their inputs a to h, all of the command's compute type. A sum of floats accumulates in double;
 * any other fold in the compute type. */
#ifndef TAPELINE_MATH_FORMULAS_H
#define TAPELINE_MATH_FORMULAS_H

#include "backends/math/elementary.h"
#include "backends/math/integer.h"
#include "backends/math/random.h"

/* The last four keep a tally beside the winner, from their last input: its sum over the entries that tie, or
 * its least value among the winners. */
typedef enum {
    FOLD_SUM,
    FOLD_MAX,
    FOLD_MIN,
    FOLD_MAX_TIES,
    FOLD_MIN_TIES,
    FOLD_MAX_FIRST,
    FOLD_MIN_FIRST
} fold_kind;

INLINE bool fold_has_tally(fold_kind kind) { return kind >= FOLD_MAX_TIES; }
INLINE bool fold_finds_first(fold_kind kind) { return kind >= FOLD_MAX_FIRST; }
INLINE bool fold_seeks_max(fold_kind kind) {
    return kind == FOLD_MAX || kind == FOLD_MAX_TIES || kind == FOLD_MAX_FIRST;
}

/* A number's rank is an integer that orders as it does, with -0 below +0 and NaN at the end that wins.
 * Integer comparisons are the quick way to all three. Flipping a negative float's lower bits is its own
 * inverse. */
INLINE int32_t flipped_f32(int32_t bits) { return bits ^ (int32_t)((0 - ((uint32_t)bits >> 31)) >> 1); }
INLINE int64_t flipped_f64(int64_t bits) { return bits ^ (int64_t)((0 - ((uint64_t)bits >> 63)) >> 1); }
INLINE int32_t rank_f32(float x) { return flipped_f32((int32_t)bits_f32(x)); }
INLINE int64_t rank_f64(double x) { return flipped_f64((int64_t)bits_f64(x)); }
INLINE uint64_t bits_i64(int64_t x) { return (uint64_t)x; }
INLINE int64_t rank_i64(int64_t x) { return x; }
INLINE float of_rank_f32(int32_t rank) { return from_bits_f32((uint32_t)flipped_f32(rank)); }
INLINE double of_rank_f64(int64_t rank) { return from_bits_f64((uint64_t)flipped_f64(rank)); }
INLINE int64_t of_rank_i64(int64_t rank) { return rank; }

/* UPDATE_CLEAR zeroes the gradients, and has no settings, rate or clock. */
typedef enum { UPDATE_CLEAR, UPDATE_SGD, UPDATE_MOMENTUM, UPDATE_ADAM } update_rule;

typedef struct {
    double beta1, beta2, epsilon, weight_decay; /* beta1 is SGD's momentum too */
    bool decoupled, nesterov;
} update_settings;

/* A parameter's steps so far, t, and beta^t by repeated products. It starts at {0, 1, 1}. */
typedef struct {
    double steps, beta1_power, beta2_power;
} update_clock;

INLINE void tick(update_clock *clock, update_settings settings) {
    clock->steps += 1;
    clock->beta1_power *= settings.beta1;
    clock->beta2_power *= settings.beta2;
}

/* ---- The texts that are compiled once for each type ---- */

#define LOWEST ((real)-INFINITY)
#define HIGHEST ((real)INFINITY)
#define PLUS(a, b) ((a) + (b))
#define IS_NAN(x) ((x) != (x))

#define real float
#define RANK int32_t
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

#undef RANK
#define RANK int64_t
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
#undef RANK

#include "backends/math/norms.h"
#include "backends/math/softmax.h"

#include "backends/math/moments.h"

/* ---- The tables, by compute type. Expand one with `real`, F and LIBM defined for that type. ---- */

#define F32_FORMULAS(X) ELEMENTWISE_FORMULAS(X) SCALING_FORMULAS(X) SHARE_FORMULAS(X)
#define F64_FORMULAS(X) \
    F32_FORMULAS(X) NORM_FORMULAS(X) MOMENT_FORMULAS(X) SOFTMAX_FORMULAS(X) RANDOM_FORMULAS(X)
#define I64_FORMULAS(X) INTEGER_ELEMENTWISE_FORMULAS(X) RANDOM_INTEGER_FORMULAS(X)

/* A fold of the inputs themselves, which is also how its partial results are merged. */
#define PLAIN_FOLDS(X)                 \
    X(sum, 1, FOLD_SUM, a)             \
    X(max, 1, FOLD_MAX, a)             \
    X(min, 1, FOLD_MIN, a)             \
    X(max_ties, 2, FOLD_MAX_TIES, a)   \
    X(min_ties, 2, FOLD_MIN_TIES, a)   \
    X(max_first, 2, FOLD_MAX_FIRST, a) \
    X(min_first, 2, FOLD_MIN_FIRST, a)
#define FLOAT_REDUCTIONS(X)              \
    PLAIN_FOLDS(X)                       \
    SCALING_REDUCTIONS(X)                \
    SHARE_REDUCTIONS(X)                  \
    X(dot, 2, FOLD_SUM, chain_f64(a, b)) \
    X(squared_error, 2, FOLD_SUM, squared((double)a - (double)b))
#define I64_REDUCTIONS(X) PLAIN_FOLDS(X)
#define F32_REDUCTIONS(X) FLOAT_REDUCTIONS(X) UNSCALED_NORM_REDUCTIONS(X)
#define F64_REDUCTIONS(X) FLOAT_REDUCTIONS(X) NORM_REDUCTIONS(X) MOMENT_REDUCTIONS(X) SOFTMAX_REDUCTIONS(X)
#define ALL_REDUCTIONS(X) F64_REDUCTIONS(X) UNSCALED_NORM_REDUCTIONS(X)

#define FORMULA_CODE(name, ...) FORMULA_##name,
#define REDUCTION_CODE(name, ...) REDUCE_##name,
typedef enum { F64_FORMULAS(FORMULA_CODE) RANDOM_INTEGER_FORMULAS(FORMULA_CODE) FORMULA_COUNT } formula;
typedef enum { ALL_REDUCTIONS(REDUCTION_CODE) REDUCTION_COUNT } reduction;

#define FOLD_OF_ROW(name, inputs, fold, term) fold,
static inline fold_kind fold_of(reduction r) {
    static const fold_kind folds[] = {ALL_REDUCTIONS(FOLD_OF_ROW)};
    return folds[r];
}

/* The reduction that merges a fold's partial results. The table begins with these, in the folds' order. */
static inline reduction merging(fold_kind kind) { return (reduction)kind; }

#endif
