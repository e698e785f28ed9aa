#include "examples/vision/picture.h"

#include <errno.h>
#include <stb_image.h>
#include <string.h>
#include <sys/stat.h>

#include "examples/vision/exif.h"

enum { ALPHA = COLOURS, RGBA_BYTES };

static void put_on_white(uint8_t *pixels, size_t count) {
    for (uint8_t *p = pixels; p < pixels + count * RGBA_BYTES; p += RGBA_BYTES)
        for (int colour = 0; colour < COLOURS && p[ALPHA] < UINT8_MAX; colour++)
            p[colour] =
                (uint8_t)(UINT8_MAX - ((UINT8_MAX - p[colour]) * p[ALPHA] + UINT8_MAX / 2) / UINT8_MAX);
}

static const char *decode(FILE *file, framing f, uint8_t *out) {
    int width = 0, height = 0, stored_channels = 0;
    if (!stbi_info_from_file(file, &width, &height, &stored_channels))
        return "it is not a picture in a known format, such as JPEG or PNG";
    if (width == 0 || height == 0) return "the picture is empty";
    /* stb reads past its buffer when it adds channels to one of these. */
    if (stbi_is_16_bit_from_file(file) && ungetc(getc(file), file) == 'P')
        return "it is a PGM or PPM of 16 bits";
    uint8_t *pixels = stbi_load_from_file(file, &width, &height, &stored_channels, RGBA_BYTES);
    if (!pixels) return "the picture is damaged, or too large to decode";
    put_on_white(pixels, (size_t)width * (size_t)height);
    cut_frame(upright((pixel_grid){pixels, width, height, RGBA_BYTES, (ptrdiff_t)width * RGBA_BYTES}, file),
              f, out);
    stbi_image_free(pixels);
    return NULL;
}

const char *read_picture(const char *path, framing f, uint8_t *out) {
    struct stat about;
    if (stat(path, &about) != 0) return strerror(errno);
    if (!S_ISREG(about.st_mode)) return "it is not a plain file";
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const char *obstacle = decode(file, f, out);
    fclose(file);
    return obstacle;
}
