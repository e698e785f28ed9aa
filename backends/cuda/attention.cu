/* Attention and its gradient on the ordinary cores, for every command, with the CPU's bits. Where tensor
 * cores have gone first, these kernels redo only the heads that those marked. */
#include "backends/cuda/attention_block.cuh"

/* ---- Forward ---- */

/* Leaves the max and the winner of each own query in shared memory, with an inverse of 1. */
template <typename Block, typename real = typename Block::real> DEVICE void find_winners(Block &b) {
    real max[Block::ROWS];
    int64_t winner[Block::ROWS] = {};
    for (real &x : max)
        x = -(real)INFINITY;
    b.for_windows([&](const auto &w) {
        typename Block::patch score;
        b.find_scores(score, w);
        b.for_patch([&](int r, int c) {
            if (score[r].item[c] <= max[r] || max[r] != max[r]) return;
            max[r] = score[r].item[c];
            winner[r] = w.first_key + b.column(c);
        });
    });
#pragma unroll
    for (int r = 0; r < Block::ROWS; r++) {
#pragma unroll 1
        for (int bit = 1; bit < ATTENTION_LANES; bit *= 2) {
            real rival = b.from_lane(max[r], bit);
            int64_t place = b.from_lane(winner[r], bit);
            bool wins = rival != rival || rival > max[r] || (rival == max[r] && place < winner[r]);
            max[r] = wins ? rival : max[r];
            winner[r] = wins ? place : winner[r];
        }
        if (b.lane != 0) continue;
        b.shared.terms[b.row(r)] = {max[r], 1, 0, 0};
        b.shared.winner[b.row(r)] = max[r] == max[r] ? winner[r] : 0;
    }
    __syncthreads();
}

/* Ends the lane sums of e, and leaves their inverses in shared memory. */
template <typename Block, typename real> DEVICE void finish_totals(Block &b, real (&total)[Block::ROWS]) {
    __syncwarp();
#pragma unroll
    for (int r = 0; r < Block::ROWS; r++) {
        total[r] = b.lane_total(total[r]);
        if (b.lane == 0) b.shared.terms[b.row(r)].inverse = attention_inverse(total[r]);
    }
}

/* The first attempt divides last, and leaves NaN where that is not finite. A second one fills those in. */
struct result_pass {
    static constexpr bool BY_KEYS = false;

    template <typename Block, typename real = typename Block::real>
    DEVICE void run(Block &b, void *scratch, int64_t head) {
        const attention_head &h = b.h;
        head_matrix home = {static_cast<real *>(scratch) + head * h.queries * h.value_width, h.value_width, 1,
                            dtype_for<real>};
        b.request(b.value, 0);
        find_winners(b);
        for (bool again = false;; again = true) {
            typename Block::chains result = {home, ATTENTION_RESULT};
            real total[Block::ROWS] = {};
            b.for_windows([&](const auto &w) {
                typename Block::patch e;
                b.request(b.value, w.first_key);
                b.find_exponentials(e, w);
                b.for_patch([&](int r, int c) { total[r] += e[r].item[c]; });
                if (again || h.at[ATTENTION_DRAWS].data) {
                    auto kept = b.find_kept(w);
                    b.for_patch([&](int r, int c) {
                        real weight = e[r].item[c] * b.shared.terms[b.row(r)].inverse;
                        e[r].item[c] = attention_kept_weight(weight, kept(r, c), again ? b.boost : (real)1);
                    });
                }
                b.extend(result, e, w, b.value);
            });
            finish_totals(b, total);
#pragma unroll
            for (int r = 0; r < Block::ROWS; r++) {
                if (b.lane != 0 || b.top + b.row(r) >= h.queries) continue;
                double *saved = saved_of_row(&b.shared.head, b.top + b.row(r));
                saved[SAVED_MAX] = b.shared.terms[b.row(r)].max;
                saved[SAVED_TOTAL] = total[r];
                saved[SAVED_WINNER] = (double)b.shared.winner[b.row(r)];
            }

            bool has_gaps = false;
            b.finish(result, [&](typename Block::patch &sum, int64_t left) {
                typename Block::patch first = {};
                if (again) b.load_patch(first, b.shared.head.at[ATTENTION_RESULT], ATTENTION_RESULT, left);
                b.for_patch([&](int r, int c) {
                    real &x = sum[r].item[c], y = x / attention_divisor(total[r], h.spec.dropout);
                    y = again ? first[r].item[c] : y;
                    has_gaps |= y - y != 0;
                    x = again ? (y == y ? y : x) : y + (y - y);
                });
            });
            if (!__syncthreads_or(has_gaps) || again) return;
        }
    }
};

/* ---- Backward ---- */

template <typename Block, typename Window, typename Patch, typename Kept>
DEVICE void find_pulls(Block &b, Patch &pull, const Window &w, Kept kept) {
    b.template find_dots<true>(pull, w, b.g, b.value);
    b.for_patch(
        [&](int r, int c) { pull[r].item[c] = attention_pull(pull[r].item[c], kept(r, c), b.boost); });
}

template <typename Block, typename Window, typename Patch>
DEVICE void find_weights(Block &b, Patch &weight, const Window &w) {
    b.find_exponentials(weight, w);
    b.for_patch([&](int r, int c) { weight[r].item[c] *= b.shared.terms[b.query_at(r, c)].inverse; });
}

template <typename Block, typename Patch>
DEVICE void turn_to_slopes(Block &b, Patch &pull, const Patch &weight) {
    b.for_patch([&](int r, int c) {
        const auto &terms = b.shared.terms[b.query_at(r, c)];
        pull[r].item[c] = attention_slope(weight[r].item[c], pull[r].item[c], terms.pivot, terms.mean);
    });
}

/* Scores from tensor cores differ in their last bits, so what those saved is found again. */
template <typename Block, typename real = typename Block::real> DEVICE void recall_saved(Block &b) {
    if (b.is_redoing) {
        real total[Block::ROWS] = {};
        find_winners(b);
        b.for_windows([&](const auto &w) {
            typename Block::patch e;
            b.find_exponentials(e, w);
            b.for_patch([&](int r, int c) { total[r] += e[r].item[c]; });
        });
        finish_totals(b, total);
    } else if (b.thread < Block::OWN) {
        const double *saved = saved_of_row(&b.shared.head, least_i64(b.top + b.thread, b.h.queries - 1));
        b.shared.terms[b.thread] = {(real)saved[SAVED_MAX], attention_inverse((real)saved[SAVED_TOTAL]), 0,
                                    0};
        b.shared.winner[b.thread] = (int64_t)saved[SAVED_WINNER];
    }
}

/* The tile of values gathers the winners' rows, and a thread takes each query's chain. */
template <typename Block, typename real = typename Block::real> DEVICE void find_pivots(Block &b) {
    real dot = 0;
    for (int64_t left = 0; left < b.h.value_width; left += Block::SIDE) {
        b.request(b.g, b.top, left);
        b.fill(b.value, left, Block::OWN, [&](int n) { return b.shared.winner[n]; });
        b.await(b.g);
        b.await(b.value);
        for (int n = 0; n < ATTENTION_LANES && b.thread < Block::OWN; n++) {
            run<real> g = b.shared.g[b.thread][n], value = b.shared.value[b.thread][n];
            for (int i = 0; i < Block::COLUMNS; i++)
                dot = strong_fma(g.item[i], value.item[i], dot);
        }
    }
    if (b.thread < Block::OWN) {
        bool kept =
            !b.h.at[ATTENTION_DRAWS].data ||
            typename Block::window(b.h, b.top, b.shared.winner[b.thread]).keeps(b.shared.head, b.thread, 0);
        b.shared.terms[b.thread].pivot = attention_pivot(attention_pull(dot, kept, b.boost));
    }
    __syncthreads();
}

/* One round finds the means, and a second the gradient. Each query's terms go to the scratch. */
struct query_gradient_pass {
    static constexpr bool BY_KEYS = false;

    template <typename Block, typename real = typename Block::real>
    DEVICE void run(Block &b, void *scratch, int64_t head) {
        b.request(b.query, b.top);
        b.request(b.key, 0);
        b.request(b.g, b.top);
        recall_saved(b);
        find_pivots(b);
        typename Block::chains gradient = {b.shared.head.at[ATTENTION_QUERY_GRADIENT],
                                           ATTENTION_QUERY_GRADIENT};
#pragma unroll 1
        for (int round = 0; round < 2; round++) {
            real mean[Block::ROWS] = {};
            b.for_windows([&](const auto &w) {
                typename Block::patch weight, pull;
                b.request(b.value, w.first_key);
                find_weights(b, weight, w);
                find_pulls(b, pull, w, b.find_kept(w));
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
#pragma unroll
            for (int r = 0; r < Block::ROWS; r++) {
                mean[r] = b.lane_total(mean[r]);
                if (b.lane == 0) b.shared.terms[b.row(r)].mean = mean[r];
            }
            __syncthreads();
        }
        if (int64_t i = b.top + b.thread; b.thread < Block::OWN && i < b.h.queries)
            static_cast<query_terms<real> *>(scratch)[head * b.h.queries + i] = b.shared.terms[b.thread];
        b.finish(gradient, [&](typename Block::patch &sum, int64_t) {
            b.for_patch(
                [&](int r, int c) { sum[r].item[c] = chain_mul((real)b.h.spec.scale, sum[r].item[c]); });
        });
    }
};

struct key_gradient_pass {
    static constexpr bool BY_KEYS = true;

    template <typename Block, typename real = typename Block::real>
    DEVICE void run(Block &b, void *scratch, int64_t head) {
        const query_terms<real> *terms = static_cast<query_terms<real> *>(scratch) + head * b.h.queries;
        typename Block::chains keys = {b.shared.head.at[ATTENTION_KEY_GRADIENT], ATTENTION_KEY_GRADIENT};
        typename Block::chains values = {b.shared.head.at[ATTENTION_VALUE_GRADIENT],
                                         ATTENTION_VALUE_GRADIENT};
        b.request(b.key, b.top);
        b.request(b.value, b.top);
        b.for_windows([&](const auto &w) {
            typename Block::patch weight, pull;
            b.request(b.query, w.first_query);
            b.request(b.g, w.first_query);
            __syncthreads();
            if (b.thread < Block::SIDE)
                b.shared.terms[b.thread] = terms[w.first_query + min(b.thread, w.queries - 1)];
            __syncthreads();
            auto kept = b.find_kept(w);
            find_weights(b, weight, w);
            find_pulls(b, pull, w, kept);
            turn_to_slopes(b, pull, weight);
            b.extend(keys, pull, w, b.query);
            b.for_patch([&](int r, int c) {
                weight[r].item[c] = attention_kept_weight(weight[r].item[c], kept(r, c), b.boost);
            });
            b.extend(values, weight, w, b.g);
        });
        b.finish(keys, [](auto &, int64_t) {});
        b.finish(values, [](auto &, int64_t) {});
    }
};

/* ---- Launching ---- */

template <typename Pass, typename Block>
static __global__ void __launch_bounds__(THREADS, std::is_same_v<Pass, result_pass> ? 3 : 2)
    attention_kernel(const __grid_constant__ attention_job job) {
    extern __shared__ uint4 memory[];
    Block b(job, *reinterpret_cast<typename Block::shared_memory *>(memory));
    block_place place(job);
    share_head(b.shared.head, job.problem, place.head);
    if (is_halted(job.guard)) return;
    int marked = 0;
    for (int64_t i = b.thread; i < job.marks_per_head; i += THREADS)
        marked |= job.marks[place.head * job.marks_per_head + i];
    if (b.is_redoing && !__syncthreads_or(marked)) return;
    int64_t blocks = divide_up(Pass::BY_KEYS ? b.h.keys : b.h.queries, Block::OWN), rank = place.rank;
    do {
        b.top = (Pass::BY_KEYS ? rank : blocks - 1 - rank) * Block::OWN;
        Pass::run(b, job.scratch, place.head);
        __pipeline_wait_prior(0);
        __syncthreads();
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
