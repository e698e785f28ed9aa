/* Unfolding planes into their windows, and folding windows back. A thread takes one place in a plane, for all
 * the taps. Division is slow, so it happens once a thread, and in 32 bits where the sizes allow. */
#include "backends/cuda/cuda.cuh"

template <typename real> struct window_job {
    real *planes, *windows;
    int64_t count; /* of threads */
    window_plan plan;
};

DEVICE int64_t quotient(int64_t a, int64_t b) { return (a | b) >> 32 ? a / b : (unsigned)a / (unsigned)b; }

struct place {
    int64_t plane, row, column;
};

DEVICE place place_of(int64_t i, int64_t rows, int64_t columns) {
    int64_t line = quotient(i, columns), plane = quotient(line, rows);
    return {plane, line - plane * rows, i - line * columns};
}

template <typename real> static __global__ void unfold_kernel(const window_job<real> job) {
    const window_axis &down = job.plan.down, &across = job.plan.across;
    if (thread_number() >= job.count) return;
    place p = place_of(thread_number(), down.outputs, across.outputs);
    int64_t outputs = down.outputs * across.outputs;
    const real *plane = job.planes + p.plane * down.size * across.size;
    real *tap = job.windows + p.plane * down.taps * across.taps * outputs + p.row * across.outputs + p.column;
    await_turn();
    for (int64_t i = 0, y = p.row * down.stride - down.padding; i < down.taps; i++, y += down.dilation)
        for (int64_t j = 0, x = p.column * across.stride - across.padding; j < across.taps;
             j++, x += across.dilation, tap += outputs)
            *tap = y >= 0 && y < down.size && x >= 0 && x < across.size ? plane[y * across.size + x]
                                                                        : (real)job.plan.fill;
}

/* The output whose tap reads this input, or -1. */
DEVICE int64_t reader_of(const window_axis &a, int64_t input, int64_t tap) {
    int64_t from = input + a.padding - tap * a.dilation;
    if (from < 0) return -1;
    int64_t output = a.stride == 1 ? from : a.stride == 2 ? from >> 1 : quotient(from, a.stride);
    return output < a.outputs && output * a.stride == from ? output : -1;
}

template <typename real> static __global__ void fold_kernel(const window_job<real> job) {
    const window_axis &down = job.plan.down, &across = job.plan.across;
    if (thread_number() >= job.count) return;
    place p = place_of(thread_number(), down.size, across.size);
    int64_t outputs = down.outputs * across.outputs;
    const real *taps = job.windows + p.plane * down.taps * across.taps * outputs;
    real sum = 0;
    await_turn();
    for (int64_t i = 0; i < down.taps; i++) {
        int64_t y = reader_of(down, p.row, i);
        for (int64_t j = 0; y >= 0 && j < across.taps; j++) {
            int64_t x = reader_of(across, p.column, j);
            if (x >= 0) sum += taps[(i * across.taps + j) * outputs + y * across.outputs + x];
        }
    }
    job.planes[thread_number()] = sum;
}

template <typename real> static void move(device *d, const command *c, bool folds) {
    const window_plan &w = c->windows;
    const view *planes = folds ? c->out : c->in[0], *windows = folds ? c->in[0] : c->out;
    int64_t count = c->out->layout->count / (folds ? 1 : w.down.taps * w.across.taps);
    window_job<real> job = {static_cast<real *>(planes->data), static_cast<real *>(windows->data), count, w};
    launch(d, folds ? fold_kernel<real> : unfold_kernel<real>, divide_up(count, BLOCK), BLOCK, job);
}

void tpn_cuda_unfold(device *d, const command *c) {
    (c->compute == TPN_F32 ? move<float> : move<double>)(d, c, false);
}
void tpn_cuda_fold(device *d, const command *c) {
    (c->compute == TPN_F32 ? move<float> : move<double>)(d, c, true);
}
