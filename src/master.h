/* In 16 bits a small step is lost beside a large total: in bfloat16, 256 + 1 is 256. So a 16-bit tensor that
 * builds up, such as a weight or a leaf's gradient, has a master copy in float32. The steps go to the master,
 * and the tensor gets its rounded value.
 *
 * Users may write to the tensor at any time. An element of the master counts only while it still rounds to
 * the tensor's. */
#ifndef TAPELINE_MASTER_H
#define TAPELINE_MASTER_H

#include "src/compute.h"

static inline bool is_16_bit(const tensor *t) { return dtype_of(t) == TPN_F16 || dtype_of(t) == TPN_BF16; }

/* Gives a 16-bit owner its master, if it has none, and returns that. Any other tensor is its own master. t
 * must be persistent, or in the innermost scope. */
tensor *tpn_master_of(tensor *t);

/* These two go around a change to the master. The first returns the master, up to date with t. t may be a
 * view of a tensor that has its master already, and then gets the same view of that. */
tensor *tpn_open_master(tensor *t);
void tpn_close_master(tensor *t);

/* t = f(t, x, number), by way of the master. The number may be NULL. */
void tpn_build_up(tensor *t, formula f, tensor *x, tensor *number);

#endif
