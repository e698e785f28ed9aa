/* Elementwise commands, tile by tile over the two innermost axes. */
#include "backends/cpu/non_temporal.h"
#include "backends/cpu/tiles.h"

/* The width of a tile where some view is transposed, so that each cache line is used while it is there.
 * Gain: 1.7x on a transposing copy. */
enum { TRANSPOSED_WIDTH = 32 };

/* Below this many elements, threads cannot pay. */
enum { SERIAL_COUNT = 1 << 14 };

typedef struct {
    const command *command;
    const loops *loops;
    const view *views[MAX_VIEWS]; /* the inputs, then the output */
    loop_nest nest;
    int64_t width, height, across, down;
    bool non_temporal; /* the output goes past the caches */
} map_job;

/* ---- Large outputs ---- */

enum { STAGED_BYTES = TILE_BYTES / 2 }; /* Gain: 1.15x on renorm, over runs a quarter as long */

/* Whether the output is one long array that no cache could hold, and that the command does not also read. */
static bool suits_non_temporal(const map_job *job) {
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    if (!HAS_NON_TEMPORAL || nest->count * element_size(c->compute) < NON_TEMPORAL_FROM_BYTES) return false;
    for (int v = 0; v < c->inputs; v++)
        if (c->in[v]->data == c->out->data) return false;
    const int64_t *stride = nest->stride[c->inputs];
    return c->out->dtype == c->compute && stride[0] == 1 && (nest->rank == 1 || stride[1] == nest->dim[0]);
}

/* Runs the inner loop. For non-temporal stores, it fills a buffer a run at a time, which is then written
 * out. */
static void map_elements(const map_job *job, int64_t count, char *out, const void **in) {
    const command *c = job->command;
    if (!HAS_NON_TEMPORAL || !job->non_temporal) {
        run_map_loop(job->loops, c, count, out, in);
        return;
    }
    int64_t size = element_size(c->compute), run = STAGED_BYTES / size;
    for (int64_t done = 0; done < count; done += run) {
        run = least_i64(run, count - done);
        union {
            _Alignas(CACHE_LINE) double f64[STAGED_BYTES / sizeof(double)];
            float f32[STAGED_BYTES / sizeof(float)];
            int64_t i64[STAGED_BYTES / sizeof(int64_t)];
        } staged;
        run_map_loop(job->loops, c, run, &staged, in);
        store_non_temporal(out + done * size, (const char *)&staged, run * size);
        for (int v = 0; v < c->inputs; v++)
            in[v] = (const char *)in[v] + run * size;
    }
}

/* ---- Tiles ---- */

static void map_tiles(const void *argument, int64_t begin, int64_t end) {
    const map_job *job = argument;
    const command *c = job->command;
    const loop_nest *nest = &job->nest;
    reader readers[MAX_INPUTS];
    tile_buffer result;
    for (int v = 0; v < c->inputs; v++)
        forget(&readers[v]);

    int64_t column = 0, row = 0, plane = 0;
    if (begin > 0) {
        column = begin % job->across * job->width;
        row = begin / job->across % job->down * job->height;
        plane = begin / job->across / job->down;
    }
    for (int64_t task = begin; task < end; task++) {
        int64_t offset[MAX_VIEWS] = {0};
        locate(nest, 2, plane, c->inputs + 1, offset);

        tile t = {.rows = least_i64(job->height, nest->dim[1] - row),
                  .columns = least_i64(job->width, nest->dim[0] - column)};
        const void *in[MAX_INPUTS];
        for (int v = 0; v <= c->inputs; v++) {
            t.column_stride = nest->stride[v][0];
            t.row_stride = nest->stride[v][1];
            t.offset = offset[v] + row * t.row_stride + column * t.column_stride;
            if (v < c->inputs) in[v] = fetch(&readers[v], job->loops, c->in[v], c->compute, &t);
        }
        void *out = in_place(c->out, c->compute, &t);
        map_elements(job, t.rows * t.columns, out ? out : &result, in);
        if (!out) job->loops->store(c->out, &t, &result);

        column += job->width;
        if (column >= nest->dim[0]) column = 0, row += job->height;
        if (row >= nest->dim[1]) row = 0, plane++;
    }
    if (job->non_temporal) fence_non_temporal();
}

/* ---- Row blocks ----
 * Where long rows all meet the same row of another input, such as a bias, they would push it out of the first
 * cache. So a block of rows is done together, a run of each at a time. Gain: 1.15x on adding a bias. */

/* A run is long enough to pay for a call, and small beside the L1 cache. */
enum { BLOCK_ROWS = 4, RUN_BYTES = TILE_BYTES / 8 };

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
    int64_t size = element_size(c->compute), run = RUN_BYTES / size;
    for (int64_t top = begin * BLOCK_ROWS; top < end * BLOCK_ROWS; top += BLOCK_ROWS) {
        for (int64_t column = 0; column < nest->dim[0]; column += run) {
            for (int64_t row = top; row < least_i64(top + BLOCK_ROWS, nest->dim[1]); row++) {
                const void *in[MAX_INPUTS];
                for (int v = 0; v < c->inputs; v++)
                    in[v] = (const char *)c->in[v]->data + (row * nest->stride[v][1] + column) * size;
                char *out = (char *)c->out->data + (row * nest->stride[c->inputs][1] + column) * size;
                map_elements(job, least_i64(run, nest->dim[0] - column), out, in);
            }
        }
    }
    if (job->non_temporal) fence_non_temporal();
}

/* ---- The kernel ---- */

NOINLINE static void map_strided(device *d, const command *c) {
    map_job job;
    job.command = c;
    job.loops = loops_for(d, c->compute);
    for (int v = 0; v <= c->inputs; v++)
        job.views[v] = v < c->inputs ? c->in[v] : c->out;
    loop_nest *nest = &job.nest;
    tpn_make_loop_nest(nest, c->out->layout, EVERY_AXIS, c->inputs + 1, job.views);
    job.non_temporal = suits_non_temporal(&job);
    if (!IS_COMPACT && nest->dim[1] / BLOCK_ROWS >= 4 && suits_row_blocks(&job)) {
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
    if (job.across > 1 && job.height > 1) job.non_temporal = false; /* such a tile is not one run of memory */
    int64_t tasks = job.across * job.down * (nest->count / (nest->dim[0] * nest->dim[1]));
    tpn_parallel_for(d, tasks, nest->count, map_tiles, &job);
}

static bool is_plain(const view *v, const command *c) {
    return v->dtype == c->compute && v->layout->count == c->out->layout->count && v->layout->contiguous &&
           v->kind != POSITIONS;
}

void tpn_cpu_check_supported(device *d, const command *c) {
    if (c->kind == COMMAND_MAP && !loops_for(d, c->compute)->map[c->code])
        d->fault =
            (device_fault){.status = TPN_ERROR_DTYPE, .text = "a compact build has this for float32 only"};
}

/* Views that are plain arrays already go straight to the inner loop. Gain: 2x on one-element ops. */
void tpn_cpu_map(device *d, const command *c) {
    if (IS_COMPACT) tpn_cpu_check_supported(d, c);
    if (IS_COMPACT && d->fault.status) return;
    int64_t count = c->out->layout->count;
    bool plain = is_plain(c->out, c) && count < SERIAL_COUNT;
    const void *in[MAX_INPUTS];
    for (int v = 0; v < c->inputs && plain; v++) {
        plain = is_plain(c->in[v], c);
        in[v] = c->in[v]->data;
    }
    if (plain)
        run_map_loop(loops_for(d, c->compute), c, count, c->out->data, in);
    else
        map_strided(d, c);
}
