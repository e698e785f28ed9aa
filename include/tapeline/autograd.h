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

/* Whether backward can reach t: false for a constant, a frozen parameter or a bad handle. Never fails. */
TPN_API bool tpn_is_tracked(tpn_tensor t);

/* Adds the gradient of a tracked one-element loss into each leaf's. It may be called again. It fails, naming
 * the op, if a tensor whose values it needs has been written to since, or if an op's result was
 * written to before it was used. Gradients of 16-bit tensors are summed in float32, also over calls. */
TPN_API tpn_status tpn_backward(tpn_tensor loss);

/* A leaf's gradient: a live, writable view. */
TPN_API tpn_tensor tpn_grad(tpn_tensor leaf);

/* grads[i] = the gradient of sum(y seed) by x[i], for tracked tensors x[i], leaves or not; zeros where y does
 * not depend on one. The seed has y's shape and dtype; TPN_NONE means ones. The results are off the tape,
 * and the leaves' own gradients are left alone. */
TPN_API tpn_status tpn_vjp(tpn_tensor y, tpn_tensor seed, int count, const tpn_tensor *x, tpn_tensor *grads);

/* ---- Derivatives of any order ----
 * x is any tracked tensor, and the results are zero where y does not depend on it. They are recorded, so they
 * have derivatives too; in an inference scope they are not. None of these
 * touches the leaves' gradients. It is an error, for tpn_vjp too, if y came from x only by ways that were not
 * recorded: in an inference scope, or as a gradient from tpn_vjp or tpn_backward. Where a recorded way exists
 * too, such a gradient counts as a constant. */

/* The gradient of sum(y), of x's shape. */
TPN_API tpn_tensor tpn_derivative(tpn_tensor y, tpn_tensor x);

/* Each element of y by each of x: of y's shape followed by x's, and of x's dtype. It goes forward or
 * backward, whichever is cheaper, and takes many columns or rows in a pass. It needs the memory of a few
 * results, or of a few tapes if that is more; docs/robotics.md has the exceptions. A derivative of the result
 * computes it again, so until then do not write to y or to what its ops saved, or else use tpn_detach of it.
 */
TPN_API tpn_tensor tpn_jacobian(tpn_tensor y, tpn_tensor x);

/* For y [n, ..] whose row i depends on row i of x [n, ..] alone: the n Jacobians, [n, y's rest, x's rest], in
 * the passes that one would take. It cannot check that the rows are independent, and gives wrong numbers if
 * they are not. */
TPN_API tpn_tensor tpn_batch_jacobian(tpn_tensor y, tpn_tensor x);

/* The second derivatives of sum(y): of x's shape twice over. */
TPN_API tpn_tensor tpn_hessian(tpn_tensor y, tpn_tensor x);

/* The Jacobian times v, of y's shape, and the Hessian times v, of x's. v has x's shape and dtype. Neither
 * forms a matrix. The first is one forward sweep over the tape, and needs `higher_order` of a custom op. */
TPN_API tpn_tensor tpn_jvp(tpn_tensor y, tpn_tensor x, tpn_tensor v);
TPN_API tpn_tensor tpn_hvp(tpn_tensor y, tpn_tensor x, tpn_tensor v);

#ifdef __cplusplus
}
#endif

#endif
