/* The backward pass: one walk down the tape, from the result to the leaves, which applies the chain rule at
 * each op. pass.h has the helpers that check for writes and reuse memory. */
#include "autograd/ops/ops.h"
#include "autograd/pass.h"

/* A tensor that was used several times gets the sum of the gradients from all its uses, in 32 bits or
 * more. */
static inline void accumulate(backward_pass *p, tensor *t, tensor *g) {
    tensor *sum = gradient_so_far(p, t);
    if (!sum && t->node) p->pending++;
    if (!sum)
        set_incoming(p, t, g);
    else if (!add_in_place(p, t, g))
        set_incoming(p, t, operand(p->ctx, tpn_add(upcast(sum), upcast(g))));
}

/* The gradient of an input that was broadcast is summed back to the input's shape. */
static tensor *unbroadcast(tensor *g, const tensor *input) {
    if (!g || (layout_of(g) == layout_of(input) && dtype_of(g) == dtype_of(input))) return g;
    return operand(g->handle.ctx, tpn_sum_to(g, layout_of(input), dtype_of(input)));
}

/* Asks an op for the gradient of one input. NULL means that there is nothing to add. */
static inline tensor *ask(const backward_pass *p, const request *r) {
    tensor *answer = optional_operand(p->ctx, r->out->node->op->gradient(r));
    tensor *g = unbroadcast(answer, r->in[r->input]);
    show_to_observer(p, r, answer, g);
    return g;
}

/* The op that made t turns t's gradient into a gradient for each of its inputs. */
static void apply_chain_rule(backward_pass *p, tensor *t) {
    const node *n = t->node;
    void *cache = NULL;
    for (int i = 0; i < n->count && !p->ctx->status; i++) {
        if (!needs_gradient(p, n->in[i])) continue;
        request plain = {p->ctx, i, n->in, t, n->args, t->incoming, .cache = &cache},
                r = with_memory(p, plain);
        if (hides_answer(p, &r)) ask(p, &plain);
        tensor *g = ask(p, &r);
        if (g) accumulate(p, n->in[i], g);
    }
}

/* Inputs lie before their op on the tape. So when the walk comes to a tensor, its gradient is complete. After
 * an error the walk goes on without computing, to clear the gradients that have arrived. */
void tpn_walk_backward(backward_pass *restrict p, tensor *y, tensor *seed) {
    if (needs_gradient(p, y)) accumulate(p, y, seed);
    for (uint32_t slot = y->handle.slot; p->pending > 0 && slot >= p->last_slot; slot--) {
        tensor *t = tensor_at(&p->ctx->scoped, slot);
        if (!t->node || !t->incoming) continue;
        p->pending--;
        uint32_t first_temporary = p->ctx->scoped.count;
        check_writes(p, t);
        if (is_16_bit(t)) set_incoming(p, t, unbroadcast(t->incoming, t)); /* rounds the sum, once */
        apply_chain_rule(p, t);
        release_temporaries(p, t, first_temporary);
    }
}
