/* How a kernel finds, loads and stores elements. Strides and dtypes are run-time values, on which all threads
 * branch alike, so one kernel serves every view. A thread takes a run of elements at a time: that spreads the
 * cost of those branches, and keeps several loads in flight. */
#ifndef TAPELINE_CUDA_OPERANDS_CUH
#define TAPELINE_CUDA_OPERANDS_CUH

#include "backends/cuda/cuda.cuh"

#include <type_traits>

/* ---- Finding ---- */

/* A walk, cut down to the views that a kernel has. */
template <int VIEWS> struct route {
    int rank;
    struct {
        int64_t dim, stride[VIEWS];
    } axis[TPN_MAX_RANK];
};

/* Plans as tpn_plan_walk does, and returns the number of elements. */
template <int VIEWS>
static int64_t plan_route(route<VIEWS> &r, const layout *space, unsigned axes, const view *const *views) {
    walk w;
    tpn_plan_walk(&w, space, axes, VIEWS, views);
    r.rank = w.rank;
    for (int a = 0; a < w.rank; a++) {
        r.axis[a].dim = w.dim[a];
        for (int v = 0; v < VIEWS; v++)
            r.axis[a].stride[v] = w.stride[v][a];
    }
    return w.count;
}

/* Adds the offsets of the route's element i to `at`, and returns its place on the innermost axis. */
template <int VIEWS> DEVICE int64_t locate(const route<VIEWS> &r, int64_t i, int64_t (&at)[VIEWS]) {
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

/* ---- Converting ---- */

template <typename real>
constexpr tpn_dtype dtype_for = std::is_same_v<real, float>    ? TPN_F32
                                : std::is_same_v<real, double> ? TPN_F64
                                                               : TPN_I64;

template <typename real> INLINE real read_element(const void *data, tpn_dtype dtype, int64_t at) {
#define READ(code, stored, number, ...)                   \
    case code: {                                          \
        stored x = static_cast<const stored *>(data)[at]; \
        return (real)(number);                            \
    }
    switch (dtype) { DTYPES(READ) }
#undef READ
    return 0;
}

/* These two are calls, which keeps the rarer dtypes from swelling every kernel. */
template <typename real>
static __device__ __noinline__ real load_element(const void *data, tpn_dtype dtype, int64_t at) {
    return read_element<real>(data, dtype, at);
}

template <typename real>
static __device__ __noinline__ void store_element(void *data, tpn_dtype dtype, int64_t at, real x) {
#define WRITE(code, stored, number, from_real, from_integer)          \
    case code:                                                        \
        if constexpr (dtype_for<real> == TPN_I64)                     \
            static_cast<stored *>(data)[at] = (stored)(from_integer); \
        else                                                          \
            static_cast<stored *>(data)[at] = (stored)(from_real);    \
        break;
    switch (dtype) { DTYPES(WRITE) }
#undef WRITE
}

/* ---- Loading and storing ---- */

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

/* Neighbours that move in 16-byte transfers. */
enum { QUAD = 4 };
template <typename T> struct alignas(16) quad {
    T item[QUAD];
    __device__ T operator[](int i) const { return item[i]; }
};

template <typename T> DEVICE bool is_quad(const T *first, span s) {
    return s.stride == 1 && s.count == QUAD && reinterpret_cast<uintptr_t>(first) % alignof(quad<T>) == 0;
}

template <typename stored, typename real, int N> DEVICE void load_as(real (&x)[N], const void *data, span s) {
    const stored *p = static_cast<const stored *>(data) + s.at;
    if (s.stride == 0) {
        real only = (real)*p;
        for (int i = 0; i < N; i++)
            x[i] = only;
    } else if (N == QUAD && is_quad(p, s)) {
        quad<stored> q = *reinterpret_cast<const quad<stored> *>(p);
        for (int i = 0; i < N; i++)
            x[i] = (real)q.item[i % QUAD];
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
    } else if (N > QUAD && dtype_for<real> == TPN_F64 && o.dtype == TPN_I64) {
        load_as<int64_t>(x, o.data, s);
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

template <typename stored, typename real> DEVICE bool store_quad(void *data, span s, const real (&x)[QUAD]) {
    stored *p = static_cast<stored *>(data) + s.at;
    if (!is_quad(p, s)) return false;
    *reinterpret_cast<quad<stored> *>(p) = {{(stored)x[0], (stored)x[1], (stored)x[2], (stored)x[3]}};
    return true;
}

template <typename real> DEVICE void store(const operand<real> &o, span s, const real (&x)[QUAD]) {
    if (o.dtype == dtype_for<real> && store_quad<real>(o.data, s, x)) return;
    if (dtype_for<real> == TPN_F64 && o.dtype == TPN_F32 && store_quad<float>(o.data, s, x)) return;
    for (int i = 0; i < QUAD; i++) {
        if (i >= s.count) return;
        if (o.dtype == dtype_for<real>)
            static_cast<real *>(o.data)[s.at + i * s.stride] = x[i];
        else
            store_element(o.data, o.dtype, s.at + i * s.stride, x[i]);
    }
}

/* ---- Table rows ---- */

/* The inputs that a row's expression may name, and element i of the loaded runs x as those inputs. */
#define ROW_PARAMETERS                                                                                  \
    [[maybe_unused]] real a, [[maybe_unused]] real b, [[maybe_unused]] real c, [[maybe_unused]] real d, \
        [[maybe_unused]] real e, [[maybe_unused]] real f, [[maybe_unused]] real g, [[maybe_unused]] real h
#define ROW_ARGUMENTS(x, i) x[0][i], x[1][i], x[2][i], x[3][i], x[4][i], x[5][i], x[6][i], x[7][i]

#endif
