/* The state of a backward pass, and the helpers of its walk. They are inline because, on small tensors, the
 * walk costs as much as the arithmetic. */
#ifndef TAPELINE_PASS_H
#define TAPELINE_PASS_H

#include "autograd/tape.h"
#include "src/master.h"

typedef struct {
    tpn_context *ctx;
    const char *call;    /* the public function that started it */
    bool to_leaves;      /* add into the leaves' gradients; else only the tensors that were asked for count */
    uint32_t first_slot; /* of the tensors that the pass made itself */
    int64_t pending;     /* ops that a gradient has arrived at, and that the walk has not come to */
    observer *observer;  /* or NULL */
    uint32_t number;     /* that the tensors which count have as their `pass` */
    uint32_t last_slot;  /* the walk goes no further down */
} backward_pass;

/* Sends the seed, which is the gradient of y, back through the tape. */
void tpn_walk_backward(backward_pass *p, tensor *y, tensor *seed);

/* Makes the checks of tpn_vjp, and gives the number ctx->pass to x and to all that comes from it, up to y. */
bool tpn_mark_paths(const char *call, tensor *y, tensor *x);

/* Gives a new number to the x[], and to what comes from them between that slot and y. */
void tpn_mark_paths_from(tpn_context *ctx, uint32_t slot, const tensor *y, inputs x);

static inline bool needs_gradient(const backward_pass *p, const tensor *t) {
    return p->to_leaves ? is_tracked(t) : t->pass == p->number;
}

static inline bool any_needs_gradient(const backward_pass *p, const node *n, int first_input) {
    for (int i = first_input; i < n->count; i++)
        if (needs_gradient(p, n->in[i])) return true;
    return false;
}

/* A leaf sums its gradients in `grad`, where they outlast the pass. Any other tensor uses `incoming`. */
static inline bool sums_into_grad(const backward_pass *p, const tensor *t) { return p->to_leaves && t->grad; }
static inline tensor *gradient_so_far(const backward_pass *p, const tensor *t) {
    return sums_into_grad(p, t) ? leaf_gradient(t) : t->incoming;
}

/* ---- Writes, which the tape does not record. writes.c has the checks. ---- */

void tpn_check_unchanged_since_recorded(tpn_context *ctx, const tensor *t);

/* `user` is the op that t is an input of, or NULL where the pass starts from t. */
void tpn_check_not_overwritten(const backward_pass *p, const tensor *t, const tensor *user);

/* Fails if a value that the gradient of t's op reads has been overwritten since the op ran, or if an input
 * had been overwritten before it ran, and so was no longer what the tape says. */
static inline void check_writes(const backward_pass *p, const tensor *t) {
    const node *n = t->node;
    p->ctx->call = p->call;
    if (n->recorded_at != p->ctx->writes && any_needs_gradient(p, n, 0))
        tpn_check_unchanged_since_recorded(p->ctx, t);
    for (int i = 0; i < n->count; i++)
        if (n->in[i]->node && n->in[i]->owner->first_write) tpn_check_not_overwritten(p, n->in[i], t);
}

/* ---- Reusing memory ----
 * A tensor that the pass made is a temporary, unless the pass is itself being recorded. A temporary counts
 * the incoming gradients that refer to it. With one it may be overwritten, and with none it is recycled. In
 * the benchmark, recycling takes the gpt model's peak from 124 to 79 MiB, and overwriting takes the cnn
 * model's from 24 to 20 MiB. */

/* Smaller temporaries would bury the large ones in the list. Gain: 5x less memory where norms of a large
 * tensor feed many scalar ops. */
enum { RECYCLE_FROM_BYTES = 256 };

static inline bool was_made_by(const backward_pass *p, const tensor *owner) {
    return owner->handle.slot >= p->first_slot && owner->handle.slot < PERSISTENT_SLOT && owner->capacity > 0;
}

static inline bool is_temporary(const backward_pass *p, const tensor *owner) {
    return !p->ctx->recording && was_made_by(p, owner);
}

static inline bool may_overwrite(const backward_pass *p, const tensor *g, bool with_any_strides) {
    return is_temporary(p, g->owner) && g->owner->references == 1 &&
           (layout_of(g)->contiguous || (with_any_strides && !repeats_elements(layout_of(g))));
}

static inline void recycle_if_unused(const backward_pass *p, tensor *owner) {
    if (owner->capacity < RECYCLE_FROM_BYTES || owner->references > 0 || !is_temporary(p, owner)) return;
    owner->references = 1; /* by the list */
    owner->next_recycled = p->ctx->recycled;
    p->ctx->recycled = owner;
}

static inline void clear_incoming(const backward_pass *p, tensor *t) {
    if (!t->incoming) return;
    t->incoming->owner->references--;
    recycle_if_unused(p, t->incoming->owner);
    t->incoming = NULL;
}

/* A NULL g is a failure, and changes nothing. */
static inline void set_incoming(const backward_pass *p, tensor *t, tensor *g) {
    if (!g) return;
    g->owner->references++;
    clear_incoming(p, t);
    t->incoming = g;
}

/* Adds g to t's gradient so far, if that may be overwritten. Returns whether it did. */
static inline bool add_in_place(const backward_pass *p, const tensor *t, tensor *g) {
    tensor *sum = gradient_so_far(p, t);
    if (sums_into_grad(p, t))
        tpn_build_up(sum, FORMULA_add, g, NULL);
    else if (may_overwrite(p, sum, true) && !is_16_bit(sum))
        tpn_map_into(p->ctx, sum, FORMULA_add, dtype_of(t), INPUTS(sum, g));
    else
        return false;
    return true;
}

/* The input's gradient so far, if the op may add to it by itself. That saves a temporary, and a pass over it.
 * Gain: 7% on the benchmark's tiny model at batch 1. */
static inline tensor *accumulator_for(const backward_pass *p, const node *n, const tensor *input) {
    tensor *sum = n->op->accumulates ? gradient_so_far(p, input) : NULL;
    if (!sum || (!sums_into_grad(p, input) && !may_overwrite(p, sum, n->op->takes_any_strides))) return NULL;
    for (int i = 0; i < n->count; i++)
        if (n->in[i]->owner == sum) return NULL;
    if (is_16_bit(sum) && !(sums_into_grad(p, input) && tpn_master_of(sum))) return NULL;
    mark_written(p->ctx, sum);
    return sum;
}

/* The request, with the memory that the op may write its answer to. An observer needs g afterwards. */
static inline request with_memory(const backward_pass *p, request r) {
    const node *n = r.out->node;
    r.may_overwrite_g = !p->observer && !r.out->asked_for && may_overwrite(p, r.g, false) &&
                        !any_needs_gradient(p, n, r.input + 1);
    r.accumulator = accumulator_for(p, n, n->in[r.input]);
    return r;
}

/* After t's op has answered, recycles t's gradient, and the temporaries that the op made. */
static inline void release_temporaries(const backward_pass *p, tensor *t, uint32_t first_slot) {
    if (!t->asked_for) clear_incoming(p, t);
    for (uint32_t slot = first_slot; slot < p->ctx->scoped.count; slot++)
        recycle_if_unused(p, tensor_at(&p->ctx->scoped, slot));
}

/* ---- Observers, which must not change a bit of what they watch ---- */

/* An answer that goes straight into the accumulator cannot be seen, and adding it afterwards would round
 * otherwise. So the op is asked twice, and first for the observer alone. */
static inline bool hides_answer(const backward_pass *p, const request *r) {
    return p->observer && r->accumulator;
}

static inline void show_to_observer(const backward_pass *p, const request *r, tensor *answer, tensor *g) {
    if (p->observer && !r->accumulator)
        p->observer->on_gradient(p->observer, r, answer, g, gradient_so_far(p, r->in[r->input]));
}

#endif
