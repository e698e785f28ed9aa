/* Traps: a result that holds a NaN or an infinity, where its inputs held none, is an error. */
#ifndef TAPELINE_TRAP_H
#define TAPELINE_TRAP_H

#include "autograd/hooks.h"

/* What tpn_open installs in a context with trap_nan or trap_inf. */
const trap_hooks *tpn_trap_hooks(void);

/* Fails if the result holds what the context was opened to trap, and the inputs do not. */
void tpn_trap(tpn_context *ctx, const trap_check *c);

#endif
