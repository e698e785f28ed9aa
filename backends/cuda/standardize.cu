/* Standardising rows, and its gradient, with the bits of the reductions and maps that the op otherwise
 * issues. A group of threads takes a row, as in reduce.cu. It reads the row from memory once, and from the
 * cache after that. Gain: 3x on layer norm in nano. */
#include "backends/cuda/operands.cuh"

struct standardize_job {
    const float *x, *g;
    float *out, *products;
    double *mean, *inverse, epsilon;
    operand<float> weight, bias;
    int64_t rows;
    int length, lane_bits;
};

/* A thread's part of a row. Past the last row it has no elements, but takes part in the shuffles. */
struct row_lane {
    int64_t row, first;
    int lane, lanes, length;

    __device__ explicit row_lane(const standardize_job &job) {
        lanes = 1 << job.lane_bits;
        lane = (int)threadIdx.x & (lanes - 1);
        row = thread_number() >> job.lane_bits;
        length = row < job.rows ? job.length : 0;
        first = row * job.length;
    }

    template <typename Visit> __device__ void for_each(Visit visit) const {
#pragma unroll 4
        for (int i = lane; i < length; i += lanes)
            visit(i);
    }

    __device__ double total(double sum) const { return sum_of_warp(sum, lanes); }
};

DEVICE float entry(const operand<float> &o, int i) {
    return o.kind == IMMEDIATE ? o.immediate : static_cast<const float *>(o.data)[i];
}

static __global__ void standardize_kernel(const standardize_job job) {
    const row_lane own(job);
    const float *x = job.x + own.first;
    float *y = job.out + own.first;
    wait_for_previous_kernel();

    double sum = 0, squares = 0;
    own.for_each([&](int i) { sum += substitute_inf(x[i], INF_SUBSTITUTE); });
    double mean = own.total(sum) / job.length;
    own.for_each([&](int i) { squares += squared(deviation(x[i], mean)); });
    double inverse = inverse_spread(own.total(squares), job.length, job.epsilon);
    own.for_each([&](int i) {
        y[i] =
            (float)affine_in_float(deviation(x[i], mean) * inverse, entry(job.weight, i), entry(job.bias, i));
    });
    if (own.lane != 0 || own.length == 0) return;
    job.mean[own.row] = mean;
    job.inverse[own.row] = inverse;
}

static __global__ void standardize_gradient_kernel(const standardize_job job) {
    const row_lane own(job);
    const float *x = job.x + own.first, *g = job.g + own.first;
    float *out = job.out + own.first, *products = job.products;
    wait_for_previous_kernel();

    int64_t row = least_i64(own.row, job.rows - 1);
    double mean = job.mean[row], inverse = job.inverse[row], g_sum = 0, gy_sum = 0;
    own.for_each([&](int i) {
        double scaled = times_in_float(g[i], entry(job.weight, i));
        g_sum += scaled;
        gy_sum += chain_mul_f64(scaled, deviation(x[i], mean) * inverse);
    });
    double share = 1.0 / job.length, g_mean = own.total(g_sum) * share, gy_mean = own.total(gy_sum) * share;
    own.for_each([&](int i) {
        double scaled = times_in_float(g[i], entry(job.weight, i)), y = deviation(x[i], mean) * inverse;
        out[i] = (float)standardize_backward(x[i], mean, inverse, scaled, g_mean, gy_mean);
        if (products) products[own.first + i] = (float)times_in_float(g[i], y);
    });
}

void tpn_cuda_standardize(device *d, const command *c) {
    bool is_gradient = c->kind == COMMAND_STANDARDIZE_GRADIENT;
    const view *moments = is_gradient ? c->in[3] : c->second_out;
    standardize_job job = {};
    job.rows = moments->layout->count / 2;
    job.length = (int)(c->out->layout->count / job.rows);
    job.lane_bits = group_bits(job.length);
    job.x = static_cast<float *>(c->in[0]->data);
    job.weight = operand_of<float>(c->in[1]);
    job.out = static_cast<float *>(c->out->data);
    job.mean = static_cast<double *>(moments->data);
    job.inverse = job.mean + job.rows;
    if (is_gradient) {
        job.g = static_cast<float *>(c->in[2]->data);
        job.products = c->second_out ? static_cast<float *>(c->second_out->data) : nullptr;
    } else {
        job.bias = operand_of<float>(c->in[2]);
        job.epsilon = c->epsilon;
    }
    launch(d, is_gradient ? standardize_gradient_kernel : standardize_kernel,
           divide_up(job.rows << job.lane_bits, BLOCK), BLOCK, job);
}
