/* What every public call on a file shares: its errors name the call and the file, and after one it leaves
 * nothing in the scope. */
#ifndef TAPELINE_IO_CALL_H
#define TAPELINE_IO_CALL_H

#include "src/context.h"

typedef struct {
    const char *name; /* NULL for a call that must do nothing */
    const char *file; /* NULL where there is none to name */
    region_mark before;
} file_call;

file_call tpn_begin_file_call(tpn_context *ctx, const char *name);

/* Returns whether all went well. Frees what the call put in the scope, unless it did and has a result. */
bool tpn_end_file_call(tpn_context *ctx, const file_call *call, bool has_result);

/* Reports a count that is negative, or above 0 for a NULL array. */
bool tpn_check_array(tpn_context *ctx, const char *name, int count, const void *array);

/* Zeroed heap memory, which the caller frees, or NULL and an error. Does nothing while one is pending. */
void *tpn_heap_array(tpn_context *ctx, uint64_t count, size_t each);

/* A list for a message: the items that fit, and then "and 7 more". */
typedef struct {
    int64_t count, shown;
    size_t length;
    char text[160];
} listing;

void tpn_list(listing *l, const char *format, ...) PRINTF_LIKE(2);

#endif
