/* A matrix product as a job for tiled_product.cuh. NVRTC compiles this header too. */
#ifndef TAPELINE_CUDA_MATRICES_CUH
#define TAPELINE_CUDA_MATRICES_CUH

#include "backends/cuda/tiled_product.cuh"

struct matrix_axis {
    int64_t stride;

    struct cursor {
        offset at;
    };
    METHOD cursor seek(offset index, int) const { return {index * (offset)stride}; }
    METHOD void step(cursor &c, int) const { c.at += (offset)stride; }
};

template <typename Real> struct matrix_factor : factor<Real> {
    using real = Real;
    int64_t batch_stride;
    matrix_axis lines, terms;

    METHOD offset origin(offset batch) const { return batch * (offset)batch_stride; }
    DEVICE bool has(matrix_axis::cursor, matrix_axis::cursor) { return true; }

    template <typename stored> METHOD const vec4<stored> *line_in_vectors(offset batch, offset line) const {
        const stored *first =
            static_cast<const stored *>(this->data) + origin(batch) + lines.seek(line, 1).at;
        return reinterpret_cast<const vec4<stored> *>(first);
    }
};

template <typename real> struct matmul_job : product_job<real> {
    static constexpr bool IS_MATMUL = true;
    matrix_factor<real> left, right;
    int64_t terms;

    METHOD offset first_term(offset) const { return 0; }
    METHOD offset terms_of(offset) const { return (offset)terms; }
    METHOD bool chunks_divide_by(int) const { return true; }
    METHOD bool terms_divide_by(int n) const { return is_known_multiple(terms, n); }

    METHOD offset flat_index(offset h, offset row, offset column) const {
        return (h * (offset)this->rows + row) * (offset)this->columns + column;
    }

    METHOD int64_t out_at(int64_t h, int64_t column) const {
        return flat_index((offset)h, 0, (offset)column);
    }
    METHOD int64_t out_row() const { return this->columns; }

    RARE real strong_sum(int64_t h, int64_t row, int64_t column) const {
        int64_t a = h * left.batch_stride + row * left.lines.stride;
        int64_t b = h * right.batch_stride + column * right.lines.stride;
        real sum = this->addend_of(h, row, column);
#pragma unroll 1
        for (int64_t i = 0; i < terms && sum == sum; i++, a += left.terms.stride, b += right.terms.stride)
            sum = this->add_term(sum, left[a], right[b], true);
        return sum;
    }
};

#endif
