#include "autograd/ops/windows.h"

static int64_t first_given(int64_t own, int64_t shared, int64_t otherwise) {
    return own ? own : shared ? shared : otherwise;
}

static bool is_within(int64_t value, int64_t least) { return value >= least && value <= INT32_MAX; }

/* `a` has x's size, which is the number of windows. */
static bool place_transposed(tpn_context *ctx, window_axis *a, int64_t span, int64_t extra) {
    if (extra < 0 || extra >= greatest_i64(a->stride, a->dilation))
        return tpn_fail(
            ctx, TPN_ERROR_ARGUMENT,
            "output_padding %lld must be 0 or more, and under the stride %lld or the dilation %lld",
            (long long)extra, (long long)a->stride, (long long)a->dilation);
    a->outputs = a->size;
    if (a->outputs == 0 || a->outputs > INT64_MAX / 4 / a->stride)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "cannot spread an axis of %lld by a stride of %lld",
                        (long long)a->outputs, (long long)a->stride);
    int64_t covered = (a->outputs - 1) * a->stride + span + extra;
    a->size = covered - 2 * a->padding;
    return a->size > 0 || tpn_fail(ctx, TPN_ERROR_SHAPE, "padding %lld leaves none of the %lld outputs",
                                   (long long)a->padding, (long long)covered);
}

static bool place_along_axis(tpn_context *ctx, const window_request *q, window_axis *a, tpn_window_axis own) {
    tpn_window_options o = q->options ? *q->options : (tpn_window_options){0};
    a->stride = first_given(own.stride, o.stride, q->pools ? a->taps : 1);
    a->padding = first_given(own.padding, o.padding, 0);
    a->dilation = first_given(own.dilation, o.dilation, 1);
    if (!is_within(a->taps, 1) || !is_within(a->stride, 1) || !is_within(a->dilation, 1) ||
        !is_within(a->padding, 0))
        return tpn_fail(
            ctx, TPN_ERROR_ARGUMENT,
            "window size %lld, stride %lld, dilation %lld, padding %lld: all must be under 2^31, and all "
            "but the padding positive",
            (long long)a->taps, (long long)a->stride, (long long)a->dilation, (long long)a->padding);
    if (q->pools && a->padding > a->taps / 2)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "padding %lld is more than half the window of %lld",
                        (long long)a->padding, (long long)a->taps);
    int64_t span = a->dilation * (a->taps - 1) + 1, padded = a->size + 2 * a->padding;
    if (q->transposed)
        return place_transposed(ctx, a, span, first_given(own.output_padding, o.output_padding, 0));
    a->outputs = (padded - span) / a->stride + 1;
    return span <= padded ||
           tpn_fail(ctx, TPN_ERROR_SHAPE,
                    "a window that spans %lld does not fit an axis of %lld, padding included",
                    (long long)span, (long long)padded);
}

static bool is_given(tpn_window_axis a) { return a.stride || a.padding || a.dilation || a.output_padding; }

/* An option that does not apply would otherwise be ignored. */
static bool check_options(tpn_context *ctx, const window_request *q) {
    const tpn_window_options *o = q->options;
    if (o && q->dimensions == 1 && (is_given(o->height) || is_given(o->width)))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                        "one dimension has no height or width; set stride, padding and dilation");
    if (o && !q->transposed && (o->output_padding || o->height.output_padding || o->width.output_padding))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "only a transposed convolution has output_padding");
    return !(o && q->pools && o->groups) || tpn_fail(ctx, TPN_ERROR_ARGUMENT, "pooling has no groups");
}

bool tpn_check_planes(const tensor *x, int dimensions) {
    tpn_context *ctx = x->handle.ctx;
    int lead = rank_of(x) - dimensions;
    if (!tpn_check_float(ctx, dtype_of(x))) return false;
    return lead == 1 || lead == 2 ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, not [batch,channels,%s]", SHAPE_TEXT(layout_of(x)),
                    dimensions == 2 ? "height,width" : "length");
}

bool tpn_place_windows(const tensor *x, const window_request *q, windowing *w) {
    tpn_context *ctx = x->handle.ctx;
    int rank = rank_of(x), lead = rank - q->dimensions;
    if (!tpn_check_planes(x, q->dimensions) || !check_options(ctx, q)) return false;
    window_spec spec = {{1, 1, 1, 1, 0, 1}, {.size = dim_of(x, rank - 1), .taps = q->width}};
    tpn_window_options o = q->options ? *q->options : (tpn_window_options){0};
    if (q->dimensions == 2) spec.down = (window_axis){.size = dim_of(x, lead), .taps = q->height};
    if ((q->dimensions == 2 && !place_along_axis(ctx, q, &spec.down, o.height)) ||
        !place_along_axis(ctx, q, &spec.across, o.width))
        return false;
    *w = (windowing){spec, dim_of(x, lead - 1), shape_of(layout_of(x))};
    w->result.dim[lead] = q->transposed ? spec.down.size : spec.down.outputs;
    w->result.dim[rank - 1] = q->transposed ? spec.across.size : spec.across.outputs;
    /* This refuses sizes whose products would overflow. */
    return tpn_new_layout(ctx, TPN_SHAPE(lead == 2 ? dim_of(x, 0) : 1, w->channels, spec.down.taps,
                                         spec.across.taps, spec.down.outputs, spec.across.outputs));
}
