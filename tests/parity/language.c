/* Shows test_language.py what the parts of examples/language_model compute. It is run as one of
 *
 *     parity_language DEVICE MODEL tokens DATA                   for the TPN_U8 texts in DATA, their ids
 *     parity_language DEVICE MODEL logits DATA [ADAPTER]         for "ids", the logits without and with the
 * cache parity_language DEVICE MODEL tune DATA ADAPTER TARGETS     saves a new adapter, and gives its losses
 * on "batches"
 *
 * and writes its results over DATA. */
#include <string.h>

#include "examples/language/adapter.h"
#include "examples/language/tokenizer.h"
#include "examples/language/tuning.h"
#include "examples/support/array.h"

enum { SINGLE_TOKENS = 3 };

static void find_tokens(tpn_context *ctx, tpn_params *results, tokenizer *words, tpn_archive texts) {
    for (const tpn_named_tensor *t = texts.tensors; t < texts.tensors + texts.tensor_count; t++) {
        char *text = zeroed_array((size_t)tpn_numel(t->tensor), 1);
        tpn_read(t->tensor, text, (size_t)tpn_numel(t->tensor));
        tpn_buffer(results, t->name, tokenize(ctx, words, text, t->name));
        free(text);
    }
    close_tokenizer(words);
}

static void find_logits(tpn_params *results, transformer *net, tpn_tensor ids) {
    tpn_buffer(results, "all", tpn_select(all_logits(net, tpn_unsqueeze(ids, 0)), 0, 0));
    int64_t prompt = tpn_numel(ids) - SINGLE_TOKENS;
    start_cache(net, tpn_numel(ids));
    tpn_tensor rows[1 + SINGLE_TOKENS];
    for (int i = 0; i <= SINGLE_TOKENS; i++)
        rows[i] = next_logits(net, tpn_slice(ids, 0, net->cached, prompt + i, 1));
    tpn_buffer(results, "cached", tpn_stack(1 + SINGLE_TOKENS, rows, 0));
}

static void find_losses(tpn_params *results, const transformer *net, const adapter *lora,
                        tpn_tensor batches) {
    tpn_context *ctx = batches.ctx;
    tuner t = {net, lora->params, tpn_adamw(lora->params, 1e-3, NULL),
               .sequences = tpn_clone(tpn_select(batches, 0, 0))};
    tpn_tensor losses =
        tpn_buffer(results, "losses", tpn_zeros(ctx, TPN_F32, TPN_SHAPE(tpn_dim(batches, 0))));
    tpn_plan plan = tpn_compile(ctx, tuning_step, &t, 1, &t.loss);
    for (int64_t step = 0; step < tpn_dim(batches, 0); step++) {
        tpn_copy(t.sequences, tpn_select(batches, 0, step));
        tpn_replay(plan);
        tpn_copy(tpn_select(losses, 0, step), t.loss);
    }
}

int main(int argc, char **argv) {
    if (argc < 5) fail("see the comment in tests/parity/language.c");
    const char *folder = argv[2], *job = argv[3], *data = argv[4];
    tpn_context *ctx = tpn_open(&(tpn_config){.device = strcmp(argv[1], "cuda") == 0 ? TPN_CUDA : TPN_CPU});
    tpn_params *results = tpn_params_new(ctx);
    model_config config = read_model_config(folder);
    if (strcmp(job, "tokens") == 0) {
        find_tokens(ctx, results, open_tokenizer(folder, config.vocabulary), tpn_load_safetensors(ctx, data));
    } else {
        transformer net = open_transformer(ctx, folder, config, NULL);
        if (argc == 7) {
            adapter lora = new_adapter(&net, 8, 16, argv[6]);
            json_t *described = adapter_config(&lora, &net, folder);
            save_model(ctx, &adapter_layout, argv[5], lora.params, described);
            json_decref(described);
            find_losses(results, &net, &lora, tpn_load_tensor(ctx, data, "batches"));
        } else {
            if (argc == 6) open_adapter(&net, argv[5]);
            find_logits(results, &net, tpn_load_tensor(ctx, data, "ids"));
        }
        free(net.blocks);
    }
    tpn_save_params(results, data);
    fail_on_error(ctx);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
