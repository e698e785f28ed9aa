/* Cutting a program's text into tokens. */
#ifndef PLAYGROUND_TOKENS_H
#define PLAYGROUND_TOKENS_H

#include "program.h"

typedef enum {
    TOKEN_END, /* of a line, or of the text. It is empty, and comes before the line's comment */
    TOKEN_NUMBER,
    TOKEN_NAME,
    TOKEN_SYMBOL /* an operator, or any other character */
} token_kind;

typedef struct {
    token_kind kind;
    span text;
    double value; /* of a number. inf, nan and pi are numbers */
} token;

/* The first token from `at` on, in the same line. */
token token_at(const char *at);

bool is_text(span s, const char *text);

/* The character that follows this one, in UTF-8. */
const char *next_character(const char *c);

#endif
