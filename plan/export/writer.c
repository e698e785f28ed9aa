/* Text, names and numbers as exported C has them. */
#include "plan/export/export.h"

#include "plan/export/snippets.h"

#include <stdarg.h>

/* ---- Snippets ---- */

int tpn_find_snippet(const char *name) {
    for (int low = 0, high = tpn_snippets.name_count; low < high;) {
        int middle = low + (high - low) / 2, order = strcmp(name, tpn_snippets.names[middle].name);
        if (order == 0) return tpn_snippets.names[middle].place;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_in_name(char c) { return is_lower(c) || is_upper(c) || is_digit(c) || c == '_'; }

static void note_snippets(const writer *w, char *text) {
    while (*text) {
        char *end = text;
        while (is_in_name(*end))
            end++;
        if (end == text || *end == '(') end++;
        char next = *end;
        *end = '\0';
        int place = tpn_find_snippet(text);
        if (place >= 0) w->needs[place] = true;
        *end = next;
        text = end;
    }
}

void tpn_put_snippets(writer *w) {
    for (int place = tpn_snippets.count; place-- > 0;)
        for (const short *other = tpn_snippets.at[place].needs; w->needs[place] && *other >= 0; other++)
            w->needs[*other] = true;
    for (int place = 0; place < tpn_snippets.count; place++)
        if (w->needs[place]) fprintf(w->file, "%s\n", tpn_snippets.at[place].text);
}

/* ---- Text ---- */

void tpn_put(writer *w, const char *format, ...) {
    char text[PIECE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!w->file) note_snippets(w, text);
    for (const char *c = text; w->file && *c; w->last = *c++) {
        w->depth += (*c == '\n' && w->last == '{') - (*c == '}' && w->last == '\n');
        if (w->last == '\n' && *c != '\n') fprintf(w->file, "%*s", 4 * w->depth, "");
        fputc(*c, w->file);
    }
}

/* ---- Names ---- */

/* Appends the letters and digits of a user's text, in lower case, which no macro is. Anything else becomes an
 * underscore. */
static int append_words(char *to, int length, const char *text) {
    enum { LONGEST = 56 };
    for (; text && *text && length < LONGEST; text++) {
        bool is_kept = is_in_name(*text) && *text != '_';
        if (length == 0 && is_digit(*text)) to[length++] = 'n';
        if (is_kept) to[length++] = (char)(is_upper(*text) ? *text - 'A' + 'a' : *text);
        if (!is_kept && length > 0 && to[length - 1] != '_') to[length++] = '_';
    }
    if (length > 0 && to[length - 1] != '_') to[length++] = '_';
    return length;
}

c_name tpn_identifier(const buffer *b) {
    c_name name;
    int length = append_words(name.text, append_words(name.text, 0, b->name), b->role);
    if (length == 0) name.text[length++] = letter_for(b);
    name.text[length] = '\0';
    if (!b->has_own_name) (void)snprintf(name.text + length, sizeof name.text - (size_t)length, "%d", b->id);
    return name;
}

/* `owners` is a hash table with that many places, of which some are empty. */
static void claim_name(buffer *b, const buffer **owners, uint64_t places) {
    b->has_own_name = true;
    c_name name = tpn_identifier(b);
    uint64_t hash = 0;
    for (const char *c = name.text; *c; c++)
        hash = scramble(hash + (unsigned char)*c);
    while (owners[hash % places] && strcmp(tpn_identifier(owners[hash % places]).text, name.text) != 0)
        hash++;
    b->has_own_name = strchr(name.text, '_') && (!owners[hash % places] || owners[hash % places] == b);
    if (b->has_own_name) owners[hash % places] = b;
}

void tpn_choose_identifiers(exported_plan *e) {
    int64_t places = 2 * ((int64_t)e->buffer_count + e->argument_count) + 1;
    const buffer **owners = tpn_scratch_array(&e->plan, places, sizeof(buffer *));
    for (int i = 0; owners && i < e->argument_count; i++)
        claim_name(e->arguments[i].buffer, owners, (uint64_t)places);
    for (int pass = 0; owners && pass < 2; pass++)
        for (int i = 0; i < e->buffer_count; i++)
            if ((e->buffers[i]->storage == STORAGE_EXTERNAL) == (pass == 0))
                claim_name(e->buffers[i], owners, (uint64_t)places);
}

static const struct {
    const char *type, *constant, *suffix;
} dtype_words[DTYPE_COUNT] = {
    [TPN_F32] = {"float", "TPN_F32", "f32"},    [TPN_F64] = {"double", "TPN_F64", "f64"},
    [TPN_F16] = {"uint16_t", "TPN_F16", "f16"}, [TPN_BF16] = {"uint16_t", "TPN_BF16", "bf16"},
    [TPN_I64] = {"int64_t", "TPN_I64", "i64"},  [TPN_I32] = {"int32_t", "TPN_I32", "i32"},
    [TPN_U8] = {"uint8_t", "TPN_U8", "u8"},     [TPN_BOOL] = {"uint8_t", "TPN_BOOL", "flags"},
};

const char *tpn_c_type(tpn_dtype dtype) { return dtype_words[dtype].type; }
const char *tpn_dtype_constant(tpn_dtype dtype) { return dtype_words[dtype].constant; }
const char *tpn_suffix(tpn_dtype dtype) { return dtype_words[dtype].suffix; }

/* ---- Numbers ---- */

void tpn_put_literal(writer *w, tpn_dtype dtype, const void *data, int64_t at) {
    if (dtype == TPN_F32 || dtype == TPN_F64) {
        double x = read_element_f64(dtype, data, at);
        const char *cast = dtype == TPN_F64 && !isfinite(x) ? "(double)" : "";
        tpn_put(w, "%s%s%s", cast, tpn_number_text(x, dtype).text,
                dtype == TPN_F32 && isfinite(x) ? "F" : "");
    } else if (is_float(dtype)) {
        tpn_put(w, "0x%04x", ((const uint16_t *)data)[at]);
    } else {
        int64_t n = read_element_i64(dtype, data, at);
        if (n == INT64_MIN)
            tpn_put(w, "INT64_MIN");
        else
            tpn_put(w, "%lld", (long long)n);
    }
}

void tpn_put_immediate(writer *w, const view *v, tpn_dtype compute) {
    if (compute == TPN_F32) tpn_put_literal(w, compute, &(float){read_element_f32(v->dtype, v->data, 0)}, 0);
    if (compute == TPN_F64) tpn_put_literal(w, compute, &(double){read_element_f64(v->dtype, v->data, 0)}, 0);
    if (compute == TPN_I64)
        tpn_put_literal(w, compute, &(int64_t){read_element_i64(v->dtype, v->data, 0)}, 0);
}
