/* The softmax family, in double. shares.inc has the formulas that also run in float.
 *
 * A slice is measured by its maximum `top`, the number of entries that tie for it, and `rest`, the sum of
 * exp(x - top) over the others. Counting the ties apart makes infinite entries equal, and keeps a small rest
 * from being lost beside 1. */
#ifndef TAPELINE_MATH_SOFTMAX_H
#define TAPELINE_MATH_SOFTMAX_H

/* x - top, but -inf for an absent entry, even in a slice that has no other. */
INLINE double below_top(double x, double top) {
    double gap = x == top ? 0 : x - top;
    return top == -INF ? -INF : gap;
}

INLINE double log_total(double ties, double rest) { return portable_log1p(ties - 1 + rest); }

INLINE double log_softmax(double x, double top, double ties, double rest) {
    return below_top(x, top) - log_total(ties, rest);
}

/* softmax, less an equal part of 1 for each entry at the top: there, minus the others' share. */
INLINE double softmax_excess(double x, double top, double ties, double rest) {
    return choose(x == top, -rest / ties / (ties + rest), softmax_f64(x, top, ties, rest));
}

INLINE double cross_entropy(double picked, double top, double ties, double rest, double label) {
    double loss = 0 - log_softmax(picked, top, ties, rest);
    return label == TPN_IGNORE_LABEL ? 0 : loss;
}

/* softmax - one_hot. At a label that is the top, minus the others' share, which does not cancel. */
INLINE double cross_entropy_slope(double x, double top, double ties, double rest, double column,
                                  double label) {
    double share = softmax_f64(x, top, ties, rest);
    double at_label = x == top ? -(ties - 1 + rest) / (ties + rest) : share - 1;
    double slope = column == label ? at_label : share;
    return label == TPN_IGNORE_LABEL ? 0 : top == -INF ? 0 : slope;
}

#define SOFTMAX_FORMULAS(X)                           \
    X(logsumexp, 3, a + log_total(b, c))              \
    X(softmax_excess, 4, softmax_excess(a, b, c, d))  \
    X(cross_entropy, 5, cross_entropy(a, b, c, d, e)) \
    X(log_softmax, 4, log_softmax(a, b, c, d))        \
    X(cross_entropy_gradient, 8, chain_f64(g / h, cross_entropy_slope(a, b, c, d, e, f)))

#define SOFTMAX_REDUCTIONS(X) X(counted_labels, 1, FOLD_SUM, a == TPN_IGNORE_LABEL ? 0 : 1)

#endif
