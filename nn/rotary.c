/* Rotary positions. A turn is linear in x, and its gradient is the opposite turn. */
#include "autograd/ops/ops.h"
#include "tapeline/layers.h"

typedef struct {
    formula f;   /* FORMULA_turn, or FORMULA_chain_turn with its strong zeros */
    double sign; /* 1, or -1 for the opposite turn */
} turn_args;

typedef struct {
    tpn_tensor a, b;
} pair_halves;

static pair_halves halves_of(tpn_tensor x) {
    int64_t half = tpn_dim(x, -1) / 2;
    return (pair_halves){tpn_slice(x, -1, 0, half, 1), tpn_slice(x, -1, half, TPN_END, 1)};
}

static tpn_tensor turned_pairs(tensor *x, tensor *cosine, tensor *sine, turn_args args);

static tpn_tensor turn_gradient(const request *r) {
    double sign = ((const turn_args *)r->args)->sign;
    if (r->input == 0) return turned_pairs(r->g, r->in[1], r->in[2], (turn_args){FORMULA_chain_turn, -sign});
    pair_halves x = halves_of(upcast(r->in[0])), g = halves_of(upcast(r->g));
    tpn_tensor of_a = tpn_chain_mul(r->input == 1 ? g.a : g.b, x.a);
    tpn_tensor of_b = tpn_chain_mul(r->input == 1 ? g.b : g.a, x.b);
    return r->input == 1 ? tpn_add(of_a, of_b) : sign > 0 ? tpn_sub(of_a, of_b) : tpn_sub(of_b, of_a);
}

static const op rotary_op = {"rotary", turn_gradient, SAVES_INPUTS,
                             .gradient_text = "g, turned back; g . $1 in each pair; $1 x g in each pair"};

/* One map for each half of the result. */
static tpn_tensor turned_pairs(tensor *x, tensor *cosine, tensor *sine, turn_args args) {
    tpn_context *ctx = x->handle.ctx;
    tensor *out = new_tensor(ctx, dtype_of(x), layout_of(x));
    if (!out) return failed(ctx);
    region_mark mark = region_position(&ctx->scoped);
    pair_halves from = halves_of(x->handle), to = halves_of(out->handle);
    tensor *a = operand(ctx, from.a), *b = operand(ctx, from.b);
    tpn_map_into(ctx, operand(ctx, to.a), args.f, dtype_of(x),
                 INPUTS(a, b, cosine, sine, NUMBER(-args.sign)));
    tpn_map_into(ctx, operand(ctx, to.b), args.f, dtype_of(x), INPUTS(b, a, cosine, sine, NUMBER(args.sign)));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return record_with(ctx, &rotary_op, out, INPUTS(x, cosine, sine), &args, sizeof args);
}

static bool check_pairs(const tensor *x, const tensor *cosine, const tensor *sine) {
    tpn_context *ctx = x->handle.ctx;
    layout half = *layout_of(x);
    if (half.rank == 0 || half.dim[half.rank - 1] % 2)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, but needs a last axis of even size",
                        SHAPE_TEXT(&half));
    half.dim[half.rank - 1] /= 2;
    if (tpn_check_broadcasts_to(ctx, layout_of(cosine), &half) &&
        tpn_check_broadcasts_to(ctx, layout_of(sine), &half))
        return true;
    tpn_explain(ctx, "cos and sin have an entry for each pair of x %s", SHAPE_TEXT(layout_of(x)));
    return false;
}

tpn_tensor tpn_rotary(tpn_tensor x, tpn_tensor cos, tpn_tensor sin) {
    tensor *t[3];
    tpn_context *ctx = enter_all(rotary_op.name, 3, (tpn_tensor[]){x, cos, sin}, t);
    if (ctx->status || !tpn_check_float(ctx, dtype_of(t[0])) || !check_computes_alike(t[0], t[1]) ||
        !check_computes_alike(t[0], t[2]) || !check_pairs(t[0], t[1], t[2]))
        return failed(ctx);
    return finish(turned_pairs(t[0], t[1], t[2], (turn_args){FORMULA_turn, 1}), rotary_op.name);
}

tpn_tensor tpn_rotary_angles(tpn_tensor positions, int64_t width, double base) {
    static const op angles = {"rotary_angles", .gradient_text = "the sum of g times the frequencies"};
    tpn_context *ctx = positions.ctx;
    tensor *t = enter(positions, angles.name);
    if (!t || !tpn_check_number(ctx, dtype_of(t))) return failed(ctx);
    if (width < 0 || width % 2)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the width must be even and 0 or more, not %lld", (long long)width);
    if (!(base >= FLT_MIN && base <= FLT_MAX))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the base must be finite and above 0, not %g", base);

    composite parent = begin_composite(ctx, angles, INPUTS(t));
    int64_t pairs = width / 2;
    tensor *frequencies = operand(ctx, tpn_arange(ctx, TPN_F32, pairs));
    tpn_map_into(ctx, frequencies, FORMULA_div, TPN_F32, INPUTS(frequencies, NUMBER((double)pairs)));
    tpn_map_into(ctx, frequencies, FORMULA_pow, TPN_F32, INPUTS(NUMBER(base), frequencies));
    tpn_map_into(ctx, frequencies, FORMULA_div, TPN_F32, INPUTS(NUMBER(1), frequencies));
    tpn_tensor column = tpn_unsqueeze(tpn_cast(positions, TPN_F32), -1);
    return tpn_end_composite(&parent, tpn_mul(column, handle_of(ctx, frequencies)));
}
