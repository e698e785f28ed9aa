/* A program as calls of the library, in C. */
#include "reports.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Whether C or the headers may have a use for the name: all macros in capitals count, and so does a name that
 * one of these could become. */
static bool is_reserved(const char *name) {
    static const char words[] =
        " asm auto bool break case char const continue ctx default do double else enum errno extern false "
        "float"
        " for fputs goto if inline int int32_t int64_t linux long math_errhandling puts register restrict "
        "return"
        " short signed sizeof static stderr stdin stdout struct switch true typedef typeof uint8_t union unix"
        " unsigned void volatile while ";
    char word[MAX_NAME + 3];
    snprintf(word, sizeof word, " %s ", name);
    bool is_like_macro =
        !islower((unsigned char)name[0]) && (isupper((unsigned char)name[1]) || name[1] == '_');
    return strstr(words, word) || is_like_macro || !strncmp(name, "tpn_", 4) || name[strlen(name) - 1] == '_';
}

static void put_name(FILE *out, const node *n) { fprintf(out, is_reserved(n->name) ? "%s_" : "%s", n->name); }

/* With the fewest digits, from 15 up, that give it back. */
static void put_number(FILE *out, double value) {
    char digits[32] = "";
    for (int count = 15; count <= 17 && (!*digits || strtod(digits, NULL) != value); count++)
        snprintf(digits, sizeof digits, "%.*g", count, value);
    if (isfinite(value))
        fputs(strcmp(digits, "-0") ? digits : "-0.0", out);
    else
        fputs(isnan(value) ? "NAN" : value > 0 ? "INFINITY" : "-INFINITY", out);
}

static void put_numbers(FILE *out, const char *before, const node *n, const char *after) {
    for (int i = 0; i < n->count; i++) {
        fputs(i ? ", " : before, out);
        put_number(out, n->numbers[i].value);
    }
    fputs(after, out);
}

static void put_literal(FILE *out, const node *n) {
    bool whole = n->kind == NODE_INDICES;
    if (n->shape.rank == 0) {
        put_numbers(out, whole ? "tpn_scalar(ctx, TPN_I64, " : "tpn_scalar(ctx, TPN_F64, ", n, ")");
        return;
    }
    for (int axis = 0; axis < n->shape.rank; axis++)
        fprintf(out, "%s%lld", axis ? ", " : "TPN_FROM(ctx, TPN_SHAPE(", (long long)n->shape.dim[axis]);
    put_numbers(out, whole ? "), (int64_t[]){" : "), (double[]){", n, "})");
}

/* NOLINTBEGIN(misc-no-recursion): MAX_TENSORS bounds the depth */
static void put_value(FILE *out, const node *n);

static void put_tensor(FILE *out, const node *n) { (*n->name ? put_name : put_value)(out, n); }

static void put_argument(FILE *out, parameter_kind kind, const node *n) {
    switch (kind) {
    case TAKES_TENSOR:
    case TAKES_INDICES: put_tensor(out, n); return;
    case TAKES_PARTS:
        fprintf(out, "%d, (tpn_tensor[]){", n->count);
        for (int i = 0; i < n->count; i++) {
            put_tensor(out, n->operands[i]);
            fputs(i + 1 < n->count ? ", " : "}", out);
        }
        return;
    case TAKES_AXES: put_numbers(out, "TPN_AXES(", n, n->kind == NODE_ALL ? "TPN_ALL" : ")"); return;
    case TAKES_SHAPE: put_numbers(out, "TPN_SHAPE(", n, ")"); return;
    case TAKES_BOOL: fputs(n->numbers[0].value != 0 ? "true" : "false", out); return;
    case TAKES_DOUBLE:
    case TAKES_INT:
    case TAKES_LONG: put_number(out, n->numbers[0].value); return;
    }
}

static void put_value(FILE *out, const node *n) {
    if (n->kind != NODE_CALL) {
        put_literal(out, n);
        return;
    }
    fprintf(out, "tpn_%s", n->op->name);
    for (int i = 0; i < n->count; i++) {
        fputs(i ? ", " : "(", out);
        put_argument(out, (parameter_kind)n->op->kinds[i], n->operands[i]);
    }
    fputs(n->op->type == TYPE_cast ? ", TPN_F64)" : returns_indexed(n->op) ? ").values" : ")", out);
}
/* NOLINTEND(misc-no-recursion) */

static void put_statement(FILE *out, const char *before, const node *n, const char *after) {
    fprintf(out, "    %s", before);
    put_name(out, n);
    fputs(after, out);
}

void write_c_source(FILE *out, const evaluation *e) {
    const program *p = e->program;
    fputs("/* cc program.c $(pkg-config --cflags --libs tapeline) */\n"
          "#include <math.h>\n"
          "#include <tapeline.h>\n\n"
          "int main(void) {\n"
          "    tpn_context *ctx = tpn_open(NULL);\n\n",
          out);
    for (const node *n = p->nodes; n < p->nodes + p->node_count; n++) {
        if (!*n->name) continue;
        put_statement(out, "tpn_tensor ", n, n->kind == NODE_INPUT ? " = tpn_variable(" : " = ");
        put_value(out, n);
        fputs(n->kind == NODE_INPUT ? ");\n" : ";\n", out);
    }
    bool is_summed = !is_same_tensor(e->loss, value_of(e, p->output));
    if (tpn_is_tracked(e->loss))
        put_statement(out, is_summed ? "tpn_backward(tpn_sum(" : "tpn_backward(", p->output,
                      is_summed ? ", TPN_ALL));\n" : ");\n");

    fprintf(out, "\n    puts(\"%s:\");\n", p->output->name);
    put_statement(out, "tpn_print(", p->output, ", stdout);\n");
    for (int i = 0; i < p->input_count; i++) {
        fprintf(out, "    puts(\"gradient of %s:\");\n", p->inputs[i]->name);
        put_statement(out, "tpn_print(tpn_grad(", p->inputs[i], "), stdout);\n");
    }
    fputs("\n    if (tpn_error(ctx) != TPN_OK) puts(tpn_error_message(ctx));\n"
          "    tpn_close(ctx);\n"
          "}\n",
          out);
}
