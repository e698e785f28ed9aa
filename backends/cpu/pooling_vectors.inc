/* Pooling and its gradient in float, for WIDTH outputs at a time that lie side by side. This is the
 * arithmetic of math/pooling.inc, on vectors. The includer defines WIDTH, TARGET, ISA(name), and HALF, which
 * lists half the lanes.
 *
 * Rows are short, so no loop has a remainder. A vector reads on into the next row, and masks those lanes. It
 * writes on too, where the same thread will write later. */

#define floats ISA(floats)
#define ints ISA(ints)

/* Compilers turn such a list of lanes into one shuffle or conversion. */
#define EACH_LANE(f, x) HALF(f, x, 0), HALF(f, x, WIDTH / 2)
#define LANE(x, i) (x)[i]
#define NUMBER_OF(unused, i) (i)
#define EVEN(pair, i) (pair)[2 * (i) / WIDTH][2 * (i) % WIDTH]
#define PAIR(x, i) (x)[(i) / 2]
#define LATE_PAIR(x, i) (x)[((i) + 1) / 2]
#define WIDENED(x, i) (double)(x)[i]
#define NARROWED(x, i) (float)(x)[i]
#define ELEMENT(dtype, i) read_element_f32(dtype, v->data, at + (i)*stride)

#define SELDOM(condition) __builtin_expect(condition, false)
#define VECTOR_FUNCTION static inline __attribute__((always_inline)) TARGET
typedef float floats __attribute__((vector_size(4 * WIDTH)));
typedef int32_t ints __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t ISA(naturals) __attribute__((vector_size(4 * WIDTH)));
typedef double ISA(doubles) __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t ISA(shorts) __attribute__((vector_size(2 * WIDTH)));
typedef uint8_t ISA(bytes) __attribute__((vector_size(WIDTH)));

VECTOR_FUNCTION ints ISA(blend)(ints mask, ints a, ints b) { return (mask & a) | (~mask & b); }
VECTOR_FUNCTION ints ISA(flipped)(ints bits) { return bits ^ ((bits >> 31) & INT32_MAX); }
VECTOR_FUNCTION ints ISA(is_below)(ints x, int64_t bound) { return (ISA(naturals))x < (uint32_t)bound; }

/* Elements `at` + i `stride` of any view, as the bits of floats. Those outside the view are 0. */
NOINLINE TARGET static ints ISA(gather)(const view *v, int64_t at, int64_t stride) {
    bool within = at >= 0 && at + (WIDTH - 1) * stride < v->layout->count;
    if (within && v->dtype == TPN_F32) return (ints)(floats){EACH_LANE(ELEMENT, TPN_F32)};
    if (within && v->dtype == TPN_BF16) return (ints)(floats){EACH_LANE(ELEMENT, TPN_BF16)};
    floats x = {0};
    for (int i = 0; i < WIDTH; i++)
        if (at + i * stride >= 0 && at + i * stride < v->layout->count) x[i] = ELEMENT(v->dtype, i);
    return (ints)x;
}

VECTOR_FUNCTION ints ISA(load_floats)(const vector_job *job, flat from, int64_t at, int64_t stride) {
    if (SELDOM(stride > 2 || (uint64_t)at >= from.direct))
        return ISA(gather)(job->command->in[0], at, stride);
    ints both[2];
    memcpy(&both[0], (const float *)from.data + at, sizeof(ints));
    if (stride == 1) return both[0];
    memcpy(&both[1], (const float *)from.data + at + WIDTH, sizeof(ints));
    return (ints){EACH_LANE(EVEN, both)};
}

VECTOR_FUNCTION ints ISA(load_winners)(const vector_job *job, flat from, int64_t at) {
    if (SELDOM((uint64_t)at >= from.direct))
        return __builtin_convertvector((floats)ISA(gather)(job->command->in[1], at, 1), ints);
    const uint8_t *taps = (const uint8_t *)from.data + at;
    return (ints){EACH_LANE(LANE, taps)};
}

/* Writes nothing from `end` on. */
VECTOR_FUNCTION void ISA(store_floats)(const vector_job *job, flat to, int64_t at, int64_t end, floats x) {
    float lanes[WIDTH];
    if (!SELDOM((uint64_t)at >= to.direct)) {
        memcpy((float *)to.data + at, &x, sizeof x);
        return;
    }
    memcpy(lanes, &x, sizeof x);
    job->loops->store(job->command->out, &(tile){at, 1, least_i64(end - at, WIDTH), 0, 1}, lanes);
}

VECTOR_FUNCTION void ISA(store_winners)(uint8_t *to, int64_t at, int64_t end, ints winners) {
    ISA(bytes) taps = __builtin_convertvector(__builtin_convertvector(winners, ISA(shorts)), ISA(bytes));
    if (!SELDOM(end - at < WIDTH))
        memcpy(to + at, &taps, sizeof taps);
    else
        for (int i = 0; i < end - at; i++)
            to[at + i] = (uint8_t)winners[i];
}

/* ---- Forward, for the output rows [begin, end) ---- */

VECTOR_FUNCTION void ISA(pool_vectors)(const vector_job *job, pool_kind kind, window_spec w, int64_t begin,
                                       int64_t end) {
    const command *c = job->command;
    const window_axis down = w.down, across = w.across;
    const int64_t last = end * across.outputs;
    const flat in = flat_of(c->in[0], c->in[0]->layout->count, 2 * (int64_t)WIDTH),
               out = flat_of(c->out, last, WIDTH);
    uint8_t *winners = c->second_out ? c->second_out->data : NULL;
    const ints zero = {0}, lowest = zero + ordinal_f32(-INFINITY),
               steps = (ints){EACH_LANE(NUMBER_OF, 0)} * (int32_t)across.stride;
    int64_t y = begin % down.outputs, plane = begin / down.outputs * down.size * across.size;
    for (int64_t line = begin * across.outputs; line < last; line += across.outputs) {
        for (int64_t x = 0; x < across.outputs; x += WIDTH) {
            ints best = lowest - 1, winner = zero + (int32_t)taps_of(&w);
            ISA(doubles) low = {0}, high = {0}; /* the sums of half the lanes each */
            for (int64_t i = 0; i < down.taps; i++) {
                int64_t row = y * down.stride - down.padding + i * down.dilation;
                if (down.padding && !is_on_axis(&down, row)) continue;
                for (int64_t j = 0; j < across.taps; j++) {
                    int64_t column = x * across.stride - across.padding + j * across.dilation;
                    ints bits = ISA(load_floats)(job, in, plane + row * across.size + column, across.stride);
                    ints inside =
                        across.padding ? ISA(is_below)(steps + (int32_t)column, across.size) : ~zero;
                    ints is_nan = (floats)bits != (floats)bits;
                    ints offered = ISA(blend)(is_nan, zero + INT32_MAX, ISA(flipped)(bits));
                    ints wins = inside & (offered > best);
                    best = ISA(blend)(wins, offered, best);
                    winner = ISA(blend)(wins, zero + (int32_t)(i * across.taps + j), winner);
                    floats term = (floats)(inside & bits);
                    low += (ISA(doubles)){HALF(WIDENED, term, 0)};
                    high += (ISA(doubles)){HALF(WIDENED, term, WIDTH / 2)};
                }
            }
            low /= (double)taps_of(&w);
            high /= (double)taps_of(&w);
            floats value = kind == POOL_MAX ? (floats)ISA(flipped)(ISA(blend)(best > lowest, best, lowest))
                                            : (floats){HALF(NARROWED, low, 0), HALF(NARROWED, high, 0)};
            ISA(store_floats)(job, out, line + x, last, value);
            if (kind == POOL_MAX && winners) ISA(store_winners)(winners, line + x, last, winner);
        }
        if (++y == down.outputs) y = 0, plane += down.size * across.size;
    }
}

/* ---- Backward, for the planes [begin, end). Strides are 1 or 2, and there is no dilation. ---- */

/* Where each lane's reader is, if the first lane's is in lane 0. */
VECTOR_FUNCTION ints ISA(by_reader)(const window_axis *a, ints outputs) {
    return a->stride == 1   ? outputs
           : a->padding % 2 ? (ints){EACH_LANE(LATE_PAIR, outputs)}
                            : (ints){EACH_LANE(PAIR, outputs)};
}

/* What the outputs from `at` on give to each lane's tap. */
VECTOR_FUNCTION ints ISA(shares)(const vector_job *job, pool_kind kind, const window_spec *w, flat in,
                                 flat winners, int64_t at, ints tap) {
    ints g = ISA(load_floats)(job, in, at, 1);
    if (kind == POOL_MEAN) return ISA(by_reader)(&w->across, (ints)((floats)g / (float)taps_of(w)));
    return ISA(by_reader)(&w->across, g) &
           (ISA(by_reader)(&w->across, ISA(load_winners)(job, winners, at)) == tap);
}

/* Input x is read by tap (x + padding) % stride of output (x + padding) / stride, and then by taps that rise
 * by the stride as the outputs fall by 1. */
VECTOR_FUNCTION void ISA(spread_vectors)(const vector_job *job, pool_kind kind, window_spec w, int64_t begin,
                                         int64_t end) {
    const command *c = job->command;
    const window_axis down = w.down, across = w.across;
    const int64_t count = c->in[0]->layout->count, last = end * down.size * across.size;
    const flat in = flat_of(c->in[0], count, WIDTH), out = flat_of(c->out, last, WIDTH),
               winners = kind == POOL_MAX ? flat_of(c->in[1], count, WIDTH) : in;
    const int half_down = down.stride == 2, half_across = across.stride == 2;
    const ints first_tap = ((ints){EACH_LANE(NUMBER_OF, 0)} + (int32_t)across.padding) & half_across,
               ahead = ISA(by_reader)(&across, (ints){EACH_LANE(NUMBER_OF, 0)});
    for (int64_t plane = begin, line = begin * down.size * across.size; plane < end; plane++) {
        for (int64_t y = down.padding; y < down.padding + down.size; y++, line += across.size) {
            for (int64_t x = 0; x < across.size; x += WIDTH) {
                floats sum = {0};
                for (int64_t i = 0; i < down.taps; i += down.stride) {
                    int64_t row = (y - i) >> half_down, tap_down = i + (y & half_down);
                    if (tap_down >= down.taps || (uint64_t)row >= (uint64_t)down.outputs) continue;
                    for (int64_t j = 0; j < across.taps; j += across.stride) {
                        int64_t column = (x + across.padding - j) >> half_across;
                        int64_t at = (plane * down.outputs + row) * across.outputs + column;
                        ints tap = first_tap + (int32_t)j;
                        ints reads = (tap < (int32_t)across.taps) &
                                     ISA(is_below)(ahead + (int32_t)column, across.outputs);
                        tap += (int32_t)(tap_down * across.taps);
                        sum += (floats)(reads & ISA(shares)(job, kind, &w, in, winners, at, tap));
                    }
                }
                ISA(store_floats)(job, out, line + x, last, sum);
            }
        }
    }
}

/* ---- Halving gets copies of those loops in which its numbers are constants ---- */

VECTOR_FUNCTION void ISA(run_vectors)(const vector_job *job, pool_kind kind, window_spec w, int64_t begin,
                                      int64_t end) {
    if (job->command->kind == COMMAND_POOL)
        ISA(pool_vectors)(job, kind, w, begin, end);
    else
        ISA(spread_vectors)(job, kind, w, begin, end);
}

VECTOR_FUNCTION void ISA(run_kind)(const vector_job *job, pool_kind kind, int64_t begin, int64_t end) {
    const window_spec *w = &job->command->windows;
    if (halves(w))
        ISA(run_vectors)(job, kind, halving(w), begin, end);
    else
        ISA(run_vectors)(job, kind, *w, begin, end);
}

TARGET static void ISA(pool_by_vectors)(const void *argument, int64_t begin, int64_t end) {
    const vector_job *job = argument;
    const command *c = job->command;
    if (suits_fours(c))
        begin = c->kind == COMMAND_POOL ? pool_fours(c, begin, end) : spread_fours(c, begin, end);
    if (c->code == POOL_MAX)
        ISA(run_kind)(job, POOL_MAX, begin, end);
    else
        ISA(run_kind)(job, POOL_MEAN, begin, end);
}

#undef floats
#undef ints
#undef EACH_LANE
#undef LANE
#undef NUMBER_OF
#undef EVEN
#undef PAIR
#undef LATE_PAIR
#undef WIDENED
#undef NARROWED
#undef ELEMENT
#undef SELDOM
#undef VECTOR_FUNCTION
#undef WIDTH
#undef TARGET
#undef ISA
#undef HALF
