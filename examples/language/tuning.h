/* Fine-tuning: a compiled step that teaches an adapter the next token in sequences of a text. */
#ifndef LANGUAGE_TUNING_H
#define LANGUAGE_TUNING_H

#include "examples/language/transformer.h"

typedef struct {
    const transformer *net;
    tpn_params *params;
    tpn_optimizer *adamw;
    tpn_tensor sequences; /* what a step reads: TPN_I32 [batch, length + 1] */
    tpn_tensor loss;      /* and what it leaves */
} tuner;

/* For tpn_compile. Each token of a sequence is the label for those before it. */
static inline void tuning_step(void *user) {
    tuner *t = user;
    tpn_tensor logits = all_logits(t->net, tpn_slice(t->sequences, 1, 0, -1, 1));
    t->loss = tpn_cross_entropy(logits, tpn_slice(t->sequences, 1, 1, TPN_END, 1));
    tpn_zero_grad(t->params);
    tpn_backward(t->loss);
    tpn_clip_grad_norm(t->params, 1, 2);
    tpn_step_if_loss_finite(t->adamw, t->loss);
}

#endif
