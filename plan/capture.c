/* Recording the commands that a step issues, and issuing them again. */
#include "tapeline/replay.h"

#include "src/compute.h"

/* A plan's handle is that of a tensor whose data is this. So it dies with its scope, before any tensor that
 * it uses. */
typedef struct plan {
    struct plan *older;
    uint32_t slot;
    recorded_command *first, **end;
    void *compiled;
    tensor **written; /* the owners of all that a replay overwrites */
    uint32_t written_count;
} step_plan;

static void *keep(tpn_context *ctx, const void *thing, size_t size) {
    void *copy = ctx->status ? NULL : take(ctx, &ctx->scoped.host, size);
    return copy ? memcpy(copy, thing, size) : NULL;
}

/* A command's views may be on the stack, and so may their layouts and numbers. */
static const view *keep_view(tpn_context *ctx, const view *v) {
    view *copy = v ? keep(ctx, v, sizeof *v) : NULL;
    if (!copy) return NULL;
    copy->layout = v->layout->rank ? keep(ctx, v->layout, sizeof *v->layout) : tpn_scalar_layout();
    if (v->kind == IMMEDIATE) copy->data = keep(ctx, v->data, (size_t)element_size(v->dtype));
    return copy;
}

void tpn_add_to_draft(tpn_context *ctx, kernel *run, const command *c) {
    recorded_command *r = keep(ctx, &(recorded_command){NULL, run, *c}, sizeof *r);
    if (!r) return;
    r->command.out = keep_view(ctx, c->out);
    for (int i = 0; i < c->inputs; i++)
        r->command.in[i] = keep_view(ctx, c->in[i]);
    if (run == ctx->backend->reduce) {
        r->command.reduce.space = keep(ctx, c->reduce.space, sizeof *c->reduce.space);
        r->command.reduce.tally = keep_view(ctx, c->reduce.tally);
    }
    *ctx->draft->end = r;
    ctx->draft->end = &r->next;
}

/* Counts the tensors that the step made or wrote to, and lists them if there is a list. */
static uint32_t list_written(tpn_context *ctx, const step_plan *p, uint64_t since) {
    const region *regions[] = {&ctx->scoped, &ctx->lasting};
    uint32_t count = 0;
    for (int r = 0; r < 2; r++) {
        for (uint32_t slot = 0; slot < regions[r]->count; slot++) {
            tensor *t = tensor_at(regions[r], slot);
            if (t->written_at <= since && !(r == 0 && slot > p->slot && t->capacity > 0)) continue;
            if (p->written) p->written[count] = t;
            count++;
        }
    }
    return count;
}

static void complete(tpn_context *ctx, step_plan *p, uint64_t since) {
    p->written_count = list_written(ctx, p, since);
    p->written = take(ctx, &ctx->scoped.host, (uint64_t)p->written_count * sizeof(tensor *));
    if (!p->written) return;
    list_written(ctx, p, since);
    if (p->first && ctx->backend->compile) p->compiled = ctx->backend->compile(ctx->device, p->first);
    tpn_report_fault(ctx);
    p->older = ctx->plans;
    ctx->plans = p;
}

tpn_plan tpn_record(tpn_context *ctx, void (*step)(void *user), void *user) {
    tpn_plan none = {or_no_context(ctx), 0, 0};
    if (!begin_call(ctx, "record") || !check_not_drafting(ctx, "record another")) return none;
    if (!step) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the step is NULL"), none;
    region_mark mark = region_position(&ctx->scoped);
    step_plan *p = keep(ctx, &(step_plan){.slot = mark.count}, sizeof *p);
    const tensor *anchor =
        tpn_new_record(ctx, &ctx->scoped, (view){p, tpn_scalar_layout(), TPN_U8, IN_MEMORY});
    if (!anchor) return none;

    struct frame *scope = ctx->scope;
    bool recording = ctx->recording;
    uint64_t since = ctx->writes;
    p->end = &p->first;
    ctx->draft = p;
    memset(&ctx->scratch, 0, sizeof ctx->scratch);
    step(user);
    ctx->draft = NULL;
    ctx->call = "record";
    if (ctx->scope != scope) tpn_fail(ctx, TPN_ERROR_SCOPE, "the step began a scope, and did not end it");
    ctx->scope = scope;
    ctx->recording = recording;
    if (!ctx->status) complete(ctx, p, since);
    if (!ctx->status) return (tpn_plan){ctx, anchor->handle.slot, anchor->handle.generation};
    tpn_rewind(ctx, &ctx->scoped, mark); /* its tensors would never get values */
    return none;
}

void tpn_discard_plans(tpn_context *ctx, uint32_t first_slot) {
    for (; ctx->plans && ctx->plans->slot >= first_slot; ctx->plans = ctx->plans->older)
        if (ctx->plans->compiled) ctx->backend->discard_compiled(ctx->device, ctx->plans->compiled);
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
        begin_call(ctx, "replay") && check_not_drafting(ctx, "replay another") ? find_plan(plan) : NULL;
    if (!p) return tpn_error(ctx);
    ctx->writes++;
    for (uint32_t i = 0; i < p->written_count; i++)
        p->written[i]->written_at = ctx->writes;
    if (p->compiled) ctx->backend->run_compiled(ctx->device, p->compiled);
    for (const recorded_command *r = p->compiled ? NULL : p->first; r && !ctx->device->fault.status;
         r = r->next)
        r->run(ctx->device, &r->command);
    tpn_report_fault(ctx);
    return ctx->status;
}
