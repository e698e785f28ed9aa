#include "backends/layout.h"

#include "backends/math/scalar.h"

view tpn_subview(const view *v, const layout *l, int64_t offset) {
    view part = *v;
    part.layout = l;
    if (l->count > 0 && offset != 0) part.data = (char *)v->data + offset * element_size(v->dtype);
    return part;
}

byte_span tpn_span_of(const view *v) {
    const layout *l = v->layout;
    int64_t size = element_size(v->dtype);
    byte_span span = {0, size};
    for (int axis = 0; axis < l->rank; axis++)
        *(l->stride[axis] < 0 ? &span.low : &span.high) += (l->dim[axis] - 1) * l->stride[axis] * size;
    return span;
}

/* The bytes that a view reaches, modulo the period, from its data on. No stride is negative. */
static int64_t reach_within(const view *v, int64_t period) {
    const layout *l = v->layout;
    int64_t size = element_size(v->dtype), reach = size;
    for (int axis = 0; axis < l->rank; axis++)
        reach += (l->dim[axis] - 1) * (l->stride[axis] * size % period);
    return reach;
}

bool tpn_may_overlap(const view *a, const view *b) {
    int64_t gap = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    byte_span first = tpn_span_of(a), second = tpn_span_of(b);
    if (first.high <= gap + second.low || gap + second.high <= first.low) return false;
    for (int axis = 0; axis < a->layout->rank; axis++) {
        int64_t period = a->layout->stride[axis] * element_size(a->dtype);
        if (period <= 0 || period > first.high || first.low < 0 || second.low < 0) continue;
        int64_t phase = (gap % period + period) % period;
        if (reach_within(a, period) <= phase && phase + reach_within(b, period) <= period) return false;
    }
    return true;
}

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
