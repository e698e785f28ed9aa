#include "autograd/ops/windows.h"

#include "src/workspace.h"

/* ---- im2col and col2im ---- */

static void move(tpn_context *ctx, command_kind kind, tensor *to, const tensor *from,
                 const window_spec *spec) {
    if (ctx->status || count_of(to) == 0) return;
    command c = {.kind = kind,
                 .compute = dtype_of(to),
                 .inputs = 1,
                 .out = &to->view,
                 .in = {&from->view},
                 .windows = *spec};
    issue(ctx, &c, INPUTS(without_const(from)));
}

static void im2col_into(tpn_context *ctx, tensor *windows, const tensor *planes, const window_spec *spec) {
    move(ctx, COMMAND_IM2COL, windows, planes, spec);
}

void tpn_col2im_into(tpn_context *ctx, tensor *planes, const tensor *windows, const window_spec *spec) {
    move(ctx, COMMAND_COL2IM, planes, windows, spec);
}

static tpn_tensor im2col_gradient(const request *r) {
    return tpn_col2im(r->g->handle, *(const window_spec *)r->args);
}

static tpn_tensor col2im_gradient(const request *r) {
    window_spec spec = *(const window_spec *)r->args;
    spec.fill = 0; /* padding is a constant, so a gradient has none of it */
    return tpn_im2col(r->g->handle, spec);
}

tpn_tensor tpn_im2col(tpn_tensor planes, window_spec spec) {
    static const op im2col = {"im2col", im2col_gradient, SAVES_NOTHING, .gradient_text = "col2im(g)"};
    tpn_context *ctx = planes.ctx;
    tensor *t = operand(ctx, tpn_contiguous(planes));
    if (!t) return failed(ctx);
    tpn_shape shape =
        TPN_SHAPE(dim_of(t, 0), spec.down.taps * spec.across.taps, spec.down.outputs * spec.across.outputs);
    tensor *out = new_tensor(ctx, dtype_of(t), tpn_new_layout(ctx, shape));
    im2col_into(ctx, out, t, &spec);
    return record_with(ctx, &im2col, out, INPUTS(t), &spec, sizeof spec);
}

tpn_tensor tpn_col2im(tpn_tensor windows, window_spec spec) {
    static const op col2im = {"col2im", col2im_gradient, SAVES_NOTHING, .gradient_text = "the windows of g"};
    tpn_context *ctx = windows.ctx;
    tensor *t = operand(ctx, tpn_contiguous(windows));
    if (!t) return failed(ctx);
    tpn_shape shape = TPN_SHAPE(dim_of(t, 0), spec.down.size, spec.across.size);
    tensor *out = new_tensor(ctx, dtype_of(t), tpn_new_layout(ctx, shape));
    tpn_col2im_into(ctx, out, t, &spec);
    return record_with(ctx, &col2im, out, INPUTS(t), &spec, sizeof spec);
}

tpn_tensor tpn_as_planes(const tensor *x, const windowing *w) {
    tpn_shape planes = TPN_SHAPE(w->batch * w->channels, w->spec.down.size, w->spec.across.size);
    return tpn_contiguous(tpn_reshape(upcast(x), planes));
}

/* ---- Sub-batches ---- */

sub_batch tpn_sub_batches(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t depth,
                          const window_spec *spec) {
    sub_batch b = {ctx, samples, .before = region_position(&ctx->scoped)};
    b.workspace =
        tpn_workspace_for_samples(ctx, dtype, samples, depth, spec->down.outputs * spec->across.outputs);
    return b;
}

static tensor *rows_of(local_view *p, const tensor *t, int64_t first, int64_t count) {
    p->layout = *layout_of(t);
    p->layout.dim[0] = count;
    tpn_finish_layout(&p->layout);
    p->tensor = (tensor){.view = t->view, .owner = t->owner, .name = t->name};
    p->tensor.view.layout = &p->layout;
    if (p->layout.count)
        p->tensor.view.data = (char *)t->view.data + first * p->layout.stride[0] * element_size(dtype_of(t));
    return &p->tensor;
}

bool tpn_next_sub_batch(sub_batch *b) {
    b->first += b->count;
    if (b->ctx->status || b->first == b->samples) {
        tpn_rewind(b->ctx, &b->ctx->scoped, b->before);
        return false;
    }
    b->count = least_i64(dim_of(b->workspace, 0), b->samples - b->first);
    rows_of(&b->windows, b->workspace, 0, b->count);
    return true;
}

tensor *tpn_sub_batch_of(local_view *p, const sub_batch *b, const tensor *t) {
    int64_t each = dim_of(t, 0) / b->samples;
    return rows_of(p, t, b->first * each, b->count * each);
}

tensor *tpn_im2col_sub_batch(sub_batch *b, const tensor *planes, const window_spec *spec) {
    local_view part;
    im2col_into(b->ctx, &b->windows.tensor, tpn_sub_batch_of(&part, b, planes), spec);
    return &b->windows.tensor;
}

/* ---- What is asked for ---- */

static int64_t first_given(int64_t own, int64_t shared, int64_t otherwise) {
    return own ? own : shared ? shared : otherwise;
}

static bool is_within(int64_t value, int64_t least) { return value >= least && value <= INT32_MAX; }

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

bool tpn_place_windows(const tensor *x, const window_request *q, windowing *w) {
    tpn_context *ctx = x->handle.ctx;
    int rank = rank_of(x), lead = rank - q->dimensions;
    if (!tpn_check_float(ctx, dtype_of(x)) || !check_options(ctx, q)) return false;
    if (lead != 1 && lead != 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, not [batch,channels,%s]", SHAPE_TEXT(layout_of(x)),
                        q->dimensions == 2 ? "height,width" : "length");
    window_spec spec = {{1, 1, 1, 1, 0, 1}, {.size = dim_of(x, rank - 1), .taps = q->width}, 0};
    tpn_window_options o = q->options ? *q->options : (tpn_window_options){0};
    if (q->dimensions == 2) spec.down = (window_axis){.size = dim_of(x, lead), .taps = q->height};
    if ((q->dimensions == 2 && !place_along_axis(ctx, q, &spec.down, o.height)) ||
        !place_along_axis(ctx, q, &spec.across, o.width))
        return false;
    *w = (windowing){spec, lead == 2 ? dim_of(x, 0) : 1, dim_of(x, lead - 1), shape_of(layout_of(x))};
    w->result.dim[lead] = spec.down.outputs;
    w->result.dim[rank - 1] = spec.across.outputs;
    /* This refuses sizes whose products would overflow. */
    return tpn_new_layout(ctx, TPN_SHAPE(w->batch, w->channels, spec.down.taps, spec.across.taps,
                                         spec.down.outputs, spec.across.outputs));
}
