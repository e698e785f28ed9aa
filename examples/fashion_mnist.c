/* Trains a 784-256-10 network to tell ten kinds of clothing apart, on the CPU or the GPU. */
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/mnist.h"
#include "examples/support/plot.h"
#include "examples/support/progress.h"

enum { PIXELS = 28 * 28, HIDDEN = 256, CLASSES = 10, BATCH = 128 };

typedef struct {
    tpn_params *params;
    tpn_layer hidden, output;
} network;

static network make_network(tpn_context *ctx) {
    network net = {.params = tpn_params_new(ctx)};
    net.hidden = tpn_linear_layer(net.params, "hidden", PIXELS, HIDDEN, NULL);
    net.output = tpn_linear_layer(net.params, "output", HIDDEN, CLASSES, NULL);
    return net;
}

/* Bytes [n, 28, 28] to a score for each class [n, 10]. */
static tpn_tensor predict(const network *net, tpn_tensor images) {
    tpn_tensor x = tpn_reshape(images, TPN_SHAPE(-1, PIXELS));
    x = tpn_div_scalar(tpn_cast(x, TPN_F32), 255);
    x = tpn_relu(tpn_linear(x, net->hidden.weight, net->hidden.bias));
    return tpn_linear(x, net->output.weight, net->output.bias);
}

/* One pass over the images in a new order. Each step's loss goes into `losses`, which like the data stays on
 * the device: only the progress bar waits for a GPU, a few times a second. */
static void train(const network *net, tpn_optimizer *adam, dataset data, tpn_tensor losses, progress *bar) {
    tpn_context *ctx = losses.ctx;
    tpn_tensor order = tpn_randperm(ctx, data.count);
    for (int64_t step = 0; step < tpn_numel(losses); step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor batch = tpn_slice(order, 0, step * BATCH, (step + 1) * BATCH, 1);
        tpn_tensor scores = predict(net, tpn_take(data.images, 0, batch));
        tpn_tensor loss = tpn_cross_entropy(scores, tpn_take(data.labels, 0, batch));

        tpn_zero_grad(net->params);
        tpn_backward(loss);
        tpn_step(adam);

        tpn_copy(tpn_select(losses, 0, step), loss);
        if (progress_advance(bar, tpn_numel(batch))) progress_show(bar, tpn_item(loss));
        tpn_end(scope);
        fail_on_error(ctx);
    }
}

/* The share of the images whose best score is for the right class. */
static double accuracy(const network *net, dataset data) {
    tpn_scope scope = tpn_begin_inference(data.images.ctx);
    tpn_tensor guesses = tpn_max_indexed(predict(net, data.images), 1).indices;
    double right = tpn_item(tpn_sum(tpn_eq(guesses, data.labels), TPN_ALL));
    tpn_end(scope);
    return right / (double)data.count;
}

/* losses is [epochs, steps]. */
static void draw_losses(tpn_tensor losses, const char *path) {
    tpn_tensor loss = tpn_reshape(losses, TPN_SHAPE(-1));
    tpn_tensor step = tpn_arange(losses.ctx, TPN_F32, tpn_numel(loss));
    tpn_tensor epoch = tpn_div_scalar(step, (double)tpn_dim(losses, 1));
    const series curves[] = {
        {.name = "each batch", .x = epoch, .y = loss, .style = FAINT_LINE},
        {.name = "mean of 51 batches", .x = epoch, .y = loss, .smoothing = 25},
    };
    plot chart = {.title = "Fashion-MNIST: training loss", .x_label = "epoch", .y_label = "cross entropy"};
    save_plot(&chart, 2, curves, path);
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int epochs = 5;
    const char *folder = "/usr/share/datasets/fashion-mnist";
    const char *svg = "loss.svg";
    const flag flags[] = {
        {"--device", "where to train", .device = &config.device},
        {"--epochs", "passes over the training set", .count = &epochs},
        {"--data", "the folder with the four IDX files", .path = &folder},
        {"--plot", "where to save the loss curve, as SVG", .path = &svg},
        {"--seed", "for the first weights and the shuffling", .seed = &config.seed},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {0},
    };
    parse_flags(argc, argv, "Trains a small network on Fashion-MNIST.", flags);

    tpn_context *ctx = tpn_open(&config);
    fail_on_error(ctx);
    dataset training = load_mnist(ctx, folder, "train");
    dataset test = load_mnist(ctx, folder, "t10k");
    network net = make_network(ctx);
    tpn_optimizer *adam = tpn_adam(net.params, 1e-3, NULL);
    tpn_tensor losses = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(epochs, (training.count + BATCH - 1) / BATCH));
    fail_on_error(ctx);

    for (int epoch = 0; epoch < epochs; epoch++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor epoch_losses = tpn_select(losses, 0, epoch);
        progress bar = progress_begin("epoch", epoch, epochs, training.count, "images");
        train(&net, adam, training, epoch_losses, &bar);
        double mean_loss = tpn_item(tpn_mean(epoch_losses, TPN_ALL));
        fail_on_error(ctx);
        progress_end(&bar, mean_loss);
        tpn_end(scope);
    }

    double score = accuracy(&net, test);
    fail_on_error(ctx);
    printf("test accuracy: %.2f%%\n", 100 * score);
    draw_losses(losses, svg);
    printf("loss curve: %s\n", svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
