/* tpn_backward and tpn_vjp: they check their arguments, and set up a pass for the walk in backward.c. */
#include "autograd/pass.h"
#include "tapeline/ops.h"

/* A NULL seed means ones. Traps are off inside the gradients, as the observer checks what comes out of
 * each. */
static void run(backward_pass *p, tensor *y, tensor *seed, bool recorded) {
    tpn_context *ctx = p->ctx;
    const trap_hooks *traps = suspend_traps(ctx);
    if (traps && !p->observer) p->observer = traps->new_observer(ctx);
    bool was_recording = ctx->recording;
    ctx->recording = was_recording && recorded;
    ctx->in_backward = true;
    if (!seed) seed = tpn_filled(ctx, &ctx->scoped, dtype_of(y), layout_of(y), 1);
    tpn_check_not_overwritten(p, y, NULL);
    if (seed) tpn_walk_backward(p, y, seed);
    if (p->observer) p->observer->on_end(p->observer);
    ctx->in_backward = false;
    ctx->recycled = NULL;
    ctx->recording = was_recording;
    ctx->traps = traps;
    tpn_blame(ctx, p->call);
}

static bool check_no_pass_runs(tpn_context *ctx) {
    return !ctx->in_backward || tpn_fail(ctx, TPN_ERROR_GRADIENT,
                                         "one backward pass cannot start inside another; write the gradient "
                                         "with ops, or compute it in a second context");
}

tpn_status tpn_observed_backward(const char *call, tpn_tensor loss, observer *o) {
    tensor *y = enter(loss, call);
    if (!y || !check_no_pass_runs(loss.ctx)) return tpn_error(loss.ctx);
    tpn_context *ctx = loss.ctx;

    if (!is_tracked(y))
        tpn_fail(
            ctx, TPN_ERROR_GRADIENT,
            "%s has no gradient; compute it from a tpn_variable or a parameter, outside inference scopes",
            name_or(y, "the loss"));
    if (count_of(y) != 1)
        tpn_fail(ctx, TPN_ERROR_SHAPE,
                 "the loss is %s, not one element; reduce it with tpn_sum, or use tpn_vjp",
                 SHAPE_TEXT(layout_of(y)));
    if (ctx->status) return ctx->status;

    region_mark mark = region_position(&ctx->scoped);
    run(&(backward_pass){ctx, call, .to_leaves = true, .first_slot = mark.count, .observer = o}, y, NULL,
        false);
    tpn_rewind(ctx, &ctx->scoped, mark);
    return ctx->status;
}

tpn_status tpn_backward(tpn_tensor loss) { return tpn_observed_backward("backward", loss, NULL); }

void tpn_mark_paths_from(tpn_context *ctx, uint32_t slot, const tensor *y, inputs x) {
    if (++ctx->pass == 0) ctx->pass = 1;
    for (int i = 0; i < x.count; i++)
        x.at[i]->pass = ctx->pass;
    for (; y->node && slot <= y->handle.slot; slot++) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        for (int i = 0; t->node && i < t->node->count; i++)
            if (t->node->in[i]->pass == ctx->pass) t->pass = ctx->pass;
    }
}

/* A leaf's gradient has no known sources, so it may have come from any x. */
static bool may_come_from_x(const tpn_context *ctx, const tensor *t) {
    return t->pass == ctx->pass || (t->sources && !t->sources[0]);
}

/* For a y that no recorded path leads to: follows the ops that were not recorded too. If y came from an x
 * that way, zeros would be a wrong answer. */
static void check_unrecorded(tpn_context *ctx, const tensor *y) {
    for (uint32_t slot = 0; !(y->handle.slot & PERSISTENT_SLOT) && slot <= y->handle.slot; slot++) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        for (int i = 0; t->node && i < t->node->count; i++)
            if (may_come_from_x(ctx, t->node->in[i])) t->pass = ctx->pass;
        for (tensor *const *source = t->sources; source && *source; source++)
            if (may_come_from_x(ctx, *source)) t->pass = ctx->pass;
    }
    if (may_come_from_x(ctx, y))
        tpn_fail(ctx, TPN_ERROR_GRADIENT,
                 "%s depends on x, but was not recorded; compute it outside inference scopes, and with "
                 "tpn_derivative in place of tpn_vjp or tpn_backward",
                 name_or(y, "y"));
}

/* Nothing needs a gradient but the x[], and what comes from them up to y. */
static void mark_paths(tpn_context *ctx, const tensor *y, inputs x) {
    uint32_t from = UINT32_MAX;
    for (int i = 0; i < x.count; i++)
        if (first_slot_after(x.at[i]) < from) from = first_slot_after(x.at[i]);
    tpn_mark_paths_from(ctx, from, y, x);
    if (y->pass != ctx->pass && x.count > 0) check_unrecorded(ctx, y);
}

/* A result has memory of its own, so it is copied if it is the seed, a view, or another's result too. */
static tpn_tensor collect(const backward_pass *p, tensor *t, bool recorded) {
    tensor *g = t->incoming;
    if (!g) return handle_of(p->ctx, tpn_filled(p->ctx, &p->ctx->scoped, dtype_of(t), layout_of(t), 0));
    bool fresh = g == g->owner && was_made_by(p, g) && g->references == 1 && dtype_of(g) == dtype_of(t);
    if (fresh) return handle_of(p->ctx, g);
    if (!recorded) return handle_of(p->ctx, tpn_convert(p->ctx, g, dtype_of(t)));
    return dtype_of(g) == dtype_of(t) ? tpn_clone(g->handle) : tpn_cast(g->handle, dtype_of(t));
}

static bool check_request(tpn_context *ctx, const tensor *y, const tensor *seed, int count,
                          const tpn_tensor *x, const tpn_tensor *grads) {
    if (count < 0 || (count > 0 && (!x || !grads)))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "x or grads is NULL, or their count negative");
    if (ctx->status || !check_no_pass_runs(ctx) || !tpn_check_float(ctx, dtype_of(y)) ||
        (seed && !tpn_check_same_dtype(y, seed)))
        return false;
    if (seed && !same_shape(layout_of(y), layout_of(seed)))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the seed is %s, but y is %s", SHAPE_TEXT(layout_of(seed)),
                 SHAPE_TEXT(layout_of(y)));
    for (int i = 0; i < count && !ctx->status; i++)
        if (operand(ctx, x[i]) && !is_tracked(look_up(x[i])))
            tpn_fail(ctx, TPN_ERROR_GRADIENT, "%s has no gradient; compute y from the result of tpn_variable",
                     name_or(look_up(x[i]), "x"));
    return !ctx->status;
}

bool tpn_mark_paths(const char *call, tensor *y, tensor *x) {
    tpn_context *ctx = y->handle.ctx;
    if (begin_call(ctx, call) && check_request(ctx, y, NULL, 1, &x->handle, &x->handle))
        mark_paths(ctx, y, INPUTS(x));
    return !ctx->status;
}

/* t[] is y, and the seed or NULL. */
static void find_gradients(tpn_context *ctx, const char *call, tensor **t, inputs asked, tpn_tensor *grads,
                           bool recorded) {
    mark_paths(ctx, t[0], asked);
    backward_pass p = {ctx, call, .first_slot = ctx->scoped.count, .number = ctx->pass};
    for (int i = 0; i < asked.count; i++)
        asked.at[i]->asked_for = true;
    run(&p, t[0], t[1], recorded);
    for (int i = 0; i < asked.count; i++) {
        grads[i] = collect(&p, asked.at[i], recorded);
        if (!ctx->status && asked.at[i]->incoming && !(recorded && ctx->recording))
            tpn_note_sources(ctx, look_up(grads[i]), (inputs){t[1] ? 2 : 1, t});
    }
    for (int i = 0; i < asked.count; i++) {
        tensor *x = asked.at[i];
        if (x->incoming) x->incoming->owner->references--;
        x->incoming = NULL;
        x->asked_for = false;
    }
    tpn_blame(ctx, call);
}

tpn_status tpn_gradients_of(const char *call, tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x,
                            tpn_tensor *grads, bool recorded) {
    tensor *t[2] = {NULL, NULL};
    tpn_context *ctx = enter_all(call, is_none(seed) ? 1 : 2, (tpn_tensor[]){y, seed}, t);
    if (check_request(ctx, t[0], t[1], count, x, grads)) {
        /* The caller may pass one array as both x and grads. */
        tensor **asked = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof(tensor *));
        for (int i = 0; asked && i < count; i++)
            asked[i] = look_up(x[i]);
        if (asked) find_gradients(ctx, call, t, (inputs){count, asked}, grads, recorded);
    }
    for (int i = 0; ctx->status && grads && i < count; i++)
        grads[i] = failed(ctx);
    return ctx->status;
}

tpn_status tpn_vjp(tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x, tpn_tensor *grads) {
    return tpn_gradients_of("vjp", y, seed, count, x, grads, false);
}
