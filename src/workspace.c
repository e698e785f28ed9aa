#include "src/workspace.h"

/* A workspace takes no recycled memory, so its size changes no other tensor's place. */
static bool new_workspace(tpn_context *ctx, view *v, const layout *l, tpn_dtype dtype) {
    *v = (view){.layout = l, .dtype = dtype};
    return give_memory(ctx, &ctx->scoped, v, (uint64_t)(l->count * element_size(dtype)));
}

void tpn_issue_with_workspace(tpn_context *ctx, const cpu_kernel *on_cpu, command *c, inputs in) {
    if (ctx->status) return;
    if (on_cpu && ctx->kind == TPN_CPU) tpn_cpu_link(ctx->device, on_cpu);
    int64_t bytes = ctx->backend->workspace_bytes(ctx->device, c);
    if (bytes == 0) {
        issue(ctx, c, in);
        return;
    }
    region_mark mark = region_position(&ctx->scoped);
    layout l = {.rank = 1, .dim = {bytes}, .stride = {1}};
    tpn_finish_layout(&l);
    view workspace;
    c->workspace = &workspace;
    if (new_workspace(ctx, &workspace, &l, TPN_U8)) issue(ctx, c, in);
    c->workspace = NULL;
    tpn_rewind(ctx, &ctx->scoped, mark);
}

void tpn_issue_in_chunks(tpn_context *ctx, const cpu_kernel *on_cpu, command c, inputs in, tensor *sum) {
    if (ctx->status) return;
    region_mark mark = region_position(&ctx->scoped);
    const layout *l = c.out->layout, *by_chunk = tpn_new_layout(ctx, TPN_SHAPE(l->dim[0], count_of(sum)));
    view out;
    new_workspace(ctx, &out, l, c.compute);
    c.out = &out;
    tpn_issue_with_workspace(ctx, on_cpu, &c, in);
    tensor partials = {.view = out};
    partials.view.layout = by_chunk;
    if (!ctx->status)
        tpn_reduce_into(ctx, (reduced){.value = sum},
                        (reducer){REDUCE_sum, out.dtype, dtype_of(sum), .axes = 1U << 0}, INPUTS(&partials));
    tpn_rewind(ctx, &ctx->scoped, mark);
}
