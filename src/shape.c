#include "src/shape.h"

/* With this many elements at most, no count of bytes and no offset can overflow. */
#define MAX_COUNT ((INT64_C(1) << 59) - 1)

shape_text tpn_shape_text(tpn_shape shape) {
    shape_text result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape.rank && axis < TPN_MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, axis ? ",%lld" : "%lld",
                                   (long long)shape.dim[axis]);
    result.text[length] = ']';
    return result;
}

const layout *tpn_scalar_layout(void) {
    static const layout scalar = {.contiguous = true, .count = 1};
    return &scalar;
}

static layout *copy_layout(tpn_context *ctx, region *r, const layout *l) {
    layout *copy = ctx->status ? NULL : allocate(ctx, &r->host, sizeof *copy);
    if (copy) *copy = *l;
    return copy;
}

const layout *tpn_contiguous_layout(tpn_context *ctx, region *r, const layout *l) {
    layout *copy = copy_layout(ctx, r, l);
    if (copy) tpn_make_contiguous(copy);
    return copy;
}

const layout *tpn_copy_layout(tpn_context *ctx, const layout *l) {
    layout *copy = copy_layout(ctx, &ctx->scoped, l);
    if (copy) tpn_finish_layout(copy);
    return copy;
}

const layout *tpn_new_layout(tpn_context *ctx, tpn_shape shape) {
    if (shape.rank < 0 || shape.rank > TPN_MAX_RANK)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "rank %d is not from 0 to %d", shape.rank, TPN_MAX_RANK);
    if (shape.rank == 0) return tpn_scalar_layout();
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.dim[axis];
        if (size < 0)
            return tpn_fail(ctx, TPN_ERROR_SHAPE, "%s has a negative size", tpn_shape_text(shape).text);
        if ((size | count) >> 29 && size > MAX_COUNT / count)
            return tpn_fail(ctx, TPN_ERROR_MEMORY, "%s is too large: its size overflows",
                            tpn_shape_text(shape).text);
        count *= size ? size : 1;
    }
    layout *l = ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, sizeof *l);
    if (!l) return NULL;
    l->rank = shape.rank;
    memcpy(l->dim, shape.dim, sizeof l->dim);
    tpn_make_contiguous(l);
    return l;
}

static bool broadcasts_to(const layout *from, const layout *to) {
    int lead = to->rank - from->rank;
    for (int axis = 0; lead >= 0 && axis < from->rank; axis++)
        if (from->dim[axis] != 1 && from->dim[axis] != to->dim[lead + axis]) return false;
    return lead >= 0;
}

bool tpn_check_broadcasts_to(tpn_context *ctx, const layout *from, const layout *to) {
    return broadcasts_to(from, to) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "%s does not broadcast to %s", SHAPE_TEXT(from), SHAPE_TEXT(to));
}

const layout *tpn_broadcast(tpn_context *ctx, const layout *a, const layout *b) {
    if (broadcasts_to(b, a)) return a;
    if (broadcasts_to(a, b)) return b;
    tpn_shape shape = {a->rank > b->rank ? a->rank : b->rank, {0}};
    for (int back = 1; back <= shape.rank; back++) {
        int64_t left = back <= a->rank ? a->dim[a->rank - back] : 1;
        int64_t right = back <= b->rank ? b->dim[b->rank - back] : 1;
        if (left != right && left != 1 && right != 1)
            return tpn_fail(ctx, TPN_ERROR_SHAPE, "%s and %s do not broadcast: %lld != %lld", SHAPE_TEXT(a),
                            SHAPE_TEXT(b), (long long)left, (long long)right);
        shape.dim[shape.rank - back] = left == 1 ? right : left;
    }
    return tpn_new_layout(ctx, shape);
}

bool tpn_check_axis(tpn_context *ctx, const layout *l, int extra, int *axis) {
    int rank = l->rank + extra;
    if (*axis < -rank || *axis >= rank)
        return tpn_fail(ctx, TPN_ERROR_AXIS, "axis %d is out of range for %s", *axis, SHAPE_TEXT(l));
    if (*axis < 0) *axis += rank;
    return true;
}

bool tpn_check_axes(tpn_context *ctx, const layout *l, tpn_axes axes, unsigned *mask) {
    *mask = axes.count == -1 ? all_axes(l->rank) : 0;
    if (axes.count < -1 || axes.count > TPN_MAX_RANK)
        return tpn_fail(ctx, TPN_ERROR_AXIS, "a count of %d axes is not from -1 to %d", axes.count,
                        TPN_MAX_RANK);
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.axis[i];
        if (!tpn_check_axis(ctx, l, 0, &axis)) return false;
        if (*mask >> axis & 1U) return tpn_fail(ctx, TPN_ERROR_AXIS, "axis %d is named twice", axis);
        *mask |= 1U << axis;
    }
    return true;
}

tpn_shape tpn_reduced_shape(const layout *l, unsigned mask, bool keep) {
    tpn_shape shape = {0};
    for (int axis = 0; axis < l->rank; axis++) {
        bool reduced = mask >> axis & 1U;
        if (!reduced || keep) shape.dim[shape.rank++] = reduced ? 1 : l->dim[axis];
    }
    return shape;
}

int64_t tpn_count_along(const layout *l, unsigned mask) {
    int64_t count = 1;
    for (int axis = 0; axis < l->rank; axis++)
        if (mask >> axis & 1U) count *= l->dim[axis];
    return count;
}

tpn_shape tpn_insert_axis(tpn_shape shape, int axis, int64_t size) {
    if (++shape.rank > TPN_MAX_RANK) return shape;
    for (int i = shape.rank - 1; i > axis; i--)
        shape.dim[i] = shape.dim[i - 1];
    shape.dim[axis] = size;
    return shape;
}
