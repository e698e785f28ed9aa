/* The CPU as a device: its instruction set and its threads. A command is done when it returns, and the
 * context issues none after a fault, so there is nothing to wait for or to guard. */
#include "backends/cpu/cpu.h"

#ifdef _OPENMP
#include <omp.h>
#endif

/* In elements of a cheap elementwise op. The team wakes as a whole, so once it does, a small share pays. */
enum { WORK_FOR_TEAM = 1 << 16, WORK_PER_THREAD = 1 << 12 };

/* Within one core's second cache. A 32-bit machine is short of memory before cache. */
enum { CACHE_BYTES = SIZE_MAX > UINT32_MAX ? 512 << 10 : 16 << 10 };

int64_t tpn_threads_for(const device *d, int64_t work) {
    return work < WORK_FOR_TEAM ? 1 : least_i64(work / WORK_PER_THREAD, d->threads);
}

void tpn_parallel_for(const device *d, int64_t tasks, int64_t work, task_range *run, const void *job) {
    int64_t threads = least_i64(tpn_threads_for(d, work), tasks);
    if (threads <= 1) {
        run(job, 0, tasks);
        return;
    }
    /* The team keeps one size, as OpenMP would otherwise retire threads and start new ones. */
    int64_t each = tasks / threads, extra = tasks % threads;
#ifdef _OPENMP
#pragma omp parallel for num_threads(d->threads) schedule(static, 1)
#endif
    for (int64_t i = 0; i < threads; i++) {
        int64_t begin = i * each + (i < extra ? i : extra);
        run(job, begin, begin + each + (i < extra));
    }
}

static instruction_set best_instruction_set(void) {
#ifdef HAS_X86_VARIANTS
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return ISA_PLAIN;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return wide ? ISA_AVX512 : ISA_AVX2;
#else
    return ISA_PLAIN;
#endif
}

static bool cpu_open(device *d) {
    ((cpu_device *)d)->isa = best_instruction_set();
    d->cache = CACHE_BYTES;
#ifdef _OPENMP
    if (d->threads == 0) d->threads = omp_get_max_threads();
#else
    d->threads = 1;
#endif
    return true;
}

static void cpu_close(device *d) { tpn_close_blas((cpu_device *)d); }
static void cpu_sync(device *d) { (void)d; }
static void cpu_clear_fault(device *d) { d->fault.status = TPN_OK; }

const backend *tpn_cpu_backend(void) {
    static const backend cpu = {
        .device_size = sizeof(cpu_device),
        .shares_host_memory = true,
        .open = cpu_open,
        .close = cpu_close,
        .sync = cpu_sync,
        .clear_fault = cpu_clear_fault,
        .map = tpn_cpu_map,
        .reduce = tpn_cpu_reduce,
        .matmul = tpn_cpu_matmul,
        .update = tpn_cpu_update,
#ifndef TPN_COMPACT /* see backends/compact.h */
        .gather = tpn_cpu_gather,
        .scatter = tpn_cpu_scatter,
        .unfold = tpn_cpu_unfold,
        .fold = tpn_cpu_fold,
        .unpool = tpn_cpu_unpool,
        .radius = tpn_cpu_radius,
#endif
    };
    return &cpu;
}
