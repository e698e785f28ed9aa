/* A merge sort of each row's positions, with a thread for each. A thread finds where its own goes: in the
 * first pass by counting within a short run, and in each later one by a binary search of the neighbouring
 * run. */
#include "backends/cuda/cuda.cuh"
#include "backends/math/sort.h"

enum { FIRST_RUN = 64 };

struct sort_job {
    sort_keys keys;
    const int64_t *from; /* sorted in runs of `run`; NULL in the first pass */
    int64_t *to;
    int64_t total, count, run;
};

static __global__ void sort_kernel(const sort_job job) {
    wait_for_previous_kernel();
    if (thread_number() >= job.total) return;
    const int64_t at = thread_number() % job.count, row = thread_number() - at, first = at - at % job.run;
    const int64_t own = job.from ? job.from[row + at] : at;
    if (!job.from) {
        int64_t place = first;
        for (int64_t other = first; other < least_i64(first + job.run, job.count); other++)
            place += comes_before(job.keys, row + other, row + own);
        job.to[row + place] = own;
        return;
    }
    const int64_t neighbour = first ^ job.run;
    int64_t low = neighbour, high = least_i64(neighbour + job.run, job.count);
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (comes_before(job.keys, row + job.from[row + middle], row + own))
            low = middle + 1;
        else
            high = middle;
    }
    job.to[row + least_i64(first, neighbour) + (at - first) + (low - neighbour)] = own;
}

int64_t tpn_cuda_sort_workspace(const command *c) {
    return c->out->layout->dim[1] > FIRST_RUN ? c->out->layout->count * (int64_t)sizeof(int64_t) : 0;
}

/* The passes alternate between the workspace and the output, and end in the output. */
void tpn_cuda_sort(device *d, const command *c) {
    const layout *l = c->out->layout;
    int merges = 0;
    while (int64_t{FIRST_RUN} << merges < l->dim[1])
        merges++;
    sort_job job = {
        {c->in[0]->data, c->in[0]->dtype, c->code != 0}, nullptr, nullptr, l->count, l->dim[1], FIRST_RUN};
    for (int left = merges; left >= 0; left--) {
        job.to = static_cast<int64_t *>((left % 2 ? c->workspace : c->out)->data);
        launch(d, sort_kernel, divide_up(l->count, BLOCK), BLOCK, job);
        if (job.from) job.run *= 2;
        job.from = job.to;
    }
}
