/* A context is one device, one arena, one tape, one random stream and one error. Contexts share nothing,
 * and each is used by one thread at a time. */
#ifndef TAPELINE_CONTEXT_H
#define TAPELINE_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TPN_VERSION "0.2.0"
#define TPN_VERSION_MAJOR 0
#define TPN_VERSION_MINOR 2

#if defined(_WIN32) && defined(TPN_BUILDING_DLL)
#define TPN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define TPN_API __attribute__((visibility("default")))
#else
#define TPN_API
#endif

#ifdef __GNUC__
#define TPN_MUST_USE __attribute__((warn_unused_result))
#else
#define TPN_MUST_USE
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tpn_context tpn_context;

typedef enum { TPN_CPU, TPN_CUDA } tpn_device;

typedef enum {
    TPN_OK,
    TPN_ERROR_ARGUMENT,  /* a null pointer, a short buffer, or a number outside its range */
    TPN_ERROR_SHAPE,     /* shapes that are malformed or do not fit each other */
    TPN_ERROR_AXIS,      /* an axis that the tensor lacks, or one named twice */
    TPN_ERROR_DTYPE,     /* dtypes that differ, or one that the call does not take */
    TPN_ERROR_INDEX,     /* an index or label out of range */
    TPN_ERROR_HANDLE,    /* a tensor that is missing, stale, or from another context */
    TPN_ERROR_SCOPE,     /* a scope that has already ended */
    TPN_ERROR_MEMORY,    /* a size that overflows, or that memory cannot hold */
    TPN_ERROR_READ_ONLY, /* a write to constant or broadcast memory */
    TPN_ERROR_GRADIENT,  /* a gradient that does not exist, or whose saved values have changed */
    TPN_ERROR_DEVICE,    /* a device that is absent or has failed */
    TPN_ERROR_FILE,      /* a file that cannot be opened, read or written */
    TPN_ERROR_FORMAT,    /* a file whose content is malformed or cut short */
    TPN_ERROR_TRAP,      /* a NaN or an infinity that the context was asked to trap */
    TPN_ERROR_RECORDING  /* a call that a captured step cannot hold */
} tpn_status;

/* Where a context gets its host memory, in place of malloc and free. It asks for few, large blocks. */
typedef struct {
    void *(*allocate)(void *user, size_t size); /* aligned as malloc's; NULL if memory has run out */
    void (*release)(void *user, void *memory, size_t size);
    void *user;
} tpn_allocator;

/* One share of an op's work. */
typedef void tpn_task(void *data, int index);

/* The host's own threads, which a context then uses in place of starting any. */
typedef struct {
    /* Calls task(data, i) once for each i from 0 to count - 1, on any threads and in any order, and returns
     * when all those calls have. The count is at most the context's threads. No task waits for another. */
    void (*parallel_for)(void *user, int count, tpn_task *task, void *data);
    void *user;
} tpn_job_system;

/* Zero means default, so name only the fields that you need. */
typedef struct {
    tpn_device device;
    int threads; /* default: OMP_NUM_THREADS if it is set, else as many as the CPU affinity and quota allow */
    uint64_t seed; /* of the random stream, which is the same on every device */
    void *memory;  /* when given, the context lives here and never allocates. It is for the CPU, and has one
                    * thread unless `jobs` is given too */
    size_t memory_size;
    bool reproducible; /* matrix products too give the same bits on every device */
    bool trap_nan;     /* the op that first makes a NaN, forward or backward, is an error; see inspect.h */
    bool trap_inf;     /* likewise for an infinity */
    tpn_allocator allocator;
    bool trap_singular; /* a derivative through a point where an op has none is an error; see inspect.h */
    /* Float32 products, convolutions and attention round their factors and results to bfloat16, forward and
     * backward, and use tensor cores where there are some. Sums, weights' gradients and every tensor stay
     * float32. See docs/training.md. */
    bool mixed_precision;
    int device_index;    /* which CUDA card; 0 is the thread's current one, card 0 unless you set another */
    tpn_job_system jobs; /* for work on the CPU; needs `threads` of at least 1 */
    /* A cudaStream_t of that card for all the context's work. It stays yours, and must outlive the context.
     * The default is a stream of the context's own, which keeps in order with the legacy default stream. */
    void *cuda_stream;
} tpn_config;

/* How many such devices there are: 1 for the CPU, and 0 for CUDA without a card, a driver or the backend. */
TPN_API int tpn_device_count(tpn_device kind);

/* Opens a context; a NULL config means the defaults. Never returns NULL: a context that could not open is
 * in error for good, and is safe to use and to close. */
TPN_API tpn_context *tpn_open(const tpn_config *config);

/* Frees the context and all that it holds. Its handles must not be used again. */
TPN_API void tpn_close(tpn_context *ctx);

/* The device that the context was opened on. */
TPN_API tpn_device tpn_device_of(const tpn_context *ctx);

/* Restarts the random stream, as if the context had been opened with this seed. */
TPN_API void tpn_seed(tpn_context *ctx, uint64_t seed);

/* The most memory that has been in use at once, in bytes. On the CPU, a memory_size that is enough for the
 * same calls. */
TPN_API size_t tpn_peak_memory(const tpn_context *ctx);

/* ---- Errors ----
 * The first failure sticks. While it is pending, calls do nothing, but for scopes, tpn_close, and shape and
 * dtype queries. Whatever a failed call returns is safe to pass on, so one check a step is enough. */

/* The first failure since the last clear. Never waits: a bad index that a GPU kernel finds surfaces at the
 * next read or tpn_sync, naming its op. */
TPN_API tpn_status tpn_error(const tpn_context *ctx);

/* Waits for the device, then returns tpn_error. */
TPN_API tpn_status tpn_sync(tpn_context *ctx);

/* The call and the cause, as in "matmul: [2,3] x [4,5]: 3 != 4", or "" without an error. */
TPN_API const char *tpn_error_message(const tpn_context *ctx);

/* Makes the context work again. Its tensors are as they were before the failed call, but for gradients
 * after a failed backward. */
TPN_API void tpn_clear_error(tpn_context *ctx);

/* ---- Scopes ----
 * A tensor lives until the scope that it was made in ends; using it later is an error, never a crash.
 * There are no frees: wrap each step of a loop in a scope, and the next step reuses its memory. */

typedef struct {
    tpn_context *ctx;
    uint32_t depth, generation;
} tpn_scope;

/* Opens a scope inside the current one. Pass the result to tpn_end. */
TPN_API TPN_MUST_USE tpn_scope tpn_begin(tpn_context *ctx);

/* A scope in which nothing is recorded on the tape, nor in the scopes inside it. */
TPN_API TPN_MUST_USE tpn_scope tpn_begin_inference(tpn_context *ctx);

/* Frees the scope's tensors and its part of the tape, and ends any scope still open inside it. */
TPN_API void tpn_end(tpn_scope scope);

#ifdef __cplusplus
}
#endif

#endif
