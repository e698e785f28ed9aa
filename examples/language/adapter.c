#include "examples/language/adapter.h"

#include <string.h>

#include "examples/support/fail.h"

const tuned_layout adapter_layout = {"language_model", "adapter_model.safetensors", "adapter_config.json"};

/* "base_model.model.transformer.h.3.attn.c_attn.lora_A.weight", for the ending ".lora_A.weight". */
static module_name name_in_adapter(const model_config *c, int block, int role, const char *ending) {
    module_name body = name_of_module(c, "base_model.model.", -1, c->names->body);
    return name_of_module(c, name_of_module(c, body.text, block, c->names->projections[role]).text, -1,
                          ending);
}

/* From a set that was opened, the layer functions take the matrices. Any other set gets new ones. Returns how
 * many there are. */
static int attach(const adapter *a, transformer *net) {
    tpn_context *ctx = net->tokens.ctx;
    int count = 0;
    for (int i = 0; i < net->config.blocks; i++) {
        for (int role = 0; role < PROJECTIONS; role++) {
            if (!a->adapts[role]) continue;
            projection *p = &net->blocks[i].projections[role];
            module_name down = name_in_adapter(&net->config, i, role, ".lora_A");
            module_name up = name_in_adapter(&net->config, i, role, ".lora_B.weight");
            tpn_tensor zeros =
                tpn_expand(tpn_scalar(ctx, TPN_F32, 0), TPN_SHAPE(tpn_dim(p->weight, 0), a->rank));
            p->down = tpn_linear_layer(a->params, down.text, tpn_dim(p->weight, 1), a->rank,
                                       &(tpn_layer_options){.no_bias = true})
                          .weight;
            p->up = tpn_layer_param(a->params, up.text, zeros);
            p->scale = a->alpha / a->rank;
            count += 2;
        }
    }
    fail_on_error(ctx);
    return count;
}

/* As in peft, a target is the end of a module's name, from a dot on. */
static bool is_target(const char *module, const char *target, size_t length) {
    if (!module || length > strlen(module)) return false;
    const char *end = module + strlen(module) - length;
    return strncmp(end, target, length) == 0 && (end == module || end[-1] == '.');
}

adapter new_adapter(transformer *net, int rank, double alpha, const char *targets) {
    const module_names *names = net->config.names;
    if (rank > net->config.width) fail("a rank of %d is past the model's width, %d", rank, net->config.width);
    adapter a = {tpn_params_new(net->tokens.ctx), rank, alpha, {false}};
    for (const char *target = targets; *(target += strspn(target, ", ")); target += strcspn(target, ", ")) {
        size_t length = strcspn(target, ", ");
        bool found = false;
        for (int role = 0; role < PROJECTIONS; role++)
            if (is_target(names->projections[role], target, length)) found = a.adapts[role] = true;
        if (!found)
            fail("the model has no module '%.*s' to adapt; try %s", (int)length, target,
                 names->usual_targets);
    }
    if (attach(&a, net) == 0) fail("'%s' names no module to adapt", targets);
    return a;
}

static void check_plain_lora(settings s) {
    if (strcmp(text_setting(s, "peft_type", ""), "LORA") != 0) refuse_setting(s, "peft_type", "LORA");
    if (strcmp(text_setting(s, "bias", "none"), "none") != 0) refuse_setting(s, "bias", "none");
    REFUSE_IF_SET(s, "use_dora", "use_rslora", "lora_bias", "rank_pattern", "alpha_pattern",
                  "modules_to_save", "layer_replication", "layers_to_transform", "alora_invocation_tokens");
    /* The other ways to start, such as PiSSA, also change the model's own weights. */
    const char *start = json_string_value(setting(s, "init_lora_weights"));
    if (start && strcmp(start, "gaussian") != 0 && strcmp(start, "eva") != 0 &&
        strcmp(start, "orthogonal") != 0)
        refuse_setting(s, "init_lora_weights", "true, false, gaussian, eva or orthogonal");
}

adapter open_adapter(transformer *net, const char *folder) {
    tpn_context *ctx = net->tokens.ctx;
    settings s = read_settings(folder, adapter_layout.config_file);
    check_plain_lora(s);
    adapter a = {.rank = size_setting(s, "r", 0), .alpha = number_setting(s, "lora_alpha", 8)};
    json_decref(s.json);

    a.params = tpn_open_params(ctx, path_in(folder, adapter_layout.weights_file).text,
                               &(tpn_open_params_options){.convert = true});
    fail_on_error(ctx);
    for (int role = 0; role < PROJECTIONS; role++)
        a.adapts[role] =
            net->config.names->projections[role] &&
            tpn_params_has(a.params, name_in_adapter(&net->config, 0, role, ".lora_A.weight").text);
    int used = attach(&a, net);
    if (used != tpn_params_count(a.params))
        fail("%s is not for this model, which has a place for %d of its %d tensors; the last is \"%s\"",
             folder, used, tpn_params_count(a.params),
             tpn_params_name(a.params, tpn_params_count(a.params) - 1));
    return a;
}

json_t *adapter_config(const adapter *a, const transformer *net, const char *base) {
    json_t *targets = json_array();
    for (int role = 0; role < PROJECTIONS; role++)
        if (a->adapts[role])
            json_array_append_new(targets, json_string(net->config.names->projections[role]));
    return json_pack("{s:s, s:s, s:o?, s:i, s:f, s:o, s:b}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
                     "base_model_name_or_path", json_string(base), "r", a->rank, "lora_alpha", a->alpha,
                     "target_modules", targets, "fan_in_fan_out", net->config.is_gpt2);
}
