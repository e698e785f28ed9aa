/* Tapeline's rules at zero, NaN and infinity, and its exact rounding, need plain IEEE 754 arithmetic. A build
 * whose flags give that up is refused here. */
#ifndef TAPELINE_IEEE_H
#define TAPELINE_IEEE_H

#include <float.h>

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || defined(__ASSOCIATIVE_MATH__) || \
    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__) ||                   \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Tapeline needs IEEE 754 arithmetic: compile it without -ffast-math, its parts, -Ofast or /fp:fast"
#endif

#if FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "Tapeline needs each float rounded as a float: on 32-bit x86, compile it with -msse2 -mfpmath=sse"
#endif

_Static_assert(
    sizeof(1.0) == 8 && DBL_MANT_DIG == 53,
    "Tapeline needs 64-bit doubles: compile it without -fsingle-precision-constant or short doubles");

#endif
