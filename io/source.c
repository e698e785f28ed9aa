#include "io/source.h"

#include "io/file_kind.h"
#include "io/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum {
    FIRST_CAPACITY = 64 << 10, /* what a claim gets on trust */
    LARGEST_PIECE = 1 << 30,   /* zlib counts in 32 bits */
    GZIP_FORMAT = 16 + MAX_WBITS
};

struct inflater {
    z_stream stream;
    bool member_ended; /* a gzip file is one or more members, each with its checksum */
};

static size_t smaller(uint64_t a, uint64_t b) { return (size_t)(a < b ? a : b); }

/* ---- The stored bytes ---- */

static size_t read_file(const source *s, void *to, size_t size) {
    size_t got = fread(to, 1, size, s->file);
    if (ferror(s->file)) tpn_fail(s->ctx, TPN_ERROR_FILE, "cannot read it: %s", strerror(errno));
    return got;
}

/* Brings stored bytes to hand if none are. False at their end, or on failure. */
static bool fetch(source *s) {
    if (s->available == 0 && s->file && !s->ctx->status) {
        s->next = s->buffer;
        s->available = read_file(s, s->buffer, sizeof s->buffer);
    }
    return s->available > 0 && !s->ctx->status;
}

static void look_at_start(source *s) {
    if (!fetch(s)) return;
    const file_kind *kind = tpn_file_kind(s->next, smaller(s->available, SOURCE_BUFFER_SIZE));
    if (kind && kind->is_pointer) tpn_fail(s->ctx, TPN_ERROR_FORMAT, "it is %s", kind->description);
    if (kind) s->looks_like = kind->description;
}

static bool begin(source *s, tpn_context *ctx, const char *call) {
    *s = (source){.ctx = or_no_context(ctx), .call = tpn_begin_file_call(ctx, call), .left = UNKNOWN_SIZE};
    return s->call.name;
}

source *tpn_source_open_file(source *s, tpn_context *ctx, const char *call, const char *path) {
    if (!begin(s, ctx, call)) return s;
    s->call.file = path;
    s->file = path ? tpn_open_to_read(path) : tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the path is NULL");
    if (!s->file) tpn_fail(ctx, TPN_ERROR_FILE, "cannot open it: %s", strerror(errno));
    uint64_t size = s->file ? tpn_file_size(s->file) : 0;
    if (size > 0) s->left = size;
    look_at_start(s);
    return s;
}

source *tpn_source_open_memory(source *s, tpn_context *ctx, const char *call, const void *data, size_t size) {
    if (!begin(s, ctx, call)) return s;
    if (!data && size > 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the data is NULL");
    s->next = data;
    s->left = s->available = size;
    look_at_start(s);
    return s;
}

bool tpn_source_close(source *s, bool has_result) {
    if (s->inflater) inflateEnd(&s->inflater->stream);
    free(s->inflater);
    if (s->file) (void)fclose(s->file);
    return tpn_end_file_call(s->ctx, &s->call, has_result);
}

static void consume(source *s, size_t count) {
    s->next += count;
    s->available -= count;
    if (s->left != UNKNOWN_SIZE) s->left -= smaller(count, s->left);
}

static size_t copy_stored(source *s, unsigned char *to, size_t size) {
    size_t done = 0;
    while (done < size && fetch(s)) {
        size_t count = smaller(size - done, s->available);
        memcpy(to + done, s->next, count);
        consume(s, count);
        done += count;
        if (!s->file || size - done < sizeof s->buffer) continue;
        count = read_file(s, to + done, size - done); /* past the buffer, which is empty */
        if (s->left != UNKNOWN_SIZE) s->left -= smaller(count, s->left);
        done += count;
    }
    return done;
}

/* ---- gzip ---- */

void tpn_source_allow_gzip(source *s) {
    if (!fetch(s) || s->available < 2 || memcmp(s->next, "\x1f\x8b", 2) != 0) return;
    s->left = UNKNOWN_SIZE;
    s->looks_like = NULL;
    s->inflater = calloc(1, sizeof *s->inflater);
    if (!s->inflater || inflateInit2(&s->inflater->stream, GZIP_FORMAT) != Z_OK)
        tpn_fail(s->ctx, TPN_ERROR_MEMORY, "out of memory for gzip");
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
        if (result == Z_BUF_ERROR) /* no progress, though there was space */
            tpn_fail(s->ctx, TPN_ERROR_FORMAT, "the gzip stream is cut short");
        else if (result == Z_MEM_ERROR)
            tpn_fail(s->ctx, TPN_ERROR_MEMORY, "out of memory for gzip");
        else if (result != Z_OK && result != Z_STREAM_END)
            tpn_fail(s->ctx, TPN_ERROR_FORMAT, "the gzip stream is damaged: %s", z->msg ? z->msg : "");
    }
    return done;
}

/* ---- Reading ---- */

size_t tpn_source_read_some(source *s, void *to, size_t size) {
    return s->inflater ? inflate_stored(s, to, size) : copy_stored(s, to, size);
}

static bool check_complete(const source *s, uint64_t got, uint64_t size, const char *part) {
    if (got < size)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "%s is cut short: %llu of %llu bytes", part,
                 (unsigned long long)got, (unsigned long long)size);
    return !s->ctx->status;
}

bool tpn_source_read(source *s, void *to, size_t size, const char *part) {
    return check_complete(s, tpn_source_read_some(s, to, size), size, part);
}

bool tpn_source_check_holds(const source *s, uint64_t size, const char *part) {
    return check_complete(s, s->left, size, part);
}

bool tpn_source_skip(source *s, uint64_t size, const char *part) {
    if (!tpn_source_check_holds(s, size, part)) return false;
    uint64_t done = 0;
    while (done < size && fetch(s)) {
        size_t count = smaller(size - done, s->available);
        consume(s, count);
        done += count;
        size_t leap = s->file && s->left != UNKNOWN_SIZE ? smaller(size - done, LARGEST_PIECE) : 0;
        if (leap == 0 || fseek(s->file, (long)leap, SEEK_CUR) != 0) continue;
        s->left -= leap;
        done += leap;
    }
    return check_complete(s, done, size, part);
}

void *tpn_source_read_at_most(source *s, uint64_t most, size_t *got) {
    unsigned char *bytes = NULL;
    uint64_t trusted = s->left == UNKNOWN_SIZE ? FIRST_CAPACITY : s->left + 1;
    for (*got = 0; !s->ctx->status; trusted = 2 * (uint64_t)*got) {
        size_t capacity = smaller(smaller(most, trusted), SIZE_MAX - 1);
        unsigned char *grown = realloc(bytes, capacity + 1);
        if (!grown) {
            tpn_fail(s->ctx, TPN_ERROR_MEMORY, "out of memory for %llu bytes", (unsigned long long)capacity);
            break;
        }
        bytes = grown;
        *got += tpn_source_read_some(s, bytes + *got, capacity - *got);
        bytes[*got] = 0;
        if (*got < capacity || *got == most) break;
    }
    if (!s->ctx->status) return bytes;
    free(bytes);
    return NULL;
}

void *tpn_source_read_claimed(source *s, uint64_t size, const char *part) {
    size_t got = 0;
    void *bytes = tpn_source_check_holds(s, size, part) ? tpn_source_read_at_most(s, size, &got) : NULL;
    if (check_complete(s, got, size, part)) return bytes;
    free(bytes);
    return NULL;
}

bool tpn_source_expect_end(source *s) {
    unsigned char extra = 0;
    if (tpn_source_read_some(s, &extra, 1))
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "it is longer than its header says");
    return !s->ctx->status;
}
