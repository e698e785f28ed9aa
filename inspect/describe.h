/* What traps, tables, pictures and traces share: asking about values on the side, and putting them in
 * text. */
#ifndef TAPELINE_DESCRIBE_H
#define TAPELINE_DESCRIBE_H

#include "autograd/ops/ops.h"

/* ---- A side scope: what is computed in it is not recorded or trapped, and is freed at its end ---- */

typedef struct {
    tpn_context *ctx;
    const trap_hooks *traps;
    bool recording;
    const char *call;
    tensor *recycled;
    region_mark mark;
} side_scope;

side_scope tpn_begin_side_scope(tpn_context *ctx);
void tpn_end_side_scope(const side_scope *a);

/* The row-major index of a TPN_BOOL's first true element, or -1. */
int64_t tpn_first_true(tpn_tensor mask);

static inline bool any(tpn_tensor mask) { return tpn_first_true(mask) >= 0; }

/* Where the op that made `out` is at a kink. It must have one. */
static inline tpn_tensor kinks_of(const node *n, tensor *out) {
    return n->op->kink.find(&(request){.ctx = out->handle.ctx, .in = n->in, .out = out, .args = n->args});
}

/* ---- Text ---- */

/* A short text by value, so that it lasts until the end of the statement. */
typedef struct {
    char text[256];
} short_text;

/* What does not fit is cut off, and "..." marks that. */
void tpn_append(short_text *p, const char *format, ...) PRINTF_LIKE(2);

/* The text as one line of valid UTF-8: any other byte becomes '?'. */
short_text tpn_printable(const char *text);

/* The same for a name, which is cut short enough to leave space for what is said about it. */
short_text tpn_name_text(const char *name);

/* "[1,2]" for a row-major index; nothing in a scalar. */
short_text tpn_index_text(const layout *l, int64_t index);

/* The element of t that broadcasts to a row-major index of `space`, to six digits in any locale. */
short_text tpn_element_text(tensor *t, const layout *space, int64_t index);

/* "2", "[1 2 3]", "[1 2; 3 4]" or "[1 2 3 4 5 6 7 8 ...]" */
short_text tpn_values_text(tpn_tensor t);

/* ---- The tape as people see it ---- */

/* The op that the user called to get t, or NULL. */
static inline const node *shown_node(const tensor *t) {
    const node *n = t->node;
    return n && n->parent && n->parent->args == t ? n->parent : n;
}

static inline inputs shown_inputs(const node *n) {
    return (inputs){n->count - n->op->internal_inputs, n->in};
}

#endif
