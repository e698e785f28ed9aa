/* Matrix products. A tiled kernel takes any strides. On a reproducible device each output takes its fused
 * multiply-adds in the order of k. Otherwise the kernel may split k among threads, and large products go to
 * cuBLAS. */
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

/* An output from its sum. Under strong_zero, a NaN is repaired: computed again without the terms that have a
 * factor of 0. */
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
 * A block computes TILE x TILE outputs, and a thread holds THREAD_TILE x THREAD_TILE sums. Where that leaves
 * threads over, they split k among them (split-K), which gains 1.1x on the replayed mlp and gpt steps. The
 * block goes through k one shared tile at a time, and fetches the next tile of each factor while it
 * multiplies this one. */

template <typename real, int TILE, int LOADS> struct shared_tile {
    static constexpr int VECS = BLOCK * LOADS / TILE; /* LOADS: the vectors that one thread fetches */
    vec4<real> line[TILE][VECS + 1];                  /* the spare vector spreads the lines over the banks */
};

/* One thread's part in copying a factor's tiles. Neighbouring threads follow the shorter stride. */
template <typename real, int TILE, int LOADS> struct tile_loader {
    static constexpr int VECS = shared_tile<real, TILE, LOADS>::VECS;
    int line, q, line_step, q_step, lines_left;
    bool aligned;
    const real *next;
    int64_t step, k_stride;
    vec4<real> held[LOADS];

    __device__ tile_loader(const factor<real> &f, int64_t batch, int64_t first_line) {
        int thread = (int)threadIdx.x;
        bool along_k = llabs(f.k_stride) <= llabs(f.line_stride);
        line = along_k ? thread / VECS : thread % TILE;
        q = along_k ? thread % VECS : thread / TILE;
        line_step = along_k ? BLOCK / VECS : 0;
        q_step = along_k ? 0 : BLOCK / TILE;
        lines_left = (int)least_i64(TILE, f.lines - first_line);
        k_stride = f.k_stride;
        next = line_of(f, batch, first_line + line) + q * VEC * k_stride;
        step = line_step * f.line_stride + q_step * VEC * k_stride;
        aligned = is_vec4(next, {0, k_stride, VEC}); /* then so is every step, which is a multiple of VEC */
    }

    __device__ void fetch(int64_t k_left, real padding) {
        int depth = (int)least_i64(VECS * VEC, k_left);
        for (int i = 0; i < LOADS; i++) {
            const real *p = next + i * step;
            int count = line + i * line_step < lines_left ? depth - (q + i * q_step) * VEC : 0;
            if (aligned && count >= VEC)
                held[i] = *reinterpret_cast<const vec4<real> *>(p);
            else
                for (int j = 0; j < VEC; j++)
                    held[i].item[j] = j < count ? p[j * k_stride] : padding;
        }
        next += VECS * VEC * k_stride;
    }

    __device__ void put(shared_tile<real, TILE, LOADS> &p) const {
        for (int i = 0; i < LOADS; i++)
            p.line[line + i * line_step][q + i * q_step] = held[i];
    }
};

template <typename real, int TILE, int THREAD_TILE>
static __global__ void __launch_bounds__(BLOCK, sizeof(real) == 4 ? 2 : 1)
    tiled_kernel(const matmul_job<real> job) {
    constexpr int SIDE = TILE / THREAD_TILE, SPLITS = BLOCK / (SIDE * SIDE);
    constexpr int LOADS = sizeof(real) == 4 ? THREAD_TILE : (THREAD_TILE + 1) / 2,
                  VECS = shared_tile<real, TILE, LOADS>::VECS;
    __shared__ union {
        shared_tile<real, TILE, LOADS> tiles[2];
        real sums[SPLITS][TILE * TILE + SIDE];
    } shared;
    unsigned across = (unsigned)divide_up(job.right.lines, TILE),
             down = (unsigned)divide_up(job.left.lines, TILE);
    int64_t batch = blockIdx.x / across / down;
    int64_t top = (int64_t)(blockIdx.x / across % down) * TILE, edge = (int64_t)(blockIdx.x % across) * TILE;
    int thread = (int)threadIdx.x, x = thread % SIDE, y = thread / SIDE % SIDE,
        split = SPLITS > 1 ? thread / (SIDE * SIDE) : 0;
    tile_loader<real, TILE, LOADS> from_left(job.left, batch, top), from_right(job.right, batch, edge);
    int rows = from_left.lines_left, columns = from_right.lines_left;
    if (is_halted(job.guard)) return;

    /* Adding -0 changes no sum, not even the sign of a zero. So the other splits start from that, and past
     * the end of k the terms are -0 x +0. */
    from_left.fetch(job.k, -(real)0);
    from_right.fetch(job.k, 0);
    real sum[THREAD_TILE][THREAD_TILE];
    for (int i = 0; i < THREAD_TILE * THREAD_TILE; i++)
        sum[i / THREAD_TILE][i % THREAD_TILE] = split == 0 ? 0 : -(real)0;
    if (job.addend && split == 0) {
        const int64_t *stride = job.addend_stride;
        const real *addend = job.addend + batch * stride[0] + (top + y) * stride[1] + (edge + x) * stride[2];
        for (int r = 0; r < THREAD_TILE; r++, addend += SIDE * stride[1])
            for (int c = 0; c < THREAD_TILE; c++)
                if (y + r * SIDE < rows && x + c * SIDE < columns) sum[r][c] = addend[c * SIDE * stride[2]];
    }

    for (int64_t k_left = job.k; k_left > 0;) {
        from_left.put(shared.tiles[0]);
        from_right.put(shared.tiles[1]);
        __syncthreads();
        int vecs = (int)least_i64(VECS, divide_up(k_left, VEC));
        k_left -= VECS * VEC;
        if (k_left > 0) {
            from_left.fetch(k_left, -(real)0);
            from_right.fetch(k_left, 0);
        }
#pragma unroll(THREAD_TILE == 4 ? 2 : 4)
        for (int q = split; q < vecs; q += SPLITS) {
            vec4<real> a[THREAD_TILE], b[THREAD_TILE];
            for (int r = 0; r < THREAD_TILE; r++) {
                a[r] = shared.tiles[0].line[y + r * SIDE][q];
                b[r] = shared.tiles[1].line[x + r * SIDE][q];
            }
            for (int i = 0; i < VEC; i++)
                for (int r = 0; r < THREAD_TILE; r++)
                    for (int c = 0; c < THREAD_TILE; c++)
                        sum[r][c] = fma(a[r].item[i], b[c].item[i], sum[r][c]);
        }
        __syncthreads();
    }

    for (int r = 0; r < THREAD_TILE; r++)
        for (int c = 0; c < THREAD_TILE; c++)
            shared.sums[split][(y + r * SIDE) * TILE + x + c * SIDE] = sum[r][c];
    __syncthreads();
    int row = thread / TILE, column = thread % TILE;
    real *out = job.out + (batch * job.left.lines + top + row) * job.right.lines + edge + column;
    if (column >= columns) return;
#pragma unroll(SPLITS == 1 && THREAD_TILE == 4 ? 4 : 1)
    for (; row < rows; row += BLOCK / TILE, out += BLOCK / TILE * job.right.lines) {
        real total = shared.sums[0][row * TILE + column];
        for (int other = 1; other < SPLITS; other++)
            total += shared.sums[other][row * TILE + column];
        *out = repaired(job, batch, top + row, edge + column, total);
    }
}

/* Launches the largest tiles that still give most processors a block, and that the output half fills. */
template <typename real, int TILE> static void launch_tiled(device *d, const matmul_job<real> &job) {
    int64_t m = job.left.lines, n = job.right.lines;
    int64_t tiles = job.batch * divide_up(m, TILE) * divide_up(n, TILE);
    if constexpr (TILE > 16)
        if (3 * tiles < 2 * gpu_of(d)->processors || 2 * least_i64(m, n) <= TILE)
            return launch_tiled<real, TILE / 2>(d, job);
    bool unsplit = d->reproducible || job.k <= 64;
    launch(d, unsplit ? tiled_kernel<real, TILE, TILE / 16> : tiled_kernel<real, TILE, 4>, tiles, BLOCK, job);
}

/* ---- With cuBLAS ---- */

/* Adds the addend to a bare product, and repairs it. */
template <typename real> static __global__ void finish_kernel(const matmul_job<real> job) {
    int64_t i = thread_number(), line = i / job.right.lines, batch = line / job.left.lines;
    if (batch >= job.batch || is_halted(job.guard)) return;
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
