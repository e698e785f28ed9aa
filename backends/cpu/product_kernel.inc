/* The built-in matrix product, included once for each PRODUCT_ISA and PRODUCT_BITS. Defines OWN(block).
 *
 * A block of outputs is built up from panels: a few rows of b, laid side by side in the cache. A tile of
 * sums stays in registers while it runs down a panel, and takes a's numbers one by one from where they lie.
 * Sums rest in `out` between panels, so each is one chain over rising k, however the work is cut up. */

#if PRODUCT_BITS == 32
#define PICK(for_float, for_double) for_float
#else
#define PICK(for_float, for_double) for_double
#endif
#define REAL PICK(float, double)
#define WIDTH ((int)(sizeof(VECTOR) / sizeof(REAL)))
#define OWN(name) PRODUCT_NAME(name, PRODUCT_ISA, PRODUCT_BITS)

#include "backends/cpu/product_vectors.inc"

/* ---- Tiles ---- */

/* out = start + a x b, for `rows` rows of `vectors` vectors, the last of which holds `last` numbers. Both
 * counts are constants where this is inlined. Adds every result to *probe, to which a NaN then sticks. */
INLINE PRODUCT_TARGET void OWN(tile)(const product_strip *s, int64_t i, int rows, int vectors, int64_t last,
                                     VECTOR *probe) {
    const REAL *a = (const REAL *)s->a + i * s->a_row, *b = s->b;
    const REAL *start = (const REAL *)s->start + i * s->start_row;
    VECTOR sum[TILE_ROWS][TILE_VECTORS];
    EACH(r, rows, TILE_ROWS) EACH(v, vectors, TILE_VECTORS) {
        const REAL *from = start + r * s->start_row + v * WIDTH;
        sum[r][v] = v < vectors - 1 ? LOAD(from) : LOAD_PART(from, last);
    }
    for (int64_t l = 0; l < s->depth; l++) {
        EACH(r, rows, TILE_ROWS) {
            VECTOR x = SPLAT(a[r * s->a_row + l * s->a_column]);
            EACH(v, vectors, TILE_VECTORS) {
                sum[r][v] = MULTIPLY_ADD(x, LOAD(b + l * s->b_row + v * WIDTH), sum[r][v]);
            }
        }
    }
    EACH(r, rows, TILE_ROWS) {
        REAL *to = (REAL *)s->out + (i + r) * s->out_row;
        VECTOR row = sum[r][vectors - 1];
        EACH(v, vectors - 1, TILE_VECTORS) {
            STORE(to + v * WIDTH, sum[r][v]);
            row = ADD(row, sum[r][v]);
        }
        STORE_PART(to + (vectors - 1) * WIDTH, last, sum[r][vectors - 1]);
        *probe = ADD(*probe, row);
    }
}

/* Covers the strip's rows with the tallest tiles that fit. */
INLINE PRODUCT_TARGET bool OWN(tiles)(product_strip s, int vectors, int64_t last) {
    VECTOR probe = SPLAT(0);
    int64_t i = 0;
    for (; s.rows - i >= TILE_ROWS && (TILE_ROWS == 4 || s.rows - i != 8); i += TILE_ROWS)
        OWN(tile)(&s, i, TILE_ROWS, vectors, last, &probe);
    for (; TILE_ROWS > 4 && s.rows - i >= 4; i += 4)
        OWN(tile)(&s, i, 4, vectors, last, &probe);
    if ((s.rows - i) & 2) OWN(tile)(&s, i, 2, vectors, last, &probe);
    if ((s.rows - i) & 1) OWN(tile)(&s, s.rows - 1, 1, vectors, last, &probe);
    return HAS_NAN(probe);
}

/* Computes a strip no wider than a tile. Returns false only if none of its outputs is NaN. */
static PRODUCT_TARGET bool OWN(strip)(const product_strip *s, int64_t columns) {
    int64_t last = (columns - 1) % WIDTH + 1;
    if (columns <= WIDTH) return OWN(tiles)(*s, 1, last);
#if TILE_VECTORS == 4
    if (columns > 3 * WIDTH) return OWN(tiles)(*s, 4, last);
    if (columns > 2 * WIDTH) return OWN(tiles)(*s, 3, last);
#endif
    return OWN(tiles)(*s, 2, last);
}

/* ---- Panels ---- */

/* Copies [depth, columns] of b into rows `pitch` apart, padded with zeros to whole vectors. */
static PRODUCT_TARGET void OWN(pack)(REAL *restrict panel, int64_t pitch, const REAL *b, int64_t row,
                                     int64_t column, int64_t depth, int64_t columns) {
    int64_t whole = columns / WIDTH * WIDTH;
    for (int64_t l = 0; l < depth && whole < columns; l++)
        STORE(panel + l * pitch + whole, column == 1 ? LOAD_PART(b + l * row + whole, columns - whole) : SPLAT(0));

    if (column == 1) {
        for (int64_t l = 0; l < depth; l++)
            EACH(v, whole / WIDTH, TILE_VECTORS) STORE(panel + l * pitch + v * WIDTH, LOAD(b + l * row + v * WIDTH));
    } else if (row == 1 && depth >= TURN_DEPTH && columns >= TURN_COLUMNS) {
        /* At a ragged edge, the last turn steps back and overlaps the one before it. */
        for (int64_t j = 0; j < columns; j += TURN_COLUMNS) {
            int64_t left = product_min(j, columns - TURN_COLUMNS), top = depth - TURN_DEPTH;
            for (int64_t l = 0; l < top; l += TURN_DEPTH)
                OWN(turn)(panel + l * pitch + left, pitch, b + left * column + l, column);
            OWN(turn)(panel + top * pitch + left, pitch, b + left * column + top, column);
        }
    } else {
        for (int64_t j = 0; j < columns; j++)
            for (int64_t l = 0; l < depth; l++)
                panel[l * pitch + j] = b[l * row + j * column];
    }
}

/* Computes a block by tiles. Returns false only if none of its outputs is NaN. */
static PRODUCT_TARGET bool OWN(by_tiles)(const product *p, const product_block *o) {
    enum { PITCH = TILE_VECTORS * WIDTH, DEPTH = PANEL_BYTES / (PITCH * sizeof(REAL)) };
    _Alignas(64) REAL panel[DEPTH * PITCH], bias[PITCH];
    bool suspect = false;
    for (int64_t j = 0; j < o->columns; j += PITCH) {
        int64_t columns = product_min(PITCH, o->columns - j);
        const REAL *b = (const REAL *)o->b + j * p->b.column;
        /* Rows of b that are whole vectors already are copied only to bring them together for many tiles. */
        bool in_place = p->b.column == 1 && columns % WIDTH == 0 && (o->rows <= PACKROWS || p->b.row == columns);
        product_strip s = {.a_row = p->a.row,
                           .a_column = p->a.column,
                           .b_row = in_place ? p->b.row : PITCH,
                           .start = (const REAL *)o->bias + j * p->bias_stride,
                           .out = (REAL *)o->out + j,
                           .out_row = p->n,
                           .rows = o->rows};
        if (p->bias_stride == 0) {
            EACH(v, TILE_VECTORS, TILE_VECTORS) STORE(bias + v * WIDTH, SPLAT(*(const REAL *)s.start));
        } else if (p->bias_stride != 1) {
            OWN(pack)(bias, PITCH, s.start, 0, p->bias_stride, 1, columns);
        }
        if (p->bias_stride != 1) s.start = bias;

        for (int64_t l = 0; l < p->k; l += s.depth) {
            int64_t left = p->k - l; /* the last two panels share what is left, so that neither is thin */
            s.depth = left <= DEPTH ? left : product_min(DEPTH, left / 2);
            s.a = (const REAL *)o->a + l * p->a.column;
            s.b = in_place ? b + l * p->b.row : panel;
            if (!in_place) OWN(pack)(panel, PITCH, b + l * p->b.row, p->b.row, p->b.column, s.depth, columns);
            suspect |= OWN(strip)(&s, columns);
            s.start = s.out;
            s.start_row = s.out_row;
        }
    }
    return suspect;
}

/* ---- Dot products ---- */

/* Computes a block as dot products, four columns at a time, where both operands are dense along k. Returns
 * false only if none of its outputs is NaN. */
static PRODUCT_TARGET bool OWN(by_dots)(const product *p, const product_block *o) {
    int64_t whole = (p->k - 1) / WIDTH * WIDTH, last = p->k - whole;
    REAL probe[4] = {0};
    for (int64_t j = 0; j < o->columns; j += 4) {
        int64_t columns = product_min(4, o->columns - j);
        const REAL *b[4];
        REAL bias[4], total[4];
        EACH(v, 4, 4) { /* past the edge, the last column again */
            b[v] = (const REAL *)o->b + (j + product_min(v, columns - 1)) * p->b.column;
            bias[v] = ((const REAL *)o->bias)[(j + product_min(v, columns - 1)) * p->bias_stride];
        }
        for (int64_t i = 0; i < o->rows; i++) {
            const REAL *a = (const REAL *)o->a + i * p->a.row;
            VECTOR sum[4], tail = LOAD_PART(a + whole, last);
            EACH(v, 4, 4) sum[v] = MULTIPLY_ADD(tail, LOAD_PART(b[v] + whole, last), SPLAT(0));
            for (int64_t l = 0; l < whole; l += WIDTH)
                EACH(v, 4, 4) sum[v] = MULTIPLY_ADD(LOAD(a + l), LOAD(b[v] + l), sum[v]);
            OWN(total)(total, sum);
            EACH(v, 4, 4) total[v] += bias[v];
            EACH(v, 4, 4) probe[v] += total[v];
            REAL *to = (REAL *)o->out + i * p->n + j;
            if (columns == 4) {
                memcpy(to, total, sizeof total);
            } else {
                EACH(v, columns, 3) to[v] = total[v];
            }
        }
    }
    return isnan(probe[0] + probe[1] + probe[2] + probe[3]);
}

/* ---- Chains ---- */

/* Output [i, j] of a block as backend.h defines it, with or without the terms that have a factor of 0. */
INLINE PRODUCT_TARGET REAL OWN(chain)(const product *p, const product_block *o, int64_t i, int64_t j,
                                      bool skips_zeros) {
    const REAL *a = o->a, *b = o->b;
    REAL sum = ((const REAL *)o->bias)[j * p->bias_stride];
    for (int64_t l = 0; l < p->k && !isnan(sum); l++) {
        REAL x = a[i * p->a.row + l * p->a.column], y = b[l * p->b.row + j * p->b.column];
        if (!skips_zeros || (x != 0 && y != 0)) sum = PICK(fmaf, fma)(x, y, sum);
    }
    return sum;
}

/* Computes a block unless BLAS has, and then mends its NaNs if zeros are strong. */
static PRODUCT_TARGET void OWN(block)(const product *p, const product_block *o) {
    REAL *out = o->out;
    bool suspect = true;
    if (p->k == 0 || (p->reproducible && PRODUCT_ISA == PRODUCT_PLAIN)) {
        for (int64_t i = 0; i < o->rows; i++)
            for (int64_t j = 0; j < o->columns; j++)
                out[i * p->n + j] = OWN(chain)(p, o, i, j, false);
    } else if (!p->computed) {
        /* Tiles would transpose b for too few rows to repay it, or leave most of each vector empty. */
        bool thin = p->m <= DOTROWS || p->n <= WIDTH / 2;
        bool dots = thin && !p->reproducible && p->a.column == 1 && p->b.row == 1 && p->k >= WIDTH;
        suspect = dots ? OWN(by_dots)(p, o) : OWN(by_tiles)(p, o);
    }

    for (int64_t i = 0; i < o->rows && suspect && p->strong_zero; i++) {
        int found = 0;
        for (int64_t j = 0; j < o->columns; j++)
            found |= isnan(out[i * p->n + j]);
        for (int64_t j = 0; j < o->columns && found; j++)
            if (isnan(out[i * p->n + j])) out[i * p->n + j] = OWN(chain)(p, o, i, j, true);
    }
}

#undef ADD
#undef FIRST
#undef HALF
#undef HAS_NAN
#undef LOAD
#undef LOAD_PART
#undef MULTIPLY_ADD
#undef NEON
#undef OWN
#undef PANEL_BYTES
#undef PICK
#undef PRODUCT_TARGET
#undef REAL
#undef SPLAT
#undef STORE
#undef STORE_PART
#undef TILE_ROWS
#undef TILE_VECTORS
#undef TO_256
#undef TURN_COLUMNS
#undef TURN_DEPTH
#undef VECTOR
#undef WIDTH
#undef X86
#undef PRODUCT_BITS
