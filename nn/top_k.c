#include "nn/top_k.h"

static tensor *map_i64(tpn_context *ctx, formula f, inputs in) {
    return tpn_map(ctx, TPN_I64, f, TPN_I64, in);
}

static reducer counting_along(int axis) {
    return (reducer){REDUCE_count_above, TPN_I64, TPN_I64, .axes = 1U << axis};
}

/* ---- Listing, by a tournament ----
 * Deal a row's keys into groups. Its k largest all lie in the k groups whose maxima are largest, and finding
 * those is the same task on a shorter row. */

bool tpn_can_list_top(tpn_tensor x, int64_t k) {
    return tpn_dtype_of(x) == TPN_F32 && tpn_dim(x, 1) <= INT32_MAX && k * k <= 8 * tpn_dim(x, 1);
}

/* The k largest keys of each short row, in order. A key's place is the number of keys above it. */
static tpn_tensor first_by_counting(tpn_tensor keys, int64_t k) {
    tpn_context *ctx = keys.ctx;
    inputs pairs = INPUTS(operand(ctx, tpn_unsqueeze(keys, 1)), operand(ctx, tpn_unsqueeze(keys, 2)));
    tensor *places = tpn_drop_axes(ctx, tpn_reduce(ctx, counting_along(2), pairs).value, 1U << 2, false);
    tpn_tensor zeros = tpn_expand(constant_like(keys, 0), tpn_shape_of(keys));
    return tpn_slice(tpn_scatter_add(zeros, 1, handle_of(ctx, places), keys), 1, 0, k, 1);
}

static tpn_tensor positions_of(tpn_tensor keys, int64_t modulus) {
    tpn_context *ctx = keys.ctx;
    return handle_of(ctx, map_i64(ctx, FORMULA_key_position, INPUTS(operand(ctx, keys), INTEGER(modulus))));
}

/* The same for long rows. Group j has the positions j, j + groups, j + 2 groups, .. */
/* NOLINTNEXTLINE(misc-no-recursion): each round at least halves the row */
static tpn_tensor first_by_rounds(tpn_tensor keys, int64_t k, int64_t group_size, int rounds) {
    if (rounds == 0 || keys.ctx->status) return first_by_counting(keys, k);
    int64_t rows = tpn_dim(keys, 0), groups = tpn_dim(keys, 1) / group_size;
    tpn_tensor dealt = tpn_reshape(keys, TPN_SHAPE(rows, group_size, groups));
    tpn_tensor leaders = first_by_rounds(tpn_max(dealt, TPN_AXES(1)), k, group_size, rounds - 1);
    tpn_tensor members = tpn_gather(dealt, 2, tpn_unsqueeze(positions_of(leaders, groups), 1));
    return first_by_counting(tpn_reshape(members, TPN_SHAPE(rows, group_size * k)), k);
}

tpn_tensor tpn_list_top(tpn_tensor x, int64_t k) {
    enum { SHORT_ROW = 160 };
    tpn_context *ctx = x.ctx;
    int64_t count = tpn_dim(x, 1), group_size = greatest_i64(2, SHORT_ROW / k), span = 1;
    int rounds = 0;
    for (; divide_up(count, span) > group_size * k; rounds++)
        span *= group_size;

    /* Each row is padded to whole groups, with keys that lose to all others. */
    tpn_shape padded = TPN_SHAPE(tpn_dim(x, 0), divide_up(count, span) * span);
    tpn_tensor keys = handle_of(ctx, new_tensor(ctx, TPN_I64, tpn_new_layout(ctx, padded)));
    tensor *t = operand(ctx, x), *used = operand(ctx, tpn_slice(keys, 1, 0, count, 1));
    tensor *padding = operand(ctx, tpn_slice(keys, 1, count, TPN_END, 1));
    if (ctx->status) return failed(ctx);
    tpn_map_into(ctx, used, FORMULA_rank_key, TPN_I64, INPUTS(bits_view(t), tpn_positions(t, 1)));
    tpn_map_into(ctx, padding, FORMULA_copy, TPN_I64, INPUTS(INTEGER(INT64_MIN)));
    return positions_of(first_by_rounds(keys, k, group_size, rounds), count);
}

/* ---- Marking, by bisection ---- */

/* The k-th largest key of each row, which lies in [least, least + 2^bits). Each pass finds one bit of it. */
static tensor *kth_largest(tpn_context *ctx, tensor *keys, int64_t k, int64_t least, int bits) {
    if (ctx->status) return NULL;
    const layout *column = tpn_new_layout(ctx, TPN_SHAPE(dim_of(keys, 0), 1));
    tensor *found = new_tensor(ctx, TPN_I64, column), *trial = new_tensor(ctx, TPN_I64, column);
    reduced above = tpn_new_results(ctx, counting_along(1), column);
    tpn_map_into(ctx, found, FORMULA_copy, TPN_I64, INPUTS(INTEGER(least)));
    for (int bit = bits - 1; bit >= 0; bit--) {
        tpn_map_into(ctx, trial, FORMULA_add, TPN_I64, INPUTS(found, INTEGER((int64_t)((1ULL << bit) - 1))));
        tpn_reduce_into(ctx, above, counting_along(1), INPUTS(keys, trial));
        tpn_map_into(ctx, found, FORMULA_raised_level, TPN_I64,
                     INPUTS(found, trial, above.value, INTEGER(k)));
    }
    return found;
}

tpn_tensor tpn_mark_top(tpn_tensor x, int64_t k) {
    tpn_context *ctx = x.ctx;
    tensor *wide = operand(ctx, tpn_cast(x, TPN_F64));
    if (!wide) return failed(ctx);
    tensor *keys = map_i64(ctx, FORMULA_ordinal, INPUTS(bits_view(wide)));
    tensor *level = kth_largest(ctx, keys, k, INT64_MIN, 64);

    /* A second search settles the ties at that level. */
    int64_t count = dim_of(wide, 1);
    int bits = 1;
    while (count >> bits)
        bits++;
    tpn_map_into(ctx, keys, FORMULA_tie_key, TPN_I64,
                 INPUTS(keys, level, tpn_positions(wide, 1), INTEGER(count)));
    level = kth_largest(ctx, keys, k, 0, bits);
    return handle_of(ctx, tpn_map(ctx, TPN_BOOL, FORMULA_le, TPN_I64, INPUTS(level, keys)));
}
