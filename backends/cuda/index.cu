/* Gather and scatter: the kernels that follow the user's indices, and so must check them. */
#include "backends/cuda/operands.cuh"

enum { OUT, IN, INDEX, VIEWS };

struct checked_indices {
    operand<int64_t> values;
    int64_t bound, ignore_index;
    const char *call;
    fault_line faults;
};

static checked_indices indices_of(device *d, const command *c, const view *indexed) {
    return {operand_of<int64_t>(c->in[1]), indexed->layout->dim[c->index.axis], c->index.ignore_index,
            c->index.call, gpu_of(d)->faults};
}

/* The index at that offset, or -1 for one that is ignored or reported. */
DEVICE int64_t read_index(const checked_indices &indices, int64_t at) {
    int64_t index = load_one(indices.values, at);
    if (index >= 0 && index < indices.bound) return index;
    bool ignored = index < 0 && index == indices.ignore_index;
    if (!ignored && atomicExch(indices.faults.raised, 1) == 0)
        *indices.faults.report = {TPN_ERROR_INDEX, indices.call, index, indices.bound};
    return -1;
}

/* ---- Gather: a thread for each output, which moves bits whatever they mean ---- */

struct gather_job {
    const int *guard;
    void *out;
    const void *in;
    int64_t count, index_stride;
    checked_indices indices;
    device_nest<VIEWS> nest;
};

template <typename bits> static __global__ void gather_kernel(const gather_job job) {
    int64_t at[VIEWS] = {};
    if (thread_number() >= job.count || is_halted(job.guard)) return;
    locate(job.nest, thread_number(), at);
    int64_t index = read_index(job.indices, at[INDEX]);
    static_cast<bits *>(job.out)[at[OUT]] =
        index < 0 ? 0 : static_cast<const bits *>(job.in)[at[IN] + index * job.index_stride];
}

void tpn_cuda_gather(device *d, const command *c) {
    layout first_slice = *c->in[0]->layout;
    first_slice.dim[c->index.axis] = 1;
    view source = *c->in[0];
    source.layout = &first_slice;
    const view *views[VIEWS] = {c->out, &source, c->in[1]};

    gather_job job;
    job.guard = guard_of(d, c);
    job.out = c->out->data;
    job.in = source.data;
    job.count = make_nest(job.nest, c->out->layout, EVERY_AXIS, views);
    job.index_stride = first_slice.stride[c->index.axis];
    job.indices = indices_of(d, c, c->in[0]);

    int64_t size = element_size(source.dtype);
    auto function = size == 8   ? gather_kernel<uint64_t>
                    : size == 4 ? gather_kernel<uint32_t>
                    : size == 2 ? gather_kernel<uint16_t>
                                : gather_kernel<uint8_t>;
    launch(d, function, divide_up(job.count, BLOCK), BLOCK, job);
}

/* ---- Scatter ----
 * A line is the elements that differ only in j. A group of threads scans a line in order, and adds just the
 * terms whose index falls in its bucket. So each output has one owner, and needs no atomics. */

template <typename real> struct scatter_job {
    const int *guard;
    real *out;
    operand<real> in;
    int64_t lines, length, stride[VIEWS]; /* the strides are along j */
    int member_bits, buckets;             /* buckets is a power of two */
    checked_indices indices;
    device_nest<VIEWS> nest; /* over the lines */
};

DEVICE double plus(double a, double b) { return a + b; }
DEVICE int64_t plus(int64_t a, int64_t b) { return WRAPPING(a, +, b); }

/* Adds each thread's term to its target, if it has one. Threads that share a target add in their order. */
template <typename real> DEVICE void add_in_order(real *target, real term) {
    unsigned peers = __match_any_sync(WHOLE_WARP, reinterpret_cast<uintptr_t>(target));
    real sum = target ? *target : 0;
    for (unsigned left = target ? peers : 0; __any_sync(WHOLE_WARP, left); left &= left - 1) {
        real next = __shfl_sync(WHOLE_WARP, term, __ffs((int)left) - 1);
        if (left) sum = plus(sum, next);
    }
    if (target) *target = sum;
    __syncwarp();
}

template <typename real> static __global__ void scatter_kernel(const scatter_job<real> job) {
    if (__any_sync(WHOLE_WARP, is_halted(job.guard))) return;
    int members = 1 << job.member_bits, member = (int)threadIdx.x & (members - 1);
    int64_t group = thread_number() >> job.member_bits, bucket = group / job.lines, at[VIEWS] = {};
    locate(job.nest, group - bucket * job.lines, at);

    for (int64_t j = member; j - member < job.length; j += members) {
        bool active = bucket < job.buckets && j < job.length;
        int64_t index = active ? read_index(job.indices, at[INDEX] + j * job.stride[INDEX]) : -1;
        bool mine = index >= 0 && (index & (job.buckets - 1)) == bucket;
        if (__any_sync(WHOLE_WARP, mine))
            add_in_order(mine ? job.out + at[OUT] + index * job.stride[OUT] : nullptr,
                         mine ? load_one(job.in, at[IN] + j * job.stride[IN]) : 0);
    }
}

template <typename real> static void scatter(device *d, const command *c) {
    const layout *space = c->in[0]->layout;
    const view *views[VIEWS] = {c->out, c->in[0], c->in[1]};
    if (space->count == 0) return;

    scatter_job<real> job;
    job.guard = guard_of(d, c);
    job.out = static_cast<real *>(c->out->data);
    job.in = operand_of<real>(c->in[0]);
    job.lines = make_nest(job.nest, space, ~(1U << c->index.axis), views);
    job.length = space->dim[c->index.axis];
    for (int v = 0; v < VIEWS; v++)
        job.stride[v] = broadcast_stride(views[v]->layout, space->rank, c->index.axis);
    job.indices = indices_of(d, c, c->out);

    /* Where lines alone do not fill the card, groups grow, and then buckets multiply. Gain: 2.7x on
     * one long line. */
    int64_t threads_a_line = divide_up(gpu_of(d)->processors * 1024, job.lines);
    job.member_bits = group_bits(least_i64(job.length, threads_a_line));
    int64_t most_buckets = least_i64(threads_a_line / WARP, least_i64(job.indices.bound, job.length));
    for (job.buckets = 1; 2 * job.buckets <= most_buckets;)
        job.buckets *= 2;
    launch(d, scatter_kernel<real>, divide_up(job.lines * job.buckets << job.member_bits, BLOCK), BLOCK, job);
}

void tpn_cuda_scatter(device *d, const command *c) {
    (c->compute == TPN_F64 ? scatter<double> : scatter<int64_t>)(d, c);
}
