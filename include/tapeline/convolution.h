/* Convolution and pooling, in PyTorch's layouts: x is [batch, channels, length] or [batch, channels, height,
 * width], of floats, and may lack the batch axis. Along each axis, a window of size k gives (n + 2 padding -
 * dilation (k - 1) - 1) / stride + 1 outputs, rounded down, and must fit at least once. */
#ifndef TAPELINE_CONVOLUTION_H
#define TAPELINE_CONVOLUTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int64_t stride, padding, dilation;
} tpn_window_axis;

/* Zero means default, and so does NULL for all. Each number is under 2^31. */
typedef struct {
    int64_t stride;                /* default: 1 for a convolution, the window's size for pooling */
    int64_t padding;               /* added on each side */
    int64_t dilation;              /* the distance between a window's taps; default 1 */
    int64_t groups;                /* a convolution's; each sees its own part of the channels; default 1 */
    tpn_window_axis height, width; /* in two dimensions, those that are not zero replace the three above */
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

#ifdef __cplusplus
}
#endif

#endif
