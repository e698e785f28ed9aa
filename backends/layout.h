/* Strided views of memory, and loops over several of them at once. */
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
    bool contiguous; /* row-major, with no gaps */
    int64_t count;
    int64_t dim[TPN_MAX_RANK], stride[TPN_MAX_RANK];
} layout;

typedef enum {
    IN_MEMORY, /* data is on the backend's device */
    IMMEDIATE, /* data is one float, double or int64 on the host, read when the command is issued */
    POSITIONS  /* no data: each element's value is its own offset */
} view_kind;

/* A tensor as a kernel sees it. */
typedef struct view {
    void *data;
    const struct layout *layout;
    tpn_dtype dtype;
    view_kind kind;
    struct buffer *buffer; /* NULL, but in a captured step's own memory, where data is not yet an address */
} view;

/* Other elements of v's memory, from `offset` elements on. */
view tpn_subview(const view *v, const layout *l, int64_t offset);

/* The bytes that a view reaches, counted from its data: from `low` up to, but not including, `high`. */
typedef struct {
    int64_t low, high;
} byte_span;

byte_span tpn_span_of(const view *v);

/* False if the two have no byte in common because they lie apart, or interleave as two slices of one tensor
 * do. */
bool tpn_may_overlap(const view *a, const view *b);

/* Drops the const from memory that something else keeps from being written, such as a tensor's
 * `read_only`. */
static inline void *without_const(const void *pointer) {
    union {
        const void *constant;
        void *plain;
    } either = {pointer};
    return either.plain;
}

/* Sets `count` and `contiguous` from the rest. */
void tpn_finish_layout(layout *l);

/* Gives l the row-major strides for its rank and dims, and finishes it. */
void tpn_make_contiguous(layout *l);

static inline int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

/* The stride of l along an axis of a space of the given rank, to which it broadcasts. */
static inline int64_t broadcast_stride(const layout *l, int rank, int axis) {
    int own = axis - (rank - l->rank);
    return own < 0 || l->dim[own] == 1 ? 0 : l->stride[own];
}

enum { MAX_INPUTS = 8, MAX_VIEWS = MAX_INPUTS + 1, EVERY_AXIS = (1 << TPN_MAX_RANK) - 1 };

/* Nested loops over some axes of a shape, in row-major order. Two neighbouring axes become one loop where
 * every view crosses them at an even pace. Loop 0 is the innermost. The rank is at least 1; where it is 1,
 * dim[1] is 1 with stride 0. */
typedef struct {
    int rank;
    int64_t count;
    int64_t dim[TPN_MAX_RANK];
    int64_t stride[MAX_VIEWS][TPN_MAX_RANK]; /* by view, then axis */
} loop_nest;

/* Makes the loops over the axes of `space` whose bits are set, for views that broadcast to that space. */
void tpn_make_loop_nest(loop_nest *nest, const layout *space, unsigned axes, int count,
                        const view *const *views);

#ifdef __cplusplus
}
#endif

#endif
