/* The formulas that attention.h names, for float and double. Undefines `real` and F. */

INLINE real F(attention_factor)(real x, bool mixed_precision) {
    return sizeof(real) == sizeof(float) && mixed_precision ? (real)round_to_bf16((float)x) : x;
}

/* Adding 0 turns -0 into +0. */
INLINE real F(attention_output)(real x, bool mixed_precision) {
    return F(attention_factor)(x + 0, mixed_precision);
}

/* A bool mask is a bias of 0 or -inf. */
INLINE real F(attention_bias)(real mask, bool is_bool) {
    return is_bool ? F(choose)(mask != 0, 0, -(real)INFINITY) : mask;
}

INLINE real F(attention_masked)(real score, real bias) {
    return F(choose)(bias == -(real)INFINITY, bias, score + bias);
}

/* Lane l takes in lane l + 8, then l + 4, l + 2 and l + 1. */
INLINE real F(attention_lane_total)(real *lanes) {
    for (int half = ATTENTION_LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    return lanes[0];
}

/* ---- Once for each row. A total of 0 or NaN counts as 1, as each e is then 0 or NaN already. ---- */

INLINE real F(attention_inverse)(real total) { return total > 0 ? 1 / total : 1; }

INLINE real F(attention_divisor)(real total, double dropout) {
    return (total > 0 ? total : 1) * (real)attention_kept_share(dropout);
}

/* What dropout multiplies a kept weight by. */
INLINE real F(attention_boost)(double dropout) { return 1 / (real)attention_kept_share(dropout); }

INLINE real F(attention_pivot)(real pull) { return pull - pull == 0 ? pull : 0; }

/* ---- Once for each score ---- */

/* exp(score - max), which is 1 for a tie, even of infinities, and 0 for a score of -inf. */
INLINE real F(attention_exp)(real score, real max) {
    real power, argument = F(attention_exp_argument)(score, max, &power);
    return F(attention_exp_series)(argument) * power;
}

INLINE real F(attention_kept_weight)(real weight, bool kept, real boost) {
    return F(choose)(kept, weight * boost, 0);
}

/* Halved, so that the difference of two cannot overflow. */
INLINE real F(attention_pull)(real g_dot_value, bool kept, real boost) {
    return F(choose)(kept, g_dot_value * (boost / 2), 0);
}

INLINE real F(attention_mean_term)(real weight, real pull, real pivot) {
    return F(chain_mul)(weight, pull - pivot);
}

INLINE real F(attention_slope)(real weight, real pull, real pivot, real mean) {
    return F(chain_mul)(weight + weight, (pull - pivot) - mean);
}

#undef real
#undef F
