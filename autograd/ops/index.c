/* Reading and adding by index. Gather and scatter are each other's gradient. */
#include "autograd/ops/ops.h"

bool tpn_check_indices(const tensor *indices) {
    tpn_dtype dtype = dtype_of(indices);
    return (!is_float(dtype) && dtype != TPN_BOOL) ||
           tpn_fail(indices->handle.ctx, TPN_ERROR_DTYPE,
                    "indices and labels are integers, not %s; convert with tpn_cast", tpn_dtype_name(dtype));
}

static void run_indexed(tpn_context *ctx, kernel *run, tensor *out, tensor *x, int axis, tensor *indices,
                        bool skips_ignored) {
    if (ctx->status) return;
    command c = {.compute = compute_type(dtype_of(out)),
                 .inputs = 2,
                 .out = &out->view,
                 .in = {&x->view, &indices->view},
                 .index = {axis, skips_ignored, ctx->call}};
    launch(ctx, run, &c);
}

static tpn_tensor scatter_gradient(const request *r) {
    if (r->input == 0) return r->g->handle;
    return tpn_gather_as(r->g, *(const int *)r->args, r->in[1], layout_of(r->in[2]), false);
}

/* base, with each value added where its index says. The sums are wide, and round once. */
static tpn_tensor scattered(tpn_context *ctx, tensor *base, int axis, tensor *indices, tensor *values) {
    static const op scatter = {"scatter_add", scatter_gradient, SAVES_INPUTS};
    if (ctx->status) return failed(ctx);
    tensor *out = new_tensor(ctx, dtype_of(values), layout_of(base));
    region_mark mark = region_position(&ctx->scoped);
    tpn_dtype wide = is_float(dtype_of(values)) ? TPN_F64 : TPN_I64;
    tensor *sums = dtype_of(values) == wide ? out : new_tensor(ctx, wide, layout_of(base));
    tpn_map_into(ctx, sums, FORMULA_copy, wide, INPUTS(base));
    if (count_of(values) > 0) run_indexed(ctx, ctx->backend->scatter, sums, values, axis, indices, false);
    if (sums != out) tpn_map_into(ctx, out, FORMULA_copy, wide, INPUTS(sums));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return record_with(ctx, &scatter, out, INPUTS(base, indices, values), &axis, sizeof axis);
}

static tpn_tensor gather_gradient(const request *r) {
    tpn_tensor zeros = tpn_expand(constant_like(r->g->handle, 0), shape_of(layout_of(r->in[0])));
    begin_call(r->ctx, "backward");
    return scattered(r->ctx, operand(r->ctx, zeros), *(const int *)r->args, r->in[1], r->g);
}

tpn_tensor tpn_gather_as(tensor *x, int axis, tensor *indices, const layout *shape, bool skips_ignored) {
    static const op gather = {"gather", gather_gradient, SAVES_INPUTS};
    tpn_context *ctx = x->handle.ctx;
    tensor *out = new_tensor(ctx, dtype_of(x), shape);
    if (out && count_of(out) > 0)
        run_indexed(ctx, ctx->backend->gather, out, x, axis, indices, skips_ignored);
    return record_with(ctx, &gather, out, INPUTS(x, indices), &axis, sizeof axis);
}

/* A gather by the indices laid out in a line along the axis. */
tpn_tensor tpn_take(tpn_tensor x, int axis, tpn_tensor indices) {
    tensor *t[2];
    tpn_context *ctx = enter_all("take", 2, (tpn_tensor[]){x, indices}, t);
    if (ctx->status || !tpn_check_axis(ctx, layout_of(t[0]), 0, &axis) || !tpn_check_indices(t[1]))
        return failed(ctx);
    tpn_shape line = tpn_reduced_shape(layout_of(t[0]), EVERY_AXIS, true), flat = shape_of(layout_of(t[0]));
    line.dim[axis] = flat.dim[axis] = count_of(t[1]);
    tpn_shape result = tpn_reduced_shape(layout_of(t[0]), 1U << axis, false);
    for (int i = 0; i < rank_of(t[1]); i++)
        result = tpn_insert_axis(result, axis + i, dim_of(t[1], i));

    tensor *in_line = operand(ctx, tpn_reshape(indices, line));
    begin_call(ctx, "take");
    tpn_tensor taken = tpn_gather_as(t[0], axis, in_line, tpn_dense_layout(ctx, flat), false);
    return finish(rank_of(t[1]) == 1 ? taken : tpn_reshape(taken, result), "take");
}
