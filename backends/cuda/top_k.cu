/* The k largest entries of each row. A block takes a row, and each of its warps a share of that. It finds the
 * least of the k one byte at a time (a radix select), and then lists them. */
#include "backends/cuda/operands.cuh"

enum { ROW_THREADS = WARP * WARP, DIGITS = 256 };

template <typename real> struct top_k_job {
    const real *in;
    int64_t *out;
    int64_t count, k;
};

/* Unsigned integers that sort as the entries do. */
DEVICE uint32_t key_of(float x) { return (uint32_t)ordinal_of_term_f32(COMBINE_MAX, x) ^ 1U << 31; }
DEVICE uint64_t key_of(double x) { return (uint64_t)ordinal_of_term_f64(COMBINE_MAX, x) ^ 1ULL << 63; }

struct key_counts {
    int64_t before, all; /* in the shares before this warp's, and in the whole row */
};

/* Counts the entries whose keys pass a test. The whole block calls it, each warp with its share. */
template <typename real, typename test>
DEVICE key_counts count_keys(const real *row, int64_t begin, int64_t end, int64_t *by_warp, test passes) {
    unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    int64_t own = 0;
#pragma unroll 8
    for (int64_t i = begin + lane; i < end; i += WARP)
        own += passes(key_of(row[i]));
    own = sum_of_warp(own);
    if (lane == 0) by_warp[warp] = own;
    __syncthreads();
    int64_t counted = by_warp[lane];
    __syncthreads();
    return {sum_of_warp(lane < warp ? counted : 0), sum_of_warp(counted)};
}

/* The k-th largest key. Each round counts the next digits of the keys that begin as it does. */
template <typename real> DEVICE auto select_key(const real *row, int64_t begin, int64_t end, int64_t k) {
    using key = decltype(key_of(real{}));
    __shared__ unsigned by_warp[WARP][DIGITS];
    __shared__ int64_t by_digit[DIGITS];
    unsigned *own = by_warp[threadIdx.x / WARP], lane = threadIdx.x % WARP;
    key found = 0, known = 0;
    for (int shift = 8 * sizeof(key) - 8; shift >= 0; known |= key{DIGITS - 1} << shift, shift -= 8) {
        for (unsigned digit = lane; digit < DIGITS; digit += WARP)
            own[digit] = 0;
        __syncwarp();
#pragma unroll 8
        for (int64_t i = begin + lane; i < end; i += WARP)
            if (key x = key_of(row[i]); (x & known) == found) atomicAdd(&own[(x >> shift) % DIGITS], 1U);
        __syncthreads();
        if (threadIdx.x < DIGITS) {
            int64_t count = 0;
            for (const unsigned *counts : by_warp)
                count += counts[threadIdx.x];
            by_digit[threadIdx.x] = count;
        }
        __syncthreads();

        unsigned digit = DIGITS; /* halves the digits, keeping the k-th largest among those just below it */
        for (unsigned half = DIGITS / 2; half > 0; half /= 2) {
            int64_t upper = 0;
            for (unsigned i = lane; i < half; i += WARP)
                upper += by_digit[digit - half + i];
            upper = sum_of_warp(upper);
            if (upper < k) digit -= half, k -= upper;
        }
        found |= key{digit - 1} << shift;
    }
    return found;
}

template <typename real>
static __global__ void __launch_bounds__(ROW_THREADS) top_k_kernel(const top_k_job<real> job) {
    using key = decltype(key_of(real{}));
    __shared__ int64_t by_warp[WARP];
    wait_for_previous_kernel();
    const real *row = job.in + blockIdx.x * job.count;
    int64_t share = (job.count + WARP - 1) / WARP, begin = threadIdx.x / WARP * share,
            end = least_i64(begin + share, job.count);

    const key least = select_key(row, begin, end, job.k);
    key_counts above = count_keys(row, begin, end, by_warp, [=](key x) { return x > least; });
    key_counts equal = count_keys(row, begin, end, by_warp, [=](key x) { return x == least; });

    int64_t ties = job.k - above.all, *out = job.out + blockIdx.x * job.k;
    unsigned lane = threadIdx.x % WARP, earlier_lanes = (1U << lane) - 1;
    for (int64_t i = begin + lane; i - lane < end; i += WARP) {
        bool is_above = i < end && key_of(row[i]) > least, is_equal = i < end && key_of(row[i]) == least;
        unsigned aboves = __ballot_sync(WHOLE_WARP, is_above), equals = __ballot_sync(WHOLE_WARP, is_equal);
        int64_t earlier_ties = equal.before + __popc(equals & earlier_lanes);
        if (is_above || (is_equal && earlier_ties < ties))
            out[above.before + __popc(aboves & earlier_lanes) + least_i64(earlier_ties, ties)] = i;
        above.before += __popc(aboves);
        equal.before += __popc(equals);
    }
}

template <typename real> static void top_k(device *d, const command *c) {
    const layout *rows = c->in[0]->layout;
    top_k_job<real> job = {static_cast<const real *>(c->in[0]->data), static_cast<int64_t *>(c->out->data),
                           rows->dim[1], c->out->layout->dim[1]};
    launch(d, top_k_kernel<real>, rows->dim[0], ROW_THREADS, job);
}

void tpn_cuda_top_k(device *d, const command *c) {
    (c->compute == TPN_F64 ? top_k<double> : top_k<float>)(d, c);
}
