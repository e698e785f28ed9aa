/* What the files of the fusion pass share. fuse.c says how it works. */
#ifndef TAPELINE_PLAN_FUSE_H
#define TAPELINE_PLAN_FUSE_H

#include "plan/plan.h"

typedef struct {
    int count; /* 0 once it has moved */
    instruction *parts[MOST_PARTS];
    bool is_generated; /* the backend writes a kernel for it, even if it has one part */
    int64_t made;      /* the bytes of the temporaries that are born in it */

    /* If it runs in blocks. */
    int64_t slices;      /* a divisor of each part's extent; 0 for a lone instruction that cannot be cut */
    int64_t most_blocks; /* that the parts allow */
    int64_t threads;     /* that they would keep busy */
    int64_t widest;      /* the bytes of the largest view that is cut */
} fusion_group;

/* The latest group to do each thing to a buffer, counted from 1. */
typedef struct {
    int wrote, read, used_unevenly;
} buffer_users;

typedef struct {
    plan *plan;
    fusion_group *groups; /* from 1 */
    int count;
    buffer_users *users;
    int last_fault; /* the latest group that can find a bad index */

} fuser;

/* The latest group that an instruction must follow, or 0. */
int tpn_latest_dependency(const fuser *f, const instruction *i);

/* Whether the instruction at this place may pass the groups after that one, for all that memory cares. */
bool tpn_may_move_up(const fuser *f, int at, int group);

/* Appends a group, and returns its number. */
static inline int add_group(fuser *f, fusion_group group) {
    f->groups[++f->count] = group;
    return f->count;
}

void tpn_note_uses(fuser *f, int group, const instruction *i);

/* Each puts the instruction at this place into a group, and returns that group's number. */
int tpn_fuse_in_blocks(fuser *f, int at);
int tpn_fuse_generated(fuser *f, int at);

/* Replaces the plan's code with an instruction for each group. */
void tpn_make_fused_kernels(plan *p, const fusion_group *groups, int count);

#endif
