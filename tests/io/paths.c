/* A path in UTF-8 names the file that the system knows by those letters. This program needs only io/system.c,
 * so it runs in a cross build for Windows too. */
#include "io/system.h"

#include <stdlib.h>
#include <string.h>

#define NAME "tapeline-test-caf\u00E9-\u65E5\u672C"

#ifdef _WIN32
#include <wchar.h>
static int remove_by_letters(void) { return _wremove(L"" NAME); }
#else
static int remove_by_letters(void) { return remove(NAME); }
#endif

static bool save(const char *text) {
    replacement r;
    bool written = tpn_begin_replacement(&r, NAME) && fputs(text, r.file) >= 0;
    return tpn_end_replacement(&r, written);
}

static bool holds(const char *text) {
    char content[16] = {0};
    FILE *file = tpn_open_to_read(NAME);
    if (!file) return false;
    bool same = tpn_file_size(file) == strlen(text) && fread(content, 1, sizeof content - 1, file) > 0 &&
                strcmp(content, text) == 0;
    return fclose(file) == 0 && same;
}

int main(void) {
    if (save("first\n") && holds("first\n") && save("second\r\n") && holds("second\r\n") &&
        remove_by_letters() == 0)
        return EXIT_SUCCESS;
    perror(NAME);
    return EXIT_FAILURE;
}
