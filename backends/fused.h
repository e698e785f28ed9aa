/* A fused command is a run of ordinary ones, its parts. A backend may generate one kernel for them all. That
 * keeps what is local, which only the parts see, in registers. It is guarded as a whole if any part is.
 *
 * Or else it runs them in blocks. The parts then share an outer axis: the rows of a product and of the maps
 * after it, say, or the samples of a convolution and of its pooling. That axis is cut into `slices` of equal
 * size, and the slices are dealt into `blocks`. One block goes through all the parts before the next begins.
 * So its numbers stay in the cache, and threads need not wait for each other between parts.
 *
 * Slice s of a part reads nothing that another slice of any part writes. Each part runs by its own kernel,
 * and rounds its results as it would alone, so fusing changes no bit.
 *
 * What is local lies in the workspace, where each of the `threads` has an equal share that holds one block of
 * it. A local view's data is in the first share. */
#ifndef TAPELINE_FUSED_H
#define TAPELINE_FUSED_H

#include "backends/command.h"

enum { MOST_PARTS = 24, UNCUT = -1 };

/* The arrays and the bits are in the order of view_at. */
typedef struct fused_part {
    command *command;
    int axis[MAX_COMMAND_VIEWS]; /* along which a view is cut, or UNCUT. A reduction's space is cut along 0 */
    unsigned locals;
} fused_part;

/* A command with room for views of its own. It points into itself, and so is never copied. */
typedef struct {
    command command;
    view views[MAX_COMMAND_VIEWS];
    layout layouts[MAX_COMMAND_VIEWS], space;
} command_copy;

void tpn_copy_command(command_copy *to, const command *c);

/* The part, for its slices [begin, end), on a thread whose share of the workspace starts at that byte. */
void tpn_cut_part(command_copy *to, const fused_part *part, int64_t slices, int64_t begin, int64_t end,
                  int64_t share);

/* Blocks differ by at most one slice. */
static inline int64_t first_slice_of(const command *fused, int64_t block) {
    int64_t slices = fused->fused.slices, blocks = fused->fused.blocks;
    return block * (slices / blocks) + least_i64(block, slices % blocks);
}

#endif
