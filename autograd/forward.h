/* Forward mode. A tangent is how fast a tensor changes when x moves in some direction. The forward sweep
 * takes many directions at once, as a first axis, and carries them along the tape from x to y. */
#ifndef TAPELINE_FORWARD_H
#define TAPELINE_FORWARD_H

#include "autograd/tape.h"

/* The recorded ops that lie between x and y. */
typedef struct {
    tensor *x, *y;
    int count;
    tensor **steps; /* their results, in the tape's order */
} tape_path;

/* It makes the checks that a backward pass from y to x would. The path lies in the current scope. */
tape_path tpn_find_path(const char *call, tensor *y, tensor *x);

/* 0 for x, i + 1 for step i, and -1 for a tensor that is not on the path. */
int tpn_place_on_path(const tape_path *p, const tensor *t);

/* Whether its tensors have an axis to spare for the directions, and one for the rules to work with. */
bool tpn_can_sweep(const tape_path *p);

/* Whether the op takes all directions at once. One that does not takes a small backward pass for each. */
bool tpn_has_tangent_rule(const op *o);

/* The tangents of y, [directions, y's shape], from those of x. It is made of ops, and may be a view. */
tpn_tensor tpn_sweep_forward(const tape_path *p, tpn_tensor tangents_of_x);

#endif
