#include "examples/support/fail.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

void fail(const char *format, ...) {
    fflush(stdout);
    clearerr(stdout);                                     /* one error is enough */
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr); /* a progress bar may be on this line */
    fputs("error: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

void check_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    fputs("error: could not write all of the output\n", stderr);
    _Exit(EXIT_FAILURE);
}

void fail_on_error(const tpn_context *ctx) {
    if (tpn_error(ctx) != TPN_OK) fail("%s", tpn_error_message(ctx));
}
