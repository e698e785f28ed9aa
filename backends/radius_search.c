#include "backends/radius_search.h"

#include <limits.h>

enum {
    LEAF_BITS = 4,
    COARSENESS = 2, /* the queries' tree is at least this many levels shallower than the points' */
    PADDING = 4     /* neighbours between two searchers' lists, so that they share no cache line */
};

typedef struct {
    char *start; /* or NULL, to count the bytes only */
    int64_t used;
} workspace;

/* The next [rows, columns] items. A size that would overflow counts as 2^58 bytes, which no memory holds. */
static void *next_array(workspace *w, int64_t rows, int64_t columns, size_t size) {
    void *array = w->start ? w->start + w->used : NULL;
    bool fits = columns == 0 || rows <= (INT64_C(1) << 58) / (int64_t)size / columns;
    w->used += fits ? divide_up(rows * columns * (int64_t)size, CACHE_LINE) * CACHE_LINE : INT64_C(1) << 58;
    return array;
}

/* A tree that is ready to be ordered, with leaves as large as the limit on its depth makes them. */
static kd_tree new_tree(workspace *w, const view *rows, const view *clouds, int max_depth, bool with_spare) {
    kd_tree t = {.count = rows->layout->dim[0], .dims = rows->layout->dim[1], .leaf_bits = LEAF_BITS};
    while ((int64_t)1 << span_bits(&t, 0) < t.count) {
        if (t.depth < max_depth)
            t.depth++;
        else
            t.leaf_bits++;
    }
    t.rows = rows->data;
    t.clouds = clouds ? clouds->data : NULL;
    t.entries = next_array(w, t.count, 1, sizeof(kd_entry));
    t.spare = with_spare ? next_array(w, t.count, 1, sizeof(kd_entry)) : NULL;
    t.nodes = next_array(w, first_node(t.depth + 1), 1, sizeof(kd_node));
    return t;
}

radius_search tpn_radius_search(const command *c, int64_t searchers, bool with_spare) {
    workspace w = {c->workspace ? c->workspace->data : NULL, 0};
    const view *points = c->in[0], *queries = c->in[1];
    const view *point_clouds = c->inputs == 4 ? c->in[2] : NULL,
               *query_clouds = c->inputs == 4 ? c->in[3] : NULL;
    radius_search s = {.radius = c->radius.length,
                       .cap = c->out->layout->dim[1],
                       .indices = c->out->data,
                       .counts = c->second_out->data};
    s.points = new_tree(&w, points, point_clouds, INT_MAX, with_spare);
    s.points.placed = next_array(&w, s.points.count, s.points.dims, sizeof(double));
    s.points.boxes = next_array(&w, first_node(s.points.depth + 1), s.points.dims, 2 * sizeof(double));
    s.same_rows = c->radius.same_rows;
    s.queries =
        s.same_rows ? s.points : new_tree(&w, queries, query_clouds, s.points.depth - COARSENESS, with_spare);
    s.searchers = least_i64(s.queries.count, searchers);
    s.capacity = least_i64(s.cap, s.points.count) + PADDING;
    s.found = next_array(&w, s.searchers, s.capacity, sizeof(neighbor));
    s.workspace_bytes = w.used;
    return s;
}
