/* Linear systems, of which the ops of linear algebra are made. A matrix is factored once, off the tape, and
 * every derivative solves with those factors again. All tensors here are float32 or float64. */
#ifndef TAPELINE_SYSTEMS_H
#define TAPELINE_SYSTEMS_H

#include "autograd/ops/ops.h"
#include "backends/math/linalg.h"
#include "tapeline/linalg.h"

typedef struct {
    tpn_tensor matrix;  /* [.., n, n], which gets the gradient */
    linalg_kind kind;   /* of the command that solves */
    tpn_tensor factors; /* what that command reads */
    tpn_tensor pivots;  /* [.., 1, n], or TPN_NONE for a triangle */
} linear_system;

linear_system tpn_lu_system(tpn_tensor matrix);
linear_system tpn_triangular_system(tpn_tensor matrix, bool upper);
linear_system tpn_transposed_system(linear_system s);

/* The op that solves for b [.., n, k], with strong zeros: a column of zeros gives zeros, whatever the matrix.
 */
tpn_tensor tpn_chain_solve(linear_system s, tpn_tensor b);

/* The same in plain arithmetic. */
tpn_tensor tpn_plain_solve(linear_system s, tpn_tensor b);

/* The result of one command, off the tape. b and the pivots may be TPN_NONE, and all leading axes broadcast.
 */
tpn_tensor tpn_run_linalg(linalg_kind kind, tpn_tensor a, tpn_tensor b, tpn_tensor pivots, bool strong_zero);

/* Starts a public call on square matrices of a float dtype. */
tensor *tpn_enter_square(tpn_tensor a, const char *call);

static inline tpn_tensor matrix_transpose(tpn_tensor m) { return tpn_transpose(m, -2, -1); }

/* [n, n], for the matrices [.., n, n]. */
static inline tpn_tensor identity_like(tpn_tensor m) {
    return tpn_eye(m.ctx, tpn_dtype_of(m), tpn_dim(m, -1));
}

#endif
