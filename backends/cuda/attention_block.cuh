/* The steps from which the general attention kernels are made. Each gives exactly the contract's bits. */
#ifndef TAPELINE_CUDA_ATTENTION_BLOCK_CUH
#define TAPELINE_CUDA_ATTENTION_BLOCK_CUH

#include "backends/cuda/attention.cuh"

#include <cuda_pipeline_primitives.h>

#define FOR_BOTH_TYPES(name)                                                                  \
    template <typename real, typename... Others> DEVICE real name(real x, Others... others) { \
        if constexpr (dtype_for<real> == TPN_F32)                                             \
            return name##_f32(x, others...);                                                  \
        else                                                                                  \
            return name##_f64(x, others...);                                                  \
    }
FOR_BOTH_TYPES(attention_factor)
FOR_BOTH_TYPES(attention_output)
FOR_BOTH_TYPES(attention_bias)
FOR_BOTH_TYPES(attention_masked)
FOR_BOTH_TYPES(attention_exp)
FOR_BOTH_TYPES(attention_inverse)
FOR_BOTH_TYPES(attention_divisor)
FOR_BOTH_TYPES(attention_pivot)
FOR_BOTH_TYPES(attention_kept_weight)
FOR_BOTH_TYPES(attention_pull)
FOR_BOTH_TYPES(attention_mean_term)
FOR_BOTH_TYPES(attention_slope)
FOR_BOTH_TYPES(chain_mul)

template <typename real> DEVICE real strong_fma(real a, real b, real sum) {
    return a == 0 || b == 0 ? sum : fma(a, b, sum);
}

/* Any run, of which `count` elements exist. The others read as 0. */
template <typename real>
static __device__ __noinline__ run<real> gather_run(const void *data, tpn_dtype dtype, int64_t at,
                                                    int64_t stride, int64_t count) {
    run<real> x = {};
    for (int i = 0; i < x.LENGTH; i++, at += stride)
        if (i < count)
            x.item[i] = dtype == dtype_for<real> ? static_cast<const real *>(data)[at]
                                                 : load_element<real>(data, dtype, at);
    return x;
}

template <typename real>
static __device__ __noinline__ void scatter_run(void *data, tpn_dtype dtype, int64_t at, int64_t count,
                                                run<real> x) {
    for (int i = 0; i < x.LENGTH; i++)
        if (i < count) store_element(data, dtype, at + i, x.item[i]);
}

/* What the weights and slopes of one query need. */
template <typename real> struct alignas(16) query_terms { real max, inverse, pivot, mean; };

enum { SMALL_ROWS = 2, LARGE_ROWS = 8 }; /* of a patch */

/* A block owns OWN rows, which are keys if BY_KEYS, and meets the others SIDE at a time. ATTENTION_LANES
 * threads of one warp share ROWS of the own rows, and each holds a patch of ROWS x COLUMNS numbers in
 * registers. */
template <typename Real, int ROWS_, bool BY_KEYS> struct attention_block {
    using real = Real;
    static constexpr int ROWS = ROWS_, COLUMNS = run<real>::LENGTH;
    static constexpr int SIDE = ATTENTION_LANES * COLUMNS, OWN = THREADS / ATTENTION_LANES * ROWS;
    static constexpr int QUERIES = BY_KEYS ? SIDE : OWN, KEYS = BY_KEYS ? OWN : SIDE;
    static_assert(OWN <= SIDE && ROWS * COLUMNS <= 32, "a tile holds the winners, and a word a patch's bits");
    static constexpr bool CAN_REDO = dtype_for<real> == TPN_F32 && ROWS == SMALL_ROWS;
    using window = score_window<QUERIES, KEYS>;
    using patch = run<real>[ROWS];
    using line = run<real>[ATTENTION_LANES + 1]; /* the spare run spreads the lines over the banks */

    struct shared_memory {
        attention_head head;
        query_terms<real> terms[QUERIES];
        int64_t winner[QUERIES];
        line factors[OWN]; /* a warp uses only its own rows */
        line query[QUERIES], key[KEYS], value[KEYS];
        line g[QUERIES]; /* last, as only a gradient has room for it */
    };

    /* Up to SIDE columns of some rows of an operand, as factors, and padded with zeros. */
    struct tile {
        line *lines;
        int operand, height;
        int64_t held = -1; /* the number of its first element */
        int columns = 0;   /* of the thread's runs, before the padding */
        bool on_its_way = false, is_finite = false;
    };

    const attention_job &job;
    const attention_head &h; /* for its sizes; shared.head has the matrices */
    shared_memory &shared;
    tile query, key, value, g;
    real boost;
    bool is_redoing;
    int64_t top = 0; /* the first own row */

    /* Threads that differ in the lowest bit share their rows, and those that differ in the next their
     * columns. Shared memory serves 16-byte reads at twice the rate where such neighbours read the same. */
    int thread = (int)threadIdx.x, lane = thread % WARP / 4 * 2 + thread % 2;
    int warp_top = thread / WARP * 2 * ROWS;
    __device__ int row(int r) const { return warp_top + thread / 2 % 2 + 2 * r; }
    __device__ int column(int c) const { return lane + ATTENTION_LANES * c; }
    __device__ int query_at(int r, int c) const { return BY_KEYS ? column(c) : row(r); }
    __device__ int key_at(int r, int c) const { return BY_KEYS ? row(r) : column(c); }

    __device__ attention_block(const attention_job &j, shared_memory &s)
        : job(j), h(job.problem.first),
          shared(s), query{s.query, ATTENTION_QUERY, QUERIES}, key{s.key, ATTENTION_KEY, KEYS},
          value{s.value, ATTENTION_VALUE, KEYS}, g{s.g, ATTENTION_G, QUERIES}, boost((real)job.boost),
          is_redoing(CAN_REDO && job.marks) {}

    template <typename Visit> DEVICE void for_patch(Visit visit) {
#pragma unroll
        for (int n = 0; n < ROWS * COLUMNS; n++)
            visit(n / COLUMNS, n % COLUMNS);
    }

    /* The x of the thread whose lane differs in this bit. */
    template <typename T> DEVICE T from_lane(T x, int bit) {
        return __shfl_xor_sync(WHOLE_WARP, x, bit == 1 ? 1 : 2 * bit);
    }

    DEVICE real lane_total(real x) {
        for (int bit = ATTENTION_LANES / 2; bit > 0; bit /= 2)
            x += from_lane(x, bit);
        return x;
    }

    /* ---- Tiles ---- */

    /* A thread copies one run in every LINES lines of a tile. */
    static constexpr int LINES = THREADS / ATTENTION_LANES;
    __device__ run<real> &own_run(const tile &t, int n) const {
        return t.lines[thread / ATTENTION_LANES + n][thread % ATTENTION_LANES];
    }

    /* Starts to fill a tile from column `left` on. Line n, up to `count`, gets row row_at(n). */
    template <typename Rows> __device__ void fill(tile &t, int64_t left, int count, Rows row_at) {
        const head_matrix &m = h.at[t.operand];
        const void *data = shared.head.at[t.operand].data;
        int64_t c = left + thread % ATTENTION_LANES * COLUMNS;
        int first = thread / ATTENTION_LANES;
        t.columns = (int)least_i64(width_of(h, t.operand) - c, COLUMNS);
        count = t.columns > 0 ? count - first : 0;
        __syncthreads();
        if (job.has_whole_runs[t.operand] && m.dtype == dtype_for<real>) {
#pragma unroll
            for (int n = 0; n < t.height; n += LINES)
                if (n < count)
                    __pipeline_memcpy_async(
                        &own_run(t, n), static_cast<const real *>(data) + c + row_at(first + n) * m.row, 16);
                else
                    own_run(t, n) = {};
        } else {
#pragma unroll 1
            for (int n = 0; n < t.height; n += LINES) {
                int64_t at = n < count ? row_at(first + n) * m.row + c * m.column : 0;
                if (n < count && job.has_whole_runs[t.operand])
                    __pipeline_memcpy_async(&own_run(t, n), static_cast<const uint16_t *>(data) + at, 8);
                else
                    own_run(t, n) = gather_run<real>(data, m.dtype, at, m.column, n < count ? t.columns : 0);
            }
        }
        __pipeline_commit();
        t.held = -1;
        t.on_its_way = true;
    }

    __device__ void request(tile &t, int64_t first, int64_t left = 0) {
        int64_t wanted = first * width_of(h, t.operand) + left;
        if (t.held != wanted)
            fill(t, left, (int)least_i64(rows_of(h, t.operand) - first, t.height),
                 [first](int n) { return first + n; });
        t.held = wanted;
    }

    /* Each thread turns the runs that it copied into factors. */
    __device__ void await(tile &t) {
        if (!t.on_its_way) return;
        real zero = 0;
        __pipeline_wait_prior(0);
        if constexpr (dtype_for<real> == TPN_F32) {
            tpn_dtype dtype = h.at[t.operand].dtype;
            int raw_lines = dtype != TPN_F32 && job.has_whole_runs[t.operand] ? t.height : 0;
#pragma unroll 1
            for (int n = 0; n < raw_lines; n += LINES)
                own_run(t, n) = widened(own_run(t, n), dtype);
        }
#pragma unroll
        for (int n = 0; n < t.height; n += LINES) {
            run<real> x = own_run(t, n);
            for (int i = 0; i < COLUMNS; i++)
                if (t.operand == ATTENTION_QUERY) x.item[i] *= i < t.columns ? (real)h.spec.scale : 0;
            if (t.operand == ATTENTION_QUERY) own_run(t, n) = x;
            zero = poisoned(zero, x);
        }
        if (h.spec.mixed_precision)
#pragma unroll 1
            for (int n = 0; n < t.height; n += LINES)
                zero = poisoned(zero, own_run(t, n) = rounded(own_run(t, n)));
        t.is_finite = __syncthreads_and(zero == 0);
        t.on_its_way = false;
    }

    /* NaN if x is not all finite, and otherwise `zero`. */
    DEVICE real poisoned(real zero, run<real> x) {
        for (real item : x.item)
            zero = fma(item, (real)0, zero);
        return zero;
    }

    DEVICE run<real> rounded(run<real> x) {
        for (real &item : x.item)
            item = attention_factor(item, true);
        return x;
    }

    /* ---- Products. Where all factors are finite, a strong chain is a plain one. ---- */

    /* Adds the terms in the runs [from, to) of the own rows of a, times b or its transpose. */
    template <bool TRANSPOSED, bool STRONG>
    __device__ void add_terms(patch &sum, const line *a, const line *b, int from, int to) const {
#pragma unroll(STRONG ? 1 : 2)
        for (int n = from; n < to; n++) {
            run<real> left[ROWS], right[COLUMNS];
            for (int c = 0; c < COLUMNS; c++)
                right[c] = TRANSPOSED ? b[column(c)][n] : b[n * COLUMNS + c][lane];
            for (int r = 0; r < ROWS; r++)
                left[r] = a[row(r)][n];
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                for_patch([&](int r, int c) {
                    real x = left[r].item[i], y = TRANSPOSED ? right[c].item[i] : right[i].item[c];
                    sum[r].item[c] = STRONG ? strong_fma(x, y, sum[r].item[c]) : fma(x, y, sum[r].item[c]);
                });
        }
    }

    /* The chains along the rows of two operands, of which the first has a row for each query. */
    template <bool STRONG> __device__ void find_dots(patch &dot, const window &w, tile &a, tile &b) {
        const line *own = (BY_KEYS ? b : a).lines, *other = (BY_KEYS ? a : b).lines;
        for_patch([&](int r, int c) { dot[r].item[c] = 0; });
        for (int64_t left = 0, width = width_of(h, a.operand); left < width; left += SIDE) {
            request(a, w.first_query, left);
            request(b, w.first_key, left);
            await(a);
            await(b);
            int runs = ((int)least_i64(width - left, SIDE) + COLUMNS - 1) / COLUMNS;
            if (STRONG && !(a.is_finite && b.is_finite))
                add_terms<true, true>(dot, own, other, 0, runs);
            else
                add_terms<true, false>(dot, own, other, 0, runs);
        }
    }

    /* ---- Scores ---- */

    __device__ real &own_factor(int r, int c) const {
        return shared.factors[row(r)][lane / COLUMNS + c * ATTENTION_LANES / COLUMNS].item[lane % COLUMNS];
    }

    __device__ void find_scores(patch &score, const window &w) {
        find_dots<false>(score, w, query, key);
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
        if (w.hides(QUERIES - 1, 0) || w.hides(0, KEYS - 1))
            for_patch([&](int r, int c) {
                if (w.hides(query_at(r, c), key_at(r, c))) score[r].item[c] = -(real)INFINITY;
            });
    }

    __device__ void find_exponentials(patch &e, const window &w) {
        find_scores(e, w);
        auto raise = [&](auto exponential) {
            for_patch([&](int r, int c) {
                e[r].item[c] = exponential(e[r].item[c], shared.terms[query_at(r, c)].max);
            });
        };
        if (dtype_for<real> == TPN_F64 || job.reproducible)
            raise([](real score, real max) { return attention_exp(score, max); });
        else
            raise([](real score, real max) {
                return score == -(real)INFINITY ? 0 : exp(score == max ? 0 : score - max);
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
    __device__ void extend(chains &out, patch &factors, const window &w, tile &t) {
        real zero = 0;
        for_patch([&](int r, int c) { own_factor(r, c) = factors[r].item[c]; });
        for (const run<real> &x : factors)
            zero = poisoned(zero, x);
        __syncwarp();
        if (h.spec.mixed_precision) {
#pragma unroll 1
            for (int r = 0; r < ROWS; r++)
                zero = poisoned(zero, shared.factors[row(r)][lane] = rounded(shared.factors[row(r)][lane]));
            __syncwarp();
        }
        bool are_finite = __all_sync(WHOLE_WARP, zero == 0);
        int first = BY_KEYS ? max(warp_top - w.reach, 0) : 0; /* the warp sees only these */
        int end = BY_KEYS ? w.queries : min(warp_top + 2 * ROWS + w.reach, w.keys);
        int from = first / COLUMNS, to = (end + COLUMNS - 1) / COLUMNS;
        int64_t width = width_of(h, t.operand);
        for (int64_t left = 0; left < width; left += SIDE) {
            request(t, BY_KEYS ? w.first_query : w.first_key, left);
            if (out.are_at_home) load_patch(out.sum, out.home, out.operand, left);
            await(t);
            if (are_finite && t.is_finite)
                add_terms<false, false>(out.sum, shared.factors, t.lines, from, to);
            else
                add_terms<false, true>(out.sum, shared.factors, t.lines, from, to);
            if (width <= SIDE) break;
            store_patch(out.sum, out.home, out.operand, left);
            for_patch([&](int r, int c) { out.sum[r].item[c] = 0; });
        }
        out.are_at_home = width > SIDE;
        __syncwarp();
    }

    /* Stores what `change` makes of each patch of the finished chains. */
    template <typename Change> __device__ void finish(chains &out, Change change) const {
        for (int64_t left = 0; left < width_of(h, out.operand); left += SIDE) {
            if (out.are_at_home) load_patch(out.sum, out.home, out.operand, left);
            change(out.sum, left);
            for_patch([&](int r, int c) {
                out.sum[r].item[c] = attention_output(out.sum[r].item[c], h.spec.mixed_precision);
            });
            store_patch(out.sum, shared.head.at[out.operand], out.operand, left);
        }
    }

    /* Visits the windows in which the own rows have scores that the causal mask does not hide. */
    template <typename Visit> __device__ void for_windows(Visit visit) const {
        int64_t first = BY_KEYS ? first_query_seeing(h, top) : 0;
        int64_t end = BY_KEYS ? h.queries : attention_keys_seen(&h, least_i64(top + OWN, h.queries) - 1);
        for (int64_t other = first; other < end; other += SIDE)
            visit(BY_KEYS ? window(h, other, top) : window(h, top, other));
    }
};

#endif
