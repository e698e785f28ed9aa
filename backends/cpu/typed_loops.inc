/* The loops of one instruction set and one compute type. Undefines the names that loops.inc gave it. */

#ifdef INTEGERS
#define PICK(for_real, for_integer) (for_integer)
#else
#define PICK(for_real, for_integer) (for_real)
#endif

FORMULAS(STAMP_MAP)
REDUCTIONS(STAMP_FOLD)

INLINE TARGET void LOOP(add_half)(real *sum, int half) {
    for (int lane = 0; lane < half; lane++)
        sum[lane] = F(fold_value)(FOLD_SUM, sum[lane], sum[lane + half]);
}

TARGET static void LOOP(collapse)(void *lanes) {
    real *sum = lanes;
    LOOP(add_half)(sum, 16);
    LOOP(add_half)(sum, 8);
    LOOP(add_half)(sum, 4);
    LOOP(add_half)(sum, 2);
    LOOP(add_half)(sum, 1);
}

TARGET static inline void LOOP(load_row)(real *to, const view *from, int64_t offset, int64_t stride,
                                         int64_t n) {
    const void *data = from->data;
    if (from->kind == POSITIONS) {
        real first = (real)offset, step = (real)stride;
        SIMD for (int i = 0; i < (int)n; i++) to[i] = first + step * (real)i;
        return;
    }
    switch (from->dtype) { DTYPES(LOAD_CASE) }
}

TARGET static void LOOP(load)(void *buffer, const view *from, const tile *t) {
    real *to = buffer;
    int64_t n = t->columns;
    for (int64_t row = 0; row < t->rows; row++, to += n) {
        bool repeats = t->column_stride == 0;
        LOOP(load_row)(to, from, t->offset + row * t->row_stride, t->column_stride, repeats ? 1 : n);
        if (!repeats) continue;
        real same = to[0];
        SIMD for (int64_t i = 0; i < n; i++) to[i] = same;
    }
}

TARGET static void LOOP(store)(const view *to, const tile *t, const void *buffer) {
    const real *from = buffer;
    void *data = to->data;
    int64_t n = t->columns, stride = t->column_stride;
    for (int64_t row = 0; row < t->rows; row++, from += n) {
        int64_t offset = t->offset + row * t->row_stride;
        switch (to->dtype) { DTYPES(STORE_CASE) }
    }
}

TARGET static void LOOP(reset)(fold_kind kind, int64_t n, void *values, void *tallies) {
    real value = F(fold_identity)(kind), tally = F(tally_identity)(kind);
    SIMD for (int64_t i = 0; i < n; i++)((real *)values)[i] = value;
    if (!fold_has_tally(kind)) return;
    SIMD for (int64_t i = 0; i < n; i++)((real *)tallies)[i] = tally;
}

#ifndef INTEGERS
TARGET static void LOOP(update)(const command *c, update_clock clock, int64_t n, void *weight,
                                const void *gradient, void *mean, void *square) {
    F(update_terms) t = F(prepare_update)((update_rule)c->code, *c->update.settings, *c->update.rate, clock);
    real *w = weight, *m = mean, *v = square;
    const real *g = gradient;
    if (c->code == UPDATE_SGD) {
        SIMD for (int64_t i = 0; i < n; i++) w[i] = F(update_weight)(UPDATE_SGD, t, w[i], g[i], NULL, NULL);
    } else if (c->code == UPDATE_MOMENTUM) {
        SIMD for (int64_t i = 0; i < n; i++) w[i] =
            F(update_weight)(UPDATE_MOMENTUM, t, w[i], g[i], m + i, NULL);
    } else {
        SIMD for (int64_t i = 0; i < n; i++) w[i] =
            F(update_weight)(UPDATE_ADAM, t, w[i], g[i], m + i, v + i);
    }
}
#endif

static const loops LOOP(loops) = {
    .load = LOOP(load),
    .store = LOOP(store),
    .reset = LOOP(reset),
#ifndef INTEGERS
    .update = LOOP(update),
#endif
    .map = {FORMULAS(MAP_ENTRY)},
    .collapse = LOOP(collapse),
    .fold = {REDUCTIONS(FOLD_ENTRY)},
};

#undef real
#undef RANK
#undef PICK
#undef F
#undef LOOP
#undef LIBM
#undef FORMULAS
#undef REDUCTIONS
#undef SUM_TYPE
#undef SUM_F
