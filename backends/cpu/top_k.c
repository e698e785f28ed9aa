/* The k largest entries of each row. A heap finds the least of them, and a second pass lists them. Entries
 * are compared by their ordinals, which are integers that sort as the entries do. */
#include "backends/cpu/cpu.h"

/* The first entry from `at` on that is not below the floor, or else `end`. Most are below, and this passes
 * them quickly. */
static int64_t next_candidate(const view *x, int64_t at, int64_t end, int64_t floor_ordinal) {
    double floor = from_ordinal_f64(floor_ordinal);
    if (x->dtype == TPN_F32)
        while (at < end && ((const float *)x->data)[at] < (float)floor)
            at++;
    else
        while (at < end && ((const double *)x->data)[at] < floor)
            at++;
    return at;
}

static int64_t ordinal_at(const view *x, int64_t at) {
    return ordinal_of_term_f64(COMBINE_MAX, read_element_f64(x->dtype, x->data, at));
}

/* The heap's least ordinal is its first. */
static void replace_least(int64_t *heap, int64_t k, int64_t ordinal) {
    int64_t hole = 0;
    for (int64_t child = 1; child < k; hole = child, child = 2 * hole + 1) {
        child += child + 1 < k && heap[child + 1] < heap[child];
        if (heap[child] >= ordinal) break;
        heap[hole] = heap[child];
    }
    heap[hole] = ordinal;
}

/* The heap lies where the positions will. */
static void list_row(const view *x, int64_t first, int64_t end, int64_t *out, int64_t k) {
    int64_t *heap = out;
    for (int64_t i = 0; i < k; i++)
        heap[i] = ordinal_f64(-INF);
    for (int64_t at = first; (at = next_candidate(x, at, end, heap[0])) < end; at++)
        if (ordinal_at(x, at) > heap[0]) replace_least(heap, k, ordinal_at(x, at));

    int64_t least = heap[0], ties = 0;
    for (int64_t i = 0; i < k; i++)
        ties += heap[i] == least;
    for (int64_t at = first; (at = next_candidate(x, at, end, least)) < end; at++) {
        int64_t ordinal = ordinal_at(x, at);
        if (ordinal > least || (ordinal == least && ties-- > 0)) *out++ = at - first;
    }
}

static void list_rows(const void *argument, int64_t begin, int64_t end) {
    const command *c = argument;
    int64_t count = c->in[0]->layout->dim[1], k = c->out->layout->dim[1];
    for (int64_t row = begin; row < end; row++)
        list_row(c->in[0], row * count, (row + 1) * count, (int64_t *)c->out->data + row * k, k);
}

static void top_k_kernel(device *d, const command *c) {
    tpn_parallel_for(d, c->out->layout->dim[0], c->in[0]->layout->count, list_rows, c);
}

const cpu_kernel tpn_cpu_top_k = {COMMAND_TOP_K, top_k_kernel, NULL};
