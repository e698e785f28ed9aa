#include "src/workspace.h"

/* A workspace takes no recycled memory, so its size changes no other tensor's place. A capture frees no
 * memory, so there each workspace uses the largest one so far, if that is enough. */
static tensor *new_workspace(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    const layout *l = tpn_new_layout(ctx, shape);
    capture_hook *capture = ctx->capture;
    if (ctx->status) return NULL;
    if (capture && capture->workspace.bytes >= (uint64_t)(l->count * element_size(dtype)))
        return tpn_new_header(ctx, &ctx->scoped, (view){capture->workspace.data, l, dtype, IN_MEMORY});
    tensor *recycled = ctx->recycled;
    ctx->recycled = NULL;
    tensor *t = new_tensor(ctx, dtype, l);
    ctx->recycled = recycled;
    if (t && capture) {
        capture->workspace.data = t->view.data;
        capture->workspace.bytes = t->capacity;
    }
    return t;
}

static int64_t bytes_needed(tpn_context *ctx, const cpu_kernel *on_cpu, const command *c) {
    if (on_cpu && ctx->kind == TPN_CPU) tpn_cpu_link(ctx->device, on_cpu);
    return ctx->backend->workspace_bytes(ctx->device, c);
}

void tpn_issue_with_workspace(tpn_context *ctx, const cpu_kernel *on_cpu, command *c, inputs in) {
    if (ctx->status) return;
    int64_t bytes = bytes_needed(ctx, on_cpu, c);
    if (bytes == 0) {
        issue(ctx, c, in);
        return;
    }
    region_mark mark = region_position(&ctx->scoped);
    const tensor *workspace = new_workspace(ctx, TPN_U8, TPN_SHAPE(bytes));
    if (workspace) {
        c->workspace = &workspace->view;
        issue(ctx, c, in);
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
}

/* One workspace holds the partial sums, and after them the kernel's own. */
void tpn_issue_in_chunks(tpn_context *ctx, const cpu_kernel *on_cpu, command c, inputs in, tensor *sum) {
    if (ctx->status) return;
    view out = {NULL, c.out->layout, c.compute, IN_MEMORY};
    c.out = &out;
    int64_t first = divide_up(out.layout->count * element_size(out.dtype), CACHE_LINE) * CACHE_LINE,
            bytes = bytes_needed(ctx, on_cpu, &c);
    region_mark mark = region_position(&ctx->scoped);
    const layout *by_chunk = tpn_new_layout(ctx, TPN_SHAPE(out.layout->dim[0], count_of(sum))),
                 *rest = tpn_new_layout(ctx, TPN_SHAPE(bytes));
    tensor *both = new_workspace(ctx, TPN_U8, TPN_SHAPE(first + bytes));
    if (both) {
        out.data = both->view.data;
        view workspace = {(char *)out.data + first, rest, TPN_U8, IN_MEMORY};
        c.workspace = bytes ? &workspace : NULL;
        issue(ctx, &c, in);
        tensor partials = {.view = {out.data, by_chunk, out.dtype, IN_MEMORY}};
        tpn_reduce_into(ctx, (reduced){.value = sum},
                        (reducer){REDUCE_sum, out.dtype, dtype_of(sum), .axes = 1U << 0}, INPUTS(&partials));
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
}
