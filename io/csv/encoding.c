/* UTF-16 says what it is, by its byte-order mark. A code page does not: the same byte is another letter in
 * each, so reading one would be a guess. */
#include "io/csv/encoding.h"

#include <stdlib.h>

#define ADVICE "save it as UTF-8, which in Excel is the type \"CSV UTF-8\""

static bool is_surrogate(uint32_t code) { return code >= 0xD800 && code < 0xE000; }

static bool starts_with(const char *bytes, size_t size, const char *mark, size_t length) {
    return size >= length && memcmp(bytes, mark, length) == 0;
}

/* ---- UTF-16 ---- */

/* Returns the character's end. */
static char *put_character(char *to, uint32_t code) {
    static const unsigned leads[] = {0, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[following] | code >> 6 * following);
    while (following-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * following & 0x3F));
    return to;
}

static uint32_t unit_at(const unsigned char *bytes, size_t index) {
    size_t high = bytes[0] == 0xFF; /* by the byte-order mark */
    return (uint32_t)bytes[2 * index + high] << 8 | bytes[2 * index + 1 - high];
}

static char *from_utf16(tpn_context *ctx, const unsigned char *bytes, size_t size) {
    size_t units = size / 2, i = 1;
    char *text = tpn_heap_array(ctx, units, 3), *to = text;
    if (!text) return NULL;
    int line = 1;
    for (; i < units; i++) {
        uint32_t code = unit_at(bytes, i), next = i + 1 < units ? unit_at(bytes, i + 1) : 0;
        if (code >> 10 == 0xD800 >> 10 && next >> 10 == 0xDC00 >> 10)
            code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF)), i++;
        if (code == 0 || is_surrogate(code)) break;
        line += code == '\n' || (code == '\r' && next != '\n');
        to = put_character(to, code);
    }
    if (2 * i == size) return text;
    free(text);
    return tpn_fail(ctx, TPN_ERROR_FORMAT, "line %d: its UTF-16 is damaged or cut short", line);
}

/* ---- UTF-8 ---- */

/* The bytes in the UTF-8 character that is here, or 0 if there is none. */
static int character_length(const unsigned char *at) {
    if (*at < 0x80) return *at != 0;
    int length = 2 + (*at >= 0xE0) + (*at >= 0xF0);
    uint32_t code = *at & (0xFFU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3FU);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    return *at >= 0xC0 && code >= least[length] && code <= 0x10FFFF && !is_surrogate(code) ? length : 0;
}

static bool check_utf8(tpn_context *ctx, const char *text, size_t size) {
    const unsigned char *at = (const unsigned char *)text, *end = at + size;
    int line = 1;
    for (int length = 0; (length = character_length(at)) > 0; at += length)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    if (at == end) return true;
    if (starts_with(text, size, "PK\3\4", 4) || starts_with(text, size, "\xD0\xCF\x11\xE0", 4))
        return tpn_fail(ctx, TPN_ERROR_FORMAT, "it is a workbook or a zip, not CSV; " ADVICE);
    if (memchr(text, 0, size))
        return tpn_fail(ctx, TPN_ERROR_FORMAT,
                        "it has zero bytes, so it is not text, or is UTF-32, or UTF-16 without a byte-order "
                        "mark; " ADVICE);
    return tpn_fail(
        ctx, TPN_ERROR_FORMAT,
        "line %d: byte 0x%02X is not UTF-8, so the file is in a code page such as Windows-1252; " ADVICE,
        line, *at);
}

char *tpn_to_utf8(tpn_context *ctx, char *bytes, size_t size) {
    if (!bytes) return NULL;
    bool is_utf16 = starts_with(bytes, size, "\xFE\xFF", 2) ||
                    (starts_with(bytes, size, "\xFF\xFE", 2) && !starts_with(bytes, size, "\xFF\xFE\0\0", 4));
    if (!is_utf16 && check_utf8(ctx, bytes, size)) return bytes;
    char *text = is_utf16 ? from_utf16(ctx, (const unsigned char *)bytes, size) : NULL;
    free(bytes);
    return text;
}
