#include "backends/layout.h"

void tpn_settle_layout(layout *l) {
    l->count = 1;
    l->dense = true;
    for (int axis = l->rank - 1; axis >= 0; axis--) {
        if (l->dim[axis] != 1 && l->stride[axis] != l->count) l->dense = false;
        l->count *= l->dim[axis];
    }
    if (l->count == 0) l->dense = true;
}

void tpn_pack_layout(layout *l) {
    l->count = 1;
    l->dense = true;
    for (int axis = l->rank - 1; axis >= 0; axis--) {
        l->stride[axis] = l->count;
        l->count *= l->dim[axis];
    }
}

void tpn_plan_walk(walk *w, const layout *space, unsigned axes, int count, const view *const *views) {
    w->rank = 0;
    w->count = w->dim[0] = w->dim[1] = 1;
    for (int v = 0; v < count; v++)
        w->stride[v][0] = w->stride[v][1] = 0;

    for (int axis = space->rank - 1; axis >= 0; axis--) {
        int64_t size = space->dim[axis];
        if (!(axes >> axis & 1U) || size == 1) continue;
        int last = w->rank - 1;
        bool merges = last >= 0;
        for (int v = 0; v < count && merges; v++)
            merges =
                broadcast_stride(views[v]->layout, space->rank, axis) == w->stride[v][last] * w->dim[last];
        if (merges) {
            w->dim[last] *= size;
        } else {
            for (int v = 0; v < count; v++)
                w->stride[v][w->rank] = broadcast_stride(views[v]->layout, space->rank, axis);
            w->dim[w->rank++] = size;
        }
        w->count *= size;
    }
    if (w->rank == 0) w->rank = 1;
}
