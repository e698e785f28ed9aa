/* Observing a backward pass, to trap its gradients or to trace them. */
#ifndef TAPELINE_OBSERVER_H
#define TAPELINE_OBSERVER_H

#include "autograd/hooks.h"

/* In the current scope; NULL on failure. */
observer *tpn_new_trapping_observer(tpn_context *ctx);

#endif
