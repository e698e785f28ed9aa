/* A convolution one output at a time. This is all that a compact build has, and it repairs NaNs. */
#include "backends/cpu/window_product.h"

#include "backends/cpu/gemm.h"

/* Only the member of the compute type is used, since double may be slow. */
typedef struct {
    float as_float;
    double as_double;
} running_sum;

/* Adds weight w times image element x, which is +0 unless it is inside. Returns whether the sum is NaN. */
static bool add_term(const window_product *p, running_sum *sum, int64_t w, int64_t x, bool inside,
                     bool skips_zeros) {
    const box_array *image = &p->image.first, *weights = &p->weights.first;
    if (p->compute == TPN_F64) {
        double a = ((const double *)weights->data)[w], b = inside ? ((const double *)image->data)[x] : 0;
        if (!skips_zeros || (a != 0 && b != 0)) sum->as_double = fma(a, b, sum->as_double);
        return isnan(sum->as_double);
    }
    float a = read_element_f32(weights->dtype, weights->data, w);
    float b = inside ? read_element_f32(image->dtype, image->data, x) : 0;
    if (p->rules.bf16_factors) a = round_to_bf16(a), b = round_to_bf16(b);
    if (!skips_zeros || (a != 0 && b != 0)) sum->as_float = fused_f32(a, b, sum->as_float);
    return isnan(sum->as_float);
}

static int64_t offset_in_group(const grouped_array *x, int64_t group, const int64_t *at) {
    return group * x->group_stride + offset_in_box(&x->first, at);
}

static double chain_of_terms(const window_product *p, int64_t chunk, int64_t group, const int64_t *at,
                             bool skips_zeros) {
    const window_axis *down = &p->axis[0], *across = &p->axis[1];
    const box_array *bias = &p->bias.first;
    double start =
        bias->data ? read_element_f64(bias->dtype, bias->data, offset_in_group(&p->bias, group, at)) : 0;
    running_sum sum = {(float)start, start};
    int64_t first = chunk * p->chunk_terms, count = least_i64(p->chunk_terms, terms_in_window(p) - first);
    if (count <= 0) return start;
    int64_t tap[] = {at[0], first / across->taps / down->taps, first / across->taps % down->taps,
                     first % across->taps};
    for (; count > 0; count--) {
        int64_t input[] = {at[1], tap[1], at[2] * down->stride + tap[2] * down->dilation - down->padding,
                           at[3] * across->stride + tap[3] * across->dilation - across->padding};
        bool inside = input[2] >= 0 && input[2] < down->size && input[3] >= 0 && input[3] < across->size;
        int64_t x = inside ? offset_in_group(&p->image, group, input) : 0;
        if (add_term(p, &sum, offset_in_group(&p->weights, group, tap), x, inside, skips_zeros)) break;
        if (++tap[3] == across->taps) tap[3] = 0, tap[2]++;
        if (tap[2] == down->taps) tap[2] = 0, tap[1]++;
    }
    return p->compute == TPN_F64 ? sum.as_double : (double)sum.as_float;
}

double tpn_serial_sum(const window_product *p, int64_t chunk, int64_t group, const int64_t *at) {
    double sum = chain_of_terms(p, chunk, group, at, false);
    return p->rules.strong_zero && isnan(sum) ? chain_of_terms(p, chunk, group, at, true) : sum;
}

static void compute_outputs(const void *job, int64_t begin, int64_t end) {
    const window_product *p = job;
    const int64_t dim[] = {p->chunks,  p->groups,          p->filters,
                           p->samples, p->axis[0].outputs, p->axis[1].outputs};
    for (int64_t index = begin; index < end; index++) {
        int64_t at[6], rest = index;
        for (int axis = 5; axis >= 0; axis--) {
            at[axis] = rest % dim[axis];
            rest /= dim[axis];
        }
        double sum = tpn_serial_sum(p, at[0], at[1], at + 2);
        write_element_f64(p->out.first.dtype, p->out.first.data,
                          at[0] * p->chunk_stride + offset_in_group(&p->out, at[1], at + 2),
                          p->rules.bf16_result ? (double)round_to_bf16((float)sum) : sum);
    }
}

void tpn_convolve_serially(device *d, const window_product *p) {
    int64_t outputs =
        p->chunks * p->groups * p->filters * p->samples * p->axis[0].outputs * p->axis[1].outputs;
    tpn_parallel_for(d, outputs, outputs * least_i64(p->chunk_terms + 1, 1024), compute_outputs, p);
}
