/* What a device must do. A backend runs plain-data commands over strided views, in order, and knows nothing
 * of handles or the tape. The caller has checked shapes and dtypes, and issues no command whose output is
 * empty. Only indices, whose values live on the device, are left for a kernel to check. */
#ifndef TAPELINE_BACKEND_H
#define TAPELINE_BACKEND_H

#include "backends/layout.h"
#include "backends/math/formulas.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The one order of reduction. The elements, counted row-major, are cut into chunks. Within a chunk, element
 * i is folded into lane i % LANES; then lane l takes in lane l + 16, l + 8, l + 4, l + 2 and l + 1. */
enum { CHUNK = 1024, LANES = 32 };

enum { CACHE_LINE = 64 }; /* bytes */

/* One parameter as an update sees it: dense arrays of `count` elements on the device. */
typedef struct {
    void *weight, *gradient; /* of the dtype */
    void *mean, *square;     /* of the type that the dtype computes in; NULL where the rule has no use */
    update_clock *clock;
    int64_t count;
    tpn_dtype dtype;
} parameter_block;

/* Along one axis, output o's tap t is input o stride + t dilation - padding, if that lies in [0, size). */
typedef struct {
    int64_t size, taps, outputs, stride, padding, dilation;
} window_axis;

typedef struct {
    window_axis down, across;
    double fill; /* what padding reads as */
} window_plan;

typedef struct command {
    int code;          /* a formula, a reduction or an update_rule */
    tpn_dtype compute; /* TPN_F32, TPN_F64 or TPN_I64: views of other dtypes convert on load and store */
    bool guarded;      /* do nothing if a fault is pending: the command overwrites what the user holds */
    int inputs;
    const view *out, *in[MAX_INPUTS];
    union {
        struct {
            const layout *space; /* what the inputs broadcast to */
            unsigned axes;       /* a bit for each axis of the space to reduce */
            const view *tally;   /* the second output of a fold that has one */
        } reduce;
        struct {
            int axis;
            bool skips_ignored; /* for gather: TPN_IGNORE_LABEL is no fault, and reads as 0 */
            const char *call;   /* for the fault */
        } index;
        struct {
            bool strong_zero; /* a term with a factor of 0 is 0, whatever the other factor */
        } matmul;
        window_plan windows;
        struct {
            const parameter_block *blocks; /* on the host */
            int count;
            const update_settings *settings; /* on the host */
            const double *rate;              /* on the device */
            const uint8_t *permit;           /* on the device, or NULL; where it is 0, nothing happens */
        } update;
        const struct radius_search *radius; /* on the host */
    };
} command;

/* The first thing that went wrong on a device: an index outside [0, bound), or a failure of the device. */
typedef struct {
    tpn_status status; /* TPN_OK, TPN_ERROR_INDEX or TPN_ERROR_DEVICE */
    const char *text;  /* the command's call, or what the device said; static either way */
    int64_t index, bound;
} device_fault;

/* A backend's state begins with this. */
typedef struct device {
    device_fault fault; /* as far as the host knows */
    int threads;
    bool reproducible;

    /* Temporaries of this many bytes stay in one thread's cache. */
    int64_t cache;
} device;

typedef void kernel(device *d, const command *c);

/* A list of commands that stays as it is, with all that they point to, for as long as it may be run. */
typedef struct recorded_command {
    struct recorded_command *next;
    kernel *run;
    struct command command;
} recorded_command;

typedef struct {
    size_t device_size;
    bool shares_host_memory; /* then the four memory functions are NULL */

    /* Completes a device that is zeroed but for its threads, 0 for every core, and `reproducible`. Returns
     * false, holding nothing, if there is no such device. */
    bool (*open)(device *d);
    void (*close)(device *d);
    void (*sync)(device *d);        /* waits for all commands, and brings d->fault up to date */
    void (*clear_fault)(device *d); /* forgets a fault, even one that the host has not seen */

    void *(*allocate)(device *d, size_t bytes); /* 256-byte aligned; NULL if there is no room */
    void (*release)(device *d, void *memory);   /* once earlier commands are done with it */
    void (*upload)(device *d, void *to, const void *from, size_t bytes);   /* `from` is free on return */
    void (*download)(device *d, void *to, const void *from, size_t bytes); /* and syncs */

    /* Optional: turns a list of commands into something that runs them faster. `compile` computes nothing,
     * and returns NULL only with a fault. */
    void *(*compile)(device *d, const recorded_command *first);
    void (*run_compiled)(device *d, void *compiled);
    void (*discard_compiled)(device *d, void *compiled);

    /* out = formula(in..), with the inputs broadcast to out. out may be the very same view as an input. */
    kernel *map;

    /* Folds the reduction's term over each chunk of the reduced axes. out and tally are dense, and hold
     * [chunks, kept elements]. An empty reduction has one chunk, which gives the fold's identity. */
    kernel *reduce;

    /* out [batch, m, n] = in[0] [batch, m, k] x in[1] [batch, k, n], plus in[2] if there are three inputs: a
     * bias that broadcasts to out, or the very same view as out. All are of the compute type, float or
     * double, and out is dense. On a reproducible device an output is one chain of fused multiply-adds over
     * rising k, which starts from its bias or +0. With strong_zero, each output that came out NaN is redone
     * as such a chain, without its terms that have a factor of 0. */
    kernel *matmul;

    /* gather:  out[i, j, k] = in[0][i, in[1][i, j, k], k], for axis 1; any one dtype.
     * scatter: out[i, in[1][i, j, k], k] += in[0][i, j, k], in order of rising j. out is of the compute type,
     *          double or int64.
     * All three views have one rank. The indices in[1], of any integer dtype, broadcast to the other view
     * that has j. A bad index is a fault, gathers 0 and scatters nothing. */
    kernel *gather, *scatter;

    /* unfold: out [planes, taps down, taps across, outputs down, outputs across] = the windows of
     *         in[0] [planes, size down, size across].
     * fold:   the reverse. Each element is the sum, from +0 and in the order of the taps, of its copies.
     * Both are dense, of the compute type, float or double. Only their counts matter, not their shapes. */
    kernel *unfold, *fold;

    /* The fold, into out [planes, size down, size across], of the command's windows where each has only one
     * entry that is not 0. in[0] [planes, 1, outputs] has that entry, and in[1] its place in the plane, which
     * lies in its window, or infinity for none. All three views are dense, of the compute type. */
    kernel *unpool;

    /* Applies the rule to each block, after ticking its clock. Always guarded. Has no views. */
    kernel *update;

    /* Builds the trees of a search, and answers its queries: see math/radius.h. Has no views. */
    kernel *radius;
} backend;

const backend *tpn_cpu_backend(void);
const backend *tpn_cuda_backend(void); /* only in a build with TPN_WITH_CUDA */

#ifdef __cplusplus
}
#endif

#endif
