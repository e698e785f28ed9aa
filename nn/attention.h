/* What the fused op in attention.c shares with the gradients in attention_composed.c. */
#ifndef TAPELINE_NN_ATTENTION_H
#define TAPELINE_NN_ATTENTION_H

#include "autograd/ops/ops.h"

/* The op's inputs on the tape. The mask may be left out. */
enum { QUERY_INPUT, KEY_INPUT, VALUE_INPUT, MASK_INPUT, ATTENTION_INPUTS };

/* What it records beside them. backends/math/attention.h describes both tensors. */
typedef struct {
    attention_spec spec;
    tensor *draws; /* or NULL */
    tensor *saved; /* NULL if there were no keys or the result is empty */
} attention_args;

static inline int64_t dim_from_end(const tensor *t, int back) { return dim_of(t, rank_of(t) - back); }

/* Sets the gradients of the input that is asked for and those after it, from ops on all the scores. */
void tpn_compose_attention_gradients(const request *r, tpn_tensor gradients[ATTENTION_INPUTS]);

#endif
