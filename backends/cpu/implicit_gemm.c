/* A task is a block of filters and outputs. For each block of terms, it copies a patch of the image, packs
 * the weights, and has a kernel add their product to a buffer of sums. So each output takes its terms in
 * order, however the work is cut up. At the end it repairs the sums, and copies them out.
 *
 * The vectors run along the filters, if those fill one. Otherwise, as in a depthwise convolution, a direct
 * kernel runs them along the outputs, or along the terms if those are more and may be reordered. */
#include "backends/cpu/implicit_gemm.h"

#include "backends/cpu/patch.h"

/* The limits on a block. They keep the buffers in the second-level cache. */
enum {
    PATCH_BYTES = 224 << 10,
    SUMS_BYTES = 256 << 10,
    BLOCK_FILTERS = 256,
    LISTED_OUTPUTS = 1024, /* these two are in lists of offsets */
    LISTED_TERMS = 256,
    STRIP_TERMS = 64, /* these two are for ALONG_OUTPUTS */
    STRIP_CHANNELS = 16,
    DIRECT_RUN = 4096 /* of what the vectors of a direct kernel run along */
};

enum { LEAST_SHARED_OUTPUTS = 48 }; /* with fewer, packing the weights costs more than a thread gains */

typedef struct {
    const window_product *p;
    const gemm_variant *kernels;
    vector_axis along;
    bool in_place;                                              /* the image serves as the patch */
    int64_t whole[BOX_AXES], block[BOX_AXES], blocks[BOX_AXES]; /* [filters, samples, down, across] */
    int64_t terms[3]; /* a block of them: [channels, down, across] */
    int64_t tasks, workers, work;
    patch_layout patch;
    int64_t sums_stride[BOX_AXES], weights_stride[BOX_AXES];
    int64_t patch_bytes, sums_bytes, weights_bytes, worker_bytes; /* the biases come last */
} block_plan;

/* ---- The plan ---- */

static int64_t round_up_to(int64_t x, int64_t multiple) { return divide_up(x, multiple) * multiple; }
static int64_t volume_of(const int64_t *box) { return box[0] * box[1] * box[2]; }

/* The largest box of at most `most` elements that is a run of the whole, row-major, and cuts it evenly. */
static void fit_box(int64_t *box, const int64_t *whole, int64_t most) {
    for (int axis = 2; axis >= 0; axis--) {
        box[axis] = divide_up(whole[axis], divide_up(whole[axis], greatest_i64(most, 1)));
        most /= whole[axis];
    }
}

static vector_axis choose_vector_axis(const device *d, const block_plan *b) {
    const window_product *p = b->p;
    const window_axis *down = &p->axis[0], *across = &p->axis[1];
    if (p->filters >= b->kernels->width) return ALONG_FILTERS;
    int64_t taps = down->taps * across->taps, outputs = down->outputs * across->outputs;
    bool reorders = !d->reproducible && down->dilation != 0 && across->dilation != 0;
    if (reorders && taps * outputs == 1 && p->image.first.stride[1] == 1 && p->channels >= b->kernels->width)
        return ALONG_TERMS;
    return taps <= outputs ? ALONG_OUTPUTS : reorders ? ALONG_TERMS : ALONG_FILTERS;
}

/* Dot products with the rows of a matrix widen them as they go. */
static bool reads_in_place(const block_plan *b) {
    const window_product *p = b->p;
    const box_array *image = &p->image.first;
    bool in_place = b->along == ALONG_TERMS && image->stride[1] == 1 &&
                    (!p->rules.bf16_factors || image->dtype == TPN_BF16);
    for (const window_axis *a = p->axis; a < p->axis + 2; a++)
        in_place = in_place && a->size > 0 && a->taps == 1 && a->outputs == 1 && a->padding == 0;
    return in_place;
}

static void set_blocks(block_plan *b, int64_t filters, int64_t outputs) {
    int64_t unit = b->along == ALONG_FILTERS && filters < b->whole[0] ? b->kernels->panel : 1;
    b->block[0] = round_up_to(divide_up(b->whole[0], divide_up(b->whole[0], filters)), unit);
    fit_box(b->block + 1, b->whole + 1, outputs);
    b->patch = tpn_patch_layout(b->p->axis, b->along, b->block + 1, b->terms);
    if (b->in_place) b->patch.sample_stride = b->p->image.first.stride[0], b->patch.size = 0;
    b->tasks = b->p->chunks * b->p->groups;
    for (int axis = 0; axis < BOX_AXES; axis++)
        b->tasks *= b->blocks[axis] = divide_up(b->whole[axis], b->block[axis]);
}

static void fit_the_cache(block_plan *b) {
    const window_product *p = b->p;
    int64_t strip_terms = least_i64(STRIP_CHANNELS * p->axis[0].taps * p->axis[1].taps, STRIP_TERMS);
    const int64_t most_terms[] = {b->kernels->depth, strip_terms, DIRECT_RUN};
    int64_t size = element_size(p->compute), filters = least_i64(p->filters, BLOCK_FILTERS);
    fit_box(b->terms, (int64_t[]){p->channels, p->axis[0].taps, p->axis[1].taps},
            least_i64(most_terms[b->along], p->chunk_terms));
    int64_t outputs =
        least_i64(b->along == ALONG_OUTPUTS ? DIRECT_RUN : LISTED_OUTPUTS, SUMS_BYTES / size / filters);
    set_blocks(b, filters, outputs);
    while (b->patch.size * size > PATCH_BYTES && volume_of(b->block + 1) > 1)
        set_blocks(b, filters, volume_of(b->block + 1) * 3 / 4);
}

/* Halves the blocks until they spread evenly. Under ALONG_TERMS a patch's rows set the order of a sum, so
 * only the samples are cut. */
static void share_among_workers(block_plan *b) {
    int64_t least = b->along == ALONG_TERMS ? b->block[2] * b->block[3] : 1;
    while (b->tasks < 8 * b->workers && b->tasks % b->workers != 0) {
        int64_t filters = b->block[0], outputs = volume_of(b->block + 1);
        bool may_cut_filters = b->along == ALONG_FILTERS && filters >= 2 * b->kernels->panel;
        bool may_cut_outputs = outputs >= 2 * greatest_i64(least, LEAST_SHARED_OUTPUTS);
        if (may_cut_outputs && (!may_cut_filters || outputs > 4 * filters))
            set_blocks(b, filters,
                       b->block[1] > 1 ? outputs - b->block[1] / 2 * b->block[2] * b->block[3] : outputs / 2);
        else if (may_cut_filters)
            set_blocks(b, filters / 2, outputs);
        else
            break;
    }
    b->workers = least_i64(b->workers, b->tasks);
}

static void set_row_major(int64_t *stride, const int64_t *box, int64_t innermost) {
    stride[2] = innermost;
    stride[1] = stride[2] * box[2];
    stride[0] = stride[1] * box[1];
}

/* The sums or the weights that a direct kernel's vectors run along have the patch's gaps. */
static void lay_out_buffers(block_plan *b) {
    const patch_layout *l = &b->patch;
    int64_t width = b->kernels->width, strip = STRIP_VECTORS * width, size = element_size(b->p->compute);
    int64_t *sums = b->sums_stride, *weights = b->weights_stride, outputs = volume_of(b->block + 1),
            filters = b->block[0];
    bool tiles = b->along == ALONG_FILTERS;
    int64_t pitch =
        round_up_to(filters, width) + (filters % 64 ? 0 : 16); /* off the beat of the cache's sets */
    sums[0] = tiles ? 1 : outputs;
    weights[0] = tiles ? 1 : volume_of(b->terms);
    set_row_major(sums + 1, b->block + 1, tiles ? pitch : 1);
    set_row_major(weights + 1, b->terms, tiles ? b->kernels->panel : 1);
    if (!tiles) {
        int64_t *gapped = b->along == ALONG_OUTPUTS ? sums : weights;
        gapped[1] = b->along == ALONG_OUTPUTS ? l->sample_stride : l->channel_stride;
        gapped[2] = l->axis[0].stride;
        gapped[0] = round_up_to(gapped[1] * (b->along == ALONG_OUTPUTS ? b->block[1] : b->terms[0]), strip);
    }
    b->patch_bytes = round_up_to((l->size + strip) * size, CACHE_LINE);
    b->sums_bytes =
        round_up_to((tiles ? (outputs + SPARE_OUTPUTS) * pitch : filters * sums[0]) * size, CACHE_LINE);
    b->weights_bytes =
        round_up_to((tiles ? b->terms[0] * weights[1] : filters * weights[0]) * size, CACHE_LINE);
    b->worker_bytes =
        b->patch_bytes + b->sums_bytes + b->weights_bytes + round_up_to(pitch * size, CACHE_LINE);
}

static void plan_blocks(block_plan *b, const device *d, const window_product *p, int64_t threads) {
    *b = (block_plan){.p = p,
                      .kernels = variant_for(d, p->compute),
                      .whole = {p->filters, p->samples, p->axis[0].outputs, p->axis[1].outputs}};
    b->along = choose_vector_axis(d, b);
    b->in_place = reads_in_place(b);
    /* Sixteen multiply-adds cost about as much as moving one element. */
    double outputs = (double)(p->groups * volume_of(b->whole + 1)), terms = (double)terms_in_window(p);
    double work = outputs * (terms * (double)(p->filters + 4) / 16 + (double)p->filters);
    b->work = (int64_t)(work < 0x1p62 ? work : 0x1p62);
    b->workers = least_i64(threads, tpn_threads_for(d, b->work));
    fit_the_cache(b);
    share_among_workers(b);
    lay_out_buffers(b);
}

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

static void place_task(const block_plan *b, block_task *t, int64_t index) {
    for (int turn = 0; turn < BOX_AXES; turn++) {
        int axis = (BOX_AXES - turn) % BOX_AXES; /* the filters first, and then from the inside out */
        int64_t blocks = b->blocks[axis], i = index % blocks, whole = b->whole[axis];
        t->first[axis] = axis == 0 ? i * b->block[0] : i * (whole / blocks) + least_i64(i, whole % blocks);
        t->count[axis] =
            axis == 0 ? least_i64(b->block[0], whole - t->first[0]) : whole / blocks + (i < whole % blocks);
        index /= blocks;
    }
    t->group = index % b->p->groups;
    t->chunk = index / b->p->groups;
}

static void start_sums(const block_plan *b, block_task *t) {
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
    if (b->in_place) return (const char *)image.data + image.offset * element_size(image.dtype);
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
                       .dtype = b->in_place ? b->p->image.first.dtype : b->p->compute};
    if (b->along == ALONG_OUTPUTS) s.outputs = extent_of(b->sums_stride + 1, t->count + 1, 3);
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
    box_array sums = buffer_of(b, t->sums, b->sums_stride), out = part_of(&p->out, t->group, t->first);
    out.offset += t->chunk * p->chunk_stride;
    if (t->may_have_nan && (p->rules.strong_zero || (b->along == ALONG_TERMS && !b->in_place)))
        repair_sums(b, t);
    if (p->rules.bf16_result && out.dtype != TPN_BF16)
        b->kernels->round_to_bf16(t->sums, extent_of(sums.stride, t->count, BOX_AXES));
    tpn_copy_box(b->kernels->copy, &out, &sums, t->count);
}

/* ---- All tasks ---- */

/* The kernels compute on the gaps in the buffers too, so those start as zeros. */
static void run_workers(const void *opaque, int64_t begin, int64_t end) {
    const block_job *job = opaque;
    const block_plan *b = &job->plan;
    block_task t = {.patch = job->workspace + begin * b->worker_bytes,
                    .corner = {-b->p->axis[0].padding, -b->p->axis[1].padding}};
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

/* No less than one thread needs, since the peak of many threads may be taken as the size of fixed memory. */
int64_t tpn_implicit_gemm_workspace(const device *d, const window_product *p) {
    if (is_serial(d, p)) return 0;
    block_plan b;
    plan_blocks(&b, d, p, d->threads);
    int64_t bytes = b.workers * b.worker_bytes;
    if (d->threads > 1) plan_blocks(&b, d, p, 1);
    return greatest_i64(bytes, b.worker_bytes) + CACHE_LINE;
}

void tpn_implicit_gemm(device *d, const window_product *p, const view *workspace) {
    if (is_serial(d, p)) {
        tpn_convolve_serially(d, p);
        return;
    }
    block_job job;
    const block_plan *b = &job.plan;
    plan_blocks(&job.plan, d, p, d->threads);
    job.workspace = (char *)workspace->data + (0 - (uintptr_t)workspace->data) % CACHE_LINE;
    if (b->along != ALONG_OUTPUTS) tpn_list_offsets(job.output_at, &b->patch, false, b->block + 1);
    if (b->along != ALONG_TERMS) tpn_list_offsets(job.term_at, &b->patch, true, b->terms);
    tpn_parallel_for(d, b->workers, b->work, run_workers, &job);
}
