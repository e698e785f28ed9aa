/* safetensors: the header's length in 8 little-endian bytes, the header, and the elements of each tensor.
 * The header is JSON: {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "__metadata__": {..}} */
#ifndef TAPELINE_IO_SAFETENSORS_H
#define TAPELINE_IO_SAFETENSORS_H

#include "io/elements.h"

/* In a checkpoint, which has this key in its metadata, the names that start so are the library's. */
#define RESERVED "tapeline."
#define VERSION_KEY RESERVED "checkpoint"
static inline bool is_reserved(const char *name) {
    return name && strncmp(name, RESERVED, strlen(RESERVED)) == 0;
}

static inline bool has_shape(const layout *l, tpn_shape shape) {
    return shape.rank == l->rank && memcmp(shape.dim, l->dim, (size_t)l->rank * sizeof *l->dim) == 0;
}

/* A tensor in a file. */
typedef struct {
    const char *name, *type_name;
    const type_names *type; /* NULL if no dtype can hold it */
    tpn_shape shape;        /* its rank may be past the limit */
    uint64_t begin, end;    /* in the data */
    bool wanted;
    tensor *loaded;
} entry;

/* A file's header, checked. It is on the heap, and so is its text. */
typedef struct {
    struct json_t *json;
    int count, metadata_count;
    entry *entries; /* sorted by name */
    entry **in_file_order;
    tpn_metadata *metadata; /* sorted by key */
} directory;

/* Reads the header; on failure the directory is empty. Free it in any case. */
directory tpn_read_directory(source *s);
void tpn_free_directory(directory *d);

/* NULL where there is none. */
entry *tpn_find_entry(const directory *d, const char *name);
const char *tpn_find_metadata(const directory *d, const char *key);

/* Reports an entry that no tensor can hold. */
bool tpn_check_entry(tpn_context *ctx, const entry *e);

/* Reads to the end of the file, and loads the entries that are wanted: into the tensor that an entry has as
 * `loaded` already, or else into a new one in the current scope. */
bool tpn_read_wanted(source *s, const directory *d);

/* Checks the archive, then opens the sink and writes it. */
void tpn_write_archive(sink *s, const tpn_archive *archive);

#endif
