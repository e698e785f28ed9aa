/* The inside of a context: its memory, its tensors and its error. */
#ifndef TAPELINE_INTERNAL_CONTEXT_H
#define TAPELINE_INTERNAL_CONTEXT_H

#include "src/arena.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_LIKE(format_at) __attribute__((format(gnu_printf, format_at, (format_at) + 1), cold))
#elif defined(__GNUC__)
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1), cold))
#else
#define PRINTF_LIKE(format_at)
#endif

typedef struct tensor tensor;

/* A region holds tensors, in the order that they were made, and the memory behind them. A tensor's slot is
 * its place in that order. The headers lie in pages, so that they never move. */
typedef struct {
    tensor **pages;
    uint32_t count, capacity;
    arena host, device; /* `device` is idle where the backend shares the host's memory */
    arena *data;        /* the one that holds elements */
} region;

typedef struct {
    tensor **pages;
    uint32_t count, capacity;
    arena_mark host, device;
} region_mark;

/* ---- Hooks. The folders above this one install them, so the core need not know those folders. ---- */

typedef struct tensor_list {
    const tensor *tensor;
    const struct tensor_list *next;
} tensor_list;

/* While a step is being captured, its commands come here and do not go to the device. */
typedef struct capture_hook {
    void (*add)(tpn_context *ctx, const command *c);
    void (*reserve)(tpn_context *ctx, view *v, uint64_t bytes); /* gives v a buffer, to be placed later */
    uint64_t began_at;                                          /* ctx->writes at the time */
    const tensor_list *awaited; /* what the step reads, and earlier steps have yet to compute */
    tpn_status spoiled;         /* an error that the step cleared, but that left out some of its work */
} capture_hook;

/* Runs when the tensor in that slot of the scoped region is freed. */
typedef struct finalizer {
    struct finalizer *older;
    uint32_t slot;
    void (*run)(tpn_context *ctx, struct finalizer *self);
} finalizer;

/* Checks results for NaN and infinity. autograd/hooks.h defines it. */
typedef struct trap_hooks trap_hooks;

/* ---- The context ---- */

enum { MESSAGE_SIZE = 512 };

struct tpn_context {
    tpn_status status;
    const char *call; /* the public function at work, for messages */

    const backend *backend; /* NULL in a context that could not open, which is constant */
    device *device;
    tpn_device kind;

    region scoped;       /* freed as scopes end. Its tensors, with the ops that made them, are the tape */
    region persistent;   /* parameters, optimizers and bookkeeping: freed on close */
    struct frame *scope; /* the innermost */
    size_t peak;         /* of the bytes in use, as of the last rewind */
    tpn_allocator allocator;

    uint32_t generation; /* the last one given to a tensor or scope; never 0 */
    uint64_t writes;     /* how many times any tensor has been overwritten */
    bool recording;      /* whether ops are put on the tape */

    uint32_t pass; /* numbers the backward passes */
    bool in_backward;
    tensor *recycled; /* during one, temporaries whose memory is free again */

    capture_hook *capture;                                   /* or NULL */
    finalizer *finalizers;                                   /* newest first */
    const trap_hooks *traps;                                 /* NULL while nothing is trapped */
    bool trap_nan, trap_inf, trap_singular, mixed_precision; /* as the context was opened */

    tensor *random_state; /* one int64 on the device */
    union {
        char *message;       /* MESSAGE_SIZE bytes */
        const char *refusal; /* the same pointer, in a context that could not open */
    };
};

/* A context for a backend and a config that has been checked, without traps. Never NULL. */
tpn_context *tpn_new_context(const backend *b, const tpn_config *config);

/* ---- Errors ---- */

/* A context that could not open is a constant. Every call checks the status before it writes. */
#define RETURN_FAILED(code, text)                                                \
    do {                                                                         \
        static const tpn_context failed = {.status = (code), .refusal = (text)}; \
        return without_const(&failed);                                           \
    } while (0)

void tpn_set_error(tpn_context *ctx, tpn_status status, const char *format, ...) PRINTF_LIKE(3);
static inline void *no_result(void) { return NULL; }

/* Keeps a failure as "call: cause", unless one is pending. Its value is NULL, or false, for `return
 * tpn_fail(..)`. */
#define tpn_fail(ctx, status, ...) (tpn_set_error(ctx, status, __VA_ARGS__), no_result())

/* Names `call` in a pending message, in place of the call that it made. */
void tpn_blame(tpn_context *ctx, const char *call);

/* Says in a pending message what the call was at, as in "call: this: cause". */
void tpn_explain(tpn_context *ctx, const char *format, ...) PRINTF_LIKE(2);

/* Turns the device's fault into the context's error. */
void tpn_report_fault(tpn_context *ctx);

/* A context in error for good, which stands for NULL. */
tpn_context *tpn_no_context(void);

static inline tpn_context *or_no_context(tpn_context *ctx) { return ctx ? ctx : tpn_no_context(); }

/* Starts a public call. False if it must do nothing. */
static inline bool begin_call(tpn_context *ctx, const char *call) {
    if (!ctx || ctx->status) return false;
    ctx->call = call;
    return true;
}

/* ---- Memory ---- */

void *tpn_out_of_memory(tpn_context *ctx, uint64_t bytes);

/* Uninitialised memory from one of the context's arenas, or NULL and an error. */
static inline void *allocate(tpn_context *ctx, arena *a, uint64_t bytes) {
    void *memory = bytes < SIZE_MAX / 2 ? arena_bump(a, bytes ? (size_t)bytes : 1) : NULL;
    return memory ? memory : tpn_out_of_memory(ctx, bytes);
}

/* Memory for elements, on the device. If it fills a cache line, it starts on one. */
static inline void *allocate_data(tpn_context *ctx, region *r, uint64_t bytes) {
    size_t slack = bytes < CACHE_LINE ? 0 : CACHE_LINE - ARENA_ALIGNMENT;
    char *memory = allocate(ctx, r->data, bytes + slack);
    return memory && slack ? memory + (0 - (uintptr_t)memory) % CACHE_LINE : memory;
}

/* Gives a contiguous view memory of its own, or fails. A step that is being captured takes none yet. */
static inline bool give_memory(tpn_context *ctx, region *r, view *v, uint64_t bytes) {
    if (ctx->capture)
        ctx->capture->reserve(ctx, v, bytes);
    else
        v->data = allocate_data(ctx, r, bytes);
    return v->data;
}

const char *tpn_copy_text(tpn_context *ctx, region *r, const char *text);

static inline region_mark region_position(const region *r) {
    return (region_mark){r->pages, r->count, r->capacity, arena_position(&r->host),
                         arena_position(&r->device)};
}

/* Frees every tensor and byte that the region has given out since the mark. */
void tpn_rewind(tpn_context *ctx, region *r, region_mark mark);

/* Reports that a step cannot `what`, if one is being captured. Users know capturing as tpn_record. */
static inline bool check_not_capturing(tpn_context *ctx, const char *what) {
    return !ctx->capture ||
           tpn_fail(ctx, TPN_ERROR_RECORDING,
                    "a step that is being recorded cannot %s; do that between replays", what);
}

/* A handle has its tensor's generation, which tells it from a later tensor in the same slot. */
static inline uint32_t next_generation(tpn_context *ctx) {
    if (++ctx->generation == 0) ctx->generation = 1;
    return ctx->generation;
}

#endif
