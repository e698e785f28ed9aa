/* A stable merge sort of each row. */
#include "backends/math/sort.h"
#include "backends/cpu/cpu.h"

typedef struct {
    int64_t key, position;
} sort_entry;

static void merge_runs(const sort_entry *from, int64_t middle, int64_t end, sort_entry *to) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        bool takes_right = from[right].key < from[left].key;
        *to++ = from[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
    }
    while (left < middle)
        *to++ = from[left++];
    while (right < end)
        *to++ = from[right++];
}

/* `entries` has space for two rows. */
static void sort_row(const command *c, int64_t row, sort_entry *entries) {
    int64_t count = c->out->layout->dim[1], *out = (int64_t *)c->out->data + row * count;
    sort_keys keys = {c->in[0]->data, c->in[0]->dtype, c->code};
    sort_entry *from = entries, *to = entries + count;
    for (int64_t i = 0; i < count; i++)
        from[i] = (sort_entry){sort_key(keys, row * count + i), i};
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t first = 0; first < count; first += 2 * run)
            merge_runs(from + first, least_i64(run, count - first), least_i64(2 * run, count - first),
                       to + first);
        sort_entry *merged = to;
        to = from;
        from = merged;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = from[i].position;
}

static int64_t sorting_work(const command *c) { return 16 * c->out->layout->count; }

static int64_t sorting_threads(const device *d, const command *c) {
    return least_i64(tpn_threads_for(d, sorting_work(c)), c->out->layout->dim[0]);
}

static int64_t bytes_to_sort_a_row(const command *c) {
    return 2 * c->out->layout->dim[1] * (int64_t)sizeof(sort_entry);
}

static int64_t sort_workspace_bytes(const device *d, const command *c) {
    return sorting_threads(d, c) * bytes_to_sort_a_row(c);
}

/* The range counts threads, as each has its own share of the workspace. */
static void sort_rows(const void *argument, int64_t begin, int64_t end) {
    const command *c = argument;
    int64_t bytes = bytes_to_sort_a_row(c), threads = c->workspace->layout->count / bytes,
            rows = c->out->layout->dim[0];
    for (int64_t row = begin * rows / threads; row < end * rows / threads; row++)
        sort_row(c, row, (void *)((char *)c->workspace->data + begin * bytes));
}

static void sort_kernel(device *d, const command *c) {
    tpn_parallel_for(d, c->workspace->layout->count / bytes_to_sort_a_row(c), sorting_work(c), sort_rows, c);
}

const cpu_kernel tpn_cpu_sort = {COMMAND_SORT, sort_kernel, sort_workspace_bytes};
