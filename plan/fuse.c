/* Chooses which instructions to fuse. Each in turn joins a group of earlier ones, or begins a group. The
 * backend's way of running a group decides which may join: see fuse_blocks.c and fuse_generated.c.
 * fused_kernel.c then makes one instruction of each group. */
#include "plan/fuse.h"

/* A bad index stops a replay, and must spare all that the user holds. */
int tpn_latest_dependency(const fuser *f, const instruction *i) {
    int64_t latest = 0;
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        latest = greatest_i64(latest, f->users[b->id].wrote);
        if (writes(u)) latest = greatest_i64(latest, f->users[b->id].read);
        if (writes(u) && is_held_by_user(b)) latest = greatest_i64(latest, f->last_fault);
    }
    return (int)latest;
}

/* A few groups that make less than this share of a result hardly raise the peak by running after it. */
enum { SLIGHT_SHARE = 8, FEW_GROUPS = 16 };

static bool passes_slight_groups(const fuser *f, int group, int64_t made) {
    if (f->count - group > FEW_GROUPS) return false;
    int64_t passed = 0;
    while (++group <= f->count)
        passed += f->groups[group].made;
    return passed <= made / SLIGHT_SHARE;
}

/* Passing other groups gives an instruction's results a longer life, so it must free as much as it makes, or
 * pass only slight ones. If products passed, a backward pass would find every layer's gradient before it used
 * any. */
bool tpn_may_move_up(const fuser *f, int at, int group) {
    const instruction *i = f->plan->code.at[at];
    if (group == f->count) return true;
    if (i->command.kind == COMMAND_MATMUL || i->command.kind == COMMAND_CONVOLUTION) return false;
    int64_t made = 0, freed = 0;
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        if (b->storage != STORAGE_TEMPORARY) continue;
        if (b->first == at) made += b->bytes;
        if (b->last == at && f->users[b->id].read <= group) freed = greatest_i64(freed, b->bytes);
    }
    return made <= freed || (f->plan->generates && passes_slight_groups(f, group, made));
}

void tpn_note_uses(fuser *f, int group, const instruction *i) {
    FOR_EACH_USE(u, i) {
        buffer_users *users = &f->users[u->view.buffer->id];
        if (writes(u)) users->wrote = group;
        if (reads(u) && group > users->read) users->read = group;
    }
    if (may_fault(&i->command)) f->last_fault = group;
}

void tpn_fuse(plan *p) {
    if (p->why_unfused) return;
    fuser f = {p, tpn_scratch_array(p, p->code.count + 1, sizeof *f.groups),
               .users = tpn_scratch_array(p, p->buffer_count, sizeof *f.users)};
    if (!f.groups || !f.users) return;
    tpn_find_lifetimes(p->code);
    for (int at = 0; at < p->code.count; at++) {
        const instruction *i = p->code.at[at];
        int group = (p->generates ? tpn_fuse_generated : tpn_fuse_in_blocks)(&f, at);
        tpn_note_uses(&f, group, i);
        FOR_EACH_USE(u, i) {
            const buffer *b = u->view.buffer;
            if (b->storage == STORAGE_TEMPORARY && b->first == at)
                f.groups[group].made += least_i64(b->bytes, INT32_MAX);
        }
    }
    tpn_make_fused_kernels(p, f.groups + 1, f.count);
}
