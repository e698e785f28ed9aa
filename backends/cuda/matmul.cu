/* Matrix products. A tiled kernel takes any strides, and gives each output one chain of fused multiply-adds.
 * Large products go to cuBLAS, unless the device is reproducible. */
#include "backends/cuda/operands.cuh"

/* A factor as lines that run along k: the rows of the left one, or the columns of the right. */
template <typename real> struct factor {
    const real *data;
    int64_t lines, batch_stride, line_stride, k_stride;
};

template <typename real> struct matmul_job {
    const int *guard;
    real *out;
    factor<real> left, right;
    const real *bias; /* or NULL */
    int64_t bias_stride, batch, k;
    bool strong_zero;
};

template <typename real> DEVICE real bias_of(const matmul_job<real> &job, int64_t column) {
    return job.bias ? job.bias[column * job.bias_stride] : 0;
}

template <typename real> DEVICE const real *line_of(const factor<real> &f, int64_t batch, int64_t line) {
    return f.data + batch * f.batch_stride + line * f.line_stride;
}

/* Stores an output. Under strong_zero, a NaN is first redone without the terms that have a factor of 0. */
template <typename real>
DEVICE void finish(const matmul_job<real> &job, int64_t batch, int64_t row, int64_t column, real sum) {
    if (job.strong_zero && sum != sum) {
        const real *a = line_of(job.left, batch, row), *b = line_of(job.right, batch, column);
        sum = bias_of(job, column);
#pragma unroll 1
        for (int64_t i = 0; i < job.k; i++, a += job.left.k_stride, b += job.right.k_stride)
            if (*a != 0 && *b != 0) sum = fma(*a, *b, sum);
    }
    job.out[(batch * job.left.lines + row) * job.right.lines + column] = sum;
}

/* ---- The tiled kernel ----
 * A block is SIDE x SIDE threads, and each of them holds REACH x REACH outputs. The block passes through k a
 * panel at a time, and fetches the next panel of each factor while it multiplies this one. */

enum { SIDE = 16, SHARE = 4 }; /* SHARE: the elements of a panel that one thread fetches */
static_assert(SIDE * SIDE == BLOCK);

template <typename real, int LINES> struct panel {
    static constexpr int DEPTH = BLOCK * SHARE / LINES;
    quad<real> line[LINES][DEPTH / QUAD + 1]; /* the spare quad spreads the lines over the banks */
};

/* One thread's part in copying a factor's panels. Neighbouring threads follow the shorter stride. */
template <typename real, int LINES> struct panel_copier {
    static constexpr int DEPTH = panel<real, LINES>::DEPTH;
    int line, k, line_step, k_step, lines_left;
    const real *next;
    int64_t step, panel_step;
    real held[SHARE];

    __device__ panel_copier(const factor<real> &f, int64_t batch, int64_t first_line) {
        int thread = (int)threadIdx.x;
        bool along_k = llabs(f.k_stride) <= llabs(f.line_stride);
        line = along_k ? thread / DEPTH : thread % LINES;
        k = along_k ? thread % DEPTH : thread / LINES;
        line_step = along_k ? BLOCK / DEPTH : 0;
        k_step = along_k ? 0 : BLOCK / LINES;
        lines_left = (int)least_i64(LINES, f.lines - first_line);
        next = line_of(f, batch, first_line + line) + k * f.k_stride;
        step = line_step * f.line_stride + k_step * f.k_stride;
        panel_step = DEPTH * f.k_stride;
    }

    __device__ void fetch(int64_t k_left, real padding) {
        int depth = (int)least_i64(DEPTH, k_left);
        for (int i = 0; i < SHARE; i++)
            held[i] = line + i * line_step < lines_left && k + i * k_step < depth ? next[i * step] : padding;
        next += panel_step;
    }

    __device__ void put(panel<real, LINES> &p) const {
        for (int i = 0; i < SHARE; i++)
            reinterpret_cast<real *>(p.line[line + i * line_step])[k + i * k_step] = held[i];
    }
};

template <typename real, int REACH>
static __global__ void __launch_bounds__(BLOCK) tiled_kernel(const matmul_job<real> job) {
    constexpr int LINES = SIDE * REACH, DEPTH = panel<real, LINES>::DEPTH;
    __shared__ panel<real, LINES> left, right;
    if (halted(job.guard)) return;
    unsigned across = (unsigned)divide_up(job.right.lines, LINES),
             down = (unsigned)divide_up(job.left.lines, LINES);
    int64_t batch = blockIdx.x / across / down;
    int64_t top = (int64_t)(blockIdx.x / across % down) * LINES,
            edge = (int64_t)(blockIdx.x % across) * LINES;
    int x = (int)threadIdx.x % SIDE, y = (int)threadIdx.x / SIDE;

    real sum[REACH][REACH];
    for (int c = 0; c < REACH; c++)
        for (int r = 0; r < REACH; r++)
            sum[r][c] = edge + x + c * SIDE < job.right.lines ? bias_of(job, edge + x + c * SIDE) : 0;

    /* Past the end of k the terms are -0 x +0, which changes no sum, not even the sign of a zero. */
    panel_copier<real, LINES> from_left(job.left, batch, top), from_right(job.right, batch, edge);
    from_left.fetch(job.k, -(real)0);
    from_right.fetch(job.k, 0);
    for (int64_t k_left = job.k; k_left > 0; k_left -= DEPTH) {
        from_left.put(left);
        from_right.put(right);
        __syncthreads();
        from_left.fetch(k_left - DEPTH, -(real)0);
        from_right.fetch(k_left - DEPTH, 0);
#pragma unroll
        for (int q = 0; q < DEPTH / QUAD; q++) {
            quad<real> a[REACH], b[REACH];
            for (int r = 0; r < REACH; r++) {
                a[r] = left.line[y + r * SIDE][q];
                b[r] = right.line[x + r * SIDE][q];
            }
            for (int i = 0; i < QUAD; i++)
                for (int r = 0; r < REACH; r++)
                    for (int c = 0; c < REACH; c++)
                        sum[r][c] = fma(a[r].item[i], b[c].item[i], sum[r][c]);
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < REACH * REACH; i++) {
        int64_t row = top + y + i / REACH * SIDE, column = edge + x + i % REACH * SIDE;
        if (row < job.left.lines && column < job.right.lines)
            finish(job, batch, row, column, sum[i / REACH][i % REACH]);
    }
}

/* Launches the largest tiles that still give most processors a block, and that the output half fills. */
template <typename real, int REACH> static void launch_tiled(device *d, const matmul_job<real> &job) {
    int64_t m = job.left.lines, n = job.right.lines, lines = SIDE * REACH;
    int64_t tiles = job.batch * divide_up(m, lines) * divide_up(n, lines);
    if constexpr (REACH > 1)
        if (4 * tiles < 3 * gpu_of(d)->processors || 2 * least_i64(m, n) <= lines)
            return launch_tiled<real, REACH / 2>(d, job);
    launch(d, tiled_kernel<real, REACH>, tiles, BLOCK, job);
}

/* ---- With cuBLAS ---- */

/* Adds the bias to a bare product, and repairs it. */
template <typename real> static __global__ void finish_kernel(const matmul_job<real> job) {
    int64_t i = thread_number(), line = i / job.right.lines, batch = line / job.left.lines;
    if (batch >= job.batch) return;
    int64_t column = i - line * job.right.lines;
    real sum = job.out[i];
    if (job.bias || sum != sum)
        finish(job, batch, line - batch * job.left.lines, column, sum + bias_of(job, column));
}

/* cuBLAS costs more to call. It wins on much work, and on a long k, which it can split. */
static bool suits_cublas(int64_t outputs, int64_t k) {
    return k > 2048 || (double)outputs * (double)k > 0x1p27;
}

template <typename real> static void matmul(device *d, const command *c) {
    const layout *a = c->in[0]->layout, *b = c->in[1]->layout;
    const view *bias = c->inputs == 3 ? c->in[2] : nullptr;
    matmul_job<real> job;
    job.guard = guard_of(d, c);
    job.out = static_cast<real *>(c->out->data);
    job.left = {static_cast<real *>(c->in[0]->data), a->dim[1], broadcast_stride(a, 3, 0), a->stride[1],
                a->stride[2]};
    job.right = {static_cast<real *>(c->in[1]->data), b->dim[2], broadcast_stride(b, 3, 0), b->stride[2],
                 b->stride[1]};
    job.bias = bias ? static_cast<real *>(bias->data) : nullptr;
    job.bias_stride = bias ? broadcast_stride(bias->layout, 1, 0) : 0;
    job.batch = c->out->layout->dim[0];
    job.k = a->dim[2];
    job.strong_zero = c->matmul.strong_zero;

    int64_t outputs = c->out->layout->count;
    if (d->reproducible || c->guarded || !suits_cublas(outputs, job.k) || !tpn_cublas_multiply(d, c))
        launch_tiled<real, 4>(d, job);
    else if (bias || job.strong_zero)
        launch(d, finish_kernel<real>, divide_up(outputs, BLOCK), BLOCK, job);
}

void tpn_cuda_matmul(device *d, const command *c) {
    (c->compute == TPN_F32 ? matmul<float> : matmul<double>)(d, c);
}
