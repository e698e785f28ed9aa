#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for wcwidth */
#include "examples/support/look_alike.h"

#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* A byte that the locale cannot decode stands for itself. */
static wchar_t take_character(const char **text) {
    wchar_t c = (unsigned char)**text;
    int length = mbtowc(&c, *text, strnlen(*text, 4));
    *text += length > 0 ? length : **text != '\0';
    return c;
}

/* Takes the next character if it is one of the `count` from `first`, and gives its place from 1; or 0. */
static int take_among(const char **text, wchar_t first, int count) {
    const char *after = *text;
    wchar_t c = take_character(&after);
    if (c < first || c >= first + count) return 0;
    *text = after;
    return c - first + 1;
}

/* Hangul's syllables are numbered by their first consonant, their vowel, and their last consonant if any. */
static wchar_t take_base(const char **text) {
    enum { FIRSTS = 19, VOWELS = 21, LASTS = 28 };
    const char *after = *text;
    int first = take_among(&after, 0x1100, FIRSTS), vowel = first ? take_among(&after, 0x1161, VOWELS) : 0;
    if (!vowel) return take_character(text);
    *text = after;
    return 0xAC00 + ((first - 1) * VOWELS + vowel - 1) * LASTS + take_among(text, 0x11A8, LASTS - 1);
}

typedef struct {
    wint_t base; /* in lower case */
    const char *accents;
    size_t accent_bytes;
    bool is_composed; /* the base is one character */
} letter;

/* The next character that is not punctuation, with those of no width that follow it. */
static letter take_letter(const char **text) {
    *text += strspn(*text, " .-_");
    const char *single = *text;
    take_character(&single);
    letter l = {.base = towlower((wint_t)take_base(text))};
    l.accents = *text;
    l.is_composed = *text == single;
    for (const char *after = *text; *after && wcwidth(take_character(&after)) == 0;)
        *text = after;
    l.accent_bytes = (size_t)(*text - l.accents);
    return l;
}

static bool is_same(letter a, letter b) {
    return a.base == b.base && a.accent_bytes == b.accent_bytes &&
           memcmp(a.accents, b.accents, a.accent_bytes) == 0;
}

/* Its block of 256 code points. Latin and Greek each have several, which count as one. */
static wint_t block_of(wint_t c) {
    if (c < 0x300 || c >> 8 == 0x1E) return 0;
    return c >> 8 == 0x1F ? 3 : c >> 8;
}

/* The C library does not say which letter the accents compose to, so any of the block beyond ASCII may. */
static bool may_compose(letter parts, letter whole) {
    return parts.accent_bytes > whole.accent_bytes && whole.base > 127 && whole.base != parts.base &&
           block_of(whole.base) == block_of(parts.base);
}

/* Punctuation before a digit counts, as 1.5, 15 and -15 are not alike. */
static bool look_alike(const char *a, const char *b, bool *by_composing) {
    for (;;) {
        const char *gap_a = a, *gap_b = b;
        letter x = take_letter(&a), y = take_letter(&b);
        if (iswdigit(x.base) && strncmp(gap_a, gap_b, (size_t)(x.accents - gap_a)) != 0) return false;
        if (!is_same(x, y) && !may_compose(x, y) && !may_compose(y, x)) return false;
        if (!x.base || !y.base) return x.base == y.base;
        *by_composing |= !is_same(x, y) || x.is_composed != y.is_composed;
    }
}

void point_out_if_alike(const char *column, const char *a, const char *b) {
    static bool has_locale;
    if (!has_locale && !setlocale(LC_CTYPE, "C.UTF-8")) setlocale(LC_CTYPE, "UTF-8"); /* as macOS names it */
    has_locale = true;
    bool by_composing = false;
    if (look_alike(a, b, &by_composing))
        fprintf(stderr, "note: in \"%s\", \"%s\" and \"%s\" are different classes%s\n", column, a, b,
                by_composing ? ", but may be one text in composed and decomposed Unicode" : "");
}
