/* From a file's bytes to UTF-8. */
#include "io/csv/grid.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

#define ADVICE \
    "save it as UTF-8, which in Excel is \"CSV UTF-8\", or name its encoding in the encoding option"

/* `text` is what decoded before the fault, at which `rest` stands. */
static void explain_fault(const source *s, const char *encoding, const char *text, const char *rest) {
    int line = 1;
    for (; *text; text++)
        line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    if (strcmp(encoding, "UTF-8") != 0)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT, "line %d: its %.40s is damaged or cut short", line, encoding);
    tpn_fail(s->ctx, TPN_ERROR_FORMAT,
             "line %d: byte 0x%02X is not UTF-8, so the file is in a code page such as Windows-1252; " ADVICE,
             line, (unsigned char)*rest);
}

char *tpn_to_utf8(const source *s, char *bytes, size_t size, const char *encoding) {
    if (!encoding || !*encoding || strncmp(bytes, "\xEF\xBB\xBF", 3) == 0) encoding = "UTF-8";
    if (strncmp(bytes, "\xFF\xFE", 2) == 0 || strncmp(bytes, "\xFE\xFF", 2) == 0)
        encoding = size >= 4 && !bytes[2] && !bytes[3] ? "UTF-32" : "UTF-16";
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1)
        return tpn_fail(s->ctx, errno == EINVAL ? TPN_ERROR_ARGUMENT : TPN_ERROR_MEMORY,
                        "iconv cannot open the encoding \"%.40s\"; `iconv -l` lists the names", encoding);
    size_t growth = strcmp(encoding, "UTF-8") == 0 ? 1 : 4, space = growth * size;
    char *text = tpn_heap_array(s->ctx, size + 1, growth), *end = text;
    /* The second call gives up a last letter that was waiting for an accent. */
    bool whole = text && iconv(decoder, &bytes, &size, &end, &space) != (size_t)-1 &&
                 iconv(decoder, NULL, NULL, &end, &space) != (size_t)-1;
    iconv_close(decoder);
    if (!text || (whole && text + strlen(text) == end)) return text;
    if (s->looks_like) tpn_fail(s->ctx, TPN_ERROR_FORMAT, "not a CSV file but %s", s->looks_like);
    if (text + strlen(text) < end)
        tpn_fail(s->ctx, TPN_ERROR_FORMAT,
                 "it has zero bytes, so it is not text, or is UTF-16 without a byte-order mark; " ADVICE);
    explain_fault(s, encoding, text, bytes);
    free(text);
    return NULL;
}
