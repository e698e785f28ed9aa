/* Shapes, axes and broadcasting. Layouts that these return are in the current scope, and NULL on failure. */
#ifndef TAPELINE_SHAPE_H
#define TAPELINE_SHAPE_H

#include "src/tensor.h"

static inline tpn_shape shape_of(const layout *l) {
    tpn_shape shape = {l->rank, {0}};
    for (int axis = 0; axis < l->rank; axis++)
        shape.dim[axis] = l->dim[axis];
    return shape;
}

static inline bool same_shape(const layout *a, const layout *b) {
    return a == b || (a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof a->dim[0]) == 0);
}

/* Whether it is broadcast along some axis. */
static inline bool repeats_elements(const layout *l) {
    for (int axis = 0; axis < l->rank; axis++)
        if (l->dim[axis] > 1 && l->stride[axis] == 0) return true;
    return false;
}

/* "[2,3]", for a message's %s. It lasts until the end of the statement. */
typedef struct {
    char text[21 * TPN_MAX_RANK + 3];
} shape_text;
shape_text tpn_shape_text(tpn_shape shape);
#define SHAPE_TEXT(l) (tpn_shape_text(shape_of(l)).text)

const layout *tpn_scalar_layout(void);

/* A contiguous layout for a shape, which it checks. */
const layout *tpn_new_layout(tpn_context *ctx, tpn_shape shape);

/* A contiguous layout with l's dims, in the given region. */
const layout *tpn_contiguous_layout(tpn_context *ctx, region *r, const layout *l);

/* A finished copy of a layout that was put together on the stack. */
const layout *tpn_copy_layout(tpn_context *ctx, const layout *l);

/* The shape that both broadcast to, which may be one of the two. */
const layout *tpn_broadcast(tpn_context *ctx, const layout *a, const layout *b);

bool tpn_check_broadcasts_to(tpn_context *ctx, const layout *from, const layout *to);

/* Makes a negative axis count from the front. `extra` is 1 for an axis that is to be inserted. */
bool tpn_check_axis(tpn_context *ctx, const layout *l, int extra, int *axis);

/* Turns axes into a mask with a bit for each. */
bool tpn_check_axes(tpn_context *ctx, const layout *l, tpn_axes axes, unsigned *mask);

static inline unsigned all_axes(int rank) {
    return rank >= TPN_MAX_RANK ? EVERY_AXIS : rank > 0 ? (1U << rank) - 1 : 0;
}

/* l's shape with the masked axes kept at size 1, or dropped. */
tpn_shape tpn_reduced_shape(const layout *l, unsigned mask, bool keep);

/* The product of the masked axes' sizes. */
int64_t tpn_count_along(const layout *l, unsigned mask);

/* The shape with an axis put in before `axis`. A rank past the limit is refused where it is used. */
tpn_shape tpn_insert_axis(tpn_shape shape, int axis, int64_t size);

#endif
