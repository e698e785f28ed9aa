/* Vectors for products. Without them, a vector is one number, and is not used. A row may end in a part of
 * one, if there are masks for that. */
#if defined(__GNUC__) && defined(__AVX512F__)
#include <immintrin.h>
#ifndef __clang__
#pragma GCC target("prefer-vector-width=512")
#endif
typedef __m512 vector_f32;
typedef __m512d vector_f64;
#define SPLAT_f32 _mm512_set1_ps
#define SPLAT_f64 _mm512_set1_pd
#define MULTIPLY_ADD_f32 _mm512_fmadd_ps
#define MULTIPLY_ADD_f64 _mm512_fmadd_pd
#define HAS_NAN_f32(v) _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q)
#define HAS_NAN_f64(v) _mm512_cmp_pd_mask(v, v, _CMP_UNORD_Q)
#define HAS_MASKS 1
#define FIRST_WORDS(count) ((__mmask16)((1U << (count)) - 1))
#define LOAD_WORDS(from, count) _mm512_maskz_loadu_ps(FIRST_WORDS(count), from)
#define STORE_WORDS(to, count, v) _mm512_mask_storeu_ps(to, FIRST_WORDS(count), (__m512)(v))
#elif defined(__GNUC__) && defined(__FMA__)
#include <immintrin.h>
#define HAS_MASKS 1
#define FIRST_WORDS(count) \
    _mm256_castps_si256(   \
        _mm256_cmp_ps(_mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_ps((float)(count)), _CMP_LT_OQ))
#define LOAD_WORDS(from, count) _mm256_maskload_ps((const float *)(from), FIRST_WORDS(count))
#define STORE_WORDS(to, count, v) _mm256_maskstore_ps((float *)(to), FIRST_WORDS(count), (__m256)(v))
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
#ifndef HAS_MASKS
#define HAS_MASKS 0
#define LOAD_WORDS(from, count) SPLAT_f32(0)
#define STORE_WORDS(to, count, v) ((void)0)
#endif
#define WIDTH_f32 ((int)(sizeof(vector_f32) / sizeof(float)))
#define WIDTH_f64 ((int)(sizeof(vector_f64) / sizeof(double)))
