/* What variance and standardising share. */
#ifndef TAPELINE_OPS_MOMENTS_H
#define TAPELINE_OPS_MOMENTS_H

#include "autograd/ops/norm.h"

/* Each slice's largest |x|, which only float64 needs to know. For other dtypes it is 0. */
tensor *tpn_largest_if_f64(tensor *x, unsigned axes);

/* x in float64, with a finite substitute for each infinity; and that less its mean. */
tpn_tensor tpn_made_finite(tensor *x, unsigned axes);
tpn_tensor tpn_centered(tensor *x, unsigned axes);

#endif
