/* The layers' parameters, and the embedding, dropout, GRU and LSTM ops. */
#include "tests/harness.h"

static void expect_entry(const tpn_params *params, const char *name, tpn_shape shape, tpn_tensor t) {
    expect_shape(t, shape);
    expect(tpn_data(tpn_params_get(params, name)) == tpn_data(t));
}

/* For at least 100 draws, whose largest is then near the bound. */
static void expect_within(tpn_tensor t, double bound) {
    expect(tpn_item(tpn_max(t, TPN_ALL)) > 0.8 * bound && tpn_item(tpn_max(t, TPN_ALL)) <= bound);
    expect(tpn_item(tpn_min(t, TPN_ALL)) < -0.8 * bound && tpn_item(tpn_min(t, TPN_ALL)) >= -bound);
}

TEST(convolutions_start_as_in_pytorch) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer line = tpn_conv1d_layer(params, "line", 4, 120, 4, NULL);
    tpn_layer plane = tpn_conv2d_layer(params, "plane", 16, 120, 2, 8, &(tpn_layer_options){.groups = 4});
    expect_entry(params, "line.weight", TPN_SHAPE(120, 4, 4), line.weight);
    expect_entry(params, "line.bias", TPN_SHAPE(120), line.bias);
    expect_entry(params, "plane.weight", TPN_SHAPE(120, 4, 2, 8), plane.weight);
    expect_entry(params, "plane.bias", TPN_SHAPE(120), plane.bias);
    for (int i = 0; i < 4; i++)
        expect_within(tpn_params_at(params, i), i < 2 ? 0.25 : 0.125);
}

TEST(norms_start_as_the_identity) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer ln = tpn_layer_norm_layer(params, "ln", 2, NULL);
    tpn_batch_norm_state bn = tpn_batch_norm_layer(params, "bn", 2, NULL);
    const char *names[] = {"ln.weight", "ln.bias",         "bn.weight",
                           "bn.bias",   "bn.running_mean", "bn.running_var"};
    tpn_tensor tensors[] = {ln.weight, ln.bias, bn.weight, bn.bias, bn.running_mean, bn.running_var};
    double values[] = {1, 0, 1, 0, 0, 1};
    for (int i = 0; i < COUNT(names); i++) {
        expect_entry(params, names[i], TPN_SHAPE(2), tensors[i]);
        expect_values(tensors[i], values[i], values[i]);
        expect(tpn_is_tracked(tensors[i]) == (i < 4));
    }
    expect_entry(params, "bn.num_batches_tracked", TPN_SCALAR, bn.num_batches_tracked);
    expect_same_bits(bn.num_batches_tracked, tpn_scalar(ctx, TPN_I64, 0));
}

TEST(an_embedding_starts_standard_normal) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer table = tpn_embedding_layer(params, "table", 5, 3, NULL);
    expect(tpn_params_count(params) == 1 && table.bias.ctx == NULL);
    expect_entry(params, "table.weight", TPN_SHAPE(5, 3), table.weight);
    tpn_seed(ctx, 0);
    expect_same_bits(table.weight, tpn_randn(ctx, TPN_F32, TPN_SHAPE(5, 3)));
}

TEST(a_gru_cell_starts_as_in_pytorch) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_gru_cell_weights gru = tpn_gru_cell_layer(params, "gru", 5, 64, NULL);
    expect_entry(params, "gru.weight_ih", TPN_SHAPE(192, 5), gru.weight_ih);
    expect_entry(params, "gru.weight_hh", TPN_SHAPE(192, 64), gru.weight_hh);
    expect_entry(params, "gru.bias_ih", TPN_SHAPE(192), gru.bias_ih);
    expect_entry(params, "gru.bias_hh", TPN_SHAPE(192), gru.bias_hh);
    for (int i = 0; i < 4; i++)
        expect_within(tpn_params_at(params, i), 0.125);
}

TEST(transposed_convolutions_and_the_other_norms_start_as_in_pytorch) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer line = tpn_conv_transpose1d_layer(params, "line", 3, 128, 2, NULL);
    tpn_layer plane =
        tpn_conv_transpose2d_layer(params, "plane", 8, 128, 1, 2, &(tpn_layer_options){.groups = 4});
    expect_entry(params, "line.weight", TPN_SHAPE(3, 128, 2), line.weight);
    expect_entry(params, "line.bias", TPN_SHAPE(128), line.bias);
    expect_entry(params, "plane.weight", TPN_SHAPE(8, 32, 1, 2), plane.weight);
    expect_entry(params, "plane.bias", TPN_SHAPE(128), plane.bias);
    for (int i = 0; i < 4; i++)
        expect_within(tpn_params_at(params, i), i < 2 ? 0.0625 : 0.125);
    expect_refused(tpn_conv_transpose1d_layer(params, "a", 4, 6, 3, &(tpn_layer_options){.groups = 4}),
                   TPN_ERROR_ARGUMENT, "conv_transpose1d_layer", "4 channels in", "6 out");

    tpn_layer rms = tpn_rms_norm_layer(params, "rms", 2, NULL),
              group = tpn_group_norm_layer(params, "group", 2, NULL);
    expect(rms.bias.ctx == NULL && tpn_params_count(params) == 7);
    expect_entry(params, "rms.weight", TPN_SHAPE(2), rms.weight);
    expect_entry(params, "group.bias", TPN_SHAPE(2), group.bias);
    expect_values(tpn_concat(3, (tpn_tensor[]){rms.weight, group.weight, group.bias}, 0), 1, 1, 1, 1, 0, 0);
}

TEST(recurrent_layers_have_pytorchs_names) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_lstm_cell_weights cell = tpn_lstm_cell_layer(params, "cell", 5, 64, NULL);
    tpn_lstm_cell_weights lstm = tpn_lstm_layer(params, "lstm", 5, 64, 12, true, NULL);
    tpn_gru_cell_weights gru =
        tpn_gru_layer(params, "", 5, 64, 0, false, &(tpn_layer_options){.no_bias = true});
    expect_entry(params, "cell.weight_ih", TPN_SHAPE(256, 5), cell.weight_ih);
    expect_entry(params, "cell.bias_hh", TPN_SHAPE(256), cell.bias_hh);
    expect_entry(params, "lstm.weight_hh_l12_reverse", TPN_SHAPE(256, 64), lstm.weight_hh);
    expect_entry(params, "lstm.bias_ih_l12_reverse", TPN_SHAPE(256), lstm.bias_ih);
    expect_entry(params, "weight_ih_l0", TPN_SHAPE(192, 5), gru.weight_ih);
    expect_refused(tpn_lstm_layer(params, "a", 5, 64, -1, false, NULL), TPN_ERROR_ARGUMENT, "lstm_layer",
                   "-1");
    expect(tpn_params_count(params) == 10);
    for (int i = 0; i < 10; i++)
        expect_within(tpn_params_at(params, i), 0.125);
}

TEST_EACH(every_layer_takes_a_dtype_and_no_bias, FLOAT_DTYPES) {
    const tpn_layer_options options = {.dtype = (tpn_dtype)_i, .no_bias = true};
    tpn_params *params = tpn_params_new(ctx);
    expect(tpn_conv1d_layer(params, "a", 1, 1, 1, &options).bias.ctx == NULL);
    expect(tpn_conv2d_layer(params, "b", 1, 1, 1, 1, &options).bias.ctx == NULL);
    expect(tpn_layer_norm_layer(params, "c", 1, &options).bias.ctx == NULL);
    expect(tpn_embedding_layer(params, "d", 1, 1, &options).bias.ctx == NULL);
    expect(tpn_gru_cell_layer(params, "e", 1, 1, &options).bias_hh.ctx == NULL);
    expect(tpn_batch_norm_layer(params, "f", 1, &options).bias.ctx == NULL);
    expect(tpn_params_count(params) == 7);
    expect(tpn_dtype_of(tpn_params_get(params, "f.running_var")) == options.dtype);
    for (int i = 0; i < 7; i++)
        expect(tpn_dtype_of(tpn_params_at(params, i)) == options.dtype);
}

TEST_EACH(layers_start_from_the_draws_of_rand_and_randn, FLOAT_DTYPES) {
    tpn_layer_options options = {.dtype = (tpn_dtype)_i};
    tpn_params *params = tpn_params_new(ctx);
    tpn_seed(ctx, 3);
    tpn_layer linear = tpn_linear_layer(params, "linear", 7, 50, &options);
    tpn_layer table = tpn_embedding_layer(params, "table", 30, 9, &options);
    tpn_seed(ctx, 3);
    for (int i = 0; i < 2; i++) {
        tpn_tensor got = i ? linear.bias : linear.weight;
        tpn_tensor unit = tpn_rand(ctx, _i == TPN_F64 ? TPN_F64 : TPN_F32, tpn_shape_of(got));
        expect_same_bits(got,
                         tpn_cast(tpn_mul_scalar(tpn_add_scalar(unit, -0.5), 2 / sqrt(7)), options.dtype));
    }
    expect_same_bits(table.weight, tpn_randn(ctx, options.dtype, TPN_SHAPE(30, 9)));
}

TEST_EACH(a_layer_takes_memory_only_for_its_weights_and_their_gradients, 2) {
    enum { SIDE = 1000 };
    tpn_params *params = tpn_params_new(ctx);
    size_t before = tpn_peak_memory(ctx);
    (_i ? tpn_linear_layer : tpn_embedding_layer)(params, "layer", SIDE, SIDE, NULL);
    expect_ok();
    expect(tpn_peak_memory(ctx) - before < sizeof(float) * SIDE * SIDE * 21 / 10);
}

TEST(a_layer_that_fails_adds_nothing) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "bn.running_var", F32(1));
    tpn_param(params, "gru.bias_hh", F32(1));
    expect(!tpn_valid(tpn_batch_norm_layer(params, "bn", 2, NULL).weight));
    expect_error(TPN_ERROR_ARGUMENT, "batch_norm_layer", "bn.running_var");
    expect(!tpn_valid(tpn_gru_cell_layer(params, "gru", 2, 2, NULL).weight_ih));
    expect_error(TPN_ERROR_ARGUMENT, "gru_cell_layer", "gru.bias_hh");
    expect_refused(tpn_gru_cell_layer(params, "a", 2, -5, NULL), TPN_ERROR_SHAPE, "gru_cell_layer", "-5");
    expect_refused(tpn_gru_cell_layer(params, "a", 2, INT64_MAX, NULL), TPN_ERROR_MEMORY, "gru_cell_layer");
    expect_refused(tpn_conv2d_layer(params, "a", 4, 6, 3, 3, &(tpn_layer_options){.groups = 4}),
                   TPN_ERROR_ARGUMENT, "conv2d_layer", "4 groups", "6 out");
    expect_refused(tpn_conv1d_layer(params, "a", 4, 4, 3, &(tpn_layer_options){.groups = -1}),
                   TPN_ERROR_ARGUMENT, "conv1d_layer", "-1 groups");
    expect_refused(tpn_conv1d_layer(params, "a", 4, 4, -3, NULL), TPN_ERROR_SHAPE, "conv1d_layer", "-3");
    expect_refused(tpn_layer_norm_layer(params, "a", 2, &(tpn_layer_options){.dtype = TPN_I64}),
                   TPN_ERROR_DTYPE, "layer_norm_layer", "int64");
    expect_refused(tpn_embedding_layer(params, NULL, 2, 2, NULL), TPN_ERROR_ARGUMENT, "embedding_layer",
                   "NULL");
    expect(tpn_params_count(params) == 2);
    expect_refused(tpn_params_get(params, "bn.running_mean"), TPN_ERROR_ARGUMENT, "no parameter");
    expect(!tpn_valid(tpn_batch_norm_layer(NULL, "bn", 2, NULL).running_mean));
}

TEST(a_pending_error_keeps_its_name_through_every_layer_and_tool) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_batch_norm_state bn = tpn_batch_norm_layer(params, "bn", 2, NULL);
    tpn_gru_cell_weights gru = tpn_gru_cell_layer(params, "gru", 2, 2, NULL);
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 2)), indices = I64(0);
    tpn_select(x, 0, 9);
    const tpn_tensor results[] = {
        tpn_conv1d_layer(params, "a", 1, 1, 1, NULL).weight,
        tpn_embedding(indices, x, NULL),
        tpn_batch_norm(x, bn, true, NULL),
        tpn_dropout(x, 0.5, false),
        tpn_attention(x, x, x, NULL),
        tpn_gru_cell(x, TPN_NONE, gru),
        tpn_clip_grad_norm(params, 1, 2),
        tpn_batch_indices(ctx, &(tpn_batches){.rows = 1, .batch_size = 1}, 0),
        tpn_sample(x, 1, NULL),
    };
    for (int i = 0; i < COUNT(results); i++)
        expect(!tpn_valid(results[i]) && results[i].ctx == ctx);
    expect(tpn_params_lerp(params, params, 1) == TPN_ERROR_INDEX);
    expect_error(TPN_ERROR_INDEX, "select: ");
}

/* ---- Embedding ---- */

TEST(an_embedding_looks_rows_up_and_adds_their_gradients) {
    tpn_tensor weight = tpn_variable(counting(TPN_F32, TPN_SHAPE(3, 2)));
    tpn_tensor rows = tpn_embedding(TENSOR(TPN_U8, TPN_SHAPE(3, 1), 2, 0, 2), weight, NULL);
    expect_shape(rows, TPN_SHAPE(3, 1, 2));
    expect_values(rows, 4, 5, 0, 1, 4, 5);
    tpn_backward(tpn_sum(rows, TPN_ALL));
    expect_values(tpn_grad(weight), 1, 1, 0, 0, 2, 2);
}

TEST(max_norm_shortens_the_long_rows_and_leaves_the_table) {
    tpn_tensor weight = TENSOR(TPN_F32, TPN_SHAPE(4, 2), 3e30, 4e30, 0.25, 0.5, 0, 0, NaN, 1);
    tpn_tensor before = tpn_clone(weight), indices = TENSOR(TPN_I64, TPN_SHAPE(1, 3), 0, 1, 2);
    expect_near(tpn_embedding(indices, weight, &(tpn_embedding_options){.max_norm = 1}), 1e-7, 0.6, 0.8, 0.25,
                0.5, 0, 0);
    expect_near(tpn_embedding(indices, weight, &(tpn_embedding_options){.max_norm = 7, .p = 1}), 1e-7, 3, 4,
                0.25, 0.5, 0, 0);
    expect_same_bits(weight, before);
    const tpn_embedding_options unit = {.max_norm = 1};
    expect_shape(tpn_embedding(tpn_scalar(ctx, TPN_I64, 1), weight, &unit), TPN_SHAPE(2));
    expect_shape(tpn_embedding(tpn_zeros(ctx, TPN_I64, TPN_SHAPE(0)), weight, &unit), TPN_SHAPE(0, 2));
}

TEST(an_embedding_refuses_bad_arguments) {
    tpn_tensor weight = counting(TPN_F32, TPN_SHAPE(3, 2));
    expect_refused(tpn_embedding(I64(3), weight, NULL), TPN_ERROR_INDEX, "embedding", "index 3");
    expect_refused(tpn_embedding(I64(-1), weight, NULL), TPN_ERROR_INDEX, "embedding", "index -1");
    expect_refused(tpn_embedding(F32(0), weight, NULL), TPN_ERROR_DTYPE, "embedding", "float32");
    expect_refused(tpn_embedding(I64(0), F32(1), NULL), TPN_ERROR_SHAPE, "embedding", "[1]");
    expect_refused(tpn_embedding(I64(0), weight, &(tpn_embedding_options){.max_norm = -1}),
                   TPN_ERROR_ARGUMENT, "embedding", "max_norm");
    expect_refused(tpn_embedding(I64(0), weight, &(tpn_embedding_options){1, NaN}), TPN_ERROR_ARGUMENT,
                   "embedding");
}

/* ---- Dropout ---- */

TEST_EACH(dropout_drops_its_share_and_scales_the_rest, FLOAT_DTYPES) {
    enum { N = 20000 };
    tpn_tensor x = tpn_variable(tpn_ones(ctx, (tpn_dtype)_i, TPN_SHAPE(N))), y = tpn_dropout(x, 0.75, true);
    const double *values = values_of(y);
    double kept = 0;
    for (int i = 0; i < N; i++) {
        expect_that(values[i] == 0 || values[i] == 4, "element %d is %g", i, values[i]);
        kept += values[i] / 4;
    }
    ck_assert_double_eq_tol(kept, N / 4.0, 5 * sqrt(N * 3 / 16.0));
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_same_bits(tpn_grad(x), y);
    expect(tpn_item(tpn_sum(tpn_ne(y, tpn_dropout(x, 0.75, true)), TPN_ALL)) > N / 4.0);

    tpn_context *host = open_another((tpn_config){0});
    expect_equal(y, tpn_dropout(tpn_ones(host, TPN_F32, TPN_SHAPE(N)), 0.75, true));
}

TEST(a_dropped_element_is_absent) {
    tpn_tensor x = tpn_variable(F32(NaN, INF, -1, 0)), y = tpn_dropout(tpn_log(x), 1, true);
    expect_values(y, 0, 0, 0, 0);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 0, 0, 0, 0);

    tpn_seed(ctx, 1);
    tpn_tensor kept = tpn_cast(tpn_dropout(tpn_ones(ctx, TPN_F32, TPN_SHAPE(64)), 0.5, true), TPN_BOOL);
    tpn_seed(ctx, 1);
    expect_equal(tpn_isnan(tpn_dropout(tpn_full(ctx, TPN_F32, TPN_SHAPE(64), NaN), 0.5, true)), kept);
}

TEST(idle_dropout_changes_and_draws_nothing) {
    expect_values(tpn_dropout(F32(1, NaN), 0.5, false), 1, NaN);
    expect_values(tpn_dropout(F32(1, NaN), 0, true), 1, NaN);
    tpn_tensor next = tpn_rand(ctx, TPN_F32, TPN_SHAPE(4));
    tpn_seed(ctx, 0);
    expect_same_bits(next, tpn_rand(ctx, TPN_F32, TPN_SHAPE(4)));
}

TEST(dropout_refuses_bad_arguments) {
    expect_refused(tpn_dropout(F32(1), 1.5, false), TPN_ERROR_ARGUMENT, "dropout", "1.5");
    expect_refused(tpn_dropout(F32(1), -0.5, true), TPN_ERROR_ARGUMENT, "dropout", "-0.5");
    expect_refused(tpn_dropout(F32(1), NaN, true), TPN_ERROR_ARGUMENT, "dropout");
    expect_refused(tpn_dropout(I64(1), 0.5, true), TPN_ERROR_DTYPE, "dropout", "int64");
}

/* ---- GRU ---- */

enum { BATCH = 2, IN = 3, SIZE = 2 };

static double affine(tpn_tensor weight, tpn_tensor bias, int64_t row, const double *x) {
    double sum = values_of(bias)[row];
    for (int64_t k = 0; k < tpn_dim(weight, 1); k++)
        sum += values_of(weight)[row * tpn_dim(weight, 1) + k] * x[k];
    return sum;
}

TEST(a_gru_cell_follows_its_formula) {
    tpn_gru_cell_weights w =
        tpn_gru_cell_layer(tpn_params_new(ctx), "", IN, SIZE, &(tpn_layer_options){.dtype = TPN_F64});
    tpn_tensor x = random_tensor(TPN_F64, TPN_SHAPE(BATCH, IN), -2, 2);
    tpn_tensor hidden = random_tensor(TPN_F64, TPN_SHAPE(BATCH, SIZE), -1, 1);
    double want[BATCH * SIZE];
    for (int64_t at = 0; at < COUNT(want); at++) {
        double i[3], h[3];
        for (int64_t gate = 0; gate < 3; gate++) {
            i[gate] = affine(w.weight_ih, w.bias_ih, gate * SIZE + at % SIZE, values_of(x) + at / SIZE * IN);
            h[gate] =
                affine(w.weight_hh, w.bias_hh, gate * SIZE + at % SIZE, values_of(hidden) + at / SIZE * SIZE);
        }
        double r = 1 / (1 + exp(-i[0] - h[0])), z = 1 / (1 + exp(-i[1] - h[1]));
        want[at] = (1 - z) * tanh(i[2] + r * h[2]) + z * values_of(hidden)[at];
    }
    expect_array(tpn_gru_cell(x, hidden, w), want, 1e-13, 1e-14);
    expect_array(tpn_gru_cell(tpn_select(x, 0, 0), tpn_select(hidden, 0, 0), w), want, 1e-13, 1e-14);
    expect_same_bits(tpn_gru_cell(x, TPN_NONE, w),
                     tpn_gru_cell(x, tpn_zeros(ctx, TPN_F64, TPN_SHAPE(BATCH, SIZE)), w));
}

TEST(a_gru_cell_refuses_bad_arguments) {
    tpn_gru_cell_weights w = tpn_gru_cell_layer(tpn_params_new(ctx), "", IN, SIZE, NULL), swapped = w;
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(BATCH, IN));
    expect_refused(tpn_gru_cell(x, F32(1, 2), w), TPN_ERROR_SHAPE, "gru_cell", "hidden state is [2]",
                   "[2,2]");
    expect_refused(tpn_gru_cell(F32(1, 2), TPN_NONE, w), TPN_ERROR_SHAPE, "gru_cell", "2 != 3");
    expect_refused(tpn_gru_cell(tpn_scalar(ctx, TPN_F32, 1), TPN_NONE, w), TPN_ERROR_SHAPE, "gru_cell");
    expect_refused(tpn_gru_cell(x, TPN_NONE, (tpn_gru_cell_weights){0}), TPN_ERROR_HANDLE, "gru_cell");
    swapped.weight_hh = w.weight_ih;
    expect_refused(tpn_gru_cell(x, TPN_NONE, swapped), TPN_ERROR_SHAPE, "gru_cell", "[6,3]");
}

/* ---- LSTM ---- */

TEST(an_lstm_cell_follows_its_formula) {
    tpn_lstm_cell_weights w =
        tpn_lstm_cell_layer(tpn_params_new(ctx), "", IN, SIZE, &(tpn_layer_options){.dtype = TPN_F64});
    tpn_tensor x = random_tensor(TPN_F64, TPN_SHAPE(BATCH, IN), -2, 2);
    tpn_lstm_state state = {.hidden = random_tensor(TPN_F64, TPN_SHAPE(BATCH, SIZE), -1, 1)};
    state.cell = random_tensor(TPN_F64, TPN_SHAPE(BATCH, SIZE), -3, 3);
    double hidden[BATCH * SIZE], cell[BATCH * SIZE];
    for (int64_t at = 0; at < COUNT(cell); at++) {
        double a[4];
        for (int64_t gate = 0; gate < 4; gate++)
            a[gate] = affine(w.weight_ih, w.bias_ih, gate * SIZE + at % SIZE, values_of(x) + at / SIZE * IN) +
                      affine(w.weight_hh, w.bias_hh, gate * SIZE + at % SIZE,
                             values_of(state.hidden) + at / SIZE * SIZE);
        cell[at] = values_of(state.cell)[at] / (1 + exp(-a[1])) + tanh(a[2]) / (1 + exp(-a[0]));
        hidden[at] = tanh(cell[at]) / (1 + exp(-a[3]));
    }
    tpn_lstm_state next = tpn_lstm_cell(x, state, w);
    expect_shape(next.hidden, TPN_SHAPE(BATCH, SIZE));
    expect_array(next.hidden, hidden, 1e-13, 1e-14);
    expect_array(next.cell, cell, 1e-13, 1e-14);
    tpn_tensor zeros = tpn_zeros(ctx, TPN_F64, TPN_SHAPE(BATCH, SIZE));
    expect_same_bits(tpn_lstm_cell(x, (tpn_lstm_state){0}, w).hidden,
                     tpn_lstm_cell(x, (tpn_lstm_state){zeros, zeros}, w).hidden);
}

TEST(an_lstm_cell_saturates_and_keeps_its_rows_apart) {
    tpn_lstm_cell_weights w = {.weight_ih = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(4, 1)))};
    w.weight_hh = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(4, 1));
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(3, 1), INF, -INF, NaN);
    tpn_lstm_state next =
        tpn_lstm_cell(x, (tpn_lstm_state){.cell = tpn_full(ctx, TPN_F32, TPN_SHAPE(3, 1), 99)}, w);
    expect_values(next.cell, 100, 0, NaN);
    expect_values(next.hidden, 1, 0, NaN);
    tpn_backward(tpn_sum(tpn_slice(next.cell, 0, 0, 2, 1), TPN_ALL));
    expect_values(tpn_grad(w.weight_ih), 0, 0, 0, 0);
}

TEST(an_lstm_cell_refuses_bad_arguments) {
    tpn_lstm_cell_weights w = tpn_lstm_cell_layer(tpn_params_new(ctx), "", IN, SIZE, NULL), swapped = w;
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(IN));
    const tpn_lstm_state start = {0};
    expect(!tpn_valid(tpn_lstm_cell(x, (tpn_lstm_state){.cell = F32(1)}, w).hidden));
    expect_error(TPN_ERROR_SHAPE, "lstm_cell", "cell state is [1]", "[2]");
    expect_refused(tpn_lstm_cell(x, (tpn_lstm_state){.hidden = F32(1)}, w), TPN_ERROR_SHAPE, "lstm_cell",
                   "hidden state");
    expect_refused(tpn_lstm_cell(x, (tpn_lstm_state){.cell = F64(1, 2)}, w), TPN_ERROR_DTYPE, "lstm_cell",
                   "float64");
    expect_refused(tpn_lstm_cell(F32(1, 2), start, w), TPN_ERROR_SHAPE, "lstm_cell", "2 != 3");
    expect_refused(tpn_lstm_cell(tpn_scalar(ctx, TPN_F32, 1), start, w), TPN_ERROR_SHAPE, "lstm_cell");
    expect_refused(tpn_lstm_cell(x, start, (tpn_lstm_cell_weights){0}), TPN_ERROR_HANDLE, "lstm_cell");
    swapped.weight_hh = w.weight_ih;
    expect_refused(tpn_lstm_cell(x, start, swapped), TPN_ERROR_SHAPE, "lstm_cell", "[8,3]", "[4 size,size]");
}
