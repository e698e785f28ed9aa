/* What the libFuzzer harnesses share. tests/fuzz/run builds and runs them. */
#ifndef TAPELINE_TESTS_FUZZ_H
#define TAPELINE_TESTS_FUZZ_H

#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s does not hold\n", #condition), abort()))

static inline tpn_context *open_context(void) { return tpn_open(&(tpn_config){.threads = 1}); }

/* Whether the input was read. If not, the message must name the call. Clears the error. */
static inline bool was_read(tpn_context *ctx) {
    bool read = tpn_error(ctx) == TPN_OK;
    require(read || strncmp(tpn_error_message(ctx), "decode_", 7) == 0);
    tpn_clear_error(ctx);
    return read;
}

static inline void require_same(tpn_bytes a, tpn_bytes b) {
    require(a.data && b.data && a.size == b.size && memcmp(a.data, b.data, a.size) == 0);
}

/* What was read comes back the same through npy. */
static inline void require_round_trip(tpn_tensor t) {
    tpn_bytes saved = tpn_encode_npy(t);
    require_same(saved, tpn_encode_npy(tpn_decode_npy(t.ctx, saved.data, saved.size)));
}

#endif
