/* Named tensors and metadata, out of safetensors files and into them. */
#include "io/safetensors.h"

static const char *kept(tpn_context *ctx, const char *text) {
    return text && !ctx->status ? tpn_copy_text(ctx, &ctx->scoped, text) : NULL;
}

/* ---- The whole file ---- */

static tpn_archive keep_archive(tpn_context *ctx, const directory *d) {
    tpn_named_tensor *tensors = allocate(ctx, &ctx->scoped.host, (uint64_t)d->count * sizeof *tensors);
    tpn_metadata *metadata = allocate(ctx, &ctx->scoped.host, (uint64_t)d->metadata_count * sizeof *metadata);
    for (int i = 0; i < d->count && !ctx->status; i++)
        tensors[i] = (tpn_named_tensor){kept(ctx, d->entries[i].name), d->entries[i].loaded->handle};
    for (int i = 0; i < d->metadata_count && !ctx->status; i++)
        metadata[i] = (tpn_metadata){kept(ctx, d->metadata[i].key), kept(ctx, d->metadata[i].value)};
    return (tpn_archive){d->count, tensors, d->metadata_count, metadata};
}

static tpn_archive read_archive(source *s) {
    directory d = tpn_read_directory(s);
    for (int i = 0; i < d.count; i++)
        d.entries[i].wanted = true;
    tpn_archive archive = tpn_read_wanted(s, &d) ? keep_archive(s->ctx, &d) : (tpn_archive){0};
    tpn_free_directory(&d);
    return tpn_source_close(s, true) ? archive : (tpn_archive){0};
}

tpn_archive tpn_load_safetensors(tpn_context *ctx, const char *path) {
    return read_archive(FROM_FILE(ctx, "load_safetensors", path));
}

tpn_archive tpn_decode_safetensors(tpn_context *ctx, const void *data, size_t size) {
    return read_archive(FROM_MEMORY(ctx, "decode_safetensors", data, size));
}

static tpn_bytes write_archive(sink s, const tpn_archive *archive) {
    if (archive)
        tpn_write_archive(&s, archive);
    else
        tpn_fail(s.ctx, TPN_ERROR_ARGUMENT, "the archive is NULL");
    return tpn_sink_close(&s);
}

tpn_status tpn_save_safetensors(tpn_context *ctx, const tpn_archive *archive, const char *path) {
    write_archive(tpn_sink_to_file(ctx, "save_safetensors", path), archive);
    return tpn_error(ctx);
}

tpn_bytes tpn_encode_safetensors(tpn_context *ctx, const tpn_archive *archive) {
    return write_archive(tpn_sink_to_memory(ctx, "encode_safetensors"), archive);
}

/* ---- One tensor ---- */

static entry *want_entry(tpn_context *ctx, const directory *d, const char *name) {
    if (!name) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    entry *e = tpn_find_entry(d, name);
    if (e) {
        e->wanted = true;
        return e;
    }
    listing names = {.text = "none"};
    for (int i = 0; i < d->count; i++)
        tpn_list(&names, "\"%s\"", d->entries[i].name);
    return tpn_fail(ctx, TPN_ERROR_FORMAT, "there is no tensor \"%.80s\"; it has %s", name, names.text);
}

static tpn_tensor read_tensor(source *s, const char *name) {
    directory d = tpn_read_directory(s);
    const entry *e = want_entry(s->ctx, &d, name);
    const tensor *t = e && tpn_read_wanted(s, &d) ? e->loaded : NULL;
    tpn_free_directory(&d);
    tpn_source_close(s, true);
    return handle_of(s->ctx, t);
}

tpn_tensor tpn_load_tensor(tpn_context *ctx, const char *path, const char *name) {
    return read_tensor(FROM_FILE(ctx, "load_tensor", path), name);
}

tpn_tensor tpn_decode_tensor(tpn_context *ctx, const void *data, size_t size, const char *name) {
    return read_tensor(FROM_MEMORY(ctx, "decode_tensor", data, size), name);
}

/* ---- One value of the metadata ---- */

static const char *read_metadata(source *s, const char *key) {
    if (!key) tpn_fail(s->ctx, TPN_ERROR_ARGUMENT, "the key is NULL");
    directory d = tpn_read_directory(s);
    const char *value = tpn_read_wanted(s, &d) ? kept(s->ctx, tpn_find_metadata(&d, key)) : NULL;
    tpn_free_directory(&d);
    return tpn_source_close(s, true) ? value : NULL;
}

const char *tpn_load_metadata(tpn_context *ctx, const char *path, const char *key) {
    return read_metadata(FROM_FILE(ctx, "load_metadata", path), key);
}

const char *tpn_decode_metadata(tpn_context *ctx, const void *data, size_t size, const char *key) {
    return read_metadata(FROM_MEMORY(ctx, "decode_metadata", data, size), key);
}
