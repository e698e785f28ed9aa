/* Convolution as an implicit matrix product, whose tiles gather the windows as they are loaded. Where there
 * are too few filters to fill a tile, as in a depthwise convolution, a direct kernel does without. */
#include "backends/cuda/products.cuh"

enum { OWN_COLUMNS = 9 }; /* as many as a 3 x 3 filter's gradient has */

/* A thread takes a few outputs of one filter, which share the work of finding each term. It has a warp's help
 * where the terms lie along memory and their order is free. Gain: 4x on a depthwise convolution, both ways.
 */
template <typename real, int LANE_COUNT, bool CONVERTS>
static __global__ void direct_kernel(const __grid_constant__ convolution_job<real> job) {
    const auto &filters = job.left;
    const auto &image = job.right;
    const unsigned columns = (unsigned)job.columns, across = (columns - 1) / OWN_COLUMNS + 1;
    const unsigned own = (unsigned)(thread_number() / LANE_COUNT), line = own / across,
                   batch = line / (unsigned)job.rows;
    const unsigned row = line - batch * (unsigned)job.rows, first_column = own - line * across;
    if (batch >= job.batch || is_halted(job.guard)) return;

    const int lane = (int)threadIdx.x % LANE_COUNT,
              filter = filters.origin(batch) + (int)row * (int)filters.lines.stride[2];
    auto factor_at = [&](const float_array<real> &from, int at) {
        return CONVERTS ? job.as_factor(from[at]) : from.template load_as<real>(at);
    };
    const real start = lane == 0 ? job.addend_of(batch, row, 0) : -(real)0;
    counters::cursor windows[OWN_COLUMNS];
    real sum[OWN_COLUMNS];
    unrolled<OWN_COLUMNS>([&](int i) {
        windows[i] = image.lines.seek(min(first_column + i * across, columns - 1), 1);
        windows[i].at += image.origin(batch);
        sum[i] = start;
    });
    const int first = (int)job.first_term(batch) + lane, end = first - lane + (int)job.terms_of(batch);
    counters::cursor weight = filters.terms.seek(first, 1), tap = image.terms.seek(first, 1);
    for (int term = first; term < end; term += LANE_COUNT) {
        real w = factor_at(filters, filter + weight.at);
        unrolled<OWN_COLUMNS>([&](int i) {
            sum[i] =
                fma(w, image.has(windows[i], tap) ? factor_at(image, windows[i].at + tap.at) : 0, sum[i]);
        });
        if constexpr (LANE_COUNT == 1) {
            filters.terms.step(weight, 1);
            image.terms.step(tap, 1);
        } else {
            weight = filters.terms.seek(term + LANE_COUNT, 1);
            tap = image.terms.seek(term + LANE_COUNT, 1);
        }
    }
    unrolled<OWN_COLUMNS>([&](int i) {
        real total = sum_of_warp(sum[i], LANE_COUNT);
        unsigned column = first_column + i * across;
        if (lane == 0 && column < columns)
            job.out.set(job.out_at(batch, column) + row * job.out_row(),
                        finished(job, batch, row, column, total));
    });
}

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
    return c->out->layout->count < 1LL << 31 && in_plane < FAR &&
           greatest_i64(greatest_i64(terms, positions), filters[1]) < FAR &&
           (double)greatest_i64(extent_of(c->in[0]), extent_of(c->in[1])) + 2 * in_plane < 0x1p31;
}

bool tpn_cuda_convolution_is_tiled(const command *c) {
    return c->in[1]->layout->dim[1] > 2 && suits_cursors(c);
}

template <typename real> static void convolve(device *d, const command *c) {
    convolution_job<real> job;
    make_job(job, d, c);
    if (tpn_cuda_convolution_is_tiled(c)) return launch_tiled(d, job);
    if (!suits_cursors(c))
        return launch(d, far_kernel<real>, divide_up(c->out->layout->count, BLOCK), BLOCK, job);
    bool by_warps = !d->reproducible && job.right.form & ALONG_TERMS && most_terms(job) >= 2 * WARP;
    int64_t threads = job.batch * job.rows * divide_up(job.columns, OWN_COLUMNS) * (by_warps ? WARP : 1);
    bool converts = job.rules.bf16_factors || (job.left.form | job.right.form) & IN_16_BITS;
    launch(d,
           by_warps ? (converts ? direct_kernel<real, WARP, true> : direct_kernel<real, WARP, false>)
                    : (converts ? direct_kernel<real, 1, true> : direct_kernel<real, 1, false>),
           divide_up(threads, BLOCK), BLOCK, job);
}

void tpn_cuda_convolution(device *d, const command *c) {
    (c->compute == TPN_F32 ? convolve<float> : convolve<double>)(d, c);
}
