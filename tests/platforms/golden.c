/* A small convolutional network learns to tell four noisy patterns apart. The batch is large enough for
 * threads to share it, and for sums to span several chunks. Each statement draws from the random stream at
 * most once, as C leaves the order of arguments open. */
#include "golden.h"

enum { BATCH = 33, SIDE = 16, CHANNELS = 12, FEATURES = 10, HIDDEN = 21, CLASSES = 4 };

/* FNV-1a, on the bytes of each float32 from the lowest up. */
static uint64_t hash_in(uint64_t hash, tpn_tensor t) {
    static union {
        float value[4096];
        uint32_t bits[4096];
    } copy;
    if (tpn_read(t, &copy, sizeof copy) != TPN_OK) return 0;
    for (int64_t i = 0; i < tpn_numel(t); i++)
        for (unsigned shift = 0; shift < 32; shift += 8)
            hash = (hash ^ (copy.bits[i] >> shift & 0xffU)) * UINT64_C(0x100000001b3);
    return hash;
}

static tpn_tensor predict(const golden_model *net, tpn_tensor x) {
    const tpn_window_options padded = {.padding = 1};
    x = tpn_max_pool2d(tpn_relu(tpn_conv2d(x, net->first.weight, net->first.bias, &padded)), 2, 2, NULL);
    x = tpn_avg_pool2d(tpn_tanh(tpn_conv2d(x, net->second.weight, net->second.bias, NULL)), 2, 2, NULL);
    x = tpn_dropout(tpn_reshape(x, TPN_SHAPE(BATCH, -1)), 0.25, true);
    x = tpn_gelu(tpn_linear(x, net->hidden.weight, net->hidden.bias));
    return tpn_linear(x, net->output.weight, net->output.bias);
}

golden_model golden_begin(tpn_context *ctx) {
    tpn_seed(ctx, 1);
    golden_model net = {.params = tpn_params_new(ctx)};
    net.first = tpn_conv2d_layer(net.params, "first", 1, CHANNELS, 3, 3, NULL);
    net.second = tpn_conv2d_layer(net.params, "second", CHANNELS, FEATURES, 3, 3, NULL);
    net.hidden = tpn_linear_layer(net.params, "hidden", (int64_t)FEATURES * 3 * 3, HIDDEN, NULL);
    net.output = tpn_linear_layer(net.params, "output", HIDDEN, CLASSES, NULL);
    net.adam = tpn_adam(net.params, 0.01, NULL);
    net.patterns = tpn_randn(ctx, TPN_F32, TPN_SHAPE(CLASSES, 1, SIDE, SIDE));
    return net;
}

void golden_step(void *model) {
    golden_model *net = model;
    tpn_context *ctx = net->patterns.ctx;
    tpn_tensor labels = tpn_randint(ctx, TPN_SHAPE(BATCH), 0, CLASSES);
    tpn_tensor noise = tpn_rand(ctx, TPN_F32, TPN_SHAPE(BATCH, 1, SIDE, SIDE));
    tpn_tensor images = tpn_add(tpn_take(net->patterns, 0, labels), noise);
    net->outputs[0] = tpn_cross_entropy(predict(net, images), labels);
    tpn_zero_grad(net->params);
    tpn_backward(net->outputs[0]);
    tpn_step(net->adam);
    for (int i = 1; i < GOLDEN_OUTPUTS; i++)
        net->outputs[i] = tpn_params_at(net->params, i - 1);
}

void golden_note(golden_result *result, int step, const tpn_tensor *outputs) {
    result->hash = hash_in(step == 0 ? UINT64_C(0xcbf29ce484222325) : result->hash, outputs[0]);
    result->last_loss = tpn_item(outputs[0]);
    if (step == 0) result->first_loss = result->last_loss;
    for (int i = 1; i < GOLDEN_OUTPUTS && step == GOLDEN_STEPS - 1; i++)
        result->hash = hash_in(result->hash, outputs[i]);
}

golden_result golden_run(tpn_context *ctx) {
    golden_model net = golden_begin(ctx);
    golden_result result = {0};
    for (int step = 0; step < GOLDEN_STEPS; step++) {
        tpn_scope scope = tpn_begin(ctx);
        golden_step(&net);
        golden_note(&result, step, net.outputs);
        tpn_end(scope);
    }
    return result;
}

golden_result golden_run_compiled(tpn_context *ctx) {
    golden_model net = golden_begin(ctx);
    golden_result result = {0};
    tpn_plan plan = tpn_compile(ctx, golden_step, &net, GOLDEN_OUTPUTS, net.outputs);
    for (int step = 0; step < GOLDEN_STEPS; step++) {
        tpn_replay(plan);
        golden_note(&result, step, net.outputs);
    }
    return result;
}
