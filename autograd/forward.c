/* The forward sweep: one walk up the tape, from x to y, which applies the chain rule at each op. */
#include "autograd/forward.h"

#include "autograd/ops/ops.h"
#include "autograd/pass.h"

/* ---- The path ---- */

/* Walks down from y through what the pass has marked as coming from x. It sets `asked_for` on each step, and
 * counts them. */
static int mark_steps(const backward_pass *pass, tensor *y, uint32_t first) {
    int count = 0;
    y->asked_for = true;
    for (uint32_t slot = y->handle.slot + 1; slot-- > first;) {
        const tensor *t = tensor_at(&pass->ctx->scoped, slot);
        if (!t->asked_for) continue;
        check_writes(pass, t);
        count++;
        for (int i = 0; i < t->node->count; i++) {
            tensor *input = t->node->in[i];
            if (input->node && input->handle.slot >= first && needs_gradient(pass, input))
                input->asked_for = true;
        }
    }
    return count;
}

tape_path tpn_find_path(const char *call, tensor *y, tensor *x) {
    tpn_context *ctx = y->handle.ctx;
    tape_path p = {.x = x, .y = y};
    if (!tpn_mark_paths(call, y, x) || y == x || y->pass != ctx->pass) return p;
    const backward_pass pass = {ctx, call, .number = ctx->pass};
    uint32_t first = first_slot_after(x);
    tpn_check_not_overwritten(&pass, y, NULL);
    p.steps = allocate(ctx, &ctx->scoped.host, (uint64_t)mark_steps(&pass, y, first) * sizeof(tensor *));
    for (uint32_t slot = first; slot <= y->handle.slot; slot++) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        if (t->asked_for && !ctx->status) p.steps[p.count++] = t;
        t->asked_for = false;
    }
    return p;
}

int tpn_place_on_path(const tape_path *p, const tensor *t) {
    if (t == p->x) return 0;
    for (int low = 0, high = t->node ? p->count : 0; low < high;) {
        int middle = low + (high - low) / 2;
        if (p->steps[middle] == t) return middle + 1;
        if (p->steps[middle]->handle.slot < t->handle.slot)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

bool tpn_can_sweep(const tape_path *p) {
    for (int i = 0; i < p->count; i++)
        if (rank_of(p->steps[i]) > TPN_MAX_RANK - 2) return false;
    return rank_of(p->x) <= TPN_MAX_RANK - 2;
}

/* ---- Ops without a `tangent` ---- */

/* A diagonal Jacobian is its own transpose, so the gradient serves as the tangent. */
static bool is_diagonal(const op *o) {
    return (o->elementwise && !o->is_custom) || o->gradient == tpn_pass_gradient;
}

static tpn_tensor diagonal_tangent(const request *r) {
    request lifted = *r;
    lifted.g = operand(r->ctx, tpn_lifted_tangent(r));
    return lifted.g ? r->out->node->op->gradient(&lifted) : failed(r->ctx);
}

/* The op's gradients for the inputs that have tangents, end to end, and those tangents likewise. */
static tpn_tensor joined_gradients(const request *r, tpn_tensor u, tpn_tensor *directions) {
    tpn_context *ctx = r->ctx;
    const node *n = r->out->node;
    tpn_tensor *gradients = allocate(ctx, &ctx->scoped.host, 2 * (uint64_t)n->count * sizeof *gradients);
    tpn_dtype wide = TPN_F32;
    for (int i = 0; i < n->count; i++)
        if (r->tangents[i] && dtype_of(r->in[i]) == TPN_F64) wide = TPN_F64;
    int count = 0;
    void *cache = NULL;
    for (int i = 0; i < n->count && !ctx->status; i++) {
        request back = {ctx, i, r->in, r->out, r->args, look_up(u), .cache = &cache};
        tensor *answer = r->tangents[i] ? optional_operand(ctx, n->op->gradient(&back)) : NULL;
        if (!answer || !is_tracked(answer)) continue;
        tpn_tensor gradient = tpn_sum_to(answer, layout_of(r->in[i]), dtype_of(r->in[i]));
        int64_t size = count_of(r->in[i]);
        gradients[count] = tpn_reshape(tpn_cast(gradient, wide), TPN_SHAPE(size));
        gradients[n->count + count++] =
            tpn_reshape(tpn_cast(r->tangents[i]->handle, wide), TPN_SHAPE(dim_of(r->g, 0), size));
    }
    if (count == 0 || ctx->status) return TPN_NONE;
    *directions = count == 1 ? gradients[n->count] : tpn_concat(count, gradients + n->count, 1);
    return count == 1 ? gradients[0] : tpn_concat(count, gradients, 0);
}

/* Any other op's gradient u^T J is linear in u. So its own gradient by u, seeded with a direction v, is J v.
 * The first request answers for all inputs. */
static tpn_tensor transposed_tangent(const request *r) {
    tpn_context *ctx = r->ctx;
    if (*r->cache) return TPN_NONE;
    *r->cache = r->out;
    bool was_recording = ctx->recording;
    ctx->recording = true;
    tpn_tensor u = tpn_variable(tpn_ones(ctx, dtype_of(r->out), shape_of(layout_of(r->out))));
    tpn_tensor directions = TPN_NONE, gradient = joined_gradients(r, u, &directions);
    ctx->recording = was_recording;
    if (is_none(gradient)) return TPN_NONE;

    int count = (int)dim_of(r->g, 0);
    tpn_tensor *each = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof *each);
    ctx->in_backward = false;
    for (int i = 0; i < count && !ctx->status; i++)
        tpn_gradients_of(ctx->call, gradient, tpn_select(directions, 0, i), 1, &u, &each[i], true);
    ctx->in_backward = true;
    return ctx->status ? failed(ctx) : tpn_stack(count, each, 0);
}

bool tpn_has_tangent_rule(const op *o) { return o->tangent || is_diagonal(o); }

/* ---- The sweep ---- */

/* The tangent of t is the sum of a term for each input that has one. NULL stands for zeros. */
static tensor *apply_chain_rule_forward(tensor *t, tensor *const *tangents) {
    tpn_context *ctx = t->handle.ctx;
    const node *n = t->node;
    tpn_tensor (*rule)(const request *) = n->op->tangent       ? n->op->tangent
                                          : is_diagonal(n->op) ? diagonal_tangent
                                                               : transposed_tangent;
    tpn_tensor sum = TPN_NONE;
    tpn_shape shape = {0};
    void *cache = NULL;
    for (int i = 0; i < n->count && !ctx->status; i++) {
        if (!tangents[i]) continue;
        request r = {ctx, i, n->in, t, n->args, tangents[i], .cache = &cache, .tangents = tangents};
        tpn_tensor term = rule(&r);
        if (is_none(term)) continue;
        tpn_dtype wide = compute_type(dtype_of(t));
        sum = is_none(sum) ? term : tpn_add(tpn_cast(sum, wide), tpn_cast(term, wide));
        shape = tangent_shape(&r, t);
    }
    tensor *result = is_none(sum) ? NULL : operand(ctx, tpn_cast(sum, dtype_of(t)));
    bool is_whole =
        !result || (rank_of(result) == shape.rank && count_of(result) == shape.dim[0] * count_of(t));
    return is_whole ? result : operand(ctx, tpn_expand(result->handle, shape));
}

tpn_tensor tpn_sweep_forward(const tape_path *p, tpn_tensor tangents_of_x) {
    tpn_context *ctx = p->x->handle.ctx;
    tensor *first = operand(ctx, tangents_of_x);
    tensor **tangents = allocate(ctx, &ctx->scoped.host, ((uint64_t)p->count + 1) * sizeof(tensor *));
    if (!first || !tangents) return failed(ctx);
    tangents[0] = first;
    ctx->in_backward = true;
    for (int step = 0; step < p->count && !ctx->status; step++) {
        const node *n = p->steps[step]->node;
        tensor **given = allocate(ctx, &ctx->scoped.host, (uint64_t)n->count * sizeof(tensor *));
        for (int i = 0; given && i < n->count; i++) {
            int place = tpn_place_on_path(p, n->in[i]);
            given[i] = place < 0 ? NULL : tangents[place];
        }
        if (given) tangents[step + 1] = apply_chain_rule_forward(p->steps[step], given);
    }
    ctx->in_backward = false;
    int place = ctx->status ? -1 : tpn_place_on_path(p, p->y);
    if (place >= 0 && tangents[place]) return tangents[place]->handle;
    return tpn_zeros(ctx, dtype_of(p->y), tpn_insert_axis(shape_of(layout_of(p->y)), 0, dim_of(first, 0)));
}
