/* Written by scripts/coefficients.py. Polynomials list the highest power first. */
#ifndef TAPELINE_MATH_COEFFICIENTS_H
#define TAPELINE_MATH_COEFFICIENTS_H

/* the first 15 bits of log(2) */
#define LN2_HEAD_F32 0x1.62e4p-1F

/* the rest */
#define LN2_TAIL_F32 0x1.7f7d1cp-20F

/* the first 40 bits of log(2) */
#define LN2_HEAD_F64 0x1.62e42fefa2p-1

/* the rest */
#define LN2_TAIL_F64 0x1.9ef35793c7673p-41

/* 1 / log(2) */
#define LOG2_E 0x1.71547652b82fep+0

/* pi / 2 */
#define HALF_PI 0x1.921fb54442d18p+0

/* sqrt(1/2) */
#define ROOT_HALF 0x1.6a09e667f3bcdp-1

/* 1 / sqrt(2 pi) */
#define NORMAL_PEAK 0x1.9884533d43651p-2

/* 2 / pi in runs of 28 bits, whose products with a float are exact */
#define TWO_OVER_PI                                                                                      \
    0x1.45f306cp-1, 0x1.c9c882ap-29, 0x1.4fe13a8p-59, 0x1.f47d4dp-86, 0x1.bb81b6cp-113, 0x1.4acc9ep-143, \
        0x1.0e4107cp-170

/* (exp(r) - 1 - r) / r^2 on [-0.350, 0.350], within 1e-09 */
#define EXP_F32 0x1.a12a34p-13F, 0x1.6d491p-10F, 0x1.1110ep-7F, 0x1.5554e4p-5F, 0x1.555556p-3F, 0x1p-1F

/* (exp(r) - 1 - r) / r^2 on [-0.350, 0.350], within 7e-08 */
#define BELL_F32 0x1.6d15f8p-10F, 0x1.12105cp-7F, 0x1.555516p-5F, 0x1.5554d8p-3F, 0x1p-1F

/* (exp(r) - 1 - r) / r^2 on [-0.350, 0.350], within 2e-18 */
#define EXP_F64                                                                                    \
    0x1.1f75a3caadff5p-29, 0x1.af5282aacdb2ep-26, 0x1.27e4da1e12fb1p-22, 0x1.71ddfff6573d6p-19,    \
        0x1.a01a01a74077ap-16, 0x1.a01a01ac9de9ep-13, 0x1.6c16c16c16214p-10, 0x1.111111110ff8bp-7, \
        0x1.5555555555556p-5, 0x1.5555555555557p-3, 0x1p-1

/* (tanh(x) - x) / x^3, in x^2 on [0.000, 0.422], within 6e-08 */
#define TANH_F32 -0x1.8437a2p-8F, 0x1.55fda4p-6F, -0x1.b8ec9ap-5F, 0x1.110d22p-3F, -0x1.555552p-2F

/* (cosh(x) - 1) / x^2, in x^2 on [0.000, 0.121], within 1e-09 */
#define COSH_F32 0x1.6d454ep-10F, 0x1.5554e8p-5F, 0x1p-1F

/* x (2^x + 1) / (2^x - 1), in x^2 on [0.000, 0.250], within 5e-09 */
#define EXP2_F32 -0x1.e2edc4p-11F, 0x1.d92fdcp-4F, 0x1.715476p+1F

/* x (2^x + 1) / (2^x - 1), in x^2 on [0.000, 0.250], within 5e-09 */
#define EXP2_F64 -0x1.e2edc3996038cp-11, 0x1.d92fdc7afd67ep-4, 0x1.7154765dc412p+1

/* (atanh(x) - x) / x^3, in x^2 on [0.000, 0.030], within 1e-18 */
#define ATANH_F64                                                                         \
    0x1.0c90f788b03b1p-4, 0x1.0fb0f07f1be07p-4, 0x1.3b1cb90bb738fp-4, 0x1.745cf692c62p-4, \
        0x1.c71c720742c1ep-4, 0x1.24924924736ddp-3, 0x1.9999999999a4ep-3, 0x1.5555555555555p-2

/* atan(x) / x, in x^2 on [0.000, 0.172], within 8e-13 */
#define ATAN_F64                                                                             \
    -0x1.340e75a9eaccp-5, 0x1.1d8c161835a0fp-4, -0x1.704f42a16531dp-4, 0x1.c6cb7c1754e4dp-4, \
        -0x1.24908c59fd19bp-3, 0x1.9999902633d67p-3, -0x1.5555554b7c3bp-2, 0x1.fffffffffe4eep-1

/* sin(x pi/2) / x, in x^2 on [0.000, 0.250], within 5e-18 */
#define SIN_F64                                                                                  \
    0x1.e3f38399551bfp-25, -0x1.e30071afc3e59p-19, 0x1.50782fda12d96p-13, -0x1.32d2cce2e5b19p-8, \
        0x1.466bc677587f8p-4, -0x1.4abbce625be41p-1, 0x1.921fb54442d18p+0

/* cos(x pi/2), in x^2 on [0.000, 0.250], within 3e-20 */
#define COS_F64                                                                                 \
    -0x1.b264ba152378ap-28, 0x1.f9cc41140bb6p-22, -0x1.a6d1ec7906c2p-16, 0x1.e1f5068355e15p-11, \
        -0x1.55d3c7e3c90f8p-6, 0x1.03c1f081b5aacp-2, -0x1.3bd3cc9be45dep+0, 0x1p+0

/* (sinh(x) - x) / x^3, in x^2 on [0.055, 0.125], within 1e-07 */
#define SINH_F32 0x1.123d3cp-7F, 0x1.55548ep-3F

/* gelu is least at minus this */
#define GELU_DIP_HEAD 0x1.80ead2p-1F

/* the rest of it */
#define GELU_DIP_TAIL (-0x1.a03fd4p-27F)

/* the shift that brings the next function nearest to 0 */
#define GELU_TAIL_SHIFT (-0x1.92p-1F)

/* c(z) on [0, 15], within 2e-08: the numerator */
#define GELU_TAIL_TOP \
    -0x1.0071d6p-3F, -0x1.4e88cep-2F, 0x1.177d3p+0F, 0x1.1cda64p+3F, 0x1.25135p+4F, -0x1.6e4b02p+1F

/* its denominator */
#define GELU_TAIL_BOTTOM 0x1p+0F, 0x1.170e7ep+3F, 0x1.2d1098p+5F, 0x1.6dbbp+6F, 0x1.e890bp+6F, 0x1.197004p+6F

/* the shift that brings the next function nearest to 0 */
#define GELU_SLOPE_SHIFT (-0x1.d2p-1F)

/* c(z) on [0, 15], within 1e-08: the numerator */
#define GELU_SLOPE_TOP \
    -0x1.1e813ap-7F, 0x1.cf7114p-5F, 0x1.868a78p-1F, 0x1.5daa76p+1F, 0x1.03b4f2p+2F, -0x1.2bdea8p+0F

/* its denominator */
#define GELU_SLOPE_BOTTOM \
    0x1p+0F, 0x1.f9abbap+2F, 0x1.e20dfp+4F, 0x1.f941e2p+5F, 0x1.1a4336p+6F, 0x1.041d26p+5F

#endif
