/* Scaling and cropping a picture as Pillow and timm do, which is how the models were trained. */
#ifndef VISION_RESAMPLE_H
#define VISION_RESAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { COLOURS = 3 };

/* A pixel is red, green and blue in adjacent bytes. The steps are in bytes, and may be negative. */
typedef struct {
    const uint8_t *first;
    int width, height;
    ptrdiff_t across, down;
} pixel_grid;

typedef struct {
    int side;     /* of the square that the model sees */
    double share; /* of the picture's shorter side that the square covers; at most 1 */
    bool bicubic; /* or else bilinear */
} framing;

static inline size_t frame_bytes(framing f) { return (size_t)f.side * (size_t)f.side * COLOURS; }

/* Writes the square around the picture's centre, as [side, side, COLOURS]. */
void cut_frame(pixel_grid picture, framing f, uint8_t *out);

#endif
