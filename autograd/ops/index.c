/* Reading and adding by index. Gather and scatter are each other's gradient. */
#include "autograd/ops/ops.h"
#include "backends/math/indexing.h"
#include "src/master.h"
#include "src/workspace.h"

bool tpn_check_indices(const tensor *indices) {
    tpn_dtype dtype = dtype_of(indices);
    return (!is_float(dtype) && dtype != TPN_BOOL) ||
           tpn_fail(indices->handle.ctx, TPN_ERROR_DTYPE,
                    "indices and labels are integers, not %s; convert with tpn_cast", tpn_dtype_name(dtype));
}

static command indexed_command(command_kind kind, tensor *out, tensor *x, int axis, tensor *indices) {
    return (command){.kind = kind,
                     .compute = compute_type(dtype_of(out)),
                     .inputs = 2,
                     .out = &out->view,
                     .in = {&x->view, &indices->view},
                     .index = {axis, 0, out->handle.ctx->call}};
}

static void issue_indexed(tpn_context *ctx, command_kind kind, tensor *out, tensor *x, int axis,
                          tensor *indices, int64_t ignore_index) {
    if (ctx->status) return;
    command c = indexed_command(kind, out, x, axis, indices);
    c.index.ignore_index = ignore_index;
    tpn_issue_with_workspace(ctx, kind == COMMAND_GATHER ? &tpn_cpu_gather : &tpn_cpu_scatter, &c,
                             INPUTS(x, indices));
}

/* Only a kernel can check indices, and none runs when there is nothing to move. So they gather from a dummy,
 * a line as long as x's axis. Its strides are 0: it reads only the indices' first element. */
static void check_range_only(tpn_context *ctx, const tensor *x, int axis, tensor *indices) {
    if (ctx->status || count_of(indices) == 0) return;
    region_mark mark = region_position(&ctx->scoped);
    layout line = {.rank = rank_of(x)};
    for (int i = 0; i < line.rank; i++)
        line.dim[i] = i == axis ? dim_of(x, axis) : 1;
    const layout *kept = tpn_copy_layout(ctx, &line);
    tensor *dummy = tpn_new_view(indices, kept, 0);
    tensor *unused = new_tensor(ctx, dtype_of(indices), layout_of(indices));
    issue_indexed(ctx, COMMAND_GATHER, unused, dummy, axis, indices, 0);
    tpn_rewind(ctx, &ctx->scoped, mark);
}

static tpn_tensor gather_gradient(const request *r);
static tpn_tensor scatter_gradient(const request *r);
static tpn_tensor gather_tangent(const request *r);
static tpn_tensor scatter_tangent(const request *r);

static const op take_op = {"take",
                           gather_gradient,
                           SAVES_INDICES,
                           .accumulates = true,
                           .tangent = gather_tangent,
                           .gradient_text = "g, added up at the indices $2"};
static const op gather_op = {"gather",
                             gather_gradient,
                             SAVES_INDICES,
                             .accumulates = true,
                             .tangent = gather_tangent,
                             .gradient_text = "g, added up at the indices $2"};
static const op scatter_op = {"scatter_add", scatter_gradient, SAVES_INDICES, .tangent = scatter_tangent,
                              .gradient_text = "g; 0; g, read at the indices $2"};

/* The indices have x's rank, and broadcast to `shape`, the result's. */
static tensor *gather(tpn_context *ctx, tensor *x, int axis, tensor *indices, const layout *shape,
                      int64_t ignore_index) {
    tensor *out = new_tensor(ctx, dtype_of(x), shape);
    if (out && count_of(out) > 0)
        issue_indexed(ctx, COMMAND_GATHER, out, x, axis, indices, ignore_index);
    else
        check_range_only(ctx, x, axis, indices);
    return out;
}

static tpn_tensor gathered(const op *o, tensor *x, int axis, tensor *indices, const layout *shape) {
    tpn_context *ctx = x->handle.ctx;
    return record_with(ctx, o, gather(ctx, x, axis, indices, shape, 0), INPUTS(x, indices), &axis,
                       sizeof axis);
}

/* base, with each value added where its index says. The sums are in 64 bits, and round once. */
static tpn_tensor scattered(tpn_context *ctx, tensor *base, int axis, tensor *indices, tensor *values) {
    if (!begin_call(ctx, scatter_op.name)) return failed(ctx);
    tensor *out = new_tensor(ctx, dtype_of(values), layout_of(base));
    region_mark mark = region_position(&ctx->scoped);
    tpn_dtype total = is_float(dtype_of(values)) ? TPN_F64 : TPN_I64;
    tensor *sums = dtype_of(values) == total ? out : new_tensor(ctx, total, layout_of(base));
    tpn_map_into(ctx, sums, FORMULA_copy, total, INPUTS(base));
    if (count_of(values) > 0)
        issue_indexed(ctx, COMMAND_SCATTER, sums, values, axis, indices, 0);
    else
        check_range_only(ctx, base, axis, indices);
    if (sums != out) tpn_map_into(ctx, out, FORMULA_copy, total, INPUTS(sums));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return record_with(ctx, &scatter_op, out, INPUTS(base, indices, values), &axis, sizeof axis);
}

/* table += g scattered among zeros, in a time that does not depend on the table's size. */
static void add_totals(tpn_context *ctx, tensor *table, tensor *master, int axis, tensor *indices,
                       tensor *g) {
    if (ctx->status) return;
    tensor *values = is_16_bit(g) || g->view.kind != IN_MEMORY ? tpn_convert(ctx, g, dtype_of(master)) : g;
    if (ctx->status) return;
    command c = indexed_command(COMMAND_SCATTER, master, values, axis, indices);
    c.code = SCATTER_TOTALS;
    c.guarded = true;
    c.second_out = master == table ? NULL : &table->view;
    tpn_issue_with_workspace(ctx, &tpn_cpu_scatter, &c, INPUTS(values, indices));
}

/* Totals begin with a sort, in which an index costs about as much as this many elements of a plain scatter.
 */
enum { ELEMENTS_AN_INDEX = 64 };

static bool totals_pay(const tensor *table, int axis, const tensor *indices, const tensor *g) {
    return count_of(g) > 0 && greatest_i64(count_of(indices), dim_of(table, axis)) <= INT32_MAX &&
           count_of(indices) <= (count_of(table) + count_of(g)) / ELEMENTS_AN_INDEX;
}

static tpn_tensor gather_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    int axis = *(const int *)r->args;
    const layout *shape = layout_of(r->in[0]);
    if (ctx->recording || !totals_pay(r->in[0], axis, r->in[1], r->g)) {
        tpn_tensor zeros = tpn_expand(constant_like(r->g->handle, 0), shape_of(shape));
        return scattered(ctx, operand(ctx, zeros), axis, r->in[1], r->g);
    }
    if (r->accumulator) {
        add_totals(ctx, r->accumulator, tpn_master_of(r->accumulator), axis, r->in[1], r->g);
        return TPN_NONE;
    }
    tensor *table = tpn_filled(ctx, &ctx->scoped, dtype_of(r->g), shape, 0);
    tensor *master = is_16_bit(r->g) ? tpn_filled(ctx, &ctx->scoped, TPN_F32, shape, 0) : table;
    add_totals(ctx, table, master, axis, r->in[1], r->g);
    return handle_of(ctx, table);
}

static tpn_tensor scatter_gradient(const request *r) {
    if (r->input == 0) return r->g->handle;
    return gathered(&gather_op, r->g, *(const int *)r->args, r->in[1], layout_of(r->in[2]));
}

static tpn_tensor gather_tangent(const request *r) {
    tensor *indices = operand(r->ctx, tpn_unsqueeze(r->in[1]->handle, 0));
    const layout *shape = tpn_new_layout(r->ctx, tangent_shape(r, r->out));
    return gathered(&gather_op, r->g, *(const int *)r->args + 1, indices, shape);
}

static tpn_tensor scatter_tangent(const request *r) {
    if (r->input == 0) return r->g->handle;
    tensor *zeros = operand(r->ctx, tpn_expand(constant_like(r->g->handle, 0), tangent_shape(r, r->out)));
    tensor *indices = operand(r->ctx, tpn_unsqueeze(r->in[1]->handle, 0));
    return scattered(r->ctx, zeros, *(const int *)r->args + 1, indices, r->g);
}

tensor *tpn_pick(tensor *x, tensor *labels) {
    return gather(x->handle.ctx, x, rank_of(x) - 1, labels, layout_of(labels), TPN_IGNORE_LABEL);
}

/* A gather by the indices laid out in a line along the axis. */
tpn_tensor tpn_take_as(const char *call, tpn_tensor x, int axis, tpn_tensor indices) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){x, indices}, t);
    if (ctx->status || !tpn_check_axis(ctx, layout_of(t[0]), 0, &axis) || !tpn_check_indices(t[1]))
        return failed(ctx);
    tpn_shape line = tpn_reduced_shape(layout_of(t[0]), EVERY_AXIS, true), flat = shape_of(layout_of(t[0]));
    line.dim[axis] = flat.dim[axis] = count_of(t[1]);
    tpn_shape result = tpn_reduced_shape(layout_of(t[0]), 1U << axis, false);
    for (int i = 0; i < rank_of(t[1]); i++)
        result = tpn_insert_axis(result, axis + i, dim_of(t[1], i));

    composite parent =
        begin_composite(ctx, (op){call, .gradient_text = take_op.gradient_text}, (inputs){2, t});
    tensor *in_line = operand(ctx, tpn_reshape(indices, line));
    begin_call(ctx, call);
    tpn_tensor taken = gathered(&take_op, t[0], axis, in_line, tpn_new_layout(ctx, flat));
    return tpn_end_composite(&parent, rank_of(t[1]) == 1 ? taken : tpn_reshape(taken, result));
}

tpn_tensor tpn_take(tpn_tensor x, int axis, tpn_tensor indices) {
    return tpn_take_as("take", x, axis, indices);
}

/* x's shape, but for the indices' size along the axis. They must have x's rank, and broadcast to that. */
static const layout *indexed_shape(tpn_context *ctx, const tensor *x, int *axis, const tensor *indices) {
    if (ctx->status || !tpn_check_axis(ctx, layout_of(x), 0, axis) || !tpn_check_indices(indices))
        return NULL;
    if (rank_of(indices) != rank_of(x))
        return tpn_fail(ctx, TPN_ERROR_SHAPE,
                        "the indices %s need as many axes as x %s; tpn_take takes whole slices",
                        SHAPE_TEXT(layout_of(indices)), SHAPE_TEXT(layout_of(x)));
    tpn_shape shape = shape_of(layout_of(x));
    shape.dim[*axis] = dim_of(indices, *axis);
    const layout *l = tpn_new_layout(ctx, shape);
    return l && tpn_check_broadcasts_to(ctx, layout_of(indices), l) ? l : NULL;
}

tpn_tensor tpn_gather(tpn_tensor x, int axis, tpn_tensor indices) {
    tensor *t[2];
    tpn_context *ctx = enter_all("gather", 2, (tpn_tensor[]){x, indices}, t);
    const layout *shape = indexed_shape(ctx, t[0], &axis, t[1]);
    return shape ? gathered(&gather_op, t[0], axis, t[1], shape) : failed(ctx);
}

tpn_tensor tpn_scatter_add(tpn_tensor x, int axis, tpn_tensor indices, tpn_tensor values) {
    tensor *t[3];
    tpn_context *ctx = enter_all("scatter_add", 3, (tpn_tensor[]){x, indices, values}, t);
    const layout *shape = indexed_shape(ctx, t[0], &axis, t[1]);
    if (!shape || !tpn_check_same_dtype(t[0], t[2]) || !tpn_check_number(ctx, dtype_of(t[0])))
        return failed(ctx);
    composite parent = begin_composite(ctx, scatter_op, (inputs){3, t});
    tensor *spread = operand(ctx, tpn_expand(values, shape_of(shape)));
    return tpn_end_composite(&parent, scattered(ctx, t[0], axis, t[1], spread));
}
