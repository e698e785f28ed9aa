/* Watching a backward pass, to trap its gradients or to trace them. */
#ifndef TAPELINE_WATCH_H
#define TAPELINE_WATCH_H

#include "inspect/describe.h"
#include "tapeline/inspect.h"

/* A tape, and the way to it from a tensor. */
typedef struct {
    tpn_tape tape;
    int *entry_at; /* by place_of */
    uint32_t lasting_count;
} listing;

/* Lists root and all that it comes from, in the current scope. */
listing tpn_list_tape(tensor *root, bool gradients);

/* Parameters come first, and then the scopes' tensors. */
static inline uint32_t place_of(const listing *l, const tensor *t) {
    return t->handle.slot & LASTING_SLOT ? t->handle.slot & ~LASTING_SLOT : l->lasting_count + t->handle.slot;
}

static inline phrase listed_name(const listing *l, const tensor *t) {
    return tpn_name_phrase(l->tape.entries[l->entry_at[place_of(l, t)]].name);
}

/* "mul(a, b)" */
phrase tpn_call_phrase(const tpn_tape *tape, const tpn_tape_entry *e);

/* Start and end a public call that prints. */
tensor *tpn_enter_printing(tpn_tensor root, const char *call, const FILE *out);
tpn_status tpn_leave_printing(tpn_context *ctx, FILE *out);

typedef struct {
    traps traps;
    FILE *trace; /* or NULL */
    listing listing;

    /* The op whose turn it is, as the user called it. */
    const node *step;
    tensor *out, *g;
    tensor **sent;    /* for the trace: what each input has got from it */
    bool strong_zero; /* has kept one of those finite */
} watcher;

/* Sees an op's answer, and the `gradient` that was made of it, before that is added to the input's `sum`.
 * Either may be NULL. */
void tpn_watch(watcher *w, const request *r, tensor *answer, tensor *gradient, tensor *sum);

/* Ends the last step. */
void tpn_end_step(watcher *w);

/* tpn_backward, under a watcher or NULL. */
tpn_status tpn_watched_backward(const char *call, tpn_tensor loss, watcher *w);

#endif
