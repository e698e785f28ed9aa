/* Learns to predict one column of any CSV file from the others: a class if it is text, else a number.
 *
 *     tabular houses.csv --describe
 *     tabular houses.csv --target price --save houses.safetensors
 *     tabular --resume houses.safetensors --predict for_sale.csv */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "examples/support/resume.h"
#include "examples/support/schema.h"

enum { HIDDEN = 64, BATCH = 64, FEWEST_STEPS = 50, FEWEST_ROWS = 5, MOST_LABELS = 10 };

/* ---- Standardising. The figures are buffers, so they are saved with the weights. ---- */

typedef struct {
    tpn_tensor mean, deviation;
} scaler;

static tpn_tensor zero_if_missing(tpn_tensor x) {
    return tpn_where(tpn_isnan(x), tpn_scalar(x.ctx, TPN_F64, 0), x);
}

/* Down the rows, over the values that are there. 0 if none is. */
static tpn_tensor mean_of_known(tpn_tensor x) {
    tpn_tensor known = tpn_cast(tpn_sum(tpn_eq(x, x), TPN_AXES(0)), TPN_F64);
    return zero_if_missing(tpn_div(tpn_sum(zero_if_missing(x), TPN_AXES(0)), known));
}

static void fit(scaler s, tpn_tensor x) {
    tpn_copy(s.mean, mean_of_known(x));
    tpn_tensor deviation = tpn_sqrt(mean_of_known(tpn_pow_scalar(tpn_sub(x, s.mean), 2)));
    tpn_tensor varies = tpn_gt(deviation, tpn_mul_scalar(tpn_abs(s.mean), 1e-14));
    tpn_copy(s.deviation, tpn_where(varies, deviation, tpn_scalar(x.ctx, TPN_F64, 1)));
}

/* A missing value becomes the mean. */
static tpn_tensor standardise(scaler s, tpn_tensor x) {
    return tpn_cast(zero_if_missing(tpn_div(tpn_sub(x, s.mean), s.deviation)), TPN_F32);
}

/* ---- The model ---- */

typedef struct {
    schema columns;
    int64_t classes; /* 0 for regression */
    tpn_params *params;
    scaler input, target;
    tpn_layer first, second, output;
} model;

static model make_model(tpn_context *ctx, schema columns) {
    model m = {columns, columns.target.class_count, .params = tpn_params_new(ctx)};
    int64_t inputs = input_count(&columns);
    m.input.mean = tpn_buffer(m.params, "input.mean", tpn_zeros(ctx, TPN_F64, TPN_SHAPE(inputs)));
    m.input.deviation = tpn_buffer(m.params, "input.deviation", tpn_ones(ctx, TPN_F64, TPN_SHAPE(inputs)));
    m.target.mean = tpn_buffer(m.params, "target.mean", tpn_scalar(ctx, TPN_F64, 0));
    m.target.deviation = tpn_buffer(m.params, "target.deviation", tpn_scalar(ctx, TPN_F64, 1));
    m.first = tpn_linear_layer(m.params, "first", inputs, HIDDEN, NULL);
    m.second = tpn_linear_layer(m.params, "second", HIDDEN, HIDDEN, NULL);
    m.output = tpn_linear_layer(m.params, "output", HIDDEN, m.classes ? m.classes : 1, NULL);
    return m;
}

/* Refuses a number so far from its column's mean that it would be infinite as float32. */
static void check_range(const model *m, tpn_tensor inputs) {
    tpn_tensor too_large = tpn_isinf(standardise(m->input, inputs));
    const int64_t *counts = read_all(tpn_sum(too_large, TPN_AXES(0)));
    for (const tpn_column *c = m->columns.features; c < m->columns.features + m->columns.feature_count; c++) {
        if (*counts) fail("a number in \"%s\" is too large for the model's float32", c->name);
        counts += c->class_count ? c->class_count : 1;
    }
}

/* A score for each class [rows, classes], or the standardised target [rows]. */
static tpn_tensor forward(const model *m, tpn_tensor inputs) {
    tpn_tensor x = standardise(m->input, inputs);
    x = tpn_relu(tpn_linear(x, m->first.weight, m->first.bias));
    x = tpn_relu(tpn_linear(x, m->second.weight, m->second.bias));
    x = tpn_linear(x, m->output.weight, m->output.bias);
    return m->classes ? x : tpn_squeeze(x, 1);
}

/* Class indices or numbers, as float64 [rows]. */
static tpn_tensor predict(const model *m, tpn_tensor inputs) {
    check_range(m, inputs);
    tpn_tensor out = forward(m, inputs);
    if (m->classes) return tpn_cast(tpn_max_indexed(out, 1).indices, TPN_F64);
    return tpn_add(tpn_mul(tpn_cast(out, TPN_F64), m->target.deviation), m->target.mean);
}

/* ---- Training ---- */

typedef struct {
    tpn_tensor inputs, targets;
} examples;

static examples rows_of(examples all, tpn_tensor rows) {
    return (examples){tpn_take(all.inputs, 0, rows), tpn_take(all.targets, 0, rows)};
}

/* The rows that have a target, in an order that is random but the same in every run. */
static examples shuffled_examples(const model *m, const tpn_table *table) {
    tpn_context *ctx = table->values.ctx;
    examples all = {input_values(table, &m->columns), column_values(table, &m->columns.target)};
    tpn_tensor order =
        tpn_batch_indices(ctx, &(tpn_batches){.rows = table->row_count, .batch_size = table->row_count}, 0);
    int64_t *rows = read_all(order), count = 0;
    const double *targets = read_all(all.targets);
    for (int64_t i = 0; i < table->row_count; i++)
        if (!isnan(targets[rows[i]])) rows[count++] = rows[i];
    if (count < FEWEST_ROWS)
        fail("%lld rows have a target; training takes %d", (long long)count, FEWEST_ROWS);
    return rows_of(all, tpn_from(ctx, TPN_I64, TPN_SHAPE(count), rows));
}

typedef struct {
    const model *model;
    tpn_optimizer *adam;
    examples data;
    tpn_tensor rows, loss; /* what it reads, and what it leaves */
    tpn_plan plan;
} compiled_step;

static void train_step(void *user) {
    compiled_step *s = user;
    const model *m = s->model;
    examples batch = rows_of(s->data, s->rows);
    tpn_tensor out = forward(m, batch.inputs);
    s->loss = m->classes ? tpn_cross_entropy(out, tpn_cast(batch.targets, TPN_I64))
                         : tpn_mse(out, standardise(m->target, batch.targets));
    tpn_zero_grad(m->params);
    tpn_backward(s->loss);
    tpn_step(s->adam);
}

static compiled_step compile_step(const model *m, tpn_optimizer *adam, examples data, int64_t batch_size) {
    tpn_context *ctx = data.inputs.ctx;
    compiled_step s = {m, adam, data, .rows = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(batch_size))};
    s.plan = tpn_compile(ctx, train_step, &s, 1, &s.loss);
    return s;
}

/* A small table is passed over several times. A plan has one batch size, so a short batch has its own. */
static void train_epoch(const model *m, tpn_optimizer *adam, examples data, int epoch, int epochs) {
    tpn_context *ctx = data.inputs.ctx;
    tpn_batches batches = {.rows = tpn_numel(data.targets), .batch_size = BATCH};
    int64_t per_pass = tpn_batches_per_epoch(&batches), passes = (FEWEST_STEPS + per_pass - 1) / per_pass;
    int64_t steps = passes * per_pass;
    progress bar = progress_begin("epoch", epoch, epochs, passes * batches.rows, "rows");
    tpn_scope plans = tpn_begin(ctx);
    compiled_step full = compile_step(m, adam, data, BATCH);
    compiled_step last = compile_step(m, adam, data, batches.rows - (per_pass - 1) * BATCH);
    tpn_tensor mean_loss = tpn_scalar(ctx, TPN_F32, 0);
    for (int64_t step = 0; step < steps; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor rows = tpn_batch_indices(ctx, &batches, epoch * steps + step);
        const compiled_step *s = tpn_numel(rows) == BATCH ? &full : &last;
        tpn_copy(s->rows, rows);
        tpn_replay(s->plan);
        tpn_copy(mean_loss, tpn_lerp_scalar(mean_loss, s->loss, 1.0 / (double)(step + 1)));
        if (progress_advance(&bar, tpn_numel(rows))) progress_show(&bar, tpn_item(mean_loss));
        tpn_end(scope);
        fail_on_error(ctx);
    }
    progress_end(&bar, tpn_item(mean_loss));
    tpn_end(plans);
}

static void print_score(const model *m, examples held_out) {
    tpn_tensor y = held_out.targets, guess = predict(m, held_out.inputs);
    double rows = (double)tpn_numel(y), right = tpn_item(tpn_sum(tpn_eq(guess, y), TPN_ALL));
    double error = tpn_item(tpn_mse(guess, y)), variance = tpn_item(tpn_var(y, TPN_ALL, 0));
    fail_on_error(y.ctx);
    const char *plural = rows == 1 ? "" : "s";
    if (m->classes)
        printf("held-out accuracy: %.2f%% of %.0f row%s\n", 100 * right / rows, rows, plural);
    else if (variance > 0)
        printf("held-out RMSE: %.4g, R^2: %.4f, over %.0f rows\n", sqrt(error), 1 - error / variance, rows);
    else
        printf("held-out RMSE: %.4g, over %.0f row%s\n", sqrt(error), rows, plural);
}

/* FNV-1a, going on from `hash`. Devices differ in the bits of NaN, so it counts as 0. */
static uint64_t hash_of(tpn_tensor x, uint64_t hash) {
    const unsigned char *bytes = read_all(zero_if_missing(x));
    for (int64_t i = 0, size = tpn_numel(x) * (int64_t)sizeof(double); i < size; i++)
        hash = (hash ^ bytes[i]) * 0x100000001B3;
    return hash;
}

/* The held-out rows go by their places. In another table, those places may hold rows that the model has
 * seen. */
static void check_same_rows(tpn_tensor kept, examples all, bool resumed) {
    double digest = (double)(hash_of(all.inputs, hash_of(all.targets, 1)) >> 11);
    if (!resumed) tpn_write(kept, &digest, sizeof digest);
    if (tpn_item(kept) != digest)
        fputs("note: the model began on other rows, or another order of them, "
              "so it may have seen some that are held out now\n",
              stderr);
}

/* On four fifths of the rows, from where the run stands. */
static void train(const model *m, tpn_checkpoint *run, const tpn_table *table, int epochs, const char *save) {
    tpn_context *ctx = table->values.ctx;
    examples all = shuffled_examples(m, table);
    check_same_rows(tpn_params_get(run->extra, "digest"), all, run->position > 0);
    int64_t count = tpn_numel(all.targets);
    tpn_tensor rows = tpn_arange(ctx, TPN_I64, count);
    examples training = rows_of(all, tpn_slice(rows, 0, count / 5, count, 1));
    if (run->position == 0) fit(m->input, training.inputs);
    if (run->position == 0 && !m->classes) fit(m->target, training.targets);
    check_range(m, all.inputs);

    printf("predicting \"%s\", a %s, from %d columns of %lld rows\n", m->columns.target.name,
           m->classes ? "class" : "number", m->columns.feature_count, (long long)count);
    do {
        if (run->position < epochs)
            train_epoch(m, run->optimizers[0], training, (int)run->position++, epochs);
        if (save) tpn_save_checkpoint(run, save);
        fail_on_error(ctx);
    } while (run->position < epochs);
    print_score(m, rows_of(all, tpn_slice(rows, 0, 0, count / 5, 1)));
}

/* ---- Tables in and out ---- */

static void print_cell(const char *text) {
    bool quoted = strpbrk(text, ",\"\n");
    if (quoted) putchar('"');
    for (; *text; text++)
        printf(*text == '"' ? "%c\"" : "%c", *text);
    puts(quoted ? "\"" : "");
}

/* As CSV, a line for each row. */
static void print_predictions(const model *m, const tpn_table *table) {
    const double *guesses = read_all(predict(m, input_values(table, &m->columns)));
    print_cell(m->columns.target.name);
    for (int64_t row = 0; row < table->row_count; row++)
        if (m->classes)
            print_cell(m->columns.target.classes[(int64_t)guesses[row]]);
        else
            printf("%.7g\n", guesses[row]);
}

/* Whether a column holds a few whole numbers, such as 0 and 1, which more likely name classes than
 * measure. */
static bool holds_labels(const tpn_table *table, int column) {
    const double *values = read_all(tpn_select(table->values, 1, column));
    double low = INFINITY, high = -INFINITY;
    for (int64_t row = 0; row < table->row_count; row++) {
        if (values[row] > floor(values[row])) return false;
        low = fmin(low, values[row]);
        high = fmax(high, values[row]);
    }
    return high - low < MOST_LABELS && high - low < (double)table->row_count / 2;
}

typedef struct {
    const char *file, *target, *ignored, *save, *resume, *predict;
    table_flags format;
    int epochs;
    bool describe, regress;
} settings;

/* Reads the table as a new model will see it. */
static schema study(tpn_context *ctx, const settings *s, tpn_table *table) {
    if (!s->target) fail("name the column to predict with --target; --describe lists them");
    *table = load_table(ctx, s->file, s->format);
    int target = tpn_column_index(table, s->target);
    fail_on_error(ctx);
    if (s->regress && table->columns[target].class_count)
        fail("--regress takes numbers, and \"%s\" is text", s->target);
    if (!s->regress && holds_labels(table, target)) numbers_to_classes(table, s->target);
    return choose_schema(table, s->target, s->ignored);
}

/* Reads it as a saved model saw its own. Only training needs the target. */
static schema recall(tpn_context *ctx, const settings *s, tpn_table *table) {
    schema saved = load_schema(ctx, s->resume);
    if (s->ignored || s->regress)
        fail("%s is for a new model; a saved one keeps its columns and its task",
             s->ignored ? "--ignore" : "--regress");
    if (s->target && strcmp(s->target, saved.target.name) != 0)
        fail("the saved model predicts \"%s\", not \"%s\"", saved.target.name, s->target);
    *table = load_table_like(ctx, s->predict ? s->predict : s->file, s->format, &saved, !s->predict);
    return saved;
}

static void train_or_predict(tpn_context *ctx, const settings *s) {
    tpn_table table;
    model m = make_model(ctx, s->resume ? recall(ctx, s, &table) : study(ctx, s, &table));
    if (s->predict) {
        tpn_load_params(m.params, s->resume);
        print_predictions(&m, &table);
        return;
    }
    tpn_optimizer *adam = tpn_adamw(m.params, 1e-3, NULL);
    tpn_checkpoint run = {.params = m.params, .optimizer_count = 1, .optimizers = &adam};
    run.extra = tpn_params_new(ctx);
    tpn_buffer(run.extra, "digest", tpn_scalar(ctx, TPN_F64, 0));
    store_schema(&m.columns, &run);
    if (s->resume) tpn_load_checkpoint(&run, s->resume);
    train(&m, &run, &table, s->epochs, s->save);
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    settings s = {.epochs = 20};
    const flag flags[] = {
        {"[FILE]", "the table to learn from, as CSV", .path = &s.file},
        {"--describe", "only print its columns, as they were read", .on = &s.describe},
        {"--target", "the column to learn", .text = &s.target},
        {"--regress", "take a target of a few whole numbers as a quantity", .on = &s.regress},
        {"--ignore", "columns to leave out, as in id,notes; \\, is a comma in a name", .text = &s.ignored},
        {"--epochs", "passes over the rows, with those before --resume", .count = &s.epochs},
        {"--save", "where to save the model after each epoch", .path = &s.save},
        {"--resume", "a saved model, to train further or to predict with", .path = &s.resume},
        {"--predict", "a table: print what that model predicts for each row", .path = &s.predict},
        {"--device", "where to run", .device = &config.device},
        {"--seed", "for the first weights", .seed = &config.seed},
        {"--text", "columns to read as text even if they hold numbers", .text = &s.format.text},
        {"--encoding", "the table's, such as Windows-1252, if it is not UTF-8", .text = &s.format.encoding},
        {"--separator", "between cells, where the file is unclear", .text = &s.format.separator},
        {"--decimal", "the decimal mark, likewise", .text = &s.format.decimal, .choices = ".|,"},
        {"--header", "whether there is one, likewise", .text = &s.format.header, .choices = "yes|no"},
        {"--skip", "lines to ignore at the top", .count = &s.format.skip, .takes_zero = true},
        {"--keep-last-row", "take the last row as data, though it looks like a total",
         .on = &s.format.keep_last},
        {0},
    };
    parse_flags(argc, argv, "Learns to predict one column of a table from the others.", flags);
    if (s.predict && !s.resume && (!s.file || s.save))
        fail("--predict needs a model: train with --save MODEL first, then give --resume MODEL --predict "
             "TABLE");
    if (!s.file && (!s.predict || s.describe))
        fail("FILE is missing, and only --resume MODEL --predict TABLE needs none; try --help");
    if (s.predict && s.save) fail("--predict does not train, so it takes no --save");
    if (s.predict && !s.resume) s.resume = s.predict, s.predict = s.file; /* TABLE --predict MODEL */

    tpn_context *ctx = tpn_open(&config);
    check_save_path(ctx, s.save);
    if (s.describe)
        describe_table(load_table(ctx, s.file, s.format));
    else
        train_or_predict(ctx, &s);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
