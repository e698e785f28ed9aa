/* Tensors made from a number, or around the caller's memory. */
#include "src/compute.h"

static tpn_tensor full(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, double value) {
    if (!begin_call(ctx, call) || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    return handle_of(ctx, tpn_filled(ctx, &ctx->scoped, dtype, tpn_dense_layout(ctx, shape), value));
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
    return handle_of(ctx, tpn_convert(ctx, OFFSETS(tpn_dense_layout(ctx, TPN_SHAPE(n))), dtype));
}

static tpn_tensor wrap(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data,
                       bool read_only) {
    if (!begin_call(ctx, call) || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    const layout *l = tpn_dense_layout(ctx, shape);
    if (!l) return failed(ctx);
    if (!data && l->count > 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is NULL");
    if ((uintptr_t)data % tpn_dtype_size(dtype))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is not aligned for %s; copy it with tpn_from",
                 tpn_dtype_name(dtype));
    /* An empty tensor still has an address, which nothing reads. */
    tensor *t =
        tpn_new_record(ctx, &ctx->scoped, (view){data ? without_const(data) : ctx, l, dtype, IN_MEMORY});
    if (t) t->read_only = read_only;
    return handle_of(ctx, t);
}

tpn_tensor tpn_wrap(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, void *data) {
    return wrap("wrap", ctx, dtype, shape, data, false);
}

tpn_tensor tpn_wrap_const(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data) {
    return wrap("wrap_const", ctx, dtype, shape, data, true);
}
