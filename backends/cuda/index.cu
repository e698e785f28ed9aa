/* Gather and scatter: the kernels that follow the user's indices, and so must check them. */
#include "backends/cuda/operands.cuh"
#include "backends/math/indexing.h"

#include <utility>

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

/* ---- The scatter of terms ----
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

/* ---- The scatter by totals ----
 * It lists the indices and sorts them. Then a warp sums a part of a row over a run, which is the entries that
 * share their targets. */

struct index_lines {
    device_nest<VIEWS> nest;
    int64_t stride[VIEWS];  /* along j */
    uint32_t length, count; /* of a line, and of all the entries */
};

struct list_job {
    index_lines lines;
    checked_indices indices;
    index_entry *to;
};

/* A bad index raises the fault, which keeps its entry from being used. */
static __global__ void list_kernel(const list_job job) {
    if (thread_number() >= job.lines.count) return;
    wait_for_previous_kernel();
    uint32_t place = (uint32_t)thread_number(), line = place / job.lines.length;
    int64_t at[VIEWS] = {};
    locate(job.lines.nest, line, at);
    at[INDEX] += (place - line * job.lines.length) * job.lines.stride[INDEX];
    job.to[place] = {(uint32_t)read_index(job.indices, at[INDEX]), place};
}

struct sort_job {
    const index_entry *from;
    index_entry *to;
    uint32_t count;
    int digit, bits;
};

enum { SORT_THREADS = WARP * WARP, SORT_DEPTH = 8 };

/* Calls visit(entry, digit) with the whole warp, for each 32 entries of the warp's share. Past the end, the
 * digit is larger than any. */
template <typename visitor> DEVICE void scan_share(const sort_job &job, visitor visit) {
    uint32_t share = (job.count + WARP - 1) / WARP, begin = threadIdx.x / WARP * share,
             end = min(begin + share, job.count), lane = threadIdx.x % WARP;
    for (uint32_t first = begin; first < end; first += SORT_DEPTH * WARP) {
        index_entry entries[SORT_DEPTH];
#pragma unroll
        for (int i = 0; i < SORT_DEPTH; i++)
            entries[i] = job.from[min(first + i * WARP + lane, end - 1)];
#pragma unroll
        for (int i = 0; i < SORT_DEPTH; i++)
            visit(entries[i],
                  first + i * WARP + lane < end ? digit_of(entries[i], job.digit, job.bits) : ~0U);
    }
}

/* A block places the entries that have one value of the digit. It reads all entries to find out where, so no
 * block waits for another. */
static __global__ void __launch_bounds__(SORT_THREADS) sort_kernel(const sort_job job) {
    __shared__ uint32_t lower_in[WARP], equal_in[WARP]; /* each warp's share */
    wait_for_previous_kernel();
    uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, lower = 0, equal = 0;
    scan_share(job, [&](index_entry, uint32_t digit) {
        lower += digit < blockIdx.x;
        equal += digit == blockIdx.x;
    });
    lower = sum_of_warp(lower);
    equal = sum_of_warp(equal);
    if (lane == 0) lower_in[warp] = lower;
    if (lane == 0) equal_in[warp] = equal;
    __syncthreads();
    if (equal == 0) return;

    uint32_t next = sum_of_warp(lower_in[lane] + (lane < warp ? equal_in[lane] : 0));
    scan_share(job, [&](index_entry entry, uint32_t digit) {
        uint32_t takers = __ballot_sync(WHOLE_WARP, digit == blockIdx.x);
        if (digit == blockIdx.x) job.to[next + __popc(takers & ((1U << lane) - 1))] = entry;
        next += __popc(takers);
    });
}

static const index_entry *sort_entries(device *d, const command *c, const index_lines &lines) {
    index_entry *from = static_cast<index_entry *>(c->workspace->data), *to = from + lines.count;
    list_job listing = {lines, indices_of(d, c, c->out), from};
    launch(d, list_kernel, divide_up(lines.count, BLOCK), BLOCK, listing);
    index_digits digits = digits_below(listing.indices.bound);
    for (int digit = 0; digit < digits.count; digit++, std::swap(from, to))
        launch(d, sort_kernel, 1 << digits.bits, SORT_THREADS,
               sort_job{from, to, lines.count, digit, digits.bits});
    return from;
}

template <typename real> struct totals_job {
    const int *guard;
    real *out;
    const real *in;
    uint16_t *rounded; /* or NULL */
    tpn_dtype rounded_dtype;
    const index_entry *sorted;
    index_lines lines;
    device_nest<VIEWS> row;
    int64_t parts_across, parts; /* of the row's innermost axis, and of the whole row */
    uint32_t span;               /* a warp takes the runs that begin among this many entries, at most 32 */
};

static __device__ __noinline__ float add_rounded(float master, tpn_dtype dtype, uint16_t *element,
                                                 double total) {
    return add_to_master(master, dtype, element, total);
}

/* A thread has COLUMNS elements of the row, 32 apart, and loads DEPTH terms of each before it adds any.
 * `start` has the offsets of its first, and `columns` says how many of them exist. */
template <typename real, int COLUMNS, int DEPTH>
DEVICE void add_run(const totals_job<real> &job, uint32_t first, index_entry head,
                    const int64_t (&start)[VIEWS], int columns) {
    uint32_t lane = threadIdx.x % WARP, line = head.place / job.lines.length,
             line_start = line * job.lines.length;
    int64_t at[VIEWS] = {start[OUT] + head.index * job.lines.stride[OUT], start[IN]};
    locate(job.lines.nest, line, at);
    int64_t in_step = WARP * job.row.axis[0].stride[IN], out_step = WARP * job.row.axis[0].stride[OUT];
    auto entry_from = [&](uint32_t i) {
        return i + lane < job.lines.count ? job.sorted[i + lane] : index_entry{~0U};
    };

    real held[COLUMNS];
    double totals[COLUMNS] = {};
    for (int k = 0; k < COLUMNS; k++)
        held[k] = k < columns ? job.out[at[OUT] + k * out_step] : 0;
    index_entry next = entry_from(first);
    for (int count = WARP; count == WARP;) {
        uint32_t j = next.place - line_start;
        count = __popc(__ballot_sync(WHOLE_WARP, next.index == head.index && j < job.lines.length));
        if (count == WARP) next = entry_from(first += WARP);
        for (int done = 0; done < count; done += DEPTH) {
            real terms[DEPTH][COLUMNS];
#pragma unroll
            for (int i = 0; i < DEPTH; i++) {
                const real *in =
                    job.in + at[IN] + __shfl_sync(WHOLE_WARP, j, done + i) * job.lines.stride[IN];
                for (int k = 0; k < COLUMNS; k++)
                    terms[i][k] = done + i < count && k < columns ? in[k * in_step] : 0;
            }
#pragma unroll
            for (int i = 0; i < DEPTH && done + i < count; i++)
                for (int k = 0; k < COLUMNS; k++)
                    totals[k] += terms[i][k];
        }
    }
#pragma unroll
    for (int k = 0; k < COLUMNS; k++) {
        int64_t target = at[OUT] + k * out_step;
        if (k >= columns) break;
        job.out[target] =
            job.rounded ? add_rounded((float)held[k], job.rounded_dtype, job.rounded + target, totals[k])
                        : held[k] + (real)totals[k];
    }
}

template <typename real, int COLUMNS, int DEPTH>
static __global__ void totals_kernel(const totals_job<real> job) {
    if (__any_sync(WHOLE_WARP, is_halted(job.guard))) return;
    uint32_t lane = threadIdx.x % WARP;
    int64_t warp = thread_number() / WARP, group = warp / job.parts, part = warp - group * job.parts,
            own = group * job.span + lane;
    index_entry entry = {};
    bool begins = lane < job.span && own < job.lines.count;
    if (begins) entry = job.sorted[own];
    if (begins && own > 0) {
        index_entry before = job.sorted[own - 1];
        begins =
            entry.index != before.index || entry.place / job.lines.length != before.place / job.lines.length;
    }
    uint32_t heads = __ballot_sync(WHOLE_WARP, begins);
    if (!heads) return;

    int64_t width = job.row.axis[0].dim, outer = part / job.parts_across, start[VIEWS] = {};
    int64_t column = (part - outer * job.parts_across) * COLUMNS * WARP + lane;
    if (column < width) locate(job.row, outer * width + column, start);
    int columns = (int)least_i64(COLUMNS, (width - column + WARP - 1) / WARP);
    for (; heads; heads &= heads - 1) {
        int head = __ffs((int)heads) - 1;
        index_entry first = {__shfl_sync(WHOLE_WARP, entry.index, head),
                             __shfl_sync(WHOLE_WARP, entry.place, head)};
        add_run<real, COLUMNS, DEPTH>(job, (uint32_t)(group * job.span) + head, first, start, columns);
    }
}

template <typename real> static void scatter_totals(device *d, const command *c) {
    const layout *space = c->in[0]->layout;
    const view *views[VIEWS] = {c->out, c->in[0], c->in[1]};
    int axis = c->index.axis;

    totals_job<real> job;
    job.guard = guard_of(d, c);
    job.out = static_cast<real *>(c->out->data);
    job.in = static_cast<const real *>(c->in[0]->data);
    job.rounded = c->second_out ? static_cast<uint16_t *>(c->second_out->data) : nullptr;
    job.rounded_dtype = c->second_out ? c->second_out->dtype : c->compute;
    job.lines.length = (uint32_t)space->dim[axis];
    job.lines.count =
        job.lines.length * (uint32_t)make_nest(job.lines.nest, space, ~(row_axes(c) | 1U << axis), views);
    for (int v = 0; v < VIEWS; v++)
        job.lines.stride[v] = broadcast_stride(views[v]->layout, space->rank, axis);
    job.sorted = sort_entries(d, c, job.lines);

    /* Long runs are few, and each waits for its loads in turn. So there a warp takes less of the row, and
     * more terms at a time. */
    enum { LONG_RUN = 16, WIDE_COLUMNS = 4, WIDE_DEPTH = 8 };
    bool runs_are_long = job.lines.length / LONG_RUN >= c->out->layout->dim[axis];
    int64_t row_count = make_nest(job.row, space, row_axes(c), views), width = job.row.axis[0].dim;
    job.parts_across = divide_up(width, runs_are_long ? WARP : WIDE_COLUMNS * WARP);
    job.parts = row_count / width * job.parts_across;
    job.span = runs_are_long ? LONG_RUN : 1;
    launch(d, runs_are_long ? totals_kernel<real, 1, WARP> : totals_kernel<real, WIDE_COLUMNS, WIDE_DEPTH>,
           divide_up(divide_up(job.lines.count, job.span) * job.parts, BLOCK / WARP), BLOCK, job);
}

void tpn_cuda_scatter(device *d, const command *c) {
    if (c->code == SCATTER_TOTALS)
        (c->compute == TPN_F64 ? scatter_totals<double> : scatter_totals<float>)(d, c);
    else
        (c->compute == TPN_F64 ? scatter<double> : scatter<int64_t>)(d, c);
}
