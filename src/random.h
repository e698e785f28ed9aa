/* Draws from the context's stream, into tensors that exist already. Each call moves the stream on. */
#ifndef TAPELINE_RANDOM_H
#define TAPELINE_RANDOM_H

#include "src/compute.h"

/* Fill a contiguous float tensor as tpn_rand and tpn_randn would, and return it. They need no other memory.
 */
tensor *tpn_fill_uniform(tpn_context *ctx, tensor *t);
tensor *tpn_fill_normal(tpn_context *ctx, tensor *t);

/* Fills t with the elements at these positions of a tpn_rand of `count` elements, without making the others.
 */
tensor *tpn_fill_uniform_at(tpn_context *ctx, tensor *t, tensor *positions, int64_t count);

#endif
