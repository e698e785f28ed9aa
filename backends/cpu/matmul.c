/* The matrix product: cuts it into blocks of outputs, and hands those to the kernel for the processor. */
#include "backends/cpu/product.h"

#ifndef PB
#define PB 49152
#endif
#ifndef PACKROWS
#define PACKROWS 32
#endif
#ifndef DOTROWS
#define DOTROWS 3
#endif
#ifndef BROWS
#define BROWS 384
#endif
#ifndef BCOLS
#define BCOLS 64
#endif

/* Some rows and columns of one product of the batch. The pointers are to their first elements. */
typedef struct {
    const void *a, *b, *bias;
    void *out;
    int64_t rows, columns;
} product_block;

/* out [rows, ..] = start + a [rows, depth] x b [depth, ..], where all but a are dense along a row. */
typedef struct {
    const void *a, *b, *start;
    void *out;
    int64_t rows, depth, a_row, a_column, b_row, start_row, out_row;
} product_strip;

INLINE int64_t product_min(int64_t x, int64_t y) { return x < y ? x : y; }

/* ---- The kernels ---- */

#define PRODUCT_PLAIN 1
#define PRODUCT_NEON 128
#define PRODUCT_AVX2 256
#define PRODUCT_AVX512 512
#define PRODUCT_JOIN(name, isa, bits) product_##name##_v##isa##_f##bits
#define PRODUCT_NAME(name, isa, bits) PRODUCT_JOIN(name, isa, bits)

/* A loop over i < count that is unrolled in full, so that the arrays which it indexes can be registers. */
#ifdef __GNUC__
#define PRODUCT_UNROLL _Pragma("GCC unroll 8")
#else
#define PRODUCT_UNROLL
#endif
#define EACH(i, count, most) PRODUCT_UNROLL for (int64_t i = 0; (i) < (most); (i)++) if ((i) < (count))

#if defined(__aarch64__) && defined(__GNUC__)
#include <arm_neon.h>
#define PRODUCT_BASELINE PRODUCT_NEON
#else
#define PRODUCT_BASELINE PRODUCT_PLAIN
#endif

#define PRODUCT_ISA PRODUCT_BASELINE
#define PRODUCT_BITS 32
#include "backends/cpu/product_kernel.inc"
#define PRODUCT_BITS 64
#include "backends/cpu/product_kernel.inc"
#undef PRODUCT_ISA

#ifdef HAS_X86_VARIANTS
#include <immintrin.h>

#define PRODUCT_ISA PRODUCT_AVX2
#define PRODUCT_BITS 32
#include "backends/cpu/product_kernel.inc"
#define PRODUCT_BITS 64
#include "backends/cpu/product_kernel.inc"
#undef PRODUCT_ISA

#define PRODUCT_ISA PRODUCT_AVX512
#define PRODUCT_BITS 32
#include "backends/cpu/product_kernel.inc"
#define PRODUCT_BITS 64
#include "backends/cpu/product_kernel.inc"
#undef PRODUCT_ISA
#endif

typedef void product_kernel(const product *p, const product_block *o);

static product_kernel *const product_kernels[][2] = {
    [ISA_PLAIN] = {PRODUCT_NAME(block, PRODUCT_BASELINE, 32), PRODUCT_NAME(block, PRODUCT_BASELINE, 64)},
#ifdef HAS_X86_VARIANTS
    [ISA_AVX2] = {PRODUCT_NAME(block, PRODUCT_AVX2, 32), PRODUCT_NAME(block, PRODUCT_AVX2, 64)},
    [ISA_AVX512] = {PRODUCT_NAME(block, PRODUCT_AVX512, 32), PRODUCT_NAME(block, PRODUCT_AVX512, 64)},
#endif
};

#undef PRODUCT_PLAIN
#undef PRODUCT_NEON
#undef PRODUCT_AVX2
#undef PRODUCT_AVX512
#undef PRODUCT_BASELINE
#undef PRODUCT_JOIN
#undef PRODUCT_NAME
#undef PRODUCT_UNROLL
#undef EACH

/* ---- Tasks ---- */

enum {
    PRODUCT_ROWS = BROWS,         /* of a block at most: its part of a should stay in the second-level cache */
    PRODUCT_COLUMNS = BCOLS,       /* of a block: whole tiles, on every instruction set */
    PRODUCT_TASK_WORK = 1 << 15 /* less is not worth a task, as each packs its panels anew */
};

/* Each product of the batch is `down` by `across` blocks, and each block is a task. */
typedef struct {
    const product *p;
    product_kernel *run;
    int64_t rows, down, across;
} product_job;

static void run_product_blocks(const void *job, int64_t begin, int64_t end) {
    const product_job *plan = job;
    const product *p = plan->p;
    int64_t size = p->is_double ? 8 : 4;
    for (int64_t task = begin; task < end; task++) {
        int64_t band = task / plan->across, h = band / plan->down;
        int64_t i = band % plan->down * plan->rows, j = task % plan->across * PRODUCT_COLUMNS;
        plan->run(p, &(product_block){.a = (const char *)p->a.data + (h * p->a.batch + i * p->a.row) * size,
                                      .b = (const char *)p->b.data + (h * p->b.batch + j * p->b.column) * size,
                                      .bias = (const char *)p->bias + j * p->bias_stride * size,
                                      .out = (char *)p->out + ((h * p->m + i) * p->n + j) * size,
                                      .rows = product_min(plan->rows, p->m - i),
                                      .columns = product_min(PRODUCT_COLUMNS, p->n - j)});
    }
}

static matrices matrices_of(const view *v) {
    const int64_t *stride = v->layout->stride;
    return (matrices){v->data, broadcast_stride(v->layout, 3, 0), stride[1], stride[2]};
}

static product product_of(const device *d, const command *c) {
    static const union {
        double as_double;
        float as_float;
    } zero = {0};
    const int64_t *dim = c->out->layout->dim;
    bool biased = c->inputs == 3;
    product p = {.batch = dim[0],
                 .m = dim[1],
                 .k = c->in[0]->layout->dim[2],
                 .n = dim[2],
                 .a = matrices_of(c->in[0]),
                 .b = matrices_of(c->in[1]),
                 .bias = biased ? c->in[2]->data : (const void *)&zero,
                 .bias_stride = biased ? broadcast_stride(c->in[2]->layout, 1, 0) : 0,
                 .out = c->out->data,
                 .is_double = c->compute == TPN_F64,
                 .reproducible = d->reproducible,
                 .strong_zero = c->matmul.strong_zero};
    if (p.k == 0) p.a = p.b = (matrices){.data = &zero}; /* an empty view may have no address */
    if (p.b.batch == 0 && p.a.batch == p.m * p.a.row) {  /* one b for all: stack the rows of a */
        p.m *= p.batch;
        p.batch = 1;
    }
    if (p.n == 1) { /* vectors run along n, and a column lies in memory as its transpose does */
        matrices a = p.a;
        p.a = (matrices){p.b.data, p.b.batch, p.b.column, p.b.row};
        p.b = (matrices){a.data, a.batch, a.column, a.row};
        p.n = p.m;
        p.m = 1;
        p.bias_stride = 0;
    }
    return p;
}

void tpn_cpu_matmul(device *d, const command *c) {
    if (c->guarded && d->fault.status != TPN_OK) return;
    cpu_device *cpu = (cpu_device *)d;
    product p = product_of(d, c);
    product_job job = {.p = &p, .run = product_kernels[cpu->isa][p.is_double], .rows = p.m, .down = 1};

    /* Sixteen multiply-adds cost about as much as moving one element. */
    double m = (double)p.m, k = (double)p.k, n = (double)p.n;
    double cost = (double)p.batch * (m * k * n / 16 + m * k + k * n + m * n);
    int64_t work = cost < 0x1p62 ? (int64_t)cost : INT64_MAX;
    if (work < PRODUCT_TASK_WORK && p.batch == 1) {
        job.run(&p, &(product_block){p.a.data, p.b.data, p.bias, p.out, p.m, p.n});
        return;
    }

    p.computed = tpn_blas_product(cpu, &p);
    if (p.computed && !p.strong_zero) return;

    /* Blocks are as tall as the cache allows, unless that would leave threads idle. */
    job.across = (p.n - 1) / PRODUCT_COLUMNS + 1;
    int64_t wanted = d->threads == 1 ? 1 : product_min(2 * (int64_t)d->threads, work / PRODUCT_TASK_WORK + 1);
    int64_t for_threads = (wanted - 1) / (p.batch * job.across) + 1, for_cache = (p.m - 1) / PRODUCT_ROWS + 1;
    job.rows = (p.m - 1) / (for_threads > for_cache ? for_threads : for_cache) / 12 * 12 + 12;
    job.down = (p.m - 1) / job.rows + 1;
    tpn_parallel_for(d, p.batch * job.down * job.across, work, run_product_blocks, &job);
}
