/* Comparing elements, and choosing between them. */
#include "autograd/ops/ops.h"

static tpn_tensor compare(const char *call, formula f, tpn_tensor a, tpn_tensor b, bool swapped) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){a, b}, t);
    if (ctx->status || !tpn_check_same_dtype(t[0], t[1])) return failed(ctx);
    tensor *out = new_tensor(ctx, TPN_BOOL, tpn_broadcast(ctx, layout_of(t[0]), layout_of(t[1])));
    return handle_of(ctx, tpn_map_into(ctx, out, f, dtype_of(t[0]), INPUTS(t[swapped], t[!swapped])));
}

tpn_tensor tpn_eq(tpn_tensor a, tpn_tensor b) { return compare("eq", FORMULA_eq, a, b, false); }
tpn_tensor tpn_ne(tpn_tensor a, tpn_tensor b) { return compare("ne", FORMULA_ne, a, b, false); }
tpn_tensor tpn_lt(tpn_tensor a, tpn_tensor b) { return compare("lt", FORMULA_lt, a, b, false); }
tpn_tensor tpn_le(tpn_tensor a, tpn_tensor b) { return compare("le", FORMULA_le, a, b, false); }
tpn_tensor tpn_gt(tpn_tensor a, tpn_tensor b) { return compare("gt", FORMULA_lt, a, b, true); }
tpn_tensor tpn_ge(tpn_tensor a, tpn_tensor b) { return compare("ge", FORMULA_le, a, b, true); }
tpn_tensor tpn_isnan(tpn_tensor x) { return compare("isnan", FORMULA_ne, x, x, false); }

/* An integer tensor meets a number that it cannot hold in float64. */
static tpn_tensor compare_number(const char *call, formula f, tpn_tensor x, double c, bool swapped) {
    tensor *t = enter(x, call);
    if (!t) return failed(x.ctx);
    tpn_dtype compute = is_float(dtype_of(t)) || (rint(c) == c && fabs(c) < 0x1p63) ? dtype_of(t) : TPN_F64;
    tensor *both[] = {t, tpn_constant(x.ctx, compute, c)};
    return handle_of(x.ctx, tpn_map(x.ctx, TPN_BOOL, f, compute, INPUTS(both[swapped], both[!swapped])));
}

tpn_tensor tpn_eq_scalar(tpn_tensor x, double c) {
    return compare_number("eq_scalar", FORMULA_eq, x, c, false);
}
tpn_tensor tpn_ne_scalar(tpn_tensor x, double c) {
    return compare_number("ne_scalar", FORMULA_ne, x, c, false);
}
tpn_tensor tpn_lt_scalar(tpn_tensor x, double c) {
    return compare_number("lt_scalar", FORMULA_lt, x, c, false);
}
tpn_tensor tpn_le_scalar(tpn_tensor x, double c) {
    return compare_number("le_scalar", FORMULA_le, x, c, false);
}
tpn_tensor tpn_gt_scalar(tpn_tensor x, double c) {
    return compare_number("gt_scalar", FORMULA_lt, x, c, true);
}
tpn_tensor tpn_ge_scalar(tpn_tensor x, double c) {
    return compare_number("ge_scalar", FORMULA_le, x, c, true);
}

tpn_tensor tpn_isinf(tpn_tensor x) {
    tensor *t = enter(x, "isinf");
    return handle_of(x.ctx, t ? tpn_map(x.ctx, TPN_BOOL, FORMULA_isinf, dtype_of(t), INPUTS(t)) : NULL);
}

tpn_tensor tpn_logical_not(tpn_tensor x) {
    tensor *t = enter(x, "logical_not");
    return handle_of(x.ctx,
                     t ? tpn_map(x.ctx, TPN_BOOL, FORMULA_eq, dtype_of(t), INPUTS(t, NUMBER(0))) : NULL);
}

typedef struct {
    formula f;
    tpn_dtype compute;
} mask_args;

/* The op is linear in g, and its own gradient. */
static tpn_tensor masked_gradient(const request *r) {
    const mask_args *args = r->args;
    return r->input == 2 ? tpn_masked(args->f, args->compute, r->in[0], r->in[1], r->g->handle) : TPN_NONE;
}

tpn_tensor tpn_masked(formula f, tpn_dtype compute, tensor *a, tensor *b, tpn_tensor g) {
    static const op masked = {"mask", masked_gradient, SAVES_INPUTS,
                              .gradient_text = "0; 0; g where $1 matches $2", .elementwise = true};
    tensor *t = operand(g.ctx, g);
    if (!t) return failed(g.ctx);
    inputs in = INPUTS(a, b, t);
    tensor *out = tpn_map(g.ctx, dtype_of(t), f, compute, in);
    return record_with(g.ctx, &masked, out, in, &(mask_args){f, compute}, sizeof(mask_args));
}

static tpn_tensor where_gradient(const request *r) {
    tensor *picked_by = tpn_constant(r->ctx, dtype_of(r->g), r->input == 1);
    return tpn_masked(FORMULA_where_equal, dtype_of(r->g), r->in[0], picked_by, r->g->handle);
}

static const op where = {"where", where_gradient, SAVES_INDICES,
                         .gradient_text = "0; g where $1 holds; g where $1 does not hold",
                         .elementwise = true};

tpn_tensor tpn_where(tpn_tensor condition, tpn_tensor a, tpn_tensor b) {
    tensor *t[3];
    tpn_context *ctx = enter_all("where", 3, (tpn_tensor[]){condition, a, b}, t);
    if (!ctx->status && dtype_of(t[0]) != TPN_BOOL)
        tpn_fail(ctx, TPN_ERROR_DTYPE, "the condition is %s, not bool; compare it with something",
                 tpn_dtype_name(dtype_of(t[0])));
    if (ctx->status || !tpn_check_same_dtype(t[1], t[2])) return failed(ctx);
    inputs in = {3, t};
    return record(ctx, &where, tpn_map(ctx, dtype_of(t[1]), FORMULA_where, dtype_of(t[1]), in), in);
}

tpn_tensor tpn_hide_over(tpn_tensor x, tpn_tensor seen) {
    tensor *t[3] = {NULL, NULL, NULL};
    tpn_context *ctx = enter_all("where", 3, (tpn_tensor[]){seen, x, constant_like(x, -INF)}, t);
    return record_over(ctx, &where, t[1], FORMULA_where, (inputs){3, t});
}

tpn_tensor tpn_zero_where(tpn_tensor x, double number, tpn_tensor y) {
    tpn_tensor matches = tpn_eq(x, constant_like(x, number));
    return tpn_where(matches, constant_like(y, 0), y);
}
