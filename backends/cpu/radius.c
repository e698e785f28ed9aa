/* Radius search: the trees are built by selection, and then the threads share the queries. */
#include "backends/cpu/cpu.h"
#include "backends/radius_search.h"

enum {
    ROW_WORK = 16, /* of one row in one level */
    QUERY_WORK = 2048,
    QUERY_RUN = 32,  /* how many queries in a row a searcher takes */
    CACHED_BITS = 12 /* 2^this scattered rows stay in the cache */
};

typedef struct {
    const kd_tree *tree;
    int level, levels; /* of the subtrees' roots, and how many to split */
} subtree_job;

/* Quickselect: moves the entries that belong before `middle` there. The pivots are pseudo-random, so sorted
 * input is no slower, and the partition does not branch on the outcome of a comparison. */
static void select_entries(kd_entry *entries, kd_span span, int64_t middle) {
    uint64_t random = (uint64_t)middle;
    while (span.begin < middle && middle < span.end) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        int64_t chosen = span.begin + (int64_t)((random >> 16) % (uint64_t)(span.end - span.begin));
        int64_t last = span.end - 1, split = span.begin;
        kd_entry pivot = entries[chosen];
        entries[chosen] = entries[last];
        for (int64_t i = span.begin; i < last; i++) {
            kd_entry entry = entries[i];
            entries[i] = entries[split];
            entries[split] = entry;
            split += precedes(entry, pivot);
        }
        entries[last] = entries[split];
        entries[split] = pivot;
        span = split < middle ? (kd_span){split + 1, span.end} : (kd_span){span.begin, split};
    }
}

static void split_node(kd_tree tree, int level, int64_t node) {
    kd_span span = span_of(&tree, level, node);
    choose_axis(&tree, level, node);
    for (int64_t i = span.begin; i < span.end; i++)
        key_entry(&tree, level, i);
    select_entries(tree.entries, span, span_of(&tree, level + 1, 2 * node).end);
}

static void split_subtrees(const void *argument, int64_t begin, int64_t end) {
    const subtree_job *job = argument;
    for (int64_t root = first_node(job->level) + begin; root < first_node(job->level) + end; root++)
        for (int down = 0; down < job->levels; down++)
            for (int64_t node = root << down; node < (root + 1) << down; node++)
                split_node(*job->tree, job->level + down, node);
}

/* A level at a time, until a subtree fits in the cache and is best finished at once. Gain: 3% on a
 * million points. */
static void order_tree(device *d, const kd_tree *t) {
    for (int64_t i = 0; i < t->count; i++)
        enter_row(t, i);
    for (subtree_job job = {t, 0, 0}; job.level < t->depth; job.level += job.levels) {
        job.levels = span_bits(t, job.level) > CACHED_BITS ? 1 : t->depth - job.level;
        tpn_parallel_for(d, first_node(job.level), t->count * job.levels * ROW_WORK, split_subtrees, &job);
    }
}

static void fit_tree(const kd_tree *t) {
    for (int64_t i = 0; i < t->count; i++)
        place_row(t, i);
    for (int level = t->depth; level >= 0; level--)
        for (int64_t node = first_node(level); node < first_node(level + 1); node++)
            fit_node(t, level, node);
}

/* The tree's order scatters the queries and their results over memory. Gain: 6% on a search. */
INLINE void prefetch_query(const radius_search *s, int64_t i) {
    int64_t row = s->queries.entries[i].index;
    PREFETCH(s->queries.rows + row * s->queries.dims, 0, L1_CACHE);
    PREFETCH(s->counts + row, 0, L1_CACHE);
    for (int64_t k = 0; k < least_i64(s->cap, 64); k += 8)
        PREFETCH(s->indices + row * s->cap + k, 0, L1_CACHE);
}

/* Searchers take runs of queries alternately, so that a crowded region does not fall to one of them. */
static void answer_queries(const void *argument, int64_t begin, int64_t end) {
    const radius_search s = *(const radius_search *)argument;
    for (int64_t searcher = begin; searcher < end; searcher++)
        for (int64_t run = searcher * QUERY_RUN; run < s.queries.count; run += s.searchers * QUERY_RUN)
            for (int64_t i = run; i < least_i64(run + QUERY_RUN, s.queries.count); i++) {
                if (i + 1 < s.queries.count) prefetch_query(&s, i + 1);
                answer_query(&s, searcher, i);
            }
}

/* Each thread is a searcher, and the trees are ordered in place. */
static radius_search search_for(const device *d, const command *c) {
    return tpn_radius_search(c, d->threads, false);
}

static int64_t radius_workspace_bytes(const device *d, const command *c) {
    return search_for(d, c).workspace_bytes;
}

static void radius_kernel(device *d, const command *c) {
    const radius_search search = search_for(d, c), *s = &search;
    order_tree(d, &s->points);
    fit_tree(&s->points);
    if (!s->same_rows) order_tree(d, &s->queries);
    tpn_parallel_for(d, s->searchers, s->queries.count * QUERY_WORK, answer_queries, s);
}

const cpu_kernel tpn_cpu_radius = {COMMAND_RADIUS, radius_kernel, radius_workspace_bytes};
