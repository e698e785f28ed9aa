#include "backends/cpu/implicit_gemm_plan.h"

/* The limits on a block. They keep the buffers in the second-level cache. */
enum {
    PATCH_BYTES = 224 << 10,
    SUMS_BYTES = 512 << 10, /* Gain: 4% on 512 channels over half as many, with AVX-512 */
    BLOCK_FILTERS = 256,    /* or half, where windows overlap. Gain: 7% on 512 channels, on a Xeon */
    STRIP_TERMS = 64,       /* these two are for ALONG_OUTPUTS */
    STRIP_CHANNELS = 16,
    DIRECT_RUN = 4096 /* of what the vectors of a direct kernel run along */
};

enum { LEAST_SHARED_OUTPUTS = 48 }; /* with fewer, packing the weights costs more than a thread gains */

static int64_t round_up_to(int64_t x, int64_t multiple) { return divide_up(x, multiple) * multiple; }

/* The largest box of at most `most` elements that is a run of the whole, row-major, and cuts it evenly. */
static void fit_box(int64_t *box, const int64_t *whole, int64_t most) {
    for (int axis = 2; axis >= 0; axis--) {
        box[axis] = divide_up(whole[axis], divide_up(whole[axis], greatest_i64(most, 1)));
        most /= whole[axis];
    }
}

/* The vectors run along the filters, if those fill one. Otherwise, as in a depthwise convolution, a direct
 * kernel runs them along the outputs, or along the terms if those are more and may be reordered. */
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

/* A matrix product needs no buffer for a matrix whose rows are as the kernel wants them. The direct kernels
 * even widen theirs as they go, but a strip must not reach past the end of a row. */
static void choose_buffers(block_plan *b) {
    const window_product *p = b->p;
    const box_array *image = &p->image.first, *out = &p->out.first;
    for (const window_axis *a = p->axis; a < p->axis + 2; a++)
        if (a->size == 0 || a->taps > 1 || a->outputs > 1 || a->padding != 0) return;
    int64_t width = b->kernels->width;
    const bool suits[] = {[ALONG_FILTERS] = image->stride[1] == 1 && image->dtype == p->compute,
                          [ALONG_OUTPUTS] = image->stride[0] == 1 &&
                                            p->samples % (b->blocks[1] * STRIP_VECTORS * width) == 0,
                          [ALONG_TERMS] = image->stride[1] == 1};
    b->reads_in_place = suits[b->along] && (!p->rules.bf16_factors || image->dtype == TPN_BF16);
    b->sums_in_place = b->along == ALONG_FILTERS && out->stride[0] == 1 && out->dtype == p->compute &&
                       p->filters % width == 0 && p->bias.first.data != out->data;
}

static void set_blocks(block_plan *b, int64_t filters, int64_t outputs) {
    int64_t unit = b->along == ALONG_FILTERS && filters < b->whole[0] ? b->kernels->panel : 1;
    b->block[0] = round_up_to(divide_up(b->whole[0], divide_up(b->whole[0], filters)), unit);
    fit_box(b->block + 1, b->whole + 1, outputs);
    b->tasks = b->p->chunks * b->p->groups;
    for (int axis = 0; axis < BOX_AXES; axis++)
        b->tasks *= b->blocks[axis] = divide_up(b->whole[axis], b->block[axis]);
    b->patch = tpn_patch_layout(b->p->axis, b->along, b->block + 1, b->terms);
    choose_buffers(b);
    if (!b->reads_in_place) return;
    b->patch.sample_stride = b->p->image.first.stride[0];
    b->patch.channel_stride = b->p->image.first.stride[1];
    b->patch.size = 0;
}

static void fit_the_cache(block_plan *b) {
    const window_product *p = b->p;
    int64_t strip_terms = least_i64(STRIP_CHANNELS * p->axis[0].taps * p->axis[1].taps, STRIP_TERMS);
    const int64_t most_terms[] = {b->kernels->depth, strip_terms, DIRECT_RUN};
    int64_t size = element_size(p->compute),
            filters = least_i64(p->filters, BLOCK_FILTERS >> (p->axis[0].taps * p->axis[1].taps > 1));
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
    b->sums_bytes = round_up_to((tiles ? outputs * pitch : filters * sums[0]) * size, CACHE_LINE);
    if (b->sums_in_place) sums[1] = sums[3] = b->p->out.first.stride[1], b->sums_bytes = 0;
    b->weights_bytes =
        round_up_to((tiles ? b->terms[0] * weights[1] : filters * weights[0]) * size, CACHE_LINE);
    b->worker_bytes =
        b->patch_bytes + b->sums_bytes + b->weights_bytes + round_up_to(pitch * size, CACHE_LINE);
}

void tpn_plan_blocks(block_plan *b, const device *d, const window_product *p, int64_t threads) {
    *b = (block_plan){.p = p,
                      .kernels = variant_for(d, p->compute),
                      .whole = {p->filters, p->samples, p->axis[0].outputs, p->axis[1].outputs}};
    b->along = choose_vector_axis(d, b);
    /* Sixteen multiply-adds cost about as much as moving one element. */
    double outputs = (double)(p->groups * volume_of(b->whole + 1)), terms = (double)terms_in_window(p);
    double work = outputs * (terms * (double)(p->filters + 4) / 16 + (double)p->filters);
    b->work = (int64_t)(work < 0x1p62 ? work : 0x1p62);
    b->workers = least_i64(threads, tpn_threads_for(d, b->work));
    fit_the_cache(b);
    share_among_workers(b);
    lay_out_buffers(b);
}
