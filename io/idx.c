/* IDX: two zero bytes, a type code and a rank; a 32-bit size for each axis; the elements. All big-endian. */
#include "tapeline/io.h"

#include "io/elements.h"

static bool find_type(const source *s, unsigned code, stored_type *type) {
    static const struct {
        unsigned code;
        tpn_dtype dtype;
        size_t size;
    } types[] = {
        {0x08, TPN_U8, 1},  {0x09, TPN_I32, 1}, {0x0B, TPN_I32, 2},
        {0x0C, TPN_I32, 4}, {0x0D, TPN_F32, 4}, {0x0E, TPN_F64, 8},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (types[i].code != code) continue;
        *type = (stored_type){types[i].dtype, types[i].size, .is_signed = types[i].dtype == TPN_I32,
                              .big_endian = true};
        return true;
    }
    return tpn_fail(s->ctx, TPN_ERROR_FORMAT, "not an IDX file: 0x%02X is none of its type codes", code);
}

static bool read_shape(source *s, int rank, tpn_shape *shape) {
    if (rank > TPN_MAX_RANK)
        return tpn_fail(s->ctx, TPN_ERROR_FORMAT, "it has %d axes, and a tensor at most %d", rank,
                        TPN_MAX_RANK);
    unsigned char sizes[TPN_MAX_RANK][4];
    if (!tpn_source_read(s, sizes, (size_t)rank * sizeof *sizes, "the shape")) return false;
    *shape = (tpn_shape){.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        for (int i = 0; i < 4; i++)
            shape->dim[axis] = 256 * shape->dim[axis] + sizes[axis][i];
    return true;
}

static bool read_header(source *s, stored_type *type, tpn_shape *shape) {
    unsigned char start[4];
    if (!tpn_source_read(s, start, sizeof start, "the header")) return false;
    if (start[0] || start[1])
        return tpn_fail(s->ctx, TPN_ERROR_FORMAT, "not an IDX file: it starts with %02X %02X, not 00 00%s%s",
                        start[0], start[1], s->looks_like ? "; it is " : "",
                        s->looks_like ? s->looks_like : "");
    return find_type(s, start[2], type) && read_shape(s, start[3], shape);
}

static tpn_tensor read_idx(source *s) {
    tpn_source_allow_gzip(s);
    stored_type type = {0};
    tpn_shape shape = {0};
    const tensor *t = read_header(s, &type, &shape) ? tpn_read_elements(s, type, shape) : NULL;
    tpn_source_expect_end(s);
    tpn_source_close(s, true);
    return handle_of(s->ctx, t);
}

tpn_tensor tpn_load_idx(tpn_context *ctx, const char *path) {
    return read_idx(FROM_FILE(ctx, "load_idx", path));
}

tpn_tensor tpn_decode_idx(tpn_context *ctx, const void *data, size_t size) {
    return read_idx(FROM_MEMORY(ctx, "decode_idx", data, size));
}
