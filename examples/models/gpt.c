#include "examples/models/gpt.h"

/* "blocks.2.qkv", as PyTorch names the members of a ModuleList. It lasts until the end of the statement. */
typedef struct {
    char text[32];
} name;

static name in_block(int block, const char *member) {
    name result;
    snprintf(result.text, sizeof result.text, "blocks.%d.%s", block, member);
    return result;
}

gpt make_sized_gpt(tpn_params *params, gpt_sizes sizes) {
    gpt net = {.sizes = sizes};
    int64_t width = sizes.width;
    net.tokens = tpn_embedding_layer(params, "tokens", sizes.vocabulary, width, NULL);
    net.places = tpn_embedding_layer(params, "places", sizes.context, width, NULL);
    for (int i = 0; i < sizes.blocks; i++) {
        gpt_block *block = &net.blocks[i];
        block->norm1 = tpn_layer_norm_layer(params, in_block(i, "norm1").text, width, NULL);
        block->qkv = tpn_linear_layer(params, in_block(i, "qkv").text, width, 3 * width, NULL);
        block->mix = tpn_linear_layer(params, in_block(i, "mix").text, width, width, NULL);
        block->norm2 = tpn_layer_norm_layer(params, in_block(i, "norm2").text, width, NULL);
        block->up = tpn_linear_layer(params, in_block(i, "up").text, width, 4 * width, NULL);
        block->down = tpn_linear_layer(params, in_block(i, "down").text, 4 * width, width, NULL);
    }
    net.norm = tpn_layer_norm_layer(params, "norm", width, NULL);
    net.head = tpn_linear_layer(params, "head", width, sizes.vocabulary, NULL);
    return net;
}

gpt make_gpt(tpn_params *params, int64_t vocabulary) { return make_sized_gpt(params, SMALL_GPT(vocabulary)); }

static tpn_tensor linear(tpn_tensor x, tpn_layer layer) { return tpn_linear(x, layer.weight, layer.bias); }
static tpn_tensor norm(tpn_tensor x, tpn_layer layer) {
    return tpn_layer_norm(x, layer.weight, layer.bias, 1e-5);
}

/* [n, length, width] to the same. */
static tpn_tensor self_attention(tpn_tensor x, const gpt_block *block, int64_t head_count) {
    tpn_shape split = TPN_SHAPE(tpn_dim(x, 0), tpn_dim(x, 1), 3, head_count, tpn_dim(x, 2) / head_count);
    tpn_tensor qkv = tpn_permute(tpn_reshape(linear(x, block->qkv), split), TPN_AXES(2, 0, 3, 1, 4));
    tpn_tensor query = tpn_select(qkv, 0, 0); /* [n, heads, length, width / heads] */
    tpn_tensor key = tpn_select(qkv, 0, 1);
    tpn_tensor value = tpn_select(qkv, 0, 2);
    tpn_tensor heads = tpn_attention(query, key, value, &(tpn_attention_options){.causal = true});
    return linear(tpn_reshape(tpn_transpose(heads, 1, 2), tpn_shape_of(x)), block->mix);
}

tpn_tensor run_gpt(const gpt *net, tpn_tensor tokens) {
    tpn_tensor x = tpn_embedding(tokens, net->tokens.weight, NULL);
    x = tpn_add(x, tpn_slice(net->places.weight, 0, 0, tpn_dim(tokens, 1), 1));
    for (const gpt_block *block = net->blocks; block < net->blocks + net->sizes.blocks; block++) {
        x = tpn_add(x, self_attention(norm(x, block->norm1), block, net->sizes.heads));
        x = tpn_add(x, linear(tpn_gelu(linear(norm(x, block->norm2), block->up)), block->down));
    }
    return linear(norm(x, net->norm), net->head);
}
