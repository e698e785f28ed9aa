/* The tape does not record writes. These checks refuse a gradient that a write has made wrong. */
#include "autograd/pass.h"

/* ---- Values that an op saved, and that were changed afterwards ---- */

static void check_unchanged(tpn_context *ctx, const node *n, const tensor *t, const char *role) {
    if (t->owner->written_at <= n->recorded_at) return;
    /* A composite op's own views would mean nothing to its user. */
    const tensor *seen = n->parent ? t->owner : t;
    tpn_fail(ctx, TPN_ERROR_GRADIENT,
             "%s saved its %s %s, which has been modified since; write after backward, or to a tpn_clone",
             (n->parent ? n->parent : n)->op->name, role,
             name_or(t, name_or(t->owner, SHAPE_TEXT(layout_of(seen)))));
}

void tpn_check_unchanged_since_recorded(tpn_context *ctx, const tensor *t) {
    const node *n = t->node;
    if (n->op->saves & SAVES_OUTPUT) check_unchanged(ctx, n, t, "output");
    for (int i = 0; i < n->count && !(i == 2 && n->op->has_bias); i++)
        if (n->op->saves & SAVES_INPUTS || (n->op->saves & SAVES_INDICES && !is_float(dtype_of(n->in[i]))))
            check_unchanged(ctx, n, n->in[i], i < n->count - n->op->internal_inputs ? "input" : "tensor");
}

/* ---- Results that were changed before they were used ---- */

/* What t is a view of, if that is a leaf or is on the tape; else NULL. */
static const tensor *viewed_by(const tensor *t) {
    const tensor *input = t->node->in[0];
    return input->owner == t->owner && (input->node || input->grad) ? input : NULL;
}

/* Generations wrap around. */
static bool was_made_after(const tensor *t, uint32_t generation) {
    return t->handle.generation - generation - 1 < UINT32_MAX / 2;
}

void tpn_check_not_overwritten(const backward_pass *p, const tensor *t, const tensor *user) {
    uint32_t write = t->owner->first_write;
    if (!write || !needs_gradient(p, t) || (user && !was_made_after(user, write))) return;
    const tensor *result = t;
    while (result->node && viewed_by(result))
        result = viewed_by(result);
    const node *n = result->node;
    if (!n || was_made_after(result, write) || !any_needs_gradient(p, n, 0)) return;
    tpn_check_unchanged_since_recorded(p->ctx, result); /* which has the better advice, where it applies */
    tpn_fail(
        p->ctx, TPN_ERROR_GRADIENT,
        "%s's output %s was modified before it was used, and no gradient follows a write; build the tensor "
        "with tpn_slice_scatter, tpn_where or tpn_concat, or tpn_detach it",
        (n->parent ? n->parent : n)->op->name, name_or(t, name_or(result, SHAPE_TEXT(layout_of(t)))));
}
