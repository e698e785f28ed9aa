/* Making and closing a context, and accounting for its memory. */
#include "src/shape.h"

tpn_context *tpn_no_context(void) {
    RETURN_FAILED(TPN_ERROR_HANDLE,
                  "a call was given NULL, TPN_NONE or no tensors at all, and so has no context");
}

static tpn_context *no_memory(void) {
    RETURN_FAILED(TPN_ERROR_MEMORY,
                  "open: out of memory; tpn_peak_memory gives a memory_size that is enough");
}

/* Each failed context is a constant of some size, so only a build with a GPU holds these. */
static tpn_context *not_opened(open_failure failure) {
#ifdef TPN_WITH_CUDA
    switch (failure) {
    case OPEN_NO_DRIVER:
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: no CUDA driver is installed: libcuda.so.1 is missing or a stub");
    case OPEN_OLD_DRIVER:
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: the CUDA driver is too old for the toolkit that made this build; "
                      "update the driver, or build with an older toolkit");
    case OPEN_MISMATCHED_DRIVER:
        RETURN_FAILED(TPN_ERROR_DEVICE, "open: the CUDA driver's library does not match its kernel module; "
                                        "after an update of the driver, restart the machine");
    case OPEN_NO_CARD:
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: the CUDA driver finds no card; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    case OPEN_NO_SUCH_CARD:
        RETURN_FAILED(TPN_ERROR_DEVICE, "open: there is no CUDA card with this device_index; it must be less "
                                        "than tpn_device_count(TPN_CUDA)");
    case OPEN_CARD_BUSY:
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: the CUDA card is unavailable; another process may have it in exclusive mode");
    case OPEN_CARD_FULL: RETURN_FAILED(TPN_ERROR_DEVICE, "open: the CUDA card is out of memory");
    case OPEN_NO_KERNELS:
        RETURN_FAILED(TPN_ERROR_DEVICE,
                      "open: this build's CUDA kernels are for another architecture; build with "
                      "the card's, which must be sm_70 or later, in the gpu_arch option");
    case OPEN_FOREIGN_STREAM:
        RETURN_FAILED(TPN_ERROR_ARGUMENT,
                      "open: cuda_stream belongs to another card or CUDA context; give its "
                      "card as device_index");
    case OPEN_FAILED: break;
    }
    RETURN_FAILED(TPN_ERROR_DEVICE, "open: CUDA failed as it started; check the card with nvidia-smi");
#else
    (void)failure;
    return no_memory(); /* which is all that the CPU can lack */
#endif
}

/* The context, its message, then its device's state. A multiple of the alignment, as is each part. */
static size_t aligned(size_t bytes) {
    return (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
}
static size_t context_size(const backend *b) {
    return aligned(sizeof(tpn_context)) + MESSAGE_SIZE + aligned(b->device_size);
}

/* Fixed memory holds the context, then the scoped arena growing up and the persistent one growing down. */
static tpn_context *place_in(char *memory, size_t size, size_t own_size) {
    size_t padding = (0 - (uintptr_t)memory) % ARENA_ALIGNMENT;
    if (size < padding + own_size) return NULL;
    tpn_context *ctx = memset(memory + padding, 0, own_size);
    size_t available = (size - padding - own_size) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    ctx->scoped.host = (arena){.cursor = memory + padding + own_size, .available = available, .fixed = true};
    ctx->persistent.host.neighbour = &ctx->scoped.host;
    return ctx;
}

static tpn_context *allocate_context(tpn_allocator allocator, size_t own_size) {
    if (!allocator.allocate) allocator = tpn_heap();
    tpn_context *ctx = allocator.allocate(allocator.user, own_size);
    if (!ctx) return NULL;
    memset(ctx, 0, own_size);
    ctx->allocator = allocator;
    return ctx;
}

static void release_context(tpn_context *ctx) {
    if (!ctx->scoped.host.fixed) ctx->allocator.release(ctx->allocator.user, ctx, context_size(ctx->backend));
}

static void prepare_region(tpn_context *ctx, region *r) {
    r->host.allocator = &ctx->allocator;
    r->device = (arena){.allocator = &ctx->allocator, .backend = ctx->backend, .device = ctx->device};
    r->data = ctx->backend->shares_host_memory ? &r->host : &r->device;
}

tpn_context *tpn_new_context(const backend *b, const tpn_config *config) {
    tpn_context *ctx = config->memory ? place_in(config->memory, config->memory_size, context_size(b))
                                      : allocate_context(config->allocator, context_size(b));
    if (!ctx) return no_memory();
    ctx->backend = b;
    ctx->message = (char *)ctx + aligned(sizeof *ctx);
    ctx->device = (device *)(ctx->message + MESSAGE_SIZE);
    ctx->device->threads = config->memory && config->threads == 0 ? 1 : config->threads;
    ctx->device->reproducible = config->reproducible;
    tpn_config resolved = *config;
    resolved.allocator = ctx->allocator; /* the heap by default, and none in fixed memory */
    if (!b->open(ctx->device, &resolved)) {
        open_failure failure = ctx->device->failure;
        release_context(ctx);
        return not_opened(failure);
    }
    ctx->kind = config->device;
    ctx->call = "open";
    ctx->recording = true;
    ctx->trap_nan = config->trap_nan;
    ctx->trap_inf = config->trap_inf;
    ctx->trap_singular = config->trap_singular;
    ctx->mixed_precision = config->mixed_precision;
    prepare_region(ctx, &ctx->scoped);
    prepare_region(ctx, &ctx->persistent);

    ctx->random_state = tpn_new_in(ctx, &ctx->persistent, TPN_I64, tpn_scalar_layout());
    tpn_seed(ctx, config->seed);
    if (!ctx->status) return ctx;
    bool lacks_memory = ctx->status == TPN_ERROR_MEMORY;
    tpn_close(ctx);
    return lacks_memory ? no_memory() : not_opened(OPEN_FAILED);
}

static void run_finalizers(tpn_context *ctx, uint32_t first_slot) {
    for (; ctx->finalizers && ctx->finalizers->slot >= first_slot; ctx->finalizers = ctx->finalizers->older)
        ctx->finalizers->run(ctx, ctx->finalizers);
}

void tpn_close(tpn_context *ctx) {
    if (!ctx || !ctx->backend) return;
    run_finalizers(ctx, 0);
    tpn_arena_free(&ctx->scoped.device);
    tpn_arena_free(&ctx->persistent.device);
    ctx->backend->close(ctx->device);
    tpn_arena_free(&ctx->scoped.host);
    tpn_arena_free(&ctx->persistent.host);
    release_context(ctx);
}

tpn_device tpn_device_of(const tpn_context *ctx) { return ctx ? ctx->kind : TPN_CPU; }

static size_t peak_in_use(const tpn_context *ctx) {
    size_t now = ctx->scoped.host.used + ctx->scoped.device.used + ctx->persistent.host.used +
                 ctx->persistent.device.used;
    return now > ctx->peak ? now : ctx->peak;
}

size_t tpn_peak_memory(const tpn_context *ctx) {
    return ctx && ctx->backend ? ARENA_ALIGNMENT + context_size(ctx->backend) + peak_in_use(ctx) : 0;
}

void tpn_rewind(tpn_context *ctx, region *r, region_mark mark) {
    ctx->peak = peak_in_use(ctx);
    r->count = mark.count;
    if (ctx->capture) return; /* the plan so far lies in that memory */
    if (r == &ctx->scoped) run_finalizers(ctx, mark.count);
    r->pages = mark.pages;
    r->capacity = mark.capacity;
    tpn_arena_rewind(&r->host, mark.host);
    tpn_arena_rewind(&r->device, mark.device);
}

const char *tpn_copy_text(tpn_context *ctx, region *r, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = allocate(ctx, &r->host, size);
    return copy ? memcpy(copy, text, size) : NULL;
}
