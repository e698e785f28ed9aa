/* A plugin that brings Tapeline into a host that knows nothing of it. See unload.c. */
#include "large_ops.h"

bool run_plugin(int threads);

bool run_plugin(int threads) {
    tpn_context *ctx = tpn_open(&(tpn_config){.threads = threads});
    bool worked = computes_rightly(ctx, OPENBLAS_SIDE) && computes_rightly(ctx, THREADED_SIDE);
    tpn_close(ctx);
    return worked;
}
