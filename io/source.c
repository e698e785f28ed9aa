#include "io/source.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum {
    LONGEST_NAME = 200,        /* of a longer one a message shows the end, to leave room for the cause */
    FIRST_CAPACITY = 64 << 10, /* what a claim gets on trust */
    LARGEST_PIECE = 1 << 30,   /* zlib counts in 32 bits */
    GZIP_FORMAT = 16 + MAX_WBITS
};

struct inflater {
    z_stream stream;
    bool member_ended; /* a gzip file is one or more members, each with its checksum */
};

static size_t smaller(uint64_t a, uint64_t b) { return (size_t)(a < b ? a : b); }

void *tpn_source_fail(const source *s, tpn_status status, const char *format, ...) {
    char cause[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    size_t length = strlen(s->name);
    size_t hidden = length - smaller(length, LONGEST_NAME);
    return tpn_fail(s->ctx, status, "%s%s: %s", hidden ? "..." : "", s->name + hidden, cause);
}

/* ---- The stored bytes ---- */

void tpn_source_open_file(source *s, tpn_context *ctx, const char *path) {
    *s = (source){.ctx = ctx, .name = path};
    if (!path) {
        s->name = "";
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the path is NULL");
        return;
    }
    s->file = fopen(path, "rb");
    if (!s->file) tpn_source_fail(s, TPN_ERROR_FILE, "cannot open it: %s", strerror(errno));
}

void tpn_source_open_memory(source *s, tpn_context *ctx, const void *bytes, size_t size) {
    *s = (source){.ctx = ctx, .name = "the buffer", .next = bytes, .available = size};
    if (!bytes && size > 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the buffer is NULL");
}

void tpn_source_close(source *s) {
    if (s->inflater) inflateEnd(&s->inflater->stream);
    free(s->inflater);
    if (s->file) (void)fclose(s->file);
}

/* Brings stored bytes to hand if none are. False at their end, or on failure. */
static bool fetch(source *s) {
    if (s->available == 0 && s->file && !s->ctx->status) {
        s->next = s->buffer;
        s->available = fread(s->buffer, 1, sizeof s->buffer, s->file);
        if (ferror(s->file)) tpn_source_fail(s, TPN_ERROR_FILE, "cannot read it: %s", strerror(errno));
    }
    return s->available > 0 && !s->ctx->status;
}

static void consume(source *s, size_t count) {
    s->next += count;
    s->available -= count;
}

static size_t copy_stored(source *s, unsigned char *to, size_t size) {
    size_t done = 0;
    while (done < size && fetch(s)) {
        size_t count = smaller(size - done, s->available);
        memcpy(to + done, s->next, count);
        consume(s, count);
        done += count;
    }
    return done;
}

/* ---- gzip ---- */

void tpn_source_allow_gzip(source *s) {
    if (!fetch(s) || s->available < 2 || memcmp(s->next, "\x1f\x8b", 2) != 0) return;
    s->inflater = calloc(1, sizeof *s->inflater);
    if (!s->inflater || inflateInit2(&s->inflater->stream, GZIP_FORMAT) != Z_OK)
        tpn_source_fail(s, TPN_ERROR_MEMORY, "out of memory for gzip");
}

static size_t inflate_stored(source *s, unsigned char *to, size_t size) {
    z_stream *z = &s->inflater->stream;
    size_t done = 0;
    while (done < size && !s->ctx->status) {
        bool has_input = fetch(s);
        if (s->inflater->member_ended && !has_input) break;
        if (s->inflater->member_ended) inflateReset(z);

        z->next_in = s->next;
        z->avail_in = (uInt)smaller(s->available, LARGEST_PIECE);
        z->next_out = to + done;
        z->avail_out = (uInt)smaller(size - done, LARGEST_PIECE);
        int result = inflate(z, Z_NO_FLUSH);
        consume(s, (size_t)(z->next_in - s->next));
        done = (size_t)(z->next_out - to);

        s->inflater->member_ended = result == Z_STREAM_END;
        if (result == Z_BUF_ERROR) /* no progress, though there was room */
            tpn_source_fail(s, TPN_ERROR_FORMAT, "the gzip stream is cut short");
        else if (result == Z_MEM_ERROR)
            tpn_source_fail(s, TPN_ERROR_MEMORY, "out of memory for gzip");
        else if (result != Z_OK && result != Z_STREAM_END)
            tpn_source_fail(s, TPN_ERROR_FORMAT, "the gzip stream is damaged: %s", z->msg ? z->msg : "");
    }
    return done;
}

/* ---- Reading ---- */

size_t tpn_source_read_some(source *s, void *to, size_t size) {
    return s->inflater ? inflate_stored(s, to, size) : copy_stored(s, to, size);
}

static bool check_complete(const source *s, uint64_t got, uint64_t size, const char *part) {
    if (got < size)
        tpn_source_fail(s, TPN_ERROR_FORMAT, "%s is cut short: %llu of %llu bytes", part,
                        (unsigned long long)got, (unsigned long long)size);
    return !s->ctx->status;
}

bool tpn_source_read(source *s, void *to, size_t size, const char *part) {
    return check_complete(s, tpn_source_read_some(s, to, size), size, part);
}

void *tpn_source_read_claimed(source *s, uint64_t size, const char *part) {
    unsigned char *bytes = NULL;
    size_t got = 0;
    size_t capacity = 0;
    do {
        capacity = smaller(smaller(size, SIZE_MAX - 1), got ? 2 * (uint64_t)got : FIRST_CAPACITY);
        unsigned char *grown = realloc(bytes, capacity + 1); /* never 0 bytes */
        if (!grown) {
            tpn_source_fail(s, TPN_ERROR_MEMORY, "out of memory for %s, of %llu bytes", part,
                            (unsigned long long)size);
            break;
        }
        bytes = grown;
        got += tpn_source_read_some(s, bytes + got, capacity - got);
    } while (got == capacity && got < size);

    if (check_complete(s, got, size, part)) return bytes;
    free(bytes);
    return NULL;
}

bool tpn_source_expect_end(source *s) {
    unsigned char extra = 0;
    if (tpn_source_read_some(s, &extra, 1))
        tpn_source_fail(s, TPN_ERROR_FORMAT, "it is longer than its header says");
    return !s->ctx->status;
}
