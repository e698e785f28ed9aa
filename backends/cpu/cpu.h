/* What the parts of the CPU backend share. */
#ifndef TAPELINE_CPU_H
#define TAPELINE_CPU_H

#include "backends/backend.h"
#include "backends/cpu/pool.h"

/* A host's job system needs no threads of ours. Only a compact build without them leaves it out too. */
#if defined(TPN_WITH_THREADS) || !defined(TPN_COMPACT)
#define HAS_PARALLEL_FOR 1
#else
#define HAS_PARALLEL_FOR 0
#endif

/* On x86-64 the inner loops are compiled for each of these, by function attributes, and one is picked at run
 * time. Elsewhere there is only ISA_PLAIN, which is the compiler's baseline: NEON on AArch64. */
typedef enum { ISA_PLAIN, ISA_AVX2, ISA_AVX512 } instruction_set;

/* MinGW's gcc spills wide vectors to a stack that it has not aligned. That is safe only with the assembler's
 * -muse-unaligned-vector-move, of which TPN_UNALIGNED_MOVES tells. */
#if defined(__x86_64__) && defined(__GNUC__) && !defined(TPN_COMPACT) && \
    (!defined(_WIN32) || defined(__clang__) || defined(TPN_UNALIGNED_MOVES))
#define HAS_X86_VARIANTS 1
#define TARGET_AVX2 __attribute__((target("avx2,fma")))
#define TARGET_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma")))
#endif

/* PREFETCH adds to the address as an integer, since the sum may lie outside any array. */
enum { L2_CACHE = 2, L1_CACHE = 3 }; /* the builtin's names for the caches */
#if defined(__GNUC__) && !defined(TPN_COMPACT)
#define PREFETCH(base, bytes, cache) \
    __builtin_prefetch((const void *)((uintptr_t)(base) + (uintptr_t)(bytes)), 0, cache) /* NOLINT */
#else
#define PREFETCH(base, bytes, cache) ((void)(base), (void)(bytes))
#endif

typedef struct {
    device base;
    instruction_set isa;     /* the best that the processor has; tests lower it */
    tpn_job_system jobs;     /* the host's, if it gave one */
    thread_pool *pool;       /* or else this, which is made on first need */
    tpn_allocator allocator; /* for the pool and the scratch; zeros in fixed memory */
    char *scratch;           /* made on first need */
    struct {
        bool tried, has_wide_kernels;
        void *library;
    } blas; /* loaded on first need */
    const cpu_kernel *linked[COMMAND_KINDS];
} cpu_device;

/* The device on which a task of d runs kernels of its own. It uses no threads, scratch or BLAS. */
static inline cpu_device one_thread_of(const device *d) {
    const cpu_device *cpu = (const cpu_device *)d;
    cpu_device alone = {.base = *d, .isa = cpu->isa, .blas.tried = true};
    alone.base.threads = 1;
    memcpy(alone.linked, cpu->linked, sizeof alone.linked);
    return alone;
}

/* How many threads are worth waking. `work` counts elements of a cheap elementwise op. */
int64_t tpn_threads_for(const device *d, int64_t work);

/* Calls run on ranges that together make up [0, tasks), on as many threads as the tasks' work is worth.
 * Each call has the caller's floating-point mode. All of the library's threading goes through here. */
typedef void task_range(const void *job, int64_t begin, int64_t end);
void tpn_parallel_for(device *d, int64_t tasks, int64_t work, task_range *run, const void *job);

/* SCRATCH_BYTES for each of the device's threads, for a kernel that is faster with more than its stack can
 * hold. NULL if the device cannot have them. */
enum { SCRATCH_BYTES = 72 << 10 };
char *tpn_cpu_scratch(device *d);

kernel tpn_cpu_map, tpn_cpu_reduce, tpn_cpu_matmul, tpn_cpu_update;

kernel tpn_cpu_standardize, tpn_cpu_fused;

int64_t tpn_cpu_matmul_workspace(const device *d, const command *c);

cut_limits tpn_cpu_cut_limits(const device *d, const command *c);
cut_limits tpn_cpu_matmul_cut_limits(const device *d, const command *c);

void tpn_cpu_check_supported(device *d, const command *c);

/* OpenBLAS's function of that name, or NULL where it is absent or is not allowed on this device. */
void *tpn_blas_routine(cpu_device *cpu, const char *name);

/* Lets go of the BLAS library, if it was loaded. */
void tpn_close_blas(cpu_device *cpu);

#endif
