/* Where a writer's bytes go: into a file that replaces its path atomically, or into the current scope.
 * Failures go to the context. While one is pending, nothing is written. */
#ifndef TAPELINE_IO_SINK_H
#define TAPELINE_IO_SINK_H

#include "io/call.h"
#include "io/system.h"
#include "tapeline/io.h"

typedef struct {
    tpn_context *ctx;
    file_call call; /* its file is NULL for memory */
    replacement out;
    unsigned char *memory;
    size_t written;
} sink;

/* These begin the public call, and touch no file yet. Close the sink in any case: that ends the call. */
sink tpn_sink_to_file(tpn_context *ctx, const char *call, const char *path);
sink tpn_sink_to_memory(tpn_context *ctx, const char *call);

/* Once, before the writes, with the size of them all. */
void tpn_sink_open(sink *s, uint64_t size);
void tpn_sink_write(sink *s, const void *data, size_t size);

/* The bytes, if they went to memory. */
tpn_bytes tpn_sink_close(sink *s);

#endif
