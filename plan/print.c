/* tpn_print_plan. */
#include "plan/describe.h"

static void print_bytes(FILE *out, const char *what, int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB"};
    int unit = bytes >= 1 << 30 ? 2 : bytes >= 1 << 20;
    int64_t tenths = divide_up(bytes, (int64_t)1 << 10 * unit) * 10 / 1024;
    if (bytes < 1024)
        fprintf(out, "  %6lld B    %s\n", (long long)bytes, what);
    else
        fprintf(out, "  %4lld.%lld %s  %s\n", (long long)(tenths / 10), (long long)(tenths % 10), units[unit],
                what);
}

static void print_memory(FILE *out, plan *p) {
    int64_t bytes[STORAGE_EXTERNAL + 1] = {0};
    for (const buffer *b = p->buffers; b; b = b->next)
        bytes[b->storage] += least_i64(b->bytes, INT64_MAX / 2 - bytes[b->storage]);
    fputs("memory\n", out);
    print_bytes(out, "temporaries, which share it", p->temporary_bytes);
    print_bytes(out, "workspace, which holds the blocks of fused kernels too", p->workspace_bytes);
    print_bytes(out, "constants", bytes[STORAGE_CONSTANT]);
    print_bytes(out, "results", bytes[STORAGE_RESULT]);
    print_bytes(out, "older tensors that the step uses", bytes[STORAGE_EXTERNAL]);
}

static void print_kernel(FILE *out, int number, const instruction *i) {
    const command *c = &i->command;
    fprintf(out, "%4d  ", number);
    if (!i->parts || c->fused.count == 1) {
        tpn_describe(out, i->parts ? i->parts[0] : i);
        fputc('\n', out);
        return;
    }
    fputs("fused", out);
    if (!c->fused.generated)
        fprintf(out, ", in %lld block%s", (long long)c->fused.blocks, c->fused.blocks == 1 ? "" : "s");
    fprintf(out, c->fused.threads <= 1 ? "\n" : " on %lld threads\n", (long long)c->fused.threads);
    for (int k = 0; k < c->fused.count; k++) {
        fputs("        ", out);
        tpn_describe(out, i->parts[k]);
        fputs(i->parts[k]->command.out->buffer->storage == STORAGE_LOCAL ? ", local\n" : "\n", out);
    }
}

tpn_status tpn_print_plan(tpn_plan handle, FILE *out) {
    plan *p = tpn_enter_plan(handle, "print_plan");
    if (p && !out) p = tpn_fail(handle.ctx, TPN_ERROR_ARGUMENT, "the stream is NULL");
    if (!p) return tpn_error(handle.ctx);
    fprintf(out, "%d kernel%s, from the step's %d command%s", p->code.count, p->code.count == 1 ? "" : "s",
            p->captured_count, p->captured_count == 1 ? "" : "s");
    if (p->why_unfused) fprintf(out, "; unfused, as %s", p->why_unfused);
    fputc('\n', out);
    for (int at = 0; at < p->code.count; at++)
        print_kernel(out, at + 1, p->code.at[at]);
    print_memory(out, p);
    if (fflush(out) != 0 || ferror(out)) tpn_fail(p->ctx, TPN_ERROR_FILE, "the stream cannot be written to");
    return p->ctx->status;
}
