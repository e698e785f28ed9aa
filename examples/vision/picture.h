/* Reading one picture, with stb_image. */
#ifndef VISION_PICTURE_H
#define VISION_PICTURE_H

#include "examples/vision/resample.h"

/* Writes the frame_bytes of a JPEG, PNG, BMP, GIF or the like, whatever its name ends in. It is read as a
 * viewer shows it: upright, in colour, and with white behind what is transparent. Returns NULL, or else why
 * the file cannot be used. */
const char *read_picture(const char *path, framing f, uint8_t *out);

#endif
