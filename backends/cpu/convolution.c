/* COMMAND_CONVOLUTION. */
#include "backends/cpu/product_terms.h"

/* The output at [chunk, group, sample, filter, down, across], with or without the terms that have a factor of
 * 0. */
static double serial_convolution(const command *c, const int64_t *at, bool skips_zeros) {
    const window_axis *down = &c->convolution.down, *across = &c->convolution.across;
    const view *image = c->in[0], *filters = c->in[1], *biases = c->inputs == 3 ? c->in[2] : NULL;
    const int64_t *is = image->layout->stride, *fs = filters->layout->stride;
    product_rules rules = c->convolution.rules;
    int64_t taps = down->taps * across->taps, first = at[0] * c->convolution.chunk_terms;
    int64_t end = first + least_i64(c->convolution.chunk_terms, image->layout->dim[2] * taps - first);
    double sum = biases
                     ? read_element_f64(biases->dtype, biases->data,
                                        at[1] * biases->layout->stride[0] + at[3] * biases->layout->stride[1])
                     : 0;
    for (int64_t term = first; term < end && !isnan(sum); term++) {
        int64_t channel = term / taps, u = term % taps / across->taps, v = term % across->taps;
        int64_t i = at[4] * down->stride + u * down->dilation - down->padding;
        int64_t j = at[5] * across->stride + v * across->dilation - across->padding;
        bool inside = i >= 0 && i < down->size && j >= 0 && j < across->size;
        double x =
            inside
                ? read_factor(image, at[1] * is[0] + at[2] * is[1] + channel * is[2] + i * is[3] + j * is[4],
                              rules)
                : 0;
        double w = read_factor(
            filters, at[1] * fs[0] + at[3] * fs[1] + channel * fs[2] + u * fs[3] + v * fs[4], rules);
        if (!skips_zeros || (x != 0 && w != 0)) sum = add_term(c->compute, w, x, sum);
    }
    return sum;
}

static void convolve_serially(const void *job, int64_t begin, int64_t end) {
    const command *c = job;
    const layout *out = c->out->layout;
    for (int64_t index = begin; index < end; index++) {
        int64_t at[6], offset = 0, rest = index;
        for (int axis = 5; axis >= 0; axis--) {
            at[axis] = rest % out->dim[axis];
            rest /= out->dim[axis];
            offset += at[axis] * out->stride[axis];
        }
        double sum = serial_convolution(c, at, false);
        if (isnan(sum) && c->convolution.rules.strong_zero) sum = serial_convolution(c, at, true);
        write_sum(c->out, offset, sum, c->convolution.rules);
    }
}

static void convolution_kernel(device *d, const command *c) {
    if (c->guarded && d->fault.status != TPN_OK) return;
    tpn_parallel_for(d, c->out->layout->count, c->out->layout->count * 64, convolve_serially, c);
}

const cpu_kernel tpn_cpu_convolution = {COMMAND_CONVOLUTION, convolution_kernel, NULL};
