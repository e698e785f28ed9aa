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

/* (exp(r) - 1 - r) / r^2 on [-0.350, 0.350], within 1e-09 */
#define QUICK_EXP_F64                                                                         \
    0x1.a12a334369fe7p-13, 0x1.6d490f18f3eb7p-10, 0x1.1110df0882e55p-7, 0x1.5554e4b7c7d2bp-5, \
        0x1.5555555ac821p-3, 0x1.0000000c43749p-1

/* (exp(r) - 1 - r) / r^2 on [-0.350, 0.350], within 2e-18 */
#define EXP_F64                                                                                    \
    0x1.1f75a3caadff5p-29, 0x1.af5282aacdb2ep-26, 0x1.27e4da1e12fb1p-22, 0x1.71ddfff6573d6p-19,    \
        0x1.a01a01a74077ap-16, 0x1.a01a01ac9de9ep-13, 0x1.6c16c16c16214p-10, 0x1.111111110ff8bp-7, \
        0x1.5555555555556p-5, 0x1.5555555555557p-3, 0x1p-1

/* (tanh(x) - x) / x^3, in x^2 on [0.000, 0.640], within 1e-09 */
#define TANH_F32                                                                                        \
    -0x1.4caed2p-11F, 0x1.87849cp-9F, -0x1.1a7ebap-7F, 0x1.657652p-6F, -0x1.ba105ep-5F, 0x1.1110f4p-3F, \
        -0x1.555556p-2F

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

/* the normal distribution at -z, over u exp(-z^2 / 2), in u = 1 / (z + 3) on [0.056, 0.333], within 1e-09 */
#define NORMAL_TAIL_F64                                                                           \
    0x1.a36c3375e2276p+11, -0x1.b17e681aeef4ep+12, 0x1.6a69b388d5f6dp+12, -0x1.2842d25872fcap+11, \
        0x1.c87516929d7a6p+8, -0x1.0772aa221a339p+6, 0x1.343fffc0e17p+4, 0x1.ac4a9f6496a2ap+2,    \
        0x1.9b3599df010dap+1, 0x1.3240dd4503e89p+0, 0x1.9885d56e27444p-2

#endif
