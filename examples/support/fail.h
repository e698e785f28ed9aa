/* The library only reports errors. These programs answer one by saying what it was, and exiting. */
#ifndef SUPPORT_FAIL_H
#define SUPPORT_FAIL_H

#include <tapeline.h>

#ifdef __GNUC__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
fail(const char *format, ...);

/* For atexit: ends the program as a failure if any of stdout was lost, as on a full disk. */
void check_output(void);

/* Never waits for the device. */
void fail_on_error(const tpn_context *ctx);

#endif
