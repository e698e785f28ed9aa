/* Presenting any strided view, of any dtype, to the inner loops as a plain array. */
#ifndef TAPELINE_CPU_TILES_H
#define TAPELINE_CPU_TILES_H

#include "backends/cpu/loops.h"

/* Adds to each view's offset that of element `index` of the nest's loops from `axis` outwards. */
static inline void locate(const loop_nest *nest, int axis, int64_t index, int views, int64_t *offset) {
    for (; index != 0; axis++) {
        int64_t outer = axis + 1 < nest->rank ? index / nest->dim[axis] : 0,
                position = index - outer * nest->dim[axis];
        for (int v = 0; v < views; v++)
            offset[v] += position * nest->stride[v][axis];
        index = outer;
    }
}

/* The tile's own memory, if that is a plain array of the compute type already; else NULL. */
static inline void *in_place(const view *v, tpn_dtype compute, const tile *t) {
    bool packed = (t->columns == 1 || t->column_stride == 1) && (t->rows == 1 || t->row_stride == t->columns);
    if (!packed || v->dtype != compute || v->kind == POSITIONS) return NULL;
    return (char *)v->data + t->offset * element_size(compute);
}

/* An input's buffer remembers its tile, so that what is broadcast is loaded once. Start it with forget.
 * Gain: 1.07x on lerp by a scalar. */
typedef struct {
    tile_buffer buffer;
    tile held;
} reader;

static inline void forget(reader *r) { r->held = (tile){0}; }

static inline const void *fetch(reader *r, const loops *l, const view *v, tpn_dtype compute, const tile *t) {
    const void *data = in_place(v, compute, t);
    if (data) return data;
    if (t->rows > r->held.rows || t->offset != r->held.offset || t->columns != r->held.columns) {
        l->load(&r->buffer, v, t);
        r->held = *t;
    }
    return &r->buffer;
}

#endif
