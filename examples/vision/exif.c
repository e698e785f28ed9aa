#include "examples/vision/exif.h"

#include <string.h>

enum { START_OF_IMAGE = 0xFFD8, START_OF_SCAN = 0xFFDA, EXIF_SEGMENT = 0xFFE1 };
enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, AS_STORED = 1 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
    bool little_endian;
} byte_span;

/* 0 past the end. */
static size_t number_at(byte_span span, size_t at, size_t length) {
    size_t number = 0;
    for (size_t i = 0; i < length && at <= span.size && length <= span.size - at; i++)
        number = number << 8 | span.bytes[at + (span.little_endian ? length - 1 - i : i)];
    return number;
}

/* An Exif segment holds a TIFF file, whose first directory has the tag. */
static size_t orientation_in_tiff(byte_span tiff) {
    size_t directory = number_at(tiff, 4, 4), entries = number_at(tiff, directory, 2);
    for (size_t i = 0; i < entries; i++) {
        size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (number_at(tiff, entry, 2) == ORIENTATION_TAG) return number_at(tiff, entry + 8, 2);
    }
    return AS_STORED;
}

static size_t next_two_bytes(FILE *file) {
    uint8_t bytes[2];
    return number_at((byte_span){bytes, fread(bytes, 1, sizeof bytes, file), false}, 0, 2);
}

/* A segment is a marker, and then its length, which counts itself. */
static size_t orientation_of(FILE *file) {
    static const char signature[] = "Exif\0";
    if (fseek(file, 0, SEEK_SET) != 0 || next_two_bytes(file) != START_OF_IMAGE) return AS_STORED;
    uint8_t segment[UINT16_MAX];
    for (;;) {
        size_t marker = next_two_bytes(file), length = next_two_bytes(file);
        if (marker == START_OF_SCAN || length < 2) return AS_STORED;
        size_t size = fread(segment, 1, length - 2, file);
        if (marker == EXIF_SEGMENT && size > sizeof signature &&
            memcmp(segment, signature, sizeof signature) == 0) {
            const uint8_t *tiff = segment + sizeof signature;
            return orientation_in_tiff((byte_span){tiff, size - sizeof signature, *tiff == 'I'});
        }
    }
}

pixel_grid upright(pixel_grid stored, FILE *file) {
    static const struct {
        bool transposes, mirrors, flips; /* in that order; to mirror is to swap left and right */
    } turns[] = {[2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
                 [5] = {true, false, false}, [6] = {true, true, false}, [7] = {true, true, true},
                 [8] = {true, false, true}};
    size_t orientation = orientation_of(file);
    if (orientation >= sizeof turns / sizeof *turns) return stored;
    pixel_grid g = stored;
    if (turns[orientation].transposes) g = (pixel_grid){g.first, g.height, g.width, g.down, g.across};
    if (turns[orientation].mirrors) {
        g.first += (g.width - 1) * g.across;
        g.across = -g.across;
    }
    if (turns[orientation].flips) {
        g.first += (g.height - 1) * g.down;
        g.down = -g.down;
    }
    return g;
}
