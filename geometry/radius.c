/* Radius search: the checks, and the memory that the backends work in. */
#include "backends/math/radius.h"

#include "backends/compact.h"
#include "src/compute.h"
#include "tapeline/neighbors.h"

#include <limits.h>

enum {
    LEAF_BITS = 4,
    COARSENESS = 2,          /* the queries' tree is at least this many levels shallower than the points' */
    GPU_SEARCHERS = 1 << 17, /* enough to fill a card */
    PADDING = 4              /* neighbours between two searchers' lists, so that they share no cache line */
};

enum { POINTS, QUERIES, POINT_BATCH, QUERY_BATCH };

static bool check_batch(tpn_context *ctx, const char *name, const tensor *batch, const tensor *rows) {
    if (dtype_of(batch) != TPN_I64)
        return tpn_fail(ctx, TPN_ERROR_DTYPE, "%s must be int64, not %s; convert with tpn_cast", name,
                        tpn_dtype_name(dtype_of(batch)));
    return (rank_of(batch) == 1 && dim_of(batch, 0) == dim_of(rows, 0)) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "%s is %s, but must be a vector with one cloud for each row of %s",
                    name, SHAPE_TEXT(layout_of(batch)), SHAPE_TEXT(layout_of(rows)));
}

static bool check_search(tpn_context *ctx, tensor *const *t, double radius, int max_neighbors) {
    if (!tpn_check_float(ctx, dtype_of(t[POINTS])) || !tpn_check_same_dtype(t[POINTS], t[QUERIES]))
        return false;
    if (rank_of(t[POINTS]) != 2 || rank_of(t[QUERIES]) != 2 || dim_of(t[POINTS], 1) != dim_of(t[QUERIES], 1))
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "needs points [n,d] and queries [m,d], not %s and %s",
                        SHAPE_TEXT(layout_of(t[POINTS])), SHAPE_TEXT(layout_of(t[QUERIES])));
    if (!(radius >= 0))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the radius must be 0 or more, not %g", radius);
    if (max_neighbors < 1)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "max_neighbors must be 1 or more, not %d", max_neighbors);
    return !t[POINT_BATCH] || (check_batch(ctx, "point_batch", t[POINT_BATCH], t[POINTS]) &&
                               check_batch(ctx, "query_batch", t[QUERY_BATCH], t[QUERIES]));
}

static void *data_of(const tensor *t) { return t ? t->view.data : NULL; }

/* Device memory for [rows, columns] items, whose size is a multiple of 8. */
static void *scratch(tpn_context *ctx, int64_t rows, int64_t columns, size_t size) {
    const layout *shape = tpn_dense_layout(ctx, TPN_SHAPE(rows, columns, (int64_t)(size / sizeof(int64_t))));
    return data_of(new_tensor(ctx, TPN_I64, shape));
}

/* A tree that is ready to be ordered, with leaves as large as the limit on its depth makes them. */
static kd_tree new_tree(tpn_context *ctx, tensor *rows, tensor *batch, int max_depth) {
    kd_tree t = {.count = dim_of(rows, 0), .dims = dim_of(rows, 1), .leaf_bits = LEAF_BITS};
    while ((int64_t)1 << span_bits(&t, 0) < t.count) {
        if (t.depth < max_depth)
            t.depth++;
        else
            t.leaf_bits++;
    }
    t.rows = data_of(tpn_convert(ctx, rows, TPN_F64));
    t.clouds = batch ? data_of(tpn_convert(ctx, batch, TPN_I64)) : NULL;
    t.entries = scratch(ctx, t.count, 1, sizeof(kd_entry));
    t.spare = ctx->kind == TPN_CPU ? NULL : scratch(ctx, t.count, 1, sizeof(kd_entry));
    t.nodes = scratch(ctx, first_node(t.depth + 1), 1, sizeof(kd_node));
    return t;
}

static void search(tpn_context *ctx, tensor *const *t, double radius, tensor *indices, tensor *counts) {
    region_mark mark = region_position(&ctx->scoped);
    if (dtype_of(t[POINTS]) != TPN_F64) radius = (float)radius;
    radius_search s = {
        .radius = radius, .cap = dim_of(indices, 1), .indices = data_of(indices), .counts = data_of(counts)};
    s.points = new_tree(ctx, t[POINTS], t[POINT_BATCH], INT_MAX);
    s.points.placed = scratch(ctx, s.points.count, s.points.dims, sizeof(double));
    s.points.boxes = scratch(ctx, first_node(s.points.depth + 1), s.points.dims, 2 * sizeof(double));
    s.same_rows = t[QUERIES] == t[POINTS] && t[QUERY_BATCH] == t[POINT_BATCH];
    s.queries =
        s.same_rows ? s.points : new_tree(ctx, t[QUERIES], t[QUERY_BATCH], s.points.depth - COARSENESS);
    s.searchers = least_i64(s.queries.count, ctx->kind == TPN_CPU ? ctx->device->threads : GPU_SEARCHERS);
    s.room = least_i64(s.cap, s.points.count) + PADDING;
    s.found = scratch(ctx, s.searchers, s.room, sizeof(neighbor));
    void *kept = take(ctx, &ctx->scoped.host, sizeof s); /* a recorded command outlives the stack */
    if (!ctx->status)
        launch(ctx, LARGE_KERNEL(ctx->backend, radius), &(command){.radius = memcpy(kept, &s, sizeof s)});
    tpn_rewind(ctx, &ctx->scoped, mark);
}

tpn_neighbors tpn_radius(tpn_tensor points, tpn_tensor queries, double radius, int max_neighbors,
                         const tpn_radius_batches *batches) {
    tpn_radius_batches given = batches ? *batches : (tpn_radius_batches){TPN_NONE, TPN_NONE};
    bool batched = !is_none(given.point_batch) && !is_none(given.query_batch);
    tensor *t[4] = {0}, *indices = NULL, *counts = NULL;
    tpn_context *ctx = enter_all("radius", batched ? 4 : 2,
                                 (tpn_tensor[]){points, queries, given.point_batch, given.query_batch}, t);
    if (is_none(given.point_batch) != is_none(given.query_batch))
        tpn_fail(ctx, TPN_ERROR_HANDLE, "needs both point_batch and query_batch, or neither");
    if (!ctx->status && check_search(ctx, t, radius, max_neighbors)) {
        region_mark mark = region_position(&ctx->scoped);
        int64_t rows = dim_of(t[QUERIES], 0);
        indices = new_tensor(ctx, TPN_I64, tpn_dense_layout(ctx, TPN_SHAPE(rows, max_neighbors)));
        counts = new_tensor(ctx, TPN_I64, tpn_dense_layout(ctx, TPN_SHAPE(rows)));
        if (!ctx->status && rows > 0) search(ctx, t, radius, indices, counts);
        if (ctx->status) tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return (tpn_neighbors){handle_of(ctx, indices), handle_of(ctx, counts)};
}
