/* The three kernels of a patch_product, a part of gemm_variant.inc. Each adds its sums to a probe, to which a
 * NaN then sticks. */

/* ---- Along the filters: the gemm's tile, whose rows are windows that it reads where they lie ---- */

/* A ragged tile repeats the last row. */
INLINE GEMM_TARGET VECTOR TYPED(window_tile)(const patch_product *s, int64_t first, int rows, int vectors,
                                             bool ragged) {
    const REAL *window[TILE_ROWS], *weights = s->weights;
    REAL *sums[TILE_ROWS];
    TYPED(sums) sum;
    EACH(r, rows, TILE_ROWS) {
        int64_t o = ragged ? least_i64(first + r, s->outputs - 1) : first + r;
        window[r] = (const REAL *)s->patch + s->output_at[o];
        sums[r] = (REAL *)s->sums + o * s->sums_pitch;
        const REAL *start = s->biases ? (const REAL *)s->biases : sums[r];
        EACH(v, vectors, TILE_VECTORS) { sum[r][v] = LOAD(start + v * WIDTH); }
        EACH(v, vectors, TILE_VECTORS) { PREFETCH(sums[r] + v * WIDTH, 0, L1_CACHE); }
    }
    for (int64_t t = 0; t < s->terms; t++) {
        EACH(r, rows, TILE_ROWS) {
            VECTOR x = SPLAT(window[r][s->term_at[t]]);
            EACH(v, vectors, TILE_VECTORS) {
                sum[r][v] = MULTIPLY_ADD(x, LOAD(weights + t * PITCH + v * WIDTH), sum[r][v]);
            }
        }
    }
    VECTOR all = SPLAT(0);
    EACH(r, rows, TILE_ROWS) {
        VECTOR row = sum[r][0];
        EACH(v, vectors - 1, TILE_VECTORS) { row = ADD(row, sum[r][v + 1]); }
        EACH(v, vectors, TILE_VECTORS) { STORE(sums[r] + v * WIDTH, sum[r][v]); }
        all = ADD(all, row);
    }
    return all;
}

/* Tiles of four rows take what is left, where they waste less. */
INLINE GEMM_TARGET bool TYPED(window_tiles)(const patch_product *s, int vectors) {
    VECTOR probe = SPLAT(0);
    int64_t o = 0;
    for (; TILE_ROWS == 6 && (s->outputs - o > 8 || s->outputs - o == 6); o += 6)
        probe = ADD(probe, TYPED(window_tile)(s, o, TILE_ROWS, vectors, false));
    for (; o < s->outputs; o += 4)
        probe = ADD(probe, TYPED(window_tile)(s, o, 4, vectors, true));
    return HAS_NAN(probe);
}

static GEMM_TARGET bool TYPED(along_filters)(const patch_product *s) {
    if (s->filters <= WIDTH) return TYPED(window_tiles)(s, 1);
#if TILE_VECTORS == 4
    if (s->filters > 3 * WIDTH) return TYPED(window_tiles)(s, 4);
    if (s->filters > 2 * WIDTH) return TYPED(window_tiles)(s, 3);
#endif
    return TYPED(window_tiles)(s, 2);
}

/* ---- Along the outputs: a strip of one filter's sums takes in shifted strips of the patch ---- */

INLINE GEMM_TARGET VECTOR TYPED(strip)(tpn_dtype dtype, const patch_product *s, int64_t f, int64_t first) {
    const REAL *weights = (const REAL *)s->weights + f * s->weights_pitch;
    REAL *sums = (REAL *)s->sums + f * s->sums_pitch + first;
    const int64_t size = element_size(dtype), lines = STRIP_VECTORS * WIDTH * size / CACHE_LINE;
    EACH(i, lines, STRIP_VECTORS) {
        PREFETCH(s->soon[0], first * size + i * CACHE_LINE, L2_CACHE);
        PREFETCH(s->soon[1], first * size + i * CACHE_LINE, L2_CACHE);
    }
    VECTOR sum[STRIP_VECTORS], all = SPLAT(0);
    EACH(v, STRIP_VECTORS, STRIP_VECTORS) {
        sum[v] = s->biases ? SPLAT(((const REAL *)s->biases)[f]) : LOAD(sums + v * WIDTH);
    }
    for (int64_t t = 0; t < s->terms; t++) {
        const char *x = (const char *)s->patch + (first + s->term_at[t]) * size;
        /* A 16-bit patch is a matrix where it lies, which may be far from the cache. */
        EACH(i, size == 2 ? lines : 0, 4) { PREFETCH(x, (2 * lines + i) * CACHE_LINE, L1_CACHE); }
        EACH(v, STRIP_VECTORS, STRIP_VECTORS) {
            sum[v] = MULTIPLY_ADD(SPLAT(weights[t]), TYPED(load_as)(dtype, x, v * WIDTH), sum[v]);
        }
    }
    EACH(v, STRIP_VECTORS, STRIP_VECTORS) {
        STORE(sums + v * WIDTH, sum[v]);
        all = ADD(all, sum[v]);
    }
    return all;
}

INLINE GEMM_TARGET bool TYPED(all_strips)(tpn_dtype dtype, const patch_product *s) {
    VECTOR probe = SPLAT(0);
    for (int64_t o = 0; o < s->outputs; o += STRIP_VECTORS * WIDTH)
        for (int64_t f = 0; f < s->filters; f++)
            probe = ADD(probe, TYPED(strip)(dtype, s, f, o));
    return HAS_NAN(probe);
}

static GEMM_TARGET bool TYPED(along_outputs)(const patch_product *s) {
    if (GEMM_BITS == 32 && s->dtype == TPN_F16) return TYPED(all_strips)(TPN_F16, s);
    if (GEMM_BITS == 32 && s->dtype == TPN_BF16) return TYPED(all_strips)(TPN_BF16, s);
    return TYPED(all_strips)(PICK(TPN_F32, TPN_F64), s);
}

/* ---- Along the terms: dot products of one filter with nine windows, as many as a 3x3 gradient has ---- */

INLINE GEMM_TARGET void TYPED(add_vector)(tpn_dtype dtype, VECTOR *sum, const REAL *weights,
                                          const char *const *window, int64_t t) {
    EACH(r, 9, 9) { sum[r] = MULTIPLY_ADD(LOAD(weights + t), TYPED(load_as)(dtype, window[r], t), sum[r]); }
}

/* Adds the terms from t on that fill a cache line of a 16-bit window. Gain: 1.5x in bfloat16. */
INLINE GEMM_TARGET void TYPED(add_line)(tpn_dtype dtype, VECTOR *sum, const REAL *weights,
                                        const char *const *window, int64_t t) {
    EACH(r, 9, 9) { PREFETCH(window[r], 2 * t + 8 * (int64_t)CACHE_LINE, L1_CACHE); }
    for (int64_t end = t + CACHE_LINE / 2; t < end; t += 2 * WIDTH) {
#if GEMM_ISA == GEMM_AVX2 && GEMM_BITS == 32
        /* A shift leaves the even terms and a mask the odd ones, which is less work than widening in order.
         */
        if (dtype == TPN_BF16) {
            const float *w = weights + t;
            __m256 x = _mm256_loadu2_m128(w + 8, w), y = _mm256_loadu2_m128(w + 12, w + 4);
            __m256 even = _mm256_shuffle_ps(x, y, 0x88), odd = _mm256_shuffle_ps(x, y, 0xdd);
            EACH(r, 9, 9) {
                __m256i pairs = _mm256_loadu_si256((const void *)(window[r] + 2 * t));
                sum[r] = MULTIPLY_ADD(even, (__m256)_mm256_slli_epi32(pairs, 16), sum[r]);
                sum[r] = MULTIPLY_ADD(odd, (__m256)(pairs & _mm256_set1_epi32(~0xffff)), sum[r]);
            }
            continue;
        }
#endif
        EACH(v, 2, 2) { TYPED(add_vector)(dtype, sum, weights, window, t + v * WIDTH); }
    }
}

/* The windows are `apart` outputs apart. So the rows of a large matrix make nine long streams of memory. */
INLINE GEMM_TARGET REAL TYPED(nine_dots)(tpn_dtype dtype, const patch_product *s, int64_t f, int64_t first,
                                         int64_t apart) {
    const REAL *weights = (const REAL *)s->weights + f * s->weights_pitch;
    REAL *sums = (REAL *)s->sums + f * s->sums_pitch, total[12], all = 0;
    const char *window[9];
    VECTOR sum[12];
    EACH(r, 12, 12) { sum[r] = SPLAT(0); }
    EACH(r, 9, 9) {
        window[r] = (const char *)s->patch +
                    s->output_at[least_i64(first + r * apart, s->outputs - 1)] * element_size(dtype);
    }
    int64_t t = 0;
    for (; WIDTH > 1 && element_size(dtype) == 2 && t + CACHE_LINE / 2 <= s->terms; t += CACHE_LINE / 2)
        TYPED(add_line)(dtype, sum, weights, window, t);
    for (; t + WIDTH <= s->terms; t += WIDTH)
        TYPED(add_vector)(dtype, sum, weights, window, t);
    EACH(r, 3, 3) { TYPED(total)(total + 4 * r, sum + 4 * r); }
    for (; t < s->terms; t++) {
        EACH(r, 9, 9) { total[r] += weights[t] * TYPED(read)(dtype, window[r], t); }
    }
    for (int64_t r = 0, o = first; r < 9 && o < s->outputs; r++, o += apart) {
        sums[o] = total[r] + (s->biases ? ((const REAL *)s->biases)[f] : sums[o]);
        all += sums[o];
    }
    return all;
}

INLINE GEMM_TARGET bool TYPED(all_dots)(tpn_dtype dtype, const patch_product *s) {
    REAL probe = 0;
    int64_t apart = divide_up(s->outputs, 9);
    for (int64_t o = 0; o < apart; o++)
        for (int64_t f = 0; f < s->filters; f++)
            probe += TYPED(nine_dots)(dtype, s, f, o, apart);
    return isnan(probe);
}

static GEMM_TARGET bool TYPED(along_terms)(const patch_product *s) {
    if (GEMM_BITS == 32 && s->dtype == TPN_F16) return TYPED(all_dots)(TPN_F16, s);
    if (GEMM_BITS == 32 && s->dtype == TPN_BF16) return TYPED(all_dots)(TPN_BF16, s);
    return TYPED(all_dots)(PICK(TPN_F32, TPN_F64), s);
}
