/* The tape. A context keeps its tensors in an array, in the order that they were made. A tensor that a
 * recorded op made points to a node, which names the op and its inputs. Inputs always come first, so the
 * backward pass simply walks that array from the end. */
#ifndef TAPELINE_TAPE_H
#define TAPELINE_TAPE_H

#include "backends/compact.h"
#include "src/compute.h"
#include "tapeline/autograd.h"

/* The backward pass asks an op for the gradient of one input. */
typedef struct {
    tpn_context *ctx;
    int input;
    tensor *const *in;
    tensor *out;
    const void *args; /* what the op recorded beside its inputs */
    tensor *g;        /* the gradient that arrived at `out`, of its shape and dtype */
    bool g_is_spare;  /* g is dense, and nothing will read it again: the answer may overwrite it */
    void **memo; /* NULL at first, and the op's to set: it lasts until the op's last input has its answer */
    tensor *sum; /* if not NULL, the op may add its answer to this dense tensor itself, and answer TPN_NONE */
} request;

typedef enum {
    SAVES_NOTHING,
    SAVES_INPUTS,
    SAVES_OUTPUT,
    SAVES_BOTH,
    SAVES_INDICES /* the inputs that are no floats */
} saved_values;

/* Where an op has no one slope, so that an edge rule decides. */
typedef struct {
    tpn_tensor (*find)(const request *r); /* a TPN_BOOL that is true there; it reads only in, out and args */
    const char *rule;
} kink;

typedef struct {
    const char *name;

    /* Answers with any float dtype and any shape that the input broadcasts to; the pass sums and casts it.
     * TPN_NONE is zero. While ctx->recording is set, the answer must be made of ops, to have a gradient too.
     */
    tpn_tensor (*gradient)(const request *r);

    saved_values saves; /* whose values `gradient` reads, so that changing them is an error */

    bool adds_to_sum; /* `gradient` makes use of the request's `sum` */

    /* The rest is for people: for traces, pictures and traps. */
    const char *words; /* each input's gradient, parted by ';'. $1, $2, .. are the inputs and $y the result */
    kink kink;
    bool by_element; /* an element of the result depends on one element of each input */
    int hidden;      /* how many of the last inputs are the op's own bookkeeping */
} op;

typedef struct node {
    const op *op;
    const void *args;
    uint64_t recorded_at;     /* on the context's clock of writes */
    const struct node *whole; /* the composite op that it is a part of, whose `args` is its result; or NULL */
    int count;
    tensor *in[];
} node;

/* ---- Traps ---- */

typedef struct {
    bool nan, inf;
} traps;

#define NO_TRAPS ((traps){false, false})

static inline bool is_trapping(const tpn_context *ctx) {
    return !IS_COMPACT && (ctx->trap_nan || ctx->trap_inf);
}

/* Sets the context's traps, and returns what they were. */
static inline traps swap_traps(tpn_context *ctx, traps next) {
    traps old = {ctx->trap_nan, ctx->trap_inf};
    ctx->trap_nan = next.nan;
    ctx->trap_inf = next.inf;
    return old;
}

/* Fails if the op has made what the context traps. */
void tpn_trap_result(tpn_context *ctx, const op *o, tensor *out, inputs in);

/* ---- Recording ---- */

static inline bool will_record(const tpn_context *ctx, inputs in) {
    if (ctx->status || !ctx->recording) return false;
    for (int i = 0; i < in.count; i++)
        if (is_tracked(in.at[i])) return true;
    return false;
}

/* Ends an op: puts its new tensor `out` on the tape if it needs a gradient, with a copy of the `size` bytes
 * at `args` (or, for size 0, the pointer itself), and returns its handle. */
static inline tpn_tensor record_with(tpn_context *ctx, const op *o, tensor *out, inputs in, const void *args,
                                     size_t size) {
    if (is_trapping(ctx)) tpn_trap_result(ctx, o, out, in);
    if (!will_record(ctx, in) || !is_float(dtype_of(out))) return handle_of(ctx, out);
    node *n = take(ctx, &ctx->scoped.host, sizeof *n + (uint64_t)in.count * sizeof(tensor *));
    void *copy = size ? take(ctx, &ctx->scoped.host, size) : NULL;
    if (ctx->status) return failed(ctx);
    n->op = o;
    n->args = size ? memcpy(copy, args, size) : args;
    n->recorded_at = ctx->writes;
    n->whole = NULL;
    n->count = in.count;
    for (int i = 0; i < in.count; i++)
        n->in[i] = in.at[i];
    out->node = n;
    return out->handle;
}

static inline tpn_tensor record(tpn_context *ctx, const op *o, tensor *out, inputs in) {
    return record_with(ctx, o, out, in, NULL, 0);
}

/* A composite op is made of others. The backward pass walks its parts, but people see one op: in errors, on
 * the tape and in a trace, and a trap judges only what comes out of it. Of its `op`, only the name and what
 * is for people count. An input may be NULL. Every begin needs its end, after a failure too. */
typedef struct {
    tpn_context *ctx;
    op op;
    inputs in;
    uint32_t first_slot;
    traps traps;
} composite;

static inline composite begin_composite(tpn_context *ctx, op o, inputs in) {
    return (composite){ctx, o, in, ctx->scoped.count, swap_traps(ctx, NO_TRAPS)};
}

tpn_tensor tpn_end_composite(const composite *c, tpn_tensor result);

/* NULL for TPN_NONE. */
static inline tensor *optional_operand(tpn_context *ctx, tpn_tensor h) {
    return is_none(h) ? NULL : operand(ctx, h);
}

/* ---- What ops share ---- */

/* The gradient of an op that passes it on as it is. */
tpn_tensor tpn_pass_gradient(const request *r);

/* Kinks: where the first input is 0, and where the result is. */
tpn_tensor tpn_at_zero(const request *r);
tpn_tensor tpn_at_zero_result(const request *r);

/* Makes t a leaf, with a gradient of zeros in the same region. */
tensor *tpn_make_leaf(tpn_context *ctx, region *r, tensor *t);

/* tpn_vjp, whose results are recorded if `recorded` is set and the scope records. */
tpn_status tpn_pull_back(const char *call, tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x,
                         tpn_tensor *grads, bool recorded);

#endif
