/* Work that is large enough for threads, and whose results are exact. */
#ifndef TAPELINE_TESTS_PLATFORMS_LARGE_OPS_H
#define TAPELINE_TESTS_PLATFORMS_LARGE_OPS_H

#include <tapeline.h>

enum { THREADED_SIDE = 300, OPENBLAS_SIDE = 1024 };

/* A map, a product and a reduction of square matrices. */
static inline bool computes_rightly(tpn_context *context, int64_t side) {
    tpn_scope scope = tpn_begin(context);
    tpn_tensor twos = tpn_add_scalar(tpn_ones(context, TPN_F32, TPN_SHAPE(side, side)), 1);
    double mean = tpn_item(tpn_mean(tpn_matmul(twos, twos), TPN_ALL));
    tpn_end(scope);
    return tpn_error(context) == TPN_OK && mean == 4 * (double)side;
}

#endif
