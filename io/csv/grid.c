/* From text to rows of cells: the separator and the quotes. */
#include "io/csv/grid.h"

#include <stdarg.h>
#include <stdlib.h>

enum { MOST_COLUMNS = 1000000 };

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == '\0'; }

/* Past the LF, CRLF or CR that is here, if one is. */
static char *past_line_end(char *at) { return at + (at[0] == '\r' && at[1] == '\n' ? 2 : *at != '\0'); }

static char *next_line(char *at) { return past_line_end(at + strcspn(at, "\r\n")); }

/* ---- Cutting ---- */

typedef struct {
    char *at;
    int line;
    char separator;
    const char *fault; /* what stopped it, if not the end */
    int fault_line, fault_column;
} cutter;

/* Spaces, no-break spaces, and tabs that do not separate. */
static size_t blank_length(const char *at, char separator) {
    if (*at == ' ' || (*at == '\t' && separator != '\t')) return 1;
    return at[0] == '\xC2' && at[1] == '\xA0' ? 2 : 0;
}

static char *past_blanks(char *at, char separator) {
    for (size_t length = 0; (length = blank_length(at, separator)) > 0;)
        at += length;
    return at;
}

static char *before_blanks(const char *start, char *end) {
    while (end > start &&
           (blank_length(end - 1, 0) == 1 || (end - start > 1 && blank_length(end - 2, 0) == 2)))
        end -= end[-1] == '\xA0' ? 2 : 1;
    return end;
}

/* Moves the quoted text to where its quote was, and returns its end. Line ends inside become LF. */
static char *unquote(cutter *c) {
    char *to = c->at++;
    while (*c->at && !(*c->at == '"' && c->at[1] != '"')) {
        bool breaks = ends_line(*c->at);
        char *next = breaks ? past_line_end(c->at) : c->at + 1 + (*c->at == '"');
        *to++ = (char)(breaks ? '\n' : *c->at);
        c->line += breaks;
        c->at = next;
    }
    if (*c->at)
        c->at++;
    else
        c->fault = "a quote opens here and never closes";
    if (c->separator != ' ') c->at = past_blanks(c->at, c->separator);
    if (*c->at != c->separator && !ends_line(*c->at))
        c->fault = c->at[-1] == ' ' ? "a space and text follow the closing quote; if spaces separate the "
                                      "cells, set the separator option to ' '"
                                    : "text follows the closing quote; set the separator option, or write a "
                                      "quote inside quotes twice";
    return to;
}

/* A no-break space looks like a plain one, so it must not make another class. */
static char *with_plain_spaces(char *cell) {
    char *to = strchr(cell, '\xC2');
    for (const char *from = to; from && *from; to++) {
        bool no_break = blank_length(from, 0) == 2;
        *to = (char)(no_break ? ' ' : *from);
        from += 1 + no_break;
    }
    if (to) *to = '\0';
    return cell;
}

/* Cuts one cell, and moves past what ends it. Returns whether its row goes on. */
static bool cut_cell(cutter *c, char **cell, bool *quoted) {
    char *start = c->at = past_blanks(c->at, c->separator), *end = start;
    *quoted = *start == '"';
    if (*quoted) {
        end = unquote(c);
    } else {
        while (*end != c->separator && !ends_line(*end))
            end++;
        c->at = end;
    }
    bool goes_on = *c->at == c->separator;
    c->at = goes_on ? c->at + 1 : past_line_end(c->at);
    c->line += !goes_on;
    *before_blanks(start, end) = '\0';
    *cell = with_plain_spaces(past_blanks(start, 0));
    return goes_on;
}

/* A row of empty cells is blank, but for a lone "", which is how a missing value is saved in one column. */
static void cut_row(cutter *c, grid *g) {
    grid_row row = {.first = g->cell_count, .line = c->line};
    bool *quoted = &g->quoted[row.first];
    for (bool goes_on = true; goes_on && !c->fault;) {
        char **cell = &g->cells[row.first + (uint32_t)row.width++];
        c->fault_line = c->line;
        c->fault_column = row.width;
        goes_on = cut_cell(c, cell, &quoted[row.width - 1]);
        if (**cell) row.filled = row.width;
        if (row.width > MOST_COLUMNS) c->fault = "the row has more than the limit of 1000000 cells";
    }
    if (c->fault || (row.filled == 0 && !(*quoted && row.width == 1))) return;
    g->rows[g->row_count++] = row;
    g->cell_count += (uint32_t)row.width;
}

/* Stops at a fault, and leaves that in the cutter. */
static grid cut(tpn_context *ctx, cutter *c) {
    uint64_t lines = 1, separators = 0;
    for (const char *at = c->at; *at; at++) {
        lines += !ends_line(at[0]) && ends_line(at[1]);
        separators += *at == c->separator;
    }
    grid g = {.ctx = ctx, .separator = c->separator};
    g.rows = tpn_heap_array(ctx, lines, sizeof *g.rows);
    g.cells = tpn_heap_array(ctx, lines + separators, sizeof *g.cells);
    g.quoted = tpn_heap_array(ctx, lines + separators, sizeof *g.quoted);
    while (g.rows && g.cells && g.quoted && *c->at && !c->fault)
        cut_row(c, &g);
    return g;
}

void tpn_free_grid(grid *g) {
    free(g->rows);
    free(g->cells);
    free(g->quoted);
}

/* ---- The separator ---- */

int tpn_usual_width(const grid *g) {
    int usual = 0, most = 0;
    for (int i = 0; i < sample_end(g); i++) {
        int count = 0;
        for (int j = i; j < sample_end(g); j++)
            count += g->rows[j].width == g->rows[i].width;
        /* In a short table, lines of a title or of notes may be as many as the rows. */
        if (count > most || (count == most && usual == 1)) most = count, usual = g->rows[i].width;
    }
    return usual;
}

/* How well a separator explains the sample: best if all rows are equally wide, and otherwise the more rows
 * are, and the more of their characters read as numbers. */
static int64_t score(const grid *g) {
    int width = tpn_usual_width(g), agreeing = 0;
    int64_t characters = 0;
    for (int row = 0; row < sample_end(g) && width > 1; row++) {
        if (g->rows[row].width != width) continue;
        agreeing++;
        for (int column = 0; column < width; column++)
            if (is_numeric(tpn_cell_kind(cell_at(g, row, column))))
                characters += (int64_t)strlen(cell_at(g, row, column));
    }
    return agreeing + characters + (agreeing > 1 && agreeing == sample_end(g) ? INT64_C(1) << 32 : 0);
}

static char find_separator(tpn_context *ctx, char *text) {
    char *end = text;
    for (int lines = 0; lines < SAMPLE_ROWS && *end; end = next_line(end))
        lines += !ends_line(*end);
    size_t size = (size_t)(end - text);
    char *sample = tpn_heap_array(ctx, size + 1, 1), best = ',';
    int64_t best_score = 0;
    /* A tie goes to the one that is least likely inside a cell. */
    for (const char *separator = "\t;|,"; *separator && sample; separator++) {
        if (!memchr(text, *separator, size)) continue;
        grid g = cut(ctx, &(cutter){.at = memcpy(sample, text, size), .separator = *separator});
        int64_t points = score(&g);
        if (points > best_score) best_score = points, best = *separator;
        tpn_free_grid(&g);
    }
    free(sample);
    return best;
}

grid tpn_cut_grid(tpn_context *ctx, char *text, const tpn_csv_options *options) {
    if (!text) return (grid){.ctx = ctx};
    cutter c = {.at = text, .line = 1, .separator = options->separator};
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0) c.at += 3; /* the byte-order mark */
    for (; c.line <= options->skip_lines && *c.at; c.line++)
        c.at = next_line(c.at);
    if (strncmp(c.at, "sep=", 4) == 0 && !ends_line(c.at[4]) && ends_line(c.at[5])) { /* a hint for Excel */
        if (!c.separator) c.separator = c.at[4];
        c.at = next_line(c.at);
        c.line++;
    }
    if (!c.separator) c.separator = find_separator(ctx, c.at);

    grid g = cut(ctx, &c);
    if (c.fault)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "line %d, column %d: %s", c.fault_line, c.fault_column, c.fault);
    if (g.row_count == 0) tpn_fail(ctx, TPN_ERROR_FORMAT, "it has no rows");
    return g;
}

void *tpn_fail_at(const grid *g, int row, int column, const char *format, ...) {
    char cause[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return tpn_fail(g->ctx, TPN_ERROR_FORMAT, "line %d, column %d: \"%.40s\" %s", g->rows[row].line,
                    column + 1, cell_at(g, row, column), cause);
}
