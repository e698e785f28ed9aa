/* The CUDA device: its stream, its memory and its faults. Nothing here runs before a context asks for it. */
#include "backends/cuda/cuda.cuh"

#include <limits.h>

/* Work enough to fill a large card, and within its second cache. */
enum { CACHE_BYTES = 32 << 20 };

void tpn_cuda_launch(device *d, const void *function, int64_t blocks, int threads, const void *job) {
    void *arguments[] = {const_cast<void *>(job)};
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    dim3 grid((unsigned)least_i64(blocks, UINT_MAX)); /* too many are refused, and never wrap around */
    cudaLaunchConfig_t config = {grid,   dim3((unsigned)threads), 0, make_current(d)->stream,
                                 &early, gpu_of(d)->starts_early};
    check(d, cudaLaunchKernelExC(&config, function, arguments));
}

/* ---- Faults ---- */

static void sync_device(device *d) {
    cuda_device *gpu = make_current(d);
    if (check(d, cudaStreamSynchronize(gpu->stream)) && d->fault.status == TPN_OK)
        d->fault = *gpu->faults.report;
}

static __global__ void clear_kernel(const fault_line faults) {
    wait_for_previous_kernel();
    *faults.raised = 0;
    *faults.report = {};
}

static void clear_fault(device *d) {
    d->fault = {};
    launch(d, clear_kernel, 1, 1, gpu_of(d)->faults);
}

/* ---- Memory ---- */

static void *allocate(device *d, size_t bytes) {
    void *memory = nullptr;
    if (bytes > make_current(d)->memory_size) return nullptr;
    cudaError_t error = cudaMalloc(&memory, bytes);
    if (error != cudaErrorMemoryAllocation) return check(d, error) ? memory : nullptr;
    cudaGetLastError(); /* a lack of memory is no fault of the device */
    return nullptr;
}

static void release(device *d, void *memory) {
    check(d, cudaStreamSynchronize(make_current(d)->stream));
    check(d, cudaFree(memory));
}

/* CUDA has read ordinary memory by the time that it returns, but reads pinned memory later. */
static void upload(device *d, void *to, const void *from, size_t bytes) {
    cudaStream_t stream = make_current(d)->stream;
    cudaPointerAttributes source;
    if (check(d, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream)) &&
        check(d, cudaPointerGetAttributes(&source, from)) && source.type != cudaMemoryTypeUnregistered)
        check(d, cudaStreamSynchronize(stream));
}

static void download(device *d, void *to, const void *from, size_t bytes) {
    check(d, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, make_current(d)->stream));
    sync_device(d);
}

/* ---- Opening and closing ---- */

static void close_device(device *d) {
    cuda_device *gpu = make_current(d);
    if (gpu->stream) cudaStreamSynchronize(gpu->stream);
    tpn_close_cublas(d);
    if (gpu->faults.raised) cudaFree(gpu->faults.raised);
    if (gpu->faults.report) cudaFreeHost(gpu->faults.report);
    if (gpu->stream) cudaStreamDestroy(gpu->stream);
    cudaGetLastError();
}

/* Opens the calling thread's current card. Any kernel shows whether this build has code for it, and which. */
static bool open_device(device *d, const tpn_config *) {
    cuda_device *gpu = gpu_of(d);
    size_t unused;
    cudaFuncAttributes code = {};
    if (!check(d, cudaGetDevice(&gpu->ordinal))) return false;
    if (check(d, cudaDeviceGetAttribute(&gpu->processors, cudaDevAttrMultiProcessorCount, gpu->ordinal)) &&
        check(d, cudaFuncGetAttributes(&code, clear_kernel)) &&
        check(d, cudaMemGetInfo(&unused, &gpu->memory_size)) &&
        check(d, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking)) &&
        check(d, cudaMalloc((void **)&gpu->faults.raised, sizeof(int))) &&
        check(d, cudaHostAlloc((void **)&gpu->faults.report, sizeof(device_fault), cudaHostAllocMapped)))
        clear_fault(d);
    d->threads = 1;
    d->temporary_bytes = CACHE_BYTES;
    gpu->starts_early = code.ptxVersion >= 90;
    if (d->fault.status == TPN_OK) return true;
    close_device(d);
    return false;
}

static int64_t workspace_bytes(const device *, const command *c) {
    return c->kind == COMMAND_RADIUS ? tpn_cuda_radius_workspace(c) : 0;
}

/* C++ has no designated array entries, so a function fills in the table while compiling. */
static constexpr backend with_kernels(backend b) {
    b.kernels[COMMAND_MAP] = tpn_cuda_map;
    b.kernels[COMMAND_REDUCE] = tpn_cuda_reduce;
    b.kernels[COMMAND_MATMUL] = tpn_cuda_matmul;
    b.kernels[COMMAND_GATHER] = tpn_cuda_gather;
    b.kernels[COMMAND_SCATTER] = tpn_cuda_scatter;
    b.kernels[COMMAND_IM2COL] = tpn_cuda_im2col;
    b.kernels[COMMAND_COL2IM] = tpn_cuda_col2im;
    b.kernels[COMMAND_UNPOOL] = tpn_cuda_unpool;
    b.kernels[COMMAND_UPDATE] = tpn_cuda_update;
    b.kernels[COMMAND_RADIUS] = tpn_cuda_radius;
    return b;
}

const backend *tpn_cuda_backend(void) {
    static constexpr backend cuda = with_kernels({
        .device_size = sizeof(cuda_device),
        .shares_host_memory = false,
        .open = open_device,
        .close = close_device,
        .sync = sync_device,
        .clear_fault = clear_fault,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .build_graph = tpn_cuda_build_graph,
        .run_graph = tpn_cuda_run_graph,
        .free_graph = tpn_cuda_free_graph,
        .workspace_bytes = workspace_bytes,
        .kernels = {},
    });
    return &cuda;
}
