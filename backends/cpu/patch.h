/* A patch is the part of an image that a block of outputs reads for a block of terms. It is copied in the
 * compute type, with its padding as real zeros. Then a window's element lies at the sum of two offsets, one
 * for the output and one for the term, and no window has to be laid out. */
#ifndef TAPELINE_CPU_PATCH_H
#define TAPELINE_CPU_PATCH_H

#include "backends/cpu/gemm_variants.h"
#include "backends/cpu/window_product.h"

/* Along one axis, an input is `major` strides plus `minor` dilations from the first. Under ALONG_TERMS the
 * taps are major and the outputs minor, and otherwise it is the other way round.
 *
 * The patch holds a few phases, which are lines of every `step`th input. So majors can be neighbours in it
 * whatever the stride, and it leaves out what no window reads. The input of (major, minor) is in phase minor
 * % phases, as element origin + major x major_shift + minor / phases x minor_shift. */
typedef struct {
    int64_t phases, length, origin, major_shift, minor_shift;
    int64_t phase_step, step; /* in the image, from one phase to the next and from one element to the next */
    int64_t phase_stride, stride; /* the same in the patch */
} patch_axis;

typedef struct {
    patch_axis axis[2];
    int64_t sample_stride, channel_stride, size;
    bool taps_are_major;
} patch_layout;

/* For up to [samples, down, across] outputs and [channels, down, across] terms. Whatever the vectors run
 * along is row-major in the patch, with gaps. */
patch_layout tpn_patch_layout(const window_axis *axis, vector_axis along, const int64_t *outputs,
                              const int64_t *terms);

/* Lists the offsets in a patch of a box of terms or of outputs, row-major. */
void tpn_list_offsets(int64_t *offsets, const patch_layout *l, bool of_terms, const int64_t *box);

/* Copies into a patch what a box of outputs reads for a box of terms, but leaves its padding alone. `corner`
 * is the input, down and across, of the first output's first tap. */
void tpn_fill_patch(box_copier *copy, const window_product *p, const patch_layout *l, void *patch,
                    const box_array *image, const int64_t *outputs, const int64_t *terms,
                    const int64_t *corner);

#endif
