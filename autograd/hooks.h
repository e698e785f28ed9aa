/* How inspect/ sees ops and backward passes. The tape calls these functions, and inspect/ supplies them. */
#ifndef TAPELINE_HOOKS_H
#define TAPELINE_HOOKS_H

#include "autograd/op.h"

/* Watches one backward pass. */
typedef struct observer {
    /* Sees an op's `answer` to a request, and the `gradient` that this becomes in the input's shape and
     * dtype, before that is added to the input's `sum`. Each may be NULL. */
    void (*on_gradient)(struct observer *self, const request *r, tensor *answer, tensor *gradient,
                        tensor *sum);
    void (*on_end)(struct observer *self);
} observer;

/* A result for a trap to check, and what it was computed from. */
typedef struct {
    tensor *result;
    inputs in; /* any may be NULL */
    bool elementwise;
    const tensor *gradient_of; /* what the result is the gradient of, or NULL */
    int input;                 /* which input that is */
    const char *advice;        /* or NULL for the usual */
} trap_check;

/* A trap is an error for a result that holds a NaN or an infinity, where its inputs hold none. */
struct trap_hooks {
    void (*check)(tpn_context *ctx, const trap_check *c);
    void (*check_op)(tpn_context *ctx, const op *o, tensor *out, inputs in);
    observer *(*new_observer)(tpn_context *ctx); /* in the current scope; it checks each gradient */
};

/* Turns the traps off, and returns what to put back in ctx->traps. */
static inline const trap_hooks *suspend_traps(tpn_context *ctx) {
    const trap_hooks *traps = ctx->traps;
    ctx->traps = NULL;
    return traps;
}

#endif
