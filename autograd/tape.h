/* The tape. A context keeps its tensors in an array, in the order that they were made. A tensor that a
 * recorded op made points to a node, which names the op and its inputs. Inputs always come first, so the
 * backward pass simply walks that array from the end. */
#ifndef TAPELINE_TAPE_H
#define TAPELINE_TAPE_H

#include "autograd/hooks.h"
#include "tapeline/autograd.h"

/* One use of an op. */
typedef struct node {
    const op *op;
    const void *args;
    uint64_t recorded_at; /* ctx->writes at the time */
    /* The composite op that it is a part of, whose `args` is its result; or NULL. */
    const struct node *parent;
    bool in_gradient; /* a backward pass recorded it, as a part of some op's gradient */
    int count;
    tensor *in[];
} node;

/* The first slot that may hold a tensor that comes from t. */
static inline uint32_t first_slot_after(const tensor *t) {
    return t->handle.slot & PERSISTENT_SLOT ? 0 : t->handle.slot + 1;
}

/* ---- Recording ---- */

static inline bool will_record(const tpn_context *ctx, inputs in) {
    if (ctx->status || !ctx->recording) return false;
    for (int i = 0; i < in.count; i++)
        if (is_tracked(in.at[i])) return true;
    return false;
}

/* Notes which tensors `out` came from off the tape, so that asking for its derivative by them is an error and
 * not a zero. */
void tpn_note_sources(tpn_context *ctx, tensor *out, inputs in);

/* Ends an op: puts its new tensor `out` on the tape if it needs a gradient, with a copy of the `size` bytes
 * at `args` (or, for size 0, the pointer itself), and returns its handle. */
static inline tpn_tensor record_with(tpn_context *ctx, const op *o, tensor *out, inputs in, const void *args,
                                     size_t size) {
    if (ctx->traps) ctx->traps->check_op(ctx, o, out, in);
    if (ctx->status || !is_float(dtype_of(out))) return handle_of(ctx, out);
    if (!will_record(ctx, in)) {
        if (!ctx->in_backward) tpn_note_sources(ctx, out, in);
        return handle_of(ctx, out);
    }
    node *n = allocate(ctx, &ctx->scoped.host, sizeof *n + (uint64_t)in.count * sizeof(tensor *));
    void *copy = size ? allocate(ctx, &ctx->scoped.host, size) : NULL;
    if (ctx->status) return failed(ctx);
    n->op = o;
    n->args = size ? memcpy(copy, args, size) : args;
    n->recorded_at = ctx->writes;
    n->parent = NULL;
    n->in_gradient = ctx->in_backward;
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
    const trap_hooks *traps;
} composite;

static inline composite begin_composite(tpn_context *ctx, op o, inputs in) {
    return (composite){ctx, o, in, ctx->scoped.count, suspend_traps(ctx)};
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

/* Makes t a leaf, with a gradient of zeros in the same region. A parameter's gradient has no memory yet. */
tensor *tpn_make_leaf(tpn_context *ctx, region *r, tensor *t);

/* A leaf's gradient, which has memory unless that has run out. */
void tpn_allocate_gradient(const tensor *leaf);
static inline tensor *leaf_gradient(const tensor *leaf) {
    if (!leaf->grad->view.data) tpn_allocate_gradient(leaf);
    return leaf->grad;
}

/* tpn_backward under another name, with an observer or NULL. */
tpn_status tpn_observed_backward(const char *call, tpn_tensor loss, observer *o);

/* tpn_vjp, whose results are recorded if `recorded` is set and the scope records. */
tpn_status tpn_gradients_of(const char *call, tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x,
                            tpn_tensor *grads, bool recorded);

#endif
