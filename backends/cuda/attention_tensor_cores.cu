/* Attention in mixed precision on tensor cores, with an online softmax. These kernels know no edge rules: a
 * block whose outputs are not all finite marks its head, and attention.cu redoes that.
 *
 * A warp owns 16 rows, and meets the others STEP at a time. Its fragments lie as tensor_cores.cuh says.
 * Rows are padded to WIDTH. A plain kernel is for operands of one dtype in whole runs, with no mask or
 * dropout. It has the same bits, in less code and fewer registers. Gain: 1.1x on nano's attention. */
#include "backends/cuda/attention.cuh"
#include "backends/cuda/tensor_cores.cuh"

enum { OWN = THREADS / WARP * 16, STEP = 32, NARROW = 64, WIDEST = 128 };
enum { NO_WINNER = -1 }; /* saved by these kernels, which need none; any other shows a head that was redone */

enum variant { GENERAL, PLAIN_F32, PLAIN_BF16 }; /* the gradients are float32 in each */

template <int COLUMNS> using fragments = float[COLUMNS / 8][4];

/* A row in bfloat16, by runs. The two spare ones spread the lines over the banks. */
template <int WIDTH> using line = uint2[WIDTH / 4 + 2];

/* A weight is exp(score - max) 2^shift, and the mean of its row's gradients is g . result. */
struct alignas(16) quick_terms {
    float max, shift, mean;
};

template <int WIDTH> struct shared_tiles {
    static constexpr int TILE = OWN * NARROW / WIDTH; /* the other rows that are here at a time */
    attention_head head;
    quick_terms terms[OWN]; /* of the queries that are here */
    alignas(16) line<WIDTH> other[2][TILE];
    line<WIDTH> own[2][OWN]; /* last, as only a gradient has room for the second */
};

DEVICE int lane_of() { return (int)threadIdx.x % WARP; }
DEVICE int warp_top() { return (int)threadIdx.x / WARP * 16; }

/* Where entry [n][i] of a thread's fragments lies among its warp's. */
DEVICE int row_of(int i) { return lane_of() / 4 + i / 2 * 8; }
DEVICE int column_of(int n, int i) { return n * 8 + lane_of() % 4 * 2 + i % 2; }

template <int COLUMNS, typename Visit> DEVICE void for_entries(Visit visit) {
#pragma unroll
    for (int entry = 0; entry < COLUMNS / 2; entry++)
        visit(entry / 4, entry % 4);
}

/* exp(x) 2^shift */
DEVICE float quick_exp(float x, float shift = 0) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(fmaf(x, (float)LOG2_E, shift)));
    return x;
}

/* ---- Loading ---- */

DEVICE run<float> run_of(uint4 bits) {
    return {
        {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z), __uint_as_float(bits.w)}};
}

/* A thread's share of HEIGHT rows of an operand, padded with zeros. Nothing waits for the loads until they
 * are used, so several operands can be on their way at once. */
template <int WIDTH, variant PLAIN, int HEIGHT> struct fetched_rows {
    static constexpr int ACROSS = WIDTH / 4, DOWN = THREADS / ACROSS, RUNS = HEIGHT / DOWN;
    run<float> runs[RUNS];
    tpn_dtype dtype; /* in which they are held */

    DEVICE int row(int n) { return (int)threadIdx.x / ACROSS + n * DOWN; }

    template <typename Visit> DEVICE void for_runs(Visit visit) {
#pragma unroll
        for (int n = 0; n < RUNS; n++)
            visit(n);
    }

    __device__ void fetch(const attention_job &job, const attention_head &head, int operand, int64_t first) {
        const void *data = head.at[operand].data;
        const attention_head &h = job.problem.first;
        const head_matrix &m = h.at[operand];
        int width = (int)width_of(h, operand), c = (int)threadIdx.x % ACROSS * 4;
        int rows = c < width ? (int)least_i64(rows_of(h, operand) - first, HEIGHT) - row(0) : 0;
        int64_t at = (first + row(0)) * m.row, step = DOWN * m.row;
        dtype = PLAIN == PLAIN_F32 ? TPN_F32 : PLAIN ? TPN_BF16 : m.dtype;
        if (!PLAIN && !job.has_whole_runs[operand]) {
            for_runs([&](int n) { runs[n] = {}; });
#pragma unroll 1
            for (int n = 0; n < RUNS;
                 n++, at += step) { /* shifting in, since registers have no run-time index */
                unsigned x[4] = {};
                for (int i = 0; i < 4; i++) {
                    if (n * DOWN >= rows || c + i >= width) continue;
                    if (dtype == TPN_F32)
                        x[i] = static_cast<const unsigned *>(data)[at + (c + i) * m.column];
                    else
                        x[i / 2] |= (unsigned)static_cast<const uint16_t *>(data)[at + (c + i) * m.column]
                                    << i % 2 * 16;
                }
                for_runs([&](int i) {
                    runs[i] = i + 1 < RUNS ? runs[(i + 1) % RUNS] : run_of({x[0], x[1], x[2], x[3]});
                });
            }
        } else if (dtype == TPN_F32) {
            const float *p = static_cast<const float *>(data) + at + c;
            for_runs([&](int n) {
                runs[n] = run_of(n * DOWN < rows ? __ldcg(reinterpret_cast<const uint4 *>(p)) : uint4{});
                p += step;
            });
        } else {
            const uint16_t *p = static_cast<const uint16_t *>(data) + at + c;
            for_runs([&](int n) {
                uint2 x = n * DOWN < rows ? __ldcg(reinterpret_cast<const uint2 *>(p)) : uint2{};
                runs[n] = run_of({x.x, x.y, 0, 0});
                p += step;
            });
        }
    }

    __device__ void widen() {
        if (dtype != TPN_F32) for_runs([&](int n) { runs[n] = widened(runs[n], dtype); });
    }

    __device__ uint2 packed(int n, float scale = 1) const {
        const float *x = runs[n].item;
        return {pack_bf16(x[0] * scale, x[1] * scale), pack_bf16(x[2] * scale, x[3] * scale)};
    }

    template <bool SCALES> __device__ void put(line<WIDTH> *lines, float scale = 1) {
        constexpr bool IS_READY = PLAIN == PLAIN_BF16 && !SCALES;
        if (!IS_READY) widen();
        for_runs([&](int n) {
            lines[row(n)][threadIdx.x % ACROSS] =
                IS_READY ? uint2{bits_f32(runs[n].item[0]), bits_f32(runs[n].item[1])}
                         : packed(n, SCALES ? scale : 1);
        });
    }
};

/* Keys with their values, or queries with their g and their terms. */
template <int WIDTH, variant PLAIN, int HEIGHT, bool ARE_KEYS> struct fetched_pair {
    fetched_rows<WIDTH, PLAIN, HEIGHT> rows[2];
    quick_terms terms;

    __device__ void fetch(const attention_job &job, const attention_head &h, int64_t head, int64_t first) {
        rows[0].fetch(job, h, ARE_KEYS ? ATTENTION_KEY : ATTENTION_QUERY, first);
        rows[1].fetch(job, h, ARE_KEYS ? ATTENTION_VALUE : ATTENTION_G, first);
        int64_t i = first + threadIdx.x, queries = job.problem.first.queries;
        terms = {0, -INFINITY, 0};
        if (!ARE_KEYS && threadIdx.x < HEIGHT && i < queries)
            terms = static_cast<quick_terms *>(job.scratch)[head * queries + i];
    }

    __device__ void put(const attention_job &job, line<WIDTH> (&lines)[2][HEIGHT],
                        quick_terms *shared_terms) {
        rows[0].template put<!ARE_KEYS>(lines[0], (float)job.problem.first.spec.scale);
        rows[1].template put<false>(lines[1]);
        if (!ARE_KEYS && threadIdx.x < HEIGHT) shared_terms[threadIdx.x] = terms;
    }
};

/* ---- A warp's steps ---- */

/* The warp's own rows, times the transpose of STEP others. */
template <int WIDTH>
DEVICE void find_dots(fragments<STEP> &dot, const line<WIDTH> *own, const line<WIDTH> *other) {
    int lane = lane_of();
    for_entries<STEP>([&](int n, int i) { dot[n][i] = 0; });
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) {
        unsigned a[4], b[4];
        load_matrices<false>(a, &own[warp_top() + lane % 16][4 * k + lane / 16 * 2]);
#pragma unroll
        for (int n = 0; n < STEP / 16; n++) {
            load_matrices<false>(b, &other[16 * n + lane / 16 * 8 + lane % 8][4 * k + lane / 8 % 2 * 2]);
            multiply_add_bf16(dot[2 * n], a, b[0], b[1]);
            multiply_add_bf16(dot[2 * n + 1], a, b[2], b[3]);
        }
    }
}

/* Adds factors, which lie as dots do, times STEP other rows. */
template <int WIDTH>
DEVICE void add_terms(fragments<WIDTH> &sum, const fragments<STEP> &factors, const line<WIDTH> *other) {
    int lane = lane_of();
#pragma unroll
    for (int k = 0; k < STEP / 16; k++) {
        unsigned a[4], b[4];
        for (int i = 0; i < 4; i++)
            a[i] = pack_bf16(factors[2 * k + i / 2][i % 2 * 2], factors[2 * k + i / 2][i % 2 * 2 + 1]);
#pragma unroll
        for (int n = 0; n < WIDTH / 16; n++) {
            load_matrices<true>(b, &other[16 * k + lane % 16][4 * n + lane / 16 * 2]);
            multiply_add_bf16(sum[2 * n], a, b[0], b[1]);
            multiply_add_bf16(sum[2 * n + 1], a, b[2], b[3]);
        }
    }
}

/* A warp's scores in one step, within the block's window. */
template <int TILE, variant PLAIN, bool BY_KEYS> struct step_scores {
    const score_window<BY_KEYS ? TILE : OWN, BY_KEYS ? OWN : TILE> &w;
    int at; /* the first of the other rows */

    __device__ int query_at(int n, int i) const {
        return BY_KEYS ? at + column_of(n, i) : warp_top() + row_of(i);
    }
    __device__ int key_at(int n, int i) const {
        return BY_KEYS ? warp_top() + row_of(i) : at + column_of(n, i);
    }

    __device__ bool are_hidden() const {
        int i = BY_KEYS ? at : warp_top();
        return i >= w.queries ||
               w.hides(min(i + (BY_KEYS ? STEP : 16), w.queries) - 1, BY_KEYS ? warp_top() : at);
    }

    /* Sets the hidden scores to -inf. Past the last query, the terms give weights of 0. */
    __device__ void hide(fragments<STEP> &score, const attention_job &job, const attention_head &h) const {
        if (BY_KEYS ? warp_top() + 15 - at > w.reach : w.hides(warp_top(), at + STEP - 1))
            for_entries<STEP>([&](int n, int i) {
                int row = warp_top() + row_of(i), column = column_of(n, i) - column_of(0, 0);
                int edge = (BY_KEYS ? row - w.reach : min(row + w.reach, w.keys - 1)) - at - column_of(0, 0);
                if (BY_KEYS ? column < edge : column > edge) score[n][i] = -INFINITY;
            });
        const head_matrix &mask = job.problem.first.at[ATTENTION_MASK];
        if (PLAIN || !mask.data) return;
        const uint8_t *seen = static_cast<uint8_t *>(h.at[ATTENTION_MASK].data);
        unsigned bits =
            bits_where([&](int i, int j) { return !w.hides(i, j) && seen[w.in_mask(mask, i, j)]; });
        for_entries<STEP>(
            [&](int n, int i) { score[n][i] = bits >> (4 * n + i) & 1 ? score[n][i] : -INFINITY; });
    }

    __device__ unsigned find_kept(const attention_head &h) const {
        return bits_where([&](int i, int j) { return w.keeps(h, i, j); });
    }

    /* A bit for each entry, from a loop that keeps the code short. */
    template <typename Test> __device__ unsigned bits_where(Test test) const {
        unsigned bits = 0;
#pragma unroll 1
        for (int n = 0; n < STEP / 8; n++)
            for (int i = 0; i < 4; i++)
                bits |= (unsigned)test(query_at(n, i), key_at(n, i)) << (4 * n + i);
        return bits;
    }
};

DEVICE void drop(fragments<STEP> &x, unsigned kept, float boost) {
    for_entries<STEP>([&](int n, int i) { x[n][i] = kept >> (4 * n + i) & 1 ? x[n][i] * boost : 0; });
}

/* Stores the warp's rows of an output, each of a thread's two times its scale. Returns whether any of the
 * thread's elements is not finite. */
template <int WIDTH, variant PLAIN, int OPERAND>
DEVICE bool store_rows(const attention_job &job, const attention_head &head, int64_t top,
                       const fragments<WIDTH> &sum, const float (&scale)[2]) {
    const attention_head &h = job.problem.first;
    const head_matrix &m = h.at[OPERAND];
    void *data = head.at[OPERAND].data;
    int columns = (int)width_of(h, OPERAND) - column_of(0, 0);
    bool is_wide = OPERAND != ATTENTION_RESULT || (PLAIN ? PLAIN == PLAIN_F32 : m.dtype == TPN_F32);
    bool in_pairs = PLAIN || (is_wide && job.has_whole_runs[OPERAND]);
    float zero = 0;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        int64_t row = top + warp_top() + row_of(2 * r), at = row * m.row + column_of(0, 0);
        if (row >= rows_of(h, OPERAND)) continue;
        float x[WIDTH / 8][2], *wide = static_cast<float *>(data) + at;
        uint16_t *narrow = static_cast<uint16_t *>(data) + at;
        for_entries<WIDTH / 2>([&](int n, int i) {
            float &y = x[2 * n + i / 2][i % 2];
            y = __uint_as_float(pack_bf16(0, fmaf(sum[2 * n + i / 2][2 * r + i % 2], scale[r], 0)));
            zero = fmaf(y, 0, zero);
        });
        if (in_pairs) {
#pragma unroll
            for (int n = 0; n < WIDTH / 8; n++)
                if (8 * n < columns && is_wide)
                    __stwb(reinterpret_cast<float2 *>(wide + 8 * n), {x[n][0], x[n][1]});
                else if (8 * n < columns)
                    __stwb(reinterpret_cast<unsigned *>(narrow + 8 * n), pack_bf16(x[n][0], x[n][1]));
            continue;
        }
#pragma unroll
        for (int n = 0; n < WIDTH / 4; n++) {
            int c = n / 2 * 8 + n % 2;
            float y = x[n / 2][n % 2];
            if (c >= columns) continue;
            if (is_wide)
                wide[c] = y;
            else
                narrow[c] = narrow_to_16_bits(m.dtype, y);
        }
    }
    return zero != 0;
}

/* ---- A block's work. Each function returns whether the thread wants the head redone. ---- */

template <int WIDTH, variant PLAIN>
DEVICE bool find_result(const attention_job &job, shared_tiles<WIDTH> &shared, int64_t top) {
    constexpr int TILE = shared_tiles<WIDTH>::TILE;
    const attention_head &h = shared.head, &sizes = job.problem.first;
    fetched_rows<WIDTH, PLAIN, OWN> query;
    fetched_pair<WIDTH, PLAIN, TILE, true> next;
    query.fetch(job, h, ATTENTION_QUERY, top);
    next.fetch(job, h, 0, 0);
    query.template put<true>(shared.own[0], (float)sizes.spec.scale);

    fragments<WIDTH> sum = {};
    float max[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};
    int64_t end = attention_keys_seen(&sizes, least_i64(top + OWN, sizes.queries) - 1);
    for (int64_t first = 0; first < end; first += TILE) {
        __syncthreads();
        next.put(job, shared.other, nullptr);
        __syncthreads();
        if (first + TILE < end) next.fetch(job, h, 0, first + TILE);
        score_window<OWN, TILE> window(sizes, top, first);
#pragma unroll 1
        for (int at = 0; at < TILE; at += STEP) {
            step_scores<TILE, PLAIN, false> w = {window, at};
            if (w.are_hidden()) continue;
            fragments<STEP> e;
            find_dots<WIDTH>(e, shared.own[0], shared.other[0] + at);
            w.hide(e, job, h);
            float before[2] = {max[0], max[1]}, shrink[2];
            for_entries<STEP>([&](int n, int i) { max[i / 2] = fmaxf(max[i / 2], e[n][i]); });
            for (int r = 0; r < 2; r++) {
                for (int bit = 1; bit < 4; bit *= 2)
                    max[r] = fmaxf(max[r], __shfl_xor_sync(WHOLE_WARP, max[r], bit));
                shrink[r] = quick_exp(before[r] - max[r]);
                total[r] *= shrink[r];
            }
            for_entries<WIDTH>([&](int n, int i) { sum[n][i] *= shrink[i / 2]; });
            for_entries<STEP>(
                [&](int n, int i) { total[i / 2] += e[n][i] = quick_exp(e[n][i] - max[i / 2]); });
            if (!PLAIN && sizes.at[ATTENTION_DRAWS].data) drop(e, w.find_kept(h), 1);
            add_terms<WIDTH>(sum, e, shared.other[1] + at);
        }
    }

    float scale[2];
    for (int r = 0; r < 2; r++) {
        for (int bit = 1; bit < 4; bit *= 2)
            total[r] += __shfl_xor_sync(WHOLE_WARP, total[r], bit);
        scale[r] = total[r] == 0 ? 0 : (float)job.boost / total[r];
        int64_t i = top + warp_top() + row_of(2 * r);
        if (i >= sizes.queries || lane_of() % 4 != 0) continue;
        double *saved = saved_of_row(&h, i);
        saved[SAVED_MAX] = total[r] == 0 ? -INFINITY : max[r];
        saved[SAVED_TOTAL] = total[r];
        saved[SAVED_WINNER] = NO_WINNER;
    }
    return store_rows<WIDTH, PLAIN, ATTENTION_RESULT>(job, h, top, sum, scale);
}

/* The gradient of the own queries, or those of the own keys and values. */
template <int WIDTH, variant PLAIN, bool BY_KEYS>
DEVICE bool find_gradients(const attention_job &job, shared_tiles<WIDTH> &shared, int64_t head, int64_t top) {
    constexpr int TILE = shared_tiles<WIDTH>::TILE;
    constexpr bool FETCHES_AHEAD = !BY_KEYS; /* if there are registers for that */
    const attention_head &h = shared.head, &sizes = job.problem.first;
    int64_t begin = BY_KEYS ? first_query_seeing(sizes, top) : 0;
    int64_t end =
        BY_KEYS ? sizes.queries : attention_keys_seen(&sizes, least_i64(top + OWN, sizes.queries) - 1);
    fetched_pair<WIDTH, PLAIN, OWN, BY_KEYS> own;
    fetched_pair<WIDTH, PLAIN, TILE, !BY_KEYS> next;
    own.fetch(job, h, head, top);
    next.fetch(job, h, head, least_i64(begin, end));
    own.put(job, shared.own, shared.terms);

    fragments<WIDTH> sum = {}, value_sum = {};
    for (int64_t first = begin; first < end; first += TILE) {
        __syncthreads();
        next.put(job, shared.other, shared.terms);
        __syncthreads();
        if (FETCHES_AHEAD && first + TILE < end) next.fetch(job, h, head, first + TILE);
        score_window<BY_KEYS ? TILE : OWN, BY_KEYS ? OWN : TILE> window(sizes, BY_KEYS ? first : top,
                                                                        BY_KEYS ? top : first);
#pragma unroll 1
        for (int at = 0; at < TILE; at += STEP) {
            step_scores<TILE, PLAIN, BY_KEYS> w = {window, at};
            if (w.are_hidden()) continue;
            fragments<STEP> weight, slope;
            find_dots<WIDTH>(weight, shared.own[0], shared.other[0] + at);
            w.hide(weight, job, h);
            find_dots<WIDTH>(slope, shared.own[1], shared.other[1] + at);
            auto find_slopes = [&] {
                for_entries<STEP>([&](int n, int i) {
                    quick_terms t = shared.terms[w.query_at(n, i)];
                    weight[n][i] = quick_exp(weight[n][i] - t.max, t.shift);
                    slope[n][i] = weight[n][i] * (slope[n][i] - t.mean);
                });
            };
            if (!PLAIN && sizes.at[ATTENTION_DRAWS].data) {
                unsigned kept = w.find_kept(h);
                drop(slope, kept, (float)job.boost);
                find_slopes();
                drop(weight, kept, (float)job.boost);
            } else {
                find_slopes();
            }
            add_terms<WIDTH>(sum, slope, shared.other[0] + at);
            if (BY_KEYS) add_terms<WIDTH>(value_sum, weight, shared.other[1] + at);
        }
        if (first + TILE >= end) break;
        if (!FETCHES_AHEAD) next.fetch(job, h, head, first + TILE);
    }

    float scale = BY_KEYS ? 1 : (float)sizes.spec.scale;
    bool redo = BY_KEYS && store_rows<WIDTH, PLAIN, ATTENTION_VALUE_GRADIENT>(job, h, top, value_sum, {1, 1});
    constexpr int OUT = BY_KEYS ? ATTENTION_KEY_GRADIENT : ATTENTION_QUERY_GRADIENT;
    redo |= store_rows<WIDTH, PLAIN, OUT>(job, h, top, sum, {scale, scale});
    return redo;
}

/* Leaves each query's terms in the scratch. The scores of a head that was redone have other bits than here,
 * so its means are NaN, which has its gradient redone too. */
template <int WIDTH, variant PLAIN>
static __global__ void terms_kernel(const __grid_constant__ attention_job job) {
    constexpr int TILE = shared_tiles<WIDTH>::TILE;
    __shared__ attention_head h;
    __shared__ float means[TILE];
    /* It goes backward, which leaves the first heads in the cache. */
    unsigned block = gridDim.x - 1 - blockIdx.x;
    int64_t head = block / (unsigned)job.blocks_per_head, top = (block - head * job.blocks_per_head) * TILE;
    share_head(h, job.problem, head);
    if (is_halted(job.guard)) return;
    fetched_rows<WIDTH, PLAIN, TILE> g, result;
    g.fetch(job, h, ATTENTION_G, top);
    result.fetch(job, h, ATTENTION_RESULT, top);
    int64_t i = top + threadIdx.x % TILE;
    const double *saved = saved_of_row(&h, least_i64(i, h.queries - 1));
    float max = (float)saved[SAVED_MAX], total = (float)saved[SAVED_TOTAL];
    bool was_redone = saved[SAVED_WINNER] != NO_WINNER;
    g.widen();
    result.widen();
    g.for_runs([&](int n) {
        float dot = 0;
        for (int c = 0; c < 4; c++)
            dot = fmaf(__uint_as_float(pack_bf16(0, g.runs[n].item[c])), result.runs[n].item[c], dot);
        for (int bit = 1; bit < g.ACROSS; bit *= 2)
            dot += __shfl_xor_sync(WHOLE_WARP, dot, bit);
        if (threadIdx.x % g.ACROSS == 0) means[g.row(n)] = dot;
    });
    __syncthreads();
    if (threadIdx.x < TILE && i < h.queries)
        static_cast<quick_terms *>(job.scratch)[head * h.queries + i] = {
            total > 0 ? max : 0, total > 0 ? -__log2f(total) : 0, was_redone ? NAN : means[threadIdx.x]};
}

/* All three gradients share a launch, so that the operands come from the card's memory only once. */
template <int WIDTH, variant PLAIN, bool GRADIENT>
static __global__ void __launch_bounds__(THREADS, WIDTH == WIDEST ? 1 : 3)
    tensor_core_kernel(const __grid_constant__ attention_job job) {
    extern __shared__ uint4 memory[];
    auto &shared = *reinterpret_cast<shared_tiles<WIDTH> *>(memory);
    block_place place(job);
    share_head(shared.head, job.problem, place.head);
    if (is_halted(job.guard)) return;
    int64_t top = (job.blocks_per_head - 1 - place.rank) * OWN;
    bool redo;
    if constexpr (!GRADIENT)
        redo = find_result<WIDTH, PLAIN>(job, shared, top);
    else if (place.rank * OWN < job.problem.first.keys)
        redo = find_gradients<WIDTH, PLAIN, true>(job, shared, place.head, place.rank * OWN);
    else
        redo = find_gradients<WIDTH, PLAIN, false>(job, shared, place.head, top);
    redo = __syncthreads_or(redo);
    if (threadIdx.x == 0) job.marks[place.head * job.marks_per_head + place.rank] = redo;
}

/* ---- Launching ---- */

int64_t tpn_cuda_attention_marks(const device *d, const attention_head *h) {
    const cuda_device *gpu = reinterpret_cast<const cuda_device *>(d);
    const head_matrix &mask = h->at[ATTENTION_MASK];
    if (!h->spec.mixed_precision || d->reproducible || !gpu->has_tensor_cores ||
        greatest_i64(h->width, h->value_width) > WIDEST || (mask.data && mask.dtype != TPN_BOOL))
        return 0;
    return divide_up(h->queries, OWN) + (is_gradient(*h) ? divide_up(h->keys, OWN) : 0);
}

template <int WIDTH, variant PLAIN> static void launch_padded(device *d, attention_job job) {
    static_assert(sizeof(shared_tiles<WIDTH>) <= 99 << 10, "what every card with tensor cores has");
    bool gradient = is_gradient(job.problem.first);
    job.blocks_per_head = divide_up(job.problem.first.queries, shared_tiles<WIDTH>::TILE);
    if (gradient)
        launch(d, terms_kernel<WIDTH, PLAIN>, job.problem.heads * job.blocks_per_head, THREADS, job);
    job.blocks_per_head = job.marks_per_head;
    job.group = 32;
    launch(d, gradient ? tensor_core_kernel<WIDTH, PLAIN, true> : tensor_core_kernel<WIDTH, PLAIN, false>,
           job.problem.heads * job.blocks_per_head, THREADS, job,
           sizeof(shared_tiles<WIDTH>) - (gradient ? 0 : sizeof(line<WIDTH>[OWN])));
}

template <int WIDTH> static void launch_variant(device *d, const attention_job &job) {
    const attention_head &h = job.problem.first;
    tpn_dtype dtype = h.at[ATTENTION_QUERY].dtype;
    bool plain = !h.at[ATTENTION_MASK].data && !h.at[ATTENTION_DRAWS].data && dtype != TPN_F16;
    for (int operand = 0; operand < ATTENTION_OPERANDS; operand++)
        if (h.at[operand].data && operand != ATTENTION_SAVED)
            plain &= (operand >= ATTENTION_QUERY_GRADIENT || h.at[operand].dtype == dtype) &&
                     job.has_whole_runs[operand];
    (!plain             ? launch_padded<WIDTH, GENERAL>
     : dtype == TPN_F32 ? launch_padded<WIDTH, PLAIN_F32>
                        : launch_padded<WIDTH, PLAIN_BF16>)(d, job);
}

void tpn_cuda_attend_on_tensor_cores(device *d, const attention_job &job) {
    const attention_head &h = job.problem.first;
    (greatest_i64(h.width, h.value_width) <= NARROW ? launch_variant<NARROW> : launch_variant<WIDEST>)(d,
                                                                                                       job);
}
