/* Matrix products. The tiled kernel takes any strides and dtypes. Large products go to cuBLAS, unless the
 * device is reproducible. */
#include "backends/cuda/tiled_product.cuh"

template <typename real> struct factor : float_array<real> {
    int64_t batch_stride, line_stride, term_stride;

    __device__ int64_t line_at(int64_t batch, int64_t line) const {
        return batch * batch_stride + line * line_stride;
    }
};

template <typename real, int TILE, int LOADS> struct matrix_loader;

template <typename real> struct matmul_job : product_job<real> {
    template <int TILE, int LOADS> using loader = matrix_loader<real, TILE, LOADS>;
    factor<real> left, right;
    int64_t terms, out_row;
    float_array<real> bare; /* what cuBLAS made of the product */

    __device__ int64_t terms_of(int64_t) const { return terms; }
    __device__ int64_t out_at(int64_t h, int64_t column) const { return h * this->rows * out_row + column; }

    __device__ __noinline__ real strong_sum(int64_t h, int64_t row, int64_t column) const {
        int64_t a = left.line_at(h, row), b = right.line_at(h, column);
        real sum = this->addend_of(h, row, column);
#pragma unroll 1
        for (int64_t i = 0; i < terms && sum == sum; i++, a += left.term_stride, b += right.term_stride)
            sum = this->add_term(sum, left[a], right[b], true);
        return sum;
    }
};

/* Neighbouring threads follow the shorter stride. */
template <typename real, int TILE, int LOADS> struct matrix_loader {
    using tile = shared_tile<real, TILE, LOADS>;
    struct shared_part {};
    const factor<real> &from;
    const bool is_left;
    int line, q, line_step, q_step, lines_left;
    bool aligned;
    int64_t next, step;
    vec4<real> held[LOADS];

    __device__ matrix_loader(const matmul_job<real> &job, bool left, int64_t batch, int64_t first_line,
                             shared_part &)
        : from(left ? job.left : job.right), is_left(left) {
        int thread = (int)threadIdx.x;
        bool along_terms = llabs(from.term_stride) <= llabs(from.line_stride);
        line = along_terms ? thread / tile::VECS : thread % TILE;
        q = along_terms ? thread % tile::VECS : thread / TILE;
        line_step = along_terms ? BLOCK / tile::VECS : 0;
        q_step = along_terms ? 0 : BLOCK / TILE;
        lines_left = (int)least_i64(TILE, (left ? job.rows : job.columns) - first_line);
        next = from.line_at(batch, first_line + line) + q * VEC * from.term_stride;
        step = line_step * from.line_stride + q_step * VEC * from.term_stride;
        /* If so, then so is every step, which is a multiple of VEC. */
        aligned =
            !from.is_16_bit() && is_vec4(static_cast<real *>(from.data) + next, {0, from.term_stride, VEC});
    }

    __device__ void prepare(int64_t) {}

    template <typename stored> __device__ void fetch_as(int depth) {
        for (int i = 0; i < LOADS; i++) {
            float_array<real> p = {static_cast<stored *>(from.data) + next + i * step, from.dtype};
            int count = line + i * line_step < lines_left ? depth - (q + i * q_step) * VEC : 0;
            if (sizeof(stored) > 2 && aligned && count >= VEC)
                held[i] = *static_cast<const vec4<real> *>(p.data);
            else
                for (int j = 0; j < VEC; j++)
                    held[i].item[j] = j < count ? p.template load_as<stored>(j * from.term_stride)
                                                : p.template zero_as<stored>(is_left);
        }
    }

    __device__ void fetch(int64_t terms_left) {
        int depth = (int)least_i64(tile::DEPTH, terms_left);
        if (from.is_16_bit())
            fetch_as<uint16_t>(depth);
        else
            fetch_as<real>(depth);
        next += tile::DEPTH * from.term_stride;
    }

    __device__ void put(tile &to, bool rounds) {
        widen_held(held, from, rounds);
        for (int i = 0; i < LOADS; i++)
            to.line[line + i * line_step][q + i * q_step] = held[i];
    }
};

/* ---- Making the outputs from a bare product: adding the addend, repairing and rounding ---- */

enum { FINISHED_ROWS = 4 };

template <typename stored, int WIDTH>
struct alignas(WIDTH * sizeof(stored) > 16 ? 16 : WIDTH * sizeof(stored)) neighbours {
    stored item[WIDTH];
};

/* A thread takes WIDTH neighbours in each of a few rows, and has all their loads in flight at once.
 * Gain: 1.4x on this kernel in nano. */
template <typename real, typename stored, int WIDTH>
static __global__ void epilogue_kernel(const __grid_constant__ matmul_job<real> job) {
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
    real addend[VEC] = {};
#pragma unroll
    for (int r = 0; r < FINISHED_ROWS; r++) {
        if (top + r >= job.rows) return;
        if (job.addend.data && (r == 0 || stride[1] != 0))
            load(addend, {{job.addend.data}, job.addend.dtype, IN_MEMORY},
                 {batch * stride[0] + (top + r) * stride[1] + column * stride[2], stride[2], WIDTH});
        bool changed = job.addend.data || job.bare.data != job.out.data || job.rules.bf16_result;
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

template <typename real, typename stored = real> static void finish(device *d, const matmul_job<real> &job) {
    if constexpr (sizeof(real) == 4 && sizeof(stored) == 4)
        if (job.bare.dtype != TPN_F32) return finish<real, uint16_t>(d, job);
    bool in_fours = job.columns % VEC == 0 && reinterpret_cast<uintptr_t>(job.bare.data) % 16 == 0;
    int64_t threads = job.batch * divide_up(job.rows, FINISHED_ROWS) * (job.columns / (in_fours ? VEC : 1));
    launch(d, in_fours ? epilogue_kernel<real, stored, VEC> : epilogue_kernel<real, stored, 1>,
           divide_up(threads, BLOCK), BLOCK, job);
}

/* ---- The command ---- */

template <typename real> static factor<real> factor_of(const view *v, int line_axis) {
    const layout *l = v->layout;
    return {{v->data, v->dtype}, broadcast_stride(l, 3, 0), l->stride[line_axis], l->stride[3 - line_axis]};
}

template <typename real> static void matmul(device *d, const command *c) {
    const int64_t *dim = c->out->layout->dim;
    matmul_job<real> job = {};
    job.guard = guard_of(d, c);
    job.out = {c->out->data, c->out->dtype};
    job.batch = dim[0];
    job.rows = dim[1];
    job.columns = job.out_row = dim[2];
    job.rules = c->matmul;
    job.left = factor_of<real>(c->in[0], 1);
    job.right = factor_of<real>(c->in[1], 2);
    job.terms = c->in[0]->layout->dim[2];
    if (c->inputs == 3) {
        job.addend = {c->in[2]->data, c->in[2]->dtype};
        for (int axis = 0; axis < 3; axis++)
            job.addend_stride[axis] = broadcast_stride(c->in[2]->layout, 3, axis);
    }

    bare_product bare = tpn_cublas_multiply(d, c);
    if (!bare.data) return launch_tiled(d, job, job.terms);
    if (bare.is_finished) return;
    job.bare = {bare.data, bare.dtype};
    finish(d, job);
}

void tpn_cuda_matmul(device *d, const command *c) {
    (c->compute == TPN_F32 ? matmul<float> : matmul<double>)(d, c);
}
