/* COMMAND_CONVOLUTION as a window_product. */
#include "backends/cpu/implicit_gemm.h"

static grouped_array by_groups(const view *v, const int64_t *stride) {
    return (grouped_array){{v->data, v->dtype, 0, {stride[1], stride[2], stride[3], stride[4]}}, stride[0]};
}

static void set_window_product(window_product *p, const command *c) {
    const int64_t *dim = c->out->layout->dim, *out = c->out->layout->stride;
    *p = (window_product){.chunks = dim[0],
                          .groups = dim[1],
                          .samples = dim[2],
                          .filters = dim[3],
                          .channels = c->in[0]->layout->dim[2],
                          .chunk_terms = c->convolution.chunk_terms,
                          .chunk_stride = out[0],
                          .axis = {c->convolution.down, c->convolution.across},
                          .image = by_groups(c->in[0], c->in[0]->layout->stride),
                          .weights = by_groups(c->in[1], c->in[1]->layout->stride),
                          .out = by_groups(c->out, (int64_t[]){out[1], out[3], out[2], out[4], out[5]}),
                          .compute = c->compute,
                          .rules = c->convolution.rules};
    p->chunk_terms = least_i64(p->chunk_terms, terms_in_window(p));
    if (c->inputs < 3) return;
    const int64_t *bias = c->in[2]->layout->stride;
    p->bias = by_groups(c->in[2], (int64_t[]){bias[0], bias[1], 0, 0, 0});
}

static int64_t convolution_workspace_bytes(const device *d, const command *c) {
    window_product p;
    set_window_product(&p, c);
    return tpn_implicit_gemm_workspace(d, &p);
}

static void convolution_kernel(device *d, const command *c) {
    if (c->guarded && d->fault.status != TPN_OK) return;
    window_product p;
    set_window_product(&p, c);
    tpn_implicit_gemm(d, &p, c->workspace);
}

const cpu_kernel tpn_cpu_convolution = {COMMAND_CONVOLUTION, convolution_kernel,
                                        IS_COMPACT ? NULL : convolution_workspace_bytes};
