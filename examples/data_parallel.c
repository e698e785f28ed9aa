/* Fashion-MNIST on several processes: mpirun -n 2 data_parallel
 *
 * Every rank holds the whole network, and takes its share of each batch. Summed by MPI, their gradients are
 * the whole batch's, so all take the same step. The library knows nothing of this. */
#include <mpi.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/mnist.h"
#include "examples/support/progress.h"
#include "examples/support/resume.h"

enum { PIXELS = 28 * 28, HIDDEN = 256, CLASSES = 10 };

typedef struct {
    tpn_params *params;
    tpn_layer hidden, output;
    tpn_optimizer *adam;
    int rank, ranks;
    dataset batch;   /* what a step reads: this rank's rows */
    tpn_tensor loss; /* and what it leaves: their mean loss, beside its gradients */
} network;

static tpn_tensor predict(const void *user, tpn_tensor pixels) {
    const network *net = user;
    tpn_tensor x = tpn_reshape(pixels, TPN_SHAPE(-1, PIXELS));
    x = tpn_relu(tpn_linear(x, net->hidden.weight, net->hidden.bias));
    return tpn_linear(x, net->output.weight, net->output.bias);
}

/* Compiled once, and replayed for each batch. The update stays outside, since MPI comes between. */
static void find_gradients(void *user) {
    network *net = user;
    net->loss = tpn_cross_entropy(predict(net, to_pixels(net->batch.images)), net->batch.labels);
    tpn_zero_grad(net->params);
    tpn_backward(net->loss);
}

/* Overwrites t with its mean over the ranks, weighted by their shares of the batch, which differ in a short
 * one. It goes through the host, so that any MPI will do for a GPU. */
static void average_over_ranks(tpn_tensor t, double share) {
    static float values[HIDDEN * PIXELS]; /* the largest */
    int count = (int)tpn_numel(t);
    tpn_read(share > 0 ? tpn_mul_scalar(t, share) : tpn_zeros(t.ctx, TPN_F32, tpn_shape_of(t)), values,
             sizeof values);
    fail_on_error(t.ctx);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    tpn_write(t, values, (size_t)count * sizeof *values);
}

static void train_epoch(const network *net, tpn_plan plan, dataset data, const tpn_batches *batches,
                        progress bar) {
    int64_t steps = tpn_batches_per_epoch(batches);
    double total_loss = 0;
    for (int64_t step = 0; step < steps; step++) {
        tpn_scope scope = tpn_begin(plan.ctx);
        tpn_tensor everyones = tpn_batch_indices(plan.ctx, batches, bar.round * steps + step);
        tpn_tensor mine = tpn_slice(everyones, 0, net->rank, TPN_END, net->ranks);
        fill_batch(net->batch, data, mine);
        tpn_replay(plan);

        double share = (double)tpn_numel(mine) / (double)tpn_numel(everyones);
        for (int i = 0; i < tpn_params_count(net->params); i++)
            average_over_ranks(tpn_grad(tpn_params_at(net->params, i)), share);
        tpn_step(net->adam);

        average_over_ranks(net->loss, share);
        double loss = tpn_item(net->loss);
        total_loss += loss;
        if (progress_advance(&bar, tpn_numel(everyones)) && net->rank == 0) progress_show(&bar, loss);
        tpn_end(scope);
    }
    if (net->rank == 0) progress_end(&bar, total_loss / (double)steps);
}

/* The ranks of each machine take its cards in turn. */
static int card_of_this_rank(tpn_device device) {
    MPI_Comm machine = MPI_COMM_NULL;
    int rank = 0, cards = tpn_device_count(device);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &rank);
    MPI_Comm_free(&machine);
    return cards > 0 ? rank % cards : 0;
}

int main(int argc, char **argv) {
    tpn_config config = {.threads = 1};
    int epochs = 5, batch = 64;
    const char *folder = "/usr/share/datasets/fashion-mnist", *save = NULL, *resume = NULL;
    const flag flags[] = {
        {"--device", "where each rank trains", .device = &config.device},
        {"--epochs", "passes over the training set, in all", .count = &epochs},
        {"--batch", "images in a step, for each rank", .count = &batch},
        {"--data", "the folder with the four IDX files", .path = &folder},
        {"--save", "a checkpoint to write after each epoch", .path = &save},
        {"--resume", "a checkpoint to go on from, which every rank reads", .path = &resume},
        {"--seed", "for the first weights and the shuffling", .seed = &config.seed},
        {"--threads", "on the CPU, for each rank", .count = &config.threads},
        {0},
    };
    parse_flags(argc, argv, "Trains a small network on Fashion-MNIST, on all the ranks of mpirun.", flags);

    int thread_support = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
    config.device_index = card_of_this_rank(config.device);
    tpn_context *ctx = tpn_open(&config); /* one seed gives every rank the same weights */
    fail_on_error(ctx);
    dataset training = load_mnist(ctx, folder, "train");
    dataset test = load_mnist(ctx, folder, "t10k");

    network net = {.params = tpn_params_new(ctx), .batch = make_batch(ctx, batch)};
    MPI_Comm_rank(MPI_COMM_WORLD, &net.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &net.ranks);
    if (net.rank == 0) check_save_path(ctx, save);
    net.hidden = tpn_linear_layer(net.params, "hidden", PIXELS, HIDDEN, NULL);
    net.output = tpn_linear_layer(net.params, "output", HIDDEN, CLASSES, NULL);
    net.adam = tpn_adam(net.params, 1e-3, NULL);
    tpn_checkpoint run = {.params = net.params, .optimizer_count = 1, .optimizers = &net.adam};
    tpn_batches batches = {.rows = training.count, .batch_size = (int64_t)batch * net.ranks};
    batches.seed = start_or_resume(ctx, &run, config.seed, resume);
    tpn_plan plan = tpn_compile(ctx, find_gradients, &net, 1, &net.loss);

    do {
        if (run.position < epochs)
            train_epoch(&net, plan, training, &batches,
                        progress_begin("epoch", (int)run.position++, epochs, training.count, "images"));
        if (save && net.rank == 0) tpn_save_checkpoint(&run, save);
        fail_on_error(ctx);
    } while (run.position < epochs);

    if (net.rank == 0) printf("test accuracy: %.2f%%\n", 100 * accuracy(test, predict, &net));
    tpn_close(ctx);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
