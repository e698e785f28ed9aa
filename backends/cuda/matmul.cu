/* Matrix products. The tiled kernel takes any strides and dtypes. Large products go to cuBLAS, unless the
 * device is reproducible. */
#include "backends/cuda/operands.cuh"
#include "backends/cuda/products.cuh"

/* ---- Making the outputs from a bare product: adding the addend, repairing and rounding ---- */

enum { FINISHED_ROWS = 4 };

template <typename real> struct finishing_job : matmul_job<real> { float_array<real> bare; };

/* A thread takes WIDTH neighbours in each of a few rows, and has all their loads in flight at once.
 * Gain: 1.4x on this kernel in nano. */
template <typename real, typename stored, int WIDTH>
static __global__ void epilogue_kernel(const __grid_constant__ finishing_job<real> job) {
    int64_t across = job.columns / WIDTH, down = divide_up(job.rows, FINISHED_ROWS),
            group = thread_number() / across;
    int64_t batch = job.batch > 1 ? group / down : 0, top = (group - batch * down) * FINISHED_ROWS;
    if (group >= job.batch * down || is_halted(job.guard)) return;
    int64_t column = (thread_number() - group * across) * WIDTH,
            first = (batch * job.rows + top) * job.columns + column;
    neighbours<stored, WIDTH> bare[FINISHED_ROWS];
    for (int r = 0; r < FINISHED_ROWS; r++)
        if (top + r < job.rows)
            bare[r] = *reinterpret_cast<decltype(+bare)>(static_cast<stored *>(job.bare.data) + first +
                                                         r * job.columns);

    const int64_t *stride = job.addend_stride;
    real addend[VEC] = {-(real)0, -(real)0, -(real)0, -(real)0};
#pragma unroll
    for (int r = 0; r < FINISHED_ROWS; r++) {
        if (top + r >= job.rows) return;
        if (job.has_addend && (r == 0 || stride[1] != 0))
            load(addend, {{job.addend.data}, job.addend.dtype, IN_MEMORY},
                 {batch * stride[0] + (top + r) * stride[1] + column * stride[2], stride[2], WIDTH});
        bool changed = job.has_addend || job.bare.data != job.out.data || job.rules.bf16_result;
        real sum[VEC] = {};
        for (int i = 0; i < WIDTH; i++) {
            real x = sizeof(stored) == 2 ? (real)widen_16_bits(job.bare.dtype, (uint16_t)bare[r].item[i])
                                         : (real)bare[r].item[i];
            changed |= x != x;
            sum[i] = finished(job, batch, top + r, column + i, x + addend[i]);
        }
        if (changed)
            store<real>({{job.out.data}, job.out.dtype, IN_MEMORY}, {first + r * job.columns, 1, WIDTH}, sum);
    }
}

template <typename real, typename stored = real>
static void finish(device *d, const finishing_job<real> &job) {
    if constexpr (sizeof(real) == 4 && sizeof(stored) == 4)
        if (job.bare.dtype != TPN_F32) return finish<real, uint16_t>(d, job);
    bool in_fours = job.columns % VEC == 0 && reinterpret_cast<uintptr_t>(job.bare.data) % 16 == 0;
    int64_t threads = job.batch * divide_up(job.rows, FINISHED_ROWS) * (job.columns / (in_fours ? VEC : 1));
    launch(d, in_fours ? epilogue_kernel<real, stored, VEC> : epilogue_kernel<real, stored, 1>,
           divide_up(threads, BLOCK), BLOCK, job);
}

/* ---- Thin products whose terms lie along memory, as in a linear layer at batch 1 ---- */

/* No element of the right factor is used often enough to pay for shared memory. So each thread reads its own
 * chain of one output's terms, and the bits are those of a tile.
 * Gain: 1.6x on a row times 16-bit weights, on an H200. */
template <tpn_dtype RIGHT> static __global__ void thin_kernel(const __grid_constant__ matmul_job<float> job) {
    using stored = either<RIGHT == TPN_F32, float, uint16_t>;
    const int split = (int)threadIdx.x % THIN_SPLITS;
    const int64_t own = thread_number() / THIN_SPLITS, row = own % job.rows;
    const int64_t column = own / job.rows % job.columns, batch = own / job.rows / job.columns;
    if (batch >= job.batch || is_halted(job.guard)) return;

    const auto *left = job.left.line_in_vectors<float>(batch, row);
    const auto *right = job.right.line_in_vectors<stored>(batch, column);
    float chain = split == 0 ? job.addend_of(batch, row, column) : -0.0F;
#pragma unroll 8
    for (int64_t step = split; step < job.terms / VEC; step += THIN_SPLITS) {
        const vec4<float> a = left[step];
        const vec4<stored> b = right[step];
        unrolled<VEC>([&](int i) {
            chain = fma(a[i], RIGHT == TPN_F32 ? (float)b[i] : widen_16_bits(RIGHT, (uint16_t)b[i]), chain);
        });
    }

    const unsigned peers = ((1U << THIN_SPLITS) - 1) << (threadIdx.x % WARP - split);
    float sum = chain;
    unrolled<THIN_SPLITS - 1>([&](int before) { sum += __shfl_sync(peers, chain, before + 1, THIN_SPLITS); });
    if (split == 0)
        job.out.set(job.out_at(batch, column) + row * job.out_row(), finished(job, batch, row, column, sum));
}

static bool suits_thin_kernel(device *d, const matmul_job<float> &job) {
    return is_thin(job) && order_of(d, job).splits == THIN_SPLITS && job.left.dtype == TPN_F32 &&
           job.left.form & job.right.form & IN_VECTORS && !job.rules.bf16_factors;
}

static void launch_thin(device *d, const matmul_job<float> &job) {
    launch(d,
           job.right.dtype == TPN_F32   ? thin_kernel<TPN_F32>
           : job.right.dtype == TPN_F16 ? thin_kernel<TPN_F16>
                                        : thin_kernel<TPN_BF16>,
           divide_up(job.batch * job.rows * job.columns * THIN_SPLITS, BLOCK), BLOCK, job);
}

/* ---- The command ---- */

template <typename real> static void multiply_without_cublas(device *d, const command *c) {
    matmul_job<real> job;
    make_job(job, d, c);
    if constexpr (sizeof(real) == 4)
        if (suits_thin_kernel(d, job)) return launch_thin(d, job);
    launch_tiled(d, job);
}

void tpn_cuda_bare_product(device *d, const command *c, bare_product bare, void *to) {
    if (tpn_cublas_multiply(d, c, to)) return;
    view product = {to, c->out->layout, bare.dtype, IN_MEMORY, nullptr};
    command plain = *c;
    plain.out = &product;
    if (!bare.is_finished) {
        plain.inputs = 2;
        plain.matmul = {};
    }
    (c->compute == TPN_F32 ? multiply_without_cublas<float> : multiply_without_cublas<double>)(d, &plain);
}

template <typename real> static void matmul(device *d, const command *c) {
    bare_product bare;
    if (!tpn_cublas_takes(d, c, &bare)) return multiply_without_cublas<real>(d, c);
    void *product = bare.is_in_out ? c->out->data : c->workspace->data;
    tpn_cuda_bare_product(d, c, bare, product);
    if (bare.is_finished) return;
    finishing_job<real> job;
    make_job(job, d, c);
    job.bare = {product, bare.dtype};
    finish(d, job);
}

void tpn_cuda_matmul(device *d, const command *c) {
    (c->compute == TPN_F32 ? matmul<float> : matmul<double>)(d, c);
}
