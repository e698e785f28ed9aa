/* Unfolding planes into their windows, and folding or unpooling windows back. A thread takes one place in a
 * plane, for all the taps. Finding places is most of the work, so it is done in 32 bits where the sizes
 * allow. */
#include "backends/cuda/cuda.cuh"

#include <limits.h>

enum movement { UNFOLD, FOLD, UNPOOL };

template <typename whole> struct narrowed_axis {
    whole size, taps, outputs, stride, padding, dilation;

    narrowed_axis(const window_axis &a)
        : size((whole)a.size), taps((whole)a.taps), outputs((whole)a.outputs), stride((whole)a.stride),
          padding((whole)a.padding), dilation((whole)a.dilation) {}

    /* The output whose tap reads this input, or -1. */
    __device__ whole reader_of(whole input, whole tap) const {
        whole from = input + padding - tap * dilation;
        whole output = stride == 1 ? from : stride == 2 ? from >> 1 : from / stride;
        return from >= 0 && output < outputs && output * stride == from ? output : -1;
    }
};

template <typename real, typename whole> struct window_job {
    real *planes, *windows, fill;
    const real *places; /* for unpooling, in which a window is one value and its place; else null */
    int64_t count;      /* of threads */
    narrowed_axis<whole> down, across;
};

template <typename whole> struct place { whole plane, row, column; };

template <typename whole> DEVICE place<whole> place_of(whole rows, whole columns) {
    whole i = (whole)thread_number(), line = i / columns, plane = line / rows;
    return {plane, line - plane * rows, i - line * columns};
}

template <typename real, typename whole>
static __global__ void unfold_kernel(const window_job<real, whole> job) {
    const narrowed_axis<whole> &down = job.down, &across = job.across;
    if (thread_number() >= job.count) return;
    place<whole> p = place_of(down.outputs, across.outputs);
    whole outputs = down.outputs * across.outputs;
    const real *plane = job.planes + p.plane * down.size * across.size;
    real *tap =
        job.windows + (p.plane * down.taps * across.taps * outputs + p.row * across.outputs + p.column);
    await_turn();
#pragma unroll 1
    for (whole i = 0; i < down.taps; i++)
#pragma unroll 1
        for (whole j = 0; j < across.taps; j++, tap += outputs) {
            whole y = p.row * down.stride - down.padding + i * down.dilation;
            whole x = p.column * across.stride - across.padding + j * across.dilation;
            *tap =
                y >= 0 && y < down.size && x >= 0 && x < across.size ? plane[y * across.size + x] : job.fill;
        }
}

template <typename real, typename whole, bool UNPOOLS>
static __global__ void fold_kernel(const window_job<real, whole> job) {
    const narrowed_axis<whole> &down = job.down, &across = job.across;
    if (thread_number() >= job.count) return;
    place<whole> p = place_of(down.size, across.size);
    whole outputs = down.outputs * across.outputs;
    whole first = p.plane * (UNPOOLS ? 1 : down.taps * across.taps) * outputs;
    real sum = 0, own_place = (real)(p.row * across.size + p.column);
    await_turn();
#pragma unroll 1
    for (whole i = 0; i < down.taps; i++) {
        whole y = down.reader_of(p.row, i);
#pragma unroll 1
        for (whole j = 0; y >= 0 && j < across.taps; j++) {
            whole x = across.reader_of(p.column, j);
            if (x < 0) continue;
            whole at = first + (UNPOOLS ? 0 : (i * across.taps + j) * outputs) + y * across.outputs + x;
            if (!UNPOOLS || job.places[at] == own_place) sum += job.windows[at];
        }
    }
    job.planes[thread_number()] = sum;
}

template <typename real, typename whole> static void move_in(device *d, const command *c, movement how) {
    const window_plan &w = c->windows;
    bool folds = how != UNFOLD;
    const view *planes = folds ? c->out : c->in[0], *windows = folds ? c->in[0] : c->out;
    const real *places = how == UNPOOL ? static_cast<const real *>(c->in[1]->data) : nullptr;
    int64_t count = c->out->layout->count / (folds ? 1 : w.down.taps * w.across.taps);
    window_job<real, whole> job = {static_cast<real *>(planes->data),
                                   static_cast<real *>(windows->data),
                                   (real)w.fill,
                                   places,
                                   count,
                                   w.down,
                                   w.across};
    auto folding = how == UNPOOL ? fold_kernel<real, whole, true> : fold_kernel<real, whole, false>;
    launch(d, folds ? folding : unfold_kernel<real, whole>, divide_up(count, BLOCK), BLOCK, job);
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

void tpn_cuda_unfold(device *d, const command *c) { move(d, c, UNFOLD); }
void tpn_cuda_fold(device *d, const command *c) { move(d, c, FOLD); }
void tpn_cuda_unpool(device *d, const command *c) { move(d, c, UNPOOL); }
