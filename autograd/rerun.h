/* An op may keep nothing of how it computed its result, and compute it again on the tape when a gradient is
 * asked for. That is activation checkpointing. Its inputs must be all the tracked tensors that the second run
 * reads, each once. */
#ifndef TAPELINE_RERUN_H
#define TAPELINE_RERUN_H

#include "autograd/tape.h"

/* The gradient of such an op. `rerun` may start backward passes, to tensors no older than `oldest`, and must
 * make nothing persistent. */
tpn_tensor tpn_gradient_by_rerun(const request *r, tpn_tensor (*rerun)(const request *r),
                                 const tensor *oldest);

#endif
