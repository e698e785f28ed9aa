/* Products, by halving the entries with plain multiplications, which have every derivative right. */
#include "autograd/ops/ops.h"

static tpn_tensor shifted_gradient(const request *r);

/* a b 2^shift, in float64, for a constant shift. */
static tpn_tensor shifted(tpn_context *ctx, tensor *a, tensor *b, tensor *shift, bool strong_zero) {
    static const op product = {"prod", shifted_gradient, SAVES_INPUTS, .gradient_text = "g * $2; g * $1",
                               .internal_inputs = 1};
    tensor *out =
        tpn_map(ctx, TPN_F64, FORMULA_shifted_product, TPN_F64, INPUTS(a, b, shift, NUMBER(strong_zero)));
    return record(ctx, &product, out, INPUTS(a, b, shift));
}

static tpn_tensor shifted_gradient(const request *r) {
    return shifted(r->ctx, r->g, r->in[!r->input], r->in[2], true);
}

/* A partial product that strays too far from 1 is brought back by a power of two, and `removed` sums those
 * exponents for each column. */
typedef struct {
    double range; /* of the exponents that may stay; 0 for integers, which wrap around */
    tpn_tensor removed;
} exponents;

static tpn_tensor times(tpn_tensor a, tpn_tensor b, exponents *l) {
    if (l->range == 0) return tpn_mul(a, b);
    tensor *t[2];
    tpn_context *ctx = enter_all("prod", 2, (tpn_tensor[]){a, b}, t);
    tensor *shift = tpn_map(ctx, TPN_F64, FORMULA_recentring, TPN_F64, INPUTS(t[0], t[1], NUMBER(l->range)));
    l->removed = tpn_sub(l->removed, tpn_sum(handle_of(ctx, shift), TPN_KEEP(0)));
    return shifted(ctx, t[0], t[1], shift, false);
}

tpn_tensor tpn_prod(tpn_tensor x, tpn_axes axes) {
    static const op prod = {"prod", .gradient_text = "g * the product of the other elements"};
    tensor *t = enter(x, "prod");
    unsigned mask;
    if (!t || !tpn_check_axes(x.ctx, layout_of(t), axes, &mask)) return failed(x.ctx);
    tpn_axes order = kept_axes(mask), others = kept_axes(all_axes(rank_of(t)) & ~mask);
    for (int i = 0; i < others.count; i++)
        order.axis[order.count++] = others.axis[i];
    bool floats = is_float(dtype_of(t));
    int64_t n = tpn_count_along(layout_of(t), mask), results = tpn_count_along(layout_of(t), ~mask);
    composite parent = begin_composite(x.ctx, prod, INPUTS(t));
    tpn_tensor rows =
        tpn_reshape(tpn_cast(tpn_permute(x, order), floats ? TPN_F64 : TPN_I64), TPN_SHAPE(n, results));

    tpn_tensor product = tpn_add_scalar(tpn_sum(tpn_slice(rows, 0, 0, 0, 1), TPN_KEEP(0)), 1);
    /* A partial product's gradient is the result over it, and the range leaves a margin for that too. */
    exponents l = {!floats ? 0 : dtype_of(t) == TPN_F64 ? 1000 : 500, constant_like(product, 0)};
    for (; n > 0; n /= 2) {
        if (n % 2) product = times(product, tpn_slice(rows, 0, n - 1, n, 1), &l);
        tpn_tensor evens = tpn_slice(rows, 0, 0, n - 1, 2);
        rows = times(evens, tpn_slice(rows, 0, 1, n, 2), &l);
    }
    tensor *one = tpn_constant(x.ctx, TPN_F64, 1);
    if (floats) product = shifted(x.ctx, operand(x.ctx, product), one, operand(x.ctx, l.removed), false);
    product = tpn_reshape(product, tpn_reduced_shape(layout_of(t), mask, axes.keep));
    return tpn_end_composite(&parent, tpn_cast(product, floats ? dtype_of(t) : TPN_I64));
}
