#include "src/workspace.h"

/* More than a capture keeps of the commands for one sub-batch. */
enum { COMMAND_BYTES = 8 << 10 };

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

static int64_t samples_that_fit(int64_t bytes, int64_t samples, int64_t bytes_each) {
    return least_i64(samples, greatest_i64(bytes / bytes_each, 1));
}

/* The workspace grows with the threads. But users take the peak of a context with many threads as the size of
 * fixed memory, which has as many or one. So a capture also sets aside what one thread's smaller sub-batches
 * could take. */
tensor *tpn_workspace_for_samples(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t rows,
                                  int64_t columns) {
    int64_t each = greatest_i64(rows * columns * element_size(dtype), 1);
    int64_t for_one = ctx->device->temporary_bytes, for_all = for_one * ctx->device->threads;
    if (ctx->capture && for_all > for_one && each <= for_all && samples > 0) {
        int64_t alone = samples_that_fit(for_one, samples, each),
                *largest = &ctx->capture->workspace.one_thread;
        int64_t growth = alone * each > *largest ? alone * each : 0;
        *largest = greatest_i64(*largest, growth);
        allocate(ctx, ctx->scoped.data, (uint64_t)(growth + (samples / alone + 1) * COMMAND_BYTES));
    }
    return new_workspace(ctx, dtype, TPN_SHAPE(samples_that_fit(for_all, samples, each), rows, columns));
}
