/* What the parts of the CUDA backend share: the device's state, and how a kernel is launched.
 *
 * A kernel takes one struct, its job, which holds all that it needs by value. So issuing a command never
 * waits, allocates or copies. */
#ifndef TAPELINE_CUDA_CUH
#define TAPELINE_CUDA_CUH

#include "backends/backend.h"
#include "backends/cuda/threads.cuh"

#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#define QUOTE(x) #x
#define TEXT_OF(x) QUOTE(x)

/* A loaded library's function of that name, after the header's renaming, and with its type. */
#define FIND(library, name) reinterpret_cast<decltype(&name)>(dlsym(library, TEXT_OF(name)))

/* For a table of a library's functions, in a struct that `loaded` points to. */
#define DECLARE_FUNCTION(name) decltype(&::name) name;
#define AND_FIND_FUNCTION(name) &&(loaded->name = FIND(loaded->library, name))

/* Where kernels report a bad index. The thread that raises the flag fills in the report. */
struct fault_line {
    int *raised;          /* on the device, where guarded kernels read it */
    device_fault *report; /* in pinned host memory, so that a wait needs no copy to learn of it */
};

struct cuda_device {
    device base;
    int ordinal, processors;
    int capability; /* of the card, such as 90 */
    size_t memory_size;
    int most_shared_bytes; /* that one block can have */
    bool starts_early;     /* see wait_for_previous_kernel */
    bool has_tensor_cores; /* for bfloat16: the card and its code are of compute capability 8 or more */
    struct {
        CUcontext context; /* the card's primary one */
        decltype(&cuCtxGetCurrent) get_current;
        decltype(&cuCtxPushCurrent) push;
        decltype(&cuCtxPopCurrent) pop;
        decltype(&cuModuleLoadData) load_module;
        decltype(&cuModuleUnload) unload_module;
        decltype(&cuModuleGetFunction) find_function;
        decltype(&cuFuncSetAttribute) set_attribute;
        decltype(&cuLaunchKernelEx) launch;
    } driver;
    cudaStream_t stream; /* where commands go; a capturing one while a graph is built */
    bool owns_stream;
    unsigned long long thread_stream; /* the id of the stream that cudaStreamPerThread last stood for */
    fault_line faults;
    struct cublas *blas; /* loaded on first need, if it can be */
    bool tried_blas;
    struct cusolver *solver; /* the same */
    bool tried_solver;
    struct nvrtc *compiler;     /* the same */
    int compiling_threads;      /* or 0, for the default */
    struct kernel_space *space; /* scratch memory for generating, which is too large for a stack */
};

extern "C" {
kernel tpn_cuda_map, tpn_cuda_reduce, tpn_cuda_matmul, tpn_cuda_gather, tpn_cuda_scatter, tpn_cuda_update;
kernel tpn_cuda_pool, tpn_cuda_pool_gradient, tpn_cuda_radius, tpn_cuda_top_k, tpn_cuda_standardize;
kernel tpn_cuda_fused, tpn_cuda_convolution, tpn_cuda_attention, tpn_cuda_attention_gradient;
kernel tpn_cuda_sort, tpn_cuda_linalg;

/* Queues a kernel on the device's stream. A failure becomes the device's fault. */
void tpn_cuda_launch(device *d, const void *function, int64_t blocks, int threads, size_t shared_bytes,
                     const void *job);

/* Between these two, the device's card is the thread's current one. `leave` takes what `enter` returned. */
bool tpn_cuda_enter(device *d);
void tpn_cuda_leave(device *d, bool switched);

bool tpn_cuda_open(device *d, const tpn_config *config);
void tpn_cuda_close(device *d);
void tpn_cuda_clear_fault(device *d);

int64_t tpn_cuda_radius_workspace(const command *c);
int64_t tpn_cuda_attention_workspace(const device *d, const command *c); /* for its gradient too */
int64_t tpn_cuda_sort_workspace(const command *c);

/* Only cuSOLVER needs one, so this loads it if the command is one for it. */
int64_t tpn_cuda_linalg_workspace(device *d, const command *c);
void tpn_close_cusolver(device *d);

/* The two halves of an update, which a graph runs apart. */
kernel tpn_cuda_count_step, tpn_cuda_apply_update;

/* Generated kernels. A program holds those of a step's fused commands. It is NULL if there are none. */
const char *tpn_cuda_cannot_generate(device *d);
bool tpn_cuda_can_generate(device *d, command_list parts);
int64_t tpn_cuda_fused_workspace(const device *d, const command *c);
struct cuda_program *tpn_cuda_build_program(device *d, command_list commands);
void tpn_cuda_free_program(device *d, cuda_program *p);
void tpn_close_nvrtc(device *d);

void *tpn_cuda_build_graph(device *d, command_list commands);
void tpn_cuda_run_graph(device *d, void *graph);
void tpn_cuda_free_graph(device *d, void *graph);

/* What cuBLAS makes of a matmul command: the product of its factors, which is contiguous. */
struct bare_product {
    tpn_dtype dtype;
    bool is_in_out;   /* or else in the workspace */
    bool is_finished; /* it is the command's output already */
};

/* Whether the command is one for cuBLAS, which this loads if so. `bare` may be NULL. */
bool tpn_cublas_takes(device *d, const command *c, bare_product *bare);

/* Queues the product of a command that cuBLAS takes. False if cuBLAS has no kernel for it after all. */
bool tpn_cublas_multiply(device *d, const command *c, void *to);

/* The same, but by the library's own kernels where cuBLAS has none. */
void tpn_cuda_bare_product(device *d, const command *c, bare_product bare, void *to);

int64_t tpn_cublas_workspace(const device *d, const command *c);
bool tpn_cublas_wants_bf16(const device *d, const command *c);
void tpn_close_cublas(device *d);
}

static inline cuda_device *gpu_of(device *d) { return reinterpret_cast<cuda_device *>(d); }

/* Whether a CUDA call went well. The first that does not becomes the fault. */
static inline bool check(device *d, cudaError_t error) {
    if (error == cudaSuccess) return true;
    cudaGetLastError();
    if (d->fault.status == TPN_OK) d->fault = {TPN_ERROR_DEVICE, cudaGetErrorString(error), 0, 0};
    return false;
}

static inline bool check_allocation(device *d, const void *memory) {
    if (!memory && d->fault.status == TPN_OK)
        d->fault = {TPN_ERROR_MEMORY, "the host has no memory to compile the step in", 0, 0};
    return memory;
}

/* The runtime gives the driver's errors the driver's numbers. */
static inline cudaError_t runtime_error(CUresult result) { return static_cast<cudaError_t>(result); }

/* `shared_bytes` is for the kernel's dynamic shared memory, and at most the device's most_shared_bytes. */
template <typename Job>
static void launch(device *d, void (*function)(Job), int64_t blocks, int threads, const Job &job,
                   size_t shared_bytes = 0) {
    tpn_cuda_launch(d, reinterpret_cast<const void *>(function), blocks, threads, shared_bytes, &job);
}

/* Shared memory that leaves room for at most `blocks` on a processor. Blocks that start early go wherever
 * there is room, and so would double up on some processors while others stay idle. Gain: 1.2x on the compiled
 * gpt and wide steps, with one block. */
static inline size_t bytes_for_at_most(device *d, int blocks, size_t needed) {
    return (size_t)greatest_i64((int64_t)needed, gpu_of(d)->most_shared_bytes / (blocks + 1) + 1024);
}

/* A job's guard is the fault flag, or NULL if it runs regardless. */
static inline const int *guard_of(device *d, const command *c) {
    return c->guarded ? gpu_of(d)->faults.raised : nullptr;
}

/* A group is 2^bits threads of one warp: the fewest that give each of `count` things a thread, or all 32. */
static inline int group_bits(int64_t count) {
    int bits = 0;
    while (1 << bits < least_i64(count, WARP))
        bits++;
    return bits;
}

#endif
