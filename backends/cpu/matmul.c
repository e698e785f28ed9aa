/* COMMAND_MATMUL as a gemm: cuts it into blocks of outputs, and hands those to the kernel for the
 * processor. */
#include "backends/cpu/product_terms.h"

/* Some rows and columns of one product of the batch. The pointers are to their first elements. */
typedef struct {
    const void *a, *b, *bias;

    void *out;
    int64_t rows, columns;
} gemm_block;

/* What one call of the macro-kernel computes:
 * out [rows, ..] = start + a [rows, depth] x b [depth, ..], where all but a are contiguous along a row. */
typedef struct {
    const void *a, *b, *start;
    void *out;
    int64_t rows, depth, a_row, a_column, b_row, start_row, out_row;

    bool start_repeats;   /* it has one number for each row */
    bool repairs_at_once; /* the sums start from numbers that they overwrite, so strong zeros cannot wait */
} macro_tile;

/* ---- The kernels ---- */

/* Each instruction set goes by the bits in its vectors. */
#define GEMM_PLAIN 1
#define GEMM_NEON 128
#define GEMM_AVX2 256
#define GEMM_AVX512 512
#define GEMM_JOIN(name, isa, bits) gemm_##name##_v##isa##_f##bits
#define GEMM_NAME(name, isa, bits) GEMM_JOIN(name, isa, bits)

/* EACH is a loop over i < count that is unrolled in full, so that the arrays it indexes can be registers. */
#ifdef __GNUC__
#define EACH(i, count, most) \
    _Pragma("GCC unroll 8") for (int64_t i = 0; (i) < (most); (i)++) if ((i) < (count))
#else
#define EACH(i, count, most) for (int64_t i = 0; (i) < (count); (i)++)
#endif

#if defined(__aarch64__) && defined(__GNUC__)
#include <arm_neon.h>
#define GEMM_BASELINE GEMM_NEON
#else
#define GEMM_BASELINE GEMM_PLAIN
#endif

#define GEMM_ISA GEMM_BASELINE
#define GEMM_BITS 32
#include "backends/cpu/gemm_kernel.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_kernel.inc"
#undef GEMM_ISA

#ifdef HAS_X86_VARIANTS
#include <immintrin.h>

#define GEMM_ISA GEMM_AVX2
#define GEMM_BITS 32
#include "backends/cpu/gemm_kernel.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_kernel.inc"
#undef GEMM_ISA

#define GEMM_ISA GEMM_AVX512
#define GEMM_BITS 32
#include "backends/cpu/gemm_kernel.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_kernel.inc"
#undef GEMM_ISA
#endif

typedef void gemm_kernel(const gemm *p, const gemm_block *o);

static gemm_kernel *const gemm_kernels[][2] = {
    [ISA_PLAIN] = {GEMM_NAME(block, GEMM_BASELINE, 32), GEMM_NAME(block, GEMM_BASELINE, 64)},
#ifdef HAS_X86_VARIANTS
    [ISA_AVX2] = {GEMM_NAME(block, GEMM_AVX2, 32), GEMM_NAME(block, GEMM_AVX2, 64)},
    [ISA_AVX512] = {GEMM_NAME(block, GEMM_AVX512, 32), GEMM_NAME(block, GEMM_AVX512, 64)},
#endif
};

#undef GEMM_PLAIN
#undef GEMM_NEON
#undef GEMM_AVX2
#undef GEMM_AVX512
#undef GEMM_BASELINE
#undef GEMM_JOIN
#undef GEMM_NAME
#undef EACH

/* ---- Tasks ---- */

enum {
    GEMM_ROWS = 192, /* a block is at most this by this, so as to stay in the second-level cache */
    GEMM_COLUMNS = 256,
    GEMM_TASK_WORK = 1 << 15 /* less is not worth a task of its own */
};

/* Each product of the batch is `down` by `across` blocks of `rows` by `columns`, and each block is a task. */
typedef struct {
    const gemm *p;
    gemm_kernel *run;
    int64_t rows, columns, down, across;
} gemm_job;

static gemm_block block_of_task(const gemm_job *job, int64_t task) {
    const gemm *p = job->p;
    int64_t size = p->is_double ? 8 : 4, block_row = task / job->across, h = block_row / job->down;
    int64_t i = block_row % job->down * job->rows, j = task % job->across * job->columns;

    return (gemm_block){.a = (const char *)p->a.data + (h * p->a.batch + i * p->a.row) * size,
                        .b = (const char *)p->b.data + (h * p->b.batch + j * p->b.column) * size,
                        .bias = (const char *)p->bias.data +
                                (h * p->bias.batch + i * p->bias.row + j * p->bias.column) * size,

                        .out = (char *)p->out + ((h * p->m + i) * p->n + j) * size,
                        .rows = least_i64(job->rows, p->m - i),
                        .columns = least_i64(job->columns, p->n - j)};
}

static void run_gemm_tasks(const void *opaque, int64_t begin, int64_t end) {
    const gemm_job *job = opaque;
    for (int64_t task = begin; task < end; task++) {
        gemm_block o = block_of_task(job, task);

        job->run(job->p, &o);
    }
}

/* Blocks are as large as the cache allows, unless that leaves too few tasks to spread evenly. Then they
 * first get narrower, which is nearly free, and only then shorter, which packs b more often. They
 * stay whole tiles on every instruction set: a multiple of 12 rows and of 64 columns. */
static void choose_blocks(gemm_job *job, int64_t threads, int64_t work) {
    const gemm *p = job->p;
    int64_t tasks = threads == 1 ? 1 : least_i64(2 * threads, divide_up(work, GEMM_TASK_WORK));
    int64_t down = divide_up(p->m, GEMM_ROWS);
    bool plenty = threads == 1 || p->batch * down * (p->n / GEMM_COLUMNS) >= 4 * tasks;
    job->columns = plenty ? GEMM_COLUMNS : 64;
    job->across = divide_up(p->n, job->columns);
    if (p->batch * down * job->across < tasks) down = divide_up(tasks, p->batch * job->across);
    job->rows = divide_up(p->m, down * 12) * 12;
    job->down = divide_up(p->m, job->rows);
}

INLINE void set_matrices(matrices *x, const view *v) {
    x->data = v->data;
    x->batch = broadcast_stride(v->layout, 3, 0);
    x->row = v->layout->stride[1];
    x->column = v->layout->stride[2];
}

INLINE void set_bias(matrices *x, const view *v) {
    x->data = v->data;
    x->batch = broadcast_stride(v->layout, 3, 0);
    x->row = broadcast_stride(v->layout, 3, 1);
    x->column = broadcast_stride(v->layout, 3, 2);
}

static matrices transposed(matrices x) { return (matrices){x.data, x.batch, x.column, x.row}; }

INLINE void set_gemm(gemm *p, const device *d, const command *c) {
    static const union {
        double as_double;
        float as_float;
    } zero = {0};
    const int64_t *dim = c->out->layout->dim;
    p->batch = dim[0];
    p->m = dim[1];
    p->k = c->in[0]->layout->dim[2];
    p->n = dim[2];
    set_matrices(&p->a, c->in[0]);
    set_matrices(&p->b, c->in[1]);
    p->bias = (matrices){.data = &zero};
    if (c->inputs == 3) set_bias(&p->bias, c->in[2]);
    p->out = c->out->data;
    p->is_double = c->compute == TPN_F64;
    p->reproducible = d->reproducible;
    p->strong_zero = c->matmul.strong_zero;
    p->computed = false;
    if (p->k == 0) p->a = p->b = (matrices){.data = &zero}; /* an empty view may have no address */

    /* Vectors run along n, so a single column is computed as a row. Gain: 2.6x on a matrix times a vector. */
    if (p->n == 1) {
        matrices a = p->a;
        p->a = transposed(p->b);
        p->b = transposed(a);
        p->bias = transposed(p->bias);
        p->n = p->m;
        p->m = 1;
    }
}

/* OpenBLAS wins from 1000 x 1000 x 1000 on one or two threads, and from 2000 x 2000 x 2000 on sixteen, where
 * a band is 125 wide. docs/performance.md has the figures. */
static bool blas_pays(const gemm *p, int64_t threads) {
    return least_i64(p->m, least_i64(p->k, p->n)) >= 512 && greatest_i64(p->m, p->n) >= 125 * threads &&
           (double)p->m * (double)p->k * (double)p->n >= 5e8 * (double)greatest_i64(threads, 2);
}

int64_t tpn_cpu_matmul_workspace(const device *d, const command *c) {
    (void)d, (void)c;
    return 0;
}

static int64_t offset_of_element(const view *v, int64_t h, int64_t i, int64_t j) {
    const layout *l = v->layout;
    return h * broadcast_stride(l, 3, 0) + i * broadcast_stride(l, 3, 1) + j * broadcast_stride(l, 3, 2);
}

static double serial_matmul(const command *c, int64_t h, int64_t i, int64_t j, bool skips_zeros) {
    const view *a = c->in[0], *b = c->in[1], *bias = c->inputs == 3 ? c->in[2] : NULL;
    double sum = bias ? read_element_f64(bias->dtype, bias->data, offset_of_element(bias, h, i, j)) : 0;
    for (int64_t l = 0; l < a->layout->dim[2] && !isnan(sum); l++) {
        double x = read_factor(a, offset_of_element(a, h, i, l), c->matmul);
        double y = read_factor(b, offset_of_element(b, h, l, j), c->matmul);
        if (!skips_zeros || (x != 0 && y != 0)) sum = add_term(c->compute, x, y, sum);
    }
    return sum;
}

static void multiply_serially(const void *job, int64_t begin, int64_t end) {
    const command *c = job;
    int64_t m = c->out->layout->dim[1], n = c->out->layout->dim[2];
    for (int64_t at = begin; at < end; at++) {
        double sum = serial_matmul(c, at / n / m, at / n % m, at % n, false);
        if (isnan(sum) && c->matmul.strong_zero) sum = serial_matmul(c, at / n / m, at / n % m, at % n, true);
        write_sum(c->out, at, sum, c->matmul);
    }
}

static bool converts(const command *c) {
    bool any = c->out->dtype != c->compute || c->matmul.bf16_factors || c->matmul.bf16_result;
    for (int i = 0; i < c->inputs; i++)
        any |= c->in[i]->dtype != c->compute;
    return any;
}

void tpn_cpu_matmul(device *d, const command *c) {
    if (c->guarded && d->fault.status != TPN_OK) return;
    if (converts(c)) {
        tpn_parallel_for(d, c->out->layout->count, c->out->layout->count * 64, multiply_serially, c);
        return;
    }
    cpu_device *cpu = (cpu_device *)d;
    gemm p;
    set_gemm(&p, d, c);
    gemm_kernel *run = gemm_kernels[cpu->isa][p.is_double];

    /* Sixteen multiply-adds cost about as much as moving one element. */
    double m = (double)p.m, k = (double)p.k, n = (double)p.n;
    double cost = (double)p.batch * (m * k * n / 16 + m * k + k * n + m * n);
    int64_t work = (int64_t)(cost < 0x1p62 ? cost : 0x1p62);
    if (work < GEMM_TASK_WORK && p.batch == 1) { /* one block. Gain: 4% on the tiny forward pass */
        run(&p, &(gemm_block){p.a.data, p.b.data, p.bias.data, p.out, p.m, p.n});
        return;
    }

    p.computed = blas_pays(&p, d->threads) && tpn_blas_gemm(cpu, &p);
    if (p.computed && !p.strong_zero) return;
    gemm_job job = {.p = &p, .run = run};
    choose_blocks(&job, d->threads, work);
    tpn_parallel_for(d, p.batch * job.down * job.across, work, run_gemm_tasks, &job);
}
