/* Capture a step once, and replay it. On CUDA a replay is one graph, and on the CPU it skips the tape's
 * bookkeeping. A replay gives the bits that calling the step would. */
#ifndef TAPELINE_REPLAY_H
#define TAPELINE_REPLAY_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    tpn_context *ctx;
    uint32_t slot, generation;
} tpn_plan;

/* Captures a step: calls step(user) once, and keeps all that it asks of the device, while computing none of
 * it. The plan and the step's tensors belong to the current scope, and scopes inside the step free no memory
 * until that one ends. A tensor that the step leaves behind, such as its loss, holds the values of the latest
 * replay. Using its values before the first is a TPN_ERROR_RECORDING, though you may take views of it, and
 * its tpn_data.
 *
 * What the step decides on the host is frozen: shapes, a slice's start, which parameters are frozen. What
 * lives on the device is not. So change inputs by tpn_write or tpn_copy and the rate by tpn_set_rate between
 * replays, and carry state by tpn_copy; optimizers and the random stream advance by themselves.
 *
 * The step cannot move values to or from the host, wait, add parameters, or capture or replay another step:
 * each is a TPN_ERROR_RECORDING. That, or a lack of memory, fails the capture even if the step clears the
 * error. */
TPN_API TPN_MUST_USE tpn_plan tpn_record(tpn_context *ctx, void (*step)(void *user), void *user);

/* Runs the step again. Like any op, it does not wait for the device. */
TPN_API tpn_status tpn_replay(tpn_plan plan);

#ifdef __cplusplus
}
#endif

#endif
