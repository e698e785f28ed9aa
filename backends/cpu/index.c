/* Gather and scatter. Both visit each element of one view, and index into the other. */
#include "backends/cpu/tiles.h"

enum { VISITED, INDICES, INDEXED };

typedef struct {
    const command *command;
    const loops *loops;
    loop_nest nest;
    int64_t bound, stride; /* of the indexed axis in the indexed view */
} index_job;

static int64_t index_at(const view *indices, int64_t offset) {
    if (indices->dtype == TPN_I64) return ((const int64_t *)indices->data)[offset];
    if (indices->dtype == TPN_I32) return ((const int32_t *)indices->data)[offset];
    return ((const uint8_t *)indices->data)[offset];
}

static bool in_range(const index_job *job, int64_t index) { return index >= 0 && index < job->bound; }

/* Before any thread starts, so that the fault is the first bad index. */
static bool check_indices(device *d, const index_job *job) {
    const command *c = job->command;
    loop_nest nest;
    tpn_make_loop_nest(&nest, c->in[1]->layout, EVERY_AXIS, 1, &c->in[1]);
    for (int64_t i = 0; i < nest.count; i++) {
        int64_t offset = 0;
        locate(&nest, 0, i, 1, &offset);
        int64_t index = index_at(c->in[1], offset);
        if (in_range(job, index) || (index < 0 && index == c->index.ignore_index)) continue;
        d->fault = (device_fault){TPN_ERROR_INDEX, c->index.call, index, job->bound};
        return false;
    }
    return true;
}

static bool prepare_job(device *d, const command *c, const view *visited, const view *indexed,
                        index_job *job) {
    layout pinned = *indexed->layout;
    job->command = c;
    job->loops = loops_for(d, c->compute);
    job->bound = pinned.dim[c->index.axis];
    job->stride = pinned.stride[c->index.axis];
    pinned.dim[c->index.axis] = 1;
    const view *views[] = {[VISITED] = visited, [INDICES] = c->in[1], [INDEXED] = &(view){.layout = &pinned}};
    tpn_make_loop_nest(&job->nest, visited->layout, EVERY_AXIS, 3, views);
    return job->nest.count > 0 && check_indices(d, job);
}

/* The sizes are spelled out so that each memcpy is a single move. */
static void move_element(char *to, const char *from, int64_t size) {
    switch (size) {
    case 8: memcpy(to, from, 8); break;
    case 4: memcpy(to, from, 4); break;
    case 2: memcpy(to, from, 2); break;
    default: *to = *from;
    }
}

static void gather_rows(const void *argument, int64_t begin, int64_t end) {
    const index_job *job = argument;
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    const char zero[8] = {0}, *source = c->in[0]->data;
    int64_t size = element_size(c->out->dtype), n = nest->dim[0];
    /* A row that has one index is one copy. Gain: 19x on taking rows of 4096. */
    bool whole_rows =
        nest->stride[INDICES][0] == 0 && nest->stride[VISITED][0] == 1 && nest->stride[INDEXED][0] == 1;
    for (int64_t row = begin; row < end; row++) {
        int64_t offset[3] = {0};
        locate(nest, 1, row, 3, offset);
        for (int64_t i = 0; i < n; i++) {
            int64_t index = index_at(c->in[1], offset[INDICES] + i * nest->stride[INDICES][0]);
            char *to = (char *)c->out->data + (offset[VISITED] + i * nest->stride[VISITED][0]) * size;
            if (!in_range(job, index)) {
                move_element(to, zero, size);
                continue;
            }
            const char *from =
                source + (offset[INDEXED] + i * nest->stride[INDEXED][0] + index * job->stride) * size;
            if (whole_rows) {
                memcpy(to, from, (size_t)(n * size));
                break;
            }
            move_element(to, from, size);
        }
    }
}

void tpn_cpu_gather(device *d, const command *c) {
    index_job job;
    if (prepare_job(d, c, c->out, c->in[0], &job))
        tpn_parallel_for(d, job.nest.count / job.nest.dim[0], job.nest.count, gather_rows, &job);
}

/* On one thread, in row-major order, which is that of rising j for every target. */
void tpn_cpu_scatter(device *d, const command *c) {
    index_job job;
    if (!prepare_job(d, c, c->in[0], c->out, &job)) return;
    const loop_nest *nest = &job.nest;
    for (int64_t done = 0; done < nest->count;) {
        int64_t offset[3] = {0},
                n = least_i64(nest->dim[0] - done % nest->dim[0], TILE_BYTES / sizeof(double));
        locate(nest, 0, done, 3, offset);
        tile_buffer terms;
        job.loops->load(&terms, c->in[0], &(tile){offset[VISITED], 1, n, 0, nest->stride[VISITED][0]});
        for (int64_t i = 0; i < n; i++) {
            int64_t index = index_at(c->in[1], offset[INDICES] + i * nest->stride[INDICES][0]);
            int64_t at = offset[INDEXED] + i * nest->stride[INDEXED][0] + index * job.stride;
            if (c->compute == TPN_F64)
                ((double *)c->out->data)[at] += terms.f64[i];
            else
                ((int64_t *)c->out->data)[at] = WRAPPING(((int64_t *)c->out->data)[at], +, terms.i64[i]);
        }
        done += n;
    }
}
