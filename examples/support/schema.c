#include "examples/support/schema.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"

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

/* The words of a list such as "id,notes", which may be NULL, with room for some more. */
static const char **split_list(const char *list, int more, int *count) {
    size_t size = list ? strlen(list) + 1 : 1;
    char *copy = memcpy(allocate((int64_t)size, 1), list ? list : "", size);
    const char **words = allocate((int64_t)size + more, sizeof *words);
    *count = 0;
    for (char *word = strtok(copy, ","); word; word = strtok(NULL, ","))
        words[(*count)++] = word;
    return words;
}

static int index_of(const tpn_table *table, const char *name) {
    int index = tpn_column_index(table, name);
    fail_on_error(table->values.ctx);
    return index;
}

static const char *past_punctuation(const char *text) { return text + strspn(text, " .-_"); }

static bool look_alike(const char *a, const char *b) {
    for (;; a++, b++) {
        a = past_punctuation(a), b = past_punctuation(b);
        if (isdigit((unsigned char)*a) || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a) return true;
    }
}

/* "Oslo", "OSLO" and "Oslo." stay three classes, but are more likely one. */
static void point_out_look_alikes(const tpn_column *c) {
    for (int64_t i = 0; i < c->class_count && c->class_count <= MOST_CLASSES; i++)
        for (int64_t j = 0; j < i; j++)
            if (look_alike(c->classes[i], c->classes[j]))
                fprintf(stderr, "note: in \"%s\", \"%s\" and \"%s\" are different classes\n", c->name,
                        c->classes[j], c->classes[i]);
}

static bool never_repeats(const tpn_table *table, tpn_column c) {
    return c.class_count == table->row_count - c.missing;
}

schema choose_schema(const tpn_table *table, const char *target, const char *ignored) {
    bool *left_out = allocate(table->column_count, sizeof *left_out);
    int ignored_count = 0;
    const char **names = split_list(ignored, 0, &ignored_count);
    for (int i = 0; i < ignored_count; i++)
        left_out[index_of(table, names[i])] = true;
    left_out[index_of(table, target)] = true;

    schema s = {table->columns[index_of(table, target)], 0,
                allocate(table->column_count, sizeof *s.features)};
    for (int i = 0; i < table->column_count; i++) {
        tpn_column c = table->columns[i];
        if (left_out[i]) continue;
        point_out_look_alikes(&c);
        if (c.class_count > MOST_CLASSES || never_repeats(table, c))
            fprintf(stderr, "note: leaving out \"%s\", whose values repeat too little to learn from\n",
                    c.name);
        else
            s.features[s.feature_count++] = c;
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
 * target is column 0. Sorted by key, all come back in order. ---- */

void store_schema(const schema *s, tpn_checkpoint *checkpoint) {
    int64_t most = 1 + s->target.class_count + s->feature_count + input_count(s);
    tpn_metadata *metadata = allocate(most, sizeof *metadata);
    char *key = allocate(most, KEY_SIZE);
    int count = 0;
    for (int i = 0; i <= s->feature_count; i++) {
        const tpn_column *c = i ? &s->features[i - 1] : &s->target;
        for (int k = -1; k < c->class_count; k++, key += KEY_SIZE) {
            int length = snprintf(key, KEY_SIZE, "column.%07d", i);
            if (k >= 0) snprintf(key + length, KEY_SIZE - (size_t)length, ".%010d", k);
            metadata[count++] = (tpn_metadata){key, k < 0 ? c->name : c->classes[k]};
        }
    }
    checkpoint->metadata = metadata;
    checkpoint->metadata_count = count;
}

schema load_schema(tpn_context *ctx, const char *path) {
    tpn_archive file = tpn_load_safetensors(ctx, path);
    if (tpn_error(ctx) == TPN_ERROR_FORMAT)
        fail("%s\nTo predict, give --resume MODEL --predict TABLE, or TABLE --predict MODEL.",
             tpn_error_message(ctx));
    fail_on_error(ctx);
    tpn_column *columns = allocate(file.metadata_count, sizeof *columns);
    const char **texts = allocate(file.metadata_count, sizeof *texts);
    int count = 0;
    for (int i = 0; i < file.metadata_count; i++) {
        const char *key = file.metadata[i].key;
        texts[i] = file.metadata[i].value;
        if (strncmp(key, "column.", 7) != 0) continue;
        if (!strchr(key + 7, '.'))
            columns[count++] = (tpn_column){.name = texts[i], .classes = texts + i + 1};
        else if (count > 0)
            columns[count - 1].class_count++;
    }
    if (count < 2) fail("%s is not a model of a table", path);
    return (schema){columns[0], count - 1, columns + 1};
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

tpn_table load_table(tpn_context *ctx, const char *path, table_flags flags, const schema *s,
                     const char *also_text) {
    int count = 0, features = s ? s->feature_count : 0;
    const char **names = split_list(flags.text, features + 1, &count);
    for (int i = 0; i < features; i++)
        if (s->features[i].class_count) names[count++] = s->features[i].name;
    if (also_text) names[count++] = also_text;
    tpn_csv_options options = {.separator = character("--separator", flags.separator),
                               .decimal = character("--decimal", flags.decimal),
                               .header = header_named(flags.header),
                               .skip_lines = flags.skip,
                               .text_column_count = count,
                               .text_columns = names};
    tpn_table table = tpn_load_csv(ctx, path, &options);
    fail_on_error(ctx);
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

typedef struct {
    char text[32];
} label;

static label label_of(double number) {
    label l;
    snprintf(l.text, sizeof l.text, "%.17g", number == 0 ? 0 : number); /* -0 is 0 */
    return l;
}

bool has_numbered_classes(const tpn_column *c) {
    for (int64_t k = 0; k < c->class_count; k++)
        if (strcmp(c->classes[k], label_of(strtod(c->classes[k], NULL)).text) != 0) return false;
    return c->class_count > 0;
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

tpn_tensor column_values(const tpn_table *table, const tpn_column *column) {
    tpn_context *ctx = table->values.ctx;
    int index = index_of(table, column->name);
    const tpn_column *here = &table->columns[index];
    if (here->class_count && !column->class_count)
        fail("the model takes numbers in \"%s\", not text such as \"%s\"", here->name, here->classes[0]);

    tpn_tensor values = tpn_select(table->values, 1, index), missing = tpn_scalar(ctx, TPN_F64, NAN);
    if (!here->class_count) return tpn_where(tpn_isinf(values), missing, values);
    double *known = allocate(here->class_count, sizeof *known);
    for (int64_t k = 0, unknown = 0; k < here->class_count; k++) {
        const char *const *found =
            bsearch(&here->classes[k], column->classes, (size_t)column->class_count, sizeof *found, by_text);
        known[k] = found ? (double)(found - column->classes) : (double)NAN;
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
