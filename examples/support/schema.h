/* Which columns of a table a model reads, which it predicts, and the classes of those that are text. It is
 * saved with the model, so that any later table is read the same way, whatever its order of columns.
 * These functions exit with a message where they cannot go on. */
#ifndef SUPPORT_SCHEMA_H
#define SUPPORT_SCHEMA_H

#include <tapeline.h>

/* Its text is in the scope that it was made in. */
typedef struct {
    tpn_column target;
    int feature_count;
    tpn_column *features;
    int width; /* the columns of a table without a header, whose names are places; otherwise 0 */
} schema;

/* All columns but the target, the ones in a list such as "id,notes", an index of the rows, and text that
 * hardly repeats. */
schema choose_schema(const tpn_table *table, const char *target, const char *ignored);

/* To and from a checkpoint's metadata. */
void store_schema(const schema *s, tpn_checkpoint *checkpoint);
schema load_schema(tpn_context *ctx, const char *path);

/* tpn_csv_options as a command line gives them. Each may be left out. */
typedef struct {
    const char *separator, *decimal, *header, *text, *encoding;
    int skip;
    bool keep_last;
} table_flags;

tpn_table load_table(tpn_context *ctx, const char *path, table_flags flags);

/* Reads a table as the schema's own was read: text stays text even if all that it holds here is numbers, and
 * the decimal marks settle what is ambiguous. Only training needs the target; where its absence moves the
 * places of the features, they are renamed. */
tpn_table load_table_like(tpn_context *ctx, const char *path, table_flags flags, schema *s, bool training);

/* Makes each number of a column a class, so that 1, 1.0 and 1,0 are one. Text stays as it is. */
void numbers_to_classes(tpn_table *table, const char *name);

/* Prints a line for each column. */
void describe_table(tpn_table table);

/* A column of the table as float64 [rows]: its numbers, or the schema's own index for each class. NaN where
 * the value is missing, infinite, or a class that the schema lacks. */
tpn_tensor column_values(const tpn_table *table, const tpn_column *column);

/* The features as float64 [rows, input_count]. Text takes a 0 or 1 for each class. */
tpn_tensor input_values(const tpn_table *table, const schema *s);
int64_t input_count(const schema *s);

/* The elements on the host, until the program ends. */
void *read_all(tpn_tensor t);

#endif
