/* Makes one instruction of a group: chooses its blocks, and moves into its workspace the temporaries that
 * only its parts see. */
#include "plan/cutting.h"
#include "plan/fuse.h"

static void choose_blocks(const plan *p, const fusion_group *g, command *c) {
    int64_t wanted = divide_up(g->widest, p->settings.block_bytes * g->threads);
    c->fused.threads = g->threads;
    c->fused.blocks = g->threads * greatest_i64(least_i64(wanted, g->most_blocks / g->threads), 1);
    /* Coarser slices make blocks begin on cache lines. */
    c->fused.slices = g->slices;
    while (c->fused.slices % 2 == 0 && c->fused.slices >= 32 * c->fused.blocks)
        c->fused.slices /= 2;
}

/* A block runs on one thread, and may have either of two sizes. */
static int64_t workspace_of_blocks(const plan *p, const command *fused, const fused_part *part) {
    device *d = p->ctx->device;
    int threads = d->threads;
    int64_t bytes = 0, slices = fused->fused.slices, blocks = fused->fused.blocks;
    d->threads = 1;
    for (int64_t size = slices / blocks; size <= divide_up(slices, blocks); size++) {
        command_copy cut;
        tpn_cut_part(&cut, part, slices, 0, size, 0);
        bytes = greatest_i64(bytes, p->ctx->backend->workspace_bytes(d, &cut.command));
    }
    d->threads = threads;
    return bytes;
}

/* `homes` has, for each buffer, the only group that uses it, or -1. One block needs no cutting. */
static fused_part cut_up(plan *p, const command *fused, instruction *original, const int *homes) {
    cutting cut;
    tpn_find_cutting(&cut, &original->command);
    fused_part part = cut.part;
    bool is_whole = fused->fused.blocks == 1;
    for (int i = 0; i < view_count(part.command); i++) {
        const view *v = *view_at(part.command, i);
        buffer *b = v ? v->buffer : NULL;
        if (!b || homes[b->id] < 0) continue;
        if (b->storage == STORAGE_TEMPORARY)
            b->size = padded_size(divide_up(b->bytes, fused->fused.slices) *
                                  divide_up(fused->fused.slices, fused->fused.blocks));
        if (b->storage == STORAGE_WORKSPACE && !is_whole)
            b->size = padded_size(workspace_of_blocks(p, fused, &part));
        if (b->storage == STORAGE_TEMPORARY || b->storage == STORAGE_WORKSPACE) b->storage = STORAGE_LOCAL;
        if (b->storage == STORAGE_LOCAL) part.locals |= 1U << i;
    }
    instruction *kept = is_whole ? original : tpn_new_instruction(p, part.command);
    part.command = kept ? &kept->command : NULL;
    return part;
}

/* The locals of a generated kernel are in registers. A part's workspace becomes one too, as the kernel asks
 * for its own. */
static fused_part left_whole(instruction *original, const int *homes) {
    fused_part part = {&original->command, {0}, 0};
    for (int i = 0; i < view_count(part.command); i++) {
        const view *v = *view_at(part.command, i);
        buffer *b = v ? v->buffer : NULL;
        if (!b || homes[b->id] < 0 || is_held_by_user(b) || b->storage == STORAGE_CONSTANT) continue;
        b->storage = STORAGE_LOCAL;
        b->size = 0;
        part.locals |= 1U << i;
    }
    return part;
}

/* The uses of a fused instruction are those of its parts, but for the locals, and then its workspace. */
static void gather_uses(plan *p, instruction *fused, int64_t workspace_bytes) {
    int most = 1;
    for (int k = 0; k < fused->command.fused.count; k++)
        most += fused->parts[k]->use_count;
    fused->uses = tpn_plan_array(p, most, sizeof *fused->uses);
    if (!fused->uses) return;
    for (int k = 0; k < fused->command.fused.count; k++) {
        FOR_EACH_USE(u, fused->parts[k]) {
            if (u->view.buffer->storage != STORAGE_LOCAL) fused->uses[fused->use_count++] = *u;
        }
    }
    buffer *b = workspace_bytes ? tpn_new_buffer(p, STORAGE_WORKSPACE, TPN_U8, workspace_bytes) : NULL;
    if (!b) return;
    use *u = &fused->uses[fused->use_count++];
    *u = (use){{b->address, tpn_new_layout(p->ctx, TPN_SHAPE(workspace_bytes)), TPN_U8, IN_MEMORY, b},
               ACCESS_WORKSPACE};
    fused->command.workspace = &u->view;
}

static instruction *fused_instruction(plan *p, const fusion_group *g, const int *homes) {
    instruction *fused = tpn_plan_array(p, 1, sizeof *fused);
    instruction **originals = tpn_plan_array(p, g->count, sizeof(instruction *));
    fused_part *parts = tpn_plan_array(p, g->count, sizeof *parts);
    if (!fused || !originals || !parts) return NULL;
    *fused = (instruction){{COMMAND_FUSED, .fused = {.parts = parts, .count = g->count}}, .parts = originals};
    if (!g->is_generated) choose_blocks(p, g, &fused->command);
    for (int k = 0; k < g->count; k++) {
        originals[k] = g->parts[k];
        parts[k] =
            g->is_generated ? left_whole(g->parts[k], homes) : cut_up(p, &fused->command, g->parts[k], homes);
    }
    gather_uses(p, fused,
                g->is_generated ? p->ctx->backend->workspace_bytes(p->ctx->device, &fused->command)
                                : g->threads * tpn_pack_buffers(p, (instruction_list){originals, g->count},
                                                                STORAGE_LOCAL, ANY_DTYPE));
    return fused;
}

static int *find_homes(plan *p, const fusion_group *groups, int count) {
    int *homes = tpn_scratch_array(p, p->buffer_count, sizeof *homes);
    for (int g = 0; homes && g < count; g++) {
        for (int k = 0; k < groups[g].count; k++) {
            FOR_EACH_USE(u, groups[g].parts[k]) {
                int *home = &homes[u->view.buffer->id];
                *home = *home == 0 || *home == g + 1 ? g + 1 : -1;
            }
        }
    }
    return homes;
}

void tpn_make_fused_kernels(plan *p, const fusion_group *groups, int count) {
    const int *homes = find_homes(p, groups, count);
    if (!homes) return;
    p->code.count = 0;
    for (const fusion_group *g = groups; g < groups + count && !p->ctx->status; g++)
        if (g->count > 0)
            p->code.at[p->code.count++] =
                g->count == 1 && !g->is_generated ? g->parts[0] : fused_instruction(p, g, homes);
}
