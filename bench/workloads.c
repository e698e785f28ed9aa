/* A workload is a function and a row of the table at the end. workloads.py has its twin, which must draw the
 * same data in the same order. */
#include "bench/bench.h"

#include <string.h>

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

/* ---- Single ops on a large matrix. Arguments: whether to go backward, the axis (-1: all), and p.
 * After those that it has, renorm and lerp take COMPILED, which goes both ways. ---- */

typedef struct op_state op_state;
typedef tpn_tensor op_function(const op_state *op);

struct op_state {
    op_function *forward;
    int inputs, axis;
    double p;
    tpn_tensor x[MAX_RESULTS], seed;
    tpn_plan plan;
    tpn_tensor outputs[1 + MAX_RESULTS]; /* the result, and then the gradients */
};

static void forward_step(void *state, tpn_tensor *results) {
    const op_state *op = state;
    results[0] = op->forward(op);
}

static void backward_step(void *state, tpn_tensor *results) {
    const op_state *op = state;
    tpn_vjp(op->forward(op), op->seed, op->inputs, op->x, results);
}

static void op_to_compile(void *state) {
    op_state *op = state;
    op->outputs[0] = op->forward(op);
    tpn_vjp(op->outputs[0], op->seed, op->inputs, op->x, op->outputs + 1);
}

static void replayed_op(void *state, tpn_tensor *results) {
    const op_state *op = state;
    tpn_replay(op->plan);
    memcpy(results, op->outputs + 1, (size_t)op->inputs * sizeof *results);
}

/* The inputs are uniform within 1 of `centre`. */
static measurement measure_op(bench *b, const double *arguments, op_function *forward, int inputs,
                              double centre, double way) {
    op_state op = {.forward = forward, .inputs = inputs, .axis = (int)arguments[1], .p = arguments[2]};
    for (int i = 0; i < inputs; i++)
        op.x[i] = tpn_add_scalar(draw(b, TPN_SHAPE(b->side, b->side)), centre);
    if (arguments[0] == 0) return measure(b, forward_step, &op, 1);

    op.seed = draw(b, tpn_shape_of(forward(&op)));
    for (int i = 0; i < inputs; i++)
        op.x[i] = tpn_variable(op.x[i]);
    if (way != COMPILED) return measure(b, backward_step, &op, 1);
    op.plan = tpn_compile(b->ctx, op_to_compile, &op, 1 + inputs, op.outputs);
    if (b->prints_plans) tpn_print_plan(op.plan, stderr);
    return measure(b, replayed_op, &op, 1);
}

static tpn_axes axes_of(const op_state *op) { return op->axis < 0 ? TPN_ALL : TPN_AXES(op->axis); }
static tpn_tensor norm_op(const op_state *op) { return tpn_norm(op->x[0], op->p, axes_of(op)); }
static tpn_tensor max_op(const op_state *op) { return tpn_max(op->x[0], axes_of(op)); }
static tpn_tensor indexed_op(const op_state *op) { return tpn_max_indexed(op->x[0], op->axis).values; }
static tpn_tensor renorm_op(const op_state *op) { return tpn_renorm(op->x[0], op->p, op->axis, 0.5); }
static tpn_tensor lerp_op(const op_state *op) { return tpn_lerp_scalar(op->x[0], op->x[1], 0.3); }
static tpn_tensor sqrt_op(const op_state *op) { return tpn_sqrt(op->x[0]); }

static measurement norm(bench *b, const double *arguments) {
    return measure_op(b, arguments, norm_op, 1, 0, EAGER);
}
static measurement max(bench *b, const double *arguments) {
    return measure_op(b, arguments, max_op, 1, 0, EAGER);
}
static measurement max_indexed(bench *b, const double *arguments) {
    return measure_op(b, arguments, indexed_op, 1, 0, EAGER);
}
static measurement renorm(bench *b, const double *arguments) {
    return measure_op(b, arguments, renorm_op, 1, 0, arguments[3]);
}
static measurement lerp(bench *b, const double *arguments) {
    return measure_op(b, arguments, lerp_op, 2, 0, arguments[1]);
}
static measurement root(bench *b, const double *arguments) {
    return measure_op(b, arguments, sqrt_op, 1, 2, EAGER);
}

workload *find_workload(const char *name) {
    static const struct {
        const char *name;
        workload *run;
    } table[] = {
        {"tiny", tiny_mlp},
        {"odd_mlp", odd_mlp},
        {"cnn", mnist_cnn},
        {"odd_cnn", odd_cnn},
        {"gpt", small_gpt},
        {"wide", wide_cnn},
        {"nano", nano_gpt},
        {"mlp", mnist_mlp},
        {"chain", chain},
        {"norm", norm},
        {"max", max},
        {"renorm", renorm},
        {"lerp", lerp},
        {"sqrt", root},
        {"radius", radius_search},
        {"fma", fma_floor},
        {"read", read_floor},
        {"max_indexed", max_indexed},
        {"attention", attention},
        {"convolution", convolution},
        {"cdist", distances},
        {"embedding", new_embedding},
        {"embedding_gradient", embedding_gradient},
        {"parameters", new_parameters},
        {"sample", sampling},
        {"linear", large_linear},
        {"arm", arm_jacobian},
        {"jacobian", calibration_jacobian},
        {"solve", solves},
    };
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (strcmp(name, table[i].name) == 0) return table[i].run;
    return NULL;
}
