/* The tape as a list of entries, which tables, pictures and traces are made from. */
#ifndef TAPELINE_LISTING_H
#define TAPELINE_LISTING_H

#include "inspect/describe.h"
#include "tapeline/inspect.h"

/* A tape, and the way to it from a tensor. */
typedef struct {
    tpn_tape tape;
    int *entry_at; /* by place_of */
    uint32_t persistent_count;
} listing;

/* Lists root and all that it comes from, in the current scope. */
listing tpn_list_tape(tensor *root, bool gradients);

/* Parameters come first, and then the scopes' tensors. */
static inline uint32_t place_of(const listing *l, const tensor *t) {
    return t->handle.slot & PERSISTENT_SLOT ? t->handle.slot & ~PERSISTENT_SLOT
                                            : l->persistent_count + t->handle.slot;
}

static inline short_text listed_name(const listing *l, const tensor *t) {
    return tpn_name_text(l->tape.entries[l->entry_at[place_of(l, t)]].name);
}

/* "mul(a, b)" */
short_text tpn_call_text(const tpn_tape *tape, const tpn_tape_entry *e);

/* Start and end a public call that prints. */
tensor *tpn_enter_printing(tpn_tensor root, const char *call, const FILE *out);
tpn_status tpn_leave_printing(tpn_context *ctx, FILE *out);

#endif
