/* A backend is the table of functions through which the core uses a device. It runs commands in the order
 * that they come, and knows nothing of handles or the tape. */
#ifndef TAPELINE_BACKEND_H
#define TAPELINE_BACKEND_H

#include "backends/command.h"

/* A build with TPN_COMPACT is for microcontrollers. It gives the same bits as any other, from the least code:
 * its loops are shared and not tuned, and it lacks traps and the transcendental functions of float64. */
#ifdef TPN_COMPACT
enum { IS_COMPACT = true };
#else
enum { IS_COMPACT = false };
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { CACHE_LINE = 64 }; /* bytes */

/* A fault is an error that a kernel finds. A device keeps its first one. */
typedef struct {
    tpn_status status;
    const char *text;     /* static: the command's call for TPN_ERROR_INDEX, and otherwise the cause */
    int64_t index, bound; /* for TPN_ERROR_INDEX: the index is outside [0, bound) */
} device_fault;

/* Why a GPU did not open. */
typedef enum {
    OPEN_FAILED, /* for none of these reasons */
    OPEN_NO_DRIVER,
    OPEN_OLD_DRIVER,
    OPEN_MISMATCHED_DRIVER,
    OPEN_NO_CARD,
    OPEN_NO_SUCH_CARD,
    OPEN_CARD_BUSY,
    OPEN_CARD_FULL,
    OPEN_NO_KERNELS,
    OPEN_FOREIGN_STREAM
} open_failure;

/* The cut into partial sums changes a result's last bits. So all CPUs and reproducible devices have this
 * many. */
enum { PORTABLE_PARTIAL_SUMS = 1 << 18 };

/* A backend's state begins with this. */
typedef struct device {
    device_fault fault; /* as far as the host knows */
    int threads;
    bool reproducible;
    int64_t partial_sums; /* how many keep it busy, where an op may cut a few long sums into chunks */
    open_failure failure; /* after `open` has returned false */
} device;

typedef void kernel(device *d, const command *c);

/* How a command may be cut into the blocks of a fused one. */
typedef struct {
    int64_t least;   /* of its cut axis in a block; half as much still gives the same bits. 0: it may not */
    int64_t threads; /* that it would keep busy by itself */
} cut_limits;

typedef struct {
    size_t device_size;
    bool shares_host_memory; /* then the four memory functions are NULL */

    /* Completes a device that is zeroed but for its threads, 0 for the default, and `reproducible`. Returns
     * false, holding nothing, if it cannot. */
    bool (*open)(device *d, const tpn_config *config);
    void (*close)(device *d);
    void (*sync)(device *d);        /* waits for all commands, and brings d->fault up to date */
    void (*clear_fault)(device *d); /* forgets a fault, even one that the host has not seen */

    void *(*allocate)(device *d, size_t bytes); /* 256-byte aligned; NULL if memory has run out */
    void (*release)(device *d, void *memory);   /* once earlier commands are done with it */
    void (*upload)(device *d, void *to, const void *from, size_t bytes);   /* `from` is free on return */
    void (*download)(device *d, void *to, const void *from, size_t bytes); /* and syncs */

    /* Optional: a graph runs a list of commands faster than running them one by one would. `build_graph`
     * computes nothing, and returns NULL only with a fault. */
    void *(*build_graph)(device *d, command_list commands);
    void (*run_graph)(device *d, void *graph);
    void (*free_graph)(device *d, void *graph);

    /* The size of the workspace that a command needs, which is complete but for that. */
    int64_t (*workspace_bytes)(const device *d, const command *c);

    kernel *kernels[COMMAND_KINDS];

    /* NULL if kernels can use the memory at this address, and otherwise what it is, as in "host memory". A
     * backend that shares the host's memory leaves this out. */
    const char *(*foreign_memory)(device *d, const void *address);

    /* Optional: whether a matmul that rounds its factors is quicker on copies of them in bfloat16. */
    bool (*wants_bf16_copies)(const device *d, const command *c);

    /* Optional: raises a fault if this build lacks the command's kernel, as running it would. */
    void (*check_supported)(device *d, const command *c);

    /* A backend with a kernel for COMMAND_FUSED has this, if it runs the parts in blocks. */
    cut_limits (*limits_of_cut)(const device *d, const command *c);

    /* Or else it has these two, and `build_graph` generates the kernels. The first gives NULL, or the reason
     * why it can generate none. The second says whether these commands should be the parts of one. Their
     * views have buffers, and may have no addresses yet. */
    const char *(*cannot_generate)(device *d);
    bool (*can_generate)(device *d, command_list parts);
} backend;

const backend *tpn_cpu_backend(void);

/* A CPU device has these kernels only once they are linked to it, by whoever issues their commands. So a
 * program holds only the code that it uses, which counts on a microcontroller. */
typedef struct {
    command_kind kind;
    kernel *run;
    int64_t (*workspace_bytes)(const device *d, const command *c); /* or NULL, for none */
} cpu_kernel;

extern const cpu_kernel tpn_cpu_convolution, tpn_cpu_attention, tpn_cpu_attention_gradient, tpn_cpu_radius;
extern const cpu_kernel tpn_cpu_pool, tpn_cpu_pool_gradient, tpn_cpu_top_k, tpn_cpu_gather, tpn_cpu_scatter;
extern const cpu_kernel tpn_cpu_sort, tpn_cpu_linalg;
void tpn_cpu_link(device *d, const cpu_kernel *k);

/* Only in a build with TPN_WITH_CUDA. */
const backend *tpn_cuda_backend(void);
int tpn_cuda_card_count(void);

#ifdef __cplusplus
}
#endif

#endif
