/* Every op's backward against finite differences in float64, and the narrower floats against float64. */
#include "tests/op_table.h"

static void expect_slopes(op_function *f, const op_case *op, const tpn_tensor *x, const char *variant) {
    note("%s, %s", op->name, variant);
    tpn_tensor seed = random_tensor(TPN_F64, tpn_shape_of(f(op, x)), -2, 2), want[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        want[i] = finite_differences(f, op, x, i, seed);

    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        tpn_tensor strided[MAX_OPERANDS];
        for (int i = 0; i < op->inputs; i++)
            strided[i] = arranged(x[i], how);
        op_result got = differentiate(f, op, strided, arranged(seed, how));
        for (int i = 0; i < op->inputs; i++) {
            note("%s, %s, %s, input %d", op->name, variant, arrangement_name(how), i);
            expect_close(got.grads[i], want[i], 1e-7, 1e-7);
        }
    }
}

/* The op on inputs that repeat along the axes where they have size 1. */
static tpn_tensor apply_expanded(const op_case *op, const tpn_tensor *x) {
    tpn_tensor expanded[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        expanded[i] = tpn_expand(x[i], op->shape[i]);
    return apply_op(op, expanded);
}

TEST_EACH(backward_matches_finite_differences, op_count) {
    const op_case *op = &op_table[_i];
    tpn_tensor x[MAX_OPERANDS], thin[MAX_OPERANDS];
    draw_inputs(op, TPN_F64, FREE, x);
    expect_slopes(apply_op, op, x, "whole");

    for (int axis = -1; axis <= 0; axis++) {
        for (int i = 0; i < op->inputs; i++)
            thin[i] = op->shape[i].rank ? tpn_slice(x[i], axis, 0, 1, 1) : x[i];
        expect_slopes(apply_expanded, op, thin, axis ? "last axis broadcast" : "first axis broadcast");
    }
}

TEST(an_input_gets_its_gradient_when_it_alone_is_tracked) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(op, TPN_F64, FREE, x);
        op_result all = differentiate(apply_op, op, x, TPN_NONE);
        for (int i = 0; i < op->inputs; i++) {
            note("%s, input %d", op->name, i);
            x[i] = tpn_variable(x[i]);
            tpn_backward(tpn_sum(apply_op(op, x), TPN_ALL));
            expect_close(tpn_grad(x[i]), all.grads[i], 1e-14, 1e-14);
            x[i] = tpn_detach(x[i]);
        }
    }
}

/* Either backward refuses, or the op had no need of the values that were overwritten. */
TEST(overwriting_an_input_or_output_never_gives_a_wrong_gradient) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        for (int victim = 0; victim <= op->inputs; victim++) {
            note("%s, operand %d", op->name, victim);
            tpn_tensor x[MAX_OPERANDS + 1], before[MAX_OPERANDS], after[MAX_OPERANDS];
            draw_inputs(op, TPN_F32, FREE, x);
            for (int i = 0; i < op->inputs; i++)
                x[i] = tpn_variable(x[i]);
            tpn_tensor y = x[op->inputs] = apply_op(op, x),
                       seed = random_tensor(TPN_F32, tpn_shape_of(y), 1, 2);
            expect(tpn_vjp(y, seed, op->inputs, x, before) == TPN_OK);

            tpn_copy(x[victim], tpn_scalar(ctx, TPN_F32, 0.125));
            tpn_status status = tpn_vjp(y, seed, op->inputs, x, after);
            expect(status == TPN_OK || status == TPN_ERROR_GRADIENT || status == TPN_ERROR_READ_ONLY);
            tpn_clear_error(ctx);
            for (int i = 0; i < op->inputs && status == TPN_OK; i++)
                expect_same_bits(after[i], before[i]);
        }
    }
}

/* Within a few roundings of the largest element, since terms of that size may cancel. */
static void expect_rounded(tpn_tensor got, tpn_tensor want, tpn_dtype dtype) {
    const double *values = values_of(want);
    double largest = 0;
    for (int64_t k = 0; k < tpn_numel(want); k++)
        largest = fmax(largest, fabs(values[k]));
    expect(tpn_dtype_of(got) == dtype);
    expect_close(got, want, 0, 4 * epsilon_of(dtype) * largest);
}

TEST_EACH(narrow_floats_follow_float64, 3) {
    tpn_dtype dtype = (tpn_dtype[]){TPN_F32, TPN_F16, TPN_BF16}[_i];
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s, %s", op->name, tpn_dtype_name(dtype));
        tpn_tensor x[MAX_OPERANDS], wide[MAX_OPERANDS];
        draw_inputs(op, dtype, FREE, x);
        for (int i = 0; i < op->inputs; i++)
            wide[i] = tpn_cast(x[i], TPN_F64);
        tpn_tensor seed = random_tensor(dtype, tpn_shape_of(apply_op(op, x)), 0.25, 2);

        op_result got = differentiate(apply_op, op, x, seed);
        op_result want = differentiate(apply_op, op, wide, tpn_cast(seed, TPN_F64));
        expect_rounded(got.value, want.value, dtype);
        for (int i = 0; i < op->inputs; i++)
            expect_rounded(got.grads[i], want.grads[i], dtype);
    }
}

TEST(a_zero_seed_gives_zero_gradients_at_any_input) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s", op->name);
        tpn_tensor x[MAX_OPERANDS];
        for (int round = 0; round < 4; round++) {
            tpn_dtype dtype = (tpn_dtype)round;
            for (int i = 0; i < op->inputs; i++)
                x[i] = special_tensor(dtype, op->shape[i]);
            op_result got =
                differentiate(apply_op, op, x, tpn_zeros(ctx, dtype, tpn_shape_of(apply_op(op, x))));
            for (int i = 0; i < op->inputs; i++)
                expect_equal(got.grads[i], tpn_zeros(ctx, dtype, op->shape[i]));
        }
    }
}

TEST(every_op_refuses_a_stale_operand) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        for (int i = 0; i < op->inputs; i++) {
            note("%s, input %d", op->name, i);
            tpn_tensor x[MAX_OPERANDS];
            draw_inputs(op, TPN_F32, FREE, x);
            tpn_scope scope = tpn_begin(ctx);
            x[i] = tpn_clone(x[i]);
            tpn_end(scope);
            expect(!tpn_valid(apply_op(op, x)));
            expect_error(TPN_ERROR_HANDLE, ": ");
        }
    }
}

TEST(every_op_refuses_mixed_dtypes) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        for (int i = 0; i < op->inputs && op->inputs > 1; i++) {
            note("%s, input %d", op->name, i);
            tpn_tensor x[MAX_OPERANDS];
            draw_inputs(op, TPN_F32, FREE, x);
            x[i] = tpn_cast(x[i], TPN_F64);
            expect_refused(apply_op(op, x), TPN_ERROR_DTYPE, "float32", "float64");
        }
    }
}
