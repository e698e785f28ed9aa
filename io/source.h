/* The bytes that a parser reads, in order: from a file, a pipe or memory, and perhaps through gzip.
 * Failures go to the context. While one is pending, reads give nothing. */
#ifndef TAPELINE_IO_SOURCE_H
#define TAPELINE_IO_SOURCE_H

#include "io/call.h"

enum { SOURCE_BUFFER_SIZE = 8 << 10 };
#define UNKNOWN_SIZE UINT64_MAX

typedef struct {
    tpn_context *ctx;
    file_call call;
    FILE *file;                /* NULL for memory */
    struct inflater *inflater; /* NULL unless the bytes are gzipped */
    uint64_t left;             /* how much more reads will give; UNKNOWN_SIZE for a pipe or gzip */
    /* What its first bytes suggest, such as "a GGUF file", for a parser that refuses it; or NULL. */
    const char *looks_like;
    const unsigned char *next; /* the stored bytes that are at hand */
    size_t available;
    unsigned char buffer[SOURCE_BUFFER_SIZE];
} source;

/* These begin the public call, and return s. Close it whether or not it opened: that ends the call, as
 * tpn_end_file_call does. They refuse a pointer that Git holds in place of a file. */
source *tpn_source_open_file(source *s, tpn_context *ctx, const char *call, const char *path);
source *tpn_source_open_memory(source *s, tpn_context *ctx, const char *call, const void *data, size_t size);
bool tpn_source_close(source *s, bool has_result);

/* The same for a source that lasts until the end of the enclosing block. */
#define FROM_FILE(ctx, call, path) tpn_source_open_file(&(source){0}, ctx, call, path)
#define FROM_MEMORY(ctx, call, data, size) tpn_source_open_memory(&(source){0}, ctx, call, data, size)

/* Before the first read: if the bytes are gzipped, reads will give what they hold. */
void tpn_source_allow_gzip(source *s);

/* Reads up to `size` bytes, and returns how many: fewer only at the end or on failure. */
size_t tpn_source_read_some(source *s, void *to, size_t size);

/* Each of these fails saying that `part`, such as "the header", is cut short. The first reads nothing, and
 * trusts a source of unknown size. Skipping is not for gzip. */
bool tpn_source_check_holds(const source *s, uint64_t size, const char *part);
bool tpn_source_read(source *s, void *to, size_t size, const char *part);
bool tpn_source_skip(source *s, uint64_t size, const char *part);

/* These read into heap memory, which the caller frees, and put a 0 after the bytes; NULL on failure. The
 * memory grows only as bytes arrive, so the size may be an unchecked claim. */
void *tpn_source_read_claimed(source *s, uint64_t size, const char *part);
void *tpn_source_read_at_most(source *s, uint64_t most, size_t *got);

/* Fails if any byte is left, or if gzip's checksum is missing or wrong. */
bool tpn_source_expect_end(source *s);

#endif
