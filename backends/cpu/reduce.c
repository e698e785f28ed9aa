/* Reductions, in the order that command.h sets. A task is one chunk of a row of results. It reads in
 * whichever direction the memory runs: along the reduced axes, for one result at a time, or across the
 * results, for one term at a time. Reading across gains 23x on the norms of a matrix's columns. */
#include "backends/cpu/tiles.h"

/* A loop shorter than this does not pay for its call. */
enum { SHORT_RUN = 16 };

/* Elements, from which an input is taken not to fit the L2 cache. */
enum { STREAMING_WORK = 1 << 18 };

typedef struct {
    const command *command;
    combiner kind;               /* how terms are merged: by sum, maximum or minimum */
    tpn_dtype total;             /* the accumulators' type */
    bool streams;                /* the first input is large, and is prefetched. Gain: 1.6x on columns */
    const loops *terms, *totals; /* for the inputs' type and the accumulators' */
    loop_nest kept, reduced;     /* the axes as nested loops; their dim[0] is the innermost */
    bool reads_across;
    int64_t chunks, width, pieces; /* a row of results is cut into `pieces` of `width` */
    int64_t pitch;                 /* the bytes from one row of accumulators to the next */
    char *scratch; /* the rows of each share of the tasks; or NULL, to keep them on the stack */
    int64_t tasks, shares;
} reduce_job;

typedef struct {
    const reduce_job *job;
    int64_t offset[MAX_INPUTS]; /* of the first result's first element */
    int64_t begin, end;         /* the chunk */
    int64_t results;
    reader *readers;
} reduce_task;

/* A row of results or of second outputs. Long rows let memory stream, but a row and its second outputs must
 * fit the L1 cache together. */
enum { ROW_TILES = 3, ROW_TILES_WITH_SECOND = 2 };

/* Adding 32 lanes pairwise needs a stack of six rows of partial sums. */
enum { LEVELS = 6 };

/* Other reductions use the first four rows for the task's results, and for the one that is being computed. */
enum { VALUES, SECONDS, ONE_VALUE, ONE_SECOND };

/* A task's stack holds a reader for each input, and its rows take all the rest. */
enum { LEAST_ROW_BYTES = (int)sizeof(double) * LANES + TILE_BYTES / 4 };
typedef union {
    reader readers[MAX_INPUTS];
    char bytes[MAX_INPUTS * sizeof(reader) + (size_t)LEVELS * LEAST_ROW_BYTES];
} task_memory;

static inline void copy_element(void *to, const void *from, int64_t size) {
    if (size == 4) memcpy(to, from, 4);
    if (size == 8) memcpy(to, from, 8);
}

static void locate_element(const reduce_task *task, int64_t index, int64_t *offset) {
    memcpy(offset, task->offset, sizeof task->offset);
    locate(&task->job->reduced, 0, index, task->job->command->inputs, offset);
}

/* Elements [start, start + count) of one result, which may span several runs of the innermost axis. */
static void fetch_along(reduce_task *task, int64_t start, int64_t count, const void **in) {
    const reduce_job *job = task->job;
    const command *c = job->command;
    const loop_nest *nest = &job->reduced;
    int64_t done = 0;
    do {
        int64_t offset[MAX_INPUTS], run = count;
        if (nest->rank > 1 && count > 0)
            run = least_i64(count - done, nest->dim[0] - (start + done) % nest->dim[0]);
        locate_element(task, start + done, offset);
        for (int v = 0; v < c->inputs; v++) {
            reader *r = &task->readers[v];
            tile t = {offset[v], count > 0, run, 0, nest->stride[v][0]};
            if (run == count && count > 0) {
                in[v] = fetch(r, job->terms, c->in[v], c->compute, &t);
            } else {
                job->terms->load((char *)&r->buffer + done * element_size(c->compute), c->in[v], &t);
                forget(r);
                in[v] = &r->buffer;
            }
        }
        done += run;
    } while (done < count);
}

static void reduce_along(reduce_task *task, char *sum) {
    const reduce_job *job = task->job;
    const command *c = job->command;
    int64_t capacity = TILE_BYTES / element_size(c->compute), start = task->begin;
    do {
        const void *in[MAX_INPUTS];
        int64_t count = least_i64(capacity, task->end - start);
        fetch_along(task, start, count, in);
        job->terms->reduce[c->code].along(&(reduce_args){
            (ptrdiff_t)count, in, sum, sum + SECONDS * job->pitch, .first = start == task->begin});
        start += count;
    } while (start < task->end);
    if (job->kind == COMBINE_SUM) job->totals->add_lanes(sum);
}

/* Several results whose terms fit in one tile. Gain: 1.5x on sums of 64 terms. */
static void reduce_along_each(reduce_task *task, char *sum) {
    const reduce_job *job = task->job;
    const command *c = job->command;
    int64_t count = job->reduced.count, size = element_size(job->total),
            pitch = count * element_size(c->compute);
    const void *in[MAX_INPUTS];
    for (int v = 0; v < c->inputs; v++) {
        tile t = {task->offset[v], task->results, count, job->kept.stride[v][0], job->reduced.stride[v][0]};
        in[v] = fetch(&task->readers[v], job->terms, c->in[v], c->compute, &t);
    }
    for (int64_t i = 0; i < task->results; i++) {
        job->terms->reduce[c->code].along(&(reduce_args){(ptrdiff_t)count, in, sum + ONE_VALUE * job->pitch,
                                                         sum + ONE_SECOND * job->pitch, .first = true});
        if (job->kind == COMBINE_SUM) job->totals->add_lanes(sum + ONE_VALUE * job->pitch);
        copy_element(sum + i * size, sum + ONE_VALUE * job->pitch, size);
        if (has_second_output(job->kind))
            copy_element(sum + SECONDS * job->pitch + i * size, sum + ONE_SECOND * job->pitch, size);
        for (int v = 0; v < c->inputs; v++)
            in[v] = (const char *)in[v] + pitch;
    }
}

/* Combines elements `index`, `index + step`, .. of a row of results. */
static void combine_rows(reduce_task *task, int64_t index, int64_t step, char *sum) {
    const reduce_job *job = task->job;
    const command *c = job->command;
    int64_t capacity = TILE_BYTES / element_size(c->compute), size = element_size(job->total);
    int64_t ahead = job->streams ? step * job->reduced.stride[0][0] * element_size(c->compute) : 0;
    job->totals->reset(job->kind, (ptrdiff_t)task->results, sum, sum + SECONDS * job->pitch);
    for (; index < task->end; index += step) {
        int64_t offset[MAX_INPUTS];
        locate_element(task, index, offset);
        for (int64_t done = 0; done < task->results; done += capacity) {
            const void *in[MAX_INPUTS];
            tile t = {0, 1, least_i64(capacity, task->results - done), 0, 0};
            for (int v = 0; v < c->inputs; v++) {
                t.column_stride = job->kept.stride[v][0];
                t.offset = offset[v] + done * t.column_stride;
                in[v] = fetch(&task->readers[v], job->terms, c->in[v], c->compute, &t);
            }
            char *values = sum + done * size, *seconds = sum + SECONDS * job->pitch + done * size;
            job->terms->reduce[c->code].across(
                &(reduce_args){(ptrdiff_t)t.columns, in, values, seconds, .ahead = (ptrdiff_t)ahead});
        }
    }
}

/* Few rows do not repay a call for each lane. Gain: 1.1x on the tiny step. */
static bool suits_column_sums(const reduce_task *task) {
    const reduce_job *job = task->job;
    const view *x = job->command->in[0];
    return !IS_COMPACT && job->command->code == REDUCE_sum && x->kind == IN_MEMORY &&
           x->dtype == job->command->compute && job->kept.stride[0][0] == 1 && job->reduced.rank == 1 &&
           job->reduced.count <= LANES && task->results % COLUMN_RUN == 0;
}

/* Takes the lanes in bit-reversed order, 0, 16, 8, 24, .., in which each pair to be added is adjacent. Lanes
 * past the elements would only bring the identity. */
static void reduce_across(reduce_task *task, char *sum) {
    const reduce_job *job = task->job;
    if (job->kind != COMBINE_SUM) { /* only a sum depends on the order */
        combine_rows(task, task->begin, 1, sum);
        return;
    }
    if (suits_column_sums(task)) {
        tile t = {task->offset[0], job->reduced.count, task->results, job->reduced.stride[0][0], 1};
        job->terms->sum_columns(job->command->in[0]->data, &t, sum);
        return;
    }
    int lanes = 1;
    while (lanes < LANES && task->begin + lanes < task->end)
        lanes *= 2;
    for (int done = 1, lane = 0; done <= lanes; done++, sum += job->pitch) {
        combine_rows(task, task->begin + lane, LANES, sum);
        for (int level = done; level % 2 == 0; level /= 2, sum -= job->pitch)
            job->totals->reduce[REDUCE_sum].across(
                &(reduce_args){(ptrdiff_t)task->results, (const void *[]){sum}, .values = sum - job->pitch});
        int bit = lanes / 2;
        for (; lane & bit; bit /= 2)
            lane ^= bit;
        lane |= bit;
    }
}

/* With scratch, the range counts shares of the tasks, as each needs its own rows. */
static void reduce_tasks(const void *argument, int64_t begin, int64_t end) {
    const reduce_job *job = argument;
    const command *c = job->command;
    task_memory memory;
    char *sum = memory.bytes + (size_t)c->inputs * sizeof(reader);
    if (!IS_COMPACT && job->scratch) {
        sum = job->scratch + begin * SCRATCH_BYTES;
        begin = begin * job->tasks / job->shares;
        end = end * job->tasks / job->shares;
    }
    reduce_task task;
    task.job = job;
    task.readers = memory.readers;
    for (int v = 0; v < c->inputs; v++)
        forget(&task.readers[v]);

    for (int64_t number = begin; number < end; number++) {
        int64_t chunk = number % job->chunks, piece = number / job->chunks;
        int64_t column = piece % job->pieces * job->width,
                first = piece / job->pieces * job->kept.dim[0] + column;
        task.results = least_i64(job->width, job->kept.dim[0] - column);
        task.begin = chunk * CHUNK;
        task.end = least_i64(task.begin + CHUNK, job->reduced.count);
        memset(task.offset, 0, sizeof task.offset);
        locate(&job->kept, 0, first, c->inputs, task.offset);
        if (job->reads_across)
            reduce_across(&task, sum);
        else if (job->width > 1)
            reduce_along_each(&task, sum);
        else
            reduce_along(&task, sum);

        tile t = {chunk * job->kept.count + first, 1, task.results, 0, 1};
        job->totals->store(c->out, &t, sum);
        if (has_second_output(job->kind)) job->totals->store(c->second_out, &t, sum + SECONDS * job->pitch);
    }
}

static bool reads_better_across(const reduce_job *job) {
    int64_t between_results = magnitude(job->kept.stride[0][0]),
            between_terms = magnitude(job->reduced.stride[0][0]);
    if (job->reduced.dim[0] < SHORT_RUN) return job->kept.dim[0] > job->reduced.dim[0];
    return job->kept.dim[0] >= SHORT_RUN && between_results < between_terms;
}

static int64_t row_pitch(const reduce_job *job) {
    int across = job->kind == COMBINE_SUM ? LEVELS : SECONDS + 1,
        rows = job->reads_across ? across : ONE_SECOND + 1;
    int space =
        job->scratch ? SCRATCH_BYTES : (int)sizeof(task_memory) - job->command->inputs * (int)sizeof(reader);
    int tiles = has_second_output(job->kind) ? ROW_TILES_WITH_SECOND : ROW_TILES;
    int unit = SHORT_RUN * (int)sizeof(double), fits = space / rows / unit * unit, best = tiles * TILE_BYTES;
    return fits < best ? fits : best;
}

static int64_t results_of_task(const reduce_job *job, int64_t threads) {
    int64_t row = job->pitch / element_size(job->total), results = job->kept.dim[0];
    if (job->reads_across) {
        if (IS_COMPACT || threads == 1) return row;
        /* Equal rows, and as many for each thread. */
        int64_t cuts = divide_up(threads, job->kept.count / results * job->chunks);
        cuts *= divide_up(results, cuts * row);
        return divide_up(results, cuts * SHORT_RUN) * SHORT_RUN;
    }
    int64_t capacity = TILE_BYTES / element_size(job->command->compute), count = job->reduced.count;
    return job->reduced.rank == 1 && count > 0 && count < capacity ? least_i64(row, capacity / count) : 1;
}

void tpn_cpu_reduce(device *d, const command *c) {
    reduce_job job;
    job.command = c;
    job.kind = combiner_of((reduction)c->code);
    job.total = job.kind == COMBINE_SUM && c->compute == TPN_F32 ? TPN_F64 : c->compute;
    job.terms = loops_for(d, c->compute);
    job.totals = loops_for(d, job.total);
    tpn_make_loop_nest(&job.kept, c->reduce.space, ~c->reduce.axes, c->inputs, c->in);
    tpn_make_loop_nest(&job.reduced, c->reduce.space, c->reduce.axes, c->inputs, c->in);

    job.chunks = job.reduced.count ? divide_up(job.reduced.count, CHUNK) : 1;
    job.reads_across = reads_better_across(&job);
    int64_t work = job.kept.count * job.reduced.count;
    /* The stack has space only for short rows of sums. Gain: 1.2x on the norms of a large matrix's columns.
     */
    bool wants_long_rows = job.reads_across && job.kind == COMBINE_SUM && work >= STREAMING_WORK;
    job.scratch = !IS_COMPACT && wants_long_rows ? tpn_cpu_scratch(d) : NULL;
    job.pitch = row_pitch(&job);
    job.width = least_i64(job.kept.dim[0], results_of_task(&job, tpn_threads_for(d, work)));
    job.streams = work >= STREAMING_WORK && c->in[0]->dtype == c->compute && job.kept.stride[0][0] == 1;
    job.pieces = divide_up(job.kept.dim[0], job.width);
    job.tasks = job.kept.count / job.kept.dim[0] * job.pieces * job.chunks;
    job.shares = job.scratch ? least_i64(job.tasks, tpn_threads_for(d, work)) : job.tasks;
    tpn_parallel_for(d, job.shares, work, reduce_tasks, &job);
}
