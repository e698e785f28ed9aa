/* The library only reports errors. These programs answer one by saying what it was, and exiting. */
#ifndef SUPPORT_FAIL_H
#define SUPPORT_FAIL_H

#include <tapeline.h>

#ifdef __GNUC__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
fail(const char *format, ...);

/* Never waits for the device. */
void fail_on_error(const tpn_context *ctx);

#endif
