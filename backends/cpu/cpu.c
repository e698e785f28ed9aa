/* The CPU as a device: its instruction set and its threads. A command is done when it returns, and the
 * context issues none after a fault, so there is nothing to wait for or to guard. */
#include "backends/cpu/cpu.h"

#ifdef _OPENMP
#include <omp.h>
#endif

/* In elements of a cheap elementwise op. All threads wake together, so once they do, each is worth a small
 * task. */
enum { WORK_FOR_THREADS = 1 << 16, WORK_PER_THREAD = 1 << 12 };

/* Within one core's second cache. A 32-bit machine is short of memory before cache. */
enum { CACHE_BYTES = SIZE_MAX > UINT32_MAX ? 512 << 10 : 16 << 10 };

int64_t tpn_threads_for(const device *d, int64_t work) {
    return work < WORK_FOR_THREADS ? 1 : least_i64(work / WORK_PER_THREAD, d->threads);
}

void tpn_parallel_for(const device *d, int64_t tasks, int64_t work, task_range *run, const void *job) {
    int64_t threads = least_i64(tpn_threads_for(d, work), tasks);
    if (threads <= 1) {
        run(job, 0, tasks);
        return;
    }
    /* All threads always take part, as OpenMP would otherwise retire threads and start new ones. */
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

static bool cpu_open(device *d, const tpn_config *config) {
    (void)config;
    ((cpu_device *)d)->isa = best_instruction_set();
    d->temporary_bytes = CACHE_BYTES;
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

static int64_t cpu_workspace_bytes(const device *d, const command *c) {
    return c->kind == COMMAND_RADIUS ? tpn_cpu_radius_workspace(d, c) : 0;
}

const backend *tpn_cpu_backend(void) {
    static const backend cpu = {
        .device_size = sizeof(cpu_device),
        .shares_host_memory = true,
        .open = cpu_open,
        .close = cpu_close,
        .sync = cpu_sync,
        .clear_fault = cpu_clear_fault,
        .workspace_bytes = cpu_workspace_bytes,
        .kernels =
            {
                [COMMAND_MAP] = tpn_cpu_map,
                [COMMAND_REDUCE] = tpn_cpu_reduce,
                [COMMAND_MATMUL] = tpn_cpu_matmul,
                [COMMAND_GATHER] = tpn_cpu_gather,
                [COMMAND_SCATTER] = tpn_cpu_scatter,
                [COMMAND_IM2COL] = tpn_cpu_im2col,
                [COMMAND_COL2IM] = tpn_cpu_col2im,
                [COMMAND_UNPOOL] = tpn_cpu_unpool,
                [COMMAND_UPDATE] = tpn_cpu_update,
                [COMMAND_RADIUS] = tpn_cpu_radius,
            },
    };
    return &cpu;
}
