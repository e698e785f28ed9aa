/* Radius search: the trees are built a level at a time, by selection, and then the threads share the queries.
 */
#include "backends/math/radius.h"

#include "backends/cpu/cpu.h"

/* The work of a row in one level and of a query, and how many queries in a row a searcher takes. */
enum { ROW_WORK = 16, QUERY_WORK = 2048, QUERY_RUN = 32 };

typedef struct {
    const kd_tree *tree;
    int level;
} level_job;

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

static void split_nodes(const void *argument, int64_t begin, int64_t end) {
    const level_job *job = argument;
    const kd_tree tree = *job->tree;
    int level = job->level;
    for (int64_t node = first_node(level) + begin; node < first_node(level) + end; node++) {
        kd_span span = span_of(&tree, level, node);
        choose_axis(&tree, level, node);
        for (int64_t i = span.begin; i < span.end; i++)
            key_entry(&tree, level, i);
        select_entries(tree.entries, span, span_of(&tree, level + 1, 2 * node).end);
    }
}

static void order_tree(const device *d, const kd_tree *t) {
    for (int64_t i = 0; i < t->count; i++)
        enter_row(t, i);
    for (int level = 0; level < t->depth; level++)
        tpn_parallel_for(d, first_node(level), t->count * ROW_WORK, split_nodes, &(level_job){t, level});
}

static void fit_tree(const kd_tree *t) {
    for (int64_t i = 0; i < t->count; i++)
        place_row(t, i);
    for (int level = t->depth; level >= 0; level--)
        for (int64_t node = first_node(level); node < first_node(level + 1); node++)
            fit_node(t, level, node);
}

/* Searchers take turns, so that a crowded region does not fall to one of them. */
static void answer_queries(const void *argument, int64_t begin, int64_t end) {
    const radius_search s = *(const radius_search *)argument;
    for (int64_t searcher = begin; searcher < end; searcher++)
        for (int64_t run = searcher * QUERY_RUN; run < s.queries.count; run += s.searchers * QUERY_RUN)
            for (int64_t i = run; i < least_i64(run + QUERY_RUN, s.queries.count); i++)
                answer_query(&s, searcher, i);
}

void tpn_cpu_radius(device *d, const command *c) {
    const radius_search *s = c->radius;
    order_tree(d, &s->points);
    fit_tree(&s->points);
    order_tree(d, &s->queries);
    tpn_parallel_for(d, s->searchers, s->queries.count * QUERY_WORK, answer_queries, s);
}
