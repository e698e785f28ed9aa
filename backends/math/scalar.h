/* One number at a time: its bits, and its conversions between dtypes.
 *
 * This folder is compiled as C for each CPU instruction set, and as CUDA C++. It uses only operations that
 * IEEE 754 rounds exactly, so all of them get the same bits. It prefers ?: to early returns, because that is
 * what vectorises. */
#ifndef TAPELINE_MATH_SCALAR_H
#define TAPELINE_MATH_SCALAR_H

#include "tapeline/tensor.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

#if defined(__CUDACC__)
#define INLINE static __host__ __device__ __forceinline__
#elif defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

INLINE uint32_t bits_f32(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE uint64_t bits_f64(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE uint64_t bits_i64(int64_t x) { return (uint64_t)x; }

INLINE float from_bits_f32(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE double from_bits_f64(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* condition ? a : b, on the bits. In a long run of ?: the compiler builds branches that it cannot
 * vectorise. */
INLINE double choose(bool condition, double a, double b) {
    uint64_t mask = 0 - (uint64_t)condition;
    return from_bits_f64((bits_f64(a) & mask) | (bits_f64(b) & ~mask));
}

INLINE double choose_f64(bool condition, double a, double b) { return choose(condition, a, b); }
INLINE int64_t choose_i64(bool condition, int64_t a, int64_t b) { return condition ? a : b; }
INLINE float choose_f32(bool condition, float a, float b) {
    uint32_t mask = 0 - (uint32_t)condition;
    return from_bits_f32((bits_f32(a) & mask) | (bits_f32(b) & ~mask));
}

#define INF ((double)INFINITY)
#define NOT_A_NUMBER ((double)NAN)

/* ---- Dtypes ---- */

static_assert(TPN_F32 == 0 && TPN_F64 == 1 && TPN_F16 == 2 && TPN_BF16 == 3 && TPN_BOOL == 7,
              "the float dtypes come first, and TPN_BOOL is the last");
INLINE bool is_float(tpn_dtype dtype) { return dtype <= TPN_BF16; }

/* The type in which arithmetic on a dtype is done: float32, float64 or int64. */
INLINE tpn_dtype compute_type(tpn_dtype dtype) {
    return dtype == TPN_F64 ? TPN_F64 : is_float(dtype) ? TPN_F32 : TPN_I64;
}

INLINE int64_t element_size(tpn_dtype dtype) {
    switch (dtype) {
    case TPN_F64:
    case TPN_I64: return 8;
    case TPN_F32:
    case TPN_I32: return 4;
    case TPN_F16:
    case TPN_BF16: return 2;
    default: return 1;
    }
}

INLINE float widen_bf16(uint16_t x) { return from_bits_f32((uint32_t)x << 16); }

INLINE float widen_f16(uint16_t x) {
    uint32_t sign = (x & 0x8000U) << 16, rest = x & 0x7fffU;
    uint32_t subnormal = bits_f32((float)(int32_t)rest * 0x1p-24F);
    uint32_t rebiased = (rest << 13) + ((rest < 0x7c00U ? 127U - 15U : 255U - 31U) << 23);
    return from_bits_f32(sign | (rest < 0x400U ? subnormal : rebiased));
}

/* Rounds once, to nearest even, to a 16-bit float with the given fraction bits and exponent bias. Adding a
 * power of two whose last place is the result's makes the FPU round, and leaves the fraction in the low
 * bits. */
INLINE uint16_t narrow(double x, unsigned fraction_bits, uint64_t bias) {
    uint64_t least = 1024 - bias, infinity = (2 * bias + 1) << fraction_bits;
    uint64_t exponent = bits_f64(fabs(x)) >> 52;
    exponent = exponent < least ? least : exponent;
    double rounder = from_bits_f64((exponent + 52 - fraction_bits) << 52);
    uint64_t finite = ((exponent - least) << fraction_bits) + (bits_f64(fabs(x) + rounder) & 0xffffU);
    uint64_t size_bits = x != x ? 0x7fffU : exponent > 1023 + bias ? infinity : finite;
    return (uint16_t)((bits_f64(x) >> 48 & 0x8000U) | size_bits);
}

/* The nearest bfloat16, with ties to even, as a float. */
INLINE float round_to_bf16(float x) {
    uint32_t bits = bits_f32(x), rounded = bits + 0x7fffU + (bits >> 16 & 1U);
    return from_bits_f32((x != x ? bits | 0x400000U : rounded) & 0xffff0000U);
}

#define F16_MAX 65504.0

/* Whether two numbers round to the same float16, or else to the same bfloat16. A float16 b that has
 * saturated at F16_MAX stands for any larger a. */
INLINE bool round_alike(double a, double b, bool is_f16) {
    if (is_f16 && a >= F16_MAX && b == F16_MAX) return true;
    unsigned fraction_bits = is_f16 ? 10 : 7;
    uint64_t bias = is_f16 ? 15 : 127;
    return narrow(a, fraction_bits, bias) == narrow(b, fraction_bits, bias);
}

/* Truncates toward zero, saturating at [low, high]; NaN gives 0. */
INLINE int64_t saturate(double x, int64_t low, int64_t high) {
    return x != x ? 0 : x <= (double)low ? low : x >= (double)high ? high : (int64_t)x;
}

/* n as a double that rounds to 16 bits as n would: the bits that do not fit leave a mark in the last that
 * does. */
INLINE double with_sticky_bit(int64_t n) {
    uint64_t bits = (uint64_t)n, marked = (bits | ((bits & 0x7ffU) + 0x7ffU)) & ~(uint64_t)0x7ffU;
    return (double)(n > INT32_MAX || n < INT32_MIN ? (int64_t)marked : n);
}

/* ---- Element `at` of an array of any dtype, to or from a compute type, as tpn_cast converts ---- */

#define real float
#define F(name) name##_f32
#include "backends/math/read_element.inc"

#define real double
#define F(name) name##_f64
#include "backends/math/read_element.inc"

#define real int64_t
#define F(name) name##_i64
#include "backends/math/read_element.inc"

INLINE void write_element_f64(tpn_dtype dtype, void *data, int64_t at, double x) {
    switch (dtype) {
    case TPN_F32: ((float *)data)[at] = (float)x; break;
    case TPN_F64: ((double *)data)[at] = x; break;
    case TPN_F16: ((uint16_t *)data)[at] = narrow(x, 10, 15); break;
    case TPN_BF16: ((uint16_t *)data)[at] = narrow(x, 7, 127); break;
    case TPN_I64: ((int64_t *)data)[at] = saturate(x, INT64_MIN, INT64_MAX); break;
    case TPN_I32: ((int32_t *)data)[at] = (int32_t)saturate(x, INT32_MIN, INT32_MAX); break;
    case TPN_U8: ((uint8_t *)data)[at] = (uint8_t)saturate(x, 0, UINT8_MAX); break;
    case TPN_BOOL: ((uint8_t *)data)[at] = x != 0; break;
    }
}

INLINE void write_element_f32(tpn_dtype dtype, void *data, int64_t at, float x) {
    if (dtype == TPN_F32)
        ((float *)data)[at] = x;
    else
        write_element_f64(dtype, data, at, x);
}

INLINE void write_element_i64(tpn_dtype dtype, void *data, int64_t at, int64_t x) {
    switch (dtype) {
    case TPN_F32: ((float *)data)[at] = (float)x; break;
    case TPN_BF16: ((uint16_t *)data)[at] = narrow(with_sticky_bit(x), 7, 127); break;
    case TPN_I64: ((int64_t *)data)[at] = x; break;
    case TPN_I32: ((int32_t *)data)[at] = (int32_t)x; break;
    case TPN_U8: ((uint8_t *)data)[at] = (uint8_t)x; break;
    case TPN_BOOL: ((uint8_t *)data)[at] = x != 0; break;
    default: write_element_f64(dtype, data, at, (double)x);
    }
}

#endif
