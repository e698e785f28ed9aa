/* Which commands one generated kernel can run, and how their values pass from one to the next.
 *
 * The commands are the kernel's parts. They share one space of elements, which their reductions, if they have
 * any, all cut into the same rows. A thread takes some elements through all the parts, in registers. So
 * where two parts use the same memory and one writes it, they must agree on where each element lies. */
#ifndef TAPELINE_CUDA_SPACE_CUH
#define TAPELINE_CUDA_SPACE_CUH

#include "backends/cuda/cuda.cuh"
#include "backends/fused.h"

#include <stdio.h>

/* Offsets as a function of a row-major number: merged loops, the innermost first. */
struct pattern {
    int rank;
    int64_t count, size[TPN_MAX_RANK], stride[TPN_MAX_RANK];
};

enum access_level {
    EACH_ELEMENT,
    EACH_ROW,
    EACH_KEPT, /* element, where that has several rows */
    ANYWHERE   /* as a product reads its factors */
};

/* One part's use of one view. */
struct access_info {
    view of;
    pattern where;
    access_level level;
    bool writes;
    int view_index; /* as for view_at */
    int source;     /* the access whose registers have the values: itself, or an earlier one */
};

enum part_role {
    TILED_PRODUCT,
    BARE_PRODUCT, /* cuBLAS multiplies first, and the kernel finishes */
    MAPPING_PART, /* pooling too */
    REDUCING_PART,
    MERGING_PART /* reduces the chunks of a reducing part */
};

struct kernel_space {
    int part_count;
    struct {
        const command *c;
        part_role role;
        access_level level; /* of its inputs */
        int first_access, end_access;
    } parts[MOST_PARTS];
    int access_count;
    access_info accesses[MOST_PARTS * MAX_COMMAND_VIEWS];
    int64_t elements;
    bare_product bare;

    bool has_rows, merges;
    bool spreads;    /* elements depend on their row's results, so a thread holds its part of a row at once */
    bool in_columns; /* neighbouring rows lie closer in memory than neighbouring terms */
    pattern kept, terms; /* their offsets are numbers of elements */
    pattern row_of;      /* each element's kept element */
    int64_t rows;
    int row_threads; /* that share a row */
};

extern "C" {
/* False if the parts cannot be one kernel, or would be slower as one. */
bool tpn_find_space(kernel_space *s, device *d, command_list parts);

/* ---- What source.cu makes of a space ---- */

struct kernel_call {
    int64_t blocks;
    size_t shared_bytes;
    bool is_alone; /* each block is to have a processor to itself */
    int pointer_count;
    const void *pointers[MOST_PARTS * MAX_COMMAND_VIEWS + 2]; /* its one argument */
};

/* Writes the body of the kernel, whose argument is p. Kernels that differ only in their memory get the same
 * text. `bare` is where a bare product will lie. */
void tpn_write_kernel(FILE *out, device *d, const kernel_space *s, const fused_part *parts, void *bare,
                      kernel_call *call);

/* Writes a name for it, for profilers. */
void tpn_write_kernel_name(FILE *out, const kernel_space *s);
}

static inline int64_t row_length(const kernel_space &s) { return least_i64(s.terms.count, CHUNK); }

#endif
