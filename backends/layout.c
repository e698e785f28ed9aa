#include "backends/layout.h"

void tpn_finish_layout(layout *l) {
    l->count = 1;
    l->contiguous = true;
    for (int axis = l->rank - 1; axis >= 0; axis--) {
        if (l->dim[axis] != 1 && l->stride[axis] != l->count) l->contiguous = false;
        l->count *= l->dim[axis];
    }
    if (l->count == 0) l->contiguous = true;
}

void tpn_make_contiguous(layout *l) {
    l->count = 1;
    l->contiguous = true;
    for (int axis = l->rank - 1; axis >= 0; axis--) {
        l->stride[axis] = l->count;
        l->count *= l->dim[axis];
    }
}

void tpn_make_loop_nest(loop_nest *nest, const layout *space, unsigned axes, int count,
                        const view *const *views) {
    nest->rank = 0;
    nest->count = nest->dim[0] = nest->dim[1] = 1;
    for (int v = 0; v < count; v++)
        nest->stride[v][0] = nest->stride[v][1] = 0;

    for (int axis = space->rank - 1; axis >= 0; axis--) {
        int64_t size = space->dim[axis];
        if (!(axes >> axis & 1U) || size == 1) continue;
        int last = nest->rank - 1;
        bool merges = last >= 0;
        for (int v = 0; v < count && merges; v++)
            merges = broadcast_stride(views[v]->layout, space->rank, axis) ==
                     nest->stride[v][last] * nest->dim[last];
        if (merges) {
            nest->dim[last] *= size;
        } else {
            for (int v = 0; v < count; v++)
                nest->stride[v][nest->rank] = broadcast_stride(views[v]->layout, space->rank, axis);
            nest->dim[nest->rank++] = size;
        }
        nest->count *= size;
    }
    if (nest->rank == 0) nest->rank = 1;
}
