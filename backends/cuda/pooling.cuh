/* The gradient of pooling, in which each element gathers from the windows that read it. NVRTC compiles this
 * header too. */
#ifndef TAPELINE_CUDA_POOLING_CUH
#define TAPELINE_CUDA_POOLING_CUH

#include "backends/cuda/elements.cuh"

/* A tap that reads an input, along one axis. The next is a period of taps on, and a period of outputs back.
 */
template <typename integer> struct reader { integer tap, output; };

struct reader_periods {
    reader<int64_t> down, across;
};

INLINE reader_periods periods_of(const window_spec &w) {
    return {{tap_period(&w.down), output_period(&w.down)}, {tap_period(&w.across), output_period(&w.across)}};
}

template <typename integer> DEVICE reader<integer> first_reader(const window_axis &a, integer input) {
    integer from = input + (integer)a.padding, stride = (integer)a.stride, last = (integer)a.outputs - 1;
    if (a.dilation == 1) {
        integer output = stride == 1 ? from : stride == 2 ? from >> 1 : from / stride;
        output = output < last ? output : last;
        return {from - output * stride, output};
    }
    for (integer tap = 0; tap < (integer)a.taps && from >= 0; tap++, from -= (integer)a.dilation)
        if (from % stride == 0 && from / stride <= last) return {tap, from / stride};
    return {0, -1};
}

/* A period as long as the window leaves one reader at most, and so no loop. */
template <typename integer, typename Visit>
DEVICE void for_readers(const window_axis &a, reader<int64_t> period, reader<integer> r, Visit visit) {
#pragma unroll 1
    for (; r.tap < (integer)a.taps && r.output >= 0;
         r.tap += (integer)period.tap, r.output -= (integer)period.output) {
        visit(r);
        if (period.tap >= a.taps) break;
    }
}

/* Calls visit(output, tap) for each window of a plane that reads this input, in the order of the taps. */
template <typename integer, typename Visit>
DEVICE void for_windows_over(const window_spec &w, const reader_periods &periods, integer row, integer column,
                             Visit visit) {
    const reader<integer> leftmost = first_reader(w.across, column);
    for_readers(w.down, periods.down, first_reader(w.down, row), [&](reader<integer> y) {
        for_readers(w.across, periods.across, leftmost, [&](reader<integer> x) {
            visit(y.output * (integer)w.across.outputs + x.output, y.tap * (integer)w.across.taps + x.tap);
        });
    });
}

/* What a window gives one of its taps, of its gradient g. */
template <pool_kind KIND, typename real> DEVICE real share_of(const window_spec &w, real g, bool has_won) {
    if constexpr (KIND == POOL_MAX)
        return has_won ? g : 0;
    else if constexpr (dtype_for<real> == TPN_F64)
        return share_of_mean_f64(&w, g);
    else
        return share_of_mean_f32(&w, g);
}

#endif
