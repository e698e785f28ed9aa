/* Parameters that are made from a file, or from the shards that an index names. Each tensor is read straight
 * to where it stays. */
#include "io/safetensors.h"
#include "io/system.h"
#include "nn/params.h"

#include <jansson.h>
#include <stdlib.h>

enum { LONGEST_INDEX = 100000000 };
static const char call_name[] = "open_params";

typedef struct {
    tpn_context *ctx;
    tpn_open_params_options options;
    tpn_params *found, *aliases; /* in the files' order; NULL while empty */
} opening;

/* A file does not say which tensors learn. By PyTorch's names, all floats do but a batch norm's statistics.
 */
static bool learns(const opening *o, const char *name, tpn_dtype dtype) {
    return is_float(dtype) && !(o->options.buffers && tpn_name_matches(name, o->options.buffers)) &&
           !tpn_name_matches(name, "running_mean|running_var|*.running_mean|*.running_var");
}

static tpn_dtype dtype_for(const opening *o, const entry *e, const char *name) {
    tpn_dtype stored = e->type->type.dtype, asked = o->options.dtype;
    if (!is_float(stored) || (asked == TPN_F32 && !o->options.convert)) return stored;
    return learns(o, name, stored) ? asked : compute_type(asked);
}

/* What the set calls a name of the file, or NULL if it leaves that out. */
static const char *name_in_set(const opening *o, const char *name) {
    const char *prefix = o->options.prefix ? o->options.prefix : "";
    if (strncmp(name, prefix, strlen(prefix)) != 0) return NULL;
    name += strlen(prefix);
    return o->options.skip && tpn_name_matches(name, o->options.skip) ? NULL : name;
}

/* ---- One file ---- */

/* An entry's tensor, which has no memory yet, gets the first name that the set has for it. The others are its
 * aliases. */
static void name_entry(opening *o, entry *e, const char *name_in_file) {
    tpn_context *ctx = o->ctx;
    const char *name = name_in_set(o, name_in_file);
    if (!name || ctx->status) return;
    e->wanted = true;
    if (!tpn_check_entry(ctx, e)) return;
    name = tpn_copy_text(ctx, &ctx->persistent, name);
    if (e->loaded) {
        tpn_append_param(&o->aliases, name, e->loaded);
        return;
    }
    const layout *l = tpn_new_layout(ctx, e->shape);
    l = l ? tpn_contiguous_layout(ctx, &ctx->persistent, l) : NULL;
    e->loaded =
        l ? tpn_new_header(ctx, &ctx->persistent, (view){.layout = l, .dtype = dtype_for(o, e, name)}) : NULL;
    if (!e->loaded) return;
    e->loaded->name = name;
    tpn_append_param(&o->found, name, e->loaded);
}

/* `listed` has the names that an index gives this file as its keys, and is NULL without an index. A tied
 * tensor is stored once, and the metadata maps each of its other names to that one. */
static void name_entries(opening *o, const directory *d, json_t *listed) {
    bool is_checkpoint = tpn_find_metadata(d, VERSION_KEY);
    for (entry *e = d->entries; e < d->entries + d->count; e++)
        if (listed ? json_object_get(listed, e->name) != NULL : !(is_checkpoint && is_reserved(e->name)))
            name_entry(o, e, e->name);
    for (const tpn_metadata *m = d->metadata; m < d->metadata + d->metadata_count; m++) {
        entry *e = tpn_find_entry(d, m->value);
        if (e && !tpn_find_entry(d, m->key) && !is_reserved(m->key)) name_entry(o, e, m->key);
    }
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(listed, name, unused) {
        const char *tied = tpn_find_metadata(d, name);
        if (!tpn_find_entry(d, name) && !(tied && tpn_find_entry(d, tied)))
            tpn_fail(o->ctx, TPN_ERROR_FORMAT, "it has no \"%.80s\", though the index says so", name);
    }
}

static uint64_t padded_bytes(const entry *e) {
    return e->loaded ? (uint64_t)divide_up(bytes_of(e->loaded), CACHE_LINE) * CACHE_LINE : 0;
}

/* All in one piece, as an arena wastes the end of a block that a large tensor does not fit. */
static void give_entries_memory(tpn_context *ctx, const directory *d) {
    uint64_t bytes = 0;
    for (int i = 0; i < d->count && bytes < SIZE_MAX / 2; i++)
        bytes += padded_bytes(&d->entries[i]);
    char *memory = ctx->status ? NULL : allocate_data(ctx, &ctx->persistent, bytes);
    for (int i = 0; memory && i < d->count; memory += padded_bytes(d->in_file_order[i++]))
        if (d->in_file_order[i]->loaded) d->in_file_order[i]->loaded->view.data = memory;
}

static void read_tensors(opening *o, const char *path, json_t *listed) {
    source *s = FROM_FILE(o->ctx, call_name, path);
    directory d = tpn_read_directory(s);
    if (s->left == UNKNOWN_SIZE)
        tpn_fail(o->ctx, TPN_ERROR_FILE, "it is not a plain file, so its size cannot be checked");
    if (!o->ctx->status) name_entries(o, &d, listed);
    give_entries_memory(o->ctx, &d);
    tpn_read_wanted(s, &d);
    tpn_free_directory(&d);
    tpn_source_close(s, false);
}

/* ---- An index: {"weight_map": {"a tensor's name": "its shard's", ..}} ---- */

static bool stays_in_folder(const char *shard) {
    return *shard && !tpn_name_matches(shard, "/*|..|../*|*/..|*/../*|*\\*|*:*");
}

/* Gives {"a shard": {"a tensor in it": null, ..}, ..}. */
static json_t *group_by_shard(tpn_context *ctx, json_t *weight_map) {
    if (!json_is_object(weight_map))
        return tpn_fail(ctx, TPN_ERROR_FORMAT,
                        "it has no weight_map, so it is not the index of a model in shards");
    json_t *shards = json_object(), *value = NULL;
    const char *name = NULL;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard)
            tpn_fail(ctx, TPN_ERROR_FORMAT, "the shard of \"%.80s\" is not a file's name", name);
        else if (!stays_in_folder(shard))
            tpn_fail(ctx, TPN_ERROR_FORMAT, "the shard \"%.80s\" is outside the model's folder", shard);
        if (ctx->status) break;
        if (!json_object_get(shards, shard)) json_object_set_new(shards, shard, json_object());
        if (json_object_set_new(json_object_get(shards, shard), name, json_null()) != 0)
            tpn_fail(ctx, TPN_ERROR_MEMORY, "out of memory for the index");
    }
    return shards;
}

static json_t *read_index(tpn_context *ctx, const char *path) {
    source *s = FROM_FILE(ctx, call_name, path);
    size_t size = 0;
    char *text = tpn_source_read_at_most(s, LONGEST_INDEX + 1, &size);
    if (size > LONGEST_INDEX) tpn_fail(ctx, TPN_ERROR_FORMAT, "an index may have %d bytes", LONGEST_INDEX);
    json_t *index = NULL, *shards = NULL;
    if (!ctx->status) {
        json_error_t error;
        size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; /* as Notepad writes */
        index = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &error);
        shards = index ? group_by_shard(ctx, json_object_get(index, "weight_map"))
                       : tpn_fail(ctx, TPN_ERROR_FORMAT, "it is not valid JSON, on line %d: %s", error.line,
                                  error.text);
    }
    json_decref(index);
    free(text);
    tpn_source_close(s, false);
    return shards;
}

static void read_shards(opening *o, const char *index_path) {
    size_t folder = tpn_folder_length(index_path);
    json_t *shards = read_index(o->ctx, index_path), *listed = NULL;
    const char *shard = NULL;
    json_object_foreach(shards, shard, listed) {
        size_t size = folder + strlen(shard) + 1;
        char *path = tpn_heap_array(o->ctx, size, 1);
        if (!path) break;
        (void)snprintf(path, size, "%.*s%s", (int)folder, index_path, shard);
        read_tensors(o, path, listed);
        free(path);
    }
    json_decref(shards);
}

/* ---- The set ---- */

static tensor *take_from_file(const tpn_params *params, const char *name, tpn_shape shape, param_role role) {
    tpn_context *ctx = params->ctx;
    tensor *t = tpn_named_param(params, name);
    bool is_skipped = params->skipped && tpn_name_matches(name, params->skipped);
    if (!t && (role == AS_OPTIONAL_BUFFER || is_skipped)) return NULL;
    if (!t) return tpn_fail(ctx, TPN_ERROR_FORMAT, "the model's file has no \"%.80s\"", name);
    if (role == AS_PARAMETER && !is_float(dtype_of(t)))
        return tpn_fail(ctx, TPN_ERROR_DTYPE,
                        "\"%.80s\" is %s in the model's file, so it cannot be a parameter", name,
                        tpn_dtype_name(dtype_of(t)));
    if (role != AS_PARAMETER && t->grad)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                        "\"%.80s\" was opened as a parameter; name it in the option `buffers`", name);
    if (has_shape(layout_of(t), shape)) return t;
    return tpn_fail(ctx, TPN_ERROR_SHAPE, "\"%.80s\" is %s in the %s, but the layer needs %s", name,
                    SHAPE_TEXT(layout_of(t)), is_skipped ? "set" : "model's file",
                    tpn_shape_text(shape).text);
}

static int by_tensor_name(const void *a, const void *b) {
    return strcmp((*(tensor *const *)a)->name, (*(tensor *const *)b)->name);
}

/* Sorted by name, so that it makes no difference how a model was cut into shards. */
static tpn_params *collect(const opening *o) {
    tpn_context *ctx = o->ctx;
    if (!o->found && o->options.prefix)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "it has no tensor to open under the prefix \"%.80s\"",
                        o->options.prefix);
    if (!o->found) return tpn_fail(ctx, TPN_ERROR_FORMAT, "it has no tensor to open");
    tpn_params *params = tpn_params_new(ctx);
    if (!params) return NULL;
    qsort(o->found->at, (size_t)o->found->count, sizeof(tensor *), by_tensor_name);
    for (int i = 0; i < o->found->count; i++) {
        tensor *t = o->found->at[i];
        bool is_param = learns(o, t->name, dtype_of(t));
        if (is_param && tpn_make_leaf(ctx, &ctx->persistent, t)) t->frozen = o->options.frozen;
        tpn_append_param(is_param ? &params : &params->buffers, t->name, t);
    }
    params->take = take_from_file;
    params->skipped = o->options.skip ? tpn_copy_text(ctx, &ctx->persistent, o->options.skip) : NULL;
    params->aliases = o->aliases;
    return params;
}

tpn_params *tpn_open_params(tpn_context *ctx, const char *path, const tpn_open_params_options *options) {
    if (!begin_call(ctx, call_name)) return NULL;
    opening o = {ctx, options ? *options : (tpn_open_params_options){0}, NULL, NULL};
    if (!check_not_capturing(ctx, "open parameters") || !tpn_check_float(ctx, o.options.dtype)) return NULL;
    region_mark before = region_position(&ctx->persistent);
    if (path && tpn_name_matches(path, "*.json"))
        read_shards(&o, path);
    else
        read_tensors(&o, path, NULL);

    file_call call = tpn_begin_file_call(ctx, call_name);
    call.file = path;
    tpn_params *params = call.name ? collect(&o) : NULL;
    if (tpn_end_file_call(ctx, &call, false)) return params;
    tpn_rewind(ctx, &ctx->persistent, before);
    return NULL;
}
