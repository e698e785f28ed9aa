/* Sorting. A kernel finds the order, and a gather by it gives the values and their gradient. */
#include "autograd/ops/ops.h"
#include "src/workspace.h"

static tpn_tensor positions_by(const cpu_kernel *k, int code, tpn_tensor rows, int64_t count) {
    tpn_context *ctx = rows.ctx;
    tensor *in = operand(ctx, tpn_contiguous(rows));
    tensor *out = new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, TPN_SHAPE(tpn_dim(rows, 0), count)));
    if (!in || !out) return failed(ctx);
    command c = {k->kind,          code, compute_type(dtype_of(in)), .inputs = 1, .in = {&in->view},
                 .out = &out->view};
    if (count_of(out) > 0) tpn_issue_with_workspace(ctx, k, &c, INPUTS(in));
    return handle_of(ctx, out);
}

tpn_tensor tpn_positions_of_largest(tpn_tensor rows, int64_t k) {
    return positions_by(&tpn_cpu_top_k, 0, rows, k);
}

/* The positions of the first k entries of each row, in order. Only those that win a place need sorting. */
static tpn_tensor first_in_order(tpn_tensor rows, int64_t k, bool descending) {
    int64_t count = tpn_dim(rows, 1);
    if (k == count || !is_float(tpn_dtype_of(rows)))
        return tpn_slice(positions_by(&tpn_cpu_sort, descending, rows, count), 1, 0, k, 1);
    tpn_tensor winners = tpn_positions_of_largest(tpn_cast(rows, compute_type(tpn_dtype_of(rows))), k);
    return tpn_gather(winners, 1, positions_by(&tpn_cpu_sort, descending, tpn_gather(rows, 1, winners), k));
}

static tpn_indexed in_order_along(const op *o, tensor *x, int axis, int64_t k, bool descending) {
    tpn_context *ctx = x->handle.ctx;
    tpn_shape shape = shape_of(layout_of(x));
    shape.dim[axis] = k;
    composite parent = begin_composite(ctx, *o, INPUTS(x));
    tensor *order = new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, shape));

    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_shape as_rows = TPN_SHAPE(tpn_count_along(layout_of(x), ~(1U << axis)), dim_of(x, axis));
    tpn_tensor first =
        first_in_order(tpn_reshape(tpn_transpose(x->handle, axis, -1), as_rows), k, descending);
    tpn_tensor to = tpn_transpose(handle_of(ctx, order), axis, -1);
    tensor *from = operand(ctx, tpn_reshape(first, tpn_shape_of(to)));
    tpn_map_into(ctx, operand(ctx, to), FORMULA_copy, TPN_I64, INPUTS(from));
    tpn_end(scope);

    tpn_tensor values = tpn_end_composite(&parent, tpn_gather(x->handle, axis, handle_of(ctx, order)));
    return (tpn_indexed){values, handle_of(ctx, order)};
}

tpn_indexed tpn_sort(tpn_tensor x, int axis, bool descending) {
    static const op sort = {"sort", .gradient_text = "g, put back in the order of $1"};
    tensor *t = enter(x, sort.name);
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 0, &axis))
        return (tpn_indexed){failed(x.ctx), failed(x.ctx)};
    return in_order_along(&sort, t, axis, dim_of(t, axis), descending);
}

tpn_indexed tpn_topk(tpn_tensor x, int axis, int64_t k) {
    static const op topk = {"topk", .gradient_text = "g, in the largest elements"};
    tensor *t = enter(x, topk.name);
    if (t && tpn_check_axis(x.ctx, layout_of(t), 0, &axis) && (k < 0 || k > dim_of(t, axis)))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "k is %lld, but axis %d of %s has %lld entries", (long long)k,
                 axis, SHAPE_TEXT(layout_of(t)), (long long)dim_of(t, axis));
    if (!t || x.ctx->status) return (tpn_indexed){failed(x.ctx), failed(x.ctx)};
    return in_order_along(&topk, t, axis, k, true);
}
