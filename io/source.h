/* The bytes that a parser reads, in order: from a file, a pipe or memory, and perhaps through gzip.
 *
 * Failures go to the context and name the source. While one is pending, reads give nothing. */
#ifndef TAPELINE_IO_SOURCE_H
#define TAPELINE_IO_SOURCE_H

#include "src/context.h"

enum { SOURCE_BUFFER_SIZE = 16 << 10 };

typedef struct {
    tpn_context *ctx;
    const char *name;
    FILE *file;                /* NULL for memory */
    struct inflater *inflater; /* NULL unless the bytes are gzipped */
    const unsigned char *next; /* the stored bytes that are at hand */
    size_t available;
    unsigned char buffer[SOURCE_BUFFER_SIZE];
} source;

/* Close a source whether or not it opened. */
void tpn_source_open_file(source *s, tpn_context *ctx, const char *path);
void tpn_source_open_memory(source *s, tpn_context *ctx, const void *bytes, size_t size);
void tpn_source_close(source *s);

/* Before the first read: if the bytes are gzipped, reads will give what they hold. */
void tpn_source_allow_gzip(source *s);

/* Reads up to `size` bytes, and returns how many: fewer only at the end or on failure. */
size_t tpn_source_read_some(source *s, void *to, size_t size);

/* Reads exactly `size` bytes, or fails saying that `part`, such as "the header", is cut short. */
bool tpn_source_read(source *s, void *to, size_t size, const char *part);

/* The same into heap memory, which the caller frees; NULL on failure. The memory grows only as bytes arrive,
 * so `size` may be an unchecked claim. */
void *tpn_source_read_claimed(source *s, uint64_t size, const char *part);

/* Fails if any byte is left, or if gzip's checksum is missing or wrong. */
bool tpn_source_expect_end(source *s);

/* tpn_fail, with the source's name before the cause. */
void *tpn_source_fail(const source *s, tpn_status status, const char *format, ...) PRINTF_LIKE(3);

#endif
