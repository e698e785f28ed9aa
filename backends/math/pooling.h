/* Where a window's taps lie, and what pooling makes of them. pooling.inc has the arithmetic. */
#ifndef TAPELINE_MATH_POOLING_H
#define TAPELINE_MATH_POOLING_H

#include "backends/math/formulas.h"

/* A tap is one position in a window. Along one axis, tap t of output o reads input o stride + t dilation -
 * padding, if that lies in [0, size). The stride is positive. In a convolution, the dilation and the padding
 * may be negative. */
typedef struct {
    int64_t size, taps, outputs, stride, padding, dilation;
} window_axis;

INLINE bool is_on_axis(const window_axis *a, int64_t input) { return (uint64_t)input < (uint64_t)a->size; }

INLINE int64_t common_divisor(int64_t a, int64_t b) {
    for (int64_t rest; b != 0; a = b, b = rest)
        rest = a % b;
    return a;
}

/* The next tap to read the same input lies this many taps on, in the window this many outputs back. */
INLINE int64_t tap_period(const window_axis *a) { return a->stride / common_divisor(a->stride, a->dilation); }
INLINE int64_t output_period(const window_axis *a) { return tap_period(a) * a->dilation / a->stride; }

typedef struct {
    window_axis down, across;
} window_spec;

INLINE int64_t taps_of(const window_spec *w) { return w->down.taps * w->across.taps; }

/* A window's taps count row-major. Its winner is the number of a tap, or taps_of for none. */
typedef enum {
    POOL_MAX,  /* the first of the largest taps wins. NaN is the largest, and padding never wins */
    POOL_MEAN, /* the taps are added in double, in order, and padding counts as 0 */
    POOL_PICK  /* the tap that is given as the winner, or 0 */
} pool_kind;

/* The windows at one place in `count` planes, which lie `pitch` elements apart. */
enum { MOST_IN_GROUP = 4 };
typedef struct {
    int count;
    int64_t plane, pitch; /* the first plane's offset */
    int64_t top, left;    /* the row and the column of the first tap */
} window_group;

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#include "backends/math/pooling.inc"

#define real double
#define ORDINAL int64_t
#define F(name) name##_f64
#include "backends/math/pooling.inc"

#endif
