/* Files. A library built with -Dio=disabled lacks these functions. */
#ifndef TAPELINE_IO_H
#define TAPELINE_IO_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads an IDX file, the format of MNIST, plain or gzipped. int8 and int16 widen to TPN_I32. A file that is
 * cut short anywhere, or is longer than its header says, is refused. */
TPN_API tpn_tensor tpn_load_idx(tpn_context *ctx, const char *path);

#ifdef __cplusplus
}
#endif

#endif
