/* Reductions in a generated kernel, in the order that command.h sets.
 *
 * A row is the elements behind one output: one chunk of the terms of one kept element. THREADS threads share
 * it. That is one for each of its lanes, or one for them all. Neighbouring threads should read neighbouring
 * memory. So they share a row or, for COLUMNS, have the same lane of several, WIDTH rows to a thread.
 *
 * A kernel that merges the chunks too has those of one kept element in one block, with a warp for each. */
#ifndef TAPELINE_CUDA_ROWS_CUH
#define TAPELINE_CUDA_ROWS_CUH

#include "backends/cuda/generated/packs.cuh"
#include "backends/cuda/partials.cuh"

/* Kept and Terms give the number of an element from those of its kept element and its term. A thread goes
 * through its rows in passes of RUNS terms. MERGED is 1, or the warps that the chunks of a kept element have.
 */
template <int KEPT, typename Kept, int TERMS, typename Terms, int ROW_THREADS, bool IN_COLUMNS, int RUN_COUNT,
          int RUN_WIDTH, int MERGED_WARPS>
struct row_place {
    static constexpr int THREADS = ROW_THREADS, RUNS = RUN_COUNT, WIDTH = RUN_WIDTH, GROUPS = BLOCK / THREADS;
    static constexpr bool COLUMNS = IN_COLUMNS;
    static constexpr int LENGTH = TERMS < CHUNK ? TERMS : CHUNK, CHUNKS = (TERMS - 1) / CHUNK + 1,
                         ROWS = KEPT * CHUNKS, MERGED = MERGED_WARPS;
    static constexpr int PASSES = (LENGTH - 1) / (THREADS * RUNS) + 1;
    static constexpr bool IS_FULL = LENGTH % (THREADS * RUNS) == 0 && TERMS % LENGTH == 0;

    const int lane = (int)(COLUMNS ? threadIdx.x / GROUPS : threadIdx.x % THREADS);
    const int group = (int)(COLUMNS ? threadIdx.x % GROUPS : threadIdx.x / THREADS);
    const unsigned own = (blockIdx.x * GROUPS + group) * WIDTH;
    const unsigned chunk = CHUNKS == 1 ? 0 : MERGED > 1 ? own % MERGED : own / KEPT;
    const unsigned kept = MERGED > 1 ? own / MERGED : own - chunk *KEPT;
    const bool has_row =
        (ROWS % (GROUPS * WIDTH) == 0 && CHUNKS % MERGED == 0) || (kept < KEPT && chunk < CHUNKS);
    const int first_term = has_row ? (int)chunk * CHUNK : 0,
              origin = has_row ? Kept::offset_of((int)kept) : 0;
    int pass = 0;

    METHOD int term(int run) const { return first_term + lane + (pass * RUNS + run) * THREADS; }
    METHOD bool has_term(int run) const { return IS_FULL || term(run) < TERMS; }
    METHOD bool has(int run) const { return has_row && has_term(run); }
    METHOD int first(int run) const { return origin + (has_term(run) ? Terms::offset_of(term(run)) : 0); }

    /* The places among the rows, and among the kept elements. All the threads that share one compute its
     * values, and the first stores them. */
    struct shared_place {
        static constexpr int RUNS = 1, WIDTH = RUN_WIDTH;
        int number;
        bool stores;

        METHOD bool has(int) const { return stores; }
        METHOD int first(int) const { return number; }
    };
    METHOD shared_place in_rows() const {
        return {has_row ? (int)(chunk * KEPT + kept) : 0, has_row && lane == 0};
    }
    METHOD shared_place in_kept() const {
        return {has_row ? (int)kept : 0, has_row && lane == 0 && chunk == 0};
    }
};

/* Where the warps of a block meet. All of a kernel's reductions take turns in it. */
DEVICE void *lanes_in_shared_memory() {
    __shared__ double memory[2 * BLOCK * VEC];
    return memory;
}

template <typename Place, typename real, combiner KIND> struct reducer {
    using state = partial<real, KIND>;
    using total = typename state::total;
    static constexpr int WIDTH = Place::WIDTH, OWN_LANES = Place::THREADS == 1 ? Place::LENGTH : 1;
    state lanes[OWN_LANES][WIDTH];

    METHOD reducer() {
        unrolled<OWN_LANES * WIDTH>([&](int i) { lanes[i / WIDTH][i % WIDTH] = state::identity(); });
    }

    /* Takes the term at index i of a pack. */
    template <typename T> METHOD void add(const Place &at, int i, T term, real last_input = 0) {
        if (at.has_term(i / WIDTH))
            lanes[i / WIDTH % OWN_LANES][i % WIDTH].add({(total)term, (total)last_input});
    }

    /* The lanes that a short row lacks would hold only the identity. */
    template <int COUNT> DEVICE void combine(state (&from)[COUNT][WIDTH]) {
#pragma unroll
        for (int gap = LANES / 2; gap > 0; gap /= 2)
            unrolled<COUNT * WIDTH>([&](int i) {
                int lane = i / WIDTH;
                if (lane < gap && lane + gap < COUNT) from[lane][i % WIDTH].add(from[lane + gap][i % WIDTH]);
            });
    }

    /* Every thread of the block calls this, and then has the results of its rows. */
    METHOD void finish(const Place &at) {
        if constexpr (Place::THREADS == 1) {
            combine(lanes);
        } else if constexpr (!Place::COLUMNS) {
            lanes[0][0].combine_lanes(Place::THREADS);
        } else { /* a transpose brings each row's lanes into one warp, and another brings the result back */
            auto &shared = *static_cast<state(*)[WIDTH][BLOCK]>(lanes_in_shared_memory());
            unrolled<WIDTH>([&](int j) { shared[j][at.group * Place::THREADS + at.lane] = lanes[0][j]; });
            __syncthreads();
            unrolled<WIDTH>([&](int j) {
                state mine = shared[j][threadIdx.x];
                mine.combine_lanes(Place::THREADS);
                shared[j][threadIdx.x] = mine;
            });
            __syncthreads();
            unrolled<WIDTH>([&](int j) { lanes[0][j] = shared[j][at.group * Place::THREADS]; });
            __syncthreads();
        }
    }

    METHOD total value(int j) const { return lanes[0][j].value; }
    METHOD total second(int j) const { return lanes[0][j].second; }
};

/* Reduces the results of a kept element's chunks, which are its lanes. */
template <typename Place, typename real, combiner KIND> struct merger : reducer<Place, real, KIND> {
    using state = partial<real, KIND>;
    using total = typename state::total;

    template <typename T> METHOD void add(const Place &, int, T term, real last_input = 0) {
        this->lanes[0][0].add({(total)term, (total)last_input});
    }

    METHOD void finish(const Place &at) {
        state *shared = static_cast<state *>(lanes_in_shared_memory()), chunks[Place::CHUNKS][1];
        if (at.lane == 0) shared[at.group] = this->lanes[0][0];
        __syncthreads();
        unrolled<Place::CHUNKS>(
            [&](int i) { chunks[i][0] = shared[at.group / Place::MERGED * Place::MERGED + i]; });
        __syncthreads();
        this->combine(chunks);
        this->lanes[0][0] = chunks[0][0];
    }
};

/* ---- Standardising, as standardize.cu does it. A thread has all its part of one row at once. ---- */

template <typename Place, typename Term> DEVICE double sum_of_row(const Place &at, Term term) {
    reducer<Place, double, COMBINE_SUM> sum;
    unrolled<Place::RUNS>([&](int i) { sum.add(at, i, term(i)); });
    sum.finish(at);
    return sum.value(0);
}

template <typename Place, typename X, typename Weight, typename Bias, typename Moment, typename Out>
DEVICE void standardize(const Place &at, double epsilon, const X &x, const Weight &weight, const Bias &bias,
                        Out &out, Moment &means, Moment &inverses) {
    auto x_at = [&](int i) { return x.template get<float>(i); };
    double mean =
        sum_of_row(at, [&](int i) { return substitute_inf(x_at(i), INF_SUBSTITUTE); }) / Place::LENGTH;
    double squares = sum_of_row(at, [&](int i) { return squared(deviation(x_at(i), mean)); });
    double inverse = inverse_spread(squares, Place::LENGTH, epsilon);
    unrolled<Place::RUNS>([&](int i) {
        out.set(i, (float)affine_in_float(deviation(x_at(i), mean) * inverse, weight.template get<float>(i),
                                          bias.template get<float>(i)));
    });
    means.set(0, mean);
    inverses.set(0, inverse);
}

/* `products` is one pack, or none. */
template <typename Place, typename X, typename Weight, typename G, typename Moment, typename Out,
          typename... Products>
DEVICE void standardize_gradient(const Place &at, const X &x, const Weight &weight, const G &g,
                                 const Moment &means, const Moment &inverses, Out &out,
                                 Products &...products) {
    const double mean = means.item[0], inverse = inverses.item[0], share = 1.0 / Place::LENGTH;
    auto scaled = [&](int i) {
        return times_in_float(g.template get<float>(i), weight.template get<float>(i));
    };
    auto y = [&](int i) { return deviation(x.template get<float>(i), mean) * inverse; };
    double g_mean = sum_of_row(at, scaled) * share;
    double gy_mean = sum_of_row(at, [&](int i) { return chain_mul_f64(scaled(i), y(i)); }) * share;
    unrolled<Place::RUNS>([&](int i) {
        out.set(i, (float)standardize_backward(x.template get<float>(i), mean, inverse, scaled(i), g_mean,
                                               gy_mean));
        (products.set(i, (float)times_in_float(g.template get<float>(i), y(i))), ...);
    });
}

#endif
