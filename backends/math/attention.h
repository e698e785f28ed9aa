/* The views and the arithmetic of fused attention, which every backend follows. attention.inc has the
 * formulas that are named here, and backends/attention.h unpacks a command for a kernel.
 *
 * VIEWS. No axis is empty. The inputs have any strides, and broadcast to the leading axes of `out`. One entry
 * of those axes is a head. The outputs are contiguous.
 *
 *     in[0]  query   [.., queries, width]      these three are of any float dtypes whose compute type is
 *     in[1]  key     [.., keys, width]         the command's
 *     in[2]  value   [.., keys, value width]
 *     in[3]  mask    [.., queries, keys]       bool, or such a float dtype; an IMMEDIATE if there is none
 *     in[4]  draws   [.., queries, 1]          int64: a random state for each row; an IMMEDIATE if no dropout
 *
 * COMMAND_ATTENTION has those five inputs, and writes
 *     out         the result  [.., queries, value width], of the query's dtype
 *     second_out  saved       [.., queries, SAVED_PER_ROW], double: each row's max, total and winner
 *
 * COMMAND_ATTENTION_GRADIENT has three more inputs, and its outputs are of the compute type:
 *     in[5]       g, which has the result's shape and dtype
 *     in[6]       saved
 *     in[7]       the result, with mixed_precision; otherwise an IMMEDIATE
 *     out         the query's gradient [.., queries, width]
 *     second_out  flat: the key's gradient [.., keys, width], and then the value's [.., keys, value width]
 * Each head has gradients of its own, even for an input that it shares with others. With mixed_precision, a
 * plan may store the result and g in bfloat16, whatever the other dtypes.
 *
 * SUMS. A chain starts from +0, and takes one fused multiply-add for each term, in rising order. Both factors
 * of a term first pass through attention_factor. A strong chain leaves out the terms with a factor of 0. So
 * it is the plain chain unless that is NaN, and hidden blocks may be skipped. That could change only the sign
 * of a zero, which attention_output drops. A lane sum adds key j to lane j % ATTENTION_LANES, in the compute
 * type and in rising order, and ends with attention_lane_total.
 *
 * FORWARD, for query i and key j:
 *     q        = query * (real)scale
 *     score    = attention_masked(the chain of q[i, :] key[j, :]), or -inf from j = attention_keys_seen(i) on
 *     max      = the greatest score; NaN wins
 *     winner   = the first j whose score == max, or 0 if max is NaN
 *     e        = attention_exp(score, max)
 *     total    = the lane sum of e
 *     kept e   = e, or 0 unless attention_keeps
 *     result   = (the strong chain of kept e[:] value[:, c]) / attention_divisor
 * An element that is not finite may only have overflowed. It is replaced by the strong chain of
 * attention_kept_weight[:] value[:, c]. Every result and every gradient ends in attention_output.
 *
 * BACKWARD, with the same scores and e:
 *     weight   = e * attention_inverse(total)
 *     pull     = attention_pull(the strong chain of g[i, :] value[j, :]): half of the weight's gradient
 *     pivot    = attention_pivot(the winner's pull)
 *     mean     = the lane sum of attention_mean_term
 *     slope    = attention_slope: the score's gradient
 *     query's  = chain_mul((real)scale, the strong chain over j of slope key[j, c])
 *     key's    = the strong chain over i of slope q[i, c]
 *     value's  = the strong chain over i of attention_kept_weight g[i, c]
 * As in softmax, the pivot keeps the slope from cancelling where one weight is nearly 1.
 *
 * A device that is not reproducible may take any sum in another order, rescale its sums as the max rises, and
 * use another exponential that is as accurate. A score must still have the same bits in both commands. With
 * mixed_precision such a device may also use tensor cores and an exponential that suits bfloat16, and take
 * pivot + mean from g and the result. */
#ifndef TAPELINE_MATH_ATTENTION_H
#define TAPELINE_MATH_ATTENTION_H

#include "backends/math/formulas.h"

typedef struct {
    double scale, dropout;
    int64_t query_offset; /* from -queries to keys */
    bool causal;
    bool mixed_precision; /* only in float32 */
} attention_spec;

enum { SAVED_MAX, SAVED_TOTAL, SAVED_WINNER, SAVED_PER_ROW };
enum { ATTENTION_LANES = 16 };

#endif
