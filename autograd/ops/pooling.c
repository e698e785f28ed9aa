/* Pooling unfolds x into its windows, and reduces each. */
#include "autograd/ops/windows.h"

/* An entry's key is its place in the plane, and padding's is infinite, so that it loses even to -inf. */
static tensor *keys_of_windows(tpn_context *ctx, tpn_dtype counting, window_plan plan) {
    tpn_tensor places = tpn_arange(ctx, counting, plan.down.size * plan.across.size);
    plan.fill = INF;
    return operand(ctx,
                   tpn_unfold(tpn_reshape(places, TPN_SHAPE(1, plan.down.size, plan.across.size)), plan));
}

/* The inputs are the planes, the keys, and each window's winning key. */
static tpn_tensor maxima_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    tensor *keys = r->in[1], *winners = r->in[2];
    if (ctx->recording || !ctx->backend->unpool || dtype_of(keys) != dtype_of(r->g) ||
        count_of(r->in[0]) == 0) {
        tpn_tensor windows = tpn_masked(FORMULA_where_equal, dtype_of(keys), keys, winners, r->g->handle);
        return tpn_fold(windows, *(const window_plan *)r->args);
    }
    tensor *g = operand(ctx, tpn_contiguous(r->g->handle)),
           *out = new_tensor(ctx, dtype_of(keys), layout_of(r->in[0]));
    if (!g || !out) return failed(ctx);
    command c = {.compute = dtype_of(g), .inputs = 2, .out = &out->view, .in = {&g->view, &winners->view}};
    launch(ctx, ctx->backend->unpool, &c);
    return out->handle;
}

static tpn_tensor window_maxima(tpn_tensor x, window_plan plan) {
    static const op max_pool = {"max_pool", maxima_gradient, SAVES_NOTHING,
                                .words = "g, in the first largest of each window", .hidden = 2};
    tpn_context *ctx = x.ctx;
    tensor *planes = operand(ctx, x);
    if (!planes) return failed(ctx);
    tpn_dtype counting = tpn_counting_type(planes, plan.down.size * plan.across.size);
    tensor *keys = keys_of_windows(ctx, counting, plan);
    reducer r = {REDUCE_max_first, counting, dtype_of(planes), counting, 1U << 1};
    tpn_shape shape = TPN_SHAPE(dim_of(planes, 0), 1, plan.down.outputs * plan.across.outputs);
    reduced best = tpn_new_results(ctx, r, tpn_dense_layout(ctx, shape));

    region_mark mark = region_position(&ctx->scoped);
    plan.fill = -INF;
    int64_t taps = plan.down.taps * plan.across.taps;
    for (band b = tpn_plan_bands(ctx, dtype_of(planes), dim_of(planes, 0), taps, &plan); tpn_next_band(&b);) {
        piece p[2];
        reduced share = {tpn_share_of(&p[0], &b, best.value), tpn_share_of(&p[1], &b, best.tally)};
        tpn_reduce_into(ctx, share, r, INPUTS(tpn_unfold_band(&b, planes, &plan), keys));
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    return record_with(ctx, &max_pool, best.value, INPUTS(planes, keys, best.tally), &plan, sizeof plan);
}

static tpn_tensor pool(window_request q, bool max, tpn_tensor x) {
    tensor *t = enter(x, q.call);
    windowing w;
    if (!t || !tpn_plan_windows(t, &q, &w)) return failed(x.ctx);
    op pooling = {q.call,
                  .words = max ? "g, in the first largest of each window" : "g / n, in all of each window"};
    composite whole = begin_composite(x.ctx, pooling, INPUTS(t));
    tpn_tensor planes = tpn_as_planes(t, &w);
    tpn_tensor y = max ? window_maxima(planes, w.plan) : tpn_mean(tpn_unfold(planes, w.plan), TPN_AXES(1));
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
