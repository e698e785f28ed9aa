/* A convolution, as the CPU's kernels see it. */
#ifndef TAPELINE_CPU_WINDOW_PRODUCT_H
#define TAPELINE_CPU_WINDOW_PRODUCT_H

#include "backends/cpu/packing.h"

typedef struct {
    box_array first; /* the first group */
    int64_t group_stride;
} grouped_array;

/* COMMAND_CONVOLUTION, but that each output may have its own bias, which may be the output itself. */
typedef struct {
    int64_t chunks, groups, filters, samples, channels, chunk_terms, chunk_stride;
    window_axis axis[2];     /* down and across */
    grouped_array image;     /* [samples, channels, down, across] */
    grouped_array weights;   /* [filters, channels, taps down, taps across] */
    grouped_array bias, out; /* [filters, samples, outputs down, outputs across]. No bias has no data */
    tpn_dtype compute;
    product_rules rules;
} window_product;

static inline int64_t terms_in_window(const window_product *p) {
    return p->channels * p->axis[0].taps * p->axis[1].taps;
}

/* The sum of one output, repaired but not yet rounded, exactly as command.h defines it. */
double tpn_serial_sum(const window_product *p, int64_t chunk, int64_t group, const int64_t *at);

/* Computes every output in that way. */
void tpn_convolve_serially(device *d, const window_product *p);

#endif
