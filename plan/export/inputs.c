/* An input may be a view with gaps, such as a column of a table or a field of an array of structs. Its buffer
 * then spans memory that the step never looks at. If all the uses of that buffer lie within inputs, each
 * input gets a buffer of its own instead, in which its elements keep their order and lose the gaps. */
#include "plan/export/export.h"

/* An input's axes by falling stride, with every stride made positive. */
typedef struct {
    const view *view;
    char *lowest; /* its first element in that order */
    int rank;
    int64_t dim[TPN_MAX_RANK], stride[TPN_MAX_RANK], packed_stride[TPN_MAX_RANK];
    buffer *packed; /* made on first need */
} input_axes;

/* Two axes with no gap between them become one, as a view may run across both. */
static input_axes axes_of(const view *v) {
    const layout *l = v->layout;
    input_axes in = {v, .lowest = (char *)v->data + tpn_span_of(v).low};
    bool is_taken[TPN_MAX_RANK] = {false};
    for (int taken = 0; taken < l->rank; taken++) {
        int widest = 0;
        for (int axis = 1; axis < l->rank; axis++)
            if (is_taken[widest] ||
                (!is_taken[axis] && magnitude(l->stride[axis]) > magnitude(l->stride[widest])))
                widest = axis;
        is_taken[widest] = true;
        int64_t dim = l->dim[widest], stride = magnitude(l->stride[widest]);
        if (dim == 1) continue;
        if (in.rank > 0 && in.stride[in.rank - 1] == dim * stride) dim *= in.dim[--in.rank];
        in.dim[in.rank] = dim;
        in.stride[in.rank++] = stride;
    }
    for (int axis = in.rank; axis-- > 0;)
        in.packed_stride[axis] = axis == in.rank - 1 ? 1 : in.packed_stride[axis + 1] * in.dim[axis + 1];
    return in;
}

/* If every element of v is one of the input's, gives its layout and its first element in the packed buffer.
 */
static bool find_in(const input_axes *in, const view *v, layout *packed, int64_t *first) {
    int64_t size = element_size(v->dtype), low[TPN_MAX_RANK], high[TPN_MAX_RANK];
    if (v->dtype != in->view->dtype || (char *)v->data < in->lowest) return false;
    int64_t rest = ((char *)v->data - in->lowest) / size;
    *first = 0;
    for (int axis = 0; axis < in->rank; rest %= in->stride[axis++]) {
        low[axis] = high[axis] = rest / in->stride[axis];
        *first += low[axis] * in->packed_stride[axis];
    }
    *packed = *v->layout;
    for (int own = 0; own < packed->rank; own++) {
        int64_t stride = packed->dim[own] > 1 ? packed->stride[own] : 0;
        int axis = 0;
        while (axis < in->rank && in->stride[axis] > magnitude(stride))
            axis++;
        if (stride == 0) continue;
        if (axis == in->rank || stride % in->stride[axis] != 0) return false;
        int64_t step = stride / in->stride[axis];
        (step < 0 ? low : high)[axis] += step * (packed->dim[own] - 1);
        packed->stride[own] = step * in->packed_stride[axis];
    }
    for (int axis = 0; axis < in->rank; axis++)
        if (low[axis] < 0 || high[axis] >= in->dim[axis]) return false;
    return rest == 0;
}

/* The first input that holds the view, or NULL. An input's view is that of its copy, and so has its buffer.
 */
static input_axes *holder_of(input_axes *all, int count, const view *v, layout *packed, int64_t *first) {
    for (input_axes *in = all; in < all + count; in++)
        if (in->view->buffer == v->buffer && find_in(in, v, packed, first)) return in;
    return NULL;
}

static void move_to_input(plan *p, view *v, input_axes *in, const layout *packed, int64_t first) {
    int64_t size = element_size(v->dtype);
    if (!in->packed)
        in->packed = tpn_new_buffer(p, STORAGE_TEMPORARY, v->dtype, in->view->layout->count * size);
    const layout *kept = tpn_copy_layout(p->ctx, packed);
    if (!in->packed || !kept) return;
    in->packed->address = in->lowest; /* so an array without gaps keeps its addresses */
    *v = (view){in->lowest + first * size, kept, v->dtype, IN_MEMORY, in->packed};
}

void tpn_pack_inputs(plan *p, int copies) {
    input_axes *all = tpn_scratch_array(p, copies, sizeof *all);
    view *given = tpn_scratch_array(p, copies, sizeof *given);
    bool *has_other_uses = tpn_scratch_array(p, p->buffer_count, sizeof *has_other_uses);
    if (!all || !given || !has_other_uses) return;
    for (int i = 0; i < copies; i++) {
        given[i] = *p->code.at[i]->command.out;
        all[i] = axes_of(&given[i]);
    }
    layout packed;
    int64_t first;
    for (int at = 0; at < p->code.count; at++)
        FOR_EACH_USE(u, p->code.at[at])
    has_other_uses[u->view.buffer->id] |= !holder_of(all, copies, &u->view, &packed, &first);
    for (int at = 0; at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            input_axes *in =
                has_other_uses[u->view.buffer->id] ? NULL : holder_of(all, copies, &u->view, &packed, &first);
            if (in) move_to_input(p, &u->view, in, &packed, first);
        }
    }
}
