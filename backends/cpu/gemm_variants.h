/* The kernels of products and convolutions that are compiled for each instruction set and compute type. */
#ifndef TAPELINE_CPU_GEMM_VARIANTS_H
#define TAPELINE_CPU_GEMM_VARIANTS_H

#include "backends/cpu/gemm.h"
#include "backends/cpu/packing.h"

/* Some rows and columns of one product of the batch. The pointers are to their first elements. */
typedef struct {
    const void *a, *b, *bias;
    void *out;
    int64_t rows, columns;
} gemm_block;

typedef void gemm_kernel(const gemm *p, const gemm_block *o);

/* Adds to the sum of each filter f and output o, for each term t, its weight times
 * patch[output_at[o] + term_at[t]]. There are three kernels for this, by what their vectors run along:
 *
 *                  a weight is at    a sum is at
 *   ALONG_FILTERS  t panel + f       o sums_pitch + f    the gemm's tiles, for up to one panel of filters
 *   ALONG_OUTPUTS  f weights_pitch + t    f sums_pitch + o    output_at[o] is taken to be o
 *   ALONG_TERMS    f weights_pitch + t    f sums_pitch + o    term_at[t] is taken to be t; reorders the sum
 *
 * The first rounds the filters up to whole vectors, and the second the outputs to STRIP_VECTORS vectors. */
typedef enum { ALONG_FILTERS, ALONG_OUTPUTS, ALONG_TERMS, VECTOR_AXES } vector_axis;
enum { STRIP_VECTORS = 8 };

typedef struct {
    const void *patch, *weights;
    const void *biases; /* one for each filter, from which the sums start; NULL if they have begun */
    void *sums;
    uintptr_t soon[2]; /* addresses from which ALONG_OUTPUTS prefetches as many numbers as it has outputs */
    const int64_t *output_at, *term_at;
    int64_t filters, outputs, terms, weights_pitch, sums_pitch;
    tpn_dtype dtype; /* of the patch. ALONG_FILTERS takes only the compute type */
} patch_product;

typedef bool patch_kernel(const patch_product *s); /* returns false only if no sum is NaN */

/* A compact build has only `block`. */
typedef struct {
    gemm_kernel *block;
    bool (*tiny)(const gemm *p); /* returns false only if no output is NaN */
    box_copier *copy;
    void (*round_to_bf16)(void *floats, int64_t count);
    patch_kernel *along[VECTOR_AXES];
    int64_t width, panel, depth; /* the numbers in a vector, and the columns and rows of a packed panel */
} gemm_variant;

extern const gemm_variant *const tpn_gemm_variants[][2];

static inline const gemm_variant *variant_for(const device *d, tpn_dtype compute) {
    return tpn_gemm_variants[((const cpu_device *)d)->isa][compute == TPN_F64];
}

#endif
