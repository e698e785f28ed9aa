#include "geometry/systems.h"

#include "src/workspace.h"

tensor *tpn_enter_square(tpn_tensor a, const char *call) {
    tensor *t = enter(a, call);
    if (!t || !tpn_check_float(a.ctx, dtype_of(t))) return NULL;
    int rank = rank_of(t);
    if (rank >= 2 && dim_of(t, rank - 1) == dim_of(t, rank - 2)) return t;
    return tpn_fail(a.ctx, TPN_ERROR_SHAPE, "needs square matrices [..,n,n], not %s",
                    SHAPE_TEXT(layout_of(t)));
}

/* ---- Commands ---- */

/* The shape with the leading axes of both, and then b's last two. */
static const layout *shape_of_solution(tpn_context *ctx, const tensor *a, const tensor *b) {
    layout matrices = *layout_of(a);
    matrices.dim[matrices.rank - 1] = matrices.dim[matrices.rank - 2] = 1;
    tpn_finish_layout(&matrices);
    const layout *both = tpn_broadcast(ctx, layout_of(b), &matrices);
    if (!both)
        tpn_explain(ctx, "the leading axes of %s and %s", SHAPE_TEXT(layout_of(a)), SHAPE_TEXT(layout_of(b)));
    return both ? tpn_new_layout(ctx, shape_of(both)) : NULL;
}

static int64_t matrices_in(const layout *l) { return tpn_count_along(l, all_axes(l->rank - 2)); }

/* x [.., rows, columns] as [batch, rows, columns], once its leading axes are broadcast to those of `result`.
 */
static tensor *as_batch_of(const layout *result, tpn_tensor x) {
    tpn_shape shape = shape_of(result);
    int64_t rows = shape.dim[shape.rank - 2] = tpn_dim(x, -2),
            columns = shape.dim[shape.rank - 1] = tpn_dim(x, -1);
    return operand(
        x.ctx, tpn_reshape(tpn_expand(tpn_detach(x), shape), TPN_SHAPE(matrices_in(result), rows, columns)));
}

/* Any of in[1], in[2] and `pivots_out` may be TPN_NONE. */
static void issue_linalg(command c, tensor *out, tpn_tensor pivots_out, const tpn_tensor *in) {
    tpn_context *ctx = out->handle.ctx;
    region_mark mark = region_position(&ctx->scoped);
    tensor *given[3], *result = as_batch_of(layout_of(out), out->handle);
    tensor *pivots = is_none(pivots_out) ? NULL : as_batch_of(layout_of(out), pivots_out);
    for (int i = 0; i < 3 && !ctx->status; i++) {
        tensor *t = is_none(in[i]) ? NULL : as_batch_of(layout_of(out), in[i]);
        if (t && t->view.kind != IN_MEMORY) t = tpn_convert(ctx, t, dtype_of(t));
        if (t) given[c.inputs] = t, c.in[c.inputs++] = &t->view;
    }
    if (!ctx->status && count_of(out) > 0) {
        c.kind = COMMAND_LINALG;
        c.compute = dtype_of(out);
        c.out = &result->view;
        c.second_out = pivots ? &pivots->view : NULL;
        tpn_issue_with_workspace(ctx, &tpn_cpu_linalg, &c, (inputs){c.inputs, given});
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
}

tpn_tensor tpn_run_linalg(linalg_kind kind, tpn_tensor a, tpn_tensor b, tpn_tensor pivots, bool strong_zero) {
    tpn_context *ctx = a.ctx;
    const tensor *left = operand(ctx, a), *right = operand(ctx, is_none(b) ? a : b);
    tensor *out = right ? new_tensor(ctx, dtype_of(left), shape_of_solution(ctx, left, right)) : NULL;
    if (out)
        issue_linalg((command){.code = (int)kind, .strong_zero = strong_zero}, out, TPN_NONE,
                     (tpn_tensor[]){a, b, pivots});
    return handle_of(ctx, out);
}

/* ---- Systems ---- */

linear_system tpn_lu_system(tpn_tensor matrix) {
    tpn_context *ctx = matrix.ctx;
    const tensor *a = operand(ctx, matrix);
    tensor *factors = a ? new_tensor(ctx, dtype_of(a), layout_of(a)) : NULL;
    const layout *rows =
        a ? tpn_new_layout(ctx, tpn_reduced_shape(layout_of(a), 1U << (rank_of(a) - 2), true)) : NULL;
    tpn_tensor pivots = handle_of(ctx, new_tensor(ctx, TPN_I32, rows));
    if (factors)
        issue_linalg((command){.code = LINALG_LU}, factors, pivots,
                     (tpn_tensor[]){matrix, TPN_NONE, TPN_NONE});
    return (linear_system){matrix, LINALG_SOLVE_LU, matrix_transpose(handle_of(ctx, factors)), pivots};
}

linear_system tpn_triangular_system(tpn_tensor matrix, bool upper) {
    return (linear_system){matrix, upper ? LINALG_SOLVE_UPPER : LINALG_SOLVE_LOWER, tpn_detach(matrix),
                           TPN_NONE};
}

linear_system tpn_transposed_system(linear_system s) {
    static const linalg_kind opposite[] = {[LINALG_SOLVE_LOWER] = LINALG_SOLVE_UPPER,
                                           [LINALG_SOLVE_UPPER] = LINALG_SOLVE_LOWER,
                                           [LINALG_SOLVE_LU] = LINALG_SOLVE_LU_TRANSPOSED,
                                           [LINALG_SOLVE_LU_TRANSPOSED] = LINALG_SOLVE_LU};
    return (linear_system){matrix_transpose(s.matrix), opposite[s.kind], matrix_transpose(s.factors),
                           s.pivots};
}

/* ---- Solving ---- */

/* The entries of m in the places that the system reads of its matrix. */
static tpn_tensor where_read(const linear_system *s, tpn_tensor m) {
    return s->kind == LINALG_SOLVE_LOWER   ? tpn_tril(m, 0)
           : s->kind == LINALG_SOLVE_UPPER ? tpn_triu(m, 0)
                                           : m;
}

/* For x = A^-1 b, b gets h = A^-T g, and A gets -h x^T. */
static tpn_tensor solve_gradient(const request *r) {
    const linear_system *s = r->args;
    if (!*r->cache) *r->cache = operand(r->ctx, tpn_chain_solve(tpn_transposed_system(*s), r->g->handle));
    tpn_tensor h = handle_of(r->ctx, *r->cache);
    return r->input == 1
               ? h
               : where_read(s, tpn_precise_chain_matmul(tpn_neg(h), matrix_transpose(r->out->handle)));
}

/* dx = A^-1 (db - dA x) */
static tpn_tensor solve_tangent(const request *r) {
    const linear_system *s = r->args;
    tpn_tensor t = tpn_lifted_tangent(r);
    return tpn_chain_solve(
        *s, r->input == 1 ? t : tpn_neg(tpn_precise_chain_matmul(where_read(s, t), r->out->handle)));
}

static tpn_tensor solution_of(linear_system s, tpn_tensor b, bool strong_zero) {
    static const op solve = {"solve", solve_gradient, SAVES_BOTH, .tangent = solve_tangent,
                             .gradient_text = "-solve($1^T, g) @ $y^T; solve($1^T, g)"};
    tpn_context *ctx = b.ctx;
    tensor *x = operand(ctx, tpn_run_linalg(s.kind, s.factors, b, s.pivots, strong_zero));
    return x ? record_with(ctx, &solve, x, INPUTS(look_up(s.matrix), look_up(b)), &s, sizeof s) : failed(ctx);
}

/* A batch of right-hand sides for one matrix becomes more columns, so that the matrix's gradient is not
 * repeated. */
static tpn_tensor solve_any(linear_system s, tpn_tensor b, bool strong_zero) {
    tpn_context *ctx = b.ctx;
    const tensor *a = operand(ctx, s.matrix), *right = operand(ctx, b);
    if (!right) return failed(ctx);
    int64_t count = matrices_in(layout_of(right)), n = tpn_dim(b, -2), k = tpn_dim(b, -1);
    if (matrices_in(layout_of(a)) != 1 || count <= 1 || rank_of(a) > rank_of(right))
        return solution_of(s, b, strong_zero);
    tpn_tensor side_by_side =
        tpn_reshape(tpn_transpose(tpn_reshape(b, TPN_SHAPE(count, n, k)), 0, 1), TPN_SHAPE(n, count * k));
    tpn_tensor x = tpn_reshape(solution_of(s, side_by_side, strong_zero), TPN_SHAPE(n, count, k));
    return tpn_reshape(tpn_contiguous(tpn_transpose(x, 0, 1)), tpn_shape_of(b));
}

tpn_tensor tpn_chain_solve(linear_system s, tpn_tensor b) { return solve_any(s, b, true); }
tpn_tensor tpn_plain_solve(linear_system s, tpn_tensor b) { return solve_any(s, b, false); }
