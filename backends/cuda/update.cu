/* The optimizers' step. One launch updates a batch of parameters, each cut into tiles of four elements a
 * thread. */
#include "backends/cuda/operands.cuh"

/* A batch is as many as fit the 4 KiB of a kernel's arguments. */
enum { BATCH = 64, TILE = BLOCK * VEC };

struct update_job {
    const int *guard;
    const uint8_t *condition;
    const double *rate;
    update_settings settings;
    update_rule rule;
    int count;
    unsigned tiles_before[BATCH + 1];
    param_arrays parameters[BATCH];
};

DEVICE bool is_called_off(const update_job &job) {
    bool halted = is_halted(job.guard);
    return halted | (job.condition && !*job.condition);
}

/* A launch of its own, as every tile of a parameter must see the counter after this step. */
static __global__ void count_step_kernel(const update_job job) {
    if (!is_called_off(job)) count_step(job.parameters[threadIdx.x].counter, job.settings);
}

template <typename real, auto prepare, auto update_weight>
DEVICE void update_vec4(const update_job &job, const param_arrays &p, span s) {
    bool called_off = is_called_off(job); /* which is looked at only once the other loads are under way */
    operand<real> weight = {{p.weight}, dtype_for<real>, IN_MEMORY},
                  gradient = {{p.gradient}, p.dtype, IN_MEMORY};
    operand<real> mean = {{p.mean}, dtype_for<real>, IN_MEMORY}, square = {{p.square}, mean.dtype, IN_MEMORY};
    real w[VEC] = {}, g[VEC] = {}, m[VEC] = {}, v[VEC] = {};
    if (job.rule == UPDATE_CLEAR) return called_off ? void() : store(gradient, s, g);

    bool has_mean = job.rule != UPDATE_SGD, has_square = job.rule == UPDATE_ADAM;
    load(w, weight, s);
    load(g, gradient, s);
    if (has_mean) load(m, mean, s);
    if (has_square) load(v, square, s);
    auto terms = prepare(job.rule, job.settings, *job.rate, *p.counter);
#pragma unroll
    for (int i = 0; i < VEC; i++)
        w[i] = update_weight(job.rule, terms, w[i], g[i], &m[i], &v[i]);
    if (called_off) return;
    store(weight, s, w);
    if (has_mean) store(mean, s, m);
    if (has_square) store(square, s, v);
}

static __global__ void update_kernel(const update_job job) {
    int which = 0;
    for (int step = BATCH / 2; step > 0; step /= 2)
        if (which + step < job.count && blockIdx.x >= job.tiles_before[which + step]) which += step;
    const param_arrays p = job.parameters[which];
    int64_t first = (int64_t)(blockIdx.x - job.tiles_before[which]) * TILE + threadIdx.x * VEC;
    if (first >= p.count) return;

    span s = {first, 1, (int)least_i64(VEC, p.count - first)};
    if (p.dtype == TPN_F64)
        update_vec4<double, prepare_update_f64, update_weight_f64>(job, p, s);
    else
        update_vec4<float, prepare_update_f32, update_weight_f32>(job, p, s);
}

template <typename Launch> static void for_each_batch(device *d, const command *c, Launch launch_batch) {
    update_job job = {};
    job.guard = gpu_of(d)->faults.raised;
    job.rule = (update_rule)c->code;
    if (job.rule != UPDATE_CLEAR) {
        job.condition = c->inputs ? static_cast<const uint8_t *>(c->in[0]->data) : nullptr;
        job.rate = c->update.rate;
        job.settings = *c->update.settings;
    }
    for (int done = 0; done < c->update.count; done += job.count) {
        job.count = (int)least_i64(BATCH, c->update.count - done);
        for (int i = 0; i < job.count; i++) {
            job.parameters[i] = c->update.arrays[done + i];
            job.tiles_before[i + 1] =
                job.tiles_before[i] + (unsigned)divide_up(job.parameters[i].count, TILE);
        }
        launch_batch(job);
    }
}

void tpn_cuda_count_step(device *d, const command *c) {
    for_each_batch(d, c, [&](const update_job &job) { launch(d, count_step_kernel, 1, job.count, job); });
}

void tpn_cuda_apply_update(device *d, const command *c) {
    for_each_batch(d, c, [&](const update_job &job) {
        if (job.tiles_before[job.count] > 0)
            launch(d, update_kernel, job.tiles_before[job.count], BLOCK, job);
    });
}

void tpn_cuda_update(device *d, const command *c) {
    if (c->code != UPDATE_CLEAR) tpn_cuda_count_step(d, c);
    tpn_cuda_apply_update(d, c);
}
