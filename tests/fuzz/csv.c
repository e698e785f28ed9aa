#include "tests/fuzz/fuzz.h"

#include <math.h>

static void check_column(const tpn_table *table, int index) {
    const tpn_column *c = &table->columns[index];
    const double *values = tpn_data(table->values);
    int64_t missing = 0;
    for (int64_t row = 0; row < table->row_count; row++) {
        double value = values[row * table->column_count + index];
        missing += isnan(value) != 0;
        require(isnan(value) || c->class_count == 0 || (value >= 0 && value < (double)c->class_count));
    }
    require(missing == c->missing && tpn_column_index(table, c->name) == index);
    require(c->decimal == 0 || (c->class_count == 0 && strchr(".,", c->decimal)));
    for (int64_t k = 1; k < c->class_count; k++)
        require(strcmp(c->classes[k - 1], c->classes[k]) < 0);
}

static void read_table(const uint8_t *data, size_t size, const tpn_csv_options *options) {
    tpn_context *ctx = open_context();
    tpn_table table = tpn_decode_csv(ctx, data, size, options);
    require(was_read(ctx) == (table.row_count > 0 && table.column_count > 0));
    for (int i = 0; i < table.column_count; i++)
        check_column(&table, i);
    tpn_close(ctx);
}

/* Once as the file decides, and once with options that its length picks. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_table(data, size, NULL);
    read_table(data, size,
               &(tpn_csv_options){.separator = ",; \t"[size % 5],
                                  .decimal = ".,"[size / 5 % 3],
                                  .header = (tpn_csv_header)(size / 15 % 3),
                                  .skip_lines = size % 7 == 0,
                                  .text_column_count = size % 11 == 0,
                                  .text_columns = (const char *[]){"1"},
                                  .known_column_count = size % 2 == 0,
                                  .known_columns = &(tpn_column){.name = "2", .decimal = ','},
                                  .keep_last_row = size % 13 == 0,
                                  .encoding = size % 17 == 0 ? "Windows-1252" : NULL});
    return 0;
}
