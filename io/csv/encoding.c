/* From a file's bytes to UTF-8. */
#include "io/csv/grid.h"
#include "io/file_kind.h"

#include <errno.h>
#include <stdlib.h>
#ifdef TPN_WITH_ICONV
#include <iconv.h>
#endif

#define ADVICE \
    "save it as UTF-8, which in Excel is \"CSV UTF-8\", or name its encoding in the encoding option"

/* Returns the length of what it wrote, at most 4 for each byte. Leaves in `size` what did not decode. */
static size_t decode(tpn_context *ctx, const char *encoding, char *bytes, size_t *size, char *text) {
#ifdef TPN_WITH_ICONV
    size_t space = 4 * *size, all = space;
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1) {
        tpn_fail(ctx, errno == EINVAL ? TPN_ERROR_ARGUMENT : TPN_ERROR_MEMORY,
                 "iconv cannot open the encoding \"%.40s\"; `iconv -l` lists the names, but a static program "
                 "or a small image may lack their gconv modules",
                 encoding);
        return 0;
    }
    /* The second call gives up a last letter that was waiting for an accent. */
    if (iconv(decoder, &bytes, size, &text, &space) != (size_t)-1) iconv(decoder, NULL, NULL, &text, &space);
    iconv_close(decoder);
    return all - space;
#else
    (void)bytes, (void)size, (void)text;
    tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a build without iconv cannot read %.40s; save it as UTF-8", encoding);
    return 0;
#endif
}

char *tpn_to_utf8(const source *s, char *bytes, size_t size, const char *encoding) {
    if (!encoding || !*encoding || strncmp(bytes, "\xEF\xBB\xBF", 3) == 0) encoding = "UTF-8";
    if (strncmp(bytes, "\xFF\xFE", 2) == 0 || strncmp(bytes, "\xFE\xFF", 2) == 0) encoding = "UTF-16";
    if (size >= 4 && (!memcmp(bytes, "\xFF\xFE\0\0", 4) || !memcmp(bytes, "\0\0\xFE\xFF", 4)))
        encoding = "UTF-32";
    bool is_utf8 = tpn_is_word(encoding, "utf-8") || tpn_is_word(encoding, "utf8");
    char *text = tpn_heap_array(s->ctx, size + 1, is_utf8 ? 1 : 4);
    if (!text) return NULL;
    if (is_utf8) memcpy(text, bytes, size);
    size_t left = is_utf8 ? 0 : size, length = is_utf8 ? size : decode(s->ctx, encoding, bytes, &left, text);
    size_t valid = tpn_utf8_length(text, length), line = 1;
    if (!s->ctx->status && left == 0 && valid == length) return text;
    for (size_t i = 0; i < valid; i++)
        line += text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
    if (s->looks_like && tpn_starts_as_binary(bytes, size))
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "not a CSV file but %s", s->looks_like);
    if (valid < length && !text[valid])
        tpn_fail(s->ctx, TPN_ERROR_FORMAT,
                 "it has zero bytes, so it is not text, or is UTF-16 without a byte-order mark; " ADVICE);
    if (!is_utf8)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "line %d: its %.40s is damaged or cut short", (int)line, encoding);
    tpn_fail(s->ctx, TPN_ERROR_FORMAT,
             "line %d: byte 0x%02X is not UTF-8, so the file is in a code page such as Windows-1252; " ADVICE,
             (int)line, (unsigned char)text[valid]);
    free(text);
    return NULL;
}
