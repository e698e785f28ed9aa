#include "examples/language/config.h"

#include <string.h>

#include "examples/support/fail.h"
#include "examples/support/hub.h"

static const module_names gpt2_names = {
    .body = "transformer.",
    .tokens = "wte",
    .places = "wpe",
    .blocks = "h",
    .norms = {"ln_1", "ln_2"},
    .projections = {[QUERY] = "attn.c_attn", [MIX] = "attn.c_proj", [UP] = "mlp.c_fc", [DOWN] = "mlp.c_proj"},
    .last_norm = "ln_f",
    .usual_targets = "c_attn",
};

static const module_names llama_names = {
    .body = "model.",
    .tokens = "embed_tokens",
    .blocks = "layers",
    .norms = {"input_layernorm", "post_attention_layernorm"},
    .projections = {[QUERY] = "self_attn.q_proj",
                    [KEY] = "self_attn.k_proj",
                    [VALUE] = "self_attn.v_proj",
                    [MIX] = "self_attn.o_proj",
                    [GATE] = "mlp.gate_proj",
                    [UP] = "mlp.up_proj",
                    [DOWN] = "mlp.down_proj"},
    .last_norm = "norm",
    .usual_targets = "q_proj,v_proj",
};

static void read_activation(model_config *c, settings s, const char *key, const char *usual) {
    static const struct {
        const char *name;
        tpn_tensor (*op)(tpn_tensor x);
    } known[] = {{"gelu", tpn_gelu},
                 {"gelu_new", tpn_gelu_tanh},
                 {"gelu_pytorch_tanh", tpn_gelu_tanh},
                 {"relu", tpn_relu},
                 {"silu", tpn_silu}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(text_setting(s, key, usual), known[i].name) == 0) c->activation = known[i].op;
    if (!c->activation) refuse_setting(s, key, "gelu, gelu_new, gelu_pytorch_tanh, relu or silu");
}

/* The defaults here and for Llama are those of transformers. */
static model_config read_gpt2(settings s) {
    REFUSE_IF_SET(s, "add_cross_attention", "scale_attn_by_inverse_layer_idx");
    if (!switch_setting(s, "scale_attn_weights", true)) refuse_setting(s, "scale_attn_weights", "true");
    model_config c = {.is_gpt2 = true, .names = &gpt2_names, .attention_bias = true, .mlp_bias = true};
    c.context = size_setting(s, "n_positions", 1024);
    c.blocks = size_setting(s, "n_layer", 0);
    c.width = size_setting(s, "n_embd", 0);
    c.hidden_width = size_setting(s, "n_inner", 4 * c.width);
    c.heads = c.key_heads = size_setting(s, "n_head", 0);
    if (c.width % c.heads) refuse_setting(s, "n_head", "a divisor of n_embd");
    c.head_width = c.width / c.heads;
    c.epsilon = number_setting(s, "layer_norm_epsilon", 1e-5);
    read_activation(&c, s, "activation_function", "gelu_new");
    return c;
}

/* transformers 5 has under rope_parameters what was rope_theta and rope_scaling. */
static void read_rotary(model_config *c, settings s) {
    settings rope = settings_under(s, setting(s, "rope_scaling") ? "rope_scaling" : "rope_parameters");
    REFUSE_IF_SET(s, "rope_interleaved");
    for (int i = 0; i < 2; i++)
        if (number_setting(i ? rope : s, "partial_rotary_factor", 1) != 1)
            refuse_setting(i ? rope : s, "partial_rotary_factor", "1");
    c->rotary.base = number_setting(rope, "rope_theta", number_setting(s, "rope_theta", 10000));
    const char *key = setting(rope, "type") ? "type" : "rope_type",
               *type = text_setting(rope, key, "default");
    if (strcmp(type, "default") == 0) return;
    if (strcmp(type, "llama3") != 0) refuse_setting(rope, key, "default or llama3, for rotary positions");
    c->rotary.stretch = number_setting(rope, "factor", 0);
    c->rotary.slow_turns = number_setting(rope, "low_freq_factor", 1);
    c->rotary.fast_turns = number_setting(rope, "high_freq_factor", 4);
    c->rotary.first_context = size_setting(rope, "original_max_position_embeddings", 0);
    if (c->rotary.stretch < 1) refuse_setting(rope, "factor", "at least 1");
    if (c->rotary.fast_turns <= c->rotary.slow_turns)
        refuse_setting(rope, "high_freq_factor", "above low_freq_factor");
}

static model_config read_llama(settings s) {
    model_config c = {.names = &llama_names};
    c.context = size_setting(s, "max_position_embeddings", 2048);
    c.blocks = size_setting(s, "num_hidden_layers", 0);
    c.width = size_setting(s, "hidden_size", 0);
    c.hidden_width = size_setting(s, "intermediate_size", 0);
    c.heads = size_setting(s, "num_attention_heads", 0);
    c.key_heads = size_setting(s, "num_key_value_heads", c.heads);
    if (c.heads % c.key_heads) refuse_setting(s, "num_key_value_heads", "a divisor of num_attention_heads");
    c.head_width = size_setting(s, "head_dim", c.width / c.heads);
    c.attention_bias = switch_setting(s, "attention_bias", false);
    c.mlp_bias = switch_setting(s, "mlp_bias", false);
    c.epsilon = number_setting(s, "rms_norm_eps", 1e-6);
    read_activation(&c, s, "hidden_act", "silu");
    read_rotary(&c, s);
    return c;
}

/* The end may be one id or a list of them. */
static void read_special_ids(model_config *c, settings s) {
    const json_t *begin = setting(s, "bos_token_id"), *end = setting(s, "eos_token_id");
    if (json_is_integer(begin) && json_integer_value(begin) < c->vocabulary)
        c->begin_id = (int)json_integer_value(begin);
    if (json_array_size(end) > MOST_END_IDS) refuse_setting(s, "eos_token_id", "at most 8 ids");
    if (end) c->end_count = json_is_array(end) ? (int)json_array_size(end) : 1;
    for (int i = 0; end && i < c->end_count; i++)
        c->end_ids[i] = (int)json_integer_value(json_is_array(end) ? json_array_get(end, (size_t)i) : end);
}

model_config read_model_config(const char *folder) {
    settings s = read_settings(folder, "config.json");
    const char *type = text_setting(s, "model_type", "");
    if (strcmp(type, "gpt2") != 0 && strcmp(type, "llama") != 0)
        refuse_setting(s, "model_type", "gpt2 or llama");
    REFUSE_IF_SET(s, "quantization_config");
    model_config c = strcmp(type, "gpt2") == 0 ? read_gpt2(s) : read_llama(s);
    c.vocabulary = size_setting(s, "vocab_size", 0);
    c.tied = switch_setting(s, "tie_word_embeddings", c.is_gpt2);
    c.begin_id = -1;
    read_special_ids(&c, s);
    json_decref(s.json);
    if (!has_file(folder, "generation_config.json")) return c;
    s = read_settings(folder, "generation_config.json");
    read_special_ids(&c, s);
    json_decref(s.json);
    return c;
}
