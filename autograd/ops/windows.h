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
    bool transposed; /* x has an element for each window, and the result is what they lie on */
} window_request;

typedef struct {
    window_spec spec;
    int64_t channels;
    tpn_shape result; /* with x's channels */
} windowing;

/* Whether x is floats [batch, channels, ..], with so many axes after those, and perhaps no batch. */
bool tpn_check_planes(const tensor *x, int dimensions);

/* Checks the request against x. */
bool tpn_place_windows(const tensor *x, const window_request *q, windowing *w);

#endif
