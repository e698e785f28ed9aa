#include "inspect/describe.h"

#include "src/decimal.h"

#include <stdarg.h>

enum { DIGITS = 6, SHOWN_ELEMENTS = 8, NAME_BYTES = 64 };

side_scope tpn_begin_side_scope(tpn_context *ctx) {
    side_scope a = {ctx,       suspend_traps(ctx), ctx->recording,
                    ctx->call, ctx->recycled,      region_position(&ctx->scoped)};
    ctx->recording = false;
    ctx->recycled = NULL;
    return a;
}

void tpn_end_side_scope(const side_scope *a) {
    tpn_context *ctx = a->ctx;
    tpn_rewind(ctx, &ctx->scoped, a->mark);
    ctx->traps = a->traps;
    ctx->recording = a->recording;
    ctx->call = a->call;
    ctx->recycled = a->recycled;
    tpn_blame(ctx, a->call);
}

int64_t tpn_first_true(tpn_tensor mask) {
    if (mask.ctx->status || tpn_numel(mask) == 0 || !(tpn_item(tpn_max(mask, TPN_ALL)) > 0)) return -1;
    double index = tpn_item(tpn_max_indexed(tpn_reshape(mask, TPN_SHAPE(-1)), 0).indices);
    return mask.ctx->status ? -1 : (int64_t)index;
}

/* Ends the text with "...", between two characters, so that it has at most `bytes`. */
static void cut_short(short_text *p, size_t bytes) {
    char *cut = p->text + bytes - strlen("...");
    while (cut > p->text && (*cut & 0xC0) == 0x80)
        cut--;
    memcpy(cut, "...", sizeof "...");
}

void tpn_append(short_text *p, const char *format, ...) {
    size_t length = strlen(p->text), available = sizeof p->text - length;
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(p->text + length, available, format, arguments);
    va_end(arguments);
    if ((size_t)wanted >= available) cut_short(p, sizeof p->text - 1);
}

/* The bytes of the UTF-8 character at c; 0 if it is malformed or a control character. */
static int character_size(const unsigned char *c) {
    static const uint32_t least[] = {0, ' ', 0xA0, 0x800, 0x10000};
    int size = *c < 0x7F ? 1 : *c < 0xC0 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF8 ? 4 : 0;
    uint32_t code = size == 1 ? *c : *c & 0x7FU >> size;
    for (int i = 1; i < size; i++) {
        if ((c[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (c[i] & 0x3FU);
    }
    bool reserved = code > 0x10FFFF || code >> 11 == 0xD800 >> 11 || code >> 1 == 0xFFFE >> 1;
    return code < least[size] || reserved ? 0 : size;
}

short_text tpn_printable(const char *text) {
    short_text p = {""};
    tpn_append(&p, "%s", text);
    for (unsigned char *c = (unsigned char *)p.text; *c; c += character_size(c))
        if (character_size(c) == 0) *c = '?';
    return p;
}

short_text tpn_name_text(const char *name) {
    short_text p = tpn_printable(name);
    if (strlen(p.text) > NAME_BYTES) cut_short(&p, NAME_BYTES);
    return p;
}

/* A row-major index's position along one axis. */
static int64_t position(const layout *l, int64_t index, int axis) {
    return index / tpn_count_along(l, ~all_axes(axis + 1)) % l->dim[axis];
}

short_text tpn_index_text(const layout *l, int64_t index) {
    short_text p = {""};
    for (int axis = 0; axis < l->rank; axis++)
        tpn_append(&p, "%s%lld%s", axis ? "" : "[", (long long)position(l, index, axis),
                   axis + 1 < l->rank ? "," : "]");
    return p;
}

/* As printf's %g, but with no digit that the dtype lacks. */
static short_text float_text(double x, tpn_dtype dtype) {
    short_text p = {""};
    if (!isfinite(x) || x == 0) {
        tpn_append(&p, "%s", x != x ? "NaN" : x == 0 ? "0" : x > 0 ? "inf" : "-inf");
        return p;
    }
    decimal d = tpn_decimal(x, dtype, DIGITS - 1, true);
    bool scientific = d.exponent < -4 || d.exponent >= DIGITS;
    int units = scientific ? d.exponent : 0, last = d.exponent - d.count + 1;
    tpn_append(&p, "%s", d.negative ? "-" : "");
    for (int place = d.exponent > units ? d.exponent : units; place >= units || place >= last; place--)
        tpn_append(&p, "%s%c", place == units - 1 ? "." : "", digit_at(&d, place));
    if (scientific) tpn_append(&p, "e%d", d.exponent);
    return p;
}

short_text tpn_element_text(tensor *t, const layout *space, int64_t index) {
    tpn_context *ctx = t->handle.ctx;
    int64_t offset = 0;
    for (int axis = 0; axis < space->rank; axis++)
        offset += position(space, index, axis) * broadcast_stride(layout_of(t), space->rank, axis);
    tensor *element = tpn_new_view(t, tpn_scalar_layout(), offset);
    if (is_float(dtype_of(t)))
        return float_text(tpn_item(handle_of(ctx, tpn_convert(ctx, element, TPN_F64))), dtype_of(t));
    int64_t integer = 0;
    tpn_read(handle_of(ctx, tpn_convert(ctx, element, TPN_I64)), &integer, sizeof integer);
    short_text p = {""};
    tpn_append(&p, "%lld", (long long)integer);
    return p;
}

short_text tpn_values_text(tpn_tensor t) {
    short_text p = {""};
    tensor *x = operand(t.ctx, t);
    if (!x) return p;
    side_scope a = tpn_begin_side_scope(t.ctx);
    const layout *l = layout_of(x);
    tpn_append(&p, "%s", l->rank ? "[" : "");
    for (int64_t i = 0; i < l->count && i < SHOWN_ELEMENTS; i++) {
        const char *gap = i == 0 ? "" : i % l->dim[l->rank - 1] ? " " : "; ";
        tpn_append(&p, "%s%s", gap, tpn_element_text(x, l, i).text);
    }
    tpn_append(&p, "%s%s", l->count > SHOWN_ELEMENTS ? " ..." : "", l->rank ? "]" : "");
    tpn_end_side_scope(&a);
    return p;
}
