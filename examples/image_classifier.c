/* Fine-tunes a pretrained ResNet on pictures of your own, and names the class of new ones. vision/ has the
 * model, and reads the pictures. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <tapeline.h>
#include <unistd.h>

#include "examples/support/array.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "examples/support/tuned.h"
#include "examples/vision/album.h"
#include "examples/vision/picture.h"
#include "examples/vision/resnet.h"

static const tuned_layout model_layout = {"image_classifier", "model.safetensors", CONFIG_FILE};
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

enum { HEAD_OPTIMIZER, BODY_OPTIMIZER, MOST_OPTIMIZERS };

typedef struct {
    const resnet *net;
    const album *data;
    int optimizers; /* the body has none if it is frozen */
    tpn_optimizer *adamw[MOST_OPTIMIZERS];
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
    for (int i = 0; i < t->optimizers; i++)
        tpn_step(t->adamw[i]);
}

static void tune_epoch(const request *r, const tuner *t, tpn_plan plan, const tpn_batches *batches,
                       int epoch) {
    int64_t steps = tpn_batches_per_epoch(batches);
    double rate = r->rate / (epoch + 1), total = 0;
    for (int i = 0; i < t->optimizers; i++)
        tpn_set_rate(t->adamw[i], i == HEAD_OPTIMIZER ? rate * HEAD_RATE_FACTOR : rate);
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

/* An epoch's last step has no loss after it to show that it went too far. */
static void check_last_step(const tuner *t) {
    tpn_scope scope = tpn_begin_inference(t->rows.ctx);
    tpn_tensor scores = run_resnet(t->net, tpn_take(t->data->pixels, 0, tpn_slice(t->rows, 0, 0, 1, 1)));
    double sum = tpn_item(tpn_sum(scores, TPN_ALL));
    tpn_end(scope);
    fail_on_error(t->rows.ctx);
    if (!isfinite(sum)) fail("the scores are not finite; try a lower --rate");
}

static void fine_tune(const request *r, const resnet *net, const resnet_config *c, const album *data) {
    tpn_context *ctx = data->pixels.ctx;
    tpn_scope scope = tpn_begin(ctx);
    tpn_batches batches = {.rows = tpn_numel(data->train_rows), .drop_last = true};
    batches.batch_size = batches.rows < r->batch ? batches.rows : r->batch;
    tpn_params *body = tpn_params_except(net->params, HEAD);
    tpn_freeze(body, r->head_only);
    tuner t = {net, data, r->head_only ? 1 : MOST_OPTIMIZERS,
               .rows = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(batches.batch_size))};
    if (!r->head_only) t.adamw[BODY_OPTIMIZER] = tpn_adamw(body, r->rate, NULL);
    t.adamw[HEAD_OPTIMIZER] = tpn_adamw(tpn_params_matching(net->params, HEAD), r->rate, NULL);
    tpn_checkpoint run = {.params = net->params, .optimizer_count = t.optimizers, .optimizers = t.adamw};
    batches.seed = start_or_resume_tuning(ctx, &model_layout, &run, r->context.seed, r->resume);
    if (run.position >= r->epochs)
        fail("%s has had %lld epochs already; ask for more with --epochs", r->resume,
             (long long)run.position);
    if (r->save) prepare_to_save(ctx, &model_layout, r->save);
    json_t *flags = json_pack("{s:i, s:f, s:i, s:b}", "batch", r->batch, "rate", r->rate, "hold-out",
                              r->held_out_percent, "head-only", r->head_only);

    tpn_plan plan = tpn_compile(ctx, tuning_step, &t, 1, &t.loss);
    while (run.position < r->epochs) {
        tune_epoch(r, &t, plan, &batches, (int)run.position++);
        check_last_step(&t);
        if (r->save) save_run(ctx, &model_layout, r->save, run, c->file.json, flags);
    }
    json_decref(flags);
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

/* A run that goes on has its saved flags for defaults. */
static request read_flags(int argc, char **argv, settings saved) {
    const request usual = {.epochs = 3,
                           .batch = size_setting(saved, "batch", 16),
                           .held_out_percent = (int)fmin(number_setting(saved, "hold-out", 20), 100),
                           .rate = number_setting(saved, "rate", 1e-4),
                           .head_only = switch_setting(saved, "head-only", false)};
    request r = usual;
    const flag flags[] = {
        {"MODEL", "a folder with timm's config.json and model.safetensors", .path = &r.model},
        {"[PICTURES]", "a folder to fine-tune on, with a subfolder for each class", .path = &r.pictures},
        {"--classify", "a picture to name the class of, or a folder of them", .path = &r.classify},
        {"--save", "a folder for the tuned MODEL, written after each epoch", .path = &r.save,
         .for_training = true},
        {"--resume", "such a folder, to go on from in place of MODEL", .path = &r.resume},
        {"--epochs", "passes over the pictures, in all", .count = &r.epochs, .for_training = true},
        {"--batch", "the pictures in a step", .count = &r.batch, .for_training = true},
        {"--rate", "the first epoch's learning rate; the nth has 1/n of it", .number = &r.rate,
         .for_training = true},
        {"--hold-out", "the percentage of each class to score on", .count = &r.held_out_percent,
         .takes_zero = true, .for_training = true},
        {"--head-only", "tune only the last layer, which is quicker", .on = &r.head_only,
         .for_training = true},
        {"--size", "scale pictures to this many pixels; the model's if not given", .count = &r.size},
        {"--device", "where to compute", .device = &r.context.device},
        {"--seed", "for the new last layer and the shuffling", .seed = &r.context.seed, .for_training = true},
        {"--threads", "on the CPU; every core if not given", .count = &r.context.threads},
        {0},
    };
    parse_flags(argc, argv,
                "Fine-tunes a pretrained ResNet on your pictures, and names the class of new ones.", flags);
    if (!r.pictures && !r.classify) fail("give PICTURES to fine-tune on, or --classify; try --help");
    if (!r.pictures && r.resume)
        fail("--resume needs PICTURES; to classify with %s, give it as MODEL", r.resume);
    if (saved.json && (r.held_out_percent != usual.held_out_percent || r.head_only != usual.head_only))
        fail("--hold-out and --head-only stay as they were in %s; for a new run, give that folder as MODEL",
             r.resume);
    if (r.held_out_percent > 99) fail("--hold-out takes a percentage under 100, not %d", r.held_out_percent);
    if (r.size > LARGEST_SIDE) fail("--size takes at most %d, not %d", LARGEST_SIDE, r.size);
    if (r.classify && access(r.classify, R_OK) != 0)
        fail("cannot classify %s: %s", r.classify, strerror(errno));
    return r;
}

int main(int argc, char **argv) {
    settings saved = read_saved_flags(&model_layout, read_flags(argc, argv, (settings){0}).resume);
    request r = read_flags(argc, argv, saved);
    json_decref(saved.json);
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
