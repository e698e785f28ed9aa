/* Strided views, and the geometry of walking several of them in step. */
#ifndef TAPELINE_LAYOUT_H
#define TAPELINE_LAYOUT_H

#include "tapeline/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Element [i, j, ..] lies i stride[0] + j stride[1] + .. elements from the first. A stride may be zero or
 * negative. A layout never changes, so tensors of one shape share it. */
typedef struct layout {
    int rank;
    bool dense; /* row-major, with no gaps */
    int64_t count;
    int64_t dim[TPN_MAX_RANK], stride[TPN_MAX_RANK];
} layout;

typedef enum {
    IN_MEMORY, /* data is on the backend's device */
    IMMEDIATE, /* data is one float, double or int64 on the host, read when the command is issued */
    POSITIONS  /* no data: each element's value is its own offset */
} view_kind;

typedef struct view {
    void *data;
    const struct layout *layout;
    tpn_dtype dtype;
    view_kind kind;
} view;

/* Sets count and dense from the rest. */
void tpn_settle_layout(layout *l);

/* Gives l the row-major strides for its rank and dims, and settles it. */
void tpn_pack_layout(layout *l);

/* The stride of l along an axis of a space of the given rank, to which it broadcasts. */
static inline int64_t broadcast_stride(const layout *l, int rank, int axis) {
    int own = axis - (rank - l->rank);
    return own < 0 || l->dim[own] == 1 ? 0 : l->stride[own];
}

enum { MAX_INPUTS = 8, MAX_WALKERS = MAX_INPUTS + 1, EVERY_AXIS = (1 << TPN_MAX_RANK) - 1 };

/* Some axes of a space, in row-major order, with those merged that every view crosses at an even pace.
 * Axis 0 is the innermost. The rank is at least 1, and dim[1] is 1 with stride 0 where the rank is 1. */
typedef struct {
    int rank;
    int64_t count;
    int64_t dim[TPN_MAX_RANK];
    int64_t stride[MAX_WALKERS][TPN_MAX_RANK]; /* by view, then axis */
} walk;

/* Plans a walk over the axes of `space` whose bits are set, for views that broadcast to that space. */
void tpn_plan_walk(walk *w, const layout *space, unsigned axes, int count, const view *const *views);

#ifdef __cplusplus
}
#endif

#endif
