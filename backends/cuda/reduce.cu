/* Reductions in the one order of backend.h, a kernel for each reduction and compute type.
 *
 * An output is one chunk of one kept element. A team of threads computes it, one thread to a lane. A chunk
 * shorter than a warp gets a smaller team, as the lanes left out would hold only the identity; and a fold
 * that adds nothing has no order to keep, so there a thread takes several lanes. Neighbouring threads should
 * read neighbouring memory, so they are either the lanes of one output or, for columns, the same lane of
 * several. */
#include "backends/cuda/operands.cuh"

static_assert(int{LANES} == int{WARP}, "lanes are folded by warp shuffles");

enum { ROW_BLOCK_BITS = 8, COLUMN_BLOCK_BITS = 9, LARGEST_BLOCK = 1 << COLUMN_BLOCK_BITS };
enum { LONG_RUN_BYTES = 128 };

template <typename real, int INPUTS> struct reduce_job {
    const int *guard;
    int64_t outputs, kept_count, length;
    int lane_bits;
    bool columns;
    operand<real> out, tally, in[INPUTS];
    route<INPUTS> kept, reduced;
};

/* A fold under way. Fold holds the functions of folds.inc for the type that it accumulates in. */
template <typename Fold, fold_kind KIND> struct partial {
    using total = typename Fold::type;
    total value, tally;

    DEVICE partial identity() { return {Fold::identity(KIND), Fold::no_tally(KIND)}; }

    __device__ __forceinline__ void take(total term, total term_tally) {
        if (fold_has_tally(KIND)) tally = Fold::tally(KIND, value, tally, term, term_tally);
        value = Fold::value(KIND, value, term);
    }

    /* The same for a run of terms, with less work: it finds the winner first, and then asks for only the
     * tallies that go with it. */
    template <int RUN, typename Tallies>
    __device__ __forceinline__ void take(const total (&terms)[RUN], int count, Tallies tally_at) {
        total best = Fold::identity(KIND);
        bool has_nan = false;
        for (int j = 0; j < RUN; j++) {
            if (j >= count) continue;
            best = fold_seeks_max(KIND) ? max(best, terms[j])
                                        : min(best, terms[j]); /* -0 < +0; NaN is dropped */
            has_nan |= terms[j] != terms[j];
        }
        if constexpr (std::is_floating_point_v<total>)
            if (has_nan) best = NAN;
        total winner = Fold::value(KIND, value, best);
        if (fold_has_tally(KIND)) {
            unsigned counted = 0;
            if (winner < 0 || winner > 0) {
                for (int j = 0; j < RUN; j++)
                    if (j < count && terms[j] == winner) counted |= 1U << j;
            } else {
                for (int j = 0; j < RUN; j++)
                    if (j < count && Fold::counts(KIND, terms[j], winner)) counted |= 1U << j;
            }
            tally = Fold::tally(KIND, value, tally, winner, Fold::no_tally(KIND));
            for (; counted; counted &= counted - 1)
                tally = Fold::tally(KIND, winner, tally, winner, tally_at(__ffs((int)counted) - 1));
        }
        value = winner;
    }
};

template <typename real> struct fold_in;

template <typename real, fold_kind KIND>
using partial_for =
    partial<fold_in<std::conditional_t<KIND == FOLD_SUM && dtype_for<real> == TPN_F32, double, real>>, KIND>;

/* The inputs that a row's term names: all but a tally's. */
template <typename Row> constexpr int term_inputs = Row::inputs - (Row::fold >= FOLD_MAX_TIES);

/* Folds the next `count` elements of a lane, at most RUN, which begin at the offsets `at`. */
template <typename Row, int RUN, typename real, typename State>
DEVICE void fold_run(State &state, const reduce_job<real, Row::inputs> &job, const int64_t *at, int count) {
    constexpr int LAST = Row::inputs - 1;
    const int64_t *stride = job.reduced.axis[0].stride;
    real x[MAX_INPUTS][RUN] = {};
#pragma unroll
    for (int v = 0; v < term_inputs<Row>; v++)
        load(x[v], job.in[v], {at[v], stride[v] * (1 << job.lane_bits), count});
    typename State::total terms[RUN] = {};
#pragma unroll
    for (int j = 0; j < RUN; j++) {
        if (j < count) terms[j] = Row::term(ROW_ARGUMENTS(x, j));
        if (j < count && Row::fold == FOLD_SUM) state.take(terms[j], 0);
    }
    if constexpr (Row::fold != FOLD_SUM)
        state.take(terms, count, [&](int j) {
            return load_one(job.in[LAST], at[LAST] + stride[LAST] * (j << job.lane_bits));
        });
}

/* Folds one lane of an output's chunk. A run ends where the innermost reduced axis does. Rows with few inputs
 * have the registers for long runs, and take one wherever it is full. */
template <typename real, typename Row>
DEVICE partial_for<real, Row::fold> fold_lane(const reduce_job<real, Row::inputs> &job, int64_t output,
                                              int lane) {
    constexpr int INPUTS = Row::inputs,
                  LONG_RUN = LONG_RUN_BYTES / sizeof(real) / (term_inputs<Row> == 3 ? 4 : term_inputs<Row>);
    auto result = partial_for<real, Row::fold>::identity();
    int64_t chunk = output / job.kept_count, start[INPUTS] = {};
    locate(job.kept, output - chunk * job.kept_count, start);

    int end = (int)least_i64(CHUNK, job.length - chunk * CHUNK);
#pragma unroll 1
    for (int i = lane; i < end;) {
        int64_t at[INPUTS];
        for (int v = 0; v < INPUTS; v++)
            at[v] = start[v];
        int64_t row_left = job.reduced.axis[0].dim - locate(job.reduced, chunk * CHUNK + i, at);
        int count = (((int)least_i64(row_left, end - i) - 1) >> job.lane_bits) + 1;
        if constexpr (LONG_RUN >= 2 * QUAD)
            if (count >= LONG_RUN) {
                fold_run<Row, LONG_RUN>(result, job, at, LONG_RUN);
                i += LONG_RUN << job.lane_bits;
                continue;
            }
        fold_run<Row, QUAD>(result, job, at, min(count, QUAD));
        i += min(count, QUAD) << job.lane_bits;
    }
    return result;
}

template <typename real, typename Row>
static __global__ void __launch_bounds__(LARGEST_BLOCK, 2)
    reduce_kernel(const reduce_job<real, Row::inputs> job) {
    using state = partial_for<real, Row::fold>;
    if (halted(job.guard)) return;
    int thread = (int)threadIdx.x, lanes = 1 << job.lane_bits, teams = (int)blockDim.x >> job.lane_bits;
    int lane = thread & (lanes - 1), team = thread >> job.lane_bits;
    int reading_lane = job.columns ? thread >> (COLUMN_BLOCK_BITS - job.lane_bits) : lane;
    int reading_team = job.columns ? thread & (teams - 1) : team;
    int64_t first = (int64_t)blockIdx.x * teams;

    state mine = state::identity();
    if (first + reading_team < job.outputs)
        mine = fold_lane<real, Row>(job, first + reading_team, reading_lane);

    /* A transpose brings each team into one warp. The odd pitch spreads it over the banks. */
    if (job.columns) {
        __shared__ state board[LARGEST_BLOCK + LANES];
        board[reading_lane * (teams + 1) + reading_team] = mine;
        __syncthreads();
        mine = board[lane * (teams + 1) + team];
    }
#pragma unroll 1
    for (int gap = lanes / 2; gap > 0; gap /= 2)
        mine.take(__shfl_down_sync(WHOLE_WARP, mine.value, gap),
                  fold_has_tally(Row::fold) ? __shfl_down_sync(WHOLE_WARP, mine.tally, gap) : 0);

    if (lane != 0 || first + team >= job.outputs) return;
    store_element(job.out.data, job.out.dtype, first + team, mine.value);
    if (fold_has_tally(Row::fold)) store_element(job.tally.data, job.tally.dtype, first + team, mine.tally);
}

template <typename real, int INPUTS>
static void launch_reduce(device *d, const command *c, void (*function)(reduce_job<real, INPUTS>)) {
    reduce_job<real, INPUTS> job;
    job.guard = guard_of(d, c);
    job.out = operand_of<real>(c->out);
    fold_kind fold = fold_of((reduction)c->code);
    if (fold_has_tally(fold)) job.tally = operand_of<real>(c->reduce.tally);
    for (int v = 0; v < INPUTS; v++)
        job.in[v] = operand_of<real>(c->in[v]);
    job.kept_count = plan_route(job.kept, c->reduce.space, ~c->reduce.axes, c->in);
    job.length = plan_route(job.reduced, c->reduce.space, c->reduce.axes, c->in);
    job.outputs = job.kept_count * greatest_i64(1, divide_up(job.length, CHUNK));
    bool adds = fold == FOLD_SUM || (fold_has_tally(fold) && !fold_finds_first(fold));
    job.lane_bits = team_bits(adds ? job.length : divide_up(job.length, QUAD));
    job.columns =
        job.kept_count > 1 && llabs(job.kept.axis[0].stride[0]) < llabs(job.reduced.axis[0].stride[0]);

    int threads = 1 << (job.columns ? COLUMN_BLOCK_BITS : ROW_BLOCK_BITS);
    launch(d, function, divide_up(job.outputs, threads >> job.lane_bits), threads, job);
}

/* For each type: its folds, a struct for each row of its table, and a switch that picks among their kernels.
 */
#define ROW(name, count, kind, expression)                      \
    struct F(name##_row) {                                      \
        static constexpr int inputs = count;                    \
        static constexpr fold_kind fold = kind;                 \
        DEVICE auto term(ROW_PARAMETERS) { return expression; } \
    };
#define CASE(name, ...) \
    case REDUCE_##name: \
        return launch_reduce(d, c, reduce_kernel<real, F(name##_row)>);
#define STAMP(formulas, reductions)                                                              \
    template <> struct fold_in<real> {                                                           \
        using type = real;                                                                       \
        DEVICE real identity(fold_kind kind) { return F(fold_identity)(kind); }                  \
        DEVICE real no_tally(fold_kind kind) { return F(tally_identity)(kind); }                 \
        DEVICE bool counts(fold_kind kind, real x, real winner) {                                \
            return fold_finds_first(kind) ? F(is_winner)(x, winner) : F(ties_winner)(x, winner); \
        }                                                                                        \
        template <typename... T> DEVICE real value(T... x) { return F(fold_value)(x...); }       \
        template <typename... T> DEVICE real tally(T... x) { return F(fold_tally)(x...); }       \
    };                                                                                           \
    reductions(ROW);                                                                             \
    static void F(reduce)(device * d, const command *c) {                                        \
        switch (c->code) { reductions(CASE) }                                                    \
    }
#include "backends/cuda/each_type.inc"

void tpn_cuda_reduce(device *d, const command *c) {
    (c->compute == TPN_F32 ? reduce_f32 : c->compute == TPN_F64 ? reduce_f64 : reduce_i64)(d, c);
}
