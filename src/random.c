/* Random tensors. The stream's state lives on the device, and each element is one or two of its draws. */
#include "src/compute.h"

void tpn_seed(tpn_context *ctx, uint64_t seed) {
    if (begin_call(ctx, "seed"))
        tpn_map_over(ctx, ctx->random_state, FORMULA_copy, TPN_I64, INPUTS(INTEGER((int64_t)scramble(seed))));
}

static void skip(tpn_context *ctx, int64_t draws) {
    tpn_map_over(ctx, ctx->random_state, FORMULA_skip_draws, TPN_I64,
                 INPUTS(ctx->random_state, INTEGER(draws)));
}

/* The leading bits of the next draws, as whole numbers, which `out` must hold exactly. */
static tensor *draw_bits(tpn_context *ctx, tensor *out, int bits) {
    if (ctx->status) return NULL;
    tpn_map_into(ctx, out, FORMULA_draw_bits, TPN_I64,
                 INPUTS(ctx->random_state, OFFSETS(layout_of(out)), INTEGER(bits)));
    skip(ctx, count_of(out));
    return out;
}

static tensor *begin_floats(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    if (!begin_call(ctx, call) || !tpn_check_float(ctx, dtype)) return NULL;
    return new_tensor(ctx, dtype, tpn_new_layout(ctx, shape));
}

/* As many bits as the dtype has, so that nothing rounds up to 1. */
tpn_tensor tpn_rand(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    static const int precision[] = {[TPN_F32] = 24, [TPN_F64] = 53, [TPN_F16] = 11, [TPN_BF16] = 8};
    tensor *t = begin_floats("rand", ctx, dtype, shape);
    if (!t) return failed(ctx);
    draw_bits(ctx, t, precision[dtype]);
    return handle_of(
        ctx, tpn_map_into(ctx, t, FORMULA_mul, dtype, INPUTS(t, NUMBER(two_to_f64(-precision[dtype])))));
}

tpn_tensor tpn_randn(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    tensor *t = begin_floats("randn", ctx, dtype, shape);
    if (!t) return failed(ctx);
    region_mark mark = region_position(&ctx->scoped);
    tensor *radius = new_tensor(ctx, TPN_F64, layout_of(t)), *angle = new_tensor(ctx, TPN_F64, layout_of(t));
    draw_bits(ctx, radius, 53);
    draw_bits(ctx, angle, 53);
    tpn_map_into(ctx, t, FORMULA_normal, TPN_F64, INPUTS(radius, angle));
    tpn_rewind(ctx, &ctx->scoped, mark);
    return handle_of(ctx, t);
}

tpn_tensor tpn_randint(tpn_context *ctx, tpn_shape shape, int64_t low, int64_t high) {
    if (!begin_call(ctx, "randint")) return failed(ctx);
    if (low >= high)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "[%lld, %lld) is empty", (long long)low, (long long)high);
    const layout *l = tpn_new_layout(ctx, shape);
    tensor *t = tpn_map(ctx, TPN_I64, FORMULA_draw_between, TPN_I64,
                        INPUTS(ctx->random_state, OFFSETS(l), INTEGER(low), INTEGER(high)));
    if (t) skip(ctx, count_of(t));
    return handle_of(ctx, t);
}

tpn_tensor tpn_randperm(tpn_context *ctx, int64_t n) {
    if (!begin_call(ctx, "randperm")) return failed(ctx);
    const layout *l = tpn_new_layout(ctx, TPN_SHAPE(n));
    tensor *t =
        tpn_map(ctx, TPN_I64, FORMULA_shuffled, TPN_I64, INPUTS(ctx->random_state, OFFSETS(l), INTEGER(n)));
    skip(ctx, 1);
    return handle_of(ctx, t);
}
