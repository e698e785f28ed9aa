#include "examples/support/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "examples/support/fail.h"

enum { MAX_BYTES = 1 << 30 };

char *read_text(const char *path) {
    struct stat about;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &about) != 0) fail("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode)) fail("%s is not a plain file", path);
    if (about.st_size > MAX_BYTES) fail("%s is over the limit of 1 GiB", path);
    size_t size = (size_t)about.st_size;
    char *text = calloc(size + 1, 1);
    if (!text || fread(text, 1, size, file) != size) fail("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (strlen(text) < size) fail("%s has zero bytes, so it is UTF-16 or not text; save it as UTF-8", path);

    int64_t length = 0;
    for (size_t i = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; i < size; i++) {
        if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
        if (text[i] != '\r') text[length++] = text[i];
    }
    text[length] = 0;
    return text;
}

tpn_tensor load_text(tpn_context *ctx, const char *path) {
    char *text = read_text(path);
    tpn_tensor bytes = tpn_from(ctx, TPN_U8, TPN_SHAPE((int64_t)strlen(text)), text);
    free(text);
    fail_on_error(ctx);
    return bytes;
}
