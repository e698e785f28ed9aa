/* Opening a card, and sharing it with the rest of the process. Nothing here runs before a context asks. */
#include "backends/cuda/cuda.cuh"

/* Enough to fill a large card, and within its L2 cache. */
enum { PARTIAL_SUMS = 1 << 21 };

/* ---- The current card ----
 * CUDA keeps it by host thread, as the top of a stack of the driver's contexts. Putting it back with
 * cudaSetDevice would start card 0, and take memory there, for a thread that never chose a card. */

/* cudaStreamPerThread is another stream on each thread, so a context that has moved waits for its old one. */
static void follow_thread(device *d) {
    unsigned long long id, &last = gpu_of(d)->thread_stream;
    if (!check(d, cudaStreamGetId(cudaStreamPerThread, &id)) || id == last) return;
    check(d, cudaDeviceSynchronize());
    last = id;
}

bool tpn_cuda_enter(device *d) {
    auto &driver = gpu_of(d)->driver;
    CUcontext current = nullptr;
    driver.get_current(&current);
    bool switched = current != driver.context && check(d, runtime_error(driver.push(driver.context)));
    if (gpu_of(d)->stream == cudaStreamPerThread) follow_thread(d);
    return switched;
}

void tpn_cuda_leave(device *d, bool switched) {
    CUcontext popped;
    if (switched) check(d, runtime_error(gpu_of(d)->driver.pop(&popped)));
}

/* ---- Opening and closing ---- */

static open_failure failure_of(cudaError_t error) {
    int driver_version = 0;
    switch (error) {
    case cudaErrorInsufficientDriver:
        cudaDriverGetVersion(&driver_version);
        return driver_version ? OPEN_OLD_DRIVER : OPEN_NO_DRIVER;
    case cudaErrorStubLibrary: return OPEN_NO_DRIVER;
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion: return OPEN_OLD_DRIVER;
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice: return OPEN_MISMATCHED_DRIVER;
    case cudaErrorNoDevice: return OPEN_NO_CARD;
    case cudaErrorInvalidDevice: return OPEN_NO_SUCH_CARD;
    case cudaErrorDevicesUnavailable: return OPEN_CARD_BUSY;
    case cudaErrorMemoryAllocation: return OPEN_CARD_FULL;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorInvalidPtx:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled: return OPEN_NO_KERNELS;
    default: return OPEN_FAILED;
    }
}

/* `check`, for a step of opening. */
static bool opens(device *d, cudaError_t error) {
    if (error != cudaSuccess) d->failure = failure_of(error);
    return check(d, error);
}

int tpn_cuda_card_count(void) {
    device unused = {};
    int count;
    return check(&unused, cudaGetDeviceCount(&count)) ? count : 0;
}

/* Index 0 is the default: the thread's current card. */
static bool choose_card(device *d, int index) {
    int count;
    gpu_of(d)->ordinal = index;
    return opens(d, cudaGetDeviceCount(&count)) &&
           opens(d, index < count ? cudaSuccess : cudaErrorInvalidDevice) &&
           (index > 0 || opens(d, cudaGetDevice(&gpu_of(d)->ordinal)));
}

/* The primary context is never released: like the runtime, which uses it too, this leaves it to the
 * process. */
static bool find_context(device *d, void *library) {
    auto &driver = gpu_of(d)->driver;
    driver.get_current = FIND(library, cuCtxGetCurrent);
    driver.push = FIND(library, cuCtxPushCurrent);
    driver.pop = FIND(library, cuCtxPopCurrent);
    driver.load_module = FIND(library, cuModuleLoadData);
    driver.unload_module = FIND(library, cuModuleUnload);
    driver.find_function = FIND(library, cuModuleGetFunction);
    driver.set_attribute = FIND(library, cuFuncSetAttribute);
    driver.launch = FIND(library, cuLaunchKernelEx);
    CUdevice card;
    return opens(d, runtime_error(FIND(library, cuDeviceGet)(&card, gpu_of(d)->ordinal))) &&
           opens(d, runtime_error(FIND(library, cuDevicePrimaryCtxRetain)(&driver.context, card)));
}

/* A stream of the device's own is a blocking one, which CUDA keeps in order with the legacy default
 * stream. */
static bool choose_stream(device *d, void *library, cudaStream_t given) {
    cuda_device *gpu = gpu_of(d);
    if (!given) return gpu->owns_stream = opens(d, cudaStreamCreate(&gpu->stream));
    CUcontext owner = gpu->driver.context;
    if (given != cudaStreamLegacy && given != cudaStreamPerThread &&
        (FIND(library, cuStreamGetCtx)(given, &owner) != CUDA_SUCCESS || owner != gpu->driver.context)) {
        d->failure = OPEN_FOREIGN_STREAM;
        return false;
    }
    gpu->stream = given;
    return given != cudaStreamPerThread || opens(d, cudaStreamGetId(given, &gpu->thread_stream));
}

static __global__ void clear_kernel(const fault_line faults) {
    wait_for_previous_kernel();
    *faults.raised = 0;
    *faults.report = {};
}

void tpn_cuda_clear_fault(device *d) {
    d->fault = {};
    launch(d, clear_kernel, 1, 1, gpu_of(d)->faults);
}

/* Any kernel shows whether this build has code for the card, and which. */
static bool prepare(device *d) {
    cuda_device *gpu = gpu_of(d);
    size_t unused;
    int major, minor;
    cudaFuncAttributes code;
    if (!opens(d, cudaDeviceGetAttribute(&gpu->processors, cudaDevAttrMultiProcessorCount, gpu->ordinal)) ||
        !opens(d, cudaDeviceGetAttribute(&gpu->most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                         gpu->ordinal)) ||
        !opens(d, cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu->ordinal)) ||
        !opens(d, cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu->ordinal)) ||
        !opens(d, cudaFuncGetAttributes(&code, clear_kernel)) ||
        !opens(d, cudaMemGetInfo(&unused, &gpu->memory_size)) ||
        !opens(d, cudaMalloc((void **)&gpu->faults.raised, sizeof(int))) ||
        !opens(d, cudaHostAlloc((void **)&gpu->faults.report, sizeof(device_fault), cudaHostAllocMapped)))
        return false;
    tpn_cuda_clear_fault(d);

    gpu->capability = 10 * major + minor;
    d->threads = 1;
    d->partial_sums = d->reproducible ? int64_t{PORTABLE_PARTIAL_SUMS} : int64_t{PARTIAL_SUMS};
    gpu->starts_early = code.ptxVersion >= 90;
    gpu->has_tensor_cores = code.ptxVersion >= 80;
    return d->fault.status == TPN_OK;
}

void tpn_cuda_close(device *d) {
    cuda_device *gpu = gpu_of(d);
    if (gpu->stream) check(d, cudaStreamSynchronize(gpu->stream));
    tpn_close_cublas(d);
    tpn_close_cusolver(d);
    tpn_close_nvrtc(d);
    free(gpu->space);
    if (gpu->faults.raised) check(d, cudaFree(gpu->faults.raised));
    if (gpu->faults.report) check(d, cudaFreeHost(gpu->faults.report));
    if (gpu->owns_stream) check(d, cudaStreamDestroy(gpu->stream));
}

bool tpn_cuda_open(device *d, const tpn_config *config) {
    gpu_of(d)->compiling_threads = config->jobs.parallel_for ? 1 : d->threads;
    if (!choose_card(d, config->device_index)) return false;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE); /* which the runtime has loaded */
    if (!library) return opens(d, cudaErrorStubLibrary);
    bool opened = find_context(d, library);
    if (opened) {
        bool switched = tpn_cuda_enter(d);
        opened = d->fault.status == TPN_OK &&
                 choose_stream(d, library, static_cast<cudaStream_t>(config->cuda_stream)) && prepare(d);
        if (!opened) tpn_cuda_close(d);
        tpn_cuda_leave(d, switched);
    }
    dlclose(library);
    return opened;
}
