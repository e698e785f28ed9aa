/* COMMAND_STANDARDIZE and its gradient, which take each row through all its steps while it is in the first
 * cache. A compact build has neither. Gain: 1.1x on gpt, on a Xeon. */
#include "backends/cpu/inner_loops.h"

#ifndef TPN_COMPACT

typedef struct {
    const command *c;
    int64_t length;
    const float *weight, *bias; /* as long as a row */
    double *mean, *inverse;
} rows_job;

/* The sum of a chunk, in the order that command.h sets. */
INLINE double chunk_sum(const double *terms, int64_t n) {
    double lanes[LANES] = {0};
    for (; n >= LANES; n -= LANES, terms += LANES) {
        SIMD for (int l = 0; l < LANES; l++) lanes[l] += terms[l];
    }
    for (int64_t l = 0; l < n; l++)
        lanes[l] += terms[l];
    SIMD for (int l = 0; l < 16; l++) lanes[l] += lanes[l + 16];
    SIMD for (int l = 0; l < 8; l++) lanes[l] += lanes[l + 8];
    SIMD for (int l = 0; l < 4; l++) lanes[l] += lanes[l + 4];
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

INLINE float *row_in(const view *v, const rows_job *job, int64_t row) {
    return (float *)v->data + row * job->length;
}

INLINE void standardize_row(const rows_job *job, int64_t row) {
    int64_t n = job->length;
    const float *x = row_in(job->c->in[0], job, row), *weight = job->weight, *bias = job->bias;
    float *out = row_in(job->c->out, job, row);
    double finite[CHUNK], squares[CHUNK];
    SIMD for (int64_t i = 0; i < n; i++) finite[i] = substitute_inf(x[i], INF_SUBSTITUTE);
    double mean = job->mean[row] = chunk_sum(finite, n) / (double)n;
    SIMD for (int64_t i = 0; i < n; i++) squares[i] = squared(finite[i] - mean);
    double inverse = job->inverse[row] = inverse_spread(chunk_sum(squares, n), (double)n, job->c->epsilon);
    SIMD for (int64_t i = 0; i < n; i++) {
        out[i] = (float)affine_in_float((finite[i] - mean) * inverse, weight[i], bias[i]);
    }
}

INLINE void differentiate_row(const rows_job *job, int64_t row) {
    const command *c = job->c;
    int64_t n = job->length;
    const float *x = row_in(c->in[0], job, row), *g = row_in(c->in[2], job, row), *weight = job->weight;
    float *out = row_in(c->out, job, row), *products = c->second_out ? row_in(c->second_out, job, row) : out;
    double mean = job->mean[row], inverse = job->inverse[row], scaled[CHUNK], terms[CHUNK];
    SIMD for (int64_t i = 0; i < n; i++) {
        double y = deviation(x[i], mean) * inverse;
        scaled[i] = times_in_float(g[i], weight[i]);
        terms[i] = chain_mul_f64(scaled[i], y);
        products[i] = (float)times_in_float(g[i], y);
    }
    double share = 1 / (double)n, g_mean = chunk_sum(scaled, n) * share,
           gy_mean = chunk_sum(terms, n) * share;
    SIMD for (int64_t i = 0; i < n; i++) {
        out[i] = (float)standardize_backward(x[i], mean, inverse, scaled[i], g_mean, gy_mean);
    }
}

INLINE void take_rows(const rows_job *job, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++) {
        if (job->c->kind == COMMAND_STANDARDIZE)
            standardize_row(job, row);
        else
            differentiate_row(job, row);
    }
}

static void rows_plain(const void *job, int64_t begin, int64_t end) { take_rows(job, begin, end); }
#ifdef HAS_X86_VARIANTS
TARGET_AVX2 static void rows_avx2(const void *job, int64_t begin, int64_t end) { take_rows(job, begin, end); }
TARGET_AVX512 static void rows_avx512(const void *job, int64_t begin, int64_t end) {
    take_rows(job, begin, end);
}
#endif

/* A weight or a bias. One that is a single number is first repeated in the buffer. */
static const float *whole_row(const view *v, float *buffer, int64_t n) {
    if (v->kind != IMMEDIATE) return v->data;
    for (int64_t i = 0; i < n; i++)
        buffer[i] = read_element_f32(v->dtype, v->data, 0);
    return buffer;
}

void tpn_cpu_standardize(device *d, const command *c) {
    const view *moments = c->kind == COMMAND_STANDARDIZE ? c->second_out : c->in[3];
    int64_t rows = moments->layout->count / 2, n = c->out->layout->count / rows;
    float weight[CHUNK], bias[CHUNK];
    rows_job job = {c, n, whole_row(c->in[1], weight, n), .mean = moments->data,
                    .inverse = (double *)moments->data + rows};
    if (c->kind == COMMAND_STANDARDIZE) job.bias = whole_row(c->in[2], bias, n);
    void (*run)(const void *, int64_t, int64_t) = rows_plain;
#ifdef HAS_X86_VARIANTS
    instruction_set isa = ((const cpu_device *)d)->isa;
    if (isa != ISA_PLAIN) run = isa == ISA_AVX512 ? rows_avx512 : rows_avx2;
#endif
    tpn_parallel_for(d, rows, 4 * c->out->layout->count, run, &job);
}

#endif
