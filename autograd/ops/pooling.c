/* Pooling unfolds x into its windows, and reduces each. */
#include "autograd/ops/windows.h"

/* An entry's key is its place in the plane, and padding's is infinite, so that it loses even to -inf. */
static tensor *keys_of_windows(tpn_context *ctx, tpn_dtype counting, window_plan plan) {
    tpn_tensor places = tpn_arange(ctx, counting, plan.down.size * plan.across.size);
    plan.fill = INF;
    return operand(ctx,
                   tpn_unfold(tpn_reshape(places, TPN_SHAPE(1, plan.down.size, plan.across.size)), plan));
}

static int64_t taps_of(const window_plan *plan) { return plan->down.taps * plan->across.taps; }

/* Folds each window of the planes, with their keys if the fold has a tally, into [planes, 1, outputs]. */
static reduced reduce_windows(tensor *planes, window_plan plan, reducer r) {
    tpn_context *ctx = planes->handle.ctx;
    tpn_shape shape = TPN_SHAPE(dim_of(planes, 0), 1, plan.down.outputs * plan.across.outputs);
    reduced all = tpn_new_results(ctx, r, tpn_dense_layout(ctx, shape));
    region_mark mark = region_position(&ctx->scoped);
    tensor *in[2] = {NULL, all.tally ? keys_of_windows(ctx, r.compute, plan) : NULL};
    for (band b = tpn_plan_bands(ctx, dtype_of(planes), dim_of(planes, 0), taps_of(&plan), &plan);
         tpn_next_band(&b);) {
        piece p[2];
        reduced share = {tpn_share_of(&p[0], &b, all.value),
                         all.tally ? tpn_share_of(&p[1], &b, all.tally) : NULL};
        in[0] = tpn_unfold_band(&b, planes, &plan);
        tpn_reduce_into(ctx, share, r, (inputs){all.tally ? 2 : 1, in});
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    return all;
}

/* The inputs are the planes, and each window's winning key. */
static tpn_tensor maxima_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    window_plan plan = *(const window_plan *)r->args;
    tensor *winners = r->in[1];
    tpn_dtype counting = dtype_of(winners);
    if (ctx->recording || counting != dtype_of(r->g) || count_of(r->in[0]) == 0) {
        tensor *keys = keys_of_windows(ctx, counting, plan);
        return tpn_fold(tpn_masked(FORMULA_where_equal, counting, keys, winners, r->g->handle), plan);
    }
    tensor *g = operand(ctx, tpn_contiguous(r->g->handle)),
           *out = new_tensor(ctx, counting, layout_of(r->in[0]));
    if (!g || !out) return failed(ctx);
    command c = {.compute = counting,
                 .inputs = 2,
                 .out = &out->view,
                 .in = {&g->view, &winners->view},
                 .windows = plan};
    launch(ctx, LARGE_KERNEL(ctx->backend, unpool), &c);
    return out->handle;
}

static tpn_tensor window_maxima(tensor *planes, window_plan plan) {
    static const op max_pool = {"max_pool", maxima_gradient, SAVES_NOTHING,
                                .words = "g, in the first largest of each window", .hidden = 1};
    tpn_dtype counting = tpn_counting_type(planes, plan.down.size * plan.across.size);
    plan.fill = -INF;
    reduced best = reduce_windows(planes, plan,
                                  (reducer){REDUCE_max_first, counting, dtype_of(planes), counting, 1U << 1});
    return record_with(planes->handle.ctx, &max_pool, best.value, INPUTS(planes, best.tally), &plan,
                       sizeof plan);
}

static tpn_tensor means_gradient(const request *r) {
    const window_plan *plan = r->args;
    tpn_tensor share = tpn_div_scalar(r->g->handle, (double)taps_of(plan));
    return tpn_fold(tpn_expand(share, TPN_SHAPE(dim_of(r->g, 0), taps_of(plan), dim_of(r->g, 2))), *plan);
}

static tpn_tensor window_means(tensor *planes, window_plan plan) {
    static const op avg_pool = {"avg_pool", means_gradient, SAVES_NOTHING,
                                .words = "g / n, in all of each window"};
    tpn_context *ctx = planes->handle.ctx;
    tensor *sums =
        reduce_windows(planes, plan, (reducer){REDUCE_sum, dtype_of(planes), TPN_F64, .axes = 1U << 1}).value;
    tensor *out =
        tpn_map(ctx, dtype_of(planes), FORMULA_div, TPN_F64, INPUTS(sums, NUMBER((double)taps_of(&plan))));
    return record_with(ctx, &avg_pool, out, INPUTS(planes), &plan, sizeof plan);
}

static tpn_tensor pool(window_request q, bool max, tpn_tensor x) {
    tensor *t = enter(x, q.call);
    windowing w;
    if (!t || !tpn_plan_windows(t, &q, &w)) return failed(x.ctx);
    op pooling = {q.call,
                  .words = max ? "g, in the first largest of each window" : "g / n, in all of each window"};
    composite whole = begin_composite(x.ctx, pooling, INPUTS(t));
    tensor *planes = operand(x.ctx, tpn_as_planes(t, &w));
    tpn_tensor y = planes ? (max ? window_maxima : window_means)(planes, w.plan) : failed(x.ctx);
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
