/* The softmax family, in double. softmax.inc has the formulas that also run in float.
 *
 * They take three numbers for each slice: its `max`, the number of `ties` for it, and `rest`, the sum of
 * exp(x - max) over the other entries. Counting the ties apart makes infinite entries equal, and keeps a
 * small rest from being lost beside 1. A negative label marks a row that does not count. */
#ifndef TAPELINE_MATH_SOFTMAX_H
#define TAPELINE_MATH_SOFTMAX_H

/* x - max, but -inf for an entry of -inf, even in a slice that has no other. */
INLINE double below_max(double x, double max) {
    double difference = x == max ? 0 : x - max;
    return max == -INF ? -INF : difference;
}

INLINE double log_total(double ties, double rest) { return portable_log1p(ties - 1 + rest); }

INLINE double log_softmax(double x, double max, double ties, double rest) {
    return below_max(x, max) - log_total(ties, rest);
}

/* softmax, less 1 / ties for each entry at the maximum. There it is computed from the rest, and does not
 * cancel. */
INLINE double softmax_excess(double x, double max, double ties, double rest) {
    return choose(x == max, -rest / ties / (ties + rest), softmax_f64(x, max, ties, rest));
}

INLINE double cross_entropy(double picked, double max, double ties, double rest, double label) {
    double loss = 0 - log_softmax(picked, max, ties, rest);
    return label < 0 ? 0 : loss;
}

/* softmax - one_hot. Where the label's logit is the maximum, it is computed from the rest, and does not
 * cancel. */
INLINE double cross_entropy_slope(double x, double max, double ties, double rest, double column,
                                  double label) {
    double probability = softmax_f64(x, max, ties, rest);
    double at_label = x == max ? -(ties - 1 + rest) / (ties + rest) : probability - 1;
    double slope = column == label ? at_label : probability;
    return label < 0 ? 0 : max == -INF ? 0 : slope;
}

#define SOFTMAX_FORMULAS(X)                                                                           \
    X(logsumexp, (max, ties, rest), max + log_total(ties, rest))                                      \
    X(softmax_excess, (x, max, ties, rest), softmax_excess(x, max, ties, rest))                       \
    X(log_softmax, (x, max, ties, rest), log_softmax(x, max, ties, rest))                             \
    X(cross_entropy, (picked, max, ties, rest, label), cross_entropy(picked, max, ties, rest, label)) \
    X(cross_entropy_gradient, (x, max, ties, rest, column, label, g, rows),                           \
      chain_mul_f64(g / rows, cross_entropy_slope(x, max, ties, rest, column, label)))

#define SOFTMAX_REDUCTIONS(X) X(counted_labels, COMBINE_SUM, (label), label < 0 ? 0 : 1)

#endif
