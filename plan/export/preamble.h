#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* No multiply and add may be fused unasked. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#elif defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* The rest is for speed, and changes no bit. Nothing here reads errno, so roots may be vectorised. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define INLINE static inline __attribute__((always_inline))
#define KERNEL static __attribute__((noinline))
#define SELDOM static __attribute__((noinline, cold))
float sqrtf(float) __attribute__((const));
double sqrt(double) __attribute__((const));
#else
#define INLINE static inline
#define KERNEL static
#define SELDOM static
#endif

#if defined(__OPTIMIZE_SIZE__) || !(defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8))
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 12")
#endif
#define EACH_SUM(t, count) UNROLLED for (int t = 0; t < TILE; t++) if (t < (count))
