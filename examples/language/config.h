/* What config.json says of a model: its architecture and its sizes. */
#ifndef LANGUAGE_CONFIG_H
#define LANGUAGE_CONFIG_H

#include <tapeline.h>

/* The linear maps of a block. GPT-2 has one for all of query, key and value, and no gate. */
enum { QUERY, KEY, VALUE, MIX, GATE, UP, DOWN, PROJECTIONS };

/* What an architecture calls its modules in transformers; NULL for those that it lacks. */
typedef struct {
    const char *body; /* the prefix of all but the head */
    const char *tokens, *places, *blocks, *norms[2], *projections[PROJECTIONS], *last_norm;
    const char *usual_targets; /* of an adapter */
} module_names;

enum { MOST_END_IDS = 8 };

typedef struct {
    bool is_gpt2; /* or else Llama */
    const module_names *names;
    int vocabulary, context, blocks, width, hidden_width, heads, key_heads, head_width;
    bool attention_bias, mlp_bias, tied;
    double epsilon;
    tpn_tensor (*activation)(tpn_tensor x);

    /* Llama 3 divides by `stretch` the frequencies that make fewer than `slow_turns` in `first_context`
     * tokens. It keeps those that make more than `fast_turns`, and blends between. */
    struct {
        double base, stretch, slow_turns, fast_turns, first_context;
    } rotary;

    int begin_id; /* -1 if there is none */
    int end_ids[MOST_END_IDS], end_count;
} model_config;

/* Exits with a message for an architecture or an option that is not supported. */
model_config read_model_config(const char *folder);

#endif
