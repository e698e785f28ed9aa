#include "examples/support/resume.h"

#include "examples/support/fail.h"

uint64_t start_or_resume(tpn_context *ctx, tpn_checkpoint *run, uint64_t seed, const char *path) {
    run->extra = tpn_params_new(ctx);
    tpn_tensor kept = tpn_buffer(run->extra, "seed", tpn_from(ctx, TPN_I64, TPN_SCALAR, &seed));
    if (path) tpn_load_checkpoint(run, path);
    tpn_read(kept, &seed, sizeof seed);
    fail_on_error(ctx);
    return seed;
}
