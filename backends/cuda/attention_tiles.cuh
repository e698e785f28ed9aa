/* How the general attention kernels bring the rows of an operand into shared memory, as the factors of
 * chains. Each thread copies one run in every TILE_STEP lines, and converts the same runs once they have
 * arrived. */
#ifndef TAPELINE_CUDA_ATTENTION_TILES_CUH
#define TAPELINE_CUDA_ATTENTION_TILES_CUH

#include "backends/cuda/attention.cuh"

enum { TILE_STEP = THREADS / ATTENTION_LANES };

/* Starts a copy to shared memory, or fills that with zeros if the source does not exist. */
template <typename T> DEVICE void start_copy(T *to, const T *from, bool exists = true) {
#if __CUDA_ARCH__ >= 800
    unsigned address = (unsigned)__cvta_generic_to_shared(to), bytes = exists ? sizeof(T) : 0;
    if constexpr (sizeof(T) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(address), "l"(from), "r"(bytes)
                     : "memory");
#else
    *to = exists ? *from : T{};
#endif
}

DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Up to ATTENTION_LANES runs of some rows of an operand, padded with zeros. */
template <typename real> struct tile {
    using line = run<real>[ATTENTION_LANES + 1]; /* the spare run spreads the lines over the banks */
    line *lines;
    int operand, height;

    DEVICE int first_line() { return (int)threadIdx.x / ATTENTION_LANES; }
    DEVICE int first_column() { return (int)threadIdx.x % ATTENTION_LANES * run<real>::LENGTH; }
    __device__ run<real> *own_runs() const { return &lines[first_line()][threadIdx.x % ATTENTION_LANES]; }
    static constexpr int NEXT = TILE_STEP * (ATTENTION_LANES + 1); /* from one own run to the next */

    /* Starts to copy `rows` rows, from row `first` and column `left` on, or the rows that `picked` names. */
    __device__ void fill(const attention_job &job, const attention_head &head, int64_t first, int64_t rows,
                         int64_t left, const int64_t *picked = nullptr) const {
        const head_matrix &m = job.problem.first.at[operand];
        int count = (int)least_i64(rows, height) - first_line();
        int64_t column = left + first_column(), columns = width_of(job.problem.first, operand) - column;
        if (columns <= 0) count = 0;
        if (!job.has_whole_runs[operand] || m.dtype != dtype_for<real>)
            return fill_slowly(own_runs(), height, head.at[operand], job.has_whole_runs[operand], first,
                               count, column, columns, picked);
        const real *top = static_cast<real *>(head.at[operand].data) + column;
        const real *from = top + (first + first_line()) * m.row;
#pragma unroll
        for (int n = 0; n < height; n += TILE_STEP, from += TILE_STEP * m.row) {
            if (picked) from = top + picked[first_line() + n] * m.row;
            start_copy(own_runs() + n / TILE_STEP * NEXT, reinterpret_cast<const run<real> *>(from),
                       n < count);
        }
    }

    /* Waits for the thread's copies, and turns them into factors. */
    __device__ void settle(const attention_job &job, int64_t left) const {
        const attention_head &h = job.problem.first;
        tpn_dtype held = job.has_whole_runs[operand] ? h.at[operand].dtype : dtype_for<real>;
        finish_copies();
        if (operand == ATTENTION_QUERY || h.spec.mixed_precision || held != dtype_for<real>)
            convert(own_runs(), height, held, operand == ATTENTION_QUERY ? (real)h.spec.scale : 1,
                    width_of(h, operand) - left - first_column(), h.spec.mixed_precision);
    }

    /* These two are calls, which keeps the kernels short. A whole run of 16-bit numbers is copied as it is.
     */
    static __device__ __noinline__ void fill_slowly(run<real> *to, int height, const head_matrix &m,
                                                    bool whole, int64_t first, int count, int64_t column,
                                                    int64_t columns, const int64_t *picked) {
#pragma unroll 1
        for (int n = 0; n < height; n += TILE_STEP, to += NEXT) {
            int64_t at =
                (picked ? picked[first_line() + n] : first + first_line() + n) * m.row + column * m.column;
            if (whole)
                start_copy(reinterpret_cast<uint2 *>(to),
                           reinterpret_cast<uint2 *>(static_cast<uint16_t *>(m.data) + at), n < count);
            else
                *to = gather_run<real>(m.data, m.dtype, at, m.column, n < count ? columns : 0);
        }
    }

    static __device__ __noinline__ void convert(run<real> *runs, int height, tpn_dtype held, real scale,
                                                int64_t columns, bool mixed_precision) {
        __builtin_assume(__isShared(runs));
#pragma unroll 1
        for (int n = 0; n < height; n += TILE_STEP, runs += NEXT) {
            run<real> x = *runs;
            if constexpr (dtype_for<real> == TPN_F32)
                if (held != TPN_F32) x = widened(x, held);
            for (int i = 0; i < x.LENGTH; i++)
                x.item[i] *= i < columns ? scale : 0; /* even an infinite scale leaves the padding 0 */
            if (mixed_precision) x = rounded(x);
            *runs = x;
        }
    }

    DEVICE run<real> rounded(run<real> x) {
        for (real &item : x.item)
            item = attention_factor(item, true);
        return x;
    }
};

#endif
