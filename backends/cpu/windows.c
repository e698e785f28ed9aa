/* im2col, col2im and unpooling. The first two move one tap at a time, for a group of planes. */
#include "backends/cpu/tiles.h"

/* A group's planes are met again for each tap, so they should stay in the L1 cache. Gain: 2% on cnn. */
enum { GROUP_BYTES = 4 * TILE_BYTES };

typedef struct {
    const command *command;
    map_loop *add;
    bool is_col2im;
    char *planes, *windows;
} window_job;

/* The outputs [begin, end) at which a tap is on the plane, and where the first of them reads. */
typedef struct {
    int64_t begin, end, input;
} reach;

static reach reach_of(const window_axis *a, int64_t tap) {
    int64_t shift = tap * a->dilation - a->padding;
    int64_t begin = shift < 0 ? divide_up(-shift, a->stride) : 0;
    int64_t end = least_i64(a->outputs, a->size > shift ? divide_up(a->size - shift, a->stride) : 0);
    return begin < end ? (reach){begin, end, begin * a->stride + shift} : (reach){0, 0, 0};
}

/* Where the outputs are as wide as the plane and all strides are 1, a tap is the plane shifted: one long run,
 * but for the columns that wrap around. Gain: 7% on cnn. */
static bool is_shift(const window_spec *w) {
    return !IS_COMPACT && w->down.stride == 1 && w->across.stride == 1 && w->across.outputs == w->across.size;
}

static int64_t next_padded(reach x, int64_t column) { return column + 1 == x.begin ? x.end : column + 1; }

#define real float
#define F(name) name##_f32
#include "backends/cpu/windows.inc"

#define real double
#define F(name) name##_f64
#include "backends/cpu/windows.inc"

static void move(device *d, const command *c, const view *planes, const view *windows) {
    const window_spec *w = &c->windows;
    window_job job = {c, loops_for(d, c->compute)->map[FORMULA_add], planes == c->out, planes->data,
                      windows->data};
    int64_t count = windows->layout->count,
            each = w->down.taps * w->across.taps * w->down.outputs * w->across.outputs;
    tpn_parallel_for(d, count / each, count, c->compute == TPN_F32 ? move_planes_f32 : move_planes_f64, &job);
}

void tpn_cpu_im2col(device *d, const command *c) { move(d, c, c->in[0], c->out); }
void tpn_cpu_col2im(device *d, const command *c) { move(d, c, c->out, c->in[0]); }

void tpn_cpu_unpool(device *d, const command *c) {
    const layout *planes = c->out->layout;
    tpn_parallel_for(d, planes->dim[0], planes->count, c->compute == TPN_F32 ? unpool_f32 : unpool_f64, c);
}
