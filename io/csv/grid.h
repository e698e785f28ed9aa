/* A table is read in four steps: encoding.c decodes the text, grid.c cuts it into cells, header.c finds where
 * the table starts among them, and table.c gives each column its type and values. */
#ifndef TAPELINE_IO_CSV_GRID_H
#define TAPELINE_IO_CSV_GRID_H

#include "io/csv/number.h"
#include "io/source.h"
#include "tapeline/csv.h"

/* The separator and the header are told from this many lines at the top. */
enum { SAMPLE_ROWS = 200 };

typedef struct {
    uint32_t first;    /* its place among the grid's cells */
    int line;          /* where it starts, from 1 */
    int width, filled; /* how many cells it has, and how many up to the last that is not empty */
} grid_row;

/* The rows that are not blank. Cells are trimmed and unquoted in place, in the text. */
typedef struct {
    tpn_context *ctx;
    char separator;
    int row_count;
    uint32_t cell_count;
    grid_row *rows;
    char **cells;
    bool *quoted; /* for each cell */
} grid;

/* `bytes` has a 0 after its `size`. Returns UTF-8 that ends at its first 0, to be freed; or NULL. */
char *tpn_to_utf8(const source *s, char *bytes, size_t size, const char *encoding);

/* `text` is UTF-8, or NULL after an error. Free the grid in any case. */
grid tpn_cut_grid(tpn_context *ctx, char *text, const tpn_csv_options *options);
void tpn_free_grid(grid *g);

/* Empty past the row's end. */
static inline const char *cell_at(const grid *g, int row, int column) {
    return column < g->rows[row].width ? g->cells[g->rows[row].first + (uint32_t)column] : "";
}

static inline int sample_end(const grid *g) {
    return g->row_count < SAMPLE_ROWS ? g->row_count : SAMPLE_ROWS;
}

/* The most common width in the sample; of two, the one that comes first. */
int tpn_usual_width(const grid *g);

/* tpn_fail, with the cell's place and text before the cause. */
void *tpn_fail_at(const grid *g, int row, int column, const char *format, ...) PRINTF_LIKE(4);

/* The rows from `first` on are data, and all are `width` cells wide. */
typedef struct {
    int header; /* -1 for none */
    int first, width;
} outline;

outline tpn_outline(const grid *g, const tpn_csv_options *options);

#endif
