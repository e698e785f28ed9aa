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
SELDOM void F(repair_tile)(const matrix_product *p, ptrdiff_t top, ptrdiff_t left, int rows, int columns) {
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

/* A tile of any dtypes and strides. Its sums do not wait for each other, and stay in registers. */
INLINE void F(multiply_tile)(const matrix_product *p, ptrdiff_t top, ptrdiff_t left, int rows, int columns) {
    real sums[TILE] = {0}, probe = 0;
    EACH_SUM(t, rows * columns) sums[t] = F(first_sum)(p, top + t / columns, left + t % columns);
    for (ptrdiff_t l = 0; l < p->k; l++) {
        EACH_SUM(t, rows * columns) {
            sums[t] = FUSED(F(factor)(p, p->a, top + t / columns, l),
                            F(factor)(p, p->b, l, left + t % columns), sums[t]);
        }
    }
    EACH_SUM(t, rows * columns) probe += sums[t];
    if (p->rules.strong_zero && probe != probe) {
        matrix_product copy = *p; /* so that the compiler still knows all of *p */
        F(repair_tile)(&copy, top, left, rows, columns);
        return;
    }
    EACH_SUM(t, rows * columns)
    F(store_sum)(p, top + t / columns, left + t % columns, sums[t]);
}

/* These two move `count` numbers, if that is less than a whole vector. */
INLINE F(vector) F(load_vector)(matrix x, ptrdiff_t i, ptrdiff_t j, int count) {
    const real *from = (const real *)x.data + i * x.row + j;
    if (HAS_MASKS && count < F(WIDTH)) return (F(vector))LOAD_WORDS(from, count * (int)sizeof(real) / 4);
    F(vector) v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void F(store_vector)(real *to, int count, F(vector) v) {
    if (HAS_MASKS && count < F(WIDTH))
        STORE_WORDS(to, count * (int)sizeof(real) / 4, v);
    else
        memcpy(to, &v, sizeof v);
}

/* The same with a vector for each sum, where nothing is converted, and b and start lie by rows. */
INLINE void F(multiply_vectors)(const matrix_product *p, ptrdiff_t top, ptrdiff_t left, int rows,
                                int columns) {
    const int width = F(WIDTH), vectors = (columns + width - 1) / width;
    F(vector) sums[TILE], probe = F(SPLAT)(0);
    EACH_SUM(t, rows * vectors) {
        int j = t % vectors * width;
        sums[t] = p->start.data ? F(load_vector)(p->start, top + t / vectors, left + j, columns - j) : probe;
    }
    for (ptrdiff_t l = 0; l < p->k; l++) {
        EACH_SUM(t, rows * vectors) {
            int j = t % vectors * width;
            F(vector) y = F(load_vector)(p->b, l, left + j, columns - j);
            sums[t] = F(MULTIPLY_ADD)(F(SPLAT)(F(element)(p->a, top + t / vectors, l)), y, sums[t]);
        }
    }
    EACH_SUM(t, rows * vectors) probe += sums[t];
    if (p->rules.strong_zero && F(HAS_NAN)(probe)) {
        matrix_product copy = *p; /* so that the compiler still knows all of *p */
        F(repair_tile)(&copy, top, left, rows, columns);
        return;
    }
    EACH_SUM(t, rows * vectors) {
        int j = t % vectors * width;
        F(store_vector)((real *)p->out + (top + t / vectors) * p->n + left + j, columns - j, sums[t]);
    }
}

INLINE bool F(suits_vectors)(const matrix_product *p) {
    const tpn_dtype own = sizeof(real) == sizeof(float) ? TPN_F32 : TPN_F64;
    bool starts_plainly = !p->start.data || (p->start.dtype == own && p->start.column == 1);
    return F(WIDTH) > 1 && starts_plainly && p->b.dtype == own && p->b.column == 1 && p->out_dtype == own &&
           !p->rules.bf16_factors && !p->rules.bf16_result;
}

/* The columns that go into vectors. */
INLINE ptrdiff_t F(vector_columns)(const matrix_product *p) {
    return !F(suits_vectors)(p) ? 0 : HAS_MASKS ? p->n : p->n / F(WIDTH) * F(WIDTH);
}

/* Whole tiles of vectors come first, then the vectors that they leave, and then single columns. */
INLINE void F(multiply_rows)(const matrix_product *p, ptrdiff_t top, int rows) {
    const int across = rows == 1 ? 8 : TILE / rows, span = across * F(WIDTH);
    const ptrdiff_t wide = F(vector_columns)(p), columns = p->n - wide;
    for (ptrdiff_t left = 0; left + span <= wide; left += span)
        F(multiply_vectors)(p, top, left, rows, span);
    if (wide % span) F(multiply_vectors)(p, top, wide - wide % span, rows, (int)(wide % span));
    for (ptrdiff_t left = wide; left + across <= p->n; left += across)
        F(multiply_tile)(p, top, left, rows, across);
    if (columns % across) F(multiply_tile)(p, top, p->n - columns % across, rows, (int)(columns % across));
}

/* A tile needs eight sums or more to keep the processor busy. */
INLINE void F(multiply)(const matrix_product *p) {
    const ptrdiff_t wide = F(vector_columns)(p);
    const int rows = wide == 0 && p->n < F(WIDTH) ? 3 : wide > 0 && p->n <= F(WIDTH) ? 8 : 6;
    for (ptrdiff_t top = 0; top + rows <= p->m; top += rows)
        F(multiply_rows)(p, top, rows);
    if (p->m % rows) F(multiply_rows)(p, p->m - p->m % rows, (int)(p->m % rows));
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
