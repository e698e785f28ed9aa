/* Between the elements in a file and a tensor. */
#ifndef TAPELINE_IO_ELEMENTS_H
#define TAPELINE_IO_ELEMENTS_H

#include "io/sink.h"
#include "io/source.h"
#include "src/shape.h"

/* How a file stores an element. An integer type that the library lacks is smaller than its dtype. */
typedef struct {
    tpn_dtype dtype;
    size_t size;
    bool is_signed; /* matters only where it widens */
    bool big_endian;
} stored_type;

/* What npy and safetensors call a type. The first row of each dtype is the one that it is saved as. */
typedef struct {
    const char *npy, *safetensors; /* the first is NULL where NumPy has no such type */
    stored_type type;
} type_names;

/* These give NULL for a name that no dtype can hold. */
const type_names *tpn_npy_type(const char *name);
const type_names *tpn_safetensors_type(const char *name);
const type_names *tpn_names_of(tpn_dtype dtype);

/* An unsigned little-endian number of `size` bytes. */
uint64_t tpn_little_endian(const unsigned char *bytes, size_t size);

/* Reads row-major elements into a new tensor. The shape may be an unchecked claim. */
tensor *tpn_read_elements(source *s, stored_type type, tpn_shape shape);

/* The same into a contiguous tensor with a name, which may have another float dtype. A finite value that
 * would become infinite is refused. */
void tpn_read_elements_into(source *s, stored_type type, tensor *t);

/* Writes them row-major and little-endian. */
void tpn_write_elements(sink *s, const tensor *t);

#endif
