/* The most memory that training holds at once: the model, its gradients, Adam's state, a batch and a step's
 * tensors. Each model gets a context of its own, since a context's peak never falls. memory.py has the
 * twins. */
#include "bench/bench.h"

#include <string.h>

#include "examples/support/fail.h"

size_t peak_of_training(const tpn_config *config, const char *model, int64_t batch) {
    bool is_gpt = strcmp(model, "cnn") != 0;
    gpt_sizes sizes = strcmp(model, "nano") == 0 ? NANO_GPT : BENCH_GPT;
    tpn_context *ctx = tpn_open(config);
    tpn_params *params = tpn_params_new(ctx);
    cnn convolutional = is_gpt ? (cnn){0} : make_cnn(params, MNIST_CNN);
    gpt transformer = is_gpt ? make_sized_gpt(params, sizes) : (gpt){0};
    tpn_optimizer *adam = tpn_adam(params, 1e-3, NULL);
    tpn_tensor labels = tpn_zeros(ctx, TPN_I64, is_gpt ? TPN_SHAPE(batch, sizes.context) : TPN_SHAPE(batch));
    tpn_tensor inputs = is_gpt ? tpn_clone(labels) : tpn_rand(ctx, TPN_F32, TPN_SHAPE(batch, 1, 28, 28));
    for (int i = 0; i < 2; i++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_zero_grad(params);
        tpn_tensor scores = is_gpt ? run_gpt(&transformer, inputs) : run_cnn(&convolutional, inputs);
        tpn_backward(tpn_cross_entropy(scores, labels));
        tpn_step(adam);
        tpn_end(scope);
    }
    fail_on_error(ctx);
    size_t peak = tpn_peak_memory(ctx);
    tpn_close(ctx);
    return peak;
}
