#include "io/sink.h"

#include <errno.h>

sink tpn_sink_to_memory(tpn_context *ctx, const char *call) {
    return (sink){.ctx = or_no_context(ctx), .call = tpn_begin_file_call(ctx, call)};
}

sink tpn_sink_to_file(tpn_context *ctx, const char *call, const char *path) {
    sink s = tpn_sink_to_memory(ctx, call);
    s.call.file = path;
    if (!path) tpn_fail(s.ctx, TPN_ERROR_ARGUMENT, "the path is NULL");
    return s;
}

static void fail_to_write(const sink *s) {
    tpn_fail(s->ctx, TPN_ERROR_FILE, "cannot write it: %s", strerror(errno));
}

void tpn_sink_open(sink *s, uint64_t size) {
    if (s->ctx->status) return;
    if (!s->call.file)
        s->memory = allocate(s->ctx, &s->ctx->scoped.host, size);
    else if (!tpn_begin_replacement(&s->out, s->call.file))
        fail_to_write(s);
}

void tpn_sink_write(sink *s, const void *data, size_t size) {
    if (s->ctx->status || size == 0) return;
    if (s->memory)
        memcpy(s->memory + s->written, data, size);
    else if (fwrite(data, 1, size, s->out.file) < size)
        fail_to_write(s);
    s->written += size;
}

tpn_bytes tpn_sink_close(sink *s) {
    if (s->call.file && !tpn_end_replacement(&s->out, !s->ctx->status)) fail_to_write(s);
    return tpn_end_file_call(s->ctx, &s->call, s->memory) ? (tpn_bytes){s->memory, s->written}
                                                          : (tpn_bytes){0};
}
