/* The inner loops of every reduction. See inner_loops.h, and loops.h for `along` and `across`.
 *
 * This file is compiled once for each instruction set and compute type. LOOP(name) gives a name of its own to
 * each copy, and TARGET has the compiler use that instruction set. TOTAL is the type that sums accumulate in,
 * and TOTAL_F(name) is a function of it. An ordinal is an integer that sorts as its float does. */

typedef TOTAL LOOP(term)(real, real, real, real, real, real, real, real);

/* Prefetches `count` elements that lie `ahead` bytes past `first`, into the L1 cache or the L2.
 * Gain: 1.3x on the norms and maxima of long rows. */
GENERIC_LOOP void LOOP(prefetch)(const real *first, int count, ptrdiff_t ahead, bool near) {
    for (ptrdiff_t byte = 0; byte < count * (ptrdiff_t)sizeof(real); byte += CACHE_LINE)
        if (near)
            PREFETCH(first, ahead + byte, L1_CACHE);
        else
            PREFETCH(first, ahead + byte, L2_CACHE);
}

TARGET static void LOOP(reset)(combiner kind, ptrdiff_t n, void *values, void *seconds) {
    real *value = values, *second = seconds, identity = F(identity)(kind),
         no_second = F(second_identity)(kind);
    SIMD for (ptrdiff_t i = 0; i < n; i++) value[i] = identity;
    if (!has_second_output(kind)) return;
    SIMD for (ptrdiff_t i = 0; i < n; i++) second[i] = no_second;
}

/* ---- Across: one term for each of n results ---- */

GENERIC_LOOP void LOOP(across)(const reduce_args *args, combiner kind, int input_count, LOOP(term) * term) {
    LOOP(arrays) x = LOOP(arrays_of)(input_count, args->in);
    const real *last_input = args->in[input_count - 1];
    ptrdiff_t n = args->n, ahead = args->ahead;
    TOTAL *sum = args->values;
    real *extreme = args->values, *second = args->seconds;
    for (ptrdiff_t start = 0; start < n; start += TERMS_PER_PREFETCH) {
        ptrdiff_t end = n - start < TERMS_PER_PREFETCH ? n : start + TERMS_PER_PREFETCH;
        if (ahead) LOOP(prefetch)(x.at[0] + start, TERMS_PER_PREFETCH, ahead, false);
        SIMD for (ptrdiff_t i = start; i < end; i++) {
            TOTAL t = term(ELEMENTS(x, i));
            if (kind == COMBINE_SUM) {
                sum[i] = TOTAL_F(combine)(kind, sum[i], t);
            } else {
                real held = extreme[i];
                if (has_second_output(kind))
                    second[i] = F(combine_second)(kind, held, second[i], (real)t, last_input[i]);
                extreme[i] = F(combine)(kind, held, (real)t);
            }
        }
    }
}

/* ---- Along: n terms of one result ---- */

/* Adds term i to lane i % LANES, for as many whole rounds of the lanes as there are. Returns the terms added.
 * The lanes are copied, so that they can stay in registers. */
GENERIC_LOOP ptrdiff_t LOOP(sum_rounds)(ptrdiff_t n, TOTAL *sums, bool first, LOOP(arrays) x,
                                        LOOP(term) * term) {
    static const TOTAL zeros[LANES];
    const TOTAL *before = first ? zeros : sums;
    TOTAL lanes[LANES];
    SIMD for (int lane = 0; lane < LANES; lane++) lanes[lane] = before[lane];
    ptrdiff_t start = 0;
    for (; start + LANES <= n; start += LANES) {
        LOOP(prefetch)(x.at[0] + start, LANES, ALONG_PREFETCH_BYTES, true);
        SIMD for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] = TOTAL_F(combine)(COMBINE_SUM, lanes[lane], term(ELEMENTS(x, start + lane)));
        }
    }
    SIMD for (int lane = 0; lane < LANES; lane++) sums[lane] = lanes[lane];
    return start;
}

/* The max or min of n terms, as the largest of their ordinals, which are flipped for a min. The order does
 * not matter, but many terms go by lanes, to prefetch between rounds. */
GENERIC_LOOP real LOOP(winner)(ptrdiff_t n, combiner kind, LOOP(arrays) x, LOOP(term) * term) {
    ORDINAL flip = seeks_max(kind) ? 0 : -1, best = F(ordinal)(F(identity)(kind)) ^ flip;
    ptrdiff_t start = 0;
    if (n >= TERMS_PER_PREFETCH) {
        ORDINAL lanes[LANES];
        SIMD for (int lane = 0; lane < LANES; lane++) lanes[lane] = best;
        for (; start + LANES <= n; start += LANES) {
            LOOP(prefetch)(x.at[0] + start, LANES, ALONG_PREFETCH_BYTES, true);
            SIMD for (int lane = 0; lane < LANES; lane++) {
                ORDINAL ordinal = F(ordinal_of_term)(kind, (real)term(ELEMENTS(x, start + lane))) ^ flip;
                lanes[lane] = ordinal > lanes[lane] ? ordinal : lanes[lane];
            }
        }
        SIMD_WITH(reduction(max : best)) for (int i = 0; i < LANES; i++) {
            best = lanes[i] > best ? lanes[i] : best;
        }
    }
    SIMD_WITH(reduction(max : best)) for (ptrdiff_t i = start; i < n; i++) {
        ORDINAL ordinal = F(ordinal_of_term)(kind, (real)term(ELEMENTS(x, i))) ^ flip;
        best = ordinal > best ? ordinal : best;
    }
    return F(from_ordinal)(best ^ flip);
}

/* The two kinds of second output. Each is a second pass over terms that are now in the cache. */
GENERIC_LOOP real LOOP(count_ties)(ptrdiff_t n, real winner, const real *counts, LOOP(arrays) x,
                                   LOOP(term) * term) {
    real count = 0;
    SIMD_WITH(reduction(+ : count)) for (ptrdiff_t i = 0; i < n; i++) {
        count += F(choose)(F(ties_winner)((real)term(ELEMENTS(x, i)), winner), counts[i], 0);
    }
    return count;
}

GENERIC_LOOP real LOOP(first_index)(ptrdiff_t n, real winner, const real *indices, LOOP(arrays) x,
                                    LOOP(term) * term) {
    real none = F(second_identity)(COMBINE_ARGMAX);
    ORDINAL least = F(ordinal)(none);
    SIMD_WITH(reduction(min : least)) for (ptrdiff_t i = 0; i < n; i++) {
        bool wins = F(is_winner)((real)term(ELEMENTS(x, i)), winner);
        ORDINAL index = F(ordinal)(F(choose)(wins, indices[i], none));
        least = index < least ? index : least;
    }
    return F(from_ordinal)(least);
}

GENERIC_LOOP void LOOP(extreme_along)(const reduce_args *args, combiner kind, const real *last_input,
                                      LOOP(arrays) x, LOOP(term) * term) {
    real *extreme = args->values, *second = args->seconds, winner = LOOP(winner)(args->n, kind, x, term);
    if (has_second_output(kind)) {
        real found = finds_index(kind) ? LOOP(first_index)(args->n, winner, last_input, x, term)
                                       : LOOP(count_ties)(args->n, winner, last_input, x, term);
        *second = args->first ? found : F(combine_second)(kind, *extreme, *second, winner, found);
    }
    *extreme = args->first ? winner : F(combine)(kind, *extreme, winner);
}

/* The terms that the loops above leave go to `across`, one for each lane at a time. In a compact build, that
 * is all of them. */
GENERIC_LOOP void LOOP(along)(const reduce_args *args, combiner kind, int input_count, LOOP(term) * term,
                              reduce_loop *across) {
    LOOP(arrays) x = LOOP(arrays_of)(input_count, args->in);
    ptrdiff_t done = 0, lanes = kind == COMBINE_SUM ? LANES : 1;
    if (IS_COMPACT) {
        if (args->first && kind == COMBINE_SUM) memset(args->values, 0, LANES * sizeof(TOTAL));
        if (args->first && kind != COMBINE_SUM) LOOP(reset)(kind, 1, args->values, args->seconds);
    } else if (kind == COMBINE_SUM) {
        done = LOOP(sum_rounds)(args->n, args->values, args->first, x, term);
    } else {
        LOOP(extreme_along)(args, kind, args->in[input_count - 1], x, term);
        return;
    }
    for (; done < args->n; done += lanes) {
        const void *rest[MAX_INPUTS];
        for (int v = 0; v < input_count; v++)
            rest[v] = (const real *)args->in[v] + done;
        across(&(reduce_args){args->n - done < lanes ? args->n - done : lanes, rest, args->values,
                              .seconds = args->seconds});
    }
}

GENERIC_LOOP void LOOP(add_upper_half)(real *lanes, int half) {
    for (int lane = 0; lane < half; lane++)
        lanes[lane] = F(combine)(COMBINE_SUM, lanes[lane], lanes[lane + half]);
}

TARGET static void LOOP(add_lanes)(void *lanes) {
    static_assert(LANES == 32, "five halvings leave one lane");
    LOOP(add_upper_half)(lanes, 16);
    LOOP(add_upper_half)(lanes, 8);
    LOOP(add_upper_half)(lanes, 4);
    LOOP(add_upper_half)(lanes, 2);
    LOOP(add_upper_half)(lanes, 1);
}

/* ---- Plain sums down a few columns at a time, as for a bias's gradient ---- */

/* A lane is a row of sums. The first terms and the first halving go together, so no lane is zeroed first. */
TARGET static void LOOP(sum_columns)(const void *from, const tile *t, void *sums) {
    enum { HALF = LANES / 2 };
    static const real zeros[COLUMN_RUN];
    for (int64_t left = 0; left < t->columns; left += COLUMN_RUN) {
        const real *x = (const real *)from + t->offset + left;
        TOTAL lanes[HALF * COLUMN_RUN];
        for (int64_t lane = 0; lane < HALF; lane++) {
            const real *low = lane < t->rows ? x + lane * t->row_stride : zeros;
            const real *high = lane + HALF < t->rows ? x + (lane + HALF) * t->row_stride : zeros;
            SIMD for (int j = 0; j < COLUMN_RUN; j++) {
                lanes[lane * COLUMN_RUN + j] =
                    TOTAL_F(combine)(COMBINE_SUM, TOTAL_F(combine)(COMBINE_SUM, 0, low[j]), high[j]);
            }
        }
        for (int half = HALF / 2 * COLUMN_RUN; half >= COLUMN_RUN; half /= 2) {
            SIMD for (int i = 0; i < half; i++) lanes[i] =
                TOTAL_F(combine)(COMBINE_SUM, lanes[i], lanes[i + half]);
        }
        memcpy((TOTAL *)sums + left, lanes, COLUMN_RUN * sizeof *lanes);
    }
}
