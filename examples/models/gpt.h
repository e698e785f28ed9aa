/* A small GPT: embeddings of tokens and places, pre-norm blocks of causal attention and an MLP, and a
 * head. */
#ifndef MODELS_GPT_H
#define MODELS_GPT_H

#include <tapeline.h>

enum { GPT_MAX_BLOCKS = 12, GPT_CONTEXT = 64 };

typedef struct {
    int blocks; /* at most GPT_MAX_BLOCKS */
    int64_t width, heads, context, vocabulary;
} gpt_sizes;

#define SMALL_GPT(tokens) \
    ((gpt_sizes){.blocks = 4, .width = 128, .heads = 4, .context = GPT_CONTEXT, .vocabulary = (tokens)})

typedef struct {
    tpn_layer norm1, qkv, mix; /* attention */
    tpn_layer norm2, up, down; /* the MLP */
} gpt_block;

typedef struct {
    gpt_sizes sizes;
    tpn_layer tokens, places;
    gpt_block blocks[GPT_MAX_BLOCKS];
    tpn_layer norm, head;
} gpt;

gpt make_sized_gpt(tpn_params *params, gpt_sizes sizes);
gpt make_gpt(tpn_params *params, int64_t vocabulary); /* a SMALL_GPT */

/* Tokens [n, length], for a length up to the context, to scores for the token after each:
 * [n, length, vocabulary]. */
tpn_tensor run_gpt(const gpt *net, tpn_tensor tokens);

#endif
