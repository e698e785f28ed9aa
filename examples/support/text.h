#ifndef SUPPORT_TEXT_H
#define SUPPORT_TEXT_H

#include <tapeline.h>

/* A text file's bytes, for the caller to free: without a byte-order mark, and with each line ending in \n
 * alone. Exits with a message if it cannot be read, is over 1 GiB, or is not text. */
char *read_text(const char *path);

/* The same as TPN_U8. */
tpn_tensor load_text(tpn_context *ctx, const char *path);

#endif
