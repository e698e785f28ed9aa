/* Pooling and its gradient. pooling.inc does any windows. pooling_vectors.inc does the usual ones faster, and
 * pooling_halves.inc the commonest. */
#include "backends/cpu/loops.h"

static int64_t winner_at(const command *c, int64_t at) {
    return read_element_i64(c->in[1]->dtype, c->in[1]->data, at);
}

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#include "backends/cpu/pooling.inc"

#define real double
#define ORDINAL int64_t
#define F(name) name##_f64
#include "backends/cpu/pooling.inc"

static void pool_by_windows(const void *argument, int64_t begin, int64_t end) {
    const command *c = argument;
    (c->compute == TPN_F32 ? run_windows_f32 : run_windows_f64)(c, begin, end);
}

#if !defined(TPN_COMPACT) && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9))
#define POOLS_BY_VECTORS 1

typedef struct {
    const command *command;
    const loops *loops;
} vector_job;

/* A view's data. A vector that starts before `direct` moves as it lies; any other is converted, or cut short.
 */
typedef struct {
    void *data;
    uint64_t direct;
} flat;

INLINE flat flat_of(const view *v, int64_t end, int64_t width) {
    bool as_it_lies = v->dtype == TPN_F32 || v->dtype == TPN_U8;
    return (flat){v->data, as_it_lies && end >= width ? (uint64_t)(end - width + 1) : 0};
}

/* Windows of 2 by 2 that touch, on the same planes. */
INLINE window_spec halving(const window_spec *w) {
    return (window_spec){{w->down.size, 2, w->down.outputs, 2, 0, 1},
                         {w->across.size, 2, w->across.outputs, 2, 0, 1}};
}

INLINE bool halves(const window_spec *w) {
    window_spec touching = halving(w);
    return memcmp(w, &touching, sizeof touching) == 0;
}

#include "backends/cpu/pooling_halves.inc"

#define WIDTH 4
#define TARGET
#define ISA(name) name##_plain
#define HALF(f, x, i) f(x, i), f(x, (i) + 1)
#include "backends/cpu/pooling_vectors.inc"

#ifdef HAS_X86_VARIANTS
#define WIDTH 8
#define TARGET TARGET_AVX2
#define ISA(name) name##_avx2
#define HALF(f, x, i) f(x, i), f(x, (i) + 1), f(x, (i) + 2), f(x, (i) + 3)
#include "backends/cpu/pooling_vectors.inc"
#endif

static bool is_dense(const window_axis *a) { return a->stride <= 2 && a->dilation == 1; }

/* A row of one output would leave a vector idle. Columns must fit a lane, and winners a byte. */
static bool suits_vectors(const command *c) {
    const window_axis *down = &c->windows.down, *across = &c->windows.across;
    const view *winners = c->inputs == 2 ? c->in[1] : c->second_out;
    return c->compute == TPN_F32 && c->code != POOL_PICK && (!winners || winners->dtype == TPN_U8) &&
           across->outputs > 1 && across->size + across->padding + 8 * across->stride <= INT32_MAX &&
           (c->kind == COMMAND_POOL || (is_dense(down) && is_dense(across)));
}

#endif

/* Forward, a task is a row of outputs. Backward, it is a plane. */
static void run_pooling(device *d, const command *c) {
    const window_spec *w = &c->windows;
    bool forward = c->kind == COMMAND_POOL;
    int64_t count = c->out->layout->count, work = forward ? count * taps_of(w) : count,
            tasks = count / (forward ? w->across.outputs : w->down.size * w->across.size);
#ifdef POOLS_BY_VECTORS
    task_range *by_vectors = pool_by_vectors_plain;
#ifdef HAS_X86_VARIANTS
    if (((cpu_device *)d)->isa != ISA_PLAIN) by_vectors = pool_by_vectors_avx2;
#endif
    if (suits_vectors(c)) {
        tpn_parallel_for(d, tasks, work, by_vectors, &(vector_job){c, loops_for(d, TPN_F32)});
        return;
    }
#endif
    tpn_parallel_for(d, tasks, work, pool_by_windows, c);
}

const cpu_kernel tpn_cpu_pool = {COMMAND_POOL, run_pooling, NULL};
const cpu_kernel tpn_cpu_pool_gradient = {COMMAND_POOL_GRADIENT, run_pooling, NULL};
