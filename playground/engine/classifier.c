/* A network of 2, 16, 16 and 1 units that learns to tell two kinds of points apart. */
#include "answer.h"
#include "playground.h"

enum { LAYERS = 3, WIDTH = 16, CELLS = CLASSIFIER_GRID * CLASSIFIER_GRID };

static char memory[2 << 20];
static tpn_context *ctx;
static tpn_params *params;
static tpn_layer layers[LAYERS];
static tpn_optimizer *adam;
static float points[CLASSIFIER_POINTS][3], grid[CELLS][2], probabilities[CELLS];

/* [n, 2] gives logits [n]. Inputs of about unit variance let it learn fine shapes sooner. */
static tpn_tensor predict(tpn_tensor xy) {
    tpn_tensor h = tpn_mul_scalar(xy, 3);
    for (int i = 0; i < LAYERS; i++)
        h = tpn_linear(i > 0 ? tpn_tanh(h) : h, layers[i].weight, layers[i].bias);
    return tpn_squeeze(h, 1);
}

const char *playground_classifier_start(int seed) {
    if (ctx) tpn_close(ctx);
    ctx = tpn_open(&(tpn_config){.seed = (uint64_t)seed, .memory = memory, .memory_size = sizeof memory});
    params = tpn_params_new(ctx);
    layers[0] = tpn_linear_layer(params, "first", 2, WIDTH, NULL);
    layers[1] = tpn_linear_layer(params, "second", WIDTH, WIDTH, NULL);
    layers[2] = tpn_linear_layer(params, "last", WIDTH, 1, NULL);
    tpn_adam_options options = tpn_adam_defaults();
    options.weight_decay = 1e-4; /* it stays unsure enough for a new point to move it */
    adam = tpn_adam(params, 0.015, &options);

    for (int cell = 0; cell < CELLS; cell++) {
        int column = cell % CLASSIFIER_GRID, row = cell / CLASSIFIER_GRID;
        grid[cell][0] = 2.0F * (float)column / (CLASSIFIER_GRID - 1) - 1;
        grid[cell][1] = 2.0F * (float)row / (CLASSIFIER_GRID - 1) - 1;
    }
    json *j = begin_answer();
    json_number(j, "maxPoints", CLASSIFIER_POINTS);
    json_number(j, "grid", CLASSIFIER_GRID);
    return end_answer_of(ctx);
}

float *playground_classifier_points(void) { return &points[0][0]; }

const char *playground_classifier_learn(int count, int steps) {
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor rows =
        tpn_slice(TPN_WRAP(ctx, TPN_SHAPE(CLASSIFIER_POINTS, 3), &points[0][0]), 0, 0, count, 1);
    tpn_tensor xy = tpn_slice(rows, 1, 0, 2, 1), labels = tpn_select(rows, 1, 2);
    for (int step = 0; step < steps && count > 0; step++) {
        tpn_scope step_scope = tpn_begin(ctx);
        tpn_zero_grad(params);
        tpn_backward(tpn_bce_with_logits(predict(xy), labels));
        tpn_step(adam);
        tpn_end(step_scope);
    }
    tpn_tensor logits = predict(xy), right = tpn_eq(tpn_gt_scalar(logits, 0), tpn_gt_scalar(labels, 0));
    json *j = begin_answer();
    json_number(j, "loss", tpn_item(tpn_bce_with_logits(logits, labels)));
    json_number(j, "right", tpn_item(tpn_sum(right, TPN_ALL)));
    tpn_end(scope);
    return end_answer_of(ctx);
}

const float *playground_classifier_map(void) {
    tpn_scope scope = tpn_begin_inference(ctx);
    TPN_READ(tpn_sigmoid(predict(TPN_WRAP(ctx, TPN_SHAPE(CELLS, 2), &grid[0][0]))), probabilities, CELLS);
    tpn_end(scope);
    return probabilities;
}
