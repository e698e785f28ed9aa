/* Random tensors. The stream's state lives on the device, and each element is one or two of its draws. */
#include "src/random.h"

void tpn_seed(tpn_context *ctx, uint64_t seed) {
    if (begin_call(ctx, "seed"))
        tpn_map_over(ctx, ctx->random_state, FORMULA_copy, TPN_I64, INPUTS(INTEGER((int64_t)scramble(seed))));
}

static void skip(tpn_context *ctx, int64_t draws) {
    tpn_map_over(ctx, ctx->random_state, FORMULA_skip_draws, TPN_I64,
                 INPUTS(ctx->random_state, INTEGER(draws)));
}

/* As many bits as the dtype has, so that nothing rounds up to 1. */
tensor *tpn_fill_uniform_at(tpn_context *ctx, tensor *t, tensor *positions, int64_t count) {
    static const int precision[] = {[TPN_F32] = 24, [TPN_F64] = 53, [TPN_F16] = 11, [TPN_BF16] = 8};
    if (ctx->status) return NULL;
    int bits = precision[dtype_of(t)];
    tpn_map_into(ctx, t, FORMULA_draw_bits, TPN_I64, INPUTS(ctx->random_state, positions, INTEGER(bits)));
    skip(ctx, count);
    return tpn_map_into(ctx, t, FORMULA_mul, dtype_of(t), INPUTS(t, NUMBER(two_to_f64(-bits))));
}

tensor *tpn_fill_uniform(tpn_context *ctx, tensor *t) {
    return t ? tpn_fill_uniform_at(ctx, t, OFFSETS(layout_of(t)), count_of(t)) : NULL;
}

tensor *tpn_fill_normal(tpn_context *ctx, tensor *t) {
    if (!t) return NULL;
    tensor state = *ctx->random_state;
    state.view.dtype = TPN_F64; /* the same bits, as a formula's inputs all have one type */
    tpn_map_into(ctx, t, FORMULA_normal, TPN_F64,
                 INPUTS(&state, OFFSETS(layout_of(t)), NUMBER((double)count_of(t))));
    skip(ctx, 2 * count_of(t));
    return t;
}

static tensor *begin_floats(const char *call, tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    if (!begin_call(ctx, call) || !tpn_check_float(ctx, dtype)) return NULL;
    return new_tensor(ctx, dtype, tpn_new_layout(ctx, shape));
}

tpn_tensor tpn_rand(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    return handle_of(ctx, tpn_fill_uniform(ctx, begin_floats("rand", ctx, dtype, shape)));
}

tpn_tensor tpn_randn(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape) {
    return handle_of(ctx, tpn_fill_normal(ctx, begin_floats("randn", ctx, dtype, shape)));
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
