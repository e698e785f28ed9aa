/* Jobs whose time and memory must grow no faster than they do. costs.py has their twins. */
#include "bench/bench.h"

#include "examples/support/fail.h"

/* ---- An op's result, or the gradients of all its inputs ---- */

typedef struct op_call op_call;
struct op_call {
    tpn_tensor (*op)(const op_call *call);
    int inputs;
    tpn_tensor x[MAX_RESULTS], seed;
};

static void result_step(void *state, tpn_tensor *results) {
    const op_call *call = state;
    results[0] = call->op(call);
}

static void gradients_step(void *state, tpn_tensor *results) {
    const op_call *call = state;
    tpn_vjp(call->op(call), call->seed, call->inputs, call->x, results);
}

static measurement measure_gradients(bench *b, op_call *call, tpn_shape result) {
    call->seed = draw(b, result);
    for (int i = 0; i < call->inputs; i++)
        call->x[i] = tpn_variable(call->x[i]);
    return measure(b, gradients_step, call, 1);
}

static tpn_tensor attend(const op_call *call) {
    return tpn_attention(call->x[0], call->x[1], call->x[2], &(tpn_attention_options){.causal = true});
}

/* Causal, with 4 heads of width 64. Arguments: the length, and whether to go backward. */
measurement attention(bench *b, const double *arguments) {
    tpn_shape shape = TPN_SHAPE(1, 4, (int64_t)arguments[0], 64);
    op_call call = {.op = attend, .inputs = 3};
    for (int i = 0; i < call.inputs; i++)
        call.x[i] = draw(b, shape);
    return arguments[1] == 0 ? measure(b, result_step, &call, 1) : measure_gradients(b, &call, shape);
}

static tpn_tensor convolve(const op_call *call) {
    tpn_window_options options = {.padding = 1, .groups = tpn_dim(call->x[0], 1) / tpn_dim(call->x[1], 1)};
    return tpn_conv2d(call->x[0], call->x[1], TPN_NONE, &options);
}

/* 3x3, both ways, to images of the same shape. Arguments: their number, channels and side, and the groups. */
measurement convolution(bench *b, const double *arguments) {
    int64_t channels = (int64_t)arguments[1];
    int64_t side = (int64_t)arguments[2];
    int64_t groups = (int64_t)arguments[3];
    if (groups < 1 || groups > channels) fail("a convolution has from 1 group to one for each channel");
    tpn_shape images = TPN_SHAPE((int64_t)arguments[0], channels, side, side);
    op_call call = {.op = convolve, .inputs = 2};
    call.x[0] = draw(b, images);
    call.x[1] = draw(b, TPN_SHAPE(channels, channels / groups, 3, 3));
    return measure_gradients(b, &call, images);
}

static tpn_tensor euclidean(const op_call *call) { return tpn_cdist(call->x[0], call->x[1], 2); }

/* Between two clouds, both ways. Arguments: the points in each, and their dimensions. */
measurement distances(bench *b, const double *arguments) {
    int64_t points = (int64_t)arguments[0];
    op_call call = {.op = euclidean, .inputs = 2};
    for (int i = 0; i < call.inputs; i++)
        call.x[i] = draw(b, TPN_SHAPE(points, (int64_t)arguments[1]));
    return measure_gradients(b, &call, TPN_SHAPE(points, points));
}

static tpn_tensor project(const op_call *call) { return tpn_linear(call->x[0], call->x[1], TPN_NONE); }

/* On one row of 4,096 floats. Arguments: the outputs, a multiple of 256, and whether the weight is bfloat16.
 * The weight is larger than the pool, so it is drawn in blocks. */
measurement large_linear(bench *b, const double *arguments) {
    enum { FEATURES = 4096, BLOCK = 256 };
    tpn_dtype dtype = arguments[1] == 0 ? TPN_F32 : TPN_BF16;
    tpn_tensor weight = tpn_zeros(b->ctx, dtype, TPN_SHAPE((int64_t)arguments[0], FEATURES));
    for (int64_t row = 0; row < tpn_dim(weight, 0); row += BLOCK) {
        tpn_scope scope = tpn_begin(b->ctx);
        tpn_copy(tpn_slice(weight, 0, row, row + BLOCK, 1),
                 tpn_cast(draw(b, TPN_SHAPE(BLOCK, FEATURES)), dtype));
        tpn_end(scope);
    }
    op_call call = {.op = project, .x = {draw(b, TPN_SHAPE(1, FEATURES)), weight}};
    return measure(b, result_step, &call, 1);
}

/* ---- Parameters. Argument: the rows of an embedding, or the number of parameters. ---- */

enum { EMBEDDING_WIDTH = 512, ROWS_CHECKED = 1000, ROWS_USED = 32 };

typedef struct {
    tpn_params *params;
    int64_t count;
    tpn_tensor initial;
} making;

static tpn_tensor add_embedding(tpn_params *params, int64_t rows) {
    return tpn_embedding_layer(params, "table", rows, EMBEDDING_WIDTH, NULL).weight;
}

/* Each side draws its own numbers, so the result is their mean square. */
static void embedding_step(void *state, tpn_tensor *results) {
    const making *m = state;
    tpn_tensor table = add_embedding(m->params, m->count);
    tpn_grad(table); /* which has no memory until it is asked for */
    tpn_tensor rows = tpn_slice(tpn_detach(table), 0, 0, ROWS_CHECKED, 1);
    results[0] = tpn_mean(tpn_mul(rows, rows), TPN_ALL);
}

measurement new_embedding(bench *b, const double *arguments) {
    making m = {.params = tpn_params_new(b->ctx), .count = (int64_t)arguments[0]};
    return measure_once(b, embedding_step, &m);
}

static void parameters_step(void *state, tpn_tensor *results) {
    const making *m = state;
    for (int i = 0; i < m->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "weight%d", i);
        results[0] = tpn_param(m->params, name, m->initial);
    }
}

measurement new_parameters(bench *b, const double *arguments) {
    making m = {tpn_params_new(b->ctx), (int64_t)arguments[0], draw(b, TPN_SHAPE(16))};
    return measure_once(b, parameters_step, &m);
}

/* The inputs are the table and the indices. The step adds to the table's gradient, and reads those rows. */
static void lookup_step(void *state, tpn_tensor *results) {
    const op_call *call = state;
    tpn_backward(tpn_sum(tpn_mul(tpn_embedding(call->x[1], call->x[0], NULL), call->seed), TPN_ALL));
    results[0] = tpn_take(tpn_grad(call->x[0]), 0, call->x[1]);
}

measurement embedding_gradient(bench *b, const double *arguments) {
    op_call call = {.x = {add_embedding(tpn_params_new(b->ctx), (int64_t)arguments[0])}};
    call.x[1] = tpn_cast(tpn_mul_scalar(tpn_abs(draw(b, TPN_SHAPE(ROWS_USED))), arguments[0] - 1), TPN_I64);
    call.seed = draw(b, TPN_SHAPE(ROWS_USED, EMBEDDING_WIDTH));
    return measure(b, lookup_step, &call, 1);
}

/* ---- Sampling. Arguments: the number of classes, and how many of the likeliest to draw among. ---- */

typedef struct {
    tpn_tensor logits;
    tpn_sample_options options;
} sampler;

/* Each side draws its own class, so the result is its logit, which is nearly the largest. */
static void sample_step(void *state, tpn_tensor *results) {
    const sampler *s = state;
    results[0] = tpn_take(s->logits, 0, tpn_sample(s->logits, 1, &s->options));
}

measurement sampling(bench *b, const double *arguments) {
    sampler s = {draw(b, TPN_SHAPE((int64_t)arguments[0])), {.top_k = (int64_t)arguments[1]}};
    return measure(b, sample_step, &s, 1);
}
