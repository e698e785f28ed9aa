/* The k largest entries in each row of x [rows, count], which is float32 or float64, for 0 < k < count. NaN
 * is the largest, and ties go to the first. Neither way reads a value on the host. */
#ifndef TAPELINE_TOP_K_H
#define TAPELINE_TOP_K_H

#include "autograd/ops/ops.h"

/* Their positions [rows, k], from the largest down. It takes a few passes over x, but its time also grows
 * with k^2, so it is only for float32, and a k whose square is at most a few times the count. */
bool tpn_can_list_top(tpn_tensor x, int64_t k);
tpn_tensor tpn_list_top(tpn_tensor x, int64_t k);

/* A TPN_BOOL like x that is true for them. It takes about 80 passes over x, whatever k is. */
tpn_tensor tpn_mark_top(tpn_tensor x, int64_t k);

#endif
