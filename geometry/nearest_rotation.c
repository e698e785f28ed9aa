/* The nearest rotation R to a matrix M. There S = R^T M is symmetric, and it stays so as M moves. That gives
 * dR = R hat(w), where (trace(S) I - S) w = skew_vector(R^T dM). The eigenvalues of that system are sums of
 * two singular values, so unlike the derivative of an SVD, it does not mind equal ones. */
#include "geometry/vectors.h"
#include "tapeline/rotations.h"

/* R is the gradient of the largest trace(R^T M), so its Jacobian is symmetric, and this is the tangent too.
 */
static tpn_tensor nearest_rotation_gradient(const request *r) {
    tpn_tensor rotation = r->out->handle, back = matrix_transpose(rotation);
    tpn_tensor stretch = tpn_precise_chain_matmul(back, r->in[0]->handle);
    tpn_tensor stiffness = tpn_sub(tpn_mul(tpn_trace_of(stretch), identity_like(stretch)), stretch);
    tpn_tensor torque = tpn_unsqueeze(tpn_skew_vector(tpn_precise_chain_matmul(back, r->g->handle)), -1);
    tpn_tensor turn = tpn_squeeze(tpn_chain_solve(tpn_lu_system(stiffness), torque), -1);
    return tpn_precise_chain_matmul(rotation, tpn_hat(turn));
}

static tpn_tensor nearest_rotation_formula(const tpn_tensor *m) {
    static const op nearest = {"nearest_rotation", nearest_rotation_gradient, SAVES_BOTH,
                               .tangent = nearest_rotation_gradient,
                               .gradient_text = "the part of g that turns $y"};
    tensor *out = operand(m->ctx, tpn_run_linalg(LINALG_NEAREST_ROTATION, *m, TPN_NONE, TPN_NONE, false));
    return out ? record(m->ctx, &nearest, out, INPUTS(look_up(*m))) : failed(m->ctx);
}

tpn_tensor tpn_nearest_rotation(tpn_tensor m) {
    static const geometric_op nearest = {{"nearest_rotation", .gradient_text = "the part of g that turns $y"},
                                         1,
                                         2,
                                         3,
                                         nearest_rotation_formula};
    return tpn_apply_geometric(&nearest, &m);
}
