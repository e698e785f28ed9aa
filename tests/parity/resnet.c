/* Shows test_resnet.py what the parts of examples/image_classifier compute. It is run as
 *
 *     parity_resnet DEVICE MODEL PICTURE RESULTS
 *
 * and saves the picture's "pixels" as the model gets them, and their "logits". */
#include "examples/vision/resnet.h"

#include <string.h>

#include "examples/support/array.h"
#include "examples/vision/picture.h"

int main(int argc, char **argv) {
    if (argc != 5) fail("see the comment in tests/parity/resnet.c");
    tpn_context *ctx = tpn_open(&(tpn_config){.device = strcmp(argv[1], "cuda") == 0 ? TPN_CUDA : TPN_CPU});
    resnet_config config = read_resnet_config(argv[2]);
    resnet net = open_resnet(ctx, argv[2], &config, false);
    uint8_t *bytes = zeroed_array(frame_bytes(config.frame), 1);
    const char *obstacle = read_picture(argv[3], config.frame, bytes);
    if (obstacle) fail("%s", obstacle);

    tpn_params *results = tpn_params_new(ctx);
    tpn_tensor pixels = TPN_FROM(ctx, TPN_SHAPE(1, config.frame.side, config.frame.side, COLOURS), bytes);
    tpn_buffer(results, "pixels", pixels);
    tpn_buffer(results, "logits", run_resnet(&net, pixels));
    tpn_save_params(results, argv[4]);
    fail_on_error(ctx);
    free(bytes);
    free(net.blocks);
    json_decref(config.file.json);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
