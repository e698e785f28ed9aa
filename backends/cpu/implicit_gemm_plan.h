/* How implicit_gemm.c cuts a convolution into blocks, and lays out each worker's buffers. */
#ifndef TAPELINE_CPU_IMPLICIT_GEMM_PLAN_H
#define TAPELINE_CPU_IMPLICIT_GEMM_PLAN_H

#include "backends/cpu/patch.h"

enum { LISTED_OUTPUTS = 1024, LISTED_TERMS = 256 }; /* the most that a block's lists of offsets hold */

typedef struct {
    const window_product *p;
    const gemm_variant *kernels;
    vector_axis along;
    bool reads_in_place, sums_in_place; /* the image serves as the patch, and out as the sums */
    int64_t whole[BOX_AXES], block[BOX_AXES], blocks[BOX_AXES]; /* [filters, samples, down, across] */
    int64_t terms[3]; /* a block of them: [channels, down, across] */
    int64_t tasks, workers, work;
    patch_layout patch;
    int64_t sums_stride[BOX_AXES], weights_stride[BOX_AXES];
    int64_t patch_bytes, sums_bytes, weights_bytes, worker_bytes; /* the biases come last */
} block_plan;

static inline int64_t volume_of(const int64_t *box) { return box[0] * box[1] * box[2]; }

/* The number of threads changes the blocks, but never the order of a sum. */
void tpn_plan_blocks(block_plan *b, const device *d, const window_product *p, int64_t threads);

#endif
