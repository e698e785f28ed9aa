/* The small training run whose checkpoints each release leaves in a folder here. It uses only what 0.1.0 has,
 * and must not change. */
#ifndef TAPELINE_TESTS_SAVED_RUN_H
#define TAPELINE_TESTS_SAVED_RUN_H

#include <tapeline.h>

typedef enum { SAVED_SGD, SAVED_MOMENTUM, SAVED_ADAM, SAVED_ADAMW, SAVED_OPTIMIZERS } saved_optimizer;

/* The step after which each checkpoint was saved, and the one after which its final parameters were. */
enum { SAVED_STEP = 3, FINAL_STEP = 6 };

typedef struct {
    tpn_context *ctx;
    tpn_layer linear;
    tpn_batch_norm_state norm;
    tpn_tensor gain; /* bfloat16 */
    tpn_optimizer *optimizer;
    tpn_checkpoint checkpoint;
} saved_run;

typedef struct {
    char text[256];
} saved_path;

static inline saved_path saved_file(const char *folder, saved_optimizer which, const char *suffix) {
    static const char *const names[] = {
        [SAVED_SGD] = "sgd", [SAVED_MOMENTUM] = "momentum", [SAVED_ADAM] = "adam", [SAVED_ADAMW] = "adamw"};
    saved_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s%s.safetensors", folder, names[which], suffix);
    return path;
}

/* The context must be `reproducible`. */
static inline void begin_saved_run(saved_run *run, tpn_context *context, saved_optimizer which) {
    tpn_params *params = tpn_params_new(context);
    run->ctx = context;
    run->linear = tpn_linear_layer(params, "linear", 3, 4, NULL);
    run->norm = tpn_batch_norm_layer(params, "norm", 4, NULL);
    run->gain = tpn_param(params, "gain", tpn_ones(context, TPN_BF16, TPN_SHAPE(4)));
    tpn_sgd_options sgd = {.momentum = which == SAVED_MOMENTUM ? 0.9 : 0};
    run->optimizer = which == SAVED_ADAM    ? tpn_adam(params, 0.1, NULL)
                     : which == SAVED_ADAMW ? tpn_adamw(params, 0.1, NULL)
                                            : tpn_sgd(params, 0.1, &sgd);
    run->checkpoint = (tpn_checkpoint){.params = params, .optimizer_count = 1, .optimizers = &run->optimizer};
}

/* A step draws its data and lowers the rate, so a resumed run needs all that a checkpoint holds. */
static inline void train_saved_run(saved_run *run, int64_t until) {
    for (; run->checkpoint.position < until; run->checkpoint.position++) {
        tpn_scope scope = tpn_begin(run->ctx);
        tpn_tensor x = tpn_randn(run->ctx, TPN_F32, TPN_SHAPE(8, 3));
        tpn_tensor target = tpn_rand(run->ctx, TPN_F32, TPN_SHAPE(8, 4));
        tpn_tensor y =
            tpn_batch_norm(tpn_linear(x, run->linear.weight, run->linear.bias), run->norm, true, NULL);
        tpn_zero_grad(run->checkpoint.params);
        tpn_backward(tpn_mse(tpn_mul(y, tpn_cast(run->gain, TPN_F32)), target));
        tpn_step(run->optimizer);
        tpn_set_rate(run->optimizer, 0.1 / (double)(run->checkpoint.position + 2));
        tpn_end(scope);
    }
}

#endif
