/* cuBLAS, loaded on first need: linking it would slow every start, and tie the binary to the toolkit. */
#include "backends/cuda/cuda.cuh"

#include <cublas_v2.h>
#include <limits.h>

enum { WORKSPACE_BYTES = 32 << 20, SCRATCH_BYTES = 64 << 20 };

/* Setting the stream resets the workspace, so that comes second. */
bool tpn_cublas_follow_stream(device *d) {
    auto &blas = gpu_of(d)->blas;
    cublasHandle_t handle = static_cast<cublasHandle_t>(blas.handle);
    return FIND(blas.library, cublasSetStream)(handle, gpu_of(d)->stream) == CUBLAS_STATUS_SUCCESS &&
           FIND(blas.library, cublasSetWorkspace)(handle, blas.workspace, WORKSPACE_BYTES) ==
               CUBLAS_STATUS_SUCCESS;
}

/* A new handle has TF32 off. */
static bool load_cublas(cuda_device *gpu) {
    void *library = dlopen("libcublas.so." TEXT_OF(CUBLAS_VER_MAJOR), RTLD_LAZY | RTLD_NODELETE);
    cublasHandle_t handle;
    gpu->blas.library = library;
    if (!library || FIND(library, cublasCreate)(&handle) != CUBLAS_STATUS_SUCCESS) return false;
    gpu->blas.handle = handle;
    gpu->blas.sgemm = dlsym(library, "cublasSgemmStridedBatched");
    gpu->blas.dgemm = dlsym(library, "cublasDgemmStridedBatched");
    gpu->blas.workspace = tpn_cuda_backend()->allocate(&gpu->base, WORKSPACE_BYTES);
    gpu->blas.scratch = tpn_cuda_backend()->allocate(&gpu->base, SCRATCH_BYTES);
    return gpu->blas.workspace && gpu->blas.scratch && tpn_cublas_follow_stream(&gpu->base);
}

void tpn_close_cublas(device *d) {
    auto &blas = gpu_of(d)->blas;
    if (blas.handle) FIND(blas.library, cublasDestroy)(static_cast<cublasHandle_t>(blas.handle));
    if (blas.workspace) cudaFree(blas.workspace);
    if (blas.scratch) cudaFree(blas.scratch);
    if (blas.library) dlclose(blas.library);
    blas = {};
}

/* A factor in the terms of cuBLAS, to which a row-major matrix is its own transpose. */
struct blas_matrix {
    cublasOperation_t operation;
    int leading;
    int64_t batch_stride;
};

/* Whether the matrices are lines of neighbours along one axis, which follow each other without overlap. */
static bool lies_along(const layout *l, int inner, blas_matrix *matrix) {
    int outer = 3 - inner;
    int64_t leading = l->dim[outer] == 1 ? l->dim[inner] : l->stride[outer];
    *matrix = {inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T, (int)leading, broadcast_stride(l, 3, 0)};
    return (l->dim[inner] == 1 || l->stride[inner] == 1) && leading >= l->dim[inner] && leading <= INT_MAX &&
           l->dim[outer] <= INT_MAX && matrix->batch_stride >= 0;
}

static bool describe(const layout *l, blas_matrix *matrix) {
    return lies_along(l, 2, matrix) || lies_along(l, 1, matrix);
}

/* cuBLAS heeds no guard, and would overwrite an addend that is the output. Then it writes elsewhere. */
static bool needs_scratch(const command *c) {
    return c->guarded || (c->inputs == 3 && c->in[2]->data == c->out->data);
}

/* cuBLAS costs more to call. It wins on much work, and on a long k, which it can split among processors.
 * Gain: 1.45x on a product of 1024 x 1024 x 1024. */
bool tpn_cublas_takes(device *d, const command *c) {
    const layout *out = c->out->layout;
    int64_t k = c->in[0]->layout->dim[2];
    blas_matrix a, b;
    if (d->reproducible || (k <= 2048 && (double)out->count * (double)k <= 0x1p27) || out->dim[0] > INT_MAX ||
        !describe(c->in[0]->layout, &a) || !describe(c->in[1]->layout, &b) ||
        (needs_scratch(c) && out->count * element_size(c->compute) > SCRATCH_BYTES))
        return false;
    cuda_device *gpu = gpu_of(d);
    if (!gpu->blas.tried && !load_cublas(gpu)) tpn_close_cublas(d);
    gpu->blas.tried = true;
    return gpu->blas.handle;
}

/* Row-major A B is column-major B A. */
template <typename real, typename Gemm>
static bool multiply(void *gemm, void *handle, const command *c, void *to) {
    const int64_t *dim = c->out->layout->dim;
    const real one = 1, zero = 0;
    int batch = (int)dim[0], m = (int)dim[1], n = (int)dim[2], k = (int)c->in[0]->layout->dim[2];
    blas_matrix a, b;
    return describe(c->in[0]->layout, &a) && describe(c->in[1]->layout, &b) &&
           reinterpret_cast<Gemm *>(gemm)(static_cast<cublasHandle_t>(handle), b.operation, a.operation, n, m,
                                          k, &one, static_cast<real *>(c->in[1]->data), b.leading,
                                          b.batch_stride, static_cast<real *>(c->in[0]->data), a.leading,
                                          a.batch_stride, &zero, static_cast<real *>(to), n, dim[1] * dim[2],
                                          batch) == CUBLAS_STATUS_SUCCESS;
}

void *tpn_cublas_multiply(device *d, const command *c) {
    auto &blas = gpu_of(d)->blas;
    void *to = needs_scratch(c) ? blas.scratch : c->out->data;
    bool queued = c->compute == TPN_F32
                      ? multiply<float, decltype(cublasSgemmStridedBatched)>(blas.sgemm, blas.handle, c, to)
                      : multiply<double, decltype(cublasDgemmStridedBatched)>(blas.dgemm, blas.handle, c, to);
    return queued ? to : nullptr;
}
