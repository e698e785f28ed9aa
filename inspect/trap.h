/* Traps: a result that holds a NaN or an infinity, where its inputs held none, is an error, and so is a
 * derivative at a singular point. */
#ifndef TAPELINE_TRAP_H
#define TAPELINE_TRAP_H

#include "autograd/tape.h"

/* What tpn_open installs in a context with any trap. */
const trap_hooks *tpn_trap_hooks(void);

/* Fails if the result holds what the context was opened to trap, and the inputs do not. */
void tpn_trap(tpn_context *ctx, const trap_check *c);

/* Fails if the op that made `out` has no derivative in that input, at some element. */
void tpn_trap_singular(const node *n, tensor *out, int input);

#endif
