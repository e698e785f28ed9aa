/* A k-d tree over the rows of a matrix, in steps that each concern one row or one node.
 *
 * The tree is complete and has no pointers: node 1 is the root, and node i has children 2i and 2i + 1. A node
 * spans a power of two of consecutive entries, cut short at the last, so its size follows from the shapes and
 * no value can unbalance it. To build one, a backend
 *   1. enters each row;
 *   2. from the root down, keys each node's entries by its widest axis, and moves those that precede the rest
 *      into its first child;
 *   3. if the tree is to be searched, places each row, and fits the nodes from the leaves up. */
#ifndef TAPELINE_MATH_KD_TREE_H
#define TAPELINE_MATH_KD_TREE_H

#include "backends/math/integer.h"
#include "backends/math/scalar.h"

typedef struct {
    int64_t cloud;
    double key;
    int64_t index; /* of the row */
} kd_entry;

typedef struct {
    int64_t axis;
    int64_t first_cloud, last_cloud, least_index; /* of its rows that have no NaN */
} kd_node;

/* The arrays are contiguous, and on the device. */
typedef struct {
    int64_t count, dims;
    int depth, leaf_bits;      /* 2^depth leaves of 2^leaf_bits entries */
    const double *rows;        /* [count, dims] */
    const int64_t *clouds;     /* [count], or NULL for one cloud */
    kd_entry *entries, *spare; /* [count]; the CPU orders them in place, and has no spare */
    kd_node *nodes;            /* [2^(depth + 1)] */
    double *placed;            /* [count, dims]: the rows in the order of the entries */
    double *boxes;             /* [2^(depth + 1), 2, dims]: each node's low and high corner */
} kd_tree;

typedef struct {
    int64_t begin, end;
} kd_span;

INLINE int64_t first_node(int level) { return (int64_t)1 << level; }
INLINE int span_bits(const kd_tree *t, int level) { return t->leaf_bits + t->depth - level; }

INLINE kd_span span_of(const kd_tree *t, int level, int64_t node) {
    int64_t size = (int64_t)1 << span_bits(t, level), begin = (node - first_node(level)) * size;
    kd_span span = {least_i64(begin, t->count), least_i64(begin + size, t->count)};
    return span;
}

/* A total order. The cloud comes first, which parts clouds that overlap in space. The index comes last, which
 * lets a search skip all but the first few of many duplicates. */
INLINE bool precedes(kd_entry a, kd_entry b) {
    if (a.cloud != b.cloud) return a.cloud < b.cloud;
    return a.key != b.key ? a.key < b.key : a.index < b.index;
}

INLINE bool has_nan(const double *row, int64_t dims) {
    for (int64_t axis = 0; axis < dims; axis++)
        if (row[axis] != row[axis]) return true;
    return false;
}

/* Rows with a NaN go to the end, out of the others' way. */
INLINE void enter_row(const kd_tree *t, int64_t i) {
    int64_t cloud = t->clouds ? t->clouds[i] : 0;
    kd_entry entry = {has_nan(t->rows + i * t->dims, t->dims) ? INT64_MAX : cloud, 0, i};
    t->entries[i] = entry;
}

/* Judges by a sample, spaced by the golden ratio so as not to fall in step with a grid. */
INLINE void choose_axis(const kd_tree *t, int level, int64_t node) {
    kd_span span = span_of(t, level, node);
    int64_t size = span.end - span.begin, samples = least_i64(size, 16);
    double widest = 0;
    t->nodes[node].axis = 0;
    for (int64_t axis = 0; axis < t->dims; axis++) {
        double low = INF, high = -INF;
        for (int64_t i = 0; i < samples; i++) {
            double fraction = (double)(i * 40503 % 65536) / 65536;
            int64_t row = t->entries[span.begin + (int64_t)(fraction * (double)size)].index;
            double x = t->rows[row * t->dims + axis];
            low = x < low ? x : low;
            high = x > high ? x : high;
        }
        if (high - low > widest) {
            widest = high - low;
            t->nodes[node].axis = axis;
        }
    }
}

INLINE void key_entry(const kd_tree *t, int level, int64_t i) {
    int64_t axis = t->nodes[first_node(level) + (i >> span_bits(t, level))].axis;
    double x = t->dims > 0 ? t->rows[t->entries[i].index * t->dims + axis] : 0;
    t->entries[i].key = x == x ? x : INF;
}

INLINE void place_row(const kd_tree *t, int64_t i) {
    for (int64_t axis = 0; axis < t->dims; axis++)
        t->placed[i * t->dims + axis] = t->rows[t->entries[i].index * t->dims + axis];
}

INLINE double *box_of(const kd_tree *t, int64_t node) { return t->boxes + node * 2 * t->dims; }

INLINE void enclose(const kd_tree *t, int64_t node, kd_node part, const double *low, const double *high) {
    kd_node *parent = &t->nodes[node];
    parent->first_cloud = least_i64(part.first_cloud, parent->first_cloud);
    parent->last_cloud = greatest_i64(part.last_cloud, parent->last_cloud);
    parent->least_index = least_i64(part.least_index, parent->least_index);
    double *lowest = box_of(t, node), *highest = lowest + t->dims;
    for (int64_t axis = 0; axis < t->dims; axis++) {
        lowest[axis] = low[axis] < lowest[axis] ? low[axis] : lowest[axis];
        highest[axis] = high[axis] > highest[axis] ? high[axis] : highest[axis];
    }
}

/* Bounds a leaf's rows, or the children of any other node. An empty node has no clouds. */
INLINE void fit_node(const kd_tree *t, int level, int64_t node) {
    kd_node empty = {0, INT64_MAX, INT64_MIN, INT64_MAX};
    t->nodes[node] = empty;
    for (int64_t i = 0; i < 2 * t->dims; i++)
        box_of(t, node)[i] = i < t->dims ? INF : -INF;

    if (level < t->depth) {
        for (int64_t child = 2 * node; child <= 2 * node + 1; child++)
            enclose(t, node, t->nodes[child], box_of(t, child), box_of(t, child) + t->dims);
        return;
    }
    kd_span span = span_of(t, level, node);
    for (int64_t i = span.begin; i < span.end; i++) {
        const double *row = t->placed + i * t->dims;
        kd_node alone = {0, t->entries[i].cloud, t->entries[i].cloud, t->entries[i].index};
        if (!has_nan(row, t->dims)) enclose(t, node, alone, row, row);
    }
}

#endif
