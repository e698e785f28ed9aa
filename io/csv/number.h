/* What one cell says: nothing, a number or text. */
#ifndef TAPELINE_IO_CSV_NUMBER_H
#define TAPELINE_IO_CSV_NUMBER_H

#include <stdbool.h>

typedef enum {
    CELL_MISSING,     /* empty, NA, null */
    CELL_PLACEHOLDER, /* "-", "None": missing among numbers, but a value among text */
    CELL_TEXT,
    CELL_NUMBER,    /* the same with either decimal mark: 12, 1e3, 12%, $12 */
    CELL_POINT,     /* a number only with a decimal point: 1.5, 1,234.5 */
    CELL_COMMA,     /* only with a decimal comma */
    CELL_AMBIGUOUS, /* another number with each: 1.234 */
    CELL_KINDS
} cell_kind;

cell_kind tpn_cell_kind(const char *text);

static inline bool is_numeric(cell_kind kind) { return kind >= CELL_NUMBER; }

/* Whether all of the text is a number with that decimal mark. If so, and `value` is not NULL, it gets the
 * nearest double. */
bool tpn_parse_number(const char *text, char mark, double *value);

/* The text's first percent or currency sign, as a code point; or 0. */
int tpn_unit_of(const char *text);

/* Whether it is like (12) or 12-, which are negative in accounts but not everywhere. */
bool tpn_is_amount(const char *text);

/* Ignores the case of ASCII letters; `word` is in lower case. */
bool tpn_is_word(const char *text, const char *word);

#endif
