/* COMMAND_LINALG as the kernels of math/linalg.h take it. */
#ifndef TAPELINE_BACKENDS_LINALG_H
#define TAPELINE_BACKENDS_LINALG_H

#include "backends/command.h"
#include "backends/math/linalg.h"

/* A matrix of fewer rows never goes to LAPACK or cuSOLVER, and so has the same bits everywhere. */
enum { LARGE_MATRIX_ROWS = 128 };

static inline const view *right_hand_side_of(const command *c) {
    return goes_by_columns((linalg_kind)c->code) && c->code != LINALG_COFACTORS ? c->in[1] : NULL;
}

static inline const view *pivots_of(const command *c) {
    return c->code >= LINALG_SOLVE_LU ? c->in[c->inputs - 1] : NULL;
}

static inline void unpack_linalg_operand(linalg_operand *x, const view *v) {
    x->data = v ? v->data : NULL;
    x->batch = v ? (ptrdiff_t)broadcast_stride(v->layout, 3, 0) : 0;
    x->row = v ? (ptrdiff_t)broadcast_stride(v->layout, 3, 1) : 0;
    x->column = v ? (ptrdiff_t)broadcast_stride(v->layout, 3, 2) : 0;
}

static inline linalg_problem unpack_linalg(const command *c) {
    linalg_problem p;
    p.kind = (linalg_kind)c->code;
    p.strong_zero = c->strong_zero;
    p.batch = (ptrdiff_t)c->out->layout->dim[0];
    p.n = (ptrdiff_t)c->out->layout->dim[1];
    p.columns = (ptrdiff_t)c->out->layout->dim[2];
    unpack_linalg_operand(&p.a, c->in[0]);
    unpack_linalg_operand(&p.b, right_hand_side_of(c));
    unpack_linalg_operand(&p.pivots, pivots_of(c));
    p.out = c->out->data;
    p.out_pivots = c->second_out ? (int32_t *)c->second_out->data : NULL;
    return p;
}

#endif
