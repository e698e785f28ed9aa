/* Losses. Plain cross entropy is with the softmax. */
#include "autograd/ops/ops.h"

static tpn_context *enter_pair(const char *call, tpn_tensor prediction, tpn_tensor target, tensor **t) {
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){prediction, target}, t);
    if (!ctx->status && tpn_check_float(ctx, dtype_of(t[0])) && tpn_check_same_dtype(t[0], t[1]) &&
        !same_shape(layout_of(t[0]), layout_of(t[1])))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the prediction is %s and the target %s, but the shapes must be equal",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));
    return ctx;
}

/* 2 (prediction - target) g / n, and its negative for the target */
static tpn_tensor mse_gradient(const request *r) {
    double half_count = (r->input ? -0.5 : 0.5) * (double)count_of(r->in[0]);
    tpn_dtype dtype = dtype_of(r->g);
    inputs in = INPUTS(r->in[0], r->in[1], r->g, NUMBER(half_count));
    if (!r->ctx->recording) return handle_of(r->ctx, tpn_map(r->ctx, dtype, FORMULA_mse_gradient, dtype, in));
    tpn_tensor weight = tpn_div_scalar(upcast(r->g), half_count);
    tpn_tensor prediction = upcast(r->in[0]), target = upcast(r->in[1]);
    return tpn_chain_mul(tpn_sub(prediction, target), weight);
}

tpn_tensor tpn_mse(tpn_tensor prediction, tpn_tensor target) {
    static const op mse = {"mse", mse_gradient, SAVES_INPUTS,
                           .gradient_text = "g * 2 * ($1 - $2) / n; g * 2 * ($2 - $1) / n"};
    tensor *t[2];
    tpn_context *ctx = enter_pair("mse", prediction, target, t);
    if (ctx->status) return failed(ctx);
    inputs in = {2, t};
    tensor *sum = reduce_to_f64(ctx, REDUCE_squared_error, dtype_of(t[0]), EVERY_AXIS, in);
    tensor *out =
        tpn_map(ctx, dtype_of(t[0]), FORMULA_div, TPN_F64, INPUTS(sum, NUMBER((double)count_of(t[0]))));
    return record(ctx, &mse, tpn_drop_axes(ctx, out, EVERY_AXIS, false), in);
}

static tpn_tensor mean_loss(const composite *parent, tpn_tensor terms) {
    return tpn_end_composite(parent, tpn_cast(tpn_mean(terms, TPN_ALL), dtype_of(parent->in.at[0])));
}

tpn_tensor tpn_huber(tpn_tensor prediction, tpn_tensor target, double delta) {
    static const op huber = {
        "huber", .gradient_text = "g * ($1 - $2, clamped to delta) / n; g * ($2 - $1, clamped to delta) / n"};
    tensor *t[2];
    tpn_context *ctx = enter_pair("huber", prediction, target, t);
    if (!(delta > 0)) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "delta must be above 0, not %g", delta);
    if (ctx->status) return failed(ctx);
    composite parent = begin_composite(ctx, huber, (inputs){2, t});
    if (dtype_of(t[0]) != TPN_F64) delta = (float)delta;
    tpn_tensor wide = tpn_cast(prediction, TPN_F64); /* a term may be far larger than the mean */
    return mean_loss(&parent, tpn_huber_terms(tpn_sub(wide, tpn_cast(target, TPN_F64)), delta));
}

/* t softplus(-x) + (1 - t) softplus(x) */
tpn_tensor tpn_bce_with_logits(tpn_tensor logits, tpn_tensor targets) {
    static const op bce = {"bce_with_logits", .gradient_text = "g * (sigmoid($1) - $2) / n; -g * $1 / n"};
    tensor *in[2];
    tpn_context *ctx = enter_pair("bce_with_logits", logits, targets, in);
    if (ctx->status) return failed(ctx);
    composite parent = begin_composite(ctx, bce, (inputs){2, in});
    tpn_tensor x = upcast(in[0]), t = upcast(in[1]), rest = tpn_sub(constant_like(t, 1), t);
    tpn_tensor if_true = tpn_chain_mul(t, tpn_softplus(tpn_neg(x))),
               if_false = tpn_chain_mul(rest, tpn_softplus(x));
    return mean_loss(&parent, tpn_add(if_true, if_false));
}

/* Each row's mean log-probability over its classes. One whose logit is -inf is absent. */
static tpn_tensor mean_log_probability(tpn_tensor x) {
    tpn_tensor sum = tpn_sum(tpn_zero_where(x, -INF, tpn_log_softmax(x, -1)), TPN_AXES(-1));
    tpn_tensor classes = tpn_sum(tpn_cast(tpn_ne(x, constant_like(x, -INF)), TPN_F64), TPN_AXES(-1));
    return tpn_div(sum, tpn_clamp(classes, 1, INF));
}

tpn_tensor tpn_cross_entropy_smoothed(tpn_tensor logits, tpn_tensor labels, double smoothing) {
    static const op smoothed = {"cross_entropy_smoothed",
                                .gradient_text = "g * (softmax($1) - smoothed one_hot($2)) / rows"};
    tensor *t[2];
    tpn_context *ctx = enter_all(smoothed.name, 2, (tpn_tensor[]){logits, labels}, t);
    if (!(smoothing >= 0 && smoothing <= 1))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "smoothing must be from 0 to 1, not %g", smoothing);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0]))) return failed(ctx);
    composite parent = begin_composite(ctx, smoothed, (inputs){2, t});
    tpn_tensor x = smoothing > 0 ? tpn_cast(logits, TPN_F64) : logits;
    tpn_tensor loss = tpn_cross_entropy_as(smoothed.name, x, labels);
    if (smoothing > 0) {
        tpn_tensor wide = tpn_cast(labels, TPN_I64);
        tpn_tensor counts = tpn_cast(tpn_ne(wide, constant_like(wide, TPN_IGNORE_LABEL)), tpn_dtype_of(x));
        tpn_tensor rows = tpn_chain_mul(counts, mean_log_probability(x));
        tpn_tensor total = tpn_neg(tpn_sum(rows, TPN_ALL));
        loss = tpn_lerp_scalar(loss, tpn_div(total, tpn_sum(counts, TPN_ALL)), smoothing);
    }
    return tpn_end_composite(&parent, tpn_cast(loss, dtype_of(t[0])));
}

/* -sum(weights log_softmax(x)) for each row, without the classes whose logit is -inf or whose weight is 0. */
static tpn_tensor expected_surprise(tpn_tensor x, tpn_tensor weights) {
    tpn_tensor surprise = tpn_zero_where(x, -INF, tpn_neg(tpn_log_softmax(x, -1)));
    return tpn_sum(tpn_chain_mul(weights, surprise), TPN_AXES(-1));
}

tpn_tensor tpn_entropy(tpn_tensor logits) {
    static const op entropy = {"entropy", .gradient_text = "-g * softmax($1) * (log_softmax($1) + $y)"};
    unsigned classes;
    tensor *t = enter_float_reduction(logits, entropy.name, TPN_AXES(-1), &classes);
    if (!t) return failed(logits.ctx);
    composite parent = begin_composite(logits.ctx, entropy, INPUTS(t));
    tpn_tensor x = tpn_cast(logits, TPN_F64);
    return tpn_end_composite(&parent, tpn_cast(expected_surprise(x, tpn_softmax(x, -1)), dtype_of(t)));
}

tpn_tensor tpn_cross_entropy_soft(tpn_tensor logits, tpn_tensor probabilities) {
    static const op soft = {"cross_entropy_soft",
                            .gradient_text =
                                "g * (softmax($1) * sum($2) - $2) / rows; -g * log_softmax($1) / rows"};
    tensor *t[2];
    tpn_context *ctx = enter_pair(soft.name, logits, probabilities, t);
    if (ctx->status) return failed(ctx);
    composite parent = begin_composite(ctx, soft, (inputs){2, t});
    tpn_tensor x = tpn_cast(logits, TPN_F64);
    return mean_loss(&parent, expected_surprise(x, tpn_cast(probabilities, TPN_F64)));
}
