#include "backends/cpu/packing.h"

#include "backends/cpu/tiles.h"

/* Lists the axes that are longer than 1, by rising stride. Returns their number. */
static int sort_axes(int *order, const int64_t *dim, const int64_t *stride) {
    int count = 0;
    for (int axis = BOX_AXES - 1; axis >= 0; axis--) {
        if (dim[axis] == 1) continue;
        int i = count++;
        for (; i > 0 && magnitude(stride[order[i - 1]]) > magnitude(stride[axis]); i--)
            order[i] = order[i - 1];
        order[i] = axis;
    }
    return count;
}

static void swap_with_second(int64_t *values, int axis) {
    int64_t second = values[1];
    values[1] = values[axis];
    values[axis] = second;
}

/* The loops follow the destination, and join axes that both ends cross at an even pace. If the source is
 * contiguous along an outer axis, that comes second, for a transposition. */
void tpn_copy_box(box_copier *copy, const box_array *to, const box_array *from, const int64_t *dim) {
    box_copy c = {
        {to->data, to->dtype, to->offset, {0}}, {from->data, from->dtype, from->offset, {0}}, {1, 1, 1, 1}};
    int order[BOX_AXES], count = sort_axes(order, dim, to->stride), last = -1;
    for (int i = 0; i < count; i++) {
        int axis = order[i];
        if (i == 0 || to->stride[axis] != c.to.stride[last] * c.dim[last] ||
            from->stride[axis] != c.from.stride[last] * c.dim[last]) {
            last++;
            c.to.stride[last] = to->stride[axis];
            c.from.stride[last] = from->stride[axis];
        }
        c.dim[last] *= dim[axis];
    }
    for (int axis = 2; axis <= last; axis++) {
        if (c.from.stride[axis] != 1) continue;
        swap_with_second(c.dim, axis);
        swap_with_second(c.to.stride, axis);
        swap_with_second(c.from.stride, axis);
    }
    copy(&c);
}
