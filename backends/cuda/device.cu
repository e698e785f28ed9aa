/* The CUDA backend's table, and its launches, waits and memory. */
#include "backends/cuda/cuda.cuh"

#include <limits.h>

enum { SHARED_BYTES_UNASKED = 48 << 10 };

void tpn_cuda_launch(device *d, const void *function, int64_t blocks, int threads, size_t shared_bytes,
                     const void *job) {
    if (shared_bytes > SHARED_BYTES_UNASKED)
        check(d,
              cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes));
    void *arguments[] = {const_cast<void *>(job)};
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    dim3 grid((unsigned)least_i64(blocks, UINT_MAX)); /* too many are refused, and never wrap around */
    cudaLaunchConfig_t config = {grid,   dim3((unsigned)threads), shared_bytes, gpu_of(d)->stream,
                                 &early, gpu_of(d)->starts_early};
    check(d, cudaLaunchKernelExC(&config, function, arguments));
}

static void sync_device(device *d) {
    cuda_device *gpu = gpu_of(d);
    if (check(d, cudaStreamSynchronize(gpu->stream)) && d->fault.status == TPN_OK)
        d->fault = *gpu->faults.report;
}

/* ---- Memory ---- */

static void *allocate(device *d, size_t bytes) {
    void *memory = nullptr;
    if (bytes > gpu_of(d)->memory_size) return nullptr;
    cudaError_t error = cudaMalloc(&memory, bytes);
    if (error != cudaErrorMemoryAllocation) return check(d, error) ? memory : nullptr;
    cudaGetLastError(); /* a lack of memory is no fault of the device */
    return nullptr;
}

static void release(device *d, void *memory) {
    check(d, cudaStreamSynchronize(gpu_of(d)->stream));
    check(d, cudaFree(memory));
}

/* CUDA has read ordinary memory by the time that it returns, but reads pinned memory later. */
static void upload(device *d, void *to, const void *from, size_t bytes) {
    cudaStream_t stream = gpu_of(d)->stream;
    cudaPointerAttributes source;
    if (check(d, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream)) &&
        check(d, cudaPointerGetAttributes(&source, from)) && source.type != cudaMemoryTypeUnregistered)
        check(d, cudaStreamSynchronize(stream));
}

static void download(device *d, void *to, const void *from, size_t bytes) {
    check(d, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu_of(d)->stream));
    sync_device(d);
}

/* Kernels can use managed memory, and pinned host memory that has the same address on the card. */
static const char *foreign_memory(device *d, const void *address) {
    cudaPointerAttributes memory;
    if (!check(d, cudaPointerGetAttributes(&memory, address))) return "memory that CUDA cannot place";
    if (memory.type == cudaMemoryTypeDevice)
        return memory.device == gpu_of(d)->ordinal ? nullptr : "another card's memory";
    int coherent = 0; /* as on Grace Hopper, where the card reads any host memory */
    cudaDeviceGetAttribute(&coherent, cudaDevAttrPageableMemoryAccessUsesHostPageTables, gpu_of(d)->ordinal);
    bool mapped = memory.type == cudaMemoryTypeHost && memory.devicePointer == address;
    return coherent || mapped || memory.type == cudaMemoryTypeManaged ? nullptr : "host memory";
}

/* ---- The table ---- */

struct card_scope {
    device *d;
    bool switched;
    ~card_scope() { tpn_cuda_leave(d, switched); }
};

/* Every way into the backend: the device's card is current for the call, then the caller's again. */
template <auto function, typename Result, typename... Arguments>
static Result on_card(device *d, Arguments... arguments) {
    card_scope scope = {d, tpn_cuda_enter(d)};
    return function(d, arguments...);
}

static int64_t workspace_bytes(const device *d, const command *c) {
    switch (c->kind) {
    case COMMAND_MATMUL: return tpn_cublas_workspace(d, c);
    case COMMAND_ATTENTION:
    case COMMAND_ATTENTION_GRADIENT: return tpn_cuda_attention_workspace(d, c);
    case COMMAND_RADIUS: return tpn_cuda_radius_workspace(c);
    case COMMAND_SORT: return tpn_cuda_sort_workspace(c);
    case COMMAND_LINALG: return on_card<tpn_cuda_linalg_workspace, int64_t>(const_cast<device *>(d), c);
    case COMMAND_FUSED: return tpn_cuda_fused_workspace(d, c);
    case COMMAND_SCATTER: return scatter_workspace(c);
    default: return 0;
    }
}

/* C++ has no designated array entries, so a function fills in the table while compiling. */
static constexpr backend with_kernels(backend b) {
    b.kernels[COMMAND_MAP] = on_card<tpn_cuda_map>;
    b.kernels[COMMAND_REDUCE] = on_card<tpn_cuda_reduce>;
    b.kernels[COMMAND_MATMUL] = on_card<tpn_cuda_matmul>;
    b.kernels[COMMAND_CONVOLUTION] = on_card<tpn_cuda_convolution>;
    b.kernels[COMMAND_ATTENTION] = on_card<tpn_cuda_attention>;
    b.kernels[COMMAND_ATTENTION_GRADIENT] = on_card<tpn_cuda_attention_gradient>;
    b.kernels[COMMAND_GATHER] = on_card<tpn_cuda_gather>;
    b.kernels[COMMAND_SCATTER] = on_card<tpn_cuda_scatter>;
    b.kernels[COMMAND_POOL] = on_card<tpn_cuda_pool>;
    b.kernels[COMMAND_POOL_GRADIENT] = on_card<tpn_cuda_pool_gradient>;
    b.kernels[COMMAND_UPDATE] = on_card<tpn_cuda_update>;
    b.kernels[COMMAND_RADIUS] = on_card<tpn_cuda_radius>;
    b.kernels[COMMAND_TOP_K] = on_card<tpn_cuda_top_k>;
    b.kernels[COMMAND_SORT] = on_card<tpn_cuda_sort>;
    b.kernels[COMMAND_LINALG] = on_card<tpn_cuda_linalg>;
    b.kernels[COMMAND_STANDARDIZE] = b.kernels[COMMAND_STANDARDIZE_GRADIENT] = on_card<tpn_cuda_standardize>;
    b.kernels[COMMAND_FUSED] = on_card<tpn_cuda_fused>;
    return b;
}

const backend *tpn_cuda_backend(void) {
    static constexpr backend cuda = with_kernels({
        .device_size = sizeof(cuda_device),
        .shares_host_memory = false,
        .open = tpn_cuda_open,
        .close = on_card<tpn_cuda_close>,
        .sync = on_card<sync_device>,
        .clear_fault = on_card<tpn_cuda_clear_fault>,
        .allocate = on_card<allocate>,
        .release = on_card<release>,
        .upload = on_card<upload>,
        .download = on_card<download>,
        .build_graph = on_card<tpn_cuda_build_graph>,
        .run_graph = on_card<tpn_cuda_run_graph>,
        .free_graph = on_card<tpn_cuda_free_graph>,
        .workspace_bytes = workspace_bytes,
        .kernels = {},
        .foreign_memory = on_card<foreign_memory>,
        .wants_bf16_copies = tpn_cublas_wants_bf16,
        .check_supported = nullptr,
        .limits_of_cut = nullptr,
        .cannot_generate = tpn_cuda_cannot_generate,
        .can_generate = on_card<tpn_cuda_can_generate>,
    });
    return &cuda;
}
