#include "io/elements.h"

#include "nn/params.h"

#include <stdlib.h>

static const type_names types[] = {
    {"f4", "F32", {.dtype = TPN_F32, .size = 4}},
    {"f8", "F64", {.dtype = TPN_F64, .size = 8}},
    {"f2", "F16", {.dtype = TPN_F16, .size = 2}},
    {NULL, "BF16", {.dtype = TPN_BF16, .size = 2}},
    {"i8", "I64", {.dtype = TPN_I64, .size = 8}},
    {"i4", "I32", {.dtype = TPN_I32, .size = 4}},
    {"u1", "U8", {.dtype = TPN_U8, .size = 1}},
    {"b1", "BOOL", {.dtype = TPN_BOOL, .size = 1}},
    {"i1", "I8", {.dtype = TPN_I32, .size = 1, .is_signed = true}},
    {"i2", "I16", {.dtype = TPN_I32, .size = 2, .is_signed = true}},
    {"u2", "U16", {.dtype = TPN_I32, .size = 2}},
    {"u4", "U32", {.dtype = TPN_I64, .size = 4}},
};
enum { TYPES = sizeof types / sizeof *types };

const type_names *tpn_npy_type(const char *name) {
    for (const type_names *t = types; t < types + TYPES; t++)
        if (t->npy && strcmp(t->npy, name) == 0) return t;
    return NULL;
}

const type_names *tpn_safetensors_type(const char *name) {
    for (const type_names *t = types; t < types + TYPES; t++)
        if (strcmp(t->safetensors, name) == 0) return t;
    return NULL;
}

const type_names *tpn_names_of(tpn_dtype dtype) {
    const type_names *t = types;
    while (t->type.dtype != dtype)
        t++;
    return t;
}

static uint64_t load_bits(const unsigned char *bytes, stored_type type) {
    bool negative = type.is_signed && bytes[type.big_endian ? 0 : type.size - 1] >= 0x80;
    uint64_t bits = negative ? UINT64_MAX : 0;
    for (size_t i = 0; i < type.size; i++)
        bits = bits << 8 | bytes[type.big_endian ? i : type.size - 1 - i];
    return bits;
}

uint64_t tpn_little_endian(const unsigned char *bytes, size_t size) {
    return load_bits(bytes, (stored_type){.size = size});
}

/* Puts the elements in the host's byte order, at the dtype's size. Going backwards lets them widen in place.
 * Where they do not widen, the same swap also takes the host's order to the file's. */
static void convert(void *elements, size_t count, stored_type type) {
    size_t size = tpn_dtype_size(type.dtype);
    bool host_is_big_endian = *(const unsigned char *)&(uint16_t){1} == 0;
    if (size == type.size && type.dtype != TPN_BOOL && (size == 1 || type.big_endian == host_is_big_endian))
        return;
    for (size_t i = count; i-- > 0;) {
        uint64_t bits = load_bits((unsigned char *)elements + i * type.size, type);
        if (size == 1) ((uint8_t *)elements)[i] = bits != 0;
        if (size == 2) ((uint16_t *)elements)[i] = (uint16_t)bits;
        if (size == 4) ((uint32_t *)elements)[i] = (uint32_t)bits;
        if (size == 8) ((uint64_t *)elements)[i] = bits;
    }
}

static tensor *read_in_place(source *s, stored_type type, tensor *t) {
    if (!t || !tpn_source_read(s, t->view.data, (size_t)count_of(t) * type.size, "the data")) return NULL;
    convert(t->view.data, (size_t)count_of(t), type);
    return t;
}

/* For a GPU, and for a source that must prove its size before the arena grows. */
static tensor *read_through_heap(source *s, stored_type type, const layout *l) {
    uint64_t count = (uint64_t)l->count, size = count * tpn_dtype_size(type.dtype);
    void *stored = tpn_source_read_claimed(s, count * type.size, "the data");
    if (!stored) return NULL;
    void *elements = size < SIZE_MAX ? realloc(stored, (size_t)size + 1) : NULL;
    if (!elements) {
        free(stored);
        return tpn_out_of_memory(s->ctx, size);
    }
    convert(elements, (size_t)count, type);
    tensor *t = operand(s->ctx, tpn_from(s->ctx, type.dtype, shape_of(l), elements));
    free(elements);
    return t;
}

tensor *tpn_read_elements(source *s, stored_type type, tpn_shape shape) {
    const layout *l = tpn_new_layout(s->ctx, shape);
    if (!l || !tpn_source_check_holds(s, (uint64_t)l->count * type.size, "the data")) return NULL;
    bool in_place = s->left != UNKNOWN_SIZE && s->ctx->backend->shares_host_memory;
    return in_place ? read_in_place(s, type, new_tensor(s->ctx, type.dtype, l))
                    : read_through_heap(s, type, l);
}

/* What must be converted or uploaded goes in pieces, so that it is never held twice. */
void tpn_read_elements_into(source *s, stored_type type, tensor *t) {
    enum { PIECE = 1 << 18 };
    tpn_context *ctx = s->ctx;
    if (ctx->backend->shares_host_memory && type.dtype == dtype_of(t)) {
        read_in_place(s, type, t);
        return;
    }
    for (int64_t done = 0; done < count_of(t) && !ctx->status; done += PIECE) {
        region_mark mark = region_position(&ctx->scoped);
        tensor *piece = tpn_read_elements(s, type, TPN_SHAPE(least_i64(PIECE, count_of(t) - done)));
        if (piece && tpn_check_loadable(t->name, piece, t))
            tpn_map_into(ctx, tpn_new_view(t, layout_of(piece), done), FORMULA_copy, type.dtype,
                         INPUTS(piece));
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
}

void tpn_write_elements(sink *s, const tensor *t) {
    void *elements = tpn_heap_array(s->ctx, (uint64_t)bytes_of(t), 1);
    if (elements && tpn_read(t->handle, elements, (size_t)bytes_of(t)) == TPN_OK) {
        convert(elements, (size_t)count_of(t), tpn_names_of(dtype_of(t))->type);
        tpn_sink_write(s, elements, (size_t)bytes_of(t));
    }
    free(elements);
}
