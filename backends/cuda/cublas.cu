/* Large products by cuBLASLt, which is loaded on first need: linking it would slow every start, and tie the
 * binary to the toolkit. */
#include "backends/cuda/cuda.cuh"

#include <cublasLt.h>
#include <limits.h>

enum { WORKSPACE_BYTES = 32 << 20 };

/* The most that cuBLAS is told of. All memory has this much, so its choice of kernel, and with it the bits,
 * is the same wherever a plan puts a buffer. */
enum { ALIGNMENT = 16 };

/* ---- Loading ---- */

#define CUBLAS_FUNCTIONS(X)                  \
    X(cublasLtCreate)                        \
    X(cublasLtDestroy)                       \
    X(cublasLtMatmul)                        \
    X(cublasLtMatmulAlgoGetHeuristic)        \
    X(cublasLtMatmulDescInit_internal)       \
    X(cublasLtMatmulDescSetAttribute)        \
    X(cublasLtMatmulPreferenceInit_internal) \
    X(cublasLtMatmulPreferenceSetAttribute)  \
    X(cublasLtMatrixLayoutInit_internal)     \
    X(cublasLtMatrixLayoutSetAttribute)

struct cublas {
    void *library, *workspace;
    cublasLtHandle_t handle;
    CUBLAS_FUNCTIONS(DECLARE_FUNCTION)
};

static bool load_cublas(device *d) {
    cublas *loaded = gpu_of(d)->blas = static_cast<cublas *>(calloc(1, sizeof *loaded));
    if (!loaded) return false;
    loaded->library = dlopen("libcublasLt.so." TEXT_OF(CUBLAS_VER_MAJOR), RTLD_LAZY | RTLD_NODELETE);
    bool found = loaded->library CUBLAS_FUNCTIONS(AND_FIND_FUNCTION);
    if (!found || loaded->cublasLtCreate(&loaded->handle) != CUBLAS_STATUS_SUCCESS) return false;
    loaded->workspace = tpn_cuda_backend()->allocate(d, WORKSPACE_BYTES);
    return loaded->workspace;
}

void tpn_close_cublas(device *d) {
    cublas *blas = gpu_of(d)->blas;
    if (!blas) return;
    if (blas->handle) blas->cublasLtDestroy(blas->handle);
    if (blas->workspace) cudaFree(blas->workspace);
    if (blas->library) dlclose(blas->library);
    free(blas);
    gpu_of(d)->blas = nullptr;
}

/* ---- Planning ---- */

/* Matrices as lines of neighbours, which follow each other without overlap. */
struct blas_matrix {
    void *data;
    tpn_dtype dtype;
    int inner; /* the axis of the view that a line runs along: 1 or 2 */
    int64_t lines, length, leading, batch_stride;
};

static bool lies_along(const view *v, int inner, blas_matrix *m) {
    const layout *l = v->layout;
    int64_t lines = l->dim[3 - inner], length = l->dim[inner];
    *m = {v->data,
          v->dtype,
          inner,
          lines,
          length,
          lines == 1 ? length : l->stride[3 - inner],
          broadcast_stride(l, 3, 0)};
    return (length == 1 || l->stride[inner] == 1) && m->leading >= length && m->leading <= INT_MAX &&
           lines <= INT_MAX && m->batch_stride >= 0;
}

static bool describe(const view *v, blas_matrix *m) { return lies_along(v, 2, m) || lies_along(v, 1, m); }

/* How a command becomes a call. cuBLAS takes two factors of one dtype. It neither repairs nor heeds a guard,
 * and adds only a bias for each column, of its result's dtype. Anything else is left to a finishing kernel.
 */
struct blas_plan {
    blas_matrix factors[2], product;
    bool is_finished, adds_bias;
    int64_t workspace_bytes; /* for the product, where it cannot go straight to the output */
};

/* While a step is captured, addresses in two buffers may be equal by chance. */
static bool is_output(const view *v, const view *out) {
    return v->buffer == out->buffer && v->data == out->data;
}

static bool is_bias_of_columns(const view *v, const view *out) {
    const layout *l = v->layout;
    return v->dtype == out->dtype && !is_output(v, out) && broadcast_stride(l, 3, 0) == 0 &&
           broadcast_stride(l, 3, 1) == 0 && broadcast_stride(l, 3, 2) == 1;
}

/* cuBLAS costs more to call. It wins on much work, and on many terms, which it can split among processors.
 * Gain: 1.45x on a product of 1024 x 1024 x 1024. */
static bool is_large(const device *d, const command *c) {
    int64_t terms = c->in[0]->layout->dim[2];
    double least_work = c->matmul.bf16_factors ? 0x1p28 : 0x1p27; /* copies take more kernels */
    return !d->reproducible && (terms > 2048 || (double)c->out->layout->count * (double)terms > least_work);
}

static bool plan_for(const device *d, const command *c, blas_plan *p) {
    const view *out = c->out;
    const product_rules &rules = c->matmul;
    tpn_dtype dtype = c->in[0]->dtype;
    *p = {};
    if (!is_large(d, c) || c->in[1]->dtype != dtype || (rules.bf16_factors && dtype != TPN_BF16) ||
        out->layout->dim[0] > INT_MAX || !describe(c->in[0], &p->factors[0]) ||
        !describe(c->in[1], &p->factors[1]) || !describe(out, &p->product))
        return false;

    bool has_addend = c->inputs == 3, rounds = rules.bf16_result && out->dtype != TPN_BF16;
    bool fits_out = !c->guarded && (out->dtype == dtype || out->dtype == c->compute) && !rounds;
    p->adds_bias = has_addend && fits_out && !rules.strong_zero && is_bias_of_columns(c->in[2], out);
    p->is_finished = fits_out && !rules.strong_zero && has_addend == p->adds_bias;
    if (fits_out && has_addend == p->adds_bias) return true;
    if (fits_out && out->dtype == c->compute && !is_output(c->in[2], out)) return true;

    /* A product that is only to be rounded may be rounded at once, which halves the traffic. */
    p->product.dtype = rules.bf16_factors && rules.bf16_result && !has_addend ? TPN_BF16 : c->compute;

    p->workspace_bytes = out->layout->count * element_size(p->product.dtype);
    return true;
}

int64_t tpn_cublas_workspace(const device *d, const command *c) {
    blas_plan p;
    return plan_for(d, c, &p) ? p.workspace_bytes : 0;
}

static bool is_loaded(device *d) {
    cuda_device *gpu = gpu_of(d);
    if (!gpu->tried_blas && !load_cublas(d)) tpn_close_cublas(d);
    gpu->tried_blas = true;
    return gpu->blas;
}

bool tpn_cublas_takes(device *d, const command *c, bare_product *bare) {
    blas_plan p;
    if (c->kind != COMMAND_MATMUL || !plan_for(d, c, &p) || !is_loaded(d)) return false;
    if (bare) *bare = {p.product.dtype, p.workspace_bytes == 0, p.is_finished};
    return true;
}

bool tpn_cublas_wants_bf16(const device *d, const command *c) { return is_large(d, c); }

/* ---- Calling. To cuBLAS, a row-major A B is the column-major B A. ---- */

static cudaDataType cuda_type(tpn_dtype dtype) {
    return dtype == TPN_F32   ? CUDA_R_32F
           : dtype == TPN_F64 ? CUDA_R_64F
           : dtype == TPN_F16 ? CUDA_R_16F
                              : CUDA_R_16BF;
}

static uint32_t alignment_of(const blas_matrix &m, const void *also = nullptr) {
    uintptr_t bits =
        (uintptr_t)m.data | (uintptr_t)also | (uintptr_t)(m.batch_stride * element_size(m.dtype)) | ALIGNMENT;
    return (uint32_t)(bits & (0 - bits));
}

/* The descriptors of one call. Each setter notes a failure in `ok`. */
struct blas_call {
    const cublas &blas;
    bool ok = true;
    cublasLtMatmulDescOpaque_t operation = {};
    cublasLtMatmulPreferenceOpaque_t preference = {};
    cublasLtMatrixLayoutOpaque_t layouts[3] = {};

    void note(cublasStatus_t status) { ok &= status == CUBLAS_STATUS_SUCCESS; }

    template <typename T> void set(cublasLtMatmulDescAttributes_t name, T value) {
        note(blas.cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof value));
    }

    template <typename T> void set(cublasLtMatmulPreferenceAttributes_t name, T value) {
        note(blas.cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value));
    }

    void set_layout(int which, const blas_matrix &m, int32_t batch) {
        cublasLtMatrixLayout_t l = &layouts[which];
        note(blas.cublasLtMatrixLayoutInit_internal(l, sizeof *l, cuda_type(m.dtype), (uint64_t)m.length,
                                                    (uint64_t)m.lines, m.leading));
        if (batch == 1) return;
        note(blas.cublasLtMatrixLayoutSetAttribute(l, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                                   sizeof batch));
        note(blas.cublasLtMatrixLayoutSetAttribute(l, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                   &m.batch_stride, sizeof m.batch_stride));
    }
};

/* TF32 is off with these compute types, and partial sums keep them. */
static bool choose_algorithm(blas_call &call, const command *c, const blas_plan &p,
                             cublasLtMatmulHeuristicResult_t *choice) {
    const cublas &blas = call.blas;
    const blas_matrix &a = p.factors[1], &b = p.factors[0];
    const void *bias = p.adds_bias ? c->in[2]->data : nullptr;
    call.note(blas.cublasLtMatmulDescInit_internal(
        &call.operation, sizeof call.operation,
        c->compute == TPN_F32 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_64F, cuda_type(c->compute)));
    call.set(CUBLASLT_MATMUL_DESC_TRANSA, a.inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T);
    call.set(CUBLASLT_MATMUL_DESC_TRANSB, b.inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (bias) {
        call.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        call.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    int32_t batch = (int32_t)c->out->layout->dim[0];
    call.set_layout(0, a, batch);
    call.set_layout(1, b, batch);
    call.set_layout(2, p.product, batch);

    call.note(blas.cublasLtMatmulPreferenceInit_internal(&call.preference, sizeof call.preference));
    call.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{WORKSPACE_BYTES});
    call.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(a));
    call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(b));
    call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p.product));
    call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.product, bias));
    int found = 0;
    if (call.ok)
        call.note(blas.cublasLtMatmulAlgoGetHeuristic(blas.handle, &call.operation, &call.layouts[0],
                                                      &call.layouts[1], &call.layouts[2], &call.layouts[2],
                                                      &call.preference, 1, choice, &found));
    return call.ok && found == 1;
}

bool tpn_cublas_multiply(device *d, const command *c, void *to) {
    blas_plan p;
    plan_for(d, c, &p);
    p.product.data = to;
    const cublas &blas = *gpu_of(d)->blas;
    blas_call call = {blas};
    cublasLtMatmulHeuristicResult_t choice;
    if (!choose_algorithm(call, c, p, &choice)) return false;

    const double one_f64 = 1, zero = 0; /* a zero's bits are the same in float */
    const float one_f32 = 1;
    const void *one = c->compute == TPN_F32 ? static_cast<const void *>(&one_f32) : &one_f64;
    call.note(blas.cublasLtMatmul(blas.handle, &call.operation, one, p.factors[1].data, &call.layouts[0],
                                  p.factors[0].data, &call.layouts[1], &zero, p.product.data,
                                  &call.layouts[2], p.product.data, &call.layouts[2], &choice.algo,
                                  blas.workspace, WORKSPACE_BYTES, gpu_of(d)->stream));
    return call.ok;
}
