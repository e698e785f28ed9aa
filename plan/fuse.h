/* What fuse.c decides, and fused_kernel.c carries out. */
#ifndef TAPELINE_PLAN_FUSE_H
#define TAPELINE_PLAN_FUSE_H

#include "plan/cutting.h"

enum { MOST_PARTS = 16 };

typedef struct {
    int count;
    instruction *parts[MOST_PARTS];
    int64_t slices;      /* a divisor of each part's extent; 0 for a lone instruction that cannot be cut */
    int64_t most_blocks; /* that the parts allow */
    int64_t threads;     /* that they would keep busy */
    int64_t widest;      /* the bytes of the largest view that is cut */
} fusion_group;

/* Replaces the plan's code with an instruction for each group. */
void tpn_make_fused_kernels(plan *p, const fusion_group *groups, int count);

#endif
