/* GELU's tails, for z >= 0 and the normal distribution P: its value z P(-z), and its slope P(-z) - z P'(z).
 *
 * The float32 versions use no double, which is slow on most GPUs. They are for z up to 15, beyond which they
 * would be 0. Each is a product of three factors:
 *
 *     top / (z + 7/8)     exp(shift - z^2 / 2)     1 + c(z), for a fitted c that stays within 0.08
 *
 * In plain floats its roundings would add up to over 2 ulp. So the first two factors are split into a head
 * and a small rest. The product of the heads is exact, and only the last sum has a rounding that counts. */
#ifndef TAPELINE_MATH_GELU_H
#define TAPELINE_MATH_GELU_H

#include "backends/math/elementary.h"

typedef struct {
    float head, rest;
} split_float;

/* The first 11 bits. Their product with a number of 13 bits is exact. */
INLINE float head_of(float x) { return from_bits_f32(bits_f32(x) & 0xffffe000U); }

/* The head is a multiple of 2^-8. */
INLINE split_float split_depth(float z) {
    float head = (z + 0x1.8p15F) - 0x1.8p15F;
    split_float parts = {head, z - head};
    return parts;
}

/* The product above. The shift is a multiple of 2^-8. */
INLINE float times_gaussian(float z, split_float top, float shift, float c) {
    const float series[] = {BELL_F32}, pole = 0.875F;
    split_float depth = split_depth(z);
    float inverse = 1 / (z + pole), quotient = (top.head + top.rest) * inverse, head = head_of(quotient);
    float rest = ((top.head - head * (depth.head + pole)) + (top.rest - head * depth.rest)) * inverse;

    /* The exponential is 2^n exp(r), with r = exact - small. */
    float rounded = (z * z - 2 * shift) * (float)(-0.5 * LOG2_E) + ROUNDER_F32, n = rounded - ROUNDER_F32;
    float exact = (shift - 0.5F * depth.head * depth.head) - n * LN2_HEAD_F32;
    float small = 0.5F * depth.rest * (z + depth.head) + n * LN2_TAIL_F32, r = exact - small;
    float exp_head = (r + 0x1.801p12F) - 0x1.8p12F; /* 1 + r, to a multiple of 2^-11 */
    float exp_rest = ((exact + 1 - exp_head) - small) + r * r * horner_f32(r, series, LENGTH(series));

    float whole = head * exp_head, part = rest * exp_head + quotient * exp_rest;
    float power = from_bits_f32((bits_f32(rounded) + 127 + 64) << 23); /* 2^(n + 64) */
    return (whole + (part + (whole + part) * c)) * power * 0x1p-64F;
}

INLINE float gelu_tail_f32(float z) {
    const float above[] = {GELU_TAIL_TOP}, below[] = {GELU_TAIL_BOTTOM};
    split_float top = {z, -0.0F};
    return times_gaussian(z, top, GELU_TAIL_SHIFT,
                          horner_f32(z, above, LENGTH(above)) / horner_f32(z, below, LENGTH(below)));
}

/* The top is (dip - z) (z + 3/2). With the slope's zero as a factor, nothing cancels there. */
INLINE float gelu_tail_slope_f32(float z) {
    const float above[] = {GELU_SLOPE_TOP}, below[] = {GELU_SLOPE_BOTTOM};
    split_float depth = split_depth(z);
    float head = head_of(GELU_DIP_HEAD - z);
    float rest = (((0.75F - head) - z) + (GELU_DIP_HEAD - 0.75F)) + GELU_DIP_TAIL;
    split_float top = {head * (depth.head + 1.5F), head * depth.rest + rest * (z + 1.5F)};
    return times_gaussian(z, top, GELU_SLOPE_SHIFT,
                          horner_f32(z, above, LENGTH(above)) / horner_f32(z, below, LENGTH(below)));
}

/* float64 results come from the platform. */
INLINE double gelu_tail_f64(double z) { return z * (erfc(z * ROOT_HALF) / 2); }
INLINE double gelu_tail_slope_f64(double z) {
    return erfc(z * ROOT_HALF) / 2 - NORMAL_PEAK * z * exp(-0.5 * z * z);
}

#endif
