/* What the ops on rotations are written with. Vectors lie along the last axis, and a number for each of them
 * is a vector of size 1. */
#ifndef TAPELINE_VECTORS_H
#define TAPELINE_VECTORS_H

#include "geometry/systems.h"

/* Tensors side by side along an axis. */
#define JOINED(axis, ...)                                                                                    \
    tpn_concat((int)(sizeof((tpn_tensor[]){__VA_ARGS__}) / sizeof(tpn_tensor)), (tpn_tensor[]){__VA_ARGS__}, \
               axis)

static inline tpn_tensor entries_of(tpn_tensor v, int64_t first, int64_t count) {
    return tpn_slice(v, -1, first, first + count, 1);
}

/* An op that is a formula of other ops, in float64 whatever its dtype. */
typedef struct {
    op op;
    int inputs;
    int rank;     /* 1 if it takes vectors, and 2 if square matrices */
    int64_t size; /* of their last axis */
    tpn_tensor (*formula)(const tpn_tensor *x);
} geometric_op;

tpn_tensor tpn_apply_geometric(const geometric_op *g, const tpn_tensor *x);

/* The matrix of the cross product with v. */
tpn_tensor tpn_hat(tpn_tensor v);

/* The v whose hat is m - m^T. */
tpn_tensor tpn_skew_vector(tpn_tensor m);

/* Each matrix's trace, as [.., 1, 1]. */
tpn_tensor tpn_trace_of(tpn_tensor m);

#endif
