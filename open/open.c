/* tpn_open joins the parts that this build has. It is the one place that names the backends and the traps, so
 * that the core depends on neither. */
#include "inspect/trap.h"
#include "src/ieee.h"

static const backend *backend_for(tpn_device kind) {
#ifdef TPN_WITH_CUDA
    if (kind == TPN_CUDA) return tpn_cuda_backend();
#endif
    return kind == TPN_CPU ? tpn_cpu_backend() : NULL;
}

/* Traps need many ops and the printing of floats, which a microcontroller's flash has no space for. */
static const trap_hooks *available_traps(void) {
#ifdef TPN_COMPACT
    return NULL;
#else
    return tpn_trap_hooks();
#endif
}

static bool wants_traps(const tpn_config *config) {
    return config->trap_nan || config->trap_inf || config->trap_singular;
}

/* A failed context if the config is refused, and otherwise NULL. */
static tpn_context *refusal(const tpn_config *config) {
    if (config->device != TPN_CPU && config->device != TPN_CUDA)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: the device is neither TPN_CPU nor TPN_CUDA");
    if (config->threads < 0 || config->threads > 1024)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: threads must be from 1 to 1024, or 0 for the default");
    bool on_cpu = config->device == TPN_CPU, has_jobs = config->jobs.parallel_for;
    if (on_cpu ? config->device_index != 0 || config->cuda_stream : config->device_index < 0)
        RETURN_FAILED(TPN_ERROR_ARGUMENT,
                      "open: device_index, from 0, and cuda_stream are for TPN_CUDA only");
    if (has_jobs && (!on_cpu || config->threads == 0))
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: a job system needs the CPU, and threads of at least 1");
    if (config->memory ? !on_cpu || (config->threads > 1 && !has_jobs) : config->memory_size != 0)
        RETURN_FAILED(TPN_ERROR_ARGUMENT,
                      "open: fixed memory needs a buffer, the CPU and one thread or a job system");
    if (!config->allocator.allocate != !config->allocator.release)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: an allocator needs both allocate and release");
    if (config->memory && config->allocator.allocate)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: give either fixed memory or an allocator, not both");
    if (wants_traps(config) && !available_traps())
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: a compact build has no traps");
    if (!backend_for(config->device))
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: this build has no CUDA backend; meson setup -Dcuda=enabled says why");
    return NULL;
}

int tpn_device_count(tpn_device kind) {
#ifdef TPN_WITH_CUDA
    if (kind == TPN_CUDA) return tpn_cuda_card_count();
#endif
    return kind == TPN_CPU;
}

tpn_context *tpn_open(const tpn_config *config) {
    const tpn_config defaults = {0};
    if (!config) config = &defaults;
    tpn_context *ctx = refusal(config);
    if (!ctx) ctx = tpn_new_context(backend_for(config->device), config);
    if (!ctx->status && wants_traps(config)) ctx->traps = available_traps();
    return ctx;
}
