/* What `reproducible` costs a training step of the 784-256-10 network at batch 128. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/clock.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"

enum { BATCH = 128, ROUNDS = 30, STEPS = 10 };

typedef struct {
    tpn_params *params;
    tpn_layer hidden, output;
    tpn_optimizer *adam;
    tpn_tensor images, labels;
} model;

static model make_model(tpn_config config, bool reproducible) {
    config.reproducible = reproducible;
    tpn_context *ctx = tpn_open(&config);
    model m = {.params = tpn_params_new(ctx)};
    m.hidden = tpn_linear_layer(m.params, "hidden", 784, 256, NULL);
    m.output = tpn_linear_layer(m.params, "output", 256, 10, NULL);
    m.adam = tpn_adam(m.params, 1e-5, NULL);
    m.images = tpn_rand(ctx, TPN_F32, TPN_SHAPE(BATCH, 784));
    m.labels = tpn_randint(ctx, TPN_SHAPE(BATCH), 0, 10);
    return m;
}

static double seconds_a_step(const model *m) {
    tpn_context *ctx = m->images.ctx;
    double start = seconds_now();
    for (int step = 0; step < STEPS; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor h = tpn_relu(tpn_linear(m->images, m->hidden.weight, m->hidden.bias));
        tpn_zero_grad(m->params);
        tpn_backward(tpn_cross_entropy(tpn_linear(h, m->output.weight, m->output.bias), m->labels));
        tpn_step(m->adam);
        tpn_end(scope);
    }
    tpn_sync(ctx);
    fail_on_error(ctx);
    return (seconds_now() - start) / STEPS;
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    const flag flags[] = {
        {"--device", "where to run", .device = &config.device},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {0},
    };
    parse_flags(argc, argv, "Times a training step with and without reproducible, in turns.", flags);

    model plain = make_model(config, false), reproducible = make_model(config, true);
    double without = INFINITY, with = INFINITY;
    for (int turn = 0; turn < ROUNDS; turn++) {
        without = fmin(without, seconds_a_step(&plain));
        with = fmin(with, seconds_a_step(&reproducible));
    }
    printf("best of %d rounds: %.1f us a step, %.1f us if reproducible, %.2fx\n", ROUNDS, 1e6 * without,
           1e6 * with, with / without);
    tpn_close(plain.images.ctx);
    tpn_close(reproducible.images.ctx);
    return EXIT_SUCCESS;
}
