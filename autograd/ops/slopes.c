#include "autograd/ops/slopes.h"

/* An infinite bound means "none" to an integer clamp. */
static tensor *number_operand(tpn_context *ctx, const elementwise_op *e, tpn_dtype dtype, double number) {
    bool whole = rint(number) == number && (fabs(number) < 0x1p63 || e->value == FORMULA_clamp);
    if (is_float(dtype) || whole) return tpn_constant(ctx, dtype, number);
    return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                    "%g is not a whole number that a tensor of %s can take; cast it to a float", number,
                    tpn_dtype_name(dtype));
}

INLINE tpn_tensor apply(const elementwise_op *e, int count, int arity, const tpn_tensor *x,
                        const double *numbers) {
    tensor *t[3] = {NULL};
    tpn_context *ctx = enter_all(e->op.name, count, x, t);
    if (ctx->status) return failed(ctx);
    tpn_dtype dtype = dtype_of(t[0]);
    if (!is_float(dtype) && e->takes == FLOATS) tpn_check_float(ctx, dtype);
    if (!is_float(dtype) && e->takes == NUMBERS) tpn_check_number(ctx, dtype);
    for (int i = 1; i < count; i++)
        if (dtype_of(t[i]) != dtype) tpn_check_same_dtype(t[0], t[i]);
    for (int i = count; i < arity; i++)
        t[i] = number_operand(ctx, e, dtype, numbers[i - count]);

    inputs in = {arity, t};
    return record_with(ctx, &e->op, tpn_map(ctx, dtype, e->value, dtype, in), in, e, 0);
}

/* The common counts are constants, which unrolls the loops. Gain: 3% on one-element ops. */
tpn_tensor tpn_apply(const elementwise_op *e, int count, const tpn_tensor *x, const double *numbers) {
    if (e->arity == 1) return apply(e, 1, 1, x, NULL);
    if (e->arity == 2 && count == 2) return apply(e, 2, 2, x, NULL);
    return apply(e, count, e->arity, x, numbers);
}

/* g times the slope, by one kernel, into `out` or else a new tensor. */
static tensor *times_slope(tpn_context *ctx, const elementwise_op *e, int input, tensor *const *x, tensor *g,
                           tpn_dtype dtype, tensor *out) {
    tensor *t[4];
    for (int i = 0; i < e->arity; i++)
        t[i] = x[i];
    t[e->arity] = g;
    inputs in = {e->arity + 1, t};
    formula f = e->gradients[input];
    return out ? tpn_map_into(ctx, out, f, dtype, in) : tpn_map(ctx, dtype, f, dtype, in);
}

typedef struct {
    const elementwise_op *of;
    int input;
} slope_args;

static tpn_tensor gradient_of_slope(const request *r) {
    const slope_args *args = r->args;
    second_request c = {.slope = r->out->handle, .first = args->input, .second = r->input};
    for (int i = 0; i < args->of->arity; i++)
        c.in[i] = r->in[i]->handle;
    tpn_tensor second_derivative = args->of->second_derivative ? args->of->second_derivative(&c) : TPN_NONE;
    return is_none(second_derivative) ? TPN_NONE : tpn_chain_mul(r->g->handle, second_derivative);
}

tpn_tensor tpn_slope(const elementwise_op *e, int input, const tpn_tensor *x) {
    static const op slope = {"slope", gradient_of_slope, SAVES_BOTH,
                             .gradient_text = "g * the second derivative", .elementwise = true};
    tensor *t[3] = {NULL};
    tpn_context *ctx = enter_all(e->op.name, e->arity, x, t);
    if (ctx->status) return failed(ctx);
    tensor *out = times_slope(ctx, e, input, t, NUMBER(1), dtype_of(t[0]), NULL);
    return record_with(ctx, &slope, out, (inputs){e->arity, t}, &(slope_args){e, input}, sizeof(slope_args));
}

/* Both ways give the same bits: the slope comes from one formula, and is rounded only with the product. The
 * tangents of a forward sweep, which have one more axis, share one slope. */
tpn_tensor tpn_slope_gradient(const request *r) {
    const elementwise_op *e = r->args;
    if (!r->ctx->recording && !r->tangents) {
        return handle_of(r->ctx,
                         times_slope(r->ctx, e, r->input, r->in, r->g, dtype_of(r->g), gradient_buffer(r)));
    }
    tpn_tensor x[3] = {0};
    for (int i = 0; i < e->arity; i++)
        x[i] = upcast(r->in[i]);
    bool is_product = e->gradients[0] == FORMULA_mul_gradient0;
    tpn_tensor g = upcast(r->g), slope = is_product ? x[!r->input] : tpn_slope(e, r->input, x);
    return tpn_cast(tpn_chain_mul(g, slope), dtype_of(r->g));
}
