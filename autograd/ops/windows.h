/* What convolution and pooling share: where the windows lie, and im2col, which copies each window of x
 * into a column of a matrix. A plane is one channel of one sample. */
#ifndef TAPELINE_WINDOWS_H
#define TAPELINE_WINDOWS_H

#include "autograd/ops/ops.h"
#include "tapeline/convolution.h"

typedef struct {
    const char *call;
    int dimensions; /* 1 or 2; one is two with a height of 1 */
    bool pools;
    int64_t height, width; /* of the window */
    const tpn_window_options *options;
} window_request;

typedef struct {
    window_spec spec;
    int64_t batch, channels;
    tpn_shape result; /* with x's channels */
} windowing;

/* Checks the request against x. */
bool tpn_place_windows(const tensor *x, const window_request *q, windowing *w);

/* x as a contiguous [planes, height, width], in the type that it computes in. */
tpn_tensor tpn_as_planes(const tensor *x, const windowing *w);

/* im2col takes planes to their windows [planes, taps, outputs], and col2im adds windows up into planes. Each
 * is the other's gradient. */
tpn_tensor tpn_im2col(tpn_tensor planes, window_spec spec);
tpn_tensor tpn_col2im(tpn_tensor windows, window_spec spec);

/* The same off the tape, between contiguous tensors of the right sizes. */
void tpn_col2im_into(tpn_context *ctx, tensor *planes, const tensor *windows, const window_spec *spec);

/* ---- Sub-batches. Windows are many times larger than x, so they are made for a few samples at a time. */

/* A view that has no handle. */
typedef struct {
    tensor tensor;
    layout layout;
} local_view;

typedef struct {
    tpn_context *ctx;
    int64_t samples;
    int64_t first, count; /* this sub-batch's samples */
    region_mark before;
    const tensor *workspace; /* for the windows of any sub-batch */
    local_view windows;      /* the part of it in use: [count, depth, outputs] */
} sub_batch;

/* for (sub_batch b = tpn_sub_batches(..); tpn_next_sub_batch(&b);) visits all samples, unless there is an
 * error, and then frees all that was made since the start. A sample has `depth` taps, over all its planes. */
sub_batch tpn_sub_batches(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t depth,
                          const window_spec *spec);
bool tpn_next_sub_batch(sub_batch *b);

/* The sub-batch's part of t, whose first axis runs over the samples or over their planes. */
tensor *tpn_sub_batch_of(local_view *p, const sub_batch *b, const tensor *t);

/* Fills the sub-batch's windows from its part of the planes. */
tensor *tpn_im2col_sub_batch(sub_batch *b, const tensor *planes, const window_spec *spec);

#endif
