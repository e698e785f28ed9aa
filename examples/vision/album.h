/* Folders of pictures. Each function exits with a message if a folder cannot be read. */
#ifndef VISION_ALBUM_H
#define VISION_ALBUM_H

#include <jansson.h>
#include <tapeline.h>

#include "examples/vision/resample.h"

typedef struct {
    size_t count, capacity;
    char **paths;
} path_list;

/* The files in a folder and in those below it, in an order that only their names decide. Hidden folders are
 * left out. */
path_list files_under(const char *folder);
void free_paths(path_list list);

bool is_folder(const char *path);

/* Says on stderr that a file is left out. */
void note_skipped(const char *path, const char *reason);

typedef struct {
    tpn_tensor pixels;     /* TPN_U8 [pictures, side, side, COLOURS] */
    tpn_tensor labels;     /* TPN_I64 [pictures] */
    tpn_tensor train_rows; /* the rows to learn from, and those that are held out */
    tpn_tensor test_rows;
    json_t *classes; /* an array of their names, for the caller to release */
} album;

/* Reads a folder that has a subfolder for each class. Of each class, that percentage is held out, at even
 * steps, but never its first picture. */
album read_album(tpn_context *ctx, const char *folder, framing f, int held_out_percent);

#endif
