#include "tests/op_table.h"

/* ---- The ops whose signatures are their own ---- */

static tpn_tensor clamp(const op_case *op, const tpn_tensor *x) {
    return tpn_clamp(x[0], op->number[0], op->number[1]);
}
static tpn_tensor norm(const op_case *op, const tpn_tensor *x) {
    return tpn_norm(x[0], op->number[0], op->axes);
}
static tpn_tensor renorm(const op_case *op, const tpn_tensor *x) {
    return tpn_renorm(x[0], op->number[0], op->axis, op->number[1]);
}
static tpn_tensor lerp_scalar(const op_case *op, const tpn_tensor *x) {
    return tpn_lerp_scalar(x[0], x[1], op->number[0]);
}
static tpn_tensor concat(const op_case *op, const tpn_tensor *x) {
    return tpn_concat(op->inputs, x, op->axis);
}
static tpn_tensor stack(const op_case *op, const tpn_tensor *x) { return tpn_stack(op->inputs, x, op->axis); }

static tpn_tensor var(const op_case *op, const tpn_tensor *x) { return tpn_var(x[0], op->axes, 1); }
static tpn_tensor std(const op_case *op, const tpn_tensor *x) { return tpn_std(x[0], op->axes, 0); }
static tpn_tensor normalize(const op_case *op, const tpn_tensor *x) {
    return tpn_normalize(x[0], op->number[0], op->axes);
}
static tpn_tensor cdist(const op_case *op, const tpn_tensor *x) {
    return tpn_cdist(x[0], x[1], op->number[0]);
}

/* Indices that are made on the device, as a captured step cannot take values from the host. */
static tpn_tensor indices_of(tpn_context *context, tpn_shape shape, const double *values) {
    tpn_tensor each[6];
    for (int i = 0; i < numel_of(shape); i++)
        each[i] = tpn_scalar(context, TPN_I64, values[i]);
    return tpn_reshape(tpn_stack((int)numel_of(shape), each, 0), shape);
}

static tpn_tensor picks(tpn_context *context) {
    return indices_of(context, TPN_SHAPE(3, 2), (double[]){2, 2, 0, 3, 1, 0});
}
static tpn_tensor repeated_rows(tpn_context *context) {
    return indices_of(context, TPN_SHAPE(2, 2), (double[]){2, 0, 2, 2});
}
static tpn_tensor labels(tpn_context *context) {
    return indices_of(context, TPN_SHAPE(3), (double[]){2, TPN_IGNORE_LABEL, 0});
}

static tpn_tensor gather(tpn_tensor x) { return tpn_gather(x, 1, picks(x.ctx)); }
static tpn_tensor scatter_add(tpn_tensor x, tpn_tensor values) {
    return tpn_scatter_add(x, 1, picks(x.ctx), values);
}

static tpn_tensor flatten(tpn_tensor x) { return tpn_reshape(x, TPN_SHAPE(-1)); }
static tpn_tensor expand(tpn_tensor x) { return tpn_expand(x, TPN_SHAPE(2, 3, tpn_dim(x, -1))); }
static tpn_tensor transpose(tpn_tensor x, int axis) { return tpn_transpose(x, 0, axis); }
static tpn_tensor slice_up(tpn_tensor x, int axis) { return tpn_slice(x, axis, 1, TPN_END, 2); }
static tpn_tensor slice_down(tpn_tensor x, int axis) { return tpn_slice(x, axis, -1, 0, -1); }
static tpn_tensor select_one(tpn_tensor x, int axis) { return tpn_select(x, axis, 1); }
static tpn_tensor max_indexed(tpn_tensor x, int axis) { return tpn_max_indexed(x, axis).values; }
static tpn_tensor min_indexed(tpn_tensor x, int axis) { return tpn_min_indexed(x, axis).values; }
static tpn_tensor there_and_back(tpn_tensor x) { return tpn_cast(tpn_cast(x, TPN_F64), tpn_dtype_of(x)); }
static tpn_tensor square(tpn_tensor x) { return tpn_mul(x, x); }
static tpn_tensor linear_no_bias(tpn_tensor x, tpn_tensor weight) { return tpn_linear(x, weight, TPN_NONE); }
static tpn_tensor where_less(tpn_tensor a, tpn_tensor b) { return tpn_where(tpn_gt(a, b), b, a); }

static tpn_tensor take(tpn_tensor x, int axis) { return tpn_take(x, axis, repeated_rows(x.ctx)); }

static tpn_tensor cross_entropy(tpn_tensor logits) { return tpn_cross_entropy(logits, labels(logits.ctx)); }

static tpn_tensor huber(tpn_tensor prediction, tpn_tensor target) {
    return tpn_huber(prediction, target, 1.25);
}

static tpn_tensor smoothed(tpn_tensor logits, double smoothing) {

    return tpn_cross_entropy_smoothed(logits, labels(logits.ctx), smoothing);
}

static tpn_tensor pad(tpn_tensor x, int axis) { return tpn_pad(x, axis, 1, 2, 0.5); }
static tpn_tensor slice_scatter(tpn_tensor x, tpn_tensor values) {
    return tpn_slice_scatter(x, values, 0, -1, TPN_END, -2);
}
static tpn_tensor sort(tpn_tensor x, int axis) { return tpn_sort(x, axis, false).values; }
static tpn_tensor topk(tpn_tensor x, int axis) { return tpn_topk(x, axis, 2).values; }

/* These bring the inputs well inside the op's domain. */
static tpn_tensor tan_of_part(tpn_tensor x) { return tpn_tan(tpn_mul_scalar(x, 0.5)); }
static tpn_tensor asin_of_part(tpn_tensor x) { return tpn_asin(tpn_mul_scalar(x, 0.25)); }
static tpn_tensor acos_of_part(tpn_tensor x) { return tpn_acos(tpn_mul_scalar(x, 0.25)); }

/* ---- Linear algebra and rotations ---- */

static tpn_tensor diagonal(tpn_tensor x) { return tpn_diagonal(x, 1); }
static tpn_tensor tril(tpn_tensor x) { return tpn_tril(x, 0); }
static tpn_tensor triu(tpn_tensor x) { return tpn_triu(x, 1); }

/* A large diagonal keeps a matrix far from singular. It is added in 32 bits or more. */
static tpn_tensor wide(tpn_tensor x) { return tpn_cast(x, tpn_dtype_of(x) == TPN_F64 ? TPN_F64 : TPN_F32); }
static tpn_tensor regular(tpn_tensor a) {
    tpn_tensor x = wide(a);
    return tpn_add(x, tpn_mul_scalar(tpn_eye(a.ctx, tpn_dtype_of(x), tpn_dim(a, -1)), 8));
}
static tpn_tensor of_regular(const op_case *op, const tpn_tensor *x) {
    return tpn_cast(op->inner(regular(x[0])), tpn_dtype_of(x[0]));
}
static tpn_tensor solve(const op_case *op, const tpn_tensor *x) {
    tpn_tensor a = regular(x[0]), b = wide(x[1]);
    if (op->number[0] == 0) a = tpn_slice(a, -2, -1, TPN_END, -1); /* so that it needs pivots */
    return tpn_cast(op->number[0] == 0 ? tpn_solve(a, b) : tpn_solve_triangular(a, b, op->number[0] > 0),
                    tpn_dtype_of(x[0]));
}

/* ---- Layers ---- */

static const tpn_window_options overlapping = {.stride = 1, .padding = 1};

static tpn_tensor conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_conv1d(x, weight, bias, &(tpn_window_options){.padding = 1, .dilation = 2, .groups = 2});
}
static tpn_tensor conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_conv2d(x, weight, bias, &(tpn_window_options){.stride = 2, .padding = 1});
}
static tpn_tensor depthwise(tpn_tensor x, tpn_tensor weight) {
    return tpn_conv2d(x, weight, TPN_NONE, &(tpn_window_options){.padding = 1, .groups = tpn_dim(x, 0)});
}
static tpn_tensor max_pool1d(tpn_tensor x) { return tpn_max_pool1d(x, 3, &overlapping); }
static tpn_tensor max_pool2d(tpn_tensor x) { return tpn_max_pool2d(x, 2, 2, NULL); }
static tpn_tensor avg_pool1d(tpn_tensor x) { return tpn_avg_pool1d(x, 2, NULL); }
static tpn_tensor avg_pool2d(tpn_tensor x) { return tpn_avg_pool2d(x, 2, 3, &overlapping); }

static tpn_tensor layer_norm(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_layer_norm(x, weight, bias, 0.25);
}

static tpn_tensor rms_norm(tpn_tensor x, tpn_tensor weight) { return tpn_rms_norm(x, weight, 0.25); }

static tpn_tensor rotary(tpn_tensor x, tpn_tensor cos, tpn_tensor sin) {
    return tpn_rotary(tpn_reshape(x, TPN_SHAPE(3, -1)), cos, sin);
}

static tpn_tensor batch_norm(const op_case *op, const tpn_tensor *x) {
    tpn_batch_norm_state state = {.weight = x[1], .bias = x[2]};
    state.running_mean = tpn_full(x->ctx, tpn_dtype_of(x[0]), TPN_SHAPE(3), 0.5);
    state.running_var = tpn_full(x->ctx, tpn_dtype_of(x[0]), TPN_SHAPE(3), 2);
    return tpn_batch_norm(x[0], state, op->number[0] != 0, &(tpn_batch_norm_options){.epsilon = 0.25});
}

static tpn_tensor embedding(tpn_tensor weight, double max_norm) {
    return tpn_embedding(repeated_rows(weight.ctx), weight, &(tpn_embedding_options){.max_norm = max_norm});
}

static tpn_tensor dropout(tpn_tensor x, double probability) {
    tpn_seed(x.ctx, 1);
    return tpn_dropout(x, probability, true);
}

static tpn_tensor causal_attention(tpn_tensor query, tpn_tensor key, tpn_tensor value) {
    return tpn_attention(query, key, value, &(tpn_attention_options){.causal = true, .scale = 0.25});
}
static tpn_tensor biased_attention(tpn_tensor query, tpn_tensor memory, tpn_tensor mask) {
    return tpn_attention(query, memory, memory, &(tpn_attention_options){.mask = mask, .scale = 0.25});
}
static tpn_tensor cached_attention(tpn_tensor query, tpn_tensor key, tpn_tensor value) {
    tpn_attention_options o = {.causal = true, .query_offset = 1, .scale = 0.25, .dropout = 0.25};
    tpn_seed(query.ctx, 1);
    return tpn_attention(query, key, value, &o);
}

/* The one weight serves as all four tensors. */
static tpn_tensor gru_cell(tpn_tensor x, tpn_tensor hidden, tpn_tensor weight) {
    tpn_gru_cell_weights weights = {.weight_ih = tpn_mul_scalar(weight, 0.25)};
    weights.weight_hh = tpn_slice(weights.weight_ih, 1, 0, 2, 1);
    weights.bias_ih = tpn_select(weights.weight_ih, 1, 2);
    weights.bias_hh = tpn_select(weights.weight_ih, 1, 3);
    return tpn_gru_cell(x, hidden, weights);
}

/* The state's two halves go in as one tensor, and come out so. */
static tpn_tensor lstm_cell(tpn_tensor x, tpn_tensor state, tpn_tensor weight) {
    tpn_lstm_cell_weights weights = {.weight_ih = tpn_mul_scalar(weight, 0.25)};
    weights.weight_hh = tpn_slice(weights.weight_ih, 1, 0, 2, 1);
    weights.bias_ih = tpn_select(weights.weight_ih, 1, 2);
    weights.bias_hh = tpn_select(weights.weight_ih, 1, 3);
    tpn_lstm_state next = {.hidden = tpn_select(state, 0, 0)};
    next.cell = tpn_select(state, 0, 1);
    next = tpn_lstm_cell(x, next, weights);
    return tpn_stack(2, (tpn_tensor[]){next.hidden, next.cell}, 0);
}

static tpn_tensor group_norm(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_group_norm(x, 2, weight, bias, 0.25);
}

static tpn_tensor conv_transpose1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tpn_window_options options = {.stride = 2, .padding = 1, .dilation = 2, .groups = 2, .output_padding = 1};
    return tpn_conv_transpose1d(x, weight, bias, &options);
}
static tpn_tensor conv_transpose2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    return tpn_conv_transpose2d(x, weight, bias, &(tpn_window_options){.stride = 2, .padding = 1});
}

static tpn_tensor stretched(tpn_tensor x) {
    return tpn_interpolate1d(x, tpn_dim(x, -1) + 2,
                             &(tpn_interpolate_options){.mode = TPN_INTERPOLATE_LINEAR});
}
static tpn_tensor nearest(tpn_tensor x) { return tpn_interpolate2d(x, 5, 2 * tpn_dim(x, -1), NULL); }
static tpn_tensor bilinear(tpn_tensor x) {
    return tpn_interpolate2d(x, 2, tpn_dim(x, -1) + 1,
                             &(tpn_interpolate_options){.mode = TPN_INTERPOLATE_LINEAR});
}
static tpn_tensor adaptive_avg_pool1d(tpn_tensor x) { return tpn_adaptive_avg_pool1d(x, 1); }
static tpn_tensor adaptive_avg_pool2d(tpn_tensor x) { return tpn_adaptive_avg_pool2d(x, 2, 3); }

/* ---- The table ---- */

// clang-format off
#define DIMS(...) {TPN_LENGTH_(__VA_ARGS__), {__VA_ARGS__}}
#define OVER(...) {TPN_LENGTH_(__VA_ARGS__), {__VA_ARGS__}, false}
#define KEEPING(...) {TPN_LENGTH_(__VA_ARGS__), {__VA_ARGS__}, true}
#define WHOLE {-1, {0}, false}
#define MATRIX DIMS(3, FREE)
#define CUBE DIMS(2, 3, FREE)

const op_case op_table[] = {
    {"reshape", 1, {CUBE}, .unary = flatten},
    {"permute", 1, {CUBE}, .with_axes = tpn_permute, .axes = OVER(2, 0, 1)},
    {"transpose", 1, {CUBE}, .with_axis = transpose, .axis = -1},
    {"slice up", 1, {MATRIX}, .with_axis = slice_up, .axis = 1},
    {"slice down", 1, {MATRIX}, .with_axis = slice_down},
    {"select", 1, {CUBE}, .with_axis = select_one, .axis = 1},
    {"expand", 1, {DIMS(1, FREE)}, .unary = expand},
    {"squeeze", 1, {DIMS(3, 1, FREE)}, .with_axis = tpn_squeeze, .axis = 1},
    {"unsqueeze", 1, {MATRIX}, .with_axis = tpn_unsqueeze, .axis = 1},
    {"clone", 1, {MATRIX}, .unary = tpn_clone},
    {"contiguous", 1, {MATRIX}, .unary = tpn_contiguous},
    {"cast", 1, {MATRIX}, .unary = there_and_back},
    {"concat", 3, {MATRIX, DIMS(3, 1), DIMS(3, 2)}, .custom = concat, .axis = 1},
    {"stack", 2, {MATRIX, MATRIX}, .custom = stack, .axis = 1},
    {"take rows", 1, {MATRIX}, .with_axis = take},
    {"gather", 1, {MATRIX}, .unary = gather},
    {"scatter_add", 2, {MATRIX, DIMS(3, 2)}, .binary = scatter_add},
    {"take columns", 1, {CUBE}, .with_axis = take, .axis = -1},
    {"pad", 1, {MATRIX}, .with_axis = pad, .axis = 1},
    {"slice_scatter", 2, {MATRIX, DIMS(FREE)}, .binary = slice_scatter},
    {"diagonal", 1, {CUBE}, .unary = diagonal},
    {"tril", 1, {CUBE}, .unary = tril},
    {"triu", 1, {MATRIX}, .unary = triu},

    {"neg", 1, {MATRIX}, .unary = tpn_neg},
    {"abs", 1, {MATRIX}, .unary = tpn_abs},
    {"sqrt", 1, {MATRIX}, .unary = tpn_sqrt, .positive = true},
    {"exp", 1, {MATRIX}, .unary = tpn_exp},
    {"expm1", 1, {MATRIX}, .unary = tpn_expm1},
    {"log", 1, {MATRIX}, .unary = tpn_log, .positive = true},
    {"log1p", 1, {MATRIX}, .unary = tpn_log1p, .positive = true},
    {"sin", 1, {MATRIX}, .unary = tpn_sin},
    {"cos", 1, {MATRIX}, .unary = tpn_cos},
    {"tan", 1, {MATRIX}, .unary = tan_of_part},
    {"asin", 1, {MATRIX}, .unary = asin_of_part},
    {"acos", 1, {MATRIX}, .unary = acos_of_part},
    {"atan", 1, {MATRIX}, .unary = tpn_atan},
    {"sinc", 1, {MATRIX}, .unary = tpn_sinc},
    {"sign", 1, {MATRIX}, .unary = tpn_sign},
    {"floor", 1, {MATRIX}, .unary = tpn_floor},
    {"ceil", 1, {MATRIX}, .unary = tpn_ceil},
    {"round", 1, {MATRIX}, .unary = tpn_round},
    {"log_sigmoid", 1, {MATRIX}, .unary = tpn_log_sigmoid},
    {"tanh", 1, {MATRIX}, .unary = tpn_tanh},
    {"sigmoid", 1, {MATRIX}, .unary = tpn_sigmoid},
    {"relu", 1, {MATRIX}, .unary = tpn_relu},
    {"gelu", 1, {MATRIX}, .unary = tpn_gelu},
    {"gelu_tanh", 1, {MATRIX}, .unary = tpn_gelu_tanh},
    {"silu", 1, {MATRIX}, .unary = tpn_silu},
    {"softplus", 1, {MATRIX}, .unary = tpn_softplus},
    {"leaky_relu", 1, {MATRIX}, .with_number = tpn_leaky_relu, .number = {0.25}},
    {"clamp", 1, {MATRIX}, .custom = clamp, .number = {-1, 1.25}},

    {"add", 2, {MATRIX, DIMS(FREE)}, .binary = tpn_add},
    {"sub", 2, {DIMS(3, 1), CUBE}, .binary = tpn_sub},
    {"mul", 2, {DIMS(3, 1), DIMS(1, FREE)}, .binary = tpn_mul},
    {"mul by itself", 1, {MATRIX}, .unary = square},
    {"div", 2, {MATRIX, MATRIX}, .binary = tpn_div},
    {"div by rank 0", 2, {MATRIX, {0}}, .binary = tpn_div},
    {"pow", 2, {MATRIX, DIMS(FREE)}, .binary = tpn_pow, .positive = true},
    {"atan2", 2, {MATRIX, MATRIX}, .binary = tpn_atan2},
    {"maximum", 2, {MATRIX, DIMS(FREE)}, .binary = tpn_maximum},
    {"minimum", 2, {MATRIX, MATRIX}, .binary = tpn_minimum},
    {"lerp", 3, {MATRIX, MATRIX, MATRIX}, .ternary = tpn_lerp},
    {"lerp, broadcast", 3, {DIMS(FREE), MATRIX, DIMS(3, 1)}, .ternary = tpn_lerp},
    {"where", 2, {MATRIX, DIMS(FREE)}, .binary = where_less},
    {"add_scalar", 1, {MATRIX}, .with_number = tpn_add_scalar, .number = {1.5}},
    {"mul_scalar", 1, {MATRIX}, .with_number = tpn_mul_scalar, .number = {-1.5}},
    {"div_scalar", 1, {MATRIX}, .with_number = tpn_div_scalar, .number = {3}},
    {"pow_scalar 2", 1, {MATRIX}, .with_number = tpn_pow_scalar, .number = {2}},
    {"pow_scalar -3", 1, {MATRIX}, .with_number = tpn_pow_scalar, .number = {-3}},
    {"pow_scalar 0.75", 1, {MATRIX}, .with_number = tpn_pow_scalar, .number = {0.75}, .positive = true},
    {"lerp_scalar", 2, {MATRIX, DIMS(FREE)}, .custom = lerp_scalar, .number = {0.75}},

    {"sum", 1, {CUBE}, .with_axes = tpn_sum, .axes = OVER(0, 2)},
    {"sum of all", 1, {MATRIX}, .with_axes = tpn_sum, .axes = WHOLE},
    {"mean", 1, {CUBE}, .with_axes = tpn_mean, .axes = KEEPING(1)},
    {"max", 1, {CUBE}, .with_axes = tpn_max, .axes = OVER(-1)},
    {"min", 1, {CUBE}, .with_axes = tpn_min, .axes = KEEPING(0, 1)},
    {"max_indexed", 1, {CUBE}, .with_axis = max_indexed, .axis = 2},
    {"min_indexed", 1, {MATRIX}, .with_axis = min_indexed},
    {"norm 0", 1, {MATRIX}, .custom = norm, .axes = OVER(1)},
    {"norm 0.5", 1, {MATRIX}, .custom = norm, .number = {0.5}, .axes = OVER(0)},
    {"norm 1", 1, {MATRIX}, .custom = norm, .number = {1}, .axes = KEEPING(1)},
    {"norm 2", 1, {MATRIX}, .custom = norm, .number = {2}, .axes = OVER(1)},
    {"norm 2 of all", 1, {MATRIX}, .custom = norm, .number = {2}, .axes = WHOLE},
    {"norm 3", 1, {CUBE}, .custom = norm, .number = {3}, .axes = OVER(0, 2)},
    {"norm inf", 1, {MATRIX}, .custom = norm, .number = {INF}, .axes = OVER(1)},
    {"norm -0.5", 1, {MATRIX}, .custom = norm, .number = {-0.5}, .axes = KEEPING(0)},
    {"norm -1", 1, {MATRIX}, .custom = norm, .number = {-1}, .axes = OVER(1)},
    {"norm -1.5", 1, {MATRIX}, .custom = norm, .number = {-1.5}, .axes = WHOLE},
    {"norm -inf", 1, {MATRIX}, .custom = norm, .number = {-INF}, .axes = OVER(0)},
    {"renorm 2", 1, {CUBE}, .custom = renorm, .number = {2, 0.5}, .axis = 1},
    {"renorm 1", 1, {CUBE}, .custom = renorm, .number = {1, 3}, .axis = 2},
    {"renorm inf", 1, {CUBE}, .custom = renorm, .number = {INF, 0.5}, .axis = 2},
    {"renorm 0.5", 1, {MATRIX}, .custom = renorm, .number = {0.5, 2}},
    {"renorm 3, of some slices", 1, {MATRIX}, .custom = renorm, .number = {3, 1.875}, .axis = 1},
    {"prod", 1, {CUBE}, .with_axes = tpn_prod, .axes = OVER(0, 1)},
    {"var", 1, {CUBE}, .custom = var, .axes = OVER(0, 2)},
    {"std", 1, {MATRIX}, .custom = std, .axes = KEEPING(1)},
    {"squared_norm", 1, {MATRIX}, .with_axes = tpn_squared_norm, .axes = OVER(1)},
    {"normalize 2", 1, {MATRIX}, .custom = normalize, .number = {2}, .axes = OVER(1)},
    {"normalize 1.5", 1, {CUBE}, .custom = normalize, .number = {1.5}, .axes = OVER(0, 1)},
    {"cdist 1", 2, {MATRIX, DIMS(2, FREE)}, .custom = cdist, .number = {1}},
    {"cdist 2", 2, {CUBE, DIMS(2, 2, FREE)}, .custom = cdist, .number = {2}},
    {"cdist 3", 2, {DIMS(FREE, 3), DIMS(2, 3)}, .custom = cdist, .number = {3}},
    {"squared_cdist", 2, {CUBE, DIMS(2, FREE)}, .binary = tpn_squared_cdist},
    {"cumsum", 1, {MATRIX}, .with_axis = tpn_cumsum, .axis = 1},
    {"sort", 1, {MATRIX}, .with_axis = sort, .axis = 1},
    {"topk", 1, {DIMS(FREE, 3)}, .with_axis = topk},
    {"entropy", 1, {MATRIX}, .unary = tpn_entropy},
    {"logsumexp", 1, {CUBE}, .with_axes = tpn_logsumexp, .axes = OVER(0, 2)},
    {"softmax of rows", 1, {MATRIX}, .with_axis = tpn_softmax, .axis = -1},
    {"softmax of columns", 1, {MATRIX}, .with_axis = tpn_softmax},
    {"log_softmax", 1, {CUBE}, .with_axis = tpn_log_softmax, .axis = 1},

    {"matmul", 2, {MATRIX, DIMS(FREE, 2)}, .binary = tpn_matmul},
    {"matmul of batches", 2, {DIMS(2, 1, 2, 3), DIMS(2, 3, FREE)}, .binary = tpn_matmul},
    {"matmul of a batch by a matrix", 2, {CUBE, DIMS(FREE, 2)}, .binary = tpn_matmul},
    {"matmul of a vector by a batch", 2, {DIMS(3), CUBE}, .binary = tpn_matmul},
    {"matmul by a vector", 2, {MATRIX, DIMS(FREE)}, .binary = tpn_matmul},
    {"matmul of two vectors", 2, {DIMS(FREE), DIMS(FREE)}, .binary = tpn_matmul},
    {"linear", 3, {CUBE, DIMS(2, FREE), DIMS(2)}, .ternary = tpn_linear},
    {"linear of a vector", 3, {DIMS(FREE), MATRIX, DIMS(3)}, .ternary = tpn_linear},
    {"linear without a bias", 2, {MATRIX, DIMS(2, FREE)}, .binary = linear_no_bias},
    {"mse", 2, {MATRIX, MATRIX}, .binary = tpn_mse},
    {"cross_entropy", 1, {MATRIX}, .unary = cross_entropy},
    {"cross_entropy_smoothed", 1, {MATRIX}, .with_number = smoothed, .number = {0.25}},
    {"cross_entropy_soft", 2, {MATRIX, MATRIX}, .binary = tpn_cross_entropy_soft, .positive = true},
    {"huber", 2, {MATRIX, MATRIX}, .binary = huber},
    {"bce_with_logits", 2, {MATRIX, MATRIX}, .binary = tpn_bce_with_logits},

    {"solve", 2, {DIMS(2, 1, 3, 3), DIMS(2, 3, FREE)}, .custom = solve},
    {"solve with one matrix", 2, {DIMS(3, 3), DIMS(FREE, 3, 1)}, .custom = solve},
    {"solve for a vector", 2, {DIMS(FREE, 2, 2), DIMS(2)}, .custom = solve},
    {"solve_triangular, lower", 2, {DIMS(3, 3), MATRIX}, .custom = solve, .number = {-1}},
    {"solve_triangular, upper", 2, {DIMS(FREE, 2, 2), DIMS(2, 2)}, .custom = solve, .number = {1}},
    {"inverse", 1, {DIMS(FREE, 2, 2)}, .custom = of_regular, .inner = tpn_inverse},
    {"cholesky", 1, {DIMS(2, 3, 3)}, .custom = of_regular, .inner = tpn_cholesky},
    {"det", 1, {DIMS(2, 3, 3)}, .unary = tpn_det},
    {"log_abs_det", 1, {DIMS(FREE, 2, 2)}, .custom = of_regular, .inner = tpn_log_abs_det},
    {"nearest_rotation", 1, {DIMS(2, 3, 3)}, .custom = of_regular, .inner = tpn_nearest_rotation},
    {"cross", 2, {DIMS(FREE, 3), DIMS(3)}, .binary = tpn_cross},
    {"angle_between", 2, {MATRIX, DIMS(FREE)}, .binary = tpn_angle_between},
    {"so3_exp", 1, {DIMS(FREE, 3)}, .unary = tpn_so3_exp},
    {"so3_log", 1, {DIMS(2, 3, 3)}, .unary = tpn_so3_log},
    {"se3_exp", 1, {DIMS(2, 6)}, .unary = tpn_se3_exp},
    {"se3_log", 1, {DIMS(1, 4, 4)}, .unary = tpn_se3_log, .fixed_sizes = true},
    {"quat_exp", 1, {DIMS(FREE, 3)}, .unary = tpn_quat_exp},
    {"quat_log", 1, {DIMS(3, 4)}, .unary = tpn_quat_log, .fixed_sizes = true},
    {"quat_mul", 2, {DIMS(2, 4), DIMS(4)}, .binary = tpn_quat_mul, .fixed_sizes = true},
    {"quat_conjugate", 1, {DIMS(2, 4)}, .unary = tpn_quat_conjugate, .fixed_sizes = true},
    {"quat_to_matrix", 1, {DIMS(2, 4)}, .unary = tpn_quat_to_matrix, .fixed_sizes = true},
    {"matrix_to_quat", 1, {DIMS(2, 3, 3)}, .unary = tpn_matrix_to_quat},

    {"conv1d", 3, {DIMS(2, 2, FREE), DIMS(2, 1, 2), DIMS(2)}, .ternary = conv1d},
    {"conv2d", 3, {DIMS(1, 2, 3, FREE), DIMS(2, 2, 2, 3), DIMS(2)}, .ternary = conv2d},
    {"depthwise conv2d", 2, {CUBE, DIMS(2, 1, 3, 3)}, .binary = depthwise},
    {"max_pool1d", 1, {MATRIX}, .unary = max_pool1d},
    {"max_pool2d", 1, {CUBE}, .unary = max_pool2d},
    {"avg_pool1d", 1, {CUBE}, .unary = avg_pool1d},
    {"avg_pool2d", 1, {CUBE}, .unary = avg_pool2d},
    {"layer_norm", 3, {MATRIX, DIMS(FREE), DIMS(FREE)}, .ternary = layer_norm},
    {"batch_norm in training", 3, {CUBE, DIMS(3), DIMS(3)}, .custom = batch_norm, .number = {1}},
    {"batch_norm in evaluation", 3, {CUBE, DIMS(3), DIMS(3)}, .custom = batch_norm},
    {"embedding", 1, {MATRIX}, .with_number = embedding, .number = {0.5}},
    {"dropout", 1, {MATRIX}, .with_number = dropout, .number = {0.25}},
    {"causal attention", 3, {CUBE, MATRIX, DIMS(3, 2)}, .ternary = causal_attention},
    {"attention with a bias", 3, {MATRIX, DIMS(2, FREE), DIMS(3, 2)}, .ternary = biased_attention},
    {"attention to a cache", 3, {DIMS(3, 1, FREE), MATRIX, DIMS(3, 2)}, .ternary = cached_attention},
    {"gru_cell", 3, {MATRIX, DIMS(3, 2), DIMS(6, FREE)}, .ternary = gru_cell},
    {"elu", 1, {MATRIX}, .with_number = tpn_elu, .number = {1.5}},
    {"rms_norm", 2, {MATRIX, DIMS(FREE)}, .binary = rms_norm},
    {"rotary", 3, {DIMS(3, 2, FREE), DIMS(FREE), MATRIX}, .ternary = rotary},
    {"lstm_cell", 3, {DIMS(2, FREE), DIMS(2, 2, 2), DIMS(8, FREE)}, .ternary = lstm_cell},
    {"group_norm", 3, {DIMS(1, 6, FREE), DIMS(6), DIMS(6)}, .ternary = group_norm},
    {"conv_transpose1d", 3, {DIMS(2, 2, FREE), DIMS(2, 1, 2), DIMS(2)}, .ternary = conv_transpose1d},
    {"conv_transpose2d", 3, {DIMS(1, 2, 2, FREE), DIMS(2, 2, 2, 3), DIMS(2)}, .ternary = conv_transpose2d},
    {"interpolate1d by lerp", 1, {CUBE}, .unary = stretched},
    {"interpolate2d, nearest", 1, {CUBE}, .unary = nearest},
    {"interpolate2d by lerp", 1, {CUBE}, .unary = bilinear},
    {"adaptive_avg_pool1d", 1, {MATRIX}, .unary = adaptive_avg_pool1d},
    {"adaptive_avg_pool2d", 1, {CUBE}, .unary = adaptive_avg_pool2d},
};
// clang-format on

const int op_count = COUNT(op_table);

/* ---- Using a row ---- */

tpn_tensor apply_op(const op_case *op, const tpn_tensor *x) {
    if (op->unary) return op->unary(x[0]);
    if (op->binary) return op->binary(x[0], x[1]);
    if (op->ternary) return op->ternary(x[0], x[1], x[2]);
    if (op->with_number) return op->with_number(x[0], op->number[0]);
    if (op->with_axis) return op->with_axis(x[0], op->axis);
    if (op->with_axes) return op->with_axes(x[0], op->axes);
    return op->custom(op, x);
}

bool has_products(const op_case *op) {
    const char *const words[] = {"matmul", "linear", "conv", "attention", "gru_cell", "lstm_cell"};
    for (int i = 0; i < COUNT(words); i++)
        if (strstr(op->name, words[i])) return true;
    return false;
}

void draw_inputs(const op_case *op, tpn_dtype dtype, int64_t free_size, tpn_tensor *x) {
    for (int i = 0; i < op->inputs; i++) {
        tpn_shape shape = op->shape[i];
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dim[axis] == FREE && !op->fixed_sizes) shape.dim[axis] = free_size;
        double *values = scratch(numel_of(shape), sizeof *values);
        for (int64_t k = 0; k < numel_of(shape); k++) {
            values[k] = random_between(0.3, 2);
            if (!op->positive && random_below(2)) values[k] = -values[k];
        }
        x[i] = from_doubles(dtype, shape, values);
    }
}

op_result differentiate(op_function *f, const op_case *op, const tpn_tensor *x, tpn_tensor seed) {
    tpn_tensor leaves[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        leaves[i] = tpn_variable(x[i]);
    op_result result = {.value = f(op, leaves)};
    tpn_vjp(result.value, seed, op->inputs, leaves, result.grads);
    return result;
}

tpn_tensor finite_differences(op_function *f, const op_case *op, const tpn_tensor *x, int which,
                              tpn_tensor seed) {
    const double step = 1e-6, *weights = values_of(seed);
    tpn_shape shape = tpn_shape_of(x[which]);
    double *at = values_of(x[which]), *slopes = scratch(numel_of(shape), sizeof *slopes);
    tpn_tensor moved[MAX_OPERANDS] = {{0}};
    memcpy(moved, x, (size_t)op->inputs * sizeof *x);

    for (int64_t k = 0; k < numel_of(shape); k++) {
        double middle = at[k];
        for (int side = -1; side <= 1; side += 2) {
            tpn_scope scope = tpn_begin(ctx);
            at[k] = middle + side * step;
            moved[which] = from_doubles(TPN_F64, shape, at);
            const double *y = values_of(f(op, moved));
            for (int64_t j = 0; j < tpn_numel(seed); j++)
                slopes[k] += side * weights[j] * y[j] / (2 * step);
            tpn_end(scope);
        }
        at[k] = middle;
    }
    return from_doubles(TPN_F64, shape, slopes);
}
