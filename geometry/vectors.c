/* Vectors in three dimensions, and the angle between two of any. */
#include "geometry/vectors.h"

#include "tapeline/rotations.h"

static bool check_ends_in(const geometric_op *g, const tensor *t) {
    bool fits = rank_of(t) >= g->rank;
    for (int axis = 1; fits && axis <= g->rank; axis++)
        fits = dim_of(t, rank_of(t) - axis) == g->size;
    long long n = g->size;
    if (!fits && g->rank == 1)
        tpn_fail(t->handle.ctx, TPN_ERROR_SHAPE, "needs vectors [..,%lld], not %s", n,
                 SHAPE_TEXT(layout_of(t)));
    if (!fits)
        tpn_fail(t->handle.ctx, TPN_ERROR_SHAPE, "needs matrices [..,%lld,%lld], not %s", n, n,
                 SHAPE_TEXT(layout_of(t)));
    return fits;
}

tpn_tensor tpn_apply_geometric(const geometric_op *g, const tpn_tensor *x) {
    tensor *t[2] = {NULL, NULL};
    tpn_context *ctx = enter_all(g->op.name, g->inputs, x, t);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !check_ends_in(g, t[0])) return failed(ctx);
    if (t[1] && !(tpn_check_same_dtype(t[0], t[1]) && check_ends_in(g, t[1]) &&
                  tpn_broadcast(ctx, layout_of(t[0]), layout_of(t[1]))))
        return failed(ctx);
    composite parent = begin_composite(ctx, g->op, (inputs){g->inputs, t});
    tpn_tensor wide[2];
    for (int i = 0; i < g->inputs; i++)
        wide[i] = tpn_cast(x[i], TPN_F64);
    return tpn_end_composite(&parent, tpn_cast(g->formula(wide), dtype_of(t[0])));
}

tpn_tensor tpn_hat(tpn_tensor v) {
    tpn_tensor minus = tpn_neg(v), x = entries_of(v, 0, 1), y = entries_of(v, 1, 1), z = entries_of(v, 2, 1);
    tpn_tensor zero = tpn_expand(constant_like(v, 0), tpn_shape_of(x));
    tpn_shape shape = tpn_shape_of(v);
    tpn_tensor minus_x = entries_of(minus, 0, 1), minus_y = entries_of(minus, 1, 1),
               minus_z = entries_of(minus, 2, 1);
    return tpn_reshape(JOINED(-1, zero, minus_z, y, z, zero, minus_x, minus_y, x, zero),
                       tpn_insert_axis(shape, shape.rank, 3));
}

tpn_tensor tpn_skew_vector(tpn_tensor m) {
    tpn_tensor skew = tpn_sub(m, matrix_transpose(m));
    tpn_tensor x = entries_of(tpn_select(skew, -2, 2), 1, 1), y = entries_of(tpn_select(skew, -2, 0), 2, 1);
    tpn_tensor z = entries_of(tpn_select(skew, -2, 1), 0, 1);
    return JOINED(-1, x, y, z);
}

tpn_tensor tpn_trace_of(tpn_tensor m) { return tpn_unsqueeze(tpn_sum(tpn_diagonal(m, 0), TPN_KEEP(-1)), -1); }

/* In a vector that is written twice, y z x and z x y are slices. */
static tpn_tensor cross_formula(const tpn_tensor *x) {
    tpn_tensor a = JOINED(-1, x[0], x[0]), b = JOINED(-1, x[1], x[1]);
    tpn_tensor forward = tpn_mul(entries_of(a, 1, 3), entries_of(b, 2, 3));
    return tpn_sub(forward, tpn_mul(entries_of(a, 2, 3), entries_of(b, 1, 3)));
}

tpn_tensor tpn_cross(tpn_tensor a, tpn_tensor b) {
    static const geometric_op cross = {
        {"cross", .gradient_text = "cross($2, g); cross(g, $1)"}, 2, 1, 3, cross_formula};
    return tpn_apply_geometric(&cross, (tpn_tensor[]){a, b});
}

/* ---- The angle between unit vectors a and b is 2 atan2(|a - b|, |a + b|) (Kahan). ---- */

static tpn_tensor chords_of(tpn_tensor a, tpn_tensor b, tpn_tensor (*combine)(tpn_tensor, tpn_tensor)) {
    return tpn_norm(combine(a, b), 2, TPN_AXES(-1));
}

static tpn_tensor direction_of(const tensor *t) {
    return tpn_normalize(tpn_cast(t->handle, TPN_F64), 2, TPN_AXES(-1));
}

/* The zero vector is in line with any. */
static tpn_tensor in_line(const request *r) {
    tpn_tensor a = direction_of(r->in[0]), b = direction_of(r->in[1]);
    tpn_tensor shorter = tpn_minimum(tpn_norm(a, 2, TPN_AXES(-1)), tpn_norm(b, 2, TPN_AXES(-1)));
    return tpn_logical_not(
        tpn_minimum(shorter, tpn_minimum(chords_of(a, b, tpn_sub), chords_of(a, b, tpn_add))));
}

tpn_tensor tpn_angle_between(tpn_tensor a, tpn_tensor b) {
    static const singularity angle_of_none = {in_line, "where the vectors are in line, or one is 0",
                                              "tpn_cross of their directions is smooth"};
    static const op angle = {
        "angle_between", .gradient_text = "g / norm($1), away from $2; g / norm($2), away from $1",
        .kink = {in_line, "vectors in line have slope 0"}, .singularity = &angle_of_none};
    tensor *t[2];
    tpn_context *ctx = enter_all(angle.name, 2, (tpn_tensor[]){a, b}, t);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !tpn_check_same_dtype(t[0], t[1]))
        return failed(ctx);
    if (rank_of(t[0]) == 0 || rank_of(t[1]) == 0 ||
        dim_of(t[0], rank_of(t[0]) - 1) != dim_of(t[1], rank_of(t[1]) - 1))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "%s and %s are not vectors [..,d] of one size d",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));
    composite parent = begin_composite(ctx, angle, (inputs){2, t});
    tpn_tensor from = direction_of(t[0]), to = direction_of(t[1]);
    tpn_dtype own = compute_type(dtype_of(t[0])); /* float32's atan2 has the same bits everywhere */
    tpn_tensor apart = tpn_cast(chords_of(from, to, tpn_sub), own),
               together = tpn_cast(chords_of(from, to, tpn_add), own);
    return tpn_end_composite(&parent,
                             tpn_cast(tpn_mul_scalar(tpn_atan2(apart, together), 2), dtype_of(t[0])));
}
