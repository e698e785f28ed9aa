/* im2col, col2im and unpooling. A thread takes one place in a plane, for all the taps. Finding places is most
 * of the work, so it is done in 32 bits where the sizes allow. Gain: 1.1x on the replayed cnn step. */
#include "backends/cuda/cuda.cuh"

#include <limits.h>

enum movement { IM2COL, COL2IM, UNPOOL };

template <typename integer> struct narrowed_axis {
    integer size, taps, outputs, stride, padding, dilation;

    narrowed_axis(const window_axis &a)
        : size((integer)a.size), taps((integer)a.taps), outputs((integer)a.outputs),
          stride((integer)a.stride), padding((integer)a.padding), dilation((integer)a.dilation) {}

    /* The output whose tap reads this input, or -1. */
    __device__ integer reader_of(integer input, integer tap) const {
        integer from = input + padding - tap * dilation;
        integer output = stride == 1 ? from : stride == 2 ? from >> 1 : from / stride;
        return from >= 0 && output < outputs && output * stride == from ? output : -1;
    }
};

template <typename real, typename integer> struct window_job {
    real *planes, *windows, fill;
    const real *places; /* for unpooling, in which a window is one value and its place; else null */
    int64_t count;      /* of threads */
    narrowed_axis<integer> down, across;
};

template <typename integer> struct place { integer plane, row, column; };

template <typename integer> DEVICE place<integer> place_of(integer rows, integer columns) {
    integer i = (integer)thread_number(), line = i / columns, plane = line / rows;
    return {plane, line - plane * rows, i - line * columns};
}

template <typename real, typename integer>
static __global__ void im2col_kernel(const window_job<real, integer> job) {
    const narrowed_axis<integer> &down = job.down, &across = job.across;
    if (thread_number() >= job.count) return;
    place<integer> p = place_of(down.outputs, across.outputs);
    integer outputs = down.outputs * across.outputs;
    const real *plane = job.planes + p.plane * down.size * across.size;
    real *tap =
        job.windows + (p.plane * down.taps * across.taps * outputs + p.row * across.outputs + p.column);
    wait_for_previous_kernel();
#pragma unroll 1
    for (integer i = 0; i < down.taps; i++)
#pragma unroll 1
        for (integer j = 0; j < across.taps; j++, tap += outputs) {
            integer y = p.row * down.stride - down.padding + i * down.dilation;
            integer x = p.column * across.stride - across.padding + j * across.dilation;
            *tap =
                y >= 0 && y < down.size && x >= 0 && x < across.size ? plane[y * across.size + x] : job.fill;
        }
}

template <typename real, typename integer, bool UNPOOLS>
static __global__ void col2im_kernel(const window_job<real, integer> job) {
    const narrowed_axis<integer> &down = job.down, &across = job.across;
    if (thread_number() >= job.count) return;
    place<integer> p = place_of(down.size, across.size);
    integer outputs = down.outputs * across.outputs;
    integer first = p.plane * (UNPOOLS ? 1 : down.taps * across.taps) * outputs;
    real sum = 0, own_place = (real)(p.row * across.size + p.column);
    wait_for_previous_kernel();
#pragma unroll 1
    for (integer i = 0; i < down.taps; i++) {
        integer y = down.reader_of(p.row, i);
#pragma unroll 1
        for (integer j = 0; y >= 0 && j < across.taps; j++) {
            integer x = across.reader_of(p.column, j);
            if (x < 0) continue;
            integer at = first + (UNPOOLS ? 0 : (i * across.taps + j) * outputs) + y * across.outputs + x;
            if (!UNPOOLS || job.places[at] == own_place) sum += job.windows[at];
        }
    }
    job.planes[thread_number()] = sum;
}

template <typename real, typename integer> static void move_in(device *d, const command *c, movement how) {
    const window_spec &w = c->windows;
    bool to_planes = how != IM2COL;
    const view *planes = to_planes ? c->out : c->in[0], *windows = to_planes ? c->in[0] : c->out;
    const real *places = how == UNPOOL ? static_cast<const real *>(c->in[1]->data) : nullptr;
    int64_t count = c->out->layout->count / (to_planes ? 1 : w.down.taps * w.across.taps);
    window_job<real, integer> job = {static_cast<real *>(planes->data),
                                     static_cast<real *>(windows->data),
                                     (real)w.fill,
                                     places,
                                     count,
                                     w.down,
                                     w.across};
    auto adding_kernel =
        how == UNPOOL ? col2im_kernel<real, integer, true> : col2im_kernel<real, integer, false>;
    launch(d, to_planes ? adding_kernel : im2col_kernel<real, integer>, divide_up(count, BLOCK), BLOCK, job);
}

static int64_t extent(const window_axis &a) { return a.size + 2 * a.padding + a.stride + a.dilation; }

static void move(device *d, const command *c, movement how) {
    int64_t most = greatest_i64(greatest_i64(c->out->layout->count, c->in[0]->layout->count),
                                greatest_i64(extent(c->windows.down), extent(c->windows.across)));
    if (c->compute == TPN_F32)
        (most <= INT_MAX ? move_in<float, int> : move_in<float, int64_t>)(d, c, how);
    else
        (most <= INT_MAX ? move_in<double, int> : move_in<double, int64_t>)(d, c, how);
}

void tpn_cuda_im2col(device *d, const command *c) { move(d, c, IM2COL); }
void tpn_cuda_col2im(device *d, const command *c) { move(d, c, COL2IM); }
void tpn_cuda_unpool(device *d, const command *c) { move(d, c, UNPOOL); }
