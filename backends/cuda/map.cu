/* Elementwise kernels, one for each formula and compute type.
 *
 * A thread takes four neighbours on the innermost axis. On large work it loops, along or down the rows, and
 * keeps the inputs that are broadcast in that direction. Gain: 1.4x to 1.7x on a norm and its gradient. */
#include "backends/cuda/operands.cuh"

enum { MOST_ITERATIONS = 16, THREADS_A_PROCESSOR = 2048 };

template <typename real, int INPUTS> struct map_job {
    const int *guard;
    int64_t count;            /* of the nest's elements */
    int64_t width, height;    /* the two innermost axes, before they were cut */
    int iterations;           /* of a thread */
    bool down;                /* an iteration moves to the next row, or else further along this one */
    unsigned plain, moving;   /* a bit for each view: it lies in aligned fours; an iteration moves it */
    int64_t step[INPUTS + 1]; /* of an iteration */
    operand<real> views[INPUTS + 1]; /* the output comes last */
    device_nest<INPUTS + 1> nest;    /* over the first iterations; its rows are padded to whole fours */
};

template <typename real> DEVICE vec4<real> *vec4_at(const operand<real> &o, int64_t at) {
    return reinterpret_cast<vec4<real> *>(static_cast<real *>(o.data) + at);
}

/* Prefetching the next iteration gains 1.1x on a norm and its gradient. */
DEVICE void prefetch(const void *later) { asm volatile("prefetch.global.L2 [%0];" : : "l"(later)); }

template <typename real, int INPUTS, auto formula>
static __global__ void map_kernel(const map_job<real, INPUTS> job) {
    constexpr int OUT = INPUTS;
    const auto *axis = job.nest.axis;
    int64_t first = thread_number() * VEC, at[OUT + 1] = {};
    if (first >= job.count) return;
    int64_t row_left = job.width - locate(job.nest, first, at), pace = job.down ? 0 : axis[0].dim;
    int iterations = job.iterations;
    if (job.down)
        iterations = (int)least_i64(iterations, job.height - first / axis[0].dim % axis[1].dim * iterations);
    if (is_halted(job.guard)) return;

    vec4<real> x[MAX_INPUTS] = {}, y = {};
#pragma unroll 1
    for (unsigned stale = ~0U; iterations > 0 && row_left > 0;
         iterations--, row_left -= pace, stale = job.moving) {
        int count = (int)least_i64(VEC, row_left);
        unsigned plain = count == VEC ? job.plain : 0,
                 next = iterations > 1 && row_left > pace ? plain & job.moving : 0;
#pragma unroll
        for (int v = 0; v < INPUTS; v++) {
            if (!(stale >> v & 1)) continue;
            int64_t here = at[v];
            at[v] += job.step[v];
            if (next >> v & 1) prefetch(vec4_at(job.views[v], at[v]));
            if (plain >> v & 1)
                x[v] = *vec4_at(job.views[v], here);
            else
                load(x[v].item, job.views[v], {here, axis[0].stride[v], count});
        }
#pragma unroll
        for (int i = 0; i < VEC; i++) /* floats are cheaper to compute than to skip */
            if (sizeof(real) == 4 || i < count) y.item[i] = formula(ELEMENTS(x, i));
        if (plain >> OUT & 1)
            *vec4_at(job.views[OUT], at[OUT]) = y;
        else
            store(job.views[OUT], {at[OUT], axis[0].stride[OUT], count}, y.item);
        at[OUT] += job.step[OUT];
    }
}

/* Chooses the iterations, and cuts the nest down to the first of them. */
template <typename real, int INPUTS>
static void choose_iterations(map_job<real, INPUTS> &job, int64_t count, int processors) {
    auto &along = job.nest.axis[0], &down = job.nest.axis[1];
    job.width = along.dim;
    job.height = job.nest.rank > 1 ? down.dim : 1;

    job.iterations = (int)least_i64(MOST_ITERATIONS,
                                    greatest_i64(1, count / (processors * THREADS_A_PROCESSOR * VEC * 2)));
    int saved_along = 0;
    for (int v = 0; v < INPUTS && job.nest.rank > 1; v++)
        if (job.views[v].kind == IN_MEMORY) saved_along += (along.stride[v] == 0) - (down.stride[v] == 0);
    bool is_wide = job.width >= job.iterations * WARP * VEC,
         is_tall = job.height >= job.iterations && job.width >= WARP;
    job.down = job.iterations > 1 && is_tall && !(is_wide && saved_along > 0);
    if (!job.down && !is_wide) job.iterations = 1;

    along.dim = divide_up(job.width, VEC * (job.down ? 1 : job.iterations)) * VEC;
    if (job.down) down.dim = divide_up(job.height, job.iterations);
    job.count = count / job.width / job.height * along.dim * (job.down ? down.dim : job.height);
    job.plain = job.moving = 0;
    for (int v = 0; v <= INPUTS; v++) {
        const operand<real> &o = job.views[v];
        bool plain = o.kind == IN_MEMORY && o.dtype == dtype_for<real> && along.stride[v] == 1 &&
                     reinterpret_cast<uintptr_t>(o.data) % alignof(vec4<real>) == 0;
        for (int a = 1; a < job.nest.rank; a++)
            plain &= job.nest.axis[a].stride[v] % VEC == 0;
        job.step[v] = job.down ? down.stride[v] : along.stride[v] * along.dim;
        if (job.down) down.stride[v] *= job.iterations;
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
        if (v < INPUTS && !(tpn_inputs_read(c) >> v & 1)) job.views[v].kind = IMMEDIATE;
    }
    job.guard = guard_of(d, c);
    choose_iterations(job, make_nest(job.nest, c->out->layout, EVERY_AXIS, views), gpu_of(d)->processors);
    launch(d, function, divide_up(job.count, BLOCK * VEC), BLOCK, job);
}

#define MAP_CASE(real, name, inputs, suffix) \
    case FORMULA_##name:                     \
        return launch_map(d, c, map_kernel<real, INPUT_COUNT inputs, formula_##name##suffix>);
#define F32_CASE(name, inputs, ...) MAP_CASE(float, name, inputs, _f32)
#define F64_CASE(name, inputs, ...) MAP_CASE(double, name, inputs, _f64)
#define I64_CASE(name, inputs, ...) MAP_CASE(int64_t, name, inputs, _i64)

static void map_f32(device *d, const command *c) {
    switch (c->code) { F32_FORMULAS(F32_CASE) }
}

static void map_f64(device *d, const command *c) {
    switch (c->code) { F64_FORMULAS(F64_CASE) }
}

static void map_i64(device *d, const command *c) {
    switch (c->code) { I64_FORMULAS(I64_CASE) }
}

void tpn_cuda_map(device *d, const command *c) {
    (c->compute == TPN_F32 ? map_f32 : c->compute == TPN_F64 ? map_f64 : map_i64)(d, c);
}
