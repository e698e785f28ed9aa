/* The two families of backends/math/angles.h as ops. A member's slope is made of higher members, so each has
 * derivatives of every order, at 0 too. */
#include "autograd/ops/ops.h"

static tpn_tensor member_of_family(const op *o, formula f, tpn_tensor z, int k) {
    tensor *t = operand(z.ctx, z);
    return record_with(z.ctx, o, tpn_map(z.ctx, TPN_F64, f, TPN_F64, INPUTS(t, NUMBER(k))), INPUTS(t), &k,
                       sizeof k);
}

/* 2 c_k' = k c_(k+2) - c_(k+1) */
static tpn_tensor stumpff_gradient(const request *r) {
    int k = *(const int *)r->args;
    tpn_tensor z = r->in[0]->handle, slope = tpn_mul_scalar(tpn_stumpff(z, k + 1), -0.5);
    if (k > 0) slope = tpn_add(slope, tpn_mul_scalar(tpn_stumpff(z, k + 2), 0.5 * k));
    return tpn_chain_mul(r->g->handle, slope);
}

tpn_tensor tpn_stumpff(tpn_tensor z, int k) {
    static const op o = {"stumpff", stumpff_gradient, SAVES_INPUTS,
                         .gradient_text = "g * (k c(k + 2) - c(k + 1)) / 2", .elementwise = true};
    return member_of_family(&o, FORMULA_stumpff, z, k);
}

/* a_k' = -(k + 1) a_(k+1) */
static tpn_tensor arctan_ratio_gradient(const request *r) {
    int k = *(const int *)r->args;
    return tpn_chain_mul(r->g->handle, tpn_mul_scalar(tpn_arctan_ratio(r->in[0]->handle, k + 1), -(k + 1)));
}

tpn_tensor tpn_arctan_ratio(tpn_tensor z, int k) {
    static const op o = {"arctan_ratio", arctan_ratio_gradient, SAVES_INPUTS,
                         .gradient_text = "-g * (k + 1) a(k + 1)", .elementwise = true};
    return member_of_family(&o, FORMULA_arctan_ratio, z, k);
}
