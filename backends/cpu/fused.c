/* COMMAND_FUSED, as an interpreter whose instructions are the other kernels, on one block at a time. A
 * compact build lacks it. */
#include "backends/fused.h"
#include "backends/cpu/cpu.h"

/* Each block packs the filters again, which this many outputs repay. */
enum { LEAST_OUTPUTS = 1024 };

/* Fewer filters than the widest vector holds may be added in an order that depends on the block. */
enum { LEAST_FILTERS = 16 };

static cut_limits limits_of_convolution(const device *d, const command *c) {
    const int64_t *dim = c->out->layout->dim;
    if (c->guarded || dim[3] < LEAST_FILTERS) return (cut_limits){0};
    int64_t work = c->out->layout->count * divide_up(least_i64(c->convolution.chunk_terms, 1 << 16), 16);
    return (cut_limits){divide_up(LEAST_OUTPUTS, dim[4] * dim[5]), tpn_threads_for(d, work)};
}

cut_limits tpn_cpu_cut_limits(const device *d, const command *c) {
    switch (c->kind) {
    case COMMAND_MATMUL: return tpn_cpu_matmul_cut_limits(d, c);
    case COMMAND_CONVOLUTION: return limits_of_convolution(d, c);
    case COMMAND_REDUCE: return (cut_limits){1, tpn_threads_for(d, c->reduce.space->count)};
    default:
        return (cut_limits){1,
                            tpn_threads_for(d, greatest_i64(c->out->layout->count, c->in[0]->layout->count))};
    }
}

typedef struct {
    const device *device;
    const command *command;
} fused_job;

/* The range counts threads, as each has its own share of the workspace. */
static void run_blocks(const void *argument, int64_t begin, int64_t end) {
    const fused_job *job = argument;
    const command *c = job->command;
    cpu_device alone = one_thread_of(job->device);
    kernel *const *kernels = tpn_cpu_backend()->kernels;
    int64_t each = c->fused.blocks / c->fused.threads;
    int64_t share = c->workspace ? begin * (c->workspace->layout->count / c->fused.threads) : 0;
    for (int64_t block = begin * each; block < end * each; block++) {
        for (const fused_part *part = c->fused.parts; part < c->fused.parts + c->fused.count; part++) {
            command_copy cut;
            tpn_cut_part(&cut, part, c->fused.slices, first_slice_of(c, block), first_slice_of(c, block + 1),
                         share);
            kernels[cut.command.kind](&alone.base, &cut.command);
        }
    }
}

void tpn_cpu_fused(device *d, const command *c) {
    if (c->fused.blocks > 1) {
        tpn_parallel_for(d, c->fused.threads, INT64_MAX, run_blocks, &(fused_job){d, c});
        return;
    }
    kernel *const *kernels = tpn_cpu_backend()->kernels;
    for (const fused_part *part = c->fused.parts; part < c->fused.parts + c->fused.count; part++)
        kernels[part->command->kind](d, part->command);
}
