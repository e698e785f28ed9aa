/* Convolution as an implicit matrix product: for each chunk and group, filters [filters, terms] times windows
 * [terms, positions]. The tiled kernel gathers the windows as it loads its tiles. Where there are too few
 * filters to fill a tile, as in a depthwise convolution, a direct kernel takes each output by itself. */
#include "backends/cuda/tiled_product.cuh"

/* ---- Finding an element ----
 * A term is (channel, tap down, tap across), and a position is (sample, output down, output across). An
 * element of either factor lies at the sum of its line's place and its term's. */

struct alignas(16) place {
    int64_t at;
    unsigned y, x; /* in the image, where a sum outside the size is padding */
};

/* Places are exact for sizes and counts under this, and nothing lies this far down. */
constexpr unsigned FAR = 1U << 29, NOWHERE = 2 * FAR;

/* Three nested counters. The inner two move through the image, by `pace` from `origin`. */
struct counters {
    int64_t count, down, across, stride[3];
    int64_t pace_down, pace_across, origin_down, origin_across;

    __device__ place place_of(int64_t index, int64_t end) const {
        unsigned i = (unsigned)index, row = i / (unsigned)across, outer = row / (unsigned)down;
        unsigned y = row - outer * (unsigned)down, x = i - row * (unsigned)across;
        return {outer * stride[0] + y * stride[1] + x * stride[2],
                index < end ? y * (unsigned)pace_down + (unsigned)origin_down : NOWHERE,
                x * (unsigned)pace_across + (unsigned)origin_across};
    }
};

template <typename real> struct gathered_factor : float_array<real> {
    int64_t group_stride, origin; /* the offset at which both counters are 0 */
    int64_t height, width;
    counters lines, terms;
    bool along_terms; /* neighbouring terms lie closer in memory than neighbouring lines */
};

template <typename real, int TILE, int LOADS> struct gathering_loader;

template <typename real> struct convolution_job : product_job<real> {
    template <int TILE, int LOADS> using loader = gathering_loader<real, TILE, LOADS>;
    gathered_factor<real> left, right; /* the filters and the image */
    int64_t groups, chunk_terms, out_chunk, out_group, out_row, out_stride[3];
    int lane_bits; /* of the direct kernel */

    __device__ int64_t first_term(int64_t h) const { return h / groups * chunk_terms; }
    __device__ int64_t terms_of(int64_t h) const {
        return least_i64(chunk_terms, left.terms.count - first_term(h));
    }

    struct digits {
        int64_t outer, y, x;
    };

    DEVICE digits digits_of(int64_t i, const counters &c) {
        int64_t row = i / c.across, outer = row / c.down;
        return {outer, row - outer * c.down, i - row * c.across};
    }

    __device__ int64_t out_at(int64_t h, int64_t column) const {
        digits o = digits_of(column, right.lines);
        return h / groups * out_chunk + h % groups * out_group + o.outer * out_stride[0] +
               o.y * out_stride[1] + o.x * out_stride[2];
    }

    /* Adds every `lanes`-th term of an output, from `lane` on, for any sizes. */
    __device__ real add_terms(real sum, int64_t h, int64_t row, int64_t column, int lane, int lanes,
                              bool strong_zero) const {
        const counters &o = right.lines, &t = right.terms;
        digits out = digits_of(column, o), tap = {0, 0, lane};
        int64_t count = terms_of(h), group = h % groups;
        if (count > 0 && h >= groups) tap = digits_of(first_term(h) + lane, t);
        int64_t filter = group * left.group_stride + row * left.lines.stride[0];
        int64_t window = group * right.group_stride + right.origin + out.outer * o.stride[0] +
                         out.y * o.stride[1] + out.x * o.stride[2];
        int64_t top = out.y * o.pace_down + o.origin_down, edge = out.x * o.pace_across + o.origin_across;
#pragma unroll 1
        for (int64_t i = lane; i < count && sum == sum; i += lanes, tap.x += lanes) {
            for (; tap.x >= t.across; tap.x -= t.across)
                if (++tap.y == t.down) tap = {tap.outer + 1, 0, tap.x};
            const int64_t *f = left.terms.stride;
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

    __device__ __noinline__ real strong_sum(int64_t h, int64_t row, int64_t column) const {
        return add_terms(this->addend_of(h, row, column), h, row, column, 0, 1, true);
    }
};

/* In one transfer. Left to itself, the compiler reads `at` only once the place has proved to be inside. */
DEVICE place read_place(const place *shared) {
    place p;
    asm volatile("{ .reg .b32 low, high; ld.volatile.shared.v4.b32 {low, high, %1, %2}, [%3]; mov.b64 %0, "
                 "{low, high}; }"
                 : "=l"(p.at), "=r"(p.y), "=r"(p.x)
                 : "r"((unsigned)__cvta_generic_to_shared(shared)));
    return p;
}

/* The block keeps the places of its lines, and of the next tile's terms. Neighbouring threads take
 * neighbours of one of the two, and each thread takes a run of the other. */
template <typename real, int TILE, int LOADS> struct gathering_loader {
    using tile = shared_tile<real, TILE, LOADS>;
    static constexpr int RUN = LOADS * VEC;
    struct shared_part {
        place lines[TILE], terms[tile::DEPTH];
    };
    const gathered_factor<real> &from;
    const bool is_left;
    shared_part &places;
    int64_t first_term, end;
    int own, run;
    vec4<real> held[LOADS];

    __device__ gathering_loader(const convolution_job<real> &job, bool left, int64_t batch,
                                int64_t first_line, shared_part &shared)
        : from(left ? job.left : job.right), is_left(left), places(shared) {
        int thread = (int)threadIdx.x;
        first_term = job.first_term(batch);
        end = first_term + job.terms_of(batch);
        own = from.along_terms ? thread % tile::DEPTH : thread % TILE;
        run = (from.along_terms ? thread / tile::DEPTH : thread / TILE) * RUN;
        if (thread >= TILE) return;
        place line = from.lines.place_of(first_line + thread, from.lines.count);
        line.at += batch % job.groups * from.group_stride + from.origin;
        places.lines[thread] = line;
    }

    /* The two factors use different warps, where they can. */
    __device__ void prepare(int64_t done) {
        int i = is_left ? (int)threadIdx.x : BLOCK - 1 - (int)threadIdx.x;
        if (i < tile::DEPTH && first_term + done < end)
            places.terms[i] = from.terms.place_of(first_term + done + i, end);
    }

    /* The filters have no padding, so only their `y` can be outside. */
    template <typename stored> __device__ void fetch_as() {
        const place *others = (from.along_terms ? places.lines : places.terms) + run;
        place mine = (from.along_terms ? places.terms : places.lines)[own];
        float_array<real> p = {static_cast<stored *>(from.data) + mine.at, from.dtype};
        asm("" : "+l"(p.data)); /* keeps this sum out of each load's address */
        __builtin_assume(__isGlobal(p.data));
        unsigned height = (unsigned)from.height, width = (unsigned)from.width;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            place other = read_place(others + i);
            bool inside = (mine.y + other.y < height) & (is_left | (mine.x + other.x < width));
            held[i / VEC].item[i % VEC] =
                inside ? p.template load_as<stored>(other.at) : p.template zero_as<stored>(is_left);
        }
    }

    __device__ void fetch(int64_t terms_left) {
        if (terms_left == 0) return;
        if (from.is_16_bit())
            fetch_as<uint16_t>();
        else
            fetch_as<real>();
    }

    __device__ void put(tile &to, bool rounds) {
        widen_held(held, from, rounds);
        if (from.along_terms)
            for (int i = 0; i < RUN; i++)
                to.line[run + i][own / VEC].item[own % VEC] = held[i / VEC][i % VEC];
        else
            for (int i = 0; i < LOADS; i++)
                to.line[own][run / VEC + i] = held[i];
    }
};

/* A thread for each output, or a warp where the terms lie along memory and their order is free. */
template <typename real>
static __global__ void direct_kernel(const __grid_constant__ convolution_job<real> job) {
    int lanes = 1 << job.lane_bits, lane = (int)threadIdx.x & (lanes - 1);
    int64_t output = thread_number() >> job.lane_bits, line = output / job.columns, batch = line / job.rows;
    if (batch >= job.batch || is_halted(job.guard)) return;
    int64_t row = line - batch * job.rows, column = output - line * job.columns;
    real sum = lane == 0 ? job.addend_of(batch, row, column) : -(real)0;
    sum = job.add_terms(sum, batch, row, column, lane, lanes, false);
    for (int gap = lanes / 2; gap > 0; gap /= 2)
        sum += __shfl_down_sync(WHOLE_WARP, sum, gap);
    if (lane == 0)
        job.out.set(job.out_at(batch, column) + row * job.out_row, finished(job, batch, row, column, sum));
}

/* ---- The job ---- */

template <typename real> static gathered_factor<real> filters_of(const view *v) {
    const int64_t *dim = v->layout->dim, *stride = v->layout->stride;
    int64_t taps = dim[3] * dim[4];
    counters lines = {dim[1], 1, 1, {stride[1], 0, 0}, 0, 0, 0, 0};
    counters terms = {dim[2] * taps, dim[3], dim[4], {stride[2], stride[3], stride[4]}, 0, 0, 0, 0};
    bool along_terms = taps > 1 || llabs(stride[2]) <= llabs(stride[1]);
    return {{v->data, v->dtype}, stride[0], 0, 1, 1, lines, terms, along_terms};
}

template <typename real>
static gathered_factor<real> windows_of(const view *v, window_axis y, window_axis x) {
    const int64_t *dim = v->layout->dim, *stride = v->layout->stride;
    int64_t outputs = y.outputs * x.outputs, taps = y.taps * x.taps;
    counters lines = {
        dim[1] * outputs, y.outputs, x.outputs,  {stride[1], y.stride * stride[3], x.stride * stride[4]},
        y.stride,         x.stride,  -y.padding, -x.padding};
    counters terms = {
        dim[2] * taps, y.taps,     x.taps, {stride[2], y.dilation * stride[3], x.dilation * stride[4]},
        y.dilation,    x.dilation, 0,      0};
    int64_t origin = -y.padding * stride[3] - x.padding * stride[4];
    return {{v->data, v->dtype}, stride[0], origin, y.size, x.size, lines, terms, taps > outputs};
}

static int64_t reach_of(const window_axis &a) {
    return a.size + llabs(a.padding) + (a.outputs - 1) * a.stride + (a.taps - 1) * llabs(a.dilation);
}

template <typename real> static void convolve(device *d, const command *c) {
    const auto &spec = c->convolution;
    const int64_t *dim = c->out->layout->dim, *stride = c->out->layout->stride;
    convolution_job<real> job = {};
    job.guard = guard_of(d, c);
    job.out = {c->out->data, c->out->dtype};
    job.rules = spec.rules;
    job.left = filters_of<real>(c->in[1]);
    job.right = windows_of<real>(c->in[0], spec.down, spec.across);
    job.groups = dim[1];
    job.batch = dim[0] * dim[1];
    job.rows = job.left.lines.count;
    job.columns = job.right.lines.count;
    job.chunk_terms = spec.chunk_terms;
    job.out_chunk = stride[0];
    job.out_group = stride[1];
    job.out_row = stride[3];
    job.out_stride[0] = stride[2];
    job.out_stride[1] = stride[4];
    job.out_stride[2] = stride[5];
    if (c->inputs == 3) {
        job.addend = {c->in[2]->data, c->in[2]->dtype};
        for (int axis = 0; axis < 2; axis++)
            job.addend_stride[axis] = broadcast_stride(c->in[2]->layout, 2, axis);
    }

    int64_t terms = least_i64(spec.chunk_terms, job.left.terms.count);
    int64_t largest = greatest_i64(greatest_i64(reach_of(spec.down), reach_of(spec.across)),
                                   greatest_i64(job.left.terms.count, greatest_i64(job.rows, job.columns)));
    if (job.rows > 2 && largest < FAR) return launch_tiled(d, job, terms);
    job.lane_bits = !d->reproducible && job.right.along_terms && terms >= 2 * WARP ? group_bits(WARP) : 0;
    launch(d, direct_kernel<real>, divide_up(c->out->layout->count << job.lane_bits, BLOCK), BLOCK, job);
}

void tpn_cuda_convolution(device *d, const command *c) {
    (c->compute == TPN_F32 ? convolve<float> : convolve<double>)(d, c);
}
