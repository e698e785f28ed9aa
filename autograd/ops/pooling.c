/* Pooling lays out the windows of x with im2col, and reduces each. */
#include "autograd/ops/windows.h"

/* Each entry's position in the plane. Padding is at infinity, so that it loses a tie even with -inf. */
static tensor *positions_in_windows(tpn_context *ctx, tpn_dtype index_type, window_spec spec) {
    tpn_tensor places = tpn_arange(ctx, index_type, spec.down.size * spec.across.size);
    spec.fill = INF;
    return operand(ctx,
                   tpn_im2col(tpn_reshape(places, TPN_SHAPE(1, spec.down.size, spec.across.size)), spec));
}

static int64_t taps_of(const window_spec *spec) { return spec->down.taps * spec->across.taps; }

/* Reduces each window of the planes, into [planes, 1, outputs]. A second output is the winner's position. */
static reduced reduce_windows(tensor *planes, window_spec spec, reducer r) {
    tpn_context *ctx = planes->handle.ctx;
    tpn_shape shape = TPN_SHAPE(dim_of(planes, 0), 1, spec.down.outputs * spec.across.outputs);
    reduced all = tpn_new_results(ctx, r, tpn_new_layout(ctx, shape));
    region_mark mark = region_position(&ctx->scoped);
    tensor *in[2] = {NULL, all.second ? positions_in_windows(ctx, r.compute, spec) : NULL};
    for (sub_batch b = tpn_sub_batches(ctx, dtype_of(planes), dim_of(planes, 0), taps_of(&spec), &spec);
         tpn_next_sub_batch(&b);) {
        local_view p[2];
        reduced part = {tpn_sub_batch_of(&p[0], &b, all.value),
                        all.second ? tpn_sub_batch_of(&p[1], &b, all.second) : NULL};
        in[0] = tpn_im2col_sub_batch(&b, planes, &spec);
        tpn_reduce_into(ctx, part, r, (inputs){all.second ? 2 : 1, in});
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    return all;
}

/* The inputs are the planes, and the position of each window's winner. Unpooling does in one kernel what
 * the ops would. Gain: 1.15x on cnn. */
static tpn_tensor maxima_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    window_spec spec = *(const window_spec *)r->args;
    tensor *winners = r->in[1];
    tpn_dtype index_type = dtype_of(winners);
    if (ctx->recording || index_type != dtype_of(r->g) || count_of(r->in[0]) == 0) {
        tensor *positions = positions_in_windows(ctx, index_type, spec);
        return tpn_col2im(tpn_masked(FORMULA_where_equal, index_type, positions, winners, r->g->handle),
                          spec);
    }
    tensor *g = operand(ctx, tpn_contiguous(r->g->handle)),
           *out = new_tensor(ctx, index_type, layout_of(r->in[0]));
    if (!g || !out) return failed(ctx);
    command c = {.kind = COMMAND_UNPOOL,
                 .compute = index_type,
                 .inputs = 2,
                 .out = &out->view,
                 .in = {&g->view, &winners->view},
                 .windows = spec};
    issue(ctx, &c, INPUTS(g, winners));
    return out->handle;
}

static tpn_tensor window_maxima(tensor *planes, window_spec spec) {
    static const op max_pool = {"max_pool", maxima_gradient, SAVES_NOTHING,
                                .gradient_text = "g, in the first largest of each window",
                                .internal_inputs = 1};
    tpn_dtype index_type = tpn_index_type(planes, spec.down.size * spec.across.size);
    spec.fill = -INF;
    reduced best = reduce_windows(
        planes, spec, (reducer){REDUCE_argmax, index_type, dtype_of(planes), index_type, 1U << 1});
    return record_with(planes->handle.ctx, &max_pool, best.value, INPUTS(planes, best.second), &spec,
                       sizeof spec);
}

static tpn_tensor means_gradient(const request *r) {
    const window_spec *spec = r->args;
    tpn_tensor part = tpn_div_scalar(r->g->handle, (double)taps_of(spec));
    return tpn_col2im(tpn_expand(part, TPN_SHAPE(dim_of(r->g, 0), taps_of(spec), dim_of(r->g, 2))), *spec);
}

static tpn_tensor window_means(tensor *planes, window_spec spec) {
    static const op avg_pool = {"avg_pool", means_gradient, SAVES_NOTHING,
                                .gradient_text = "g / n, in all of each window"};
    tpn_context *ctx = planes->handle.ctx;
    tensor *sums =
        reduce_windows(planes, spec, (reducer){REDUCE_sum, dtype_of(planes), TPN_F64, .axes = 1U << 1}).value;
    tensor *out =
        tpn_map(ctx, dtype_of(planes), FORMULA_div, TPN_F64, INPUTS(sums, NUMBER((double)taps_of(&spec))));
    return record_with(ctx, &avg_pool, out, INPUTS(planes), &spec, sizeof spec);
}

static tpn_tensor pool(window_request q, bool max, tpn_tensor x) {
    tensor *t = enter(x, q.call);
    windowing w;
    if (!t || !tpn_place_windows(t, &q, &w)) return failed(x.ctx);
    op pooling = {q.call, .gradient_text = max ? "g, in the first largest of each window"
                                               : "g / n, in all of each window"};
    composite parent = begin_composite(x.ctx, pooling, INPUTS(t));
    tensor *planes = operand(x.ctx, tpn_as_planes(t, &w));
    tpn_tensor y = planes ? (max ? window_maxima : window_means)(planes, w.spec) : failed(x.ctx);
    return tpn_end_composite(&parent, tpn_cast(tpn_reshape(y, w.result), dtype_of(t)));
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
