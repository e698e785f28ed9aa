/* The backward pass: one walk down the tape, in which each op turns the gradient that has arrived at its
 * output into gradients for its inputs. */
#include "inspect/watch.h"

/* Smaller temporaries are not worth recycling. */
enum { RECYCLE_FROM_BYTES = 256 };

typedef struct {
    tpn_context *ctx;
    bool to_leaves;   /* add into the leaves' gradients; else only what was asked for counts */
    uint32_t first;   /* the first slot that the pass made itself */
    int64_t waiting;  /* ops that a gradient has arrived at, and that have not had their turn */
    watcher *watcher; /* or NULL */
} pass;

/* ---- Temporaries. Unless the pass is being recorded, memory that no gradient views is free again. ---- */

static bool is_own(const pass *p, const tensor *owner) {
    return owner->handle.slot >= p->first && owner->handle.slot < LASTING_SLOT && owner->capacity > 0;
}

static bool is_temporary(const pass *p, const tensor *owner) {
    return !p->ctx->recording && is_own(p, owner);
}

static bool is_spare(const pass *p, const tensor *g) {
    return is_temporary(p, g->owner) && g->owner->holders == 1 && layout_of(g)->dense;
}

static void recycle_if_idle(const pass *p, tensor *owner) {
    if (owner->capacity < RECYCLE_FROM_BYTES || owner->holders > 0 || !is_temporary(p, owner)) return;
    owner->holders = 1; /* now the list's */
    owner->next_recycled = p->ctx->recycled;
    p->ctx->recycled = owner;
}

static void set_incoming(const pass *p, tensor *t, tensor *g) {
    tensor *old = t->incoming;
    t->incoming = g;
    if (g) g->owner->holders++;
    if (!old) return;
    old->owner->holders--;
    recycle_if_idle(p, old->owner);
}

/* ---- One op ---- */

static bool needs_gradient(const pass *p, const tensor *t) {
    return p->to_leaves ? is_tracked(t) : t->pass == p->ctx->pass;
}

/* A tensor that is used several times gets the sum of their gradients. */
static bool keeps_gradient(const pass *p, const tensor *t) { return p->to_leaves && t->grad; }
static tensor *sum_so_far(const pass *p, const tensor *t) {
    return keeps_gradient(p, t) ? t->grad : t->incoming;
}

static void deliver(pass *p, tensor *t, tensor *g) {
    tensor *sum = sum_so_far(p, t);
    if (!sum) {
        set_incoming(p, t, g);
        p->waiting += t->node != NULL;
    } else if (keeps_gradient(p, t)) {
        tpn_map_over(p->ctx, sum, FORMULA_add, dtype_of(t), INPUTS(sum, g));
    } else if (is_spare(p, sum)) {
        tpn_map_into(p->ctx, sum, FORMULA_add, dtype_of(t), INPUTS(sum, g));
    } else if ((sum = operand(p->ctx, tpn_add(sum->handle, g->handle))) != NULL) {
        set_incoming(p, t, sum);
    }
}

/* That sum, if an op may add to it by itself: which saves a temporary, and a pass over it. */
static tensor *open_sum(const pass *p, const node *n, const tensor *t) {
    tensor *sum = n->op->adds_to_sum && !p->watcher ? sum_so_far(p, t) : NULL;
    if (!sum || (!keeps_gradient(p, t) && !is_spare(p, sum))) return NULL;
    for (int i = 0; i < n->count; i++)
        if (n->in[i]->owner == sum) return NULL;
    touch(p->ctx, sum);
    return sum;
}

static void check_unchanged(tpn_context *ctx, const node *n, const tensor *t, const char *role) {
    if (t->owner->written_at <= n->recorded_at) return;
    const tensor *seen =
        n->whole ? t->owner : t; /* a composite op's own views would mean nothing to its user */
    tpn_fail(ctx, TPN_ERROR_GRADIENT,
             "%s saved its %s %s, which has been modified since; write after backward, or to a tpn_clone",
             (n->whole ? n->whole : n)->op->name, role,
             name_or(t, name_or(t->owner, SHAPE_TEXT(layout_of(seen)))));
}

static void check_saved(tpn_context *ctx, const tensor *t) {
    const node *n = t->node;
    if (n->op->saves & SAVES_OUTPUT) check_unchanged(ctx, n, t, "output");
    for (int i = 0; i < n->count; i++)
        if (n->op->saves & SAVES_INPUTS || (n->op->saves & SAVES_INDICES && !is_float(dtype_of(n->in[i]))))
            check_unchanged(ctx, n, n->in[i], i < n->count - n->op->hidden ? "input" : "tensor");
}

static void step_back(pass *p, tensor *t) {
    tpn_context *ctx = p->ctx;
    const node *n = t->node;
    int last = n->count - 1;
    while (last >= 0 && !needs_gradient(p, n->in[last]))
        last--;
    if (last >= 0 && n->recorded_at != ctx->writes) check_saved(ctx, t);

    uint32_t made = ctx->scoped.count;
    void *memo = NULL;
    request r = {ctx, 0, n->in, t, n->args, t->incoming, false, &memo, NULL};
    for (; r.input <= last && !ctx->status; r.input++) {
        tensor *in = n->in[r.input];
        if (!needs_gradient(p, in)) continue;
        r.g_is_spare = r.input == last && !t->asked_for && is_spare(p, r.g) && !p->watcher;
        r.sum = open_sum(p, n, in);
        tpn_tensor reply = n->op->gradient(&r);
        tensor *answer = is_none(reply) ? NULL : operand(ctx, reply), *g = answer;
        if (g && (layout_of(g) != layout_of(in) || dtype_of(g) != dtype_of(in)))
            g = operand(ctx, tpn_sum_to(g, layout_of(in), dtype_of(in)));
        if (!IS_COMPACT && p->watcher) tpn_watch(p->watcher, &r, answer, g, sum_so_far(p, in));
        if (g) deliver(p, in, g);
    }
    if (!t->asked_for) set_incoming(p, t, NULL);
    for (; made < ctx->scoped.count; made++)
        recycle_if_idle(p, tensor_at(&ctx->scoped, made));
}

/* ---- The pass. After an error it still walks on, to leave no gradient waiting. ---- */

static void run(pass *p, tensor *y, tensor *seed, bool recorded, const char *call) {
    tpn_context *ctx = p->ctx;
    bool was_recording = ctx->recording;
    ctx->recording = was_recording && recorded;
    ctx->in_backward = true;
    watcher trapper;
    if (!p->watcher && is_trapping(ctx)) p->watcher = memset(&trapper, 0, sizeof trapper);
    if (p->watcher) p->watcher->traps = swap_traps(ctx, NO_TRAPS);
    if (!seed) seed = tpn_filled(ctx, &ctx->scoped, dtype_of(y), layout_of(y), 1);
    if (seed && needs_gradient(p, y)) deliver(p, y, seed);
    for (uint32_t slot = y->handle.slot; p->waiting > 0; slot--) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        if (!t->incoming || !t->node) continue;
        p->waiting--;
        ctx->call = call;
        step_back(p, t);
    }
    if (!IS_COMPACT && p->watcher) {
        tpn_end_step(p->watcher);
        swap_traps(ctx, p->watcher->traps);
        p->watcher = NULL;
    }
    ctx->in_backward = false;
    ctx->recycled = NULL;
    ctx->recording = was_recording;
    tpn_blame(ctx, call);
}

static bool check_no_pass_runs(tpn_context *ctx) {
    return !ctx->in_backward || tpn_fail(ctx, TPN_ERROR_GRADIENT,
                                         "one backward pass cannot start inside another; write the gradient "
                                         "with ops, or compute it in a second context");
}

tpn_status tpn_watched_backward(const char *call, tpn_tensor loss, watcher *w) {
    tensor *y = enter(loss, call);
    if (!y || !check_no_pass_runs(loss.ctx)) return tpn_error(loss.ctx);
    tpn_context *ctx = loss.ctx;
    if (IS_COMPACT && w) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a compact build has no traces");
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
    run(&(pass){ctx, true, mark.count, 0, w}, y, NULL, false, call);
    tpn_rewind(ctx, &ctx->scoped, mark);
    return ctx->status;
}

tpn_status tpn_backward(tpn_tensor loss) { return tpn_watched_backward("backward", loss, NULL); }

/* Marks the x[], and all that comes from them up to y: nothing else needs a gradient. */
static void mark_paths(tpn_context *ctx, const tensor *y, int count, const tpn_tensor *x) {
    if (++ctx->pass == 0) ctx->pass = 1;
    uint32_t from = UINT32_MAX;
    for (int i = 0; i < count; i++) {
        tensor *t = look_up(x[i]);
        t->pass = ctx->pass;
        t->asked_for = true;
        uint32_t slot = x[i].slot & LASTING_SLOT ? 0 : x[i].slot;
        if (slot < from) from = slot;
    }
    for (uint32_t slot = from; y->node && slot <= y->handle.slot; slot++) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        for (int i = 0; t->node && i < t->node->count; i++)
            if (t->node->in[i]->pass == ctx->pass) t->pass = ctx->pass;
    }
}

/* A result has memory of its own, so it is copied if it is the seed, a view, or another's result too. */
static tpn_tensor collect(const pass *p, tensor *t, bool recorded) {
    tensor *g = t->incoming;
    if (!g) return handle_of(p->ctx, tpn_filled(p->ctx, &p->ctx->scoped, dtype_of(t), layout_of(t), 0));
    bool fresh = g == g->owner && is_own(p, g) && g->holders == 1;
    if (fresh) return handle_of(p->ctx, g);
    return recorded ? tpn_clone(g->handle) : handle_of(p->ctx, tpn_convert(p->ctx, g, dtype_of(g)));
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

tpn_status tpn_pull_back(const char *call, tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x,
                         tpn_tensor *grads, bool recorded) {
    tensor *t[2] = {NULL, NULL};
    tpn_context *ctx = enter_all(call, is_none(seed) ? 1 : 2, (tpn_tensor[]){y, seed}, t);
    if (check_request(ctx, t[0], t[1], count, x, grads)) {
        /* The caller may pass one array as both x and grads. */
        tensor **asked = take(ctx, &ctx->scoped.host, (uint64_t)count * sizeof(tensor *));
        for (int i = 0; asked && i < count; i++)
            asked[i] = look_up(x[i]);
        if (asked) {
            pass p = {ctx, false, ctx->scoped.count, 0, NULL};
            mark_paths(ctx, t[0], count, x);
            run(&p, t[0], t[1], recorded, call);
            for (int i = 0; i < count; i++)
                grads[i] = collect(&p, asked[i], recorded);
            for (int i = 0; i < count; i++) {
                if (asked[i]->incoming) asked[i]->incoming->owner->holders--;
                asked[i]->incoming = NULL;
                asked[i]->asked_for = false;
            }
            tpn_blame(ctx, call);
        }
    }
    for (int i = 0; ctx->status && grads && i < count; i++)
        grads[i] = failed(ctx);
    return ctx->status;
}

tpn_status tpn_vjp(tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x, tpn_tensor *grads) {
    return tpn_pull_back("vjp", y, seed, count, x, grads, false);
}
