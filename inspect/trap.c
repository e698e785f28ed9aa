/* Traps: a result that holds a NaN or an infinity, where its inputs held none, is an error. */
#include "inspect/describe.h"

typedef tpn_tensor test(tpn_tensor x);

/* The first element that passes the test with no input to thank for it, or -1. */
static int64_t first_made(const suspect *s, test *is_bad) {
    tpn_tensor made = is_bad(s->result->handle);
    if (!any(made)) return -1;
    for (int i = 0; i < s->in.count; i++) {
        if (!s->in.at[i]) continue;
        tpn_tensor held = is_bad(s->in.at[i]->handle);
        if (!s->by_element && any(held)) return -1;
        if (s->by_element) made = tpn_gt(made, held);
    }
    return tpn_first_true(made);
}

static phrase name_of(const tensor *t, int input) {
    if (t->name) return tpn_name_phrase(t->name);
    phrase p = {""};
    if (t->node) tpn_append(&p, "%s(..)", tpn_name_phrase(shown_node(t)->op->name).text);
    if (!t->node) tpn_append(&p, "input %d", input + 1);
    return p;
}

/* The input's element behind the result's; where there is no one such, the largest in size. */
static void append_input(phrase *p, const suspect *s, int input, int64_t index) {
    tensor *t = s->in.at[input];
    const layout *space = s->by_element ? layout_of(s->result) : layout_of(t);
    tpn_append(p, "%s%s", *p->text ? ", " : "", name_of(t, input).text);
    if (count_of(t) == 0) return;
    if (!s->by_element) {
        tpn_tensor size = tpn_abs(tpn_cast(t->handle, TPN_F64));
        index = greatest_i64(tpn_first_true(tpn_eq(size, tpn_max(size, TPN_ALL))), 0);
        tpn_append(p, "%s", tpn_index_phrase(space, index).text);
    }
    tpn_append(p, " = %s", tpn_element_phrase(t, space, index).text);
}

static void report(tpn_context *ctx, const suspect *s, int64_t index, const char *advice) {
    const layout *l = layout_of(s->result);
    phrase what = tpn_element_phrase(s->result, l, index), from = {""};
    if (l->rank) tpn_append(&what, " at %s", tpn_index_phrase(l, index).text);
    if (s->gradient_of) tpn_append(&what, " in the gradient of %s,", name_of(s->gradient_of, s->input).text);
    for (int i = 0; i < s->in.count && !ctx->status; i++) {
        if (!s->in.at[i]) continue;
        append_input(&from, s, i, index);
        if (count_of(s->in.at[i]) == 0) advice = "an input is empty, so check its shape";
    }
    tpn_fail(ctx, TPN_ERROR_TRAP, "%s from %s; %s", what.text, from.text, s->advice ? s->advice : advice);
}

void tpn_trap(tpn_context *ctx, traps on, const suspect *s) {
    if (ctx->status || !is_float(dtype_of(s->result))) return;
    if (ctx->draft) {
        tpn_fail(ctx, TPN_ERROR_RECORDING,
                 "a step that is being recorded has no values to trap; call the step itself, or turn off "
                 "trap_nan and trap_inf");
        return;
    }
    aside a = tpn_begin_aside(ctx);
    int64_t index = on.nan ? first_made(s, tpn_isnan) : -1;
    if (index >= 0) report(ctx, s, index, "guard the op's input, as with tpn_clamp");
    index = on.inf ? first_made(s, tpn_isinf) : -1;
    if (index >= 0) report(ctx, s, index, "guard the op's input, as with tpn_clamp, or use a wider dtype");
    tpn_end_aside(&a);
}

void tpn_trap_result(tpn_context *ctx, const op *o, tensor *out, inputs in) {
    if (ctx->status || out->owner == in.at[0]->owner) return; /* a view makes nothing */
    ctx->call = o->name;
    in.count -= o->hidden;
    tpn_trap(ctx, (traps){ctx->trap_nan, ctx->trap_inf},
             &(suspect){.result = out, .in = in, .by_element = o->by_element});
}
