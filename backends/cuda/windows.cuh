/* A convolution as a job for tiled_product.cuh: for each chunk and group, filters [filters, terms] times
 * windows [terms, positions]. NVRTC compiles this header too.
 *
 * A term is (channel, tap down, tap across), and a position is (sample, output down, output across). An
 * element of either factor lies at the sum of its line's offset and its term's. */
#ifndef TAPELINE_CUDA_WINDOWS_CUH
#define TAPELINE_CUDA_WINDOWS_CUH

#include "backends/cuda/tiled_product.cuh"

/* Cursors count in 32 bits. Sizes and counts must be under this. */
constexpr int64_t FAR = 1 << 29;

/* Divides a number under 2^31 by a multiplication (Granlund and Montgomery). Gain: 5% on wide, not compiled,
 * on an H200. */
struct reciprocal {
    unsigned multiplier, shift;

    METHOD unsigned divide(unsigned i, int64_t divisor) const {
        return KNOWS_SIZES ? i / (unsigned)divisor : __umulhi(2 * i, multiplier) >> shift;
    }
};

/* Three nested counters. The inner two move through the image, by `pace` from `origin`. */
struct counters {
    int64_t count, down, across, stride[3];
    int64_t pace_down, pace_across, origin_down, origin_across;
    int to_next_row, to_next_plane; /* from the last element of one */
    reciprocal per_down, per_across;

    struct cursor {
        int at;
        unsigned y, x;
    };

    METHOD cursor cursor_at(unsigned outer, unsigned y, unsigned x) const {
        return {(int)outer * (int)stride[0] + (int)y * (int)stride[1] + (int)x * (int)stride[2], y, x};
    }

    /* Where a run is known to start a row or a plane, the offsets in it become constants. */
    METHOD cursor seek(offset index, int run) const {
        unsigned i = (unsigned)index, row = per_across.divide(i, across), outer = per_down.divide(row, down);
        unsigned y = is_known_multiple(run, down * across) ? 0 : row - outer * (unsigned)down;
        unsigned x = is_known_multiple(run, across) ? 0 : i - row * (unsigned)across;
        return cursor_at(outer, y, x);
    }

    METHOD void step(cursor &c, int run) const {
        bool stays_in_row = run > 1 && is_known_multiple(across, run);
        bool stays_in_plane = run > 1 && is_known_multiple(down * across, run);
        bool ends_row = !stays_in_row & (c.x + 1 == (unsigned)across);
        bool ends_plane = !stays_in_plane & ends_row & (c.y + 1 == (unsigned)down);
        const int along = (int)stride[2], row = to_next_row, plane = to_next_plane; /* or ?: would branch */
        int within_plane = ends_row ? row : along;
        c.at += ends_plane ? plane : within_plane;
        c.x = ends_row ? 0 : c.x + 1;
        c.y = ends_plane ? 0 : c.y + ends_row;
    }

    METHOD unsigned row_of(cursor c) const { return c.y * (unsigned)pace_down + (unsigned)origin_down; }
    METHOD unsigned column_of(cursor c) const {
        return c.x * (unsigned)pace_across + (unsigned)origin_across;
    }
};

template <typename Real, bool IS_PADDED> struct gathered_factor : factor<Real> {
    using real = Real;
    int64_t groups, group_stride, first; /* the offset at which both counters are 0 */
    int64_t height, width;
    counters lines, terms;

    METHOD int group_origin(unsigned group) const { return (int)group * (int)group_stride + (int)first; }
    METHOD int origin(offset batch) const { return group_origin((unsigned)batch % (unsigned)groups); }

    METHOD bool has(counters::cursor line, counters::cursor term) const {
        return !IS_PADDED || ((lines.row_of(line) + terms.row_of(term) < (unsigned)height) &
                              (lines.column_of(line) + terms.column_of(term) < (unsigned)width));
    }
};

template <typename real> struct convolution_job : product_job<real> {
    static constexpr bool IS_MATMUL = false;
    gathered_factor<real, false> left; /* the filters */
    gathered_factor<real, true> right; /* the image */
    int64_t filter_stride[3];          /* by channel and tap, before left.terms merged any */
    int64_t chunk_terms, out_stride[6];

    METHOD bool is_whole() const { return this->batch == left.groups; }
    METHOD int64_t first_of(int64_t h) const { return is_whole() ? 0 : h / left.groups * chunk_terms; }
    METHOD int64_t count_of(int64_t h) const {
        return least_i64(chunk_terms, right.terms.count - first_of(h));
    }
    METHOD offset first_term(offset h) const { return (offset)first_of(h); }
    METHOD offset terms_of(offset h) const { return (offset)count_of(h); }
    METHOD bool chunks_divide_by(int n) const { return is_whole() || chunk_terms % n == 0; }
    METHOD bool terms_divide_by(int n) const {
        return is_known_multiple(right.terms.count, n) && chunks_divide_by(n);
    }

    METHOD offset flat_index(offset h, offset row, offset column) const {
        unsigned plane = (unsigned)(right.lines.down * right.lines.across);
        offset samples = (offset)this->columns / (offset)plane, sample = (offset)((unsigned)column / plane);
        return ((h * samples + sample) * (offset)this->rows + row - sample) * (offset)plane + column;
    }

    struct digits {
        int64_t outer, y, x;
    };

    DEVICE digits digits_of(int64_t i, const counters &c) {
        int64_t row = i / c.across, outer = row / c.down;
        return {outer, row - outer * c.down, i - row * c.across};
    }

    METHOD int64_t out_row() const { return out_stride[3]; }
    template <typename integer> METHOD int64_t out_at(integer h, integer column) const {
        const counters &o = right.lines;
        const integer across = (integer)o.across, down = (integer)o.down, groups = (integer)left.groups;
        const bool is_near = !KNOWS_SIZES && sizeof(integer) == 4;
        integer row = is_near ? (integer)o.per_across.divide((unsigned)column, across) : column / across;
        integer sample = is_near ? (integer)o.per_down.divide((unsigned)row, down) : row / down;
        integer chunk = h / groups;
        return chunk * out_stride[0] + (h - chunk * groups) * out_stride[1] + sample * out_stride[2] +
               (row - sample * down) * out_stride[4] + (column - row * across) * out_stride[5];
    }

    /* The sum of one output, for any sizes. */
    METHOD real sum_of_terms(int64_t h, int64_t row, int64_t column, bool strong_zero) const {
        real sum = this->addend_of(h, row, column);
        const counters &o = right.lines, &t = right.terms;
        digits out = digits_of(column, o), tap = {};
        int64_t count = count_of(h), group = h % left.groups;
        if (count > 0 && h >= left.groups) tap = digits_of(first_of(h), t);
        int64_t filter = group * left.group_stride + row * left.lines.stride[2];
        int64_t window = group * right.group_stride + right.first + out.outer * o.stride[0] +
                         out.y * o.stride[1] + out.x * o.stride[2];
        int64_t top = out.y * o.pace_down + o.origin_down, edge = out.x * o.pace_across + o.origin_across;
#pragma unroll 1
        for (int64_t i = 0; i < count && sum == sum; i++, tap.x++) {
            if (tap.x == t.across) tap = {tap.outer, tap.y + 1, 0};
            if (tap.y == t.down) tap = {tap.outer + 1, 0, 0};
            const int64_t *f = filter_stride;
            bool inside = (uint64_t)(top + tap.y * t.pace_down) < (uint64_t)right.height &&
                          (uint64_t)(edge + tap.x * t.pace_across) < (uint64_t)right.width;
            real x = inside
                         ? right[window + tap.outer * t.stride[0] + tap.y * t.stride[1] + tap.x * t.stride[2]]
                         : 0;
            sum = this->add_term(sum, left[filter + tap.outer * f[0] + tap.y * f[1] + tap.x * f[2]], x,
                                 strong_zero);
        }
        return sum;
    }

    RARE real strong_sum(int64_t h, int64_t row, int64_t column) const {
        return sum_of_terms(h, row, column, true);
    }
};

#endif
