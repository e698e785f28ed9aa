#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

#define OPTIONS(...) (&(tpn_open_params_options){__VA_ARGS__})

static tpn_params *open_bytes(bytes file, const tpn_open_params_options *options) {
    const char *path = write_file(file);
    tpn_params *params = tpn_open_params(ctx, path, options);
    expect(remove(path) == 0);
    return params;
}

static bytes archived(int count, const tpn_named_tensor *tensors, const tpn_metadata *tie) {
    return encoded(tpn_encode_safetensors(ctx, &(tpn_archive){count, tensors, tie != NULL, tie}));
}

typedef struct {
    tpn_layer tokens, filter, norm, head;
    tpn_batch_norm_state batch;
    tpn_tensor gain;
} network;

static network make_network(tpn_params *params, int64_t classes) {
    network net;
    net.tokens = tpn_embedding_layer(params, "tokens", 5, 4, NULL);
    net.filter = tpn_conv1d_layer(params, "filter", 3, 2, 1, &(tpn_layer_options){.no_bias = true});
    net.batch = tpn_batch_norm_layer(params, "batch", 2, NULL);
    net.norm = tpn_layer_norm_layer(params, "norm", 4, NULL);
    net.head = tpn_linear_layer(params, "head", 4, classes, NULL);
    net.gain = tpn_layer_param(params, "gain", F32(2));
    return net;
}

static tpn_tensor loss_of(const network *net) {
    tpn_tensor x = tpn_embedding(TENSOR(TPN_I64, TPN_SHAPE(1, 3), 4, 0, 2), net->tokens.weight, NULL);
    x = tpn_batch_norm(tpn_conv1d(x, net->filter.weight, TPN_NONE, NULL), net->batch, true, NULL);
    x = tpn_layer_norm(x, net->norm.weight, net->norm.bias, 1e-5);
    return tpn_sum(tpn_exp(tpn_mul(tpn_linear(x, net->head.weight, net->head.bias), net->gain)), TPN_ALL);
}

static void take_step(tpn_params *params, const network *net) {
    tpn_zero_grad(params);
    tpn_backward(loss_of(net));
    tpn_step(tpn_adam(params, 0.1, NULL));
}

static bytes saved_network(void) {
    tpn_params *params = tpn_params_new(ctx);
    make_network(params, 3);
    return encoded(tpn_encode_params(params));
}

TEST(one_function_makes_a_model_and_opens_it) {
    tpn_params *made = tpn_params_new(ctx);
    network first = make_network(made, 3);
    take_step(made, &first);
    tpn_params *opened = open_bytes(encoded(tpn_encode_params(made)), NULL);
    tpn_seed(ctx, 1);
    network second = make_network(opened, 3);
    tpn_tensor drawn = tpn_rand(ctx, TPN_F32, TPN_SHAPE(2));
    tpn_seed(ctx, 1);
    expect_same_bits(drawn, tpn_rand(ctx, TPN_F32, TPN_SHAPE(2)));
    expect(tpn_params_count(opened) == tpn_params_count(made));
    expect_string(tpn_params_name(opened, 0), "batch.bias");

    take_step(made, &first);
    take_step(opened, &second);
    expect_same_bits(loss_of(&second), loss_of(&first));
    expect_same_bits(second.batch.running_var, first.batch.running_var);
    expect_values(second.batch.num_batches_tracked, 3);
}

TEST(layers_refuse_what_the_file_does_not_have) {
    tpn_params *params = open_bytes(saved_network(), NULL);
    int count = tpn_params_count(params);
    expect_refused(make_network(params, 7), TPN_ERROR_SHAPE, "linear_layer", "\"head.weight\" is [3,4]",
                   "[7,4]");
    expect_refused(tpn_linear_layer(params, "haed", 4, 3, NULL), TPN_ERROR_FORMAT, "no \"haed.weight\"");
    expect_refused(tpn_conv1d_layer(params, "filter", 3, 2, 1, NULL), TPN_ERROR_FORMAT, "no \"filter.bias\"");
    expect_refused(tpn_linear_layer(params, "head", 4, 3, &(tpn_layer_options){.no_bias = true}),
                   TPN_ERROR_FORMAT, "\"head.bias\"", "no bias");
    expect_refused(tpn_layer_param(params, "gain", F32(1, 2)), TPN_ERROR_SHAPE, "layer_param", "\"gain\"");
    expect_refused(tpn_layer_param(params, NULL, F32(1)), TPN_ERROR_ARGUMENT, "NULL");
    expect(tpn_params_count(params) == count);
}

TEST(skipped_names_are_made_anew_and_learn) {
    tpn_params *params = open_bytes(saved_network(), OPTIONS(.frozen = true, .skip = "head.*|gain"));
    network net = make_network(params, 7);
    tpn_tensor filter = tpn_clone(net.filter.weight), head = tpn_clone(net.head.weight);
    expect_shape(head, TPN_SHAPE(7, 4));
    take_step(params, &net);
    expect_same_bits(net.filter.weight, filter);
    expect(tpn_item(tpn_norm(tpn_sub(net.head.weight, head), 1, TPN_ALL)) > 0);
    expect_same_bits(make_network(params, 7).head.weight, net.head.weight);
    expect_refused(make_network(params, 6), TPN_ERROR_SHAPE, "\"head.weight\" is [7,4] in the set");
    expect_refused(tpn_linear_layer(tpn_params_select(params, "head."), "head", 4, 7, NULL),
                   TPN_ERROR_ARGUMENT, "group");
}

TEST(a_buffer_of_ones_own_does_not_learn) {
    tpn_params *made = tpn_params_new(ctx);
    tpn_layer_buffer(made, "policy.obs_mean", F32(5, 6));
    tpn_layer_buffer(made, "policy.steps", I64(3));
    tpn_layer_param(made, "policy.gain", F32(2));
    expect(tpn_params_count(made) == 1);
    bytes file = encoded(tpn_encode_params(made));
    expect_refused(tpn_layer_buffer(open_bytes(file, NULL), "policy.obs_mean", F32(0, 0)), TPN_ERROR_ARGUMENT,
                   "layer_buffer", "policy.obs_mean", "`buffers`");

    tpn_params *params =
        open_bytes(file, OPTIONS(.prefix = "policy.", .buffers = "obs_*", .dtype = TPN_BF16));
    tpn_tensor mean = tpn_layer_buffer(params, "obs_mean", F32(0, 0));
    expect_same_bits(mean, F32(5, 6));
    expect(!tpn_is_tracked(mean) && tpn_params_count(params) == 1);
    expect_refused(tpn_layer_buffer(params, "obs_std", F32(1)), TPN_ERROR_FORMAT, "no \"obs_std\"");
    expect_refused(tpn_layer_param(params, "steps", F32(1)), TPN_ERROR_DTYPE, "\"steps\" is int64");
    expect_refused(tpn_layer_param(params, "gain", TPN_NONE), TPN_ERROR_HANDLE, "TPN_NONE");
}

TEST_EACH(a_batch_norm_in_16_bits_without_a_count_takes_float32, 2) {
    tpn_named_tensor stored[] = {
        {"weight", F32(3)}, {"bias", F32(1)}, {"running_mean", F32(2)}, {"running_var", F32(4)}};
    for (int i = 0; i < COUNT(stored); i++)
        stored[i].tensor = tpn_cast(stored[i].tensor, TPN_BF16);
    tpn_batch_norm_state s = tpn_batch_norm_layer(open_bytes(archived(4, stored, NULL), NULL), "", 1, NULL);
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(2, 1), 0, 4);
    tpn_tensor y = tpn_batch_norm(x, s, _i, &(tpn_batch_norm_options){.epsilon = 1e-30});
    expect_same_bits(y, TENSOR(TPN_F32, TPN_SHAPE(2, 1), -2, 4));
    expect_values(s.num_batches_tracked, _i);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(s.bias), 2);
}

TEST(a_prefix_picks_and_is_stripped) {
    tpn_params *params = open_bytes(saved_network(), OPTIONS(.prefix = "head."));
    expect(tpn_params_count(params) == 2);
    expect_shape(tpn_linear_layer(params, "", 4, 3, NULL).weight, TPN_SHAPE(3, 4));
    expect_refused(open_bytes(saved_network(), OPTIONS(.prefix = "model.")), TPN_ERROR_FORMAT, "open_params",
                   FILE_PREFIX, "\"model.\"");
}

TEST(floats_convert_on_request) {
    tpn_tensor long_one = tpn_cast(tpn_randn(ctx, TPN_F32, TPN_SHAPE(3, 100001)), TPN_BF16);
    bytes file =
        archived(3, (tpn_named_tensor[]){{"w", long_one}, {"running_var", F64(1e6)}, {"n", I64(7)}}, NULL);
    const char *path = write_file(file);
    expect_same_bits(tpn_params_get(tpn_open_params(ctx, path, NULL), "w"), long_one);
    expect_same_bits(tpn_params_get(tpn_open_params(ctx, path, OPTIONS(.convert = true)), "w"),
                     tpn_cast(long_one, TPN_F32));
    tpn_params *half = tpn_open_params(ctx, path, OPTIONS(.dtype = TPN_F16));
    expect(tpn_params_count(half) == 1);
    expect_same_bits(tpn_params_get(half, "w"), tpn_cast(long_one, TPN_F16));
    expect_same_bits(tpn_params_get(half, "running_var"), F32(1e6));
    expect_same_bits(tpn_params_get(half, "n"), I64(7));
    expect_refused(tpn_open_params(ctx, path, OPTIONS(.dtype = TPN_I32)), TPN_ERROR_DTYPE, "int32");
    expect(remove(path) == 0);
    expect_refused(
        open_bytes(archived(1, &(tpn_named_tensor){"w", F32(2, 1e5)}, NULL), OPTIONS(.dtype = TPN_F16)),
        TPN_ERROR_DTYPE, "open_params", "\"w\"", "too large");
}

TEST(tied_weights_are_one_parameter) {
    bytes file = archived(
        2, (tpn_named_tensor[]){{"head.weight", TENSOR(TPN_F32, TPN_SHAPE(2, 1), 3, 4)}, {"body.b", F32(1)}},
        &(tpn_metadata){"body.tokens.weight", "head.weight"});
    tpn_params *params = open_bytes(file, NULL);
    params = open_bytes(encoded(tpn_encode_params(params)), NULL);
    params = open_bytes(encoded(tpn_encode_checkpoint(&(tpn_checkpoint){.params = params})), NULL);
    expect(tpn_params_count(params) == 2);
    expect(tpn_params_has(params, "body.tokens.weight") && !tpn_params_has(params, "body") &&
           !tpn_params_has(NULL, ""));
    tpn_tensor tokens = tpn_embedding_layer(params, "body.tokens", 2, 1, NULL).weight;
    tpn_tensor head = tpn_linear_layer(params, "head", 1, 2, &(tpn_layer_options){.no_bias = true}).weight;
    tpn_backward(tpn_sum(tpn_mul(tokens, head), TPN_ALL));
    expect_values(tpn_grad(head), 6, 8);
    expect_values(tpn_params_get(tpn_params_matching(params, "*tokens*"), "body.tokens.weight"), 3, 4);
    expect(tpn_params_count(tpn_params_except(params, "*tokens*")) == 1);
    tpn_tensor other = TENSOR(TPN_F32, TPN_SHAPE(2, 1), 5, 6);
    tpn_named_tensor twice[] = {{"head.weight", other}, {"body.tokens.weight", other}, {"body.b", F32(1)}};
    tpn_bytes untied = tpn_encode_safetensors(ctx, &(tpn_archive){.tensor_count = 3, .tensors = twice});
    tpn_decode_params(params, untied.data, untied.size);
    expect_values(tokens, 5, 6);
    expect_values(tpn_params_get(open_bytes(file, OPTIONS(.prefix = "body.")), "tokens.weight"), 3, 4);
}

TEST(a_frozen_model_takes_the_memory_of_its_weights) {
    enum { COUNT_OF_TENSORS = 24, SIZE = 1 << 18 };
    tpn_named_tensor tensors[COUNT_OF_TENSORS];
    for (int i = 0; i < COUNT_OF_TENSORS; i++) {
        char *name = scratch(16, 1);
        (void)snprintf(name, 16, "w%d", i);
        tensors[i] = (tpn_named_tensor){name, tpn_ones(ctx, TPN_F32, TPN_SHAPE(SIZE))};
    }
    const char *path = write_file(archived(COUNT_OF_TENSORS, tensors, NULL));
    reopen((tpn_config){0});
    size_t before = tpn_peak_memory(ctx);
    tpn_params *params = tpn_open_params(ctx, path, OPTIONS(.frozen = true));
    tpn_zero_grad(params);
    expect_values(tpn_sum(tpn_params_get(params, "w7"), TPN_ALL), SIZE);
    expect((double)(tpn_peak_memory(ctx) - before) < 1.1 * COUNT_OF_TENSORS * SIZE * sizeof(float));
    expect(remove(path) == 0);
}

/* ---- Shards ---- */

static const char *base_name(const char *path) { return strrchr(path, '/') + 1; }

/* The index is beside the shards. Its apostrophes stand for quotes. */
static tpn_params *open_index(const char *name, const char *first, const char *second) {
    char text[FILENAME_MAX], path[FILENAME_MAX];
    (void)snprintf(text, sizeof text, "{'weight_map': {'%s': '%s', 'a': '%s'}}", name, first, second);
    bytes header = safetensors(text, zeroed(0));
    const char *written = write_file(part(header, 8, header.size));
    (void)snprintf(path, sizeof path, "%s.index.json", written);
    expect(rename(written, path) == 0);
    tpn_params *params = tpn_open_params(ctx, path, NULL);
    expect(remove(path) == 0);
    return params;
}

TEST(an_index_opens_its_shards) {
    const char *one = write_file(archived(2, (tpn_named_tensor[]){{"z", F32(1)}, {"a", F32(-1)}}, NULL));
    const char *two = write_file(archived(1, &(tpn_named_tensor){"a", F32(2, 3)}, NULL));
    tpn_params *params = open_index("z", base_name(one), base_name(two));
    expect(tpn_params_count(params) == 2);
    expect_values(tpn_params_at(params, 0), 2, 3);
    expect_values(tpn_params_at(params, 1), 1);

    expect_refused(open_index("y", base_name(one), base_name(two)), TPN_ERROR_FORMAT, base_name(one),
                   "no \"y\"");
    expect_refused(open_index("z", base_name(one), "absent"), TPN_ERROR_FILE, "open_params", "absent");
    expect_refused(open_index("a", base_name(one), base_name(two)), TPN_ERROR_FORMAT, "duplicate");
    const char *outside[] = {two, "../x", "a/../../x", "..", "..\\\\x", "C:x", ""};
    for (int i = 0; i < COUNT(outside); i++)
        expect_refused(open_index("z", base_name(one), outside[i]), TPN_ERROR_FORMAT,
                       "outside the model's folder");
    expect(remove(one) == 0 && remove(two) == 0);
}

TEST(a_failure_leaves_nothing_behind) {
    bytes file = archived(
        2, (tpn_named_tensor[]){{"a", tpn_ones(ctx, TPN_F32, TPN_SHAPE(10000))}, {"b", F32(1e5)}}, NULL);
    expect_refused(open_bytes(file, OPTIONS(.dtype = TPN_F16)), TPN_ERROR_DTYPE, "\"b\"");
    size_t peak = tpn_peak_memory(ctx);
    expect_refused(open_bytes(file, OPTIONS(.dtype = TPN_F16)), TPN_ERROR_DTYPE, "\"b\"");
    expect(tpn_peak_memory(ctx) == peak);
    expect_refused(open_bytes(part(file, 0, file.size - 1), OPTIONS(.skip = "b")), TPN_ERROR_FORMAT,
                   "cut short");
    expect_refused(tpn_open_params(ctx, "absent.safetensors", NULL), TPN_ERROR_FILE, "open_params",
                   "absent.safetensors");
    expect_refused(tpn_open_params(ctx, NULL, NULL), TPN_ERROR_ARGUMENT, "NULL");
    bytes odd = safetensors("{'w':{'dtype':'F8_E4M3','shape':[1],'data_offsets':[0,1]},"
                            "'n':{'dtype':'I8','shape':[1],'data_offsets':[1,2]}}",
                            BYTES(0, 255));
    expect_refused(open_bytes(odd, NULL), TPN_ERROR_FORMAT, "\"w\"", "F8_E4M3");
    expect_values(tpn_params_get(open_bytes(odd, OPTIONS(.skip = "w")), "n"), -1);
}
