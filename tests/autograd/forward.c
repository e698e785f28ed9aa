/* The forward sweep, against backward. */
#include "autograd/forward.h"

#include "tests/op_table.h"

/* [y's elements, x's elements], from a backward pass for each row. */
static tpn_tensor jacobian_by_backward(tpn_tensor y, tpn_tensor x) {
    int64_t rows = tpn_numel(y);
    tpn_tensor *each = scratch(rows, sizeof *each), identity = tpn_eye(ctx, tpn_dtype_of(y), rows);
    for (int64_t i = 0; i < rows; i++)
        tpn_vjp(y, tpn_reshape(tpn_select(identity, 0, i), tpn_shape_of(y)), 1, &x, &each[i]);
    return tpn_reshape(tpn_stack((int)rows, each, 0), TPN_SHAPE(rows, -1));
}

static tpn_tensor jacobian_by_sweep(tpn_tensor y, tpn_tensor x) {
    int64_t columns = tpn_numel(x);
    tape_path p = tpn_find_path("sweep", look_up(y), look_up(x));
    tpn_tensor units =
        tpn_reshape(tpn_eye(ctx, tpn_dtype_of(x), columns), tpn_insert_axis(tpn_shape_of(x), 0, columns));
    tpn_tensor tangents = tpn_sweep_forward(&p, units);
    expect_shape(tangents, tpn_insert_axis(tpn_shape_of(y), 0, columns));
    return tpn_transpose(tpn_reshape(tangents, TPN_SHAPE(columns, -1)), 0, 1);
}

static void expect_sweep_agrees(tpn_tensor y, tpn_tensor x, double tolerance) {
    tpn_tensor want = jacobian_by_backward(y, x);
    expect_close(jacobian_by_sweep(y, x), want, tolerance, tolerance);
}

/* The second sweep goes over the ops that the gradient is made of. */
TEST_EACH(all_directions_at_once_equal_backward, op_count) {
    const op_case *row = &op_table[_i];
    tpn_tensor x[MAX_OPERANDS];
    draw_inputs(row, TPN_F64, FREE, x);
    for (int i = 0; i < row->inputs; i++)
        x[i] = tpn_variable(x[i]);
    tpn_tensor y = apply_op(row, x), gradient = tpn_derivative(tpn_sin(y), x[0]);
    for (int i = 0; i < row->inputs; i++) {
        note("%s, input %d", row->name, i);
        expect_sweep_agrees(y, x[i], 1e-11);
        expect_sweep_agrees(gradient, x[i], 1e-9);
    }
}

TEST_EACH(narrow_tangents_follow_float64, 3) {
    tpn_dtype dtype = (tpn_dtype[]){TPN_F32, TPN_F16, TPN_BF16}[_i];
    for (const op_case *row = op_table; row < op_table + op_count; row++) {
        note("%s, %s", row->name, tpn_dtype_name(dtype));
        tpn_tensor x[MAX_OPERANDS], wide[MAX_OPERANDS], v = random_tensor(dtype, row->shape[0], -1, 1);
        draw_inputs(row, dtype, FREE, x);
        for (int i = 0; i < row->inputs; i++)
            wide[i] = tpn_variable(tpn_cast(x[i], TPN_F64)), x[i] = tpn_variable(x[i]);
        tpn_tensor got = tpn_jvp(apply_op(row, x), x[0], v),
                   want = tpn_jvp(apply_op(row, wide), wide[0], tpn_cast(v, TPN_F64));
        expect(tpn_dtype_of(got) == dtype);
        expect_close(got, want, 0, 4 * epsilon_of(dtype) * fmax(1, tpn_item(tpn_norm(want, INF, TPN_ALL))));
    }
}

TEST(a_direction_of_zeros_gives_zeros_at_any_input) {
    for (const op_case *row = op_table; row < op_table + op_count; row++) {
        note("%s", row->name);
        tpn_tensor x[MAX_OPERANDS];
        for (int i = 0; i < row->inputs; i++)
            x[i] = tpn_variable(special_tensor(TPN_F32, row->shape[i]));
        tpn_tensor y = apply_op(row, x);
        for (int i = 0; i < row->inputs; i++)
            expect_equal(tpn_jvp(y, x[i], tpn_zeros(ctx, TPN_F32, row->shape[i])),
                         tpn_zeros(ctx, TPN_F32, tpn_shape_of(y)));
    }
}

TEST(the_edge_rules_hold_forward) {
    tpn_tensor x = tpn_variable(F32(-4, 0, 4)), ones = F32(1, 1, 1);
    expect_values(tpn_jvp(tpn_sqrt(x), x, ones), NaN, 0, 0.25);
    expect_values(tpn_jvp(tpn_where(tpn_gt_scalar(x, 0), tpn_log(x), x), x, ones), 1, 1, 0.25);
    expect_values(tpn_jvp(tpn_max(tpn_abs(x), TPN_ALL), x, F32(1, 5, 3)), 1);
}

TEST(a_jvp_has_memory_of_its_own_and_a_gradient_by_v) {
    tpn_tensor x = tpn_variable(F32(1, 2)), v = tpn_variable(F32(3, 4)), same = tpn_jvp(x, x, v);
    expect_values(tpn_derivative(tpn_jvp(tpn_mul(x, x), x, v), v), 2, 4);
    tpn_copy(same, F32(0));
    expect_values(v, 3, 4);
}

TEST(a_tensor_of_the_highest_rank_has_derivatives_too) {
    tpn_tensor x = tpn_variable(F32(1, 2)), deep = tpn_reshape(x, TPN_SHAPE(1, 1, 1, 1, 1, 1, 1, 2));
    tpn_tensor y = tpn_reshape(tpn_mul(deep, deep), TPN_SHAPE(2));
    expect_values(tpn_jvp(y, x, F32(1, 10)), 2, 40);
    expect_values(tpn_jacobian(y, x), 2, 0, 0, 4);
}
