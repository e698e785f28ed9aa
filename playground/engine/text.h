/* A stream whose bytes become a string. */
#ifndef PLAYGROUND_TEXT_H
#define PLAYGROUND_TEXT_H

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    FILE *out;
    char *bytes;
    size_t size;
} text_stream;

/* The text must stay where it is until it ends. */
static inline FILE *begin_text(text_stream *t) {
    t->out = open_memstream(&t->bytes, &t->size);
    if (!t->out) abort();
    return t->out;
}

/* The caller frees the string. */
static inline char *end_text(text_stream *t) {
    fclose(t->out);
    return t->bytes;
}

#endif
