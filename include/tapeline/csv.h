/* Tables of numbers and text, as people and spreadsheets save them. A library built with -Dio=disabled lacks
 * these functions. docs/files.md has the rules and the limits. */
#ifndef TAPELINE_CSV_H
#define TAPELINE_CSV_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { TPN_HEADER_DETECT, TPN_HEADER_PRESENT, TPN_HEADER_ABSENT } tpn_csv_header;

typedef struct {
    const char *name;           /* its number, "1", "2", .., if the file gives it none */
    int64_t missing;            /* cells that are empty, NA or the like */
    int64_t class_count;        /* 0 for a column of numbers */
    const char *const *classes; /* a text column's distinct values, in strcmp's order */
    char decimal;               /* '.' or ','; 0 for text, and where nothing in the table shows a mark */
    bool unnamed;               /* the file gives it no name */
    int unit; /* the code point of its numbers' percent or currency sign, such as '%'; or 0 */
} tpn_column;

/* Zero means that the file decides. Where it cannot, the error names the option that would. */
typedef struct {
    char separator; /* between cells, such as ',', ';' or '\t' */
    char decimal;   /* '.' or ',' */
    tpn_csv_header header;
    int skip_lines; /* to ignore at the top */
    /* The names of columns that are text even where they hold numbers. In them, a quoted "NA" is a class. */
    int text_column_count;
    const char *const *text_columns;
    /* Columns of an earlier table. One whose own numbers show no decimal mark takes its namesake's. */
    int known_column_count;
    const tpn_column *known_columns;
    bool keep_last_row; /* even if it looks like a total or a note */
    /* As iconv names it, such as "Windows-1252" or "Shift_JIS"; NULL for UTF-8. A byte-order mark overrules
     * it. A build without iconv reads only UTF-8. Names and classes are UTF-8 in any case. */
    const char *encoding;
} tpn_csv_options;

/* All of it lives in the current scope. On failure it has no columns, and `values` is a failed handle. */
typedef struct {
    tpn_tensor values; /* TPN_F64 [rows, columns]: numbers, indices into `classes`, and NaN where missing */
    int64_t row_count;
    int column_count;
    const tpn_column *columns;
} tpn_table;

/* Reads a table, plain or gzipped; the options may be NULL. Numbers round correctly, in any locale; 12% is
 * 0.12, and $12 is 12. What is ambiguous or ragged is an error that gives the line and the column. */
TPN_API tpn_table tpn_load_csv(tpn_context *ctx, const char *path, const tpn_csv_options *options);
TPN_API tpn_table tpn_decode_csv(tpn_context *ctx, const void *data, size_t size,
                                 const tpn_csv_options *options);

/* The index of the column with that name. If there is none, -1 and an error that lists the names. */
TPN_API int tpn_column_index(const tpn_table *table, const char *name);

#ifdef __cplusplus
}
#endif

#endif
