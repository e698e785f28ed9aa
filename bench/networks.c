/* Training steps of whole networks. networks.py has their twins. */
#include "bench/bench.h"

#include <math.h>

#include "examples/models/cnn.h"
#include "examples/models/gpt.h"
#include "examples/support/fail.h"

/* Steps take turns over this many samples: one batch would soon be learnt by heart, and have no gradient. */
enum { SAMPLES = 2048, MAX_LAYERS = 3, CHECKED_STEP = 3 };

typedef struct {
    const cnn *cnn; /* the model is one of these two, or else an MLP */
    const gpt *gpt;
    tpn_tensor (*activation)(tpn_tensor);
    int layers;
    tpn_layer layer[MAX_LAYERS];

    tpn_tensor (*loss)(tpn_tensor, tpn_tensor);
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_tensor inputs[SAMPLES], targets[SAMPLES];
    int64_t batches, next;
} network;

/* When its memory is weighed, a network holds one batch. */
static int64_t sample_count(const bench *b, const double *arguments) {
    if (!(arguments[0] >= 1 && arguments[0] <= SAMPLES)) fail("a batch has from 1 to %d samples", SAMPLES);
    return b->weighing ? (int64_t)arguments[0] : SAMPLES;
}

static tpn_tensor add_param(bench *b, network *net, tpn_shape shape, int64_t fan_in) {
    char name[16];
    snprintf(name, sizeof name, "%d", tpn_params_count(net->params));
    return tpn_param(net->params, name, tpn_div_scalar(draw(b, shape), sqrt((double)fan_in)));
}

static void add_layers(bench *b, network *net, tpn_shape widths) {
    net->params = tpn_params_new(b->ctx);
    net->layers = widths.rank - 1;
    for (int i = 0; i < net->layers; i++) {
        int64_t in = widths.dim[i];
        int64_t out = widths.dim[i + 1];
        net->layer[i].weight = add_param(b, net, TPN_SHAPE(out, in), in);
        net->layer[i].bias = add_param(b, net, TPN_SHAPE(out), in);
    }
    net->adam = tpn_adam(net->params, 1e-3, NULL);
}

static void add_batches(network *net, tpn_tensor inputs, tpn_tensor targets, int64_t size) {
    net->batches = tpn_dim(inputs, 0) / size;
    for (int64_t i = 0; i < net->batches; i++) {
        net->inputs[i] = tpn_slice(inputs, 0, i * size, (i + 1) * size, 1);
        net->targets[i] = tpn_slice(targets, 0, i * size, (i + 1) * size, 1);
    }
}

static tpn_tensor predict(const network *net, tpn_tensor x) {
    if (net->cnn) return run_cnn(net->cnn, x);
    if (net->gpt) return run_gpt(net->gpt, x);
    for (int i = 0; i < net->layers; i++)
        x = tpn_linear(i > 0 ? net->activation(x) : x, net->layer[i].weight, net->layer[i].bias);
    return x;
}

static void inference_step(void *state, tpn_tensor *results) {
    const network *net = state;
    results[0] = predict(net, net->inputs[0]);
}

static tpn_tensor train(const network *net, tpn_tensor inputs, tpn_tensor targets) {
    tpn_zero_grad(net->params);
    tpn_tensor prediction = predict(net, inputs);
    tpn_backward(net->loss(prediction, targets));
    tpn_step(net->adam);
    return prediction;
}

static int64_t next_batch(network *net) {
    int64_t batch = net->next;
    net->next = batch + 1 < net->batches ? batch + 1 : 0;
    return batch;
}

static void training_step(void *state, tpn_tensor *results) {
    network *net = state;
    int64_t batch = next_batch(net);
    results[0] = train(net, net->inputs[batch], net->targets[batch]);
}

typedef struct {
    network *net;
    bool trains, on_gpu;
    tpn_tensor inputs, targets, prediction;
    tpn_plan plan;
} compiled_step;

static void step_to_compile(void *state) {
    compiled_step *s = state;
    s->prediction = s->trains ? train(s->net, s->inputs, s->targets) : predict(s->net, s->inputs);
}

/* Once it has been checked, a GPU stays on one batch, as PyTorch's graph does. Its speed is the same on
 * any. */
static void replayed_step(void *state, tpn_tensor *results) {
    compiled_step *s = state;
    if (s->trains && (!s->on_gpu || s->net->next < CHECKED_STEP)) {
        int64_t batch = next_batch(s->net);
        tpn_copy(s->inputs, s->net->inputs[batch]);
        tpn_copy(s->targets, s->net->targets[batch]);
    }
    tpn_replay(s->plan);
    results[0] = s->prediction;
}

typedef struct {
    network *net;
    bool trains;
    exported_step code;
    const void *inputs[SAMPLES], *targets[SAMPLES];
    tpn_tensor prediction;
    void *predicted;
} exported_network;

static void run_exported(void *state, tpn_tensor *results) {
    exported_network *e = state;
    int64_t batch = e->trains ? next_batch(e->net) : 0;
    e->code.step(e->code.state, e->inputs[batch], e->targets[batch], e->predicted);
    results[0] = e->prediction;
}

static measurement measure_exported(bench *b, const compiled_step *s) {
    if (s->on_gpu) fail("exported C runs on the CPU");
    exported_network e = {s->net, s->trains,
                          .code =
                              build_exported(s->plan, 1 + s->trains, (tpn_tensor[]){s->inputs, s->targets})};
    for (int64_t i = 0; i < s->net->batches; i++) {
        e.inputs[i] = tpn_data(s->net->inputs[i]);
        e.targets[i] = tpn_data(s->net->targets[i]);
    }
    e.prediction = tpn_zeros(b->ctx, TPN_F32, tpn_shape_of(s->prediction));
    e.predicted = tpn_data(e.prediction);
    measurement m = measure(b, run_exported, &e, s->trains ? CHECKED_STEP : 1);
    free_exported(e.code);
    return m;
}

static measurement measure_compiled(bench *b, network *net, bool trains, bool exports) {
    compiled_step s = {net, trains, tpn_device_of(b->ctx) == TPN_CUDA, tpn_clone(net->inputs[0]),
                       .targets = tpn_clone(net->targets[0])};
    s.plan = tpn_compile(b->ctx, step_to_compile, &s, 1, &s.prediction);
    if (b->prints_plans) tpn_print_plan(s.plan, stderr);
    return exports ? measure_exported(b, &s) : measure(b, replayed_step, &s, trains ? CHECKED_STEP : 1);
}

typedef struct {
    network *net;
    int steps;
} long_step;

static void train_repeatedly(void *state) {
    const long_step *s = state;
    for (int i = 0; i < s->steps; i++)
        train(s->net, s->net->inputs[0], s->net->targets[0]);
}

static void compile_long_step(void *state, tpn_tensor *results) {
    const long_step *s = state;
    tpn_plan plan = tpn_compile(s->net->inputs[0].ctx, train_repeatedly, state, 0, NULL);
    fail_on_error(plan.ctx);
    results[0] = TPN_NONE;
}

static measurement measure_network(bench *b, network *net, const double *arguments) {
    if (arguments[2] == COMPILING)
        return measure(b, compile_long_step, &(long_step){net, (int)arguments[1]}, 1);
    bool trains = arguments[1] != 0;
    if (arguments[2] != EAGER) return measure_compiled(b, net, trains, arguments[2] == EXPORTED);
    if (trains) return measure(b, training_step, net, CHECKED_STEP);
    tpn_scope scope = tpn_begin_inference(b->ctx);
    measurement m = measure(b, inference_step, net, 1);
    tpn_end(scope);
    return m;
}

static measurement regression(bench *b, const double *arguments, tpn_shape widths) {
    int64_t samples = sample_count(b, arguments);
    network net = {.activation = tpn_tanh, .loss = tpn_mse};
    add_layers(b, &net, widths);
    tpn_tensor inputs = draw(b, TPN_SHAPE(samples, widths.dim[0]));
    add_batches(&net, inputs, draw(b, TPN_SHAPE(samples, widths.dim[widths.rank - 1])),
                (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

measurement tiny_mlp(bench *b, const double *arguments) {
    return regression(b, arguments, TPN_SHAPE(16, 64, 64, 4));
}
measurement odd_mlp(bench *b, const double *arguments) {
    return regression(b, arguments, TPN_SHAPE(23, 101, 57, 5));
}

static tpn_tensor draw_labels(bench *b, int64_t samples, int64_t classes) {
    return tpn_max_indexed(draw(b, TPN_SHAPE(samples, classes)), 1).indices;
}

measurement mnist_mlp(bench *b, const double *arguments) {
    int64_t samples = sample_count(b, arguments);
    network net = {.activation = tpn_relu, .loss = tpn_cross_entropy};
    add_layers(b, &net, TPN_SHAPE(784, 256, 10));
    tpn_tensor inputs = draw(b, TPN_SHAPE(samples, 784));
    add_batches(&net, inputs, draw_labels(b, samples, 10), (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

/* ---- The examples' models ---- */

/* Gives each parameter numbers that the peers can have too, over the square root of the size of its rows. */
static void redraw(bench *b, network *net) {
    for (int i = 0; i < tpn_params_count(net->params); i++) {
        tpn_scope scope = tpn_begin(b->ctx);
        tpn_tensor param = tpn_params_at(net->params, i);
        double fan_in = (double)tpn_numel(param) / (double)tpn_dim(param, 0);
        tpn_copy(param, tpn_div_scalar(draw(b, tpn_shape_of(param)), sqrt(fan_in)));
        tpn_end(scope);
    }
    net->adam = tpn_adam(net->params, 1e-3, NULL);
}

static measurement convolutional(bench *b, const double *arguments, cnn_sizes sizes) {
    int64_t samples = sample_count(b, arguments);
    network net = {.params = tpn_params_new(b->ctx), .loss = tpn_cross_entropy};
    cnn model = make_cnn(net.params, sizes);
    net.cnn = &model;
    redraw(b, &net);
    tpn_tensor inputs = draw(b, TPN_SHAPE(samples, sizes.channels, sizes.side, sizes.side));
    add_batches(&net, inputs, draw_labels(b, samples, sizes.classes), (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

measurement mnist_cnn(bench *b, const double *arguments) { return convolutional(b, arguments, MNIST_CNN); }
measurement odd_cnn(bench *b, const double *arguments) {
    return convolutional(b, arguments,
                         (cnn_sizes){.channels = 3, .side = 27, .filters = {13, 29}, .classes = 7});
}
measurement wide_cnn(bench *b, const double *arguments) {
    return convolutional(b, arguments,
                         (cnn_sizes){.channels = 3, .side = 32, .filters = {64, 128, 256}, .classes = 10});
}

static tpn_tensor draw_tokens(bench *b, int64_t samples, gpt_sizes sizes) {
    tpn_tensor unit = tpn_abs(draw(b, TPN_SHAPE(samples, sizes.context)));
    return tpn_cast(tpn_mul_scalar(unit, (double)sizes.vocabulary - 0.5), TPN_I64);
}

static measurement transformer(bench *b, const double *arguments, gpt_sizes sizes) {
    int64_t samples = sample_count(b, arguments);
    network net = {.params = tpn_params_new(b->ctx), .loss = tpn_cross_entropy};
    gpt model = make_sized_gpt(net.params, sizes);
    net.gpt = &model;
    redraw(b, &net);
    tpn_tensor inputs = draw_tokens(b, samples, sizes);
    add_batches(&net, inputs, draw_tokens(b, samples, sizes), (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

measurement small_gpt(bench *b, const double *arguments) { return transformer(b, arguments, SMALL_GPT(96)); }
measurement nano_gpt(bench *b, const double *arguments) {
    return transformer(b, arguments,
                       (gpt_sizes){.blocks = 6, .width = 384, .heads = 6, .context = 256, .vocabulary = 65});
}
