/* The tape as a Graphviz graph. */
#include "inspect/listing.h"

typedef struct {
    const char *fill, *border;
} colours;

static const colours PLAIN = {"#ffffff", "#57606a"}, CONSTANT = {"#f0f1f3", "#afb8c1"},
                     LEAF = {"#d8ebff", "#0969da"}, KINK = {"#fff6b8", "#b08800"},
                     INFINITE = {"#ffd9b0", "#d4690f"}, NOT_NUMBER = {"#ffcfcf", "#cf222e"};

/* One line of a label. Graphviz gives meaning to backslashes and to HTML's entities. */
static void put_line(FILE *out, const char *lead, const char *text) {
    short_text p = tpn_printable(text);
    (void)fputs(lead, out);
    for (const char *c = p.text; *c; c++) {
        if (*c == '"' || *c == '\\') (void)fputc('\\', out);
        (void)fputc(*c, out);
        if (*c == '&') (void)fputs("amp;", out);
    }
}

static bool holds(const tpn_tape_entry *e, tpn_tensor (*test)(tpn_tensor x)) {
    side_scope a = tpn_begin_side_scope(e->value.ctx);
    bool found = any(test(e->value)) || (!is_none(e->gradient) && any(test(e->gradient)));
    tpn_end_side_scope(&a);
    return found;
}

static colours colours_of(const tpn_tape_entry *e) {
    if (holds(e, tpn_isnan)) return NOT_NUMBER;
    if (holds(e, tpn_isinf)) return INFINITE;
    if (e->kink) return KINK;
    return e->kind == TPN_TAPE_LEAF ? LEAF : e->kind == TPN_TAPE_OP ? PLAIN : CONSTANT;
}

/* A leaf has square corners and a thick blue border, whatever it holds. */
static void put_entry(FILE *out, const tpn_tape *tape, int index) {
    const tpn_tape_entry *e = &tape->entries[index];
    bool leaf = e->kind == TPN_TAPE_LEAF;
    colours c = colours_of(e);
    (void)fprintf(out, "  n%d [fillcolor=\"%s\", color=\"%s\", %s", index, c.fill,
                  leaf ? LEAF.border : c.border, leaf ? "style=filled, penwidth=2, " : "");
    put_line(out, "label=\"", e->name);
    if (e->kind == TPN_TAPE_OP) put_line(out, " = ", tpn_call_text(tape, e).text);
    tpn_shape shape = tpn_shape_of(e->value);
    if (shape.rank > 0) put_line(out, "\\lshape ", tpn_shape_text(shape).text);
    put_line(out, "\\lvalue ", tpn_values_text(e->value).text);
    if (!is_none(e->gradient)) put_line(out, "\\lgradient ", tpn_values_text(e->gradient).text);
    if (e->kink) put_line(out, "\\l", e->kink);
    (void)fputs("\\l\"];\n", out);
    for (int i = 0; i < e->input_count; i++)
        if (tape->entries[e->inputs[i]].kind != TPN_TAPE_NUMBER)
            (void)fprintf(out, "  n%d -> n%d;\n", e->inputs[i], index);
}

static void put_graph(tpn_context *ctx, FILE *out, const tpn_tape *tape, const char *reason) {
    (void)fputs("digraph tape {\n"
                "  graph [fontname=Helvetica, fontsize=11, ranksep=0.3];\n"
                "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", "
                "margin=\"0.15,0.08\"];\n"
                "  edge [color=\"#57606a\", arrowsize=0.7];\n",
                out);
    if (*reason) {
        put_line(out, "  label=\"No gradients: ", reason);
        (void)fputs("\";\n", out);
    }
    for (int i = 0; i < tape->count && !ctx->status; i++)
        if (tape->entries[i].kind != TPN_TAPE_NUMBER) put_entry(out, tape, i);
    (void)fputs("}\n", out);
}

tpn_status tpn_write_dot(tpn_tensor root, FILE *out) {
    tensor *t = tpn_enter_printing(root, "write_dot", out);
    if (!t) return tpn_error(root.ctx);
    tpn_context *ctx = root.ctx;
    side_scope a = tpn_begin_side_scope(ctx);
    bool sound = tpn_sync(ctx) == TPN_OK; /* so that clearing an error below cannot lose a fault */
    tpn_tape tape = tpn_list_tape(t, true).tape;
    short_text reason = {""};
    if (sound && ctx->status && ctx->status != TPN_ERROR_DEVICE) {
        tpn_append(&reason, "%s", strstr(ctx->message, ": ") + 2);
        tpn_clear_error(ctx);
        tape = tpn_list_tape(t, false).tape;
    }
    if (!ctx->status) put_graph(ctx, out, &tape, reason.text);
    tpn_end_side_scope(&a);
    return tpn_leave_printing(ctx, out);
}
