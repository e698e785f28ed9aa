/* The inside of parameter sets and optimizers. All of it is in the context's persistent region. */
#ifndef TAPELINE_PARAMS_H
#define TAPELINE_PARAMS_H

#include "autograd/tape.h"
#include "src/master.h"
#include "tapeline/nn.h"

/* What a layer wants a tensor for. */
typedef enum { AS_PARAMETER, AS_BUFFER, AS_OPTIONAL_BUFFER } param_role;

/* A call that fails returns NULL for either, which every function here takes. */
struct tpn_params {
    tpn_context *ctx;
    int count, capacity;
    bool is_group; /* from tpn_params_select */
    tensor **at;
    const char **names;
    param_arrays *arrays; /* for an update; filled in when they are first needed */
    tpn_params *buffers;  /* a set of the same form, whose arrays are unused; NULL until there is one */

    /* Of a set from tpn_open_params, and otherwise NULL. `take` gives the tensor of that name, which must
     * fit the shape and the role. To have none is an error, unless it is optional or matches `skipped`. */
    tensor *(*take)(const tpn_params *params, const char *name, tpn_shape shape, param_role role);
    const char *skipped;
    tpn_params *aliases; /* the other names of tied tensors, as a set of the same form; or NULL */

    /* A hash table of the names, with `capacity` buckets. A bucket is a chain of indices, from its newest
     * to its oldest, and then -1. */
    int *newest, *older;
};

/* What the arrays point to. mean and square are NULL where the rule has no use for them, and all are while
 * the parameter has only been frozen. */
typedef struct {
    tensor *mean, *square;
    tensor *counter; /* float64 [3]: a step_counter */
} optimizer_state;

struct tpn_optimizer {
    tpn_params params;      /* as they were when it was made; its own arrays have their state */
    optimizer_state *state; /* for each parameter */
    update_rule rule;
    update_settings settings;
    bool skip_unused;
    tensor *rate; /* one float64 on the device, so that a captured step sees it change */
};

static inline tpn_context *context_of(const tpn_params *params) {
    return or_no_context(params ? params->ctx : NULL);
}

/* The parameters, and then the buffers, count as one list here. A name that is not in it has the index -1. */
int tpn_find_param(const tpn_params *params, const char *name);
static inline tensor *param_or_buffer(const tpn_params *params, int index) {
    return index < params->count ? params->at[index] : params->buffers->at[index - params->count];
}

/* The parameter or buffer of that name or alias, or NULL. */
tensor *tpn_named_param(const tpn_params *params, const char *name);

/* Adds a persistent tensor to *set, which is made if it is NULL. The name must last as long. */
void tpn_append_param(tpn_params **set, const char *name, tensor *t);

/* Whether the whole name fits a pattern of tpn_params_matching. */
bool tpn_name_matches(const char *name, const char *pattern);

/* Gives the parameters that are not frozen, or all of them, their gradients and the optimizer's state. */
bool tpn_prepare_optimizer(const tpn_optimizer *o, bool frozen_too);

/* Takes back all but the first `count` of a set, which may be NULL. */
void tpn_truncate_params(tpn_params *params, int count);

/* Fails, naming the value, if a finite element of it would be infinite in the target's dtype. */
bool tpn_check_loadable(const char *name, tensor *value, const tensor *target);

/* Overwrites a parameter or a buffer with a value of any float dtype, or of its own. */
void tpn_load_into(tensor *target, tensor *value);

/* "prefix.suffix" in the current scope, or just the suffix after an empty prefix. */
const char *tpn_join_names(tpn_context *ctx, const char *prefix, const char *suffix);

#endif
