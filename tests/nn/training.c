/* Clipping, moving averages, batches and sampling. */
#include "tests/harness.h"

/* ---- Clipping ---- */

/* A scalar parameter for each entry of the vector, with that as its gradient; and a buffer, which has
 * none. */
static tpn_params *with_gradients(tpn_tensor vector) {
    tpn_params *params = tpn_params_new(ctx);
    for (int i = 0; i < tpn_numel(vector); i++) {
        tpn_tensor entry = tpn_select(vector, 0, i);
        tpn_copy(tpn_grad(tpn_param(params, (char[]){(char)('a' + i), 0}, entry)), entry);
    }
    tpn_buffer(params, "buffer", F32(100));
    return params;
}

static tpn_tensor gradients_of(const tpn_params *params) {
    tpn_tensor parts[8];
    int count = tpn_params_count(params);
    for (int i = 0; i < count; i++)
        parts[i] = tpn_grad(tpn_params_at(params, i));
    return tpn_stack(count, parts, 0);
}

static const struct {
    tpn_dtype dtype;
    double gradients[3], max_norm, p, norm, clipped[3];
} clippings[] = {
    {TPN_F32, {3, -4, 0}, 1, 2, 5, {0.6, -0.8, 0}},
    {TPN_F32, {6e21, 8e21, 0}, 1, 2, 1e22, {0.6, 0.8, 0}},
    {TPN_F32, {3e-7, 4e-7, 0}, 1e-6, 2, 5e-7, {3e-7, 4e-7, 0}},
    {TPN_F32, {3e38, 3e38, -3e38}, 3, 1, INF, {1, 1, -1}},
    {TPN_F64, {3e300, 4e300, 0}, 1e-300, 2, 5e300, {6e-301, 8e-301, 0}},
    {TPN_F16, {49152, 32768, 16384}, 3, 1, 98304, {1.5, 1, 0.5}},
    {TPN_F32, {3, 4, 5}, 3, 3, 6, {1.5, 2, 2.5}},
    {TPN_F32, {1, 4, 9}, 18, 0.5, 36, {0.5, 2, 4.5}},
    {TPN_F32, {1, -8, 2}, 2, INF, 8, {0.25, -2, 0.5}},
    {TPN_F32, {4, -8, 16}, 2, -INF, 4, {2, -4, 8}},
    {TPN_F32, {4, 8, 8}, 1, -1, 2, {2, 4, 4}},
    {TPN_F32, {4, 8, 0}, 1, -1, 0, {4, 8, 0}},
    {TPN_F32, {4, 8, 0}, 1, 0, 2, {2, 4, 0}},
    {TPN_F32, {3, 4, 0}, 0, 2, 5, {0, 0, 0}},
    {TPN_F32, {0, 0, 0}, 0, 2, 0, {0, 0, 0}},
    {TPN_F32, {3, INF, 0}, INF, 2, INF, {3, INF, 0}},
    {TPN_F32, {INF, -INF, 7}, 1, 1, INF, {0.5, -0.5, 0}},
    {TPN_F32, {NaN, INF, 0}, 1, 2, NaN, {NaN, NaN, NaN}},
};

TEST_EACH(clipping_scales_by_exactly_max_norm_over_norm, COUNT(clippings)) {
    tpn_params *params =
        with_gradients(from_doubles(clippings[_i].dtype, TPN_SHAPE(3), clippings[_i].gradients));
    tpn_tensor norm = tpn_clip_grad_norm(params, clippings[_i].max_norm, clippings[_i].p);
    tpn_dtype wide = clippings[_i].dtype == TPN_F64 ? TPN_F64 : TPN_F32;
    expect(tpn_dtype_of(norm) == wide);
    expect_shape(norm, TPN_SCALAR);
    expect_near(norm, 2 * epsilon_of(wide), clippings[_i].norm);
    expect_array(gradients_of(params), clippings[_i].clipped, 2 * epsilon_of(wide), 0);
    expect_values(tpn_params_get(params, "buffer"), 100);
}

TEST(clipping_has_the_bits_of_renorm_on_the_joined_gradients) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor grads[3], before[3];
    const tpn_shape shapes[] = {TPN_SHAPE(37, 41), TPN_SHAPE(0, 2), TPN_SHAPE(700)};
    for (int i = 0; i < 3; i++) {
        before[i] = random_tensor(TPN_F32, shapes[i], -1, 1);
        grads[i] = tpn_grad(tpn_param(params, (char[]){(char)('a' + i), 0}, before[i]));
        tpn_copy(grads[i], before[i]);
        grads[i] = tpn_reshape(grads[i], TPN_SHAPE(1, -1));
        before[i] = tpn_reshape(before[i], TPN_SHAPE(1, -1));
    }
    tpn_tensor whole = tpn_concat(3, before, 1);
    expect_same_bits(tpn_clip_grad_norm(params, 0.1, 2), tpn_norm(whole, 2, TPN_ALL));
    expect_same_bits(tpn_concat(3, grads, 1), tpn_renorm(whole, 2, 0, 0.1));
}

TEST(clipping_takes_mixed_dtypes_and_no_gradients) {
    tpn_params *params = with_gradients(VECTOR(TPN_BF16, 3));
    tpn_tensor wide = tpn_grad(tpn_param(params, "wide", F64(0)));
    tpn_copy(wide, F64(4));
    expect_same_bits(tpn_clip_grad_norm(params, 2.5, 2), tpn_scalar(ctx, TPN_F64, 5));
    expect_values(wide, 2);
    expect_values(tpn_grad(tpn_params_at(params, 0)), 1.5);
    expect_values(tpn_clip_grad_norm(tpn_params_new(ctx), 1, 2), 0);
}

TEST(clipping_passes_over_frozen_parameters) {
    tpn_params *params = with_gradients(F32(4, 8, 1));
    tpn_freeze(tpn_params_select(params, "c"), true);
    expect_values(tpn_clip_grad_norm(params, 2, -INF), 4);
    expect_values(gradients_of(params), 2, 4, 0);
}

TEST(clipping_refuses_bad_arguments) {
    tpn_params *params = with_gradients(F32(3, 4));
    expect_refused(tpn_clip_grad_norm(params, -1, 2), TPN_ERROR_ARGUMENT, "clip_grad_norm", "-1");
    expect_refused(tpn_clip_grad_norm(params, NaN, 2), TPN_ERROR_ARGUMENT, "clip_grad_norm", "max_norm");
    expect_refused(tpn_clip_grad_norm(params, 1, NaN), TPN_ERROR_ARGUMENT, "clip_grad_norm", "p is NaN");
    expect_values(gradients_of(params), 3, 4);
    expect(!tpn_valid(tpn_clip_grad_norm(NULL, 1, 2)));
}

/* ---- Moving averages ---- */

static tpn_params *holding(tpn_tensor weight, tpn_tensor count) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "weight", weight);
    tpn_buffer(params, "count", count);
    return params;
}

TEST(an_average_follows_the_weights) {
    tpn_params *average = holding(F32(NaN, 0), I64(0)), *model = holding(VECTOR(TPN_BF16, 8, 1), I64(7));
    expect(tpn_params_lerp(average, model, 1) == TPN_OK);
    expect_values(tpn_params_at(average, 0), 8, 1);
    tpn_copy(tpn_params_at(model, 0), VECTOR(TPN_BF16, 0, 2));
    tpn_params_lerp(average, model, 0x1p-12);
    expect_values(tpn_params_at(average, 0), 8 - 0x1p-9, 1 + 0x1p-12);
    expect_values(tpn_params_get(average, "count"), 7);
    expect_values(tpn_params_at(model, 0), 0, 2);
}

TEST(the_tape_sees_an_average_move) {
    tpn_params *average = holding(F32(1), I64(0));
    tpn_tensor y = tpn_exp(tpn_params_at(average, 0));
    tpn_params_lerp(average, holding(F32(2), I64(0)), 0.5);
    expect_refused(tpn_backward(y), TPN_ERROR_GRADIENT, "exp");
}

TEST(an_average_refuses_another_model_and_stays_as_it_was) {
    tpn_params *average = holding(F32(1), I64(0));
    expect_refused(tpn_params_lerp(average, holding(F32(2), I64(0, 0)), 1), TPN_ERROR_SHAPE, "params_lerp",
                   "count", "[2]");
    expect_refused(tpn_params_lerp(average, holding(F32(2), F32(0)), 1), TPN_ERROR_DTYPE, "params_lerp",
                   "int64");
    expect_refused(tpn_params_lerp(average, tpn_params_new(ctx), 1), TPN_ERROR_ARGUMENT, "params_lerp",
                   "1 parameters");
    expect_refused(tpn_params_lerp(average, holding(F32(2), I64(0)), NaN), TPN_ERROR_ARGUMENT, "weight");
    expect_refused(tpn_params_lerp(average, NULL, 1), TPN_ERROR_ARGUMENT, "params_lerp", "NULL");
    expect_refused(tpn_params_lerp(NULL, average, 1), TPN_ERROR_ARGUMENT, "params_lerp", "NULL");
    expect_refused(tpn_params_lerp(average, tpn_params_new(open_another((tpn_config){0})), 1),
                   TPN_ERROR_HANDLE, "params_lerp", "contexts");
    expect_values(tpn_params_at(average, 0), 1);
}

/* ---- Batches ---- */

static tpn_tensor epoch_order(const tpn_batches *batches, int64_t epoch) {
    int count = (int)tpn_batches_per_epoch(batches);
    tpn_tensor *parts = scratch(count, sizeof *parts);
    for (int i = 0; i < count; i++)
        parts[i] = tpn_batch_indices(ctx, batches, epoch * count + i);
    return tpn_concat(count, parts, 0);
}

static double share_in_place(tpn_tensor a, tpn_tensor b) {
    return tpn_item(tpn_mean(tpn_cast(tpn_eq(a, b), TPN_F32), TPN_ALL));
}

TEST(an_epoch_visits_each_row_once_and_ends_with_a_short_batch) {
    enum { ROWS = 1003 };
    const tpn_batches batches = {.rows = ROWS, .batch_size = 100};
    expect(tpn_batches_per_epoch(&batches) == 11);
    expect_shape(tpn_batch_indices(ctx, &batches, 21), TPN_SHAPE(3));
    expect_shape(tpn_batch_indices(ctx, &batches, 22), TPN_SHAPE(100));
    tpn_tensor order = epoch_order(&batches, 1);
    expect_shape(order, TPN_SHAPE(ROWS));
    const double *rows = values_of(order);
    bool seen[ROWS] = {false};
    for (int i = 0; i < ROWS; i++) {
        expect_that(rows[i] >= 0 && rows[i] < ROWS && !seen[(int)rows[i]], "row %g", rows[i]);
        seen[(int)rows[i]] = true;
    }
    expect(share_in_place(order, tpn_arange(ctx, TPN_I64, ROWS)) < 0.02);
    expect(share_in_place(order, epoch_order(&batches, 0)) < 0.02);
    expect(share_in_place(order, epoch_order(&(tpn_batches){.rows = ROWS, .batch_size = 100, .seed = 1}, 0)) <
           0.02);
    expect_same_bits(order, epoch_order(&(tpn_batches){.rows = ROWS, .batch_size = INT64_MAX}, 1));
    expect_same_bits(tpn_slice(order, 0, 0, 1000, 1),
                     epoch_order(&(tpn_batches){.rows = ROWS, .batch_size = 100, .drop_last = true}, 1));
}

TEST(a_batch_depends_on_its_arguments_alone) {
    const tpn_batches batches = {.rows = INT64_C(1) << 50, .batch_size = 5, .seed = 9};
    tpn_context *other = open_another((tpn_config){.seed = 3});
    expect_same_bits(tpn_batch_indices(ctx, &batches, INT64_MAX),
                     tpn_batch_indices(other, &batches, INT64_MAX));
    expect_values(tpn_batch_indices(ctx, &(tpn_batches){.rows = 1, .batch_size = 1}, INT64_MAX), 0);
    tpn_seed(other, 0);
    expect_same_bits(tpn_rand(ctx, TPN_F32, TPN_SHAPE(4)), tpn_rand(other, TPN_F32, TPN_SHAPE(4)));
}

TEST(batches_refuse_bad_arguments) {
    const tpn_batches empty[] = {{0, 4, 0, false}, {4, 0, 0, false}, {-4, 2, 0, false}, {3, 4, 0, true}};
    for (int i = 0; i < COUNT(empty); i++) {
        expect(tpn_batches_per_epoch(&empty[i]) == 0);
        expect_refused(tpn_batch_indices(ctx, &empty[i], 0), TPN_ERROR_ARGUMENT, "batch_indices", "no batch");
    }
    expect_refused(tpn_batch_indices(ctx, NULL, 0), TPN_ERROR_ARGUMENT, "batch_indices", "NULL");
    expect_refused(tpn_batch_indices(ctx, &(tpn_batches){.rows = 4, .batch_size = 2}, -1), TPN_ERROR_ARGUMENT,
                   "step");
    expect_refused(tpn_batch_indices(ctx, &(tpn_batches){.rows = INT64_MAX, .batch_size = 2}, 0),
                   TPN_ERROR_MEMORY, "batch_indices");
}

/* ---- Sampling ---- */

static const struct {
    double logits[4], temperature;
    int64_t top_k;
    double shares[4];
} samplings[] = {
    {{0, 0.69314718056, -INF, 1.60943791243}, 1, 0, {0.125, 0.25, 0, 0.625}},
    {{0, 0.69314718056, -INF, 1.60943791243}, 0.5, 9, {1 / 30.0, 4 / 30.0, 0, 25 / 30.0}},
    {{0, 0.69314718056, -INF, 1.60943791243}, 1, 2, {0, 2 / 7.0, 0, 5 / 7.0}},
    {{-INF, 5, -INF, 5}, 1e30, 3, {0, 0.5, 0, 0.5}},
    {{1, 1, 1, 1}, 1, 2, {0.5, 0.5, 0, 0}},
    {{INF, 3e38, INF, 0}, 1, 0, {0.5, 0, 0.5, 0}},
    {{2e38, 3e38, -3e38, 3e38}, 1e-30, 0, {0, 0.5, 0, 0.5}},
    {{1, 3, 3, 2}, 0, 0, {0, 1, 0, 0}},
};

TEST_EACH(samples_follow_the_softmax, COUNT(samplings)) {
    enum { N = 20000 };
    tpn_tensor logits =
        tpn_expand(from_doubles(TPN_F32, TPN_SHAPE(4), samplings[_i].logits), TPN_SHAPE(N, 4));
    const tpn_sample_options options = {.top_k = samplings[_i].top_k};
    tpn_tensor drawn = tpn_sample(logits, samplings[_i].temperature, &options);
    expect_shape(drawn, TPN_SHAPE(N));
    for (int c = 0; c < 4; c++) {
        double share = share_in_place(drawn, I64(c)), want = samplings[_i].shares[c];
        expect_that(fabs(share - want) <= 5 * sqrt(want * (1 - want) / N), "class %d: %g", c, share);
    }
    tpn_context *host = open_another((tpn_config){0});
    expect_same_bits(drawn, tpn_sample(tpn_to(host, logits), samplings[_i].temperature, &options));
}

TEST_EACH(a_row_with_nothing_to_draw_gives_minus_one, FLOAT_DTYPES) {
    tpn_tensor logits = TENSOR((tpn_dtype)_i, TPN_SHAPE(3, 2), -INF, -INF, 1, NaN, -INF, -9);
    expect_values(tpn_sample(tpn_variable(logits), 1, NULL), -1, -1, 1);
    expect_values(tpn_sample(logits, 0, NULL), -1, -1, 1);
    expect_values(tpn_sample(logits, 1, &(tpn_sample_options){.top_k = 1}), -1, -1, 1);
    expect_shape(tpn_sample(tpn_select(logits, 0, 2), 1, NULL), TPN_SCALAR);
}

/* Logits with all but the k largest of each row at -inf. */
static tpn_tensor only_largest(tpn_tensor logits, int64_t k) {
    int64_t classes = tpn_dim(logits, -1), count = tpn_numel(logits);
    double *all = values_of(logits), *kept = values_of(logits);
    for (int64_t i = 0; i < count; i++) {
        int64_t first = i - i % classes, ahead = 0;
        for (int64_t j = first; j < first + classes; j++)
            ahead += all[j] > all[i] || (all[j] == all[i] && j < i);
        if (ahead >= k) kept[i] = -INF;
    }
    return from_doubles(tpn_dtype_of(logits), tpn_shape_of(logits), kept);
}

TEST_EACH(top_k_draws_what_masking_the_others_would, FLOAT_DTYPES) {
    static const int64_t cases[][2] = {{2, 1},     {9, 8},      {161, 1},  {700, 3},
                                       {2003, 50}, {3000, 150}, {900, 600}};
    for (int i = 0; i < 2 * COUNT(cases); i++) {
        int64_t classes = cases[i / 2][0], k = cases[i / 2][1];
        note("top %d of %d, round %d", (int)k, (int)classes, i);
        tpn_tensor logits = random_tensor((tpn_dtype)_i, TPN_SHAPE(2, 2, classes), -3, i % 2 ? 3 : -1);
        if (i % 2) logits = tpn_cast(tpn_cast(logits, TPN_I64), (tpn_dtype)_i); /* many ties */
        tpn_tensor masked = only_largest(logits, k);
        logits = arranged(logits, (arrangement)random_below(ARRANGEMENTS));
        tpn_context *other = open_another((tpn_config){.seed = 5});
        tpn_seed(ctx, 5);
        for (int draw = 0; draw < 8; draw++)
            expect_same_bits(tpn_sample(logits, 2, &(tpn_sample_options){.top_k = k}),
                             tpn_sample(tpn_to(other, masked), 2, NULL));
    }
}

TEST_EACH(top_k_of_long_rows_at_edges, 2) {
    enum { CLASSES = 1000 };
    double *logits = scratch(4, CLASSES * sizeof *logits);
    for (int i = 0; i < 2 * CLASSES; i++)
        logits[i] = -INF;
    logits[2 * CLASSES - 1] = -1e30;
    logits[2 * CLASSES + 777] = -NaN;
    logits[3 * CLASSES + 500] = INF;
    tpn_tensor rows = from_doubles(_i ? TPN_F64 : TPN_F32, TPN_SHAPE(4, CLASSES), logits);
    expect_values(tpn_sample(rows, 1, &(tpn_sample_options){.top_k = 20}), -1, CLASSES - 1, -1, 500);
    expect_shape(tpn_sample(tpn_slice(rows, 0, 0, 0, 1), 1, &(tpn_sample_options){.top_k = 20}),
                 TPN_SHAPE(0));
}

static const struct {
    double temperature;
    tpn_sample_options options;
    double kept[5];
} nuclei[] = {
    {1, {.top_p = 0.7}, {0, 1, 0, 1, 0}},
    {1, {.top_p = 0.8}, {1, 1, 0, 1, 0}}, /* of two equals, the first */
    {1, {.top_p = 1e-9}, {0, 0, 0, 1, 0}},
    {1, {.top_p = 1}, {1, 1, 1, 1, 1}},
    {0.5, {.top_p = 0.7}, {0, 0, 0, 1, 0}},           /* after the temperature */
    {1, {.top_k = 2, .top_p = 0.6}, {0, 0, 0, 1, 0}}, /* and after top_k */
};

TEST_EACH(top_p_draws_as_if_the_other_classes_were_absent, COUNT(nuclei)) {
    tpn_tensor logits = tpn_expand(tpn_log(F32(0.125, 0.25, 0.125, 0.5, 0)), TPN_SHAPE(10, 50, 5));
    tpn_tensor kept = from_doubles(TPN_BOOL, TPN_SHAPE(5), nuclei[_i].kept);
    tpn_seed(ctx, 3);
    tpn_tensor drawn = tpn_sample(logits, nuclei[_i].temperature, &nuclei[_i].options);
    tpn_seed(ctx, 3);
    expect_same_bits(drawn, tpn_sample(tpn_where(kept, logits, F32(-INF)), nuclei[_i].temperature, NULL));
}

TEST_EACH(top_p_has_the_edges_of_plain_sampling, FLOAT_DTYPES) {
    const tpn_sample_options options = {.top_p = 0.5};
    tpn_tensor logits = TENSOR((tpn_dtype)_i, TPN_SHAPE(4, 2), -INF, -INF, 1, NaN, -INF, -9, INF, INF);
    expect_values(tpn_sample(logits, 1, &options), -1, -1, 1, 0);
    expect_values(tpn_sample(VECTOR((tpn_dtype)_i, 5), 1, &options), 0);
    expect_shape(tpn_sample(tpn_slice(logits, 0, 0, 0, 1), 1, &options), TPN_SHAPE(0));
    expect_refused(tpn_sample(tpn_slice(logits, 1, 0, 0, 1), 1, &options), TPN_ERROR_SHAPE, "sample",
                   "empty");
}

TEST(sampling_refuses_bad_arguments) {
    expect_refused(tpn_sample(F32(1), 1, &(tpn_sample_options){.top_p = 1.5}), TPN_ERROR_ARGUMENT, "top_p",
                   "1.5");
    expect_refused(tpn_sample(F32(1), 1, &(tpn_sample_options){.top_p = NaN}), TPN_ERROR_ARGUMENT, "top_p");
    expect_refused(tpn_sample(F32(1), -1, NULL), TPN_ERROR_ARGUMENT, "sample", "temperature");
    expect_refused(tpn_sample(F32(1), INF, NULL), TPN_ERROR_ARGUMENT, "sample", "temperature");
    expect_refused(tpn_sample(F32(1), 1, &(tpn_sample_options){.top_k = -2}), TPN_ERROR_ARGUMENT, "sample",
                   "-2");
    expect_refused(tpn_sample(I64(1), 1, NULL), TPN_ERROR_DTYPE, "sample", "int64");
    expect_refused(tpn_sample(tpn_scalar(ctx, TPN_F32, 1), 1, NULL), TPN_ERROR_AXIS, "sample");
    expect_refused(tpn_sample(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0)), 1, NULL), TPN_ERROR_SHAPE, "sample",
                   "empty");
}

/* ---- All together ---- */

typedef struct {
    tpn_params *params;
    tpn_layer table;
    tpn_batch_norm_state norm;
    tpn_gru_cell_weights gru;
    tpn_optimizer *adam;
    tpn_tensor rows;
} everything;

static void step_everything(void *user) {
    const everything *e = user;
    tpn_tensor x = tpn_embedding(e->rows, e->table.weight, &(tpn_embedding_options){.max_norm = 2});
    x = tpn_dropout(tpn_batch_norm(x, e->norm, true, NULL), 0.25, true);
    x = tpn_gru_cell(tpn_attention(x, x, x, &(tpn_attention_options){.causal = true}), TPN_NONE, e->gru);
    tpn_zero_grad(e->params);
    tpn_backward(tpn_cross_entropy(x, tpn_sample(x, 1, &(tpn_sample_options){.top_k = 2})));
    tpn_clip_grad_norm(e->params, 0.01, 2);
    tpn_step(e->adam);
}

/* Returns what depends on all the weights and running statistics. */
static tpn_tensor train_everything(tpn_context *context, bool replayed) {
    everything e = {.params = tpn_params_new(context), .rows = tpn_zeros(context, TPN_I64, TPN_SHAPE(4))};
    e.table = tpn_embedding_layer(e.params, "table", 8, 4, NULL);
    e.norm = tpn_batch_norm_layer(e.params, "norm", 4, NULL);
    e.gru = tpn_gru_cell_layer(e.params, "gru", 4, 3, NULL);
    e.adam = tpn_adam(e.params, 0.1, NULL);
    tpn_plan plan = replayed ? tpn_record(context, step_everything, &e) : (tpn_plan){0};
    for (int step = 0; step < 3; step++) {
        tpn_scope scope = tpn_begin(context);
        tpn_copy(e.rows, tpn_batch_indices(context, &(tpn_batches){.rows = 8, .batch_size = 4}, step));
        if (replayed)
            tpn_replay(plan);
        else
            step_everything(&e);
        tpn_end(scope);
    }
    return tpn_gru_cell(tpn_batch_norm(e.table.weight, e.norm, false, NULL), TPN_NONE, e.gru);
}

TEST(everything_replays_with_the_same_bits) {
    tpn_tensor want = train_everything(ctx, false);
    tpn_seed(ctx, 0);
    expect_same_bits(train_everything(ctx, true), want);
}

TEST(everything_has_the_same_bits_in_fixed_memory_or_fails_cleanly) {
    reopen((tpn_config){.reproducible = true});
    tpn_tensor want = train_everything(ctx, false);
    tpn_context *host = open_another((tpn_config){.reproducible = true});
    train_everything(host, false);
    size_t peak = tpn_peak_memory(host);
    for (size_t size = peak % 96; size <= peak; size += 96) {
        void *memory = malloc(size + 1);
        tpn_context *fixed =
            tpn_open(&(tpn_config){.memory = memory, .memory_size = size, .reproducible = true});
        tpn_tensor got = train_everything(fixed, false);
        if (size == peak) expect_same_bits(got, want);
        expect_that(size == 0 || !tpn_error(fixed) || tpn_error(fixed) == TPN_ERROR_MEMORY, "%s",
                    tpn_error_message(fixed));
        tpn_close(fixed);
        free(memory);
    }
}
