/* Ops that users write. On the tape, what forward saved follows the inputs, so that it is checked as they
 * are. */
#include "tapeline/custom.h"

#include "autograd/ops/ops.h"

typedef struct {
    op op;
    tpn_custom_op user_op;
    tpn_custom_call call;
    tpn_tensor result; /* as forward returned it */
} custom;

/* ---- Calling the user's code, which may not end the scopes around it or write to its arguments ---- */

typedef struct {
    struct frame *scope;
    bool recording;
    uint64_t writes;
} outside;

static outside enter_user_code(tpn_context *ctx, bool records) {
    outside o = {ctx->scope, ctx->recording, ctx->writes};
    ctx->scope = NULL;
    tpn_scope own = records ? tpn_begin(ctx) : tpn_begin_inference(ctx);
    (void)own; /* what it holds joins the scope outside */
    return o;
}

static void leave_user_code(tpn_context *ctx, outside o, const custom *c, const char *which, inputs given) {
    ctx->scope = o.scope;
    ctx->recording = o.recording;
    if (ctx->status) {
        int call = (int)strcspn(ctx->message, ":"); /* tpn_custom_fail leaves it empty */
        tpn_explain(ctx, "in its %s%s%.*s", which, call ? ": " : "", call, ctx->message);
    }
    ctx->call = c->op.name;
    for (int i = 0; i < given.count; i++)
        if (given.at[i]->owner->written_at > o.writes)
            tpn_fail(ctx, TPN_ERROR_READ_ONLY,
                     "its %s wrote to a tensor that it was given; write to a tpn_clone", which);
}

/* ---- Values whose derivative is not known. They depend on `sources`, and asking how is an error. ---- */

static tpn_tensor refuse_gradient(const request *r) {
    tpn_fail(r->ctx, TPN_ERROR_GRADIENT, "%s has no second derivative, as %s", r->out->node->op->name,
             (const char *)r->args);
    return TPN_NONE;
}

static tpn_tensor opaque(const custom *c, tpn_tensor value, inputs sources, const char *reason) {
    tpn_context *ctx = value.ctx;
    tensor *t = operand(ctx, value);
    op *o = t ? allocate(ctx, &ctx->scoped.host, sizeof *o) : NULL;
    if (!o) return failed(ctx);
    *o = (op){c->op.name, refuse_gradient, .saves = SAVES_NOTHING};
    return record_with(ctx, o, tpn_new_view(t, layout_of(t), 0), sources, reason, 0);
}

/* ---- Backward ---- */

static bool check_gradient(tpn_context *ctx, tpn_tensor gradient, int input, const tensor *x) {
    const tensor *g = operand(ctx, gradient);
    if (!g) tpn_explain(ctx, "grads[%d]", input);
    if (!g || (same_shape(layout_of(g), layout_of(x)) && dtype_of(g) == dtype_of(x))) return g;
    bool dtypes = dtype_of(g) != dtype_of(x);
    return tpn_fail(ctx, dtypes ? TPN_ERROR_DTYPE : TPN_ERROR_SHAPE,
                    "grads[%d] is %s %s, but x[%d] is %s %s; %s", input, tpn_dtype_name(dtype_of(g)),
                    SHAPE_TEXT(layout_of(g)), input, tpn_dtype_name(dtype_of(x)), SHAPE_TEXT(layout_of(x)),
                    dtypes ? "convert it with tpn_cast"
                           : "sum it over the axes along which the input was broadcast, or reshape it");
}

/* What backward sees. While it is being recorded, a saved float that is off the tape must not pass for a
 * constant. */
static tpn_custom_call call_for(const request *r, const custom *c) {
    tpn_custom_call call = c->call;
    call.y = r->out->handle;
    call.g = tpn_contiguous(r->g->handle);
    for (int i = 0; i < TPN_MAX_SAVED && r->ctx->recording; i++) {
        const tensor *t = is_none(call.saved[i]) ? NULL : look_up(call.saved[i]);
        bool is_input = false;
        for (int k = 0; k < call.count; k++)
            is_input = is_input || t == r->in[k];
        if (!t || is_input) continue; /* an input stays itself, even if forward returned it */
        if (t == look_up(c->result))
            call.saved[i] = call.y;
        else
            call.saved[i] = opaque(c, call.saved[i], (inputs){call.count, r->in},
                                   "its backward uses a tensor that forward saved; compute that again from x "
                                   "or y, or tpn_detach it in backward if it is a constant");
    }
    return call;
}

/* Why a gradient from backward cannot be differentiated, or NULL. */
static const char *why_opaque(const request *r, const custom *c, tpn_tensor gradient) {
    if (!c->user_op.higher_order)
        return "its backward is not known to be made of ops; write it with ops on x, y and g, and set "
               "higher_order";
    if (is_tracked(r->g) && !tpn_is_tracked(gradient))
        return "its backward gave a gradient that no op made from g; use ops, or TPN_NONE for zero";
    return NULL;
}

static tpn_tensor *all_gradients(const request *r, const custom *c) {
    tpn_context *ctx = r->ctx;
    const char *pass = ctx->call;
    int count = c->call.count;
    tpn_tensor *grads = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof *grads);
    tensor **given = allocate(ctx, &ctx->scoped.host, ((uint64_t)count + 2) * sizeof(tensor *));
    tpn_custom_call call = call_for(r, c);
    if (!grads || !given || ctx->status) return NULL;
    for (int i = 0; i < count; i++) {
        grads[i] = TPN_NONE;
        given[i] = r->in[i];
    }
    given[count] = r->g;
    given[count + 1] = r->out;

    outside o = enter_user_code(ctx, c->user_op.higher_order);
    if (!ctx->status) c->user_op.backward(&call, grads);
    leave_user_code(ctx, o, c, "backward", (inputs){count + 2, given});
    for (int i = 0; i < count && !ctx->status; i++) {
        if (is_none(grads[i]) || !check_gradient(ctx, grads[i], i, r->in[i])) continue;
        /* One tensor may serve several inputs, so the pass must not overwrite it. */
        look_up(grads[i])->owner->references++;
        const char *reason = ctx->recording ? why_opaque(r, c, grads[i]) : NULL;
        if (reason) grads[i] = opaque(c, grads[i], (inputs){count + 1, given}, reason);
    }
    ctx->call = pass;
    tpn_explain(ctx, "%s", c->op.name);
    return ctx->status ? NULL : grads;
}

static tpn_tensor custom_gradient(const request *r) {
    const custom *c = r->args;
    if (r->input >= c->call.count) return TPN_NONE;
    if (!*r->cache) *r->cache = all_gradients(r, c);
    const tpn_tensor *grads = *r->cache;
    return grads ? grads[r->input] : TPN_NONE;
}

/* ---- Forward ---- */

static custom *new_custom(tpn_context *ctx, const tpn_custom_op *o, void *user, int count,
                          const tpn_tensor *x) {
    custom *c = allocate(ctx, &ctx->scoped.host, sizeof *c);
    tpn_tensor *copies = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof *x);
    if (!c || !copies) return NULL;
    *c = (custom){.op = {tpn_copy_text(ctx, &ctx->scoped, o->name), custom_gradient, SAVES_BOTH,
                         .elementwise = o->elementwise, .is_custom = true, .reads_others = o->higher_order,
                         .gradient_text = o->formula ? tpn_copy_text(ctx, &ctx->scoped, o->formula) : NULL},
                  .user_op = *o,
                  .call = {ctx, count, memcpy(copies, x, (size_t)count * sizeof *x), .user = user}};
    return ctx->status ? NULL : c;
}

/* Puts what forward saved after the inputs in t[], and returns a view of the result that is the op's own. */
static tensor *run_forward(tpn_context *ctx, custom *c, int count, tensor **t) {
    tpn_custom_call call = c->call;
    const trap_hooks *traps = suspend_traps(ctx);
    outside o = enter_user_code(ctx, false);
    if (!ctx->status) c->result = c->user_op.forward(&call);
    leave_user_code(ctx, o, c, "forward", (inputs){count, t});
    ctx->traps = traps;

    if (is_none(c->result))
        tpn_fail(ctx, TPN_ERROR_HANDLE, "its forward returned TPN_NONE; return the result");
    if (ctx->status) return NULL;
    tensor *result = operand(ctx, c->result);
    tpn_explain(ctx, "the result of its forward");
    for (int i = 0; i < TPN_MAX_SAVED && !ctx->status; i++) {
        c->call.saved[i] = call.saved[i];
        if (!is_none(call.saved[i])) t[count + c->op.internal_inputs++] = operand(ctx, call.saved[i]);
        tpn_explain(ctx, "saved[%d]", i);
    }
    for (int i = 0; i < count && c->op.elementwise && !ctx->status; i++)
        if (!tpn_check_broadcasts_to(ctx, layout_of(t[i]), layout_of(result)))
            tpn_explain(ctx, "x[%d] of an elementwise op", i);
    return ctx->status ? NULL : tpn_new_view(result, layout_of(result), 0);
}

tpn_tensor tpn_custom(const tpn_custom_op *user_op, void *user, int count, const tpn_tensor *x) {
    tpn_context *ctx = NULL;
    for (int i = 0; x && i < count && !ctx; i++)
        ctx = x[i].ctx;
    if (!begin_call(ctx, "custom")) return failed(ctx);
    if (!user_op || !user_op->name || !user_op->forward || !user_op->backward)
        return handle_of(ctx,
                         tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the op needs a name, a forward and a backward"));
    custom *c = new_custom(ctx, user_op, user, count, x);
    tensor **t = allocate(ctx, &ctx->scoped.host, ((uint64_t)count + TPN_MAX_SAVED) * sizeof(tensor *));
    if (!c || !t || enter_all(c->op.name, count, x, t)->status) return failed(ctx);
    tensor *out = run_forward(ctx, c, count, t);
    tpn_tensor y = record_with(ctx, &c->op, out, (inputs){count + c->op.internal_inputs, t}, c, 0);
    ctx->call = "custom"; /* the name's copy will not last */
    return finish(y, c->op.name);
}

tpn_tensor tpn_custom_fail(const tpn_custom_call *call, tpn_status status, const char *message) {
    tpn_context *ctx = call ? call->ctx : NULL;
    if (begin_call(ctx, ""))
        tpn_fail(ctx, status > TPN_OK && status <= TPN_ERROR_RECORDING ? status : TPN_ERROR_ARGUMENT, "%s",
                 message ? message : "no reason was given");
    return failed(ctx);
}
