/* The fused multiply-add of float32 products. */
#ifndef TAPELINE_MATH_FMA_H
#define TAPELINE_MATH_FMA_H

#include "backends/math/scalar.h"

/* x y + z, rounded once. Where the processor cannot do that, several C libraries round twice. In double the
 * product is exact, and the sum is rounded to odd, which leaves a trace of all that it lost. */
INLINE float fused_f32(float x, float y, float z) {
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
    return fmaf(x, y, z);
#else
    double term = (double)x * y, sum = term + z, kept = sum - term;
    double lost = (term - (sum - kept)) + (z - kept);
    uint64_t inexact = fabs(lost) > 0, overshot = (bits_f64(lost) ^ bits_f64(sum)) >> 63;
    return (float)from_bits_f64((bits_f64(sum) - (inexact & overshot)) | inexact);
#endif
}

#endif
