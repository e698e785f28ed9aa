/* How one command can be cut into slices that do not depend on each other. fused.h says what for. */
#ifndef TAPELINE_PLAN_CUTTING_H
#define TAPELINE_PLAN_CUTTING_H

#include "plan/plan.h"

typedef struct {
    command_copy copy; /* the same work, with as many of its outer axes merged into one as can be */
    fused_part part;   /* of the copy */
    int64_t extent;    /* of that axis: the most slices that it can have */
} cutting;

/* False if the command cannot be cut. */
bool tpn_find_cutting(cutting *cut, const command *c);

/* Whether view i of the copy shares its buffer evenly: each slice has to itself an equal run of the bytes, in
 * order. Two commands that do so with a buffer agree on which slice has which bytes, whatever their shapes.
 */
bool tpn_cuts_evenly(const cutting *cut, int i);

#endif
