/* A convolution as a job for tiled_product.cuh: for each chunk and group, filters [filters, terms] times
 * windows [terms, positions]. NVRTC compiles this header too.
 *
 * A term is (channel, tap down, tap across), and a position is (sample, output down, output across). An
 * element of either factor lies at the sum of its line's offset and its term's. */
#ifndef TAPELINE_CUDA_WINDOWS_CUH
#define TAPELINE_CUDA_WINDOWS_CUH

#include "backends/cuda/tiled_product.cuh"

/* Cursors are exact for sizes and counts under this. */
constexpr int64_t FAR = 1 << 29;

/* Three nested counters. The inner two move through the image, by `pace` from `origin`. */
struct counters {
    int64_t count, down, across, stride[3];
    int64_t pace_down, pace_across, origin_down, origin_across;

    struct cursor {
        offset at;
        unsigned y, x;
    };

    /* Where a run is known to start a row or a plane, the offsets in it become constants. */
    METHOD cursor seek(offset index, int run) const {
        unsigned i = (unsigned)index, row = i / (unsigned)across, outer = row / (unsigned)down;
        unsigned y = is_known_multiple(run, down * across) ? 0 : row - outer * (unsigned)down;
        unsigned x = is_known_multiple(run, across) ? 0 : i - row * (unsigned)across;
        return {(offset)outer * (offset)stride[0] + (offset)y * (offset)stride[1] +
                    (offset)x * (offset)stride[2],
                y, x};
    }

    METHOD void step(cursor &c, int run) const {
        bool stays_in_row = run > 1 && is_known_multiple(across, run);
        bool stays_in_plane = run > 1 && is_known_multiple(down * across, run);
        bool ends_row = !stays_in_row && c.x + 1 == (unsigned)across;
        bool ends_plane = !stays_in_plane && ends_row && c.y + 1 == (unsigned)down;
        int64_t rewind = (across - 1) * stride[2];
        c.at += ends_plane ? (offset)(stride[0] - (down - 1) * stride[1] - rewind)
                : ends_row ? (offset)(stride[1] - rewind)
                           : (offset)stride[2];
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

    METHOD offset origin(offset batch) const {
        return batch % (offset)groups * (offset)group_stride + (offset)first;
    }

    METHOD bool has(counters::cursor line, counters::cursor term) const {
        return !IS_PADDED || ((lines.row_of(line) + terms.row_of(term) < (unsigned)height) &
                              (lines.column_of(line) + terms.column_of(term) < (unsigned)width));
    }
};

template <typename real> struct convolution_job : product_job<real> {
    gathered_factor<real, false> left; /* the filters */
    gathered_factor<real, true> right; /* the image */
    int64_t filter_stride[3];          /* by channel and tap, before left.terms merged any */
    int64_t chunk_terms, out_stride[6];
    int lane_bits; /* of the direct kernel */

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
    METHOD int64_t out_at(int64_t h, int64_t column) const {
        digits o = digits_of(column, right.lines);
        return h / left.groups * out_stride[0] + h % left.groups * out_stride[1] + o.outer * out_stride[2] +
               o.y * out_stride[4] + o.x * out_stride[5];
    }

    /* Adds every `lanes`-th term of an output, from `lane` on, for any sizes. */
    METHOD real add_terms(real sum, int64_t h, int64_t row, int64_t column, int lane, int lanes,
                          bool strong_zero) const {
        const counters &o = right.lines, &t = right.terms;
        digits out = digits_of(column, o), tap = {0, 0, lane};
        int64_t count = count_of(h), group = h % left.groups;
        if (count > 0 && h >= left.groups) tap = digits_of(first_of(h) + lane, t);
        int64_t filter = group * left.group_stride + row * left.lines.stride[2];
        int64_t window = group * right.group_stride + right.first + out.outer * o.stride[0] +
                         out.y * o.stride[1] + out.x * o.stride[2];
        int64_t top = out.y * o.pace_down + o.origin_down, edge = out.x * o.pace_across + o.origin_across;
#pragma unroll 1
        for (int64_t i = lane; i < count && sum == sum; i += lanes, tap.x += lanes) {
            for (; tap.x >= t.across; tap.x -= t.across)
                if (++tap.y == t.down) tap = {tap.outer + 1, 0, tap.x};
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
        return add_terms(this->addend_of(h, row, column), h, row, column, 0, 1, true);
    }
};

#endif
