/* Parameters and checkpoints. Either is a list of named tensors that exist already: saving writes the list,
 * and loading reads the whole file aside, then copies it over the list, which needs no more memory. */
#include "io/safetensors.h"
#include "nn/params.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

#define POSITION_KEY RESERVED "position"
#define OPTIMIZERS_KEY RESERVED "optimizers"
#define MASTER_PREFIX RESERVED "master."

/* Version 2 adds master copies. A checkpoint without any says 1, so that older releases read it too. */
enum { VERSION = 2, OWN_KEYS = 3 };

/* ---- The list, in the current scope ---- */

typedef struct {
    tpn_context *ctx;
    int count, capacity;
    tpn_named_tensor *at;
    const tpn_params *aliases; /* other names of those tensors, which a file may have too */
} state;

static PRINTF_LIKE(2) const char *text_of(tpn_context *ctx, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, size);
    if (!text) return "";
    va_start(arguments, format);
    (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

static void add(state *list, const char *name, const tensor *t) {
    tpn_context *ctx = list->ctx;
    if (!t || !operand(ctx, t->handle)) return;
    if (!list->at || list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        tpn_named_tensor *larger =
            allocate(ctx, &ctx->scoped.host, (uint64_t)list->capacity * sizeof *larger);
        if (!larger) return;
        list->at = list->at ? memcpy(larger, list->at, (size_t)list->count * sizeof *larger) : larger;
    }
    list->at[list->count++] = (tpn_named_tensor){name, t->handle};
}

static void add_params(state *list, const char *prefix, const tpn_params *params) {
    for (; params; params = params->buffers)
        for (int i = 0; i < params->count; i++)
            add(list, text_of(list->ctx, "%s%s", prefix, params->names[i]), params->at[i]);
}

static state list_params(const tpn_params *params) {
    state list = {.ctx = context_of(params), .aliases = params ? params->aliases : NULL};
    add_params(&list, "", params);
    return list;
}

static bool holds(const tpn_params *params, const char *name, const tensor *t) {
    int index = tpn_find_param(params, name);
    return index >= 0 && param_or_buffer(params, index) == t;
}

static void add_optimizer(state *list, const tpn_checkpoint *c, int index) {
    tpn_context *ctx = list->ctx;
    const tpn_optimizer *o = c->optimizers[index];
    if (!o) {
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "optimizer %d is NULL", index);
        return;
    }
    tpn_prepare_optimizer(o, true);
    const char *prefix = text_of(ctx, RESERVED "optimizer.%d", index);
    for (int i = 0; i < o->params.count; i++) {
        const char *name = o->params.names[i];
        if (!holds(c->params, name, o->params.at[i]) && !holds(c->extra, name, o->params.at[i]))
            tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                     "optimizer %d updates a \"%.80s\" that is not in params or extra", index, name);
        add(list, text_of(ctx, "%s.clock.%s", prefix, name), o->state[i].counter);
        add(list, text_of(ctx, "%s.mean.%s", prefix, name), o->state[i].mean);
        add(list, text_of(ctx, "%s.square.%s", prefix, name), o->state[i].square);
    }
    add(list, text_of(ctx, "%s.rate", prefix), o->rate);
}

static tpn_context *context_of_checkpoint(const tpn_checkpoint *c) {
    return context_of(c ? c->params : NULL);
}

static state list_checkpoint(const tpn_checkpoint *c) {
    state list = list_params(c->params);
    for (int i = 0; i < list.count && !list.ctx->status; i++)
        if (is_reserved(list.at[i].name))
            tpn_fail(list.ctx, TPN_ERROR_ARGUMENT, "the name \"%.80s\" is reserved", list.at[i].name);
    add_params(&list, RESERVED "extra.", c->extra);
    add(&list, RESERVED "random", list.ctx->random_state);
    tpn_check_array(list.ctx, "optimizers", c->optimizer_count, c->optimizers);
    for (int i = 0; i < c->optimizer_count && !list.ctx->status; i++)
        add_optimizer(&list, c, i);
    return list;
}

/* Adds the master copies that the listed tensors have, and returns how many there are. */
static int add_masters(state *list) {
    int count = list->count;
    for (int i = 0; i < count; i++)
        add(list, text_of(list->ctx, MASTER_PREFIX "%s", list->at[i].name),
            look_up(list->at[i].tensor)->master);
    return list->count - count;
}

/* "adam,sgd" */
static const char *optimizer_kinds(const tpn_checkpoint *c) {
    static const char *const names[] = {
        [UPDATE_SGD] = "sgd", [UPDATE_MOMENTUM] = "momentum", [UPDATE_ADAM] = "adam"};
    tpn_context *ctx = c->params->ctx;
    const char *kinds = "";
    for (int i = 0; i < c->optimizer_count && !ctx->status; i++) {
        const tpn_optimizer *o = c->optimizers[i];
        kinds = text_of(ctx, "%s%s%s", kinds, i ? "," : "", o->settings.decoupled ? "adamw" : names[o->rule]);
    }
    return kinds;
}

/* ---- Saving ---- */

/* Begins with the other names of tied tensors, as safetensors' save_model writes them, and has space for
 * more. */
static tpn_metadata *new_metadata(tpn_context *ctx, const tpn_params *params, uint64_t more, int *count) {
    *count = params ? tpn_params_count(params->aliases) : 0;
    tpn_metadata *all =
        ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, ((uint64_t)*count + more) * sizeof *all);
    for (int i = 0; all && i < *count; i++)
        all[i] = (tpn_metadata){params->aliases->names[i], params->aliases->at[i]->name};
    return all;
}

static tpn_bytes write_params(sink s, const tpn_params *params) {
    state list = list_params(params);
    tpn_archive archive = {.tensor_count = list.count, .tensors = list.at};
    archive.metadata = new_metadata(s.ctx, params, 0, &archive.metadata_count);
    tpn_write_archive(&s, &archive);
    return tpn_sink_close(&s);
}

tpn_status tpn_save_params(const tpn_params *params, const char *path) {
    write_params(tpn_sink_to_file(context_of(params), "save_params", path), params);
    return tpn_error(context_of(params));
}

tpn_bytes tpn_encode_params(const tpn_params *params) {
    return write_params(tpn_sink_to_memory(context_of(params), "encode_params"), params);
}

/* The library's keys and then the caller's. */
static tpn_metadata *list_metadata(tpn_context *ctx, const tpn_checkpoint *c, int version, int *count) {
    if (!tpn_check_array(ctx, "metadata", c->metadata_count, c->metadata)) return NULL;
    tpn_metadata *all = new_metadata(ctx, c->params, OWN_KEYS + (uint64_t)c->metadata_count, count);
    if (!all) return NULL;
    all[(*count)++] = (tpn_metadata){VERSION_KEY, text_of(ctx, "%d", version)};
    all[(*count)++] = (tpn_metadata){POSITION_KEY, text_of(ctx, "%lld", (long long)c->position)};
    all[(*count)++] = (tpn_metadata){OPTIMIZERS_KEY, optimizer_kinds(c)};
    for (int i = 0; i < c->metadata_count; i++) {
        if (is_reserved(c->metadata[i].key))
            return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the key \"%.80s\" is reserved", c->metadata[i].key);
        all[(*count)++] = c->metadata[i];
    }
    return all;
}

static tpn_bytes write_checkpoint(sink s, const tpn_checkpoint *c) {
    if (c && !s.ctx->status) {
        state list = list_checkpoint(c);
        int keys = 0;
        const tpn_metadata *metadata = list_metadata(s.ctx, c, add_masters(&list) > 0 ? VERSION : 1, &keys);
        tpn_write_archive(&s, &(tpn_archive){list.count, list.at, keys, metadata});
    }
    return tpn_sink_close(&s);
}

tpn_status tpn_save_checkpoint(const tpn_checkpoint *checkpoint, const char *path) {
    tpn_context *ctx = context_of_checkpoint(checkpoint);
    write_checkpoint(tpn_sink_to_file(ctx, "save_checkpoint", path), checkpoint);
    return tpn_error(ctx);
}

tpn_bytes tpn_encode_checkpoint(const tpn_checkpoint *checkpoint) {
    return write_checkpoint(tpn_sink_to_memory(context_of_checkpoint(checkpoint), "encode_checkpoint"),
                            checkpoint);
}

/* ---- Loading ---- */

/* Which of a file's tensors may go unused. */
typedef enum { SPARE_NONE, SPARE_RESERVED, SPARE_ANY } spare_rule;

static int64_t whole_number(tpn_context *ctx, const directory *d, const char *key) {
    const char *text = tpn_find_metadata(d, key);
    char *end = NULL;
    errno = 0;
    int64_t number = text ? strtoll(text, &end, 10) : 0;
    if (!text || end == text || *end || errno)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "its metadata \"%s\" is not a whole number", key);
    return number;
}

/* Reports one of a version that is not known. */
static bool is_checkpoint(tpn_context *ctx, const directory *d) {
    if (!tpn_find_metadata(d, VERSION_KEY)) return false;
    int64_t version = whole_number(ctx, d, VERSION_KEY);
    if (version < 1 || version > VERSION)
        tpn_fail(ctx, TPN_ERROR_FORMAT,
                 "it is a checkpoint of format version %lld, and Tapeline %s reads 1 to %d",
                 (long long)version, TPN_VERSION, VERSION);
    return true;
}

static bool converts(const entry *e, tpn_dtype dtype) {
    return e->type && (e->type->type.dtype == dtype || (is_float(e->type->type.dtype) && is_float(dtype)));
}

/* Marks the entries that the list wants, and reports all that does not match at once. */
static void match(const state *list, const directory *d, spare_rule spare) {
    listing missing = {0}, different = {0}, unexpected = {0};
    tpn_status status = TPN_ERROR_FORMAT;
    for (int i = 0; i < list->count; i++) {
        const char *name = list->at[i].name;
        const tensor *t = look_up(list->at[i].tensor);
        entry *e = tpn_find_entry(d, name);
        if (!e) {
            tpn_list(&missing, "\"%s\"", name);
            continue;
        }
        e->wanted = true;
        if (!has_shape(layout_of(t), e->shape)) {
            tpn_list(&different, "\"%s\" is %s, not %s", name, tpn_shape_text(e->shape).text,
                     SHAPE_TEXT(layout_of(t)));
            status = TPN_ERROR_SHAPE;
        } else if (!converts(e, dtype_of(t))) {
            tpn_list(&different, "\"%s\" is %s, not %s", name, e->type_name,
                     tpn_names_of(dtype_of(t))->safetensors);
            status = TPN_ERROR_DTYPE;
        }
    }
    for (const entry *e = d->entries; e < d->entries + d->count && spare != SPARE_ANY; e++)
        if (!e->wanted && !(spare == SPARE_RESERVED && is_reserved(e->name)) &&
            tpn_find_param(list->aliases, e->name) < 0)
            tpn_list(&unexpected, "\"%s\"", e->name);

    if (missing.count + different.count + unexpected.count > 0)
        tpn_fail(list->ctx, status, "it does not fit the model%s%s%s%s%s%s",
                 missing.count ? "; missing: " : "", missing.text, different.count ? "; different: " : "",
                 different.text, unexpected.count ? "; unexpected: " : "", unexpected.text);
}

static void restore(source *s, const directory *d, const state *list, spare_rule spare) {
    if (s->ctx->status) return;
    match(list, d, spare);
    if (!tpn_read_wanted(s, d) || tpn_sync(s->ctx)) return;
    for (int i = 0; i < list->count; i++) {
        const char *name = list->at[i].name;
        if (!tpn_check_loadable(name, tpn_find_entry(d, name)->loaded, look_up(list->at[i].tensor))) return;
    }
    for (int i = 0; i < list->count; i++)
        tpn_load_into(look_up(list->at[i].tensor), tpn_find_entry(d, list->at[i].name)->loaded);
}

static tpn_status read_params(source *s, const tpn_params *params, spare_rule spare) {
    state list = list_params(params);
    directory d = tpn_read_directory(s);
    if (is_checkpoint(s->ctx, &d) && spare == SPARE_NONE) spare = SPARE_RESERVED;
    restore(s, &d, &list, spare);
    tpn_free_directory(&d);
    tpn_source_close(s, false);
    return s->ctx->status;
}

tpn_status tpn_load_params(tpn_params *params, const char *path) {
    return read_params(FROM_FILE(context_of(params), "load_params", path), params, SPARE_NONE);
}

tpn_status tpn_decode_params(tpn_params *params, const void *data, size_t size) {
    return read_params(FROM_MEMORY(context_of(params), "decode_params", data, size), params, SPARE_NONE);
}

tpn_status tpn_load_params_subset(tpn_params *params, const char *path) {
    return read_params(FROM_FILE(context_of(params), "load_params_subset", path), params, SPARE_ANY);
}

tpn_status tpn_decode_params_subset(tpn_params *params, const void *data, size_t size) {
    return read_params(FROM_MEMORY(context_of(params), "decode_params_subset", data, size), params,
                       SPARE_ANY);
}

/* Adds the master copies that the file has. One whose tensor is now wider is of no use, and is passed
 * over. */
static void add_saved_masters(state *list, const directory *d) {
    for (int i = 0, count = list->count; i < count && !list->ctx->status; i++) {
        tensor *t = look_up(list->at[i].tensor);
        entry *e = tpn_find_entry(d, text_of(list->ctx, MASTER_PREFIX "%s", list->at[i].name));
        if (e && is_16_bit(t)) add(list, e->name, tpn_master_of(t));
        if (e) e->wanted = true;
    }
}

static void restore_checkpoint(source *s, const directory *d, tpn_checkpoint *c) {
    tpn_context *ctx = s->ctx;
    state list = list_checkpoint(c);
    if (!is_checkpoint(ctx, d))
        tpn_fail(ctx, TPN_ERROR_FORMAT, "it is not a checkpoint; tpn_load_params reads plain weights");
    int64_t position = whole_number(ctx, d, POSITION_KEY);
    const char *saved = tpn_find_metadata(d, OPTIMIZERS_KEY), *given = optimizer_kinds(c);
    if (!saved || strcmp(saved, given) != 0)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "its optimizers are [%.80s], not [%.80s]", saved ? saved : "", given);
    add_saved_masters(&list, d);
    restore(s, d, &list, SPARE_NONE);
    if (!ctx->status) c->position = position;
}

static tpn_status read_checkpoint(source *s, tpn_checkpoint *c) {
    directory d = tpn_read_directory(s);
    if (c && !s->ctx->status) restore_checkpoint(s, &d, c);
    tpn_free_directory(&d);
    tpn_source_close(s, false);
    return s->ctx->status;
}

tpn_status tpn_load_checkpoint(tpn_checkpoint *checkpoint, const char *path) {
    return read_checkpoint(FROM_FILE(context_of_checkpoint(checkpoint), "load_checkpoint", path), checkpoint);
}

tpn_status tpn_decode_checkpoint(tpn_checkpoint *checkpoint, const void *data, size_t size) {
    return read_checkpoint(FROM_MEMORY(context_of_checkpoint(checkpoint), "decode_checkpoint", data, size),
                           checkpoint);
}
