/* Copying boxes of numbers between a product's operands and its buffers. */
#ifndef TAPELINE_CPU_PACKING_H
#define TAPELINE_CPU_PACKING_H

#include "backends/cpu/cpu.h"

enum { BOX_AXES = 4 };

/* Element [i, j, ..] lies offset + i stride[0] + j stride[1] + .. elements from data. */
typedef struct {
    void *data;
    tpn_dtype dtype;
    int64_t offset, stride[BOX_AXES];
} box_array;

static inline int64_t offset_in_box(const box_array *x, const int64_t *at) {
    int64_t offset = x->offset;
    for (int axis = 0; axis < BOX_AXES; axis++)
        offset += at[axis] * x->stride[axis];
    return offset;
}

/* A copy whose axes are in the order for its loops, innermost first. Either end may be of a 16-bit dtype, if
 * the other is float32. */
typedef struct {
    box_array to, from;
    int64_t dim[BOX_AXES];
} box_copy;

typedef void box_copier(const box_copy *c);

/* Copies dim[0] x dim[1] x .. elements, at least one, in the order that is fastest. */
void tpn_copy_box(box_copier *copy, const box_array *to, const box_array *from, const int64_t *dim);

#endif
