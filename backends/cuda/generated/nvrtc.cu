/* Compiles generated kernels by NVRTC, which is loaded on first need, as cuBLAS is. */
#include "backends/cuda/generated/nvrtc.cuh"

#include <nvrtc.h>
#include <stdio.h>

static const char LIBRARY[] =
#include "library.txt"
    ;

#define NVRTC_FUNCTIONS(X) \
    X(nvrtcCompileProgram) \
    X(nvrtcCreateProgram)  \
    X(nvrtcDestroyProgram) \
    X(nvrtcGetCUBIN)       \
    X(nvrtcGetCUBINSize)   \
    X(nvrtcGetProgramLog)  \
    X(nvrtcGetProgramLogSize)
#define DECLARE_FUNCTION(name) decltype(&::name) name;
#define FIND_FUNCTION(name) found &= (compiler->name = FIND(compiler->library, name)) != nullptr;

struct nvrtc {
    void *library;
    char architecture[32];
    NVRTC_FUNCTIONS(DECLARE_FUNCTION)
};

/* Keeps the log's first error, for the fault's message. */
static void read_log(const nvrtc &compiler, nvrtcProgram program, compilation *job) {
    size_t size = 0;
    compiler.nvrtcGetProgramLogSize(program, &size);
    char *log = static_cast<char *>(calloc(size + 1, 1));
    if (!log) return;
    compiler.nvrtcGetProgramLog(program, log);
    const char *first = strstr(log, "error") ? strstr(log, "error") : log;
    snprintf(job->error, sizeof job->error, "NVRTC failed: %.*s", (int)strcspn(first, "\n"), first);
    free(log);
}

/* The flags that decide the bits are those of the eager kernels. */
void tpn_nvrtc_compile(const nvrtc *compiler, compilation *job) {
    const char *header = LIBRARY, *name = "library.cuh";
    const char *flags[] = {compiler->architecture, "-std=c++17", "-fmad=false", "-default-device", "-w"};
    nvrtcProgram program;
    size_t size = 0;
    snprintf(job->error, sizeof job->error, "there is no host memory to compile a kernel in");
    if (compiler->nvrtcCreateProgram(&program, job->source, "step.cu", 1, &header, &name) != NVRTC_SUCCESS)
        return;
    if (compiler->nvrtcCompileProgram(program, LENGTH(flags), flags) != NVRTC_SUCCESS)
        read_log(*compiler, program, job);
    else if (compiler->nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS)
        job->machine_code = static_cast<char *>(malloc(size));
    if (job->machine_code) compiler->nvrtcGetCUBIN(program, job->machine_code);
    compiler->nvrtcDestroyProgram(&program);
}

/* An empty program shows whether this NVRTC is whole, and knows the card. */
static const char *load_nvrtc(device *d) {
    char file[32];
    snprintf(file, sizeof file, "libnvrtc.so.%d", CUDART_VERSION / 1000);
    nvrtc *compiler = gpu_of(d)->compiler = static_cast<nvrtc *>(calloc(1, sizeof *compiler));
    if (compiler) compiler->library = dlopen(file, RTLD_LAZY | RTLD_NODELETE);
    bool found = compiler && compiler->library;
    if (found) {
        NVRTC_FUNCTIONS(FIND_FUNCTION)
    }
    if (!found) return "NVRTC was not found";

    snprintf(compiler->architecture, sizeof compiler->architecture, "-arch=sm_%d", gpu_of(d)->capability);
    compilation trial = {"", nullptr, {}};
    tpn_nvrtc_compile(compiler, &trial);
    bool works = trial.machine_code;
    free(trial.machine_code);
    return works ? nullptr : "NVRTC cannot compile for this card";
}

const char *tpn_cuda_cannot_generate(device *d) {
    cuda_device *gpu = gpu_of(d);
    if (!gpu->compiler && !gpu->without_compiler) gpu->without_compiler = load_nvrtc(d);
    return gpu->without_compiler;
}

void tpn_close_nvrtc(device *d) {
    nvrtc *compiler = gpu_of(d)->compiler;
    if (compiler && compiler->library) dlclose(compiler->library);
    free(compiler);
}
