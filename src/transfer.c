/* Moving values: in from the host, out to it, between tensors and between contexts. */
#include "src/compute.h"

/* t is contiguous. */
static tensor *upload(tpn_context *ctx, tensor *t, const void *from) {
    if (ctx->status || !check_not_capturing(ctx, "take values from the host")) return NULL;
    if (count_of(t) == 0) return t;
    if (!from) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is NULL");
    if (ctx->backend->shares_host_memory)
        memmove(t->view.data, from, (size_t)bytes_of(t));
    else
        ctx->backend->upload(ctx->device, t->view.data, from, (size_t)bytes_of(t));
    tpn_report_fault(ctx);
    return t;
}

/* Row-major and as `dtype`. */
static tpn_status download(tpn_context *ctx, tensor *t, tpn_dtype dtype, void *to) {
    if (!check_not_capturing(ctx, "give values to the host") || !tpn_check_computed(ctx, t))
        return ctx->status;
    region_mark mark = region_position(&ctx->scoped);
    if (!layout_of(t)->contiguous || dtype_of(t) != dtype) t = tpn_convert(ctx, t, dtype);
    if (!ctx->status) {
        if (count_of(t) == 0)
            ctx->backend->sync(ctx->device);
        else if (ctx->backend->shares_host_memory)
            memmove(to, t->view.data, (size_t)bytes_of(t));
        else
            ctx->backend->download(ctx->device, to, t->view.data, (size_t)bytes_of(t));
        tpn_report_fault(ctx);
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    return ctx->status;
}

tpn_tensor tpn_from(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data) {
    if (!begin_call(ctx, "from") || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    return handle_of(ctx, upload(ctx, new_tensor(ctx, dtype, tpn_new_layout(ctx, shape)), data));
}

static bool check_buffer(const tensor *t, const void *buffer, size_t bytes, bool exact) {
    tpn_context *ctx = t->handle.ctx;
    uint64_t needed = (uint64_t)bytes_of(t);
    if (bytes < needed || (exact && bytes > needed))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the buffer has %llu bytes, but %s %s takes %llu",
                        (unsigned long long)bytes, tpn_dtype_name(dtype_of(t)), SHAPE_TEXT(layout_of(t)),
                        (unsigned long long)needed);
    return buffer || needed == 0 || tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the buffer is NULL");
}

tpn_status tpn_read(tpn_tensor t, void *out, size_t bytes) {
    tensor *x = enter(t, "read");
    return x && check_buffer(x, out, bytes, false) ? download(t.ctx, x, dtype_of(x), out) : tpn_error(t.ctx);
}

double tpn_item(tpn_tensor t) {
    tensor *x = enter(t, "item");
    if (x && count_of(x) != 1)
        x = tpn_fail(t.ctx, TPN_ERROR_SHAPE, "needs one element, not %s; use tpn_read",
                     SHAPE_TEXT(layout_of(x)));
    if (!x) return NAN;
    if (dtype_of(x) == TPN_F32) {
        float single = NAN;
        return download(t.ctx, x, TPN_F32, &single) ? NOT_A_NUMBER : (double)single;
    }
    double value = NAN;
    return download(t.ctx, x, TPN_F64, &value) ? NOT_A_NUMBER : value;
}

void *tpn_data(tpn_tensor t) {
    const tensor *x = enter(t, "data");
    if (!x || !check_not_capturing(t.ctx, "reach a tensor's memory")) return NULL;
    if (layout_of(x)->contiguous) return x->view.data;
    return tpn_fail(t.ctx, TPN_ERROR_SHAPE, "the tensor is not contiguous; copy it with tpn_contiguous");
}

static bool check_writable(const tensor *t) {
    const layout *l = layout_of(t);
    if (t->owner->read_only)
        return tpn_fail(t->handle.ctx, TPN_ERROR_READ_ONLY, "the tensor wraps read-only memory");
    for (int axis = 0; axis < l->rank && !l->contiguous; axis++)
        if (l->stride[axis] == 0 && l->dim[axis] > 1)
            return tpn_fail(t->handle.ctx, TPN_ERROR_READ_ONLY,
                            "the tensor is a broadcast view, whose elements overlap; copy it with tpn_clone");
    return true;
}

static bool may_share_bytes(const view *a, const view *b) {
    byte_span x = tpn_span_of(a), y = tpn_span_of(b);
    uintptr_t p = (uintptr_t)a->data, q = (uintptr_t)b->data;
    return a->buffer == b->buffer && p + (uintptr_t)x.low < q + (uintptr_t)y.high &&
           q + (uintptr_t)y.low < p + (uintptr_t)x.high;
}

/* The tape does not record a write, so a backward pass must know which ops came after it. */
static tpn_status end_write(tpn_context *ctx, const tensor *t) {
    if (!ctx->status && count_of(t) > 0 && !t->owner->first_write) t->owner->first_write = ctx->generation;
    return ctx->status;
}

tpn_status tpn_copy(tpn_tensor to, tpn_tensor from) {
    tensor *t[2];
    tpn_context *ctx = enter_all("copy", 2, (tpn_tensor[]){to, from}, t);
    if (ctx->status || !check_writable(t[0]) || !tpn_check_same_dtype(t[0], t[1]) ||
        !tpn_check_broadcasts_to(ctx, layout_of(t[1]), layout_of(t[0])))
        return ctx->status;
    region_mark mark = region_position(&ctx->scoped);
    tensor *source =
        may_share_bytes(&t[0]->view, &t[1]->view) ? tpn_convert(ctx, t[1], dtype_of(t[1])) : t[1];
    tpn_map_over(ctx, t[0], FORMULA_copy, dtype_of(t[0]), INPUTS(source));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return end_write(ctx, t[0]);
}

tpn_status tpn_write(tpn_tensor t, const void *in, size_t bytes) {
    tensor *x = enter(t, "write");
    if (!x || !check_writable(x) || !check_buffer(x, in, bytes, true)) return tpn_error(t.ctx);
    tpn_context *ctx = t.ctx;
    if (layout_of(x)->contiguous && ctx->backend->shares_host_memory) {
        if (upload(ctx, x, in)) mark_written(ctx, x);
        return end_write(ctx, x);
    }
    /* A kernel does the overwriting, as only it can follow strides and see a fault on the device. */
    region_mark mark = region_position(&ctx->scoped);
    tensor *staged = upload(ctx, new_tensor(ctx, dtype_of(x), layout_of(x)), in);
    tpn_map_over(ctx, x, FORMULA_copy, dtype_of(x), INPUTS(staged));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return end_write(ctx, x);
}

/* Checks a typed array against the tensor, and gives the tensor's size. */
static bool check_array(tpn_tensor h, const char *call, tpn_dtype dtype, int64_t count, bool exact,
                        size_t *bytes) {
    const tensor *t = enter(h, call);
    if (!t) return false;
    if (dtype != dtype_of(t))
        return tpn_fail(h.ctx, TPN_ERROR_DTYPE,
                        "the array is %s, but the tensor is %s; convert with tpn_cast", tpn_dtype_name(dtype),
                        tpn_dtype_name(dtype_of(t)));
    if (count < count_of(t) || (exact && count > count_of(t)))
        return tpn_fail(h.ctx, TPN_ERROR_ARGUMENT, "the array has %lld elements, but %s has %lld",
                        (long long)count, SHAPE_TEXT(layout_of(t)), (long long)count_of(t));
    *bytes = (size_t)bytes_of(t);
    return true;
}

tpn_status tpn_read_typed(tpn_tensor t, tpn_dtype dtype, void *out, int64_t count) {
    size_t bytes = 0;
    return check_array(t, "read", dtype, count, false, &bytes) ? tpn_read(t, out, bytes) : tpn_error(t.ctx);
}

tpn_status tpn_write_typed(tpn_tensor t, tpn_dtype dtype, const void *in, int64_t count) {
    size_t bytes = 0;
    return check_array(t, "write", dtype, count, true, &bytes) ? tpn_write(t, in, bytes) : tpn_error(t.ctx);
}

tpn_tensor tpn_to(tpn_context *ctx, tpn_tensor t) {
    if (!begin_call(ctx, "to") || !check_not_capturing(ctx, "take values from the host")) return failed(ctx);
    tensor *x = tpn_valid(t) ? look_up(t) : NULL;
    if (!x)
        return handle_of(ctx, tpn_bad_handle(ctx, (tpn_tensor){t.ctx ? ctx : NULL, t.slot, t.generation}));
    tensor *copy = new_tensor(ctx, dtype_of(x), tpn_contiguous_layout(ctx, &ctx->scoped, layout_of(x)));
    if (!copy) return failed(ctx);

    region_mark mark = region_position(&ctx->scoped);
    bool direct = ctx->backend->shares_host_memory;
    void *host = direct ? copy->view.data : allocate(ctx, &ctx->scoped.host, (uint64_t)bytes_of(x));
    if (host && (!begin_call(t.ctx, "to") || download(t.ctx, x, dtype_of(x), host)))
        tpn_fail(ctx, t.ctx->status, "the tensor's own context has an error: %s", t.ctx->message);
    if (!direct) upload(ctx, copy, host);
    tpn_rewind(ctx, &ctx->scoped, mark);
    return handle_of(ctx, copy);
}
