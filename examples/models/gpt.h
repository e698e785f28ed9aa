/* A small GPT: embeddings of tokens and places, pre-norm blocks of causal attention and an MLP, and a
 * head. */
#ifndef MODELS_GPT_H
#define MODELS_GPT_H

#include <tapeline.h>

enum { GPT_BLOCKS = 4, GPT_WIDTH = 128, GPT_HEADS = 4, GPT_CONTEXT = 64 };

typedef struct {
    tpn_layer norm1, qkv, mix; /* attention */
    tpn_layer norm2, up, down; /* the MLP */
} gpt_block;

typedef struct {
    tpn_layer tokens, places;
    gpt_block blocks[GPT_BLOCKS];
    tpn_layer norm, head;
} gpt;

gpt make_gpt(tpn_params *params, int64_t vocabulary);

/* Tokens [n, length], for a length up to GPT_CONTEXT, to scores for the token after each:
 * [n, length, vocabulary]. */
tpn_tensor run_gpt(const gpt *net, tpn_tensor tokens);

#endif
