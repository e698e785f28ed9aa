/* The convolution command, called as a kernel so that every instruction set and any strides can be tried. */
#include "tests/backends/products.h"

typedef struct {
    int64_t groups, samples, channels, filters;
    window_axis down, across;
    int64_t chunk_terms; /* 0 for one chunk */
} sizes;

typedef struct {
    sizes size;
    tpn_dtype compute;
    product_rules rules;
    numbers kind;
    bool biased;
    host_view image, filters, biases, out;
} problem;

static int64_t terms_of(const sizes *s) { return s->channels * s->down.taps * s->across.taps; }

/* ---- Problems ---- */

/* SWAPPED exchanges the two axes before the plane, as a gradient does. SHUFFLED has its axes in any order,
 * with gaps, and some of them backwards. */
typedef enum { ROW_MAJOR, SWAPPED, CHANNELS_LAST, SHUFFLED, STORAGES } storage;

static void exchange(int *order, int i, int j) {
    int first = order[i];
    order[i] = order[j];
    order[j] = first;
}

static void fill_stored(const problem *p, host_view *x, tpn_dtype dtype, storage how, layout l) {
    int order[] = {0, 1, 2, 3, 4, 5}, last = l.rank - 1;
    if (how == SWAPPED) exchange(order, last - 3, last - 2);
    if (how == CHANNELS_LAST) exchange(order, last - 2, last - 1), exchange(order, last - 1, last);
    for (int i = 1; i <= last && how == SHUFFLED; i++)
        exchange(order, i, random_below(i + 1));
    int64_t stride = how == SHUFFLED ? 1 + random_below(2) : 1;
    for (int i = last; i >= 0; i--) {
        l.stride[order[i]] = how == SHUFFLED && random_below(4) == 0 ? -stride : stride;
        stride = stride * l.dim[order[i]] + (how == SHUFFLED ? random_below(3) : 0);
    }
    fill(x, dtype, l, p->kind, how == SHUFFLED ? random_below(2) : 0);
}

/* Completes a problem that has its sizes. A storage of STORAGES is drawn anew for each view. */
static void fill_problem(problem *p, bool mixed, storage how) {
    sizes *s = &p->size;
    int64_t terms = greatest_i64(terms_of(s), 1);
    if (s->chunk_terms == 0) s->chunk_terms = terms;
    p->compute = mixed || random_below(3) ? TPN_F32 : TPN_F64;
    if (mixed) p->rules = random_rounding(p->compute);
    p->biased = s->chunk_terms >= terms && random_below(2);
    const layout shapes[] = {
        {.rank = 5, .dim = {s->groups, s->samples, s->channels, s->down.size, s->across.size}},
        {.rank = 5, .dim = {s->groups, s->filters, s->channels, s->down.taps, s->across.taps}},
        {.rank = 6,
         .dim = {divide_up(terms, s->chunk_terms), s->groups, s->samples, s->filters, s->down.outputs,
                 s->across.outputs}}};
    host_view *views[] = {&p->image, &p->filters, &p->out};
    for (int i = 0; i < 3; i++) {
        storage own = how == STORAGES ? (storage)random_below(STORAGES) : how;
        fill_stored(p, views[i], random_dtype(p->compute, mixed), own, shapes[i]);
    }
    fill_stored(p, &p->biases, random_dtype(p->compute, mixed), random_below(2) ? ROW_MAJOR : SHUFFLED,
                (layout){.rank = 2, .dim = {s->groups, s->filters}});
    const window_axis *d = &s->down, *a = &s->across;
    note("%d groups of %d samples, %d to %d channels, down {%d %d %d %d %d %d}, across {%d %d %d %d %d %d}, "
         "chunks of %d, dtypes %d %d %d, rounding %d %d",
         (int)s->groups, (int)s->samples, (int)s->channels, (int)s->filters, (int)d->size, (int)d->taps,
         (int)d->outputs, (int)d->stride, (int)d->padding, (int)d->dilation, (int)a->size, (int)a->taps,
         (int)a->outputs, (int)a->stride, (int)a->padding, (int)a->dilation, (int)s->chunk_terms,
         p->image.view.dtype, p->filters.view.dtype, p->out.view.dtype, p->rules.bf16_factors,
         p->rules.bf16_result);
}

/* Mostly 1 or 2, and now and then up to `most`. */
static int64_t random_count(int most) { return 1 + random_below(random_below(2) ? 2 : most); }

/* The windows reach over either edge of the image, or stop short of it. */
static window_axis random_axis(int most_taps, int most_outputs) {
    window_axis a = {.taps = 1 + random_below(most_taps)};
    a.outputs = 1 + random_below(most_outputs);
    a.stride = random_below(2) ? 1 : random_count(7);
    a.dilation = random_below(2) ? 1 : random_count(7);
    int64_t reach = (a.taps - 1) * a.dilation;
    a.size = greatest_i64((a.outputs - 1) * a.stride + reach + 1 + random_below(7) - 4, 1);
    a.padding = random_below(5) - 1;
    if (random_below(4) == 0) a.dilation = -a.dilation, a.padding -= reach;
    return a;
}

static sizes random_sizes(void) {
    sizes s;
    do {
        bool has_many_taps = random_below(3) == 0;
        s = (sizes){.groups = random_count(4)};
        s.samples = random_count(20);
        s.channels = random_count(40);
        s.filters = random_count(random_below(2) ? 12 : 80);
        s.down = has_many_taps ? random_axis(12, 3) : random_axis(3, 12);
        s.across = has_many_taps ? random_axis(24, 4) : random_axis(4, 24);
    } while (s.groups * s.samples * s.filters * s.down.outputs * s.across.outputs * terms_of(&s) > 200000);
    if (random_below(3) == 0) s.chunk_terms = 1 + random_below((int)terms_of(&s) + 1);
    return s;
}

/* ---- Checking ---- */

/* at is [chunk, group, sample, filter, down, across]. */
static expected_output plain_convolution(const problem *p, bool exact, const int64_t *at) {
    const window_axis *down = &p->size.down, *across = &p->size.across;
    const int64_t *x = p->image.layout.stride, *w = p->filters.layout.stride, *b = p->biases.layout.stride;
    plain_sum sum = start_sum(p->compute, p->rules, exact,
                              p->biased ? get_at(&p->biases, at[1] * b[0] + at[3] * b[1]) : 0);
    int64_t first = at[0] * p->size.chunk_terms,
            end = least_i64(first + p->size.chunk_terms, terms_of(&p->size));
    int64_t channel = first / across->taps / down->taps, u = first / across->taps % down->taps,
            v = first % across->taps;
    for (int64_t term = first; term < end; term++, v++) {
        if (v == across->taps) v = 0, u++;
        if (u == down->taps) u = 0, channel++;
        int64_t i = at[4] * down->stride + u * down->dilation - down->padding;
        int64_t j = at[5] * across->stride + v * across->dilation - across->padding;
        bool inside = i >= 0 && i < down->size && j >= 0 && j < across->size;
        add_term(&sum,
                 inside
                     ? get_at(&p->image, at[1] * x[0] + at[2] * x[1] + channel * x[2] + i * x[3] + j * x[4])
                     : 0,
                 get_at(&p->filters, at[1] * w[0] + at[3] * w[1] + channel * w[2] + u * w[3] + v * w[4]));
    }
    return finish_sum(&sum, p->out.view.dtype, p->kind);
}

/* Finds the coordinates of an output, counted row-major, and returns its offset. */
static int64_t locate_output(const problem *p, int64_t index, int64_t *at) {
    int64_t offset = 0;
    for (int axis = 5; axis >= 0; axis--) {
        at[axis] = index % p->out.layout.dim[axis];
        index /= p->out.layout.dim[axis];
        offset += at[axis] * p->out.layout.stride[axis];
    }
    return offset;
}

enum { UNWRITTEN = 0x7b };

static command command_for(const problem *p) {
    return (command){.kind = COMMAND_CONVOLUTION,
                     .compute = p->compute,
                     .inputs = p->biased ? 3 : 2,
                     .convolution = {p->size.down, p->size.across, p->size.chunk_terms, p->rules}};
}

static void convolve(const problem *p) {
    memset(p->out.memory, UNWRITTEN, bytes_spanned(&p->out));
    run_command(ctx->device, command_for(p), (const host_view *[]){&p->image, &p->filters, &p->biases},
                &p->out);
}

static void expect_gaps_unwritten(const problem *p) {
    int64_t at[6], size = element_size(p->out.view.dtype);
    for (int64_t i = 0; i < p->out.layout.count; i++)
        memset((char *)p->out.view.data + locate_output(p, i, at) * size, UNWRITTEN, (size_t)size);
    for (size_t i = 0; i < bytes_spanned(&p->out); i++)
        expect_that(p->out.memory[i] == UNWRITTEN, "byte %zu is no output's, but was written", i);
}

/* Checks every `every`th output. */
static void expect_on_every_instruction_set(const problem *p, int64_t every) {
    int64_t count = divide_up(p->out.layout.count, every), *offsets = scratch(count, sizeof *offsets), at[6];
    expected_output *want = scratch(count, sizeof *want);
    for (int64_t i = 0; i < count; i++) {
        offsets[i] = locate_output(p, i * every, at);
        want[i] = plain_convolution(p, ctx->device->reproducible, at);
    }
    do {
        convolve(p);
        for (int64_t i = 0; i < count; i++)
            expect_output(get_at(&p->out, offsets[i]), want[i], i * every);
        if (p->out.span > p->out.layout.count) expect_gaps_unwritten(p);
    } while (every > 1 ? next_tiled_instruction_set() : next_instruction_set());
}

/* ---- Tests. An odd _i is a reproducible device, which must get the very bits of the plain sum. ---- */

TEST_EACH(convolutions_match_a_plain_sum, 4) {
    reopen((tpn_config){.reproducible = _i % 2});
    for (int trial = 0; trial < 200; trial += TRIAL_STEP) {
        problem p = {.size = random_sizes()};
        fill_problem(&p, _i >= 2, STORAGES);
        expect_on_every_instruction_set(&p, 1);
    }
}

TEST_EACH(padding_and_zeros_times_infinity_are_nan_unless_zeros_are_strong, 2) {
    reopen((tpn_config){.reproducible = _i % 2});
    for (int trial = 0; trial < 200; trial += TRIAL_STEP) {
        problem p = {.size = random_sizes()};
        fill_problem(&p, trial % 4 == 0, STORAGES);
        spoil(&p.image);
        spoil(&p.filters);
        p.rules.strong_zero = trial % 3 != 0;
        expect_on_every_instruction_set(&p, 1);
    }
}

/* Each axis is {size, taps, outputs, stride, padding, dilation}. */
#define POINT \
    { 1, 1, 1, 1, 0, 1 }
#define SAME(side) \
    { side, 3, side, 1, 1, 1 }
#define TO_IMAGE(side) \
    { side, 3, side, 1, -1, -1 }
#define TO_FILTERS(side) \
    { side, side, 3, 1, 1, 1 }

/* The passes of real layers. They have several blocks or tiles, with ragged edges, along one axis or another.
 */
static const sizes layers[] = {
    {1, 3, 1, 16, SAME(60), SAME(60), 0},
    {1, 2, 3, 35, SAME(33), SAME(45), 0},
    {1, 23, 40, 136, SAME(7), SAME(7), 0},
    {1, 3, 36, 300, TO_IMAGE(8), TO_IMAGE(8), 0},
    {1, 2, 32, 3, TO_IMAGE(70), TO_IMAGE(70), 0},
    {1, 33, 40, 140, TO_FILTERS(7), TO_FILTERS(7), 0},
    {1, 32, 24, 64, TO_FILTERS(14), TO_FILTERS(14), 896},
    {1, 1, 20, 16, TO_FILTERS(28), TO_FILTERS(28), 1000},
    {1, 3, 2, 20, {47, 24, 3, 1, 1, 2}, {47, 24, 3, 1, 1, 2}, 0},
    {1, 2, 300, 144, {12, 1, 12, 1, 0, 1}, {12, 1, 12, 1, 0, 1}, 0},
    {1, 2, 24, 40, {31, 3, 16, 2, 1, 1}, {32, 3, 16, 2, 1, 1}, 0},
    {1, 2, 3, 48, {112, 16, 7, 16, 0, 1}, {112, 16, 7, 16, 0, 1}, 0},
    {1, 2, 4, 16, POINT, {5000, 5, 4996, 1, 0, 1}, 0},
    {1, 4, 2, 16, POINT, {5000, 4996, 5, 1, 0, 1}, 4000},
    {24, 3, 1, 1, SAME(70), SAME(70), 0},
    {40, 9, 1, 1, {15, 5, 8, 2, 2, 1}, {15, 5, 8, 2, 2, 1}, 0},
    {12, 1, 5, 1, TO_FILTERS(70), TO_FILTERS(70), 0},
    {40, 1, 90, 1, {15, 8, 5, 1, 2, 2}, {15, 8, 5, 1, 2, 2}, 2048},
    {3, 2, 1, 1, POINT, {9000, 4, 9000, 1, 3, 1}, 0},
    {5, 1, 1, 1, POINT, {3001, 7, 3001, 1, 3, 1}, 0},
    {5, 1, 3, 1, POINT, {700, 700, 31, 1, 15, 1}, 512},
    {8, 4, 4, 4, SAME(20), SAME(20), 0},
};

TEST_EACH(layers_match_a_plain_sum, 2 * COUNT(layers)) {
    reopen((tpn_config){.reproducible = _i % 2});
    for (int trial = 0; trial < (on_cuda() ? 8 : 3); trial += TRIAL_STEP) {
        problem p = {.size = layers[_i / 2], .kind = _i % 2 || trial == 4 ? FRACTIONS : WHOLE_NUMBERS};
        bool makes_filters = p.size.across.taps > p.size.across.outputs;
        fill_problem(&p, trial % 2, trial % 4 >= 2 ? STORAGES : makes_filters ? SWAPPED : ROW_MAJOR);
        p.rules.strong_zero = trial % 3 == 2;
        if (p.rules.strong_zero) spoil(&p.image), spoil(&p.filters);
        expect_on_every_instruction_set(&p, on_cuda() && trial < 2 ? 1 : 11);
    }
}

TEST(without_terms_or_inputs_the_outputs_are_the_biases) {
    const sizes empty[] = {{2, 3, 0, 20, SAME(5), SAME(5), 0}, {2, 3, 4, 20, {0, 2, 3, 1, 2, 1}, SAME(5), 0}};
    for (int trial = 0; trial < 12; trial++) {
        problem p = {.size = empty[trial % 2]};
        fill_problem(&p, trial >= 6, ROW_MAJOR);
        expect_on_every_instruction_set(&p, 1);
    }
}

CPU_TEST(threads_change_no_bit_of_a_convolution) {
    for (int i = 0; i < COUNT(layers); i++) {
        problem p = {.size = layers[i]};
        fill_problem(&p, i % 3 == 0, STORAGES);
        if (i % 2) spoil(&p.image);
        void *alone = scratch(1, bytes_spanned(&p.out));
        for (int threads = 1; threads <= 11; threads += 5) {
            reopen((tpn_config){.threads = threads});
            convolve(&p);
            if (threads == 1) memcpy(alone, p.out.memory, bytes_spanned(&p.out));
            expect(memcmp(alone, p.out.memory, bytes_spanned(&p.out)) == 0);
        }
    }
}

CPU_TEST(the_workspace_does_not_grow_with_the_windows) {
    reopen((tpn_config){.threads = 1});
    for (int i = 0; i < COUNT(layers); i++) {
        problem p = {.size = layers[i]};
        fill_problem(&p, false, ROW_MAJOR);
        command c = command_for(&p);
        c.in[0] = &p.image.view, c.in[1] = &p.filters.view, c.in[2] = &p.biases.view, c.out = &p.out.view;
        p.out.layout.dim[2] *= 1000;
        p.image.layout.dim[2] *= 1000;
        c.convolution.chunk_terms *= 1000;
        expect(tpn_cpu_convolution.workspace_bytes(ctx->device, &c) < 1 << 20);
    }
}
