/* How a kernel finds, loads and stores elements. Strides and dtypes are run-time values, on which all threads
 * branch alike, so one kernel serves every view. A thread takes a run of elements at a time: that spreads the
 * cost of those branches, and keeps several loads in flight. */
#ifndef TAPELINE_CUDA_OPERANDS_CUH
#define TAPELINE_CUDA_OPERANDS_CUH

#include "backends/cuda/cuda.cuh"
#include "backends/cuda/elements.cuh"
#include "backends/math/functions.h"

/* ---- Finding ---- */

/* A loop_nest, cut down to the views that a kernel has. */
template <int VIEWS> struct device_nest {
    int rank;
    struct {
        int64_t dim, stride[VIEWS];
    } axis[TPN_MAX_RANK];
};

/* As tpn_make_loop_nest. Returns the number of elements. */
template <int VIEWS>
static int64_t make_nest(device_nest<VIEWS> &r, const layout *space, unsigned axes,
                         const view *const *views) {
    loop_nest nest;
    tpn_make_loop_nest(&nest, space, axes, VIEWS, views);
    r.rank = nest.rank;
    for (int a = 0; a < nest.rank; a++) {
        r.axis[a].dim = nest.dim[a];
        for (int v = 0; v < VIEWS; v++)
            r.axis[a].stride[v] = nest.stride[v][a];
    }
    return nest.count;
}

/* Adds the offsets of the nest's element i to `at`, and returns its place on the innermost axis. */
template <int VIEWS> DEVICE int64_t locate(const device_nest<VIEWS> &r, int64_t i, int64_t (&at)[VIEWS]) {
    int64_t outer = r.rank > 1 ? i / r.axis[0].dim : 0, inner = i - outer * r.axis[0].dim;
    for (int v = 0; v < VIEWS; v++)
        at[v] += inner * r.axis[0].stride[v];
    for (int a = 1; outer != 0; a++) {
        int64_t rest = a + 1 < r.rank ? outer / r.axis[a].dim : 0, place = outer - rest * r.axis[a].dim;
        for (int v = 0; v < VIEWS; v++)
            at[v] += place * r.axis[a].stride[v];
        outer = rest;
    }
    return inner;
}

/* ---- Loading and storing ---- */

/* These two are calls, which keeps the rarer dtypes from swelling every kernel. */
template <typename real>
static __device__ __noinline__ real load_element(const void *data, tpn_dtype dtype, int64_t at) {
    return read_element<real>(data, dtype, at);
}

template <typename real>
static __device__ __noinline__ void store_element(void *data, tpn_dtype dtype, int64_t at, real x) {
    write_element(data, dtype, at, x);
}

/* A view without its layout, for a kernel that computes in `real`. */
template <typename real> struct operand {
    union {
        void *data;
        real immediate;
    };
    tpn_dtype dtype;
    view_kind kind;
};

template <typename real> static operand<real> operand_of(const view *v) {
    operand<real> o = {{v->data}, v->dtype, v->kind};
    if (v->kind == IMMEDIATE) o.immediate = read_element<real>(v->data, v->dtype, 0);
    return o;
}

/* Where a run lies: `count` elements from offset `at`, `stride` apart. */
struct span {
    int64_t at, stride;
    int count;
};

template <typename T> DEVICE bool is_vec4(const T *first, span s) {
    return s.stride == 1 && s.count == VEC && reinterpret_cast<uintptr_t>(first) % alignof(vec4<T>) == 0;
}

/* Whether a run is four 16-bit floats that can move as one. */
template <typename real> DEVICE bool is_16_bit_vec4(const operand<real> &o, span s) {
    return dtype_for<real> == TPN_F32 && (o.dtype == TPN_F16 || o.dtype == TPN_BF16) && s.stride == 1 &&
           s.count == VEC &&
           reinterpret_cast<uintptr_t>(static_cast<uint16_t *>(o.data) + s.at) % alignof(ushort4) == 0;
}

template <typename stored, typename real, int N> DEVICE void load_as(real (&x)[N], const void *data, span s) {
    const stored *p = static_cast<const stored *>(data) + s.at;
    if (s.stride == 0) {
        real only = (real)*p;
        for (int i = 0; i < N; i++)
            x[i] = only;
    } else if (N == VEC && is_vec4(p, s)) {
        vec4<stored> q = *reinterpret_cast<const vec4<stored> *>(p);
        for (int i = 0; i < N; i++)
            x[i] = (real)q.item[i % VEC];
    } else {
        for (int i = 0; i < N; i++, p += s.stride)
            x[i] = (real)(i < s.count ? *p : 0);
    }
}

/* Loads a run of 1 to N elements. The rest of x means nothing. */
template <typename real, int N> DEVICE void load(real (&x)[N], const operand<real> &o, span s) {
    if (o.kind == IMMEDIATE) {
        for (int i = 0; i < N; i++)
            x[i] = o.immediate;
    } else if (o.kind == POSITIONS) {
        for (int i = 0; i < N; i++)
            x[i] = (real)(s.at + i * s.stride);
    } else if (o.dtype == dtype_for<real>) {
        load_as<real>(x, o.data, s);
    } else if (dtype_for<real> == TPN_F64 && o.dtype == TPN_F32) {
        load_as<float>(x, o.data, s);
    } else if (N > VEC && dtype_for<real> == TPN_F64 && o.dtype == TPN_I64) {
        load_as<int64_t>(x, o.data, s);
    } else if (N == VEC && is_16_bit_vec4(o, s)) {
        ushort4 q = *reinterpret_cast<const ushort4 *>(static_cast<uint16_t *>(o.data) + s.at);
        const uint16_t bits[] = {q.x, q.y, q.z, q.w};
        for (int i = 0; i < N; i++)
            x[i] = (real)widen_16_bits(o.dtype, bits[i % VEC]);
    } else if (s.stride == 0 || s.count == 1) {
        real only = load_element<real>(o.data, o.dtype, s.at);
        for (int i = 0; i < N; i++)
            x[i] = only;
    } else {
#pragma unroll 1
        for (int i = 0; i < N; i++) { /* shifting in, since registers have no run-time index */
            for (int j = 1; j < N; j++)
                x[j - 1] = x[j];
            if (i < s.count) x[N - 1] = load_element<real>(o.data, o.dtype, s.at + i * s.stride);
        }
    }
}

template <typename real> DEVICE real load_one(const operand<real> &o, int64_t at) {
    real x[1] = {};
    load(x, o, {at, 0, 1});
    return x[0];
}

template <typename stored, typename real> DEVICE bool store_vec4(void *data, span s, const real (&x)[VEC]) {
    stored *p = static_cast<stored *>(data) + s.at;
    if (!is_vec4(p, s)) return false;
    *reinterpret_cast<vec4<stored> *>(p) = {{(stored)x[0], (stored)x[1], (stored)x[2], (stored)x[3]}};
    return true;
}

template <typename real> DEVICE void store(const operand<real> &o, span s, const real (&x)[VEC]) {
    if (o.dtype == dtype_for<real> && store_vec4<real>(o.data, s, x)) return;
    if (dtype_for<real> == TPN_F64 && o.dtype == TPN_F32 && store_vec4<float>(o.data, s, x)) return;
    if (is_16_bit_vec4(o, s)) {
        uint16_t bits[VEC];
        for (int i = 0; i < VEC; i++)
            bits[i] = narrow_to_16_bits(o.dtype, (float)x[i]);
        *reinterpret_cast<ushort4 *>(static_cast<uint16_t *>(o.data) + s.at) = {bits[0], bits[1], bits[2],
                                                                                bits[3]};
        return;
    }
    for (int i = 0; i < VEC; i++) {
        if (i >= s.count) return;
        if (o.dtype == dtype_for<real>)
            static_cast<real *>(o.data)[s.at + i * s.stride] = x[i];
        else
            store_element(o.data, o.dtype, s.at + i * s.stride, x[i]);
    }
}

/* Element i of each loaded run, as the arguments of a scalar function. */
#define ELEMENTS(x, i) x[0][i], x[1][i], x[2][i], x[3][i], x[4][i], x[5][i], x[6][i], x[7][i]

#endif
