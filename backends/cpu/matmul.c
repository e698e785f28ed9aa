/* COMMAND_MATMUL as a gemm: cuts it into blocks of outputs, and hands those to the kernel for the
 * processor. A product that converts or rounds its numbers is run as a convolution, which has the buffers for
 * that. */
#include "backends/cpu/implicit_gemm.h"

enum {
    GEMM_ROWS = 192, /* a block is at most this by this, so as to stay in the second-level cache */
    GEMM_COLUMNS = 256,
    TALL_GEMM_ROWS = 3 * GEMM_ROWS,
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
static void choose_blocks(gemm_job *job, const cpu_device *cpu, int64_t work) {
    const gemm *p = job->p;
    int64_t threads = cpu->base.threads;
    int64_t tasks = threads == 1 ? 1 : least_i64(2 * threads, divide_up(work, GEMM_TASK_WORK));
    /* A processor with AVX-512 has a larger cache, and so packs b less often. Gain: 1.5% on gpt, on a Xeon.
     */
    int64_t down = divide_up(p->m, cpu->isa == ISA_AVX512 && threads == 1 ? TALL_GEMM_ROWS : GEMM_ROWS);
    bool plenty = threads == 1 || p->batch * down * (p->n / GEMM_COLUMNS) >= 4 * tasks;
    job->columns = plenty ? GEMM_COLUMNS * (streams_b(p) ? 8 : 1) : 64;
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

INLINE bool converts(const command *c) {
    tpn_dtype own = c->compute;
    return c->in[0]->dtype != own || c->in[1]->dtype != own || c->out->dtype != own ||
           (c->inputs == 3 && c->in[2]->dtype != own) || c->matmul.bf16_factors || c->matmul.bf16_result;
}

static grouped_array as_pixels(const view *v, int outer, int inner) {
    const layout *l = v->layout;
    return (grouped_array){
        {v->data, v->dtype, 0, {broadcast_stride(l, 3, outer), broadcast_stride(l, 3, inner)}},
        broadcast_stride(l, 3, 0)};
}

/* Each row of a is an image of one pixel, and each column of b is a filter. It is the other way round where a
 * has very few rows, so that the direct kernels stream through b. */
static void set_convolution(window_product *p, const device *d, const command *c) {
    const int64_t *dim = c->out->layout->dim;
    bool swaps = dim[1] < dim[2] && dim[1] < variant_for(d, c->compute)->width;
    int samples = 1 + swaps, filters = 2 - swaps;
    int64_t k = c->in[0]->layout->dim[2];
    window_axis pixel = {.size = 1, .taps = 1, .outputs = 1, .stride = 1, .dilation = 1};
    *p = (window_product){.chunks = 1,
                          .groups = dim[0],
                          .filters = dim[filters],
                          .samples = dim[samples],
                          .channels = k,
                          .chunk_terms = k,
                          .axis = {pixel, pixel},
                          .image = as_pixels(c->in[swaps], samples, filters),
                          .weights = as_pixels(c->in[!swaps], filters, samples),
                          .out = as_pixels(c->out, filters, samples),
                          .compute = c->compute,
                          .rules = c->matmul};
    if (c->inputs == 3) p->bias = as_pixels(c->in[2], filters, samples);
}

int64_t tpn_cpu_matmul_workspace(const device *d, const command *c) {
    if (IS_COMPACT || !converts(c)) return 0;
    window_product p;
    set_convolution(&p, d, c);
    return tpn_implicit_gemm_workspace(d, &p);
}

/* Sixteen multiply-adds cost about as much as moving one element. */
INLINE int64_t work_of(const gemm *p) {
    double m = (double)p->m, k = (double)p->k, n = (double)p->n;
    double cost = (double)p->batch * (m * k * n / 16 + m * k + k * n + m * n);
    return (int64_t)(cost < 0x1p62 ? cost : 0x1p62);
}

/* A few rows, or a few columns that convert, are added in another order than many, and so is all that BLAS
 * takes. A sum that is added to is repaired by whole tiles. */
cut_limits tpn_cpu_matmul_cut_limits(const device *d, const command *c) {
    gemm p;
    set_gemm(&p, d, c);
    bool is_narrow = converts(c) && c->out->layout->dim[2] < variant_for(d, c->compute)->width;
    if (c->guarded || is_narrow || blas_pays(&p, d->threads)) return (cut_limits){0};
    return (cut_limits){p.batch > 1 ? 1 : GEMM_ROWS, tpn_threads_for(d, work_of(&p))};
}

/* Gain: 1.7x on the compiled Jacobian of an arm, with AVX-512. */
INLINE bool is_tiny(const gemm *p, int64_t width) {
    return !IS_COMPACT && p->k <= TINY_DEPTH && p->k >= 2 && p->n <= width && p->n > 1 && p->b.column == 1;
}

void tpn_cpu_matmul(device *d, const command *c) {
    if (c->guarded && d->fault.status != TPN_OK) return;
    if (converts(c)) {
        window_product converting;
        set_convolution(&converting, d, c);
        tpn_implicit_gemm(d, &converting, c->workspace);
        return;
    }
    cpu_device *cpu = (cpu_device *)d;
    gemm p;
    set_gemm(&p, d, c);
    const gemm_variant *kernels = variant_for(d, c->compute);
    gemm_kernel *run = kernels->block;
    int64_t work = work_of(&p);
    if (c->inputs == 2 && is_tiny(&p, kernels->width) && tpn_threads_for(d, work) == 1 &&
        !(kernels->tiny(&p) && p.strong_zero))
        return;
    if (work < GEMM_TASK_WORK && p.batch == 1) { /* one block. Gain: 4% on the tiny forward pass */
        run(&p, &(gemm_block){p.a.data, p.b.data, p.bias.data, p.out, p.m, p.n});
        return;
    }

    p.computed = blas_pays(&p, d->threads) && tpn_blas_gemm(cpu, &p);
    if (p.computed && !p.strong_zero) return;
    gemm_job job = {.p = &p, .run = run};
    choose_blocks(&job, cpu, work);
    tpn_parallel_for(d, p.batch * job.down * job.across, work, run_gemm_tasks, &job);
}
