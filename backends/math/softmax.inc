/* What softmax does to each entry, given its slice's max, ties and rest, for float and double. */

/* exp(x - max). A float difference loses bits that exp would magnify, so they are found and put back. */
INLINE real F(weight_below)(real x, real max) {
    real difference = x - max;
    if (sizeof(real) == sizeof(double)) return (real)portable_exp(difference);
    real taken = difference - x, lost = (x - (difference - taken)) - (max + taken),
         weight = (real)exp_f32((float)difference);
    return weight + weight * F(choose)(lost == lost, lost, 0);
}

INLINE real F(softmax)(real x, real max, real ties, real rest) {
    real weight = F(choose)(x == max, 1, F(weight_below)(x, max));
    return F(choose)(max == -(real)INFINITY, 0, weight / (ties + rest));
}

/* The gradient y (g - sum(g y)) stays the same if a constant is taken from g. The pivot is that constant: the
 * mean of g at the maximum. With it, nothing cancels when one probability is nearly 1. */
INLINE double F(pivot)(real sum_at_max, real ties) {
    return choose(fabs((double)sum_at_max) < INF, (double)sum_at_max / ties, 0);
}

#define SOFTMAX_ENTRY_FORMULAS(X)                                    \
    X(softmax, (x, max, ties, rest), F(softmax)(x, max, ties, rest)) \
    X(pivot, (sum_at_max, ties), F(pivot)(sum_at_max, ties))         \
    X(softmax_gradient, (y, g, pivot, mean), chain_mul_f64(y, ((double)g - pivot) - mean))
#define SOFTMAX_ENTRY_REDUCTIONS(X)                                                         \
    X(softmax_rest, COMBINE_SUM, (x, max), F(choose)(x == max, 0, F(weight_below)(x, max))) \
    X(sum_at_max, COMBINE_SUM, (x, max, g), F(choose)(x == max, g, 0))                      \
    X(pivoted_dot, COMBINE_SUM, (y, g, pivot), chain_mul_f64(y, (double)g - pivot))
