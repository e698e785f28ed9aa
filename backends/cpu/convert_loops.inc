/* Loads a tile of any dtype into a plain array of the compute type, and stores one back. */

/* Unit strides get a loop of their own, which vectorises. Gain: 3x on a cast, at -O2; -O3 does this by
 * itself. */
GENERIC_LOOP void LOOP(read_row)(tpn_dtype dtype, real *to, const void *data, int64_t offset, int64_t stride,
                                 int64_t n) {
    if (stride == 1 && !IS_COMPACT) {
        SIMD for (int64_t i = 0; i < n; i++) to[i] = F(read_element)(dtype, data, offset + i);
    } else {
        for (int64_t i = 0; i < n; i++)
            to[i] = F(read_element)(dtype, data, offset + i * stride);
    }
}

GENERIC_LOOP void LOOP(write_row)(tpn_dtype dtype, const real *from, void *data, int64_t offset,
                                  int64_t stride, int64_t n) {
    if (stride == 1 && !IS_COMPACT) {
        SIMD for (int64_t i = 0; i < n; i++) F(write_element)(dtype, data, offset + i, from[i]);
    } else {
        for (int64_t i = 0; i < n; i++)
            F(write_element)(dtype, data, offset + i * stride, from[i]);
    }
}

GENERIC_LOOP void LOOP(read_tile)(tpn_dtype dtype, real *to, const void *data, tile t) {
    for (int64_t row = 0; row < t.rows; row++, to += t.columns, t.offset += t.row_stride) {
        if (t.column_stride != 0 || IS_COMPACT) {
            LOOP(read_row)(dtype, to, data, t.offset, t.column_stride, t.columns);
            continue;
        }
        real same = F(read_element)(dtype, data, t.offset);
        SIMD for (int64_t i = 0; i < t.columns; i++) to[i] = same;
    }
}

TARGET static void LOOP(load)(void *buffer, const view *from, const tile *t) {
    real *to = buffer;
    if (from->kind != POSITIONS) {
        CALL_WITH_DTYPE(LOOP(read_tile), from->dtype, to, from->data, *t);
        return;
    }
    for (int64_t row = 0; row < t->rows; row++, to += t->columns) {
        real first = (real)(t->offset + row * t->row_stride), step = (real)t->column_stride;
        SIMD for (int i = 0; i < (int)t->columns; i++) to[i] = first + step * (real)i;
    }
}

TARGET static void LOOP(store)(const view *to, const tile *t, const void *buffer) {
    const real *from = buffer;
    for (int64_t row = 0; row < t->rows; row++, from += t->columns) {
        int64_t offset = t->offset + row * t->row_stride;
        CALL_WITH_DTYPE(LOOP(write_row), to->dtype, from, to->data, offset, t->column_stride, t->columns);
    }
}
