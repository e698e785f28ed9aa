/* Ops. Each returns a tensor in the current scope, and is recorded on the tape if an input is tracked, which
 * means that it needs a gradient (see autograd.h).
 *
 * Axes and broadcasting are NumPy's; negative axes count from the end. Operands have one dtype, which the
 * result keeps unless the op says otherwise. An op takes the four float dtypes, and integers where it says
 * so; integers wrap around. A `double` operand first rounds to float32, unless the tensor is float64.
 * An operand from another context is an error on the first operand's.
 *
 * "Slope" is the derivative. In a gradient, y is the result and g the gradient that arrives at it; an input
 * that was broadcast gets the sum. docs/edge-values.md has the rules at zero, NaN and infinity. */
#ifndef TAPELINE_OPS_H
#define TAPELINE_OPS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Views: any dtype. They share x's memory, so a write through one shows in the other. ----
 * Each element of x gets the sum of g over the places where the view shows it, and 0 if there are none. */

/* A slice's stop: through the last element, or the first if the step is negative. */
#define TPN_END INT64_MAX

/* The same elements in row-major order; one size may be -1. Copies only where the strides allow no view. */
TPN_API tpn_tensor tpn_reshape(tpn_tensor x, tpn_shape shape);
/* Axis i of the result is axis order.axis[i] of x, as in tpn_permute(x, TPN_AXES(2, 0, 1)). */
TPN_API tpn_tensor tpn_permute(tpn_tensor x, tpn_axes order);
/* x with two axes swapped. */
TPN_API tpn_tensor tpn_transpose(tpn_tensor x, int axis_a, int axis_b);
/* Python's x[start:stop:step] along an axis: negative bounds count from the end, and both are clipped. */
TPN_API tpn_tensor tpn_slice(tpn_tensor x, int axis, int64_t start, int64_t stop, int64_t step);
/* Python's x[index] along an axis, which the result lacks. */
TPN_API tpn_tensor tpn_select(tpn_tensor x, int axis, int64_t index);
/* x broadcast to a shape. Where that repeats elements, the view cannot be written to. */
TPN_API tpn_tensor tpn_expand(tpn_tensor x, tpn_shape shape);
/* Remove or insert an axis of size 1. */
TPN_API tpn_tensor tpn_squeeze(tpn_tensor x, int axis);
TPN_API tpn_tensor tpn_unsqueeze(tpn_tensor x, int axis);
/* The same memory, off the tape. */
TPN_API tpn_tensor tpn_detach(tpn_tensor x);

/* ---- Copies: any dtype ---- */

/* A row-major copy. tpn_contiguous returns x itself if that is row-major already. */
TPN_API tpn_tensor tpn_clone(tpn_tensor x);
TPN_API tpn_tensor tpn_contiguous(tpn_tensor x);
/* x in another dtype, or x itself in its own. Floats round once, to nearest. A float becomes an integer by
 * truncating and saturating, and NaN becomes 0; an integer wraps around. Any non-zero is true. Gradients pass
 * between floats. */
TPN_API tpn_tensor tpn_cast(tpn_tensor x, tpn_dtype dtype);
/* Join one or more tensors along an axis that they have, or along a new one. Each gets its slice of g. */
TPN_API tpn_tensor tpn_concat(int count, const tpn_tensor *parts, int axis);
TPN_API tpn_tensor tpn_stack(int count, const tpn_tensor *parts, int axis);
/* x with so many entries of a value before it and after it along an axis. The value converts as in tpn_cast.
 */
TPN_API tpn_tensor tpn_pad(tpn_tensor x, int axis, int64_t before, int64_t after, double value);
/* A copy of x in which `values`, which broadcast, replace tpn_slice(x, axis, start, stop, step). Unlike
 * tpn_copy into that slice, it is recorded: the values get the slice of g, and x gets the rest. */
TPN_API tpn_tensor tpn_slice_scatter(tpn_tensor x, tpn_tensor values, int axis, int64_t start, int64_t stop,
                                     int64_t step);
/* Whole slices by index: x [a, n, b] and indices [i, j] give [a, i, j, b] for axis 1. Indices are TPN_I64,
 * TPN_I32 or TPN_U8, from 0 to n - 1: a negative one is an error. The gradients of a repeated index add
 * up. */
TPN_API tpn_tensor tpn_take(tpn_tensor x, int axis, tpn_tensor indices);
/* One element for each index: out[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The indices have x's rank,
 * and broadcast against its other axes. */
TPN_API tpn_tensor tpn_gather(tpn_tensor x, int axis, tpn_tensor indices);
/* The reverse, and its gradient: a copy of x with out[i, indices[i, j, k], k] += values[i, j, k]. The values
 * broadcast too. The sums are in double, in order of rising j, on every device. Not for TPN_BOOL. */
TPN_API tpn_tensor tpn_scatter_add(tpn_tensor x, int axis, tpn_tensor indices, tpn_tensor values);

/* ---- Elementwise, of one tensor ---- */

TPN_API tpn_tensor tpn_neg(tpn_tensor x);     /* slope -1; integers too */
TPN_API tpn_tensor tpn_abs(tpn_tensor x);     /* slope sign(x), 0 at 0; integers too */
TPN_API tpn_tensor tpn_sqrt(tpn_tensor x);    /* slope 1 / (2 sqrt(x)), but 0 at 0 */
TPN_API tpn_tensor tpn_exp(tpn_tensor x);     /* slope exp(x) */
TPN_API tpn_tensor tpn_expm1(tpn_tensor x);   /* exp(x) - 1; slope exp(x) */
TPN_API tpn_tensor tpn_log(tpn_tensor x);     /* slope 1 / x: inf at 0, NaN below */
TPN_API tpn_tensor tpn_log1p(tpn_tensor x);   /* log(1 + x); slope 1 / (1 + x) */
TPN_API tpn_tensor tpn_sin(tpn_tensor x);     /* slope cos(x) */
TPN_API tpn_tensor tpn_cos(tpn_tensor x);     /* slope -sin(x) */
TPN_API tpn_tensor tpn_tan(tpn_tensor x);     /* slope 1 / cos(x)^2 */
TPN_API tpn_tensor tpn_asin(tpn_tensor x);    /* slope 1 / sqrt(1 - x^2), but 0 at -1 and 1 */
TPN_API tpn_tensor tpn_acos(tpn_tensor x);    /* the opposite slope */
TPN_API tpn_tensor tpn_atan(tpn_tensor x);    /* slope 1 / (1 + x^2) */
TPN_API tpn_tensor tpn_sinc(tpn_tensor x);    /* sin(pi x) / (pi x), and smooth at 0, where it is 1 */
TPN_API tpn_tensor tpn_tanh(tpn_tensor x);    /* slope 1 / cosh(x)^2 */
TPN_API tpn_tensor tpn_sigmoid(tpn_tensor x); /* 1 / (1 + exp(-x)); slope sigmoid(x) sigmoid(-x) */
TPN_API tpn_tensor tpn_relu(tpn_tensor x);    /* max(x, 0); slope 0 at 0, and 1 at NaN */

/* Steps. Their slope is 0, at a jump too, and NaN at NaN. */
TPN_API tpn_tensor tpn_sign(tpn_tensor x); /* -1, 0 or 1, and NaN at NaN; integers too */
TPN_API tpn_tensor tpn_floor(tpn_tensor x);
TPN_API tpn_tensor tpn_ceil(tpn_tensor x);
TPN_API tpn_tensor tpn_round(tpn_tensor x); /* a half goes to the even neighbour */

/* x P(x), for the normal distribution P; slope P(x) + x P'(x). The second takes GPT-2's approximation,
 * P(x) = (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))) / 2, and the third P = sigmoid. All are 0 at -inf. */
TPN_API tpn_tensor tpn_gelu(tpn_tensor x);
TPN_API tpn_tensor tpn_gelu_tanh(tpn_tensor x);
TPN_API tpn_tensor tpn_silu(tpn_tensor x);
/* log(1 + exp(x)), without overflow; slope sigmoid(x) */
TPN_API tpn_tensor tpn_softplus(tpn_tensor x);
/* log(sigmoid(x)), without underflow; slope sigmoid(-x) */
TPN_API tpn_tensor tpn_log_sigmoid(tpn_tensor x);
/* x above 0, else slope x, for a finite slope. At 0 its own slope is the mean of the two; at NaN, 1. */
TPN_API tpn_tensor tpn_leaky_relu(tpn_tensor x, double slope);
/* x above 0, else alpha (exp(x) - 1), for a finite alpha; PyTorch's is 1. Slopes 1 and alpha exp(x), and at 0
 * the mean of the two. */
TPN_API tpn_tensor tpn_elu(tpn_tensor x, double alpha);

/* min(max(x, low), high), for low <= high. Slope 1 inside and at NaN, 1/2 at a bound, 0 outside and between
 * equal bounds. Integers too, with whole or infinite bounds. */
TPN_API tpn_tensor tpn_clamp(tpn_tensor x, double low, double high);

/* ---- Elementwise, of several tensors, which broadcast ---- */

/* Slopes 1 and 1; 1 and -1; b and a; 1 / b and -a / b^2. The first three take integers too. */
TPN_API tpn_tensor tpn_add(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_sub(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_mul(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_div(tpn_tensor a, tpn_tensor b);
/* C's pow. Slopes y x^(y-1) and x^y log(x); at x = 0 the first is 0 for 0 <= y < 1, the second for y >= 0. */
TPN_API tpn_tensor tpn_pow(tpn_tensor x, tpn_tensor y);
/* C's atan2. Slopes x / (x^2 + y^2) and -y / (x^2 + y^2), but 0 at the origin. */
TPN_API tpn_tensor tpn_atan2(tpn_tensor y, tpn_tensor x);
/* NaN wins. The winner takes the gradient, and a tie shares it. Any dtype: on TPN_BOOL, "or" and "and". */
TPN_API tpn_tensor tpn_maximum(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_minimum(tpn_tensor a, tpn_tensor b);
/* a + weight (b - a): exact at weights 0 and 1, monotone, and free of overflow on the way. Slopes 1 - weight,
 * weight and b - a. */
TPN_API tpn_tensor tpn_lerp(tpn_tensor a, tpn_tensor b, tpn_tensor weight);
/* a where the TPN_BOOL condition holds, else b; any dtype. The branch not picked gets gradient 0, which no
 * NaN or infinity further back can spoil. */
TPN_API tpn_tensor tpn_where(tpn_tensor condition, tpn_tensor a, tpn_tensor b);

/* The same with a number as the last operand. For an integer tensor it must be whole. */
TPN_API tpn_tensor tpn_add_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_mul_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_div_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_pow_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_lerp_scalar(tpn_tensor a, tpn_tensor b, double weight);

/* ---- Tests: any dtype in, TPN_BOOL out. With a NaN, only tpn_ne holds. ---- */

TPN_API tpn_tensor tpn_eq(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_ne(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_lt(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_le(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_gt(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_ge(tpn_tensor a, tpn_tensor b);
TPN_API tpn_tensor tpn_isnan(tpn_tensor x);
TPN_API tpn_tensor tpn_isinf(tpn_tensor x);
TPN_API tpn_tensor tpn_logical_not(tpn_tensor x); /* x == 0 */

/* The same with a number, which need not be whole even for integers. */
TPN_API tpn_tensor tpn_eq_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_ne_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_lt_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_le_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_gt_scalar(tpn_tensor x, double c);
TPN_API tpn_tensor tpn_ge_scalar(tpn_tensor x, double c);

/* ---- Reductions. Sums accumulate in double, in one order on every device, and round once. ---- */

/* Integers and TPN_BOOL too, whose sum is TPN_I64. An empty sum is 0, and an empty mean NaN.
 * Slopes 1 and 1 / n. */
TPN_API tpn_tensor tpn_sum(tpn_tensor x, tpn_axes axes);
TPN_API tpn_tensor tpn_mean(tpn_tensor x, tpn_axes axes);

/* The running sums along an axis, of x's shape; TPN_I64 for integers and TPN_BOOL. Terms are added in pairs,
 * so in float64 the last bits may differ from those of a plain loop. An entry gets the sum of g from there
 * on. */
TPN_API tpn_tensor tpn_cumsum(tpn_tensor x, int axis);

/* Multiplies in double. The slope is the product of the other entries, zeros and infinities included.
 * Integers and TPN_BOOL too, whose product is TPN_I64. An empty product is 1. */
TPN_API tpn_tensor tpn_prod(tpn_tensor x, tpn_axes axes);

/* sum((x - mean)^2) / (n - correction), and its square root. A correction of 1 is PyTorch's default, and 0
 * NumPy's. Slopes 2 (x - mean) / (n - correction), and that over 2 std; the latter is 0 on constant input. */
TPN_API tpn_tensor tpn_var(tpn_tensor x, tpn_axes axes, int correction);
TPN_API tpn_tensor tpn_std(tpn_tensor x, tpn_axes axes, int correction);

/* Any dtype. NaN wins, and k tied entries get 1/k of the gradient each. Of nothing, the dtype's lowest or
 * highest value. */
TPN_API tpn_tensor tpn_max(tpn_tensor x, tpn_axes axes);
TPN_API tpn_tensor tpn_min(tpn_tensor x, tpn_axes axes);

/* The winners along an axis, which the results lack, and their TPN_I64 indices. The first winner is named,
 * and takes the whole gradient. An empty axis is an error. */
typedef struct {
    tpn_tensor values, indices;
} tpn_indexed;
TPN_API tpn_indexed tpn_max_indexed(tpn_tensor x, int axis);
TPN_API tpn_indexed tpn_min_indexed(tpn_tensor x, int axis);

/* Any dtype. The entries in order along an axis, and where each came from, which is where its gradient goes.
 * NaN is the largest, -0 is below +0, and equal entries keep their order. tpn_topk gives the k largest, from
 * the largest down. */
TPN_API tpn_indexed tpn_sort(tpn_tensor x, int axis, bool descending);
TPN_API tpn_indexed tpn_topk(tpn_tensor x, int axis, int64_t k);

/* The p-norm over the axes, (sum |x|^p)^(1/p), for any p but NaN. Nothing overflows on the way. For p = 0 it
 * counts the entries that are not 0, for INFINITY it is the largest |x|, and for -INFINITY the smallest. Its
 * slope is sign(x) (|x| / norm)^(p-1), and 0 at x = 0. */
TPN_API tpn_tensor tpn_norm(tpn_tensor x, double p, tpn_axes axes);

/* sum(x^2), with slope 2 x. Unlike the square of tpn_norm, it has the right second derivative at 0. */
TPN_API tpn_tensor tpn_squared_norm(tpn_tensor x, tpn_axes axes);

/* x / norm(x, p, axes), for p > 0, with no epsilon. A slice of zeros stays so, and has gradient 0. Elsewhere
 * the gradient is (g - s sum(g y)) / norm, for the norm's slope s. */
TPN_API tpn_tensor tpn_normalize(tpn_tensor x, double p, tpn_axes axes);

/* The p-norm of a[i] - b[j], for any p but NaN: [.., n, d] and [.., m, d] give [.., n, m]. Neither it nor its
 * gradient stores the n m d differences, but a gradient that is itself recorded does. The slope by a[i] is
 * tpn_norm's at a[i] - b[j], and by b[j] the opposite. */
TPN_API tpn_tensor tpn_cdist(tpn_tensor a, tpn_tensor b, double p);

/* sum((a[i] - b[j])^2), with the same shapes and memory. Unlike the square of tpn_cdist, it has the right
 * second derivative where two points meet. */
TPN_API tpn_tensor tpn_squared_cdist(tpn_tensor a, tpn_tensor b);

/* (x - mean) / sqrt(var + epsilon) over the axes, with the variance uncorrected and epsilon >= 0.
 * Gradient (g - mean(g) - y mean(g y)) / sqrt(var + epsilon). */
TPN_API tpn_tensor tpn_standardize(tpn_tensor x, tpn_axes axes, double epsilon);

/* standardize(x) weight + bias over x's last axes, as many as the weight and bias have. Either may be
 * TPN_NONE; without both, over the last axis. PyTorch's epsilon is 1e-5. float32 and 16-bit operands may
 * meet, and the result has x's dtype.
 * x gets tpn_standardize's gradient for g weight, the weight g standardize(x), and the bias g. */
TPN_API tpn_tensor tpn_layer_norm(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, double epsilon);

/* u weight, for u = x / sqrt(mean(x^2) + epsilon), with the axes and dtypes of tpn_layer_norm. The weight may
 * be TPN_NONE. Without epsilon, a slice of zeros stays so, and has gradient 0.
 * With h = g weight, x gets (h - u mean(h u)) / sqrt(mean(x^2) + epsilon), and the weight g u. */
TPN_API tpn_tensor tpn_rms_norm(tpn_tensor x, tpn_tensor weight, double epsilon);

/* Scales each slice x[.., i, ..] along the axis by max_norm / norm, if its p-norm exceeds max_norm. p > 0,
 * INFINITY included, and max_norm >= 0. Above max_norm, a slice's gradient is max_norm times tpn_normalize's;
 * below, g. */
TPN_API tpn_tensor tpn_renorm(tpn_tensor x, double p, int axis, double max_norm);

/* log(sum exp(x)), whose slope is softmax(x); exp(x) / sum exp(x); and x - logsumexp(x). Entries of -inf are
 * absent, and entries of +inf share the whole weight.
 * The last two have gradients y (g - sum(g y)) and g - softmax(x) sum(g). */
TPN_API tpn_tensor tpn_logsumexp(tpn_tensor x, tpn_axes axes);
TPN_API tpn_tensor tpn_softmax(tpn_tensor x, int axis);
TPN_API tpn_tensor tpn_log_softmax(tpn_tensor x, int axis);

/* -sum(p log(p)), for the softmax p of each row: [.., classes] gives [..]. A class whose logit is -inf is
 * absent. Slope -p (log(p) + y). */
TPN_API tpn_tensor tpn_entropy(tpn_tensor logits);

/* ---- Matrix products ----
 * 16-bit factors are read where they lie and summed in float32. A float32 factor may meet a 16-bit one, and
 * the result is then float32. A bias has the dtype of either factor. Each gradient has its input's dtype. In
 * a context with `mixed_precision`, a product whose result is float32 is done in bfloat16, as are its
 * gradients. */

/* NumPy's matmul: [.., m, k] x [.., k, n] gives [.., m, n]. Leading axes broadcast; a vector counts as a row
 * on the left and a column on the right. Gradients g b^T and a^T g. */
TPN_API tpn_tensor tpn_matmul(tpn_tensor a, tpn_tensor b);

/* x weight^T + bias: x [.., in], weight [out, in] and bias [out] or TPN_NONE give [.., out].
 * Gradients g weight, g^T x and g, the last two summed over the leading axes. */
TPN_API tpn_tensor tpn_linear(tpn_tensor x, tpn_tensor weight, tpn_tensor bias);

/* ---- Losses: each gives a scalar ---- */

/* mean((prediction - target)^2). The shapes must be equal.
 * Gradient 2 (prediction - target) / n, and for the target the opposite. */
TPN_API tpn_tensor tpn_mse(tpn_tensor prediction, tpn_tensor target);

/* The mean of d^2 / 2 where |d| <= delta, and of delta (|d| - delta / 2) elsewhere, for d = prediction -
 * target and delta > 0. The shapes must be equal. Gradient clamp(d, -delta, delta) / n, and for the target
 * the opposite. */
TPN_API tpn_tensor tpn_huber(tpn_tensor prediction, tpn_tensor target, double delta);

/* The mean of -t log(sigmoid(x)) - (1 - t) log(sigmoid(-x)), for logits x and float targets t of one shape.
 * Gradient (sigmoid(x) - t) / n. A term of weight 0 is absent, so a sure and right logit costs 0. */
TPN_API tpn_tensor tpn_bce_with_logits(tpn_tensor logits, tpn_tensor targets);

/* The mean of -log_softmax(logits)[label], for logits [.., classes] and integer labels [..]. Rows labelled
 * TPN_IGNORE_LABEL do not count, and get gradient 0. Gradient (softmax - one_hot) / rows that count. */
#define TPN_IGNORE_LABEL (-100)
TPN_API tpn_tensor tpn_cross_entropy(tpn_tensor logits, tpn_tensor labels);

/* The same against a target that spreads a fraction `smoothing`, from 0 to 1, evenly over the classes whose
 * logit is not -inf. Gradient (softmax - that target) / rows that count. */
TPN_API tpn_tensor tpn_cross_entropy_smoothed(tpn_tensor logits, tpn_tensor labels, double smoothing);

/* The mean over the rows of -sum(probabilities log_softmax(logits)), for two tensors [.., classes]. A class
 * whose logit is -inf is absent, whatever its probability. Gradient (softmax sum(probabilities) -
 * probabilities) / rows. */
TPN_API tpn_tensor tpn_cross_entropy_soft(tpn_tensor logits, tpn_tensor probabilities);

#ifdef __cplusplus
}
#endif

#endif
