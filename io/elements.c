#include "io/elements.h"

#include "src/shape.h"

#include <stdlib.h>

static uint64_t load_bits(const unsigned char *bytes, stored_type type) {
    bool negative = type.is_signed && bytes[type.big_endian ? 0 : type.size - 1] >= 0x80;
    uint64_t bits = negative ? UINT64_MAX : 0;
    for (size_t i = 0; i < type.size; i++)
        bits = bits << 8 | bytes[type.big_endian ? i : type.size - 1 - i];
    return bits;
}

/* Puts the elements in the host's byte order, at the dtype's size. Going backwards lets them widen in place.
 */
static void decode(void *elements, size_t count, stored_type type, size_t size) {
    for (size_t i = count; i-- > 0;) {
        uint64_t bits = load_bits((unsigned char *)elements + i * type.size, type);
        if (size == 2) ((uint16_t *)elements)[i] = (uint16_t)bits;
        if (size == 4) ((uint32_t *)elements)[i] = (uint32_t)bits;
        if (size == 8) ((uint64_t *)elements)[i] = bits;
    }
}

/* Heap memory that holds the elements as the dtype, or NULL. */
static void *read_decoded(source *s, stored_type type, uint64_t count) {
    size_t size = tpn_dtype_size(type.dtype);
    void *stored = tpn_source_read_claimed(s, count * type.size, "the data");
    if (!stored || size == 1 || count == 0) return stored;

    void *elements = count <= SIZE_MAX / size ? realloc(stored, (size_t)count * size) : NULL;
    if (!elements) {
        free(stored);
        return tpn_out_of_memory(s->ctx, count * size);
    }
    decode(elements, (size_t)count, type, size);
    return elements;
}

tpn_tensor tpn_read_elements(source *s, stored_type type, tpn_shape shape) {
    tpn_context *ctx = s->ctx;
    const char *call = ctx->call;
    const layout *l = tpn_dense_layout(ctx, shape);
    void *elements = l ? read_decoded(s, type, (uint64_t)l->count) : NULL;
    if (!elements) return failed(ctx);
    tpn_tensor t = finish(tpn_from(ctx, type.dtype, shape, elements), call);
    ctx->call = call;
    free(elements);
    return t;
}
