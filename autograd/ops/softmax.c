/* logsumexp, softmax, log_softmax and cross entropy. backends/math/softmax.h has the formulas. */
#include "autograd/ops/ops.h"

/* For each slice: its maximum, how many entries tie for it, and the others' sum of exp(x - max). */
typedef struct {
    unsigned axes;
    tensor *max, *ties, *rest;
} softmax_parts;

/* The exponentials are in the type that `precision` computes in. */
static softmax_parts softmax_parts_of(tensor *x, unsigned axes, tpn_dtype precision) {
    tpn_context *ctx = x->handle.ctx;
    tpn_dtype compute = compute_type(dtype_of(x));
    reduced best =
        tpn_reduce(ctx, (reducer){REDUCE_max_ties, compute, compute, compute, axes}, INPUTS(x, NUMBER(1)));
    tensor *rest = reduce_to_f64(ctx, REDUCE_softmax_rest, precision, axes, INPUTS(x, best.value));
    return (softmax_parts){axes, best.value, best.second, rest};
}

static tpn_tensor normalised(const op *o, formula f, tensor *x, unsigned axes) {
    tpn_context *ctx = x->handle.ctx;
    softmax_parts t = softmax_parts_of(x, axes, dtype_of(x));
    tensor *out = tpn_map(ctx, dtype_of(x), f, f == FORMULA_softmax ? dtype_of(x) : TPN_F64,
                          INPUTS(x, t.max, t.ties, t.rest));
    return record_with(ctx, o, out, INPUTS(x), &t, sizeof t);
}

/* A slice whose entries are all absent has no gradient. */
static tpn_tensor unless_absent(const softmax_parts *t, tpn_tensor g) {
    return tpn_zero_where(t->max->handle, -INF, g);
}

static tensor *pivot_of(const request *r, tpn_dtype compute) {
    const softmax_parts *t = r->args;
    tensor *sum = reduce_to_f64(r->ctx, REDUCE_sum_at_max, compute, t->axes, INPUTS(r->in[0], t->max, r->g));
    return tpn_map(r->ctx, compute_type(compute), FORMULA_pivot, TPN_F64, INPUTS(sum, t->ties));
}

/* y (g - sum(g y)), about the pivot, for the softmax y of the op's input. */
static tpn_tensor through_softmax(const request *r, tpn_tensor probabilities) {
    tpn_tensor y = tpn_cast(probabilities, TPN_F64), pivot = handle_of(r->ctx, pivot_of(r, TPN_F64));
    tpn_tensor g = tpn_sub(tpn_cast(r->g->handle, TPN_F64), pivot);
    return tpn_chain_mul(
        y, tpn_sub(g, tpn_sum(tpn_chain_mul(g, y), kept_axes(((const softmax_parts *)r->args)->axes))));
}

static tpn_tensor softmax_gradient(const request *r) {
    if (r->ctx->recording) return through_softmax(r, r->out->handle);
    tpn_dtype compute = compute_type(dtype_of(r->g));
    reducer dot = {REDUCE_pivoted_dot, compute, compute, .axes = ((const softmax_parts *)r->args)->axes};
    tensor *pivot = pivot_of(r, compute), *mean = tpn_reduce(r->ctx, dot, INPUTS(r->out, r->g, pivot)).value;
    inputs in = INPUTS(r->out, r->g, pivot, mean);
    return handle_of(r->ctx, tpn_map_into(r->ctx, gradient_buffer(r), FORMULA_softmax_gradient, compute, in));
}

tpn_tensor tpn_softmax_over(tpn_tensor x, unsigned axes) {
    static const op softmax_op = {"softmax", softmax_gradient, SAVES_BOTH,
                                  .gradient_text = "$y * (g - sum(g * $y))"};
    tensor *t = operand(x.ctx, x);
    return t ? normalised(&softmax_op, FORMULA_softmax, t, axes) : failed(x.ctx);
}

tpn_tensor tpn_softmax(tpn_tensor x, int axis) {
    unsigned mask;
    return enter_float_reduction(x, "softmax", TPN_AXES(axis), &mask) ? tpn_softmax_over(x, mask)
                                                                      : failed(x.ctx);
}

static tpn_tensor excess_gradient(const request *r) {
    return through_softmax(r, tpn_softmax_over(r->in[0]->handle, ((const softmax_parts *)r->args)->axes));
}

/* softmax(x) w - v in float64. A probability that is nearly 1 is taken as 1 plus its excess, so that it can
 * meet a v that is nearly w without cancelling. */
static tpn_tensor softmax_minus(tensor *x, const softmax_parts *t, tpn_tensor w, tpn_tensor v) {
    static const op excess = {"softmax", excess_gradient, SAVES_INPUTS, .gradient_text = "as for softmax"};
    tensor *wide = operand(w.ctx, tpn_cast(x->handle, TPN_F64));
    if (!wide) return failed(w.ctx);
    tpn_tensor over = normalised(&excess, FORMULA_softmax_excess, wide, t->axes);
    tensor *part = tpn_map(w.ctx, TPN_F64, FORMULA_div, TPN_F64, INPUTS(NUMBER(1), t->ties));
    tensor *level = tpn_map(w.ctx, TPN_F64, FORMULA_where_equal, TPN_F64, INPUTS(x, t->max, part));
    tpn_tensor coarse = tpn_sub(tpn_chain_mul(handle_of(w.ctx, level), w), v);
    return unless_absent(t, tpn_add(coarse, tpn_chain_mul(over, w)));
}

/* g - softmax(x) sum(g) */
static tpn_tensor log_softmax_gradient(const request *r) {
    const softmax_parts *t = r->args;
    tpn_tensor minus_g = tpn_neg(tpn_cast(r->g->handle, TPN_F64));
    return softmax_minus(r->in[0], t, tpn_sum(minus_g, kept_axes(t->axes)), minus_g);
}

tpn_tensor tpn_log_softmax(tpn_tensor x, int axis) {
    static const op log_softmax_op = {"log_softmax", log_softmax_gradient, SAVES_INPUTS,
                                      .gradient_text = "g - softmax($1) * sum(g)"};
    unsigned mask;
    tensor *t = enter_float_reduction(x, "log_softmax", TPN_AXES(axis), &mask);
    return t ? normalised(&log_softmax_op, FORMULA_log_softmax, t, mask) : failed(x.ctx);
}

/* g softmax(x) */
static tpn_tensor logsumexp_gradient(const request *r) {
    unsigned axes = *(const unsigned *)r->args;
    tpn_tensor probabilities = tpn_softmax_over(upcast(r->in[0]), axes);
    return tpn_chain_mul(tpn_cast(tpn_restore_axes(r, axes), compute_type(dtype_of(r->g))), probabilities);
}

tpn_tensor tpn_logsumexp(tpn_tensor x, tpn_axes axes) {
    static const op logsumexp = {"logsumexp", logsumexp_gradient, SAVES_INPUTS,
                                 .tangent = tpn_reduction_tangent, .gradient_text = "g * softmax($1)"};
    unsigned mask;
    tensor *in = enter_float_reduction(x, "logsumexp", axes, &mask);
    if (!in) return failed(x.ctx);
    softmax_parts t = softmax_parts_of(in, mask, TPN_F64); /* as the logarithm may all but cancel the max */
    tensor *out = tpn_map(x.ctx, dtype_of(in), FORMULA_logsumexp, TPN_F64, INPUTS(t.max, t.ties, t.rest));
    return record_with(x.ctx, &logsumexp, tpn_drop_axes(x.ctx, out, mask, axes.keep), INPUTS(in), &mask,
                       sizeof mask);
}

/* ---- Cross entropy. Its inputs on the tape are the logits, and the labels as a column. ---- */

typedef struct {
    softmax_parts t;
    tensor *counted; /* the rows that are not ignored */
} cross_entropy_args;

/* (softmax(x) - one_hot) g / counted */
static tpn_tensor cross_entropy_gradient(const request *r) {
    const cross_entropy_args *a = r->args;
    tpn_context *ctx = r->ctx;
    tensor *x = r->in[0], *labels = r->in[1], *columns = tpn_positions(x, rank_of(x) - 1);
    if (!ctx->recording) {
        inputs in = INPUTS(x, a->t.max, a->t.ties, a->t.rest, columns, labels, r->g, a->counted);
        return handle_of(ctx, tpn_map(ctx, dtype_of(x), FORMULA_cross_entropy_gradient, TPN_F64, in));
    }
    tpn_tensor one_hot = handle_of(ctx, tpn_map(ctx, TPN_F64, FORMULA_eq, TPN_I64, INPUTS(columns, labels)));
    tpn_tensor weight = tpn_div(tpn_cast(r->g->handle, TPN_F64), a->counted->handle);
    weight = tpn_zero_where(tpn_cast(labels->handle, TPN_I64), TPN_IGNORE_LABEL, weight);
    return tpn_chain_mul(weight, softmax_minus(x, &a->t, constant_like(one_hot, 1), one_hot));
}

static bool check_labels(const tensor *logits, const tensor *labels) {
    layout rows = *layout_of(logits);
    if (--rows.rank >= 0 && same_shape(&rows, layout_of(labels))) return tpn_check_indices(labels);
    return tpn_fail(logits->handle.ctx, TPN_ERROR_SHAPE,
                    "the labels are %s, but need the shape of the logits %s without its last axis",
                    SHAPE_TEXT(layout_of(labels)), SHAPE_TEXT(layout_of(logits)));
}

tpn_tensor tpn_cross_entropy_as(const char *call, tpn_tensor logits, tpn_tensor labels) {
    static const op cross_entropy_op = {"cross_entropy", cross_entropy_gradient, SAVES_INPUTS,
                                        .gradient_text = "g * (softmax($1) - one_hot($2)) / rows"};
    tensor *in[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){logits, labels}, in);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(in[0])) || !check_labels(in[0], in[1]))
        return failed(ctx);
    composite parent = begin_composite(ctx, cross_entropy_op, (inputs){2, in});
    tensor *x = in[0], *column = operand(ctx, tpn_unsqueeze(labels, -1));
    if (!begin_call(ctx, call)) return tpn_end_composite(&parent, failed(ctx));

    int classes = rank_of(x) - 1;
    unsigned all = all_axes(rank_of(x));
    tensor *picked = tpn_pick(x, column);
    cross_entropy_args a = {softmax_parts_of(x, 1U << classes, dtype_of(x)), NULL};
    a.counted = reduce_to_f64(ctx, REDUCE_counted_labels, TPN_F64, all, INPUTS(column));
    tensor *losses = tpn_map(ctx, TPN_F64, FORMULA_cross_entropy, TPN_F64,
                             INPUTS(picked, a.t.max, a.t.ties, a.t.rest, column));
    tensor *sum = reduce_to_f64(ctx, REDUCE_sum, TPN_F64, all, INPUTS(losses));
    tensor *out = tpn_drop_axes(ctx, tpn_map(ctx, dtype_of(x), FORMULA_div, TPN_F64, INPUTS(sum, a.counted)),
                                all, false);
    return tpn_end_composite(&parent,
                             record_with(ctx, &cross_entropy_op, out, INPUTS(x, column), &a, sizeof a));
}

tpn_tensor tpn_cross_entropy(tpn_tensor logits, tpn_tensor labels) {
    return tpn_cross_entropy_as("cross_entropy", logits, labels);
}
