/* Running sums by Brent and Kung's scan: 2 log n maps, which take linear time together and add in one order
 * on every device. */
#include "autograd/ops/ops.h"

/* Adds to every (2 gap)th entry, from `first` on, the one that is `gap` before it. */
static void add_earlier(tensor *sums, int axis, int64_t first, int64_t gap) {
    tpn_context *ctx = sums->handle.ctx;
    int64_t count = dim_of(sums, axis);
    if (first >= count) return;
    tensor *later = operand(ctx, tpn_slice(sums->handle, axis, first, count, 2 * gap));
    tensor *earlier = operand(ctx, tpn_slice(sums->handle, axis, first - gap, count - gap, 2 * gap));
    tpn_map_into(ctx, later, FORMULA_add, dtype_of(sums), INPUTS(later, earlier));
}

/* The way up sums blocks of 2, 4, 8 and so on into their last entries, and the way down fills in the rest. */
static void scan_in_place(tensor *sums, int axis) {
    int64_t gap = 1;
    for (; 2 * gap <= dim_of(sums, axis); gap *= 2)
        add_earlier(sums, axis, 2 * gap - 1, gap);
    while ((gap /= 2) > 0)
        add_earlier(sums, axis, 3 * gap - 1, gap);
}

static tpn_tensor reversed_along(tpn_tensor x, int axis) { return tpn_slice(x, axis, -1, TPN_END, -1); }

static tpn_tensor cumsum_gradient(const request *r) {
    int axis = *(const int *)r->args;
    return reversed_along(tpn_cumsum(reversed_along(r->g->handle, axis), axis), axis);
}

static tpn_tensor cumsum_tangent(const request *r) {
    return tpn_cumsum(r->g->handle, *(const int *)r->args + 1);
}

tpn_tensor tpn_cumsum(tpn_tensor x, int axis) {
    static const op cumsum = {"cumsum", cumsum_gradient, SAVES_NOTHING, .tangent = cumsum_tangent,
                              .gradient_text = "the sum of g from there on"};
    tpn_context *ctx = x.ctx;
    tensor *t = enter(x, cumsum.name);
    if (!t || !tpn_check_axis(ctx, layout_of(t), 0, &axis)) return failed(ctx);
    tpn_dtype total = is_float(dtype_of(t)) ? TPN_F64 : TPN_I64;
    tensor *out = new_tensor(ctx, total == TPN_F64 ? dtype_of(t) : total, layout_of(t));
    if (!out) return failed(ctx);
    region_mark mark = region_position(&ctx->scoped);
    tensor *sums = dtype_of(out) == total ? out : new_tensor(ctx, total, layout_of(t));
    if (tpn_map_into(ctx, sums, FORMULA_copy, total, INPUTS(t))) scan_in_place(sums, axis);
    if (sums != out) tpn_map_into(ctx, out, FORMULA_copy, total, INPUTS(sums));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return finish(record_with(ctx, &cumsum, out, INPUTS(t), &axis, sizeof axis), cumsum.name);
}
