/* What derivatives.c and jacobian.c share. */
#ifndef TAPELINE_DERIVATIVES_H
#define TAPELINE_DERIVATIVES_H

#include "autograd/forward.h"

/* The gradient from a pass that the same call differentiates again, and so records even in an inference
 * scope. */
tpn_tensor tpn_recorded_gradient(const char *call, tpn_tensor y, tpn_tensor seed, tpn_tensor x);

/* tpn_jacobian under another name. */
tpn_tensor tpn_jacobian_as(const char *call, tpn_tensor y, tpn_tensor x);

#endif
