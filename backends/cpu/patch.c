#include "backends/cpu/patch.h"

#include "backends/cpu/tiles.h"

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static int64_t length_for(const patch_axis *a, int64_t majors, int64_t minors) {
    return a->origin + (majors - 1) * a->major_shift +
           greatest_i64((minors - 1) / a->phases * a->minor_shift, 0) + 1;
}

/* Where majors need not be neighbours, one dense line does, unless it is mostly unread. */
static patch_axis patch_axis_for(int64_t majors, int64_t major_step, int64_t minors, int64_t minor_step,
                                 bool may_be_dense) {
    if (minors == 1) minor_step = 0;
    if (majors == 1) major_step = greatest_i64(magnitude(minor_step), 1);
    int64_t unit = greatest_common_divisor(magnitude(major_step), magnitude(minor_step));
    int64_t period = magnitude(major_step) / unit;
    patch_axis a = {.phases = 1,
                    .phase_step = minor_step,
                    .step = unit,
                    .major_shift = period,
                    .minor_shift = minor_step / unit};
    if (!may_be_dense || (majors - 1) * period + (minors - 1) * magnitude(a.minor_shift) >= majors * minors) {
        bool overlaps = period < minors && magnitude(a.minor_shift) <= majors;
        a.phases = overlaps ? period : minors;
        a.step = major_step;
        a.major_shift = 1;
        a.minor_shift = overlaps ? period * minor_step / major_step : 0;
    }
    a.origin = greatest_i64(-(minors - 1) / a.phases * a.minor_shift, 0);
    a.length = length_for(&a, majors, minors);
    return a;
}

/* A stride of a large power of two would put all that a tile reads in a few sets of the cache. */
static int64_t off_beat(int64_t stride) { return stride % 128 ? stride : stride + 16; }

patch_layout tpn_patch_layout(const window_axis *axis, vector_axis along, const int64_t *outputs,
                              const int64_t *terms) {
    patch_layout l = {.taps_are_major = along == ALONG_TERMS};
    patch_axis *down = &l.axis[0], *across = &l.axis[1];
    for (int i = 0; i < 2; i++) {
        l.axis[i] = l.taps_are_major ? patch_axis_for(terms[i + 1], axis[i].dilation, outputs[i + 1],
                                                      axis[i].stride, false)
                                     : patch_axis_for(outputs[i + 1], axis[i].stride, terms[i + 1],
                                                      axis[i].dilation, along == ALONG_FILTERS);
    }
    /* With one tap, a window is contiguous if the channels are innermost. */
    bool channels_last = along == ALONG_FILTERS && terms[1] * terms[2] == 1;
    across->stride = channels_last ? off_beat(terms[0]) : 1;
    down->stride = across->stride * across->length;
    int64_t plane = down->stride * down->length, inner = along == ALONG_OUTPUTS ? outputs[0]
                                                         : channels_last        ? 1
                                                                                : terms[0];
    if (along == ALONG_FILTERS && !channels_last) plane = off_beat(plane);
    across->phase_stride = plane * inner;
    down->phase_stride = across->phase_stride * across->phases;
    int64_t outer_stride = off_beat(down->phase_stride * down->phases);
    l.sample_stride = along == ALONG_OUTPUTS ? plane : outer_stride;
    l.channel_stride = along == ALONG_OUTPUTS ? outer_stride : channels_last ? 1 : plane;
    l.size = outer_stride * (along == ALONG_OUTPUTS ? terms[0] : outputs[0]);
    return l;
}

static int64_t offset_along(const patch_axis *a, bool is_major, int64_t i) {
    if (is_major) return i * a->major_shift * a->stride;
    return i % a->phases * a->phase_stride + (a->origin + i / a->phases * a->minor_shift) * a->stride;
}

void tpn_list_offsets(int64_t *offsets, const patch_layout *l, bool of_terms, const int64_t *box) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int axis = 2; axis >= 0; count *= box[axis--]) {
        for (int64_t i = box[axis] - 1; i >= 0; i--) {
            int64_t offset = axis > 0 ? offset_along(&l->axis[axis - 1], of_terms == l->taps_are_major, i)
                                      : i * (of_terms ? l->channel_stride : l->sample_stride);
            for (int64_t j = 0; j < count; j++)
                offsets[i * count + j] = offsets[j] + offset;
        }
    }
}

/* Narrows a copy, along one axis, to the elements of a phase that lie inside the image. Returns their number.
 */
static int64_t keep_inside(box_array *to, box_array *from, int axis, const patch_axis *a, int64_t length,
                           int64_t size, int64_t first) {
    int64_t pace = magnitude(a->step), rising = a->step > 0 ? first : size - 1 - first;
    int64_t begin = rising < 0 ? divide_up(-rising, pace) : 0;
    int64_t end = rising < size ? least_i64(divide_up(size - rising, pace), length) : 0;
    if (begin >= end) return 0;
    to->offset += begin * a->stride;
    from->offset += (first + begin * a->step) * from->stride[axis];
    from->stride[axis] *= end - begin > 1 ? a->step : 0;
    return end - begin;
}

void tpn_fill_patch(box_copier *copy, const window_product *p, const patch_layout *l, void *patch,
                    const box_array *image, const int64_t *outputs, const int64_t *terms,
                    const int64_t *corner) {
    const patch_axis *down = &l->axis[0], *across = &l->axis[1];
    const int64_t *majors = l->taps_are_major ? terms : outputs,
                  *minors = l->taps_are_major ? outputs : terms;
    int64_t height = length_for(down, majors[1], minors[1]), width = length_for(across, majors[2], minors[2]);
    for (int64_t y = 0; y < down->phases; y++) {
        for (int64_t x = 0; x < across->phases; x++) {
            box_array from = *image,
                      to = {patch,
                            p->compute,
                            y * down->phase_stride + x * across->phase_stride,
                            {l->sample_stride, l->channel_stride, down->stride, across->stride}};
            int64_t top = corner[0] + y * down->phase_step - down->origin * down->step;
            int64_t left = corner[1] + x * across->phase_step - across->origin * across->step;
            int64_t rows = keep_inside(&to, &from, 2, down, height, p->axis[0].size, top);
            int64_t columns = keep_inside(&to, &from, 3, across, width, p->axis[1].size, left);
            if (rows > 0 && columns > 0)
                tpn_copy_box(copy, &to, &from, (int64_t[]){outputs[0], terms[0], rows, columns});
        }
    }
}
