/* Weights from a table in the program. */
#include "tests/harness.h"

static const float matrix[] = {1, 2, 3, 4, 5, 6};
static const double bias[] = {0.5, -0.25};
static const int64_t steps = INT64_MAX;
static const tpn_weight entries[] = {
    {"layer.weight", TPN_F32, {2, {2, 3}}, matrix},
    {"layer.bias", TPN_F64, {1, {2}}, bias},
    {"steps", TPN_I64, {0, {0}}, &steps},
    {"empty", TPN_F32, {1, {0}}, NULL},
    {"hollow", TPN_F32, {1, {2}}, NULL},
};
static const tpn_weights table = {COUNT(entries), entries};

TEST(a_weight_is_a_constant_tensor) {
    tpn_tensor weight = tpn_weights_get(ctx, &table, "layer.weight");
    expect_values(tpn_linear(F32(1, 10, 100), weight, TPN_NONE), 321, 654);
    expect(on_cuda() || tpn_data(weight) == matrix);
    expect_refused(tpn_copy(weight, F32(0)), TPN_ERROR_READ_ONLY, "copy");
    expect_shape(tpn_weights_get(ctx, &table, "empty"), TPN_SHAPE(0));
}

TEST(a_bad_weight_is_named) {
    expect_refused(tpn_weights_get(ctx, &table, "absent"), TPN_ERROR_ARGUMENT, "weights_get", "absent");
    expect_refused(tpn_weights_get(ctx, &table, "hollow"), TPN_ERROR_ARGUMENT, "weights_get", "hollow",
                   "NULL");
    expect_refused(tpn_weights_get(ctx, &table, NULL), TPN_ERROR_ARGUMENT, "name");
    expect_refused(tpn_weights_get(ctx, NULL, "steps"), TPN_ERROR_ARGUMENT, "table");
    expect_refused(tpn_weights_get(ctx, &(tpn_weights){1, &(tpn_weight){0}}, "x"), TPN_ERROR_ARGUMENT,
                   "no name");
    expect(tpn_load_weights(NULL, &table) != TPN_OK);
}

TEST(parameters_and_buffers_load_by_name) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer layer = tpn_linear_layer(params, "layer", 3, 2, NULL);
    tpn_tensor counter = tpn_buffer(params, "steps", tpn_scalar(ctx, TPN_I64, 0));
    tpn_tensor before = tpn_clone(tpn_detach(layer.weight));
    expect_refused(tpn_load_weights(params, &table), TPN_ERROR_ARGUMENT, "load_weights", "empty", "subset");
    expect_equal(layer.weight, before);
    expect(tpn_load_weights(params, &(tpn_weights){3, entries}) == TPN_OK);
    tpn_copy(layer.bias, F32(0));
    expect(tpn_load_weights_subset(params, &table) == TPN_OK);
    expect_values(layer.weight, 1, 2, 3, 4, 5, 6);
    expect_values(layer.bias, 0.5, -0.25);
    int64_t loaded = 0;
    expect(tpn_read(counter, &loaded, sizeof loaded) == TPN_OK && loaded == steps);
}

/* The first parameter would load, and the second cannot. */
static void expect_untouched(const char *name, tpn_tensor second, tpn_status status, const char *word) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor first = tpn_param(params, "layer.bias", F32(7, 8));
    tpn_param(params, name, second);
    expect_refused(tpn_load_weights(params, &table), status, "load_weights", name, word);
    expect_values(first, 7, 8);
}

TEST(a_load_that_fails_changes_nothing) {
    expect_untouched("absent", F32(1), TPN_ERROR_ARGUMENT, "no weight");
    expect_untouched("layer.weight", tpn_zeros(ctx, TPN_F32, TPN_SHAPE(3, 2)), TPN_ERROR_SHAPE, "[2,3]");
    expect_untouched("steps", tpn_scalar(ctx, TPN_F32, 0), TPN_ERROR_DTYPE, "int64");
}
