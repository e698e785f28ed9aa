/* Radius search. backends/math/radius.h has the algorithm. */
#include "src/compute.h"
#include "src/workspace.h"
#include "tapeline/neighbors.h"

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

/* The kernel takes contiguous float64 rows. Where the queries are the points, one copy serves as both. */
static void search(tpn_context *ctx, tensor *const *t, double radius, tensor *indices, tensor *counts) {
    region_mark mark = region_position(&ctx->scoped);
    bool same_rows = t[QUERIES] == t[POINTS] && t[QUERY_BATCH] == t[POINT_BATCH];
    command c = {.kind = COMMAND_RADIUS,
                 .compute = TPN_F64,
                 .inputs = t[POINT_BATCH] ? 4 : 2,
                 .out = &indices->view,
                 .second_out = &counts->view,
                 .radius = {dtype_of(t[POINTS]) == TPN_F64 ? radius : (float)radius, same_rows}};
    const tensor *copy = NULL;
    for (int i = 0; i < c.inputs && !ctx->status; i++) {
        if (!same_rows || i == POINTS || i == POINT_BATCH)
            copy = tpn_convert(ctx, t[i], is_float(dtype_of(t[i])) ? TPN_F64 : TPN_I64);
        if (copy) c.in[i] = &copy->view;
    }
    tpn_issue_with_workspace(ctx, &tpn_cpu_radius, &c, NO_INPUTS); /* it reads only the copies */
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
        indices = new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, TPN_SHAPE(rows, max_neighbors)));
        counts = new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, TPN_SHAPE(rows)));
        if (!ctx->status && rows > 0) search(ctx, t, radius, indices, counts);
        if (ctx->status) tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return (tpn_neighbors){handle_of(ctx, indices), handle_of(ctx, counts)};
}
