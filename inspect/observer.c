/* An observed backward pass goes by steps, one for each op that the user called: a composite op's parts pass
 * gradients among themselves unseen. */
#include "inspect/observer.h"

#include "inspect/listing.h"
#include "inspect/trap.h"

typedef struct {
    observer hooks; /* first, so that it leads here */
    bool traps;
    FILE *trace; /* or NULL */
    listing listing;

    /* The op that the pass is at, as the user called it. */
    const node *step;
    tensor *out, *g;
    tensor **sent;    /* for the trace: what each input has got from it */
    bool strong_zero; /* has kept one of those finite */
} pass_observer;

/* ---- Tracing ---- */

/* One input's part of the op's gradient text, or the last part if there are fewer, with names for the $
 * signs. */
static void append_formula(short_text *p, const pass_observer *o, int input) {
    const char *c = o->step->op->gradient_text;
    for (int i = 0; i < input && strchr(c, ';'); i++)
        c = strchr(c, ';') + 1;
    for (c += strspn(c, " "); *c && *c != ';'; c++) {
        int which = *c == '$' ? c[1] - '1' : -1;
        bool is_input = which >= 0 && which < 9 && which < shown_inputs(o->step).count;
        const tensor *t = is_input ? o->step->in[which] : *c == '$' && c[1] == 'y' ? o->out : NULL;
        if (t) tpn_append(p, "%s", listed_name(&o->listing, t).text);
        if (!t) tpn_append(p, "%c", *c);
        c += t != NULL;
    }
}

static void print_input(const pass_observer *o, int input) {
    const node *n = o->step;
    const tensor *t = n->in[input];
    short_text how = {""};
    if (n->op->gradient_text) append_formula(&how, o, input);
    for (int i = input + 1; n->op->gradient_text && !n->op->gradient && i < n->count; i++) {
        if (n->in[i] != t) continue; /* a composite op's parts cannot tell the two apart */
        tpn_append(&how, ", plus ");
        append_formula(&how, o, i);
    }
    if (*how.text && n->op->elementwise && count_of(t) != count_of(o->out))
        tpn_append(&how, ", summed to shape %s", SHAPE_TEXT(layout_of(t)));
    (void)fprintf(o->trace, "    %s gets %s%s%s\n", listed_name(&o->listing, t).text,
                  tpn_values_text(o->sent[input]->handle).text, *how.text ? ", which is " : "",
                  tpn_printable(how.text).text);
}

static void print_kink(const pass_observer *o) {
    tpn_tensor mask = kinks_of(o->step, o->out);
    int64_t first = tpn_first_true(mask);
    if (first < 0) return;
    const layout *l = layout_of(look_up(mask));
    short_text where = {""};
    if (l->rank) tpn_append(&where, " at %s", tpn_index_text(l, first).text);
    double others = tpn_item(tpn_sum(mask, TPN_ALL)) - 1;
    if (others > 0) tpn_append(&where, " and %.0f more", others);
    (void)fprintf(o->trace, "    edge rule%s: %s\n", where.text, o->step->op->kink.rule);
}

static void end_step(pass_observer *o) {
    if (!o->trace || !o->step || o->out->handle.ctx->status) return;
    side_scope a = tpn_begin_side_scope(o->out->handle.ctx);
    const tpn_tape *tape = &o->listing.tape;
    const tpn_tape_entry *e = &tape->entries[o->listing.entry_at[place_of(&o->listing, o->out)]];
    (void)fprintf(o->trace, "%s = %s, with g = %s\n", tpn_printable(e->name).text,
                  tpn_call_text(tape, e).text, tpn_values_text(o->g->handle).text);
    for (int i = 0; i < e->input_count; i++)
        if (o->sent[i]) print_input(o, i);
    if (e->kink) print_kink(o);
    if (o->strong_zero)
        (void)fputs("    edge rule: zero is strong, so 0 times NaN or infinity is 0\n", o->trace);
    tpn_end_side_scope(&a);
}

static tpn_tensor not_finite(tpn_tensor x) { return tpn_maximum(tpn_isnan(x), tpn_isinf(x)); }

/* Whether the answer is finite where g is not, or where the op's answer to a g of ones is not. */
static bool met_strong_zero(const request *r, const tensor *answer) {
    const op *producer = r->out->node->op;
    side_scope a = tpn_begin_side_scope(r->ctx);
    request plain = *r;
    void *cache = *r->cache; /* what the op leaves there now is not for the pass */
    plain.cache = &cache;
    plain.g = tpn_filled(r->ctx, &r->ctx->scoped, dtype_of(r->g), layout_of(r->g), 1);
    tpn_tensor spoiled = not_finite(plain.g ? producer->gradient(&plain) : answer->handle);
    if (producer->elementwise) spoiled = tpn_maximum(spoiled, not_finite(r->g->handle));
    bool met = any(tpn_gt(spoiled, not_finite(answer->handle)));
    tpn_end_side_scope(&a);
    return met;
}

/* A copy that the pass will not recycle. Holding t itself would change where the pass adds, and so its
 * bits. */
static tensor *held(tensor *t) {
    if (!t) return NULL;
    t = tpn_convert(t->handle.ctx, t, dtype_of(t));
    if (t) t->references++;
    return t;
}

static void note_sent(pass_observer *o, const request *r, int input, const tensor *answer, tensor *gradient) {
    tensor *earlier = o->sent[input];
    o->sent[input] = held(earlier ? operand(r->ctx, tpn_add(earlier->handle, gradient->handle)) : gradient);
    o->strong_zero = o->strong_zero || (!r->ctx->status && met_strong_zero(r, answer));
}

/* ---- Trapping: the op's answer, its sum over broadcast axes, and its sum with the input's others ---- */

static tensor *called(const char *name, tensor *t) {
    tensor *alias = tpn_new_view(t, layout_of(t), 0);
    if (alias) alias->name = name;
    return alias;
}

static void trap_gradient(const pass_observer *o, const request *r, int input, tensor *answer,
                          tensor *gradient, tensor *sum) {
    tpn_context *ctx = r->ctx;
    side_scope a = tpn_begin_side_scope(ctx);
    inputs own = shown_inputs(o->step);
    tensor **in = allocate(ctx, &ctx->scoped.host, ((uint64_t)own.count + 1) * sizeof(tensor *));
    if (in) {
        memcpy(in, own.at, (size_t)own.count * sizeof(tensor *));
        in[own.count] = called("g", o->g);
    }
    const tensor *t = own.at[input];
    bool elementwise = o->step->op->elementwise && same_shape(layout_of(answer), layout_of(o->out));
    tpn_trap(ctx, &(trap_check){answer, {own.count + 1, in}, elementwise, t, input, NULL});
    if (gradient != answer)
        tpn_trap(ctx, &(trap_check){gradient, INPUTS(called("its term", answer)), false, t, input, NULL});
    if (sum) {
        inputs terms = INPUTS(called("its sum so far", sum), called("one more term", gradient));
        tpn_trap(ctx, &(trap_check){tpn_map(ctx, dtype_of(t), FORMULA_add, dtype_of(t), terms), terms, true,
                                    t, input, NULL});
    }
    tpn_end_side_scope(&a);
    tpn_explain(ctx, "%s", o->step->op->name);
}

/* ---- Steps ---- */

static void begin_step(pass_observer *o, const request *r) {
    end_step(o);
    o->step = shown_node(r->out);
    o->out = r->out;
    o->g = o->trace || o->step != r->out->node ? held(r->g) : r->g;
    o->strong_zero = false;
    size_t size = (size_t)o->step->count * sizeof(tensor *);
    o->sent = o->trace ? allocate(r->ctx, &r->ctx->scoped.host, size) : NULL;
    if (o->sent) memset(o->sent, 0, size);
}

static void on_gradient(observer *self, const request *r, tensor *answer, tensor *gradient, tensor *sum) {
    pass_observer *o = (pass_observer *)self;
    const node *part = r->out->node;
    const tensor *t = r->in[r->input];
    if (o->out != r->out && (!o->step || o->step != part->parent)) begin_step(o, r);
    bool in_composite = o->step != part;
    if (!gradient || r->ctx->status || (in_composite && t->node && t->node->parent == o->step)) return;
    int input = in_composite ? 0 : r->input;
    while (input + 1 < o->step->count && o->step->in[input] != t)
        input++;
    if (o->traps && r->ctx->trap_singular && !part->in_gradient) tpn_trap_singular(o->step, o->out, input);
    if (o->traps && !r->ctx->status) trap_gradient(o, r, input, answer, gradient, sum);
    if (o->trace && !r->ctx->status) note_sent(o, r, input, answer, gradient);
}

static void on_end(observer *self) { end_step((pass_observer *)self); }

observer *tpn_new_trapping_observer(tpn_context *ctx) {
    pass_observer *o = allocate(ctx, &ctx->scoped.host, sizeof *o);
    if (!o) return NULL;
    *o = (pass_observer){{on_gradient, on_end}, .traps = true};
    return &o->hooks;
}

tpn_status tpn_trace_backward(tpn_tensor loss, FILE *out) {
    tensor *t = tpn_enter_printing(loss, "trace_backward", out);
    if (!t) return tpn_error(loss.ctx);
    region_mark mark = region_position(&loss.ctx->scoped);
    pass_observer o = {
        {on_gradient, on_end}, loss.ctx->traps != NULL, out, .listing = tpn_list_tape(t, false)};
    tpn_observed_backward("trace_backward", loss, &o.hooks);
    tpn_rewind(loss.ctx, &loss.ctx->scoped, mark);
    loss.ctx->call = "trace_backward";
    return tpn_leave_printing(loss.ctx, out);
}
