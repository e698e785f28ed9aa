/* Fine-tunes a pretrained ResNet on pictures of your own, and names the class of new ones. vision/ has the
 * model, and reads the pictures. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <tapeline.h>
#include <unistd.h>

#include "examples/support/array.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "examples/support/resume.h"
#include "examples/vision/album.h"
#include "examples/vision/picture.h"
#include "examples/vision/resnet.h"

#define CHECKPOINT_FILE "checkpoint.safetensors"
#define WEIGHTS_FILE "model.safetensors"
enum { SCORING_BATCH = 4 };

/* The head starts from nothing, so it learns this many times as fast as the rest. */
static const double HEAD_RATE_FACTOR = 100;

typedef struct {
    tpn_config context;
    const char *model, *pictures, *classify, *save, *resume;
    int epochs, batch, size, held_out_percent;
    double rate;
    bool head_only;
} request;

/* ---- Fine-tuning ---- */

enum { BODY_OPTIMIZER, HEAD_OPTIMIZER, OPTIMIZERS };

typedef struct {
    const resnet *net;
    const album *data;
    tpn_optimizer *adamw[OPTIMIZERS];
    tpn_tensor rows; /* what a step reads */
    tpn_tensor loss; /* and what it leaves */
} tuner;

/* Compiled once, and replayed for each batch. */
static void tuning_step(void *user) {
    tuner *t = user;
    tpn_tensor scores = run_resnet(t->net, tpn_take(t->data->pixels, 0, t->rows));
    t->loss = tpn_cross_entropy(scores, tpn_take(t->data->labels, 0, t->rows));
    tpn_zero_grad(t->net->params);
    tpn_backward(t->loss);
    for (int i = 0; i < OPTIMIZERS; i++)
        tpn_step(t->adamw[i]);
}

static void tune_epoch(const request *r, const tuner *t, tpn_plan plan, const tpn_batches *batches,
                       int epoch) {
    int64_t steps = tpn_batches_per_epoch(batches);
    double rate = r->rate / (epoch + 1), total = 0;
    tpn_set_rate(t->adamw[BODY_OPTIMIZER], rate);
    tpn_set_rate(t->adamw[HEAD_OPTIMIZER], rate * HEAD_RATE_FACTOR);
    progress bar = progress_begin("epoch", epoch, r->epochs, steps * batches->batch_size, "pictures");
    for (int64_t step = 0; step < steps; step++) {
        tpn_scope scope = tpn_begin(plan.ctx);
        tpn_copy(t->rows, tpn_take(t->data->train_rows, 0,
                                   tpn_batch_indices(plan.ctx, batches, epoch * steps + step)));
        tpn_replay(plan);
        total += tpn_item(t->loss);
        tpn_end(scope);
        fail_on_error(plan.ctx);
        if (!isfinite(total)) fail("the loss is not finite; try a lower --rate");
        if (progress_advance(&bar, batches->batch_size)) progress_show(&bar, total / (double)(step + 1));
    }
    progress_end(&bar, total / (double)steps);
}

static void prepare_to_save(tpn_context *ctx, const char *folder) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        fail("cannot make the folder %s: %s", folder, strerror(errno));
    if (access(path_in(folder, ".").text, W_OK) != 0) fail("cannot save to %s: %s", folder, strerror(errno));
    check_save_path(ctx, path_in(folder, CHECKPOINT_FILE).text);
    bool has_model = has_file(folder, WEIGHTS_FILE) || has_file(folder, CONFIG_FILE);
    if (has_model && !has_file(folder, CHECKPOINT_FILE))
        fail("%s has a model from another program, so --save will not replace it", folder);
}

/* The folder is then a model for this program and for timm, and has a checkpoint for --resume. */
static void save_model(tpn_context *ctx, const tpn_checkpoint *run, const resnet_config *c,
                       const char *folder) {
    tpn_save_checkpoint(run, path_in(folder, CHECKPOINT_FILE).text);
    tpn_save_params(run->params, path_in(folder, WEIGHTS_FILE).text);
    fail_on_error(ctx);
    write_resnet_config(c, folder);
}

static void fine_tune(const request *r, const resnet *net, const resnet_config *c, const album *data) {
    tpn_context *ctx = data->pixels.ctx;
    tpn_scope scope = tpn_begin(ctx);
    tpn_batches batches = {.rows = tpn_numel(data->train_rows), .drop_last = true};
    batches.batch_size = batches.rows < r->batch ? batches.rows : r->batch;
    tpn_params *body = tpn_params_except(net->params, HEAD);
    tpn_freeze(body, r->head_only);
    tuner t = {net, data, .rows = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(batches.batch_size))};
    t.adamw[BODY_OPTIMIZER] = tpn_adamw(body, r->rate, NULL);
    t.adamw[HEAD_OPTIMIZER] = tpn_adamw(tpn_params_matching(net->params, HEAD), r->rate, NULL);
    tpn_checkpoint run = {.params = net->params, .optimizer_count = OPTIMIZERS, .optimizers = t.adamw};
    batches.seed = start_or_resume(ctx, &run, r->context.seed,
                                   r->resume ? path_in(r->resume, CHECKPOINT_FILE).text : NULL);
    if (run.position >= r->epochs)
        fail("%s has had %lld epochs already; ask for more with --epochs", r->resume,
             (long long)run.position);
    if (r->save) prepare_to_save(ctx, r->save);

    tpn_plan plan = tpn_compile(ctx, tuning_step, &t, 1, &t.loss);
    while (run.position < r->epochs) {
        tune_epoch(r, &t, plan, &batches, (int)run.position++);
        if (r->save) save_model(ctx, &run, c, r->save);
    }
    tpn_end(scope);
}

static void print_score(const resnet *net, const album *data) {
    tpn_context *ctx = data->pixels.ctx;
    int64_t count = tpn_numel(data->test_rows);
    double right = 0;
    for (int64_t first = 0; first < count; first += SCORING_BATCH) {
        tpn_scope scope = tpn_begin_inference(ctx);
        tpn_tensor rows = tpn_slice(data->test_rows, 0, first, first + SCORING_BATCH, 1);
        tpn_tensor guesses = tpn_max_indexed(run_resnet(net, tpn_take(data->pixels, 0, rows)), -1).indices;
        right += tpn_item(tpn_sum(tpn_eq(guesses, tpn_take(data->labels, 0, rows)), TPN_ALL));
        tpn_end(scope);
        fail_on_error(ctx);
    }
    if (count > 0)
        printf("held-out accuracy: %.2f%% (%.0f of %lld)\n", 100 * right / (double)count, right,
               (long long)count);
}

/* Gives the config the classes of the pictures. The model keeps its head only if it has them already. */
static resnet learn_classes(tpn_context *ctx, const request *r, resnet_config *c) {
    album data = read_album(ctx, r->pictures, c->frame, r->held_out_percent);
    printf("%zu classes, with %lld pictures to learn from and %lld held out\n", json_array_size(data.classes),
           (long long)tpn_numel(data.train_rows), (long long)tpn_numel(data.test_rows));
    fflush(stdout);
    bool new_head = !json_equal(class_names(c), data.classes);
    if (new_head && r->resume)
        fail("%s has other classes than %s, so --resume cannot go on", r->pictures, r->resume);
    set_classes(c, data.classes);
    resnet net = open_resnet(ctx, r->resume ? r->resume : r->model, c, new_head);
    fine_tune(r, &net, c, &data);
    print_score(&net, &data);
    json_decref(data.classes);
    return net;
}

/* ---- Naming the class of new pictures ---- */

/* Prints a line for the picture, and returns NULL, or else why the file cannot be used. */
static const char *classify_file(const resnet *net, const resnet_config *c, const char *path) {
    tpn_context *ctx = net->mean.ctx;
    uint8_t *pixels = zeroed_array(frame_bytes(c->frame), 1);
    const char *obstacle = read_picture(path, c->frame, pixels);
    if (!obstacle) {
        tpn_scope scope = tpn_begin_inference(ctx);
        tpn_tensor picture = TPN_FROM(ctx, TPN_SHAPE(1, c->frame.side, c->frame.side, COLOURS), pixels);
        tpn_indexed best = tpn_max_indexed(tpn_softmax(run_resnet(net, picture), -1), -1);
        double percent = 100 * tpn_item(best.values), label = tpn_item(best.indices);
        tpn_end(scope);
        fail_on_error(ctx);
        if (isnan(percent)) fail("the model's scores for %s are not numbers", path);
        const char *name = json_string_value(json_array_get(class_names(c), (size_t)label));
        if (name)
            printf("%s: %s (%.1f%%)\n", path, name, percent);
        else
            printf("%s: class %.0f (%.1f%%)\n", path, label, percent);
    }
    free(pixels);
    return obstacle;
}

static void classify(const resnet *net, const resnet_config *c, const char *path) {
    if (!is_folder(path)) {
        const char *obstacle = classify_file(net, c, path);
        if (obstacle) fail("cannot classify %s: %s", path, obstacle);
        return;
    }
    path_list files = files_under(path);
    size_t named = 0;
    for (size_t i = 0; i < files.count && fflush(stdout) == 0; i++) {
        const char *obstacle = classify_file(net, c, files.paths[i]);
        if (obstacle) note_skipped(files.paths[i], obstacle);
        named += !obstacle;
    }
    if (named == 0) fail("%s has no pictures to classify", path);
    free_paths(files);
}

static request read_flags(int argc, char **argv) {
    request r = {.epochs = 3, .batch = 16, .held_out_percent = 20, .rate = 1e-4};
    const flag flags[] = {
        {"MODEL", "a folder with timm's config.json and model.safetensors", .path = &r.model},
        {"[PICTURES]", "a folder to fine-tune on, with a subfolder for each class", .path = &r.pictures},
        {"--classify", "a picture to name the class of, or a folder of them", .path = &r.classify},
        {"--save", "a folder for the tuned MODEL, written after each epoch", .path = &r.save},
        {"--resume", "such a folder, to go on from", .path = &r.resume},
        {"--epochs", "passes over the pictures, in all", .count = &r.epochs},
        {"--batch", "the pictures in a step", .count = &r.batch},
        {"--rate", "the first epoch's learning rate; the nth has 1/n of it", .number = &r.rate},
        {"--hold-out", "the percentage of each class to score on", .count = &r.held_out_percent,
         .takes_zero = true},
        {"--head-only", "tune only the last layer, which is quicker", .on = &r.head_only},
        {"--size", "scale pictures to this many pixels; the model's if not given", .count = &r.size},
        {"--device", "where to compute", .device = &r.context.device},
        {"--seed", "for the new last layer and the shuffling", .seed = &r.context.seed},
        {"--threads", "on the CPU; every core if not given", .count = &r.context.threads},
        {0},
    };
    parse_flags(argc, argv,
                "Fine-tunes a pretrained ResNet on your pictures, and names the class of new ones.", flags);
    if (!r.pictures && !r.classify) fail("give PICTURES to fine-tune on, or --classify; try --help");
    if (!r.pictures && (r.save || r.resume || r.head_only))
        fail("--save, --resume and --head-only are for fine-tuning, which needs PICTURES; to classify with a "
             "saved folder, give it as MODEL");
    if (r.held_out_percent > 99) fail("--hold-out takes a percentage under 100, not %d", r.held_out_percent);
    if (r.size > LARGEST_SIDE) fail("--size takes at most %d, not %d", LARGEST_SIDE, r.size);
    if (r.classify && access(r.classify, R_OK) != 0)
        fail("cannot classify %s: %s", r.classify, strerror(errno));
    return r;
}

int main(int argc, char **argv) {
    request r = read_flags(argc, argv);
    tpn_context *ctx = tpn_open(&r.context);
    fail_on_error(ctx);
    resnet_config config = read_resnet_config(r.resume ? r.resume : r.model);
    if (r.size) set_side(&config, r.size);
    resnet net = r.pictures ? learn_classes(ctx, &r, &config) : open_resnet(ctx, r.model, &config, false);
    if (r.save) printf("saved the model in %s\n", r.save);
    if (r.classify) classify(&net, &config, r.classify);
    free(net.blocks);
    json_decref(config.file.json);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
