/* Views: new layouts over the same memory. */
#include "autograd/ops/ops.h"
#include "src/master.h"

/* ---- Reshaping ---- */

static tpn_tensor reshape_gradient(const request *r) {
    return tpn_reshape(r->g->handle, shape_of(layout_of(r->in[0])));
}

static tpn_tensor reshape_tangent(const request *r) {
    return tpn_reshape(r->g->handle, tangent_shape(r, r->out));
}

static const op reshape = {"reshape", reshape_gradient, SAVES_NOTHING, .tangent = reshape_tangent,
                           .gradient_text = "g, in the shape of $1"};
static const op squeeze = {"squeeze", reshape_gradient, SAVES_NOTHING, .tangent = reshape_tangent,
                           .gradient_text = "g, with the axis put back"};
static const op unsqueeze = {"unsqueeze", reshape_gradient, SAVES_NOTHING, .tangent = reshape_tangent,
                             .gradient_text = "g, without the axis"};

/* Gives `to` the strides that visit from's elements in row-major order, if there are any: no new axis may
 * straddle two of the evenly spaced runs that `from` consists of. */
static bool find_strides(const view *from, layout *to) {
    loop_nest runs;
    tpn_make_loop_nest(&runs, from->layout, EVERY_AXIS, 1, &from);
    int run = 0;
    int64_t covered = 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        if (covered == runs.dim[run] && run + 1 < runs.rank) {
            run++;
            covered = 1;
        }
        to->stride[axis] = covered * runs.stride[0][run];
        covered *= to->dim[axis];
        if (runs.dim[run] % covered != 0) return false;
    }
    return true;
}

static tpn_tensor reshaped(const op *o, tensor *x, const layout *shape) {
    tpn_context *ctx = x->handle.ctx;
    if (!shape) return failed(ctx);
    if (layout_of(x)->contiguous) return record(ctx, o, tpn_new_view(x, shape, 0), INPUTS(x));
    layout l = *shape;
    tensor *out = find_strides(&x->view, &l) ? tpn_new_view(x, tpn_copy_layout(ctx, &l), 0) : NULL;
    if (!out && (out = tpn_convert(ctx, x, dtype_of(x))) != NULL) out->view.layout = shape;
    return record(ctx, o, out, INPUTS(x));
}

tpn_tensor tpn_reshape(tpn_tensor x, tpn_shape shape) {
    tensor *t = enter(x, "reshape");
    if (!t) return failed(x.ctx);
    tpn_shape filled = shape;
    int open = -1;
    for (int axis = 0; axis < shape.rank && axis < TPN_MAX_RANK && open < 0; axis++)
        if (shape.dim[axis] == -1) open = axis;
    if (open >= 0) filled.dim[open] = 1;
    const layout *l = tpn_new_layout(x.ctx, filled);
    if (!l && open >= 0) tpn_explain(x.ctx, "%s, with 1 for its first -1", tpn_shape_text(shape).text);
    if (l && open >= 0 && l->count > 0) {
        filled.dim[open] = count_of(t) / l->count;
        l = tpn_new_layout(x.ctx, filled);
    } else if (l && open >= 0) {
        l = tpn_fail(x.ctx, TPN_ERROR_SHAPE, "the -1 in %s could be any size", tpn_shape_text(shape).text);
    }
    if (l && l->count != count_of(t))
        l = tpn_fail(x.ctx, TPN_ERROR_SHAPE, "%s has %lld elements, which do not fit %s",
                     SHAPE_TEXT(layout_of(t)), (long long)count_of(t), tpn_shape_text(shape).text);
    return reshaped(&reshape, t, l);
}

tpn_tensor tpn_squeeze(tpn_tensor x, int axis) {
    tensor *t = enter(x, "squeeze");
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 0, &axis)) return failed(x.ctx);
    if (dim_of(t, axis) != 1)
        tpn_fail(x.ctx, TPN_ERROR_SHAPE, "axis %d of %s is not of size 1", axis, SHAPE_TEXT(layout_of(t)));
    return x.ctx->status
               ? failed(x.ctx)
               : reshaped(&squeeze, t,
                          tpn_new_layout(x.ctx, tpn_reduced_shape(layout_of(t), 1U << axis, false)));
}

tpn_tensor tpn_unsqueeze(tpn_tensor x, int axis) {
    tensor *t = enter(x, "unsqueeze");
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 1, &axis)) return failed(x.ctx);
    return reshaped(&unsqueeze, t, tpn_new_layout(x.ctx, tpn_insert_axis(shape_of(layout_of(t)), axis, 1)));
}

tpn_tensor tpn_lifted_tangent(const request *r) {
    tpn_shape shape = shape_of(layout_of(r->g));
    while (shape.rank <= rank_of(r->out))
        shape = tpn_insert_axis(shape, 1, 1);
    return shape.rank == rank_of(r->g) ? r->g->handle : tpn_reshape(r->g->handle, shape);
}

/* ---- Reordering axes ---- */

static tpn_tensor permute_gradient(const request *r) {
    const tpn_axes *order = r->args;
    tpn_axes inverse = {.count = order->count};
    for (int axis = 0; axis < order->count; axis++)
        inverse.axis[order->axis[axis]] = axis;
    return tpn_permute(r->g->handle, inverse);
}

static tpn_tensor permute_tangent(const request *r) {
    const tpn_axes *order = r->args;
    tpn_axes shifted = {.count = order->count + 1};
    for (int axis = 0; axis < order->count; axis++)
        shifted.axis[axis + 1] = order->axis[axis] + 1;
    return tpn_permute(r->g->handle, shifted);
}

static const op permute = {"permute",        permute_gradient,
                           SAVES_NOTHING,    .tangent = permute_tangent,
                           .permutes = true, .gradient_text = "g, permuted back"};
static const op transpose = {"transpose",      permute_gradient,
                             SAVES_NOTHING,    .tangent = permute_tangent,
                             .permutes = true, .gradient_text = "g, transposed back"};

static tensor *permuted_view(tensor *x, const tpn_axes *order) {
    layout l = *layout_of(x);
    for (int axis = 0; axis < l.rank; axis++) {
        l.dim[axis] = dim_of(x, order->axis[axis]);
        l.stride[axis] = layout_of(x)->stride[order->axis[axis]];
    }
    return tpn_new_view(x, tpn_copy_layout(x->handle.ctx, &l), 0);
}

static tpn_tensor permuted(const op *o, tensor *x, tpn_axes order) {
    for (int axis = 0; axis < order.count; axis++)
        if (order.axis[axis] < 0) order.axis[axis] += order.count;
    return record_with(x->handle.ctx, o, permuted_view(x, &order), INPUTS(x), &order, sizeof order);
}

tpn_tensor tpn_permute(tpn_tensor x, tpn_axes order) {
    tensor *t = enter(x, "permute");
    unsigned mask;
    if (t && order.count != rank_of(t))
        t = tpn_fail(x.ctx, TPN_ERROR_AXIS, "the order must name each axis of %s once",
                     SHAPE_TEXT(layout_of(t)));
    return t && tpn_check_axes(x.ctx, layout_of(t), order, &mask) ? permuted(&permute, t, order)
                                                                  : failed(x.ctx);
}

tpn_tensor tpn_transpose(tpn_tensor x, int axis_a, int axis_b) {
    tensor *t = enter(x, "transpose");
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 0, &axis_a) ||
        !tpn_check_axis(x.ctx, layout_of(t), 0, &axis_b))
        return failed(x.ctx);
    tpn_axes order = kept_axes(all_axes(rank_of(t)));
    order.axis[axis_a] = axis_b;
    order.axis[axis_b] = axis_a;
    return permuted(&transpose, t, order);
}

/* ---- Slicing. Its gradient is to place g among zeros, whose gradient is to slice. ---- */

typedef struct {
    int axis;
    int64_t start, count, step;
} range;

static tensor *view_of_range(tensor *x, range r) {
    layout l = *layout_of(x);
    int64_t offset = r.start * l.stride[r.axis];
    l.dim[r.axis] = r.count;
    if (r.count > 1) l.stride[r.axis] *= r.step;
    return tpn_new_view(x, tpn_copy_layout(x->handle.ctx, &l), offset);
}

static tpn_tensor sliced(tensor *x, range r);
static tpn_tensor placed(tensor *zeros, tensor *part, range r);

static range range_of_tangents(const request *r) {
    range shifted = *(const range *)r->args;
    shifted.axis++;
    return shifted;
}

static tpn_tensor slice_tangent(const request *r) { return sliced(r->g, range_of_tangents(r)); }
static tpn_tensor place_gradient(const request *r) { return sliced(r->g, *(const range *)r->args); }

static tpn_tensor place_tangent(const request *r) {
    tpn_tensor zeros = tpn_zeros(r->ctx, dtype_of(r->g), tangent_shape(r, r->out));
    return placed(operand(r->ctx, zeros), r->g, range_of_tangents(r));
}

/* Writes the part into new zeros, which become the op's result. */
static tpn_tensor placed(tensor *zeros, tensor *part, range r) {
    static const op place = {"place", place_gradient, SAVES_NOTHING, .tangent = place_tangent,
                             .gradient_text = "its slice of g"};
    tpn_context *ctx = part->handle.ctx;
    if (zeros) tpn_map_into(ctx, view_of_range(zeros, r), FORMULA_copy, dtype_of(part), INPUTS(part));
    return record_with(ctx, &place, zeros, INPUTS(part), &r, sizeof r);
}

/* Zeros of x's shape. If a permute made x, they are contiguous once its gradient has permuted them back.
 * Their layout follows the tape and not x's strides, which must change no bit. */
static tensor *zeros_for_gradient(const tensor *x, tpn_dtype dtype) {
    tpn_context *ctx = x->handle.ctx;
    bool is_permuted = x->node && x->node->op->permutes;
    tensor *zeros = tpn_filled(ctx, &ctx->scoped, dtype, layout_of(is_permuted ? x->node->in[0] : x), 0);
    return zeros && is_permuted ? permuted_view(zeros, (const void *)x->node->args) : zeros;
}

static tpn_tensor slice_gradient(const request *r) {
    if (r->accumulator) { /* so that slicing a long sequence step by step does not take its square */
        tensor *part = view_of_range(r->accumulator, *(const range *)r->args);
        if (part) tpn_build_up(part, FORMULA_add, r->g, NULL);
        return TPN_NONE;
    }
    return placed(zeros_for_gradient(r->in[0], dtype_of(r->g)), r->g, *(const range *)r->args);
}

static tpn_tensor sliced(tensor *x, range r) {
    static const op slice = {"slice",
                             slice_gradient,
                             SAVES_NOTHING,
                             .accumulates = true,
                             .takes_any_strides = true,
                             .tangent = slice_tangent,
                             .gradient_text = "g in the slice, and 0 around it"};
    return record_with(x->handle.ctx, &slice, view_of_range(x, r), INPUTS(x), &r, sizeof r);
}

/* A backward slice runs from size - 1 down to -1, where a forward one runs from 0 to size. */
static int64_t clip_bound(int64_t bound, int64_t size, bool backward) {
    if (bound < 0) bound += size;
    return least_i64(greatest_i64(bound, -backward), size - backward);
}

static bool check_range(const tensor *t, int axis, int64_t start, int64_t stop, int64_t step, range *r) {
    if (t && step == 0) return tpn_fail(t->handle.ctx, TPN_ERROR_ARGUMENT, "the step is 0");
    if (!t || !tpn_check_axis(t->handle.ctx, layout_of(t), 0, &axis)) return false;
    bool backward = step < 0;
    start = clip_bound(start, dim_of(t, axis), backward);
    stop = backward && stop == TPN_END ? -1 : clip_bound(stop, dim_of(t, axis), backward);
    bool empty = backward ? stop >= start : stop <= start;
    *r = (range){axis, start, empty ? 0 : (stop - start + (backward ? 1 : -1)) / step + 1, step};
    return true;
}

tpn_tensor tpn_slice(tpn_tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
    tensor *t = enter(x, "slice");
    range r;
    return check_range(t, axis, start, stop, step, &r) ? sliced(t, r) : failed(x.ctx);
}

tpn_tensor tpn_slice_scatter(tpn_tensor x, tpn_tensor values, int axis, int64_t start, int64_t stop,
                             int64_t step) {
    static const op slice_scatter = {"slice_scatter",
                                     .gradient_text = "g, but 0 in the slice; the slice of g"};
    tensor *t[2];
    tpn_context *ctx = enter_all(slice_scatter.name, 2, (tpn_tensor[]){x, values}, t);
    range r;
    if (ctx->status || !tpn_check_same_dtype(t[0], t[1]) || !check_range(t[0], axis, start, stop, step, &r))
        return failed(ctx);
    layout part = *layout_of(t[0]);
    part.dim[r.axis] = r.count;
    if (!tpn_check_broadcasts_to(ctx, layout_of(t[1]), &part)) return failed(ctx);

    composite parent = begin_composite(ctx, slice_scatter, (inputs){2, t});
    tensor *inside =
        operand(ctx, tpn_zeros(ctx, TPN_BOOL, tpn_reduced_shape(layout_of(t[0]), ~(1U << r.axis), true)));
    if (inside) tpn_map_into(ctx, view_of_range(inside, r), FORMULA_copy, TPN_I64, INPUTS(INTEGER(1)));
    tensor *spread = operand(ctx, tpn_expand(values, shape_of(&part)));
    tensor *zeros = tpn_filled(ctx, &ctx->scoped, dtype_of(t[0]), layout_of(t[0]), 0);
    return tpn_end_composite(&parent,
                             zeros ? tpn_where(inside->handle, placed(zeros, spread, r), x) : failed(ctx));
}

tpn_tensor tpn_select(tpn_tensor x, int axis, int64_t index) {
    static const op select_op = {"select", .gradient_text = "g at the index, and 0 around it"};
    tensor *t = enter(x, "select");
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 0, &axis)) return failed(x.ctx);
    int64_t size = dim_of(t, axis);
    if (index < -size || index >= size)
        return handle_of(x.ctx, tpn_fail(x.ctx, TPN_ERROR_INDEX,
                                         "index %lld is out of range for an axis of size %lld",
                                         (long long)index, (long long)size));
    composite parent = begin_composite(x.ctx, select_op, INPUTS(t));
    tpn_tensor one = sliced(t, (range){axis, index < 0 ? index + size : index, 1, 1});
    return tpn_end_composite(&parent, tpn_squeeze(one, axis));
}

/* ---- The rest ---- */

tpn_tensor tpn_expand(tpn_tensor x, tpn_shape shape) {
    static const op expand = {"expand", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
    tensor *t = enter(x, "expand");
    const layout *target = t ? tpn_new_layout(x.ctx, shape) : NULL;
    if (!target || !tpn_check_broadcasts_to(x.ctx, layout_of(t), target)) return failed(x.ctx);
    layout l = *target;
    for (int axis = 0; axis < l.rank; axis++)
        l.stride[axis] = broadcast_stride(layout_of(t), l.rank, axis);
    return record(x.ctx, &expand, tpn_new_view(t, tpn_copy_layout(x.ctx, &l), 0), INPUTS(t));
}

tpn_tensor tpn_detach(tpn_tensor x) {
    tensor *t = enter(x, "detach");
    return handle_of(x.ctx, t ? tpn_new_view(t, layout_of(t), 0) : NULL);
}
