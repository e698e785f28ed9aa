/* A part of pooling.h, for float and double. Undefines `real`, ORDINAL and F. */

/* Takes a tap's x into what its window has so far. */
INLINE void F(pool_tap)(pool_kind kind, real x, ORDINAL tap, ORDINAL *best, ORDINAL *winner, double *sum,
                        real *value) {
    ORDINAL offered = F(ordinal_of_term)(COMBINE_MAX, x);
    if (kind == POOL_MAX) *winner = offered > *best ? tap : *winner;
    if (kind == POOL_MAX) *best = offered > *best ? offered : *best;
    if (kind == POOL_MEAN) *sum += (double)x;
    if (kind == POOL_PICK && *winner == tap) *value = x;
}

/* Sets each window's value. POOL_MAX sets its winner too, and POOL_PICK reads it. */
INLINE void F(pool_group)(pool_kind kind, const window_spec *w, tpn_dtype dtype, const void *data,
                          window_group g, real *value, ORDINAL *winner) {
    const ORDINAL lowest = F(ordinal)((real)-INF);
    ORDINAL best[MOST_IN_GROUP];
    double sum[MOST_IN_GROUP];
    for (int i = 0; i < g.count; i++) {
        best[i] = lowest - 1;
        sum[i] = value[i] = 0;
        if (kind == POOL_MAX) winner[i] = (ORDINAL)taps_of(w);
    }
    ORDINAL tap = 0;
    for (int64_t down = 0, row = g.top; down < w->down.taps; down++, row += w->down.dilation) {
        for (int64_t across = 0, column = g.left; across < w->across.taps;
             across++, column += w->across.dilation, tap++) {
            if (!is_on_axis(&w->down, row) || !is_on_axis(&w->across, column)) continue;
            for (int i = 0; i < g.count; i++) {
                real x = F(read_element)(dtype, data, g.plane + i * g.pitch + row * w->across.size + column);
                F(pool_tap)(kind, x, tap, &best[i], &winner[i], &sum[i], &value[i]);
            }
        }
    }
    for (int i = 0; i < g.count; i++) {
        if (kind == POOL_MAX) value[i] = F(from_ordinal)(best[i] > lowest ? best[i] : lowest);
        if (kind == POOL_MEAN) value[i] = (real)(sum[i] / (double)taps_of(w));
    }
}

/* What each tap of a mean gets of its gradient. */
INLINE real F(share_of_mean)(const window_spec *w, real g) { return g / (real)taps_of(w); }

#undef real
#undef ORDINAL
#undef F
