/* Direct convolution, for groups with too few filters to pay for shared memory, as in a depthwise one.
 *
 * Finding an element costs far more than multiplying it. So a thread computes a small tile of one filter's
 * outputs, which share the work of finding each term, and of the bounds checks on their rows and columns.
 * Gain: 2x on a depthwise convolution, both ways, on an H200. */
#ifndef TAPELINE_CUDA_DIRECT_CONVOLUTION_CUH
#define TAPELINE_CUDA_DIRECT_CONVOLUTION_CUH

#include "backends/cuda/products.cuh"

struct radix {
    unsigned base;
    reciprocal per_base;

    METHOD unsigned pop_digit(unsigned &number) const {
        unsigned whole = number;
        number = per_base.divide(whole, base);
        return whole - number * base;
    }
};

static radix radix_of(int64_t base) { return {(unsigned)base, reciprocal_of(base)}; }

/* The rows of outputs are counted through all the samples. A tile's rows are `row_gap` apart and its columns
 * `column_gap`, so that neighbouring threads follow the memory. */
template <typename real> struct direct_job : convolution_job<real> {
    radix column_gap, row_gap, filters, groups, rows_in_sample;
    unsigned chunks, output_rows;
};

/* The array from `first` on. The compiler is kept from seeing through the address, or it would work it out
 * again for each term. */
template <typename real> DEVICE float_array<real> starting_at(const float_array<real> &array, int first) {
    void *data = static_cast<char *>(array.data) + first * (int64_t)(array.is_16_bit() ? 2 : sizeof(real));
    asm volatile("" : "+l"(data));
    __builtin_assume(__isGlobal(data));
    return {data, array.dtype};
}

/* Goes over a tile again once it is stored, which keeps the rare calls out of the usual path. */
template <typename real>
DEVICE void repair_thread_tile(const direct_job<real> &job, unsigned batch, unsigned filter, unsigned top,
                               unsigned edge) {
    const unsigned across = (unsigned)job.right.lines.across;
#pragma unroll 1
    for (unsigned row = top; row < job.output_rows; row += job.row_gap.base)
#pragma unroll 1
        for (unsigned x = edge; x < across; x += job.column_gap.base) {
            int64_t at = job.out_at(batch, row * across + x) + filter * job.out_row();
            job.out.set(at, finished(job, batch, filter, row * across + x, job.out[at]));
        }
}

/* LANE_COUNT threads share one tile's terms. Without CONVERTS, the factors and the output are of type
 * `real`, and nothing is rounded. */
template <typename real, int DOWN, int ACROSS, int LANE_COUNT, bool CONVERTS>
static __global__ void __launch_bounds__(BLOCK, sizeof(real) == 4 ? 2 : 1)
    direct_kernel(const __grid_constant__ direct_job<real> job) {
    constexpr int COUNT = DOWN * ACROSS;
    const auto &filters = job.left;
    const auto &image = job.right;
    const unsigned lane = threadIdx.x % LANE_COUNT, across = (unsigned)image.lines.across;
    unsigned chunk = (unsigned)(thread_number() / LANE_COUNT);
    const unsigned edge = job.column_gap.pop_digit(chunk), top = job.row_gap.pop_digit(chunk);
    const unsigned filter = job.filters.pop_digit(chunk), group = job.groups.pop_digit(chunk);
    if (chunk >= job.chunks || is_halted(job.guard)) return;

    /* A place past the last row or column repeats that one, and is not stored. */
    auto row_at = [&](int i) { return top + i / ACROSS * job.row_gap.base; };
    auto column_at = [&](int i) { return edge + i % ACROSS * job.column_gap.base; };
    const real start = lane == 0 ? job.addend_of(group, filter, 0) : -(real)0;
    unsigned samples[COUNT];
    counters::cursor places[COUNT];
    float_array<real> windows[COUNT];
    real sum[COUNT];
    unrolled<COUNT>([&](int i) {
        samples[i] = min(row_at(i), job.output_rows - 1);
        unsigned y = job.rows_in_sample.pop_digit(samples[i]);
        places[i] = image.lines.cursor_at(samples[i], y, min(column_at(i), across - 1));
        windows[i] = starting_at<real>({image.data, CONVERTS ? image.dtype : dtype_for<real>},
                                       image.group_origin(group) + places[i].at);
        sum[i] = start;
    });

    const int weights = filters.group_origin(group) + (int)filter * (int)filters.lines.stride[2];
    const int first = (int)(chunk * job.chunk_terms + lane);
    const int end = (int)least_i64((chunk + 1) * job.chunk_terms, image.terms.count);
    counters::cursor weight = filters.terms.seek(first, 1), tap = image.terms.seek(first, 1);
#pragma unroll(LANE_COUNT > 1 || COUNT == 1 ? 4 : 1)
    for (int term = first; term < end; term += LANE_COUNT) {
        const int at = weights + weight.at;
        const real w = CONVERTS ? job.as_factor(filters[at]) : filters.template load_as<real>(at);
        real x[COUNT]; /* loaded with no branch between */
        auto load_all = [&](auto stored) {
            unrolled<COUNT>([&](int i) {
                x[i] = image.has(places[i], tap) ? windows[i].template load_as<decltype(stored)>(tap.at) : 0;
            });
        };
        if (CONVERTS && image.is_16_bit()) {
            load_all(uint16_t());
            unrolled<COUNT>([&](int i) { x[i] = image.widened(x[i]); });
        } else {
            load_all(real());
        }
        unrolled<COUNT>([&](int i) { sum[i] = fma(w, CONVERTS ? job.as_factor(x[i]) : x[i], sum[i]); });
        if constexpr (LANE_COUNT == 1) {
            filters.terms.step(weight, 1);
            image.terms.step(tap, 1);
        } else {
            weight = filters.terms.seek(term + LANE_COUNT, 1);
            tap = image.terms.seek(term + LANE_COUNT, 1);
        }
    }

    bool has_nan = false;
    unrolled<COUNT>([&](int i) {
        const real total = sum_of_warp(sum[i], LANE_COUNT);
        const unsigned index[] = {chunk, group, samples[i], filter, places[i].y, places[i].x};
        int at = 0;
        unrolled<6>([&](int axis) { at += (int)index[axis] * (int)job.out_stride[axis]; });
        has_nan |= total != total;
        if ((lane != 0) | (row_at(i) >= job.output_rows) | (column_at(i) >= across)) return;
        if (CONVERTS)
            job.out.set(at, job.as_result(total));
        else
            static_cast<real *>(job.out.data)[at] = total;
    });
    if (has_nan && job.rules.strong_zero && lane == 0)
        repair_thread_tile(job, chunk * job.groups.base + group, filter, top, edge);
}

template <int DOWN, int ACROSS, int LANE_COUNT, typename real>
static void launch_thread_tiles(device *d, const convolution_job<real> &whole) {
    const counters &outputs = whole.right.lines;
    const int64_t rows = outputs.count / outputs.across, groups = whole.left.groups;
    const direct_job<real> job = {whole,
                                  radix_of(divide_up(outputs.across, ACROSS)),
                                  radix_of(divide_up(rows, DOWN)),
                                  radix_of(whole.rows),
                                  radix_of(groups),
                                  radix_of(outputs.down),
                                  (unsigned)(whole.batch / groups),
                                  (unsigned)rows};
    constexpr bool CAN_CONVERT = sizeof(real) == 4;
    bool converts = job.rules.bf16_factors || job.rules.bf16_result ||
                    (job.left.form | job.right.form) & IN_16_BITS || job.out.dtype != dtype_for<real>;
    int64_t tiles = job.batch * job.rows * job.row_gap.base * job.column_gap.base;
    launch(d,
           converts ? direct_kernel<real, DOWN, ACROSS, LANE_COUNT, CAN_CONVERT>
                    : direct_kernel<real, DOWN, ACROSS, LANE_COUNT, false>,
           divide_up(tiles * LANE_COUNT, BLOCK), BLOCK, job);
}

/* The job must have outputs, and suit cursors.
 *
 * A filter's gradient has few outputs, mostly 3 x 3, whose many terms lie along memory. A warp shares those
 * terms if their order is free, and otherwise each output needs a thread to keep the card busy. In a 1-D
 * convolution the outputs may be a single row, which would leave most of a square tile idle.
 * Gain: 1.4x to 2.3x on those. */
template <typename real> static void launch_direct(device *d, const convolution_job<real> &job) {
    bool is_one_row = job.columns == job.right.lines.across;
    if (!(job.right.form & ALONG_TERMS))
        (is_one_row ? launch_thread_tiles<1, 8, 1, real> : launch_thread_tiles<4, 4, 1, real>)(d, job);
    else if (!d->reproducible && most_terms(job) >= 2 * WARP)
        (is_one_row ? launch_thread_tiles<1, 8, WARP, real> : launch_thread_tiles<3, 3, WARP, real>)(d, job);
    else
        launch_thread_tiles<1, 1, 1>(d, job);
}

#endif
