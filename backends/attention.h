/* An attention command as a kernel sees it, on any backend: matrices for each head, and the formulas for
 * their elements. math/attention.h is the contract. */
#ifndef TAPELINE_ATTENTION_H
#define TAPELINE_ATTENTION_H

#include "backends/command.h"

/* The first eight are in the order of a command's inputs. */
typedef enum {
    ATTENTION_QUERY,
    ATTENTION_KEY,
    ATTENTION_VALUE,
    ATTENTION_MASK,
    ATTENTION_DRAWS,
    ATTENTION_G,
    ATTENTION_SAVED,
    ATTENTION_RESULT,
    ATTENTION_QUERY_GRADIENT,
    ATTENTION_KEY_GRADIENT,
    ATTENTION_VALUE_GRADIENT,
    ATTENTION_OPERANDS
} attention_operand;

/* Element [i, j] lies i row + j column elements from data, which is NULL for an operand that is absent. */
typedef struct {
    void *data;
    int64_t row, column;
    tpn_dtype dtype;
} head_matrix;

typedef struct {
    attention_spec spec;
    int64_t queries, keys, width, value_width;
    head_matrix at[ATTENTION_OPERANDS];
} attention_head;

/* It has no pointers to the host, so it can be a GPU kernel's argument. */
typedef struct {
    attention_head first;
    int64_t heads;
    int rank; /* of the leading axes */
    int64_t dim[TPN_MAX_RANK - 2], stride[ATTENTION_OPERANDS][TPN_MAX_RANK - 2];
} attention_problem;

static inline void set_attention_operand(attention_problem *p, int operand, const view *v) {
    if (v->kind != IN_MEMORY) return;
    head_matrix *m = &p->first.at[operand];
    m->data = v->data;
    m->dtype = v->dtype;
    m->row = broadcast_stride(v->layout, p->rank + 2, p->rank);
    m->column = broadcast_stride(v->layout, p->rank + 2, p->rank + 1);
    for (int axis = 0; axis < p->rank; axis++)
        p->stride[operand][axis] = broadcast_stride(v->layout, p->rank + 2, axis);
}

static inline void unpack_attention(attention_problem *p, const command *c) {
    const layout *out = c->out->layout, *value = c->in[ATTENTION_VALUE]->layout,
                 *key = c->in[ATTENTION_KEY]->layout;
    memset(p, 0, sizeof *p);
    p->rank = out->rank - 2;
    p->heads = 1;
    for (int axis = 0; axis < p->rank; axis++)
        p->heads *= p->dim[axis] = out->dim[axis];
    p->first.spec = c->attention;
    p->first.queries = out->dim[p->rank];
    p->first.keys = key->dim[key->rank - 2];
    p->first.width = key->dim[key->rank - 1];
    p->first.value_width = value->dim[value->rank - 1];
    for (int i = 0; i < c->inputs; i++)
        set_attention_operand(p, i, c->in[i]);
    if (c->kind == COMMAND_ATTENTION) {
        set_attention_operand(p, ATTENTION_RESULT, c->out);
        set_attention_operand(p, ATTENTION_SAVED, c->second_out);
        return;
    }
    set_attention_operand(p, ATTENTION_QUERY_GRADIENT, c->out);
    layout l = *out;
    view part = tpn_subview(c->second_out, &l, 0);
    l.dim[p->rank] = p->first.keys;
    for (int operand = ATTENTION_KEY_GRADIENT; operand <= ATTENTION_VALUE_GRADIENT; operand++) {
        l.dim[p->rank + 1] = operand == ATTENTION_KEY_GRADIENT ? p->first.width : p->first.value_width;
        tpn_make_contiguous(&l);
        set_attention_operand(p, operand, &part);
        part.data = (char *)part.data + l.count * element_size(c->compute);
    }
}

/* One operand of a head. Heads are counted row-major. */
INLINE head_matrix matrix_of_head(const attention_problem *p, int operand, int64_t head) {
    head_matrix m = p->first.at[operand];
    int64_t offset = 0;
    for (int axis = p->rank - 1; axis >= 0; head /= p->dim[axis--])
        offset += head % p->dim[axis] * p->stride[operand][axis];
    if (m.data) m.data = (char *)m.data + offset * element_size(m.dtype);
    return m;
}

INLINE void find_head(attention_head *h, const attention_problem *p, int64_t head) {
    *h = p->first;
    for (int operand = 0; operand < ATTENTION_OPERANDS; operand++)
        h->at[operand] = matrix_of_head(p, operand, head);
}

INLINE double *saved_of_row(const attention_head *h, int64_t i) {
    return (double *)h->at[ATTENTION_SAVED].data + i * h->at[ATTENTION_SAVED].row;
}

/* Query i sees no key from this one on. */
INLINE int64_t attention_keys_seen(const attention_head *h, int64_t i) {
    return h->spec.causal ? greatest_i64(least_i64(i + h->spec.query_offset + 1, h->keys), 0) : h->keys;
}

/* Row i's random state, if there is dropout. */
INLINE int64_t attention_state(const attention_head *h, int64_t i) {
    const head_matrix *draws = &h->at[ATTENTION_DRAWS];
    return draws->data ? ((const int64_t *)draws->data)[i * draws->row] : 0;
}

/* Whether dropout keeps key j of a row. It draws as tpn_dropout does. */
INLINE bool attention_keeps(int64_t state, int64_t j, float dropout) {
    return (float)(int32_t)(draw(state, j) >> 40) * 0x1p-24F >= dropout;
}

/* The share of the weights that dropout keeps, or 1 if it keeps none. */
INLINE double attention_kept_share(double dropout) { return dropout < 1 ? 1 - dropout : 1; }

/* attention_exp in two steps: the first gives an argument for the second, and a power of two to multiply that
 * by. The power is made in two parts, so that it may be subnormal. */
INLINE float attention_exp_argument_f32(float score, float max, float *power) {
    float below = score - max;
    bool absent = (below < -104) | (score == -INFINITY);
    float x = choose_f32(absent | (score == max), 0, below);
    float rounded = x * (float)LOG2_E + ROUNDER_F32, n = rounded - ROUNDER_F32;
    *power = from_bits_f32((bits_f32(rounded) + 127 + 64) << 23) * choose_f32(absent, 0, 0x1p-64F);
    return (x - n * LN2_HEAD_F32) - n * LN2_TAIL_F32;
}

/* By Estrin's scheme, in which fewer operations wait for each other than in Horner's. */
INLINE float attention_exp_series_f32(float r) {
    const float c[] = {EXP_F32}, square = r * r;
    static_assert(LENGTH(c) == 6, "the scheme is written out");
    float high = (c[3] + c[2] * r) + square * (c[1] + c[0] * r);
    return 1 + ((r + square * (c[5] + c[4] * r)) + square * square * high);
}

INLINE double attention_exp_argument_f64(double score, double max, double *power) {
    *power = choose(score == -INF, 0, 1);
    return choose((score == -INF) | (score == max), 0, score - max);
}

INLINE double attention_exp_series_f64(double x) { return portable_exp(x); }

#define real float
#define F(name) name##_f32
#include "backends/math/attention.inc"

#define real double
#define F(name) name##_f64
#include "backends/math/attention.inc"

#endif
