#include "autograd/ops/windows.h"

/* ---- Unfolding ---- */

static void move(tpn_context *ctx, kernel *run, tensor *to, const tensor *from, const window_plan *plan) {
    if (ctx->status || count_of(to) == 0) return;
    command c = {
        .compute = dtype_of(to), .inputs = 1, .out = &to->view, .in = {&from->view}, .windows = *plan};
    launch(ctx, run, &c);
}

static void unfold_into(tpn_context *ctx, tensor *windows, const tensor *planes, const window_plan *plan) {
    move(ctx, LARGE_KERNEL(ctx->backend, unfold), windows, planes, plan);
}

void tpn_fold_into(tpn_context *ctx, tensor *planes, const tensor *windows, const window_plan *plan) {
    move(ctx, LARGE_KERNEL(ctx->backend, fold), planes, windows, plan);
}

static tpn_tensor unfold_gradient(const request *r) {
    return tpn_fold(r->g->handle, *(const window_plan *)r->args);
}

static tpn_tensor fold_gradient(const request *r) {
    window_plan plan = *(const window_plan *)r->args;
    plan.fill = 0; /* padding is a constant, so a gradient has none of it */
    return tpn_unfold(r->g->handle, plan);
}

tpn_tensor tpn_unfold(tpn_tensor planes, window_plan plan) {
    static const op unfold = {"unfold", unfold_gradient, SAVES_NOTHING,
                              .words = "g, with its windows folded back"};
    tpn_context *ctx = planes.ctx;
    tensor *t = operand(ctx, tpn_contiguous(planes));
    if (!t) return failed(ctx);
    tpn_shape shape =
        TPN_SHAPE(dim_of(t, 0), plan.down.taps * plan.across.taps, plan.down.outputs * plan.across.outputs);
    tensor *out = new_tensor(ctx, dtype_of(t), tpn_dense_layout(ctx, shape));
    unfold_into(ctx, out, t, &plan);
    return record_with(ctx, &unfold, out, INPUTS(t), &plan, sizeof plan);
}

tpn_tensor tpn_fold(tpn_tensor windows, window_plan plan) {
    static const op fold = {"fold", fold_gradient, SAVES_NOTHING, .words = "the windows of g"};
    tpn_context *ctx = windows.ctx;
    tensor *t = operand(ctx, tpn_contiguous(windows));
    if (!t) return failed(ctx);
    tpn_shape shape = TPN_SHAPE(dim_of(t, 0), plan.down.size, plan.across.size);
    tensor *out = new_tensor(ctx, dtype_of(t), tpn_dense_layout(ctx, shape));
    tpn_fold_into(ctx, out, t, &plan);
    return record_with(ctx, &fold, out, INPUTS(t), &plan, sizeof plan);
}

tpn_tensor tpn_as_planes(const tensor *x, const windowing *w) {
    tpn_shape planes = TPN_SHAPE(w->batch * w->channels, w->plan.down.size, w->plan.across.size);
    return tpn_contiguous(tpn_reshape(widened(x), planes));
}

/* ---- Bands ---- */

/* More than a recording keeps of one band's commands. */
enum { BAND_RECORD_BYTES = 8 << 10 };

static int64_t samples_in(int64_t cache, int64_t samples, int64_t bytes) {
    return least_i64(samples, greatest_i64(cache / bytes, 1));
}

/* Each thread brings a cache, so bands grow with the threads. Yet users size a context that has one thread by
 * the peak of any other. So a recording also sets aside what one thread's bands could take. */
band tpn_plan_bands(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t depth,
                    const window_plan *plan) {
    int64_t outputs = plan->down.outputs * plan->across.outputs;
    int64_t bytes = greatest_i64(depth * outputs * element_size(dtype), 1);
    int64_t cache = ctx->device->cache, caches = cache * ctx->device->threads;
    int64_t alone = samples_in(cache, samples, bytes), most = samples_in(caches, samples, bytes);
    band b = {ctx, samples, .before = region_position(&ctx->scoped)};
    if (ctx->draft && caches > cache && bytes <= caches && samples > 0) {
        int64_t new_room = alone * bytes > ctx->scratch.one_thread ? alone * bytes : 0;
        ctx->scratch.one_thread = greatest_i64(ctx->scratch.one_thread, new_room);
        take(ctx, ctx->scoped.data, (uint64_t)(new_room + (samples / alone + 1) * BAND_RECORD_BYTES));
    }
    b.room = tpn_scratch(ctx, dtype, tpn_dense_layout(ctx, TPN_SHAPE(most, depth, outputs)));
    return b;
}

static tensor *rows_of(piece *p, const tensor *t, int64_t first, int64_t count) {
    p->layout = *layout_of(t);
    p->layout.dim[0] = count;
    tpn_settle_layout(&p->layout);
    p->tensor.view = t->view;
    p->tensor.view.layout = &p->layout;
    if (p->layout.count)
        p->tensor.view.data = (char *)t->view.data + first * p->layout.stride[0] * element_size(dtype_of(t));
    return &p->tensor;
}

bool tpn_next_band(band *b) {
    b->first += b->count;
    if (b->ctx->status || b->first == b->samples) {
        tpn_rewind(b->ctx, &b->ctx->scoped, b->before);
        return false;
    }
    b->count = least_i64(dim_of(b->room, 0), b->samples - b->first);
    rows_of(&b->windows, b->room, 0, b->count);
    return true;
}

tensor *tpn_share_of(piece *p, const band *b, const tensor *t) {
    int64_t each = dim_of(t, 0) / b->samples;
    return rows_of(p, t, b->first * each, b->count * each);
}

tensor *tpn_unfold_band(band *b, const tensor *planes, const window_plan *plan) {
    piece share;
    unfold_into(b->ctx, &b->windows.tensor, tpn_share_of(&share, b, planes), plan);
    return &b->windows.tensor;
}

/* ---- What is asked for ---- */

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

bool tpn_plan_windows(const tensor *x, const window_request *q, windowing *w) {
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
