/* The arithmetic of fused attention, which every backend follows. */
#ifndef TAPELINE_MATH_ATTENTION_H
#define TAPELINE_MATH_ATTENTION_H

#include "backends/math/formulas.h"

typedef struct {
    double scale, dropout;
    int64_t query_offset;
    bool causal, mixed_precision;
} attention_spec;

#endif
