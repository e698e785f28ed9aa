#include "plan/cutting.h"

/* Appends a nest's loops to a layout, the outermost first, with the strides of one of its views. */
static void append_loops(layout *l, const loop_nest *nest, int v) {
    for (int loop = nest->rank - 1; loop >= 0; loop--, l->rank++) {
        l->stride[l->rank] = nest->stride[v][loop];
        l->dim[l->rank] = nest->stride[v][loop] == 0 ? 1 : nest->dim[loop];
    }
    tpn_finish_layout(l);
}

/* For a contiguous view whose shape does not matter. */
static void cut_flat(cutting *cut, int i) {
    layout *l = &cut->copy.layouts[i];
    *l = (layout){.rank = 2, .dim = {cut->extent, l->count / cut->extent}};
    tpn_make_contiguous(l);
    cut->part.axis[i] = 0;
}

/* For a view that broadcasts to a space of that rank. */
static void cut_along(cutting *cut, int i, int rank, int axis) {
    const layout *l = &cut->copy.layouts[i];
    int own = axis - (rank - l->rank);
    if (own >= 0 && l->dim[own] == cut->extent && cut->copy.views[i].kind != IMMEDIATE)
        cut->part.axis[i] = own;
}

static void cut_map(cutting *cut) {
    command *c = &cut->copy.command;
    const view *views[MAX_VIEWS];
    for (int i = 0; i <= c->inputs; i++)
        views[i] = *view_at(c, i);
    loop_nest nest;
    tpn_make_loop_nest(&nest, c->out->layout, EVERY_AXIS, c->inputs + 1, views);
    cut->extent = nest.dim[nest.rank - 1];
    for (int i = 0; i <= c->inputs; i++) {
        cut->copy.layouts[i].rank = 0;
        append_loops(&cut->copy.layouts[i], &nest, i);
        cut_along(cut, i, nest.rank, 0);
    }
}

/* The space becomes the kept axes and then the reduced ones, so the terms stay in their order. */
static bool cut_reduction(cutting *cut) {
    command *c = &cut->copy.command;
    loop_nest kept, terms;
    tpn_make_loop_nest(&kept, c->reduce.space, ~c->reduce.axes, c->inputs, c->in);
    tpn_make_loop_nest(&terms, c->reduce.space, c->reduce.axes, c->inputs, c->in);
    if (terms.count == 0 || terms.count > CHUNK || kept.rank + terms.rank > TPN_MAX_RANK) return false;
    layout *space = &cut->copy.space;
    space->rank = kept.rank + terms.rank;
    for (int axis = 0; axis < space->rank; axis++)
        space->dim[axis] =
            axis < kept.rank ? kept.dim[kept.rank - 1 - axis] : terms.dim[space->rank - 1 - axis];
    tpn_make_contiguous(space);
    c->reduce.axes = all_axes(space->rank) & ~all_axes(kept.rank);
    cut->extent = space->dim[0];
    for (int i = 0; i < c->inputs; i++) {
        cut->copy.layouts[i].rank = 0;
        append_loops(&cut->copy.layouts[i], &kept, i);
        append_loops(&cut->copy.layouts[i], &terms, i);
        cut_along(cut, i, space->rank, 0);
    }
    cut_flat(cut, c->inputs);
    if (c->second_out) cut_flat(cut, c->inputs + 1);
    return true;
}

/* By the batch, or else by the rows. */
static void cut_matmul(cutting *cut) {
    const command *c = &cut->copy.command;
    int axis = c->out->layout->dim[0] > 1 ? 0 : 1;
    cut->extent = c->out->layout->dim[axis];
    for (int i = 0; i <= c->inputs; i++)
        if (i != 1 || axis == 0) cut_along(cut, i, 3, axis);
}

/* By the samples. */
static void cut_convolution(cutting *cut) {
    const command *c = &cut->copy.command;
    cut->extent = c->out->layout->dim[2];
    cut->part.axis[0] = 1;
    cut->part.axis[c->inputs] = 2;
}

/* By the planes. */
static bool cut_pooling(cutting *cut) {
    command *c = &cut->copy.command;
    const window_spec *w = &c->windows;
    const view *pooled = c->kind == COMMAND_POOL ? c->out : c->in[0];
    if (c->in[0]->layout->count == 0) return false;
    cut->extent = pooled->layout->count / (w->down.outputs * w->across.outputs);
    for (int i = 0; i < view_count(c); i++)
        if (*view_at(c, i)) cut_flat(cut, i);
    return true;
}

/* The bytes from one slice to the next, and those that the first slice reaches. */
static int64_t pitch_of(const cutting *cut, int i, byte_span *span) {
    layout slice = cut->copy.layouts[i];
    view v = cut->copy.views[i];
    slice.dim[cut->part.axis[i]] = 1;
    v.layout = &slice;
    *span = tpn_span_of(&v);
    return slice.stride[cut->part.axis[i]] * element_size(v.dtype);
}

bool tpn_cuts_evenly(const cutting *cut, int i) {
    const view *v = &cut->copy.views[i];
    if (cut->extent == 1) return true;
    if (cut->part.axis[i] == UNCUT) return false;
    byte_span span;
    int64_t pitch = pitch_of(cut, i, &span), offset = offset_in_buffer(v);
    return pitch * cut->extent == v->buffer->bytes && offset + span.low >= 0 && offset + span.high <= pitch;
}

/* Slices that interleave would each touch all of the view's cache lines. Positions count from a view's first
 * element, and so would begin again in each block. */
static bool suits_slices(const cutting *cut, int i) {
    if (cut->part.axis[i] == UNCUT || cut->extent == 1) return true;
    byte_span span;
    int64_t pitch = pitch_of(cut, i, &span);
    return cut->copy.views[i].kind == IN_MEMORY && cut->copy.layouts[i].count > 0 &&
           (pitch == 0 || span.high - span.low <= magnitude(pitch));
}

bool tpn_find_cutting(cutting *cut, const command *c) {
    tpn_copy_command(&cut->copy, c);
    cut->part = (fused_part){.command = &cut->copy.command};
    for (int i = 0; i < MAX_COMMAND_VIEWS; i++)
        cut->part.axis[i] = UNCUT;
    bool possible = true;
    switch (c->kind) {
    case COMMAND_MAP: cut_map(cut); break;
    case COMMAND_REDUCE: possible = cut_reduction(cut); break;
    case COMMAND_MATMUL: cut_matmul(cut); break;
    case COMMAND_CONVOLUTION: cut_convolution(cut); break;
    case COMMAND_POOL:
    case COMMAND_POOL_GRADIENT: possible = cut_pooling(cut); break;
    default: return false;
    }
    for (int i = 0; possible && i < view_count(c); i++)
        possible = suits_slices(cut, i);
    return possible;
}
