/* The host's side of tiled_product.cuh: the jobs of commands, the order of their sums, and eager launches. */
#ifndef TAPELINE_CUDA_PRODUCTS_CUH
#define TAPELINE_CUDA_PRODUCTS_CUH

#include "backends/cuda/cuda.cuh"
#include "backends/cuda/matrices.cuh"
#include "backends/cuda/windows.cuh"

/* ---- Jobs. Their spare bytes are zero, so that the same job always gives the same generated code. ---- */

template <typename real> static void point_at(float_array<real> &array, const view *v) {
    array.data = v->data;
    array.dtype = v->dtype;
}

template <typename Job>
static void begin_job(Job &job, device *d, const command *c, const product_rules &rules, int addend_rank) {
    memset(static_cast<void *>(&job), 0, sizeof job);
    job.guard = guard_of(d, c);
    job.rules = rules;
    point_at(job.out, c->out);
    job.has_addend = c->inputs == 3;
    if (job.has_addend) point_at(job.addend, c->in[2]);
    for (int axis = 0; job.has_addend && axis < addend_rank; axis++)
        job.addend_stride[axis] = broadcast_stride(c->in[2]->layout, addend_rank, axis);
}

/* `steps` is the OR of the counts and the strides that must leave whole vectors. */
static inline bool has_whole_vectors(const view *v, int64_t steps) {
    return steps % VEC == 0 &&
           reinterpret_cast<intptr_t>(v->data) % least_i64(VEC * element_size(v->dtype), 16) == 0;
}

static inline int form_of(const view *v, bool along_terms, bool in_vectors) {
    return (along_terms ? ALONG_TERMS | (in_vectors ? IN_VECTORS : 0) : 0) |
           (element_size(v->dtype) == 2 ? IN_16_BITS : 0);
}

template <typename real> static void describe_matrix(matrix_factor<real> &f, const view *v, int line_axis) {
    const layout *l = v->layout;
    point_at(f, v);
    f.batch_stride = broadcast_stride(l, 3, 0);
    f.lines.stride = broadcast_stride(l, 3, line_axis);
    f.terms.stride = l->stride[3 - line_axis];
    f.form = form_of(v, f.lines.stride == 0 || llabs(f.terms.stride) <= llabs(f.lines.stride),
                     f.terms.stride == 1 &&
                         has_whole_vectors(v, l->dim[3 - line_axis] | f.lines.stride | f.batch_stride));
}

template <typename real> static void make_job(matmul_job<real> &job, device *d, const command *c) {
    const int64_t *dim = c->out->layout->dim;
    begin_job(job, d, c, c->matmul, 3);
    job.batch = dim[0];
    job.rows = dim[1];
    job.columns = dim[2];
    job.terms = c->in[0]->layout->dim[2];
    describe_matrix(job.left, c->in[0], 1);
    describe_matrix(job.right, c->in[1], 2);
}

static inline reciprocal reciprocal_of(int64_t divisor) {
    divisor = greatest_i64(least_i64(divisor, FAR), 1);
    unsigned shift = 0;
    while (1LL << shift < divisor)
        shift++;
    return {(unsigned)divide_up(1LL << (31 + shift), divisor), shift};
}

/* One of the two inner counters: how far it goes, and its step in memory. */
struct inner_counter {
    int64_t limit, stride;
};

/* Where the jumps wrap around, no cursor takes that step. */
static inline counters counters_of(int64_t count, int64_t outer_stride, inner_counter down,
                                   inner_counter across) {
    counters c = {};
    c.count = count;
    c.down = down.limit;
    c.across = across.limit;
    c.stride[0] = outer_stride;
    c.stride[1] = down.stride;
    c.stride[2] = across.stride;
    uint64_t row = (uint64_t)(across.limit - 1) * (uint64_t)across.stride;
    c.to_next_row = (int)((uint64_t)down.stride - row);
    c.to_next_plane =
        (int)((uint64_t)outer_stride - (uint64_t)(down.limit - 1) * (uint64_t)down.stride - row);
    c.per_down = reciprocal_of(down.limit);
    c.per_across = reciprocal_of(across.limit);
    return c;
}

/* The terms' axes are merged where they can be, as in filters that are contiguous. */
template <typename real> static void describe_filters(convolution_job<real> &job, const view *v) {
    const layout *l = v->layout;
    auto &f = job.left;
    loop_nest terms;
    tpn_make_loop_nest(&terms, l, 7U << 2, 1, &v);
    const int64_t *stride = terms.stride[0], outer = terms.rank == 3 ? stride[2] : 0;
    point_at(f, v);
    memcpy(job.filter_stride, l->stride + 2, sizeof job.filter_stride);
    f.groups = l->dim[0];
    f.group_stride = broadcast_stride(l, 5, 0);
    int64_t down = terms.rank == 3 && terms.count > 0 ? terms.dim[1] : FAR;
    int64_t across = terms.rank > 1 && terms.count > 0 ? terms.dim[0] : FAR;
    f.lines = counters_of(l->dim[1], 0, {1, 0}, {FAR, l->stride[1]});
    f.terms = counters_of(terms.count, outer, {down, stride[1]}, {across, stride[0]});

    int64_t chunks = job.chunk_terms < terms.count ? job.chunk_terms : 0;
    int64_t steps = terms.dim[0] | stride[1] | outer | l->stride[1] | f.group_stride | chunks;
    f.form =
        form_of(v, llabs(stride[0]) <= llabs(l->stride[1]), stride[0] == 1 && has_whole_vectors(v, steps));
}

template <typename real>
static void describe_windows(gathered_factor<real, true> &f, const view *v, window_axis y, window_axis x) {
    const int64_t *dim = v->layout->dim, *stride = v->layout->stride;
    int64_t outputs = y.outputs * x.outputs, taps = y.taps * x.taps;
    point_at(f, v);
    f.groups = dim[0];
    f.group_stride = broadcast_stride(v->layout, 5, 0);
    f.first = -y.padding * stride[3] - x.padding * stride[4];
    f.height = y.size;
    f.width = x.size;
    f.lines = counters_of(dim[1] * outputs, stride[1], {y.outputs, y.stride * stride[3]},
                          {x.outputs, x.stride * stride[4]});
    f.lines.pace_down = y.stride;
    f.lines.pace_across = x.stride;
    f.lines.origin_down = -y.padding;
    f.lines.origin_across = -x.padding;
    f.terms = counters_of(dim[2] * taps, stride[2], {y.taps, y.dilation * stride[3]},
                          {x.taps, x.dilation * stride[4]});
    f.terms.pace_down = y.dilation;
    f.terms.pace_across = x.dilation;
    f.form = form_of(v, taps > outputs, false);
}

template <typename real> static void make_job(convolution_job<real> &job, device *d, const command *c) {
    const auto &spec = c->convolution;
    const layout *out = c->out->layout;
    begin_job(job, d, c, spec.rules, 2);
    job.chunk_terms = spec.chunk_terms;
    describe_filters(job, c->in[1]);
    describe_windows(job.right, c->in[0], spec.down, spec.across);
    job.batch = out->dim[0] * out->dim[1];
    job.rows = job.left.lines.count;
    job.columns = job.right.lines.count;
    memcpy(job.out_stride, out->stride, sizeof job.out_stride);
}

/* Whether a convolution fills tiles. A depthwise one has too few filters. */
extern "C" bool tpn_cuda_convolution_is_tiled(const command *c);

template <typename real> static int64_t most_terms(const matmul_job<real> &job) { return job.terms; }
template <typename real> static int64_t most_terms(const convolution_job<real> &job) {
    return least_i64(job.chunk_terms, job.right.terms.count);
}

/* ---- The order of the sums, which eager and generated kernels share ---- */

struct sum_order {
    bool on_tensor_cores;
    int splits;
};

enum { THIN_SPLITS = 16 };

/* A row or two of a long product only stream through the right factor. */
template <typename Job> static bool is_thin(const Job &job) {
    return Job::IS_MATMUL && job.rows <= 2 && most_terms(job) >= 256;
}

/* The terms are split where the outputs alone would leave processors idle. Gain: 1.1x on the replayed mlp and
 * gpt steps. A reproducible device does not split, so each output takes its terms in order. */
template <typename Job> static sum_order order_of(device *d, const Job &job) {
    int64_t outputs = job.batch * job.rows * job.columns, enough = 2 * gpu_of(d)->processors * 64 * 64 / 3;
    bool in_bf16 = job.rules.bf16_factors || (job.left.dtype == TPN_BF16 && job.right.dtype == TPN_BF16);
    bool on_tensor_cores = in_bf16 && gpu_of(d)->has_tensor_cores && !d->reproducible;
    if (!d->reproducible && !on_tensor_cores && is_thin(job)) return {false, THIN_SPLITS};
    if (d->reproducible || most_terms(job) <= 64 || outputs >= enough) return {on_tensor_cores, 1};
    return {on_tensor_cores, 4 * outputs >= enough || most_terms(job) < 256 ? 4 : on_tensor_cores ? 8 : 16};
}

/* ---- Eager kernels, with a few tiles ---- */

template <typename Cores, typename Job>
static __global__ void __launch_bounds__(BLOCK, sizeof(typename Job::real) == 4 ? 2 : 1)
    tiled_kernel(const __grid_constant__ Job job) {
    constexpr int TILE = Cores::TILE_COLUMNS;
    const product_block<Cores, Job> block(job);
    if (is_halted(job.guard)) return;
    block.multiply();
    int row = (int)threadIdx.x / TILE, column = (int)threadIdx.x % TILE;
    if (column >= block.columns) return;
    int64_t at = job.out_at(block.batch, block.edge + column) + (block.top + row) * job.out_row();
#pragma unroll(TILE == 64 ? 2 : 1)
    for (; row < block.rows; row += BLOCK / TILE, at += BLOCK / TILE * job.out_row())
        job.out.set(at, finished(job, block.batch, block.top + row, block.edge + column,
                                 block.template sums_at<1>(row, column)[0]));
}

template <typename Cores, typename Job> static void launch_tiles(device *d, const Job &job) {
    int64_t tiles =
        job.batch * divide_up(job.rows, Cores::TILE_ROWS) * divide_up(job.columns, Cores::TILE_COLUMNS);
    size_t bytes = sizeof(typename product_block<Cores, Job>::shared_memory);
    bool is_long = most_terms(job) * Cores::TILE_ROWS * Cores::TILE_COLUMNS >= 1 << 20;
    launch(d, tiled_kernel<Cores, Job>, tiles, BLOCK, job,
           is_long && tiles <= gpu_of(d)->processors ? bytes_for_at_most(d, 1, bytes) : bytes);
}

/* Without splits, it takes the largest tiles that give most processors a block, and that are half full. */
template <typename Job> static void launch_tiled(device *d, const Job &job) {
    using real = typename Job::real;
    constexpr int DEPTH = 256 / sizeof(real);
    sum_order order = order_of(d, job);
    if constexpr (sizeof(real) == 4)
        if (order.on_tensor_cores)
            return (order.splits == 1   ? launch_tiles<tensor_cores<real, 64, 64, 64, 1, 32>, Job>
                    : order.splits == 4 ? launch_tiles<tensor_cores<real, 32, 32, 128, 4, 32>, Job>
                                        : launch_tiles<tensor_cores<real, 16, 16, 256, 8, 16>, Job>)(d, job);
    if constexpr (sizeof(real) == 4 && Job::IS_MATMUL) /* a square tile would be mostly empty */
        if (order.splits == THIN_SPLITS && is_thin(job))
            return launch_tiles<ordinary_cores<real, 2, 32, 256, THIN_SPLITS, 1>>(d, job);

    auto fills = [&](int64_t side) {
        int64_t tiles = job.batch * divide_up(job.rows, side) * divide_up(job.columns, side);
        return 3 * tiles >= 2 * gpu_of(d)->processors && 2 * least_i64(job.rows, job.columns) > side;
    };
    (order.splits == 16  ? launch_tiles<ordinary_cores<real, 16, 16, 4 * DEPTH, 16, 4>, Job>
     : order.splits == 4 ? launch_tiles<ordinary_cores<real, 32, 32, 2 * DEPTH, 4, 4>, Job>
     : fills(64)         ? launch_tiles<ordinary_cores<real, 64, 64, DEPTH, 1, 4>, Job>
     : fills(32)         ? launch_tiles<ordinary_cores<real, 32, 32, DEPTH, 1, 2>, Job>
                         : launch_tiles<ordinary_cores<real, 16, 16, 64, 1, 1>, Job>)(d, job);
}

#endif
