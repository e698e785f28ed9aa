/* Unfolding planes into their windows, and folding windows back, one tap at a time. */
#include "backends/cpu/tiles.h"

typedef struct {
    const command *command;
    map_loop *add;
    bool folds;
    char *planes, *windows;
} window_job;

/* The outputs [begin, end) at which a tap is on the plane, and where the first of them reads. */
typedef struct {
    int64_t begin, end, input;
} reach;

static reach reach_of(const window_axis *a, int64_t tap) {
    int64_t shift = tap * a->dilation - a->padding;
    int64_t begin = shift < 0 ? parts(-shift, a->stride) : 0;
    int64_t end = smaller(a->outputs, a->size > shift ? parts(a->size - shift, a->stride) : 0);
    return begin < end ? (reach){begin, end, begin * a->stride + shift} : (reach){0, 0, 0};
}

/* Stamps the two functions that move one tap of one plane. Where the outputs are as wide as the plane and all
 * strides are 1, the tap is the plane shifted: one long run, but for the columns that wrap around. */
#define STAMP_TAPS(real, suffix)                                                                             \
    static void unfold_tap_##suffix(const window_plan *w, reach y, reach x, const real plane[],              \
                                    real tap[]) {                                                            \
        int64_t width = w->across.outputs, size = w->across.size, count = x.end - x.begin;                   \
        const real *from = plane + y.input * size + x.input;                                                 \
        if (is_shift(w) && count > 0 && y.end > y.begin)                                                     \
            memcpy(tap + y.begin * width + x.begin, from,                                                    \
                   (size_t)((y.end - y.begin - 1) * width + count) * sizeof *tap);                           \
        else                                                                                                 \
            for (int64_t row = y.begin; row < y.end; row++)                                                  \
                for (int64_t i = 0; i < count; i++)                                                          \
                    tap[row * width + x.begin + i] =                                                         \
                        from[(row - y.begin) * w->down.stride * size + i * w->across.stride];                \
        for (int64_t i = 0; i < y.begin * width; i++)                                                        \
            tap[i] = (real)w->fill;                                                                          \
        for (int64_t i = y.end * width; i < w->down.outputs * width; i++)                                    \
            tap[i] = (real)w->fill;                                                                          \
        for (int64_t column = x.begin ? 0 : x.end; column < width; column = next_padded(x, column))          \
            for (int64_t row = y.begin; row < y.end; row++)                                                  \
                tap[row * width + column] = (real)w->fill;                                                   \
    }                                                                                                        \
                                                                                                             \
    static void fold_tap_##suffix(const window_job *job, reach y, reach x, real plane[], const real tap[]) { \
        const window_plan *w = &job->command->windows;                                                       \
        int64_t width = w->across.outputs, size = w->across.size, count = x.end - x.begin;                   \
        int64_t rows = count > 0 ? y.end - y.begin : 0,                                                      \
                band = smaller(rows, TILE_BYTES / (int64_t)sizeof *tap / width);                             \
        plane += y.input * size + x.input;                                                                   \
        tap += y.begin * width + x.begin;                                                                    \
        for (; is_shift(w) && band > 1 && rows > 0;                                                          \
             rows -= band, plane += band * size, tap += band * width) {                                      \
            real terms[TILE_BYTES / sizeof *tap];                                                            \
            band = smaller(band, rows);                                                                      \
            int64_t run = (band - 1) * width + count;                                                        \
            memcpy(terms, tap, (size_t)run * sizeof *tap);                                                   \
            for (int64_t column = count; column < width; column++)                                           \
                for (int64_t i = column; i < run; i += width)                                                \
                    terms[i] = 0;                                                                            \
            job->add(run, plane, (const void *[]){plane, terms});                                            \
        }                                                                                                    \
        for (int64_t row = 0; row < rows; row++)                                                             \
            for (int64_t i = 0; i < count; i++)                                                              \
                plane[row * w->down.stride * size + i * w->across.stride] += tap[row * width + i];           \
    }

static bool is_shift(const window_plan *w) {
    return w->down.stride == 1 && w->across.stride == 1 && w->across.outputs == w->across.size;
}

static int64_t next_padded(reach x, int64_t column) { return column + 1 == x.begin ? x.end : column + 1; }

STAMP_TAPS(float, f32)
STAMP_TAPS(double, f64)

static void move_tap(const window_job *job, reach y, reach x, void *plane, void *tap) {
    bool single = job->command->compute == TPN_F32;
    if (job->folds && single) fold_tap_f32(job, y, x, plane, tap);
    if (job->folds && !single) fold_tap_f64(job, y, x, plane, tap);
    if (!job->folds && single) unfold_tap_f32(&job->command->windows, y, x, plane, tap);
    if (!job->folds && !single) unfold_tap_f64(&job->command->windows, y, x, plane, tap);
}

static void move_planes(const void *argument, int64_t begin, int64_t end) {
    const window_job *job = argument;
    const window_plan *w = &job->command->windows;
    int64_t size = element_size(job->command->compute), plane_bytes = w->down.size * w->across.size * size;
    int64_t tap_bytes = w->down.outputs * w->across.outputs * size;
    char *tap = job->windows + begin * w->down.taps * w->across.taps * tap_bytes;
    for (int64_t plane = begin; plane < end; plane++) {
        if (job->folds) memset(job->planes + plane * plane_bytes, 0, (size_t)plane_bytes);
        for (int64_t i = 0; i < w->down.taps; i++)
            for (int64_t j = 0; j < w->across.taps; j++, tap += tap_bytes)
                move_tap(job, reach_of(&w->down, i), reach_of(&w->across, j),
                         job->planes + plane * plane_bytes, tap);
    }
}

static void move(device *d, const command *c, const view *planes, const view *windows) {
    const window_plan *w = &c->windows;
    window_job job = {c, loops_for(d, c->compute)->map[FORMULA_add], planes == c->out, planes->data,
                      windows->data};
    int64_t count = windows->layout->count,
            each = w->down.taps * w->across.taps * w->down.outputs * w->across.outputs;
    tpn_parallel_for(d, count / each, count, move_planes, &job);
}

void tpn_cpu_unfold(device *d, const command *c) { move(d, c, c->in[0], c->out); }
void tpn_cpu_fold(device *d, const command *c) { move(d, c, c->out, c->in[0]); }
