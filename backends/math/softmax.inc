/* The shares of a softmax, as softmax.h describes them. Compiled for float and double. */

/* exp(x - top). A float difference loses bits that exp would magnify, so they are found and put back. */
INLINE real F(weight_below)(real x, real top) {
    real gap = x - top;
    if (sizeof(real) == sizeof(double)) return (real)portable_exp(gap);
    real taken = gap - x, lost = (x - (gap - taken)) - (top + taken), weight = (real)exp_f32((float)gap);
    return weight + weight * F(choose)(lost == lost, lost, 0);
}

INLINE real F(softmax)(real x, real top, real ties, real rest) {
    real weight = F(choose)(x == top, 1, F(weight_below)(x, top));
    return F(choose)(top == -(real)INFINITY, 0, weight / (ties + rest));
}

/* The gradient y (g - sum(g y)) is the same for g less any constant. Less its value at the top, the pivot,
 * nothing cancels when one share is nearly all. */
INLINE double F(pivot)(real top_sum, real ties) {
    return choose(fabs((double)top_sum) < INF, (double)top_sum / ties, 0);
}

#define SHARE_FORMULAS(X)                 \
    X(softmax, 4, F(softmax)(a, b, c, d)) \
    X(pivot, 2, F(pivot)(a, b))           \
    X(softmax_gradient, 4, chain_f64(a, ((double)b - c) - d))
#define SHARE_REDUCTIONS(X)                                                   \
    X(softmax_rest, 2, FOLD_SUM, F(choose)(a == b, 0, F(weight_below)(a, b))) \
    X(sum_at_top, 3, FOLD_SUM, F(choose)(a == b, c, 0))                       \
    X(pivoted_dot, 3, FOLD_SUM, chain_f64(a, (double)b - c))
