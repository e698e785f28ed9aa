/* Derivatives of any order, from backward passes and forward sweeps that are themselves recorded. */
#include "autograd/derivatives.h"

#include "autograd/ops/ops.h"

static tpn_tensor gradient_of(const char *call, tpn_tensor y, tpn_tensor seed, tpn_tensor x) {
    tpn_tensor result;
    tpn_gradients_of(call, y, seed, 1, &x, &result, true);
    return result;
}

tpn_tensor tpn_recorded_gradient(const char *call, tpn_tensor y, tpn_tensor seed, tpn_tensor x) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){y, x}, t);
    if (ctx->status) return failed(ctx);
    bool was_recording = ctx->recording;
    ctx->recording = true;
    tpn_tensor result = gradient_of(call, y, seed, x);
    ctx->recording = was_recording;
    return result;
}

/* Traps watch backward passes, and a sweep runs without them. So if they are on, this runs a pass along the
 * path. */
static void watch_path(const char *call, const tape_path *p) {
    tpn_context *ctx = p->x->handle.ctx;
    region_mark mark = region_position(&ctx->scoped);
    tpn_tensor unused;
    if (ctx->traps) tpn_gradients_of(call, p->y->handle, TPN_NONE, 1, &p->x->handle, &unused, false);
    tpn_rewind(ctx, &ctx->scoped, mark);
}

tpn_tensor tpn_derivative(tpn_tensor y, tpn_tensor x) { return gradient_of("derivative", y, TPN_NONE, x); }

tpn_tensor tpn_hessian(tpn_tensor y, tpn_tensor x) {
    return tpn_jacobian_as("hessian", tpn_recorded_gradient("hessian", y, TPN_NONE, x), x);
}

/* ---- Products with a vector ---- */

static bool check_vector(const char *call, tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    tensor *t[3];
    tpn_context *ctx = enter_all(call, 3, (tpn_tensor[]){y, x, v}, t);
    if (ctx->status || !tpn_check_same_dtype(t[1], t[2])) return false;
    return same_shape(layout_of(t[1]), layout_of(t[2])) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "v is %s, but x is %s", SHAPE_TEXT(layout_of(t[2])),
                    SHAPE_TEXT(layout_of(t[1])));
}

/* u^T J is linear in u, so its gradient by u, seeded with v, is J v. */
static tpn_tensor jvp_by_two_passes(tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    tpn_tensor u = finish(tpn_variable(tpn_ones(y.ctx, tpn_dtype_of(y), tpn_shape_of(y))), "jvp");
    return gradient_of("jvp", tpn_recorded_gradient("jvp", y, u, x), v, u);
}

/* The result has memory of its own. */
static tpn_tensor jvp_by_sweep(const tape_path *p, tpn_tensor v) {
    static const op jvp = {.name = "jvp"};
    tpn_context *ctx = v.ctx;
    inputs in = INPUTS(p->y, p->x, look_up(v));
    watch_path(jvp.name, p);
    const trap_hooks *traps = suspend_traps(ctx);
    tensor *result = operand(ctx, tpn_clone(tpn_squeeze(tpn_sweep_forward(p, tpn_unsqueeze(v, 0)), 0)));
    ctx->traps = traps;
    if (result && traps) traps->check_op(ctx, &jvp, result, in);
    if (result && !ctx->recording && p->count > 0) tpn_note_sources(ctx, result, in);
    return finish(handle_of(ctx, result), jvp.name);
}

tpn_tensor tpn_jvp(tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    if (!check_vector("jvp", y, x, v)) return failed(y.ctx);
    tape_path p = tpn_find_path("jvp", look_up(y), look_up(x));
    if (y.ctx->status) return failed(y.ctx);
    return tpn_can_sweep(&p) ? jvp_by_sweep(&p, v) : jvp_by_two_passes(y, x, v);
}

tpn_tensor tpn_hvp(tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    if (!check_vector("hvp", y, x, v)) return failed(y.ctx);
    return gradient_of("hvp", tpn_recorded_gradient("hvp", y, TPN_NONE, x), v, x);
}
