/* The lines of edge_table.tsv, whose format edge_table.c gives. */
#ifndef TAPELINE_TESTS_EDGE_CASES_H
#define TAPELINE_TESTS_EDGE_CASES_H

#include "tests/harness.h"

enum { EDGE_CASES = 1024, EDGE_LENGTH = 4, EDGE_INPUTS = 3 };

typedef struct {
    int length;
    double at[EDGE_LENGTH];
} numbers;

typedef struct {
    char op[16];
    tpn_dtype dtype;
    int line, inputs;
    numbers arguments, input[EDGE_INPUTS], seed, value, gradient[EDGE_INPUTS], slack;
} edge_case;

/* All of them, in scratch memory. */
const edge_case *read_edge_cases(void);

/* The op on the vectors that lie along an axis of the matrices x. The result keeps that axis. */
tpn_tensor apply_edge_case(const edge_case *c, const tpn_tensor *x, int axis);

#endif
