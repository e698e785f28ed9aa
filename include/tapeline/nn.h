/* Training. Parameters, their gradients and optimizers live until tpn_close, outside every scope. Like a
 * tensor, whatever a failed call returns here is safe to pass on. */
#ifndef TAPELINE_NN_H
#define TAPELINE_NN_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Parameters: named leaves, in the order that they were added ---- */

typedef struct tpn_params tpn_params;

/* An empty set. */
TPN_API tpn_params *tpn_params_new(tpn_context *ctx);

/* Adds a parameter, copying its name, which must be new, and its initial float values. Its gradient takes no
 * memory until tpn_backward, tpn_grad or, unless it is frozen, tpn_zero_grad or an optimizer needs it. */
TPN_API tpn_tensor tpn_param(tpn_params *params, const char *name, tpn_tensor initial);

/* Adds a tensor of any dtype that is not learned, such as a running mean. It is named, selected, saved and
 * loaded with the parameters, but has no gradient, and tpn_params_count and tpn_params_at leave it out. */
TPN_API tpn_tensor tpn_buffer(tpn_params *params, const char *name, tpn_tensor initial);

/* A group of the parameters that are there now and whose names start with the prefix, for an optimizer of its
 * own. Write "layer1." with its dot, or "layer10.weight" matches too. It is an error if there are none. A
 * group takes no new parameters, and lasts until tpn_close, so select once. */
TPN_API tpn_params *tpn_params_select(tpn_params *params, const char *prefix);

/* The same for the names that match a pattern, and for those that do not. A pattern stands for a whole name.
 * In it * is any run of characters, dots too, and | separates alternatives: "*.bias|*norm*". */
TPN_API tpn_params *tpn_params_matching(tpn_params *params, const char *pattern);
TPN_API tpn_params *tpn_params_except(tpn_params *params, const char *pattern);

/* How many parameters there are; 0 for NULL. */
TPN_API int tpn_params_count(const tpn_params *params);
/* A parameter, and its name, by an index from 0 to count - 1. */
TPN_API tpn_tensor tpn_params_at(const tpn_params *params, int index);
TPN_API const char *tpn_params_name(const tpn_params *params, int index); /* "" on failure */
/* The parameter or buffer of that name. It is an error if there is none. */
TPN_API tpn_tensor tpn_params_get(const tpn_params *params, const char *name);
/* Whether there is one. Never sets an error. */
TPN_API bool tpn_params_has(const tpn_params *params, const char *name);

/* Sets each parameter's gradient to zero. Call it every step, as tpn_backward adds to them. */
TPN_API void tpn_zero_grad(tpn_params *params);

/* Freezes or thaws the parameters. A frozen one is not tracked, its gradient is zero, and optimizers pass
 * over it and its state. If it was frozen when the optimizer was made, that state takes no memory until its
 * first step, or a checkpoint. */
TPN_API void tpn_freeze(tpn_params *params, bool frozen);

/* ---- Optimizers: PyTorch's formulas, in one pass over each parameter ----
 * An optimizer updates the parameters that were there when it was made. Its state is float32, or float64 for
 * a float64 parameter. A 16-bit parameter gets a float32 master copy, so that small steps add up. An element
 * of it gives way to any other value that you write, and a load resets it all. Options are taken literally,
 * so start from the defaults; NULL means those. */

typedef struct tpn_optimizer tpn_optimizer;

/* g += weight_decay w;  v = momentum v + g;  w -= rate (nesterov ? g + momentum v : v). Defaults: zeros. */
typedef struct {
    double momentum, weight_decay;
    bool nesterov;
} tpn_sgd_options;
TPN_API tpn_optimizer *tpn_sgd(tpn_params *params, double rate, const tpn_sgd_options *options);

/* Adam adds weight_decay w to the gradient. AdamW shrinks w by the factor 1 - rate weight_decay instead.
 * A finite gradient past 2^63 in size, or 2^511 in float64, counts as that much, so that the state stays
 * finite. */
typedef struct {
    double beta1, beta2, epsilon, weight_decay;
} tpn_adam_options;
TPN_API tpn_adam_options tpn_adam_defaults(void);  /* 0.9, 0.999, 1e-8, 0 */
TPN_API tpn_adam_options tpn_adamw_defaults(void); /* 0.9, 0.999, 1e-8, 0.01 */
TPN_API tpn_optimizer *tpn_adam(tpn_params *params, double rate, const tpn_adam_options *options);
TPN_API tpn_optimizer *tpn_adamw(tpn_params *params, double rate, const tpn_adam_options *options);

/* Sets the learning rate, finite and not negative, for the steps that follow. */
TPN_API void tpn_set_rate(tpn_optimizer *optimizer, double rate);

/* A parameter that a step did not use has a gradient of zero, so by default momentum and weight decay still
 * move it. With `skip`, as in PyTorch, it and its state stay as they are, unless tpn_backward, tpn_copy or
 * tpn_write has reached its gradient since tpn_zero_grad. A captured step must then call tpn_zero_grad before
 * it steps. */
TPN_API void tpn_skip_unused(tpn_optimizer *optimizer, bool skip);

/* Updates the parameters from their gradients. Changes nothing after an error, even one that only the device
 * has seen. */
TPN_API tpn_status tpn_step(tpn_optimizer *optimizer);

/* The same, unless a parameter's gradient holds a NaN or an infinity, or is so large that its squared
 * norm overflows (a norm over 1.8e19, or 1.3e154 in float64): then the parameters and the optimizer's state
 * stay as they are. Returns whether it stepped, as a TPN_BOOL scalar in the current scope. The device
 * decides, so this never waits, and a captured step decides anew at each replay. */
TPN_API tpn_tensor tpn_step_if_finite(tpn_optimizer *optimizer);

/* The same, but every element of the loss must be finite too. Prefer it: a loss can be infinite or NaN while
 * its gradients, which have underflowed or met a zero, are finite and wrong. */
TPN_API tpn_tensor tpn_step_if_loss_finite(tpn_optimizer *optimizer, tpn_tensor loss);

#ifdef __cplusplus
}
#endif

#endif
