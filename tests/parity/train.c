/* Tapeline's side of test_models.py: trains one of the examples' models from given weights on given
 * batches. */
#include <stdlib.h>
#include <string.h>

#include "examples/models/cnn.h"
#include "examples/models/gpt.h"
#include "examples/support/fail.h"

enum { VOCABULARY = 96 };

int main(int argc, char **argv) {
    if (argc != 5) fail("usage: train cpu|cuda cnn|gpt WEIGHTS DATA, which are both overwritten");
    const char *weights = argv[3], *data = argv[4];
    bool is_gpt = strcmp(argv[2], "gpt") == 0;
    tpn_context *ctx = tpn_open(&(tpn_config){.device = strcmp(argv[1], "cuda") == 0 ? TPN_CUDA : TPN_CPU});
    tpn_params *params = tpn_params_new(ctx);
    const gpt writer = is_gpt ? make_gpt(params, VOCABULARY) : (gpt){0};
    const cnn classifier = is_gpt ? (cnn){0} : make_cnn(params, MNIST_CNN);
    tpn_load_params(params, weights);
    tpn_optimizer *adam = tpn_adam(params, 1e-3, NULL);

    /* The batches lie along the first axis. The last one is only predicted. */
    tpn_tensor inputs = tpn_load_tensor(ctx, data, "inputs"), labels = tpn_load_tensor(ctx, data, "labels");
    int64_t steps = tpn_dim(inputs, 0) - 1;
    tpn_tensor losses = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(steps)), scores = TPN_NONE;
    for (int64_t step = 0; step <= steps; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x = tpn_select(inputs, 0, step);
        scores = is_gpt ? run_gpt(&writer, x) : run_cnn(&classifier, x);
        if (step == steps) break;
        tpn_tensor loss = tpn_cross_entropy(scores, tpn_select(labels, 0, step));
        tpn_zero_grad(params);
        tpn_backward(loss);
        tpn_step(adam);
        tpn_copy(tpn_select(losses, 0, step), loss);
        tpn_end(scope);
    }

    tpn_save_params(params, weights);
    const tpn_named_tensor results[] = {{"losses", losses}, {"scores", scores}};
    tpn_save_safetensors(ctx, &(tpn_archive){.tensor_count = 2, .tensors = results}, data);
    fail_on_error(ctx);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
