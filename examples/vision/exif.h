/* A camera stores a photo as its sensor saw it, and notes in an Exif tag which way is up. */
#ifndef VISION_EXIF_H
#define VISION_EXIF_H

#include <stdio.h>

#include "examples/vision/resample.h"

/* The same pixels, turned and mirrored as the JPEG file says. Any other file leaves them as they are. */
pixel_grid upright(pixel_grid stored, FILE *file);

#endif
