/* Tensors made from a number, or around the caller's memory. */
#include "src/compute.h"

static tpn_tensor full(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, double value) {
    if (!begin_call(ctx, call) || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    return handle_of(ctx, tpn_filled(ctx, &ctx->scoped, dtype, tpn_new_layout(ctx, shape), value));
}

tpn_tensor tpn_full(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, double value) {
    return full("full", ctx, dtype, shape, value);
}

tpn_tensor tpn_scalar(tpn_context *ctx, tpn_dtype dtype, double value) {
    return full("scalar", ctx, dtype, TPN_SCALAR, value);
}

tpn_tensor tpn_zeros(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    return full("zeros", ctx, dtype, shape, 0);
}
tpn_tensor tpn_ones(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    return full("ones", ctx, dtype, shape, 1);
}

tpn_tensor tpn_arange(tpn_context *ctx, tpn_dtype dtype, int64_t n) {
    if (!begin_call(ctx, "arange") || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    return handle_of(ctx, tpn_convert(ctx, OFFSETS(tpn_new_layout(ctx, TPN_SHAPE(n))), dtype));
}

static uint64_t distance(int64_t stride) { return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride; }

/* Elements are surely apart if each axis steps over all that the axes of shorter steps reach. */
static bool may_overlap(const layout *l) {
    for (int axis = 0; axis < l->rank; axis++) {
        uint64_t step = distance(l->stride[axis]), reach = 0;
        for (int other = 0; other < l->rank; other++)
            if (other != axis && distance(l->stride[other]) <= step)
                reach += distance(l->stride[other]) * (uint64_t)(l->dim[other] - 1);
        if (l->dim[axis] > 1 && step <= reach) return true;
    }
    return false;
}

static shape_text strides_text(tpn_strides strides) {
    tpn_shape shape = {strides.rank, {0}};
    memcpy(shape.dim, strides.bytes, sizeof shape.dim);
    return tpn_shape_text(shape);
}

static const layout *with_strides(tpn_context *ctx, layout l, tpn_strides strides, tpn_dtype dtype,
                                  bool read_only) {
    if (strides.rank != l.rank)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "%s needs %d strides, not %d", SHAPE_TEXT(&l), l.rank,
                        strides.rank);
    uint64_t reach_left = PTRDIFF_MAX / 2;
    for (int axis = 0; axis < l.rank && l.count > 0; axis++) {
        int64_t bytes = strides.bytes[axis];
        if (l.dim[axis] == 1) continue;
        if (bytes % element_size(dtype))
            return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                            "strides count bytes, and %lld is no multiple of %s's size", (long long)bytes,
                            tpn_dtype_name(dtype));
        if (distance(bytes) > reach_left / (uint64_t)(l.dim[axis] - 1))
            return tpn_fail(ctx, TPN_ERROR_MEMORY, "strides %s reach past all memory",
                            strides_text(strides).text);
        reach_left -= distance(bytes) * (uint64_t)(l.dim[axis] - 1);
        l.stride[axis] = bytes / element_size(dtype);
    }
    if (!read_only && l.count > 0 && may_overlap(&l))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                        "elements of %s may overlap at strides of %s bytes; use tpn_wrap_strided_const",
                        SHAPE_TEXT(&l), strides_text(strides).text);
    return tpn_copy_layout(ctx, &l);
}

static void check_reachable(tpn_context *ctx, const void *data) {
    if (ctx->status || ctx->backend->shares_host_memory) return;
    const char *foreign = ctx->backend->foreign_memory(ctx->device, data);
    tpn_report_fault(ctx);
    if (foreign)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                 "the data is in %s, not on this context's card; copy it with tpn_from or tpn_to", foreign);
}

static tpn_tensor wrap(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape,
                       const tpn_strides *strides, const void *data, bool read_only) {
    if (!begin_call(ctx, call) || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    const layout *l = tpn_new_layout(ctx, shape);
    if (l && strides) l = with_strides(ctx, *l, *strides, dtype, read_only);
    if (!l) return failed(ctx);
    if (!data && l->count > 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is NULL");
    if ((uintptr_t)data % tpn_dtype_size(dtype))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is not aligned for %s; copy it with tpn_from",
                 tpn_dtype_name(dtype));
    if (l->count > 0) check_reachable(ctx, data);
    /* An empty tensor still has an address, which nothing reads. */
    tensor *t = tpn_new_header(ctx, &ctx->scoped,
                               (view){data ? without_const(data) : ctx, l, dtype, IN_MEMORY, NULL});
    if (t) t->read_only = read_only;
    return handle_of(ctx, t);
}

tpn_tensor tpn_wrap(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, void *data) {
    return wrap("wrap", ctx, dtype, shape, NULL, data, false);
}

tpn_tensor tpn_wrap_const(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data) {
    return wrap("wrap_const", ctx, dtype, shape, NULL, data, true);
}

tpn_tensor tpn_wrap_strided(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, tpn_strides strides,
                            void *data) {
    return wrap("wrap_strided", ctx, dtype, shape, &strides, data, false);
}

tpn_tensor tpn_wrap_strided_const(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, tpn_strides strides,
                                  const void *data) {
    return wrap("wrap_strided_const", ctx, dtype, shape, &strides, data, true);
}
