/* Arrays on the heap. Running out of memory ends the program with a message. */
#ifndef SUPPORT_ARRAY_H
#define SUPPORT_ARRAY_H

#include <stdlib.h>

#include "examples/support/fail.h"

static inline void *zeroed_array(size_t count, size_t each) {
    void *array = calloc(count + 1, each);
    if (!array) fail("out of memory");
    return array;
}

#endif
