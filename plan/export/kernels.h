/* The kernels that exported C calls, each as plain as command.h's contract allows. The library never compiles
 * this file: scripts/snippets.py turns it into text. Every size that a kernel is given is a constant, so an
 * optimising compiler makes a copy for those sizes, and one that saves space shares a single copy. */
#ifndef TAPELINE_PLAN_EXPORT_KERNELS_H
#define TAPELINE_PLAN_EXPORT_KERNELS_H

/* float64's functions are called through pointers. A compiler that knew them would put its own results, such
 * as x x for pow(x, 2), in place of the C library's, and those may differ in the last bit. */
#define THROUGH_POINTER(function, ...) ((double (*volatile)(__VA_ARGS__)){function})
#define exp(x) THROUGH_POINTER(exp, double)(x)
#define expm1(x) THROUGH_POINTER(expm1, double)(x)
#define log(x) THROUGH_POINTER(log, double)(x)
#define log1p(x) THROUGH_POINTER(log1p, double)(x)
#define sin(x) THROUGH_POINTER(sin, double)(x)
#define cos(x) THROUGH_POINTER(cos, double)(x)
#define tanh(x) THROUGH_POINTER(tanh, double)(x)
#define erfc(x) THROUGH_POINTER(erfc, double)(x)
#define pow(x, y) THROUGH_POINTER(pow, double, double)(x, y)
#define atan2(y, x) THROUGH_POINTER(atan2, double, double)(y, x)

/* vectors.h has the vectors, and preamble.h the macros that guide the compiler. */
#include "backends/attention.h"
#include "backends/math/fma.h"
#include "backends/math/indexing.h"
#include "backends/math/linalg.h"
#include "backends/math/sort.h"

/* Element [i, j] lies i row + j column elements from data. */
typedef struct {
    const void *data;
    tpn_dtype dtype;
    ptrdiff_t row, column;
} matrix;

/* out [m, n] = a [m, k] b [k, n] + start. Each output takes its terms in order, by fused multiply-adds. */
typedef struct {
    ptrdiff_t m, k, n;
    matrix a, b, start; /* without data, start is 0 */
    void *out;
    tpn_dtype out_dtype;
    product_rules rules;
} matrix_product;

/* The sums that a product keeps in registers. */
enum { TILE = 12 };

/* An array of four axes. */
typedef struct {
    const void *data;
    tpn_dtype dtype;
    ptrdiff_t stride[4];
} array4;

/* out [samples, filters, down, across] is the biases plus the terms [first_term, end_term) of the product of
 * weights [filters, channels, down, across] with the windows of image [samples, channels, down, across]. */
typedef struct {
    ptrdiff_t samples, filters, first_term, end_term;
    window_spec windows;
    array4 image, weights, biases;
    void *out;
    tpn_dtype out_dtype;
    ptrdiff_t out_stride[4];
    product_rules rules;
} convolution;

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#define FUSED(x, y, z) fused_f32(x, y, z)
#include "plan/export/kernels.inc"

#include "backends/math/attention_serial.inc"

#define real double
#define ORDINAL int64_t
#define F(name) name##_f64
#define FUSED(x, y, z) fma(x, y, z)
#include "plan/export/kernels.inc"

#include "backends/math/attention_serial.inc"

/* Adds `lanes` rows of `width` partial sums pairwise, into the first row. */
INLINE void add_lanes_f64(double *sums, int lanes, int width) {
    for (int half = lanes / 2 * width; half >= width; half /= 2)
        for (int i = 0; i < half; i++)
            sums[i] += sums[i + half];
}

/* Moves a position down a heap, whose root comes last in the order. */
INLINE void sift_down(sort_keys keys, int64_t *heap, ptrdiff_t size, ptrdiff_t hole, int64_t position) {
    for (ptrdiff_t child = 2 * hole + 1; child < size; hole = child, child = 2 * hole + 1) {
        child += child + 1 < size && comes_before(keys, heap[child], heap[child + 1]);
        if (!comes_before(keys, position, heap[child])) break;
        heap[hole] = heap[child];
    }
    heap[hole] = position;
}

INLINE void make_heap(sort_keys keys, int64_t *heap, ptrdiff_t size) {
    for (ptrdiff_t parent = size / 2; parent-- > 0;)
        sift_down(keys, heap, size, parent, heap[parent]);
}

INLINE void heap_sort(sort_keys keys, int64_t *heap, ptrdiff_t size) {
    make_heap(keys, heap, size);
    while (size-- > 1) {
        int64_t moved = heap[size];
        heap[size] = heap[0];
        sift_down(keys, heap, size, 0, moved);
    }
}

INLINE void list_in_order(sort_keys keys, ptrdiff_t count, int64_t *positions) {
    for (ptrdiff_t i = 0; i < count; i++)
        positions[i] = i;
    heap_sort(keys, positions, count);
}

/* The positions, rising, of the k entries that come first in the order. */
INLINE void list_first(sort_keys keys, ptrdiff_t count, int64_t *positions, ptrdiff_t k) {
    for (ptrdiff_t i = 0; i < k; i++)
        positions[i] = i;
    make_heap(keys, positions, k);
    for (ptrdiff_t i = k; i < count; i++)
        if (comes_before(keys, i, positions[0])) sift_down(keys, positions, k, 0, i);
    keys.data = NULL;
    heap_sort(keys, positions, k);
}

/* One row of layer norm. The weight and the bias have a stride of 1, or of 0 for a single number. */
INLINE void standardize_row(ptrdiff_t n, const float *x, matrix weight, matrix bias, double epsilon,
                            float *out, double *mean, double *inverse) {
    double sums[LANES] = {0}, squares[LANES] = {0};
    for (ptrdiff_t i = 0; i < n; i++)
        sums[i % LANES] += substitute_inf(x[i], INF_SUBSTITUTE);
    add_lanes_f64(sums, LANES, 1);
    *mean = sums[0] / (double)n;
    for (ptrdiff_t i = 0; i < n; i++)
        squares[i % LANES] += squared(deviation(x[i], *mean));
    add_lanes_f64(squares, LANES, 1);
    *inverse = inverse_spread(squares[0], (double)n, epsilon);
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = (float)affine_in_float(deviation(x[i], *mean) * *inverse, element_f32(weight, 0, i),
                                        element_f32(bias, 0, i));
}

/* Its gradient. `products` gets g times the standardised x, unless it is NULL. */
INLINE void standardize_row_gradient(ptrdiff_t n, const float *x, matrix weight, const float *g, float *out,
                                     float *products, const double *mean, const double *inverse) {
    double g_sums[LANES] = {0}, gy_sums[LANES] = {0}, share = 1 / (double)n;
    for (ptrdiff_t i = 0; i < n; i++) {
        double y = deviation(x[i], *mean) * *inverse,
               scaled = times_in_float(g[i], element_f32(weight, 0, i));
        g_sums[i % LANES] += scaled;
        gy_sums[i % LANES] += chain_mul_f64(scaled, y);
        if (products) products[i] = (float)times_in_float(g[i], y);
    }
    add_lanes_f64(g_sums, LANES, 1);
    add_lanes_f64(gy_sums, LANES, 1);
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = (float)standardize_backward(x[i], *mean, *inverse,
                                             times_in_float(g[i], element_f32(weight, 0, i)),
                                             g_sums[0] * share, gy_sums[0] * share);
}

#endif
