/* The backward pass: one walk down the tape, from the result to the leaves, which applies the chain rule at
 * each op. pass.h has the helpers that check saved values and reuse memory. */
#include "autograd/ops/ops.h"
#include "autograd/pass.h"

/* A tensor that was used several times gets the sum of the gradients from all its uses. */
static inline void accumulate(backward_pass *p, tensor *t, tensor *g) {
    tensor *sum = gradient_so_far(p, t);
    if (!sum && t->node) p->pending++;
    if (!sum)
        set_incoming(p, t, g);
    else if (!add_in_place(p, t, g))
        set_incoming(p, t, operand(p->ctx, tpn_add(sum->handle, g->handle)));
}

/* The gradient of an input that was broadcast is summed back to the input's shape. */
static tensor *unbroadcast(tensor *g, const tensor *input) {
    if (!g || (layout_of(g) == layout_of(input) && dtype_of(g) == dtype_of(input))) return g;
    return operand(g->handle.ctx, tpn_sum_to(g, layout_of(input), dtype_of(input)));
}

/* The op that made t turns t's gradient into a gradient for each of its inputs. */
static void apply_chain_rule(backward_pass *p, tensor *t) {
    const node *n = t->node;
    void *cache = NULL;
    request r = {p->ctx, .in = n->in, .out = t, .args = n->args, .g = t->incoming, .cache = &cache};
    for (r.input = 0; r.input < n->count && !p->ctx->status; r.input++) {
        tensor *input = n->in[r.input];
        if (!needs_gradient(p, input)) continue;
        offer_memory(p, &r);
        tensor *answer = optional_operand(p->ctx, n->op->gradient(&r)), *g = unbroadcast(answer, input);
        if (p->observer) p->observer->on_gradient(p->observer, &r, answer, g, gradient_so_far(p, input));
        if (g) accumulate(p, input, g);
    }
}

/* Inputs lie before their op on the tape. So when the walk comes to a tensor, its gradient is complete. After
 * an error the walk goes on without computing, to clear the gradients that have arrived. */
void tpn_walk_backward(backward_pass *restrict p, tensor *y, tensor *seed) {
    if (needs_gradient(p, y)) accumulate(p, y, seed);
    for (uint32_t slot = y->handle.slot; p->pending > 0; slot--) {
        tensor *t = tensor_at(&p->ctx->scoped, slot);
        if (!t->node || !t->incoming) continue;
        p->pending--;
        uint32_t first_temporary = p->ctx->scoped.count;
        check_saved_values(p, t);
        apply_chain_rule(p, t);
        release_temporaries(p, t, first_temporary);
    }
}
