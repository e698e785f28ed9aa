#include "io/narrowing.h"

/* The least magnitude that rounds to infinity: half a last place above the largest finite value. */
static double overflow_threshold(tpn_dtype dtype) {
    switch (dtype) {
    case TPN_F16: return 0x1.ffep15;
    case TPN_BF16: return 0x1.ffp127;
    case TPN_F32: return 0x1.ffffffp127;
    default: return INF;
    }
}

static const void *on_host(tpn_context *ctx, const tensor *t) {
    if (ctx->backend->shares_host_memory) return t->view.data;
    void *copy = allocate(ctx, &ctx->scoped.host, (uint64_t)bytes_of(t));
    if (copy) tpn_read(t->handle, copy, (size_t)bytes_of(t));
    return copy;
}

bool tpn_check_narrowing(tpn_context *ctx, const char *name, const tensor *saved, tpn_dtype dtype) {
    if (ctx->status) return false;
    double threshold = overflow_threshold(dtype);
    if (overflow_threshold(dtype_of(saved)) <= threshold) return true;
    region_mark mark = region_position(&ctx->scoped);
    const void *elements = on_host(ctx, saved);
    for (int64_t i = 0; i < count_of(saved) && !ctx->status; i++) {
        double value = read_element_f64(dtype_of(saved), elements, i);
        if (isfinite(value) && fabs(value) >= threshold)
            tpn_fail(ctx, TPN_ERROR_DTYPE, "element %lld of \"%.80s\" is %g, which is too large for %s",
                     (long long)i, name, value, tpn_dtype_name(dtype));
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    return !ctx->status;
}
