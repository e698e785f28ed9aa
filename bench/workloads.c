/* A workload is a function and a row of the table at the end. workloads.py has its twin, which must draw the
 * same data in the same order. */
#include "bench/bench.h"

#include <math.h>
#include <string.h>

/* ---- Networks ---- */

/* Steps take turns over this many samples: one batch would soon be learnt by heart, and have no gradient. */
enum { SAMPLES = 2048, MAX_LAYERS = 3, CHECKED_STEP = 3 };

typedef struct {
    tpn_tensor (*activation)(tpn_tensor);
    tpn_tensor (*loss)(tpn_tensor, tpn_tensor);
    int layers;
    tpn_layer layer[MAX_LAYERS];
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_tensor inputs[SAMPLES], targets[SAMPLES];
    int64_t batches, next;
} network;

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
    net->batches = SAMPLES / size;
    for (int64_t i = 0; i < net->batches; i++) {
        net->inputs[i] = tpn_slice(inputs, 0, i * size, (i + 1) * size, 1);
        net->targets[i] = tpn_slice(targets, 0, i * size, (i + 1) * size, 1);
    }
}

static tpn_tensor predict(const network *net, tpn_tensor x) {
    for (int i = 0; i < net->layers; i++)
        x = tpn_linear(i > 0 ? net->activation(x) : x, net->layer[i].weight, net->layer[i].bias);
    return x;
}

static void inference_step(void *state, tpn_tensor *results) {
    const network *net = state;
    results[0] = predict(net, net->inputs[0]);
}

static void training_step(void *state, tpn_tensor *results) {
    network *net = state;
    int64_t batch = net->next;
    net->next = batch + 1 < net->batches ? batch + 1 : 0;
    tpn_zero_grad(net->params);
    results[0] = predict(net, net->inputs[batch]);
    tpn_backward(net->loss(results[0], net->targets[batch]));
    tpn_step(net->adam);
}

/* Arguments: the batch size, and whether to train. */
static measurement measure_network(bench *b, network *net, const double *arguments) {
    if (arguments[1] != 0) return measure(b, training_step, net, CHECKED_STEP);
    tpn_scope scope = tpn_begin_inference(b->ctx);
    measurement m = measure(b, inference_step, net, 1);
    tpn_end(scope);
    return m;
}

static measurement tiny(bench *b, const double *arguments) {
    network net = {.activation = tpn_tanh, .loss = tpn_mse};
    add_layers(b, &net, TPN_SHAPE(16, 64, 64, 4));
    tpn_tensor inputs = draw(b, TPN_SHAPE(SAMPLES, 16));
    add_batches(&net, inputs, draw(b, TPN_SHAPE(SAMPLES, 4)), (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

static measurement mlp(bench *b, const double *arguments) {
    network net = {.activation = tpn_relu, .loss = tpn_cross_entropy};
    add_layers(b, &net, TPN_SHAPE(784, 256, 10));
    tpn_tensor inputs = draw(b, TPN_SHAPE(SAMPLES, 784));
    tpn_tensor labels = tpn_max_indexed(draw(b, TPN_SHAPE(SAMPLES, 10)), 1).indices;
    add_batches(&net, inputs, labels, (int64_t)arguments[0]);
    return measure_network(b, &net, arguments);
}

/* ---- The cost of the tape: a chain of one-element ops. Argument: its length. ---- */

typedef struct {
    tpn_tensor start, factor, term;
    int length;
} chain_state;

static void chain_step(void *state, tpn_tensor *results) {
    const chain_state *c = state;
    tpn_tensor x = tpn_variable(c->start);
    tpn_tensor y = x;
    for (int i = 0; i < c->length; i += 2)
        y = tpn_add(tpn_mul(y, c->factor), c->term);
    tpn_backward(y);
    results[0] = y;
    results[1] = tpn_grad(x);
}

static measurement chain(bench *b, const double *arguments) {
    chain_state c = {.length = (int)arguments[0]};
    c.start = draw(b, TPN_SHAPE(1));
    c.factor = tpn_add_scalar(tpn_mul_scalar(draw(b, TPN_SHAPE(1)), 1e-3), 1);
    c.term = draw(b, TPN_SHAPE(1));
    return measure(b, chain_step, &c, 1);
}

/* ---- Single ops on a large matrix. Arguments: whether to go backward too, the axis (-1: all), and p. ----
 */

typedef struct op_state op_state;
typedef tpn_tensor op_function(const op_state *op);

struct op_state {
    op_function *forward;
    int inputs, axis;
    double p;
    tpn_tensor x[MAX_RESULTS], seed;
};

static void forward_step(void *state, tpn_tensor *results) {
    const op_state *op = state;
    results[0] = op->forward(op);
}

static void backward_step(void *state, tpn_tensor *results) {
    const op_state *op = state;
    tpn_vjp(op->forward(op), op->seed, op->inputs, op->x, results);
}

/* The inputs are uniform within 1 of `centre`. */
static measurement measure_op(bench *b, const double *arguments, op_function *forward, int inputs,
                              double centre) {
    op_state op = {.forward = forward, .inputs = inputs, .axis = (int)arguments[1], .p = arguments[2]};
    for (int i = 0; i < inputs; i++)
        op.x[i] = tpn_add_scalar(draw(b, TPN_SHAPE(b->side, b->side)), centre);
    if (arguments[0] == 0) return measure(b, forward_step, &op, 1);

    op.seed = draw(b, tpn_shape_of(forward(&op)));
    for (int i = 0; i < inputs; i++)
        op.x[i] = tpn_variable(op.x[i]);
    return measure(b, backward_step, &op, 1);
}

static tpn_tensor norm_op(const op_state *op) {
    return tpn_norm(op->x[0], op->p, op->axis < 0 ? TPN_ALL : TPN_AXES(op->axis));
}
static tpn_tensor max_op(const op_state *op) {
    return op->axis < 0 ? tpn_max(op->x[0], TPN_ALL) : tpn_max_indexed(op->x[0], op->axis).values;
}
static tpn_tensor renorm_op(const op_state *op) { return tpn_renorm(op->x[0], op->p, op->axis, 0.5); }
static tpn_tensor lerp_op(const op_state *op) { return tpn_lerp_scalar(op->x[0], op->x[1], 0.3); }
static tpn_tensor sqrt_op(const op_state *op) { return tpn_sqrt(op->x[0]); }

static measurement norm(bench *b, const double *arguments) { return measure_op(b, arguments, norm_op, 1, 0); }
static measurement max(bench *b, const double *arguments) { return measure_op(b, arguments, max_op, 1, 0); }
static measurement renorm(bench *b, const double *arguments) {
    return measure_op(b, arguments, renorm_op, 1, 0);
}
static measurement lerp(bench *b, const double *arguments) { return measure_op(b, arguments, lerp_op, 2, 0); }
static measurement root(bench *b, const double *arguments) { return measure_op(b, arguments, sqrt_op, 1, 2); }

workload *find_workload(const char *name) {
    static const struct {
        const char *name;
        workload *run;
    } table[] = {
        {"tiny", tiny},     {"mlp", mlp},         {"chain", chain},
        {"norm", norm},     {"max", max},         {"renorm", renorm},
        {"lerp", lerp},     {"sqrt", root},       {"radius", radius_search},
        {"fma", fma_floor}, {"read", read_floor},
    };
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (strcmp(name, table[i].name) == 0) return table[i].run;
    return NULL;
}
