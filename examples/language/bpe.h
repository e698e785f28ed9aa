/* Byte-level byte-pair encoding: the "model" of a tokenizer.json. A word starts as one token for each byte.
 * Then the neighbours whose merge was learned first are joined, again and again. */
#ifndef LANGUAGE_BPE_H
#define LANGUAGE_BPE_H

#include "examples/support/hub.h"

typedef struct {
    const char *bytes; /* not a C string */
    int length, id;
} token;

typedef struct {
    int left, right, rank, joined;
} merge;

typedef struct {
    char *all_bytes;
    token *tokens; /* sorted by their bytes */
    merge *merges; /* sorted by their pair */
    size_t token_count, merge_count;
    int of_byte[256];       /* -1 for a byte that has no token, and so is left out */
    bool takes_whole_words; /* a word that is a token needs no merging */
} bpe;

bpe read_bpe(settings model);
void free_bpe(const bpe *b);

/* Writes at most `length` ids, and returns how many. */
size_t encode_word(const bpe *b, const char *word, size_t length, int32_t *ids);

#endif
