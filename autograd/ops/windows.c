/* Convolution and pooling. Both unfold x into its windows: a convolution multiplies those by its weight, and
 * pooling reduces each. Unfolding and folding back are each other's gradient. */
#include "autograd/ops/ops.h"
#include "backends/compact.h"
#include "tapeline/convolution.h"

/* ---- Unfolding [planes, height, width] into [planes, taps, outputs] ---- */

static tpn_tensor moved(tpn_tensor x, window_plan plan, bool folds);

static tpn_tensor unfold_gradient(const request *r) {
    return moved(r->g->handle, *(const window_plan *)r->args, true);
}
static tpn_tensor fold_gradient(const request *r) {
    return moved(r->g->handle, *(const window_plan *)r->args, false);
}

static tpn_tensor moved(tpn_tensor x, window_plan plan, bool folds) {
    static const op unfold = {"unfold", unfold_gradient, SAVES_NOTHING,
                              .words = "g, with its windows folded back"},
                    fold = {"fold", fold_gradient, SAVES_NOTHING, .words = "the windows of g"};
    tpn_context *ctx = x.ctx;
    tensor *t = operand(ctx, tpn_contiguous(x));
    if (!t) return failed(ctx);
    const window_axis *down = &plan.down, *across = &plan.across;
    tpn_shape shape =
        folds ? TPN_SHAPE(dim_of(t, 0), down->size, across->size)
              : TPN_SHAPE(dim_of(t, 0), down->taps * across->taps, down->outputs * across->outputs);
    tensor *out = new_tensor(ctx, dtype_of(t), tpn_dense_layout(ctx, shape));
    if (out && count_of(out) > 0) {
        command c = {
            .compute = dtype_of(t), .inputs = 1, .out = &out->view, .in = {&t->view}, .windows = plan};
        launch(ctx, folds ? LARGE_KERNEL(ctx->backend, fold) : LARGE_KERNEL(ctx->backend, unfold), &c);
    }
    plan.fill = 0; /* padding is a constant, so a gradient has none of it */
    return record_with(ctx, folds ? &fold : &unfold, out, INPUTS(t), &plan, sizeof plan);
}

/* ---- What is asked for ---- */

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

static int64_t first_given(int64_t own, int64_t shared, int64_t otherwise) {
    return own ? own : shared ? shared : otherwise;
}

static bool is_within(int64_t value, int64_t least) { return value >= least && value <= INT32_MAX; }

static bool plan_axis(tpn_context *ctx, const window_request *q, window_axis *a, tpn_window_axis own) {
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
    a->outputs = (padded - span) / a->stride + 1;
    return span <= padded ||
           tpn_fail(ctx, TPN_ERROR_SHAPE,
                    "a window that spans %lld does not fit an axis of %lld, padding included",
                    (long long)span, (long long)padded);
}

static bool is_given(tpn_window_axis a) { return a.stride || a.padding || a.dilation; }

/* An option that does not apply would otherwise be ignored. */
static bool check_options(tpn_context *ctx, const window_request *q) {
    const tpn_window_options *o = q->options;
    if (o && q->dimensions == 1 && (is_given(o->height) || is_given(o->width)))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                        "one dimension has no height or width; set stride, padding and dilation");
    return !(o && q->pools && o->groups) || tpn_fail(ctx, TPN_ERROR_ARGUMENT, "pooling has no groups");
}

static bool plan_windows(const tensor *x, const window_request *q, windowing *w) {
    tpn_context *ctx = x->handle.ctx;
    int rank = rank_of(x), lead = rank - q->dimensions;
    if (!tpn_check_float(ctx, dtype_of(x)) || !check_options(ctx, q)) return false;
    if (lead != 1 && lead != 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, not [batch,channels,%s]", SHAPE_TEXT(layout_of(x)),
                        q->dimensions == 2 ? "height,width" : "length");
    window_plan plan = {{1, 1, 1, 1, 0, 1}, {.size = dim_of(x, rank - 1), .taps = q->width}, 0};
    tpn_window_options o = q->options ? *q->options : (tpn_window_options){0};
    if (q->dimensions == 2) plan.down = (window_axis){.size = dim_of(x, lead), .taps = q->height};
    if ((q->dimensions == 2 && !plan_axis(ctx, q, &plan.down, o.height)) ||
        !plan_axis(ctx, q, &plan.across, o.width))
        return false;
    *w = (windowing){plan, lead == 2 ? dim_of(x, 0) : 1, dim_of(x, lead - 1), shape_of(layout_of(x))};
    w->result.dim[lead] = plan.down.outputs;
    w->result.dim[rank - 1] = plan.across.outputs;
    /* This refuses sizes whose products would overflow. */
    return tpn_dense_layout(ctx, TPN_SHAPE(w->batch, w->channels, plan.down.taps, plan.across.taps,
                                           plan.down.outputs, plan.across.outputs));
}

static tpn_tensor windows_of(const tensor *x, const windowing *w) {
    tpn_shape planes = TPN_SHAPE(w->batch * w->channels, w->plan.down.size, w->plan.across.size);
    return moved(tpn_reshape(widened(x), planes), w->plan, false);
}

/* ---- Convolution ---- */

static bool check_filters(const tensor *x, const tensor *weight, const tensor *bias, int64_t channels,
                          int64_t groups) {
    tpn_context *ctx = x->handle.ctx;
    if (!tpn_check_same_dtype(x, weight) || (bias && !tpn_check_same_dtype(x, bias))) return false;
    if (groups < 1)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "groups must be positive, not %lld", (long long)groups);
    if (channels % groups || channels / groups != dim_of(weight, 1) || dim_of(weight, 0) % groups)
        return tpn_fail(ctx, TPN_ERROR_SHAPE,
                        "the weight %s does not fit the %lld channels of x %s in %lld group%s",
                        SHAPE_TEXT(layout_of(weight)), (long long)channels, SHAPE_TEXT(layout_of(x)),
                        (long long)groups, groups == 1 ? "" : "s");
    return !bias || (rank_of(bias) == 1 && dim_of(bias, 0) == dim_of(weight, 0)) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "the bias is %s, but the weight %s needs [%lld]",
                    SHAPE_TEXT(layout_of(bias)), SHAPE_TEXT(layout_of(weight)), (long long)dim_of(weight, 0));
}

/* A weight or bias as [batch groups, filters of a group, width]. */
static tpn_tensor for_each_sample(const tensor *t, int64_t batch, int64_t groups, int64_t width) {
    int64_t filters = dim_of(t, 0) / groups;
    tpn_tensor grouped = tpn_reshape(widened(t), TPN_SHAPE(groups, filters, width));
    return tpn_reshape(tpn_expand(grouped, TPN_SHAPE(batch, groups, filters, width)),
                       TPN_SHAPE(batch * groups, filters, width));
}

static tpn_tensor convolve(window_request q, tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tensor *t[3] = {NULL, NULL, NULL};
    tpn_context *ctx = enter_all(q.call, is_none(bias) ? 2 : 3, (tpn_tensor[]){x, weight, bias}, t);
    if (!ctx->status && rank_of(t[1]) != q.dimensions + 2)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight is %s, not [out,channels,%s]", SHAPE_TEXT(layout_of(t[1])),
                 q.dimensions == 2 ? "height,width" : "length");
    if (ctx->status) return failed(ctx);
    q.height = dim_of(t[1], 2);
    q.width = dim_of(t[1], q.dimensions + 1);
    int64_t groups = q.options && q.options->groups ? q.options->groups : 1, filters = dim_of(t[1], 0);
    windowing w;
    if (!plan_windows(t[0], &q, &w) || !check_filters(t[0], t[1], t[2], w.channels, groups))
        return failed(ctx);

    int64_t depth = tpn_count_along(layout_of(t[1]), ~1U),
            outputs = w.plan.down.outputs * w.plan.across.outputs;
    op conv = {q.call,
               .words = "g * $2, added up over the windows; g * the windows of $1, added up; g, added up"};
    composite whole = begin_composite(ctx, conv, (inputs){3, t});
    tpn_tensor columns = tpn_reshape(windows_of(t[0], &w), TPN_SHAPE(w.batch * groups, depth, outputs));
    tpn_tensor rows = for_each_sample(t[1], w.batch, groups, depth);
    tpn_tensor y =
        tpn_batch_product(rows, columns, t[2] ? for_each_sample(t[2], w.batch, groups, 1) : TPN_NONE);
    w.result.dim[w.result.rank - q.dimensions - 1] = filters;
    return tpn_end_composite(&whole, tpn_cast(tpn_reshape(y, w.result), dtype_of(t[0])));
}

tpn_tensor tpn_conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve((window_request){"conv1d", 1, .options = options}, x, weight, bias);
}

tpn_tensor tpn_conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve((window_request){"conv2d", 2, .options = options}, x, weight, bias);
}

/* ---- Pooling ---- */

/* An entry's key is its place in the plane, and padding's is infinite, so that it loses even to -inf. */
static tpn_tensor window_maxima(const tensor *x, windowing w) {
    static const op max_pool = {"max_pool", tpn_first_winner_gradient, SAVES_NOTHING,
                                .words = "g, in the first largest of each window", .hidden = 2};
    tpn_context *ctx = x->handle.ctx;
    int64_t height = w.plan.down.size, width = w.plan.across.size;
    tpn_dtype counting = tpn_counting_type(x, height * width);
    w.plan.fill = INF;
    tpn_tensor places = tpn_reshape(tpn_arange(ctx, counting, height * width), TPN_SHAPE(1, height, width));
    tensor *keys = operand(ctx, moved(places, w.plan, false));
    w.plan.fill = -INF;
    reducer r = {REDUCE_max_first, counting, compute_type(dtype_of(x)), counting, 1U << 1};
    return tpn_first_winner(ctx, &max_pool, r, operand(ctx, windows_of(x, &w)), keys).values;
}

static tpn_tensor pool(window_request q, bool max, tpn_tensor x) {
    tensor *t = enter(x, q.call);
    windowing w;
    if (!t || !plan_windows(t, &q, &w)) return failed(x.ctx);
    op pooling = {q.call,
                  .words = max ? "g, in the first largest of each window" : "g / n, in all of each window"};
    composite whole = begin_composite(x.ctx, pooling, INPUTS(t));
    tpn_tensor y = max ? window_maxima(t, w) : tpn_mean(windows_of(t, &w), TPN_AXES(1));
    return tpn_end_composite(&whole, tpn_cast(tpn_reshape(y, w.result), dtype_of(t)));
}

tpn_tensor tpn_max_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options) {
    return pool((window_request){"max_pool1d", 1, true, 1, length, options}, true, x);
}

tpn_tensor tpn_max_pool2d(tpn_tensor x, int64_t height, int64_t width, const tpn_window_options *options) {
    return pool((window_request){"max_pool2d", 2, true, height, width, options}, true, x);
}

tpn_tensor tpn_avg_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options) {
    return pool((window_request){"avg_pool1d", 1, true, 1, length, options}, false, x);
}

tpn_tensor tpn_avg_pool2d(tpn_tensor x, int64_t height, int64_t width, const tpn_window_options *options) {
    return pool((window_request){"avg_pool2d", 2, true, height, width, options}, false, x);
}
