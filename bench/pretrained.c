/* One job of examples/language_model on one thread, for pretrained.py, which has the method:
 *
 *     pretrained MODEL DTYPE open|token|prompt|tune
 *
 * Prints the least seconds, the most resident bytes, and a figure by which the result is checked. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/language/adapter.h"
#include "examples/language/tuning.h"
#include "examples/support/clock.h"
#include "examples/support/fail.h"

enum { PROMPT = 1024, CACHED = 128, TOKENS = 32, BATCH = 4, SEQUENCE_LENGTH = 128, REPEATS = 3 };

typedef struct {
    double seconds, check;
} outcome;

static tpn_tensor some_ids(tpn_context *ctx, int64_t count) {
    return tpn_cast(tpn_add_scalar(tpn_mul_scalar(tpn_arange(ctx, TPN_I64, count), 37), 100), TPN_I32);
}

/* Times each call that adds `each` tokens to a cache of `before`. */
static outcome time_reading(transformer *net, int64_t before, int64_t each, int calls) {
    tpn_context *ctx = net->tokens.ctx;
    outcome best = {INFINITY, 0};
    tpn_tensor ids = some_ids(ctx, before + each * calls);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        tpn_scope scope = tpn_begin_inference(ctx);
        double began = seconds_now();
        start_cache(net, tpn_numel(ids));
        if (before) {
            next_logits(net, tpn_slice(ids, 0, 0, before, 1));
            began = seconds_now();
        }
        for (int call = 0; call < calls; call++) {
            tpn_scope one = tpn_begin(ctx);
            best.check = tpn_item(
                tpn_max(next_logits(net, tpn_slice(ids, 0, net->cached, net->cached + each, 1)), TPN_ALL));
            tpn_end(one);
        }
        best.seconds = fmin(best.seconds, (seconds_now() - began) / calls);
        tpn_end(scope);
    }
    return best;
}

static outcome time_tuning(transformer *net) {
    tpn_context *ctx = net->tokens.ctx;
    adapter lora = new_adapter(net, 8, 16, net->config.names->usual_targets);
    tuner t = {net, lora.params, tpn_adamw(lora.params, 1e-4, NULL),
               .sequences =
                   tpn_reshape(some_ids(ctx, (int64_t)BATCH * (SEQUENCE_LENGTH + 1)), TPN_SHAPE(BATCH, -1))};
    tpn_plan plan = tpn_compile(ctx, tuning_step, &t, 1, &t.loss);
    outcome best = {INFINITY, 0};
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double began = seconds_now();
        tpn_replay(plan);
        best.seconds = fmin(best.seconds, seconds_now() - began);
        if (repeat == 0) best.check = tpn_item(t.loss);
    }
    return best;
}

/* getrusage would count what the parent process had. */
static double most_resident_bytes(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) fail("this needs Linux's /proc");
    char line[256] = "";
    while (strncmp(line, "VmHWM:", 6) != 0)
        if (!fgets(line, sizeof line, status)) fail("/proc/self/status has no VmHWM");
    fclose(status);
    return 1024 * strtod(line + 6, NULL);
}

int main(int argc, char **argv) {
    if (argc != 4) fail("usage: pretrained MODEL DTYPE open|token|prompt|tune");
    tpn_context *ctx = tpn_open(&(tpn_config){.threads = 1});
    model_config config = read_model_config(argv[1]);
    double began = seconds_now();
    transformer net = open_transformer(ctx, argv[1], config, argv[2]);
    outcome result = {seconds_now() - began, 0};
    if (strcmp(argv[3], "token") == 0) result = time_reading(&net, CACHED, 1, TOKENS);
    if (strcmp(argv[3], "prompt") == 0) result = time_reading(&net, 0, PROMPT, 1);
    if (strcmp(argv[3], "tune") == 0) result = time_tuning(&net);
    fail_on_error(ctx);

    printf("%g %.0f %g\n", result.seconds, most_resident_bytes(), result.check);
    free(net.blocks);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
