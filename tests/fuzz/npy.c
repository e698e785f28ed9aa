#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tpn_context *ctx = open_context();
    tpn_tensor t = tpn_decode_npy(ctx, data, size);
    if (was_read(ctx)) require_round_trip(t);
    tpn_close(ctx);
    return 0;
}
