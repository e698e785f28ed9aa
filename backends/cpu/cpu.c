/* The CPU as a device: its instruction set and its threads. A command is done when it returns, and the
 * context issues none after a fault, so there is nothing to wait for or to guard. */
#include "backends/cpu/cpu.h"

#if HAS_PARALLEL_FOR
#include "backends/cpu/float_mode.h"
#endif

/* In elements of a cheap elementwise op. Once the work pays for waking threads, each is worth a small
 * task. */
enum { WORK_FOR_THREADS = 1 << 16, WORK_PER_THREAD = 1 << 12 };

int64_t tpn_threads_for(const device *d, int64_t work) {
    return work < WORK_FOR_THREADS ? 1 : least_i64(work / WORK_PER_THREAD, d->threads);
}

#if HAS_PARALLEL_FOR

/* A loop's tasks are cut into equal shares, one for each thread. */
typedef struct {
    task_range *run;
    const void *job;
    int64_t tasks;
    int shares;
    float_mode mode; /* the caller's */
} shared_loop;

static void run_share(void *data, int index) {
    const shared_loop *loop = data;
    int64_t each = loop->tasks / loop->shares, extra = loop->tasks % loop->shares;
    int64_t begin = index * each + least_i64(index, extra);
    float_mode own;
    get_float_mode(&own);
    set_float_mode(&loop->mode);
    loop->run(loop->job, begin, begin + each + (index < extra));
    set_float_mode(&own);
}

/* Returns false, having run nothing, if there are no threads to share with. */
static bool share_out(cpu_device *cpu, shared_loop *loop) {
    get_float_mode(&loop->mode);
    if (cpu->jobs.parallel_for) {
        cpu->jobs.parallel_for(cpu->jobs.user, loop->shares, run_share, loop);
        return true;
    }
#ifdef TPN_WITH_THREADS
    if (!cpu->pool) cpu->pool = tpn_pool_new(cpu->allocator, cpu->base.threads);
    if (cpu->pool) {
        loop->shares = tpn_pool_prepare(cpu->pool, loop->shares);
        tpn_pool_run(cpu->pool, loop->shares, run_share, loop);
        return true;
    }
#endif
    return false;
}

#endif

void tpn_parallel_for(device *d, int64_t tasks, int64_t work, task_range *run, const void *job) {
#if HAS_PARALLEL_FOR
    int threads = (int)least_i64(tpn_threads_for(d, work), tasks);
    if (threads > 1 &&
        share_out((cpu_device *)d, &(shared_loop){.run = run, .job = job, .tasks = tasks, .shares = threads}))
        return;
#else
    (void)d, (void)work;
#endif
    run(job, 0, tasks);
}

static size_t scratch_size(const device *d) { return (size_t)d->threads * SCRATCH_BYTES + CACHE_LINE; }

char *tpn_cpu_scratch(device *d) {
    cpu_device *cpu = (cpu_device *)d;
    if (!cpu->scratch && cpu->allocator.allocate)
        cpu->scratch = cpu->allocator.allocate(cpu->allocator.user, scratch_size(d));
    return cpu->scratch ? cpu->scratch + (0 - (uintptr_t)cpu->scratch) % CACHE_LINE : NULL;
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
    cpu_device *cpu = (cpu_device *)d;
    cpu->isa = best_instruction_set();
    d->partial_sums = PORTABLE_PARTIAL_SUMS;
    if (HAS_PARALLEL_FOR) {
        cpu->jobs = config->jobs;
        cpu->allocator = config->allocator;
        cpu->blas.tried = config->memory != NULL; /* loading it would allocate */
    }
#ifdef TPN_WITH_THREADS
    if (d->threads == 0) d->threads = tpn_default_threads();
#else
    if (!HAS_PARALLEL_FOR || !config->jobs.parallel_for || d->threads == 0) d->threads = 1;
#endif
    return true;
}

static void cpu_close(device *d) {
    cpu_device *cpu = (cpu_device *)d;
#ifdef TPN_WITH_THREADS
    tpn_pool_free(cpu->pool);
#endif
    tpn_close_blas(cpu);
    if (cpu->scratch) cpu->allocator.release(cpu->allocator.user, cpu->scratch, scratch_size(d));
}

static void cpu_sync(device *d) { (void)d; }
static void cpu_clear_fault(device *d) { d->fault.status = TPN_OK; }

void tpn_cpu_link(device *d, const cpu_kernel *k) { ((cpu_device *)d)->linked[k->kind] = k; }

static void run_linked(device *d, const command *c) { ((cpu_device *)d)->linked[c->kind]->run(d, c); }

static int64_t cpu_workspace_bytes(const device *d, const command *c) {
    if (c->kind == COMMAND_MATMUL) return tpn_cpu_matmul_workspace(d, c);
    const cpu_kernel *k = ((const cpu_device *)d)->linked[c->kind];
    return k && k->workspace_bytes ? k->workspace_bytes(d, c) : 0;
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
        .check_supported = IS_COMPACT ? tpn_cpu_check_supported : NULL,
        .kernels =
            {
                [COMMAND_MAP] = tpn_cpu_map,
                [COMMAND_REDUCE] = tpn_cpu_reduce,
                [COMMAND_MATMUL] = tpn_cpu_matmul,
                [COMMAND_GATHER] = run_linked,
                [COMMAND_SCATTER] = run_linked,
                [COMMAND_UPDATE] = tpn_cpu_update,
                [COMMAND_CONVOLUTION] = run_linked,
                [COMMAND_POOL] = run_linked,
                [COMMAND_POOL_GRADIENT] = run_linked,
                [COMMAND_ATTENTION] = run_linked,
                [COMMAND_ATTENTION_GRADIENT] = run_linked,
                [COMMAND_RADIUS] = run_linked,
                [COMMAND_TOP_K] = run_linked,
                [COMMAND_SORT] = run_linked,
                [COMMAND_LINALG] = run_linked,
#ifndef TPN_COMPACT
                [COMMAND_STANDARDIZE] = tpn_cpu_standardize,
                [COMMAND_STANDARDIZE_GRADIENT] = tpn_cpu_standardize,
                [COMMAND_FUSED] = tpn_cpu_fused,
#endif
            },
        .limits_of_cut = IS_COMPACT ? NULL : tpn_cpu_cut_limits,
    };
    return &cpu;
}
