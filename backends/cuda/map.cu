/* Elementwise kernels, one for each formula and compute type. A thread takes a quad of the innermost axis. */
#include "backends/cuda/operands.cuh"

template <typename real, int INPUTS> struct map_job {
    const int *guard;
    int64_t count, width;            /* all elements with the padding, and one row's without */
    operand<real> views[INPUTS + 1]; /* the output comes last */
    route<INPUTS + 1> path;          /* its rows are padded to whole quads */
};

template <typename real, typename Row>
static __global__ void map_kernel(const map_job<real, Row::inputs> job) {
    constexpr int OUT = Row::inputs;
    int64_t first = thread_number() * QUAD, at[OUT + 1] = {};
    if (first >= job.count) return;
    int count = (int)least_i64(QUAD, job.width - locate(job.path, first, at));
    if (halted(job.guard)) return;

    real x[MAX_INPUTS][QUAD] = {}, y[QUAD] = {};
#pragma unroll
    for (int v = 0; v < Row::inputs; v++)
        load(x[v], job.views[v], {at[v], job.path.axis[0].stride[v], count});
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        if (i < count) y[i] = Row::value(ROW_ARGUMENTS(x, i));
    store(job.views[OUT], {at[OUT], job.path.axis[0].stride[OUT], count}, y);
}

template <typename real, int INPUTS>
static void launch_map(device *d, const command *c, void (*function)(map_job<real, INPUTS>)) {
    map_job<real, INPUTS> job;
    const view *views[INPUTS + 1];
    for (int v = 0; v <= INPUTS; v++) {
        views[v] = v < INPUTS ? c->in[v] : c->out;
        job.views[v] = operand_of<real>(views[v]);
    }
    int64_t count = plan_route(job.path, c->out->layout, EVERY_AXIS, views);
    job.guard = guard_of(d, c);
    job.width = job.path.axis[0].dim;
    job.path.axis[0].dim = divide_up(job.width, QUAD) * QUAD;
    job.count = count / job.width * job.path.axis[0].dim;
    launch(d, function, divide_up(job.count, BLOCK * QUAD), BLOCK, job);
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
#include "backends/cuda/stamp.inc"

void tpn_cuda_map(device *d, const command *c) {
    (c->compute == TPN_F32 ? map_f32 : c->compute == TPN_F64 ? map_f64 : map_i64)(d, c);
}
