/* tpn_record captures the commands that a step issues in a plan, and tpn_replay runs them. */
#include "tapeline/replay.h"

#include "src/compute.h"

/* The owner of memory that a replay overwrites, and what that then holds. */
typedef struct {
    tensor *owner;
    uint8_t holds;
} written_tensor;

/* A plan's handle is that of a tensor whose data is this. So it dies with its scope, before any tensor that
 * it uses. */
typedef struct {
    finalizer on_free; /* first, so that it leads to the plan */
    command_list *commands;
    void *graph;
    written_tensor *written;
    uint32_t written_count;
    const tensor_list *awaited; /* as in capture_hook */
} step_plan;

typedef struct {
    capture_hook hook; /* first, so that it leads here */
    command_list **end;
    view *waiting[WORKSPACES]; /* the views of each workspace, in a list that runs through their data */
} capture_state;

static void *keep(tpn_context *ctx, const void *thing, size_t size) {
    void *copy = ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, size);
    return copy ? memcpy(copy, thing, size) : NULL;
}

/* A command's views may be on the stack, and so may their layouts and numbers. */
static const view *keep_view(tpn_context *ctx, const view *v) {
    view *copy = v ? keep(ctx, v, sizeof *v) : NULL;
    if (!copy) return NULL;
    copy->layout = v->layout->rank ? keep(ctx, v->layout, sizeof *v->layout) : tpn_scalar_layout();
    if (v->kind == IMMEDIATE) copy->data = keep(ctx, v->data, (size_t)element_size(v->dtype));
    capture_state *state = (capture_state *)ctx->capture;
    for (int i = 0; i < WORKSPACES; i++) {
        if (v->data != &state->hook.workspace_bytes[i]) continue;
        copy->data = state->waiting[i];
        state->waiting[i] = copy;
    }
    return copy;
}

static void place_workspaces(tpn_context *ctx, const capture_state *state) {
    for (int i = 0; i < WORKSPACES && !ctx->status; i++) {
        if (!state->waiting[i]) continue;
        void *memory = allocate_data(ctx, &ctx->scoped, (uint64_t)state->hook.workspace_bytes[i]);
        for (view *v = state->waiting[i], *next; v; v = next) {
            next = v->data;
            v->data = memory;
        }
    }
}

static void add_command(tpn_context *ctx, const command *c) {
    if (ctx->backend->check_supported) ctx->backend->check_supported(ctx->device, c);
    command_list *last = keep(ctx, &(command_list){NULL, *c}, sizeof *last);
    if (!last) return;
    command *copy = &last->command;
    for (int i = 0; i < c->inputs; i++)
        copy->in[i] = keep_view(ctx, c->in[i]);
    copy->out = keep_view(ctx, c->out);
    copy->second_out = keep_view(ctx, c->second_out);
    copy->workspace = keep_view(ctx, c->workspace);
    if (c->kind == COMMAND_REDUCE) copy->reduce.space = keep(ctx, c->reduce.space, sizeof *c->reduce.space);
    capture_state *state = (capture_state *)ctx->capture;
    *state->end = last;
    state->end = &last->next;
}

/* Counts the tensors that the step made or wrote to, and lists them if there is a list. */
static uint32_t list_written(tpn_context *ctx, const step_plan *p, uint64_t since) {
    const region *regions[] = {&ctx->scoped, &ctx->persistent};
    uint32_t count = 0;
    for (int r = 0; r < 2; r++) {
        for (uint32_t slot = 0; slot < regions[r]->count; slot++) {
            tensor *t = tensor_at(regions[r], slot);
            bool made = r == 0 && slot > p->on_free.slot && t->capacity > 0;
            if (t->written_at <= since && !made) continue;
            if (p->written) p->written[count] = (written_tensor){t, t->holds};
            if (p->written) t->holds = made ? HOLDS_NOTHING_YET : HOLDS_VALUES; /* until a replay */
            count++;
        }
    }
    return count;
}

static void free_graph(tpn_context *ctx, finalizer *self) {
    ctx->backend->free_graph(ctx->device, ((step_plan *)self)->graph);
}

static void complete(tpn_context *ctx, step_plan *p, uint64_t since) {
    p->written_count = list_written(ctx, p, since);
    p->written = allocate(ctx, &ctx->scoped.host, (uint64_t)p->written_count * sizeof *p->written);
    if (!p->written) return;
    list_written(ctx, p, since);
    if (p->commands && ctx->backend->build_graph)
        p->graph = ctx->backend->build_graph(ctx->device, p->commands);
    tpn_report_fault(ctx);
    if (!p->graph) return;
    p->on_free.older = ctx->finalizers;
    ctx->finalizers = &p->on_free;
}

tpn_plan tpn_record(tpn_context *ctx, void (*step)(void *user), void *user) {
    tpn_plan none = {or_no_context(ctx), 0, 0};
    if (!begin_call(ctx, "record") || !check_not_capturing(ctx, "record another")) return none;
    if (!step) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the step is NULL"), none;
    region_mark mark = region_position(&ctx->scoped);
    step_plan *p = keep(ctx, &(step_plan){.on_free = {.slot = mark.count, .run = free_graph}}, sizeof *p);
    const tensor *anchor =
        tpn_new_header(ctx, &ctx->scoped, (view){p, tpn_scalar_layout(), TPN_U8, IN_MEMORY});
    if (!anchor) return none;

    struct frame *scope = ctx->scope;
    bool recording = ctx->recording;
    capture_state state = {{.add = add_command, .began_at = ctx->writes}, .end = &p->commands};
    ctx->capture = &state.hook;
    step(user);
    ctx->capture = NULL;
    ctx->call = "record";
    if (state.hook.spoiled)
        tpn_fail(ctx, state.hook.spoiled, "the step %s and cleared that error, so a part of it is missing",
                 state.hook.spoiled == TPN_ERROR_MEMORY ? "ran out of memory"
                                                        : "made a call that cannot be recorded");
    if (ctx->scope != scope) tpn_fail(ctx, TPN_ERROR_SCOPE, "the step began a scope, and did not end it");
    ctx->scope = scope;
    ctx->recording = recording;
    p->awaited = state.hook.awaited;
    place_workspaces(ctx, &state);
    if (!ctx->status) complete(ctx, p, state.hook.began_at);
    if (!ctx->status) return (tpn_plan){ctx, anchor->handle.slot, anchor->handle.generation};
    tpn_rewind(ctx, &ctx->scoped, mark); /* its tensors would never get values */
    return none;
}

static const step_plan *find_plan(tpn_plan handle) {
    const tensor *anchor = look_up((tpn_tensor){handle.ctx, handle.slot, handle.generation});
    if (anchor) return anchor->view.data;
    return tpn_fail(
        handle.ctx, TPN_ERROR_HANDLE, "%s",
        handle.generation
            ? "the plan is stale, as its scope has ended and its tensors are gone; record it again"
            : "the plan is the result of a tpn_record that failed");
}

tpn_status tpn_replay(tpn_plan plan) {
    tpn_context *ctx = plan.ctx;
    const step_plan *p =
        begin_call(ctx, "replay") && check_not_capturing(ctx, "replay another") ? find_plan(plan) : NULL;
    if (!p) return tpn_error(ctx);
    for (const tensor_list *at = p->awaited; at; at = at->next)
        if (!tpn_check_computed(ctx, at->tensor)) return ctx->status;
    ctx->writes++;
    for (uint32_t i = 0; i < p->written_count; i++) {
        p->written[i].owner->written_at = ctx->writes;
        p->written[i].owner->holds = p->written[i].holds;
    }
    if (p->graph) ctx->backend->run_graph(ctx->device, p->graph);
    for (const command_list *at = p->graph ? NULL : p->commands; at && !ctx->device->fault.status;
         at = at->next)
        ctx->backend->kernels[at->command.kind](ctx->device, &at->command);
    tpn_report_fault(ctx);
    return ctx->status;
}
