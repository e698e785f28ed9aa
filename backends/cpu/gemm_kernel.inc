/* The built-in gemm, a part of gemm_variant.inc. Defines TYPED(block).
 *
 * It has the usual three levels. Packing copies a few rows and columns of b into a buffer that stays in the
 * cache. The micro-kernel keeps a tile of sums in registers while it runs down that buffer, and reads a where
 * it lies. The macro-kernel calls it for each tile of a block's rows. Between two packings the sums rest in
 * `out`. So each output takes its terms in the order of k, however the work is cut up. */

/* ---- The micro-kernel ----
 * A tile is `rows` rows of a macro_tile, from row i on, by `vectors` vectors, the last of which holds `last`
 * numbers. Both counts are constants where these functions are inlined. */

typedef VECTOR TYPED(sums)[TILE_ROWS][TILE_VECTORS];

INLINE GEMM_TARGET void TYPED(start_tile)(TYPED(sums) sum, const macro_tile *s, int64_t i, int rows,
                                          int vectors, int64_t last) {
    EACH(r, rows, TILE_ROWS) {
        const REAL *from = (const REAL *)s->start + (i + r) * s->start_row;
        if (s->start_repeats) {
            EACH(v, vectors, TILE_VECTORS) { sum[r][v] = SPLAT(*from); }
            continue;
        }
        EACH(v, vectors - 1, TILE_VECTORS) { sum[r][v] = LOAD(from + v * WIDTH); }
        sum[r][vectors - 1] = LOAD_PART(from + (vectors - 1) * WIDTH, last);
    }
    /* Prefetches the outputs, if there is time for them to arrive. Gain: 1% to 3% on cnn. */
    if (s->depth < 24) return;
    EACH(r, rows, TILE_ROWS) {
        const REAL *out = (const REAL *)s->out + (i + r) * s->out_row;
        EACH(v, vectors, TILE_VECTORS) { PREFETCH(out + v * WIDTH, 0, L1_CACHE); }
    }
}

INLINE GEMM_TARGET void TYPED(accumulate_tile)(TYPED(sums) sum, const macro_tile *s, int64_t i, int rows,
                                               int vectors) {
    const REAL *a = (const REAL *)s->a + i * s->a_row, *b = s->b;

    for (int64_t l = 0; l < s->depth; l++) {
        EACH(r, rows, TILE_ROWS) {
            VECTOR x = SPLAT(a[r * s->a_row + l * s->a_column]);
            EACH(v, vectors, TILE_VECTORS) {
                sum[r][v] = MULTIPLY_ADD(x, LOAD(b + l * s->b_row + v * WIDTH), sum[r][v]);
            }
        }
    }
}

/* A tile one output at a time, each repaired with strong zeros if it comes out NaN. */
static GEMM_TARGET void TYPED(repair_tile)(const macro_tile *s, int64_t first, int rows, int64_t columns) {
    for (int64_t i = first; i < first + rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            REAL plain = ((const REAL *)s->start)[i * s->start_row + j], strong = plain;
            for (int64_t l = 0; l < s->depth && !isnan(strong); l++) {
                REAL x = ((const REAL *)s->a)[i * s->a_row + l * s->a_column],
                     y = ((const REAL *)s->b)[l * s->b_row + j];
                plain = PICK(fmaf, fma)(x, y, plain);
                if (x != 0 && y != 0) strong = PICK(fmaf, fma)(x, y, strong);
            }
            ((REAL *)s->out)[i * s->out_row + j] = isnan(plain) || isnan(strong) ? strong : plain;
        }
    }
}

/* Computes a tile, and adds all its outputs to *nan_probe, to which a NaN then sticks. */
INLINE GEMM_TARGET void TYPED(micro_kernel)(const macro_tile *s, int64_t i, int rows, int vectors,
                                            int64_t last, VECTOR *nan_probe) {
    REAL *out = (REAL *)s->out + i * s->out_row;
    int64_t out_row = s->out_row;
    TYPED(sums) sum;
    TYPED(start_tile)(sum, s, i, rows, vectors, last);
    TYPED(accumulate_tile)(sum, s, i, rows, vectors);
    VECTOR all = SPLAT(0);
    EACH(r, rows, TILE_ROWS) {
        VECTOR row = sum[r][vectors - 1];
        EACH(v, vectors - 1, TILE_VECTORS) { row = ADD(row, sum[r][v]); }
        all = ADD(all, row);
    }
    if (s->repairs_at_once && HAS_NAN(all)) {
        TYPED(repair_tile)(s, i, rows, (vectors - 1) * WIDTH + last);
        return;
    }
    *nan_probe = ADD(*nan_probe, all);
    EACH(r, rows, TILE_ROWS) {
        EACH(v, vectors - 1, TILE_VECTORS) { STORE(out + r * out_row + v * WIDTH, sum[r][v]); }
        STORE_PART(out + r * out_row + (vectors - 1) * WIDTH, last, sum[r][vectors - 1]);
    }
}

/* ---- The macro-kernel ---- */

/* Covers the rows with the tallest tiles that fit. But it cuts 8 rows as 4 + 4, since two rows have too few
 * sums to keep the processor busy. Gain: 1.15x on a product of 8 rows. */
INLINE GEMM_TARGET bool TYPED(micro_kernels)(const macro_tile *s, int vectors, int64_t last) {
    VECTOR nan_probe = SPLAT(0);
    int64_t i = 0;
    for (; TILE_ROWS == 6 && s->rows - i >= 6 && s->rows - i != 8; i += 6)
        TYPED(micro_kernel)(s, i, TILE_ROWS, vectors, last, &nan_probe);
    for (; s->rows - i >= 4; i += 4)
        TYPED(micro_kernel)(s, i, 4, vectors, last, &nan_probe);
    if ((s->rows - i) & 2) TYPED(micro_kernel)(s, i, 2, vectors, last, &nan_probe);
    if ((s->rows - i) & 1) TYPED(micro_kernel)(s, s->rows - 1, 1, vectors, last, &nan_probe);
    return HAS_NAN(nan_probe);
}

/* Computes a macro_tile, which is no wider than a tile. Returns false only if no output is NaN. */
static GEMM_TARGET bool TYPED(macro_kernel)(const macro_tile *s, int64_t columns) {
    int64_t last = (columns - 1) % WIDTH + 1;
    if (columns <= WIDTH) return TYPED(micro_kernels)(s, 1, last);
#if TILE_VECTORS == 4
    if (columns > 3 * WIDTH) return TYPED(micro_kernels)(s, 4, last);
    if (columns > 2 * WIDTH) return TYPED(micro_kernels)(s, 3, last);
#endif
    return TYPED(micro_kernels)(s, 2, last);
}

/* ---- Packing ---- */

/* Packs from contiguous columns, in small blocks that are transposed in registers. At a ragged edge, the last
 * block steps back and overlaps the one before it. Gain: 2% on mlp, and 27% with AVX-512. */
INLINE GEMM_TARGET void TYPED(transpose)(REAL *packed, const REAL *b, int64_t column, int64_t depth,
                                         int64_t columns) {
    for (int64_t j = 0; j < columns; j += TRANSPOSE_COLUMNS) {
        int64_t left = least_i64(j, columns - TRANSPOSE_COLUMNS), top = depth - TRANSPOSE_DEPTH;
        for (int64_t l = 0; l < top; l += TRANSPOSE_DEPTH)
            TYPED(transpose_block)(packed + l * PITCH + left, PITCH, b + left * column + l, column);
        TYPED(transpose_block)(packed + top * PITCH + left, PITCH, b + left * column + top, column);
    }
}

/* Copies [depth, columns] of b into the packed buffer, padded with zeros to whole vectors. */
static GEMM_TARGET void TYPED(pack)(REAL *restrict packed, const REAL *b, int64_t row, int64_t column,
                                    int64_t depth, int64_t columns) {
    int64_t whole = columns / WIDTH * WIDTH;
    for (int64_t l = 0; l < depth && whole < columns; l++) {
        VECTOR edge = column == 1 ? LOAD_PART(b + l * row + whole, columns - whole) : SPLAT(0);
        STORE(packed + l * PITCH + whole, edge);
    }
    if (column == 1) {
        for (int64_t l = 0; l < depth; l++) {
            EACH(v, whole / WIDTH, TILE_VECTORS) {
                STORE(packed + l * PITCH + v * WIDTH, LOAD(b + l * row + v * WIDTH));
            }
        }
    } else if (row == 1 && depth >= TRANSPOSE_DEPTH && columns >= TRANSPOSE_COLUMNS) {
        TYPED(transpose)(packed, b, column, depth, columns);
    } else {
        for (int64_t j = 0; j < columns; j++)
            for (int64_t l = 0; l < depth; l++)
                packed[l * PITCH + j] = b[l * row + j * column];
    }
}

/* A bias that is neither contiguous nor constant along a row is laid out in the block, where the sums then
 * start. */
INLINE bool TYPED(is_scattered)(const matrices *bias) { return bias->column != 0 && bias->column != 1; }

static void TYPED(spread_bias)(const gemm *p, const gemm_block *o) {
    for (int64_t i = 0; i < o->rows; i++)
        for (int64_t j = 0; j < o->columns; j++)
            ((REAL *)o->out)[i * p->n + j] = ((const REAL *)o->bias)[i * p->bias.row + j * p->bias.column];
}

/* Adds the terms [l, l + depth) to a block, one macro_tile at a time. Returns false only if no output is
 * NaN. */
INLINE GEMM_TARGET bool TYPED(add_terms)(const gemm *p, const gemm_block *o, int64_t l, int64_t depth) {
    _Alignas(CACHE_LINE) REAL packed[PACK_DEPTH * PITCH];
    int64_t row = p->b.row, column = p->b.column;
    const REAL *b = (const REAL *)o->b + l * row;

    bool may_have_nan = false, accumulates = o->bias == o->out,
         from_out = l > 0 || accumulates || TYPED(is_scattered)(&p->bias);
    for (int64_t j = 0; j < o->columns; j += PITCH) {
        int64_t columns = least_i64(PITCH, o->columns - j);
        const REAL *source = b + j * column, *bias = (const REAL *)o->bias + j * p->bias.column;
        REAL *out = (REAL *)o->out + j;
        /* Rows that are whole vectors already are copied only to bring them together for many tiles.
         * Gain: 3% on tiny. */
        bool in_place = column == 1 && columns % WIDTH == 0 && (o->rows <= 32 || row == columns);
        if (!in_place) TYPED(pack)(packed, source, row, column, depth, columns);
        macro_tile s = {.rows = o->rows,
                        .depth = depth,
                        .a = (const REAL *)o->a + l * p->a.column,
                        .a_row = p->a.row,
                        .a_column = p->a.column,
                        .b = in_place ? source : packed,
                        .b_row = in_place ? row : PITCH,
                        .start = from_out ? out : bias,
                        .start_row = from_out ? p->n : p->bias.row,
                        .start_repeats = !from_out && p->bias.column == 0,
                        .out = out,
                        .out_row = p->n,
                        .repairs_at_once = accumulates && p->strong_zero};
        may_have_nan |= TYPED(macro_kernel)(&s, columns);
    }
    return may_have_nan;
}

/* Columns of a that lie a large power of two apart share a few sets of the cache, so fewer of them fit.
 * Gain: 6% on the weight gradient of a layer with 512 outputs. */
INLINE int64_t TYPED(packing_depth)(const gemm *p) {
    if (streams_b(p)) return 16;
    return p->a.column % 512 == 0 ? least_i64(128, PACK_DEPTH) : PACK_DEPTH;
}

/* Computes a block by tiles. Returns false only if no output is NaN. */
static GEMM_TARGET bool TYPED(by_tiles)(const gemm *p, const gemm_block *o) {
    bool may_have_nan = false;
    if (TYPED(is_scattered)(&p->bias) && o->bias != o->out) TYPED(spread_bias)(p, o);
    int64_t most = TYPED(packing_depth)(p);
    for (int64_t l = 0, depth = 0; l < p->k; l += depth) {
        int64_t left = p->k - l; /* the last two packings halve what is left, so that neither is thin */
        depth = left <= most ? left : least_i64(most, left / 2);
        may_have_nan = TYPED(add_terms)(p, o, l, depth);
    }
    return may_have_nan;
}

/* ---- Dot products, for thin matrices. Gain: 1.7x on the tiny forward pass. ---- */

/* to[j] = a . b[j], for j < 4. */
INLINE GEMM_TARGET void TYPED(four_dots)(REAL *to, const REAL *a, const REAL *const *b, int64_t k) {
    int64_t whole = (k - 1) / WIDTH * WIDTH;
    VECTOR sum[4], tail = LOAD_PART(a + whole, k - whole);
    EACH(j, 4, 4) { sum[j] = SPLAT(0); }
    for (int64_t l = 0; l < whole; l += WIDTH) {
        EACH(j, 4, 4) { sum[j] = MULTIPLY_ADD(LOAD(a + l), LOAD(b[j] + l), sum[j]); }
    }
    EACH(j, 4, 4) { sum[j] = MULTIPLY_ADD(tail, LOAD_PART(b[j] + whole, k - whole), sum[j]); }
    TYPED(total)(to, sum);
}

/* Computes up to four columns of a block, from `left` on. */
INLINE GEMM_TARGET void TYPED(dots)(const gemm *p, const gemm_block *o, int64_t rows, int64_t left,
                                    int64_t columns) {
    const REAL *b[4];
    REAL bias[4], total[4];
    EACH(j, 4, 4) {
        int64_t column = left + least_i64(j, columns - 1); /* past the edge, the last one again */
        b[j] = (const REAL *)o->b + column * p->b.column;
        bias[j] = ((const REAL *)o->bias)[column * p->bias.column];
    }
    for (int64_t i = 0; i < rows; i++) {
        REAL *out = (REAL *)o->out + i * p->n + left;
        TYPED(four_dots)(total, (const REAL *)o->a + i * p->a.row, b, p->k);
        _Pragma("omp simd") for (int j = 0; j < 4; j++) total[j] += bias[j];
        EACH(j, columns, 4) { out[j] = total[j]; }
    }
}

/* Computes a block where both operands are contiguous along k. The
 * three calls differ only in which counts are constants, which gains 5% on the tiny forward pass. */
static GEMM_TARGET void TYPED(by_dots)(const gemm *product, const gemm_block *block) {
    const gemm own_product = *product, *p = &own_product; /* copies, which no store can change */
    const gemm_block own_block = *block, *o = &own_block;
    int64_t j = 0;
    for (; o->rows == 1 && j + 4 <= o->columns; j += 4)
        TYPED(dots)(p, o, 1, j, 4);
    for (; j + 4 <= o->columns; j += 4)
        TYPED(dots)(p, o, o->rows, j, 4);
    if (j < o->columns) TYPED(dots)(p, o, o->rows, j, o->columns - j);
}

/* ---- One output at a time ---- */

/* Output [i, j] of a block as command.h defines it, with or without the terms that have a factor of 0. */
INLINE GEMM_TARGET REAL TYPED(serial_dot)(const gemm *p, const gemm_block *o, int64_t i, int64_t j,
                                          bool skips_zeros) {
    const REAL *a = o->a, *b = o->b;
    REAL sum = ((const REAL *)o->bias)[i * p->bias.row + j * p->bias.column];
    for (int64_t l = 0; l < p->k && !isnan(sum); l++) {
        REAL x = a[i * p->a.row + l * p->a.column], y = b[l * p->b.row + j * p->b.column];
        if (skips_zeros && (x == 0 || y == 0)) continue;
        sum = PICK(GEMM_ISA == GEMM_PLAIN ? fused_f32(x, y, sum) : fmaf(x, y, sum), fma(x, y, sum));
    }
    return sum;
}

/* Repairs the NaNs of a block with strong zeros. The search within a row vectorises. */
static GEMM_TARGET void TYPED(repair)(const gemm *p, const gemm_block *o) {
    for (int64_t i = 0; i < o->rows; i++) {
        REAL *out = (REAL *)o->out + i * p->n;
        int found = 0;
        for (int64_t j = 0; j < o->columns; j++)
            found |= out[j] != out[j];
        for (int64_t j = 0; j < o->columns && found; j++)
            if (isnan(out[j])) out[j] = TYPED(serial_dot)(p, o, i, j, true);
    }
}

/* ---- A batch of tiny products, such as of poses, whose rows are one vector. It has the bits of the tiles.
 * ---- */

INLINE GEMM_TARGET VECTOR TYPED(tiny_products)(const gemm *product, int64_t k) {
    const gemm p = *product;
    REAL *out = p.out;
    VECTOR probe = SPLAT(0), b[TINY_DEPTH];
    for (int64_t h = 0; h < p.batch; h++) {
        const REAL *a = (const REAL *)p.a.data + h * p.a.batch;
        EACH(l, k, TINY_DEPTH) {
            b[l] = LOAD_PART((const REAL *)p.b.data + h * p.b.batch + l * p.b.row, p.n);
        }
        for (int64_t i = 0; i < p.m; i++, a += p.a.row, out += p.n) {
            VECTOR sum = SPLAT(0);
            EACH(l, k, TINY_DEPTH) { sum = MULTIPLY_ADD(SPLAT(a[l * p.a.column]), b[l], sum); }
            STORE_PART(out, p.n, sum);
            probe = ADD(probe, sum);
        }
    }
    return probe;
}

static inline GEMM_TARGET bool TYPED(tiny)(const gemm *p) {
    VECTOR probe = p->k == 2   ? TYPED(tiny_products)(p, 2)
                   : p->k == 3 ? TYPED(tiny_products)(p, 3)
                               : TYPED(tiny_products)(p, 4);
    return HAS_NAN(probe);
}

static GEMM_TARGET void TYPED(block)(const gemm *p, const gemm_block *o) {
    bool may_have_nan = true;
    if (p->k == 0 || IS_COMPACT || (p->reproducible && GEMM_ISA == GEMM_PLAIN)) {
        for (int64_t i = 0; i < o->rows; i++) {
            for (int64_t j = 0; j < o->columns; j++) {
                REAL sum = TYPED(serial_dot)(p, o, i, j, false);
                ((REAL *)o->out)[i * p->n + j] =
                    p->strong_zero && isnan(sum) ? TYPED(serial_dot)(p, o, i, j, true) : sum;
            }
        }
        return;
    }
    if (!p->computed) {
        /* Tiles would transpose b for too few rows to repay it, leave most of each vector empty, or have too
         * few sums to keep busy down a long k. */
        bool thin = p->m <= 3 || p->n <= (p->k < 16 * WIDTH ? WIDTH / 2 : WIDTH);
        bool one_bias = p->bias.row == 0 && o->bias != o->out;
        bool dots =
            thin && one_bias && !p->reproducible && p->a.column == 1 && p->b.row == 1 && p->k >= WIDTH;
        if (dots)
            TYPED(by_dots)(p, o);
        else
            may_have_nan = TYPED(by_tiles)(p, o);
    }
    if (may_have_nan && p->strong_zero) TYPED(repair)(p, o);
}
