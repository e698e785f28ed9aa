#include "inspect/trap.h"

#include "inspect/describe.h"
#include "inspect/observer.h"

typedef tpn_tensor test(tpn_tensor x);

/* The first element that passes the test with no input to thank for it, or -1. */
static int64_t first_made(const trap_check *c, test *is_bad) {
    tpn_tensor made = is_bad(c->result->handle);
    if (!any(made)) return -1;
    for (int i = 0; i < c->in.count; i++) {
        if (!c->in.at[i]) continue;
        tpn_tensor held = is_bad(c->in.at[i]->handle);
        if (!c->elementwise && any(held)) return -1;
        if (c->elementwise) made = tpn_gt(made, held);
    }
    return tpn_first_true(made);
}

static short_text name_of(const tensor *t, int input) {
    if (t->name) return tpn_name_text(t->name);
    short_text p = {""};
    if (t->node) tpn_append(&p, "%s(..)", tpn_name_text(shown_node(t)->op->name).text);
    if (!t->node) tpn_append(&p, "input %d", input + 1);
    return p;
}

/* The input's element behind the result's; where there is no one such, the largest in size. */
static void append_input(short_text *p, const trap_check *c, int input, int64_t index) {
    tensor *t = c->in.at[input];
    const layout *space = c->elementwise ? layout_of(c->result) : layout_of(t);
    tpn_append(p, "%s%s", *p->text ? ", " : "", name_of(t, input).text);
    if (count_of(t) == 0) return;
    if (!c->elementwise) {
        tpn_tensor size = tpn_abs(tpn_cast(t->handle, TPN_F64));
        index = greatest_i64(tpn_first_true(tpn_eq(size, tpn_max(size, TPN_ALL))), 0);
        tpn_append(p, "%s", tpn_index_text(space, index).text);
    }
    tpn_append(p, " = %s", tpn_element_text(t, space, index).text);
}

static void report(tpn_context *ctx, const trap_check *c, int64_t index, const char *advice) {
    const layout *l = layout_of(c->result);
    short_text what = tpn_element_text(c->result, l, index), from = {""};
    if (l->rank) tpn_append(&what, " at %s", tpn_index_text(l, index).text);
    if (c->gradient_of) tpn_append(&what, " in the gradient of %s,", name_of(c->gradient_of, c->input).text);
    for (int i = 0; i < c->in.count && !ctx->status; i++) {
        if (!c->in.at[i]) continue;
        append_input(&from, c, i, index);
        if (count_of(c->in.at[i]) == 0) advice = "an input is empty, so check its shape";
    }
    tpn_fail(ctx, TPN_ERROR_TRAP, "%s from %s; %s", what.text, from.text, c->advice ? c->advice : advice);
}

static bool check_has_values(tpn_context *ctx) {
    return !ctx->capture ||
           tpn_fail(ctx, TPN_ERROR_RECORDING,
                    "a step that is being recorded has no values to trap; call the step itself, or turn off "
                    "trap_nan, trap_inf and trap_singular");
}

void tpn_trap(tpn_context *ctx, const trap_check *c) {
    if (ctx->status || !(ctx->trap_nan || ctx->trap_inf) || !is_float(dtype_of(c->result)) ||
        !check_has_values(ctx))
        return;
    side_scope a = tpn_begin_side_scope(ctx);
    int64_t index = ctx->trap_nan ? first_made(c, tpn_isnan) : -1;
    if (index >= 0) report(ctx, c, index, "guard the op's input, as with tpn_clamp");
    index = ctx->trap_inf ? first_made(c, tpn_isinf) : -1;
    if (index >= 0) report(ctx, c, index, "guard the op's input, as with tpn_clamp, or use a wider dtype");
    tpn_end_side_scope(&a);
}

/* The gradient that arrives does not matter: in sqrt(x)^2 it is 0, just where the answer goes wrong. */
void tpn_trap_singular(const node *n, tensor *out, int input) {
    tpn_context *ctx = out->handle.ctx;
    const singularity *s = n->op->singularity;
    if (!s || !check_has_values(ctx)) return;
    side_scope a = tpn_begin_side_scope(ctx);
    tpn_tensor mask = s->find(&(request){ctx, input, n->in, out, .args = n->args});
    int64_t index = tpn_first_true(mask);
    if (index >= 0) {
        const layout *l = layout_of(look_up(mask));
        tpn_fail(ctx, TPN_ERROR_TRAP, "%s: no derivative for %s%s%s, %s; %s", n->op->name,
                 name_of(n->in[input], input).text, l->rank ? " at " : "", tpn_index_text(l, index).text,
                 s->point, s->remedy);
    }
    tpn_end_side_scope(&a);
}

static void trap_op(tpn_context *ctx, const op *o, tensor *out, inputs in) {
    if (ctx->status || out->owner == in.at[0]->owner) return; /* a view makes nothing */
    ctx->call = o->name;
    in.count -= o->internal_inputs;
    tpn_trap(ctx, &(trap_check){.result = out, .in = in, .elementwise = o->elementwise});
}

const trap_hooks *tpn_trap_hooks(void) {
    static const trap_hooks hooks = {tpn_trap, trap_op, tpn_new_trapping_observer};
    return &hooks;
}
