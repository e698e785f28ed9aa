#include "examples/support/schema.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"
#include "examples/support/look_alike.h"

enum { MOST_CLASSES = 200, KEY_SIZE = 48 };

/* Zeroed memory that lasts until the program ends. */
static void *allocate(int64_t count, size_t each) {
    static void *blocks; /* each begins with the address of the one before */
    void **block = calloc(1, sizeof(max_align_t) + (size_t)count * each);
    if (!block) fail("out of memory");
    *block = blocks;
    blocks = block;
    return (max_align_t *)block + 1;
}

void *read_all(tpn_tensor t) {
    size_t each = tpn_dtype_size(tpn_dtype_of(t));
    void *elements = allocate(tpn_numel(t), each);
    tpn_read(t, elements, (size_t)tpn_numel(t) * each);
    fail_on_error(t.ctx);
    return elements;
}

/* The words of a list such as "id,notes", which may be NULL, with space for some more. A comma is part of a
 * word if a space follows it or a backslash comes before it. */
static const char **split_list(const char *list, int more, int *count) {
    int64_t size = list ? (int64_t)strlen(list) + 1 : 1;
    const char **words = allocate(size + more, sizeof *words);
    *count = 0;
    char *to = allocate(size, 1);
    while (list && *list) {
        words[(*count)++] = to;
        while (*list && (*list != ',' || list[1] == ' ')) {
            if (list[0] == '\\' && list[1] == ',') list++;
            *to++ = *list++;
        }
        *to++ = '\0';
        if (*list) list++;
    }
    return words;
}

static const char *numeral(int number) {
    char *text = allocate(KEY_SIZE, 1);
    snprintf(text, KEY_SIZE, "%d", number);
    return text;
}

static int place_of(const tpn_column *c) { return (int)strtol(c->name, NULL, 10); }

static int index_of(const tpn_table *table, const char *name) {
    int index = tpn_column_index(table, name);
    fail_on_error(table->values.ctx);
    return index;
}

/* "Oslo", "OSLO" and "Oslo." stay three classes, but are more likely one. */
static void point_out_look_alikes(const tpn_column *c) {
    for (int64_t i = 0; i < c->class_count && c->class_count <= MOST_CLASSES; i++)
        for (int64_t j = 0; j < i; j++)
            point_out_if_alike(c->name, c->classes[j], c->classes[i]);
}

static bool never_repeats(const tpn_table *table, tpn_column c) {
    return c.class_count == table->row_count - c.missing;
}

static bool has_header(const tpn_table *table) {
    for (int i = 0; i < table->column_count; i++)
        if (!table->columns[i].unnamed) return true;
    return false;
}

static int by_value(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* The names that pandas and R's readr make up for a column that they read without one. */
static bool is_made_up(const char *name) {
    static const char *const starts[] = {"Unnamed: ", "..."};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        size_t length = strlen(starts[i]);
        if (strncmp(name, starts[i], length) == 0 && !name[length + strspn(name + length, "0123456789.")])
            return true;
    }
    return false;
}

/* pandas and R write the rows' numbers first, without a name. Sorting and filtering leave them in any order,
 * but where no column has a name, only counting tells them from data. */
static bool is_row_index(const tpn_table *table, int column) {
    tpn_column c = table->columns[column];
    if (!((c.unnamed && column == 0) || is_made_up(c.name)) || c.class_count || c.missing) return false;
    double *values = read_all(tpn_select(table->values, 1, column));
    bool named = has_header(table),
         is_index = named || (table->column_count > 2 && (values[0] == 0 || values[0] == 1));
    if (named) qsort(values, (size_t)table->row_count, sizeof *values, by_value);
    for (int64_t row = 1; row < table->row_count; row++)
        is_index &= named ? values[row] == floor(values[row]) && values[row] > values[row - 1]
                          : values[row] == values[row - 1] + 1;
    return is_index;
}

/* From 0 or 1, as R's "X" and pandas' "index" do. But so may a time or a dose. */
static bool counts_rows(const tpn_table *table, int column) {
    const double *values = read_all(tpn_select(table->values, 1, column));
    bool counts = !table->columns[column].class_count && (values[0] == 0 || values[0] == 1);
    for (int64_t row = 1; row < table->row_count; row++)
        counts &= values[row] == values[row - 1] + 1;
    return counts;
}

/* Joined tables repeat their row numbers, so a column without a name may be an index whatever it holds. */
static void point_out_possible_index(const tpn_table *table, int column) {
    tpn_column c = table->columns[column];
    if (counts_rows(table, column))
        fprintf(stderr, "note: \"%s\" counts the rows; if it is only their index, --ignore it\n", c.name);
    else if (is_made_up(c.name) || (c.unnamed && column == 0 && has_header(table)))
        fprintf(stderr, "note: \"%s\" had no name; if it is only the rows' index, --ignore it\n", c.name);
}

schema choose_schema(const tpn_table *table, const char *target, const char *ignored) {
    bool *left_out = allocate(table->column_count, sizeof *left_out);
    int ignored_count = 0;
    const char **names = split_list(ignored, 0, &ignored_count);
    for (int i = 0; i < ignored_count; i++)
        left_out[index_of(table, names[i])] = true;
    left_out[index_of(table, target)] = true;

    schema s = {table->columns[index_of(table, target)], 0, allocate(table->column_count, sizeof *s.features),
                has_header(table) ? 0 : table->column_count};
    for (int i = 0; i < table->column_count; i++) {
        tpn_column c = table->columns[i];
        if (left_out[i]) continue;
        point_out_look_alikes(&c);
        bool is_index = is_row_index(table, i);
        if (is_index && c.unnamed)
            fputs("note: leaving out the first column, which has no name and seems to number the rows\n",
                  stderr);
        else if (is_index)
            fprintf(stderr, "note: leaving out \"%s\", which seems to number the rows\n", c.name);
        else if (c.class_count > MOST_CLASSES || never_repeats(table, c))
            fprintf(stderr, "note: leaving out \"%s\", whose values repeat too little to learn from\n",
                    c.name);
        else {
            point_out_possible_index(table, i);
            s.features[s.feature_count++] = c;
        }
    }
    point_out_look_alikes(&s.target);
    if (s.target.missing == table->row_count || s.target.class_count == 1)
        fail("\"%s\" has fewer than two different values, so there is nothing to learn", target);
    if (never_repeats(table, s.target))
        fail("no value of \"%s\" comes twice, so it has no classes to learn", target);
    if (s.feature_count == 0) fail("there is no column to predict \"%s\" from", target);
    return s;
}

/* ---- As metadata: "column.0000002" holds a name, and "column.0000002.0000000005" one of its classes. The
 * target is column 0. Sorted by key, all come back in order. "decimals" has a mark or a space for each.
 * "unit.0000002" holds a code point, for a column that has a unit. */

void store_schema(const schema *s, tpn_checkpoint *checkpoint) {
    int64_t most = 4 + s->target.class_count + 2 * (int64_t)s->feature_count + input_count(s);
    tpn_metadata *metadata = allocate(most, sizeof *metadata);
    char *key = allocate(most, KEY_SIZE), *decimals = allocate(s->feature_count + 2, 1);
    int count = 0;
    for (int i = 0; i <= s->feature_count; i++) {
        const tpn_column *c = i ? &s->features[i - 1] : &s->target;
        decimals[i] = (char)(c->decimal ? c->decimal : ' ');
        for (int k = -1; k < c->class_count; k++, key += KEY_SIZE) {
            int length = snprintf(key, KEY_SIZE, "column.%07d", i);
            if (k >= 0) snprintf(key + length, KEY_SIZE - (size_t)length, ".%010d", k);
            metadata[count++] = (tpn_metadata){key, k < 0 ? c->name : c->classes[k]};
        }
        if (!c->unit) continue;
        snprintf(key, KEY_SIZE, "unit.%07d", i);
        metadata[count++] = (tpn_metadata){key, numeral(c->unit)};
        key += KEY_SIZE;
    }
    metadata[count++] = (tpn_metadata){"decimals", decimals};
    metadata[count++] = (tpn_metadata){"width", numeral(s->width)};
    checkpoint->metadata = metadata;
    checkpoint->metadata_count = count;
}

schema load_schema(tpn_context *ctx, const char *path) {
    tpn_archive file = tpn_load_safetensors(ctx, path);
    if (tpn_error(ctx) == TPN_ERROR_FORMAT)
        fail("%s is not a saved model. Train one with --save MODEL first, then give --resume MODEL --predict "
             "TABLE.\n(%s)",
             path, tpn_error_message(ctx));
    fail_on_error(ctx);
    tpn_column *columns = allocate(file.metadata_count, sizeof *columns);
    const char **texts = allocate(file.metadata_count, sizeof *texts), *decimals = "";
    int count = 0, width = 0;
    for (int i = 0; i < file.metadata_count; i++) {
        const char *key = file.metadata[i].key;
        texts[i] = file.metadata[i].value;
        if (strcmp(key, "decimals") == 0) decimals = texts[i];
        if (strcmp(key, "width") == 0) width = (int)strtol(texts[i], NULL, 10);
        long place = strncmp(key, "unit.", 5) == 0 ? strtol(key + 5, NULL, 10) : -1;
        if (place >= 0 && place < count) columns[place].unit = (int)strtol(texts[i], NULL, 10);
        if (strncmp(key, "column.", 7) != 0) continue;
        if (!strchr(key + 7, '.'))
            columns[count++] = (tpn_column){.name = texts[i], .classes = texts + i + 1};
        else if (count > 0)
            columns[count - 1].class_count++;
    }
    if (count < 2) fail("%s is not a model of a table", path);
    for (int i = 0; i < count && decimals[i]; i++)
        if (decimals[i] != ' ') columns[i].decimal = decimals[i];
    return (schema){columns[0], count - 1, columns + 1, width};
}

/* ---- From a table to tensors ---- */

static char character(const char *flag, const char *text) {
    if (!text) return 0;
    if (strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0) return '\t';
    if (text[1]) fail("%s takes one character or 'tab', not '%s'", flag, text);
    return *text;
}

static tpn_csv_header header_named(const char *text) {
    if (!text) return TPN_HEADER_DETECT;
    return strcmp(text, "yes") == 0 ? TPN_HEADER_PRESENT : TPN_HEADER_ABSENT;
}

typedef struct {
    char text[32];
} label;

static label label_of(double number) {
    label l;
    snprintf(l.text, sizeof l.text, "%.17g", number == 0 ? 0 : number); /* -0 is 0 */
    return l;
}

/* As opposed to numbers, or to classes that numbers_to_classes could have made. */
static bool is_text(const tpn_column *c) {
    for (int64_t k = 0; k < c->class_count; k++)
        if (strcmp(c->classes[k], label_of(strtod(c->classes[k], NULL)).text) != 0) return true;
    return false;
}

/* Leaves an error pending. */
static tpn_table try_table(tpn_context *ctx, const char *path, table_flags flags, const schema *s,
                           bool with_target) {
    int count = 0;
    const char **names = split_list(flags.text, s->feature_count + 1, &count);
    tpn_column *known = allocate(s->feature_count + 1, sizeof *known);
    for (int i = 0; i < s->feature_count; i++) {
        known[i] = s->features[i];
        if (known[i].class_count) names[count++] = known[i].name;
    }
    known[s->feature_count] = s->target;
    if (with_target && is_text(&s->target)) names[count++] = s->target.name;
    tpn_csv_options options = {.separator = character("--separator", flags.separator),
                               .decimal = character("--decimal", flags.decimal),
                               .header = header_named(flags.header),
                               .skip_lines = flags.skip,
                               .text_column_count = count,
                               .text_columns = names,
                               .known_column_count = s->feature_count + with_target,
                               .known_columns = known,
                               .keep_last_row = flags.keep_last,
                               .encoding = flags.encoding};
    return tpn_load_csv(ctx, path, &options);
}

tpn_table load_table(tpn_context *ctx, const char *path, table_flags flags) {
    return load_table_like(ctx, path, flags, &(schema){0}, false);
}

tpn_table load_table_like(tpn_context *ctx, const char *path, table_flags flags, schema *s, bool training) {
    tpn_table table = try_table(ctx, path, flags, s, training);
    /* The last column may be among those asked for as text, and then its absence is an error. */
    bool lacks_target =
        s->width && !training && (table.column_count == s->width - 1 || tpn_error(ctx) == TPN_ERROR_ARGUMENT);
    if (lacks_target)
        fprintf(stderr, "note: taking %s for a table without the target, column %s\n", path, s->target.name);
    if (lacks_target && place_of(&s->target) < s->width) {
        for (tpn_column *c = s->features; c < s->features + s->feature_count; c++)
            if (place_of(c) > place_of(&s->target)) c->name = numeral(place_of(c) - 1);
        tpn_clear_error(ctx);
        table = try_table(ctx, path, flags, s, false);
    }
    fail_on_error(ctx);
    if (s->width && table.column_count != s->width - lacks_target)
        fail("%s has %d columns, but the model goes by their places in a table of %d, with the target", path,
             table.column_count, s->width);
    if (training && s->target.class_count) numbers_to_classes(&table, s->target.name);
    return table;
}

static void describe_numbers(const tpn_table *table, int column) {
    const double *values = read_all(tpn_select(table->values, 1, column));
    double low = NAN, high = NAN, sum = 0,
           known = (double)(table->row_count - table->columns[column].missing);
    for (int64_t row = 0; row < table->row_count; row++) {
        low = fmin(low, values[row]);
        high = fmax(high, values[row]);
        sum += isnan(values[row]) ? 0 : values[row];
    }
    if (known > 0) printf(", numbers from %.10g to %.10g, mean %.6g", low, high, sum / known);
}

void describe_table(tpn_table table) {
    enum { SHOWN = 8 };
    printf("%lld rows, %d columns\n", (long long)table.row_count, table.column_count);
    for (int i = 0; i < table.column_count; i++) {
        const tpn_column *c = &table.columns[i];
        printf("%-20s %lld missing", c->name, (long long)c->missing);
        if (c->class_count == 0) describe_numbers(&table, i);
        if (c->class_count > 0) printf(", %lld classes:", (long long)c->class_count);
        for (int k = 0; k < c->class_count && k < SHOWN; k++)
            printf(" \"%s\"", c->classes[k]);
        puts(c->class_count > SHOWN ? " ..." : "");
        point_out_look_alikes(c);
    }
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void numbers_to_classes(tpn_table *table, const char *name) {
    int index = index_of(table, name);
    if (table->columns[index].class_count) return;
    tpn_tensor column = tpn_select(table->values, 1, index);
    double *values = read_all(column);
    label *labels = allocate(table->row_count, sizeof *labels);
    const char **classes = allocate(table->row_count, sizeof *classes);
    size_t known = 0, count = 0;
    for (int64_t row = 0; row < table->row_count; row++) {
        labels[row] = label_of(values[row]);
        if (!isnan(values[row])) classes[known++] = labels[row].text;
    }
    qsort(classes, known, sizeof *classes, by_text);
    for (size_t i = 0; i < known; i++)
        if (count == 0 || strcmp(classes[i], classes[count - 1]) != 0) classes[count++] = classes[i];
    for (int64_t row = 0; row < table->row_count; row++) {
        const char *text = labels[row].text, **found = bsearch(&text, classes, count, sizeof *found, by_text);
        if (found) values[row] = (double)(found - classes);
    }
    tpn_copy(column, tpn_from(column.ctx, TPN_F64, TPN_SHAPE(table->row_count), values));

    tpn_column *columns = allocate(table->column_count, sizeof *columns);
    table->columns = memcpy(columns, table->columns, (size_t)table->column_count * sizeof *columns);
    columns[index].class_count = (int64_t)count;
    columns[index].classes = classes;
}

/* Whether the reader takes a word such as NA for missing, where no quotes make it a class. */
static bool means_missing(tpn_context *ctx, const char *word) {
    char text[16];
    int size = snprintf(text, sizeof text, "a\n%s", word);
    if (size >= (int)sizeof text || strpbrk(word, "\"\t\n")) return false;
    tpn_csv_options options = {.separator = '\t',
                               .header = TPN_HEADER_ABSENT,
                               .text_column_count = 1,
                               .text_columns = (const char *[]){"1"}};
    tpn_scope scope = tpn_begin(ctx);
    tpn_table table = tpn_decode_csv(ctx, text, (size_t)size, &options);
    fail_on_error(ctx);
    bool missing = table.columns[0].missing > 0;
    tpn_end(scope);
    return missing;
}

/* A bare 12 is 12 dollars, but may not be 12%. */
static void point_out_other_unit(const tpn_column *here, int learned) {
    if (here->unit == learned) return;
    if (learned == '%')
        fprintf(
            stderr,
            "note: the model learned \"%s\" in percent, but here it has no %% sign, so 50 counts as 5000%%\n",
            here->name);
    else if (here->unit == '%')
        fprintf(stderr, "note: the model did not learn \"%s\" in percent, and 50%% counts as 0.5\n",
                here->name);
    else if (here->unit && learned)
        fprintf(stderr, "note: the model learned \"%s\" in another currency\n", here->name);
}

tpn_tensor column_values(const tpn_table *table, const tpn_column *column) {
    tpn_context *ctx = table->values.ctx;
    int index = index_of(table, column->name);
    const tpn_column *here = &table->columns[index];
    if (here->class_count && !column->class_count)
        fail("the model takes numbers in \"%s\", not text such as \"%s\"", here->name, here->classes[0]);

    if (here->missing < table->row_count) point_out_other_unit(here, column->unit);

    tpn_tensor values = tpn_select(table->values, 1, index), missing = tpn_scalar(ctx, TPN_F64, NAN);
    if (!here->class_count) return tpn_where(tpn_isinf(values), missing, values);
    double *known = allocate(here->class_count, sizeof *known);
    for (int64_t k = 0, unknown = 0; k < here->class_count; k++) {
        const char *const *found =
            bsearch(&here->classes[k], column->classes, (size_t)column->class_count, sizeof *found, by_text);
        known[k] = found ? (double)(found - column->classes) : (double)NAN;
        if (!found && unknown < MOST_CLASSES && means_missing(ctx, here->classes[k])) continue;
        for (int64_t i = 0; !found && i < column->class_count && unknown < MOST_CLASSES; i++)
            point_out_if_alike(here->name, column->classes[i], here->classes[k]);
        if (!found && unknown++ == 0)
            fprintf(stderr,
                    "note: in \"%s\", classes that the model lacks, such as \"%s\", count as missing\n",
                    here->name, here->classes[k]);
    }
    tpn_tensor renumbered =
        tpn_take(tpn_from(ctx, TPN_F64, TPN_SHAPE(here->class_count), known), 0, tpn_cast(values, TPN_I64));
    return tpn_where(tpn_isnan(values), missing, renumbered);
}

tpn_tensor input_values(const tpn_table *table, const schema *s) {
    tpn_tensor *parts = allocate(s->feature_count, sizeof *parts);
    for (int i = 0; i < s->feature_count; i++) {
        int64_t classes = s->features[i].class_count;
        parts[i] = tpn_unsqueeze(column_values(table, &s->features[i]), 1);
        if (classes)
            parts[i] = tpn_cast(tpn_eq(parts[i], tpn_arange(parts[i].ctx, TPN_F64, classes)), TPN_F64);
    }
    return tpn_concat(s->feature_count, parts, 1);
}

int64_t input_count(const schema *s) {
    int64_t count = 0;
    for (int i = 0; i < s->feature_count; i++)
        count += s->features[i].class_count ? s->features[i].class_count : 1;
    return count;
}
