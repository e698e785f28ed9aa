#include "io/safetensors.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#define METADATA_KEY "__metadata__"
enum { LENGTH_SIZE = 8, LONGEST_HEADER = 100000000, WIDEST_ELEMENT = 8 };

/* ---- Reading the header ---- */

/* A C string cannot hold U+0000, so each becomes U+FFFD, the replacement character. */
static void replace_escaped_zeros(char *json, size_t length) {
    enum { ESCAPE_SIZE = 6 };
    for (size_t i = 0; i + ESCAPE_SIZE <= length; i += json[i] == '\\' ? 2 : 1)
        if (json[i] == '\\' && memcmp(json + i, "\\u0000", ESCAPE_SIZE) == 0)
            memcpy(json + i, "\\uFFFD", ESCAPE_SIZE);
}

static json_t *read_json(source *s) {
    tpn_context *ctx = s->ctx;
    unsigned char start[LENGTH_SIZE];
    if (!tpn_source_read(s, start, sizeof start, "the header")) return NULL;
    uint64_t length = tpn_little_endian(start, sizeof start);
    if (length > LONGEST_HEADER && memcmp(start, "PK\3\4", 4) == 0)
        return tpn_fail(
            ctx, TPN_ERROR_FORMAT,
            "not a safetensors file but a zip, as from torch.save; use safetensors.torch.save_file");
    if (length > LONGEST_HEADER && s->looks_like)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "not a safetensors file but %s", s->looks_like);
    if (length > LONGEST_HEADER)
        return tpn_fail(ctx, TPN_ERROR_FORMAT,
                        "not a safetensors file: its header claims %llu bytes, over the limit of %d",
                        (unsigned long long)length, LONGEST_HEADER);

    char *text = tpn_source_read_claimed(s, length, "the header");
    if (!text) return NULL;
    replace_escaped_zeros(text, (size_t)length);
    json_error_t error;
    errno = 0; /* only this tells a failed allocation from bad syntax */
    json_t *json = json_loadb(text, (size_t)length, JSON_REJECT_DUPLICATES, &error);
    bool out_of_memory = errno == ENOMEM;
    free(text);
    if (json_is_object(json)) return json;
    if (json)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "its header is not a JSON object");
    else if (out_of_memory)
        tpn_fail(ctx, TPN_ERROR_MEMORY, "out of memory for the header");
    else
        tpn_fail(ctx, TPN_ERROR_FORMAT, "its header is not valid JSON, at byte %d: %s", error.position,
                 error.text);
    json_decref(json);
    return NULL;
}

static bool is_list_of_sizes(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *size = json_array_get(list, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0) return false;
    }
    return json_is_array(list);
}

static uint64_t size_at(const json_t *list, size_t index) {
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

static uint64_t saturating_product(uint64_t a, uint64_t b) {
    return b && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

static bool parse_entry(tpn_context *ctx, const char *name, const json_t *json, entry *e) {
    const json_t *shape = json_object_get(json, "shape"), *offsets = json_object_get(json, "data_offsets");
    const char *type = json_string_value(json_object_get(json, "dtype"));
    if (!type) return tpn_fail(ctx, TPN_ERROR_FORMAT, "\"%.80s\" has no dtype", name);
    if (!is_list_of_sizes(shape))
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "the shape of \"%.80s\" is not a list of sizes", name);
    if (!is_list_of_sizes(offsets) || json_array_size(offsets) != 2 ||
        size_at(offsets, 0) > size_at(offsets, 1))
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "the data_offsets of \"%.80s\" are not a start and an end",
                        name);

    *e = (entry){name,
                 type,
                 tpn_safetensors_type(type),
                 .shape.rank = (int)json_array_size(shape),
                 .begin = size_at(offsets, 0),
                 .end = size_at(offsets, 1)};
    uint64_t count = 1;
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        count = saturating_product(count, size_at(shape, axis));
        if (axis < TPN_MAX_RANK) e->shape.dim[axis] = (int64_t)size_at(shape, axis);
    }
    if (!e->type || saturating_product(count, e->type->type.size) == e->end - e->begin) return true;
    return tpn_fail(ctx, TPN_ERROR_FORMAT, "\"%.80s\" is %s %s, which does not fit its %llu bytes", name,
                    type, tpn_shape_text(e->shape).text, (unsigned long long)(e->end - e->begin));
}

/* For entries and metadata, which both begin with their name. */
static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_place(const void *first, const void *second) {
    const entry *a = *(entry *const *)first, *b = *(entry *const *)second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

static void parse_entries(tpn_context *ctx, directory *d) {
    d->entries = tpn_heap_array(ctx, json_object_size(d->json), sizeof(entry));
    d->in_file_order = tpn_heap_array(ctx, json_object_size(d->json), sizeof(entry *));
    if (!d->entries || !d->in_file_order) return;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(d->json, name, value) {
        if (strcmp(name, METADATA_KEY) != 0 && !parse_entry(ctx, name, value, &d->entries[d->count++]))
            return;
    }
    qsort(d->entries, (size_t)d->count, sizeof(entry), by_name);
    for (int i = 0; i < d->count; i++)
        d->in_file_order[i] = &d->entries[i];
    qsort(d->in_file_order, (size_t)d->count, sizeof(entry *), by_place);
}

static void parse_metadata(tpn_context *ctx, directory *d) {
    json_t *map = json_object_get(d->json, METADATA_KEY), *value = NULL;
    if (map && !json_is_object(map) && !json_is_null(map))
        tpn_fail(ctx, TPN_ERROR_FORMAT, "its " METADATA_KEY " is not a JSON object");
    d->metadata = tpn_heap_array(ctx, json_object_size(map), sizeof(tpn_metadata));
    if (!d->metadata) return;
    const char *key = NULL;
    json_object_foreach(map, key, value) {
        if (!json_is_string(value))
            tpn_fail(ctx, TPN_ERROR_FORMAT, "its metadata \"%.80s\" is not a string", key);
        d->metadata[d->metadata_count++] = (tpn_metadata){key, json_string_value(value)};
    }
    qsort(d->metadata, (size_t)d->metadata_count, sizeof(tpn_metadata), by_name);
}

/* The tensors must cover the data exactly. */
static void check_places(const source *s, const directory *d) {
    uint64_t end = 0;
    for (int i = 0; i < d->count && !s->ctx->status; end = d->in_file_order[i++]->end) {
        const entry *e = d->in_file_order[i];
        if (e->begin > end)
            tpn_fail(s->ctx, TPN_ERROR_FORMAT, "the data has a hole before \"%.80s\"", e->name);
        else if (e->begin < end)
            tpn_fail(s->ctx, TPN_ERROR_FORMAT, "\"%.80s\" overlaps \"%.80s\"", e->name,
                     d->in_file_order[i - 1]->name);
    }
    tpn_source_check_holds(s, end, "the data");
    if (s->left != UNKNOWN_SIZE && s->left > end)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "it is longer than its header says");
}

directory tpn_read_directory(source *s) {
    directory d = {.json = read_json(s)};
    parse_entries(s->ctx, &d);
    parse_metadata(s->ctx, &d);
    check_places(s, &d);
    if (s->ctx->status) tpn_free_directory(&d);
    return d;
}

void tpn_free_directory(directory *d) {
    json_decref(d->json);
    free(d->entries);
    free(d->in_file_order);
    free(d->metadata);
    *d = (directory){0};
}

entry *tpn_find_entry(const directory *d, const char *name) {
    return d->count ? bsearch(&name, d->entries, (size_t)d->count, sizeof(entry), by_name) : NULL;
}

const char *tpn_find_metadata(const directory *d, const char *key) {
    return json_string_value(json_object_get(json_object_get(d->json, METADATA_KEY), key));
}

/* ---- Reading the data ---- */

bool tpn_check_entry(tpn_context *ctx, const entry *e) {
    if (!e->type)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "\"%.80s\" is of type %.20s, which no dtype can hold", e->name,
                 e->type_name);
    if (e->shape.rank > TPN_MAX_RANK)
        tpn_fail(ctx, TPN_ERROR_FORMAT, "\"%.80s\" has %d axes, and a tensor at most %d", e->name,
                 e->shape.rank, TPN_MAX_RANK);
    return !ctx->status;
}

bool tpn_read_wanted(source *s, const directory *d) {
    for (int i = 0; i < d->count; i++)
        if (d->entries[i].wanted) tpn_check_entry(s->ctx, &d->entries[i]);
    for (int i = 0; i < d->count && !s->ctx->status; i++) {
        entry *e = d->in_file_order[i];
        if (e->loaded)
            tpn_read_elements_into(s, e->type->type, e->loaded);
        else if (e->wanted)
            e->loaded = tpn_read_elements(s, e->type->type, e->shape);
        else
            tpn_source_skip(s, e->end - e->begin, "the data");
    }
    return tpn_source_expect_end(s);
}

/* ---- Writing ---- */

/* Takes the value over, even on failure. Jansson gives NULL for text that is not UTF-8, as for no memory. */
static void add_member(tpn_context *ctx, json_t *object, const char *name, json_t *value) {
    if (!name)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a name or key is NULL");
    else if (json_object_get(object, name))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "\"%.80s\" is there twice", name);
    else if (json_object_set(object, name, value) != 0 && errno == ENOMEM)
        tpn_fail(ctx, TPN_ERROR_MEMORY, "out of memory for the header");
    else if (!json_object_get(object, name))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "\"%.80s\" or its value is NULL or not UTF-8", name);
    json_decref(value);
}

static json_t *describe(const tensor *t, int64_t begin) {
    json_t *shape = json_array();
    for (int axis = 0; axis < rank_of(t) && shape; axis++) {
        if (json_array_append_new(shape, json_integer(dim_of(t, axis))) == 0) continue;
        json_decref(shape);
        shape = NULL;
    }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", tpn_names_of(dtype_of(t))->safetensors, "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)begin + bytes_of(t));
}

/* The widest elements go first, so that each tensor is aligned for readers that map the file. */
static void arrange(tpn_context *ctx, const tpn_archive *archive, tpn_named_tensor *order) {
    for (int64_t size = WIDEST_ELEMENT; size > 0; size /= 2)
        for (int i = 0; i < archive->tensor_count; i++) {
            const tensor *t = operand(ctx, archive->tensors[i].tensor);
            if (t && element_size(dtype_of(t)) == size) *order++ = archive->tensors[i];
        }
}

/* Returns the size of the data. */
static int64_t fill_header(tpn_context *ctx, json_t *header, const tpn_archive *archive,
                           const tpn_named_tensor *order) {
    add_member(ctx, header, METADATA_KEY, json_object()); /* which keeps a tensor from taking that name */
    json_t *metadata = json_object_get(header, METADATA_KEY);
    for (int i = 0; i < archive->metadata_count && !ctx->status; i++)
        add_member(ctx, metadata, archive->metadata[i].key, json_string(archive->metadata[i].value));

    int64_t size = 0;
    for (int i = 0; i < archive->tensor_count && !ctx->status; i++) {
        const tensor *t = look_up(order[i].tensor);
        if (bytes_of(t) > INT64_MAX - size) {
            tpn_fail(ctx, TPN_ERROR_MEMORY, "the tensors are too large: their size overflows");
            break;
        }
        add_member(ctx, header, order[i].name, describe(t, size));
        size += bytes_of(t);
    }
    if (archive->metadata_count == 0) json_object_del(header, METADATA_KEY);
    return size;
}

/* Spaces pad the header, so that the data starts aligned. */
static void write_header(sink *s, const json_t *header, int64_t data_size) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    size_t padded = (length + WIDEST_ELEMENT - 1) / WIDEST_ELEMENT * WIDEST_ELEMENT;
    if (padded > LONGEST_HEADER)
        tpn_fail(s->ctx, TPN_ERROR_ARGUMENT, "the names and metadata take more than a header's %d bytes",
                 LONGEST_HEADER);
    char *bytes = tpn_heap_array(s->ctx, LENGTH_SIZE + padded, 1);
    if (!bytes) return;
    for (int i = 0; i < LENGTH_SIZE; i++)
        bytes[i] = (char)((uint64_t)padded >> 8 * i & 255);
    memset(bytes + LENGTH_SIZE, ' ', padded);
    if (length == 0 || json_dumpb(header, bytes + LENGTH_SIZE, length, JSON_COMPACT) != length)
        tpn_fail(s->ctx, TPN_ERROR_MEMORY, "out of memory for the header");
    tpn_sink_open(s, LENGTH_SIZE + padded + (uint64_t)data_size);
    tpn_sink_write(s, bytes, LENGTH_SIZE + padded);
    free(bytes);
}

void tpn_write_archive(sink *s, const tpn_archive *archive) {
    tpn_context *ctx = s->ctx;
    if (!tpn_check_array(ctx, "tensors", archive->tensor_count, archive->tensors) ||
        !tpn_check_array(ctx, "metadata", archive->metadata_count, archive->metadata))
        return;
    tpn_named_tensor *order = tpn_heap_array(ctx, (uint64_t)archive->tensor_count, sizeof *order);
    if (!order) return;
    arrange(ctx, archive, order);
    errno = 0;
    json_t *header = json_object();
    int64_t data_size = fill_header(ctx, header, archive, order);
    if (!ctx->status) write_header(s, header, data_size);
    json_decref(header);
    for (int i = 0; i < archive->tensor_count && !ctx->status; i++)
        tpn_write_elements(s, look_up(order[i].tensor));
    free(order);
}
