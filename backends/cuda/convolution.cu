/* Convolution as an implicit matrix product, whose tiles gather the windows as they are loaded. Where there
 * are too few filters to fill a tile, as in a depthwise convolution, a direct kernel takes each output by
 * itself. */
#include "backends/cuda/products.cuh"

/* A thread for each output, or a warp where the terms lie along memory and their order is free. */
template <typename real>
static __global__ void direct_kernel(const __grid_constant__ convolution_job<real> job) {
    int lanes = 1 << job.lane_bits, lane = (int)threadIdx.x & (lanes - 1);
    int64_t output = thread_number() >> job.lane_bits, line = output / job.columns, batch = line / job.rows;
    if (batch >= job.batch || is_halted(job.guard)) return;
    int64_t row = line - batch * job.rows, column = output - line * job.columns;
    real sum = lane == 0 ? job.addend_of(batch, row, column) : -(real)0;
    sum = job.add_terms(sum, batch, row, column, lane, lanes, false);
    for (int gap = lanes / 2; gap > 0; gap /= 2)
        sum += __shfl_down_sync(WHOLE_WARP, sum, gap);
    if (lane == 0)
        job.out.set(job.out_at(batch, column) + row * job.out_row(), finished(job, batch, row, column, sum));
}

static int64_t reach_of(const window_axis &a) {
    return a.size + llabs(a.padding) + (a.outputs - 1) * a.stride + (a.taps - 1) * llabs(a.dilation);
}

bool tpn_cuda_convolution_is_tiled(const command *c) {
    const int64_t *filters = c->in[1]->layout->dim, *out = c->out->layout->dim;
    int64_t reach = greatest_i64(reach_of(c->convolution.down), reach_of(c->convolution.across));
    int64_t terms = filters[2] * filters[3] * filters[4], positions = out[2] * out[4] * out[5];
    return filters[1] > 2 &&
           greatest_i64(greatest_i64(reach, terms), greatest_i64(filters[1], positions)) < FAR;
}

template <typename real> static void convolve(device *d, const command *c) {
    convolution_job<real> job;
    make_job(job, d, c);
    if (tpn_cuda_convolution_is_tiled(c)) return launch_tiled(d, job);
    job.lane_bits = !d->reproducible && job.right.form & ALONG_TERMS && most_terms(job) >= 2 * WARP
                        ? group_bits(WARP)
                        : 0;
    launch(d, direct_kernel<real>, divide_up(c->out->layout->count << job.lane_bits, BLOCK), BLOCK, job);
}

void tpn_cuda_convolution(device *d, const command *c) {
    (c->compute == TPN_F32 ? convolve<float> : convolve<double>)(d, c);
}
