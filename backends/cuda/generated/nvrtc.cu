/* Compiles generated kernels by NVRTC, which is loaded on first need, as cuBLAS is. */
#include "backends/cuda/generated/nvrtc.cuh"

#include "backends/cpu/threads.h"

#include <nvrtc.h>
#include <stdio.h>

static const char LIBRARY[] =
#include "library.txt"
    ;

#define NVRTC_FUNCTIONS(X)    \
    X(nvrtcCompileProgram)    \
    X(nvrtcCreateProgram)     \
    X(nvrtcDestroyProgram)    \
    X(nvrtcGetCUBIN)          \
    X(nvrtcGetCUBINSize)      \
    X(nvrtcGetProgramLog)     \
    X(nvrtcGetProgramLogSize) \
    X(nvrtcVersion)

struct nvrtc {
    void *library;
    const char *obstacle; /* why it cannot be used, or NULL */
    char architecture[32];
    char error[160]; /* the text of a fault */
    NVRTC_FUNCTIONS(DECLARE_FUNCTION)
};

/* ---- Compiling ---- */

struct compilation {
    const nvrtc *compiler;
    const char *source;
    char *machine_code; /* from malloc */
    char *log;          /* the same, if the source was refused. Without either, memory has run out */
    thread_handle thread;
    bool has_thread;
};

template <typename Size, typename Get> static char *copy_out(nvrtcProgram program, Size size_of, Get get) {
    size_t size = 0;
    char *copy =
        size_of(program, &size) == NVRTC_SUCCESS ? static_cast<char *>(calloc(size + 1, 1)) : nullptr;
    if (copy) get(program, copy);
    return copy;
}

/* The flags that decide the bits are those of the eager kernels. */
static thread_result compile(void *argument) {
    compilation &job = *static_cast<compilation *>(argument);
    const nvrtc &compiler = *job.compiler;
    const char *header = LIBRARY, *name = "library.cuh";
    const char *flags[] = {compiler.architecture, "-std=c++17", "-fmad=false", "-default-device", "-w"};
    nvrtcProgram program;
    if (compiler.nvrtcCreateProgram(&program, job.source, "step.cu", 1, &header, &name) != NVRTC_SUCCESS)
        return nullptr;
    nvrtcResult result = compiler.nvrtcCompileProgram(program, LENGTH(flags), flags);
    if (result == NVRTC_SUCCESS)
        job.machine_code = copy_out(program, compiler.nvrtcGetCUBINSize, compiler.nvrtcGetCUBIN);
    else if (result != NVRTC_ERROR_OUT_OF_MEMORY)
        job.log = copy_out(program, compiler.nvrtcGetProgramLogSize, compiler.nvrtcGetProgramLog);
    compiler.nvrtcDestroyProgram(&program);
    return nullptr;
}

/* A compiler needs more stack than the caller may have, so even one job gets a thread. A job that the system
 * refuses one tries again when the others are done. */
static void run_compilations(compilation *jobs, int count) {
    auto start = [](compilation &job) {
        return job.has_thread = start_thread(&job.thread, 8 << 20, compile, &job);
    };
    for (int i = 0; i < count; i++)
        start(jobs[i]);
    for (int i = 0; i < count; i++)
        if (jobs[i].has_thread) join_thread(jobs[i].thread);
    for (int i = 0; i < count; i++)
        if (!jobs[i].has_thread && start(jobs[i])) join_thread(jobs[i].thread);
}

static void load_module(device *d, const compilation &job, CUmodule *module) {
    cuda_device *gpu = gpu_of(d);
    if (job.machine_code) {
        check(d, runtime_error(gpu->driver.load_module(module, job.machine_code)));
    } else if (check_allocation(d, job.log)) {
        const char *first = strstr(job.log, "error") ? strstr(job.log, "error") : job.log;
        snprintf(gpu->compiler->error, sizeof gpu->compiler->error, "NVRTC failed: %.*s",
                 (int)strcspn(first, "\n"), first);
        d->fault = {TPN_ERROR_DEVICE, gpu->compiler->error, 0, 0};
    }
}

void tpn_nvrtc_build(device *d, int count, const char *const *sources, CUmodule *modules) {
    compilation jobs[MOST_MODULES];
    for (int i = 0; i < count; i++)
        jobs[i] = {gpu_of(d)->compiler, sources[i], nullptr, nullptr, {}, false};
    run_compilations(jobs, count);
    for (int i = 0; i < count; i++) {
        if (!d->fault.status) load_module(d, jobs[i], &modules[i]);
        free(jobs[i].machine_code);
        free(jobs[i].log);
    }
}

/* ---- Loading ---- */

static bool find_functions(nvrtc *loaded) {
    char file[32];
    snprintf(file, sizeof file, "libnvrtc.so.%d", CUDART_VERSION / 1000);
    loaded->library = dlopen(file, RTLD_LAZY | RTLD_NODELETE);
    return loaded->library NVRTC_FUNCTIONS(AND_FIND_FUNCTION);
}

/* An empty program shows whether this NVRTC is whole, and knows the card. A lack of memory is a fault, and
 * leaves it to be loaded again. */
static void load_nvrtc(device *d) {
    nvrtc *loaded = gpu_of(d)->compiler = static_cast<nvrtc *>(calloc(1, sizeof *loaded));
    if (!check_allocation(d, loaded)) return;
    if (!find_functions(loaded)) {
        loaded->obstacle = "NVRTC was not found";
        return;
    }
    snprintf(loaded->architecture, sizeof loaded->architecture, "-arch=sm_%d", gpu_of(d)->capability);
    compilation trial = {loaded, "", nullptr, nullptr, {}, false};
    run_compilations(&trial, 1);
    if (trial.log) loaded->obstacle = "NVRTC cannot compile for this card";
    if (!trial.log && !check_allocation(d, trial.machine_code)) tpn_close_nvrtc(d);
    free(trial.machine_code);
    free(trial.log);
}

const char *tpn_cuda_cannot_generate(device *d) {
    if (!gpu_of(d)->compiler) load_nvrtc(d);
    return gpu_of(d)->compiler ? gpu_of(d)->compiler->obstacle : "memory ran out";
}

bool tpn_nvrtc_has_own_libm(device *d) {
    int major = 0, minor = 0;
    gpu_of(d)->compiler->nvrtcVersion(&major, &minor);
    return major == __CUDACC_VER_MAJOR__ && minor == __CUDACC_VER_MINOR__;
}

void tpn_close_nvrtc(device *d) {
    nvrtc *loaded = gpu_of(d)->compiler;
    if (loaded && loaded->library) dlclose(loaded->library);
    free(loaded);
    gpu_of(d)->compiler = nullptr;
}
