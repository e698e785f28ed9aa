/* Trains the GPT of models/gpt.c to go on with any text, byte by byte, and prints what it writes. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

#include "examples/models/gpt.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "examples/support/resume.h"
#include "examples/support/text.h"

enum { BYTES = 256, BATCH = 16, STEPS = 2000, WARM_UP_STEPS = 50, ROUND_STEPS = 250 };
static const double RATE = 2e-3;

typedef struct {
    gpt net;
    tpn_params *params;
    tpn_optimizer *adamw;
    tpn_tensor text;   /* TPN_U8 */
    tpn_tensor starts; /* what a step reads: where in the text each of its passages begins */
    tpn_tensor loss;   /* and what it leaves */
} trainer;

/* Compiled once, and replayed for each batch. Each byte of a passage is the label for those before it. */
static void train_step(void *user) {
    trainer *t = user;
    tpn_tensor offsets = tpn_arange(t->text.ctx, TPN_I64, GPT_CONTEXT + 1);
    tpn_tensor passages = tpn_take(t->text, 0, tpn_add(tpn_unsqueeze(t->starts, 1), offsets));
    tpn_tensor scores = run_gpt(&t->net, tpn_slice(passages, 1, 0, -1, 1));
    t->loss = tpn_cross_entropy(scores, tpn_slice(passages, 1, 1, TPN_END, 1));
    tpn_zero_grad(t->params);
    tpn_backward(t->loss);
    tpn_clip_grad_norm(t->params, 1, 2);
    tpn_step(t->adamw);
}

/* Takes the steps from *step up to the end of its round, or to `last`. */
static void train_round(const trainer *t, tpn_plan plan, const tpn_batches *batches, int64_t *step,
                        int last) {
    int round = (int)(*step / ROUND_STEPS), rounds = (last - 1) / ROUND_STEPS + 1;
    int64_t end = round + 1 < rounds ? (round + INT64_C(1)) * ROUND_STEPS : last;
    progress bar = progress_begin("round", round, rounds, end - *step, "steps");
    for (; *step < end; ++*step) {
        tpn_scope scope = tpn_begin(plan.ctx);
        tpn_copy(t->starts, tpn_batch_indices(plan.ctx, batches, *step));
        tpn_set_rate(t->adamw, RATE * fmin(1, (double)(*step + 1) / WARM_UP_STEPS));
        tpn_replay(plan);
        if (progress_advance(&bar, 1)) progress_show(&bar, tpn_item(t->loss));
        tpn_end(scope);
        fail_on_error(plan.ctx);
    }
    progress_end(&bar, tpn_item(t->loss));
}

/* Prints the prompt and so many bytes more, each drawn from the scores for the latest context. */
static void write_sample(tpn_context *ctx, const gpt *net, const char *prompt, int length,
                         double temperature) {
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor seen = tpn_from(ctx, TPN_U8, TPN_SHAPE(1, (int64_t)strlen(prompt)), prompt);
    fputs(prompt, stdout);
    for (int i = 0; i < length; i++) {
        seen = tpn_slice(seen, 1, -GPT_CONTEXT, TPN_END, 1);
        tpn_tensor scores = tpn_slice(run_gpt(net, seen), 1, -1, TPN_END, 1);
        tpn_tensor next = tpn_sample(scores, temperature, &(tpn_sample_options){.top_k = 20});
        double byte = tpn_item(next);
        fail_on_error(ctx);
        if (byte < 0) fail("the model's scores are not numbers");
        putchar(iscntrl((int)byte) && byte != '\n' && byte != '\t' ? '?' : (int)byte);
        seen = tpn_concat(2, (tpn_tensor[]){seen, tpn_cast(next, TPN_U8)}, 1);
        tpn_restart(scope, 1, &seen);
    }
    tpn_end(scope);
    puts("\n");
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int steps = 0, length = 200;
    double temperature = 0.8;
    const char *path = NULL, *prompt = NULL, *save = NULL, *resume = NULL;
    const flag flags[] = {
        {"[FILE]", "the text to learn from; without it, --resume only samples", .path = &path},
        {"--device", "where to train", .device = &config.device},
        {"--mixed-precision", "multiply in bfloat16, and keep all else in float32",
         .on = &config.mixed_precision},
        {"--steps", "in all, 2000 if not given; a sample follows each round of 250", .count = &steps,
         .for_training = true},
        {"--prompt", "how samples begin; a new line if not given", .text = &prompt},
        {"--length", "of a sample, in bytes", .count = &length},
        {"--temperature", "0 always takes the likeliest byte", .number = &temperature},
        {"--save", "a checkpoint to write after each round", .path = &save, .for_training = true},
        {"--resume", "a checkpoint to go on from; past --steps, only samples", .path = &resume},
        {"--seed", "for the first weights, the shuffling and the samples", .seed = &config.seed},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {0},
    };
    parse_flags(argc, argv, "Trains a small GPT on a text file, and prints samples.", flags);
    if (!path && !resume) fail("FILE is missing, and only --resume needs none; try --help");
    if (path && !steps) steps = STEPS;

    tpn_context *ctx = tpn_open(&config);
    check_save_path(ctx, save);
    trainer t = {.params = tpn_params_new(ctx)};
    tpn_batches batches = {.batch_size = BATCH, .drop_last = true};
    if (path) {
        t.text = load_text(ctx, path);
        batches.rows = tpn_numel(t.text) - GPT_CONTEXT;
        if (batches.rows < BATCH)
            fail("%s is too short: it takes %d bytes to make a batch", path, GPT_CONTEXT + BATCH);
    }
    t.net = make_gpt(t.params, BYTES);
    t.adamw = tpn_adamw(t.params, RATE, NULL);
    t.starts = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(BATCH));
    tpn_checkpoint run = {.params = t.params, .optimizer_count = 1, .optimizers = &t.adamw};
    batches.seed = start_or_resume(ctx, &run, config.seed, resume);
    tpn_plan plan = path ? tpn_compile(ctx, train_step, &t, 1, &t.loss) : (tpn_plan){0};

    do {
        if (run.position < steps) train_round(&t, plan, &batches, &run.position, steps);
        /* A sample depends on the seed and the step alone, whatever was drawn before a run stopped. */
        tpn_seed(ctx, (config.seed ? config.seed : batches.seed) + (uint64_t)run.position);
        if (save) tpn_save_checkpoint(&run, save);
        fail_on_error(ctx);
        write_sample(ctx, &t.net, prompt ? prompt : "\n", length, temperature);
    } while (run.position < steps);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
