/* Runs once, now, the instructions that would give the same numbers in every replay: a gradient's seed, a
 * small mask, a table of positions. The device's own kernels compute them, so no bit changes. */
#include "plan/plan.h"

/* A constant has its memory for good, so a larger one is better computed each time, and so are any more. */
enum { LARGEST_CONSTANT = 4 << 10, MOST_CONSTANT_BYTES = 64 << 10 };

static bool is_foldable(const instruction *i, const int *writers) {
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        bool suits = u->mode == ACCESS_READ ? b->storage == STORAGE_CONSTANT
                                            : b->storage == STORAGE_TEMPORARY && overwrites_buffer(u) &&
                                                  writers[b->id] == 1 && b->bytes <= LARGEST_CONSTANT;
        if (!suits) return false;
    }
    return !may_fault(&i->command) && !i->command.guarded;
}

/* A constant has its address at once, so each view of one is moved there as the walk comes to it. */
static void point_at_constants(instruction *i, char *const *memory) {
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        if (b->storage == STORAGE_CONSTANT) u->view.data = memory[b->id] + offset_in_buffer(&u->view);
    }
}

void tpn_fold_constants(plan *p) {
    tpn_context *ctx = p->ctx;
    const int *writers = tpn_count_writes(p);
    int kept = 0;
    int64_t total_bytes = 0;
    char **memory = tpn_scratch_array(p, p->buffer_count, sizeof *memory);
    if (!writers || !memory) return;

    for (int at = 0; at < p->code.count; at++) {
        instruction *i = p->code.at[at];
        bool folds = total_bytes < MOST_CONSTANT_BYTES && is_foldable(i, writers);
        FOR_EACH_USE(u, i) {
            buffer *b = u->view.buffer;
            if (!folds || !writes(u)) continue;
            b->storage = STORAGE_CONSTANT;
            total_bytes += b->bytes;
            memory[b->id] = allocate_data(ctx, &ctx->scoped, (uint64_t)b->bytes);
        }
        if (ctx->status) return;
        point_at_constants(i, memory);
        if (folds)
            ctx->backend->kernels[i->command.kind](ctx->device, &i->command);
        else
            p->code.at[kept++] = i;
    }
    p->code.count = kept;
    for (buffer *b = p->buffers; b; b = b->next)
        if (b->storage == STORAGE_CONSTANT) b->address = memory[b->id];
    tpn_report_fault(ctx);
}
