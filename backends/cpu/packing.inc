/* The loops of packing.h, a part of gemm_variant.inc. Defines TYPED(copy) and TYPED(round_all).
 *
 * A row is the innermost axis of a copy. The method and the dtype are constants where these functions are
 * inlined. At a ragged edge, the last vector steps back and overlaps the one before it. */

INLINE GEMM_TARGET VECTOR TYPED(load_as)(tpn_dtype dtype, const void *data, int64_t at) {
#if GEMM_BITS == 32
    if (dtype == TPN_F16) return WIDEN_F16((const void *)((const uint16_t *)data + at));
    if (dtype == TPN_BF16) return WIDEN_BF16((const void *)((const uint16_t *)data + at));
#endif
    (void)dtype;
    return LOAD((const REAL *)data + at);
}

INLINE GEMM_TARGET REAL TYPED(read)(tpn_dtype dtype, const void *data, int64_t at) {
    return PICK(read_element_f32, read_element_f64)(dtype, data, at);
}

/* Both ends are contiguous along a row, which has at least one vector. */
INLINE GEMM_TARGET void TYPED(read_vectors)(tpn_dtype dtype, const box_copy *c, REAL *to, int64_t from) {
    int64_t last = c->dim[0] - WIDTH;
    for (int64_t j = 0; j < last; j += WIDTH)
        STORE(to + j, TYPED(load_as)(dtype, c->from.data, from + j));
    STORE(to + last, TYPED(load_as)(dtype, c->from.data, from + last));
}

/* A row has at least four numbers, and its steps at each end are constants if they are 1. */
INLINE GEMM_TARGET void TYPED(read_four)(tpn_dtype dtype, const box_copy *c, REAL *to, int64_t to_step,
                                         int64_t from, int64_t step) {
    REAL four[4];
    EACH(e, 4, 4) { four[e] = TYPED(read)(dtype, c->from.data, from + e * step); }
    EACH(e, 4, 4) { to[e * to_step] = four[e]; }
}

INLINE GEMM_TARGET void TYPED(read_fours)(tpn_dtype dtype, const box_copy *c, REAL *to, int64_t to_step,
                                          int64_t from, int64_t step) {
    int64_t last = c->dim[0] - 4;
    TYPED(read_four)(dtype, c, to, to_step, from, step);
    for (int64_t j = 4; j < last; j += 4)
        TYPED(read_four)(dtype, c, to + j * to_step, to_step, from + j * step, step);
    TYPED(read_four)(dtype, c, to + last * to_step, to_step, from + last * step, step);
}

/* Transposes one block, which is as deep as a vector if it must be widened first. */
INLINE GEMM_TARGET void TYPED(read_block)(tpn_dtype dtype, const box_copy *c, REAL *to, int64_t from) {
    int64_t pitch = c->to.stride[1], from_pitch = c->from.stride[0];
    if (dtype == PICK(TPN_F32, TPN_F64)) {
        TYPED(transpose_block)(to, pitch, (const REAL *)c->from.data + from, from_pitch);
        return;
    }
    REAL wide[TRANSPOSE_COLUMNS * WIDTH];
    EACH(j, TRANSPOSE_COLUMNS, 8) {
        STORE(wide + j * WIDTH, TYPED(load_as)(dtype, c->from.data, from + j * from_pitch));
    }
    for (int64_t i = 0; i < WIDTH; i += TRANSPOSE_DEPTH)
        TYPED(transpose_block)(to + i * pitch, pitch, wide + i, WIDTH);
}

/* The destination is contiguous along a row, and the source down a column. */
INLINE GEMM_TARGET void TYPED(read_blocks)(tpn_dtype dtype, const box_copy *c, REAL *to, int64_t from) {
    int64_t last = c->dim[0] - TRANSPOSE_COLUMNS;
    for (int64_t j = 0; j < last; j += TRANSPOSE_COLUMNS)
        TYPED(read_block)(dtype, c, to + j, from + j * c->from.stride[0]);
    TYPED(read_block)(dtype, c, to + last, from + last * c->from.stride[0]);
}

INLINE GEMM_TARGET void TYPED(narrow_row)(tpn_dtype dtype, const box_copy *c, uint16_t *to,
                                          const float *from) {
    for (int64_t j = 0; j < c->dim[0]; j++) {
        float x = from[j * c->from.stride[0]];
        to[j * c->to.stride[0]] =
            dtype == TPN_F16 ? narrow(x, 10, 15) : (uint16_t)(bits_f32(round_to_bf16(x)) >> 16);
    }
}

INLINE GEMM_TARGET void TYPED(copy_row)(row_method method, tpn_dtype dtype, const box_copy *c, int64_t at,
                                        int64_t from) {
    if (method == ROW_NARROWED) {
        TYPED(narrow_row)(dtype, c, (uint16_t *)c->to.data + at, (const float *)c->from.data + from);
        return;
    }
    REAL *to = (REAL *)c->to.data + at;
    if (method == ROW_OF_VECTORS) TYPED(read_vectors)(dtype, c, to, from);
    if (method == ROW_OF_BLOCKS) TYPED(read_blocks)(dtype, c, to, from);
    if (method == ROW_OF_FOURS) TYPED(read_fours)(dtype, c, to, 1, from, 1);
    if (method == ROW_GATHERED) TYPED(read_fours)(dtype, c, to, 1, from, c->from.stride[0]);
    if (method == ROW_SCATTERED) TYPED(read_fours)(dtype, c, to, c->to.stride[0], from, c->from.stride[0]);
    for (int64_t j = 0; method == ROW_OF_ONES && j < c->dim[0]; j++)
        to[j * c->to.stride[0]] = TYPED(read)(dtype, c->from.data, from + j * c->from.stride[0]);
}

/* Takes `height` rows at a time. The copy comes by value, so that no store can seem to change it. */
INLINE GEMM_TARGET void TYPED(copy_rows)(row_method method, tpn_dtype dtype, box_copy c, int64_t height) {
    for (int64_t g = 0; g < c.dim[3]; g++) {
        for (int64_t h = 0; h < c.dim[2]; h++) {
            int64_t to = c.to.offset + g * c.to.stride[3] + h * c.to.stride[2];
            int64_t from = c.from.offset + g * c.from.stride[3] + h * c.from.stride[2];
            for (int64_t i = 0; i < c.dim[1]; i += height) {
                int64_t top = height == 1 ? i : least_i64(i, c.dim[1] - height);
                TYPED(copy_row)(method, dtype, &c, to + top * c.to.stride[1], from + top * c.from.stride[1]);
            }
        }
    }
}

INLINE GEMM_TARGET void TYPED(read_box)(tpn_dtype dtype, const box_copy *c) {
    int64_t step = c->from.stride[0], depth = dtype == PICK(TPN_F32, TPN_F64) ? TRANSPOSE_DEPTH : WIDTH;
    int64_t run = c->to.stride[0] == 1 ? c->dim[0] : 0; /* of the destination */
    if (step == 1 && run >= WIDTH)
        TYPED(copy_rows)(ROW_OF_VECTORS, dtype, *c, 1);
    else if (c->from.stride[1] == 1 && run >= TRANSPOSE_COLUMNS && c->dim[1] >= depth)
        TYPED(copy_rows)(ROW_OF_BLOCKS, dtype, *c, depth);
    else if (step == 1 && run >= 4)
        TYPED(copy_rows)(ROW_OF_FOURS, dtype, *c, 1);
    else if (run >= 4)
        TYPED(copy_rows)(ROW_GATHERED, dtype, *c, 1);
    else if (c->dim[0] >= 4)
        TYPED(copy_rows)(ROW_SCATTERED, dtype, *c, 1);
    else
        TYPED(copy_rows)(ROW_OF_ONES, dtype, *c, 1);
}

static GEMM_TARGET void TYPED(copy)(const box_copy *c) {
    if (GEMM_BITS == 64 || c->to.dtype == c->from.dtype)
        TYPED(read_box)(PICK(TPN_F32, TPN_F64), c);
    else if (c->from.dtype == TPN_F16)
        TYPED(read_box)(TPN_F16, c);
    else if (c->from.dtype == TPN_BF16)
        TYPED(read_box)(TPN_BF16, c);
    else if (c->to.dtype == TPN_F16)
        TYPED(copy_rows)(ROW_NARROWED, TPN_F16, *c, 1);
    else
        TYPED(copy_rows)(ROW_NARROWED, TPN_BF16, *c, 1);
}

static GEMM_TARGET void TYPED(round_all)(void *floats, int64_t count) {
    float *x = floats;
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) x[i] = round_to_bf16(x[i]);
}
