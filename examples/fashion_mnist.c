/* Trains a network to tell ten kinds of clothing apart, on the CPU or the GPU: a 784-256-10 MLP, or the
 * convolutional one of models/cnn.c. */
#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

#include "examples/models/cnn.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/mnist.h"
#include "examples/support/plot.h"
#include "examples/support/progress.h"
#include "examples/support/resume.h"

enum { PIXELS = 28 * 28, HIDDEN = 256, CLASSES = 10, MLP_BATCH = 128, CNN_BATCH = 64 };

typedef struct {
    bool convolutional;
    cnn cnn;
    tpn_layer hidden, output;

    tpn_params *params;
    tpn_optimizer *adam;
    dataset batch;   /* what a step reads */
    tpn_tensor loss; /* and what it leaves */
} network;

static network make_network(tpn_context *ctx, bool convolutional) {
    network net = {.convolutional = convolutional, .params = tpn_params_new(ctx)};
    if (convolutional) {
        net.cnn = make_cnn(net.params, MNIST_CNN);
    } else {
        net.hidden = tpn_linear_layer(net.params, "hidden", PIXELS, HIDDEN, NULL);
        net.output = tpn_linear_layer(net.params, "output", HIDDEN, CLASSES, NULL);
    }
    net.adam = tpn_adam(net.params, 1e-3, NULL);
    net.batch = make_batch(ctx, convolutional ? CNN_BATCH : MLP_BATCH);
    return net;
}

/* Pixels [n, 1, 28, 28] to a score for each class [n, 10]. */
static tpn_tensor predict(const void *user, tpn_tensor pixels) {
    const network *net = user;
    if (net->convolutional) return run_cnn(&net->cnn, pixels);
    tpn_tensor x = tpn_reshape(pixels, TPN_SHAPE(-1, PIXELS));
    x = tpn_relu(tpn_linear(x, net->hidden.weight, net->hidden.bias));
    return tpn_linear(x, net->output.weight, net->output.bias);
}

/* Compiled once, and replayed for each batch. */
static void train_step(void *user) {
    network *net = user;
    net->loss = tpn_cross_entropy(predict(net, to_pixels(net->batch.images)), net->batch.labels);
    tpn_zero_grad(net->params);
    tpn_backward(net->loss);
    tpn_step(net->adam);
}

/* Each step's loss goes into `losses`, which like the data stays on the device: only the progress bar waits
 * for a GPU, a few times a second. */
static void train_epoch(const network *net, tpn_plan plan, dataset data, const tpn_batches *batches,
                        tpn_tensor losses, progress bar) {
    int64_t steps = tpn_numel(losses);
    for (int64_t step = 0; step < steps; step++) {
        tpn_scope scope = tpn_begin(plan.ctx);
        tpn_tensor rows = tpn_batch_indices(plan.ctx, batches, bar.round * steps + step);
        fill_batch(net->batch, data, rows);
        tpn_replay(plan);
        tpn_copy(tpn_select(losses, 0, step), net->loss);
        if (progress_advance(&bar, tpn_numel(rows))) progress_show(&bar, tpn_item(net->loss));
        tpn_end(scope);
        fail_on_error(plan.ctx);
    }
    double mean_loss = tpn_item(tpn_mean(losses, TPN_ALL));
    fail_on_error(plan.ctx);
    progress_end(&bar, mean_loss);
}

/* losses is [epochs, steps], of which this run has filled those from `first` on. */
static void draw_losses(tpn_tensor losses, int64_t first, const char *path) {
    tpn_tensor loss = tpn_reshape(tpn_slice(losses, 0, first, TPN_END, 1), TPN_SHAPE(-1));
    tpn_tensor step = tpn_arange(losses.ctx, TPN_F32, tpn_numel(loss));
    tpn_tensor epoch = tpn_add_scalar(tpn_div_scalar(step, (double)tpn_dim(losses, 1)), (double)first);
    const series curves[] = {
        {.name = "each batch", .x = epoch, .y = loss, .style = FAINT_LINE},
        {.name = "mean of 51 batches", .x = epoch, .y = loss, .smoothing = 25},
    };
    plot chart = {.title = "Fashion-MNIST: training loss", .x_label = "epoch", .y_label = "cross entropy"};
    save_plot(&chart, 2, curves, path);
    printf("loss curve: %s\n", path);
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int epochs = 5;
    const char *model = "mlp", *folder = "/usr/share/datasets/fashion-mnist", *svg = "loss.svg";
    const char *save = NULL, *resume = NULL;
    const flag flags[] = {
        {"--model", "the kind of network", .text = &model, .choices = "mlp|cnn"},
        {"--device", "where to train", .device = &config.device},
        {"--mixed-precision", "multiply in bfloat16, and keep all else in float32",
         .on = &config.mixed_precision},
        {"--epochs", "passes over the training set, in all", .count = &epochs},
        {"--data", "the folder with the four IDX files", .path = &folder},
        {"--plot", "where to save the loss curve, as SVG", .path = &svg},
        {"--save", "a checkpoint to write after each epoch", .path = &save},
        {"--resume", "a checkpoint of the same model to go on from", .path = &resume},
        {"--seed", "for the first weights and the shuffling", .seed = &config.seed},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {0},
    };
    parse_flags(argc, argv, "Trains a small network on Fashion-MNIST.", flags);

    tpn_context *ctx = tpn_open(&config);
    check_save_path(ctx, save);
    dataset training = load_mnist(ctx, folder, "train");
    dataset test = load_mnist(ctx, folder, "t10k");
    network net = make_network(ctx, strcmp(model, "cnn") == 0);
    tpn_checkpoint run = {.params = net.params, .optimizer_count = 1, .optimizers = &net.adam};
    tpn_batches batches = {.rows = training.count, .batch_size = net.batch.count};
    batches.seed = start_or_resume(ctx, &run, config.seed, resume);
    tpn_tensor losses = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(epochs, tpn_batches_per_epoch(&batches)));
    tpn_plan plan = tpn_compile(ctx, train_step, &net, 1, &net.loss);
    fail_on_error(ctx);

    int64_t first = run.position;
    do {
        progress bar = progress_begin("epoch", (int)run.position, epochs, training.count, "images");
        if (run.position < epochs)
            train_epoch(&net, plan, training, &batches, tpn_select(losses, 0, run.position++), bar);
        if (save) tpn_save_checkpoint(&run, save);
        fail_on_error(ctx);
    } while (run.position < epochs);

    printf("test accuracy: %.2f%%\n", 100 * accuracy(test, predict, &net));
    if (first < epochs) draw_losses(losses, first, svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
