/* Named parameters. */
#include "nn/params.h"

static tpn_params *new_params(tpn_context *ctx) {
    tpn_params *params = allocate(ctx, &ctx->persistent.host, sizeof *params);
    if (params) *params = (tpn_params){.ctx = ctx};
    return params;
}

tpn_params *tpn_params_new(tpn_context *ctx) {
    return begin_call(ctx, "params_new") ? new_params(ctx) : NULL;
}

/* The old array stays, for the optimizers that hold it. */
static void *enlarged(const tpn_params *params, const void *array, size_t each, int capacity) {
    void *larger = allocate(params->ctx, &params->ctx->persistent.host, (uint64_t)capacity * each);
    return larger && params->count ? memcpy(larger, array, (size_t)params->count * each) : larger;
}

/* The hash is FNV-1a. */
static int *bucket_of(const tpn_params *params, const char *name) {
    uint32_t hash = 2166136261U;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619U;
    return &params->newest[hash % (uint32_t)params->capacity];
}

static void link_name(const tpn_params *params, int index) {
    int *bucket = bucket_of(params, params->names[index]);
    params->older[index] = *bucket;
    *bucket = index;
}

void tpn_truncate_params(tpn_params *params, int count) {
    for (; params && params->count > count; params->count--)
        *bucket_of(params, params->names[params->count - 1]) = params->older[params->count - 1];
}

static bool grow(tpn_params *params) {
    tpn_params grown = *params;
    grown.capacity = params->capacity ? 2 * params->capacity : 8;
    grown.at = enlarged(params, params->at, sizeof(tensor *), grown.capacity);
    grown.names = enlarged(params, params->names, sizeof(char *), grown.capacity);
    grown.arrays = enlarged(params, params->arrays, sizeof(param_arrays), grown.capacity);
    grown.newest = enlarged(params, params->newest, sizeof(int), grown.capacity);
    grown.older = enlarged(params, params->older, sizeof(int), grown.capacity);
    if (params->ctx->status) return false;
    *params = grown;
    memset(params->newest, -1, (size_t)params->capacity * sizeof(int));
    for (int i = 0; i < params->count; i++)
        link_name(params, i);
    return true;
}

void tpn_append_param(tpn_params **set, const char *name, tensor *t) {
    tpn_context *ctx = t->handle.ctx;
    if (!*set && !ctx->status) *set = new_params(ctx);
    tpn_params *params = *set;
    if (!params || ctx->status || (params->count == params->capacity && !grow(params))) return;
    params->at[params->count] = t;
    params->names[params->count] = name;
    params->arrays[params->count] = (param_arrays){0};
    link_name(params, params->count++);
}

int tpn_find_param(const tpn_params *params, const char *name) {
    for (int first = 0; params; first += params->count, params = params->buffers)
        for (int i = params->count ? *bucket_of(params, name) : -1; i >= 0; i = params->older[i])
            if (strcmp(params->names[i], name) == 0) return first + i;
    return -1;
}

tensor *tpn_named_param(const tpn_params *params, const char *name) {
    int index = tpn_find_param(params, name);
    if (index >= 0) return param_or_buffer(params, index);
    index = tpn_find_param(params->aliases, name);
    return index < 0 ? NULL : params->aliases->at[index];
}

static bool begin_named(const tpn_params *params, const char *call, const char *name) {
    tpn_context *ctx = context_of(params);
    return begin_call(ctx, call) && (name || tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL"));
}

static tpn_tensor add(const char *call, tpn_params *params, const char *name, tpn_tensor initial,
                      bool learns) {
    if (!params && begin_call(initial.ctx, call)) tpn_fail(initial.ctx, TPN_ERROR_ARGUMENT, "params is NULL");
    if (!begin_named(params, call, name)) return failed(params ? params->ctx : initial.ctx);
    tpn_context *ctx = params->ctx;
    tensor *values = operand(ctx, initial);
    if (params->is_group)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a selected group cannot grow; add to the set that it is from");
    if (tpn_named_param(params, name))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "there is a parameter \"%s\" already", name);
    if (ctx->status || (learns && !tpn_check_float(ctx, dtype_of(values)))) return failed(ctx);

    if (!learns && !params->buffers) params->buffers = new_params(ctx);
    region_mark before = region_position(&ctx->persistent);
    tensor *t = tpn_new_in(ctx, &ctx->persistent, dtype_of(values), layout_of(values));
    tpn_map_into(ctx, t, FORMULA_copy, dtype_of(values), INPUTS(values));
    if (learns) tpn_make_leaf(ctx, &ctx->persistent, t);
    if (!ctx->status) t->name = tpn_copy_text(ctx, &ctx->persistent, name);
    if (!ctx->status) tpn_append_param(learns ? &params : &params->buffers, t->name, t);
    if (ctx->status) tpn_rewind(ctx, &ctx->persistent, before);
    return handle_of(ctx, t);
}

tpn_tensor tpn_param(tpn_params *params, const char *name, tpn_tensor initial) {
    return add("param", params, name, initial, true);
}

tpn_tensor tpn_buffer(tpn_params *params, const char *name, tpn_tensor initial) {
    return add("buffer", params, name, initial, false);
}

int tpn_params_count(const tpn_params *params) { return params ? params->count : 0; }

static bool has_index(const tpn_params *params, const char *call, int index) {
    if (index >= 0 && index < tpn_params_count(params)) return true;
    if (begin_call(context_of(params), call))
        tpn_fail(params->ctx, TPN_ERROR_INDEX, "index %d is out of range for %d parameters", index,
                 params->count);
    return false;
}

tpn_tensor tpn_params_at(const tpn_params *params, int index) {
    return handle_of(context_of(params), has_index(params, "params_at", index) ? params->at[index] : NULL);
}

const char *tpn_params_name(const tpn_params *params, int index) {
    return has_index(params, "params_name", index) ? params->names[index] : "";
}

tpn_tensor tpn_params_get(const tpn_params *params, const char *name) {
    if (!begin_named(params, "params_get", name)) return failed(context_of(params));
    const tensor *t = tpn_named_param(params, name);
    if (!t) tpn_fail(params->ctx, TPN_ERROR_ARGUMENT, "there is no parameter \"%s\"", name);
    return handle_of(params->ctx, t);
}

bool tpn_params_has(const tpn_params *params, const char *name) {
    return params && name && tpn_named_param(params, name);
}

/* Returns whether the gradient has memory to clear. One that is not frozen gets it now: if this is a captured
 * step, its replays must clear what backward adds. */
static bool note_cleared(const tpn_params *params, int index) {
    const tensor *t = params->at[index];
    tensor *g = t->frozen ? t->grad : leaf_gradient(t);
    if (!params->arrays[index].gradient)
        params->arrays[index] = (param_arrays){
            .weight = t->view.data, .gradient = g->view.data, .count = count_of(t), .dtype = dtype_of(t)};
    mark_written(params->ctx, g);
    g->holds = HOLDS_NO_GRADIENT;
    return g->view.data;
}

/* One command for each run of gradients that have memory. */
void tpn_zero_grad(tpn_params *params) {
    if (!begin_call(context_of(params), "zero_grad")) return;
    for (int first = 0, end = 0; first < params->count; first = ++end) {
        while (end < params->count && note_cleared(params, end))
            end++;
        command c = {.kind = COMMAND_UPDATE,
                     .code = UPDATE_CLEAR,
                     .guarded = true,
                     .update = {.arrays = params->arrays + first, .count = end - first}};
        if (end > first) issue(params->ctx, &c, NO_INPUTS);
    }
}

void tpn_freeze(tpn_params *params, bool frozen) {
    if (!begin_call(context_of(params), "freeze")) return;
    for (int i = 0; i < params->count; i++)
        params->at[i]->frozen = frozen;
    if (frozen) tpn_zero_grad(params);
}

bool tpn_check_loadable(const char *name, tensor *value, const tensor *target) {
    tpn_context *ctx = target->handle.ctx;
    tpn_dtype from = dtype_of(value), to = dtype_of(target);
    if (ctx->status || from == to || to == TPN_F64 || to == compute_type(from)) return !ctx->status;
    const char *call = ctx->call;
    capture_hook *capture = ctx->capture;
    ctx->capture = NULL; /* a value to load is there already */
    region_mark mark = region_position(&ctx->scoped);
    tensor *before = tpn_map(ctx, TPN_BOOL, FORMULA_isinf, from, INPUTS(value));
    tensor *after = tpn_map(ctx, TPN_BOOL, FORMULA_isinf, to, INPUTS(tpn_convert(ctx, value, to)));
    tensor *lost = tpn_map_into(ctx, after, FORMULA_lt, TPN_F32, INPUTS(before, after));
    double count =
        tpn_item(handle_of(ctx, reduce_to_f64(ctx, REDUCE_sum, TPN_F32, EVERY_AXIS, INPUTS(lost))));
    tpn_rewind(ctx, &ctx->scoped, mark);
    ctx->capture = capture;
    ctx->call = call;
    if (count > 0)
        tpn_fail(ctx, TPN_ERROR_DTYPE, "\"%.80s\" has a value that is too large for %s; use a wider dtype",
                 name, tpn_dtype_name(to));
    return !ctx->status;
}

void tpn_load_into(tensor *target, tensor *value) {
    tpn_context *ctx = target->handle.ctx;
    tpn_map_over(ctx, target, FORMULA_copy, dtype_of(value), INPUTS(value));
    if (target->master) tpn_map_over(ctx, target->master, FORMULA_copy, TPN_F32, INPUTS(target));
}

const char *tpn_join_names(tpn_context *ctx, const char *prefix, const char *suffix) {
    if (!prefix) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    size_t size = strlen(prefix) + strlen(suffix) + 2;
    char *name = ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, size);
    if (name) (void)snprintf(name, size, "%s%s%s", prefix, *prefix ? "." : "", suffix);
    return name;
}
