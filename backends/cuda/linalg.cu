/* COMMAND_LINALG. A task is a matrix to factor, or one column to solve for. It gets a thread if it is small,
 * and otherwise a block. cuSOLVER, which is loaded on first need, factors a few large matrices. */
#include "backends/cuda/cuda.cuh"
#include "backends/linalg.h"

#include <cusolverDn.h>

/* ---- The library's own kernels ---- */

enum { MOST_ROWS_OF_A_THREAD = 12 };

template <typename real, bool BY_BLOCKS>
static __global__ void linalg_kernel(const __grid_constant__ linalg_problem p) {
    wait_for_previous_kernel();
    const thread_team team = {BY_BLOCKS ? threadIdx.x : 0, BY_BLOCKS ? blockDim.x : 1};
    const int64_t task = BY_BLOCKS ? blockIdx.x : thread_number(),
                  across = goes_by_columns(p.kind) ? p.columns : 1;
    if (task >= p.batch * across) return;
    if constexpr (sizeof(real) == sizeof(double))
        goes_by_columns(p.kind) ? solve_f64(team, &p, task / across, task % across, 1)
                                : factorise_f64(team, &p, task);
    else
        goes_by_columns(p.kind) ? solve_f32(team, &p, task / across, task % across, 1)
                                : factorise_f32(team, &p, task);
}

template <typename real> static void run_own_kernel(device *d, const linalg_problem &p) {
    int64_t tasks = p.batch * (goes_by_columns(p.kind) ? p.columns : 1);
    if (p.n <= MOST_ROWS_OF_A_THREAD)
        launch(d, linalg_kernel<real, false>, divide_up(tasks, 2 * WARP), 2 * WARP, p);
    else
        launch(d, linalg_kernel<real, true>, tasks, (int)least_i64(divide_up(p.n, WARP) * WARP, BLOCK), p);
}

/* ---- cuSOLVER ---- */

#define CUSOLVER_FUNCTIONS(X)      \
    X(cusolverDnCreate)            \
    X(cusolverDnDestroy)           \
    X(cusolverDnSetStream)         \
    X(cusolverDnSgetrf)            \
    X(cusolverDnDgetrf)            \
    X(cusolverDnSpotrf)            \
    X(cusolverDnDpotrf)            \
    X(cusolverDnSgetrf_bufferSize) \
    X(cusolverDnDgetrf_bufferSize) X(cusolverDnSpotrf_bufferSize) X(cusolverDnDpotrf_bufferSize)

struct cusolver {
    void *library;
    cusolverDnHandle_t handle;
    CUSOLVER_FUNCTIONS(DECLARE_FUNCTION)
};

static bool load_cusolver(device *d) {
    cusolver *loaded = gpu_of(d)->solver = static_cast<cusolver *>(calloc(1, sizeof *loaded));
    if (!loaded) return false;
    loaded->library = dlopen("libcusolver.so." TEXT_OF(CUSOLVER_VER_MAJOR), RTLD_LAZY | RTLD_NODELETE);
    bool found = loaded->library CUSOLVER_FUNCTIONS(AND_FIND_FUNCTION);
    return found && loaded->cusolverDnCreate(&loaded->handle) == CUSOLVER_STATUS_SUCCESS;
}

void tpn_close_cusolver(device *d) {
    cusolver *solver = gpu_of(d)->solver;
    if (!solver) return;
    if (solver->handle) solver->cusolverDnDestroy(solver->handle);
    if (solver->library) dlclose(solver->library);
    free(solver);
    gpu_of(d)->solver = nullptr;
}

/* It takes the matrices one after another, where the library's blocks take them side by side. */
static bool suits_cusolver(const device *d, const linalg_problem &p) {
    return !d->reproducible && !goes_by_columns(p.kind) && p.n >= LARGE_MATRIX_ROWS &&
           p.batch <= p.n / LARGE_MATRIX_ROWS * 2;
}

/* The workspace has cuSOLVER's verdict on the matrix, and then its scratch memory. */
enum { VERDICT_BYTES = 256 };

int64_t tpn_cuda_linalg_workspace(device *d, const command *c) {
    cuda_device *gpu = gpu_of(d);
    const linalg_problem p = unpack_linalg(c);
    if (!suits_cusolver(d, p)) return 0;
    if (!gpu->tried_solver && !load_cusolver(d)) tpn_close_cusolver(d);
    gpu->tried_solver = true;
    if (!gpu->solver) return 0;

    const cusolver &s = *gpu->solver;
    int n = (int)p.n, count = 0;
    bool is_double = c->compute == TPN_F64;
    cusolverStatus_t status =
        p.kind == LINALG_LU ? (is_double ? s.cusolverDnDgetrf_bufferSize(s.handle, n, n, nullptr, n, &count)
                                         : s.cusolverDnSgetrf_bufferSize(s.handle, n, n, nullptr, n, &count))
        : is_double ? s.cusolverDnDpotrf_bufferSize(s.handle, CUBLAS_FILL_MODE_UPPER, n, nullptr, n, &count)
                    : s.cusolverDnSpotrf_bufferSize(s.handle, CUBLAS_FILL_MODE_UPPER, n, nullptr, n, &count);
    return status == CUSOLVER_STATUS_SUCCESS ? VERDICT_BYTES + count * element_size(c->compute) : 0;
}

struct matrix_of_problem {
    linalg_problem problem;
    int64_t h;
};

/* A block takes a row. */
template <typename real> static __global__ void keep_nan_kernel(const __grid_constant__ matrix_of_problem m) {
    wait_for_previous_kernel();
    const thread_team team = {threadIdx.x, blockDim.x};
    if constexpr (sizeof(real) == sizeof(double))
        keep_nan_f64(team, &m.problem, m.h, blockIdx.x);
    else
        keep_nan_f32(team, &m.problem, m.h, blockIdx.x);
}

template <typename real> struct cholesky_job {
    real *matrix;
    int64_t n;
    const int *verdict;
};

template <typename real> static __global__ void finish_cholesky_kernel(const cholesky_job<real> job) {
    wait_for_previous_kernel();
    const thread_team team = {threadIdx.x, blockDim.x};
    if constexpr (sizeof(real) == sizeof(double))
        finish_cholesky_f64(team, job.n, job.matrix, *job.verdict != 0);
    else
        finish_cholesky_f32(team, job.n, job.matrix, *job.verdict != 0);
}

/* Copies the matrices to the output, for LU with their axes exchanged. */
static void copy_for_cusolver(device *d, const command *c) {
    layout l = *c->in[0]->layout;
    if (c->code == LINALG_LU)
        l.stride[1] = c->in[0]->layout->stride[2], l.stride[2] = c->in[0]->layout->stride[1];
    tpn_finish_layout(&l);
    const view from = tpn_subview(c->in[0], &l, 0);
    command copy = {};
    copy.kind = COMMAND_MAP, copy.code = FORMULA_copy, copy.compute = c->compute;
    copy.inputs = 1, copy.in[0] = &from, copy.out = c->out;
    tpn_cuda_map(d, &copy);
}

/* A row-major lower triangle is a column-major upper one. */
template <typename real, typename Getrf, typename Potrf>
static void factor_by_cusolver(device *d, const command *c, const linalg_problem &p, Getrf getrf,
                               Potrf potrf) {
    const cusolver &s = *gpu_of(d)->solver;
    int *verdict = static_cast<int *>(c->workspace->data), n = (int)p.n;
    real *scratch = static_cast<real *>(c->workspace->data) + VERDICT_BYTES / sizeof(real);
    int count = (int)((c->workspace->layout->count - VERDICT_BYTES) / (int64_t)sizeof(real));
    copy_for_cusolver(d, c);
    cusolverStatus_t status = s.cusolverDnSetStream(s.handle, gpu_of(d)->stream);
    for (int64_t h = 0; h < p.batch && status == CUSOLVER_STATUS_SUCCESS; h++) {
        real *m = static_cast<real *>(p.out) + h * p.n * p.n;
        status = p.kind == LINALG_LU
                     ? getrf(s.handle, n, n, m, n, scratch, p.out_pivots + h * n, verdict)
                     : potrf(s.handle, CUBLAS_FILL_MODE_UPPER, n, m, n, scratch, count, verdict);
        launch(d, keep_nan_kernel<real>, p.n, BLOCK, {p, h});
        if (p.kind == LINALG_CHOLESKY)
            launch(d, finish_cholesky_kernel<real>, 1, 4 * BLOCK, {m, p.n, verdict});
    }
    if (status != CUSOLVER_STATUS_SUCCESS && d->fault.status == TPN_OK)
        d->fault = {TPN_ERROR_DEVICE, "cuSOLVER could not run; a reproducible context does without it", 0, 0};
}

void tpn_cuda_linalg(device *d, const command *c) {
    const linalg_problem p = unpack_linalg(c);
    const cusolver *s = gpu_of(d)->solver;
    if (!c->workspace)
        (c->compute == TPN_F64 ? run_own_kernel<double> : run_own_kernel<float>)(d, p);
    else if (c->compute == TPN_F64)
        factor_by_cusolver<double>(d, c, p, s->cusolverDnDgetrf, s->cusolverDnDpotrf);
    else
        factor_by_cusolver<float>(d, c, p, s->cusolverDnSgetrf, s->cusolverDnSpotrf);
}
