/* npy: a magic string, a version, the header's length, the header, the elements. The header is a Python dict:
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "io/elements.h"
#include "tapeline/ops.h"

#include <stdlib.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, LONGEST_HEADER = 65535, HEADER_ALIGNMENT = 64, WORD_SIZE = 32 };

typedef struct {
    stored_type type;
    bool column_major;
    tpn_shape shape;
} npy_header;

/* ---- The dict. Each function moves past what it has read, and returns false if that is not there. ---- */

typedef struct {
    tpn_context *ctx;
    const char *at;
} parser;

static bool accept(parser *p, const char *token) {
    p->at += strspn(p->at, " \t\r\n");
    if (strncmp(p->at, token, strlen(token)) != 0) return false;
    p->at += strlen(token);
    return true;
}

static bool parse_string(parser *p, char word[WORD_SIZE]) {
    if (!accept(p, "'") && !accept(p, "\"")) return false;
    const char *end = strchr(p->at, p->at[-1]);
    if (!end || end - p->at >= WORD_SIZE) return false;
    memcpy(word, p->at, (size_t)(end - p->at));
    word[end - p->at] = '\0';
    p->at = end + 1;
    return true;
}

static const char *kind_name(char code) {
    switch (code) {
    case 'O': return "Python objects";
    case 'S':
    case 'U': return "strings";
    case 'V': return "raw records";
    case 'c': return "complex numbers";
    case 'M':
    case 'm': return "dates or times";
    default: return "elements";
    }
}

static bool parse_type(parser *p, npy_header *h) {
    if (accept(p, "["))
        return tpn_fail(p->ctx, TPN_ERROR_FORMAT, "it holds records; save each field as an array of its own");
    char name[WORD_SIZE];
    if (!parse_string(p, name) || !*name) return false;
    const char *code = name + (strchr("<>|=", *name) != NULL);
    const type_names *known = tpn_npy_type(code);
    if (!known)
        return tpn_fail(p->ctx, TPN_ERROR_FORMAT, "it holds %s of type '%s', which no dtype can",
                        kind_name(*code), name);
    h->type = known->type;
    h->type.big_endian = *name == '>';
    return true;
}

static bool parse_order(parser *p, npy_header *h) {
    h->column_major = accept(p, "True");
    return h->column_major || accept(p, "False");
}

static bool parse_shape(parser *p, npy_header *h) {
    if (!accept(p, "(")) return false;
    for (bool may_go_on = true; !accept(p, ")"); may_go_on = accept(p, ",")) {
        size_t digits = strspn(p->at, "0123456789");
        if (!may_go_on || digits == 0) return false;
        if (digits > 18)
            return tpn_fail(p->ctx, TPN_ERROR_FORMAT, "its shape is too large: a size overflows");
        if (h->shape.rank == TPN_MAX_RANK)
            return tpn_fail(p->ctx, TPN_ERROR_FORMAT, "it has more axes than a tensor's %d", TPN_MAX_RANK);
        h->shape.dim[h->shape.rank++] = strtoll(p->at, NULL, 10);
        p->at += digits;
        accept(p, "L"); /* from Python 2 */
    }
    return true;
}

/* Each of the three keys comes once, in any order. */
static bool parse_dict(parser *p, npy_header *h) {
    struct {
        const char *key;
        bool (*parse)(parser *, npy_header *);
        bool seen;
    } fields[] = {
        {"descr", parse_type, false}, {"fortran_order", parse_order, false}, {"shape", parse_shape, false}};
    for (int count = 0; count < 3; count++) {
        char key[WORD_SIZE];
        if (!accept(p, count ? "," : "{") || !parse_string(p, key) || !accept(p, ":")) return false;
        int i = 0;
        while (i < 3 && strcmp(key, fields[i].key) != 0)
            i++;
        if (i == 3 || fields[i].seen || !fields[i].parse(p, h)) return false;
        fields[i].seen = true;
    }
    accept(p, ",");
    return accept(p, "}") && accept(p, "");
}

/* ---- Reading ---- */

static bool read_header(source *s, npy_header *h) {
    tpn_context *ctx = s->ctx;
    unsigned char start[MAGIC_SIZE + 2], stored_length[4];
    if (!tpn_source_read(s, start, sizeof start, "the header")) return false;
    if (memcmp(start, "PK", 2) == 0)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "not an npy file but a zip, such as npz; unzip it first");
    if (memcmp(start, MAGIC, MAGIC_SIZE) != 0 && s->looks_like)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "not an npy file but %s", s->looks_like);
    if (memcmp(start, MAGIC, MAGIC_SIZE) != 0)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "not an npy file: it does not start with \\x93NUMPY");
    int major = start[MAGIC_SIZE], minor = start[MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "it is npy version %d.%d, not 1.0, 2.0 or 3.0", major, minor);

    size_t length_size = major == 1 ? 2 : 4;
    if (!tpn_source_read(s, stored_length, length_size, "the header")) return false;
    uint64_t length = tpn_little_endian(stored_length, length_size);
    if (length > LONGEST_HEADER)
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "its header claims %llu bytes, over the limit of %d",
                        (unsigned long long)length, LONGEST_HEADER);
    char *text = tpn_source_read_claimed(s, length, "the header");
    parser p = {ctx, text};
    if (text && !(parse_dict(&p, h) && p.at == text + length))
        tpn_fail(ctx, TPN_ERROR_FORMAT,
                 "its header is not a dict of descr, fortran_order and shape: see byte %d of it",
                 (int)(p.at - text));
    free(text);
    return !ctx->status;
}

/* Column-major elements are the row-major ones of the transpose. */
static tensor *read_column_major(source *s, const npy_header *h) {
    int rank = h->shape.rank;
    tpn_shape stored_shape = {.rank = rank};
    tpn_axes reversed = {.count = rank};
    for (int axis = 0; axis < rank; axis++) {
        reversed.axis[axis] = rank - 1 - axis;
        stored_shape.dim[axis] = h->shape.dim[rank - 1 - axis];
    }
    tpn_scope scope = tpn_begin(s->ctx);
    tpn_tensor t = tpn_permute(handle_of(s->ctx, tpn_read_elements(s, h->type, stored_shape)), reversed);
    tpn_end_detach(scope, 1, &t); /* which leaves it row-major */
    return operand(s->ctx, t);
}

static tpn_tensor read_npy(source *s) {
    npy_header h = {0};
    const tensor *t = NULL;
    if (read_header(s, &h))
        t = h.column_major ? read_column_major(s, &h) : tpn_read_elements(s, h.type, h.shape);
    tpn_source_expect_end(s);
    tpn_source_close(s, true);
    return handle_of(s->ctx, t);
}

tpn_tensor tpn_load_npy(tpn_context *ctx, const char *path) {
    return read_npy(FROM_FILE(ctx, "load_npy", path));
}

tpn_tensor tpn_decode_npy(tpn_context *ctx, const void *data, size_t size) {
    return read_npy(FROM_MEMORY(ctx, "decode_npy", data, size));
}

/* ---- Writing ---- */

static void write_array(sink *s, const tensor *t, const char *type) {
    enum { PREFIX = MAGIC_SIZE + 4 };
    char header[5 * HEADER_ALIGNMENT] = MAGIC "\x01";
    shape_text shape = tpn_shape_text(shape_of(layout_of(t)));
    int used = PREFIX + snprintf(header + PREFIX, sizeof header - PREFIX,
                                 "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                                 element_size(dtype_of(t)) == 1 ? '|' : '<', type,
                                 (int)strlen(shape.text) - 2, shape.text + 1, rank_of(t) == 1 ? "," : "");
    size_t size = ((size_t)used / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT;
    memset(header + used, ' ', size - (size_t)used);
    header[size - 1] = '\n';
    header[PREFIX - 2] = (char)((size - PREFIX) % 256);
    header[PREFIX - 1] = (char)((size - PREFIX) / 256);

    tpn_sink_open(s, size + (uint64_t)bytes_of(t));
    tpn_sink_write(s, header, size);
    tpn_write_elements(s, t);
}

static tpn_bytes write_npy(sink s, tpn_tensor handle) {
    const tensor *t = operand(s.ctx, handle);
    const char *type = t ? tpn_names_of(dtype_of(t))->npy : NULL;
    if (type)
        write_array(&s, t, type);
    else if (t)
        tpn_fail(s.ctx, TPN_ERROR_DTYPE, "NumPy has no %s; convert with tpn_cast, or save it as safetensors",
                 tpn_dtype_name(dtype_of(t)));
    return tpn_sink_close(&s);
}

tpn_status tpn_save_npy(tpn_tensor t, const char *path) {
    write_npy(tpn_sink_to_file(t.ctx, "save_npy", path), t);
    return tpn_error(t.ctx);
}

tpn_bytes tpn_encode_npy(tpn_tensor t) { return write_npy(tpn_sink_to_memory(t.ctx, "encode_npy"), t); }
