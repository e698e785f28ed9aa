/* A tensor's header: the struct behind a handle.
 *
 * Inside the library a failure is a NULL tensor and a pending error. Functions that take the context do
 * nothing while one is pending, so their results can be passed on unchecked, as users do with handles. */
#ifndef TAPELINE_INTERNAL_TENSOR_H
#define TAPELINE_INTERNAL_TENSOR_H

#include "src/context.h"

/* What a tensor's memory holds. */
typedef enum {
    HOLDS_VALUES,
    HOLDS_NOTHING_YET, /* a captured step made it, and has not been replayed */
    HOLDS_NO_GRADIENT  /* it is a leaf's gradient, and nothing has been added since it was zeroed */
} holding;

struct tensor {
    view view;
    tpn_tensor handle;
    tensor *owner;    /* of the memory: itself, unless it is a view. It never dies first */
    const char *name; /* or NULL */

    const struct node *node; /* the op that made it, if that was recorded */
    tensor *const *sources;  /* if that was not: its inputs that lead to a leaf, and then NULL */
    tensor *grad;            /* a leaf's gradient */
    union {
        tensor *incoming;      /* during backward, the gradient that has arrived so far */
        tensor *next_recycled; /* of a temporary, which never gets a gradient */
    };
    uint32_t pass;  /* the last tpn_vjp pass in which it lay on a path from an x */
    bool asked_for; /* by the pass that is running */
    bool frozen;    /* a parameter that counts as a constant for now */

    /* Of an owner only. */
    bool read_only;
    uint8_t holds;        /* a `holding` */
    uint32_t references;  /* during backward, the incoming gradients that view this memory */
    uint32_t first_write; /* ctx->generation, when the user first wrote to this memory; or 0 */
    uint64_t written_at;  /* ctx->writes, when it was last overwritten */
    size_t capacity;      /* bytes taken from the arena; 0 for borrowed memory */
    tensor *master;       /* or NULL; see src/master.h */
};

enum { PAGE_TENSORS = 16 };
#define PERSISTENT_SLOT 0x80000000U /* this bit of a slot picks the region */

static inline tensor *tensor_at(const region *r, uint32_t index) {
    return &r->pages[index / PAGE_TENSORS][index % PAGE_TENSORS];
}

static inline const layout *layout_of(const tensor *t) { return t->view.layout; }
static inline int rank_of(const tensor *t) { return t->view.layout->rank; }
static inline int64_t dim_of(const tensor *t, int axis) { return t->view.layout->dim[axis]; }
static inline int64_t count_of(const tensor *t) { return t->view.layout->count; }
static inline tpn_dtype dtype_of(const tensor *t) { return t->view.dtype; }
static inline int64_t bytes_of(const tensor *t) { return count_of(t) * element_size(dtype_of(t)); }
static inline const char *name_or(const tensor *t, const char *otherwise) {
    return t->name ? t->name : otherwise;
}
static inline bool is_tracked(const tensor *t) { return t->node || (t->grad && !t->frozen); }

/* ---- From handles to tensors and back ---- */

/* NULL for a handle that is stale or failed. */
static inline tensor *look_up(tpn_tensor h) {
    const region *r = h.slot & PERSISTENT_SLOT ? &h.ctx->persistent : &h.ctx->scoped;
    uint32_t index = h.slot & ~PERSISTENT_SLOT;
    if (index >= r->count) return NULL;
    tensor *t = tensor_at(r, index);
    return t->handle.generation == h.generation ? t : NULL;
}

tensor *tpn_bad_handle(tpn_context *ctx, tpn_tensor h);

/* The tensor of this context that a handle names. */
static inline tensor *operand(tpn_context *ctx, tpn_tensor h) {
    if (ctx->status) return NULL;
    tensor *t = h.ctx == ctx ? look_up(h) : NULL;
    return t ? t : tpn_bad_handle(ctx, h);
}

/* Starts a public call on one tensor: notes its name for messages, and looks the tensor up. */
static inline tensor *enter(tpn_tensor h, const char *call) {
    return begin_call(h.ctx, call) ? operand(h.ctx, h) : NULL;
}

/* The context that hears of a failure: the first that is open, or else the first there is. */
static inline tpn_context *context_among(int count, const tpn_tensor *h) {
    tpn_context *any = NULL;
    for (int i = 0; i < count; i++) {
        if (h[i].ctx && h[i].ctx->backend) return h[i].ctx;
        if (!any) any = h[i].ctx;
    }
    return or_no_context(any);
}

/* Starts a public call on several tensors, and returns their context. Check its status before using t[]. */
static inline tpn_context *enter_all(const char *call, int count, const tpn_tensor *h, tensor **t) {
    tpn_context *ctx = context_among(count, h);
    begin_call(ctx, call);
    for (int i = 0; i < count; i++)
        t[i] = operand(ctx, h[i]);
    return ctx;
}

static inline tpn_tensor failed(tpn_context *ctx) { return (tpn_tensor){or_no_context(ctx), 0, 0}; }

static inline tpn_tensor handle_of(tpn_context *ctx, const tensor *t) {
    return t && !ctx->status ? t->handle : failed(ctx);
}

/* Ends a public call that is made of others, so that a failure inside bears its name. */
static inline tpn_tensor finish(tpn_tensor result, const char *call) {
    if (result.ctx->status) tpn_blame(result.ctx, call);
    return result;
}

static inline bool is_none(tpn_tensor h) { return !h.ctx; }

/* ---- Making tensors. A layout must live as long as the tensor, and a NULL one is a failure. ---- */

/* A header in the region for an existing view. It has no memory of its own. */
tensor *tpn_new_header(tpn_context *ctx, region *r, view v);

/* Uninitialised, and contiguous, with the dims of `shape`. */
tensor *tpn_new_in(tpn_context *ctx, region *r, tpn_dtype dtype, const layout *shape);

static inline tensor *new_tensor(tpn_context *ctx, tpn_dtype dtype, const layout *shape) {
    return tpn_new_in(ctx, &ctx->scoped, dtype, shape);
}

/* x's memory, from `offset` elements on. */
tensor *tpn_new_view(tensor *x, const layout *l, int64_t offset);

bool tpn_in_innermost_scope(const tensor *t);

/* Notes that t's memory is being overwritten, which the tape must know. */
static inline void mark_written(tpn_context *ctx, const tensor *t) {
    t->owner->written_at = ++ctx->writes;
    if (t->owner->holds == HOLDS_NO_GRADIENT || (t->owner->holds && count_of(t) == count_of(t->owner)))
        t->owner->holds = HOLDS_VALUES;
}

/* ---- Checks: each reports what is wrong and returns false ---- */

/* For a tensor whose values are about to be read. */
bool tpn_check_computed(tpn_context *ctx, const tensor *t);

bool tpn_check_dtype(tpn_context *ctx, tpn_dtype dtype);
bool tpn_check_float(tpn_context *ctx, tpn_dtype dtype);
bool tpn_check_number(tpn_context *ctx, tpn_dtype dtype); /* anything but bool */
bool tpn_check_same_dtype(const tensor *a, const tensor *b);

#endif
