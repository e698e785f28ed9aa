/* Putting files together byte by byte, in memory that lasts until the test ends. */
#ifndef TAPELINE_TESTS_IO_FILES_H
#define TAPELINE_TESTS_IO_FILES_H

#include "tests/harness.h"

#include <zlib.h>

#define FILE_PREFIX "tapeline-test"
#define BYTES(...) copied((const unsigned char[]){__VA_ARGS__}, sizeof((const unsigned char[]){__VA_ARGS__}))

typedef struct {
    unsigned char *at;
    size_t size;
} bytes;

static inline bytes zeroed(size_t size) { return (bytes){scratch((int64_t)size, 1), size}; }

static inline bytes copied(const void *from, size_t size) {
    return (bytes){memcpy(zeroed(size).at, from, size), size};
}

static inline bytes random_bytes(size_t size) {
    bytes result = zeroed(size);
    for (size_t i = 0; i < size; i++)
        result.at[i] = (unsigned char)random_below(256);
    return result;
}

static inline bytes part(bytes whole, size_t start, size_t stop) {
    return (bytes){whole.at + start, stop - start};
}

static inline bytes joined(bytes first, bytes second) {
    bytes both = zeroed(first.size + second.size);
    memcpy(both.at, first.at, first.size);
    memcpy(both.at + first.size, second.at, second.size);
    return both;
}

static inline bytes gzipped(bytes plain) {
    z_stream z = {.next_in = plain.at, .avail_in = (uInt)plain.size};
    expect(deflateInit2(&z, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) == Z_OK);
    bytes buffer = zeroed(deflateBound(&z, z.avail_in) + 64);
    z.next_out = buffer.at;
    z.avail_out = (uInt)buffer.size;
    expect(deflate(&z, Z_FINISH) == Z_STREAM_END);
    deflateEnd(&z);
    return part(buffer, 0, z.total_out);
}

static inline bytes text_bytes(const char *text) { return copied(text, strlen(text)); }
static inline bytes encoded(tpn_bytes result) {
    expect_ok();
    return copied(result.data, result.size);
}

static inline bool same_bytes(bytes a, bytes b) {
    return a.size == b.size && memcmp(a.at, b.at, a.size) == 0;
}

static inline bytes little_endian(uint64_t number, size_t size) {
    bytes result = zeroed(size);
    for (size_t i = 0; i < size; i++)
        result.at[i] = (unsigned char)(number >> 8 * i);
    return result;
}

/* The header's apostrophes stand for quotes. */
static inline bytes safetensors(const char *header, bytes data) {
    bytes json = text_bytes(header);
    for (size_t i = 0; i < json.size; i++)
        if (json.at[i] == '\'') json.at[i] = '"';
    return joined(joined(little_endian(json.size, 8), json), data);
}

static inline bytes read_file(const char *path) {
    bytes buffer = zeroed(1 << 20);
    FILE *file = fopen(path, "rb");
    expect(file != NULL);
    size_t size = fread(buffer.at, 1, buffer.size, file);
    expect(size < buffer.size && fclose(file) == 0);
    return part(buffer, 0, size);
}

/* Writes a new temporary file, whose name holds FILE_PREFIX, and returns its path. The caller removes it. */
static inline const char *write_file(bytes content) {
    const char *folder = getenv("TMPDIR");
    char *path = scratch(FILENAME_MAX, 1);
    (void)snprintf(path, FILENAME_MAX, "%s/" FILE_PREFIX "-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(path);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    expect(file != NULL);
    expect(fwrite(content.at, 1, content.size, file) == content.size);
    expect(fclose(file) == 0);
    return path;
}

#endif
