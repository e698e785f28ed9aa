/* Derivatives of derivatives. */
#include "tests/op_table.h"

#define LEAF(dtype, ...) tpn_variable(VECTOR(dtype, __VA_ARGS__))

static tpn_tensor second(tpn_tensor y, tpn_tensor x) { return tpn_derivative(tpn_derivative(y, x), x); }

/* ---- Every op ---- */

static tpn_tensor call_op(const tpn_tensor *x, void *row) { return apply_op(row, x); }

/* The gradients of a weighted sum of the op's outputs, weighted and summed in turn. */
static tpn_tensor call_gradient(const tpn_tensor *x, void *row) {
    const op_case *op = row;
    tpn_tensor y = apply_op(op, x), total = tpn_scalar(ctx, TPN_F64, 0);
    y = tpn_mul(y, tpn_randn(ctx, TPN_F64, tpn_shape_of(y)));
    for (int i = 0; i < op->inputs; i++) {
        tpn_tensor weights = tpn_randn(ctx, TPN_F64, tpn_shape_of(x[i]));
        total = tpn_add(total, tpn_sum(tpn_mul(tpn_derivative(y, x[i]), weights), TPN_ALL));
    }
    return total;
}

static void expect_two_orders_of(tpn_function *f, op_case op) {
    tpn_tensor x[MAX_OPERANDS];
    draw_inputs(&op, TPN_F64, FREE, x);
    tpn_gradcheck_report report = tpn_gradcheck(f, &op, op.inputs, x, &(tpn_gradcheck_options){.order = 2});
    expect_that(report.passed && report.kind == TPN_AT_SMOOTH, "%s: %s", op.name, report.message);
}

TEST_EACH(second_derivatives_match_finite_differences, op_count) {
    expect_two_orders_of(call_op, op_table[_i]);
}

TEST_EACH(third_derivatives_match_finite_differences, op_count) {
    expect_two_orders_of(call_gradient, op_table[_i]);
}

/* Within a few roundings of the largest finite element, since terms of that size may cancel. */
static void expect_rounded(tpn_tensor got, tpn_tensor want) {
    const double *values = values_of(want);
    double largest = 1;
    for (int64_t k = 0; k < tpn_numel(want); k++)
        if (isfinite(values[k])) largest = fmax(largest, fabs(values[k]));
    expect(tpn_dtype_of(got) == tpn_dtype_of(want));
    expect_close(got, want, 0, 8 * epsilon_of(tpn_dtype_of(want)) * largest);
}

TEST_EACH(recorded_gradients_equal_those_of_backward, op_count) {
    const op_case *op = &op_table[_i];
    for (int round = 0; round < 8 * FLOAT_DTYPES; round++) {
        tpn_dtype dtype = (tpn_dtype)(round % FLOAT_DTYPES);
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(op, dtype, FREE, x);
        for (int i = 0; i < op->inputs; i++)
            x[i] = tpn_variable(round < FLOAT_DTYPES ? x[i] : special_tensor(dtype, op->shape[i]));
        tpn_tensor y = apply_op(op, x);
        tpn_tensor loss = tpn_sum(tpn_mul(y, random_tensor(dtype, tpn_shape_of(y), -2, 2)), TPN_ALL);
        tpn_backward(loss);
        for (int i = 0; i < op->inputs; i++) {
            note("%s, %s, round %d, input %d", op->name, tpn_dtype_name(dtype), round, i);
            expect_rounded(tpn_derivative(loss, x[i]), tpn_grad(x[i]));
        }
    }
}

TEST_EACH(products_with_a_vector_equal_those_of_the_matrices, op_count) {
    const op_case *op = &op_table[_i];
    note("%s", op->name);
    tpn_tensor x[MAX_OPERANDS];
    draw_inputs(op, TPN_F64, FREE, x);
    x[0] = tpn_variable(x[0]);
    tpn_tensor y = apply_op(op, x), v = random_tensor(TPN_F64, op->shape[0], -1, 1);
    tpn_tensor column = tpn_reshape(v, TPN_SHAPE(-1)), loss = tpn_sum(tpn_sin(y), TPN_ALL);
    tpn_tensor jacobian = tpn_reshape(tpn_jacobian(y, x[0]), TPN_SHAPE(-1, tpn_numel(v)));
    tpn_tensor hessian = tpn_reshape(tpn_hessian(loss, x[0]), TPN_SHAPE(-1, tpn_numel(v)));
    expect_close(tpn_jvp(y, x[0], v), tpn_reshape(tpn_matmul(jacobian, column), tpn_shape_of(y)), 1e-10,
                 1e-10);
    expect_close(tpn_hvp(loss, x[0], v), tpn_reshape(tpn_matmul(hessian, column), op->shape[0]), 1e-10,
                 1e-10);
    expect_close(hessian, tpn_transpose(hessian, 0, 1), 1e-10, 1e-10);
}

/* ---- The calls ---- */

TEST_EACH(jacobian_hessian_and_their_products, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = LEAF(dtype, 2, 3), v = VECTOR(dtype, 1, -1);
    tpn_tensor y = tpn_mul(tpn_mul(x, x), tpn_select(x, 0, 1)); /* a^2 b and b^3 */
    expect_values(tpn_derivative(y, x), 12, 31);
    expect_values(tpn_jacobian(y, x), 12, 4, 0, 27);
    expect_values(tpn_hessian(y, x), 6, 4, 4, 18);
    expect_values(tpn_jvp(y, x, v), 8, -27);
    expect_values(tpn_hvp(y, x, v), 2, -14);
    expect_values(tpn_jacobian(tpn_hessian(y, x), x), 0, 2, 2, 0, 2, 0, 0, 6);
    expect_values(tpn_derivative(tpn_jvp(y, x, v), x), 2, -14);
    expect_values(tpn_grad(x), 0, 0);
}

TEST(shapes_follow_y_and_then_x) {
    tpn_tensor x = tpn_variable(counting(TPN_F32, TPN_SHAPE(2, 3))), other = LEAF(TPN_F32, 1, 2);
    expect_shape(tpn_jacobian(tpn_sum(x, TPN_AXES(0)), x), TPN_SHAPE(3, 2, 3));
    expect_shape(tpn_jacobian(tpn_slice(other, 0, 0, 0, 1), x), TPN_SHAPE(0, 2, 3));
    expect_equal(tpn_hessian(tpn_sum(x, TPN_ALL), x), tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 3, 2, 3)));
    expect_values(tpn_jvp(tpn_exp(other), x, x), 0, 0);
}

TEST(derivatives_go_on_to_any_order) {
    tpn_tensor x = LEAF(TPN_F64, 0.5), y = tpn_log(x);
    double want = 2;
    for (int order = 1; order <= 7; order++) {
        y = tpn_derivative(y, x);
        expect_near(y, 1e-13, want);
        want *= -2 * order;
    }
}

TEST(bad_requests_name_the_call) {
    tpn_tensor x = LEAF(TPN_F32, 1, 2), y = tpn_exp(x), plain = F32(1, 2);
    expect_refused(tpn_derivative(y, plain), TPN_ERROR_GRADIENT, "derivative");
    expect_refused(tpn_jacobian(y, plain), TPN_ERROR_GRADIENT, "jacobian");
    expect_refused(tpn_hessian(y, plain), TPN_ERROR_GRADIENT, "hessian");
    expect_refused(tpn_jvp(y, x, F32(1, 2, 3)), TPN_ERROR_SHAPE, "jvp");
    expect_refused(tpn_hvp(y, x, F64(1, 2)), TPN_ERROR_DTYPE, "hvp");
}

/* ---- The rules ---- */

TEST_EACH(a_zero_factor_still_has_a_derivative, FLOAT_DTYPES) {
    tpn_tensor x = LEAF((tpn_dtype)_i, 0), rise = tpn_add_scalar(tpn_exp(x), -1);
    expect_values(second(tpn_mul(rise, rise), x), 2);
    expect_values(second(tpn_pow_scalar(rise, 2), x), 2);
    expect_values(second(tpn_squared_norm(x, TPN_ALL), x), 2);
}

TEST_EACH(what_the_rules_chose_is_a_constant, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = LEAF(dtype, 0), origin = LEAF(dtype, 0, 0), on_axis = LEAF(dtype, 0, 2),
               y = LEAF(dtype, 3);
    expect_values(second(tpn_sqrt(x), x), 0);
    expect_values(second(tpn_abs(x), x), 0);
    expect_values(second(tpn_pow_scalar(x, 0.25), x), 0);
    expect_values(second(tpn_pow(x, y), y), 0);
    expect_values(tpn_hessian(tpn_norm(origin, 2, TPN_ALL), origin), 0, 0, 0, 0);
    expect_values(tpn_hessian(tpn_std(origin, TPN_ALL, 1), origin), 0, 0, 0, 0);
    expect_values(tpn_hessian(tpn_norm(on_axis, 2, TPN_ALL), on_axis), 0.5, 0, 0, 0);
}

TEST(a_branch_not_picked_cannot_poison_a_second_derivative) {
    tpn_tensor x = LEAF(TPN_F32, -2, 0, 2);
    expect_values(second(tpn_where(tpn_gt(x, F32(0)), tpn_mul(x, tpn_log(x)), F32(0)), x), 0, 0, 0.5);
}
