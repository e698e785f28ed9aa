/* Sampling as a race: each class waits an exponential time, and the largest probability / wait wins. That
 * needs no running sum and no search. */
#include "autograd/ops/ops.h"
#include "src/random.h"
#include "tapeline/training.h"

/* The draws are in float64, for the short waits by which rare classes win. */
static tpn_tensor waits_from(tpn_tensor uniform) {
    tpn_context *ctx = uniform.ctx;
    return handle_of(ctx,
                     tpn_map(ctx, TPN_F64, FORMULA_exponential_wait, TPN_F64, INPUTS(operand(ctx, uniform))));
}

/* The first largest score, or -1 where none is above the floor. */
static tpn_tensor winner_above(tpn_tensor scores, double floor) {
    tpn_indexed best = tpn_max_indexed(scores, -1);
    tpn_tensor found = tpn_gt(best.values, constant_like(best.values, floor));
    return tpn_where(found, best.indices, constant_like(best.indices, -1));
}

static tpn_tensor probabilities_of(tpn_tensor logits, double temperature) {
    return tpn_softmax(tpn_div_scalar(tpn_cast(logits, TPN_F64), temperature), -1);
}

/* Of falling probabilities, keeps each one while those before it add up to less than top_p. */
static tpn_tensor nucleus_of(tpn_tensor falling, double top_p) {
    tpn_tensor before = tpn_pad(tpn_cumsum(tpn_slice(falling, -1, 0, -1, 1), -1), -1, 1, 0, 0);
    return tpn_where(tpn_lt_scalar(before, top_p), falling, constant_like(falling, 0));
}

static tpn_tensor race(tpn_tensor probabilities, tpn_tensor uniform) {
    return winner_above(tpn_div(probabilities, waits_from(uniform)), 0);
}

/* Only these classes [rows, k] of the logits [rows, count] run, with these probabilities, each with the wait
 * that it would have in a race of all. */
static tpn_tensor race_among(tpn_tensor logits, tpn_tensor classes, tpn_tensor probabilities) {
    tpn_context *ctx = logits.ctx;
    tpn_tensor rows = tpn_unsqueeze(tpn_arange(ctx, TPN_I64, tpn_dim(logits, 0)), 1);
    tensor *positions = operand(ctx, tpn_add(tpn_mul_scalar(rows, (double)tpn_dim(logits, 1)), classes));
    if (!positions) return failed(ctx);
    tensor *uniform = tpn_fill_uniform_at(ctx, new_tensor(ctx, TPN_F64, layout_of(positions)), positions,
                                          tpn_numel(logits));
    tpn_tensor winners = race(probabilities, handle_of(ctx, uniform));
    tpn_tensor drawn = tpn_squeeze(tpn_gather(classes, 1, tpn_unsqueeze(tpn_clamp(winners, 0, INF), 1)), 1);
    return tpn_where(tpn_lt(winners, constant_like(winners, 0)), winners, drawn);
}

static tpn_tensor draw_classes(tpn_tensor logits, double temperature, tpn_sample_options o) {
    int64_t count = tpn_dim(logits, -1), k = o.top_k == 0 ? count : least_i64(o.top_k, count);
    if (temperature == 0 || count == 0) return winner_above(logits, -INF);
    bool has_nucleus = o.top_p > 0 && o.top_p < 1;
    if (k == count && !has_nucleus) {
        tpn_tensor uniform = tpn_rand(logits.ctx, TPN_F64, tpn_shape_of(logits));
        return race(probabilities_of(logits, temperature), uniform);
    }
    tpn_tensor rows = tpn_reshape(logits, TPN_SHAPE(tpn_numel(logits) / count, count));
    if (has_nucleus) {
        tpn_indexed best = tpn_topk(rows, 1, k);
        return race_among(rows, best.indices,
                          nucleus_of(probabilities_of(best.values, temperature), o.top_p));
    }
    tpn_tensor classes = tpn_positions_of_largest(rows, k);
    return race_among(rows, classes, probabilities_of(tpn_gather(rows, 1, classes), temperature));
}

tpn_tensor tpn_sample(tpn_tensor logits, double temperature, const tpn_sample_options *options) {
    tpn_context *ctx = logits.ctx;
    unsigned classes;
    tensor *t = enter_float_reduction(logits, "sample", TPN_AXES(-1), &classes);
    if (!t) return failed(ctx);
    tpn_sample_options o = options ? *options : (tpn_sample_options){0};
    if (!(temperature >= 0 && temperature < INF))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the temperature must be finite and 0 or more, not %g",
                 temperature);
    if (o.top_k < 0)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "top_k must be 0 or more, not %lld", (long long)o.top_k);
    if (!(o.top_p >= 0 && o.top_p <= 1))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "top_p must be from 0 to 1, not %g", o.top_p);

    tensor *drawn =
        new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, tpn_reduced_shape(layout_of(t), classes, false)));
    if (!drawn) return failed(ctx);
    composite parent = begin_composite(ctx, (op){.name = "sample"}, INPUTS(t));
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor winners = draw_classes(upcast(t), temperature, o);
    tpn_copy(drawn->handle, tpn_reshape(winners, shape_of(layout_of(drawn))));
    tpn_end(scope);
    return tpn_end_composite(&parent, handle_of(ctx, drawn));
}
