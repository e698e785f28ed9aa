/* The steps of a backward pass, as text and as an array. */
#include "inspect/edge_rules.h"
#include "inspect/listing.h"
#include "inspect/observer.h"

enum { MOST_RULES = EDGE_RULES + 2 };

/* The edge rules that decided the step, with its kink's first. Returns how many there are. */
static int find_rules(const pass_observer *o, const tpn_tape *tape, const tpn_tape_entry *e,
                      const char **rules) {
    int count = 0;
    if (e->kink) rules[count++] = e->kink;
    if (!o->step->op->is_custom) count += tpn_edge_rules_at(tape, e, rules + count);
    if (o->strong_zero) rules[count++] = "zero is strong, so 0 times NaN or infinity is 0";
    return count;
}

/* ---- Formulas ---- */

/* One input's part of the op's gradient text, or the last part if there are fewer, with names for the $
 * signs. */
static void append_formula(short_text *p, const listing *l, const tensor *out, int input) {
    const node *n = shown_node(out);
    const char *c = n->op->gradient_text;
    for (int i = 0; i < input && strchr(c, ';'); i++)
        c = strchr(c, ';') + 1;
    for (c += strspn(c, " "); *c && *c != ';'; c++) {
        int which = *c == '$' ? c[1] - '1' : -1;
        bool is_input = which >= 0 && which < 9 && which < shown_inputs(n).count;
        const tensor *t = is_input ? n->in[which] : *c == '$' && c[1] == 'y' ? out : NULL;
        if (t) tpn_append(p, "%s", listed_name(l, t).text);
        if (!t) tpn_append(p, "%c", *c);
        c += t != NULL;
    }
}

/* What an input gets from the op that made `out`. It is empty if the op does not say. */
static short_text formula_for_input(const listing *l, const tensor *out, int input) {
    const node *n = shown_node(out);
    const tensor *t = n->in[input];
    short_text how = {""};
    if (!n->op->gradient_text) return how;
    append_formula(&how, l, out, input);
    for (int i = input + 1; !n->op->gradient && i < n->count; i++) {
        if (n->in[i] != t) continue; /* a composite op's parts cannot tell the two apart */
        tpn_append(&how, ", plus ");
        append_formula(&how, l, out, i);
    }
    if (*how.text && n->op->elementwise && count_of(t) != count_of(out))
        tpn_append(&how, ", summed to shape %s", SHAPE_TEXT(layout_of(t)));
    return tpn_printable(how.text);
}

/* ---- As text ---- */

typedef struct {
    pass_observer pass; /* first, so that it leads here */
    listing listing;
    FILE *out;
} step_printer;

static void print_kink(const pass_observer *o, FILE *out) {
    tpn_tensor mask = kinks_of(o->step, o->out);
    int64_t first = tpn_first_true(mask);
    if (first < 0) return;
    const layout *l = layout_of(look_up(mask));
    short_text where = {""};
    if (l->rank) tpn_append(&where, " at %s", tpn_index_text(l, first).text);
    double others = tpn_item(tpn_sum(mask, TPN_ALL)) - 1;
    if (others > 0) tpn_append(&where, " and %.0f more", others);
    (void)fprintf(out, "    edge rule%s: %s\n", where.text, o->step->op->kink.rule);
}

static void print_step(pass_observer *o) {
    const step_printer *p = (const step_printer *)o;
    const listing *l = &p->listing;
    const tpn_tape_entry *e = &l->tape.entries[l->entry_at[place_of(l, o->out)]];
    (void)fprintf(p->out, "%s = %s, with g = %s\n", tpn_printable(e->name).text,
                  tpn_call_text(&l->tape, e).text, tpn_values_text(o->g->handle).text);
    for (int i = 0; i < e->input_count; i++) {
        if (!o->sent[i]) continue;
        short_text how = formula_for_input(l, o->out, i);
        (void)fprintf(p->out, "    %s gets %s%s%s\n", listed_name(l, o->step->in[i]).text,
                      tpn_values_text(o->sent[i]->handle).text, *how.text ? ", which is " : "", how.text);
    }
    if (e->kink) print_kink(o, p->out);
    const char *rules[MOST_RULES];
    for (int i = e->kink != NULL, count = find_rules(o, &l->tape, e, rules); i < count; i++)
        (void)fprintf(p->out, "    edge rule: %s\n", rules[i]);
}

tpn_status tpn_trace_backward(tpn_tensor loss, FILE *out) {
    tensor *t = tpn_enter_printing(loss, "trace_backward", out);
    if (!t) return tpn_error(loss.ctx);
    region_mark mark = region_position(&loss.ctx->scoped);
    step_printer p = {tpn_pass_observer(loss.ctx->traps != NULL, print_step), tpn_list_tape(t, false), out};
    tpn_observed_backward("trace_backward", loss, &p.pass.hooks);
    tpn_rewind(loss.ctx, &loss.ctx->scoped, mark);
    loss.ctx->call = "trace_backward";
    return tpn_leave_printing(loss.ctx, out);
}

/* ---- As an array ---- */

/* A pass frees all that it makes, so the memory for each op's step is made before it. */
typedef struct {
    tpn_tensor g;
    tpn_trace_term *terms;
    const char *rules[MOST_RULES];
} reserved_step;

typedef struct {
    pass_observer pass; /* first, so that it leads here */
    listing listing;
    reserved_step *reserved; /* by entry */
    tpn_trace_step *steps;
    int count;
} step_keeper;

static tpn_tensor memory_for_gradient(const tensor *t) {
    tpn_context *ctx = t->handle.ctx;
    if (!is_tracked(t)) return TPN_NONE;
    return handle_of(ctx, tpn_filled(ctx, &ctx->scoped, dtype_of(t), layout_of(t), 0));
}

static reserved_step reserve_step(const listing *l, const tpn_tape_entry *e) {
    tpn_context *ctx = e->value.ctx;
    const tensor *out = look_up(e->value);
    tpn_trace_term *terms = allocate(ctx, &ctx->scoped.host, (uint64_t)e->input_count * sizeof *terms);
    for (int i = 0; terms && i < e->input_count; i++) {
        terms[i].gradient = memory_for_gradient(shown_node(out)->in[i]);
        terms[i].formula = tpn_copy_text(ctx, &ctx->scoped, formula_for_input(l, out, i).text);
    }
    return (reserved_step){memory_for_gradient(out), terms, {NULL}};
}

static void keep_step(pass_observer *o) {
    step_keeper *k = (step_keeper *)o;
    int entry = k->listing.entry_at[place_of(&k->listing, o->out)];
    reserved_step r = k->reserved[entry];
    tpn_copy(r.g, tpn_cast(o->g->handle, dtype_of(o->out)));
    for (int i = 0; i < k->listing.tape.entries[entry].input_count; i++) {
        if (o->sent[i]) tpn_copy(r.terms[i].gradient, o->sent[i]->handle);
        if (!o->sent[i]) r.terms[i].gradient = TPN_NONE;
    }
    const char **rules = k->reserved[entry].rules;
    int rule_count = find_rules(o, &k->listing.tape, &k->listing.tape.entries[entry], rules);
    k->steps[k->count++] = (tpn_trace_step){entry, r.g, r.terms, rule_count, rules};
}

tpn_trace tpn_backward_steps(tpn_tensor loss) {
    static const tpn_trace none;
    tensor *t = enter(loss, "backward_steps");
    if (!t) return none;
    tpn_context *ctx = loss.ctx;
    step_keeper k = {tpn_pass_observer(ctx->traps != NULL, keep_step), .listing = tpn_list_tape(t, false)};
    tpn_tape tape = k.listing.tape;
    k.reserved = allocate(ctx, &ctx->scoped.host, (uint64_t)tape.count * sizeof *k.reserved);
    k.steps = allocate(ctx, &ctx->scoped.host, (uint64_t)tape.count * sizeof *k.steps);
    for (int i = 0; i < tape.count && !ctx->status; i++)
        if (tape.entries[i].kind == TPN_TAPE_OP) k.reserved[i] = reserve_step(&k.listing, &tape.entries[i]);
    if (tpn_observed_backward("backward_steps", loss, &k.pass.hooks)) return none;
    return (tpn_trace){tape, k.count, k.steps};
}
