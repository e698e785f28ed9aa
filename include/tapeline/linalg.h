/* Linear algebra. Matrices are the last two axes, and leading axes broadcast. These are ops as in ops.h, with
 * derivatives of every order. `mixed_precision` does not touch them.
 *
 * A matrix that an op cannot take, such as a singular one, gives NaN or infinities in its own place in the
 * batch, and is no error. Matrices of fewer than 128 rows get the same bits on every device. Larger ones may
 * go to LAPACK or cuSOLVER, but never in a `reproducible` context or in fixed memory. */
#ifndef TAPELINE_LINALG_H
#define TAPELINE_LINALG_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Parts of matrices: any dtype ---- */

/* The identity, [n, n]. */
TPN_API tpn_tensor tpn_eye(tpn_context *ctx, tpn_dtype dtype, int64_t n);

/* A copy of the entries [.., i, i + offset], along a last axis. An offset of 0 gives the main diagonal. */
TPN_API tpn_tensor tpn_diagonal(tpn_tensor x, int64_t offset);

/* x with zeros above that diagonal, or below it. */
TPN_API tpn_tensor tpn_tril(tpn_tensor x, int64_t diagonal);
TPN_API tpn_tensor tpn_triu(tpn_tensor x, int64_t diagonal);

/* ---- Square matrices [.., n, n] of a float dtype ---- */

/* The x for which a x = b, by LU with partial pivoting. b is [.., n, k], or one vector [n].
 * b's gradient is h = solve(a^T, g), and a's is -h x^T. */
TPN_API tpn_tensor tpn_solve(tpn_tensor a, tpn_tensor b);

/* The same for a triangle of a. The other entries are not read, and get gradient 0. */
TPN_API tpn_tensor tpn_solve_triangular(tpn_tensor a, tpn_tensor b, bool upper);

/* The lower triangular L for which L L^T = (a + a^T) / 2, so the gradient is symmetric. L is all NaN unless
 * that matrix is positive definite. */
TPN_API tpn_tensor tpn_cholesky(tpn_tensor a);

/* tpn_solve is faster and more accurate than a product with this. Gradient -y^T g y^T. */
TPN_API tpn_tensor tpn_inverse(tpn_tensor a);

/* Each gives [..]. det works in float64. Its slopes are the cofactors, at a singular matrix too, and its
 * second derivatives take n times as long. The slopes of log |det| are those of inverse(a)^T. */
TPN_API tpn_tensor tpn_det(tpn_tensor a);
TPN_API tpn_tensor tpn_log_abs_det(tpn_tensor a);

#ifdef __cplusplus
}
#endif

#endif
