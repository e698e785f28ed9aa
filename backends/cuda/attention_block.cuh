/* The steps from which the general attention kernels are made. Each gives exactly the contract's bits. */
#ifndef TAPELINE_CUDA_ATTENTION_BLOCK_CUH
#define TAPELINE_CUDA_ATTENTION_BLOCK_CUH

#include "backends/cuda/attention_tiles.cuh"

template <typename real> DEVICE real strong_fma(real a, real b, real sum) {
    real plain = fma(a, b, sum);
    return (a == 0) | (b == 0) ? sum : plain;
}

/* What the weights and slopes of one query need. */
template <typename real> struct alignas(16) query_terms { real max, inverse, pivot, mean; };

enum { SMALL_ROWS = 2, LARGE_ROWS = 8 }; /* of a patch */

/* A block owns OWN rows, which are keys if BY_KEYS, and meets the others SIDE at a time, in windows.
 * ATTENTION_LANES threads of one warp share ROWS of the own rows, and each holds a patch of ROWS x COLUMNS
 * numbers in registers. */
template <typename Real, int ROWS_, bool BY_KEYS> struct attention_block {
    using real = Real;
    static constexpr int ROWS = ROWS_, COLUMNS = run<real>::LENGTH;
    static constexpr int SIDE = ATTENTION_LANES * COLUMNS, OWN = TILE_STEP * ROWS;
    static constexpr int QUERIES = BY_KEYS ? SIDE : OWN, KEYS = BY_KEYS ? OWN : SIDE;
    static_assert(OWN <= SIDE && ROWS * COLUMNS <= 32, "a tile holds the winners, and a word a patch's bits");
    static constexpr bool CAN_REDO = dtype_for<real> == TPN_F32 && ROWS == SMALL_ROWS;
    using window = score_window<QUERIES, KEYS>;
    using patch = run<real>[ROWS];
    using line = typename tile<real>::line;

    struct shared_memory {
        attention_head head;
        query_terms<real> terms[QUERIES];
        real total[OWN];
        int64_t winner[OWN];
        line factors[OWN]; /* a warp uses only its own rows */
        line query[QUERIES], key[KEYS], value[KEYS];
        line g[QUERIES]; /* last, as only a gradient has room for it */
    };

    const attention_job &job;
    shared_memory &shared;
    const attention_head &h = job.problem.first; /* for its sizes; shared.head has the matrices */
    const tile<real> query = {shared.query, ATTENTION_QUERY, QUERIES}, g = {shared.g, ATTENTION_G, QUERIES};
    const tile<real> key = {shared.key, ATTENTION_KEY, KEYS}, value = {shared.value, ATTENTION_VALUE, KEYS};
    const real boost = (real)job.boost;
    const bool is_redoing = CAN_REDO && job.marks;
    const bool is_wide = h.width > SIDE || h.value_width > SIDE;

    int64_t top = 0;            /* the first own row */
    int64_t begin = 0, end = 0; /* of the other rows that the causal mask lets those meet */
    int attempt = 0; /* the first takes plain chains, which are the strong ones unless they are NaN */

    __device__ void own_rows_from(int64_t first) {
        top = first;
        begin = BY_KEYS ? first_query_seeing(h, top) : 0;
        end = BY_KEYS ? h.queries : attention_keys_seen(&h, least_i64(top + OWN, h.queries) - 1);
    }

    template <typename Visit> __device__ void for_windows(Visit visit) const {
        for (int64_t other = begin; other < end; other += SIDE)
            visit(BY_KEYS ? window(h, other, top) : window(h, top, other));
    }

    /* ---- Patches ---- */

    /* Threads that differ in the lowest bit share their rows, and those that differ in the next their
     * columns. Shared memory serves 16-byte reads at twice the rate where such neighbours read the same. */
    const int thread = (int)threadIdx.x, lane = thread % WARP / 4 * 2 + thread % 2;
    __device__ int row(int r) const {
        return thread / WARP + thread / 2 % 2 * (TILE_STEP / 2) + TILE_STEP * r;
    }
    __device__ int column(int c) const { return lane + ATTENTION_LANES * c; }
    __device__ int query_at(int r, int c) const { return BY_KEYS ? column(c) : row(r); }
    __device__ int key_at(int r, int c) const { return BY_KEYS ? row(r) : column(c); }

    template <typename Visit> DEVICE void for_rows(Visit visit) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            visit(r);
    }

    template <typename Visit> DEVICE void for_patch(Visit visit) {
#pragma unroll
        for (int n = 0; n < ROWS * COLUMNS; n++)
            visit(n / COLUMNS, n % COLUMNS);
    }

    /* Combines the x of all lanes, in the order of attention_lane_total. */
    template <typename T, typename Combine> DEVICE T over_lanes(T x, Combine combine) {
        for (int bit = ATTENTION_LANES / 2; bit > 0; bit /= 2)
            x = combine(x, __shfl_xor_sync(WHOLE_WARP, x, bit == 1 ? 1 : 2 * bit));
        return x;
    }

    DEVICE real lane_total(real x) {
        return over_lanes(x, [](real a, real b) { return a + b; });
    }

    /* ---- Tiles. A pass requests each one ahead, after a barrier that follows its last use, and awaits it
     * before the next. Rows that are wider than a tile are instead loaded in parts, by each product. ---- */

    __device__ void fill(const tile<real> &t, int64_t first, int64_t left) const {
        bool is_own = BY_KEYS == (t.operand == ATTENTION_KEY || t.operand == ATTENTION_VALUE);
        int64_t rows = (is_own ? rows_of(h, t.operand) : end) - first;
        if (rows > 0) t.fill(job, shared.head, first, rows, left);
    }

    __device__ void request(const tile<real> &t, int64_t first) const {
        if (!is_wide) fill(t, first, 0);
    }

    __device__ void await(const tile<real> &t) const {
        if (!is_wide) t.settle(job, 0);
        __syncthreads();
    }

    /* ---- Products ---- */

    /* In a window on the diagonal of a causal mask, some entries of every patch are hidden, and are skipped.
     */
    DEVICE bool is_diagonal(const window &w) { return ROWS == LARGE_ROWS && w.reach <= 0; }
    DEVICE bool is_past_diagonal(int r, int c) {
        return BY_KEYS ? TILE_STEP * r >= ATTENTION_LANES * (c + 1)
                       : ATTENTION_LANES * c >= TILE_STEP * (r + 1);
    }

    /* Adds the terms in the runs [from, to) of the own rows of a, times b or its transpose. */
    template <bool TRANSPOSED, bool STRONG, int UNROLL = 2, typename Skips>
    __device__ void add_terms(patch &sum, const line *a, const line *b, int from, int to, Skips skips) const {
#pragma unroll(STRONG ? 1 : UNROLL)
        for (int n = from; n < to; n++) {
            run<real> left[ROWS], right[COLUMNS];
            for (int c = 0; c < COLUMNS; c++)
                right[c] = TRANSPOSED ? b[column(c)][n] : b[n * COLUMNS + c][lane];
            for (int r = 0; r < ROWS; r++)
                left[r] = a[row(r)][n];
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                for_patch([&](int r, int c) {
                    real x = left[r].item[i], y = TRANSPOSED ? right[c].item[i] : right[i].item[c],
                         &z = sum[r].item[c];
                    if (!skips(r, c)) z = STRONG ? strong_fma(x, y, z) : fma(x, y, z);
                });
        }
    }

    DEVICE int runs_in(int64_t count) { return ((int)least_i64(count, SIDE) + COLUMNS - 1) / COLUMNS; }

    /* The chains along the rows of two operands, of which the first has a row for each query. */
    template <bool STRONG>
    __device__ void find_dots(patch &dot, const window &w, const tile<real> &a, const tile<real> &b) const {
        const line *own = (BY_KEYS ? b : a).lines, *other = (BY_KEYS ? a : b).lines;
        for_patch([&](int r, int c) { dot[r].item[c] = 0; });
        int64_t left = 0, width = width_of(h, a.operand);
        do {
            if (is_wide) {
                __syncthreads();
                fill(a, w.first_query, left);
                fill(b, w.first_key, left);
                a.settle(job, left);
                b.settle(job, left);
                __syncthreads();
            }
            int runs = runs_in(width - left);
            if (STRONG && attempt > 0)
                add_terms<true, true>(dot, own, other, 0, runs, [](int, int) { return false; });
            else if (is_diagonal(w))
                add_terms<true, false, BY_KEYS ? 1 : 2>(dot, own, other, 0, runs,
                                                        [](int r, int c) { return is_past_diagonal(r, c); });
            else
                add_terms<true, false>(dot, own, other, 0, runs, [](int, int) { return false; });
        } while ((left += SIDE) < width);
    }

    /* ---- Scores ---- */

    __device__ void find_scores(patch &score, const window &w, const tile<real> &keys) const {
        find_dots<false>(score, w, query, keys);
        if (h.at[ATTENTION_MASK].data) {
            const head_matrix mask = shared.head.at[ATTENTION_MASK];
#pragma unroll 1
            for (int r = 0; r < ROWS; r++) { /* through shared memory, which keeps the code short */
                int64_t at = w.in_mask(mask, query_at(r, 0), key_at(r, 0));
                int64_t stride = ATTENTION_LANES * (BY_KEYS ? mask.row : mask.column);
                int count = ((BY_KEYS ? w.queries : w.keys) - lane + ATTENTION_LANES - 1) / ATTENTION_LANES;
                if (row(r) < (BY_KEYS ? w.keys : w.queries))
                    shared.factors[row(r)][lane] = gather_run<real>(mask.data, mask.dtype, at, stride, count);
            }
            for_patch([&](int r, int c) {
                real bias = attention_bias(shared.factors[row(r)][lane].item[c], mask.dtype == TPN_BOOL);
                score[r].item[c] = attention_masked(score[r].item[c], bias);
            });
            __syncwarp();
        }
        if (!w.hides(QUERIES - 1, 0) && !w.hides(0, KEYS - 1)) return;
        const window own = w.from(query_at(0, 0), key_at(0, 0));
        for_patch([&](int r, int c) {
            int down = TILE_STEP * r, across = ATTENTION_LANES * c;
            if (BY_KEYS ? own.hides(across, down) : own.hides(down, across))
                score[r].item[c] = -(real)INFINITY;
        });
    }

    /* Turns scores into their e. */
    __device__ void exponentiate(patch &x) const {
        auto apply = [&](auto exponential) {
            for_patch([&](int r, int c) {
                x[r].item[c] = exponential(x[r].item[c], shared.terms[query_at(r, c)].max);
            });
        };
        if (dtype_for<real> == TPN_F64 || job.reproducible)
            return apply([](real score, real max) { return attention_exp(score, max); });
        apply([](real score, real max) {
            real below = score - max;
            below = score == max ? 0 : below;
            return exp(score == -(real)INFINITY ? score : below);
        });
    }

    /* The entries of a patch that dropout keeps. */
    struct kept_entries {
        unsigned bits;
        __device__ bool operator()(int r, int c) const { return bits >> (r * COLUMNS + c) & 1; }
    };

    __device__ kept_entries find_kept(const window &w) const {
        if (!h.at[ATTENTION_DRAWS].data) return {~0U};
        unsigned bits = 0;
#pragma unroll 1
        for (int n = 0; n < ROWS * COLUMNS; n++) {
            int r = n / COLUMNS, c = n % COLUMNS;
            bits |= (unsigned)w.keeps(shared.head, query_at(r, c), key_at(r, c)) << n;
        }
        return {bits};
    }

    /* ---- Outputs. Here a thread's patch is a run in each of its rows. ---- */

    /* The chains of the own rows of an output. If those are wider than a tile, they wait in `home`. */
    struct chains {
        const head_matrix &home;
        int operand;
        bool are_at_home = false;
        patch sum = {};
    };

    /* Calls move(run, where it lies, how many of its elements exist) for the thread's runs in an output. */
    template <typename Move>
    __device__ void move_patch(patch &x, int operand, int64_t left, Move move) const {
        int64_t c = left + lane * COLUMNS, width = width_of(h, operand);
        int rows = c < width ? (int)least_i64(rows_of(h, operand) - top, OWN) : 0;
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (row(r) < rows) move(x[r], (top + row(r)) * width + c, width - c);
    }

    __device__ void load_patch(patch &x, const head_matrix m, int operand, int64_t left) const {
        bool whole = m.dtype == dtype_for<real> && job.has_whole_runs[operand];
        move_patch(x, operand, left, [&](run<real> &y, int64_t at, int64_t count) {
            y = whole ? *reinterpret_cast<run<real> *>(static_cast<real *>(m.data) + at)
                      : gather_run<real>(m.data, m.dtype, at, 1, count);
        });
    }

    __device__ void store_patch(patch &x, const head_matrix m, int operand, int64_t left) const {
        bool whole = m.dtype == dtype_for<real> && job.has_whole_runs[operand];
        move_patch(x, operand, left, [&](run<real> &y, int64_t at, int64_t count) {
            if (whole)
                *reinterpret_cast<run<real> *>(static_cast<real *>(m.data) + at) = y;
            else
                scatter_run(m.data, m.dtype, at, count, y);
        });
    }

    /* Adds the terms of a window: its factors, which lie as scores do, times the other rows of an operand. */
    __device__ void extend(chains &out, patch &factors, const window &w, const tile<real> &t) const {
        for_patch([&](int r, int c) {
            shared.factors[row(r)][column(c) / COLUMNS].item[lane % COLUMNS] = factors[r].item[c];
        });
        __syncwarp();
        if (h.spec.mixed_precision) {
#pragma unroll 1
            for (int r = 0; r < ROWS; r++)
                shared.factors[row(r)][lane] = t.rounded(shared.factors[row(r)][lane]);
            __syncwarp();
        }
        int64_t first = BY_KEYS ? w.first_query : w.first_key, left = 0, width = width_of(h, t.operand);
        do {
            if (is_wide) {
                __syncthreads();
                fill(t, first, left);
                if (out.are_at_home) load_patch(out.sum, out.home, out.operand, left);
                t.settle(job, left);
                __syncthreads();
            }
            constexpr int GROUP =
                ATTENTION_LANES / COLUMNS; /* the runs of factors from one column of patches */
            int runs = runs_in(end - first);
            if (attempt > 0)
                add_terms<false, true>(out.sum, shared.factors, t.lines, 0, runs,
                                       [](int, int) { return false; });
            else if (is_diagonal(w))
#pragma unroll
                for (int c = 0; c < COLUMNS; c++)
                    add_terms<false, false, 1>(out.sum, shared.factors, t.lines, c * GROUP,
                                               min((c + 1) * GROUP, runs),
                                               [c](int r, int) { return is_past_diagonal(r, c); });
            else
                add_terms<false, false>(out.sum, shared.factors, t.lines, 0, runs,
                                        [](int, int) { return false; });
            if (width <= SIDE) break;
            store_patch(out.sum, out.home, out.operand, left);
            for_patch([&](int r, int c) { out.sum[r].item[c] = 0; });
        } while ((left += SIDE) < width);
        out.are_at_home = width > SIDE;
        __syncwarp();
    }

    /* Stores what `change` makes of each patch of the finished chains. Returns whether any of them is NaN. */
    template <typename Change> __device__ bool finish(chains &out, Change change) const {
        bool has_nan = false;
        for (int64_t left = 0; left < width_of(h, out.operand); left += SIDE) {
            if (out.are_at_home) load_patch(out.sum, out.home, out.operand, left);
            for_patch([&](int r, int c) { has_nan |= isnan(out.sum[r].item[c]); });
            change(out.sum, left);
            for_patch(
                [&](int r, int c) { out.sum[r].item[c] = attention_output(out.sum[r].item[c], false); });
            if (h.spec.mixed_precision)
                for_rows([&](int r) { out.sum[r] = tile<real>::rounded(out.sum[r]); });
            store_patch(out.sum, shared.head.at[out.operand], out.operand, left);
        }
        return has_nan;
    }
};

#endif
