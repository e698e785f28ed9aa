/* Large matrix products by OpenBLAS. It is loaded on first need, because loading starts its threads. */
#include "backends/cpu/gemm.h"

#ifdef TPN_WITH_BLAS
#include <dlfcn.h>
#include <limits.h>
#include <string.h>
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
    int (*thread_count)(void);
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

static bool is_unlimited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

static void load_blas(cpu_device *cpu) {
    cpu->blas.tried = true;
    /* Each of its threads maps a large buffer, and retries for ever if a limit on memory refuses that. */
    if (!is_unlimited(RLIMIT_AS) || !is_unlimited(RLIMIT_DATA)) return;
    cpu->blas.library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!cpu->blas.library) return;
    cpu->blas.sgemm = dlsym(cpu->blas.library, "cblas_sgemm");
    cpu->blas.dgemm = dlsym(cpu->blas.library, "cblas_dgemm");
}

/* The thread count belongs to the process, so it is only read. More threads than the device's are not
 * allowed, and fewer would be slower than the built-in kernels. */
static bool blas_is_ready(cpu_device *cpu) {
    if (!cpu->blas.tried) load_blas(cpu);
    if (!cpu->blas.sgemm || !cpu->blas.dgemm) return false;
    blas_symbol get = {dlsym(cpu->blas.library, "openblas_get_num_threads")};
    return get.address && get.thread_count() == cpu->base.threads;
}

static void spread_bias(const gemm *p, int64_t size) {
    char *out = p->out;
    for (int64_t i = 0; i < p->batch * p->m; i++) {
        const char *row =
            (const char *)p->bias.data + (i / p->m * p->bias.batch + i % p->m * p->bias.row) * size;
        for (int64_t j = 0; j < p->n; j++, out += size)
            memmove(out, row + j * p->bias.column * size, (size_t)size);
    }
}

bool tpn_blas_gemm(cpu_device *cpu, const gemm *p) {
    if (p->reproducible || cpu->base.threads == 1) return false;
    if (p->strong_zero && p->bias.data == p->out) return false; /* a NaN could not be repaired */
    if (p->k == 0 || p->k > INT_MAX || p->m > INT_MAX || p->n > INT_MAX) return false;
    blas_matrix a = blas_matrix_of(&p->a, p->m, p->k), b = blas_matrix_of(&p->b, p->k, p->n);
    if (!a.pitch || !b.pitch || !blas_is_ready(cpu)) return false;

    spread_bias(p, p->is_double ? 8 : 4);
    int m = (int)p->m, k = (int)p->k, n = (int)p->n;
    blas_symbol call = {p->is_double ? cpu->blas.dgemm : cpu->blas.sgemm};
    for (int64_t h = 0; h < p->batch; h++) {
        int64_t in_a = h * p->a.batch, in_b = h * p->b.batch, in_out = h * p->m * p->n;
        if (p->is_double) {
            call.dgemm(BLAS_ROW_MAJOR, a.form, b.form, m, n, k, 1, (const double *)p->a.data + in_a, a.pitch,
                       (const double *)p->b.data + in_b, b.pitch, 1, (double *)p->out + in_out, n);
        } else {
            call.sgemm(BLAS_ROW_MAJOR, a.form, b.form, m, n, k, 1, (const float *)p->a.data + in_a, a.pitch,
                       (const float *)p->b.data + in_b, b.pitch, 1, (float *)p->out + in_out, n);
        }
    }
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

void tpn_close_blas(cpu_device *cpu) { (void)cpu; }

#endif
