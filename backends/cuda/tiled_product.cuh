/* The kernel behind matrix products and convolutions.
 *
 * A block computes TILE x TILE outputs. It goes through the terms one shared tile at a time, and fetches the
 * next tile of each factor while it multiplies this one. A job says where the factors and the outputs lie,
 * and its loaders bring in the tiles. The cores say which sums a thread holds, and multiply. Where that
 * leaves threads over, they split the terms among them (split-K), which gains 1.1x on the replayed mlp and
 * gpt steps. A reproducible device does not split, so each output takes its terms in order. */
#ifndef TAPELINE_CUDA_TILED_PRODUCT_CUH
#define TAPELINE_CUDA_TILED_PRODUCT_CUH

#include "backends/cuda/operands.cuh"
#include "backends/cuda/tensor_cores.cuh"

/* ---- What every job has ---- */

/* Numbers of the compute type, or of a 16-bit one where that is float. */
template <typename real> struct float_array {
    void *data;
    tpn_dtype dtype;

    __device__ bool is_16_bit() const { return sizeof(real) == 4 && dtype != TPN_F32; }

    /* Reading takes two steps, so that a thread need not wait for a load before it wants the number. */
    __device__ real widened(real loaded) const {
        if constexpr (sizeof(real) == 4)
            if (is_16_bit()) return widen_16_bits(dtype, (uint16_t)bits_f32(loaded));
        return loaded;
    }

    template <typename stored> __device__ real load_as(int64_t at) const {
        stored x = static_cast<const stored *>(data)[at];
        return sizeof(stored) == 2 ? (real)from_bits_f32((uint32_t)x) : (real)x;
    }

    /* What loading a zero of that sign would give. */
    template <typename stored> DEVICE real zero_as(bool negative) {
        return !negative ? 0 : sizeof(stored) == 2 ? (real)from_bits_f32(0x8000U) : -(real)0;
    }

    __device__ real operator[](int64_t at) const {
        return is_16_bit() ? widened(load_as<uint16_t>(at)) : load_as<real>(at);
    }

    __device__ void set(int64_t at, real x) const {
        if (is_16_bit())
            static_cast<uint16_t *>(data)[at] = narrow_to_16_bits(dtype, (float)x);
        else
            static_cast<real *>(data)[at] = x;
    }
};

/* out [batch, rows, columns] = addend + left x right. A job adds to this:
 *     left, right          its factors, as its loader takes them
 *     loader<TILE, LOADS>  see below
 *     terms_of(batch)      how many terms an output has
 *     out_at(batch, column), out_row    where the column's first output lies, and the step to the next
 *     strong_sum(batch, row, column)    an output's sum without the terms that have a factor of 0 */
template <typename Real> struct product_job {
    using real = Real;
    const int *guard;
    float_array<real> out, addend; /* the addend's data may be NULL */
    int64_t addend_stride[3], batch, rows, columns;
    product_rules rules;

    __device__ real addend_of(int64_t h, int64_t row, int64_t column) const {
        const int64_t *stride = addend_stride;
        return addend.data ? addend[h * stride[0] + row * stride[1] + column * stride[2]] : 0;
    }

    __device__ real as_factor(real x) const { return rules.bf16_factors ? (real)round_to_bf16((float)x) : x; }

    __device__ real add_term(real sum, real a, real b, bool strong_zero) const {
        a = as_factor(a);
        b = as_factor(b);
        return strong_zero && (a == 0 || b == 0) ? sum : fma(a, b, sum);
    }
};

/* An output from its sum. */
template <typename Job>
DEVICE auto finished(const Job &job, int64_t batch, int64_t row, int64_t column, typename Job::real sum) {
    if (job.rules.strong_zero && sum != sum) sum = job.strong_sum(batch, row, column);
    return job.rules.bf16_result ? (typename Job::real)round_to_bf16((float)sum) : sum;
}

/* ---- Tiles ----
 * A factor is seen as lines that run along the terms: the rows of the left one, or the columns of the right.
 * A loader is one thread's part in copying a factor's tiles, of which it holds LOADS vectors:
 *     loader(job, is_left, batch, first_line, shared)
 *     prepare(done)    before a barrier, gets ready for the tile that follows so many terms
 *     fetch(left)      after that barrier, loads the tile into registers, given how many terms are left
 *     put(tile)        stores it
 * Adding -0 changes no sum, not even the sign of a zero. So past the last term, the left factor is -0 and the
 * right one +0. */

template <typename real, int TILE, int LOADS> struct shared_tile {
    static constexpr int VECS = BLOCK * LOADS / TILE, DEPTH = VECS * VEC;
    vec4<real> line[TILE][VECS + 1]; /* the spare vector spreads the lines over the banks */
};

/* Turns what a loader holds into factors. */
template <typename real, int LOADS>
DEVICE void widen_held(vec4<real> (&held)[LOADS], const float_array<real> &from, bool rounds) {
    if constexpr (sizeof(real) == 4) {
        if (from.is_16_bit())
            for (int i = 0; i < LOADS * VEC; i++)
                held[i / VEC].item[i % VEC] = from.widened(held[i / VEC][i % VEC]);
        if (rounds)
            for (int i = 0; i < LOADS * VEC; i++)
                held[i / VEC].item[i % VEC] = round_to_bf16(held[i / VEC][i % VEC]);
    }
}

/* ---- Cores ---- */

/* A thread holds SPAN x SPAN sums, which lie SIDE apart. */
template <typename real, int TILE_SIZE, int SPAN> struct ordinary_cores {
    static constexpr int TILE = TILE_SIZE, ROWS = SPAN, COLUMNS = SPAN, SIDE = TILE / SPAN;
    static constexpr int SPLITS = BLOCK / (SIDE * SIDE), LOADS = sizeof(real) == 4 ? SPAN : (SPAN + 1) / 2;
    static constexpr bool ROUNDS = false;
    const int x = (int)threadIdx.x % SIDE, y = (int)threadIdx.x / SIDE % SIDE;
    const int split = SPLITS > 1 ? (int)threadIdx.x / (SIDE * SIDE) : 0;
    real sum[ROWS][COLUMNS];

    __device__ int row(int r) const { return y + r * SIDE; }
    __device__ int column(int c) const { return x + c * SIDE; }

    __device__ void multiply(const shared_tile<real, TILE, LOADS> (&tiles)[2], int vecs) {
#pragma unroll(SPAN == 4 ? 2 : 4)
        for (int q = split; q < vecs; q += SPLITS) {
            vec4<real> a[SPAN], b[SPAN];
            for (int r = 0; r < SPAN; r++) {
                a[r] = tiles[0].line[row(r)][q];
                b[r] = tiles[1].line[column(r)][q];
            }
            for (int i = 0; i < VEC; i++)
                for (int r = 0; r < SPAN; r++)
                    for (int c = 0; c < SPAN; c++)
                        sum[r][c] = fma(a[r].item[i], b[c].item[i], sum[r][c]);
        }
    }
};

/* A warp holds 32 x 32 sums, and rounds its factors to bfloat16 as it reads them. The 16 terms of one
 * instruction may be any, if both factors agree. Here they are every other vector of eight, which puts a
 * quarter of the warp on all the banks. */
template <int TILE_SIZE> struct tensor_cores {
    static constexpr int TILE = TILE_SIZE, ROWS = 4, COLUMNS = 8, SIDE = TILE / WARP;
    static constexpr int SPLITS = BLOCK / WARP / (SIDE * SIDE), LOADS = 4;
    static constexpr bool ROUNDS = true;
    const int warp = (int)threadIdx.x / WARP, g = (int)threadIdx.x % WARP / 4, t = (int)threadIdx.x % 4;
    const int top = warp / SIDE % SIDE * WARP, edge = warp % SIDE * WARP, split = warp / (SIDE * SIDE);
    float sum[ROWS][COLUMNS];

    __device__ int row(int r) const { return top + g + 8 * r; }
    __device__ int column(int c) const { return edge + c / 2 * 8 + 2 * t + c % 2; }

    __device__ void multiply(const shared_tile<float, TILE, LOADS> (&tiles)[2], int vecs) {
        for (int step = split; step / 2 * 8 < vecs; step += SPLITS) {
            unsigned pairs[2][4][2];
            for (int side = 0; side < 2; side++)
                for (int i = 0; i < 4; i++) {
                    vec4<float> x =
                        tiles[side].line[(side ? edge : top) + g + 8 * i][step / 2 * 8 + 2 * t + step % 2];
                    pairs[side][i][0] = pack_bf16(x[0], x[1]);
                    pairs[side][i][1] = pack_bf16(x[2], x[3]);
                }
            const auto &a = pairs[0], &b = pairs[1];
            for (int r = 0; r < ROWS; r += 2)
                for (int c = 0; c < COLUMNS; c += 2) {
                    float four[] = {sum[r][c], sum[r][c + 1], sum[r + 1][c], sum[r + 1][c + 1]};
                    multiply_add_bf16(four, {a[r][0], a[r + 1][0], a[r][1], a[r + 1][1]}, b[c / 2][0],
                                      b[c / 2][1]);
                    for (int i = 0; i < 4; i++)
                        sum[r + i / 2][c + i % 2] = four[i];
                }
        }
    }
};

/* ---- The kernel ---- */

/* A sum past the edge starts from the last addend, so that no branch comes between the loads. */
template <typename stored, typename Cores, typename Job>
DEVICE void start_from_addend(Cores &cores, const Job &job, int64_t batch, int64_t top, int64_t edge) {
    const int64_t *stride = job.addend_stride;
#pragma unroll
    for (int r = 0; r < Cores::ROWS; r++) {
        int64_t row = batch * stride[0] + least_i64(top + cores.row(r), job.rows - 1) * stride[1];
#pragma unroll
        for (int c = 0; c < Cores::COLUMNS; c++) {
            int64_t column = least_i64(edge + cores.column(c), job.columns - 1);
            auto loaded = job.addend.template load_as<stored>(row + column * stride[2]);
            cores.sum[r][c] = sizeof(stored) == 2 ? job.addend.widened(loaded) : loaded;
        }
    }
}

template <typename Job, typename Cores>
static __global__ void __launch_bounds__(BLOCK, sizeof(typename Job::real) == 4 ? 2 : 1)
    tiled_kernel(const __grid_constant__ Job job) {
    using real = typename Job::real;
    constexpr int TILE = Cores::TILE, SPLITS = Cores::SPLITS;
    using tile = shared_tile<real, TILE, Cores::LOADS>;
    using loader = typename Job::template loader<TILE, Cores::LOADS>;
    __shared__ union {
        struct {
            tile tiles[2];
            typename loader::shared_part parts[2];
        } in;
        real sums[SPLITS][TILE * TILE + Cores::SIDE];
    } shared;
    unsigned across = (unsigned)divide_up(job.columns, TILE), down = (unsigned)divide_up(job.rows, TILE);
    int64_t batch = blockIdx.x / across / down, terms = job.terms_of(batch);
    int64_t top = (int64_t)(blockIdx.x / across % down) * TILE, edge = (int64_t)(blockIdx.x % across) * TILE;
    int rows = (int)least_i64(TILE, job.rows - top), columns = (int)least_i64(TILE, job.columns - edge);
    loader from_left(job, true, batch, top, shared.in.parts[0]);
    loader from_right(job, false, batch, edge, shared.in.parts[1]);
    from_left.prepare(0);
    from_right.prepare(0);
    if constexpr (!std::is_empty_v<typename loader::shared_part>) __syncthreads();
    if (is_halted(job.guard)) return;

    from_left.fetch(terms);
    from_right.fetch(terms);
    Cores cores;
    for (int r = 0; r < Cores::ROWS; r++)
        for (int c = 0; c < Cores::COLUMNS; c++)
            cores.sum[r][c] = cores.split == 0 ? 0 : -(real)0;
    if (job.addend.data && cores.split == 0)
        job.addend.is_16_bit() ? start_from_addend<uint16_t>(cores, job, batch, top, edge)
                               : start_from_addend<real>(cores, job, batch, top, edge);
    if constexpr (!std::is_empty_v<typename loader::shared_part>) __syncthreads();

    for (int64_t done = 0; done < terms;) {
        int vecs = (int)least_i64(tile::VECS, divide_up(terms - done, VEC));
        done += tile::DEPTH;
        from_left.put(shared.in.tiles[0], job.rules.bf16_factors && !Cores::ROUNDS);
        from_right.put(shared.in.tiles[1], job.rules.bf16_factors && !Cores::ROUNDS);
        from_left.prepare(done);
        from_right.prepare(done);
        __syncthreads();
        if (done < terms) {
            from_left.fetch(terms - done);
            from_right.fetch(terms - done);
        }
        cores.multiply(shared.in.tiles, vecs);
        __syncthreads();
    }

    for (int r = 0; r < Cores::ROWS; r++)
        for (int c = 0; c < Cores::COLUMNS; c++)
            shared.sums[cores.split][cores.row(r) * TILE + cores.column(c)] = cores.sum[r][c];
    __syncthreads();
    int row = (int)threadIdx.x / TILE, column = (int)threadIdx.x % TILE;
    if (column >= columns) return;
    int64_t at = job.out_at(batch, edge + column) + (top + row) * job.out_row;
#pragma unroll(TILE == 64 ? 2 : 1)
    for (; row < rows; row += BLOCK / TILE, at += BLOCK / TILE * job.out_row) {
        real total = shared.sums[0][row * TILE + column];
        for (int other = 1; other < SPLITS; other++)
            total += shared.sums[other][row * TILE + column];
        job.out.set(at, finished(job, batch, top + row, edge + column, total));
    }
}

/* Launches the largest tiles that still give most processors a block, and that the output half fills. */
template <int TILE = 64, typename Job> static void launch_tiled(device *d, const Job &job, int64_t terms) {
    using real = typename Job::real;
    int64_t tiles = job.batch * divide_up(job.rows, TILE) * divide_up(job.columns, TILE);
    if constexpr (TILE > 16)
        if (3 * tiles < 2 * gpu_of(d)->processors || 2 * least_i64(job.rows, job.columns) <= TILE)
            return launch_tiled<TILE / 2>(d, job, terms);
    if constexpr (TILE > 16 && sizeof(real) == 4)
        if (gpu_of(d)->has_tensor_cores && !d->reproducible &&
            (job.rules.bf16_factors || (job.left.dtype == TPN_BF16 && job.right.dtype == TPN_BF16)))
            return launch(d, tiled_kernel<Job, tensor_cores<TILE>>, tiles, BLOCK, job);
    auto unsplit = tiled_kernel<Job, ordinary_cores<real, TILE, TILE / 16>>;
    auto split = tiled_kernel<Job, ordinary_cores<real, TILE, 4>>;
    launch(d, d->reproducible || terms <= 64 ? unsplit : split, tiles, BLOCK, job);
}

#endif
