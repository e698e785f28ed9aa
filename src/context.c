/* Opening and closing a context, and accounting for its memory. */
#include "backends/compact.h"
#include "src/ieee.h"
#include "src/shape.h"

/* A context that could not open is a constant. Every call checks the status before it writes. */
#define RETURN_FAILED(code, text)                                                \
    do {                                                                         \
        static const tpn_context failed = {.status = (code), .refusal = (text)}; \
        return without_const(&failed);                                           \
    } while (0)

tpn_context *tpn_no_context(void) {
    RETURN_FAILED(TPN_ERROR_HANDLE,
                  "a call was given NULL, TPN_NONE or no tensors at all, and so has no context");
}

static const backend *backend_for(tpn_device kind) {
#ifdef TPN_WITH_CUDA
    if (kind == TPN_CUDA) return tpn_cuda_backend();
#endif
    return kind == TPN_CPU ? tpn_cpu_backend() : NULL;
}

static tpn_context *refusal(const tpn_config *config) {
    if (config->device != TPN_CPU && config->device != TPN_CUDA)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: the device is neither TPN_CPU nor TPN_CUDA");
    if (config->threads < 0 || config->threads > 1024)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: threads must be from 1 to 1024, or 0 for every core");
    if (config->memory ? config->device != TPN_CPU || config->threads > 1 : config->memory_size != 0)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: fixed memory needs a buffer, the CPU and one thread");
    if (!config->allocator.allocate != !config->allocator.release)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: an allocator needs both allocate and release");
    if (config->memory && config->allocator.allocate)
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: give either fixed memory or an allocator, not both");
    if (IS_COMPACT && (config->trap_nan || config->trap_inf))
        RETURN_FAILED(TPN_ERROR_ARGUMENT, "open: a compact build has no traps");
    if (!backend_for(config->device))
        RETURN_FAILED(TPN_ERROR_DEVICE, "open: this build has no CUDA backend; build with nvcc on the PATH");
    return NULL;
}

static tpn_context *no_memory(void) {
    RETURN_FAILED(TPN_ERROR_MEMORY,
                  "open: out of memory; tpn_peak_memory gives a memory_size that is enough");
}

/* The context, its message, then its device's state. A multiple of the alignment, as is each part. */
static size_t aligned(size_t bytes) {
    return (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
}
static size_t header_size(const backend *b) {
    return aligned(sizeof(tpn_context)) + MESSAGE_SIZE + aligned(b->device_size);
}

/* Fixed memory holds the header, then the scoped arena growing up and the lasting one growing down. */
static tpn_context *place_in(char *memory, size_t size, size_t header) {
    size_t padding = (0 - (uintptr_t)memory) % ARENA_ALIGNMENT;
    if (size < padding + header) return NULL;
    tpn_context *ctx = memset(memory + padding, 0, header);
    size_t room = (size - padding - header) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    ctx->scoped.host = (arena){.cursor = memory + padding + header, .room = room, .fixed = true};
    ctx->lasting.host.neighbour = &ctx->scoped.host;
    return ctx;
}

static tpn_context *allocate_context(tpn_allocator allocator, size_t header) {
    if (!allocator.allocate) allocator = tpn_heap();
    tpn_context *ctx = allocator.allocate(allocator.user, header);
    if (!ctx) return NULL;
    memset(ctx, 0, header);
    ctx->allocator = allocator;
    return ctx;
}

static void release_context(tpn_context *ctx) {
    if (!ctx->scoped.host.fixed) ctx->allocator.release(ctx->allocator.user, ctx, header_size(ctx->backend));
}

static void prepare_region(tpn_context *ctx, region *r) {
    r->host.allocator = &ctx->allocator;
    r->device = (arena){.allocator = &ctx->allocator, .backend = ctx->backend, .device = ctx->device};
    r->data = ctx->backend->shares_host_memory ? &r->host : &r->device;
}

tpn_context *tpn_open(const tpn_config *config) {
    const tpn_config defaults = {0};
    if (!config) config = &defaults;
    tpn_context *ctx = refusal(config);
    if (ctx) return ctx;

    const backend *b = backend_for(config->device);
    ctx = config->memory ? place_in(config->memory, config->memory_size, header_size(b))
                         : allocate_context(config->allocator, header_size(b));
    if (!ctx) return no_memory();
    ctx->backend = b;
    ctx->message = (char *)ctx + aligned(sizeof *ctx);
    ctx->device = (device *)(ctx->message + MESSAGE_SIZE);
    ctx->device->threads = config->memory ? 1 : config->threads;
    ctx->device->reproducible = config->reproducible;
    if (!b->open(ctx->device)) {
        release_context(ctx);
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: no usable CUDA GPU; check the card and its driver with nvidia-smi");
    }
    ctx->kind = config->device;
    ctx->call = "open";
    ctx->recording = true;
    ctx->trap_nan = config->trap_nan;
    ctx->trap_inf = config->trap_inf;
    prepare_region(ctx, &ctx->scoped);
    prepare_region(ctx, &ctx->lasting);

    ctx->random_state = tpn_new_in(ctx, &ctx->lasting, TPN_I64, tpn_scalar_layout());
    tpn_seed(ctx, config->seed);
    if (!ctx->status) return ctx;
    bool lacks_memory = ctx->status == TPN_ERROR_MEMORY;
    tpn_close(ctx);
    if (lacks_memory) return no_memory();
    RETURN_FAILED(TPN_ERROR_DEVICE,
                  "open: the GPU cannot run this build's kernels; check the gpu_arch option");
}

void tpn_close(tpn_context *ctx) {
    if (!ctx || !ctx->backend) return;
    tpn_discard_plans(ctx, 0);
    tpn_arena_free(&ctx->scoped.device);
    tpn_arena_free(&ctx->lasting.device);
    ctx->backend->close(ctx->device);
    tpn_arena_free(&ctx->scoped.host);
    tpn_arena_free(&ctx->lasting.host);
    release_context(ctx);
}

tpn_device tpn_device_of(const tpn_context *ctx) { return ctx ? ctx->kind : TPN_CPU; }

static size_t peak_in_use(const tpn_context *ctx) {
    size_t now =
        ctx->scoped.host.used + ctx->scoped.device.used + ctx->lasting.host.used + ctx->lasting.device.used;
    return now > ctx->peak ? now : ctx->peak;
}

size_t tpn_peak_memory(const tpn_context *ctx) {
    return ctx && ctx->backend ? ARENA_ALIGNMENT + header_size(ctx->backend) + peak_in_use(ctx) : 0;
}

void tpn_rewind(tpn_context *ctx, region *r, region_mark mark) {
    ctx->peak = peak_in_use(ctx);
    r->count = mark.count;
    if (ctx->draft) return; /* a replay will write there again */
    if (ctx->plans && r == &ctx->scoped) tpn_discard_plans(ctx, mark.count);
    r->pages = mark.pages;
    r->capacity = mark.capacity;
    tpn_arena_rewind(&r->host, mark.host);
    tpn_arena_rewind(&r->device, mark.device);
}

const char *tpn_copy_text(tpn_context *ctx, region *r, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = take(ctx, &r->host, size);
    return copy ? memcpy(copy, text, size) : NULL;
}
