/* All that a generated kernel may call. The build makes one text of this header and those that it includes,
 * which NVRTC compiles before the kernels. Here are the parts that make elements from other places: products
 * and pooling. */
#ifndef TAPELINE_CUDA_LIBRARY_CUH
#define TAPELINE_CUDA_LIBRARY_CUH

#include "backends/cuda/generated/prelude.cuh"

#include "backends/cuda/generated/rows.cuh"
#include "backends/cuda/matrices.cuh"
#include "backends/cuda/pooling.cuh"
#include "backends/cuda/windows.cuh"
#include "backends/math/functions.h"

/* ---- Products ---- */

/* Repairs and rounds a thread's sums. `strong_sum` takes an index in the pack. Returns whether any was NaN.
 * The loop has one copy of the slow code, and so cannot index registers. */
template <typename Job, int COUNT, typename Out, typename StrongSum>
DEVICE bool finish_sums(const Job &job, typename Job::real (&sums)[COUNT], Out &out, StrongSum strong_sum) {
    unsigned spoilt = 0;
    if (job.rules.strong_zero) unrolled<COUNT>([&](int i) { spoilt |= (unsigned)(sums[i] != sums[i]) << i; });
#pragma unroll 1
    for (unsigned left = spoilt; left; left &= left - 1) {
        int which = __ffs((int)left) - 1;
        auto repaired = strong_sum(which);
        unrolled<COUNT>([&](int i) { sums[i] = i == which ? repaired : sums[i]; });
    }
    unrolled<COUNT>([&](int i) { out.set(i, Out::ROUNDS_TO_BF16 ? sums[i] : job.as_result(sums[i])); });
    return spoilt;
}

/* The outputs of a block's tile, in row-major order. */
template <typename block, int RUN_WIDTH> struct tile_place : block {
    static constexpr int WIDTH = RUN_WIDTH, RUNS = (block::ROWS * block::COLUMNS - 1) / (BLOCK * WIDTH) + 1;

    template <typename Job> METHOD explicit tile_place(const Job &given) : block(given) {}

    DEVICE int row(int run) { return (int)((threadIdx.x + run * BLOCK) * WIDTH / block::COLUMNS); }
    DEVICE int column(int run) { return (int)((threadIdx.x + run * BLOCK) * WIDTH % block::COLUMNS); }

    METHOD bool has(int run) const { return row(run) < this->rows && column(run) < this->columns; }
    METHOD int first(int run) const {
        return has(run) ? this->job.flat_index(this->batch, this->top + row(run), this->edge + column(run))
                        : 0;
    }

    template <typename Out> METHOD void multiply_into(Out &out) const {
        this->multiply();
        typename block::real sums[RUNS * WIDTH] = {};
        unrolled<RUNS>([&](int run) {
            if (!has(run)) return;
            auto totals = this->template sums_at<WIDTH>(row(run), column(run));
            unrolled<WIDTH>([&](int j) { sums[run * WIDTH + j] = totals[j]; });
        });
        finish_sums(this->job, sums, out, [&](int i) {
            return this->job.strong_sum(this->batch, this->top + row(i / WIDTH),
                                        this->edge + column(i / WIDTH) + i % WIDTH);
        });
    }
};

/* The outputs of a matmul from its bare product, as in matmul.cu. `addend` is one pack, or none. Returns
 * whether any was repaired. */
template <typename Place, typename real, typename Bare, typename Out, typename... Addend>
DEVICE bool finish_product(const Place &at, const matmul_job<real> &job, const Bare &bare, Out &out,
                           const Addend &...addend) {
    constexpr int WIDTH = Place::WIDTH;
    real sums[Place::RUNS * WIDTH];
    unrolled<Place::RUNS * WIDTH>([&](int i) {
        sums[i] = at.has(i / WIDTH) ? (bare.template get<real>(i) + ... + addend.template get<real>(i)) : 0;
    });
    return finish_sums(job, sums, out, [&](int i) {
        int element = at.first(i / WIDTH) + i % WIDTH, line = element / (int)job.columns;
        return job.strong_sum(line / (int)job.rows, line % (int)job.rows, element % (int)job.columns);
    });
}

/* ---- Pooling. `winners` is one pack, or none. ---- */

template <pool_kind KIND, typename real, tpn_dtype DTYPE, typename Place, typename Out, typename... Winners>
DEVICE void pool(const Place &at, const window_spec &w, const void *in, Out &out, Winners &...winners) {
    unrolled<Place::RUNS * Place::WIDTH>([&](int i) {
        unsigned element = (unsigned)(at.first(i / Place::WIDTH) + i % Place::WIDTH);
        unsigned across = (unsigned)w.across.outputs, down = (unsigned)w.down.outputs,
                 line = element / across;
        window_group group = {1, line / down * w.down.size * w.across.size, 0,
                              line % down * w.down.stride - w.down.padding,
                              element % across * w.across.stride - w.across.padding};
        real value;
        either<sizeof(real) == 8, int64_t, int32_t> winner;
        if constexpr (sizeof(real) == 8)
            pool_group_f64(KIND, &w, DTYPE, in, group, &value, &winner);
        else
            pool_group_f32(KIND, &w, DTYPE, in, group, &value, &winner);
        out.set(i, value);
        (winners.set(i, (int64_t)winner), ...);
    });
}

template <pool_kind KIND, typename real, tpn_dtype DTYPE, tpn_dtype WINNER_DTYPE, typename Place,
          typename Out>
DEVICE void pool_gradient(const Place &at, const window_spec &w, const reader_periods &periods, const void *g,
                          const void *winners, Out &out) {
    unrolled<Place::RUNS * Place::WIDTH>([&](int i) {
        unsigned element = (unsigned)(at.first(i / Place::WIDTH) + i % Place::WIDTH);
        unsigned across = (unsigned)w.across.size, down = (unsigned)w.down.size, line = element / across;
        int plane = (int)(line / down) * (int)(w.down.outputs * w.across.outputs);
        real sum = 0;
        for_windows_over(w, periods, (int)(line % down), (int)(element % across), [&](int output, int tap) {
            bool has_won =
                KIND == POOL_MAX && read_element<int64_t>(winners, WINNER_DTYPE, plane + output) == tap;
            sum += share_of<KIND>(w, read_element<real>(g, DTYPE, plane + output), has_won);
        });
        out.set(i, sum);
    });
}

#endif
