/* Writing JSON. The commas come by themselves. A key is NULL inside an array, and for the outermost value. */
#ifndef PLAYGROUND_JSON_H
#define PLAYGROUND_JSON_H

#include "text.h"

#include <stdbool.h>

typedef struct {
    FILE *out;
    bool needs_comma;
} json;

/* The bracket is one of { } [ ]. */
void json_open(json *j, const char *key, char bracket);
void json_close(json *j, char bracket);

/* A NULL text is null. */
void json_text(json *j, const char *key, const char *bytes);

/* Ends a text, writes it, and frees it. */
void json_ended_text(json *j, const char *key, text_stream *t);

/* JSON has only finite numbers, so the others are the strings "NaN", "Infinity" and "-Infinity". */
void json_number(json *j, const char *key, double value);
void json_bool(json *j, const char *key, bool value);

#endif
