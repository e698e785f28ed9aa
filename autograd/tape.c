/* Leaves: where the tape begins, and gradients end up. */
#include "autograd/tape.h"

tpn_tensor tpn_pass_gradient(const request *r) { return r->g->handle; }

tensor *tpn_make_leaf(tpn_context *ctx, region *r, tensor *t) {
    if (ctx->status) return NULL;
    t->grad = tpn_filled(ctx, r, dtype_of(t), layout_of(t), 0);
    return t;
}

tpn_tensor tpn_variable(tpn_tensor t) {
    tensor *x = enter(t, "variable");
    if (!x || !tpn_check_float(t.ctx, dtype_of(x))) return failed(t.ctx);
    return handle_of(t.ctx, tpn_make_leaf(t.ctx, &t.ctx->scoped, tpn_new_view(x, layout_of(x), 0)));
}

bool tpn_is_tracked(tpn_tensor t) { return tpn_valid(t) && is_tracked(look_up(t)); }

tpn_tensor tpn_grad(tpn_tensor leaf) {
    const tensor *x = enter(leaf, "grad");
    if (x && !x->grad)
        tpn_fail(leaf.ctx, TPN_ERROR_GRADIENT, "%s is not a leaf, so it keeps no gradient; %s",
                 name_or(x, "the tensor"),
                 x->node ? "get an intermediate's from tpn_vjp" : "compute with the result of tpn_variable");
    return x ? handle_of(leaf.ctx, x->grad) : failed(leaf.ctx);
}
