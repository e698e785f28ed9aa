#include "io/call.h"

#include <stdarg.h>
#include <stdlib.h>

enum { LONGEST_NAME = 120 }; /* of a longer one a message shows the end, to leave space for the cause */

file_call tpn_begin_file_call(tpn_context *ctx, const char *name) {
    return begin_call(ctx, name) ? (file_call){name, NULL, region_position(&ctx->scoped)} : (file_call){0};
}

/* A message quotes the file, whose line ends and escapes must not act on a log or a terminal. */
static void hide_controls(char *message) {
    for (; *message; message++)
        if ((unsigned char)*message < ' ' || *message == '\x7F') *message = '?';
}

bool tpn_end_file_call(tpn_context *ctx, const file_call *call, bool has_result) {
    if (!call->name) return false;
    tpn_blame(ctx, call->name);
    size_t length = call->file ? strlen(call->file) : 0;
    size_t hidden = length > LONGEST_NAME ? length - LONGEST_NAME : 0;
    if (ctx->status && length) tpn_explain(ctx, "%s%s", hidden ? "..." : "", call->file + hidden);
    if (ctx->status) hide_controls(ctx->message);
    if (ctx->status || !has_result) tpn_rewind(ctx, &ctx->scoped, call->before);
    return !ctx->status;
}

bool tpn_check_array(tpn_context *ctx, const char *name, int count, const void *array) {
    if (count < 0 || (count > 0 && !array))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "%s is NULL or its count negative", name);
    return !ctx->status;
}

void *tpn_heap_array(tpn_context *ctx, uint64_t count, size_t each) {
    if (ctx->status) return NULL;
    void *array = count < SIZE_MAX / each ? calloc(count ? (size_t)count : 1, each) : NULL;
    return array ? array
                 : tpn_fail(ctx, TPN_ERROR_MEMORY, "out of memory for %.0f bytes",
                            (double)count * (double)each);
}

void tpn_list(listing *l, const char *format, ...) {
    enum { CAPACITY = sizeof l->text - sizeof " and 9223372036854775807 more" };
    char item[CAPACITY - 3];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);

    char *end = l->text + l->length;
    size_t available = sizeof l->text - l->length;
    if (l->count++ == l->shown && l->length + 2 + strlen(item) < CAPACITY)
        l->length += (size_t)snprintf(end, available, "%s%s", l->shown++ ? ", " : "", item);
    else
        (void)snprintf(end, available, " and %lld more", (long long)(l->count - l->shown));
}
