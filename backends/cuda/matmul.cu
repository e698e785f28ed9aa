/* Matrix products. A tiled kernel takes any strides. On a reproducible device it gives each output one chain
 * of fused multiply-adds; otherwise it may share k among threads, and large products go to cuBLAS. */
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
    const real *addend, *bare; /* the first may be NULL; the second is cuBLAS's product */
    int64_t addend_stride[3], batch, k;
    bool strong_zero;
};

template <typename real>
DEVICE real addend_of(const matmul_job<real> &job, int64_t batch, int64_t row, int64_t column) {
    const int64_t *stride = job.addend_stride;
    return job.addend ? job.addend[batch * stride[0] + row * stride[1] + column * stride[2]] : 0;
}

template <typename real> DEVICE const real *line_of(const factor<real> &f, int64_t batch, int64_t line) {
    return f.data + batch * f.batch_stride + line * f.line_stride;
}

/* An output from its sum. Under strong_zero, a NaN is redone without the terms that have a factor of 0. */
template <typename real>
DEVICE real repaired(const matmul_job<real> &job, int64_t batch, int64_t row, int64_t column, real sum) {
    if (job.strong_zero && sum != sum) {
        const real *a = line_of(job.left, batch, row), *b = line_of(job.right, batch, column);
        sum = addend_of(job, batch, row, column);
#pragma unroll 1
        for (int64_t i = 0; i < job.k; i++, a += job.left.k_stride, b += job.right.k_stride)
            if (*a != 0 && *b != 0) sum = fma(*a, *b, sum);
    }
    return sum;
}

/* ---- The tiled kernel ----
 * A block computes LINES x LINES outputs, and a thread holds REACH x REACH sums. Where that leaves threads
 * over, they form several crews, which take turns along k. The block passes through k a panel at a time, and
 * fetches the next panel of each factor while it multiplies this one. */

template <typename real, int LINES, int SHARE> struct panel {
    static constexpr int QUADS = BLOCK * SHARE / LINES; /* SHARE: the quads that one thread fetches */
    quad<real> line[LINES][QUADS + 1];                  /* the spare quad spreads the lines over the banks */
};

/* One thread's part in copying a factor's panels. Neighbouring threads follow the shorter stride. */
template <typename real, int LINES, int SHARE> struct panel_copier {
    static constexpr int QUADS = panel<real, LINES, SHARE>::QUADS;
    int line, q, line_step, q_step, lines_left;
    bool aligned;
    const real *next;
    int64_t step, k_stride;
    quad<real> held[SHARE];

    __device__ panel_copier(const factor<real> &f, int64_t batch, int64_t first_line) {
        int thread = (int)threadIdx.x;
        bool along_k = llabs(f.k_stride) <= llabs(f.line_stride);
        line = along_k ? thread / QUADS : thread % LINES;
        q = along_k ? thread % QUADS : thread / LINES;
        line_step = along_k ? BLOCK / QUADS : 0;
        q_step = along_k ? 0 : BLOCK / LINES;
        lines_left = (int)least_i64(LINES, f.lines - first_line);
        k_stride = f.k_stride;
        next = line_of(f, batch, first_line + line) + q * QUAD * k_stride;
        step = line_step * f.line_stride + q_step * QUAD * k_stride;
        aligned = is_quad(next, {0, k_stride, QUAD}); /* then so is every step, which is a multiple of QUAD */
    }

    __device__ void fetch(int64_t k_left, real padding) {
        int depth = (int)least_i64(QUADS * QUAD, k_left);
        for (int i = 0; i < SHARE; i++) {
            const real *p = next + i * step;
            int count = line + i * line_step < lines_left ? depth - (q + i * q_step) * QUAD : 0;
            if (aligned && count >= QUAD)
                held[i] = *reinterpret_cast<const quad<real> *>(p);
            else
                for (int j = 0; j < QUAD; j++)
                    held[i].item[j] = j < count ? p[j * k_stride] : padding;
        }
        next += QUADS * QUAD * k_stride;
    }

    __device__ void put(panel<real, LINES, SHARE> &p) const {
        for (int i = 0; i < SHARE; i++)
            p.line[line + i * line_step][q + i * q_step] = held[i];
    }
};

template <typename real, int LINES, int REACH>
static __global__ void __launch_bounds__(BLOCK, sizeof(real) == 4 ? 2 : 1)
    tiled_kernel(const matmul_job<real> job) {
    constexpr int SIDE = LINES / REACH, CREWS = BLOCK / (SIDE * SIDE);
    constexpr int SHARE = sizeof(real) == 4 ? REACH : (REACH + 1) / 2,
                  QUADS = panel<real, LINES, SHARE>::QUADS;
    __shared__ union {
        panel<real, LINES, SHARE> panels[2];
        real sums[CREWS][LINES * LINES + SIDE];
    } shared;
    unsigned across = (unsigned)divide_up(job.right.lines, LINES),
             down = (unsigned)divide_up(job.left.lines, LINES);
    int64_t batch = blockIdx.x / across / down;
    int64_t top = (int64_t)(blockIdx.x / across % down) * LINES,
            edge = (int64_t)(blockIdx.x % across) * LINES;
    int thread = (int)threadIdx.x, x = thread % SIDE, y = thread / SIDE % SIDE,
        crew = CREWS > 1 ? thread / (SIDE * SIDE) : 0;
    panel_copier<real, LINES, SHARE> from_left(job.left, batch, top), from_right(job.right, batch, edge);
    int rows = from_left.lines_left, columns = from_right.lines_left;
    if (halted(job.guard)) return;

    /* Adding -0 changes no sum, not even the sign of a zero. So the other crews start from that, and past the
     * end of k the terms are -0 x +0. */
    from_left.fetch(job.k, -(real)0);
    from_right.fetch(job.k, 0);
    real sum[REACH][REACH];
    for (int i = 0; i < REACH * REACH; i++)
        sum[i / REACH][i % REACH] = crew == 0 ? 0 : -(real)0;
    if (job.addend && crew == 0) {
        const int64_t *stride = job.addend_stride;
        const real *addend = job.addend + batch * stride[0] + (top + y) * stride[1] + (edge + x) * stride[2];
        for (int r = 0; r < REACH; r++, addend += SIDE * stride[1])
            for (int c = 0; c < REACH; c++)
                if (y + r * SIDE < rows && x + c * SIDE < columns) sum[r][c] = addend[c * SIDE * stride[2]];
    }

    for (int64_t k_left = job.k; k_left > 0;) {
        from_left.put(shared.panels[0]);
        from_right.put(shared.panels[1]);
        __syncthreads();
        int quads = (int)least_i64(QUADS, divide_up(k_left, QUAD));
        k_left -= QUADS * QUAD;
        if (k_left > 0) {
            from_left.fetch(k_left, -(real)0);
            from_right.fetch(k_left, 0);
        }
#pragma unroll(REACH == 4 ? 2 : 4)
        for (int q = crew; q < quads; q += CREWS) {
            quad<real> a[REACH], b[REACH];
            for (int r = 0; r < REACH; r++) {
                a[r] = shared.panels[0].line[y + r * SIDE][q];
                b[r] = shared.panels[1].line[x + r * SIDE][q];
            }
            for (int i = 0; i < QUAD; i++)
                for (int r = 0; r < REACH; r++)
                    for (int c = 0; c < REACH; c++)
                        sum[r][c] = fma(a[r].item[i], b[c].item[i], sum[r][c]);
        }
        __syncthreads();
    }

    for (int r = 0; r < REACH; r++)
        for (int c = 0; c < REACH; c++)
            shared.sums[crew][(y + r * SIDE) * LINES + x + c * SIDE] = sum[r][c];
    __syncthreads();
    int row = thread / LINES, column = thread % LINES;
    real *out = job.out + (batch * job.left.lines + top + row) * job.right.lines + edge + column;
    if (column >= columns) return;
#pragma unroll(CREWS == 1 && REACH == 4 ? 4 : 1)
    for (; row < rows; row += BLOCK / LINES, out += BLOCK / LINES * job.right.lines) {
        real total = shared.sums[0][row * LINES + column];
        for (int other = 1; other < CREWS; other++)
            total += shared.sums[other][row * LINES + column];
        *out = repaired(job, batch, top + row, edge + column, total);
    }
}

/* Launches the largest tiles that still give most processors a block, and that the output half fills. */
template <typename real, int LINES> static void launch_tiled(device *d, const matmul_job<real> &job) {
    int64_t m = job.left.lines, n = job.right.lines;
    int64_t tiles = job.batch * divide_up(m, LINES) * divide_up(n, LINES);
    if constexpr (LINES > 16)
        if (3 * tiles < 2 * gpu_of(d)->processors || 2 * least_i64(m, n) <= LINES)
            return launch_tiled<real, LINES / 2>(d, job);
    bool one_crew = d->reproducible || job.k <= 64;
    launch(d, one_crew ? tiled_kernel<real, LINES, LINES / 16> : tiled_kernel<real, LINES, 4>, tiles, BLOCK,
           job);
}

/* ---- With cuBLAS ---- */

/* Adds the addend to a bare product, and repairs it. */
template <typename real> static __global__ void finish_kernel(const matmul_job<real> job) {
    int64_t i = thread_number(), line = i / job.right.lines, batch = line / job.left.lines;
    if (batch >= job.batch || halted(job.guard)) return;
    int64_t row = line - batch * job.left.lines, column = i - line * job.right.lines;
    real sum = job.bare[i];
    if (job.addend || job.bare != job.out || sum != sum)
        job.out[i] = repaired(job, batch, row, column, sum + addend_of(job, batch, row, column));
}

template <typename real> static void matmul(device *d, const command *c) {
    const layout *a = c->in[0]->layout, *b = c->in[1]->layout;
    const view *addend = c->inputs == 3 ? c->in[2] : nullptr;
    matmul_job<real> job;
    job.guard = guard_of(d, c);
    job.out = static_cast<real *>(c->out->data);
    job.left = {static_cast<real *>(c->in[0]->data), a->dim[1], broadcast_stride(a, 3, 0), a->stride[1],
                a->stride[2]};
    job.right = {static_cast<real *>(c->in[1]->data), b->dim[2], broadcast_stride(b, 3, 0), b->stride[2],
                 b->stride[1]};
    job.addend = addend ? static_cast<real *>(addend->data) : nullptr;
    for (int axis = 0; axis < 3; axis++)
        job.addend_stride[axis] = addend ? broadcast_stride(addend->layout, 3, axis) : 0;
    job.batch = c->out->layout->dim[0];
    job.k = a->dim[2];
    job.strong_zero = c->matmul.strong_zero;

    job.bare = tpn_cublas_takes(d, c) ? static_cast<real *>(tpn_cublas_multiply(d, c)) : nullptr;
    if (!job.bare)
        launch_tiled<real, 64>(d, job);
    else if (addend || job.strong_zero || job.bare != job.out)
        launch(d, finish_kernel<real>, divide_up(c->out->layout->count, BLOCK), BLOCK, job);
}

void tpn_cuda_matmul(device *d, const command *c) {
    (c->compute == TPN_F32 ? matmul<float> : matmul<double>)(d, c);
}
