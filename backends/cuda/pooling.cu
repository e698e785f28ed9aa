/* Pooling and its gradient. A thread takes one place in the output, in a few planes. That spreads the cost of
 * finding the place, which is done in 32 bits where the sizes allow, and keeps several loads in flight. */
#include "backends/cuda/cuda.cuh"
#include "backends/cuda/pooling.cuh"

#include <limits.h>

enum { PLANES = MOST_IN_GROUP }; /* of one thread */

struct pool_job {
    const void *in;
    void *out, *winners; /* the last may be null */
    tpn_dtype in_dtype, out_dtype, winner_dtype;
    window_spec windows;
    int64_t planes, threads;
    reader_periods periods;
};

/* A thread reads the planes `first` + i `step`, and writes those from i = `skip` on. So the last thread may
 * read planes of the one before, and with too few planes each thread reads a single one many times. */
template <typename integer> struct place {
    int64_t first;
    int step, skip;
    integer row, column;
};

template <typename integer>
DEVICE place<integer> place_of(const pool_job &job, integer rows, integer columns) {
    integer i = (integer)thread_number(), line = i / columns, group = line / rows;
    integer row = line - group * rows, column = i - line * columns;
    if (job.planes < PLANES) return {group, 0, PLANES - 1, row, column};
    int64_t own = (int64_t)group * PLANES, first = least_i64(own, job.planes - PLANES);
    return {first, 1, (int)(own - first), row, column};
}

/* The input's dtype is a constant of the kernel, except where it computes in double. */
template <tpn_dtype DTYPE> using real_for = either<DTYPE == TPN_F64, double, float>;

DEVICE int64_t read_winner(const pool_job &job, int64_t at) {
    return job.winner_dtype == TPN_U8    ? read_element_i64(TPN_U8, job.winners, at)
           : job.winner_dtype == TPN_I32 ? read_element_i64(TPN_I32, job.winners, at)
                                         : read_element_i64(TPN_I64, job.winners, at);
}

DEVICE void write_winner(const pool_job &job, int64_t at, int64_t tap) {
    if (job.winner_dtype == TPN_U8) write_element_i64(TPN_U8, job.winners, at, tap);
    if (job.winner_dtype == TPN_I32) write_element_i64(TPN_I32, job.winners, at, tap);
    if (job.winner_dtype == TPN_I64) write_element_i64(TPN_I64, job.winners, at, tap);
}

template <tpn_dtype DTYPE> DEVICE void write_value(const pool_job &job, int64_t at, real_for<DTYPE> x) {
    if constexpr (DTYPE == TPN_F64)
        write_element_f64(job.out_dtype, job.out, at, x);
    else if (job.out_dtype == TPN_F32)
        write_element_f32(TPN_F32, job.out, at, x);
    else
        write_element_f32(DTYPE, job.out, at, x);
}

/* ---- Forward ---- */

template <tpn_dtype DTYPE, typename integer, pool_kind KIND>
static __global__ void pool_kernel(const pool_job job) {
    const window_axis &down = job.windows.down, &across = job.windows.across;
    if (thread_number() >= job.threads) return;
    place<integer> p = place_of(job, (integer)down.outputs, (integer)across.outputs);
    int64_t size = down.size * across.size, outputs = down.outputs * across.outputs;
    int64_t at = p.first * outputs + p.row * across.outputs + p.column, pitch = p.step * outputs;
    window_group group = {PLANES, p.first * size, p.step * size, p.row * down.stride - down.padding,
                          p.column * across.stride - across.padding};
    real_for<DTYPE> value[PLANES];
    either<DTYPE == TPN_F64, int64_t, int32_t> winner[PLANES] = {};
    wait_for_previous_kernel();
    if (KIND == POOL_PICK)
        for (int i = 0; i < PLANES; i++)
            winner[i] = read_winner(job, at + i * pitch);
    if constexpr (DTYPE == TPN_F64)
        pool_group_f64(KIND, &job.windows, job.in_dtype, job.in, group, value, winner);
    else
        pool_group_f32(KIND, &job.windows, DTYPE, job.in, group, value, winner);
    for (int i = 0; i < PLANES; i++) {
        if (i < p.skip) continue;
        write_value<DTYPE>(job, at + i * pitch, value[i]);
        if (KIND == POOL_MAX && job.winners) write_winner(job, at + i * pitch, winner[i]);
    }
}

/* ---- Backward ---- */

template <tpn_dtype DTYPE, typename integer, pool_kind KIND>
static __global__ void pool_gradient_kernel(const pool_job job) {
    const window_axis &down = job.windows.down, &across = job.windows.across;
    if (thread_number() >= job.threads) return;
    place<integer> p = place_of(job, (integer)down.size, (integer)across.size);
    int64_t size = down.size * across.size, outputs = down.outputs * across.outputs, pitch = p.step * outputs;
    real_for<DTYPE> sum[PLANES] = {};
    wait_for_previous_kernel();
    for_windows_over(job.windows, job.periods, p.row, p.column, [&](integer output, integer tap) {
        int64_t at = p.first * outputs + output;
        real_for<DTYPE> g[PLANES];
        for (int i = 0; i < PLANES; i++)
            g[i] = read_element<real_for<DTYPE>>(job.in, DTYPE, at + i * pitch);
        for (int i = 0; i < PLANES; i++)
            sum[i] += share_of<KIND>(job.windows, g[i],
                                     KIND == POOL_MAX && read_winner(job, at + i * pitch) == tap);
    });
    int64_t at = p.first * size + (p.row * (integer)across.size + p.column);
    for (int i = 0; i < PLANES; i++)
        if (i >= p.skip) write_value<DTYPE>(job, at + i * p.step * size, sum[i]);
}

/* ---- Launching ---- */

using pool_function = void (*)(pool_job);

template <tpn_dtype DTYPE, typename integer> static pool_function kernel_for(const command *c) {
    if (c->kind == COMMAND_POOL_GRADIENT)
        return c->code == POOL_MEAN ? pool_gradient_kernel<DTYPE, integer, POOL_MEAN>
                                    : pool_gradient_kernel<DTYPE, integer, POOL_MAX>;
    return c->code == POOL_MAX    ? pool_kernel<DTYPE, integer, POOL_MAX>
           : c->code == POOL_MEAN ? pool_kernel<DTYPE, integer, POOL_MEAN>
                                  : pool_kernel<DTYPE, integer, POOL_PICK>;
}

template <typename integer> static pool_function kernel_in(const command *c) {
    if (c->compute == TPN_F64) return kernel_for<TPN_F64, integer>(c);
    if (c->in[0]->dtype == TPN_F32) return kernel_for<TPN_F32, integer>(c);
    return c->in[0]->dtype == TPN_F16 ? kernel_for<TPN_F16, integer>(c) : kernel_for<TPN_BF16, integer>(c);
}

static int64_t extent(const window_axis &a) { return a.size + 2 * a.padding + a.stride + a.dilation; }

/* `places` is the size of a plane of the output. */
static void launch_pooling(device *d, const command *c, int64_t places) {
    const view *winners = c->inputs == 2 ? c->in[1] : c->second_out;
    int64_t planes = c->out->layout->count / places;
    const window_axis &down = c->windows.down, &across = c->windows.across;
    pool_job job = {c->in[0]->data,
                    c->out->data,
                    winners ? winners->data : nullptr,
                    c->in[0]->dtype,
                    c->out->dtype,
                    winners ? winners->dtype : TPN_U8,
                    c->windows,
                    planes,
                    (planes < PLANES ? planes : divide_up(planes, PLANES)) * places,
                    periods_of(c->windows)};
    int64_t most =
        greatest_i64(greatest_i64(job.threads, taps_of(&c->windows)),
                     greatest_i64(down.outputs * across.outputs, greatest_i64(extent(down), extent(across))));
    launch(d, most <= INT_MAX ? kernel_in<int>(c) : kernel_in<int64_t>(c), divide_up(job.threads, BLOCK),
           BLOCK, job);
}

void tpn_cuda_pool(device *d, const command *c) {
    launch_pooling(d, c, c->windows.down.outputs * c->windows.across.outputs);
}

void tpn_cuda_pool_gradient(device *d, const command *c) {
    launch_pooling(d, c, c->windows.down.size * c->windows.across.size);
}
