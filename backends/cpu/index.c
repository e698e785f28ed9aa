/* Gather and scatter. Both visit each element of one view, and index into the other. */
#include "backends/cpu/tiles.h"
#include "backends/math/indexing.h"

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

static void gather_kernel(device *d, const command *c) {
    index_job job;
    if (prepare_job(d, c, c->out, c->in[0], &job))
        tpn_parallel_for(d, job.nest.count / job.nest.dim[0], job.nest.count, gather_rows, &job);
}

/* ---- The scatter by totals ---- */

typedef struct {
    const command *command;
    const loops *in_double;
    loop_nest lines, row;      /* a line is the indices that differ only in j */
    int64_t length, stride[3]; /* along j */
    const index_entry *sorted;
} totals_job;

static const index_entry *sort_entries(const totals_job *job, int64_t bound) {
    int64_t count = job->lines.count * job->length;
    index_entry *from = job->command->workspace->data, *to = from + count;
    for (int64_t line = 0, place = 0; line < job->lines.count; line++) {
        int64_t offset[3] = {0};
        locate(&job->lines, 0, line, 3, offset);
        for (int64_t j = 0; j < job->length; j++, place++) {
            int64_t index = index_at(job->command->in[1], offset[INDICES] + j * job->stride[INDICES]);
            from[place] = (index_entry){(uint32_t)index, (uint32_t)place};
        }
    }
    index_digits digits = digits_below(bound);
    for (int digit = 0; digit < digits.count; digit++) {
        uint32_t next[(1 << MOST_DIGIT_BITS) + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            next[digit_of(from[i], digit, digits.bits) + 1]++;
        for (int value = 1; value < 1 << digits.bits; value++)
            next[value] += next[value - 1];
        for (int64_t i = 0; i < count; i++)
            to[next[digit_of(from[i], digit, digits.bits)]++] = from[i];
        index_entry *spare = from;
        from = to;
        to = spare;
    }
    return from;
}

static void add_to_targets(const command *c, const tile *targets, const double *totals) {
    const view *rounded = c->second_out;
    float *singles = c->out->data;
    for (int64_t i = 0, at = targets->offset; i < targets->columns; i++, at += targets->column_stride) {
        if (rounded)
            singles[at] =
                add_to_master(singles[at], rounded->dtype, (uint16_t *)rounded->data + at, totals[i]);
        else if (c->compute == TPN_F32)
            singles[at] += (float)totals[i];
        else
            ((double *)c->out->data)[at] += totals[i];
    }
}

/* A run is the entries that share their targets. */
static void add_run(const totals_job *job, const index_entry *run, int64_t count) {
    static const command add = {COMMAND_MAP, FORMULA_add, .inputs = 2};
    const loop_nest *row = &job->row;
    int64_t line = run->place / job->length;
    for (int64_t done = 0, n; done < row->count; done += n) {
        n = least_i64(row->dim[0] - done % row->dim[0], TILE_BYTES / sizeof(double));
        int64_t offset[3] = {[INDEXED] = run->index * job->stride[INDEXED]};
        locate(&job->lines, 0, line, 3, offset);
        locate(row, 0, done, 3, offset);
        tile_buffer totals, terms;
        memset(&totals, 0, (size_t)n * sizeof(double));
        for (int64_t i = 0; i < count; i++) {
            int64_t at = offset[VISITED] + (run[i].place - line * job->length) * job->stride[VISITED];
            job->in_double->load(&terms, job->command->in[0], &(tile){at, 1, n, 0, row->stride[VISITED][0]});
            run_map_loop(job->in_double, &add, n, &totals, (const void *[MAX_INPUTS]){&totals, &terms});
        }
        add_to_targets(job->command, &(tile){offset[INDEXED], 1, n, 0, row->stride[INDEXED][0]}, totals.f64);
    }
}

static bool begins_run(const totals_job *job, int64_t i) {
    const index_entry *entry = &job->sorted[i];
    return i == 0 || i == job->lines.count * job->length || entry->index != entry[-1].index ||
           entry->place / job->length != entry[-1].place / job->length;
}

/* A thread takes the runs that begin in its share. */
static void add_runs(const void *argument, int64_t begin, int64_t end) {
    const totals_job *job = argument;
    for (int64_t first = begin, next; first < end; first = next) {
        next = first + 1;
        if (!begins_run(job, first)) continue;
        while (!begins_run(job, next))
            next++;
        add_run(job, &job->sorted[first], next - first);
    }
}

static void scatter_totals(device *d, const command *c) {
    if (d->fault.status != TPN_OK) return;
    const layout *space = c->in[0]->layout;
    const view *views[] = {[VISITED] = c->in[0], [INDICES] = c->in[1], [INDEXED] = c->out};
    int axis = c->index.axis;
    totals_job job = {c, loops_for(d, TPN_F64), .length = space->dim[axis]};
    tpn_make_loop_nest(&job.lines, space, ~(row_axes(c) | 1U << axis), 3, views);
    tpn_make_loop_nest(&job.row, space, row_axes(c), 3, views);
    for (int v = 0; v < 3; v++)
        job.stride[v] = broadcast_stride(views[v]->layout, space->rank, axis);
    job.sorted = sort_entries(&job, c->out->layout->dim[axis]);
    tpn_parallel_for(d, job.lines.count * job.length, space->count, add_runs, &job);
}

/* ---- The scatter of terms ---- */

/* On one thread, in row-major order, which is that of rising j for every target. */
static void scatter_kernel(device *d, const command *c) {
    index_job job;
    if (!prepare_job(d, c, c->in[0], c->out, &job)) return;
    if (c->code == SCATTER_TOTALS) {
        scatter_totals(d, c);
        return;
    }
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

static int64_t scatter_workspace_bytes(const device *d, const command *c) {
    (void)d;
    return scatter_workspace(c);
}

const cpu_kernel tpn_cpu_gather = {COMMAND_GATHER, gather_kernel, NULL};
const cpu_kernel tpn_cpu_scatter = {COMMAND_SCATTER, scatter_kernel, scatter_workspace_bytes};
