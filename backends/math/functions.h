/* Each row of the tables in formulas.h as a scalar function, for the kernels to call:
 *
 *     X(sub, (a, b), a - b)     becomes     float formula_sub_f32(float a, float b, ..) { return a - b; }
 *
 * and a reduction's row becomes term_NAME_f32. Every function has MAX_INPUTS parameters, and ignores those
 * that its row does not name, so one loop can run any of them. */
#ifndef TAPELINE_MATH_FUNCTIONS_H
#define TAPELINE_MATH_FUNCTIONS_H

#include "backends/layout.h"
#include "backends/math/formulas.h"

static_assert(MAX_INPUTS == 8, "the macros here list eight parameters");

#ifdef __GNUC__
#define MAYBE_UNUSED __attribute__((unused))
#else
#define MAYBE_UNUSED
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and lists of names */

/* For a row's inputs (x, g), INPUT_COUNT is 2, and PARAMETERS is `real x, real g, real unused1, ..`. */
#define NINTH(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define INPUT_COUNT(...) NINTH(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define PARAMETER(name) MAYBE_UNUSED real name
#define FIRST_EIGHT(a, b, c, d, e, f, g, h, ...)                                                      \
    PARAMETER(a), PARAMETER(b), PARAMETER(c), PARAMETER(d), PARAMETER(e), PARAMETER(f), PARAMETER(g), \
        PARAMETER(h)
#define PARAMETERS(...) \
    FIRST_EIGHT(__VA_ARGS__, unused1, unused2, unused3, unused4, unused5, unused6, unused7, 0)

#define DEFINE_FORMULA(name, inputs, expression) \
    INLINE real F(formula_##name)(PARAMETERS inputs) { return (real)(expression); }

/* A term has the type `total`, in which sums accumulate. */
#define DEFINE_TERM(name, kind, inputs, term) \
    INLINE total F(term_##name)(PARAMETERS inputs) { return (total)(term); }

/* NOLINTEND(bugprone-macro-parentheses) */

#define real float
#define total double
#define F(name) name##_f32
#define LIBM(name) name##f
F32_FORMULAS(DEFINE_FORMULA)
F32_REDUCTIONS(DEFINE_TERM)
#undef real
#undef F
#undef LIBM

#define real double
#define F(name) name##_f64
#define LIBM(name) name
F64_FORMULAS(DEFINE_FORMULA)
F64_REDUCTIONS(DEFINE_TERM)
#undef real
#undef total
#undef F
#undef LIBM

#define real int64_t
#define total int64_t
#define F(name) name##_i64
I64_FORMULAS(DEFINE_FORMULA)
I64_REDUCTIONS(DEFINE_TERM)
#undef real
#undef total
#undef F

#endif
