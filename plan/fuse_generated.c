/* Fusion for a backend that generates a kernel for each group, and says which groups it can.
 *
 * An instruction joins a group that has a buffer in common with it. So the two share their loads, or hand a
 * result over in registers. */
#include "plan/fuse.h"

static bool can_join(const plan *p, const fusion_group *g, instruction *i) {
    command *parts[MOST_PARTS];
    if (g->count == MOST_PARTS || (g->count > 0 && !g->is_generated)) return false;
    for (int k = 0; k < g->count; k++)
        parts[k] = &g->parts[k]->command;
    parts[g->count] = &i->command;
    return p->ctx->backend->can_generate(p->ctx->device, (command_list){parts, g->count + 1});
}

/* Whether the group may run after all the others, as none of them depends on it. */
static bool may_move_down(const fuser *f, int group) {
    const fusion_group *g = &f->groups[group];
    for (int k = 0; k < g->count; k++) {
        FOR_EACH_USE(u, g->parts[k]) {
            const buffer_users *users = &f->users[u->view.buffer->id];
            if (users->wrote > group || (writes(u) && users->read > group)) return false;
            if (writes(u) && is_held_by_user(u->view.buffer) && f->last_fault > group) return false;
        }
    }
    return true;
}

static int move_down(fuser *f, int group) {
    int last = add_group(f, f->groups[group]);
    for (int k = 0; k < f->groups[last].count; k++)
        tpn_note_uses(f, last, f->groups[last].parts[k]);
    f->groups[group] = (fusion_group){0};
    return last;
}

/* In the order that they are tried. A group that the instruction cannot move up to may come down to it, as
 * the maximum of a softmax does past the count of the labels. */
typedef enum { UP_TO_A_WRITER, WRITER_COMES_DOWN, UP_TO_A_READER, MEETINGS } meeting;

/* Returns 0 if there is none. */
static int group_to_join(fuser *f, int at, meeting how) {
    instruction *i = f->plan->code.at[at];
    int latest = tpn_latest_dependency(f, i);
    FOR_EACH_USE(u, i) {
        const buffer_users *users = &f->users[u->view.buffer->id];
        int group = how == UP_TO_A_READER ? users->read : users->wrote;
        if (group == 0 || f->groups[group].count == 0) continue;
        bool can_meet = how == WRITER_COMES_DOWN ? group < latest && may_move_down(f, group)
                                                 : group >= latest && tpn_may_move_up(f, at, group);
        if (can_meet && can_join(f->plan, &f->groups[group], i))
            return how == WRITER_COMES_DOWN ? move_down(f, group) : group;
    }
    return 0;
}

int tpn_fuse_generated(fuser *f, int at) {
    instruction *i = f->plan->code.at[at];
    bool is_generated = can_join(f->plan, &(fusion_group){0}, i);
    int group = 0;
    for (int how = 0; is_generated && !group && how < MEETINGS; how++)
        group = group_to_join(f, at, (meeting)how);
    if (!group) group = add_group(f, (fusion_group){.is_generated = is_generated});
    f->groups[group].parts[f->groups[group].count++] = i;
    return group;
}
