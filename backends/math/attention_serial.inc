/* Attention one number at a time, exactly as attention.h defines it. The includer defines `real`, F(name),
 * and FUSED(x, y, z), which is x y + z rounded once. */

INLINE real F(head_element)(const attention_head *h, int operand, int64_t i, int64_t j) {
    const head_matrix *m = &h->at[operand];
    return F(read_element)(m->dtype, m->data, i * m->row + j * m->column);
}

/* An element as a factor of a chain. The query is scaled. */
INLINE real F(head_factor)(const attention_head *h, int operand, int64_t i, int64_t j) {
    real x = F(head_element)(h, operand, i, j);
    return F(attention_factor)(operand == ATTENTION_QUERY ? x * (real)h->spec.scale : x,
                               h->spec.mixed_precision);
}

INLINE real F(strong_fused)(real x, real y, real sum) { return x == 0 || y == 0 ? sum : FUSED(x, y, sum); }

/* For a key that the causal mask does not hide. */
INLINE real F(serial_score)(const attention_head *h, int64_t i, int64_t j) {
    const head_matrix *mask = &h->at[ATTENTION_MASK];
    real score = 0;
    for (int64_t c = 0; c < h->width; c++)
        score =
            FUSED(F(head_factor)(h, ATTENTION_QUERY, i, c), F(head_factor)(h, ATTENTION_KEY, j, c), score);
    if (!mask->data) return score;
    real bias = F(attention_bias)(F(head_element)(h, ATTENTION_MASK, i, j), mask->dtype == TPN_BOOL);
    return F(attention_masked)(score, bias);
}

/* The next three need the row's saved max, and the last its total too. */
INLINE real F(serial_exp)(const attention_head *h, int64_t i, int64_t j) {
    return F(attention_exp)(F(serial_score)(h, i, j), (real)saved_of_row(h, i)[SAVED_MAX]);
}

INLINE bool F(serial_keeps)(const attention_head *h, int64_t i, int64_t j) {
    return attention_keeps(attention_state(h, i), j, (float)h->spec.dropout);
}

INLINE real F(serial_weight)(const attention_head *h, int64_t i, int64_t j) {
    return F(serial_exp)(h, i, j) * F(attention_inverse)((real)saved_of_row(h, i)[SAVED_TOTAL]);
}

/* ---- Forward ---- */

INLINE void F(serial_save)(const attention_head *h, int64_t i) {
    int64_t seen = attention_keys_seen(h, i), winner = 0;
    real max = -(real)INFINITY, lanes[ATTENTION_LANES] = {0};
    for (int64_t j = 0; j < seen && max == max; j++) {
        real score = F(serial_score)(h, i, j);
        if (score <= max) continue;
        max = score;
        winner = score == score ? j : 0;
    }
    double *saved = saved_of_row(h, i);
    saved[SAVED_MAX] = (double)max;
    saved[SAVED_WINNER] = (double)winner;
    for (int64_t j = 0; j < seen; j++)
        lanes[j % ATTENTION_LANES] += F(serial_exp)(h, i, j);
    saved[SAVED_TOTAL] = (double)F(attention_lane_total)(lanes);
}

/* Writes up to ATTENTION_LANES elements of row i of the result, from column `left` on, given what the row has
 * saved. */
INLINE void F(serial_result)(const attention_head *h, int64_t i, int64_t left) {
    const head_matrix *out = &h->at[ATTENTION_RESULT];
    int64_t columns = least_i64(ATTENTION_LANES, h->value_width - left);
    bool mixed = h->spec.mixed_precision;
    real total = (real)saved_of_row(h, i)[SAVED_TOTAL], boost = F(attention_boost)(h->spec.dropout);
    real sums[ATTENTION_LANES] = {0}, means[ATTENTION_LANES] = {0};
    for (int64_t j = 0; j < attention_keys_seen(h, i); j++) {
        if (!F(serial_keeps)(h, i, j)) continue;
        real e = F(serial_exp)(h, i, j);
        real weight = F(attention_kept_weight)(e * F(attention_inverse)(total), true, boost);
        for (int64_t c = 0; c < columns; c++) {
            real value = F(head_factor)(h, ATTENTION_VALUE, j, left + c);
            sums[c] = F(strong_fused)(F(attention_factor)(e, mixed), value, sums[c]);
            means[c] = F(strong_fused)(F(attention_factor)(weight, mixed), value, means[c]);
        }
    }
    for (int64_t c = 0; c < columns; c++) {
        real y = sums[c] / F(attention_divisor)(total, h->spec.dropout);
        F(write_element)
        (out->dtype, out->data, i * out->row + left + c,
         F(attention_output)(y - y == 0 ? y : means[c], mixed));
    }
}

INLINE void F(serial_attention)(const attention_head *h) {
    for (int64_t i = 0; i < h->queries; i++) {
        F(serial_save)(h, i);
        for (int64_t left = 0; left < h->value_width; left += ATTENTION_LANES)
            F(serial_result)(h, i, left);
    }
}

/* ---- Backward ---- */

INLINE real F(serial_pull)(const attention_head *h, int64_t i, int64_t j) {
    real sum = 0;
    for (int64_t c = 0; c < h->value_width; c++)
        sum = F(strong_fused)(F(head_factor)(h, ATTENTION_G, i, c), F(head_factor)(h, ATTENTION_VALUE, j, c),
                              sum);
    return F(attention_pull)(sum, F(serial_keeps)(h, i, j), F(attention_boost)(h->spec.dropout));
}

/* Adds a term to each chain in one row of a gradient: x times a row of an operand. */
INLINE void F(add_to_chains)(const attention_head *h, int gradient, int64_t to, real x, int operand,
                             int64_t from) {
    real *sums = (real *)h->at[gradient].data + to * h->at[gradient].row;
    x = F(attention_factor)(x, h->spec.mixed_precision);
    for (int64_t c = 0; c < (operand == ATTENTION_G ? h->value_width : h->width); c++)
        sums[c] = F(strong_fused)(x, F(head_factor)(h, operand, from, c), sums[c]);
}

/* Adds query i's terms to the chains of the three gradients. */
INLINE void F(serial_row_gradient)(const attention_head *h, int64_t i) {
    int64_t seen = attention_keys_seen(h, i);
    real pivot = F(attention_pivot)(F(serial_pull)(h, i, (int64_t)saved_of_row(h, i)[SAVED_WINNER]));
    real lanes[ATTENTION_LANES] = {0};
    for (int64_t j = 0; j < seen; j++)
        lanes[j % ATTENTION_LANES] +=
            F(attention_mean_term)(F(serial_weight)(h, i, j), F(serial_pull)(h, i, j), pivot);
    real mean = F(attention_lane_total)(lanes), boost = F(attention_boost)(h->spec.dropout);
    for (int64_t j = 0; j < seen; j++) {
        real weight = F(serial_weight)(h, i, j);
        real slope = F(attention_slope)(weight, F(serial_pull)(h, i, j), pivot, mean);
        real kept = F(attention_kept_weight)(weight, F(serial_keeps)(h, i, j), boost);
        F(add_to_chains)(h, ATTENTION_QUERY_GRADIENT, i, slope, ATTENTION_KEY, j);
        F(add_to_chains)(h, ATTENTION_KEY_GRADIENT, j, slope, ATTENTION_QUERY, i);
        F(add_to_chains)(h, ATTENTION_VALUE_GRADIENT, j, kept, ATTENTION_G, i);
    }
}

INLINE void F(serial_attention_gradient)(const attention_head *h) {
    const int64_t counts[] = {h->queries * h->width, h->keys * h->width, h->keys * h->value_width};
    for (int g = 0; g < 3; g++)
        memset(h->at[ATTENTION_QUERY_GRADIENT + g].data, 0, (size_t)counts[g] * sizeof(real));
    for (int64_t i = 0; i < h->queries; i++)
        F(serial_row_gradient)(h, i);
    for (int g = 0; g < 3; g++) {
        real *sums = (real *)h->at[ATTENTION_QUERY_GRADIENT + g].data, scale = g ? 1 : (real)h->spec.scale;
        for (int64_t at = 0; at < counts[g]; at++)
            sums[at] = F(attention_output)(F(chain_mul)(scale, sums[at]), h->spec.mixed_precision);
    }
}

#undef real
#undef F
#undef FUSED
