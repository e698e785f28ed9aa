/* Weights that are part of the program, for where there are no files. This command writes a table of them:
 *
 *     tapeline-embed model.safetensors model_weights > model_weights.c
 *
 * Compile that file with the rest, and declare `extern const tpn_weights model_weights;` to use it. */
#ifndef TAPELINE_WEIGHTS_H
#define TAPELINE_WEIGHTS_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;
    tpn_dtype dtype;
    tpn_shape shape;
    const void *data; /* on the host, row-major, and aligned for the dtype */
} tpn_weight;

typedef struct {
    int count;
    const tpn_weight *entries;
} tpn_weights;

/* One of them, read-only. On the CPU it is the table's own memory, which may be flash; on a GPU, a copy. */
TPN_API tpn_tensor tpn_weights_get(tpn_context *ctx, const tpn_weights *weights, const char *name);

/* Overwrites each parameter and buffer with the weight of its name. The names and shapes must be the same on
 * both sides. Float dtypes convert, but a finite value that would become infinite is refused. A failure
 * changes nothing. */
TPN_API tpn_status tpn_load_weights(tpn_params *params, const tpn_weights *weights);

/* The same from a table that may hold more: for a group from tpn_params_select, or a model without its
 * head. */
TPN_API tpn_status tpn_load_weights_subset(tpn_params *params, const tpn_weights *weights);

#ifdef __cplusplus
}
#endif

#endif
