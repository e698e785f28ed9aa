/* GPT-2 and Llama. The weights are frozen and may be 16-bit; all that is computed is float32. */
#ifndef LANGUAGE_TRANSFORMER_H
#define LANGUAGE_TRANSFORMER_H

#include "examples/language/config.h"

/* x weight^T + bias, and with an adapter, + scale x down^T up^T. */
typedef struct {
    tpn_tensor weight, bias; /* [out, in] and [out] */
    tpn_tensor down, up;     /* [rank, in] and [out, rank], or TPN_NONE */
    double scale;
} projection;

typedef struct {
    tpn_layer norms[2];
    projection projections[PROJECTIONS];
    tpn_tensor keys, values; /* the cache: [1, key_heads, 1, capacity, head_width] */
} transformer_block;

typedef struct {
    model_config config;
    tpn_tensor tokens, places, frequencies, head;
    tpn_layer last_norm;
    transformer_block *blocks;
    int64_t cached; /* the tokens that the cache holds */
} transformer;

/* "transformer.h.3.attn.c_attn", for that body, block and member. A negative block gives body and member. */
typedef struct {
    char text[128];
} module_name;
module_name name_of_module(const model_config *c, const char *body, int block, const char *member);

/* `dtype` is the name of one to convert the weights to, or NULL. Exits with a message if they do not fit the
 * config. Free `blocks` afterwards. */
transformer open_transformer(tpn_context *ctx, const char *folder, model_config config, const char *dtype);

/* The logits [batch, length, vocabulary] for what follows each of the ids [batch, length]. */
tpn_tensor all_logits(const transformer *net, tpn_tensor ids);

/* Makes an empty cache for so many tokens, in the current scope. */
void start_cache(transformer *net, int64_t capacity);

/* Adds ids [length] to the cache, and returns the logits [vocabulary] for what follows the last. */
tpn_tensor next_logits(transformer *net, tpn_tensor ids);

#endif
