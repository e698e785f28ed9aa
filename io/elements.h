/* From the elements in a file to a tensor. */
#ifndef TAPELINE_IO_ELEMENTS_H
#define TAPELINE_IO_ELEMENTS_H

#include "io/source.h"

/* How a file stores an element. An integer type that the library lacks is smaller than its dtype. */
typedef struct {
    tpn_dtype dtype;
    size_t size;
    bool is_signed; /* matters only where it widens */
    bool big_endian;
} stored_type;

/* Reads row-major elements. The shape may be an unchecked claim. */
tpn_tensor tpn_read_elements(source *s, stored_type type, tpn_shape shape);

#endif
