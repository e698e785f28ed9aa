/* The tape as an array, and as a table. */
#include "inspect/listing.h"

enum { UNLISTED = -1, WANTED = -2 };

static tensor *tensor_in_place(tpn_context *ctx, const listing *l, uint32_t place) {
    return place < l->persistent_count ? tensor_at(&ctx->persistent, place)
                                       : tensor_at(&ctx->scoped, place - l->persistent_count);
}

/* Inputs come before their op, so one walk down from the root finds them all. Returns how many there are. */
static int mark_wanted(const listing *l, const tensor *root) {
    int count = 0;
    uint32_t last = place_of(l, root);
    for (uint32_t place = 0; place <= last; place++)
        l->entry_at[place] = place == last ? WANTED : UNLISTED;
    for (uint32_t place = last + 1; place-- > 0;) {
        if (l->entry_at[place] != WANTED) continue;
        count++;
        const node *n = shown_node(tensor_in_place(root->handle.ctx, l, place));
        for (int i = 0; n && i < shown_inputs(n).count; i++)
            l->entry_at[place_of(l, n->in[i])] = WANTED;
    }
    return count;
}

static const char *kink_met(const node *n, tensor *t) {
    if (!n->op->kink.find) return NULL;
    side_scope a = tpn_begin_side_scope(t->handle.ctx);
    bool met = any(kinks_of(n, t));
    tpn_end_side_scope(&a);
    return met ? n->op->kink.rule : NULL;
}

static tpn_tape_entry entry_for(const listing *l, tensor *t, int *unnamed) {
    static const char *const kinds[] = {
        [TPN_TAPE_LEAF] = "leaf", [TPN_TAPE_CONSTANT] = "constant", [TPN_TAPE_NUMBER] = "number"};
    tpn_context *ctx = t->handle.ctx;
    const node *n = shown_node(t);
    tpn_tape_entry e = {.name = t->name, .value = t->handle};
    e.kind = n                           ? TPN_TAPE_OP
             : is_tracked(t)             ? TPN_TAPE_LEAF
             : t->view.kind == IMMEDIATE ? TPN_TAPE_NUMBER
                                         : TPN_TAPE_CONSTANT;
    e.op = n ? n->op->name : kinds[e.kind];
    if (t->view.kind != IN_MEMORY) e.value = handle_of(ctx, tpn_convert(ctx, t, dtype_of(t)));
    if (!e.name) {
        short_text name = e.kind == TPN_TAPE_NUMBER ? tpn_values_text(e.value) : (short_text){""};
        if (e.kind != TPN_TAPE_NUMBER) tpn_append(&name, "t%d", (*unnamed)++);
        e.name = tpn_copy_text(ctx, &ctx->scoped, name.text);
    }
    if (!n) return e;
    e.kink = kink_met(n, t);
    e.input_count = shown_inputs(n).count;
    int *in = allocate(ctx, &ctx->scoped.host, (uint64_t)e.input_count * sizeof *in);
    for (int i = 0; in && i < e.input_count; i++)
        in[i] = l->entry_at[place_of(l, n->in[i])];
    e.inputs = in;
    return e;
}

static void add_gradients(tpn_context *ctx, int count, tpn_tape_entry *entries) {
    tpn_tensor *tracked = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof *tracked);
    int found = 0;
    for (int i = 0; tracked && i < count; i++)
        if (tpn_is_tracked(entries[i].value)) tracked[found++] = entries[i].value;
    if (found == 0 || tpn_vjp(entries[count - 1].value, TPN_NONE, found, tracked, tracked)) return;
    for (int i = 0; i < count; i++)
        if (tpn_is_tracked(entries[i].value)) entries[i].gradient = *tracked++;
}

listing tpn_list_tape(tensor *root, bool gradients) {
    tpn_context *ctx = root->handle.ctx;
    const char *call = ctx->call;
    listing l = {.persistent_count = ctx->persistent.count};
    uint32_t last = place_of(&l, root);
    if (!check_not_capturing(ctx, "look at the tape")) return l;
    l.entry_at = allocate(ctx, &ctx->scoped.host, ((uint64_t)last + 1) * sizeof *l.entry_at);
    tpn_tape_entry *entries =
        l.entry_at ? allocate(ctx, &ctx->scoped.host, (uint64_t)mark_wanted(&l, root) * sizeof *entries)
                   : NULL;
    if (!entries) return l;

    const trap_hooks *traps = suspend_traps(ctx);
    int count = 0, unnamed = 0;
    for (uint32_t place = 0; place <= last && !ctx->status; place++) {
        if (l.entry_at[place] != WANTED) continue;
        l.entry_at[place] = count;
        entries[count++] = entry_for(&l, tensor_in_place(ctx, &l, place), &unnamed);
    }
    if (gradients && !ctx->status) add_gradients(ctx, count, entries);
    ctx->traps = traps;
    ctx->call = call;
    tpn_blame(ctx, call);
    if (!ctx->status) l.tape = (tpn_tape){count, entries};
    return l;
}

tpn_tape tpn_tape_of(tpn_tensor root, const tpn_tape_options *options) {
    tensor *t = enter(root, "tape_of");
    return t ? tpn_list_tape(t, options && options->gradients).tape : (tpn_tape){0, NULL};
}

/* ---- Printing ---- */

tensor *tpn_enter_printing(tpn_tensor root, const char *call, const FILE *out) {
    tensor *t = enter(root, call);
    return t && !out ? tpn_fail(root.ctx, TPN_ERROR_ARGUMENT, "the stream is NULL") : t;
}

tpn_status tpn_leave_printing(tpn_context *ctx, FILE *out) {
    if (fflush(out) == EOF || ferror(out)) tpn_fail(ctx, TPN_ERROR_FILE, "the stream cannot be written to");
    return ctx->status;
}

short_text tpn_call_text(const tpn_tape *tape, const tpn_tape_entry *e) {
    short_text p = tpn_name_text(e->op);
    for (int i = 0; i < e->input_count; i++)
        tpn_append(&p, "%s%s%s", i ? " " : "(", tpn_name_text(tape->entries[e->inputs[i]].name).text,
                   i + 1 < e->input_count ? "," : ")");
    return p;
}

/* From left to right. */
typedef enum { NAME, OP, SHAPE, VALUE, GRADIENT, COLUMNS } column;

/* Row -1 is the heading. */
static short_text cell(const tpn_tape *tape, int row, column c) {
    static const char *const headings[] = {
        [NAME] = "name", [OP] = "op", [SHAPE] = "shape", [VALUE] = "value", [GRADIENT] = "gradient"};
    if (row < 0) return tpn_printable(headings[c]);
    const tpn_tape_entry *e = &tape->entries[row];
    if (c == NAME) return tpn_printable(e->name);
    if (c == OP) return tpn_call_text(tape, e);
    if (c == SHAPE) return tpn_printable(tpn_shape_text(tpn_shape_of(e->value)).text);
    return tpn_values_text(c == VALUE ? e->value : e->gradient);
}

static int characters_in(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

/* Widens the columns to fit the row, and prints it if there is a stream. Numbers show only as operands. */
static void lay_out(const tpn_tape *tape, int row, bool gradients, int *widths, FILE *out) {
    if (row >= 0 && tape->entries[row].kind == TPN_TAPE_NUMBER) return;
    column last = gradients && (row < 0 || !is_none(tape->entries[row].gradient)) ? GRADIENT : VALUE;
    for (column c = NAME; c <= last; c++) {
        short_text p = cell(tape, row, c);
        int width = characters_in(p.text);
        if (width > widths[c]) widths[c] = width;
        if (out)
            (void)fprintf(out, "%s%*s%s", p.text, c < last ? widths[c] - width + 2 : 0, "",
                          c < last ? "" : "\n");
    }
}

tpn_status tpn_print_tape(tpn_tensor root, FILE *out, const tpn_tape_options *options) {
    tensor *t = tpn_enter_printing(root, "print_tape", out);
    if (!t) return tpn_error(root.ctx);
    side_scope a = tpn_begin_side_scope(root.ctx);
    bool gradients = options && options->gradients;
    tpn_tape tape = tpn_list_tape(t, gradients).tape;
    int widths[COLUMNS] = {0};
    for (int pass = 0; pass < 2; pass++)
        for (int row = -1; row < tape.count && !root.ctx->status; row++)
            lay_out(&tape, row, gradients, widths, pass ? out : NULL);
    tpn_end_side_scope(&a);
    return tpn_leave_printing(root.ctx, out);
}
