/* What traps, tables, pictures and traces share: asking about values on the side, and putting them in words.
 */
#ifndef TAPELINE_DESCRIBE_H
#define TAPELINE_DESCRIBE_H

#include "autograd/ops/ops.h"

/* ---- Computing on the side: not recorded, not trapped, and freed at the end ---- */

typedef struct {
    tpn_context *ctx;
    traps traps;
    bool recording;
    const char *call;
    tensor *recycled;
    region_mark mark;
} aside;

aside tpn_begin_aside(tpn_context *ctx);
void tpn_end_aside(const aside *a);

/* The row-major index of a TPN_BOOL's first true element, or -1. */
int64_t tpn_first_true(tpn_tensor mask);

static inline bool any(tpn_tensor mask) { return tpn_first_true(mask) >= 0; }

/* Where the op that made `out` is at a kink. It must have one. */
static inline tpn_tensor kinks_of(const node *n, tensor *out) {
    return n->op->kink.find(&(request){.ctx = out->handle.ctx, .in = n->in, .out = out, .args = n->args});
}

/* ---- Words ---- */

/* A short text by value, so that it lasts until the end of the statement. */
typedef struct {
    char text[256];
} phrase;

/* What does not fit is cut off, and "..." marks that. */
void tpn_append(phrase *p, const char *format, ...) PRINTF_LIKE(2);

/* The text as one line of valid UTF-8: any other byte becomes '?'. */
phrase tpn_printable(const char *text);

/* The same for a name, which is cut short enough to leave room for what is said about it. */
phrase tpn_name_phrase(const char *name);

/* "[1,2]" for a row-major index; nothing in a scalar. */
phrase tpn_index_phrase(const layout *l, int64_t index);

/* The element of t that broadcasts to a row-major index of `space`, to six digits in any locale. */
phrase tpn_element_phrase(tensor *t, const layout *space, int64_t index);

/* "2", "[1 2 3]", "[1 2; 3 4]" or "[1 2 3 4 5 6 7 8 ...]" */
phrase tpn_values_phrase(tpn_tensor t);

/* ---- Traps ---- */

typedef struct {
    tensor *result;
    inputs in; /* any may be NULL */
    bool by_element;
    const tensor *gradient_of; /* what the result is the gradient of, or NULL */
    int input;                 /* which input that is */
    const char *advice;        /* or NULL for the usual */
} suspect;

/* Fails if the result holds what is trapped, and the inputs do not. */
void tpn_trap(tpn_context *ctx, traps on, const suspect *s);

/* ---- The tape as people see it ---- */

/* The op that the user called to get t, or NULL. */
static inline const node *shown_node(const tensor *t) {
    const node *n = t->node;
    return n && n->whole && n->whole->args == t ? n->whole : n;
}

static inline inputs shown_inputs(const node *n) { return (inputs){n->count - n->op->hidden, n->in}; }

#endif
