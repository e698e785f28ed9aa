/* Pooling. Once its winners are known it is linear, so its gradient, which spreads each output over its
 * window, has pooling as its own gradient. */
#include "autograd/ops/windows.h"
#include "src/workspace.h"

typedef struct {
    pool_kind kind;
    window_spec spec;
    tensor *winners; /* NULL for means, and for maxima that need no gradient */
} pooling;

/* ---- Off the tape. x and out are contiguous, and out is not empty. ---- */

static void issue_pooling(const cpu_kernel *k, tensor *out, tensor *x, const pooling *p) {
    bool finds_winners = k->kind == COMMAND_POOL && p->kind == POOL_MAX,
         reads_winners = p->winners && !finds_winners;
    bool needs_wide_winners = k->kind == COMMAND_POOL && taps_of(&p->spec) > INT32_MAX;
    command c = {.kind = k->kind,
                 .code = (int)p->kind,
                 .compute = needs_wide_winners ? TPN_F64 : compute_type(dtype_of(x)),
                 .inputs = 1 + reads_winners,
                 .in = {&x->view, reads_winners ? &p->winners->view : NULL},
                 .out = &out->view,
                 .second_out = finds_winners && p->winners ? &p->winners->view : NULL,
                 .windows = p->spec};
    tpn_issue_with_workspace(out->handle.ctx, k, &c, (inputs){c.inputs, (tensor *[]){x, p->winners}});
}

/* The kernels work on many windows at a time. A few large ones, as in global pooling, are better reduced. */
static bool suits_reduction(const pooling *p) {
    const window_axis *down = &p->spec.down, *across = &p->spec.across;
    return p->kind != POOL_PICK && down->padding == 0 && across->padding == 0 &&
           taps_of(&p->spec) >= greatest_i64(LANES, down->outputs * across->outputs);
}

static void reduce_windows(tensor *out, tensor *x, const pooling *p) {
    tpn_context *ctx = out->handle.ctx;
    const window_axis *down = &p->spec.down, *across = &p->spec.across;
    int64_t width = across->size, size = down->size * width, taps = taps_of(&p->spec);
    layout l = {
        5, .dim = {count_of(x) / size, down->outputs, across->outputs, down->taps, across->taps},
        .stride = {size, down->stride * width, across->stride, down->dilation * width, across->dilation}};
    tpn_finish_layout(&l);
    tensor *windows = tpn_new_view(x, &l, 0);
    const layout *window = tpn_new_layout(ctx, TPN_SHAPE(down->taps, across->taps));
    reducer r = {REDUCE_max, dtype_of(x), dtype_of(x), TPN_I64, .axes = 1U << 3 | 1U << 4};
    if (p->kind == POOL_MEAN) {
        r.code = REDUCE_sum, r.dtype = TPN_F64;
        reduced sums = tpn_new_results(ctx, r, layout_of(out));
        tpn_reduce_into(ctx, sums, r, INPUTS(windows));
        tpn_map_into(ctx, out, FORMULA_div, TPN_F64, INPUTS(sums.value, NUMBER((double)taps)));
    } else if (p->winners) {
        r.code = REDUCE_argmax, r.compute = tpn_index_type(x, taps);
        tpn_reduce_into(ctx, (reduced){out, p->winners}, r, INPUTS(windows, OFFSETS(window)));
    } else {
        tpn_reduce_into(ctx, (reduced){.value = out}, r, INPUTS(windows));
    }
}

/* ---- The ops ---- */

static tpn_tensor pooled_or_spread(const op *o, const cpu_kernel *k, tensor *out, tensor *x,
                                   const pooling *p) {
    tpn_context *ctx = x->handle.ctx;
    if (out && count_of(out) > 0) {
        region_mark mark = region_position(&ctx->scoped);
        tensor *planes = layout_of(x)->contiguous ? x : tpn_convert(ctx, x, dtype_of(x));
        if (planes && k->kind == COMMAND_POOL && suits_reduction(p))
            reduce_windows(out, planes, p);
        else if (planes)
            issue_pooling(k, out, planes, p);
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return record_with(ctx, o, out, INPUTS(x), p, sizeof *p);
}

static tpn_tensor pooling_gradient(const request *r);

static tpn_tensor spread_gradient(const request *r) {
    static const op pool = {"pool", pooling_gradient, SAVES_NOTHING, .gradient_text = "g, spread as before"};
    pooling p = *(const pooling *)r->args;
    if (p.kind == POOL_MAX) p.kind = POOL_PICK;
    tensor *out = new_tensor(r->ctx, dtype_of(r->g), layout_of(r->in[0]));
    return pooled_or_spread(&pool, &tpn_cpu_pool, out, r->g, &p);
}

static bool may_overlap(const window_axis *a) {
    return a->outputs > 1 && (a->taps - 1) * a->dilation >= a->stride;
}

static tpn_tensor pooling_gradient(const request *r) {
    static const op spread = {"unpool", spread_gradient, SAVES_NOTHING,
                              .gradient_text = "g, pooled as before"};
    pooling p = *(const pooling *)r->args;
    if (p.kind == POOL_PICK) p.kind = POOL_MAX;
    bool adds = may_overlap(&p.spec.down) || may_overlap(&p.spec.across);
    tensor *out =
        new_tensor(r->ctx, adds ? compute_type(dtype_of(r->g)) : dtype_of(r->g), layout_of(r->in[0]));
    return pooled_or_spread(&spread, &tpn_cpu_pool_gradient, out, r->g, &p);
}

static tpn_tensor pool(const op *o, pool_kind kind, window_request q, tpn_tensor x) {
    tensor *t = enter(x, o->name);
    windowing w;
    if (!t || !tpn_place_windows(t, &q, &w)) return failed(x.ctx);
    const layout *shape = tpn_new_layout(x.ctx, w.result);
    pooling p = {kind, w.spec, NULL};
    int64_t taps = taps_of(&w.spec);
    if (kind == POOL_MAX && will_record(x.ctx, INPUTS(t)))
        p.winners = new_tensor(x.ctx,
                               taps <= UINT8_MAX   ? TPN_U8
                               : taps <= INT32_MAX ? TPN_I32
                                                   : TPN_I64,
                               shape);
    return pooled_or_spread(o, &tpn_cpu_pool, new_tensor(x.ctx, dtype_of(t), shape), t, &p);
}

static const char to_winners[] = "g, in the first largest of each window",
                  to_all[] = "g / n, in all of each window";

tpn_tensor tpn_max_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options) {
    static const op o = {"max_pool1d", pooling_gradient, SAVES_NOTHING, .gradient_text = to_winners};
    return pool(&o, POOL_MAX, (window_request){1, true, 1, length, .options = options}, x);
}

tpn_tensor tpn_max_pool2d(tpn_tensor x, int64_t height, int64_t width, const tpn_window_options *options) {
    static const op o = {"max_pool2d", pooling_gradient, SAVES_NOTHING, .gradient_text = to_winners};
    return pool(&o, POOL_MAX, (window_request){2, true, height, width, .options = options}, x);
}

tpn_tensor tpn_avg_pool1d(tpn_tensor x, int64_t length, const tpn_window_options *options) {
    static const op o = {"avg_pool1d", pooling_gradient, SAVES_NOTHING, .gradient_text = to_all};
    return pool(&o, POOL_MEAN, (window_request){1, true, 1, length, .options = options}, x);
}

tpn_tensor tpn_avg_pool2d(tpn_tensor x, int64_t height, int64_t width, const tpn_window_options *options) {
    static const op o = {"avg_pool2d", pooling_gradient, SAVES_NOTHING, .gradient_text = to_all};
    return pool(&o, POOL_MEAN, (window_request){2, true, height, width, .options = options}, x);
}
