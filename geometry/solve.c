/* Solves, the inverse and Cholesky's factor. */
#include "geometry/systems.h"

/* `kind` is that of a triangle, or LINALG_SOLVE_LU. */
static tpn_tensor solve_as(const op *o, linalg_kind kind, tpn_tensor a, tpn_tensor b) {
    tensor *t[2];
    tpn_context *ctx = enter_all(o->name, 2, (tpn_tensor[]){a, b}, t);
    if (ctx->status || !tpn_enter_square(a, o->name) || !tpn_check_same_dtype(t[0], t[1])) return failed(ctx);
    int rank = rank_of(t[1]);
    long long n = dim_of(t[0], rank_of(t[0]) - 1);
    if (rank == 0 || dim_of(t[1], rank > 1 ? rank - 2 : 0) != n)
        tpn_fail(ctx, TPN_ERROR_SHAPE,
                 "a is %s, so b must be [..,%lld,k] or [%lld], not %s; for a batch of vectors, add a last "
                 "axis with tpn_unsqueeze",
                 SHAPE_TEXT(layout_of(t[0])), n, n, SHAPE_TEXT(layout_of(t[1])));
    if (ctx->status) return failed(ctx);

    composite parent = begin_composite(ctx, *o, (inputs){2, t});
    tpn_tensor matrix = upcast(t[0]), columns = rank == 1 ? tpn_unsqueeze(upcast(t[1]), 1) : upcast(t[1]);
    linear_system s = kind == LINALG_SOLVE_LU ? tpn_lu_system(matrix)
                                              : tpn_triangular_system(matrix, kind == LINALG_SOLVE_UPPER);
    tpn_tensor x = tpn_plain_solve(s, columns);
    return tpn_end_composite(&parent, tpn_cast(rank == 1 ? tpn_squeeze(x, -1) : x, dtype_of(t[0])));
}

tpn_tensor tpn_solve(tpn_tensor a, tpn_tensor b) {
    static const op solve = {"solve", .gradient_text = "-solve($1^T, g) @ $y^T; solve($1^T, g)"};
    return solve_as(&solve, LINALG_SOLVE_LU, a, b);
}

tpn_tensor tpn_solve_triangular(tpn_tensor a, tpn_tensor b, bool upper) {
    static const op solve = {"solve_triangular",
                             .gradient_text = "that triangle of -solve($1^T, g) @ $y^T; solve($1^T, g)"};
    return solve_as(&solve, upper ? LINALG_SOLVE_UPPER : LINALG_SOLVE_LOWER, a, b);
}

tpn_tensor tpn_inverse(tpn_tensor a) {
    static const op inverse = {"inverse", .gradient_text = "-$y^T @ g @ $y^T"};
    tensor *t = tpn_enter_square(a, inverse.name);
    if (!t) return failed(a.ctx);
    composite parent = begin_composite(a.ctx, inverse, INPUTS(t));
    linear_system s = tpn_lu_system(upcast(t));
    return tpn_end_composite(&parent, tpn_cast(tpn_plain_solve(s, identity_like(s.matrix)), dtype_of(t)));
}

/* ---- Cholesky's factor L of a symmetric S. With F for half_lower, dL = L F(L^-1 dS L^-T). ---- */

/* The lower triangle, with half of the diagonal. */
static tpn_tensor half_lower(tpn_tensor m) { return tpn_lerp_scalar(tpn_tril(m, -1), tpn_tril(m, 0), 0.5); }

/* A^-1 m A^-T */
static tpn_tensor solve_on_both_sides(linear_system s, tpn_tensor m) {
    return matrix_transpose(tpn_chain_solve(s, matrix_transpose(tpn_chain_solve(s, m))));
}

static tpn_tensor cholesky_gradient(const request *r) {
    tpn_tensor upper = matrix_transpose(r->out->handle);
    tpn_tensor inner = half_lower(tpn_precise_chain_matmul(upper, r->g->handle));
    return solve_on_both_sides(tpn_triangular_system(upper, true), inner);
}

static tpn_tensor cholesky_tangent(const request *r) {
    tpn_tensor inner = solve_on_both_sides(tpn_triangular_system(r->out->handle, false), r->g->handle);
    return tpn_precise_chain_matmul(r->out->handle, half_lower(inner));
}

tpn_tensor tpn_cholesky(tpn_tensor a) {
    static const op cholesky = {"cholesky", cholesky_gradient, SAVES_OUTPUT, .tangent = cholesky_tangent,
                                .gradient_text =
                                    "the symmetric part of $y^-T @ (the lower half of $y^T @ g) @ $y^-1"};
    tpn_context *ctx = a.ctx;
    tensor *t = tpn_enter_square(a, cholesky.name);
    if (!t) return failed(ctx);
    composite parent = begin_composite(ctx, cholesky, INPUTS(t));
    tpn_tensor matrix = upcast(t), symmetric = tpn_lerp_scalar(matrix, matrix_transpose(matrix), 0.5);
    tensor *lower = operand(ctx, tpn_run_linalg(LINALG_CHOLESKY, symmetric, TPN_NONE, TPN_NONE, false));
    tpn_tensor factor = lower ? record(ctx, &cholesky, lower, INPUTS(look_up(symmetric))) : failed(ctx);
    return tpn_end_composite(&parent, tpn_cast(factor, dtype_of(t)));
}
