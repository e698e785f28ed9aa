/* Fusion for a backend that runs the parts a block at a time, as backends/fused.h says.
 *
 * An instruction joins the latest group that it must follow, if it reads a result of that group, and the two
 * agree on the slices. That one rule gives chains of maps, epilogues of products, row programs such as
 * softmax, and a convolution with its activation and its pooling. */
#include "plan/cutting.h"
#include "plan/fuse.h"

/* In its widest view. A product asks for many rows, but a larger block would outgrow the second cache. */
enum { LARGEST_BLOCK_BYTES = 1 << 20 };

/* With this many slices for each thread, it hardly matters that some get one more. */
enum { SLICES_TO_BALANCE = 8 };

/* Whether the instruction shares this buffer evenly in all its views. */
static bool is_even(cutting *cut, const buffer *b) {
    command *c = &cut->copy.command;
    for (int i = 0; i < view_count(c); i++) {
        const view *v = *view_at(c, i);
        if (v && v->buffer == b && b->storage != STORAGE_WORKSPACE && !tpn_cuts_evenly(cut, i)) return false;
    }
    return true;
}

/* A group of the instruction alone. It has no slices if it cannot be cut. */
static fusion_group group_of(const plan *p, instruction *i, cutting *cut) {
    fusion_group alone = {.count = 1, .parts = {i}};
    if (!tpn_find_cutting(cut, &i->command)) return alone;
    cut_limits limits = p->ctx->backend->limits_of_cut(p->ctx->device, &i->command);
    if (limits.least == 0) return alone;
    FOR_EACH_USE(u, i) {
        if (writes(u) && !is_even(cut, u->view.buffer)) return alone;
    }
    for (int k = 0; k < view_count(&i->command); k++)
        if (cut->part.axis[k] != UNCUT)
            alone.widest = greatest_i64(alone.widest,
                                        cut->copy.layouts[k].count * element_size(cut->copy.views[k].dtype));
    alone.slices = cut->extent;
    alone.most_blocks = greatest_i64(cut->extent / limits.least, 1);
    alone.threads = limits.threads;
    return alone;
}

static bool agrees_on_slices(const fuser *f, int group, const instruction *i, cutting *cut) {
    bool reads_a_result = false;
    FOR_EACH_USE(u, i) {
        const buffer_users *users = &f->users[u->view.buffer->id];
        bool meets = users->wrote == group || (writes(u) && users->read == group);
        if (meets && (users->used_unevenly >= group || !is_even(cut, u->view.buffer))) return false;
        reads_a_result = reads_a_result || (reads(u) && users->wrote == group);
    }
    return reads_a_result;
}

/* Adds the one part of `next`, unless the blocks would then leave threads idle, or outgrow the cache. */
static bool join(fusion_group *group, const fusion_group *next) {
    if (group->slices == 0 || group->count == MOST_PARTS) return false;
    fusion_group g = *group;
    g.parts[g.count++] = next->parts[0];
    g.slices = common_divisor(g.slices, next->slices);
    g.most_blocks = least_i64(least_i64(g.most_blocks, next->most_blocks), g.slices);
    g.widest = greatest_i64(g.widest, next->widest);
    g.threads = greatest_i64(g.threads, next->threads);
    bool is_balanced = g.slices % g.threads == 0 || g.slices >= SLICES_TO_BALANCE * g.threads;
    if (g.most_blocks < g.threads || !is_balanced) return false;
    if (g.widest / g.most_blocks > LARGEST_BLOCK_BYTES) return false;
    *group = g;
    return true;
}

int tpn_fuse_in_blocks(fuser *f, int at) {
    instruction *i = f->plan->code.at[at];
    cutting cut;
    fusion_group alone = group_of(f->plan, i, &cut);
    int group = tpn_latest_dependency(f, i);
    bool may_join = alone.slices && group && tpn_may_move_up(f, at, group);
    if (!(may_join && agrees_on_slices(f, group, i, &cut) && join(&f->groups[group], &alone)))
        group = add_group(f, alone);
    FOR_EACH_USE(u, i) {
        buffer_users *users = &f->users[u->view.buffer->id];
        if (!(alone.slices && is_even(&cut, u->view.buffer)) && group > users->used_unevenly)
            users->used_unevenly = group;
    }
    return group;
}
