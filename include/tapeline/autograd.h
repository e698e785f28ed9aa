/* Gradients. A tensor is tracked if it is a variable or a parameter (the leaves), or if a recorded op made
 * it from a tracked tensor. */
#ifndef TAPELINE_AUTOGRAD_H
#define TAPELINE_AUTOGRAD_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A new leaf in the current scope, sharing the memory of the float tensor t, with a gradient of its own that
 * starts at zero. t itself is unchanged. */
TPN_API TPN_MUST_USE tpn_tensor tpn_variable(tpn_tensor t);

TPN_API bool tpn_is_tracked(tpn_tensor t);

/* Adds the gradient of a tracked one-element loss into each leaf's. It may be called again. It fails, naming
 * the op, if a tensor whose values it needs has been written to since. */
TPN_API tpn_status tpn_backward(tpn_tensor loss);

/* A leaf's gradient: a live, writable view. */
TPN_API tpn_tensor tpn_grad(tpn_tensor leaf);

/* grads[i] = the gradient of sum(y seed) by x[i], for tracked tensors x[i], leaves or not; zeros where y does
 * not depend on one. The seed has y's shape and dtype; TPN_NONE means ones. The results are off the tape,
 * and the leaves' own gradients are left alone. */
TPN_API tpn_status tpn_vjp(tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x, tpn_tensor *grads);

#ifdef __cplusplus
}
#endif

#endif
