/* Large matrix products by OpenBLAS, which is loaded on first need. Its own threads would ignore the CPU
 * quota, the caller's floating-point mode and the host's job system. So it is used only with one thread, and
 * each of the context's threads calls it for a band of the output. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "backends/cpu/gemm.h"

#if defined(TPN_WITH_BLAS) && defined(__linux__)
#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

/* CBLAS's constants and signatures, so that building needs no header. */
enum { BLAS_ROW_MAJOR = 101, BLAS_AS_IS = 111, BLAS_TRANSPOSED = 112 };
typedef void blas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha, const float *a,
                        int a_pitch, const float *b, int b_pitch, float beta, float *out, int out_pitch);
typedef void blas_dgemm(int order, int a_form, int b_form, int m, int n, int k, double alpha, const double *a,
                        int a_pitch, const double *b, int b_pitch, double beta, double *out, int out_pitch);

/* What dlsym returns, as the function that it is. */
typedef union {
    void *address;
    blas_sgemm *sgemm;
    blas_dgemm *dgemm;
    int (*number)(void);
    const char *(*name)(void);
} blas_symbol;

typedef struct {
    int form, pitch; /* the pitch is 0 for strides that BLAS cannot take */
} blas_matrix;

/* BLAS takes contiguous rows or contiguous columns that run forwards, do not overlap, and have a 32-bit
 * pitch. */
static blas_matrix blas_matrix_of(const matrices *x, int64_t rows, int64_t columns) {
    if (x->column == 1 && x->row >= columns && x->row <= INT_MAX)
        return (blas_matrix){BLAS_AS_IS, (int)x->row};
    if (x->row == 1 && x->column >= rows && x->column <= INT_MAX)
        return (blas_matrix){BLAS_TRANSPOSED, (int)x->column};
    return (blas_matrix){0};
}

static bool memory_is_unlimited(void) {
    struct rlimit space, data;
    return getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur == RLIM_INFINITY &&
           getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur == RLIM_INFINITY;
}

/* As it loads, OpenBLAS starts a thread for each further core that the loading thread may use. */
static void *open_without_threads(void) {
    cpu_set_t allowed[8], one[8];
    int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, allowed) != 0) return NULL;
    CPU_ZERO_S(sizeof one, one);
    CPU_SET_S((size_t)core, sizeof one, one);
    if (sched_setaffinity(0, sizeof one, one) != 0) return NULL;
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    sched_setaffinity(0, sizeof allowed, allowed);
    return library;
}

static int ask_blas(void *library, const char *question) {
    blas_symbol ask = {dlsym(library, question)};
    return ask.address ? ask.number() : -1;
}

/* On a processor that is newer than itself, OpenBLAS falls back on narrow vectors, and is up to 4x slower. */
static bool has_kernels_for(void *library, instruction_set isa) {
    static const struct {
        char name[16];
        instruction_set isa;
    } cores[] = {{"Haswell", ISA_AVX2},
                 {"Zen", ISA_AVX2},
                 {"SkylakeX", ISA_AVX512},
                 {"Cooperlake", ISA_AVX512},
                 {"SapphireRapids", ISA_AVX512}};
    blas_symbol core = {dlsym(library, "openblas_get_corename")};
    for (size_t i = 0; core.address && i < sizeof cores / sizeof *cores; i++)
        if (strcasecmp(core.name(), cores[i].name) == 0) return cores[i].isa >= isa;
    return isa == ISA_PLAIN;
}

static void load_blas(cpu_device *cpu) {
    enum { PTHREADS_BUILD = 1 }; /* the one that several threads may call at once */
    cpu->blas.tried = true;
    /* It maps a large buffer for each caller, and retries for ever if a limit on memory refuses that. */
    if (!memory_is_unlimited()) return;
    void *library = open_without_threads();
    if (!library) return;
    if (ask_blas(library, "openblas_get_parallel") != PTHREADS_BUILD) {
        dlclose(library);
        return;
    }
    cpu->blas.library = library;
    cpu->blas.has_wide_kernels = has_kernels_for(library, cpu->isa);
}

/* A host that uses OpenBLAS itself may have given it threads. That count is the host's, so it is only
 * read. */
void *tpn_blas_routine(cpu_device *cpu, const char *name) {
    enum { MOST_CALLERS = 32 }; /* its table of buffers may have as few as 50 entries */
    if (cpu->base.reproducible || cpu->base.threads > MOST_CALLERS) return NULL;
    if (!cpu->blas.tried) load_blas(cpu);
    void *library = cpu->blas.library;
    return library && ask_blas(library, "openblas_get_num_threads") == 1 ? dlsym(library, name) : NULL;
}

/* Each product of the batch is cut across its longer side into `bands`, and each band is a task. */
typedef struct {
    const gemm *p;
    blas_matrix a, b;
    blas_symbol call;
    int64_t bands;
} blas_job;

static void multiply_band(const blas_job *job, int64_t h, int64_t top, int64_t left, int m, int n) {
    const gemm *p = job->p;
    int64_t size = p->is_double ? 8 : 4;
    const void *a = (const char *)p->a.data + (h * p->a.batch + top * p->a.row) * size;
    const void *b = (const char *)p->b.data + (h * p->b.batch + left * p->b.column) * size;
    void *out = (char *)p->out + ((h * p->m + top) * p->n + left) * size;
    for (int64_t i = 0; i < m && p->bias.data != p->out; i++) {
        int64_t first = h * p->bias.batch + (top + i) * p->bias.row + left * p->bias.column;
        for (int64_t j = 0; j < n; j++) {
            int64_t from = first + j * p->bias.column, to = i * p->n + j;
            if (p->is_double)
                ((double *)out)[to] = ((const double *)p->bias.data)[from];
            else
                ((float *)out)[to] = ((const float *)p->bias.data)[from];
        }
    }
    if (p->is_double) {
        job->call.dgemm(BLAS_ROW_MAJOR, job->a.form, job->b.form, m, n, (int)p->k, 1, a, job->a.pitch, b,
                        job->b.pitch, 1, out, (int)p->n);
    } else {
        job->call.sgemm(BLAS_ROW_MAJOR, job->a.form, job->b.form, m, n, (int)p->k, 1, a, job->a.pitch, b,
                        job->b.pitch, 1, out, (int)p->n);
    }
}

static void multiply_bands(const void *argument, int64_t begin, int64_t end) {
    const blas_job *job = argument;
    const gemm *p = job->p;
    int64_t side = greatest_i64(p->m, p->n);
    for (int64_t task = begin; task < end; task++) {
        int64_t h = task / job->bands, band = task % job->bands, first = band * side / job->bands;
        int count = (int)((band + 1) * side / job->bands - first);
        if (side == p->m)
            multiply_band(job, h, first, 0, count, (int)p->n);
        else
            multiply_band(job, h, 0, first, (int)p->m, count);
    }
}

bool tpn_blas_gemm(cpu_device *cpu, const gemm *p) {
    if (p->strong_zero && p->bias.data == p->out) return false; /* a NaN could not be repaired */
    if (p->k == 0 || p->k > INT_MAX || p->m > INT_MAX || p->n > INT_MAX) return false;
    blas_matrix a = blas_matrix_of(&p->a, p->m, p->k), b = blas_matrix_of(&p->b, p->k, p->n);
    if (!a.pitch || !b.pitch) return false;
    blas_symbol call = {tpn_blas_routine(cpu, p->is_double ? "cblas_dgemm" : "cblas_sgemm")};
    if (!call.address || !cpu->blas.has_wide_kernels) return false;

    blas_job job = {p, a, b, call, least_i64(cpu->base.threads, greatest_i64(p->m, p->n))};
    tpn_parallel_for(&cpu->base, p->batch * job.bands, INT64_MAX, multiply_bands, &job);
    return true;
}

void tpn_close_blas(cpu_device *cpu) {
    if (cpu->blas.library) dlclose(cpu->blas.library);
    memset(&cpu->blas, 0, sizeof cpu->blas);
}

#else

bool tpn_blas_gemm(cpu_device *cpu, const gemm *p) {
    (void)cpu, (void)p;
    return false;
}

void *tpn_blas_routine(cpu_device *cpu, const char *name) {
    (void)cpu, (void)name;
    return NULL;
}

void tpn_close_blas(cpu_device *cpu) { (void)cpu; }

#endif
