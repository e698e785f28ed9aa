/* The sticky error. */
#include "src/context.h"

#include <stdarg.h>

void tpn_set_error(tpn_context *ctx, tpn_status status, const char *format, ...) {
    if (ctx->status) return;
    ctx->status = status;
    size_t length = (size_t)snprintf(ctx->message, MESSAGE_SIZE, "%.64s: ", ctx->call);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(ctx->message + length, MESSAGE_SIZE - length, format, arguments);
    va_end(arguments);
}

/* Writes a pending message again. A fault keeps its own, as it may surface in any later call. */
static void reword(tpn_context *ctx, const char *call, const char *about) {
    if (!ctx->status || !ctx->backend || ctx->device->fault.status) return;
    char old[MESSAGE_SIZE];
    memcpy(old, ctx->message, MESSAGE_SIZE);
    char *colon = strstr(old, ": ");
    *colon = '\0';
    tpn_status status = ctx->status;
    const char *at_work = ctx->call;
    ctx->status = TPN_OK;
    ctx->call = call ? call : old;
    tpn_fail(ctx, status, "%s%s%s", about, *about ? ": " : "", colon + 2);
    ctx->call = at_work;
}

void tpn_blame(tpn_context *ctx, const char *call) { reword(ctx, call, ""); }

void tpn_explain(tpn_context *ctx, const char *format, ...) {
    char about[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(about, sizeof about, format, arguments);
    va_end(arguments);
    reword(ctx, NULL, about);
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
        tpn_fail(ctx, fault->status, "%s%s", fault->status == TPN_ERROR_DEVICE ? "the device failed: " : "",
                 fault->text);
    }
}

tpn_status tpn_error(const tpn_context *ctx) { return (ctx ? ctx : tpn_no_context())->status; }

const char *tpn_error_message(const tpn_context *ctx) { return (ctx ? ctx : tpn_no_context())->message; }

tpn_status tpn_sync(tpn_context *ctx) {
    if (begin_call(ctx, "sync") && check_not_capturing(ctx, "wait for the device")) {
        ctx->backend->sync(ctx->device);
        tpn_report_fault(ctx);
    }
    return tpn_error(ctx);
}

void tpn_clear_error(tpn_context *ctx) {
    if (!ctx || !ctx->backend) return;
    if (ctx->capture && (ctx->status == TPN_ERROR_MEMORY || ctx->status == TPN_ERROR_RECORDING))
        ctx->capture->spoiled = ctx->status;
    ctx->status = TPN_OK;
    ctx->message[0] = '\0';
    ctx->backend->clear_fault(ctx->device);
}
