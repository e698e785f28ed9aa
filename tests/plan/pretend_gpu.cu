#include "tests/plan/pretend_gpu.h"

#include "backends/cuda/cuda.cuh"

device *open_pretend_gpu(int capability) {
    cuda_device *gpu = static_cast<cuda_device *>(calloc(1, sizeof *gpu));
    if (!gpu) return nullptr;
    gpu->base.threads = gpu->compiling_threads = 1;
    gpu->base.partial_sums = 1 << 21;
    gpu->processors = 132;
    gpu->capability = capability;
    gpu->most_shared_bytes = (capability >= 90 ? 227 : 64) << 10;
    gpu->has_tensor_cores = capability >= 80;
    gpu->tried_blas = true;
    gpu->blas = reinterpret_cast<cublas *>(gpu); /* which is never called */
    gpu->driver.get_current = [](CUcontext *current) { return *current = nullptr, CUDA_SUCCESS; };
    gpu->driver.load_module = [](CUmodule *, const void *) { return CUDA_SUCCESS; };
    gpu->driver.find_function = [](CUfunction *, CUmodule, const char *) { return CUDA_SUCCESS; };
    gpu->driver.set_attribute = [](CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; };
    return &gpu->base;
}

void close_pretend_gpu(device *d) {
    tpn_close_nvrtc(d);
    free(gpu_of(d)->space);
    free(d);
}

/* It keeps no graph, and so a replay runs the kernels, which do nothing. */
backend pretend_backend(void) {
    backend b = *tpn_cuda_backend();
    b.shares_host_memory = true;
    b.sync = [](device *) {};
    b.can_generate = tpn_cuda_can_generate;
    b.build_graph = [](device *d, command_list commands) -> void * {
        tpn_cuda_free_program(d, tpn_cuda_build_program(d, commands));
        return nullptr;
    };
    for (kernel *&k : b.kernels)
        k = [](device *, const command *) {};
    return b;
}
