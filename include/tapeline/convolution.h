/* Convolution, pooling and resizing, in PyTorch's layouts: x is [batch, channels, length] or [batch,
 * channels, height, width], of floats, and may lack the batch axis. Along each axis, a window of size k gives
 * (n + 2 padding - dilation (k - 1) - 1) / stride + 1 outputs, rounded down, and must fit at least once. */
#ifndef TAPELINE_CONVOLUTION_H
#define TAPELINE_CONVOLUTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int64_t stride, padding, dilation, output_padding;
} tpn_window_axis;

/* Zero means default, and so does NULL for all. Each number is under 2^31. */
typedef struct {
    int64_t stride;                /* default: 1 for a convolution, the window's size for pooling */
    int64_t padding;               /* added on each side */
    int64_t dilation;              /* the distance between a window's taps; default 1 */
    int64_t groups;                /* a convolution's; each sees its own part of the channels; default 1 */
    tpn_window_axis height, width; /* in two dimensions, those that are not zero replace the shared ones */
    int64_t output_padding;        /* a transposed convolution's; under the stride or under the dilation */
} tpn_window_options;

/* out[o] = bias[o] + the sum over channels and taps of weight[o] x, with the weight not flipped. The weight
 * is [out, channels / groups, k] or [out, channels / groups, kh, kw], and the bias [out] or TPN_NONE. Padding
 * is real zeros, so an infinite weight over it gives NaN. These are matrix products, and take the same dtypes
 * (see ops.h). With g for the result's gradient, x gets the transposed convolution of g with the weight, each
 * tap the sum of g times the x under it, and the bias the sum of g. No pass copies the windows. */
TPN_API tpn_tensor tpn_conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                              const tpn_window_options *options);
TPN_API tpn_tensor tpn_conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                              const tpn_window_options *options);

/* The bias plus what a convolution with these options would give as its input's gradient, if x were its
 * result's. The weight is [channels, out / groups, k] or [channels, out / groups, kh, kw], and the bias [out]
 * or TPN_NONE. An axis of n, which is not 0, gives (n - 1) stride - 2 padding + dilation (k - 1) +
 * output_padding + 1 outputs, which must be 1 or more. x is padded with real zeros, so a weight that is not
 * finite can give NaN near the borders. x gets the convolution of g with the weight. */
TPN_API tpn_tensor tpn_conv_transpose1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                                        const tpn_window_options *options);
TPN_API tpn_tensor tpn_conv_transpose2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                                        const tpn_window_options *options);

/* Each window's maximum. NaN wins, padding never does, and the first winner takes the whole gradient. In all
 * pooling, the padding is at most half the window's size. */
TPN_API tpn_tensor tpn_max_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options);
TPN_API tpn_tensor tpn_max_pool2d(tpn_tensor x, int64_t height, int64_t width,
                                  const tpn_window_options *options);

/* Each window's mean, in which padding counts as zeros. Slope 1 / the window's size, for each window that an
 * element is in. */
TPN_API tpn_tensor tpn_avg_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options);
TPN_API tpn_tensor tpn_avg_pool2d(tpn_tensor x, int64_t height, int64_t width,
                                  const tpn_window_options *options);

/* ---- Resizing. The sizes are the result's. They, and x's own, are from 1 to under 2^31. ---- */

/* Where an axis of n becomes one of m, output i is the mean of the inputs from floor(i n / m) up to, but
 * without, ceil((i + 1) n / m). Slope 1 / the bin's size, for each bin that an element is in. */
TPN_API tpn_tensor tpn_adaptive_avg_pool1d(tpn_tensor x, int64_t length);
TPN_API tpn_tensor tpn_adaptive_avg_pool2d(tpn_tensor x, int64_t height, int64_t width);

typedef enum {
    TPN_INTERPOLATE_NEAREST, /* output i is input floor(i n / m), with PyTorch's float32 arithmetic unless m
                                is a multiple of n */
    TPN_INTERPOLATE_LINEAR /* tpn_lerp between the two inputs around (i + 1/2) n / m - 1/2, or the one at the
                              end; in two dimensions, "bilinear" */
} tpn_interpolation;

/* Zero means default, and so does NULL for all. */
typedef struct {
    tpn_interpolation mode;
    bool align_corners; /* for the linear mode: output i lies at i (n - 1) / (m - 1) instead */
} tpn_interpolate_options;

/* PyTorch's interpolate, and so its Upsample. It shrinks too, without smoothing. An input gets g times its
 * weight in each output, and where that weight is 0, it is absent. */
TPN_API tpn_tensor tpn_interpolate1d(tpn_tensor x, int64_t length, const tpn_interpolate_options *options);
TPN_API tpn_tensor tpn_interpolate2d(tpn_tensor x, int64_t height, int64_t width,
                                     const tpn_interpolate_options *options);

#ifdef __cplusplus
}
#endif

#endif
