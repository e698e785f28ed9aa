/* Finding the points near each query. Nothing here is recorded on the tape: tpn_take the points by the
 * indices, and differentiate from there. */
#ifndef TAPELINE_NEIGHBORS_H
#define TAPELINE_NEIGHBORS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    tpn_tensor indices; /* TPN_I64 [queries, max_neighbors]: by distance, then by index, then -1 to the end */
    tpn_tensor counts;  /* TPN_I64 [queries]: how many of each row are not -1 */
} tpn_neighbors;

/* The cloud that each point and each query is in: TPN_I64 vectors, of any numbers in any order. */
typedef struct {
    tpn_tensor point_batch, query_batch;
} tpn_radius_batches;

/* For each of the queries [m, d], the nearest max_neighbors of the points [n, d] in its cloud whose Euclidean
 * distance is at most the radius. Both have one float dtype. The radius is from 0 to infinity, max_neighbors
 * is at least 1, and NULL batches mean one cloud.
 *
 * Distances are computed in float64, where no square overflows or underflows, and every device gives the same
 * answer. A NaN distance matches nothing: it comes from a NaN coordinate, or from infinity minus itself. Each
 * call builds a k-d tree, in memory linear in n + m. Its gain over trying every pair fades as d grows. */
TPN_API tpn_neighbors tpn_radius(tpn_tensor points, tpn_tensor queries, double radius, int max_neighbors,
                                 const tpn_radius_batches *batches);

#ifdef __cplusplus
}
#endif

#endif
