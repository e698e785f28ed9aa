/* Convolution as an implicit matrix product, whose tiles gather the windows as they are loaded. Where there
 * are too few filters to fill a tile, as in a depthwise convolution, a direct kernel does without. */
#include "backends/cuda/direct_convolution.cuh"

/* A thread for each output, for sizes that cursors do not reach. */
template <typename real>
static __global__ void far_kernel(const __grid_constant__ convolution_job<real> job) {
    int64_t line = thread_number() / job.columns, batch = line / job.rows;
    if (batch >= job.batch || is_halted(job.guard)) return;
    int64_t row = line - batch * job.rows, column = thread_number() - line * job.columns;
    job.out.set(job.out_at(batch, column) + row * job.out_row(),
                finished(job, batch, row, column, job.sum_of_terms(batch, row, column, false)));
}

static int64_t reach_of(const window_axis &a) {
    return a.size + llabs(a.padding) + (a.outputs - 1) * a.stride + (a.taps - 1) * llabs(a.dilation);
}

static int64_t extent_of(const view *v) {
    byte_span span = tpn_span_of(v);
    return (span.high - span.low) / element_size(v->dtype);
}

static bool suits_cursors(const command *c) {
    const int64_t *filters = c->in[1]->layout->dim, *out = c->out->layout->dim,
                  *stride = c->in[0]->layout->stride;
    double down = (double)reach_of(c->convolution.down), across = (double)reach_of(c->convolution.across);
    double in_plane = down * fmax(fabs((double)stride[3]), 1) + across * fmax(fabs((double)stride[4]), 1);
    int64_t terms = filters[2] * filters[3] * filters[4], positions = out[2] * out[4] * out[5];
    return extent_of(c->out) < 1LL << 31 && in_plane < FAR &&
           greatest_i64(greatest_i64(terms, positions), greatest_i64(filters[0], filters[1])) < FAR &&
           (double)greatest_i64(extent_of(c->in[0]), extent_of(c->in[1])) + 2 * in_plane < 0x1p31;
}

bool tpn_cuda_convolution_is_tiled(const command *c) {
    return c->in[1]->layout->dim[1] > 2 && suits_cursors(c);
}

template <typename real> static void convolve(device *d, const command *c) {
    convolution_job<real> job;
    make_job(job, d, c);
    if (tpn_cuda_convolution_is_tiled(c)) return launch_tiled(d, job);
    if (suits_cursors(c)) return launch_direct(d, job);
    launch(d, far_kernel<real>, divide_up(c->out->layout->count, BLOCK), BLOCK, job);
}

void tpn_cuda_convolution(device *d, const command *c) {
    (c->compute == TPN_F32 ? convolve<float> : convolve<double>)(d, c);
}
