/* What a load checks before it converts one float dtype to another. */
#ifndef TAPELINE_NARROWING_H
#define TAPELINE_NARROWING_H

#include "src/tensor.h"

/* Reports, under that name, the first finite element that would be infinite as `dtype`. `saved` is
 * contiguous. */
bool tpn_check_narrowing(tpn_context *ctx, const char *name, const tensor *saved, tpn_dtype dtype);

#endif
