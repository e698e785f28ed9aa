/* tpn_replay runs a plan's commands, and tells the tape what they have overwritten. */
#include "plan/plan.h"

/* Counts the tensors that the step wrote to, or made and left to the user. Lists them if there is a list. */
static uint32_t find_written(const plan *p, uint64_t since) {
    const region *regions[] = {&p->ctx->scoped, &p->ctx->persistent};
    uint32_t count = 0;
    for (int r = 0; r < 2; r++) {
        for (uint32_t slot = 0; slot < regions[r]->count; slot++) {
            tensor *t = tensor_at(regions[r], slot);
            const buffer *b = t->view.buffer;
            bool made = b && b->storage == STORAGE_RESULT && t->capacity > 0;
            if (!made && (b || t->written_at <= since)) continue;
            if (p->written) p->written[count] = (written_tensor){t, t->holds};
            if (p->written && made) t->holds = HOLDS_NOTHING_YET;
            count++;
        }
    }
    return count;
}

void tpn_list_written(plan *p, uint64_t since) {
    p->written_count = find_written(p, since);
    p->written = tpn_plan_array(p, p->written_count, sizeof *p->written);
    if (p->written) find_written(p, since);
}

static void free_graph(tpn_context *ctx, finalizer *self) {
    ctx->backend->free_graph(ctx->device, ((plan *)self)->graph);
}

void tpn_build_graph(plan *p) {
    tpn_context *ctx = p->ctx;
    if (!ctx->backend->build_graph || p->code.count == 0) return;
    command **commands = tpn_plan_array(p, p->code.count, sizeof(command *));
    if (!commands) return;
    for (int at = 0; at < p->code.count; at++)
        commands[at] = &p->code.at[at]->command;
    p->graph = ctx->backend->build_graph(ctx->device, (command_list){commands, p->code.count});
    tpn_report_fault(ctx);
    if (!p->graph) return;
    p->on_free.run = free_graph;
    p->on_free.older = ctx->finalizers;
    ctx->finalizers = &p->on_free;
}

plan *tpn_enter_plan(tpn_plan handle, const char *call) {
    if (!begin_call(handle.ctx, call)) return NULL;
    const tensor *anchor = look_up((tpn_tensor){handle.ctx, handle.slot, handle.generation});
    if (anchor) return anchor->view.data;
    return tpn_fail(
        handle.ctx, TPN_ERROR_HANDLE, "%s",
        handle.generation
            ? "the plan is stale, as its scope has ended and its tensors are gone; record it again"
            : "the plan is the result of a tpn_record or a tpn_compile that failed");
}

tpn_status tpn_replay(tpn_plan handle) {
    tpn_context *ctx = handle.ctx;
    bool may_run = begin_call(ctx, "replay") && check_not_capturing(ctx, "replay another");
    const plan *p = may_run ? tpn_enter_plan(handle, "replay") : NULL;
    if (!p) return tpn_error(ctx);
    for (const tensor_list *at = p->awaited; at; at = at->next)
        if (!tpn_check_computed(ctx, at->tensor)) return ctx->status;
    ctx->writes++;
    for (uint32_t i = 0; i < p->written_count; i++) {
        p->written[i].owner->written_at = ctx->writes;
        p->written[i].owner->holds = p->written[i].holds;
    }
    if (p->graph) ctx->backend->run_graph(ctx->device, p->graph);
    for (int at = 0; !p->graph && at < p->code.count && !ctx->device->fault.status; at++) {
        const command *c = &p->code.at[at]->command;
        ctx->backend->kernels[c->kind](ctx->device, c);
    }
    tpn_report_fault(ctx);
    return ctx->status;
}
