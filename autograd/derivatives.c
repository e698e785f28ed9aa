/* Derivatives of any order, from backward passes that are themselves recorded. */
#include "autograd/ops/ops.h"

static tpn_tensor gradient_of(const char *call, tpn_tensor y, tpn_tensor seed, tpn_tensor x) {
    tpn_tensor result;
    tpn_gradients_of(call, y, seed, 1, &x, &result, true);
    return result;
}

/* For a pass that the same call differentiates again, and so must record even in an inference scope. */
static tpn_tensor first_of_two(const char *call, tpn_tensor y, tpn_tensor seed, tpn_tensor x) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){y, x}, t);
    if (ctx->status) return failed(ctx);
    bool was_recording = ctx->recording;
    ctx->recording = true;
    tpn_tensor result = gradient_of(call, y, seed, x);
    ctx->recording = was_recording;
    return result;
}

tpn_tensor tpn_derivative(tpn_tensor y, tpn_tensor x) { return gradient_of("derivative", y, TPN_NONE, x); }

static tpn_tensor row_of_jacobian(const char *call, tensor *y, tpn_tensor x, int64_t row) {
    tpn_context *ctx = x.ctx;
    tensor *seed = new_tensor(ctx, dtype_of(y), layout_of(y));
    if (seed) tpn_map_into(ctx, seed, FORMULA_eq, TPN_I64, INPUTS(OFFSETS(layout_of(seed)), INTEGER(row)));
    return gradient_of(call, y->handle, handle_of(ctx, seed), x);
}

static tpn_tensor stacked_rows(const char *call, tensor *y, tpn_tensor x) {
    tpn_tensor *rows = allocate(x.ctx, &x.ctx->scoped.host, (uint64_t)count_of(y) * sizeof *rows);
    for (int64_t i = 0; i < count_of(y) && !x.ctx->status; i++)
        rows[i] = row_of_jacobian(call, y, x, i);
    return x.ctx->status ? failed(x.ctx) : tpn_stack((int)count_of(y), rows, 0);
}

/* Off the tape, each row's temporaries can go as soon as it is copied. */
static tpn_tensor copied_rows(const char *call, tensor *y, tpn_tensor x) {
    tpn_tensor matrix = tpn_zeros(x.ctx, tpn_dtype_of(x), TPN_SHAPE(count_of(y), tpn_numel(x)));
    region_mark mark = region_position(&x.ctx->scoped);
    for (int64_t i = 0; i < count_of(y) && !x.ctx->status; i++) {
        tpn_tensor row = tpn_reshape(row_of_jacobian(call, y, x, i), TPN_SHAPE(tpn_numel(x)));
        tpn_copy(tpn_select(matrix, 0, i), row);
        tpn_rewind(x.ctx, &x.ctx->scoped, mark);
    }
    if (!x.ctx->status) tpn_note_sources(x.ctx, look_up(matrix), INPUTS(y));
    return matrix;
}

static tpn_tensor jacobian(const char *call, tpn_tensor y, tpn_tensor x) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){y, x}, t);
    if (ctx->status) return failed(ctx);
    tpn_shape shape = shape_of(layout_of(t[0]));
    for (int axis = 0; axis < rank_of(t[1]); axis++)
        shape = tpn_insert_axis(shape, shape.rank, dim_of(t[1], axis));
    if (!tpn_new_layout(ctx, shape)) return failed(ctx);
    if (count_of(t[0]) > INT32_MAX)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "y has 2^31 elements or more; use tpn_jvp");
    tpn_tensor rows =
        ctx->recording && count_of(t[0]) > 0 ? stacked_rows(call, t[0], x) : copied_rows(call, t[0], x);
    return finish(tpn_reshape(rows, shape), call);
}

tpn_tensor tpn_jacobian(tpn_tensor y, tpn_tensor x) { return jacobian("jacobian", y, x); }

tpn_tensor tpn_hessian(tpn_tensor y, tpn_tensor x) {
    return jacobian("hessian", first_of_two("hessian", y, TPN_NONE, x), x);
}

static bool check_vector(const char *call, tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    tensor *t[3];
    tpn_context *ctx = enter_all(call, 3, (tpn_tensor[]){y, x, v}, t);
    if (ctx->status || !tpn_check_same_dtype(t[1], t[2])) return false;
    return same_shape(layout_of(t[1]), layout_of(t[2])) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "v is %s, but x is %s", SHAPE_TEXT(layout_of(t[2])),
                    SHAPE_TEXT(layout_of(t[1])));
}

/* u^T J is linear in u, so its gradient by u, seeded with v, is J v. */
tpn_tensor tpn_jvp(tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    if (!check_vector("jvp", y, x, v)) return failed(y.ctx);
    tpn_tensor u = finish(tpn_variable(tpn_ones(y.ctx, tpn_dtype_of(y), tpn_shape_of(y))), "jvp");
    return gradient_of("jvp", first_of_two("jvp", y, u, x), v, u);
}

tpn_tensor tpn_hvp(tpn_tensor y, tpn_tensor x, tpn_tensor v) {
    if (!check_vector("hvp", y, x, v)) return failed(y.ctx);
    return gradient_of("hvp", first_of_two("hvp", y, TPN_NONE, x), v, x);
}
