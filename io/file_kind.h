/* Tells by its first bytes what a file is, so that an error can say what was given by mistake. */
#ifndef TAPELINE_IO_FILE_KIND_H
#define TAPELINE_IO_FILE_KIND_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *start, *holds; /* the second, unless NULL, comes somewhere later */
    const char *description;
    bool is_pointer; /* it stands in for a file that has not been fetched */
} file_kind;

/* NULL for none that is known. Unless it is a pointer, a valid file of another kind may start the same. */
const file_kind *tpn_file_kind(const unsigned char *bytes, size_t size);

/* How many bytes at the start are whole characters of UTF-8, up to any zero byte. */
size_t tpn_utf8_length(const void *bytes, size_t size);

/* Whether the start has a control character that text lacks, in ASCII and in any code page built on it. */
bool tpn_starts_as_binary(const void *bytes, size_t size);

#endif
