/* Writes text with a pretrained GPT-2 or Llama, and fine-tunes it on a text of your own with LoRA. language/
 * has the tokenizer, the model and the adapter. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/language/adapter.h"
#include "examples/language/tokenizer.h"
#include "examples/language/tuning.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "examples/support/text.h"

enum { STEPS = 100, ROUND_STEPS = 25, RANK = 8 };

typedef struct {
    tpn_config context;
    const char *model, *text, *dtype, *prompt, *prompt_file, *targets, *save, *resume;
    int length, top_k, steps, batch, sequence_length, rank;
    double temperature, top_p, rate;
} request;

/* ---- Writing ---- */

static tpn_tensor prompt_ids(tpn_context *ctx, const request *r, const model_config *c,
                             const tokenizer *words, const char *prompt) {
    tpn_tensor ids = tokenize(ctx, words, prompt, r->prompt_file ? r->prompt_file : "the prompt");
    if (tpn_numel(ids) > c->context)
        fail("the prompt has %lld tokens, which is past the model's context of %d", (long long)tpn_numel(ids),
             c->context);
    if (tpn_numel(ids) == 0 && c->begin_id < 0)
        fail("config.json has no bos_token_id, so this model needs a --prompt");
    return tpn_numel(ids) ? ids : tpn_full(ctx, TPN_I32, TPN_SHAPE(1), c->begin_id);
}

static bool ends_text(const model_config *c, int id) {
    for (int i = 0; i < c->end_count; i++)
        if (c->end_ids[i] == id) return true;
    return false;
}

/* Prints each token as soon as it is drawn. Only the first pass sees the prompt; the cache keeps what it
 * found. */
static void write_text(const request *r, transformer *net, const tokenizer *words, tpn_tensor ids) {
    tpn_context *ctx = ids.ctx;
    int64_t wanted = tpn_numel(ids) + r->length - 1,
            capacity = wanted < net->config.context ? wanted : net->config.context;
    tpn_scope whole = tpn_begin_inference(ctx);
    start_cache(net, capacity);
    tpn_scope one_token = tpn_begin(ctx);
    bool ended = false;
    while (!ended && net->cached < capacity && fflush(stdout) == 0) {
        ids = tpn_sample(next_logits(net, ids), r->temperature,
                         &(tpn_sample_options){.top_k = r->top_k, .top_p = r->top_p});
        double id = tpn_item(ids);
        fail_on_error(ctx);
        if (id < 0) fail("the model's scores are not numbers");
        ended = ends_text(&net->config, (int)id);
        if (!ended) print_token(words, (int)id, stdout);
        ids = tpn_unsqueeze(ids, 0);
        tpn_restart(one_token, 1, &ids);
    }
    putchar('\n');
    if (!ended && capacity < wanted && fflush(stdout) == 0)
        fprintf(stderr, "note: the text has filled the model's context of %d tokens\n", net->config.context);
    tpn_end(whole);
}

/* ---- Fine-tuning ---- */

/* The text, cut into [sequences, length + 1]. A text that is shorter than --sequence-length is one sequence.
 */
static tpn_tensor read_sequences(tpn_context *ctx, const request *r, const model_config *c,
                                 const tokenizer *words) {
    if (r->sequence_length > c->context)
        fail("--sequence-length %d is past the model's context of %d", r->sequence_length, c->context);
    char *text = read_text(r->text);
    tpn_tensor ids = tokenize(ctx, words, text, r->text);
    free(text);
    int64_t labels = tpn_numel(ids) - 1, length = labels < r->sequence_length ? labels : r->sequence_length;
    if (labels < 1) fail("%s is too short to learn from: that takes two tokens", r->text);
    int64_t count = (labels + length - 1) / length;
    printf("%s has %lld tokens, in %lld sequences\n", r->text, (long long)labels + 1, (long long)count);
    /* The last sequence overlaps the one before it, so that none is short. */
    tpn_tensor starts = tpn_clamp(tpn_mul_scalar(tpn_arange(ctx, TPN_I64, count), (double)length), 0,
                                  (double)(labels - length));
    return tpn_take(ids, 0, tpn_add(tpn_unsqueeze(starts, 1), tpn_arange(ctx, TPN_I64, length + 1)));
}

/* Takes the steps from *step up to the end of its round, or to `last`. */
static void tune_round(const tuner *t, tpn_plan plan, tpn_tensor sequences, const tpn_batches *batches,
                       int64_t *step, int last) {
    int round = (int)(*step / ROUND_STEPS), rounds = (last - 1) / ROUND_STEPS + 1;
    int64_t first = *step, end = round + 1 < rounds ? (round + INT64_C(1)) * ROUND_STEPS : last;
    int64_t tokens = batches->batch_size * (tpn_dim(sequences, 1) - 1);
    progress bar = progress_begin("round", round, rounds, (end - first) * tokens, "tokens");
    double total = 0;
    while (*step < end) {
        tpn_scope scope = tpn_begin(plan.ctx);
        tpn_copy(t->sequences, tpn_take(sequences, 0, tpn_batch_indices(plan.ctx, batches, (*step)++)));
        tpn_replay(plan);
        total += tpn_item(t->loss);
        tpn_end(scope);
        fail_on_error(plan.ctx);
        if (!isfinite(total))
            fail("the loss of step %lld is not finite; try a lower --rate", (long long)*step);
        if (progress_advance(&bar, tokens)) progress_show(&bar, total / (double)(*step - first));
    }
    progress_end(&bar, total / (double)(end - first));
}

static void fine_tune(const request *r, const transformer *net, const adapter *lora, tpn_tensor sequences) {
    tpn_context *ctx = sequences.ctx;
    tpn_scope scope = tpn_begin(ctx);
    tpn_batches batches = {.rows = tpn_dim(sequences, 0), .drop_last = true};
    batches.batch_size = batches.rows < r->batch ? batches.rows : r->batch;
    tuner t = {net, lora->params, tpn_adamw(lora->params, r->rate, NULL),
               .sequences = tpn_zeros(ctx, TPN_I32, TPN_SHAPE(batches.batch_size, tpn_dim(sequences, 1)))};
    tpn_checkpoint run = {.params = t.params, .optimizer_count = 1, .optimizers = &t.adamw};
    batches.seed = start_or_resume_tuning(ctx, &adapter_layout, &run, r->context.seed, r->resume);
    tpn_set_rate(t.adamw, r->rate);
    int steps = r->steps ? r->steps : STEPS;
    if (run.position >= steps)
        fail("%s has had %lld steps already; ask for more with --steps", r->resume, (long long)run.position);
    if (r->save) prepare_to_save(ctx, &adapter_layout, r->save);
    json_t *config = adapter_config(lora, net, r->model);
    json_t *flags = json_pack("{s:i, s:i, s:f}", "batch", r->batch, "sequence_length", r->sequence_length,
                              "rate", r->rate);

    tpn_plan plan = tpn_compile(ctx, tuning_step, &t, 1, &t.loss);
    while (run.position < steps) {
        tune_round(&t, plan, sequences, &batches, &run.position, steps);
        if (r->save) save_run(ctx, &adapter_layout, r->save, run, config, flags);
    }
    json_decref(flags);
    json_decref(config);
    tpn_end(scope);
}

/* A run that goes on has its saved flags for defaults. */
static request read_flags(int argc, char **argv, settings saved) {
    request r = {.length = 100,
                 .top_k = 50,
                 .batch = size_setting(saved, "batch", 4),
                 .sequence_length = size_setting(saved, "sequence_length", 128),
                 .temperature = 0.8,
                 .top_p = 0.95,
                 .rate = number_setting(saved, "rate", 5e-4)};
    const flag flags[] = {
        {"MODEL", "a folder with config.json, tokenizer.json and safetensors", .path = &r.model},
        {"[TEXT]", "a file to fine-tune on first", .path = &r.text},
        {"--prompt", "how the text begins", .text = &r.prompt},
        {"--prompt-file", "the same, from a file", .path = &r.prompt_file},
        {"--length", "the most tokens to write, or 0", .count = &r.length, .takes_zero = true},
        {"--temperature", "0 always takes the likeliest token", .number = &r.temperature},
        {"--top-k", "draw among so many of the likeliest; 0 for all", .count = &r.top_k, .takes_zero = true},
        {"--top-p", "and among the fewest whose chances add up to this", .number = &r.top_p},
        {"--steps", "of fine-tuning in all; 100 if not given", .count = &r.steps, .for_training = true},
        {"--batch", "the sequences in a step", .count = &r.batch, .for_training = true},
        {"--sequence-length", "the tokens in a sequence", .count = &r.sequence_length, .for_training = true},
        {"--rate", "the learning rate", .number = &r.rate, .for_training = true},
        {"--rank", "of a new adapter; 8 if not given", .count = &r.rank, .for_training = true},
        {"--targets", "its modules; c_attn or q_proj,v_proj if not given", .text = &r.targets,
         .for_training = true},
        {"--save", "a folder for the adapter, written every 25 steps", .path = &r.save, .for_training = true},
        {"--resume", "an adapter's folder, to write with or to tune further", .path = &r.resume},
        {"--dtype", "for the weights; the file's if not given", .text = &r.dtype,
         .choices = "float32|bfloat16|float16"},
        {"--device", "where to compute", .device = &r.context.device},
        {"--seed", "for the adapter, the shuffling and the text", .seed = &r.context.seed},
        {"--threads", "on the CPU; every core if not given", .count = &r.context.threads},
        {0},
    };
    parse_flags(argc, argv, "Writes text with a pretrained GPT-2 or Llama, and fine-tunes it with LoRA.",
                flags);
    if (r.resume && (r.rank || r.targets))
        fail("--rank and --targets are for a new adapter, and --resume has one");
    if (r.prompt && r.prompt_file) fail("give --prompt or --prompt-file, not both");
    if (r.top_p == 0 || r.top_p > 1) fail("--top-p takes a number above 0 and up to 1, not %g", r.top_p);
    return r;
}

int main(int argc, char **argv) {
    settings saved = read_saved_flags(&adapter_layout, read_flags(argc, argv, (settings){0}).resume);
    request r = read_flags(argc, argv, saved);
    json_decref(saved.json);
    tpn_context *ctx = tpn_open(&r.context);
    fail_on_error(ctx);
    model_config config = read_model_config(r.model);
    tokenizer *words = open_tokenizer(r.model, config.vocabulary);
    char *from_file = r.prompt_file ? read_text(r.prompt_file) : NULL;
    const char *prompt = from_file ? from_file : r.prompt ? r.prompt : "";
    tpn_tensor ids = r.length ? prompt_ids(ctx, &r, &config, words, prompt) : TPN_NONE;
    tpn_tensor sequences = r.text ? read_sequences(ctx, &r, &config, words) : TPN_NONE;

    transformer net = open_transformer(ctx, r.model, config, r.dtype);
    adapter lora = {.rank = r.rank ? r.rank : RANK};
    if (r.resume)
        lora = open_adapter(&net, r.resume);
    else if (r.text)
        lora = new_adapter(&net, lora.rank, 2.0 * lora.rank,
                           r.targets ? r.targets : config.names->usual_targets);
    if (r.text) fine_tune(&r, &net, &lora, sequences);

    if (r.length) {
        tpn_seed(ctx,
                 r.context.seed); /* so that the same adapter writes the same text, whenever it was tuned */
        fputs(prompt, stdout);
        write_text(&r, &net, words, ids);
    }
    free(from_file);
    free(net.blocks);
    close_tokenizer(words);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
