/* The sticky error. */
#include "src/context.h"

#include <stdarg.h>

void *tpn_fail(tpn_context *ctx, tpn_status status, const char *format, ...) {
    if (ctx->status) return NULL;
    ctx->status = status;
    size_t length = (size_t)snprintf(ctx->message, MESSAGE_SIZE, "%.64s: ", ctx->call);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(ctx->message + length, MESSAGE_SIZE - length, format, arguments);
    va_end(arguments);
    return NULL;
}

void tpn_blame(tpn_context *ctx, const char *call) {
    if (!ctx->status || !ctx->backend || ctx->device->fault.status) return;
    char old[MESSAGE_SIZE];
    memcpy(old, ctx->message, MESSAGE_SIZE);
    tpn_status status = ctx->status;
    ctx->status = TPN_OK;
    ctx->call = call;
    tpn_fail(ctx, status, "%s", strchr(old, ':') + 2);
}

void *tpn_out_of_memory(tpn_context *ctx, uint64_t bytes) {
    const char *advice = ctx->scoped.host.fixed ? "; give the context a larger memory_size" : "";
    return tpn_fail(ctx, TPN_ERROR_MEMORY, "out of memory for %llu more bytes%s", (unsigned long long)bytes,
                    advice);
}

void tpn_report_fault(tpn_context *ctx) {
    const device_fault *fault = &ctx->device->fault;
    if (fault->status == TPN_ERROR_INDEX) {
        ctx->call = fault->text;
        tpn_fail(ctx, fault->status, "index %lld is out of range for an axis of size %lld",
                 (long long)fault->index, (long long)fault->bound);
    } else if (fault->status) {
        tpn_fail(ctx, fault->status, "the device failed: %s", fault->text);
    }
}

tpn_status tpn_error(const tpn_context *ctx) { return (ctx ? ctx : tpn_no_context())->status; }

const char *tpn_error_message(const tpn_context *ctx) { return (ctx ? ctx : tpn_no_context())->message; }

tpn_status tpn_sync(tpn_context *ctx) {
    if (begin_call(ctx, "sync")) {
        ctx->backend->sync(ctx->device);
        tpn_report_fault(ctx);
    }
    return tpn_error(ctx);
}

void tpn_clear_error(tpn_context *ctx) {
    if (!ctx || !ctx->backend) return;
    ctx->status = TPN_OK;
    ctx->message[0] = '\0';
    ctx->backend->clear_fault(ctx->device);
}
