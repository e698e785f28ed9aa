/* Capturing: the step is called, and its commands become a plan's instructions. Its tensors get buffers in
 * place of memory, so a step of any size is captured in the space of its bookkeeping. */
#include "plan/plan.h"

#include <limits.h>

typedef struct captured {
    instruction *instruction;
    struct captured *earlier;
} captured;

typedef struct {
    capture_hook hook; /* first, so that it leads here */
    plan *plan;
    captured *latest;
} capture_state;

/* The passes may double the instructions and the buffers, which an int counts. */
enum { MOST_CAPTURED = INT_MAX / 4 };

static bool check_room(tpn_context *ctx, int count) {
    return count < MOST_CAPTURED ||
           tpn_fail(ctx, TPN_ERROR_MEMORY, "a recorded step has at most %d commands and tensors",
                    MOST_CAPTURED);
}

static void reserve_buffer(tpn_context *ctx, view *v, uint64_t bytes) {
    plan *p = ((capture_state *)ctx->capture)->plan;
    if (bytes >= SIZE_MAX / 2) tpn_out_of_memory(ctx, bytes);
    v->buffer = check_room(ctx, p->buffer_count)
                    ? tpn_new_buffer(p, STORAGE_TEMPORARY, v->dtype, (int64_t)bytes)
                    : NULL;
    v->data = v->buffer ? v->buffer->address : NULL;
}

static void add_command(tpn_context *ctx, const command *c) {
    capture_state *state = (capture_state *)ctx->capture;
    plan *p = state->plan;
    if (ctx->backend->check_supported) ctx->backend->check_supported(ctx->device, c);
    captured *latest = check_room(ctx, p->captured_count) ? tpn_plan_array(p, 1, sizeof *latest) : NULL;
    instruction *made = tpn_new_instruction(p, c);
    if (!latest || !made) return;
    if (c->workspace && c->workspace->buffer) c->workspace->buffer->storage = STORAGE_WORKSPACE;
    *latest = (captured){made, state->latest};
    state->latest = latest;
    p->captured_count++;
}

void tpn_capture(plan *p, void (*step)(void *user), void *user) {
    tpn_context *ctx = p->ctx;
    const char *call = ctx->call;
    struct frame *scope = ctx->scope;
    bool recording = ctx->recording;
    capture_state state = {{add_command, reserve_buffer, .began_at = ctx->writes}, .plan = p};
    ctx->capture = &state.hook;
    step(user);
    ctx->capture = NULL;
    ctx->call = call;
    if (state.hook.spoiled)
        tpn_fail(ctx, state.hook.spoiled, "the step %s and cleared that error, so a part of it is missing",
                 state.hook.spoiled == TPN_ERROR_MEMORY ? "ran out of memory"
                                                        : "made a call that cannot be recorded");
    if (ctx->scope != scope) tpn_fail(ctx, TPN_ERROR_SCOPE, "the step began a scope, and did not end it");
    ctx->scope = scope;
    ctx->recording = recording;
    p->awaited = state.hook.awaited;

    p->code.at = tpn_plan_array(p, p->captured_count, sizeof(instruction *));
    if (!p->code.at) return;
    int place = p->code.count = p->captured_count;
    for (const captured *c = state.latest; c; c = c->earlier)
        p->code.at[--place] = c->instruction;
}
