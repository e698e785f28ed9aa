/* Radius search: a launch for each step of building the trees, and then a thread for each searcher. No thread
 * reads what another writes in the same launch. */
#include "backends/cuda/cuda.cuh"
#include "backends/radius_search.h"

enum tree_step { ENTER, CHOOSE_AXIS, KEY, MERGE, PLACE, FIT };

struct step_job {
    kd_tree tree;
    tree_step step;
    int level;       /* for MERGE, the runs are 2^level long */
    int64_t threads; /* one for each row, or for each node of the level */
};

/* One pass of a merge sort, into the spare entries. An entry's place in a pair of sorted runs is its place in
 * its own, plus the number in the other that precede it. */
DEVICE void merge_entry(const kd_tree *t, int64_t run, int64_t i) {
    kd_entry entry = t->entries[i];
    int64_t other = least_i64((i & -run) ^ run, t->count);
    int64_t low = other, high = least_i64(other + run, t->count);
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (precedes(t->entries[middle], entry))
            low = middle + 1;
        else
            high = middle;
    }
    t->spare[(i & ~run) + (low - other)] = entry;
}

static __global__ void step_kernel(const step_job job) {
    int64_t i = thread_number();
    if (i >= job.threads) return;
    wait_for_previous_kernel();
    switch (job.step) {
    case ENTER: enter_row(&job.tree, i); break;
    case CHOOSE_AXIS: choose_axis(&job.tree, job.level, first_node(job.level) + i); break;
    case KEY: key_entry(&job.tree, job.level, i); break;
    case MERGE: merge_entry(&job.tree, (int64_t)1 << job.level, i); break;
    case PLACE: place_row(&job.tree, i); break;
    case FIT: fit_node(&job.tree, job.level, first_node(job.level) + i); break;
    }
}

static void run_step(device *d, const kd_tree &t, tree_step step, int level = 0) {
    int64_t threads = step == CHOOSE_AXIS || step == FIT ? first_node(level) : t.count;
    if (threads > 0)
        launch(d, step_kernel, divide_up(threads, BLOCK), BLOCK, step_job{t, step, level, threads});
}

/* Splits each node by sorting it. The entries end up in either array, and t says which. */
static void order_tree(device *d, kd_tree &t) {
    run_step(d, t, ENTER);
    for (int level = 0; level < t.depth; level++) {
        run_step(d, t, CHOOSE_AXIS, level);
        run_step(d, t, KEY, level);
        for (int bits = 0; bits < span_bits(&t, level); bits++) {
            run_step(d, t, MERGE, bits);
            kd_entry *merged = t.spare;
            t.spare = t.entries;
            t.entries = merged;
        }
    }
}

static __global__ void search_kernel(const radius_search s) {
    int64_t searcher = thread_number();
    wait_for_previous_kernel();
    if (searcher >= s.searchers) return;
    for (int64_t i = searcher; i < s.queries.count; i += s.searchers)
        answer_query(&s, searcher, i);
}

enum { SEARCHERS = 1 << 17 }; /* enough to fill a card */

int64_t tpn_cuda_radius_workspace(const command *c) {
    return tpn_radius_search(c, SEARCHERS, true).workspace_bytes;
}

void tpn_cuda_radius(device *d, const command *c) {
    radius_search s = tpn_radius_search(c, SEARCHERS, true);
    order_tree(d, s.points);
    run_step(d, s.points, PLACE);
    for (int level = s.points.depth; level >= 0; level--)
        run_step(d, s.points, FIT, level);
    if (s.same_rows)
        s.queries = s.points;
    else
        order_tree(d, s.queries);
    launch(d, search_kernel, divide_up(s.searchers, 2 * WARP), 2 * WARP, s); /* small blocks spread wider */
}
