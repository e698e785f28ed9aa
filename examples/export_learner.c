/* Compiles the training step of a tiny network, and exports it as plain C: learner.h and learner.c. Then it
 * trains here, and prints the line that learner/firmware.c will print on any machine. */
#include <errno.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/learner/task.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"

enum { HIDDEN = 64, LAYERS = 3 };

typedef struct {
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_layer layers[LAYERS];
    tpn_tensor inputs[2];  /* the readings and the targets */
    tpn_tensor outputs[2]; /* the prediction and the loss */
} learner;

static learner make_learner(tpn_context *ctx) {
    learner net = {.params = tpn_params_new(ctx)};
    net.layers[0] = tpn_linear_layer(net.params, "first", READINGS, HIDDEN, NULL);
    net.layers[1] = tpn_linear_layer(net.params, "second", HIDDEN, HIDDEN, NULL);
    net.layers[2] = tpn_linear_layer(net.params, "last", HIDDEN, TARGETS, NULL);
    net.adam = tpn_adam(net.params, 1e-3, NULL);
    net.inputs[0] = tpn_name(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1, READINGS)), "readings");
    net.inputs[1] = tpn_name(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1, TARGETS)), "targets");
    return net;
}

static void train_step(void *user) {
    learner *net = user;
    tpn_tensor x = net->inputs[0];
    for (int i = 0; i < LAYERS; i++)
        x = tpn_linear(i > 0 ? tpn_tanh(x) : x, net->layers[i].weight, net->layers[i].bias);
    net->outputs[0] = tpn_name(x, "prediction");
    net->outputs[1] = tpn_name(tpn_mse(x, net->inputs[1]), "loss");
    tpn_zero_grad(net->params);
    tpn_backward(net->outputs[1]);
    tpn_step(net->adam);
}

static FILE *create_file(const char *folder, const char *name) {
    char path[4096];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        fail("the folder's name is too long");
    FILE *file = fopen(path, "w");
    if (!file) fail("cannot write %s: %s", path, strerror(errno));
    return file;
}

static void export_to(const char *folder, tpn_plan plan, const learner *net) {
    FILE *header = create_file(folder, "learner.h"), *source = create_file(folder, "learner.c");
    tpn_export_c(plan, &(tpn_export_options){"learner", 2, net->inputs}, header, source);
    fail_on_error(plan.ctx);
    if (fclose(header) != 0 || fclose(source) != 0) fail("cannot write to %s: %s", folder, strerror(errno));
    printf("wrote learner.h and learner.c in %s\n", folder);
}

int main(int argc, char **argv) {
    tpn_config config = {.reproducible = true};
    const char *folder = ".";
    bool prints_plan = false;
    const flag flags[] = {
        {"--folder", "where to write learner.h and learner.c", .path = &folder},
        {"--print-plan", "show the step's kernels and memory", .on = &prints_plan},
        {"--seed", "for the first weights", .seed = &config.seed},
        {0},
    };
    parse_flags(argc, argv, "Exports a tiny network's training step as plain C.", flags);

    tpn_context *ctx = tpn_open(&config);
    learner net = make_learner(ctx);
    tpn_plan plan = tpn_compile(ctx, train_step, &net, 2, net.outputs);
    if (prints_plan) tpn_print_plan(plan, stdout);
    fail_on_error(ctx);
    export_to(folder, plan, &net);

    task t = NEW_TASK;
    for (int step = 0; step < STEPS; step++) {
        draw_readings(&t);
        tpn_write(net.inputs[0], t.readings, sizeof t.readings);
        tpn_write(net.inputs[1], t.readings, TARGETS * sizeof(float));
        tpn_replay(plan);
        tpn_read(net.outputs[0], t.prediction, sizeof t.prediction);
        tpn_read(net.outputs[1], &t.loss, sizeof t.loss);
        note_step(&t, step);
    }
    fail_on_error(ctx);
    print_outcome(&t);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
