/* Attention and its gradient on the ordinary cores, for every command, with the CPU's bits. Where tensor
 * cores have gone first, these kernels redo only the heads that those marked.
 *
 * A pass is the work of one block. It returns whether the thread wants another attempt. */
#include "backends/cuda/attention_block.cuh"

/* ---- Forward ---- */

/* Visits the scores of each window, given a request for the first keys. The tile of values takes turns at
 * holding those. */
template <typename Block, typename Visit> DEVICE void for_scores(const Block &b, Visit visit) {
    b.for_windows([&](const auto &w) {
        bool is_odd = w.first_key & Block::SIDE;
        typename Block::patch score;
        auto keys = b.key, next = b.key;
        keys.lines = is_odd ? b.value.lines : b.key.lines;
        next.lines = is_odd ? b.key.lines : b.value.lines;
        b.await(keys);
        b.request(next, w.first_key + Block::SIDE);
        b.find_scores(score, w, keys);
        visit(score, w);
    });
}

/* Leaves the max and the winner of each own query in shared memory, and requests the first keys again. */
template <typename Block, typename real = typename Block::real> DEVICE void find_winners(const Block &b) {
    real max[Block::ROWS];
    unsigned turn[Block::ROWS] = {}; /* the winner's place among the lane's keys */
    b.for_rows([&](int r) { max[r] = -(real)INFINITY; });
    for_scores(b, [&](auto &score, const auto &w) {
        b.for_patch([&](int r, int c) {
            bool wins = !(score[r].item[c] <= max[r]) & (max[r] == max[r]);
            max[r] = wins ? score[r].item[c] : max[r];
            turn[r] = wins ? (unsigned)((uint64_t)w.first_key / ATTENTION_LANES) + c : turn[r];
        });
    });
    __syncthreads();
    b.request(b.key, 0);
    b.for_rows([&](int r) {
        real best = b.over_lanes(max[r], [](real x, real y) { return (y > x) | (y != y) ? y : x; });
        int64_t own = max[r] == best ? (int64_t)turn[r] * ATTENTION_LANES + b.lane : INT64_MAX;
        int64_t winner = b.over_lanes(own, [](int64_t x, int64_t y) { return least_i64(x, y); });
        if (b.lane != 0) return;
        b.shared.terms[b.row(r)].max = best;
        b.shared.winner[b.row(r)] = best == best ? winner : 0;
    });
}

/* Ends the lane sums of e, and leaves them in shared memory. */
template <typename Block, typename real>
DEVICE void share_totals(const Block &b, real (&lanes)[Block::ROWS]) {
    __syncwarp();
    b.for_rows([&](int r) {
        real total = b.lane_total(lanes[r]);
        if (b.lane == 0) b.shared.total[b.row(r)] = total;
    });
    __syncthreads();
}

/* The first two attempts divide last, and leave NaN where that is not finite. The third fills those in. */
struct result_pass {
    static constexpr bool BY_KEYS = false;
    static constexpr int ATTEMPTS = 3, BLOCKS = 3;

    template <typename Block, typename real = typename Block::real>
    DEVICE bool run(const Block &b, int64_t head) {
        const attention_head &h = b.h;
        bool fills_gaps = b.attempt == ATTEMPTS - 1, has_gaps = false;
        b.request(b.query, b.top);
        b.request(b.key, 0);
        b.await(b.query);
        find_winners(b);

        head_matrix home = {static_cast<real *>(b.job.scratch) + head * h.queries * h.value_width,
                            h.value_width, 1, dtype_for<real>};
        typename Block::chains result = {home, ATTENTION_RESULT};
        real total[Block::ROWS] = {};
        b.for_windows([&](const auto &w) {
            typename Block::patch e;
            b.await(b.key);
            b.request(b.value, w.first_key);
            b.find_scores(e, w, b.key);
            b.await(b.value);
            b.request(b.key, w.first_key + Block::SIDE);
            b.exponentiate(e);
            b.for_patch([&](int r, int c) { total[r] += e[r].item[c]; });
            if (fills_gaps || h.at[ATTENTION_DRAWS].data) {
                auto kept = b.find_kept(w);
                b.for_patch([&](int r, int c) {
                    real weight = e[r].item[c] * (fills_gaps ? b.shared.terms[b.row(r)].inverse : 1);
                    e[r].item[c] = attention_kept_weight(weight, kept(r, c), fills_gaps ? b.boost : (real)1);
                });
            }
            b.extend(result, e, w, b.value);
        });
        share_totals(b, total);
        if (b.thread < Block::OWN)
            b.shared.terms[b.thread].inverse = attention_inverse(b.shared.total[b.thread]);
        if (b.thread < Block::OWN && b.top + b.thread < h.queries) {
            double *saved = saved_of_row(&b.shared.head, b.top + b.thread);
            saved[SAVED_MAX] = b.shared.terms[b.thread].max;
            saved[SAVED_TOTAL] = b.shared.total[b.thread];
            saved[SAVED_WINNER] = (double)b.shared.winner[b.thread];
        }

        b.finish(result, [&](typename Block::patch &sum, int64_t left) {
            if (fills_gaps) {
                typename Block::patch y = {};
                b.load_patch(y, b.shared.head.at[ATTENTION_RESULT], ATTENTION_RESULT, left);
                return b.for_patch([&](int r, int c) {
                    if (!isnan(y[r].item[c])) sum[r].item[c] = y[r].item[c];
                });
            }
            b.for_rows([&](int r) {
                real divisor = attention_divisor(b.shared.total[b.row(r)], h.spec.dropout);
                for (real &y : sum[r].item) {
                    y /= divisor;
                    y += y - y;
                    has_gaps |= isnan(y);
                }
            });
        });
        return has_gaps;
    }
};

/* ---- Backward ---- */

template <typename Block, typename Window, typename Patch, typename Kept>
DEVICE void find_pulls(const Block &b, Patch &pull, const Window &w, Kept kept) {
    b.template find_dots<true>(pull, w, b.g, b.value);
    b.for_patch(
        [&](int r, int c) { pull[r].item[c] = attention_pull(pull[r].item[c], kept(r, c), b.boost); });
}

template <typename Block, typename Patch> DEVICE void turn_to_weights(const Block &b, Patch &score) {
    b.exponentiate(score);
    b.for_patch([&](int r, int c) { score[r].item[c] *= b.shared.terms[b.query_at(r, c)].inverse; });
}

template <typename Block, typename Patch>
DEVICE void turn_to_slopes(const Block &b, Patch &pull, const Patch &weight) {
    b.for_patch([&](int r, int c) {
        const auto &terms = b.shared.terms[b.query_at(r, c)];
        pull[r].item[c] = attention_slope(weight[r].item[c], pull[r].item[c], terms.pivot, terms.mean);
    });
}

/* Leaves each own query's max, total and winner in shared memory. Scores from tensor cores differ in their
 * last bits, so what those saved is found again. */
template <typename Block, typename real = typename Block::real> DEVICE void recall_saved(const Block &b) {
    if (!b.is_redoing && b.thread < Block::OWN) {
        const double *saved = saved_of_row(&b.shared.head, least_i64(b.top + b.thread, b.h.queries - 1));
        b.shared.terms[b.thread].max = (real)saved[SAVED_MAX];
        b.shared.total[b.thread] = (real)saved[SAVED_TOTAL];
        b.shared.winner[b.thread] = (int64_t)saved[SAVED_WINNER];
    }
    b.await(b.query);
    if (!b.is_redoing) return;
    real total[Block::ROWS] = {};
    b.request(b.key, 0);
    find_winners(b);
    for_scores(b, [&](auto &e, const auto &) {
        b.exponentiate(e);
        b.for_patch([&](int r, int c) { total[r] += e[r].item[c]; });
    });
    share_totals(b, total);
}

/* The factors' place gathers the winners' values, and a thread takes each query's chain. This loads g. */
template <typename Block, typename real = typename Block::real> DEVICE void find_pivots(const Block &b) {
    const tile<real> winners = {b.shared.factors, ATTENTION_VALUE, Block::OWN};
    real dot = 0;
    for (int64_t left = 0; left < b.h.value_width; left += Block::SIDE) {
        if (left > 0) __syncthreads();
        b.fill(b.g, b.top, left);
        winners.fill(b.job, b.shared.head, 0, Block::OWN, left, b.shared.winner);
        b.g.settle(b.job, left);
        winners.settle(b.job, left);
        __syncthreads();
        if (b.thread >= Block::OWN) continue;
#pragma unroll 4
        for (int n = 0; n < ATTENTION_LANES; n++) {
            run<real> g = b.shared.g[b.thread][n], value = winners.lines[b.thread][n];
            for (int i = 0; i < Block::COLUMNS; i++)
                dot = strong_fma(g.item[i], value.item[i], dot);
        }
    }
    if (b.thread >= Block::OWN) return;
    bool kept =
        !b.h.at[ATTENTION_DRAWS].data ||
        typename Block::window(b.h, b.top, b.shared.winner[b.thread]).keeps(b.shared.head, b.thread, 0);
    b.shared.terms[b.thread].pivot = attention_pivot(attention_pull(dot, kept, b.boost));
    b.shared.terms[b.thread].inverse = attention_inverse(b.shared.total[b.thread]);
}

/* One round finds the means, and a second the gradient. Each query's terms go to the scratch. */
struct query_gradient_pass {
    static constexpr bool BY_KEYS = false;
    static constexpr int ATTEMPTS = 2, BLOCKS = 2;

    template <typename Block, typename real = typename Block::real>
    DEVICE bool run(const Block &b, int64_t head) {
        b.request(b.query, b.top);
        recall_saved(b);
        b.request(b.value, 0);
        find_pivots(b);
        typename Block::chains gradient = {b.shared.head.at[ATTENTION_QUERY_GRADIENT],
                                           ATTENTION_QUERY_GRADIENT};
#pragma unroll 1
        for (int round = 0; round < 2; round++) {
            real mean[Block::ROWS] = {};
            b.for_windows([&](const auto &w) {
                typename Block::patch weight, pull;
                int64_t next = w.first_key + Block::SIDE;
                b.await(b.value);
                b.request(b.key, w.first_key);
                find_pulls(b, pull, w, b.find_kept(w));
                b.await(b.key);
                b.request(b.value, round == 0 && next >= b.end ? 0 : next);
                b.find_scores(weight, w, b.key);
                turn_to_weights(b, weight);
                if (round == 0)
                    return b.for_patch([&](int r, int c) {
                        real pivot = b.shared.terms[b.row(r)].pivot;
                        mean[r] += attention_mean_term(weight[r].item[c], pull[r].item[c], pivot);
                    });
                turn_to_slopes(b, pull, weight);
                b.extend(gradient, pull, w, b.key);
            });
            if (round == 1) break;
            __syncwarp();
            b.for_rows([&](int r) {
                real total = b.lane_total(mean[r]);
                if (b.lane == 0) b.shared.terms[b.row(r)].mean = total;
            });
            __syncthreads();
        }
        if (int64_t i = b.top + b.thread; b.thread < Block::OWN && i < b.h.queries)
            static_cast<query_terms<real> *>(b.job.scratch)[head * b.h.queries + i] =
                b.shared.terms[b.thread];
        return b.finish(gradient, [&](typename Block::patch &sum, int64_t) {
            b.for_patch(
                [&](int r, int c) { sum[r].item[c] = chain_mul((real)b.h.spec.scale, sum[r].item[c]); });
        });
    }
};

struct key_gradient_pass {
    static constexpr bool BY_KEYS = true;
    static constexpr int ATTEMPTS = 2, BLOCKS = 2;

    template <typename Block, typename real = typename Block::real>
    DEVICE bool run(const Block &b, int64_t head) {
        const query_terms<real> *terms = static_cast<query_terms<real> *>(b.job.scratch) + head * b.h.queries;
        typename Block::chains keys = {b.shared.head.at[ATTENTION_KEY_GRADIENT], ATTENTION_KEY_GRADIENT};
        typename Block::chains values = {b.shared.head.at[ATTENTION_VALUE_GRADIENT],
                                         ATTENTION_VALUE_GRADIENT};
        b.request(b.key, b.top);
        b.request(b.value, b.top);
        b.request(b.query, b.begin);
        b.await(b.key);
        b.await(b.value);
        b.for_windows([&](const auto &w) {
            typename Block::patch weight, pull;
            b.await(b.query);
            b.request(b.g, w.first_query);
            if (b.thread < Block::SIDE * sizeof *terms / sizeof(uint4))
                start_copy(reinterpret_cast<uint4 *>(b.shared.terms) + b.thread,
                           reinterpret_cast<const uint4 *>(terms + w.first_query) + b.thread,
                           b.thread < w.queries * sizeof *terms / sizeof(uint4));
            b.find_scores(weight, w, b.key);
            b.await(b.g);
            auto kept = b.find_kept(w);
            turn_to_weights(b, weight);
            find_pulls(b, pull, w, kept);
            turn_to_slopes(b, pull, weight);
            b.extend(keys, pull, w, b.query);
            __syncthreads();
            b.request(b.query, w.first_query + Block::SIDE);
            if (b.h.at[ATTENTION_DRAWS].data)
                b.for_patch([&](int r, int c) {
                    weight[r].item[c] = attention_kept_weight(weight[r].item[c], kept(r, c), b.boost);
                });
            b.extend(values, weight, w, b.g);
        });
        return b.finish(keys, [](auto &, int64_t) {}) | b.finish(values, [](auto &, int64_t) {});
    }
};

/* ---- Launching ---- */

DEVICE bool is_marked(const attention_job &job, int64_t head) {
    int marked = 0;
    for (int64_t i = threadIdx.x; i < job.marks_per_head; i += THREADS)
        marked |= job.marks[head * job.marks_per_head + i];
    return __syncthreads_or(marked);
}

template <typename Pass, typename Block>
static __global__ void __launch_bounds__(THREADS, Pass::BLOCKS)
    attention_kernel(const __grid_constant__ attention_job job) {
    extern __shared__ uint4 memory[];
    Block b = {job, *reinterpret_cast<typename Block::shared_memory *>(memory)};
    block_place place(job);
    if (b.is_redoing && (is_halted(job.guard) || !is_marked(job, place.head))) return;
    share_head(b.shared.head, job.problem, place.head);
    if (is_halted(job.guard)) return;
    int64_t blocks = divide_up(Pass::BY_KEYS ? b.h.keys : b.h.queries, Block::OWN), rank = place.rank;
    do {
        b.own_rows_from((Pass::BY_KEYS ? rank : blocks - 1 - rank) * Block::OWN);
        b.attempt = 0;
        while (__syncthreads_or(Pass::run(b, place.head)) && ++b.attempt < Pass::ATTEMPTS) {
        }
    } while (b.is_redoing && (rank += job.blocks_per_head) < blocks);
}

/* Large patches are for work that fills the card. A redo, which seldom has any, gets few blocks. */
template <typename Pass, typename real, int ROWS = dtype_for<real> == TPN_F32 ? LARGE_ROWS : SMALL_ROWS>
static void launch_pass(device *d, attention_job job) {
    using Block = attention_block<real, ROWS, Pass::BY_KEYS>;
    using shared_memory = typename Block::shared_memory;
    const attention_head &h = job.problem.first;
    int64_t heads = job.problem.heads, rows = Pass::BY_KEYS ? h.keys : h.queries;
    int processors = gpu_of(d)->processors;
    size_t bytes = is_gradient(h) ? sizeof(shared_memory) : offsetof(shared_memory, g);
    job.blocks_per_head = divide_up(rows, Block::OWN);
    if constexpr (ROWS > SMALL_ROWS)
        if (job.marks || 2 * rows <= Block::OWN || heads * job.blocks_per_head < processors ||
            bytes > (size_t)gpu_of(d)->most_shared_bytes)
            return launch_pass<Pass, real, SMALL_ROWS>(d, job);
    if (job.marks) job.blocks_per_head = least_i64(job.blocks_per_head, divide_up(2 * processors, heads));
    job.group = 96;
    /* Under a causal mask the longest block has twice the mean work. Where blocks are few, it ends last
     * unless it shares its processor with at most one other. Gain: 1.16x at length 8,192, on an H200. */
    if (ROWS > SMALL_ROWS && h.spec.causal && heads * job.blocks_per_head < 4 * processors)
        bytes = bytes_for_at_most(d, 2, bytes);
    launch(d, attention_kernel<Pass, Block>, heads * job.blocks_per_head, THREADS, job, bytes);
}

/* The workspace has the scratch, and then the marks. A gradient's scratch has each query's terms, and a
 * result's is the home of its chains if they are wider than a tile. */
static int64_t scratch_bytes(const attention_problem &p, tpn_dtype compute) {
    int64_t size = element_size(compute), row = p.first.value_width * size;
    if (is_gradient(p.first)) return p.heads * p.first.queries * 4 * size;
    return row > ATTENTION_LANES * (int64_t)sizeof(run<float>) ? p.heads * p.first.queries * row : 0;
}

int64_t tpn_cuda_attention_workspace(const device *d, const command *c) {
    attention_problem p;
    unpack_attention(&p, c);
    return scratch_bytes(p, c->compute) +
           p.heads * tpn_cuda_attention_marks(d, &p.first) * (int64_t)sizeof(int);
}

template <typename real> static bool has_whole_runs(const attention_problem &p, int operand) {
    const head_matrix &m = p.first.at[operand];
    int64_t steps = m.row | width_of(p.first, operand), length = run<real>::LENGTH;
    for (int axis = 0; axis < p.rank; axis++)
        steps |= p.stride[operand][axis];
    return m.column == 1 && steps % length == 0 &&
           reinterpret_cast<intptr_t>(m.data) % (length * element_size(m.dtype)) == 0;
}

template <typename real> static void attend(device *d, const command *c) {
    attention_job job = {};
    job.guard = guard_of(d, c);
    unpack_attention(&job.problem, c);
    job.boost = dtype_for<real> == TPN_F32 ? attention_boost_f32(c->attention.dropout)
                                           : attention_boost_f64(c->attention.dropout);
    job.reproducible = d->reproducible;
    for (int operand = 0; operand < ATTENTION_OPERANDS; operand++)
        job.has_whole_runs[operand] = has_whole_runs<real>(job.problem, operand);
    job.scratch = c->workspace ? c->workspace->data : nullptr;
    job.marks_per_head = tpn_cuda_attention_marks(d, &job.problem.first);
    if (job.marks_per_head > 0) {
        job.marks = reinterpret_cast<int *>(static_cast<char *>(job.scratch) +
                                            scratch_bytes(job.problem, c->compute));
        tpn_cuda_attend_on_tensor_cores(d, job);
    }
    if (c->kind == COMMAND_ATTENTION) return launch_pass<result_pass, real>(d, job);
    launch_pass<query_gradient_pass, real>(d, job);
    launch_pass<key_gradient_pass, real>(d, job);
}

void tpn_cuda_attention(device *d, const command *c) {
    (c->compute == TPN_F32 ? attend<float> : attend<double>)(d, c);
}

void tpn_cuda_attention_gradient(device *d, const command *c) { tpn_cuda_attention(d, c); }
