/* A part of kernels.h, for float and double. */

INLINE real F(element)(matrix x, ptrdiff_t i, ptrdiff_t j) {
    return F(read_element)(x.dtype, x.data, i * x.row + j * x.column);
}

INLINE real F(rounded_if)(bool to_bf16, real x) { return to_bf16 ? (real)round_to_bf16((float)x) : x; }

/* ---- Products ---- */

INLINE real F(factor)(const matrix_product *p, matrix x, ptrdiff_t i, ptrdiff_t j) {
    return F(rounded_if)(p->rules.bf16_factors, F(element)(x, i, j));
}

INLINE real F(first_sum)(const matrix_product *p, ptrdiff_t i, ptrdiff_t j) {
    return p->start.data ? F(element)(p->start, i, j) : 0;
}

INLINE void F(store_sum)(const matrix_product *p, ptrdiff_t i, ptrdiff_t j, real sum) {
    F(write_element)(p->out_dtype, p->out, i * p->n + j, F(rounded_if)(p->rules.bf16_result, sum));
}

/* Takes a tile one output at a time. One that comes out NaN leaves out the terms with a factor of 0. */
INLINE void F(repair_tile)(const matrix_product *p, ptrdiff_t top, ptrdiff_t left, int rows, int columns) {
    for (ptrdiff_t i = top; i < top + rows; i++) {
        for (ptrdiff_t j = left; j < left + columns; j++) {
            real plain = F(first_sum)(p, i, j), strong = plain;
            for (ptrdiff_t l = 0; l < p->k; l++) {
                real x = F(factor)(p, p->a, i, l), y = F(factor)(p, p->b, l, j);
                plain = FUSED(x, y, plain);
                if (x != 0 && y != 0) strong = FUSED(x, y, strong);
            }
            F(store_sum)(p, i, j, plain == plain ? plain : strong);
        }
    }
}

INLINE void F(multiply_tile)(const matrix_product *p, ptrdiff_t top, ptrdiff_t left, int rows, int columns) {
    real sums[TILE_ROWS * TILE_COLUMNS];
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++)
            sums[i * columns + j] = F(first_sum)(p, top + i, left + j);
    for (ptrdiff_t l = 0; l < p->k; l++) {
        for (int i = 0; i < rows; i++) {
            real x = F(factor)(p, p->a, top + i, l), *row = sums + i * columns;
            for (int j = 0; j < columns; j++)
                row[j] = FUSED(x, F(factor)(p, p->b, l, left + j), row[j]);
        }
    }
    int has_nan = 0;
    for (int at = 0; p->rules.strong_zero && at < rows * columns; at++)
        has_nan |= sums[at] != sums[at];
    if (has_nan) F(repair_tile)(p, top, left, rows, columns);
    for (int i = 0; !has_nan && i < rows; i++)
        for (int j = 0; j < columns; j++)
            F(store_sum)(p, top + i, left + j, sums[i * columns + j]);
}

/* Fewer rows get wider tiles. */
INLINE void F(multiply_rows)(const matrix_product *p, ptrdiff_t top, int rows) {
    const int columns = TILE_ROWS / rows * TILE_COLUMNS;
    for (ptrdiff_t left = 0; left + columns <= p->n; left += columns)
        F(multiply_tile)(p, top, left, rows, columns);
    if (p->n % columns) F(multiply_tile)(p, top, p->n - p->n % columns, rows, (int)(p->n % columns));
}

INLINE void F(multiply)(const matrix_product *p) {
    for (ptrdiff_t top = 0; top + TILE_ROWS <= p->m; top += TILE_ROWS)
        F(multiply_rows)(p, top, TILE_ROWS);
    if (p->m % TILE_ROWS) F(multiply_rows)(p, p->m - p->m % TILE_ROWS, (int)(p->m % TILE_ROWS));
}

/* ---- Convolution and pooling ---- */

INLINE real F(element4)(const array4 *x, int64_t a, int64_t b, int64_t c, int64_t d) {
    return F(read_element)(x->dtype, x->data,
                           a * x->stride[0] + b * x->stride[1] + c * x->stride[2] + d * x->stride[3]);
}

/* Padding reads as +0. */
INLINE real F(window_sum)(const convolution *c, const ptrdiff_t *at, bool skips_zeros) {
    const window_axis *down = &c->windows.down, *across = &c->windows.across;
    real sum = c->biases.data ? F(element4)(&c->biases, at[1], 0, 0, 0) : 0;
    for (ptrdiff_t term = c->first_term; term < c->end_term; term++) {
        int64_t channel = term / taps_of(&c->windows), y = term / across->taps % down->taps,
                x = term % across->taps;
        int64_t row = at[2] * down->stride + y * down->dilation - down->padding;
        int64_t column = at[3] * across->stride + x * across->dilation - across->padding;
        bool is_inside = is_on_axis(down, row) && is_on_axis(across, column);
        real weight = F(rounded_if)(c->rules.bf16_factors, F(element4)(&c->weights, at[1], channel, y, x));
        real input = is_inside ? F(element4)(&c->image, at[0], channel, row, column) : 0;
        input = F(rounded_if)(c->rules.bf16_factors, input);
        if (!skips_zeros || (weight != 0 && input != 0)) sum = FUSED(weight, input, sum);
    }
    return sum;
}

INLINE void F(convolve)(const convolution *c) {
    const ptrdiff_t down = (ptrdiff_t)c->windows.down.outputs, across = (ptrdiff_t)c->windows.across.outputs;
    for (ptrdiff_t i = 0; i < c->samples * c->filters * down * across; i++) {
        const ptrdiff_t at[] = {i / across / down / c->filters, i / across / down % c->filters,
                                i / across % down, i % across};
        const ptrdiff_t *stride = c->out_stride;
        real sum = F(window_sum)(c, at, false);
        if (c->rules.strong_zero && sum != sum) sum = F(window_sum)(c, at, true);
        F(write_element)
        (c->out_dtype, c->out, at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3],
         F(rounded_if)(c->rules.bf16_result, sum));
    }
}

/* Output `at` of pooling, counted through all planes, and its winner. POOL_PICK is given the winner. */
INLINE real F(pool)(pool_kind kind, const window_spec *w, tpn_dtype dtype, const void *x, int64_t at,
                    int64_t *winner) {
    int64_t row = at / w->across.outputs;
    window_group g = {1, row / w->down.outputs * w->down.size * w->across.size, 0,
                      row % w->down.outputs * w->down.stride - w->down.padding,
                      at % w->across.outputs * w->across.stride - w->across.padding};
    real value = 0;
    ORDINAL tap = (ORDINAL)*winner;
    F(pool_group)(kind, w, dtype, x, g, &value, &tap);
    *winner = tap;
    return value;
}

/* Adds the gradient g of output `at` to its winner, or a share of it to each tap of a mean. */
INLINE void F(unpool)(pool_kind kind, const window_spec *w, tpn_dtype dtype, void *sums, int64_t at,
                      int64_t winner, real g) {
    const window_axis *down = &w->down, *across = &w->across;
    for (int64_t tap = 0; tap < taps_of(w); tap++) {
        int64_t row = at / across->outputs % down->outputs * down->stride +
                      tap / across->taps * down->dilation - down->padding;
        int64_t column =
            at % across->outputs * across->stride + tap % across->taps * across->dilation - across->padding;
        if ((kind == POOL_MAX && tap != winner) || !is_on_axis(down, row) || !is_on_axis(across, column))
            continue;
        int64_t to = (at / across->outputs / down->outputs * down->size + row) * across->size + column;
        real term = kind == POOL_MAX ? g : F(share_of_mean)(w, g);
        F(write_element)(dtype, sums, to, F(read_element)(dtype, sums, to) + term);
    }
}

/* ---- Optimizers ---- */

/* One step of one parameter. `steps` holds its step_counter. */
INLINE void F(update)(update_rule rule, update_settings settings, double rate, double *steps, ptrdiff_t count,
                      tpn_dtype dtype, const void *gradient, real *weight, real *mean, real *square) {
    step_counter counter = {steps[0], steps[1], steps[2]};
    count_step(&counter, settings);
    steps[0] = counter.steps;
    steps[1] = counter.beta1_power;
    steps[2] = counter.beta2_power;
    const F(update_terms) terms = F(prepare_update)(rule, settings, rate, counter);
    for (ptrdiff_t i = 0; i < count; i++)
        weight[i] =
            F(update_weight)(rule, terms, weight[i], F(read_element)(dtype, gradient, i),
                             rule == UPDATE_SGD ? NULL : mean + i, rule == UPDATE_ADAM ? square + i : NULL);
}

#undef ORDINAL
