/* Running a program with the library, in float64. */
#ifndef PLAYGROUND_EVALUATE_H
#define PLAYGROUND_EVALUATE_H

#include "program.h"

typedef struct {
    program *program;
    tpn_context *ctx;
    tpn_tensor inputs[MAX_TENSORS]; /* the leaves, with the values that are written */
    tpn_tensor values[POOL_SIZE];   /* by node, from the latest compute() */
    tpn_tensor loss;                /* of the first one */
} evaluation;

/* Makes the inputs and the constants, and computes once. Returns whether the program has no mistake. */
bool evaluate(evaluation *e, program *p, tpn_context *ctx);

/* Computes every line again from these inputs, and returns the output. It reads no value and makes none on
 * the host, so it can be captured. A failure is a mistake at its op. */
tpn_tensor compute(evaluation *e, const tpn_tensor *inputs);

/* What backward starts from: the output as one float64, which is its sum unless it is a scalar. */
tpn_tensor loss_of(const evaluation *e, tpn_tensor output);

static inline tpn_tensor value_of(const evaluation *e, const node *n) {
    return e->values[n - e->program->nodes];
}

static inline bool is_same_tensor(tpn_tensor a, tpn_tensor b) {
    return a.ctx == b.ctx && a.slot == b.slot && a.generation == b.generation;
}

/* Makes the context's error, if it has one, a mistake at that node. Returns whether all is well. */
bool check_library(const evaluation *e, const node *n);

#endif
