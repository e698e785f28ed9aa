/* Determinants. det is a polynomial, so none of its derivatives may divide by it. */
#include "geometry/systems.h"

/* [..] as [.., 1, 1], to meet the matrices. */
static tpn_tensor for_each_matrix(tpn_tensor x) { return tpn_unsqueeze(tpn_unsqueeze(x, -1), -1); }

static tpn_tensor determinant_tangent(const request *r) {
    return tpn_tangent_over(r, 3U << (rank_of(r->in[0]) - 2));
}

/* Records the op with its system, and ends the composite of that name. */
static tpn_tensor end_determinant(const composite *parent, const op *o, linear_system s, tpn_tensor value) {
    tpn_context *ctx = parent->ctx;
    tensor *out = operand(ctx, value);
    value = out ? record_with(ctx, o, out, INPUTS(look_up(s.matrix)), &s, sizeof s) : failed(ctx);
    return tpn_end_composite(parent, tpn_cast(value, dtype_of(parent->in.at[0])));
}

/* ---- Cofactors, which are the slopes of det ---- */

static tpn_tensor cofactors_of(linear_system s);

/* det is linear in each row. So the sum of g times the cofactors is the sum of n determinants, each with one
 * row taken from g, and their slopes are cofactors again. Second derivatives are symmetric, so this is the
 * tangent too. */
static tpn_tensor cofactors_gradient(const request *r) {
    tpn_tensor a = r->in[0]->handle, g = r->g->handle, zero = constant_like(a, 0);
    tpn_tensor is_from_g = tpn_unsqueeze(tpn_eye(r->ctx, TPN_BOOL, tpn_dim(a, -1)), -1);
    tpn_tensor mixed = tpn_where(is_from_g, tpn_unsqueeze(g, -3), tpn_unsqueeze(a, -3));
    tpn_tensor sum = tpn_sum(tpn_where(is_from_g, zero, cofactors_of(tpn_lu_system(mixed))), TPN_AXES(-3));
    tpn_tensor has_no_g = tpn_min(tpn_logical_not(g), TPN_KEEP(-2, -1));
    return tpn_where(tpn_minimum(has_no_g, tpn_isnan(sum)), zero, sum); /* zero is strong */
}

static tpn_tensor cofactors_of(linear_system s) {
    static const op cofactors = {"cofactors", cofactors_gradient, SAVES_INPUTS, .tangent = cofactors_gradient,
                                 .gradient_text = "det's Hessian @ g"};
    tpn_context *ctx = s.matrix.ctx;
    tensor *out = operand(
        ctx, tpn_run_linalg(LINALG_COFACTORS, matrix_transpose(s.factors), TPN_NONE, s.pivots, false));
    return out ? record(ctx, &cofactors, out, INPUTS(look_up(s.matrix))) : failed(ctx);
}

/* ---- The ops ---- */

static tpn_tensor det_gradient(const request *r) {
    return tpn_chain_mul(for_each_matrix(r->g->handle), cofactors_of(*(const linear_system *)r->args));
}

/* It works in float64, where a float32 matrix's partial products have room. Each swap of rows turns the sign.
 */
tpn_tensor tpn_det(tpn_tensor a) {
    static const op det = {"det", det_gradient, SAVES_INPUTS, .tangent = determinant_tangent,
                           .gradient_text = "g * the cofactors of $1"};
    tensor *t = tpn_enter_square(a, det.name);
    if (!t) return failed(a.ctx);
    composite parent = begin_composite(a.ctx, det, INPUTS(t));
    linear_system s = tpn_lu_system(tpn_cast(a, TPN_F64));
    tpn_tensor own_rows = tpn_add_scalar(tpn_arange(a.ctx, TPN_I32, tpn_dim(a, -1)), 1);
    tpn_tensor diagonal = tpn_diagonal(matrix_transpose(s.factors), 0);
    diagonal = tpn_where(tpn_eq(tpn_squeeze(s.pivots, -2), own_rows), diagonal, tpn_neg(diagonal));
    return end_determinant(&parent, &det, s,
                           tpn_add_scalar(tpn_prod(diagonal, TPN_AXES(-1)), 0)); /* never -0 */
}

static tpn_tensor log_abs_det_gradient(const request *r) {
    linear_system s = tpn_transposed_system(*(const linear_system *)r->args);
    return tpn_chain_mul(for_each_matrix(r->g->handle), tpn_plain_solve(s, identity_like(s.matrix)));
}

tpn_tensor tpn_log_abs_det(tpn_tensor a) {
    static const op log_abs_det = {"log_abs_det", log_abs_det_gradient, SAVES_INPUTS,
                                   .tangent = determinant_tangent, .gradient_text = "g * inverse($1)^T"};
    tensor *t = tpn_enter_square(a, log_abs_det.name);
    if (!t) return failed(a.ctx);
    composite parent = begin_composite(a.ctx, log_abs_det, INPUTS(t));
    linear_system s = tpn_lu_system(upcast(t));
    tpn_tensor logarithms = tpn_log(tpn_abs(tpn_diagonal(matrix_transpose(s.factors), 0)));
    return end_determinant(&parent, &log_abs_det, s, tpn_sum(logarithms, TPN_AXES(-1)));
}
