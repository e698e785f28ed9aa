/* What a row block does, for one instruction set and one compute type. Vectors run across the keys. A tile is
 * named by `left`, its first key, and has n keys. Undefines real, ORDINAL, F and STEP. */

/* ---- Factors ---- */

TARGET static void STEP(make_factors)(const row_block *b, real *x, int64_t count) {
    if (!b->head.spec.mixed_precision) return;
    SIMD for (int64_t i = 0; i < count; i++) x[i] = F(attention_factor)(x[i], true);
}

TARGET static void STEP(load_queries)(const row_block *b) {
    real *q = b->in.queries, scale = (real)b->head.spec.scale;
    int64_t count = b->rows * b->head.width;
    load_operand(b, q, ATTENTION_QUERY, b->first, b->rows, b->head.width);
    SIMD for (int64_t i = 0; i < count; i++) q[i] *= scale;
    STEP(make_factors)(b, q, count);
}

/* A tile's keys or values, one in each row. They last until the next call. */
TARGET static gemm_operand STEP(factors_of)(const row_block *b, int operand, int64_t left) {
    const head_matrix *m = &b->head.at[operand];
    if (!needs_conversion(&b->head, operand, b->compute))
        return by_rows((real *)m->data + left * m->row, m->row);
    int64_t n = keys_in_tile(b, left), width = operand == ATTENTION_KEY ? b->head.width : b->head.value_width;
    load_operand(b, b->in.factors, operand, left, n, width);
    STEP(make_factors)(b, b->in.factors, n * width);
    return by_rows(b->in.factors, width);
}

/* ---- Steps that both directions take ---- */

TARGET static real *STEP(tile_of)(const row_block *b, void *tiles, int64_t left) {
    return (real *)tiles + (b->is_online ? 0 : left * b->rows);
}

TARGET static real *STEP(lanes_of)(const row_block *b, int64_t row) {
    return (real *)b->in.lanes + row * ATTENTION_LANES;
}

TARGET static void STEP(hide_keys)(const row_block *b, int64_t i, int64_t left, real *scores, int64_t n) {
    const head_matrix *mask = &b->head.at[ATTENTION_MASK];
    if (mask->data) {
        real entries[TILE_KEYS];
        bool is_bool = mask->dtype == TPN_BOOL;
        load_mask(b, entries, i, left, n);
        SIMD for (int64_t j = 0; j < n; j++) {
            scores[j] = F(attention_masked)(scores[j], F(attention_bias)(entries[j], is_bool));
        }
    }
    int seen = (int)greatest_i64(least_i64(attention_keys_seen(&b->head, i) - left, n), 0);
    SIMD for (int j = seen / ATTENTION_LANES * ATTENTION_LANES; j < (int)n; j++) {
        scores[j] = F(choose)(j < seen, scores[j], -(real)INFINITY);
    }
}

TARGET static real *STEP(find_scores)(const row_block *b, int64_t left) {
    int64_t n = keys_in_tile(b, left), width = b->head.width;
    real *scores = STEP(tile_of)(b, b->in.weights, left);
    run_chains(b, SET_TO_CHAINS, scores, by_rows(b->in.queries, width),
               by_columns(STEP(factors_of)(b, ATTENTION_KEY, left)), b->rows, width, n);
    for (int64_t r = 0; r < b->rows; r++)
        STEP(hide_keys)(b, b->first + r, left, scores + r * n, n);
    return scores;
}

/* Zeroes what dropout drops of a tile, and multiplies the rest. */
TARGET static void STEP(drop)(const row_block *b, int64_t left, real *x, real boost) {
    int64_t n = keys_in_tile(b, left);
    float dropout = (float)b->head.spec.dropout;
    for (int64_t r = 0; r < b->rows && b->head.spec.dropout > 0; r++, x += n) {
        int64_t state = attention_state(&b->head, b->first + r);
        SIMD for (int64_t j = 0; j < n; j++) {
            x[j] = F(attention_kept_weight)(x[j], attention_keeps(state, left + j, dropout), boost);
        }
    }
}

TARGET static void STEP(finish)(void *chains, int64_t count, double scale, bool mixed_precision) {
    real *x = chains, factor = (real)scale;
    SIMD for (int64_t i = 0; i < count; i++) {
        x[i] = F(attention_output)(F(chain_mul)(factor, x[i]), mixed_precision);
    }
}

/* ---- Forward ---- */

GENERIC_LOOP real STEP(max_of)(const real *x, int64_t n) {
    ORDINAL best = F(ordinal)(-(real)INFINITY);
    for (int64_t j = 0; j < n; j++) {
        ORDINAL ordinal = F(ordinal_of_term)(COMBINE_MAX, x[j]);
        best = ordinal > best ? ordinal : best;
    }
    return F(from_ordinal)(best);
}

GENERIC_LOOP int STEP(first_equal)(const real *x, int n, real wanted) {
    int first = n;
    for (int j = 0; j < n; j++) {
        int found = x[j] == wanted ? j : n;
        first = found < first ? found : first;
    }
    return first;
}

/* Brings what a row has summed so far to the scale of a new max. */
TARGET static void STEP(rescale)(const row_block *b, int64_t r, real factor) {
    real *lanes = STEP(lanes_of)(b, r), *sums = (real *)b->in.sums + r * b->head.value_width;
    SIMD for (int l = 0; l < ATTENTION_LANES; l++) lanes[l] *= factor;
    SIMD for (int64_t c = 0; c < b->head.value_width; c++) sums[c] *= factor;
}

/* Computes a tile of scores, and takes it into each row's saved max and winner. */
TARGET static void STEP(find_winners)(const row_block *b, int64_t left) {
    int64_t n = keys_in_tile(b, left);
    const real *scores = STEP(find_scores)(b, left);
    for (int64_t r = 0; r < b->rows; r++, scores += n) {
        double *saved = saved_of_row(&b->head, b->first + r);
        real max = STEP(max_of)(scores, n);
        prefetch_tile(b, ATTENTION_KEY, left + TILE_KEYS, r);
        if ((double)max <= saved[SAVED_MAX] || isnan(saved[SAVED_MAX])) continue;
        if (b->is_online && left > 0) STEP(rescale)(b, r, F(attention_exp)((real)saved[SAVED_MAX], max));
        saved[SAVED_MAX] = (double)max;
        saved[SAVED_WINNER] = isnan(max) ? 0 : (double)(left + STEP(first_equal)(scores, (int)n, max));
    }
}

GENERIC_LOOP void STEP(add_to_lanes)(real *restrict lanes, const real *restrict x, int64_t n) {
    for (; n >= ATTENTION_LANES; n -= ATTENTION_LANES, x += ATTENTION_LANES) {
        SIMD for (int l = 0; l < ATTENTION_LANES; l++) lanes[l] += x[l];
    }
    for (int64_t l = 0; l < n; l++)
        lanes[l] += x[l];
}

/* x = e factor. In two short loops, the processor overlaps more iterations. Gain: 1.2x on this step. */
TARGET NOINLINE static void STEP(exponentials)(const row_block *b, real *x, int64_t n, real max,
                                               real factor) {
    if (HAS_FMA && sizeof(real) == sizeof(float) && !b->one_thread->reproducible && isfinite(max)) {
        float powers[TILE_KEYS];
        SIMD for (int64_t j = 0; j < n; j++) {
            x[j] = (real)fused_exp_argument((float)(x[j] - max), (float)factor, &powers[j]);
        }
        SIMD for (int64_t j = 0; j < n; j++) x[j] = (real)fused_exp_series((float)x[j], powers[j]);
        return;
    }
    real powers[TILE_KEYS];
    SIMD for (int64_t j = 0; j < n; j++) x[j] = F(attention_exp_argument)(x[j], max, &powers[j]);
    SIMD for (int64_t j = 0; j < n; j++) x[j] = F(attention_exp_series)(x[j]) * powers[j] * factor;
}

/* Turns a tile of scores into kept e, and adds e to each row's lanes. */
TARGET static void STEP(exponentiate)(const row_block *b, int64_t left) {
    int64_t n = keys_in_tile(b, left);
    real *tile_start = STEP(tile_of)(b, b->in.weights, left), *x = tile_start;
    for (int64_t r = 0; r < b->rows; r++, x += n) {
        real max = (real)saved_of_row(&b->head, b->first + r)[SAVED_MAX];
        prefetch_tile(b, ATTENTION_VALUE, left, r);
        STEP(exponentials)(b, x, n, max, 1);
        STEP(add_to_lanes)(STEP(lanes_of)(b, r), x, n);
    }
    STEP(drop)(b, left, tile_start, 1);
}

/* Continues the chains of a tile of weights with its values. */
TARGET static void STEP(add_values)(const row_block *b, int64_t left, real *chains) {
    int64_t n = keys_in_tile(b, left);
    real *weights = STEP(tile_of)(b, b->in.weights, left);
    STEP(make_factors)(b, weights, b->rows * n);
    run_chains(b, CONTINUE_STRONG_CHAINS, chains, by_rows(weights, n),
               STEP(factors_of)(b, ATTENTION_VALUE, left), b->rows, n, b->head.value_width);
}

/* Saves each row's total, and divides its sums. Returns whether all are then finite. */
TARGET static bool STEP(normalise)(const row_block *b) {
    int64_t width = b->head.value_width;
    real *sums = b->in.sums;
    int spoilt = 0;
    for (int64_t r = 0; r < b->rows; r++, sums += width) {
        real total = F(attention_lane_total)(STEP(lanes_of)(b, r));
        real divisor = F(attention_divisor)(total, b->head.spec.dropout);
        saved_of_row(&b->head, b->first + r)[SAVED_TOTAL] = (double)total;
        for (int64_t c = 0; c < width; c++) {
            sums[c] /= divisor;
            spoilt |= sums[c] - sums[c] != 0;
        }
    }
    return !spoilt;
}

/* Turns a tile of scores into weights, by what the rows have saved. */
TARGET static real *STEP(find_weights)(const row_block *b, int64_t left) {
    int64_t n = keys_in_tile(b, left);
    real *weights = STEP(find_scores)(b, left), *x = weights;
    for (int64_t r = 0; r < b->rows; r++, x += n) {
        const double *saved = saved_of_row(&b->head, b->first + r);
        real max = (real)saved[SAVED_MAX], inverse = F(attention_inverse)((real)saved[SAVED_TOTAL]);
        prefetch_tile(b, ATTENTION_KEY, left + TILE_KEYS, r);
        STEP(exponentials)(b, x, n, max, inverse);
    }
    return weights;
}

/* Replaces the results that are not finite by weighted means, which cannot overflow on the way. */
TARGET static void STEP(repair)(const row_block *b) {
    int64_t count = b->rows * b->head.value_width;
    real *sums = b->in.sums, *means = memset(b->in.means, 0, (size_t)count * sizeof(real));
    for (int64_t left = 0; left < b->keys; left += TILE_KEYS) {
        STEP(drop)(b, left, STEP(find_weights)(b, left), F(attention_boost)(b->head.spec.dropout));
        STEP(add_values)(b, left, means);
    }
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(sums[i])) sums[i] = means[i];
}

TARGET static void STEP(attend)(const row_block *b) {
    int64_t count = b->rows * b->head.value_width;
    STEP(load_queries)(b);
    for (int64_t r = 0; r < b->rows; r++) {
        double *saved = saved_of_row(&b->head, b->first + r);
        saved[SAVED_MAX] = -INF;
        saved[SAVED_WINNER] = 0;
    }
    memset(b->in.lanes, 0, (size_t)b->rows * ATTENTION_LANES * sizeof(real));
    memset(b->in.sums, 0, (size_t)count * sizeof(real));
    for (int64_t left = 0; left < b->keys && !b->is_online; left += TILE_KEYS)
        STEP(find_winners)(b, left);
    for (int64_t left = 0; left < b->keys; left += TILE_KEYS) {
        if (b->is_online) STEP(find_winners)(b, left);
        STEP(exponentiate)(b, left);
        STEP(add_values)(b, left, b->in.sums);
    }
    if (!STEP(normalise)(b)) STEP(repair)(b);
    STEP(finish)(b->in.sums, count, 1, b->head.spec.mixed_precision);
    store_result(b, b->in.sums);
}

/* ---- Backward ---- */

/* Computes g . value for each kept weight, and each row's pivot. */
TARGET static void STEP(find_pivots)(const row_block *b, real *pivots, real boost) {
    int64_t width = b->head.value_width;
    load_operand(b, b->in.g, ATTENTION_G, b->first, b->rows, width);
    STEP(make_factors)(b, b->in.g, b->rows * width);
    for (int64_t left = 0; left < b->keys; left += TILE_KEYS) {
        real *dots = STEP(tile_of)(b, b->in.slopes, left);
        run_chains(b, SET_TO_STRONG_CHAINS, dots, by_rows(b->in.g, width),
                   by_columns(STEP(factors_of)(b, ATTENTION_VALUE, left)), b->rows, width,
                   keys_in_tile(b, left));
        STEP(drop)(b, left, dots, 1);
    }
    for (int64_t r = 0; r < b->rows && b->keys > 0; r++) {
        int64_t winner = (int64_t)saved_of_row(&b->head, b->first + r)[SAVED_WINNER];
        int64_t left = winner / TILE_KEYS * TILE_KEYS;
        real dot = STEP(tile_of)(b, b->in.slopes, left)[r * keys_in_tile(b, left) + winner - left];
        pivots[r] = F(attention_pivot)(F(attention_pull)(dot, true, boost));
    }
}

/* Computes the weights, and each row's mean. */
TARGET static void STEP(find_means)(const row_block *b, real *means, const real *pivots, real boost) {
    memset(b->in.lanes, 0, (size_t)b->rows * ATTENTION_LANES * sizeof(real));
    for (int64_t left = 0; left < b->keys; left += TILE_KEYS) {
        int64_t n = keys_in_tile(b, left);
        const real *weights = STEP(find_weights)(b, left), *dots = STEP(tile_of)(b, b->in.slopes, left);
        for (int64_t r = 0; r < b->rows; r++, weights += n, dots += n) {
            real terms[TILE_KEYS], pivot = pivots[r];
            SIMD for (int64_t j = 0; j < n; j++) {
                terms[j] = F(attention_mean_term)(weights[j], F(attention_pull)(dots[j], true, boost), pivot);
            }
            STEP(add_to_lanes)(STEP(lanes_of)(b, r), terms, n);
        }
    }
    for (int64_t r = 0; r < b->rows; r++)
        means[r] = F(attention_lane_total)(STEP(lanes_of)(b, r));
}

/* Leaves a tile's slopes and kept weights, as factors. */
TARGET static real *STEP(find_slopes)(const row_block *b, int64_t left, const real *means, const real *pivots,
                                      real boost) {
    int64_t n = keys_in_tile(b, left);
    real *weights = STEP(tile_of)(b, b->in.weights, left), *slopes = STEP(tile_of)(b, b->in.slopes, left);
    for (int64_t r = 0; r < b->rows; r++) {
        real pivot = pivots[r], mean = means[r];
        prefetch_tile(b, ATTENTION_KEY, left, r);
        prefetch_tile(b, ATTENTION_KEY_GRADIENT, left, r);
        prefetch_tile(b, ATTENTION_VALUE_GRADIENT, left, r);
        SIMD for (int64_t j = r * n; j < (r + 1) * n; j++) {
            slopes[j] =
                F(attention_slope)(weights[j], F(attention_pull)(slopes[j], true, boost), pivot, mean);
        }
    }
    STEP(drop)(b, left, weights, boost);
    STEP(make_factors)(b, weights, b->rows * n);
    STEP(make_factors)(b, slopes, b->rows * n);
    return slopes;
}

TARGET static void STEP(add_key_terms)(const row_block *b, int64_t left) {
    const attention_head *h = &b->head;
    int64_t n = keys_in_tile(b, left);
    run_chains(b, CONTINUE_STRONG_CHAINS, (real *)h->at[ATTENTION_KEY_GRADIENT].data + left * h->width,
               by_columns(by_rows(STEP(tile_of)(b, b->in.slopes, left), n)), by_rows(b->in.queries, h->width),
               n, b->rows, h->width);
    run_chains(b, CONTINUE_STRONG_CHAINS,
               (real *)h->at[ATTENTION_VALUE_GRADIENT].data + left * h->value_width,
               by_columns(by_rows(STEP(tile_of)(b, b->in.weights, left), n)),
               by_rows(b->in.g, h->value_width), n, b->rows, h->value_width);
}

TARGET static void STEP(differentiate)(const row_block *b, bool adds_key_terms) {
    const attention_head *h = &b->head;
    real pivots[BLOCK_QUERIES], means[BLOCK_QUERIES], boost = F(attention_boost)(h->spec.dropout);
    real *chains = (real *)h->at[ATTENTION_QUERY_GRADIENT].data + b->first * h->width;
    STEP(load_queries)(b);
    STEP(find_pivots)(b, pivots, boost);
    STEP(find_means)(b, means, pivots, boost);
    memset(chains, 0, (size_t)(b->rows * h->width) * sizeof(real));
    for (int64_t left = 0; left < b->keys; left += TILE_KEYS) {
        int64_t n = keys_in_tile(b, left);
        const real *slopes = STEP(find_slopes)(b, left, means, pivots, boost);
        run_chains(b, CONTINUE_STRONG_CHAINS, chains, by_rows(slopes, n),
                   STEP(factors_of)(b, ATTENTION_KEY, left), b->rows, n, h->width);
        if (adds_key_terms) STEP(add_key_terms)(b, left);
    }
    STEP(finish)(chains, b->rows * h->width, h->spec.scale, h->spec.mixed_precision);
}

static const block_steps STEP(steps) = {STEP(attend), STEP(differentiate), STEP(add_key_terms), STEP(finish)};

#undef real
#undef ORDINAL
#undef F
#undef STEP
