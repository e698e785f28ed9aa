#include "tests/fuzz/fuzz.h"

static void read_archive(tpn_context *ctx, const void *data, size_t size) {
    tpn_archive archive = tpn_decode_safetensors(ctx, data, size);
    if (!was_read(ctx)) return;
    tpn_bytes saved = tpn_encode_safetensors(ctx, &archive);
    archive = tpn_decode_safetensors(ctx, saved.data, saved.size);
    require_same(saved, tpn_encode_safetensors(ctx, &archive));
}

/* The model is that of tests/io/checkpoint-1.safetensors, a seed. A refusal must leave it as it was. */
static void read_checkpoint(tpn_context *ctx, const void *data, size_t size) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "w", tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2)));
    tpn_buffer(params, "count", tpn_scalar(ctx, TPN_I64, 0));
    tpn_optimizer *adam = tpn_adam(params, 1, NULL);
    tpn_checkpoint run = {.params = params, .optimizer_count = 1, .optimizers = &adam};
    tpn_bytes before = tpn_encode_checkpoint(&run);
    tpn_decode_checkpoint(&run, data, size);
    if (!was_read(ctx)) require_same(before, tpn_encode_checkpoint(&run));
    tpn_decode_params_subset(params, data, size);
    was_read(ctx);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tpn_context *ctx = open_context();
    read_archive(ctx, data, size);
    tpn_decode_metadata(ctx, data, size, "key");
    if (was_read(ctx)) read_checkpoint(ctx, data, size);
    tpn_close(ctx);
    return 0;
}
