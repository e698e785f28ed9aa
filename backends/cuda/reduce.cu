/* Reductions in the order that command.h sets, with a kernel for each reduction and compute type.
 *
 * An output is one chunk of one kept element. A group of threads computes it, with one thread for each lane.
 * A chunk that is shorter than a warp gets a smaller group, as the other lanes would hold only the identity.
 * A combiner that adds nothing has no order to keep, so there a thread takes several lanes. Neighbouring
 * threads should read neighbouring memory. So they are the lanes of one output or, for columns, the same lane
 * of several outputs. The latter gains 2.7x on the norms of columns. */
#include "backends/cuda/operands.cuh"
#include "backends/cuda/partials.cuh"

enum { ROW_BLOCK_BITS = 8, COLUMN_BLOCK_BITS = 9, LARGEST_BLOCK = 1 << COLUMN_BLOCK_BITS };
enum { LONG_RUN_BYTES = 128 };

template <typename real, int INPUTS> struct reduce_job {
    const int *guard;
    int64_t outputs, kept_count, length;
    int lane_bits;
    bool columns;
    operand<real> out, second, in[INPUTS];
    device_nest<INPUTS> kept, reduced;
};

/* Takes in a run of terms that adds nothing, with less work than one by one: it finds the winner first, and
 * then loads the last input only where a term ties with it. */
template <typename real, combiner KIND, int RUN, typename Seconds>
DEVICE void add_run(partial<real, KIND> &p, const real (&terms)[RUN], int count, Seconds second_at) {
    using rules = combining<real>;
    real best = rules::identity(KIND);
    bool has_nan = false;
    for (int j = 0; j < RUN; j++) {
        if (j >= count) continue;
        best = seeks_max(KIND) ? max(best, terms[j]) : min(best, terms[j]); /* -0 < +0; NaN is dropped */
        has_nan |= terms[j] != terms[j];
    }
    if constexpr (dtype_for<real> != TPN_I64)
        if (has_nan) best = NAN;
    real winner = rules::value(KIND, p.value, best);
    if (has_second_output(KIND)) {
        unsigned counted = 0;
        if (winner < 0 || winner > 0) {
            for (int j = 0; j < RUN; j++)
                if (j < count && terms[j] == winner) counted |= 1U << j;
        } else {
            for (int j = 0; j < RUN; j++)
                if (j < count && (finds_index(KIND) ? rules::is_winner(terms[j], winner)
                                                    : rules::ties_winner(terms[j], winner)))
                    counted |= 1U << j;
        }
        p.second = rules::second(KIND, p.value, p.second, winner, rules::second_identity(KIND));
        for (; counted; counted &= counted - 1)
            p.second = rules::second(KIND, winner, p.second, winner, second_at(__ffs((int)counted) - 1));
    }
    p.value = winner;
}

/* A row of the table of reductions. The term takes all the inputs, but for the one behind a second output. */
template <combiner KIND, int INPUTS, auto TERM> struct row {
    static constexpr combiner kind = KIND;
    static constexpr int inputs = INPUTS;
    static constexpr int term_inputs =
        KIND == COMBINE_SUM || KIND == COMBINE_MAX || KIND == COMBINE_MIN ? INPUTS : INPUTS - 1;
    template <typename... T> DEVICE auto term(T... x) { return TERM(x...); }
};

/* Combines the next `count` elements of a lane, at most RUN, which begin at the offsets `at`. */
template <typename Row, int RUN, typename real, typename State>
DEVICE void reduce_run(State &state, const reduce_job<real, Row::inputs> &job, const int64_t *at, int count) {
    constexpr int LAST = Row::inputs - 1;
    const int64_t *stride = job.reduced.axis[0].stride;
    real x[MAX_INPUTS][RUN] = {};
#pragma unroll
    for (int v = 0; v < Row::term_inputs; v++)
        load(x[v], job.in[v], {at[v], stride[v] * (1 << job.lane_bits), count});
    typename State::total terms[RUN] = {};
#pragma unroll
    for (int j = 0; j < RUN; j++) {
        if (j < count) terms[j] = (typename State::total)Row::term(ELEMENTS(x, j));
        if (j < count && Row::kind == COMBINE_SUM) state.add({terms[j], 0});
    }
    if constexpr (Row::kind != COMBINE_SUM)
        add_run(state, terms, count, [&](int j) {
            return load_one(job.in[LAST], at[LAST] + stride[LAST] * (j << job.lane_bits));
        });
}

/* Combines one lane of an output's chunk. A run ends where the innermost reduced axis does. Rows with few
 * inputs have the registers for long runs, and take one wherever it is full. Gain: 1.5x on norms of long
 * rows. */
template <typename real, typename Row>
DEVICE partial<real, Row::kind> reduce_lane(const reduce_job<real, Row::inputs> &job, int64_t output,
                                            int lane) {
    constexpr int INPUTS = Row::inputs,
                  LONG_RUN = LONG_RUN_BYTES / sizeof(real) / (Row::term_inputs == 3 ? 4 : Row::term_inputs);
    auto result = partial<real, Row::kind>::identity();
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
        if constexpr (LONG_RUN >= 2 * VEC)
            if (count >= LONG_RUN) {
                reduce_run<Row, LONG_RUN>(result, job, at, LONG_RUN);
                i += LONG_RUN << job.lane_bits;
                continue;
            }
        reduce_run<Row, VEC>(result, job, at, min(count, VEC));
        i += min(count, VEC) << job.lane_bits;
    }
    return result;
}

template <typename real, typename Row>
static __global__ void __launch_bounds__(LARGEST_BLOCK, 2)
    reduce_kernel(const reduce_job<real, Row::inputs> job) {
    using state = partial<real, Row::kind>;
    if (is_halted(job.guard)) return;
    int thread = (int)threadIdx.x, lanes = 1 << job.lane_bits, groups = (int)blockDim.x >> job.lane_bits;
    int lane = thread & (lanes - 1), group = thread >> job.lane_bits;
    int reading_lane = job.columns ? thread >> (COLUMN_BLOCK_BITS - job.lane_bits) : lane;
    int reading_group = job.columns ? thread & (groups - 1) : group;
    int64_t first = (int64_t)blockIdx.x * groups;

    state mine = state::identity();
    if (first + reading_group < job.outputs)
        mine = reduce_lane<real, Row>(job, first + reading_group, reading_lane);

    /* A transpose brings each group into one warp. The odd pitch spreads it over the banks. */
    if (job.columns) {
        __shared__ state transposed[LARGEST_BLOCK + LANES];
        transposed[reading_lane * (groups + 1) + reading_group] = mine;
        __syncthreads();
        mine = transposed[lane * (groups + 1) + group];
    }
    mine.combine_lanes(lanes);

    if (lane != 0 || first + group >= job.outputs) return;
    store_element(job.out.data, job.out.dtype, first + group, mine.value);
    if (has_second_output(Row::kind))
        store_element(job.second.data, job.second.dtype, first + group, mine.second);
}

template <typename real, int INPUTS>
static void launch_reduce(device *d, const command *c, void (*function)(reduce_job<real, INPUTS>)) {
    reduce_job<real, INPUTS> job;
    job.guard = guard_of(d, c);
    job.out = operand_of<real>(c->out);
    combiner kind = combiner_of((reduction)c->code);
    if (has_second_output(kind)) job.second = operand_of<real>(c->second_out);
    for (int v = 0; v < INPUTS; v++)
        job.in[v] = operand_of<real>(c->in[v]);
    job.kept_count = make_nest(job.kept, c->reduce.space, ~c->reduce.axes, c->in);
    job.length = make_nest(job.reduced, c->reduce.space, c->reduce.axes, c->in);
    job.outputs = job.kept_count * greatest_i64(1, divide_up(job.length, CHUNK));
    bool adds = kind == COMBINE_SUM || counts_ties(kind);
    job.lane_bits = group_bits(adds ? job.length : divide_up(job.length, VEC));
    job.columns =
        job.kept_count > 1 && llabs(job.kept.axis[0].stride[0]) < llabs(job.reduced.axis[0].stride[0]);

    int threads = 1 << (job.columns ? COLUMN_BLOCK_BITS : ROW_BLOCK_BITS);
    launch(d, function, divide_up(job.outputs, threads >> job.lane_bits), threads, job);
}

#define REDUCE_CASE(real, name, kind, inputs, suffix) \
    case REDUCE_##name:                               \
        return launch_reduce(d, c, reduce_kernel<real, row<kind, INPUT_COUNT inputs, term_##name##suffix>>);
#define F32_CASE(name, kind, inputs, term) REDUCE_CASE(float, name, kind, inputs, _f32)
#define F64_CASE(name, kind, inputs, term) REDUCE_CASE(double, name, kind, inputs, _f64)
#define I64_CASE(name, kind, inputs, term) REDUCE_CASE(int64_t, name, kind, inputs, _i64)

static void reduce_f32(device *d, const command *c) {
    switch (c->code) { F32_REDUCTIONS(F32_CASE) }
}

static void reduce_f64(device *d, const command *c) {
    switch (c->code) { F64_REDUCTIONS(F64_CASE) }
}

static void reduce_i64(device *d, const command *c) {
    switch (c->code) { I64_REDUCTIONS(I64_CASE) }
}

/* ---- Short columns of floats, such as a split product's partial sums ---- */

struct columns_job {
    const int *guard;
    const float *in;
    operand<float> out;
    int64_t count, pitch;
    int length;
};

/* The sum of every GAP-th lane from LANE on, in the order that command.h sets. */
template <int LANE, int GAP> DEVICE double lane_sum(const float (&terms)[LANES], int length) {
    if constexpr (GAP == LANES) {
        return 0.0 + terms[LANE];
    } else {
        double own = lane_sum<LANE, 2 * GAP>(terms, length);
        return LANE + GAP < length ? own + lane_sum<LANE + GAP, 2 * GAP>(terms, length) : own;
    }
}

/* A lane has at most one term, so a thread can be all the lanes of its column. Gain: 3x on wide's partial
 * sums. */
static __global__ void short_columns_kernel(const columns_job job) {
    int64_t column = thread_number();
    if (column >= job.count || is_halted(job.guard)) return;
    float terms[LANES];
#pragma unroll
    for (int l = 0; l < LANES; l++)
        terms[l] = l < job.length ? job.in[l * job.pitch + column] : 0;
    store_element(job.out.data, job.out.dtype, column, lane_sum<0, 1>(terms, job.length));
}

static bool sum_short_columns(device *d, const command *c) {
    const view *in = c->in[0];
    if (c->code != REDUCE_sum || c->compute != TPN_F32 || in->dtype != TPN_F32 || in->kind != IN_MEMORY)
        return false;
    device_nest<1> kept, reduced;
    int64_t count = make_nest(kept, c->reduce.space, ~c->reduce.axes, c->in);
    int64_t length = make_nest(reduced, c->reduce.space, c->reduce.axes, c->in);
    if (length > LANES || kept.rank != 1 || reduced.rank != 1 || kept.axis[0].stride[0] != 1) return false;
    launch(d, short_columns_kernel, divide_up(count, BLOCK), BLOCK,
           {guard_of(d, c), static_cast<float *>(in->data), operand_of<float>(c->out), count,
            reduced.axis[0].stride[0], (int)length});
    return true;
}

void tpn_cuda_reduce(device *d, const command *c) {
    if (sum_short_columns(d, c)) return;
    (c->compute == TPN_F32 ? reduce_f32 : c->compute == TPN_F64 ? reduce_f64 : reduce_i64)(d, c);
}
