/* LoRA: beside some frozen weights, two thin matrices that learn. An adapter's folder is as peft writes it.
 */
#ifndef LANGUAGE_ADAPTER_H
#define LANGUAGE_ADAPTER_H

#include "examples/language/transformer.h"
#include "examples/support/tuned.h"

extern const tuned_layout adapter_layout;

typedef struct {
    tpn_params *params;
    int rank;
    double alpha; /* its product is scaled by alpha / rank */
    bool adapts[PROJECTIONS];
} adapter;

/* Each of these attaches the adapter to the model, or exits with a message. A new one changes nothing yet.
 * `targets` are the last parts of module names, with commas between, as in "q_proj,v_proj". */
adapter new_adapter(transformer *net, int rank, double alpha, const char *targets);
adapter open_adapter(transformer *net, const char *folder);

/* For the caller to release. `base` is the model's folder, which peft notes. */
json_t *adapter_config(const adapter *a, const transformer *net, const char *base);

#endif
