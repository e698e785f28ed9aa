/* Where the table is in the grid: below any title, with or without a header, and not ragged. */
#include "io/csv/grid.h"

enum { SAMPLE_COLUMNS = 1000 };

static int sample_width(const grid *g, int row) {
    return g->rows[row].filled < SAMPLE_COLUMNS ? g->rows[row].filled : SAMPLE_COLUMNS;
}

/* What the columns below a row say about it. */
typedef struct {
    int labels;      /* text above numbers */
    int numbers;     /* numbers, wherever they stand */
    int percentages; /* among those */
    int repeats;     /* text that comes again in its column */
    int categories;  /* text that does not, above text that mostly repeats */
    int first_label; /* its column */
} evidence;

typedef struct {
    int numbers, texts, fractions, repeated, units;
    bool has_top;
} column_sample;

static column_sample sample_below(const grid *g, int top, int column) {
    column_sample s = {0};
    for (int row = top + 1; row < sample_end(g); row++) {
        const char *text = cell_at(g, row, column);
        cell_kind kind = tpn_cell_kind(text);
        s.numbers += is_numeric(kind);
        s.units += is_numeric(kind) && tpn_unit_of(text);
        s.fractions += kind > CELL_NUMBER;
        if (kind != CELL_TEXT) continue;
        s.texts++;
        s.has_top |= strcmp(text, cell_at(g, top, column)) == 0;
        int earlier = top + 1;
        while (earlier < row && strcmp(text, cell_at(g, earlier, column)) != 0)
            earlier++;
        s.repeated += earlier < row;
    }
    return s;
}

static evidence weigh(const grid *g, int row) {
    evidence e = {0};
    for (int column = sample_width(g, row); column-- > 0;) {
        cell_kind kind = tpn_cell_kind(cell_at(g, row, column));
        int unit = is_numeric(kind) && row + 1 < g->row_count ? tpn_unit_of(cell_at(g, row, column)) : 0;
        if (unit && !sample_below(g, row, column).units) kind = CELL_TEXT; /* 25% above a quartile */
        e.numbers += is_numeric(kind), e.percentages += is_numeric(kind) && unit == '%';
        if (kind != CELL_TEXT) continue;
        column_sample below = sample_below(g, row, column);
        if (below.numbers > below.texts) e.labels++, e.first_label = column;
        e.repeats += below.has_top;
        e.categories += !below.has_top && below.texts > 0 && 2 * below.repeated >= below.texts;
    }
    return e;
}

/* What a row's numbers have in common. All is false unless they are whole, and at least two. */
typedef struct {
    bool run;   /* 5, 6, 7 */
    bool names; /* more like names of columns than like data */
} series;

/* Names are years in order, or 0, 1, 2 above fractions, or any that rise above columns of mostly
 * fractions. */
static series series_in(const grid *g, int row) {
    int count = 0;
    double first = 0, last = 0;
    bool run = true, rises = true, falls = true, years = true, above_some = true, above_many = true;
    for (int column = 0; column < sample_width(g, row); column++) {
        cell_kind kind = tpn_cell_kind(cell_at(g, row, column));
        double value = 0;
        if (!is_numeric(kind)) continue;
        if (kind != CELL_NUMBER || !tpn_parse_number(cell_at(g, row, column), '.', &value))
            return (series){0};
        if (count++ == 0)
            first = value;
        else
            run &= value == last + 1, rises &= value > last, falls &= value < last;
        last = value;
        years &= value >= 1900 && value < 2200;
        column_sample below = sample_below(g, row, column);
        above_some &= below.fractions > 0;
        above_many &= below.fractions >= 3 && 2 * below.fractions > below.numbers;
    }
    if (count < 2) return (series){0};
    return (series){run, (years && (rises || falls)) || (run && first == 0 && above_some) ||
                             (rises && above_many)};
}

typedef enum { DATA, HEADER, UNCLEAR } verdict;

static verdict judge(const grid *g, int row) {
    evidence e = weigh(g, row);
    if (e.labels > 0) return e.numbers == 0 || series_in(g, row).run ? HEADER : UNCLEAR;
    bool quantiles = e.numbers > 1 && e.percentages == e.numbers && e.numbers < g->rows[row].filled;
    bool may_name = (e.categories > 0 || quantiles) && e.repeats == 0;
    if (e.numbers > 0) return may_name || series_in(g, row).names ? UNCLEAR : DATA;
    if (e.repeats > 0) return e.categories > 0 ? UNCLEAR : DATA;
    if (row + 1 == g->row_count) return HEADER;
    if (e.categories > 0 && g->rows[row].filled >= g->rows[row].width - 1) return HEADER;
    return g->rows[row].filled == 0 ? DATA : UNCLEAR;
}

/* A comment, a line of one cell, or a lone text above numbers that was padded to the table's width. */
static bool is_title(const grid *g, int row, int width, int used) {
    const char *text = cell_at(g, row, 0);
    if (g->rows[row].width == width) return used > 1 && g->rows[row].filled == 1 && weigh(g, row).labels > 0;
    return *text == '#' || (g->rows[row].width == 1 && !is_numeric(tpn_cell_kind(text)));
}

/* How many cells the rows of the usual width fill, which is less than that width if all end in a
 * separator. */
static int used_width(const grid *g, int width) {
    int used = 0;
    for (int row = 0; row < sample_end(g); row++)
        if (g->rows[row].width == width && g->rows[row].filled > used) used = g->rows[row].filled;
    return used;
}

/* Anything may stand above a row that is plainly a header, as spreadsheets pad their titles to the table's
 * width. Otherwise only lines that can be nothing but a title are passed over. */
static int find_top(const grid *g, int width, tpn_csv_header header) {
    int used = used_width(g, width), full = 0, top = 0;
    while (full < sample_end(g) && !(g->rows[full].filled >= used && g->rows[full].filled <= width))
        full++;
    if (full > 0 && full + 1 < g->row_count && header != TPN_HEADER_ABSENT && weigh(g, full).labels > 0 &&
        judge(g, full) == HEADER)
        return full;
    while (top + 1 < g->row_count && is_title(g, top, width, used))
        top++;
    return top;
}

/* A row of dashes below a header underlines it, or says that the columns have no units. */
static bool is_rule(const grid *g, int row) {
    for (int column = 0; column < g->rows[row].width; column++) {
        const char *text = cell_at(g, row, column);
        if (text[strspn(text, "-")]) return false;
    }
    return g->rows[row].width > 1;
}

static void fail_ragged(const grid *g, int row, int width, int model) {
    int own = g->rows[row].width;
    tpn_fail(g->ctx, TPN_ERROR_FORMAT,
             "line %d, column %d: the row that starts with \"%.40s\" has %d cell%s, but line %d has %d%s",
             g->rows[row].line, (own < width ? own : width) + 1, cell_at(g, row, 0), own, own == 1 ? "" : "s",
             g->rows[model].line, width,
             own == width + 1 && row == model + 1
                 ? "; if that cell is a row name from R, write with col.names = NA"
                 : "");
}

/* The header may differ from the rows only in empty cells at the end. */
static void check_widths(const grid *g, outline o) {
    for (int row = o.first; row < g->row_count && !g->ctx->status; row++) {
        bool fits_header = o.header < 0 || (g->rows[row].filled <= g->rows[o.header].width &&
                                            g->rows[row].width >= g->rows[o.header].filled);
        if (!fits_header)
            fail_ragged(g, row, g->rows[o.header].width, o.header);
        else if (g->rows[row].width != o.width)
            fail_ragged(g, row, o.width, o.first);
    }
}

/* Whether every row is digits, a comma and digits, perhaps with a unit at one end. With no title above, they
 * must also look cut from numbers: 170,014 has a zero that no cell would, and thousands always leave three
 * digits. */
static bool may_be_one_column(const grid *g, outline o) {
    bool any_zero = false, all_three = true;
    for (int row = o.first; row < g->row_count; row++) {
        const char *whole = cell_at(g, row, 0), *rest = cell_at(g, row, 1);
        size_t digits = strspn(rest, "0123456789");
        bool has_one_unit = is_numeric(tpn_cell_kind(rest)) && !tpn_unit_of(rest) != !tpn_unit_of(whole);
        if (tpn_cell_kind(whole) != CELL_NUMBER || (rest[digits] && !has_one_unit)) return false;
        any_zero |= *rest == '0' && digits > 1, all_three &= digits == 3;
    }
    return g->separator == ',' && o.width == 2 && (o.first > 0 || any_zero || all_three);
}

/* The layouts in which the separator that was found may be the wrong one. */
static void check_separator(const grid *g, outline o, verdict v) {
    if (o.header < 0 && may_be_one_column(g, o))
        tpn_fail_at(g, o.first, 0,
                    "may be a cell, or the start of a number with a comma in it; set the separator "
                    "option to ',' for two columns or ';' for one");
    const char *last = cell_at(g, g->row_count - 1, 0), *space = strchr(last, ' ');
    bool parts_numbers =
        space && space > last && strchr("0123456789", space[-1]) && strpbrk(space, "0123456789");
    if (o.width == 1 && (parts_numbers || (space && v == UNCLEAR && strchr(cell_at(g, o.header, 0), ' '))))
        tpn_fail_at(g, g->row_count - 1, 0,
                    "may be several cells; set the separator option to ' ' if so, or else to ','%s",
                    v == UNCLEAR ? ", and set the header option" : "");
}

outline tpn_outline(const grid *g, const tpn_csv_options *options) {
    if (g->ctx->status) return (outline){0};
    int top = find_top(g, tpn_usual_width(g), options->header);
    verdict v = options->header == TPN_HEADER_PRESENT ? HEADER : DATA;
    if (options->header == TPN_HEADER_DETECT) v = judge(g, top);

    outline o = {.header = v == DATA ? -1 : top, .first = top + (v != DATA)};
    if (o.header >= 0 && o.first + 1 < g->row_count && is_rule(g, o.first)) o.first++;
    if (o.first == g->row_count) {
        tpn_fail_at(g, top, 0, "starts a header, with no rows below it");
        return o;
    }
    o.width = g->rows[o.first].width;
    if (!options->separator) check_separator(g, o, v);
    check_widths(g, o);
    if (v == UNCLEAR)
        tpn_fail_at(
            g, top, weigh(g, top).first_label,
            "may be in a header or in a row of data; set the header option, or skip the lines of a title");
    return o;
}
