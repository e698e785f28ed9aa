/* The table of tensors, and the questions that a handle answers. */
#include "src/shape.h"

/* How many of the most recently freed temporaries are tried for reuse. */
enum { RECYCLING_DEPTH = 32 };

tensor *tpn_bad_handle(tpn_context *ctx, tpn_tensor h) {
    const char *cause = is_none(h)          ? "a tensor is TPN_NONE, which only an optional argument may be"
                        : h.generation == 0 ? "a tensor is the result of a call that failed"
                        : h.ctx != ctx      ? "a tensor is from another context; copy it over with tpn_to"
                                            : "a tensor is stale, as its scope has ended; keep it with "
                                              "tpn_end_detach, or as an output of tpn_compile";
    return tpn_fail(ctx, TPN_ERROR_HANDLE, "%s", cause);
}

/* Pages never move, and go with their scope. Their directory doubles whenever their number is a power of
 * two. */
static bool add_page(tpn_context *ctx, region *r) {
    uint32_t pages = r->capacity / PAGE_TENSORS;
    if (r->capacity == PERSISTENT_SLOT) return tpn_fail(ctx, TPN_ERROR_MEMORY, "more than 2^31 live tensors");
    if ((pages & (pages - 1)) == 0) {
        tensor **directory = allocate(ctx, &r->host, (pages ? 2 * pages : 1) * (uint64_t)sizeof(tensor *));
        if (!directory) return false;
        r->pages = pages ? memcpy(directory, r->pages, pages * sizeof(tensor *)) : directory;
    }
    r->pages[pages] = allocate(ctx, &r->host, PAGE_TENSORS * sizeof(tensor));
    if (!r->pages[pages]) return false;
    r->capacity += PAGE_TENSORS;
    return true;
}

static inline tensor *add_header(tpn_context *ctx, region *r, view v) {
    static const tensor blank;
    if (r->count == r->capacity && !add_page(ctx, r)) return NULL;
    tensor *t = tensor_at(r, r->count);
    *t = blank;
    t->view = v;
    t->handle =
        (tpn_tensor){ctx, r->count++ | (r == &ctx->persistent ? PERSISTENT_SLOT : 0), next_generation(ctx)};
    t->owner = t;
    return t;
}

tensor *tpn_new_header(tpn_context *ctx, region *r, view v) {
    return ctx->status ? NULL : add_header(ctx, r, v);
}

/* Gives t the memory of a dead temporary that fits without wasting half. */
static bool reuse_memory(tpn_context *ctx, tensor *t, uint64_t bytes) {
    tensor **link = &ctx->recycled;
    for (int tried = 0; *link && tried < RECYCLING_DEPTH; tried++, link = &(*link)->next_recycled) {
        const tensor *dead = *link;
        if (dead->capacity < bytes || dead->capacity / 2 > bytes) continue;
        t->view.data = dead->view.data;
        t->capacity = dead->capacity;
        *link = dead->next_recycled;
        return true;
    }
    return false;
}

tensor *tpn_new_in(tpn_context *ctx, region *r, tpn_dtype dtype, const layout *shape) {
    if (ctx->status) return NULL;
    bool scoped = r == &ctx->scoped;
    if (!scoped && !check_not_capturing(ctx, "add parameters or optimizers")) return NULL;
    if (!shape->contiguous || !scoped) shape = tpn_contiguous_layout(ctx, r, shape);
    tensor *t = shape ? add_header(ctx, r, (view){.layout = shape, .dtype = dtype}) : NULL;
    if (!t) return NULL;
    uint64_t bytes = (uint64_t)bytes_of(t);
    if (ctx->recycled && scoped && !ctx->capture && reuse_memory(ctx, t, bytes)) return t;
    if (!give_memory(ctx, r, &t->view, bytes)) return NULL;
    t->capacity = (size_t)bytes;
    return t;
}

tensor *tpn_new_view(tensor *x, const layout *l, int64_t offset) {
    tpn_context *ctx = x->handle.ctx;
    if (ctx->status) return NULL;
    tensor *t = add_header(ctx, &ctx->scoped, tpn_subview(&x->view, l, offset));
    if (t) t->owner = x->owner;
    return t;
}

/* A step that is being captured reads nothing yet, so its replay checks. */
bool tpn_check_computed(tpn_context *ctx, const tensor *t) {
    if (t->owner->holds != HOLDS_NOTHING_YET) return true;
    if (!ctx->capture)
        return tpn_fail(
            ctx, TPN_ERROR_RECORDING,
            "%s has no values yet, as the recorded step that makes it has not run; call tpn_replay first",
            name_or(t, "a tensor"));
    tensor_list *awaited = allocate(ctx, &ctx->scoped.host, sizeof *awaited);
    if (!awaited) return false;
    *awaited = (tensor_list){t->owner, ctx->capture->awaited};
    ctx->capture->awaited = awaited;
    return true;
}

/* ---- Dtypes ---- */

static bool is_dtype(tpn_dtype dtype) { return (unsigned)dtype <= TPN_BOOL; }

size_t tpn_dtype_size(tpn_dtype dtype) { return is_dtype(dtype) ? (size_t)element_size(dtype) : 0; }

const char *tpn_dtype_name(tpn_dtype dtype) {
    static const char *const names[] = {
        [TPN_F32] = "float32", [TPN_F64] = "float64", [TPN_F16] = "float16", [TPN_BF16] = "bfloat16",
        [TPN_I64] = "int64",   [TPN_I32] = "int32",   [TPN_U8] = "uint8",    [TPN_BOOL] = "bool",
    };
    return is_dtype(dtype) ? names[dtype] : "unknown";
}

bool tpn_check_dtype(tpn_context *ctx, tpn_dtype dtype) {
    return is_dtype(dtype) || tpn_fail(ctx, TPN_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
}

bool tpn_check_float(tpn_context *ctx, tpn_dtype dtype) {
    return (is_dtype(dtype) && is_float(dtype)) ||
           tpn_fail(ctx, TPN_ERROR_DTYPE, "needs a float dtype, not %s; convert with tpn_cast",
                    tpn_dtype_name(dtype));
}

bool tpn_check_number(tpn_context *ctx, tpn_dtype dtype) {
    return dtype != TPN_BOOL ||
           tpn_fail(ctx, TPN_ERROR_DTYPE, "bool has no arithmetic; convert with tpn_cast");
}

bool tpn_check_same_dtype(const tensor *a, const tensor *b) {
    return dtype_of(a) == dtype_of(b) ||
           tpn_fail(a->handle.ctx, TPN_ERROR_DTYPE, "dtypes %s and %s differ; convert one with tpn_cast",
                    tpn_dtype_name(dtype_of(a)), tpn_dtype_name(dtype_of(b)));
}

/* ---- Questions ---- */

bool tpn_valid(tpn_tensor t) { return t.ctx && look_up(t); }

/* Unlike enter, this answers while an error is pending. */
static const view *ask(tpn_tensor h, const char *call) {
    static const layout empty = {.rank = 1, .contiguous = true};
    static const view nothing = {.layout = &empty};
    if (tpn_valid(h)) return &look_up(h)->view;
    enter(h, call);
    return &nothing;
}

tpn_shape tpn_shape_of(tpn_tensor t) { return shape_of(ask(t, "shape_of")->layout); }
tpn_dtype tpn_dtype_of(tpn_tensor t) { return ask(t, "dtype_of")->dtype; }
int64_t tpn_numel(tpn_tensor t) { return ask(t, "numel")->layout->count; }

int64_t tpn_dim(tpn_tensor t, int axis) {
    const layout *l = ask(t, "dim")->layout;
    begin_call(t.ctx, "dim");
    return tpn_check_axis(or_no_context(t.ctx), l, 0, &axis) ? l->dim[axis] : 0;
}

tpn_tensor tpn_name(tpn_tensor t, const char *name) {
    tensor *x = enter(t, "name");
    if (!x) return t;
    if (!name) tpn_fail(t.ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    /* The text must live as long as the tensor, which an inner scope would not. */
    region *r = tpn_in_innermost_scope(x) ? &t.ctx->scoped : &t.ctx->persistent;
    if (name && !(x->name && strcmp(x->name, name) == 0)) {
        const char *copy = tpn_copy_text(t.ctx, r, name);
        if (copy) x->name = copy;
    }
    return t;
}
