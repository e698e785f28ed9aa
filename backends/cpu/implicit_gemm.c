/* A task is a block of filters and outputs. For each block of terms, it copies a patch of the image, packs
 * the weights, and has a kernel add their product to a buffer of sums. So each output takes its terms in
 * order, however the work is cut up. At the end it repairs the sums, and copies them out. */
#include "backends/cpu/implicit_gemm.h"

#include "backends/cpu/implicit_gemm_plan.h"

/* ---- One task ---- */

typedef struct {
    block_plan plan;
    char *workspace;
    int64_t output_at[LISTED_OUTPUTS], term_at[LISTED_TERMS]; /* a smaller block uses the start of each */
} block_job;

typedef struct {
    char *patch, *sums, *weights, *biases;
    int64_t corner[2]; /* of the last patch, whose padding is still zeros */
    int64_t chunk, group, first[BOX_AXES], count[BOX_AXES];
    bool has_begun, may_have_nan;
} block_task;

static box_array part_of(const grouped_array *x, int64_t group, const int64_t *first) {
    box_array part = x->first;
    part.offset = group * x->group_stride + offset_in_box(&part, first);
    return part;
}

static box_array buffer_of(const block_plan *b, void *data, const int64_t *stride) {
    return (box_array){data, b->p->compute, 0, {stride[0], stride[1], stride[2], stride[3]}};
}

/* How far a box reaches in memory, from its first element to just past its last. */
static int64_t extent_of(const int64_t *stride, const int64_t *count, int axes) {
    int64_t extent = 1;
    for (int axis = 0; axis < axes; axis++)
        extent += (count[axis] - 1) * stride[axis];
    return extent;
}

/* Groups vary fastest, since those of one sample are neighbours in memory. */
static void place_task(const block_plan *b, block_task *t, int64_t index) {
    t->group = index % b->p->groups;
    index /= b->p->groups;
    for (int turn = 0; turn < BOX_AXES; turn++) {
        int axis = (BOX_AXES - turn) % BOX_AXES; /* the filters, and then from the inside out */
        int64_t blocks = b->blocks[axis], i = index % blocks, whole = b->whole[axis];
        t->first[axis] = axis == 0 ? i * b->block[0] : i * (whole / blocks) + least_i64(i, whole % blocks);
        t->count[axis] =
            axis == 0 ? least_i64(b->block[0], whole - t->first[0]) : whole / blocks + (i < whole % blocks);
        index /= blocks;
    }
    t->chunk = index;
}

static box_array out_of_task(const block_plan *b, const block_task *t) {
    box_array out = part_of(&b->p->out, t->group, t->first);
    out.offset += t->chunk * b->p->chunk_stride;
    return out;
}

static void start_sums(const block_plan *b, block_task *t) {
    if (b->sums_in_place)
        t->sums = (char *)b->p->out.first.data + out_of_task(b, t).offset * element_size(b->p->compute);
    box_array bias = part_of(&b->p->bias, t->group, t->first);
    t->may_have_nan = false;
    t->has_begun = bias.stride[1] != 0 || bias.stride[2] != 0 || bias.stride[3] != 0;
    if (!bias.data) return;
    box_array to = t->has_begun ? buffer_of(b, t->sums, b->sums_stride)
                                : buffer_of(b, t->biases, (int64_t[BOX_AXES]){1});
    tpn_copy_box(b->kernels->copy, &to, &bias, t->has_begun ? t->count : (int64_t[]){t->count[0], 1, 1, 1});
}

/* Returns where the patch is, for the box of terms `count` from `first` on. */
static const char *read_patch(const block_plan *b, block_task *t, const int64_t *first,
                              const int64_t *count) {
    const window_product *p = b->p;
    box_array image = part_of(&p->image, t->group, (int64_t[]){t->first[1], first[0], 0, 0});
    if (b->reads_in_place) return (const char *)image.data + image.offset * element_size(image.dtype);
    int64_t corner[2];
    for (int i = 0; i < 2; i++)
        corner[i] =
            t->first[i + 2] * p->axis[i].stride + first[i + 1] * p->axis[i].dilation - p->axis[i].padding;
    if (memcmp(corner, t->corner, sizeof corner) != 0) memset(t->patch, 0, (size_t)b->patch_bytes);
    memcpy(t->corner, corner, sizeof corner);
    /* ALONG_TERMS multiplies the gaps too, so those must not depend on the last task. */
    const int64_t *plane = b->along == ALONG_TERMS ? b->block : t->count;
    tpn_fill_patch(b->kernels->copy, p, &b->patch, t->patch, &image,
                   (int64_t[]){t->count[1], plane[2], plane[3]}, count, corner);
    if (p->rules.bf16_factors && image.dtype != TPN_BF16) b->kernels->round_to_bf16(t->patch, b->patch.size);
    return t->patch;
}

static void pack_weights(const block_plan *b, block_task *t, const int64_t *first, const int64_t *count) {
    box_array to = buffer_of(b, t->weights, b->weights_stride),
              from = part_of(&b->p->weights, t->group, first);
    tpn_copy_box(b->kernels->copy, &to, &from, count);
    if (b->p->rules.bf16_factors && from.dtype != TPN_BF16)
        b->kernels->round_to_bf16(t->weights, extent_of(to.stride, count, BOX_AXES));
}

/* Where the `index`th term of a block lies in one filter's packed weights. */
static int64_t packed_at(const block_plan *b, int64_t index) {
    const int64_t *stride = b->weights_stride, *box = b->terms;
    return index / box[2] / box[1] * stride[1] + index / box[2] % box[1] * stride[2] +
           index % box[2] * stride[3];
}

static uintptr_t address_of(box_array x) {
    return (uintptr_t)x.data + (uintptr_t)(x.offset * element_size(x.dtype));
}

/* The strips prefetch where their sums will go, and the next task's patch. Gain: 1.3x on a depthwise
 * convolution. */
static void aim_prefetches(const block_plan *b, const block_task *t, int64_t channel, uintptr_t *soon) {
    const window_axis *a = b->p->axis;
    const int64_t first[] = {t->first[1], channel, t->first[2] * a[0].stride, t->first[3] * a[1].stride};
    soon[0] = address_of(out_of_task(b, t));
    soon[1] = address_of(part_of(&b->p->image, (t->group + 1) % b->p->groups, first));
}

/* Packs the box of terms `count` from `first` on, and adds its terms [begin, end). */
static void add_box_of_terms(const block_job *job, block_task *t, const int64_t *first, const int64_t *count,
                             int64_t begin, int64_t end) {
    const block_plan *b = &job->plan;
    int64_t size = element_size(b->p->compute), skipped = packed_at(b, begin);
    bool tiles = b->along == ALONG_FILTERS;
    patch_product s = {.patch = read_patch(b, t, first, count),
                       .weights = t->weights + skipped * size,
                       .output_at = job->output_at,
                       .outputs = volume_of(t->count + 1),
                       .weights_pitch = b->weights_stride[0],
                       .sums_pitch = b->sums_stride[tiles ? 3 : 0],
                       .dtype = b->reads_in_place ? b->p->image.first.dtype : b->p->compute};
    if (b->along == ALONG_OUTPUTS) {
        s.outputs = extent_of(b->sums_stride + 1, t->count + 1, 3);
        aim_prefetches(b, t, first[0], s.soon);
    }
    if (b->along == ALONG_TERMS) {
        s.patch = (const char *)s.patch + skipped * element_size(s.dtype);
        s.terms = packed_at(b, end - 1) + 1 - skipped;
    } else {
        s.term_at = job->term_at + begin;
        s.terms = end - begin;
    }
    for (int64_t f = 0; f < t->count[0]; f += s.filters) {
        s.filters = least_i64(b->kernels->panel, t->count[0] - f);
        s.biases = t->has_begun ? NULL : t->biases + f * size;
        s.sums = t->sums + f * size;
        pack_weights(b, t, (int64_t[]){t->first[0] + f, first[0], first[1], first[2]},
                     (int64_t[]){s.filters, count[0], count[1], count[2]});
        t->may_have_nan |= b->kernels->along[b->along](&s);
    }
    t->has_begun = true;
}

/* A chunk may begin and end anywhere, but a box of terms is whole planes, whole rows, or part of one row. */
static void add_chunk(const block_job *job, block_task *t) {
    const block_plan *b = &job->plan;
    const window_product *p = b->p;
    const int64_t whole[] = {p->channels, p->axis[0].taps, p->axis[1].taps},
                  pace[] = {whole[1] * whole[2], whole[2], 1};
    int cut = b->terms[2] < whole[2] ? 2 : b->terms[1] < whole[1];
    int64_t term = t->chunk * p->chunk_terms, end = least_i64(term + p->chunk_terms, volume_of(whole));
    while (term < end) {
        int64_t skipped = term % pace[cut], base = term - skipped, first[3], count[3];
        for (int axis = 0; axis < 3; axis++) {
            first[axis] = base / pace[axis] % whole[axis];
            count[axis] = least_i64(least_i64(b->terms[axis], whole[axis] - first[axis]),
                                    divide_up(end - base, pace[axis]));
        }
        term = least_i64(base + volume_of(count), end);
        add_box_of_terms(job, t, first, count, skipped, term - base);
    }
}

static void repair_sums(const block_plan *b, const block_task *t) {
    box_array sums = buffer_of(b, t->sums, b->sums_stride);
    int64_t at[BOX_AXES] = {0}, output[BOX_AXES];
    while (at[0] < t->count[0]) {
        int64_t offset = offset_in_box(&sums, at);
        if (isnan(read_element_f64(sums.dtype, sums.data, offset))) {
            for (int axis = 0; axis < BOX_AXES; axis++)
                output[axis] = t->first[axis] + at[axis];
            write_element_f64(sums.dtype, sums.data, offset,
                              tpn_serial_sum(b->p, t->chunk, t->group, output));
        }
        for (int axis = BOX_AXES - 1; ++at[axis] == t->count[axis] && axis > 0; axis--)
            at[axis] = 0;
    }
}

/* Under ALONG_TERMS, a gap's weight of 0 may have met an infinity that is not in the window. */
static void finish_sums(const block_plan *b, const block_task *t) {
    const window_product *p = b->p;
    box_array sums = buffer_of(b, t->sums, b->sums_stride), out = out_of_task(b, t);
    if (t->may_have_nan && (p->rules.strong_zero || (b->along == ALONG_TERMS && !b->reads_in_place)))
        repair_sums(b, t);
    bool rounds = p->rules.bf16_result && out.dtype != TPN_BF16;
    if (b->sums_in_place) {
        for (int64_t row = 0; rounds && row < t->count[1]; row++)
            b->kernels->round_to_bf16((float *)sums.data + row * sums.stride[1], t->count[0]);
        return;
    }
    if (rounds) b->kernels->round_to_bf16(t->sums, extent_of(sums.stride, t->count, BOX_AXES));
    tpn_copy_box(b->kernels->copy, &out, &sums, t->count);
}

/* ---- All tasks ---- */

/* The kernels compute on the gaps in the buffers too, so those start as zeros. */
static void run_workers(const void *opaque, int64_t begin, int64_t end) {
    const block_job *job = opaque;
    const block_plan *b = &job->plan;
    block_task t = {.patch = job->workspace + begin * b->worker_bytes};
    t.sums = t.patch + b->patch_bytes;
    t.weights = t.sums + b->sums_bytes;
    t.biases = t.weights + b->weights_bytes;
    memset(t.patch, 0, (size_t)b->worker_bytes);
    for (int64_t index = begin * b->tasks / b->workers; index < end * b->tasks / b->workers; index++) {
        place_task(b, &t, index);
        start_sums(b, &t);
        add_chunk(job, &t);
        finish_sums(b, &t);
    }
}

/* Plain C has no fast fused multiply-add, and the kernels need a term in every chunk. */
static bool is_serial(const device *d, const window_product *p) {
    return IS_COMPACT || (d->reproducible && variant_for(d, p->compute)->width == 1) ||
           (p->chunks - 1) * p->chunk_terms >= terms_in_window(p);
}

/* Each worker gets no less than a lone thread needs, since the peak of many threads may be taken as the size
 * of fixed memory. */
int64_t tpn_implicit_gemm_workspace(const device *d, const window_product *p) {
    if (is_serial(d, p)) return 0;
    block_plan b;
    tpn_plan_blocks(&b, d, p, d->threads);
    int64_t workers = b.workers, bytes = b.worker_bytes;
    if (d->threads > 1) tpn_plan_blocks(&b, d, p, 1);
    return workers * greatest_i64(bytes, b.worker_bytes) + CACHE_LINE;
}

void tpn_implicit_gemm(device *d, const window_product *p, const view *workspace) {
    if (is_serial(d, p)) {
        tpn_convolve_serially(d, p);
        return;
    }
    block_job job;
    const block_plan *b = &job.plan;
    tpn_plan_blocks(&job.plan, d, p, d->threads);
    job.workspace = (char *)workspace->data + (0 - (uintptr_t)workspace->data) % CACHE_LINE;
    if (b->along != ALONG_OUTPUTS) tpn_list_offsets(job.output_at, &b->patch, false, b->block + 1);
    if (b->along != ALONG_TERMS) tpn_list_offsets(job.term_at, &b->patch, true, b->terms);
    tpn_parallel_for(d, b->workers, b->work, run_workers, &job);
}
