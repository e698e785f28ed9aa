/* Tensors as NumPy prints them. */
#include "src/compute.h"
#include "src/decimal.h"

enum { SUMMARY_THRESHOLD = 1000, EDGE_ITEMS = 3, LINE_WIDTH = 75, PLACES = 8, WORD_SIZE = 64 };

typedef struct {
    FILE *file;   /* or */
    char *buffer; /* of `size` bytes */
    size_t size, length;
    int column;

    tpn_dtype dtype;
    const layout *whole, *shown; /* `shown` lacks the middle of each long axis */
    const void *values;          /* double or int64 */

    /* Every element has one notation and one width: characters before the point, after it, and of
     * exponent. */
    bool scientific;
    int before, after, exponent_width;
} printer;

static void put(printer *p, const char *text) {
    for (; *text; text++, p->length++) {
        p->column = *text == '\n' ? 0 : p->column + 1;
        if (p->file) (void)fputc(*text, p->file);
        if (p->length < p->size) p->buffer[p->length] = *text;
    }
}

static void new_line(printer *p, int blank_lines, int indent) {
    for (int i = 0; i <= blank_lines; i++)
        put(p, "\n");
    for (int i = 0; i < indent; i++)
        put(p, " ");
}

static int larger(int a, int b) { return a > b ? a : b; }

/* ---- One element ---- */

/* The text of anything but a finite float; else false. */
static bool plain_word(const printer *p, int64_t index, char *word) {
    if (is_float(p->dtype)) {
        double x = ((const double *)p->values)[index];
        return !isfinite(x) && snprintf(word, WORD_SIZE, "%s", x != x ? "nan" : x > 0 ? "inf" : "-inf");
    }
    long long n = ((const int64_t *)p->values)[index];
    return p->dtype == TPN_BOOL ? snprintf(word, WORD_SIZE, n ? "True" : "False")
                                : snprintf(word, WORD_SIZE, "%lld", n);
}

static int digits_before(const decimal *d, bool scientific) {
    return scientific ? 1 : larger(d->exponent + 1, 1);
}

static int digits_after(const decimal *d, bool scientific) {
    return larger(d->count - 1 - (scientific ? 0 : d->exponent), 0);
}

/* The digits, with `after` of them after the point. */
static void spell(const decimal *d, bool scientific, int after, bool point, int exponent_width, char *word) {
    int units = scientific ? d->exponent : 0;
    char *end = word;
    if (d->negative) *end++ = '-';
    for (int place = digits_before(d, scientific) - 1; place >= -after; place--) {
        *end++ = digit_at(d, units + place);
        if (place == 0 && point) *end++ = '.';
    }
    *end = '\0';
    if (scientific) (void)snprintf(end, 8, "e%+0*d", exponent_width + 1, d->exponent);
}

/* Where plain notation would show more digits than the dtype has. */
static double scientific_from(tpn_dtype dtype, double float64_limit) {
    return dtype == TPN_F64 ? float64_limit : dtype == TPN_F32 ? 1e6 : 1e3;
}

static void put_scalar(printer *p) {
    char word[WORD_SIZE];
    if (!plain_word(p, 0, word)) {
        double x = *(const double *)p->values;
        bool scientific = x != 0 && (fabs(x) < 1e-4 || fabs(x) >= scientific_from(p->dtype, 1e16));
        decimal d = tpn_decimal(x, p->dtype, 24, scientific);
        int after = larger(digits_after(&d, scientific), !scientific);
        spell(&d, scientific, after, after > 0, 2, word);
    }
    put(p, word);
}

static int element_width(const printer *p) {
    return p->before + (is_float(p->dtype) ? 1 + p->after + (p->scientific ? 2 + p->exponent_width : 0) : 0);
}

static void choose_notation(printer *p) {
    double least = INF, most = 0;
    for (int64_t i = 0; is_float(p->dtype) && i < p->shown->count; i++) {
        double size = fabs(((const double *)p->values)[i]);
        if (size == 0 || !isfinite(size)) continue;
        least = least_f64(least, size);
        most = greatest_f64(most, size);
    }
    double small = p->dtype == TPN_F64 ? 1e-4 : (double)1e-4F;
    p->scientific = most >= scientific_from(p->dtype, 1e8) || least < small || most / least > 1000;

    int longest_word = p->dtype == TPN_BOOL ? 5 : 0;
    for (int64_t i = 0; i < p->shown->count; i++) {
        char word[WORD_SIZE];
        if (plain_word(p, i, word)) {
            longest_word = larger(longest_word, (int)strlen(word));
            continue;
        }
        decimal d = tpn_decimal(((const double *)p->values)[i], p->dtype, PLACES, p->scientific);
        p->before = larger(p->before, d.negative + digits_before(&d, p->scientific));
        p->after = larger(p->after, digits_after(&d, p->scientific));
        p->exponent_width = larger(p->exponent_width, d.exponent >= 100 || d.exponent <= -100 ? 3 : 2);
    }
    p->before += larger(longest_word - element_width(p), 0);
}

/* Returns the spaces that the element still needs on its right, which the end of a line goes without. */
static int put_element(printer *p, int64_t index) {
    char word[WORD_SIZE];
    int trailing = 0;
    if (!plain_word(p, index, word)) {
        double x = ((const double *)p->values)[index];
        decimal d =
            p->scientific ? tpn_round_decimal(x, p->after + 1) : tpn_decimal(x, p->dtype, PLACES, false);
        trailing = p->scientific ? 0 : p->after - digits_after(&d, false);
        spell(&d, p->scientific, p->after - trailing, true, p->exponent_width, word);
    }
    for (int i = (int)strlen(word) + trailing; i < element_width(p); i++)
        put(p, " ");
    put(p, word);
    return trailing;
}

/* ---- The brackets ---- */

static void put_spaces(printer *p, int count) {
    while (count-- > 0)
        put(p, " ");
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the rank */
static void put_axis(printer *p, int axis, int64_t first) {
    int rank = p->shown->rank, trailing = 0;
    bool innermost = axis == rank - 1, cut = p->shown->dim[axis] < p->whole->dim[axis];
    put(p, "[");
    for (int64_t item = 0; item < p->shown->dim[axis] + cut; item++) {
        bool dots = cut && item == EDGE_ITEMS;
        int64_t index = first + (item - (cut && item > EDGE_ITEMS)) * p->shown->stride[axis];
        bool fits = p->column + trailing + 1 + (dots ? 3 : element_width(p)) <= LINE_WIDTH - rank;
        if (item > 0 && innermost && fits) put_spaces(p, trailing + 1);
        if (item > 0 && !(innermost && fits)) new_line(p, rank - axis - 2 + innermost, axis + 1);
        trailing = 0;
        if (dots)
            put(p, "...");
        else if (innermost)
            trailing = put_element(p, index);
        else
            put_axis(p, axis + 1, index);
    }
    put_spaces(p, trailing);
    put(p, "]");
}

/* t without the middle of each long axis. */
static tensor *corners(tpn_context *ctx, tensor *t) {
    tpn_shape shape = shape_of(layout_of(t));
    unsigned cut = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dim[axis] <= 2 * (int64_t)EDGE_ITEMS) continue;
        shape.dim[axis] = 2 * (int64_t)EDGE_ITEMS;
        cut |= 1U << axis;
    }
    tensor *ends = new_tensor(ctx, dtype_of(t), tpn_new_layout(ctx, shape));
    for (unsigned far = 0; far <= cut && !ctx->status;
         far++) { /* a corner, by the axes that it is far along */
        if (far & ~cut) continue;
        layout from = *layout_of(t), to = *layout_of(ends);
        int64_t from_offset = 0, to_offset = 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            if (far >> axis & 1U) from_offset += (from.dim[axis] - EDGE_ITEMS) * from.stride[axis];
            if (far >> axis & 1U) to_offset += EDGE_ITEMS * to.stride[axis];
            if (cut >> axis & 1U) from.dim[axis] = to.dim[axis] = EDGE_ITEMS;
        }
        tensor *source = tpn_new_view(t, tpn_copy_layout(ctx, &from), from_offset);
        tensor *target = tpn_new_view(ends, tpn_copy_layout(ctx, &to), to_offset);
        tpn_map_into(ctx, target, FORMULA_copy, dtype_of(t), INPUTS(source));
    }
    return ends;
}

static void print(tensor *t, printer *p, const char *call) {
    tpn_context *ctx = t->handle.ctx;
    region_mark mark = region_position(&ctx->scoped);
    p->dtype = dtype_of(t);
    p->whole = layout_of(t);
    tensor *shown = count_of(t) > SUMMARY_THRESHOLD ? corners(ctx, t) : t;
    shown = tpn_convert(ctx, shown, is_float(p->dtype) ? TPN_F64 : TPN_I64);
    void *values = shown ? allocate(ctx, &ctx->scoped.host, (uint64_t)bytes_of(shown)) : NULL;
    if (values && tpn_read(shown->handle, values, (size_t)bytes_of(shown)) == TPN_OK) {
        p->values = values;
        p->shown = layout_of(shown);
        choose_notation(p);
        if (count_of(t) == 0)
            put(p, "[]");
        else if (rank_of(t) == 0)
            put_scalar(p);
        else
            put_axis(p, 0, 0);
    }
    tpn_rewind(ctx, &ctx->scoped, mark);
    ctx->call = call;
}

tpn_status tpn_print(tpn_tensor t, FILE *out) {
    tensor *x = enter(t, "print");
    if (x && !out) x = tpn_fail(t.ctx, TPN_ERROR_ARGUMENT, "the stream is NULL");
    if (!x) return tpn_error(t.ctx);
    print(x, &(printer){.file = out}, "print");
    if (!t.ctx->status && (fputc('\n', out) == EOF || ferror(out)))
        tpn_fail(t.ctx, TPN_ERROR_FILE, "the stream cannot be written to");
    return t.ctx->status;
}

tpn_status tpn_format(tpn_tensor t, char *out, size_t size) {
    if (out && size > 0) out[0] = '\0';
    tensor *x = enter(t, "format");
    if (x && !out) x = tpn_fail(t.ctx, TPN_ERROR_ARGUMENT, "the buffer is NULL");
    if (!x) return tpn_error(t.ctx);
    printer p = {.buffer = out, .size = size};
    print(x, &p, "format");
    if (size > 0) out[p.length < size ? p.length : size - 1] = '\0';
    if (p.length >= size)
        tpn_fail(t.ctx, TPN_ERROR_ARGUMENT, "the buffer has %llu bytes, but the text takes %llu",
                 (unsigned long long)size, (unsigned long long)p.length + 1);
    return t.ctx->status;
}
