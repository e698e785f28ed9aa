#include "tokens.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool is_text(span s, const char *text) {
    return strlen(text) == (size_t)span_length(s) && memcmp(s.start, text, strlen(text)) == 0;
}

const char *next_character(const char *c) {
    do
        c++;
    while ((*c & 0xC0) == 0x80);
    return c;
}

static token word_at(const char *start) {
    static const struct {
        const char *name;
        double value;
    } constants[] = {{"inf", INFINITY}, {"nan", NAN}, {"NaN", NAN}, {"pi", 3.14159265358979323846}};
    span text = {start, start};
    while (isalnum((unsigned char)*text.end) || *text.end == '_')
        text.end++;
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (is_text(text, constants[i].name)) return (token){TOKEN_NUMBER, text, constants[i].value};
    return (token){TOKEN_NAME, text, 0};
}

token token_at(const char *at) {
    at += strspn(at, " \t\r");
    if (*at == '\0' || *at == '\n' || *at == '#') return (token){TOKEN_END, {at, at}, 0};
    if (isalpha((unsigned char)*at) || *at == '_') return word_at(at);
    if (isdigit((unsigned char)at[*at == '.'])) {
        char *end = NULL;
        double value = strtod(at, &end);
        return (token){TOKEN_NUMBER, {at, end}, value};
    }
    bool is_pair = (strchr("<>=!", at[0]) && at[1] == '=') || (at[0] == '*' && at[1] == '*');
    return (token){TOKEN_SYMBOL, {at, is_pair ? at + 2 : next_character(at)}, 0};
}
