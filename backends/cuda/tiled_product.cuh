/* The block behind matrix products and convolutions. Eager kernels call it with a job that is an argument,
 * and generated kernels with one that is a constant.
 *
 * A block computes a tile of outputs. It goes through the terms DEPTH at a time, and fetches the next ones
 * while it multiplies these. A job says where the factors lie, and the cores say which sums a thread holds.
 *
 * The terms are dealt, STEP at a time, to SPLITS chains (split-K). The first chain starts from the addend,
 * and at the end the others are added to it in turn. So the bits depend on the kind of cores and on SPLITS,
 * but not on the tile. */
#ifndef TAPELINE_CUDA_TILED_PRODUCT_CUH
#define TAPELINE_CUDA_TILED_PRODUCT_CUH

#include "backends/cuda/elements.cuh"
#include "backends/cuda/tensor_cores.cuh"

/* Only a generated kernel knows its sizes. So it can use 32-bit offsets, and see what divides what. */
#ifdef __CUDACC_RTC__
constexpr bool KNOWS_SIZES = true;
#else
constexpr bool KNOWS_SIZES = false;
#endif
using offset = either<KNOWS_SIZES, int, int64_t>;

/* A call keeps rare work out of the way, but would keep a constant job from being folded. */
#ifdef __CUDACC_RTC__
#define RARE METHOD
#else
#define RARE __device__ __noinline__
#endif

DEVICE bool is_known(bool fact) { return KNOWS_SIZES && fact; }
DEVICE bool is_known_multiple(int64_t n, int64_t divisor) { return KNOWS_SIZES && n % divisor == 0; }

/* ---- What every job has ---- */

/* A factor is seen as lines that run along the terms: the rows of the left one, or the columns of the right.
 * Each kind of factor adds to this:
 *     lines, terms            each has seek(index, run), which gives a cursor with an offset `at`, and
 *                             step(cursor, run). The index is a multiple of the run, whose end is not passed
 *     origin(batch)           the offset that both count from
 *     has(line, term)         whether the element is there, and not padding */
template <typename real> struct factor : float_array<real> { int form; };

/* The bits of a form, each of which has its own code for loading. */
enum {
    ALONG_TERMS = 1, /* neighbouring terms lie closer in memory than neighbouring lines */
    IN_VECTORS = 2,  /* and each four of them can move in one transfer */
    IN_16_BITS = 4,
    ANY_FORM = -1
};

/* out [batch, rows, columns] = addend + left x right. Each kind of job adds to this:
 *     left, right                       its factors
 *     first_term(batch), terms_of(batch)
 *     chunks_divide_by(n), terms_divide_by(n)    whether n divides each first term, and each count of terms
 *     out_at(batch, column), out_row()  where a column's first output lies, and the step to the next
 *     flat_index(batch, row, column)    an output's place in the row-major order of the command's output
 *     strong_sum(batch, row, column)    an output's sum without the terms that have a factor of 0 */
template <typename Real> struct product_job {
    using real = Real;
    const int *guard;
    float_array<real> out, addend;
    bool has_addend;
    int64_t addend_stride[3], batch, rows, columns;
    product_rules rules;

    METHOD real addend_of(int64_t h, int64_t row, int64_t column) const {
        const int64_t *stride = addend_stride;
        return has_addend ? addend[h * stride[0] + row * stride[1] + column * stride[2]] : 0;
    }

    METHOD real as_factor(real x) const { return rules.bf16_factors ? (real)round_to_bf16((float)x) : x; }
    METHOD real as_result(real x) const { return rules.bf16_result ? (real)round_to_bf16((float)x) : x; }

    METHOD real add_term(real sum, real a, real b, bool strong_zero) const {
        a = as_factor(a);
        b = as_factor(b);
        return strong_zero && (a == 0 || b == 0) ? sum : fma(a, b, sum);
    }
};

/* An output from its sum. */
template <typename Job>
DEVICE auto finished(const Job &job, int64_t batch, int64_t row, int64_t column, typename Job::real sum) {
    return job.as_result(job.rules.strong_zero && sum != sum ? job.strong_sum(batch, row, column) : sum);
}

/* ---- Cores ---- */

/* The threads of a chain form a grid, and each holds ROWS x COLUMNS sums that lie a grid's side apart. Four
 * neighbouring threads form a square, which halves the cost of their reads from shared memory. */
template <typename real, int HEIGHT, int WIDTH, int TERMS, int CHAINS, int OWN_ROWS> struct ordinary_cores {
    static constexpr int TILE_ROWS = HEIGHT, TILE_COLUMNS = WIDTH, DEPTH = TERMS, SPLITS = CHAINS, STEP = VEC;
    static constexpr int ROWS = OWN_ROWS, DOWN = HEIGHT / ROWS, ACROSS = BLOCK / SPLITS / DOWN;
    static constexpr int COLUMNS = WIDTH / ACROSS;
    using line = vec4<real>[DEPTH / VEC | 1]; /* an odd length spreads the lines over the banks */

    const int split = (int)threadIdx.x / (DOWN * ACROSS), square = (int)threadIdx.x % (DOWN * ACROSS) / 4;
    const int y = square / (ACROSS / 2) * 2 + (int)threadIdx.x / 2 % 2;
    const int x = square % (ACROSS / 2) * 2 + (int)threadIdx.x % 2;
    real sum[ROWS][COLUMNS];

    METHOD int row(int r) const { return y + r * DOWN; }
    METHOD int column(int c) const { return x + c * ACROSS; }

    DEVICE vec4<real> as_factors(vec4<real> x, bool rounds) {
        if (rounds) unrolled<VEC>([&](int i) { x.item[i] = (real)round_to_bf16((float)x[i]); });
        return x;
    }

    METHOD void multiply(const line *left, const line *right, int step) {
        vec4<real> a[ROWS], b[COLUMNS];
        unrolled<ROWS>([&](int r) { a[r] = left[row(r)][step]; });
        unrolled<COLUMNS>([&](int c) { b[c] = right[column(c)][step]; });
        unrolled<VEC * ROWS>([&](int n) {
            int i = n / ROWS, r = n % ROWS;
            unrolled<COLUMNS>([&](int c) { sum[r][c] = fma(a[r][i], b[c][i], sum[r][c]); });
        });
    }
};

/* The warps of a chain form a grid. Each holds WARP_ROWS rows of sums, in the fragments of tensor_cores.cuh.
 * The tiles are in bfloat16. */
template <typename real, int HEIGHT, int WIDTH, int TERMS, int CHAINS, int WARP_ROWS> struct tensor_cores {
    static constexpr int TILE_ROWS = HEIGHT, TILE_COLUMNS = WIDTH, DEPTH = TERMS, SPLITS = CHAINS, STEP = 16;
    static constexpr int DOWN = HEIGHT / WARP_ROWS, ACROSS = BLOCK / WARP / SPLITS / DOWN;
    static constexpr int ROWS = WARP_ROWS / 8, COLUMNS = WIDTH / ACROSS / 4;
    using line = uint2[DEPTH / VEC + 2];

    const int warp = (int)threadIdx.x / WARP, lane = (int)threadIdx.x % WARP, split = warp / (DOWN * ACROSS);
    const int top = warp / ACROSS % DOWN * WARP_ROWS, edge = warp % ACROSS * (WIDTH / ACROSS);
    float sum[ROWS][COLUMNS];

    METHOD int row(int r) const { return top + lane / 4 + 8 * r; }
    METHOD int column(int c) const { return edge + c / 2 * 8 + lane % 4 * 2 + c % 2; }

    DEVICE uint2 as_factors(vec4<float> x, bool) { return {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3])}; }

    METHOD void multiply(const line *left, const line *right, int step) {
        unsigned a[ROWS / 2][4], b[COLUMNS / 4][4];
        unrolled<ROWS / 2>([&](int m) {
            load_matrices<false>(a[m], &left[top + 16 * m + lane % 16][4 * step + lane / 16 * 2]);
        });
        unrolled<COLUMNS / 4>([&](int n) {
            load_matrices<false>(
                b[n], &right[edge + 16 * n + lane / 16 * 8 + lane % 8][4 * step + lane / 8 % 2 * 2]);
        });
        unrolled<ROWS * COLUMNS / 4>([&](int i) {
            int r = i / (COLUMNS / 2) * 2, c = i % (COLUMNS / 2) * 2;
            float four[] = {sum[r][c], sum[r][c + 1], sum[r + 1][c], sum[r + 1][c + 1]};
            multiply_add_bf16(four, a[r / 2], b[c / 4][c % 4], b[c / 4][c % 4 + 1]);
            unrolled<4>([&](int k) { sum[r + k / 2][c + k % 2] = four[k]; });
        });
    }
};

/* ---- Loading ---- */

/* One thread's part in copying a factor's tiles, of LINES lines. Neighbouring threads follow the memory. So a
 * thread takes the same four terms of a run of lines, or else a run of terms of one line.
 *
 * Adding -0 changes no sum, not even the sign of a zero. So past the last term, the left factor is -0 and the
 * right one +0. */
template <typename Cores, typename Factor, int LINES, bool IS_LEFT, int KNOWN_FORM> struct tile_loader {
    using real = typename Factor::real;
    static constexpr int VECS = Cores::DEPTH / VEC;
    static constexpr int RUN_OF_LINES = (LINES - 1) / (BLOCK / VECS) + 1;
    static constexpr int RUN_OF_VECS = (VECS - 1) / (BLOCK / LINES) + 1;

    const Factor &from;
    const decltype(from.origin(0)) origin;
    const offset first_line;
    const int lines;
    vec4<real> held[RUN_OF_LINES > RUN_OF_VECS ? RUN_OF_LINES : RUN_OF_VECS];

    template <int FORM> struct share {
        static constexpr bool OF_LINES = FORM & ALONG_TERMS, IS_VECTOR = FORM & IN_VECTORS;
        static constexpr int RUN = OF_LINES ? RUN_OF_LINES : RUN_OF_VECS, SIDE = OF_LINES ? VECS : LINES;
        using stored = either<FORM & IN_16_BITS && sizeof(real) == 4, uint16_t, real>;
        const int own = (int)(threadIdx.x % SIDE), first = (int)(threadIdx.x / SIDE) * RUN;

        METHOD int line(int i) const { return OF_LINES ? first + i : own; }
        METHOD int vec(int i) const { return OF_LINES ? own : first + i; }
        METHOD bool has(int i) const {
            return RUN * BLOCK == VECS * LINES || first + i < VECS * LINES / SIDE;
        }
    };

    /* A generated kernel has the code of only one form, which halves the time to compile it. */
    template <typename Visit> METHOD void with_share(Visit visit) const {
        if constexpr (KNOWN_FORM != ANY_FORM)
            visit(share<KNOWN_FORM>());
        else if (from.is_16_bit())
            with_any_share<IN_16_BITS>(visit);
        else
            with_any_share<0>(visit);
    }

    template <int BITS, typename Visit> METHOD void with_any_share(Visit visit) const {
        if (from.form & IN_VECTORS)
            visit(share<BITS | ALONG_TERMS | IN_VECTORS>());
        else if (from.form & ALONG_TERMS)
            visit(share<BITS | ALONG_TERMS>());
        else
            visit(share<BITS>());
    }

    /* Four 16-bit numbers are held two to an item. */
    template <typename stored> METHOD vec4<real> vector_at(offset at, bool is_there) const {
        const stored *first = static_cast<const stored *>(from.data) + at;
        if constexpr (sizeof(stored) == 2) {
            constexpr unsigned ZEROS = IS_LEFT ? 0x80008000U : 0;
            uint2 pairs = is_there ? *reinterpret_cast<const uint2 *>(first) : uint2{ZEROS, ZEROS};
            return {{from_bits_f32(pairs.x), from_bits_f32(pairs.y), 0, 0}};
        } else {
            real zero = from.template zero_as<real>(IS_LEFT);
            return is_there ? *reinterpret_cast<const vec4<real> *>(first)
                            : vec4<real>{{zero, zero, zero, zero}};
        }
    }

    /* Loads so many terms into registers. Nothing waits for them until they are put. */
    template <typename Job> METHOD void fetch(const Job &job, offset first_term, int terms) {
        with_share([&](auto own) {
            using Share = decltype(own);
            using stored = typename Share::stored;
            constexpr int TERMS = Share::OF_LINES ? VEC : VEC * Share::RUN;
            const int line_run = Share::OF_LINES && LINES % Share::RUN == 0 ? Share::RUN : 1;
            const int term_run =
                Cores::DEPTH % TERMS == 0 && is_known(job.chunks_divide_by(TERMS)) ? TERMS : 1;
            auto line = from.lines.seek(first_line + own.line(0), line_run);
            const auto start = from.terms.seek(first_term + own.vec(0) * VEC, term_run);
            auto term = start;
            unrolled<Share::RUN>([&](int i) {
                bool has_line = own.has(i) & (is_known(lines == LINES) | (own.line(i) < lines));
                auto has = [&](int j) {
                    return has_line & (is_known(terms == Cores::DEPTH) | (own.vec(i) * VEC + j < terms));
                };
                if constexpr (Share::OF_LINES) term = start;
                if constexpr (Share::IS_VECTOR)
                    held[i] = vector_at<stored>(origin + line.at + term.at, has(0));
                else
                    unrolled<VEC>([&](int j) {
                        held[i].item[j] = has(j) & from.has(line, term)
                                              ? from.template load_as<stored>(origin + line.at + term.at)
                                              : from.template zero_as<stored>(IS_LEFT);
                        from.terms.step(term, term_run);
                    });
                if constexpr (Share::OF_LINES) from.lines.step(line, line_run);
            });
        });
    }

    METHOD void put(typename Cores::line *tile, bool rounds) const {
        with_share([&](auto own) {
            using Share = decltype(own);
            unrolled<Share::RUN>([&](int i) {
                vec4<real> x = held[i];
                if constexpr (sizeof(typename Share::stored) == 2)
                    unrolled<VEC>([&](int j) {
                        uint32_t bits =
                            Share::IS_VECTOR ? bits_f32(held[i][j / 2]) >> j % 2 * 16 : bits_f32(held[i][j]);
                        x.item[j] = widen_16_bits(from.dtype, (uint16_t)bits);
                    });
                if (own.has(i)) tile[own.line(i)][own.vec(i)] = Cores::as_factors(x, rounds);
            });
        });
    }
};

/* ---- The block ---- */

template <typename Cores, typename Job, int LEFT_FORM = ANY_FORM, int RIGHT_FORM = ANY_FORM>
struct product_block {
    using real = typename Job::real;
    static constexpr int ROWS = Cores::TILE_ROWS, COLUMNS = Cores::TILE_COLUMNS;

    union shared_memory {
        struct {
            alignas(16) typename Cores::line left[ROWS], right[COLUMNS];
        } tiles;
        alignas(16) real sums[Cores::SPLITS][ROWS][COLUMNS + VEC];
    };

    const Job &job;
    offset batch, top, edge;
    int rows, columns; /* of the tile that are inside the output */

    METHOD explicit product_block(const Job &given) : job(given) {
        unsigned across = (unsigned)divide_up(job.columns, COLUMNS),
                 down = (unsigned)divide_up(job.rows, ROWS);
        batch = job.batch == 1 ? 0 : (offset)(blockIdx.x / across / down);
        top = (offset)(blockIdx.x / across % down) * ROWS;
        edge = (offset)(blockIdx.x % across) * COLUMNS;
        rows = job.rows % ROWS == 0 ? ROWS : (int)min((offset)ROWS, (offset)job.rows - top);
        columns =
            job.columns % COLUMNS == 0 ? COLUMNS : (int)min((offset)COLUMNS, (offset)job.columns - edge);
    }

    DEVICE shared_memory &shared() {
        extern __shared__ uint4 memory[];
        return *reinterpret_cast<shared_memory *>(memory);
    }

    /* A sum past the edge starts from the last addend, so that no branch comes between the loads. */
    template <typename stored> METHOD void start_from_addend(Cores &cores) const {
        const int64_t *stride = job.addend_stride;
        unrolled<Cores::ROWS * Cores::COLUMNS>([&](int i) {
            int r = i / Cores::COLUMNS, c = i % Cores::COLUMNS;
            offset row = top + (rows == ROWS ? cores.row(r) : min(cores.row(r), rows - 1));
            offset column = edge + (columns == COLUMNS ? cores.column(c) : min(cores.column(c), columns - 1));
            real loaded = job.addend.template load_as<stored>(
                batch * (offset)stride[0] + row * (offset)stride[1] + column * (offset)stride[2]);
            cores.sum[r][c] = sizeof(stored) == 2 ? job.addend.widened(loaded) : loaded;
        });
    }

    /* Leaves each chain's sums in shared memory. */
    METHOD void multiply() const {
        Cores cores;
        unrolled<Cores::ROWS * Cores::COLUMNS>([&](int i) {
            cores.sum[i / Cores::COLUMNS][i % Cores::COLUMNS] = cores.split == 0 ? 0 : -(real)0;
        });
        if (job.has_addend && cores.split == 0)
            job.addend.is_16_bit() ? start_from_addend<uint16_t>(cores) : start_from_addend<real>(cores);

        tile_loader<Cores, decltype(job.left), ROWS, true, LEFT_FORM> left = {
            job.left, job.left.origin(batch), top, rows, {}};
        tile_loader<Cores, decltype(job.right), COLUMNS, false, RIGHT_FORM> right = {
            job.right, job.right.origin(batch), edge, columns, {}};
        auto &tiles = shared().tiles;
        const offset first = job.first_term(batch), terms = job.terms_of(batch);
        auto depth_at = [&](offset done) {
            return job.terms_divide_by(Cores::DEPTH) ? Cores::DEPTH
                                                     : (int)min((offset)Cores::DEPTH, terms - done);
        };

        /* The first turn only fetches. That keeps one copy of the code for it. */
#pragma unroll 1
        for (offset done = 0;; done += Cores::DEPTH) {
            if (done < terms) {
                left.fetch(job, first + done, depth_at(done));
                right.fetch(job, first + done, depth_at(done));
            }
            if (done > 0) {
                int depth = depth_at(done - Cores::DEPTH);
#pragma unroll(KNOWS_SIZES ? 4 : 2)
                for (int turn = 0; turn < Cores::DEPTH / Cores::STEP / Cores::SPLITS; turn++) {
                    int step = turn * Cores::SPLITS + cores.split;
                    if (depth < Cores::DEPTH && step * Cores::STEP >= depth) break;
                    cores.multiply(tiles.left, tiles.right, step);
                }
                __syncthreads();
            }
            if (done >= terms) break;
            left.put(tiles.left, job.rules.bf16_factors);
            right.put(tiles.right, job.rules.bf16_factors);
            __syncthreads();
        }

        unrolled<Cores::ROWS * Cores::COLUMNS>([&](int i) {
            int r = i / Cores::COLUMNS, c = i % Cores::COLUMNS;
            shared().sums[cores.split][cores.row(r)][cores.column(c)] = cores.sum[r][c];
        });
        __syncthreads();
    }

    template <int COUNT> DEVICE neighbours<real, COUNT> sums_at(int row, int column) {
        auto of_chain = [&](int split) {
            return *reinterpret_cast<const neighbours<real, COUNT> *>(&shared().sums[split][row][column]);
        };
        neighbours<real, COUNT> total = of_chain(0);
        unrolled<Cores::SPLITS - 1>([&](int before) {
            neighbours<real, COUNT> next = of_chain(before + 1);
            unrolled<COUNT>([&](int i) { total.item[i] += next[i]; });
        });
        return total;
    }
};

#endif
