/* Elementwise commands, tile by tile over the two innermost axes. */
#include "backends/cpu/non_temporal.h"
#include "backends/cpu/tiles.h"

/* The width of a tile where some view is transposed, so that each cache line is used while it is there. */
enum { TRANSPOSED_WIDTH = 32 };

/* Below this many elements, neither threads nor prefetching can pay. */
enum { SERIAL_COUNT = 1 << 14 };

typedef struct {
    const command *command;
    const loops *loops;
    const view *views[MAX_VIEWS]; /* the inputs, then the output */
    loop_nest nest;
    int64_t width, height, across, down;
    unsigned prefetched; /* a bit for each view */
    bool non_temporal;   /* the output goes past the caches */
} map_job;

/* ---- Keeping memory busy ---- */

/* Longer runs make bursts of prefetches that stall, and shorter ones cost too many calls. */
enum { RUN_BYTES = TILE_BYTES / 8 };

/* For a walk along the rows: which views are read or written as one long stream. */
static void choose_prefetches(map_job *job) {
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    if (IS_COMPACT || nest->count < SERIAL_COUNT) return;
    bool overwrites = false;
    for (int v = 0; v <= c->inputs; v++) {
        bool unbroken = nest->stride[v][0] == 1 && (nest->rank == 1 || nest->stride[v][1] == nest->dim[0]);
        if (unbroken && job->views[v]->kind == IN_MEMORY) job->prefetched |= 1U << v;
        overwrites = overwrites || (v < c->inputs && c->in[v]->data == c->out->data);
    }
    job->non_temporal = HAS_NON_TEMPORAL && job->prefetched >> c->inputs && c->out->dtype == c->compute &&
                        !overwrites && nest->count * element_size(c->compute) >= NON_TEMPORAL_FROM_BYTES;
    if (job->non_temporal) job->prefetched ^= 1U << c->inputs;
}

/* Asks for what lies a tile beyond these elements. Writes that bypass the caches need the first cache's
 * buffers for themselves. */
static inline void prefetch_beyond(const view *v, int64_t offset, int64_t count, bool non_temporal) {
    int64_t size = element_size(v->dtype), first = offset * size + TILE_BYTES;
    for (int64_t byte = first; byte < first + count * size; byte += CACHE_LINE)
        if (non_temporal)
            PREFETCH(v->data, byte, SECOND_CACHE);
        else
            PREFETCH(v->data, byte, FIRST_CACHE);
}

/* Maps `count` elements a short run at a time, and prefetches between runs. A processor would not go past the
 * end of a page by itself. `offset` is where the elements begin in each view. */
static void map_runs(const map_job *job, int64_t count, char *out, const void **in, const int64_t *offset) {
    const command *c = job->command;
    int64_t size = element_size(c->compute), run = job->prefetched ? RUN_BYTES / size : count;
    bool non_temporal = HAS_NON_TEMPORAL && job->non_temporal;
    for (int64_t done = 0; done < count; done += run) {
        run = least_i64(run, count - done);
        for (int v = 0; job->prefetched >> v; v++)
            if (job->prefetched >> v & 1) prefetch_beyond(job->views[v], offset[v] + done, run, non_temporal);
        tile_buffer staged;
        job->loops->map[c->code]((ptrdiff_t)run, non_temporal ? (void *)&staged : out + done * size, in);
        if (non_temporal) store_non_temporal(out + done * size, (const char *)&staged, run * size);
        for (int v = 0; v < c->inputs; v++)
            in[v] = (const char *)in[v] + run * size;
    }
}

/* ---- Walking ---- */

static void map_tiles(const void *argument, int64_t begin, int64_t end) {
    const map_job *job = argument;
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    reader readers[MAX_INPUTS];
    tile_buffer result;
    for (int v = 0; v < c->inputs; v++)
        forget(&readers[v]);

    for (int64_t task = begin; task < end; task++) {
        int64_t tile_row = task / job->across, column = task % job->across * job->width;
        int64_t row = tile_row % job->down * job->height, offset[MAX_VIEWS] = {0};
        locate(nest, 2, tile_row / job->down, c->inputs + 1, offset);

        tile t = {.rows = least_i64(job->height, nest->dim[1] - row),
                  .columns = least_i64(job->width, nest->dim[0] - column)};
        const void *in[MAX_INPUTS];
        for (int v = 0; v <= c->inputs; v++) {
            t.column_stride = nest->stride[v][0];
            t.row_stride = nest->stride[v][1];
            t.offset = offset[v] += row * t.row_stride + column * t.column_stride;
            if (v < c->inputs) in[v] = fetch(&readers[v], job->loops, c->in[v], c->compute, &t);
        }
        void *out = in_place(c->out, c->compute, &t);
        map_runs(job, t.rows * t.columns, out ? out : &result, in, offset);
        if (!out) job->loops->store(c->out, &t, &result);
    }
    if (job->non_temporal) fence_non_temporal();
}

/* Long rows that all meet the same few, as a bias, would push those out of the first cache. So several go
 * side by side, a short run of each in turn. */
enum { BLOCK_ROWS = 4 };

static bool suits_row_blocks(const map_job *job) {
    const view *const *views = job->views;
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    bool repeats = false, direct = nest->rank == 2 && nest->dim[0] * element_size(c->compute) > TILE_BYTES;
    for (int v = 0; v <= c->inputs; v++) {
        direct =
            direct && views[v]->dtype == c->compute && views[v]->kind == IN_MEMORY && nest->stride[v][0] == 1;
        repeats = repeats || nest->stride[v][1] == 0;
    }
    return direct && repeats;
}

static void map_row_blocks(const void *argument, int64_t begin, int64_t end) {
    const map_job *job = argument;
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    int64_t size = element_size(c->compute), run = RUN_BYTES / size, offset[MAX_VIEWS] = {0};
    for (int64_t top = begin * BLOCK_ROWS; top < end * BLOCK_ROWS; top += BLOCK_ROWS) {
        for (int64_t column = 0; column < nest->dim[0]; column += run) {
            for (int64_t row = top; row < least_i64(top + BLOCK_ROWS, nest->dim[1]); row++) {
                const void *in[MAX_INPUTS];
                for (int v = 0; v <= c->inputs; v++) {
                    offset[v] = row * nest->stride[v][1] + column;
                    if (v < c->inputs) in[v] = (const char *)c->in[v]->data + offset[v] * size;
                }
                char *out = (char *)c->out->data + offset[c->inputs] * size;
                map_runs(job, least_i64(run, nest->dim[0] - column), out, in, offset);
            }
        }
    }
    if (job->non_temporal) fence_non_temporal();
}

NOINLINE static void map_strided(device *d, const command *c) {
    map_job job;
    job.command = c;
    job.prefetched = 0;
    job.non_temporal = false;
    job.loops = loops_for(d, c->compute);
    for (int v = 0; v <= c->inputs; v++)
        job.views[v] = v < c->inputs ? c->in[v] : c->out;
    loop_nest *nest = &job.nest;
    tpn_make_loop_nest(nest, c->out->layout, EVERY_AXIS, c->inputs + 1, job.views);
    if (!IS_COMPACT && nest->dim[1] / BLOCK_ROWS >= 4 && suits_row_blocks(&job)) {
        choose_prefetches(&job);
        tpn_parallel_for(d, divide_up(nest->dim[1], BLOCK_ROWS), nest->count, map_row_blocks, &job);
        return;
    }

    int64_t capacity = TILE_BYTES / element_size(c->compute);
    job.width = least_i64(nest->dim[0], capacity);
    for (int v = 0; v <= c->inputs; v++)
        if (nest->stride[v][1] != 0 && magnitude(nest->stride[v][1]) < magnitude(nest->stride[v][0]))
            job.width = least_i64(job.width, TRANSPOSED_WIDTH);
    job.height = least_i64(nest->dim[1], capacity / job.width);
    job.across = divide_up(nest->dim[0], job.width);
    job.down = divide_up(nest->dim[1], job.height);
    if (job.across == 1 || job.height == 1) choose_prefetches(&job);
    int64_t tasks = job.across * job.down * (nest->count / (nest->dim[0] * nest->dim[1]));
    tpn_parallel_for(d, tasks, nest->count, map_tiles, &job);
}

static bool is_plain(const view *v, const command *c) {
    return v->dtype == c->compute && v->layout->count == c->out->layout->count && v->layout->contiguous &&
           v->kind != POSITIONS;
}

/* Views that are plain arrays already go straight to the loop, which is what keeps small ops cheap. */
void tpn_cpu_map(device *d, const command *c) {
    if (IS_COMPACT && !loops_for(d, c->compute)->map[c->code]) {
        d->fault =
            (device_fault){.status = TPN_ERROR_DTYPE, .text = "a compact build has this for float32 only"};
        return;
    }
    int64_t count = c->out->layout->count;
    bool plain = is_plain(c->out, c) && count < SERIAL_COUNT;
    const void *in[MAX_INPUTS];
    for (int v = 0; v < c->inputs && plain; v++) {
        plain = is_plain(c->in[v], c);
        in[v] = c->in[v]->data;
    }
    if (plain)
        loops_for(d, c->compute)->map[c->code]((ptrdiff_t)count, c->out->data, in);
    else
        map_strided(d, c);
}
