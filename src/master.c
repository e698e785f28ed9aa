#include "src/master.h"

/* A master of zeros adds nothing to its tensor. It is made at once, even in a step that is being captured. */
tensor *tpn_master_of(tensor *t) {
    if (!is_16_bit(t)) return t;
    if (t->master) return t->master;
    tpn_context *ctx = t->handle.ctx;
    bool persistent = t->handle.slot & PERSISTENT_SLOT;
    capture_hook *capture = ctx->capture;
    if (persistent) ctx->capture = NULL;
    t->master = tpn_filled(ctx, persistent ? &ctx->persistent : &ctx->scoped, TPN_F32, layout_of(t), 0);
    ctx->capture = capture;
    return t->master;
}

static tensor *master_view(tensor *t) {
    tensor *owner = t->owner;
    if (t == owner || !is_16_bit(t)) return tpn_master_of(t);
    int64_t offset = ((char *)t->view.data - (char *)owner->view.data) / element_size(dtype_of(t));
    return tpn_new_view(owner->master, layout_of(t), offset);
}

tensor *tpn_open_master(tensor *t) {
    tensor *master = master_view(t);
    if (master != t)
        tpn_map_over(t->handle.ctx, master, FORMULA_master_value, TPN_F32,
                     INPUTS(master, t, NUMBER(dtype_of(t) == TPN_F16)));
    return master;
}

void tpn_close_master(tensor *t) {
    if (t->owner->master) tpn_map_over(t->handle.ctx, t, FORMULA_copy, TPN_F32, INPUTS(master_view(t)));
}

void tpn_build_up(tensor *t, formula f, tensor *x, tensor *number) {
    tensor *in[] = {tpn_open_master(t), x, number};
    tpn_map_over(t->handle.ctx, in[0], f, dtype_of(t), (inputs){number ? 3 : 2, in});
    tpn_close_master(t);
}
