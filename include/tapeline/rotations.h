/* Rotations and poses in three dimensions, over any leading axes. These are ops as in ops.h. Their
 * derivatives of every order are right at the identity, where the textbook's formulas divide 0 by 0. They
 * work in float64, and round once.
 *
 * A rotation vector is the axis times the angle in radians. A quaternion is w, x, y, z, and may have any
 * length but 0. A matrix turns a column vector, R p. A pose is [R t; 0 0 0 1]. tpn_matmul composes two
 * rotations or two poses. */
#ifndef TAPELINE_ROTATIONS_H
#define TAPELINE_ROTATIONS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A rotation vector [.., 3] to its matrix [.., 3, 3], and back. A logarithm's angle is at most half a turn.
 * At half a turn it is either of two opposite vectors, with the derivatives of that side. */
TPN_API tpn_tensor tpn_so3_exp(tpn_tensor rotation_vector);
TPN_API tpn_tensor tpn_so3_log(tpn_tensor rotation);

/* A twist [.., 6], which has the translation first, to its pose [.., 4, 4], and back. A pose's last row is
 * not read. */
TPN_API tpn_tensor tpn_se3_exp(tpn_tensor twist);
TPN_API tpn_tensor tpn_se3_log(tpn_tensor pose);

/* A rotation vector [.., 3] to its unit quaternion [.., 4], and back the shorter way round. */
TPN_API tpn_tensor tpn_quat_exp(tpn_tensor rotation_vector);
TPN_API tpn_tensor tpn_quat_log(tpn_tensor q);

/* Hamilton's product, which turns by b and then by a; and w, -x, -y, -z, which turns back. */
TPN_API tpn_tensor tpn_quat_mul(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_quat_conjugate(tpn_tensor q);

/* [.., 4] to [.., 3, 3], and back to a unit quaternion whose w is not negative. */
TPN_API tpn_tensor tpn_quat_to_matrix(tpn_tensor q);
TPN_API tpn_tensor tpn_matrix_to_quat(tpn_tensor rotation);

/* The rotation that is nearest to m [.., 3, 3] in the Frobenius norm, and never a reflection. It is smooth
 * wherever it is unique, at equal singular values too. Elsewhere it is one of the nearest, and its slopes
 * mean nothing. */
TPN_API tpn_tensor tpn_nearest_rotation(tpn_tensor m);

/* a x b, of vectors [.., 3]. */
TPN_API tpn_tensor tpn_cross(tpn_tensor a, tpn_tensor b);

/* The angle from 0 to pi between vectors [.., d] of any size d, as [..]. Unlike acos of a dot product, it is
 * accurate near 0 and pi, where it has kinks with slope 0. A vector of zeros is at a right angle to any
 * other. */
TPN_API tpn_tensor tpn_angle_between(tpn_tensor a, tpn_tensor b);

#ifdef __cplusplus
}
#endif

#endif
