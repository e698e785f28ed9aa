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

/* Vectors for products. Without them, a vector is one number, and is not used. */
#if defined(__GNUC__) && defined(__FMA__)
#include <immintrin.h>
typedef __m256 vector_f32;
typedef __m256d vector_f64;
#define SPLAT_f32 _mm256_set1_ps
#define SPLAT_f64 _mm256_set1_pd
#define MULTIPLY_ADD_f32 _mm256_fmadd_ps
#define MULTIPLY_ADD_f64 _mm256_fmadd_pd
#define HAS_NAN_f32(v) _mm256_movemask_ps(_mm256_cmp_ps(v, v, _CMP_UNORD_Q))
#define HAS_NAN_f64(v) _mm256_movemask_pd(_mm256_cmp_pd(v, v, _CMP_UNORD_Q))
#elif defined(__GNUC__) && defined(__aarch64__)
#include <arm_neon.h>
typedef float32x4_t vector_f32;
typedef float64x2_t vector_f64;
#define SPLAT_f32 vdupq_n_f32
#define SPLAT_f64 vdupq_n_f64
#define MULTIPLY_ADD_f32(x, y, sum) vfmaq_f32(sum, x, y)
#define MULTIPLY_ADD_f64(x, y, sum) vfmaq_f64(sum, x, y)
#define HAS_NAN_f32(v) isnan(vaddvq_f32(v))
#define HAS_NAN_f64(v) isnan(vaddvq_f64(v))
#else
typedef float vector_f32;
typedef double vector_f64;
#define SPLAT_f32(x) (x)
#define SPLAT_f64(x) (x)
#define MULTIPLY_ADD_f32 fmaf
#define MULTIPLY_ADD_f64 fma
#define HAS_NAN_f32 isnan
#define HAS_NAN_f64 isnan
#endif
#define WIDTH_f32 ((int)(sizeof(vector_f32) / sizeof(float)))
#define WIDTH_f64 ((int)(sizeof(vector_f64) / sizeof(double)))
