/* Distances between two sets of points. On the tape they are a [.., n, 1, d] and b [.., 1, m, d], and each
 * reduction forms their differences as it goes. */
#include "autograd/ops/norm.h"

/* For a, the sum over b's points of g times the norm's slope at a - b. That slope is odd, so for b the two
 * change places. */
static tpn_tensor cdist_gradient(const request *r) {
    const norm_parts *saved = r->args;
    tpn_context *ctx = r->ctx;
    tensor *own = r->in[r->input], *other = r->in[!r->input];
    tpn_tensor g = tpn_unsqueeze(r->g->handle, -1);
    if (ctx->recording) {
        tpn_tensor from = tpn_cast(other->handle, TPN_F64),
                   differences = tpn_sub(tpn_cast(own->handle, TPN_F64), from);
        tpn_tensor slope = tpn_norm_slope(differences, saved->p, saved->axes);
        return tpn_chain_mul(tpn_cast(g, TPN_F64), slope);
    }
    norm_parts parts = tpn_with_scale(ctx, *saved);
    slope_terms t = tpn_slope_terms(ctx, parts, TPN_F64);
    int rank = rank_of(r->g) + 1, lead = rank - rank_of(own);
    reducer sum = {.code = needs_pow(parts.p) ? REDUCE_general_distance_gradient
                                              : REDUCE_simple_distance_gradient,
                   .compute = TPN_F64,
                   .dtype = dtype_of(own)};
    for (int axis = 0; axis < rank - 1; axis++)
        if (axis < lead || dim_of(own, axis - lead) == 1) sum.axes |= 1U << axis;
    return handle_of(
        ctx,
        tpn_reduce(ctx, sum, INPUTS(own, other, t.scale_term, t.divisor, NUMBER(parts.p), operand(ctx, g)))
            .value);
}

static const singularity distance_of_zero = {tpn_at_zero_result, "where the distance is 0",
                                             "tpn_squared_norm of the differences is smooth"};

/* For a p between 0 and 1, the slope is infinite wherever two points share a coordinate. */
static tpn_tensor at_shared_coordinate(const request *r) {
    return tpn_logical_not(tpn_cdist(r->in[0]->handle, r->in[1]->handle, -INF));
}
static const singularity difference_of_zero = {at_shared_coordinate, "where two points share a coordinate",
                                               "use a p of 1 or more"};

tpn_tensor tpn_cdist(tpn_tensor a, tpn_tensor b, double p) {
    static const op cdist = {"cdist",
                             cdist_gradient,
                             SAVES_INPUTS,
                             .gradient_text =
                                 "g * the norm's slope at $1 - $2, summed over $2; g * the norm's slope "
                                 "at $2 - $1, summed over $1",
                             .kink = {tpn_at_zero_result, "a distance of 0 has slope 0"},
                             .singularity = &distance_of_zero};
    tensor *t[2];
    tpn_context *ctx = enter_all("cdist", 2, (tpn_tensor[]){a, b}, t);
    if (p != p) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "p is NaN");
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !tpn_check_same_dtype(t[0], t[1]))
        return failed(ctx);
    int rank_a = rank_of(t[0]), rank_b = rank_of(t[1]);
    if (rank_a < 2 || rank_b < 2 || dim_of(t[0], rank_a - 1) != dim_of(t[1], rank_b - 1))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "%s and %s are not points [n,d] and [m,d] of one dimension d",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));

    composite parent = begin_composite(ctx, cdist, (inputs){2, t});
    if (p > 0 && p < 1) parent.op.singularity = &difference_of_zero;
    tensor *rows = operand(ctx, tpn_unsqueeze(a, -2)), *columns = operand(ctx, tpn_unsqueeze(b, -3));
    if (ctx->status) return tpn_end_composite(&parent, failed(ctx));
    norm_parts parts = tpn_norm_parts(rows, columns, p, 1U << (rank_a > rank_b ? rank_a : rank_b));
    tensor *out = tpn_drop_axes(ctx, tpn_norm_from_parts(ctx, parts, dtype_of(rows)), parts.axes, false);
    return tpn_end_composite(&parent,
                             record_with(ctx, &cdist, out, INPUTS(rows, columns), &parts, sizeof parts));
}
