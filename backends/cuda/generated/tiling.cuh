/* Chooses the tile of a generated product, by an estimate of its cycles. Any tile gives the same bits. */
#ifndef TAPELINE_CUDA_TILING_CUH
#define TAPELINE_CUDA_TILING_CUH

#include "backends/cuda/products.cuh"

#include <math.h>

/* The arguments of ordinary_cores or tensor_cores, and what follows from them. */
struct tiling {
    int rows, columns, depth, own_rows;
    int64_t blocks;
    size_t shared_bytes;
    double cycles;

    bool is_alone; /* on its processor; see bytes_for_at_most */
};

struct tiling_problem {
    sum_order order;
    int64_t batch, rows, columns, terms;
    int64_t taps; /* a run of terms is cheap to gather if it is a multiple of this */
    int element_bytes, processors, most_shared_bytes;
    int forms[2];
};

/* The figures are the H100's, for a block of eight warps on four schedulers. */
constexpr double CYCLES_AN_INSTRUCTION = 2, MEMORY_LATENCY = 700, BLOCK_LATENCY = 1200, BYTES_A_CYCLE = 32;
constexpr double LEAST_CYCLES_ALONE = 3000;

/* Of a thread, for its sums and its factors. Gathering gains from deeper tiles than a matrix does. */
enum { MOST_SUMS = 32, MOST_REGISTERS = 96, MOST_GATHERING_REGISTERS = 160 };

/* For one tile of each factor. */
struct loading_cost {
    int held; /* by a thread */
    double cycles;
};

static loading_cost cost_of_loading(const tiling_problem &p, const tiling &t) {
    loading_cost cost = {};
    for (int side = 0; side < 2; side++) {
        const bool along_terms = p.forms[side] & ALONG_TERMS, is_gathered = side && p.taps > 1;
        const int bytes = p.forms[side] & IN_16_BITS ? 2 : p.element_bytes;
        int lines = side ? t.columns : t.rows, vecs = t.depth / VEC;
        int held = VEC * (int)(along_terms ? divide_up(lines, BLOCK / vecs) : divide_up(vecs, BLOCK / lines));
        bool is_regular = !is_gathered || (!along_terms && held % p.taps == 0 && t.depth % held == 0);
        double instructions = (p.forms[side] & IN_VECTORS ? 1 : is_regular ? 3 : 9) * held;
        cost.held += held;
        cost.cycles += fmax(instructions * CYCLES_AN_INSTRUCTION, lines * t.depth * bytes / BYTES_A_CYCLE);
    }
    return cost;
}

/* Completes a tiling. Its cycles are infinite if it cannot be. */
static void estimate(const tiling_problem &p, tiling &t) {
    const bool on_tensor_cores = p.order.on_tensor_cores;
    const int splits = p.order.splits, sums = t.rows * t.columns * splits / BLOCK,
              words = p.element_bytes / 4;
    const int units = BLOCK / splits / (on_tensor_cores ? WARP : 1),
              down = t.rows / t.own_rows; /* of a chain */
    const int own_columns = down == 0 || units % down != 0 ? 0 : t.columns / (units / down);
    t.cycles = HUGE_VAL;
    if (own_columns == 0 || sums * words > MOST_SUMS || t.depth > BLOCK * VEC) return;
    if (on_tensor_cores ? t.own_rows < 16 || own_columns < 16 : down < 2 || units / down < 2) return;

    int vecs = t.depth / VEC,
        line_bytes = on_tensor_cores ? (vecs + 2) * 8 : (vecs | 1) * VEC * p.element_bytes;
    t.shared_bytes = (size_t)greatest_i64((t.rows + t.columns) * line_bytes,
                                          splits * t.rows * (t.columns + VEC) * p.element_bytes);
    loading_cost loading = cost_of_loading(p, t);
    if (t.shared_bytes > (size_t)least_i64(p.most_shared_bytes, 96 << 10)) return;

    /* For each term: the arithmetic, and the reads from shared memory. */
    double arithmetic = on_tensor_cores ? t.rows * t.columns / 1024.0 : t.rows * t.columns * words / 128.0;
    double reading = (t.own_rows + own_columns) * (on_tensor_cores ? 1 / 8.0 : 4.0 * words) / splits;
    double tiles = (double)divide_up(p.terms, t.depth);
    double multiplying = (double)p.terms * (fmax(arithmetic, reading) + fmin(arithmetic, reading) / 3);
    double busy = multiplying + tiles * (loading.cycles + 60) + 12 * sums + 100;
    double waiting = BLOCK_LATENCY + fmax(0, (tiles - 1) * (MEMORY_LATENCY - multiplying / tiles));
    t.blocks = p.batch * divide_up(p.rows, t.rows) * divide_up(p.columns, t.columns);
    int64_t each = divide_up(t.blocks, p.processors); /* two of which wait at the same time */
    double cycles = (double)each * busy + (double)divide_up(each, 2) * waiting;
    t.is_alone = each == 1 && cycles > LEAST_CYCLES_ALONE;
    int operands = on_tensor_cores ? 0 : (int)least_i64(t.own_rows, own_columns) * VEC;
    if ((loading.held + sums + operands) * words <=
        (t.is_alone && p.taps > 1 ? MOST_GATHERING_REGISTERS : MOST_REGISTERS))
        t.cycles = cycles;
}

static tiling choose_tiling(const tiling_problem &p) {
    const int64_t unit = (p.order.on_tensor_cores ? 16 : VEC) * p.order.splits;
    const int64_t window = p.taps / common_divisor(p.taps, unit) * unit;
    const int64_t depths[] = {unit,      2 * unit, 4 * unit,   8 * unit,   16 * unit,
                              32 * unit, window,   2 * window, 4 * window, divide_up(p.terms, unit) * unit};
    tiling best = {};
    best.cycles = HUGE_VAL;
    for (int rows = 2; rows <= 128; rows *= 2)
        for (int columns = 4; columns <= BLOCK; columns *= 2)
            for (int own_rows = 1; own_rows <= 64; own_rows *= 2)
                for (int64_t depth : depths) {
                    tiling t = {rows, columns, (int)least_i64(depth, 2 * BLOCK * VEC), own_rows, 0, 0,
                                0,    false};
                    estimate(p, t);
                    if (t.cycles < best.cycles) best = t;
                }
    return best;
}

template <typename real> static int64_t window_taps(const matmul_job<real> &) { return 1; }
template <typename real> static int64_t window_taps(const convolution_job<real> &job) {
    return job.right.terms.down * job.right.terms.across;
}

template <typename Job> static tiling choose_tiling(device *d, const Job &job) {
    const cuda_device *gpu = gpu_of(d);

    return choose_tiling({order_of(d, job),
                          job.batch,
                          job.rows,
                          job.columns,
                          most_terms(job),
                          window_taps(job),
                          sizeof(typename Job::real),
                          gpu->processors,
                          gpu->most_shared_bytes,
                          {job.left.form, job.right.form}});
}

#endif
