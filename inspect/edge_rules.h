/* The edge rules that an op's inputs can call on, other than at a kink, which the op itself describes. */
#ifndef TAPELINE_EDGE_RULES_H
#define TAPELINE_EDGE_RULES_H

#include "tapeline/inspect.h"

enum { EDGE_RULES = 5 };

/* Writes those that decide at some element of a built-in op, and returns how many there are. It makes tensors
 * in the current scope. */
int tpn_edge_rules_at(const tpn_tape *tape, const tpn_tape_entry *e, const char *rules[EDGE_RULES]);

#endif
