/* The search of a k-d tree for one query's nearest points within a radius. A node is skipped only if none of
 * its points could be kept, so the answer does not depend on how a backend ordered the tree. */
#ifndef TAPELINE_MATH_RADIUS_H
#define TAPELINE_MATH_RADIUS_H

#include "backends/math/kd_tree.h"

typedef struct {
    double distance;
    int64_t index;
} neighbor;

typedef struct {
    kd_tree points;
    kd_tree queries; /* ordered but not fitted: queries that are taken together then read the same nodes */
    bool same_rows;  /* the queries are the points, whose order serves for both */
    double radius;
    int64_t cap;
    int64_t *indices, *counts; /* the results: [queries, cap] and [queries] */
    int64_t searchers,
        capacity;            /* how many queries may be under way at once, and each one's places in `found` */
    neighbor *found;         /* [searchers, capacity]: enough for the cap, or for all the points */
    int64_t workspace_bytes; /* that the trees and `found` take */
} radius_search;

/* ---- Distances ---- */

/* To the point `low` if there is no `high`, and otherwise to the box between them. */
INLINE double scaled_squares(const double *query, const double *low, const double *high, int64_t dims,
                             double scale) {
    double sum = 0;
    for (int64_t axis = 0; axis < dims; axis++) {
        double x = query[axis], nearest = low[axis];
        if (high) {
            nearest = x > nearest ? x : nearest;
            nearest = nearest < high[axis] ? nearest : high[axis];
        }
        double difference = (nearest - x) * scale;
        sum += difference * difference;
    }
    return sum;
}

/* Never falls as a difference grows, rounding included, so that a box is no farther than any point in it.
 * That is why a sum that was scaled into range is kept on its own side of the threshold. */
INLINE double distance_to(const double *query, const double *low, const double *high, int64_t dims) {
    double sum = scaled_squares(query, low, high, dims, 1);
    if (sum < 0x1p-900) {
        double tiny = sqrt(scaled_squares(query, low, high, dims, 0x1p600)) * 0x1p-600;
        return tiny < 0x1p-450 ? tiny : 0x1p-450;
    }
    if (sum > 0x1p900) {
        double huge = sqrt(scaled_squares(query, low, high, dims, 0x1p-600)) * 0x1p600;
        return huge > 0x1p450 ? huge : 0x1p450;
    }
    return sqrt(sum);
}

/* False if either distance is NaN. */
INLINE bool nearer(neighbor a, neighbor b) {
    return a.distance != b.distance ? a.distance < b.distance : a.index < b.index;
}

/* ---- The nearest so far: a list until it reaches the cap, and then a heap with the farthest on top ---- */

typedef struct {
    neighbor *at;
    int64_t count, cap;
    neighbor limit; /* what a point must be nearer than */
} shortlist;

/* Fills the hole with the item, or with what must rise above it. */
INLINE void sift_down(neighbor *heap, int64_t count, int64_t hole, neighbor item) {
    for (int64_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        if (child + 1 < count) child += nearer(heap[child], heap[child + 1]);
        if (!nearer(item, heap[child])) break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

INLINE void make_heap(neighbor *list, int64_t count) {
    for (int64_t i = count / 2 - 1; i >= 0; i--)
        sift_down(list, count, i, list[i]);
}

INLINE void admit(shortlist *best, neighbor point) {
    if (best->count == best->cap) {
        sift_down(best->at, best->count, 0, point);
    } else {
        best->at[best->count++] = point;
        if (best->count < best->cap) return;
        make_heap(best->at, best->count);
    }
    best->limit = best->at[0];
}

/* Empties the list into a row of the result. */
INLINE void write_in_order(shortlist *best, int64_t *row) {
    if (best->count < best->cap) make_heap(best->at, best->count);
    for (int64_t i = best->count; i < best->cap; i++)
        row[i] = -1;
    while (best->count > 0) {
        row[--best->count] = best->at[0].index;
        sift_down(best->at, best->count, 0, best->at[best->count]);
    }
}

/* ---- Searching the tree ---- */

typedef struct {
    int64_t node;
    double distance; /* to its box, or NaN if it has nothing of the cloud */
} visit;

/* A box that shares an infinity with the query may also hold points that do not, and are infinitely far. */
INLINE visit visit_of(const kd_tree *t, int64_t node, const double *query, int64_t cloud) {
    visit v = {node, NOT_A_NUMBER};
    if (cloud < t->nodes[node].first_cloud || cloud > t->nodes[node].last_cloud) return v;
    double distance = distance_to(query, box_of(t, node), box_of(t, node) + t->dims, t->dims);
    v.distance = distance == distance ? distance : INF;
    return v;
}

/* None of the node's points is nearer than this. */
INLINE neighbor bound_of(const kd_tree *t, visit v) {
    neighbor bound = {v.distance, t->nodes[v.node].least_index};
    return bound;
}

/* Depth first, and the nearer child first, so that the limit soon tightens. */
INLINE void find_nearest(const kd_tree *t, const double *query, int64_t cloud, shortlist *best) {
    visit pending[56]; /* one for each level over 2^59 rows, and within the 1 KiB that a GPU thread starts
                          with */
    int count = 0;
    pending[count++] = visit_of(t, 1, query, cloud);
    while (count > 0) {
        visit v = pending[--count];
        while (nearer(bound_of(t, v), best->limit) && v.node < first_node(t->depth)) {
            visit left = visit_of(t, 2 * v.node, query, cloud);
            visit right = visit_of(t, 2 * v.node + 1, query, cloud);
            bool right_first = nearer(bound_of(t, right), bound_of(t, left));
            pending[count++] = right_first ? left : right;
            v = right_first ? right : left;
        }
        if (!nearer(bound_of(t, v), best->limit)) continue;
        kd_span leaf = span_of(t, t->depth, v.node);
        for (int64_t i = leaf.begin; i < leaf.end; i++) {
            neighbor point = {distance_to(query, t->placed + i * t->dims, NULL, t->dims),
                              t->entries[i].index};
            if (nearer(point, best->limit) && t->entries[i].cloud == cloud) admit(best, point);
        }
    }
}

/* Writes the results of the query that is i-th in its tree. */
INLINE void answer_query(const radius_search *s, int64_t searcher, int64_t i) {
    kd_entry entry = s->queries.entries[i];
    const double *query = s->queries.rows + entry.index * s->points.dims;
    shortlist best = {s->found + searcher * s->capacity, 0, s->cap, {s->radius, INT64_MAX}};
    if (!has_nan(query, s->points.dims)) find_nearest(&s->points, query, entry.cloud, &best);
    s->counts[entry.index] = best.count;
    write_in_order(&best, s->indices + entry.index * s->cap);
}

#endif
