/* From a grid's cells to a table's columns: their names, their types and their values. */
#include "io/csv/grid.h"
#include "src/shape.h"

#include <stdlib.h>

enum { LARGEST_FILE = 2000000000, FEWEST_TERMS = 5 };

typedef struct {
    int place;                  /* in the grid */
    int count[CELL_KINDS];      /* of its cells of each kind */
    int first_row[CELL_KINDS];  /* where each kind first comes */
    bool is_text, told_is_text; /* the second by the options */
    char mark, known_mark;      /* the second from an earlier table */
    int unit, unit_row;         /* of its first number with a percent or currency sign */
} survey;

typedef struct {
    grid grid;
    outline outline;
    const tpn_csv_options *options;
    int row_count, column_count;
    survey *surveys;
    tpn_column *columns;
    double *values;
} reader;

/* A text, and the row or column that it is from. */
typedef struct {
    const char *text;
    int index;
} placed_text;

static int by_text(const void *first, const void *second) {
    const placed_text *a = first, *b = second;
    int order = strcmp(a->text, b->text);
    return order ? order : a->index - b->index;
}

/* ---- Names ---- */

static const char *label_of(const reader *r, int place) {
    const char *label = r->outline.header < 0 ? "" : cell_at(&r->grid, r->outline.header, place);
    return place == 0 && strncmp(label, "# ", 2) == 0 ? label + 2 : label; /* as numpy.savetxt writes it */
}

static bool is_margin(const reader *r, int place) {
    for (int row = r->outline.first; row < r->grid.row_count; row++)
        if (*cell_at(&r->grid, row, place)) return false;
    return !*label_of(r, place);
}

static void check_names_differ(const reader *r) {
    placed_text *names = tpn_heap_array(r->grid.ctx, (uint64_t)r->column_count, sizeof *names);
    if (!names) return;
    for (int i = 0; i < r->column_count; i++)
        names[i] = (placed_text){r->columns[i].name, r->surveys[i].place};
    qsort(names, (size_t)r->column_count, sizeof *names, by_text);
    for (int i = 1; i < r->column_count; i++)
        if (strcmp(names[i - 1].text, names[i].text) == 0)
            tpn_fail_at(&r->grid, r->outline.header, names[i].index, "is the name of column %d too",
                        names[i - 1].index + 1);
    free(names);
}

/* Leaves out the empty columns at either side. One without a name gets its number. */
static void name_columns(reader *r) {
    tpn_context *ctx = r->grid.ctx;
    int left = 0, right = r->outline.width;
    while (right > 1 && is_margin(r, right - 1))
        right--;
    while (left + 1 < right && is_margin(r, left))
        left++;
    r->column_count = right - left;
    r->surveys = tpn_heap_array(ctx, (uint64_t)r->column_count, sizeof *r->surveys);
    r->columns = allocate(ctx, &ctx->scoped.host, (uint64_t)r->column_count * sizeof *r->columns);
    const char *sign = ""; /* "#" where numbers are names */
    for (int place = left; place < right; place++)
        if (*label_of(r, place) && !label_of(r, place)[strspn(label_of(r, place), "0123456789")]) sign = "#";
    for (int i = 0; i < r->column_count && !ctx->status; i++) {
        char number[16];
        (void)snprintf(number, sizeof number, "%s%d", sign, i + 1);
        const char *label = label_of(r, left + i);
        r->surveys[i].place = left + i;
        r->columns[i] = (tpn_column){.name = tpn_copy_text(ctx, &ctx->scoped, *label ? label : number),
                                     .unnamed = !*label};
    }
    check_names_differ(r);
}

static int find_column(tpn_context *ctx, int count, const tpn_column *columns, const char *name) {
    for (int i = 0; i < count && name; i++)
        if (strcmp(columns[i].name, name) == 0) return i;
    listing names = {0};
    for (int i = 0; i < count; i++)
        tpn_list(&names, "\"%s\"", columns[i].name);
    if (!name) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a column's name is NULL");
    tpn_fail(ctx, TPN_ERROR_ARGUMENT, "there is no column \"%.80s\"; the table has %s", name ? name : "",
             names.text);
    return -1;
}

int tpn_column_index(const tpn_table *table, const char *name) {
    tpn_context *ctx = table ? table->values.ctx : NULL;
    if (!begin_call(ctx, "column_index") || !operand(ctx, table->values)) return -1;
    return find_column(ctx, table->column_count, table->columns, name);
}

/* ---- Types ---- */

static void survey_columns(reader *r) {
    for (int i = 0; i < r->options->text_column_count; i++) {
        int column = find_column(r->grid.ctx, r->column_count, r->columns, r->options->text_columns[i]);
        if (column >= 0) r->surveys[column].told_is_text = true;
    }
    for (int i = 0; i < r->options->known_column_count; i++) {
        const tpn_column *known = &r->options->known_columns[i];
        for (int column = 0; column < r->column_count && known->decimal; column++)
            if (strcmp(known->name, r->columns[column].name) == 0)
                r->surveys[column].known_mark = known->decimal;
    }
    for (int row = r->outline.first; row < r->grid.row_count; row++)
        for (survey *s = r->surveys; s < r->surveys + r->column_count; s++) {
            const char *text = cell_at(&r->grid, row, s->place);
            cell_kind kind = tpn_cell_kind(text);
            if (!s->unit && is_numeric(kind)) s->unit = tpn_unit_of(text), s->unit_row = row;
            if (s->count[kind]++ == 0) s->first_row[kind] = row;
        }
}

/* A few numbers among text are text. A few words among numbers are more likely a slip, and so are amounts. */
static void choose_type(const reader *r, survey *s, const char *name) {
    int numbers =
        s->count[CELL_NUMBER] + s->count[CELL_POINT] + s->count[CELL_COMMA] + s->count[CELL_AMBIGUOUS];
    int texts = s->count[CELL_TEXT], row = s->first_row[CELL_TEXT];
    s->is_text = s->told_is_text || texts > 0;
    if (s->told_is_text || texts == 0) return;
    int amounts = 0, amount_row = -1;
    for (int i = r->grid.row_count; i-- > row;)
        if (tpn_is_amount(cell_at(&r->grid, i, s->place))) amounts++, amount_row = i;
    if (numbers >= texts && amount_row != row)
        tpn_fail_at(&r->grid, row, s->place,
                    "is not a number, as %d cells of \"%.40s\" are; fix it, or name the column as text",
                    numbers, name);
    else if (numbers + amounts >= texts - amounts)
        tpn_fail_at(&r->grid, amount_row, s->place,
                    "is an amount; save the column as plain numbers such as -12.5, which in Excel is the "
                    "format \"General\"");
}

/* The decimal mark that a column's own numbers show, or 0. */
static char own_mark(const survey *s) {
    if (s->is_text || s->count[CELL_POINT] + s->count[CELL_COMMA] == 0) return 0;
    return s->count[CELL_COMMA] > s->count[CELL_POINT] ? ',' : '.';
}

/* Other columns never make a mark a thousands mark: their 12.03 may be a date, or come from another
 * source. */
static void check_ambiguous_cells(const reader *r, const survey *s, char sure_mark) {
    for (int row = s->first_row[CELL_AMBIGUOUS]; row < r->grid.row_count && !r->grid.ctx->status; row++) {
        const char *text = cell_at(&r->grid, row, s->place);
        int unit = sure_mark == '.' ? tpn_unit_of(text) : 0; /* after $ or a pound sign, a comma groups */
        if ((unit == '$' || unit == 0xA3) && strcspn(text, "$\xA3") < strcspn(text, ",")) continue;
        if (!(sure_mark && strchr(text, sure_mark)) && tpn_cell_kind(text) == CELL_AMBIGUOUS)
            tpn_fail_at(&r->grid, row, s->place,
                        "may have a decimal mark or a thousands mark; set the decimal option to '.' or ','");
    }
}

/* Takes the earlier table's mark. Decimal commas go with semicolons, and points with commas: a mark that does
 * not is too weak a sign to make the other a thousands mark, so a cell that would need one is refused. */
static void take_known_mark(const reader *r, survey *s) {
    s->mark = s->known_mark;
    bool suits = r->outline.width == 1 || r->grid.separator != (s->mark == ',' ? ',' : ';');
    if (s->count[CELL_AMBIGUOUS] && !suits) check_ambiguous_cells(r, s, s->mark);
}

/* The options decide, else the column's own numbers, else an earlier table, else this one. */
static void choose_marks(reader *r) {
    bool points = false, commas = false, new_points = false, new_commas = false;
    for (survey *s = r->surveys; s < r->surveys + r->column_count; s++) {
        s->mark = own_mark(s);
        points |= s->mark == '.', commas |= s->mark == ',';
        if (s->mark != s->known_mark) new_points |= s->mark == '.', new_commas |= s->mark == ',';
    }
    /* Semicolons are a sign of decimal commas, so between them a point too needs the other numbers' word. */
    char shown = commas ? ',' : '.', sure = commas ? '\0' : '.';
    if (points == commas) shown = 0;
    if (r->grid.separator == ';') sure = shown;
    for (int i = 0; i < r->column_count; i++) {
        survey *s = &r->surveys[i];
        if (s->is_text) continue;
        if (r->options->decimal) s->mark = r->options->decimal;
        /* The earlier table says nothing of one that has plainly taken up the other mark. */
        if (!s->mark && s->known_mark && !(s->known_mark == ',' ? new_points : new_commas))
            take_known_mark(r, s);
        if (!s->mark && s->count[CELL_AMBIGUOUS]) {
            check_ambiguous_cells(r, s, sure);
            s->mark = sure;
        }
        r->columns[i].decimal = (char)(s->mark ? s->mark : shown);
        r->columns[i].unit = s->unit;
        if (!s->mark) s->mark = '.';
    }
}

/* ---- Values ---- */

static double *value_at(const reader *r, int row, int column) {
    return &r->values[(size_t)(row - r->outline.first) * (size_t)r->column_count + (size_t)column];
}

static void read_number(reader *r, int row, int column) {
    const survey *s = &r->surveys[column];
    const char *text = cell_at(&r->grid, row, s->place);
    double *value = value_at(r, row, column);
    if (tpn_parse_number(text, s->mark, value)) {
        if (isinf(*value) && strpbrk(text, "0123456789"))
            tpn_fail_at(&r->grid, row, s->place, "is too large for a float64");
        int unit = s->unit ? tpn_unit_of(text) : 0; /* a bare 12 is 12 dollars, but may not be 12% */
        if (unit != s->unit && (unit || s->unit == '%') && *value != 0)
            tpn_fail_at(&r->grid, row, s->place,
                        "is not in the unit of line %d; save the column as plain numbers",
                        r->grid.rows[s->unit_row].line);
    } else if (is_numeric(tpn_cell_kind(text))) {
        tpn_fail_at(&r->grid, row, s->place, "does not have this column's decimal mark, '%c'", s->mark);
    } else {
        *value = NOT_A_NUMBER;
        r->columns[column].missing++;
    }
}

/* Sorting brings equal texts together, and numbers them in an order that the rows' does not change. */
static void read_classes(reader *r, int column, placed_text *cells) {
    tpn_context *ctx = r->grid.ctx;
    tpn_column *c = &r->columns[column];
    const survey *s = &r->surveys[column];
    size_t count = 0;
    for (int row = r->outline.first; row < r->grid.row_count; row++) {
        const char *text = cell_at(&r->grid, row, s->place);
        *value_at(r, row, column) = NOT_A_NUMBER;
        bool is_literal =
            s->told_is_text && *text && r->grid.quoted[r->grid.rows[row].first + (uint32_t)s->place];
        if (is_literal || tpn_cell_kind(text) != CELL_MISSING) cells[count++] = (placed_text){text, row};
    }
    c->missing = r->row_count - (int64_t)count;
    qsort(cells, count, sizeof *cells, by_text);

    for (size_t i = 0; i < count; i++) { /* the distinct ones gather at the front */
        placed_text cell = cells[i];
        if (i == 0 || strcmp(cell.text, cells[c->class_count - 1].text) != 0) cells[c->class_count++] = cell;
        *value_at(r, cell.index, column) = (double)(c->class_count - 1);
    }
    const char **classes = allocate(ctx, &ctx->scoped.host, (uint64_t)c->class_count * sizeof *classes);
    for (int64_t i = 0; i < c->class_count && !ctx->status; i++)
        classes[i] = tpn_copy_text(ctx, &ctx->scoped, cells[i].text);
    c->classes = classes;
}

static void read_values(reader *r) {
    tpn_context *ctx = r->grid.ctx;
    r->values = tpn_heap_array(ctx, (uint64_t)r->row_count * (uint64_t)r->column_count, sizeof *r->values);
    for (int row = r->outline.first; row < r->grid.row_count && !ctx->status; row++)
        for (int column = 0; column < r->column_count; column++)
            if (!r->surveys[column].is_text) read_number(r, row, column);
    placed_text *cells = tpn_heap_array(ctx, (uint64_t)r->row_count, sizeof *cells);
    for (int column = 0; column < r->column_count && cells && !ctx->status; column++)
        if (r->surveys[column].is_text) read_classes(r, column, cells);
    free(cells);
}

/* ---- The last row ---- */

/* Whether one in `among` of its numbers, zeros aside, is the sum of those above, but for rounding. So that
 * chance or a doubling series does not pass for that, a sum must outgrow each of its terms and lack none, and
 * the terms must be several. */
static bool is_sum_of_rows(const reader *r, int last, int among) {
    int64_t numbers = 0, sums = 0, all_terms = 0;
    for (int column = 0; column < r->column_count; column++) {
        double total = *value_at(r, last, column), sum = 0, least = INF;
        if (r->surveys[column].is_text || !(fabs(total) > 0)) continue;
        int row = r->outline.first, terms = 0;
        for (; row < last && !(fabs(*value_at(r, row, column)) >= fabs(total)); row++) {
            double term = *value_at(r, row, column);
            if (fabs(term) > 0) sum += term, least = fmin(least, fabs(term)), terms++;
        }
        numbers++;
        if (row == last && fabs(sum - total) < fmin(1e-4 * fabs(sum), least / 2)) sums++, all_terms += terms;
    }
    return among * sums >= numbers && all_terms >= FEWEST_TERMS;
}

/* A note or a total would pass for one more row. Its label is its first cell that is not empty. */
static void check_last_row(const reader *r) {
    int last = r->grid.row_count - 1;
    const survey *s = r->surveys;
    while (s + 1 < r->surveys + r->column_count && !*cell_at(&r->grid, last, s->place))
        s++;
    const char *text = cell_at(&r->grid, last, s->place);
    bool is_label = s->is_text && !s->told_is_text && r->column_count > 1;
    for (int row = r->outline.first; row < last && is_label; row++)
        is_label = strcmp(cell_at(&r->grid, row, s->place), text) != 0;
    bool says_total = tpn_is_word(text, "total") || tpn_is_word(text, "totals") ||
                      tpn_is_word(text, "grand total") || tpn_is_word(text, "sum");
    bool is_total = (is_label && says_total) || is_sum_of_rows(r, last, is_label ? 4 : 2);
    bool is_note =
        is_label && s == r->surveys && r->column_count > 2 && r->grid.rows[last].filled == s->place + 1;
    if (is_total || is_note)
        tpn_fail_at(&r->grid, last, s->place,
                    "seems to start a %s below the table; remove the row, or set the keep_last_row option",
                    is_total ? "total" : "note");
}

/* ---- The whole ---- */

static void check_options(tpn_context *ctx, const tpn_csv_options *o) {
    if (o->separator && !strchr("\t !#$%&'*,/:;=@\\^_`|~", o->separator))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                 "the separator must be a tab, a space or punctuation such as ',' or ';'");
    if (o->decimal && o->decimal != '.' && o->decimal != ',')
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the decimal mark must be '.' or ','");
    if ((unsigned)o->header > TPN_HEADER_ABSENT)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "%d is not a tpn_csv_header", (int)o->header);
    if (o->skip_lines < 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "skip_lines is negative");
    tpn_check_array(ctx, "text_columns", o->text_column_count, o->text_columns);
    tpn_check_array(ctx, "known_columns", o->known_column_count, o->known_columns);
    for (int i = 0; i < o->known_column_count && !ctx->status; i++) {
        const tpn_column *c = &o->known_columns[i];
        if (!c->name || !strchr(".,", c->decimal))
            tpn_fail(ctx, TPN_ERROR_ARGUMENT, "known column %d needs a name, and '.', ',' or 0 as its mark",
                     i);
    }
}

static char *read_text(source *s, const char *encoding) {
    size_t size = 0;
    tpn_source_allow_gzip(s);
    bool fits = s->left == UNKNOWN_SIZE || s->left <= LARGEST_FILE;
    char *bytes = fits ? tpn_source_read_at_most(s, LARGEST_FILE + 1, &size) : NULL;
    if (!fits || size > LARGEST_FILE)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "it is larger than the limit of %d bytes", LARGEST_FILE);
    char *text = bytes && !s->ctx->status ? tpn_to_utf8(s, bytes, size, encoding) : NULL;
    free(bytes);
    return text;
}

static void read_columns(reader *r) {
    survey_columns(r);
    for (int i = 0; i < r->column_count; i++)
        choose_type(r, &r->surveys[i], r->columns[i].name);
    choose_marks(r);
    read_values(r);
    if (!r->grid.ctx->status && !r->options->keep_last_row) check_last_row(r);
}

static tpn_table read_table(source *s, const tpn_csv_options *options) {
    tpn_context *ctx = s->ctx;
    reader r = {.options = options ? options : &(tpn_csv_options){0}};
    check_options(ctx, r.options);
    char *text = read_text(s, r.options->encoding);
    r.grid = tpn_cut_grid(ctx, text, r.options);
    r.outline = tpn_outline(&r.grid, r.options);
    r.row_count = r.grid.row_count - r.outline.first;
    if (!ctx->status) name_columns(&r);
    if (!ctx->status) read_columns(&r);
    tpn_free_grid(&r.grid);
    free(r.surveys);
    free(text);

    tpn_tensor values = tpn_from(ctx, TPN_F64, TPN_SHAPE(r.row_count, r.column_count), r.values);
    free(r.values);
    if (!tpn_source_close(s, true)) return (tpn_table){.values = failed(ctx)};
    return (tpn_table){values, r.row_count, r.column_count, r.columns};
}

tpn_table tpn_load_csv(tpn_context *ctx, const char *path, const tpn_csv_options *options) {
    return read_table(FROM_FILE(ctx, "load_csv", path), options);
}

tpn_table tpn_decode_csv(tpn_context *ctx, const void *data, size_t size, const tpn_csv_options *options) {
    return read_table(FROM_MEMORY(ctx, "decode_csv", data, size), options);
}
