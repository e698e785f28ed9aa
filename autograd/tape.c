/* Composite ops, ops that were not recorded, and leaves: where the tape begins, and gradients end up. */
#include "autograd/ops/ops.h"
#include "src/master.h"

/* Makes the recorded parts point to one node for them all. */
static void record_parent(const composite *c, const tensor *out) {
    tpn_context *ctx = c->ctx;
    op *o = allocate(ctx, &ctx->scoped.host, sizeof *o);
    node *parent =
        allocate(ctx, &ctx->scoped.host, sizeof *parent + (uint64_t)c->in.count * sizeof(tensor *));
    if (!o || !parent) return;
    *o = c->op;
    *parent = (node){.op = o, .args = out};
    for (int i = 0; i < c->in.count; i++)
        if (c->in.at[i]) parent->in[parent->count++] = c->in.at[i];
    for (uint32_t slot = c->first_slot; slot <= out->handle.slot; slot++) {
        node *part = without_const(tensor_at(&ctx->scoped, slot)->node);
        if (part) part->parent = parent;
    }
}

tpn_tensor tpn_end_composite(const composite *c, tpn_tensor result) {
    tpn_context *ctx = c->ctx;
    ctx->traps = c->traps;
    tensor *out = operand(ctx, result);
    if (out && ctx->traps) ctx->traps->check_op(ctx, &c->op, out, c->in);
    if (out && out->node && result.slot >= c->first_slot) record_parent(c, out);
    return finish(handle_of(ctx, out), c->op.name);
}

static bool leads_to_leaf(const tensor *t) { return t->node || t->grad || t->sources; }

void tpn_note_sources(tpn_context *ctx, tensor *out, inputs in) {
    int first = 0;
    while (first < in.count && !leads_to_leaf(in.at[first]))
        first++;
    if (first == in.count) return;
    tensor **sources = allocate(ctx, &ctx->scoped.host, (uint64_t)(in.count - first + 1) * sizeof(tensor *));
    if (!sources) return;
    out->sources = sources;
    for (int i = first; i < in.count; i++)
        if (leads_to_leaf(in.at[i])) *sources++ = in.at[i];
    *sources = NULL;
}

tpn_tensor tpn_pass_gradient(const request *r) { return r->g->handle; }

tpn_tensor tpn_at_zero(const request *r) { return tpn_logical_not(r->in[0]->handle); }
tpn_tensor tpn_at_zero_result(const request *r) { return tpn_logical_not(r->out->handle); }

tensor *tpn_make_leaf(tpn_context *ctx, region *r, tensor *t) {
    static tensor *const unknown[] = {NULL};
    if (ctx->status) return NULL;
    t->grad = r == &ctx->scoped
                  ? tpn_filled(ctx, r, dtype_of(t), layout_of(t), 0)
                  : tpn_new_header(ctx, r, (view){.layout = layout_of(t), .dtype = dtype_of(t)});
    if (!t->grad) return NULL;
    t->grad->holds = HOLDS_NO_GRADIENT;
    t->grad->sources = unknown; /* backward computes it off the tape */
    if (r == &ctx->scoped) tpn_master_of(t->grad);
    return t;
}

/* The zeros are written at once, even in a step that is being captured. */
void tpn_allocate_gradient(const tensor *leaf) {
    tpn_context *ctx = leaf->handle.ctx;
    if (ctx->status) return;
    capture_hook *capture = ctx->capture;
    ctx->capture = NULL;
    leaf->grad->view.data = allocate_data(ctx, &ctx->persistent, (uint64_t)bytes_of(leaf));
    tpn_map_into(ctx, leaf->grad, FORMULA_copy, TPN_F32, INPUTS(NUMBER(0)));
    ctx->capture = capture;
}

tpn_tensor tpn_variable(tpn_tensor t) {
    tensor *x = enter(t, "variable");
    if (!x || !tpn_check_float(t.ctx, dtype_of(x))) return failed(t.ctx);
    tensor *leaf = tpn_new_view(x, layout_of(x), 0);
    if (leaf) leaf->name = x->name;
    return handle_of(t.ctx, tpn_make_leaf(t.ctx, &t.ctx->scoped, leaf));
}

bool tpn_is_tracked(tpn_tensor t) { return tpn_valid(t) && is_tracked(look_up(t)); }

tpn_tensor tpn_grad(tpn_tensor leaf) {
    const tensor *x = enter(leaf, "grad");
    if (x && !x->grad)
        tpn_fail(leaf.ctx, TPN_ERROR_GRADIENT, "%s is not a leaf, so it keeps no gradient; %s",
                 name_or(x, "the tensor"),
                 x->node ? "get an intermediate's from tpn_vjp" : "compute with the result of tpn_variable");
    return x && x->grad ? handle_of(leaf.ctx, leaf_gradient(x)) : failed(leaf.ctx);
}
