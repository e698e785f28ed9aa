/* What the attention kernels share. A block owns some rows of one head, queries or keys, and goes through the
 * rows of the other kind a tile at a time. So each sum has one owner, and needs no atomics. */
#ifndef TAPELINE_CUDA_ATTENTION_CUH
#define TAPELINE_CUDA_ATTENTION_CUH

#include "backends/attention.h"
#include "backends/cuda/operands.cuh"

enum { THREADS = 4 * WARP };

struct attention_job {
    const int *guard;
    attention_problem problem;
    double boost; /* attention_boost */
    int64_t blocks_per_head;
    unsigned group; /* of heads; see block_place */
    bool reproducible;
    bool has_whole_runs[ATTENTION_OPERANDS]; /* each of which can move in one transfer */

    /* Each block on tensor cores sets or clears a mark. The general kernels then redo the heads that have one
     * set, or do all heads if this is NULL. */
    int *marks;
    int64_t marks_per_head;

    void *scratch; /* a gradient has four numbers here for each query */
};

extern "C" {
/* The marks that a command needs for each head on tensor cores, or 0 if it is not for them. An attention and
 * its gradient agree on that. */
int64_t tpn_cuda_attention_marks(const device *d, const attention_head *h);
void tpn_cuda_attend_on_tensor_cores(device *d, const attention_job &job);
}

INLINE bool is_gradient(const attention_head &h) { return h.at[ATTENTION_G].data; }

INLINE int64_t rows_of(const attention_head &h, int operand) {
    bool by_keys =
        operand == ATTENTION_KEY || operand == ATTENTION_VALUE || operand >= ATTENTION_KEY_GRADIENT;
    return by_keys ? h.keys : h.queries;
}

INLINE int64_t width_of(const attention_head &h, int operand) {
    bool is_narrow =
        operand <= ATTENTION_KEY || operand == ATTENTION_QUERY_GRADIENT || operand == ATTENTION_KEY_GRADIENT;
    return is_narrow ? h.width : h.value_width;
}

/* ---- A block's place ---- */

/* Under a causal mask, blocks of lower rank have more work, so they start first. That holds within a group of
 * heads, which is small enough for the cache. */
struct block_place {
    int64_t head, rank;

    __device__ explicit block_place(const attention_job &job) {
        unsigned per_head = (unsigned)job.blocks_per_head,
                 first = blockIdx.x / per_head / job.group * job.group;
        unsigned heads = min(job.group, (unsigned)job.problem.heads - first),
                 within = blockIdx.x - first * per_head;
        head = first + within % heads;
        rank = within / heads;
    }
};

/* find_head, by a whole block and into shared memory. */
DEVICE void share_head(attention_head &h, const attention_problem &p, int64_t head) {
    constexpr int EACH = (ATTENTION_OPERANDS + THREADS / WARP - 1) / (THREADS / WARP);
    int first = min((int)threadIdx.x / WARP * EACH, ATTENTION_OPERANDS - EACH);
    int64_t offset[EACH] = {};
    unsigned rest = (unsigned)head;
#pragma unroll 1
    for (int axis = p.rank - 1; axis >= 0; axis--) {
        unsigned dim = (unsigned)p.dim[axis], outer = axis > 0 ? rest / dim : 0;
        for (int i = 0; i < EACH; i++)
            offset[i] += (rest - outer * dim) * p.stride[first + i][axis];
        rest = outer;
    }
    for (int i = 0; i < EACH; i++) {
        head_matrix m = p.first.at[first + i];
        if (m.data) m.data = static_cast<char *>(m.data) + offset[i] * element_size(m.dtype);
        if (threadIdx.x % WARP == 0 && first + i >= (int)threadIdx.x / WARP * EACH) h.at[first + i] = m;
    }
    if (threadIdx.x == WARP) memcpy(&h, &p.first, offsetof(attention_head, at));
    __syncthreads();
}

/* The first query that may see key j. */
DEVICE int64_t first_query_seeing(const attention_head &h, int64_t j) {
    return h.spec.causal ? greatest_i64(j - h.spec.query_offset, 0) : 0;
}

/* The scores of up to QUERIES queries with up to KEYS keys, each counted from the first. */
template <int QUERIES, int KEYS> struct score_window {
    int64_t first_query, first_key;
    int queries, keys;
    int reach; /* query i sees the keys up to i + reach */

    __device__ score_window(const attention_head &h, int64_t i, int64_t j) : first_query(i), first_key(j) {
        queries = (int)least_i64(h.queries - i, QUERIES);
        keys = (int)least_i64(h.keys - j, KEYS);
        reach =
            h.spec.causal ? (int)greatest_i64(least_i64(i + h.spec.query_offset - j, KEYS), -QUERIES) : KEYS;
    }

    __device__ bool hides(int i, int j) const { return i >= queries || j >= keys || j - i > reach; }

    /* The same window, counted from another corner. */
    __device__ score_window from(int i, int j) const {
        score_window w = *this;
        w.first_query += i, w.queries -= i;
        w.first_key += j, w.keys -= j;
        w.reach += i - j;
        return w;
    }

    __device__ bool keeps(const attention_head &h, int i, int j) const {
        return i < queries &&
               attention_keeps(attention_state(&h, first_query + i), first_key + j, (float)h.spec.dropout);
    }

    __device__ int64_t in_mask(const head_matrix &mask, int i, int j) const {
        return (first_query + i) * mask.row + (first_key + j) * mask.column;
    }
};

/* ---- Runs: the neighbours in a row that fill 16 bytes once they are of the compute type ---- */

template <typename real> struct alignas(16) run {
    static constexpr int LENGTH = 16 / sizeof(real);
    real item[LENGTH];
};

/* A run of a 16-bit dtype, from its bits in the first half of `raw`. */
DEVICE run<float> widened(run<float> raw, tpn_dtype dtype) {
    run<float> x;
    for (int i = 0; i < x.LENGTH; i++)
        x.item[i] = widen_16_bits(dtype, (uint16_t)(bits_f32(raw.item[i / 2]) >> i % 2 * 16));
    return x;
}

/* Any run, of which `count` elements exist. The others read as 0. */
template <typename real>
static __device__ __noinline__ run<real> gather_run(const void *data, tpn_dtype dtype, int64_t at,
                                                    int64_t stride, int64_t count) {
    run<real> x = {};
    for (int i = 0; i < x.LENGTH; i++, at += stride)
        if (i < count)
            x.item[i] = dtype == dtype_for<real> ? static_cast<const real *>(data)[at]
                                                 : load_element<real>(data, dtype, at);
    return x;
}

template <typename real>
static __device__ __noinline__ void scatter_run(void *data, tpn_dtype dtype, int64_t at, int64_t count,
                                                run<real> x) {
    for (int i = 0; i < x.LENGTH; i++)
        if (i < count) store_element(data, dtype, at + i, x.item[i]);
}

/* ---- The formulas of math/attention.inc, chosen by their first argument's type ---- */

#define FOR_BOTH_TYPES(name)                                                                  \
    template <typename real, typename... Others> DEVICE real name(real x, Others... others) { \
        if constexpr (dtype_for<real> == TPN_F32)                                             \
            return name##_f32(x, others...);                                                  \
        else                                                                                  \
            return name##_f64(x, others...);                                                  \
    }
FOR_BOTH_TYPES(attention_factor)
FOR_BOTH_TYPES(attention_output)
FOR_BOTH_TYPES(attention_bias)
FOR_BOTH_TYPES(attention_masked)
FOR_BOTH_TYPES(attention_exp)
FOR_BOTH_TYPES(attention_inverse)
FOR_BOTH_TYPES(attention_divisor)
FOR_BOTH_TYPES(attention_pivot)
FOR_BOTH_TYPES(attention_kept_weight)
FOR_BOTH_TYPES(attention_pull)
FOR_BOTH_TYPES(attention_mean_term)
FOR_BOTH_TYPES(attention_slope)
FOR_BOTH_TYPES(chain_mul)

#endif
