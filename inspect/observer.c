#include "inspect/observer.h"

#include "inspect/describe.h"
#include "inspect/trap.h"

/* ---- Tracing: what each input gets from a step ---- */

static tpn_tensor not_finite(tpn_tensor x) { return tpn_maximum(tpn_isnan(x), tpn_isinf(x)); }

/* Whether the answer is finite where g is not, or where the op's answer to a g of ones is not. */
static bool met_strong_zero(const request *r, const tensor *answer) {
    const op *producer = r->out->node->op;
    side_scope a = tpn_begin_side_scope(r->ctx);
    request plain = *r;
    void *cache = *r->cache; /* what the op leaves there now is not for the pass */
    plain.cache = &cache;
    plain.g = tpn_filled(r->ctx, &r->ctx->scoped, dtype_of(r->g), layout_of(r->g), 1);
    tpn_tensor spoiled = not_finite(plain.g ? producer->gradient(&plain) : answer->handle);
    if (producer->elementwise) spoiled = tpn_maximum(spoiled, not_finite(r->g->handle));
    bool met = any(tpn_gt(spoiled, not_finite(answer->handle)));
    tpn_end_side_scope(&a);
    return met;
}

/* A copy that the pass will not recycle. Holding t itself would change where the pass adds, and so its
 * bits. */
static tensor *held(tensor *t) {
    if (!t) return NULL;
    t = tpn_convert(t->handle.ctx, t, dtype_of(t));
    if (t) t->references++;
    return t;
}

static void note_sent(pass_observer *o, const request *r, int input, const tensor *answer, tensor *gradient) {
    tensor *earlier = o->sent[input];
    o->sent[input] = held(earlier ? operand(r->ctx, tpn_add(earlier->handle, gradient->handle)) : gradient);
    o->strong_zero = o->strong_zero || (!r->ctx->status && met_strong_zero(r, answer));
}

/* ---- Trapping: the op's answer, its sum over broadcast axes, and its sum with the input's others ---- */

static tensor *called(const char *name, tensor *t) {
    tensor *alias = tpn_new_view(t, layout_of(t), 0);
    if (alias) alias->name = name;
    return alias;
}

static void trap_gradient(const pass_observer *o, const request *r, int input, tensor *answer,
                          tensor *gradient, tensor *sum) {
    tpn_context *ctx = r->ctx;
    side_scope a = tpn_begin_side_scope(ctx);
    inputs own = shown_inputs(o->step);
    tensor **in = allocate(ctx, &ctx->scoped.host, ((uint64_t)own.count + 1) * sizeof(tensor *));
    if (in) {
        memcpy(in, own.at, (size_t)own.count * sizeof(tensor *));
        in[own.count] = called("g", o->g);
    }
    const tensor *t = own.at[input];
    bool elementwise = o->step->op->elementwise && same_shape(layout_of(answer), layout_of(o->out));
    tpn_trap(ctx, &(trap_check){answer, {own.count + 1, in}, elementwise, t, input, NULL});
    if (gradient != answer)
        tpn_trap(ctx, &(trap_check){gradient, INPUTS(called("its term", answer)), false, t, input, NULL});
    if (sum) {
        inputs terms = INPUTS(called("its sum so far", sum), called("one more term", gradient));
        tpn_trap(ctx, &(trap_check){tpn_map(ctx, dtype_of(t), FORMULA_add, dtype_of(t), terms), terms, true,
                                    t, input, NULL});
    }
    tpn_end_side_scope(&a);
    tpn_explain(ctx, "%s", o->step->op->name);
}

/* ---- Steps ---- */

static void end_step(pass_observer *o) {
    if (!o->trace || !o->step || o->out->handle.ctx->status) return;
    side_scope a = tpn_begin_side_scope(o->out->handle.ctx);
    o->trace(o);
    tpn_end_side_scope(&a);
}

static void begin_step(pass_observer *o, const request *r) {
    end_step(o);
    o->step = shown_node(r->out);
    o->out = r->out;
    o->g = o->trace || o->step != r->out->node ? held(r->g) : r->g;
    o->strong_zero = false;
    size_t size = (size_t)o->step->count * sizeof(tensor *);
    o->sent = o->trace ? allocate(r->ctx, &r->ctx->scoped.host, size) : NULL;
    if (o->sent) memset(o->sent, 0, size);
}

static void on_gradient(observer *self, const request *r, tensor *answer, tensor *gradient, tensor *sum) {
    pass_observer *o = (pass_observer *)self;
    const node *part = r->out->node;
    const tensor *t = r->in[r->input];
    if (o->out != r->out && (!o->step || o->step != part->parent)) begin_step(o, r);
    bool in_composite = o->step != part;
    if (!gradient || r->ctx->status || (in_composite && t->node && t->node->parent == o->step)) return;
    int input = in_composite ? 0 : r->input;
    while (input + 1 < o->step->count && o->step->in[input] != t)
        input++;
    if (o->traps && r->ctx->trap_singular && !part->in_gradient) tpn_trap_singular(o->step, o->out, input);
    if (o->traps && !r->ctx->status) trap_gradient(o, r, input, answer, gradient, sum);
    if (o->trace && !r->ctx->status) note_sent(o, r, input, answer, gradient);
}

static void on_end(observer *self) { end_step((pass_observer *)self); }

pass_observer tpn_pass_observer(bool traps, step_tracer *trace) {
    return (pass_observer){{on_gradient, on_end}, .traps = traps, .trace = trace};
}

observer *tpn_new_trapping_observer(tpn_context *ctx) {
    pass_observer *o = allocate(ctx, &ctx->scoped.host, sizeof *o);
    if (!o) return NULL;
    *o = tpn_pass_observer(true, NULL);
    return &o->hooks;
}
