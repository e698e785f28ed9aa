/* From a file's bytes to UTF-8. */
#ifndef TAPELINE_IO_CSV_ENCODING_H
#define TAPELINE_IO_CSV_ENCODING_H

#include "io/call.h"

/* Takes over heap memory that has a 0 after its `size` bytes, or NULL. Returns the text as valid UTF-8 that
 * ends at its first 0, for the caller to free; or NULL and an error. */
char *tpn_to_utf8(tpn_context *ctx, char *bytes, size_t size);

#endif
