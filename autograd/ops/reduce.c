/* Sums, means, maxima and minima. */
#include "autograd/ops/ops.h"

tpn_tensor tpn_restore_axes(const request *r, unsigned axes) {
    if (rank_of(r->g) == rank_of(r->in[0]) || rank_of(r->g) == 0) return r->g->handle;
    return tpn_reshape(r->g->handle, tpn_reduced_shape(layout_of(r->in[0]), axes, true));
}

tpn_tensor tpn_tangent_over(const request *r, unsigned axes) {
    request of_ones = *r;
    of_ones.g = tpn_filled(r->ctx, &r->ctx->scoped, dtype_of(r->out), layout_of(r->out), 1);
    tensor *slopes = of_ones.g ? operand(r->ctx, r->out->node->op->gradient(&of_ones)) : NULL;
    if (!slopes) return failed(r->ctx);
    tpn_tensor wide = upcast(slopes), terms = tpn_chain_mul(tpn_cast(r->g->handle, tpn_dtype_of(wide)), wide);
    return tpn_reshape(tpn_sum(terms, kept_axes(axes << 1)), tangent_shape(r, r->out));
}

tpn_tensor tpn_reduction_tangent(const request *r) { return tpn_tangent_over(r, *(const unsigned *)r->args); }

/* ---- Sums: every term gets the whole gradient ---- */

static tpn_tensor sum_gradient(const request *r) {
    return tpn_expand(tpn_restore_axes(r, *(const unsigned *)r->args), shape_of(layout_of(r->in[0])));
}

static tpn_tensor summed(tensor *x, unsigned axes, bool keep, tpn_dtype dtype);

static tpn_tensor sum_tangent(const request *r) {
    return summed(r->g, *(const unsigned *)r->args << 1, rank_of(r->out) == rank_of(r->in[0]),
                  dtype_of(r->out));
}

static tpn_tensor summed(tensor *x, unsigned axes, bool keep, tpn_dtype dtype) {
    static const op sum = {"sum", sum_gradient, SAVES_NOTHING, .tangent = sum_tangent,
                           .gradient_text = "g, in every element"};
    tpn_context *ctx = x->handle.ctx;
    reducer r = {.code = REDUCE_sum, .compute = dtype_of(x), .dtype = dtype, .axes = axes};
    tensor *out = tpn_drop_axes(ctx, tpn_reduce(ctx, r, INPUTS(x)).value, axes, keep);
    return record_with(ctx, &sum, out, INPUTS(x), &axes, sizeof axes);
}

tpn_tensor tpn_sum(tpn_tensor x, tpn_axes axes) {
    tensor *t = enter(x, "sum");
    unsigned mask;
    if (!t || !tpn_check_axes(x.ctx, layout_of(t), axes, &mask)) return failed(x.ctx);
    return summed(t, mask, axes.keep, is_float(dtype_of(t)) ? dtype_of(t) : TPN_I64);
}

unsigned tpn_broadcast_axes(const layout *full, const layout *shape) {
    int lead = full->rank - shape->rank;
    unsigned axes = all_axes(lead);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dim[axis] != full->dim[lead + axis]) axes |= 1U << (lead + axis);
    return axes;
}

tpn_tensor tpn_sum_to(tensor *g, const layout *shape, tpn_dtype dtype) {
    if (same_shape(layout_of(g), shape)) return tpn_cast(g->handle, dtype);
    /* For a bias at batch 1, there is nothing to add. Gain: 7% on tiny. */
    if (count_of(g) == shape->count) return tpn_cast(tpn_reshape(g->handle, shape_of(shape)), dtype);
    unsigned axes = tpn_broadcast_axes(layout_of(g), shape);
    if (axes == all_axes(rank_of(g) - shape->rank)) return summed(g, axes, false, dtype);
    return tpn_reshape(summed(g, axes, true, dtype), shape_of(shape));
}

static tpn_tensor mean_gradient(const request *r) {
    unsigned axes = *(const unsigned *)r->args;
    double count = (double)tpn_count_along(layout_of(r->in[0]), axes);
    return tpn_expand(tpn_div_scalar(tpn_restore_axes(r, axes), count), shape_of(layout_of(r->in[0])));
}

static tpn_tensor mean_tangent(const request *r) {
    tpn_tensor means = tpn_mean(r->g->handle, kept_axes(*(const unsigned *)r->args << 1));
    return tpn_reshape(means, tangent_shape(r, r->out));
}

tpn_tensor tpn_mean(tpn_tensor x, tpn_axes axes) {
    static const op mean = {"mean", mean_gradient, SAVES_NOTHING, .tangent = mean_tangent,
                            .gradient_text = "g / n, in every element"};
    unsigned mask;
    tensor *t = enter_float_reduction(x, "mean", axes, &mask);
    if (!t) return failed(x.ctx);
    tensor *sum = reduce_to_f64(x.ctx, REDUCE_sum, dtype_of(t), mask, INPUTS(t));
    double count = (double)tpn_count_along(layout_of(t), mask);
    tensor *out = tpn_map(x.ctx, dtype_of(t), FORMULA_div, TPN_F64, INPUTS(sum, NUMBER(count)));
    return record_with(x.ctx, &mean, tpn_drop_axes(x.ctx, out, mask, axes.keep), INPUTS(t), &mask,
                       sizeof mask);
}

/* ---- Extremes: the entries that tie split the gradient ---- */

typedef struct {
    unsigned axes;
    tensor *winners, *ties; /* with the axes kept */
} extreme_args;

static tpn_tensor extreme_gradient(const request *r) {
    const extreme_args *args = r->args;
    tpn_tensor g = tpn_cast(tpn_restore_axes(r, args->axes), dtype_of(args->ties));
    tpn_tensor part = tpn_cast(tpn_div(g, args->ties->handle), dtype_of(r->g));
    return tpn_masked(FORMULA_where_winner, dtype_of(r->g), r->in[0], args->winners, part);
}

tpn_tensor tpn_tied(tpn_tensor x, tpn_tensor best, unsigned axes) {
    tpn_tensor wins = tpn_eq(x, best), winners = tpn_sum(wins, kept_axes(axes));
    return tpn_minimum(wins, tpn_gt(winners, constant_like(winners, 1)));
}

static tpn_tensor at_shared_extreme(const request *r) {
    const extreme_args *args = r->args;
    return tpn_tied(r->in[0]->handle, args->winners->handle, args->axes);
}

/* A view of a result that has kept its axes, in the shape that was asked for. */
static tensor *as_asked(tpn_context *ctx, tensor *kept, unsigned axes, bool keep) {
    return ctx->status ? NULL : tpn_drop_axes(ctx, tpn_new_view(kept, layout_of(kept), 0), axes, keep);
}

static tpn_tensor extreme(const op *o, bool max, tpn_tensor x, tpn_axes axes) {
    tensor *t = enter(x, o->name);
    unsigned mask;
    if (!t || !tpn_check_axes(x.ctx, layout_of(t), axes, &mask)) return failed(x.ctx);
    tpn_context *ctx = x.ctx;
    tpn_dtype dtype = dtype_of(t);
    if (!is_float(dtype) && count_of(t) == 0) { /* int64's identity would wrap in a narrower dtype */
        tpn_shape shape = tpn_reduced_shape(layout_of(t), mask, axes.keep);
        return finish(tpn_full(ctx, dtype, shape, !max ? INF : dtype == TPN_BOOL ? 0 : -INF), o->name);
    }
    if (!will_record(ctx, INPUTS(t))) { /* only a gradient needs the count of ties. Gain: 1.6x */
        reducer r = {.code = max ? REDUCE_max : REDUCE_min, .compute = dtype, .dtype = dtype, .axes = mask};
        return handle_of(ctx, tpn_drop_axes(ctx, tpn_reduce(ctx, r, INPUTS(t)).value, mask, axes.keep));
    }
    reducer r = {max ? REDUCE_max_ties : REDUCE_min_ties, dtype, dtype, compute_type(dtype), mask};
    reduced best = tpn_reduce(ctx, r, INPUTS(t, NUMBER(1)));
    extreme_args args = {mask, best.value, best.second};
    return record_with(ctx, o, as_asked(ctx, best.value, mask, axes.keep), INPUTS(t), &args, sizeof args);
}

tpn_tensor tpn_max(tpn_tensor x, tpn_axes axes) {
    static const op max = {"max",
                           extreme_gradient,
                           SAVES_BOTH,
                           .tangent = tpn_reduction_tangent,
                           .gradient_text = "g, in the largest element",
                           .kink = {at_shared_extreme, "a tie shares the gradient"}};
    return extreme(&max, true, x, axes);
}

tpn_tensor tpn_min(tpn_tensor x, tpn_axes axes) {
    static const op min = {"min",
                           extreme_gradient,
                           SAVES_BOTH,
                           .tangent = tpn_reduction_tangent,
                           .gradient_text = "g, in the smallest element",
                           .kink = {at_shared_extreme, "a tie shares the gradient"}};
    return extreme(&min, false, x, axes);
}

/* ---- Extremes with an index: the named winner takes it all ---- */

tpn_dtype tpn_index_type(const tensor *x, int64_t count) {
    return is_float(dtype_of(x)) && count > 1 << FLT_MANT_DIG ? TPN_F64 : compute_type(dtype_of(x));
}

/* The inputs are x, each entry's index, and the winner's. */
static tpn_tensor first_winner_gradient(const request *r) {
    const reducer *how = r->args;
    return tpn_masked(FORMULA_where_equal, how->compute, r->in[1], r->in[2], tpn_restore_axes(r, how->axes));
}

static tpn_tensor at_first_of_ties(const request *r) {
    const reducer *how = r->args;
    tpn_tensor best = tpn_reshape(r->out->handle, shape_of(layout_of(r->in[2])));
    return tpn_tied(r->in[0]->handle, best, how->axes);
}

static tpn_indexed indexed(const op *o, reduction code, tpn_tensor x, int axis) {
    tensor *t = enter(x, o->name);
    if (t && tpn_check_axis(x.ctx, layout_of(t), 0, &axis) && dim_of(t, axis) == 0)
        tpn_fail(x.ctx, TPN_ERROR_SHAPE, "axis %d of %s is empty, so there is no index", axis,
                 SHAPE_TEXT(layout_of(t)));
    if (!t || x.ctx->status) return (tpn_indexed){failed(x.ctx), failed(x.ctx)};
    reducer r = {code, tpn_index_type(t, dim_of(t, axis)), dtype_of(t), TPN_I64, 1U << axis};
    tensor *positions = tpn_positions(t, axis);
    reduced best = tpn_reduce(x.ctx, r, INPUTS(t, positions));
    tensor *indices = as_asked(x.ctx, best.second, r.axes, false),
           *values = as_asked(x.ctx, best.value, r.axes, false);
    tpn_tensor recorded = record_with(x.ctx, o, values, INPUTS(t, positions, best.second), &r, sizeof r);
    return (tpn_indexed){recorded, handle_of(x.ctx, indices)};
}

tpn_indexed tpn_max_indexed(tpn_tensor x, int axis) {
    static const op max = {"max_indexed",
                           first_winner_gradient,
                           SAVES_INPUTS,
                           .gradient_text = "g, in the largest element",
                           .kink = {at_first_of_ties, "the first of a tie takes the gradient"},
                           .internal_inputs = 2};
    return indexed(&max, REDUCE_argmax, x, axis);
}

tpn_indexed tpn_min_indexed(tpn_tensor x, int axis) {
    static const op min = {"min_indexed",
                           first_winner_gradient,
                           SAVES_INPUTS,
                           .gradient_text = "g, in the smallest element",
                           .kink = {at_first_of_ties, "the first of a tie takes the gradient"},
                           .internal_inputs = 2};
    return indexed(&min, REDUCE_argmin, x, axis);
}
