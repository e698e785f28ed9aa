/* A watched backward pass goes by steps, one for each op that the user called: a composite op's parts pass
 * gradients among themselves unseen. */
#include "inspect/watch.h"

/* ---- Tracing ---- */

/* One input's part of the op's words, or the last part if there are fewer, with names for the $ signs. */
static void append_formula(phrase *p, const watcher *w, int input) {
    const char *c = w->step->op->words;
    for (int i = 0; i < input && strchr(c, ';'); i++)
        c = strchr(c, ';') + 1;
    for (c += strspn(c, " "); *c && *c != ';'; c++) {
        int which = *c == '$' ? c[1] - '1' : -1;
        bool is_input = which >= 0 && which < 9 && which < shown_inputs(w->step).count;
        const tensor *t = is_input ? w->step->in[which] : *c == '$' && c[1] == 'y' ? w->out : NULL;
        if (t) tpn_append(p, "%s", listed_name(&w->listing, t).text);
        if (!t) tpn_append(p, "%c", *c);
        c += t != NULL;
    }
}

static void print_input(const watcher *w, int input) {
    const node *n = w->step;
    const tensor *t = n->in[input];
    phrase how = {""};
    if (n->op->words) append_formula(&how, w, input);
    for (int i = input + 1; n->op->words && !n->op->gradient && i < n->count; i++) {
        if (n->in[i] != t) continue; /* a composite op's parts cannot tell the two apart */
        tpn_append(&how, ", plus ");
        append_formula(&how, w, i);
    }
    if (*how.text && n->op->by_element && count_of(t) != count_of(w->out))
        tpn_append(&how, ", summed to shape %s", SHAPE_TEXT(layout_of(t)));
    (void)fprintf(w->trace, "    %s gets %s%s%s\n", listed_name(&w->listing, t).text,
                  tpn_values_phrase(w->sent[input]->handle).text, *how.text ? ", which is " : "",
                  tpn_printable(how.text).text);
}

static void print_kink(const watcher *w) {
    tpn_tensor mask = kinks_of(w->step, w->out);
    int64_t first = tpn_first_true(mask);
    if (first < 0) return;
    const layout *l = layout_of(look_up(mask));
    phrase where = {""};
    if (l->rank) tpn_append(&where, " at %s", tpn_index_phrase(l, first).text);
    double others = tpn_item(tpn_sum(mask, TPN_ALL)) - 1;
    if (others > 0) tpn_append(&where, " and %.0f more", others);
    (void)fprintf(w->trace, "    edge rule%s: %s\n", where.text, w->step->op->kink.rule);
}

void tpn_end_step(watcher *w) {
    if (!w->trace || !w->step || w->out->handle.ctx->status) return;
    aside a = tpn_begin_aside(w->out->handle.ctx);
    const tpn_tape *tape = &w->listing.tape;
    const tpn_tape_entry *e = &tape->entries[w->listing.entry_at[place_of(&w->listing, w->out)]];
    (void)fprintf(w->trace, "%s = %s, with g = %s\n", tpn_printable(e->name).text,
                  tpn_call_phrase(tape, e).text, tpn_values_phrase(w->g->handle).text);
    for (int i = 0; i < e->input_count; i++)
        if (w->sent[i]) print_input(w, i);
    if (e->kink) print_kink(w);
    if (w->strong_zero)
        (void)fputs("    edge rule: zero is strong, so 0 times NaN or infinity is 0\n", w->trace);
    tpn_end_aside(&a);
}

static tpn_tensor not_finite(tpn_tensor x) { return tpn_maximum(tpn_isnan(x), tpn_isinf(x)); }

/* Whether the answer is finite where g is not, or where the op's answer to a g of ones is not. */
static bool met_strong_zero(const request *r, const tensor *answer) {
    const op *o = r->out->node->op;
    aside a = tpn_begin_aside(r->ctx);
    request plain = *r;
    plain.g = tpn_filled(r->ctx, &r->ctx->scoped, dtype_of(r->g), layout_of(r->g), 1);
    tpn_tensor spoiled = not_finite(plain.g ? o->gradient(&plain) : answer->handle);
    if (o->by_element) spoiled = tpn_maximum(spoiled, not_finite(r->g->handle));
    bool met = any(tpn_gt(spoiled, not_finite(answer->handle)));
    tpn_end_aside(&a);
    return met;
}

/* The pass recycles and overwrites a gradient unless something holds it. */
static tensor *held(tensor *t) {
    if (t) t->owner->holders++;
    return t;
}

static void note_sent(watcher *w, const request *r, int input, const tensor *answer, tensor *gradient) {
    tensor *earlier = w->sent[input];
    w->sent[input] = held(earlier ? operand(r->ctx, tpn_add(earlier->handle, gradient->handle)) : gradient);
    w->strong_zero = w->strong_zero || (!r->ctx->status && met_strong_zero(r, answer));
}

tpn_status tpn_trace_backward(tpn_tensor loss, FILE *out) {
    tensor *t = tpn_enter_printing(loss, "trace_backward", out);
    if (!t) return tpn_error(loss.ctx);
    region_mark mark = region_position(&loss.ctx->scoped);
    tpn_watched_backward("trace_backward", loss,
                         &(watcher){.trace = out, .listing = tpn_list_tape(t, false)});
    tpn_rewind(loss.ctx, &loss.ctx->scoped, mark);
    loss.ctx->call = "trace_backward";
    return tpn_leave_printing(loss.ctx, out);
}

/* ---- Trapping: the op's answer, its sum over broadcast axes, and its sum with the input's others ---- */

static tensor *called(const char *name, tensor *t) {
    tensor *alias = tpn_new_view(t, layout_of(t), 0);
    if (alias) alias->name = name;
    return alias;
}

static void trap_gradient(const watcher *w, const request *r, int input, tensor *answer, tensor *gradient,
                          tensor *sum) {
    tpn_context *ctx = r->ctx;
    aside a = tpn_begin_aside(ctx);
    inputs own = shown_inputs(w->step);
    tensor **in = take(ctx, &ctx->scoped.host, ((uint64_t)own.count + 1) * sizeof(tensor *));
    if (in) {
        memcpy(in, own.at, (size_t)own.count * sizeof(tensor *));
        in[own.count] = called("g", w->g);
    }
    const tensor *t = own.at[input];
    bool by_element = w->step->op->by_element && same_shape(layout_of(answer), layout_of(w->out));
    tpn_trap(ctx, w->traps, &(suspect){answer, {own.count + 1, in}, by_element, t, input, NULL});
    if (gradient != answer)
        tpn_trap(ctx, w->traps,
                 &(suspect){gradient, INPUTS(called("its term", answer)), false, t, input, NULL});
    if (sum) {
        inputs terms = INPUTS(called("its sum so far", sum), called("one more term", gradient));
        tpn_trap(ctx, w->traps,
                 &(suspect){tpn_map(ctx, dtype_of(t), FORMULA_add, dtype_of(t), terms), terms, true, t, input,
                            NULL});
    }
    tpn_end_aside(&a);
    tpn_explain(ctx, "%s", w->step->op->name);
}

/* ---- Steps ---- */

static void begin_step(watcher *w, const request *r) {
    tpn_end_step(w);
    w->step = shown_node(r->out);
    w->out = r->out;
    w->g = w->trace || w->step != r->out->node ? held(r->g) : r->g;
    w->strong_zero = false;
    size_t size = (size_t)w->step->count * sizeof(tensor *);
    w->sent = w->trace ? take(r->ctx, &r->ctx->scoped.host, size) : NULL;
    if (w->sent) memset(w->sent, 0, size);
}

void tpn_watch(watcher *w, const request *r, tensor *answer, tensor *gradient, tensor *sum) {
    const node *part = r->out->node;
    const tensor *t = r->in[r->input];
    if (w->out != r->out && (!w->step || w->step != part->whole)) begin_step(w, r);
    bool in_composite = w->step != part;
    if (!gradient || r->ctx->status || (in_composite && t->node && t->node->whole == w->step)) return;
    int input = in_composite ? 0 : r->input;
    while (input + 1 < w->step->count && w->step->in[input] != t)
        input++;
    if (w->traps.nan || w->traps.inf) trap_gradient(w, r, input, answer, gradient, sum);
    if (w->trace && !r->ctx->status) note_sent(w, r, input, answer, gradient);
}
