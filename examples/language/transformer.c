#include "examples/language/transformer.h"

#include <string.h>

#include "examples/support/array.h"
#include "examples/support/hub.h"

/* A longer prompt goes through in pieces, which bounds its memory. */
enum { LONGEST_PIECE = 256 };

/* ---- Opening ---- */

module_name name_of_module(const model_config *c, const char *body, int block, const char *member) {
    module_name name;
    if (block < 0)
        snprintf(name.text, sizeof name.text, "%s%s", body, member);
    else
        snprintf(name.text, sizeof name.text, "%s%s.%d.%s", body, c->names->blocks, block, member);
    return name;
}

static tpn_layer take_norm(const model_config *c, tpn_params *params, module_name name) {
    tpn_layer norm =
        tpn_layer_norm_layer(params, name.text, c->width, &(tpn_layer_options){.no_bias = !c->is_gpt2});
    return (tpn_layer){tpn_cast(norm.weight, TPN_F32), c->is_gpt2 ? tpn_cast(norm.bias, TPN_F32) : TPN_NONE};
}

static tpn_tensor take_tensor(tpn_context *ctx, tpn_params *params, module_name module, const char *member,
                              tpn_shape shape) {
    char name[sizeof module.text + 8];
    snprintf(name, sizeof name, "%s.%s", module.text, member);
    return tpn_layer_param(params, name, tpn_expand(tpn_scalar(ctx, TPN_F32, 0), shape));
}

/* GPT-2 stores its weights as [in, out]. */
static projection take_projection(tpn_context *ctx, const model_config *c, tpn_params *params,
                                  module_name name, int role) {
    int64_t width = c->width, hidden = c->hidden_width;
    int64_t queries = (int64_t)c->heads * c->head_width, keys = (int64_t)c->key_heads * c->head_width;
    const int64_t sizes[PROJECTIONS][2] = {[QUERY] = {width, c->is_gpt2 ? 3 * queries : queries},
                                           [KEY] = {width, keys},
                                           [VALUE] = {width, keys},
                                           [MIX] = {queries, width},
                                           [GATE] = {width, hidden},
                                           [UP] = {width, hidden},
                                           [DOWN] = {hidden, width}};
    int64_t in = sizes[role][0], out = sizes[role][1];
    if (c->is_gpt2) {
        tpn_tensor weight = tpn_transpose(take_tensor(ctx, params, name, "weight", TPN_SHAPE(in, out)), 0, 1);
        return (projection){weight, .bias = take_tensor(ctx, params, name, "bias", TPN_SHAPE(out))};
    }
    tpn_layer_options options = {.no_bias = !(role <= MIX ? c->attention_bias : c->mlp_bias)};
    tpn_layer layer = tpn_linear_layer(params, name.text, in, out, &options);
    return (projection){layer.weight, .bias = layer.bias};
}

/* In radians a token: [head_width / 2]. */
static tpn_tensor rotary_frequencies(tpn_context *ctx, const model_config *c) {
    tpn_tensor plain = tpn_rotary_angles(tpn_scalar(ctx, TPN_I64, 1), c->head_width, c->rotary.base);
    if (c->rotary.stretch == 0) return plain;
    tpn_tensor turns = tpn_mul_scalar(plain, c->rotary.first_context / 6.283185307179586);
    tpn_tensor kept = tpn_div_scalar(tpn_add_scalar(turns, -c->rotary.slow_turns),
                                     c->rotary.fast_turns - c->rotary.slow_turns);
    return tpn_lerp(tpn_div_scalar(plain, c->rotary.stretch), plain, tpn_clamp(kept, 0, 1));
}

static tpn_params *open_frozen(tpn_context *ctx, const char *folder, const model_config *c,
                               const char *dtype) {
    /* Older files also hold the causal masks and the frequencies. */
#define CONSTANTS "*.attn.bias|*.attn.masked_bias|*.inv_freq"
    tpn_open_params_options options = {
        .frozen = true, .convert = dtype != NULL, .skip = c->tied ? CONSTANTS "|lm_head.weight" : CONSTANTS};
    while (dtype && strcmp(tpn_dtype_name(options.dtype), dtype) != 0)
        options.dtype++;
    return open_weights(ctx, folder, &options);
}

transformer open_transformer(tpn_context *ctx, const char *folder, model_config config, const char *dtype) {
    transformer net = {config, .blocks = zeroed_array((size_t)config.blocks, sizeof *net.blocks)};
    const model_config *c = &net.config;
    const module_names *names = c->names;
    tpn_params *params = open_frozen(ctx, folder, c, dtype);
    /* A model that was saved without its head has no prefix. */
    const char *body =
        tpn_params_has(params, name_of_module(c, names->tokens, -1, ".weight").text) ? "" : names->body;

    net.tokens = tpn_embedding_layer(params, name_of_module(c, body, -1, names->tokens).text, c->vocabulary,
                                     c->width, NULL)
                     .weight;
    if (c->is_gpt2)
        net.places = tpn_embedding_layer(params, name_of_module(c, body, -1, names->places).text, c->context,
                                         c->width, NULL)
                         .weight;
    else
        net.frequencies = rotary_frequencies(ctx, c);
    for (int i = 0; i < c->blocks; i++) {
        for (int n = 0; n < 2; n++)
            net.blocks[i].norms[n] = take_norm(c, params, name_of_module(c, body, i, names->norms[n]));
        for (int role = 0; role < PROJECTIONS; role++)
            if (names->projections[role])
                net.blocks[i].projections[role] = take_projection(
                    ctx, c, params, name_of_module(c, body, i, names->projections[role]), role);
        fail_on_error(ctx);
    }
    module_name spare = name_of_module(c, body, c->blocks, names->norms[0]);
    if (tpn_params_has(params, name_of_module(c, spare.text, -1, ".weight").text))
        fail("the model's file has \"%s\", but config.json has only %d blocks", spare.text, c->blocks);
    net.last_norm = take_norm(c, params, name_of_module(c, body, -1, names->last_norm));
    tpn_layer_options no_bias = {.no_bias = true};
    net.head =
        c->tied ? net.tokens : tpn_linear_layer(params, "lm_head", c->width, c->vocabulary, &no_bias).weight;
    fail_on_error(ctx);
    return net;
}

/* ---- Running ---- */

/* Where the tokens of one call are in their text. */
typedef struct {
    bool uses_cache;
    int64_t first;
    tpn_tensor cos, sin; /* [length, head_width / 2], for Llama */
} placement;

static tpn_tensor project(tpn_tensor x, const projection *p) {
    tpn_tensor y = tpn_linear(x, p->weight, p->bias);
    if (p->scale == 0) return y;
    return tpn_add(y,
                   tpn_linear(tpn_mul_scalar(tpn_linear(x, p->down, TPN_NONE), p->scale), p->up, TPN_NONE));
}

static tpn_tensor normed(const model_config *c, tpn_tensor x, tpn_layer norm) {
    return c->is_gpt2 ? tpn_layer_norm(x, norm.weight, norm.bias, c->epsilon)
                      : tpn_rms_norm(x, norm.weight, c->epsilon);
}

/* [batch, length, heads head_width] to [batch, key_heads, heads / key_heads, length, head_width]. Keys and
 * values so broadcast over the queries that share them. */
static tpn_tensor split_heads(const model_config *c, tpn_tensor x) {
    tpn_shape split = TPN_SHAPE(tpn_dim(x, 0), tpn_dim(x, 1), c->key_heads, -1, c->head_width);
    return tpn_permute(tpn_reshape(x, split), TPN_AXES(0, 2, 3, 1, 4));
}

/* Writes x to its place in the cache, and returns all that is there up to its end. */
static tpn_tensor through_cache(tpn_tensor cache, tpn_tensor x, int64_t first) {
    int64_t end = first + tpn_dim(x, -2);
    tpn_copy(tpn_slice(cache, -2, first, end, 1), x);
    return tpn_slice(cache, -2, 0, end, 1);
}

static tpn_tensor attend(const model_config *c, const transformer_block *block, tpn_tensor x,
                         const placement *at) {
    tpn_tensor parts[3], joined = project(x, &block->projections[QUERY]);
    for (int role = QUERY; role <= VALUE; role++) {
        if (c->is_gpt2)
            parts[role] = tpn_slice(joined, -1, (int64_t)role * c->width, (int64_t)(role + 1) * c->width, 1);
        else
            parts[role] = role == QUERY ? joined : project(x, &block->projections[role]);
        parts[role] = split_heads(c, parts[role]);
        if (!c->is_gpt2 && role != VALUE) parts[role] = tpn_rotary(parts[role], at->cos, at->sin);
    }
    if (at->uses_cache) {
        parts[KEY] = through_cache(block->keys, parts[KEY], at->first);
        parts[VALUE] = through_cache(block->values, parts[VALUE], at->first);
    }
    tpn_attention_options causal = {.causal = true, .query_offset = at->first};
    tpn_tensor heads =
        tpn_permute(tpn_attention(parts[QUERY], parts[KEY], parts[VALUE], &causal), TPN_AXES(0, 3, 1, 2, 4));
    return project(tpn_reshape(heads, TPN_SHAPE(tpn_dim(x, 0), tpn_dim(x, 1), -1)), &block->projections[MIX]);
}

static tpn_tensor feed_forward(const model_config *c, const transformer_block *block, tpn_tensor x) {
    tpn_tensor up = project(x, &block->projections[UP]);
    tpn_tensor hidden =
        c->is_gpt2 ? c->activation(up) : tpn_mul(c->activation(project(x, &block->projections[GATE])), up);
    return project(hidden, &block->projections[DOWN]);
}

/* ids [batch, length] to [batch, length, width]. With the cache, it gives only the last token's row. */
static tpn_tensor run_blocks(const transformer *net, tpn_tensor ids, placement at) {
    const model_config *c = &net->config;
    tpn_tensor x = tpn_cast(tpn_embedding(ids, net->tokens, NULL), TPN_F32);
    if (c->is_gpt2) {
        x = tpn_add(x, tpn_cast(tpn_slice(net->places, 0, at.first, at.first + tpn_dim(ids, 1), 1), TPN_F32));
    } else {
        tpn_tensor positions = tpn_add_scalar(tpn_arange(x.ctx, TPN_F32, tpn_dim(ids, 1)), (double)at.first);
        tpn_tensor angles = tpn_mul(tpn_unsqueeze(positions, 1), net->frequencies);
        at.cos = tpn_cos(angles);
        at.sin = tpn_sin(angles);
    }
    /* With the cache nothing is learned, so all but x can go after each half of a block. */
    tpn_scope scope = at.uses_cache ? tpn_begin_inference(x.ctx) : (tpn_scope){0};
    for (const transformer_block *block = net->blocks; block < net->blocks + c->blocks; block++) {
        x = tpn_add(x, attend(c, block, normed(c, x, block->norms[0]), &at));
        if (at.uses_cache && block == net->blocks + c->blocks - 1) x = tpn_unsqueeze(tpn_select(x, 1, -1), 1);
        if (at.uses_cache) tpn_restart(scope, 1, &x);
        x = tpn_add(x, feed_forward(c, block, normed(c, x, block->norms[1])));
        if (at.uses_cache) tpn_restart(scope, 1, &x);
    }
    if (at.uses_cache) tpn_end_detach(scope, 1, &x);
    return x;
}

static tpn_tensor logits_of(const transformer *net, tpn_tensor x) {
    return tpn_linear(normed(&net->config, x, net->last_norm), net->head, TPN_NONE);
}

tpn_tensor all_logits(const transformer *net, tpn_tensor ids) {
    return logits_of(net, run_blocks(net, ids, (placement){0}));
}

void start_cache(transformer *net, int64_t capacity) {
    tpn_shape shape = TPN_SHAPE(1, net->config.key_heads, 1, capacity, net->config.head_width);
    for (int i = 0; i < net->config.blocks; i++) {
        net->blocks[i].keys = tpn_zeros(net->tokens.ctx, TPN_F32, shape);
        net->blocks[i].values = tpn_zeros(net->tokens.ctx, TPN_F32, shape);
    }
    net->cached = 0;
}

tpn_tensor next_logits(transformer *net, tpn_tensor ids) {
    tpn_scope scope = tpn_begin_inference(ids.ctx);
    tpn_tensor last = TPN_NONE;
    for (int64_t done = 0; done < tpn_numel(ids); done += LONGEST_PIECE) {
        tpn_tensor piece = tpn_unsqueeze(tpn_slice(ids, 0, done, done + LONGEST_PIECE, 1), 0);
        last = tpn_reshape(run_blocks(net, piece, (placement){true, .first = net->cached}), TPN_SHAPE(-1));
        net->cached += tpn_dim(piece, 1);
        tpn_restart(scope, 1, &last);
    }
    tpn_tensor logits = logits_of(net, last);
    tpn_end_detach(scope, 1, &logits);
    return logits;
}
