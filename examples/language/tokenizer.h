/* A model's tokenizer.json, for byte-level tokenizers such as those of GPT-2, SmolLM and Llama 3. Text is cut
 * at the added tokens, then into words by regular expressions, and each word into tokens by bpe.h. */
#ifndef LANGUAGE_TOKENIZER_H
#define LANGUAGE_TOKENIZER_H

#include "examples/language/bpe.h"

typedef struct tokenizer tokenizer;

/* Exits with a message for a tokenizer that is not supported, or that has an id past the model's vocabulary.
 */
tokenizer *open_tokenizer(const char *folder, int vocabulary);
void close_tokenizer(tokenizer *t);

/* The TPN_I32 ids of UTF-8 text, after any that the tokenizer puts first. `source` names the text in a
 * message. */
tpn_tensor tokenize(tpn_context *ctx, const tokenizer *t, const char *text, const char *source);

/* Writes the token's bytes, which may be a part of a character. */
void print_token(const tokenizer *t, int id, FILE *out);

#endif
