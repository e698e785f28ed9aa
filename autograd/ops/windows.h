/* What convolution and pooling share: where the windows lie. */
#ifndef TAPELINE_WINDOWS_H
#define TAPELINE_WINDOWS_H

#include "autograd/ops/ops.h"
#include "tapeline/convolution.h"

typedef struct {
    int dimensions; /* 1 or 2; one is two with a height of 1 */
    bool pools;
    int64_t height, width; /* of the window */
    const tpn_window_options *options;
} window_request;

typedef struct {
    window_spec spec;
    int64_t channels;
    tpn_shape result; /* with x's channels */
} windowing;

/* Checks the request against x. */
bool tpn_place_windows(const tensor *x, const window_request *q, windowing *w);

#endif
