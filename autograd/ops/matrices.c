/* Parts of matrices, which are the last two axes, and padding. */
#include "autograd/ops/ops.h"
#include "tapeline/linalg.h"

/* f(column, row + offset) for each place in a matrix. */
static tpn_tensor compare_places(tpn_context *ctx, formula f, tpn_dtype dtype, int64_t rows, int64_t columns,
                                 int64_t offset) {
    tensor *out = new_tensor(ctx, dtype, tpn_new_layout(ctx, TPN_SHAPE(rows, columns)));
    if (!out || count_of(out) == 0) return handle_of(ctx, out);
    const layout *down = tpn_new_layout(ctx, TPN_SHAPE(rows, 1)),
                 *across = tpn_new_layout(ctx, TPN_SHAPE(columns));
    if (!down || !across) return failed(ctx);
    offset = least_i64(greatest_i64(offset, -rows), columns);
    tensor *row = offset ? tpn_map(ctx, TPN_I64, FORMULA_add, TPN_I64, INPUTS(OFFSETS(down), INTEGER(offset)))
                         : OFFSETS(down);
    return handle_of(ctx, tpn_map_into(ctx, out, f, TPN_I64, INPUTS(OFFSETS(across), row)));
}

tpn_tensor tpn_eye(tpn_context *ctx, tpn_dtype dtype, int64_t n) {
    if (!begin_call(ctx, "eye") || !tpn_check_dtype(ctx, dtype)) return failed(ctx);
    return compare_places(ctx, FORMULA_eq, dtype, n, n, 0);
}

static tensor *enter_matrices(tpn_tensor x, const char *call) {
    tensor *t = enter(x, call);
    return !t || rank_of(t) >= 2
               ? t
               : tpn_fail(x.ctx, TPN_ERROR_SHAPE, "needs matrices [..,rows,columns], not %s",
                          SHAPE_TEXT(layout_of(t)));
}

static tpn_tensor triangle_of(const op *o, tpn_tensor x, int64_t diagonal, bool upper) {
    tensor *t = enter_matrices(x, o->name);
    if (!t) return failed(x.ctx);
    composite parent = begin_composite(x.ctx, *o, INPUTS(t));
    tpn_tensor is_below = compare_places(x.ctx, upper ? FORMULA_lt : FORMULA_le, TPN_BOOL, tpn_dim(x, -2),
                                         tpn_dim(x, -1), diagonal);
    tpn_tensor zero = tpn_cast(constant_like(x, 0), dtype_of(t));
    return tpn_end_composite(&parent, tpn_where(is_below, upper ? zero : x, upper ? x : zero));
}

tpn_tensor tpn_tril(tpn_tensor x, int64_t diagonal) {
    static const op tril = {"tril", .gradient_text = "the same triangle of g"};
    return triangle_of(&tril, x, diagonal, false);
}

tpn_tensor tpn_triu(tpn_tensor x, int64_t diagonal) {
    static const op triu = {"triu", .gradient_text = "the same triangle of g"};
    return triangle_of(&triu, x, diagonal, true);
}

/* In a matrix that is laid out as a line, a diagonal is a slice. */
tpn_tensor tpn_diagonal(tpn_tensor x, int64_t offset) {
    static const op diagonal = {"diagonal", .gradient_text = "g on the diagonal, and 0 around it"};
    tensor *t = enter_matrices(x, diagonal.name);
    if (!t) return failed(x.ctx);
    tpn_shape line = shape_of(layout_of(t));
    int64_t columns = line.dim[--line.rank], rows = line.dim[line.rank - 1];
    line.dim[line.rank - 1] = rows * columns;
    offset = least_i64(greatest_i64(offset, -rows), columns);
    int64_t top = greatest_i64(-offset, 0), left = greatest_i64(offset, 0), first = top * columns + left;
    int64_t end = first + least_i64(rows - top, columns - left) * (columns + 1);
    composite parent = begin_composite(x.ctx, diagonal, INPUTS(t));
    return tpn_end_composite(&parent,
                             tpn_clone(tpn_slice(tpn_reshape(x, line), -1, first, end, columns + 1)));
}

tpn_tensor tpn_pad(tpn_tensor x, int axis, int64_t before, int64_t after, double value) {
    static const op pad = {"pad", .gradient_text = "g without its padding"};
    tensor *t = enter(x, pad.name);
    if (t && (before < 0 || after < 0))
        t = tpn_fail(x.ctx, TPN_ERROR_ARGUMENT,
                     "cannot add %lld and %lld entries; tpn_slice takes entries away", (long long)before,
                     (long long)after);
    if (!t || !tpn_check_axis(x.ctx, layout_of(t), 0, &axis)) return failed(x.ctx);
    composite parent = begin_composite(x.ctx, pad, INPUTS(t));
    tpn_tensor filling = tpn_scalar(x.ctx, dtype_of(t), value);
    tpn_shape first = shape_of(layout_of(t)), last = first;
    first.dim[axis] = before;
    last.dim[axis] = after;
    const tpn_tensor parts[] = {tpn_expand(filling, first), x, tpn_expand(filling, last)};
    return tpn_end_composite(&parent, tpn_concat(3, parts, axis));
}
