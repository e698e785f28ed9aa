/* What convolution and pooling share: where the windows lie, and unfolding x into them. */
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
    window_plan plan;
    int64_t batch, channels;
    tpn_shape result; /* with x's channels */
} windowing;

/* Checks the request against x. */
bool tpn_plan_windows(const tensor *x, const window_request *q, windowing *w);

/* x as a dense [planes, height, width], in the type that it computes in. */
tpn_tensor tpn_as_planes(const tensor *x, const windowing *w);

/* From planes to their windows [planes, taps, outputs], and back by adding up. Each is the other's gradient.
 */
tpn_tensor tpn_unfold(tpn_tensor planes, window_plan plan);
tpn_tensor tpn_fold(tpn_tensor windows, window_plan plan);

/* The same off the tape, between dense tensors of the right sizes. */
void tpn_fold_into(tpn_context *ctx, tensor *planes, const tensor *windows, const window_plan *plan);

/* ---- Bands. Windows are many times the size of x, so they are made for a few samples at a time. ---- */

/* A view that has no handle. */
typedef struct {
    tensor tensor;
    layout layout;
} piece;

typedef struct {
    tpn_context *ctx;
    int64_t samples;
    int64_t first, count; /* this band's samples */
    region_mark before;
    const tensor *room; /* for the windows of any band */
    piece windows;      /* of it, this band's [count, depth, outputs] */
} band;

/* for (band b = tpn_plan_bands(..); tpn_next_band(&b);) visits all samples, unless there is an error, and
 * then frees all that was made since the plan. A sample has `depth` taps, over all its planes. */
band tpn_plan_bands(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t depth,
                    const window_plan *plan);
bool tpn_next_band(band *b);

/* The band's share of t, whose first axis runs over the samples or over their planes. */
tensor *tpn_share_of(piece *p, const band *b, const tensor *t);

/* Fills the band's windows from its share of the planes. */
tensor *tpn_unfold_band(band *b, const tensor *planes, const window_plan *plan);

#endif
