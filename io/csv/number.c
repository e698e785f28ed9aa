#include "io/csv/number.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No double, nor any midpoint of two, has this many significant digits. So of those after it, all that
 * matters is whether any is not 0. */
enum { MOST_DIGITS = 800 };

/* digits x 10^exponent */
typedef struct {
    int count;
    int64_t exponent;
    bool inexact;
    char digits[MOST_DIGITS + 32];
} numeral;

static const char *const spaces[] = {" ", "\xE2\x80\xAF", "\xE2\x80\x89", NULL}; /* plain and narrow */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* The length of the word that starts the text, among words that a NULL ends, or 0. */
static size_t prefix_among(const char *text, const char *const *words) {
    for (; *words; words++)
        if (*text == **words && strncmp(text, *words, strlen(*words)) == 0) return strlen(*words);
    return 0;
}

bool tpn_is_word(const char *text, const char *word) {
    while (*word && (*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) == *word)
        text++, word++;
    return !*text && !*word;
}

/* Takes a run of digits, and returns its length. */
static int64_t take_digits(numeral *n, const char **text) {
    const char *start = *text, *c = start;
    for (; is_digit(*c); c++) {
        if (n->count == MOST_DIGITS) {
            n->exponent++;
            n->inexact |= *c != '0';
        } else if (n->count > 0 || *c != '0') {
            n->digits[n->count++] = *c;
        }
    }
    *text = c;
    return c - start;
}

/* Between thousands stands the other mark, an apostrophe or a space, plain or typographic. */
static size_t group_mark_length(const char *text, char mark) {
    if (*text == (mark == '.' ? ',' : '.') || *text == '\'') return 1;
    return strncmp(text, "\xE2\x80\x99", 3) == 0 ? 3 : prefix_among(text, spaces);
}

static bool take_mantissa(numeral *n, const char **text, char mark) {
    bool leading_zero = **text == '0';
    int64_t whole = take_digits(n, text), fraction = 0;
    bool may_group = whole >= 1 && whole <= 3 && !leading_zero;
    const char *group_mark = *text;
    size_t length = may_group && **text != mark ? group_mark_length(*text, mark) : 0;
    while (length && strncmp(*text, group_mark, length) == 0 && is_digit((*text)[length])) {
        *text += length;
        if (take_digits(n, text) != 3) return false;
    }
    if (**text == mark) {
        ++*text;
        fraction = take_digits(n, text);
        n->exponent -= fraction;
    }
    return whole + fraction > 0;
}

/* Returns whether it is a minus. */
static bool take_sign(const char **text) {
    static const char *const minuses[] = {"-", "\xE2\x88\x92", NULL};
    size_t minus = prefix_among(*text, minuses);
    *text += minus ? minus : **text == '+';
    return minus;
}

/* Takes %, $, one of U+A2 to U+A5 or of Unicode's block of currency signs, with the spaces around it. */
static int take_unit(const char **text) {
    if (is_digit(**text) || !**text) return 0; /* as in most cells */
    const unsigned char *c = (const unsigned char *)*text + prefix_among(*text, spaces);
    int length = *c == '%' || *c == '$';
    if (c[0] == 0xC2 && c[1] >= 0xA2 && c[1] <= 0xA5) length = 2;
    if (c[0] == 0xE2 && c[1] == 0x82 && c[2] >= 0xA0) length = 3;
    if (length) *text = (const char *)c + length + strspn((const char *)c + length, " ");
    return length ? (length == 3) << 13 | c[length - 1] : 0;
}

static bool take_exponent(numeral *n, const char **text) {
    if (**text != 'e' && **text != 'E') return true;
    ++*text;
    bool negative = take_sign(text), any = is_digit(**text);
    int64_t exponent = 0;
    for (; is_digit(**text); ++*text)
        if (exponent < INT64_MAX / 100) exponent = 10 * exponent + (**text - '0');
    n->exponent += negative ? -exponent : exponent;
    return any;
}

static double nearest_double(numeral *n) {
    if (n->count == 0) return 0;
    /* Up to 10^15 and 10^22 both are exact, so one operation rounds once. */
    if (FLT_EVAL_METHOD == 0 && n->count <= 15 && llabs(n->exponent) <= 22) {
        double whole = 0, power = 1;
        for (int i = 0; i < n->count; i++)
            whole = 10 * whole + (n->digits[i] - '0');
        for (int64_t i = llabs(n->exponent); i > 0; i--)
            power *= 10;
        return n->exponent < 0 ? whole / power : whole * power;
    }
    /* Without a decimal mark, strtod reads the same in every locale. */
    (void)snprintf(n->digits + n->count, sizeof n->digits - MOST_DIGITS, "%de%lld", n->inexact,
                   (long long)n->exponent - 1);
    return strtod(n->digits, NULL);
}

bool tpn_parse_number(const char *text, char mark, double *value) {
    int unit = take_unit(&text); /* before the sign, after it, or after the digits */
    bool bracketed = *text == '(', negative = bracketed ? *text++ : take_sign(&text);
    if (!unit) unit = take_unit(&text);
    bool infinite = !unit && !bracketed && (tpn_is_word(text, "inf") || tpn_is_word(text, "infinity"));
    numeral n;
    n.count = 0, n.exponent = 0, n.inexact = false;
    if (!infinite && !(take_mantissa(&n, &text, mark) && take_exponent(&n, &text))) return false;
    if (!unit) unit = take_unit(&text);
    if (bracketed ? !unit || unit == '%' || strcmp(text, ")") != 0 : !infinite && *text) return false;
    if (unit == '%') n.exponent -= 2;
    if (value) *value = (negative ? -1 : 1) * (infinite ? (double)INFINITY : nearest_double(&n));
    return true;
}

static bool is_among(const char *text, const char *const *words) {
    while (*words && !tpn_is_word(text, *words))
        words++;
    return *words;
}

cell_kind tpn_cell_kind(const char *text) {
    static const char *const missing[] = {"n/a", "#n/a", "nan", "-nan", "null", "<na>", "\\n", "?", NULL};
    static const char *const placeholders[] = {"na",           "none",         "-", "--", ".",
                                               "\xE2\x80\x93", "\xE2\x80\x94", NULL};
    if (!*text) return CELL_MISSING;
    bool with_point = tpn_parse_number(text, '.', NULL);
    if (with_point && !strpbrk(text, ".,")) return CELL_NUMBER;
    if (tpn_parse_number(text, ',', NULL)) return with_point ? CELL_AMBIGUOUS : CELL_COMMA;
    if (with_point) return CELL_POINT;
    if (strcmp(text, "NA") == 0 || is_among(text, missing)) return CELL_MISSING;
    return is_among(text, placeholders) ? CELL_PLACEHOLDER : CELL_TEXT;
}

int tpn_unit_of(const char *text) {
    int unit = 0;
    for (text += strspn(text, "0123456789.-"); *text && !(unit = take_unit(&text));)
        text++;
    return unit;
}

bool tpn_is_amount(const char *text) {
    if (!strpbrk(text, "0123456789")) return false;
    take_unit(&text);
    const char *end = *text == '(' ? ")" : "-";
    for (text += *text == '('; *text && strcmp(text, end) != 0;)
        if (!take_unit(&text) && !strchr("0123456789.,' +-", *text++)) return false;
    return *text;
}
