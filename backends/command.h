/* A command is one kernel call as plain data: what to compute, and the views to do it on. It holds no handles
 * and nothing of the tape, so it can be run at once, or kept in a list and run later.
 *
 * Whoever issues a command has checked its shapes and dtypes, and its output is not empty. Only indices are
 * left for the kernel to check, as their values are on the device. */
#ifndef TAPELINE_COMMAND_H
#define TAPELINE_COMMAND_H

#include "backends/layout.h"
#include "backends/math/attention.h"
#include "backends/math/formulas.h"
#include "backends/math/indexing.h"
#include "backends/math/pooling.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every device adds a sum in this order, and so gets the same bits. The elements, counted row-major, are cut
 * into chunks. A chunk has LANES running sums, and its element i is added to lane i % LANES. Then lane l
 * takes in lane l + 16, then l + 8, l + 4, l + 2 and l + 1. */
enum { CHUNK = 1024, LANES = 32 };

typedef enum {
    /* out = formula(in..), element by element, with the inputs broadcast to out. out may be the very same
     * view as an input. */
    COMMAND_MAP,

    /* Combines the reduction's terms over each chunk of the reduced axes. The outputs are contiguous, and
     * hold [chunks, kept elements]. An empty reduction has one chunk, which gives the combiner's identity. */
    COMMAND_REDUCE,

    /* out [batch, m, n] = in[0] [batch, m, k] x in[1] [batch, k, n], plus in[2] if there are three inputs: a
     * bias that broadcasts to out, or the very same view as out. out is contiguous. Each view is of a float
     * dtype whose compute type is the command's, but an out that is added to is of the compute type itself.
     * See product_rules for the arithmetic. It may need a workspace. */
    COMMAND_MATMUL,

    /* The product of filters with the windows of an image, which are never laid out in memory:
     *     in[0]  the image    [groups, samples, channels, size down, size across]
     *     in[1]  the filters  [groups, filters, channels, taps down, taps across]
     *     in[2]  the biases   [groups, filters], if there are three inputs
     *     out                 [chunks, groups, samples, filters, outputs down, outputs across]
     * An output's terms run over the channels and the taps, row-major, and padding reads as +0. The terms are
     * cut into chunks of `chunk_terms`, and each chunk has its own outputs. With biases there is one chunk.
     * The views may have any strides, so both gradients of a convolution are convolutions too. Dtypes and
     * arithmetic are as for a matmul. It may need a workspace. */
    COMMAND_CONVOLUTION,

    /* Attention and its gradients, without a matrix of all the scores. math/attention.h has the views and the
     * arithmetic. Both may need a workspace. */
    COMMAND_ATTENTION,
    COMMAND_ATTENTION_GRADIENT,

    /* gather:  out[i, j, k] = in[0][i, in[1][i, j, k], k], for axis 1; any one dtype.
     * scatter: out[i, in[1][i, j, k], k] += in[0][i, j, k], in order of rising j. out is of the compute type,
     *          double or int64. The code is a scatter_kind, from math/indexing.h.
     * All three views have one rank. The indices in[1], of any integer dtype, broadcast to the other view
     * that has j. An index out of range is a fault.
     *
     * With SCATTER_TOTALS, in[0] and out are both float32 or both float64. The values for one target are
     * summed in double from +0, rounded, and then added to it, and no other element is touched. If there is a
     * second_out, it is a 16-bit tensor that lies as out does, and out is its master copy. There are fewer
     * than 2^31 indices, and as few places along the axis. It is always guarded, and its workspace holds two
     * index_entry for each index. */
    COMMAND_GATHER,
    COMMAND_SCATTER,

    /* Pools each window of in[0] [planes, size down, size across] into out [planes, outputs down, outputs
     * across], of the same float dtype. The code is a pool_kind. The winners are of an integer dtype, and lie
     * as out does. POOL_MAX writes them to second_out, if there is one, and POOL_PICK reads them from in[1].
     * A window of 2^31 taps or more is computed in double. All views are contiguous, and their shapes do not
     * matter. */
    COMMAND_POOL,

    /* The reverse, for POOL_MEAN, or for POOL_MAX with the winners in in[1]. Each element of out is the sum,
     * from +0 and in the order of the taps that read it, of what their windows give it: a share of in[0], or
     * all of it for a winner. out is of the compute type, or of in[0]'s dtype if no windows overlap. */
    COMMAND_POOL_GRADIENT,

    /* An optimizer's step: counts the step of each parameter, and applies the rule to it. It is always
     * guarded. Its arrays are in `update`. If it has an input, that is one bool, and nothing happens where it
     * is false. */
    COMMAND_UPDATE,

    /* For each query in[1] [m, d], the nearest points of in[0] [n, d] within the radius: their indices in out
     * [m, most], and their number in second_out [m]. If there are four inputs, in[2] [n] and in[3] [m] are
     * each row's cloud. All are contiguous; the rows are double, and the rest int64.  It needs a workspace.
     */
    COMMAND_RADIUS,

    /* out [rows, k] gets the int64 positions, in rising order, of the k largest entries in each row of in[0]
     * [rows, count], which is of the compute type, a float. NaN is the largest, and ties go to the first.
     * Both are contiguous. */
    COMMAND_TOP_K,

    /* out [rows, count] gets the int64 positions of the entries in each row of in[0], in the order of
     * math/sort.h, which descends if the code is 1. Both are contiguous. It needs a workspace. */
    COMMAND_SORT,

    /* out [batch, n, columns] is computed from in[0] [batch, n, n] as the code says, a linalg_kind from
     * math/linalg.h. A solve has b in in[1]. Pivots are int32 [batch, 1, n]: the second_out of LINALG_LU, and
     * the last input of a kind that uses its factors. The rest is of the compute type, a float. The outputs
     * and each row of pivots are contiguous. It may need a workspace. */
    COMMAND_LINALG,

    /* A backend may lack the kinds from here on. It then gets other commands, for the same bits. */

    /* Standardises the rows of x, of at most CHUNK elements, by the formulas of math/moments.h:
     *               inputs                      out           second_out
     *     forward   x, weight, bias             the result    the moments
     *     gradient  x, weight, g, the moments   x's gradient  g times the standardised x, or none
     * The moments are doubles: each row's mean, and then each row's inverse spread. The rest is float32, and
     * all is contiguous. The weight and the bias are as long as a row, or IMMEDIATE. */
    COMMAND_STANDARDIZE,
    COMMAND_STANDARDIZE_GRADIENT,

    /* Several commands that run as one, as fused.h says. Only a plan makes one. Its only view is
     * its workspace, and its effects are those of its parts. */
    COMMAND_FUSED,

    COMMAND_KINDS
} command_kind;

/* One parameter as an update sees it: contiguous arrays of `count` elements on the device. */
typedef struct {
    void *weight;        /* of the dtype's compute type: for a 16-bit parameter, its master copy */
    void *gradient;      /* of the dtype */
    void *mean, *square; /* of the compute type; NULL where the rule has no use for them */
    step_counter *counter;
    int64_t count;
    tpn_dtype dtype;
} param_arrays;

/* The arithmetic of a matrix product. Its factors widen to the compute type. On a reproducible device, an
 * output starts from its bias or +0, and takes one fused multiply-add for each term, in rising order. It is
 * then rounded once to its dtype. */
typedef struct {
    bool strong_zero;  /* a sum that came out NaN is repaired: taken again, without the terms with a factor of
                          0 */
    bool bf16_factors; /* the factors, but not the bias, are first rounded to bfloat16; only in float32 */
    bool bf16_result;  /* so is each finished sum, whatever the dtype that stores it */
} product_rules;

typedef struct command {
    command_kind kind;
    int code;          /* a formula, a reduction, a pool_kind or an update_rule */
    tpn_dtype compute; /* TPN_F32, TPN_F64 or TPN_I64: views of other dtypes convert on load and store */
    bool guarded;      /* do nothing if a fault is pending, as the command overwrites what the user holds */
    int inputs;
    const view *in[MAX_INPUTS];
    const view *out, *second_out; /* the second is NULL unless the kind or the combiner has one */
    const view *workspace;        /* or NULL; bytes that mean nothing before the command, or after it */
    union {
        struct {
            const layout *space; /* what the inputs broadcast to */
            unsigned axes;       /* a bit for each axis of the space to reduce */
        } reduce;
        struct {
            int axis;
            int64_t ignore_index; /* if it is negative, this index is no fault, and gathers 0 */
            const char *call;     /* for the fault's message */
        } index;
        product_rules matmul;
        struct {
            window_axis down, across;
            int64_t chunk_terms; /* at least 1 */
            product_rules rules;
        } convolution;
        attention_spec attention;
        window_spec windows;
        double epsilon;   /* of standardising */
        bool strong_zero; /* of a solve */
        struct {
            const param_arrays *arrays; /* on the host */
            int count;
            const update_settings *settings; /* on the host */
            const double *rate;              /* on the device */
        } update;
        struct {
            double length;
            bool same_rows; /* the queries and their clouds are the points and theirs */
        } radius;
        struct {
            const struct fused_part *parts;
            int count;
            int64_t slices, blocks,
                threads; /* blocks are at most the slices, and a multiple of the threads */
            struct generated_kernel *generated; /* which build_graph sets, where there are no blocks */
        } fused;
    };
} command;

/* The commands of a captured step. They stay as they are, with all that they point to, while they may be
 * run. */
typedef struct {
    command *const *at;
    int count;
} command_list;

/* A command's views as one list: the inputs, and then out, second_out and workspace, which may be NULL. */
enum { MAX_COMMAND_VIEWS = MAX_INPUTS + 3 };
static inline int view_count(const command *c) { return c->inputs + 3; }
static inline const view **view_at(command *c, int i) {
    int past = i - c->inputs;
    return past < 0 ? &c->in[i] : past == 0 ? &c->out : past == 1 ? &c->second_out : &c->workspace;
}

/* The axes of a gather or a scatter, but for j, along which its indices repeat. Those elements form a row. */
static inline unsigned row_axes(const command *c) {
    const layout *indices = c->in[1]->layout;
    unsigned axes = 0;
    for (int axis = 0; axis < indices->rank; axis++)
        if (axis != c->index.axis && indices->dim[axis] == 1) axes |= 1U << axis;
    return axes;
}

static inline int64_t scatter_workspace(const command *c) {
    return c->code == SCATTER_TOTALS ? 2 * c->in[1]->layout->count * (int64_t)sizeof(index_entry) : 0;
}

/* ---- Effects: all that is needed to reorder commands, or to reuse their memory ---- */

typedef enum {
    ACCESS_READ,
    ACCESS_WRITE,    /* sets every element of the view, whatever it held */
    ACCESS_MODIFY,   /* reads and writes; some elements may keep their values */
    ACCESS_WORKSPACE /* writes, but only to read it back */
} access_mode;

/* Calls visit for each view of device memory that the command uses. It skips empty views, and the inputs that
 * the formula ignores. A view is valid only during its call. A guarded command may leave its outputs
 * unwritten. */
typedef void access_visitor(void *user, const view *v, access_mode mode);
void tpn_for_each_access(const command *c, access_visitor *visit, void *user);

/* A bit for each input whose values can change the result. */
unsigned tpn_inputs_read(const command *c);

/* Whether the values of its inputs can make the command raise a fault. */
static inline bool may_fault(const command *c) {
    return c->kind == COMMAND_GATHER || c->kind == COMMAND_SCATTER;
}

#ifdef __cplusplus
}
#endif

#endif
