/* Elementwise kernels, one for each formula and compute type.
 *
 * A thread takes a quad of the innermost axis, or one element where quads would leave the card idle. On large
 * work it takes several turns, along or down the rows, and keeps the inputs that are broadcast that way. */
#include "backends/cuda/operands.cuh"

enum { MOST_TURNS = 16, THREADS_A_PROCESSOR = 2048 };

template <typename real, int INPUTS> struct map_job {
    const int *guard;
    int64_t count;            /* of the path's elements */
    int64_t width, height;    /* the two innermost axes, before they were cut */
    int run, turns;           /* the elements of a turn, and the turns of a thread */
    bool down;                /* a turn leads to the next row, or else one row of the path further along */
    unsigned plain, moving;   /* a bit for each view: it lies in aligned quads; a turn changes its place */
    int64_t step[INPUTS + 1]; /* of a turn */
    operand<real> views[INPUTS + 1]; /* the output comes last */
    route<INPUTS + 1> path;          /* over the first turns; its rows are padded to whole runs */
};

template <typename real> DEVICE quad<real> *quad_at(const operand<real> &o, int64_t at) {
    return reinterpret_cast<quad<real> *>(static_cast<real *>(o.data) + at);
}

/* Claims to change a load's offset, so that the compiler drops both where an input is unused. */
DEVICE void prefetch(const void *later, int64_t &offset) {
    asm("prefetch.global.L2 [%1];" : "+l"(offset) : "l"(later));
}

template <typename real, typename Row>
static __global__ void map_kernel(const map_job<real, Row::inputs> job) {
    constexpr int OUT = Row::inputs;
    const auto *axis = job.path.axis;
    int64_t first = thread_number() * job.run, at[OUT + 1] = {};
    if (first >= job.count) return;
    int64_t row_left = job.width - locate(job.path, first, at), pace = job.down ? 0 : axis[0].dim;
    int turns = job.turns;
    if (job.down) turns = (int)least_i64(turns, job.height - first / axis[0].dim % axis[1].dim * turns);
    if (halted(job.guard)) return;

    quad<real> x[MAX_INPUTS] = {}, y = {};
#pragma unroll 1
    for (unsigned stale = ~0U; turns > 0 && row_left > 0; turns--, row_left -= pace, stale = job.moving) {
        int count = (int)least_i64(job.run, row_left);
        unsigned plain = count == QUAD ? job.plain : 0,
                 next = turns > 1 && row_left > pace ? plain & job.moving : 0;
#pragma unroll
        for (int v = 0; v < Row::inputs; v++) {
            if (!(stale >> v & 1)) continue;
            int64_t here = at[v];
            at[v] += job.step[v];
            if (next >> v & 1) prefetch(quad_at(job.views[v], at[v]), here);
            if (plain >> v & 1)
                x[v] = *quad_at(job.views[v], here);
            else
                load(x[v].item, job.views[v], {here, axis[0].stride[v], count});
        }
#pragma unroll
        for (int i = 0; i < QUAD; i++) /* floats are cheaper to compute than to skip */
            if (sizeof(real) == 4 || i < count) y.item[i] = Row::value(ROW_ARGUMENTS(x, i));
        if (plain >> OUT & 1)
            *quad_at(job.views[OUT], at[OUT]) = y;
        else
            store(job.views[OUT], {at[OUT], axis[0].stride[OUT], count}, y.item);
        at[OUT] += job.step[OUT];
    }
}

/* Chooses the turns, and cuts the path down to the first of them. */
template <typename real, int INPUTS>
static void plan_turns(map_job<real, INPUTS> &job, int64_t count, int processors) {
    auto &along = job.path.axis[0], &down = job.path.axis[1];
    job.width = along.dim;
    job.height = job.path.rank > 1 ? down.dim : 1;
    job.run = count <= processors * BLOCK ? 1 : QUAD;
    job.turns =
        (int)least_i64(MOST_TURNS, greatest_i64(1, count / (processors * THREADS_A_PROCESSOR * QUAD * 2)));
    int saved_along = 0;
    for (int v = 0; v < INPUTS && job.path.rank > 1; v++)
        if (job.views[v].kind == IN_MEMORY) saved_along += (along.stride[v] == 0) - (down.stride[v] == 0);
    bool is_wide = job.width >= job.turns * WARP * QUAD,
         is_tall = job.height >= job.turns && job.width >= WARP;
    job.down = job.turns > 1 && is_tall && !(is_wide && saved_along > 0);
    if (!job.down && !is_wide) job.turns = 1;

    along.dim = divide_up(job.width, job.run * (job.down ? 1 : job.turns)) * job.run;
    if (job.down) down.dim = divide_up(job.height, job.turns);
    job.count = count / job.width / job.height * along.dim * (job.down ? down.dim : job.height);
    job.plain = job.moving = 0;
    for (int v = 0; v <= INPUTS; v++) {
        const operand<real> &o = job.views[v];
        bool plain = o.kind == IN_MEMORY && o.dtype == dtype_for<real> && along.stride[v] == 1 &&
                     reinterpret_cast<uintptr_t>(o.data) % alignof(quad<real>) == 0;
        for (int a = 1; a < job.path.rank; a++)
            plain &= job.path.axis[a].stride[v] % QUAD == 0;
        job.step[v] = job.down ? down.stride[v] : along.stride[v] * along.dim;
        if (job.down) down.stride[v] *= job.turns;
        job.plain |= (unsigned)plain << v;
        job.moving |= (unsigned)(job.step[v] != 0) << v;
    }
}

template <typename real, int INPUTS>
static void launch_map(device *d, const command *c, void (*function)(map_job<real, INPUTS>)) {
    map_job<real, INPUTS> job;
    const view *views[INPUTS + 1];
    for (int v = 0; v <= INPUTS; v++) {
        views[v] = v < INPUTS ? c->in[v] : c->out;
        job.views[v] = operand_of<real>(views[v]);
    }
    job.guard = guard_of(d, c);
    plan_turns(job, plan_route(job.path, c->out->layout, EVERY_AXIS, views), gpu_of(d)->processors);
    launch(d, function, divide_up(job.count, BLOCK * job.run), BLOCK, job);
}

/* For each type: a struct for each row of its table, and a switch that picks among their kernels. */
#define ROW(name, count, expression)                                     \
    struct F(name##_row) {                                               \
        static constexpr int inputs = count;                             \
        DEVICE real value(ROW_PARAMETERS) { return (real)(expression); } \
    };
#define CASE(name, ...)  \
    case FORMULA_##name: \
        return launch_map(d, c, map_kernel<real, F(name##_row)>);
#define STAMP(formulas, reductions)                    \
    formulas(ROW);                                     \
    static void F(map)(device * d, const command *c) { \
        switch (c->code) { formulas(CASE) }            \
    }
#include "backends/cuda/each_type.inc"

void tpn_cuda_map(device *d, const command *c) {
    (c->compute == TPN_F32 ? map_f32 : c->compute == TPN_F64 ? map_f64 : map_i64)(d, c);
}
