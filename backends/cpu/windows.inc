/* The loops of windows.c, for float or double. Undefines `real` and F. */

/* Rows are short. Four at a time, with the last four overlapping those before, leave no slow remainder.
 * Gain: 3% on cnn. */
INLINE void F(pick_every)(int64_t step, int64_t count, const real *from, real *to) {
    bool by_fours = count >= 4 && !IS_COMPACT;
    for (int64_t i = 0; by_fours && i < count; i += 4) {
        int64_t at = least_i64(i, count - 4);
        real four[] = {from[at * step], from[(at + 1) * step], from[(at + 2) * step], from[(at + 3) * step]};
        memcpy(to + at, four, sizeof four);
    }
    for (int64_t i = 0; !by_fours && i < count; i++)
        to[i] = from[i * step];
}

static void F(im2col_tap)(const window_spec *w, reach y, reach x, const real *plane, real *tap) {
    int64_t width = w->across.outputs, size = w->across.size, count = x.end - x.begin;
    int64_t rows = count > 0 ? y.end - y.begin : 0, step = w->across.stride, pitch = w->down.stride * size;
    int64_t from = y.input * size + x.input, to = y.begin * width + x.begin;
    real fill = (real)w->fill;
    if (is_shift(w) && rows > 0)
        memcpy(tap + to, plane + from, (size_t)((rows - 1) * width + count) * sizeof *tap);
    else
        for (; rows > 0; rows--, from += pitch, to += width)
            F(pick_every)(step, count, plane + from, tap + to);

    for (int64_t i = 0; i < y.begin * width; i++)
        tap[i] = fill;
    for (int64_t i = y.end * width; i < w->down.outputs * width; i++)
        tap[i] = fill;
    for (int64_t column = x.begin ? 0 : x.end; column < width; column = next_padded(x, column))
        for (int64_t row = y.begin; row < y.end; row++)
            tap[row * width + column] = fill;
}

/* Adds some rows of a shift as one run, and then puts back the columns that it should have passed over. */
static void F(add_shifted)(map_loop *add, int64_t rows, int64_t width, int64_t count, real *plane,
                           const real *tap) {
    real passed[TILE_BYTES / sizeof(real)];
    int64_t run = (rows - 1) * width + count;
    for (int64_t column = count; column < width; column++)
        for (int64_t i = column; i < run; i += width)
            passed[i] = plane[i];
    add((ptrdiff_t)run, plane, (const void *[]){plane, tap});
    for (int64_t column = count; column < width; column++)
        for (int64_t i = column; i < run; i += width)
            plane[i] = passed[i];
}

static void F(col2im_tap)(const window_job *job, reach y, reach x, int64_t block_rows, real *plane,
                          const real *tap) {
    const window_spec *w = &job->command->windows;
    int64_t width = w->across.outputs, size = w->across.size, count = x.end - x.begin;
    int64_t rows = count > 0 ? y.end - y.begin : 0, step = w->across.stride, pitch = w->down.stride * size;
    int64_t to = y.input * size + x.input, from = y.begin * width + x.begin;
    for (; is_shift(w) && rows > 0; rows -= block_rows, to += block_rows * width, from += block_rows * width)
        F(add_shifted)(job->add, least_i64(block_rows, rows), width, count, plane + to, tap + from);
    for (; rows > 0; rows--, to += pitch, from += width)
        for (int64_t i = 0; i < count; i++)
            plane[to + i * step] += tap[from + i];
}

static void F(move_planes)(const void *argument, int64_t begin, int64_t end) {
    const window_job *job = argument;
    const window_spec *w = &job->command->windows;
    int64_t size = w->down.size * w->across.size, outputs = w->down.outputs * w->across.outputs;
    int64_t taps = w->down.taps * w->across.taps,
            group = 1 + GROUP_BYTES / (int64_t)sizeof(real) / (size + 1);
    int64_t block_rows = greatest_i64(1, TILE_BYTES / (int64_t)sizeof(real) / w->across.outputs);
    real *planes = (real *)job->planes, *windows = (real *)job->windows;
    for (; begin < end; begin += group) {
        group = least_i64(group, end - begin);
        if (job->is_col2im) memset(planes + begin * size, 0, (size_t)(group * size) * sizeof(real));
        for (int64_t tap = 0; tap < taps; tap++) {
            reach y = reach_of(&w->down, tap / w->across.taps),
                  x = reach_of(&w->across, tap % w->across.taps);
            for (int64_t p = begin; p < begin + group; p++) {
                real *plane = planes + p * size, *copy = windows + (p * taps + tap) * outputs;
                if (job->is_col2im)
                    F(col2im_tap)(job, y, x, block_rows, plane, copy);
                else
                    F(im2col_tap)(w, y, x, plane, copy);
            }
        }
    }
}

/* An element's taps rise as the outputs that read it fall, so this adds in the order that col2im would. */
static void F(unpool)(const void *argument, int64_t begin, int64_t end) {
    const command *c = argument;
    int64_t size = c->out->layout->dim[1] * c->out->layout->dim[2], outputs = c->in[0]->layout->dim[2];
    const real *values = c->in[0]->data, *places = c->in[1]->data;
    for (int64_t p = begin; p < end; p++) {
        real *plane = memset((real *)c->out->data + p * size, 0, (size_t)size * sizeof(real));
        for (int64_t i = (p + 1) * outputs - 1; i >= p * outputs; i--)
            if (places[i] < (real)INFINITY) plane[(int64_t)places[i]] += values[i];
    }
}

#undef real
#undef F
