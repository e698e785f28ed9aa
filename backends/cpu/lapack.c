/* Large factorisations and triangular solves by OpenBLAS. As for products, it runs on the context's threads:
 * a task is a matrix, or a band of a solve's columns. */
#include "backends/cpu/lapack.h"

#include <limits.h>

/* The signatures, so that building needs no header. Fortran passes a string's length last. */
enum {
    CBLAS_ROWS = 101,
    CBLAS_AS_IS = 111,
    CBLAS_TRANSPOSED,
    CBLAS_UPPER = 121,
    CBLAS_LOWER,
    CBLAS_NOT_UNIT = 131,
    CBLAS_UNIT,
    CBLAS_LEFT = 141
};
typedef union {
    void *address;
    void (*getrf)(const int *m, const int *n, void *a, const int *pitch, int32_t *pivots, int *info);
    void (*potrf)(const char *triangle, const int *n, void *a, const int *pitch, int *info, size_t length);
    void (*strsm)(int order, int side, int triangle, int form, int diagonal, int m, int n, float alpha,
                  const void *a, int a_pitch, void *b, int b_pitch);
    void (*dtrsm)(int order, int side, int triangle, int form, int diagonal, int m, int n, double alpha,
                  const void *a, int a_pitch, void *b, int b_pitch);
} lapack_routine;

/* With fewer columns, a solve is bound by reading the matrix. */
enum { LEAST_COLUMNS = 4, BAND_COLUMNS = 256 };

typedef struct {
    const linalg_problem *p;
    bool is_double;
    lapack_routine call;
    int64_t bands;
} lapack_job;

/* A row-major lower triangle is a column-major upper one. */
static void factor_by_lapack(const void *argument, int64_t begin, int64_t end) {
    const lapack_job *job = argument;
    const linalg_problem *p = job->p;
    const thread_team alone = {0, 1};
    int n = (int)p->n, info = 0;
    for (ptrdiff_t h = (ptrdiff_t)begin; h < end; h++) {
        void *m =
            job->is_double ? (void *)load_matrix_f64(alone, p, h) : (void *)load_matrix_f32(alone, p, h);
        if (p->kind == LINALG_LU)
            job->call.getrf(&n, &n, m, &n, p->out_pivots + h * n, &info);
        else
            job->call.potrf("U", &n, m, &n, &info, 1);
        for (int row = 0; row < n; row++)
            job->is_double ? keep_nan_f64(alone, p, h, row) : keep_nan_f32(alone, p, h, row);
        if (p->kind == LINALG_CHOLESKY)
            job->is_double ? finish_cholesky_f64(alone, n, m, info) : finish_cholesky_f32(alone, n, m, info);
    }
}

static void substitute_by_blas(const lapack_job *job, ptrdiff_t h, void *x, int count, bool upper,
                               bool is_unit) {
    const linalg_problem *p = job->p;
    bool by_rows = p->a.column == 1;
    int triangle = upper == by_rows ? CBLAS_UPPER : CBLAS_LOWER,
        form = by_rows ? CBLAS_AS_IS : CBLAS_TRANSPOSED;
    int diagonal = is_unit ? CBLAS_UNIT : CBLAS_NOT_UNIT, pitch = (int)(by_rows ? p->a.row : p->a.column);
    const void *a = (const char *)p->a.data + h * p->a.batch * (job->is_double ? 8 : 4);
    if (job->is_double)
        job->call.dtrsm(CBLAS_ROWS, CBLAS_LEFT, triangle, form, diagonal, (int)p->n, count, 1, a, pitch, x,
                        (int)p->columns);
    else
        job->call.strsm(CBLAS_ROWS, CBLAS_LEFT, triangle, form, diagonal, (int)p->n, count, 1, a, pitch, x,
                        (int)p->columns);
}

static void swap_band(const lapack_job *job, ptrdiff_t h, void *x, int count, bool transposed) {
    const thread_team alone = {0, 1};
    job->is_double ? swap_rows_f64(alone, job->p, h, x, count, transposed)
                   : swap_rows_f32(alone, job->p, h, x, count, transposed);
}

static bool band_has_nan(const lapack_job *job, const void *x, int count) {
    bool found = false;
    for (ptrdiff_t i = 0; i < job->p->n; i++)
        for (int c = 0; c < count; c++)
            found |= isnan(read_element_f64(job->is_double ? TPN_F64 : TPN_F32, x, i * job->p->columns + c));
    return found;
}

/* BLAS knows no strong zeros, so a band that needs them is solved again. */
static void solve_by_blas(const void *argument, int64_t begin, int64_t end) {
    const lapack_job *job = argument;
    const linalg_problem *p = job->p;
    const thread_team alone = {0, 1};
    for (int64_t task = begin; task < end; task++) {
        ptrdiff_t h = (ptrdiff_t)(task / job->bands), first = (ptrdiff_t)(task % job->bands) * BAND_COLUMNS;
        int count = (int)least_i64(p->columns - first, BAND_COLUMNS);
        void *x = job->is_double ? (void *)load_columns_f64(alone, p, h, first, count)
                                 : (void *)load_columns_f32(alone, p, h, first, count);
        if (p->kind == LINALG_SOLVE_LU) swap_band(job, h, x, count, false);
        if (p->kind != LINALG_SOLVE_UPPER)
            substitute_by_blas(job, h, x, count, false, p->kind == LINALG_SOLVE_LU);
        if (p->kind != LINALG_SOLVE_LOWER)
            substitute_by_blas(job, h, x, count, true, p->kind == LINALG_SOLVE_LU_TRANSPOSED);
        if (p->kind == LINALG_SOLVE_LU_TRANSPOSED) swap_band(job, h, x, count, true);
        if (p->strong_zero && band_has_nan(job, x, count))
            job->is_double ? solve_f64(alone, p, h, first, count) : solve_f32(alone, p, h, first, count);
    }
}

static bool suits_trsm(const linalg_problem *p) {
    ptrdiff_t pitch = p->a.column == 1 ? p->a.row : p->a.row == 1 ? p->a.column : 0;
    return p->kind != LINALG_COFACTORS && p->columns >= LEAST_COLUMNS && p->columns <= INT_MAX &&
           pitch >= p->n && pitch <= INT_MAX;
}

bool tpn_lapack(cpu_device *cpu, const linalg_problem *p, bool is_double) {
    static const char *const names[][2] = {
        {"sgetrf_", "dgetrf_"}, {"spotrf_", "dpotrf_"}, {"cblas_strsm", "cblas_dtrsm"}};
    bool solves = goes_by_columns(p->kind);
    if (solves && !suits_trsm(p)) return false;
    lapack_job job = {p,
                      is_double,
                      {tpn_blas_routine(cpu, names[solves ? 2 : p->kind == LINALG_CHOLESKY][is_double])},
                      solves ? divide_up(p->columns, BAND_COLUMNS) : 1};
    if (!job.call.address) return false;
    tpn_parallel_for(&cpu->base, p->batch * job.bands, INT64_MAX, solves ? solve_by_blas : factor_by_lapack,
                     &job);
    return true;
}
