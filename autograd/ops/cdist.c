/* Distances between two sets of points. On the tape they are a [.., n, 1, d] and b [.., 1, m, d]. Their
 * differences are never stored: each reduction forms them as it goes.
 *
 * A reduction runs over [.., own points, d, other points], where `own` is a for the distances, and otherwise
 * the input whose gradient is wanted. What it needs for each pair of points takes several times the memory of
 * the result, so it is made for one block of own points at a time. No bit depends on the blocks. */
#include "autograd/ops/norm.h"

/* A run along an axis that is shorter than this is slow. */
enum { LONG_AXIS = 16 };

typedef struct {
    tpn_context *ctx;
    tpn_tensor own;  /* [.., own points, d, 1] */
    tensor *other;   /* [.., 1, d, other points] */
    tensor *by_axis; /* the same; if that is worth a copy, it is contiguous and float64 */
    int64_t rows, block_rows;
    unsigned coordinates; /* the bit of the axis d */
} point_pairs;

/* `own` picks one of the tape's inputs, and `result` is [.., n, m]. A sum over the other points runs along
 * them, and so does a sum over few coordinates. */
static point_pairs pair_up(tpn_context *ctx, tensor *const *in, int own, const layout *result,
                           bool sums_points) {
    tpn_tensor points[2];
    for (int i = 0; i < 2; i++)
        points[i] = tpn_squeeze(tpn_detach(in[i]->handle), i ? -3 : -2);
    point_pairs pairs = {ctx, tpn_unsqueeze(points[own], -1), .rows = result->dim[result->rank - 2 + own],
                         .coordinates = 1U << (result->rank - 1)};
    tpn_tensor other = tpn_unsqueeze(tpn_transpose(points[!own], -1, -2), -3);
    bool is_short = tpn_dim(other, -2) < LONG_AXIS, copy_pays = pairs.rows >= LONG_AXIS;
    pairs.other = operand(ctx, copy_pays && is_short ? tpn_contiguous(other) : other);
    pairs.by_axis =
        copy_pays && (sums_points || is_short) ? tpn_convert(ctx, pairs.other, TPN_F64) : pairs.other;
    int64_t blocks = divide_up(result->count, ctx->device->partial_sums); /* each keeps the device busy */
    pairs.block_rows = greatest_i64(1, divide_up(pairs.rows, greatest_i64(1, blocks)));
    return pairs;
}

/* The block of [.., own points, any, any] that begins at a row. */
static tensor *block_of(const point_pairs *pairs, tpn_tensor t, int64_t row) {
    return operand(pairs->ctx, tpn_slice(t, -3, row, row + pairs->block_rows, 1));
}

/* Sums over one to three coordinates, as a single map. */
static tensor *short_sums(const point_pairs *pairs, tensor *own) {
    tensor *zero = NUMBER(0), *in[] = {zero, zero, zero, zero, zero, zero};
    for (int i = 0; i < tpn_dim(pairs->own, -2); i++) {
        in[i] = operand(pairs->ctx, tpn_slice(pairs->by_axis->handle, -2, i, i + 1, 1));
        in[3 + i] = operand(pairs->ctx, tpn_slice(own->handle, -2, i, i + 1, 1));
    }
    return tpn_map(pairs->ctx, TPN_F64, FORMULA_sum_of_3_squares, TPN_F64, (inputs){6, in});
}

/* A kernel takes its direction from its first input, which should be the one that moves from pair to pair. */
static norm_parts parts_of_block(const point_pairs *pairs, tensor *own, double p) {
    if (pairs->ctx->status) return (norm_parts){.p = p};
    int64_t d = tpn_dim(pairs->own, -2);
    if (p == 2 && d >= 1 && d <= 3 && dtype_of(own) != TPN_F64)
        return (norm_parts){p, pairs->coordinates, NULL, short_sums(pairs, own)};
    bool one_other = dim_of(pairs->other, rank_of(pairs->other) - 1) == 1;
    return tpn_norm_parts(one_other ? own : pairs->other, one_other ? pairs->other : own, p,
                          pairs->coordinates);
}

/* ---- The value ---- */

/* Fills out [.., n, m]. Returns the parts if they are to be saved, which is where computing them again would
 * cost more than their memory is worth. */
static norm_parts find_distances(tpn_context *ctx, tensor *out, tensor *const *in, double p) {
    point_pairs pairs = pair_up(ctx, in, 0, layout_of(out), false);
    tpn_tensor distances = tpn_unsqueeze(out->handle, -2);
    bool is_costly = tpn_dim(pairs.own, -2) >= LONG_AXIS && will_record(ctx, (inputs){2, in});
    if (is_costly || pairs.block_rows >= pairs.rows) {
        norm_parts parts = parts_of_block(&pairs, operand(ctx, pairs.own), p);
        tpn_norm_into(ctx, operand(ctx, distances), parts);
        return parts;
    }
    region_mark mark = region_position(&ctx->scoped);
    for (int64_t row = 0; row < pairs.rows && !ctx->status; row += pairs.block_rows) {
        norm_parts parts = parts_of_block(&pairs, block_of(&pairs, pairs.own, row), p);
        tpn_norm_into(ctx, block_of(&pairs, distances, row), parts);
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return (norm_parts){.p = p};
}

/* ---- The gradient ----
 * For a, the sum over b's points of g times the norm's slope at a - b. That slope is odd, so for b the two
 * change places. */

/* A block of t [.., n, 1, m], as [.., own points, 1, other points]. NULL or a scalar stays as it is. */
static tensor *pairs_in_block(const point_pairs *pairs, tensor *t, int own, int64_t row) {
    if (!t || rank_of(t) == 0) return t;
    return block_of(pairs, own ? tpn_transpose(t->handle, -3, -1) : t->handle, row);
}

static void sum_slopes(const point_pairs *pairs, tensor *out, unsigned axes, tensor *own, norm_parts parts,
                       tensor *g) {
    tpn_context *ctx = pairs->ctx;
    reducer sum = {REDUCE_euclidean_gradient, TPN_F64, .axes = axes};
    if (parts.p == 2 && !parts.scale) {
        tensor *inverse = tpn_map(ctx, TPN_F64, FORMULA_inverse_distance, TPN_F64, INPUTS(parts.sum, g));
        tpn_reduce_into(ctx, (reduced){.value = out}, sum, INPUTS(pairs->by_axis, own, inverse, g));
        return;
    }
    slope_terms t = tpn_slope_terms(ctx, tpn_with_scale(ctx, parts), TPN_F64);
    sum.code = needs_pow(parts.p) ? REDUCE_general_distance_gradient : REDUCE_simple_distance_gradient;
    tpn_reduce_into(ctx, (reduced){.value = out}, sum,
                    INPUTS(pairs->by_axis, own, t.scale_term, t.divisor, NUMBER(parts.p), g));
}

static tpn_tensor fused_gradient(const request *r, const norm_parts *saved) {
    tpn_context *ctx = r->ctx;
    const tensor *input = r->in[r->input];
    tpn_tensor answer = handle_of(ctx, new_tensor(ctx, dtype_of(input), layout_of(input)));
    point_pairs pairs = pair_up(ctx, r->in, r->input, layout_of(r->g), true);
    tpn_tensor result = tpn_reshape(answer, tpn_shape_of(pairs.own));
    tensor *g = operand(ctx, tpn_unsqueeze(r->g->handle, -2));

    /* The sum is over the other points, and over the batches that share an own point. */
    int last = rank_of(r->g), lead = last + 1 - rank_of(input);
    unsigned axes = 1U << last;
    for (int axis = 0; axis < last - 2; axis++)
        if (axis < lead || dim_of(input, axis - lead) == 1) axes |= 1U << axis;

    for (int64_t row = 0; row < pairs.rows && !ctx->status; row += pairs.block_rows) {
        region_mark mark = region_position(&ctx->scoped);
        tensor *own = block_of(&pairs, pairs.own, row);
        norm_parts parts = saved->sum ? *saved : parts_of_block(&pairs, own, saved->p);
        if (saved->sum) {
            parts.scale = pairs_in_block(&pairs, saved->scale, r->input, row);
            parts.sum = pairs_in_block(&pairs, saved->sum, r->input, row);
        }
        tensor *weights =
            tpn_map(ctx, TPN_F64, FORMULA_copy, TPN_F64, INPUTS(pairs_in_block(&pairs, g, r->input, row)));
        tensor *out = block_of(&pairs, result, row);
        bool is_contiguous = out && layout_of(out)->contiguous; /* as a reduction's output must be */
        tensor *sums = is_contiguous || !out ? out : new_tensor(ctx, dtype_of(out), layout_of(out));
        sum_slopes(&pairs, sums, axes, own, parts, weights);
        if (!is_contiguous) tpn_map_into(ctx, out, FORMULA_copy, dtype_of(input), INPUTS(sums));
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return answer;
}

static tpn_tensor cdist_gradient(const request *r) {
    const norm_parts *saved = r->args;
    if (!r->ctx->recording) return fused_gradient(r, saved);
    tpn_tensor g = tpn_cast(tpn_unsqueeze(r->g->handle, -1), TPN_F64);
    tpn_tensor from = tpn_cast(r->in[!r->input]->handle, TPN_F64);
    tpn_tensor differences = tpn_sub(tpn_cast(r->in[r->input]->handle, TPN_F64), from);
    return tpn_chain_mul(g, tpn_norm_slope(differences, saved->p, 1U << rank_of(r->g)));
}

/* ---- The op ---- */

static const singularity distance_of_zero = {tpn_at_zero_result, "where the distance is 0",
                                             "tpn_squared_cdist is smooth"};

/* For a p between 0 and 1, the slope is infinite wherever two points share a coordinate. */
static tpn_tensor at_shared_coordinate(const request *r) {
    return tpn_logical_not(tpn_cdist(r->in[0]->handle, r->in[1]->handle, -INF));
}
static const singularity difference_of_zero = {at_shared_coordinate, "where two points share a coordinate",
                                               "use a p of 1 or more"};

static tpn_context *enter_points(const char *call, tpn_tensor a, tpn_tensor b, tensor **t) {
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){a, b}, t);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !tpn_check_same_dtype(t[0], t[1])) return ctx;
    int rank_a = rank_of(t[0]), rank_b = rank_of(t[1]);
    if (rank_a < 2 || rank_b < 2 || dim_of(t[0], rank_a - 1) != dim_of(t[1], rank_b - 1))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "%s and %s are not points [n,d] and [m,d] of one dimension d",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));
    return ctx;
}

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
    tpn_context *ctx = enter_points("cdist", a, b, t);
    if (p != p) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "p is NaN");
    if (ctx->status) return failed(ctx);

    composite parent = begin_composite(ctx, cdist, (inputs){2, t});
    if (p > 0 && p < 1) parent.op.singularity = &difference_of_zero;
    tensor *rows = operand(ctx, tpn_unsqueeze(a, -2)), *columns = operand(ctx, tpn_unsqueeze(b, -3));
    const layout *space = ctx->status ? NULL : tpn_broadcast(ctx, layout_of(rows), layout_of(columns));
    const layout *result =
        space ? tpn_new_layout(ctx, tpn_reduced_shape(space, 1U << (space->rank - 1), false)) : NULL;
    tensor *out = result ? new_tensor(ctx, dtype_of(rows), result) : NULL;
    if (!out) return tpn_end_composite(&parent, failed(ctx));
    norm_parts parts = find_distances(ctx, out, (tensor *[]){rows, columns}, p);
    return tpn_end_composite(&parent,
                             record_with(ctx, &cdist, out, INPUTS(rows, columns), &parts, sizeof parts));
}

/* ---- Squared Euclidean distances, which need no parts ---- */

/* The sum of 2 g (own - other), over the other points and the batches that share an own one. */
static tpn_tensor squared_cdist_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    tensor *own = r->in[r->input], *other = r->in[!r->input],
           *g = operand(ctx, tpn_unsqueeze(r->g->handle, -1));
    const layout *space = g ? tpn_broadcast(ctx, layout_of(own), layout_of(g)) : NULL;
    if (!space) return failed(ctx);
    if (!ctx->recording) {
        reducer sum = {REDUCE_squared_error_gradient, dtype_of(own), dtype_of(own),
                       .axes = tpn_broadcast_axes(space, layout_of(own))};
        return handle_of(ctx, tpn_reduce(ctx, sum, INPUTS(own, other, g)).value);
    }
    tpn_tensor from = tpn_cast(other->handle, TPN_F64),
               differences = tpn_sub(tpn_cast(own->handle, TPN_F64), from);
    return tpn_chain_mul(differences, tpn_mul_scalar(tpn_cast(g->handle, TPN_F64), 2));
}

/* The sum of 2 t (own - other) over the coordinates. */
static tpn_tensor squared_cdist_tangent(const request *r) {
    tpn_context *ctx = r->ctx;
    tensor *own = r->in[r->input], *other = r->in[!r->input];
    tpn_shape lifted = shape_of(layout_of(r->g));
    while (lifted.rank < rank_of(r->out) + 2)
        lifted = tpn_insert_axis(lifted, 1, 1);
    tensor *t = operand(ctx, tpn_reshape(r->g->handle, lifted));
    if (!t) return failed(ctx);
    if (ctx->recording) {
        tpn_tensor differences = tpn_sub(tpn_cast(own->handle, TPN_F64), tpn_cast(other->handle, TPN_F64));
        return tpn_sum(tpn_chain_mul(differences, tpn_mul_scalar(tpn_cast(t->handle, TPN_F64), 2)),
                       TPN_AXES(-1));
    }
    reducer sum = {REDUCE_squared_error_gradient, dtype_of(own), dtype_of(own),
                   .axes = 1U << (lifted.rank - 1)};
    return tpn_squeeze(handle_of(ctx, tpn_reduce(ctx, sum, INPUTS(own, other, t)).value), -1);
}

tpn_tensor tpn_squared_cdist(tpn_tensor a, tpn_tensor b) {
    static const op squared_cdist = {
        "squared_cdist", squared_cdist_gradient, SAVES_INPUTS, .tangent = squared_cdist_tangent,
        .gradient_text = "g * 2 * ($1 - $2), summed over $2; g * 2 * ($2 - $1), summed over $1"};
    tensor *t[2];
    tpn_context *ctx = enter_points(squared_cdist.name, a, b, t);
    if (ctx->status) return failed(ctx);
    composite parent = begin_composite(ctx, squared_cdist, (inputs){2, t});
    tensor *rows = operand(ctx, tpn_unsqueeze(a, -2)), *columns = operand(ctx, tpn_unsqueeze(b, -3));
    unsigned coordinates = 1U << greatest_i64(rank_of(t[0]), rank_of(t[1]));
    reducer sum = {REDUCE_squared_error, dtype_of(t[0]), dtype_of(t[0]), .axes = coordinates};
    tensor *out = tpn_drop_axes(ctx, tpn_reduce(ctx, sum, INPUTS(columns, rows)).value, coordinates, false);
    return tpn_end_composite(&parent, record(ctx, &squared_cdist, out, INPUTS(rows, columns)));
}
