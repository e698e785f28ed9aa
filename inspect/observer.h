/* Observing a backward pass, to trap its gradients or to trace them. An observed pass goes by steps, one for
 * each op that the user called: a composite op's parts pass gradients among themselves unseen. */
#ifndef TAPELINE_OBSERVER_H
#define TAPELINE_OBSERVER_H

#include "autograd/tape.h"

typedef struct pass_observer pass_observer;

/* Is called at the end of each step, in a side scope. */
typedef void step_tracer(pass_observer *o);

struct pass_observer {
    observer hooks; /* first, so that it leads here */
    bool traps;
    step_tracer *trace; /* or NULL */

    /* The op that the pass is at, as the user called it. */
    const node *step;
    tensor *out, *g;
    tensor **sent;    /* for the trace: what each input has got from it */
    bool strong_zero; /* has kept one of those finite */
};

pass_observer tpn_pass_observer(bool traps, step_tracer *trace);

/* In the current scope; NULL on failure. */
observer *tpn_new_trapping_observer(tpn_context *ctx);

#endif
