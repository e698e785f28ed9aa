/* The optimizers' pass over parameters. */
#include "backends/cpu/tiles.h"

enum { RUN = TILE_BYTES / sizeof(float) };

/* What an element of an update costs, in those of a cheap elementwise op. */
enum { UPDATE_WORK = 4 };

typedef struct {
    const command *command;
    const param_arrays *arrays;
    const loops *loops;
} update_job;

static void *element(void *array, int64_t index, tpn_dtype dtype) {
    return array ? (char *)array + index * element_size(dtype) : NULL;
}

/* 16-bit gradients are converted to floats, a run at a time. */
static void update_runs(const void *argument, int64_t begin, int64_t end) {
    const update_job *job = argument;
    const param_arrays *b = job->arrays;
    tpn_dtype compute = compute_type(b->dtype);
    bool narrow = b->dtype != compute;
    view gradients = {.data = b->gradient, .dtype = b->dtype};
    end = least_i64(end * RUN, b->count);
    tile t = {begin * RUN, 1, 0, 0, 1};
    for (; t.offset < end; t.offset += t.columns) {
        t.columns = narrow ? least_i64(RUN, end - t.offset) : end - t.offset;
        tile_buffer gradient;
        if (narrow) job->loops->load(&gradient, &gradients, &t);
        job->loops->update(job->command, *b->counter, t.columns, element(b->weight, t.offset, compute),
                           narrow ? &gradient : element(b->gradient, t.offset, compute),
                           element(b->mean, t.offset, compute), element(b->square, t.offset, compute));
    }
}

static void clear_runs(const void *argument, int64_t begin, int64_t end) {
    const param_arrays *b = argument;
    int64_t count = least_i64(end * RUN, b->count) - begin * RUN;
    memset(element(b->gradient, begin * RUN, b->dtype), 0, (size_t)(count * element_size(b->dtype)));
}

void tpn_cpu_update(device *d, const command *c) {
    if (c->inputs && !*(const uint8_t *)c->in[0]->data) return;
    for (int i = 0; i < c->update.count; i++) {
        const param_arrays *b = &c->update.arrays[i];
        if (c->code == UPDATE_CLEAR) {
            tpn_parallel_for(d, divide_up(b->count, RUN), b->count, clear_runs, b);
            continue;
        }
        count_step(b->counter, *c->update.settings);
        update_job job = {c, b, loops_for(d, compute_type(b->dtype))};
        tpn_parallel_for(d, divide_up(b->count, RUN), UPDATE_WORK * b->count, update_runs, &job);
    }
}
