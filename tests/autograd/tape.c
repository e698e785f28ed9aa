/* Leaves, the tape, tpn_backward and tpn_vjp. */
#include "tests/harness.h"

static tpn_tensor total(tpn_tensor x) { return tpn_sum(x, TPN_ALL); }

TEST(a_variable_shares_memory_and_has_its_own_gradient) {
    tpn_tensor t = F32(1, 2), a = tpn_variable(t), b = tpn_variable(t);
    expect(tpn_data(a) == tpn_data(t) && tpn_is_tracked(a) && !tpn_is_tracked(t));
    expect_same_bits(tpn_grad(a), F32(0, 0));
    tpn_backward(total(tpn_add(tpn_mul_scalar(a, 3), b)));
    expect_values(tpn_grad(a), 3, 3);
    expect_values(tpn_grad(b), 1, 1);
}

TEST(tracking_follows_float_results) {
    tpn_tensor x = tpn_variable(F32(1, 2)), constant = F32(3, 4);
    expect(tpn_is_tracked(tpn_add(constant, x)) && tpn_is_tracked(tpn_cast(x, TPN_F16)));
    expect(!tpn_is_tracked(tpn_exp(constant)) && !tpn_is_tracked(tpn_detach(x)));
    expect(!tpn_is_tracked(tpn_lt(x, constant)) && !tpn_is_tracked(tpn_cast(x, TPN_I32)));
    expect(!tpn_is_tracked(tpn_max_indexed(x, 0).indices) && !tpn_is_tracked(tpn_grad(x)));
}

TEST(detach_and_variable_cut_the_tape) {
    tpn_tensor x = tpn_variable(F32(3)), cut = tpn_variable(tpn_mul(x, x));
    tpn_backward(tpn_add(tpn_mul(x, tpn_detach(x)), cut));
    expect_values(tpn_grad(x), 3);
    expect_values(tpn_grad(cut), 1);
}

TEST(gradients_add_up_over_paths) {
    tpn_tensor x = tpn_variable(F64(1)), y = x;
    for (int i = 0; i < 50; i++)
        y = tpn_add(y, y);
    tpn_backward(y);
    expect_values(tpn_grad(x), 0x1p50);
}

/* add and the views hand one gradient on to several inputs, which must not then add into it in place. */
TEST(a_shared_gradient_is_not_spoilt) {
    tpn_tensor x = tpn_variable(F64(1, 2)), w = tpn_variable(F64(3, 4));
    tpn_tensor a = tpn_mul_scalar(x, 2), b = tpn_mul_scalar(w, 3), early = tpn_mul(a, F64(100, 200));
    tpn_tensor late = tpn_mul(tpn_add(tpn_reshape(a, TPN_SHAPE(1, 2)), b), F64(5, 7));
    tpn_backward(total(tpn_add(early, late)));
    expect_values(tpn_grad(x), 210, 414);
    expect_values(tpn_grad(w), 15, 21);
}

TEST(random_graphs_match_forward_differentiation) {
    enum { NODES = 30, SIZE = 3 };
    for (int round = 0; round < (on_cuda() ? 10 : 200); round++) {
        note("graph %d", round);
        tpn_tensor node[NODES] = {tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(SIZE), -1, 1))};
        tpn_tensor slope[NODES] = {tpn_ones(ctx, TPN_F64, TPN_SHAPE(SIZE))};
        for (int n = 1; n < NODES; n++) {
            int a = n - 1 - random_below(n < 4 ? n : 4), b = random_below(n);
            tpn_tensor u = tpn_detach(node[a]), v = tpn_detach(node[b]);
            switch (random_below(5)) {
            case 0: node[n] = tpn_add(node[a], node[b]), slope[n] = tpn_add(slope[a], slope[b]); break;
            case 1: node[n] = tpn_sub(node[a], node[b]), slope[n] = tpn_sub(slope[a], slope[b]); break;
            case 2: node[n] = tpn_sin(node[a]), slope[n] = tpn_mul(tpn_cos(u), slope[a]); break;
            case 3: node[n] = tpn_squeeze(tpn_unsqueeze(node[a], 0), 0), slope[n] = slope[a]; break;
            default:
                node[n] = tpn_mul(node[a], node[b]);
                slope[n] = tpn_add(tpn_mul(slope[a], v), tpn_mul(u, slope[b]));
            }
        }
        tpn_backward(total(node[NODES - 1]));
        expect_close(tpn_grad(node[0]), slope[NODES - 1], 1e-11, 1e-11);
    }
}

TEST(backward_twice_adds_twice) {
    tpn_tensor x = tpn_variable(F32(1, 2)), loss = total(tpn_mul(x, x)), grad = tpn_grad(x);
    expect(tpn_backward(loss) == TPN_OK && tpn_backward(loss) == TPN_OK);
    expect_values(grad, 4, 8);
    expect_values(loss, 5);

    tpn_copy(grad, F32(100));
    tpn_backward(loss);
    expect_values(tpn_grad(x), 102, 104);
}

TEST(backward_from_a_leaf_or_from_the_middle_of_the_tape) {
    tpn_tensor x = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 1), 3)), square = tpn_mul(x, x);
    tpn_log(tpn_neg(square));
    tpn_backward(x);
    expect_values(tpn_grad(x), 1);
    tpn_backward(square);
    expect_values(tpn_grad(x), 7);
}

TEST(a_gradient_outlives_the_scope_of_its_backward) {
    tpn_tensor x = tpn_variable(F32(1, 2)), square = tpn_mul(x, x);
    for (int i = 0; i < 3; i++) {
        tpn_scope step = tpn_begin(ctx);
        tpn_backward(total(square));
        tpn_end(step);
        tpn_full(ctx, TPN_F32, TPN_SHAPE(100), -1);
    }
    expect_values(tpn_grad(x), 6, 12);
}

TEST(backward_works_inside_inference) {
    tpn_tensor x = tpn_variable(F32(3)), y = tpn_mul(x, x);
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_backward(y);
    tpn_end(scope);
    expect_values(tpn_grad(x), 6);
}

TEST(a_broadcast_leaf_has_a_gradient_for_each_element) {
    tpn_tensor x = tpn_variable(tpn_expand(F32(1), TPN_SHAPE(3)));
    tpn_backward(total(tpn_mul(x, F32(4, 5, 6))));
    expect_values(tpn_grad(x), 4, 5, 6);
}

TEST(a_tape_of_a_million_ops) {
    const int ops = on_cuda() ? 5000 : 1000000;
    tpn_tensor x = tpn_variable(F64(2)), y = x;
    for (int i = 0; i < ops; i++)
        y = tpn_add(y, x);
    tpn_backward(y);
    expect_values(y, 2.0 * (ops + 1));
    expect_values(tpn_grad(x), ops + 1);
}

TEST(vjp_takes_any_tracked_inputs_and_leaves_gradients_alone) {
    tpn_tensor x = tpn_variable(F32(1, 2)), unused = tpn_variable(F64(1, 2, 3));
    tpn_tensor middle = tpn_mul_scalar(x, 3), y = tpn_mul(middle, middle), later = tpn_exp(y);
    tpn_tensor seed = F32(1, 10), by[] = {x, middle, unused, later, y, x}, grads[COUNT(by)];
    expect(tpn_vjp(y, seed, COUNT(by), by, grads) == TPN_OK);
    tpn_full(ctx, TPN_F32, TPN_SHAPE(1000), -1);

    expect_values(grads[0], 18, 360);
    expect_values(grads[1], 6, 120);
    expect_same_bits(grads[2], F64(0, 0, 0));
    expect_values(grads[3], 0, 0);
    expect_values(grads[4], 1, 10);
    expect_values(grads[5], 18, 360);
    for (int i = 0; i < COUNT(by); i++)
        expect(!tpn_is_tracked(grads[i]));
    expect_values(tpn_grad(x), 0, 0);
    expect_values(seed, 1, 10);
}

TEST(vjp_without_a_seed_uses_ones) {
    tpn_tensor x = tpn_variable(F32(1, 2)), grad;
    tpn_vjp(tpn_mul(x, x), TPN_NONE, 1, &x, &grad);
    expect_values(grad, 2, 4);
}

/* The second time, x[0] broadcasts only by an axis of size 1, which leaves nothing to sum. */
TEST_EACH(vjp_results_have_memory_of_their_own, 2) {
    tpn_shape shape = _i ? TPN_SHAPE(1, 2) : TPN_SHAPE(2);
    tpn_tensor x[] = {tpn_variable(F32(1, 2)), tpn_variable(TENSOR(TPN_F32, shape, 3, 4))};
    tpn_tensor seed = TENSOR(TPN_F32, shape, 5, 6), grads[2];
    tpn_vjp(tpn_add(x[0], x[1]), seed, 2, x, grads);
    expect_same_bits(grads[0], F32(5, 6));
    tpn_copy(grads[0], F32(0));
    expect_values(grads[1], 5, 6);
    expect_values(seed, 5, 6);
}

TEST(vjp_of_a_constant_is_zero) {
    tpn_tensor x = tpn_variable(F32(1, 2)), grad;
    tpn_vjp(F32(7), TPN_NONE, 1, &x, &grad);
    expect_values(grad, 0, 0);
}

TEST_EACH(a_write_to_a_saved_tensor_fails_backward_by_name, 4) {
    const float data[] = {5, 6};
    tpn_tensor base = tpn_name(F32(1, 2), "angles"), x = tpn_variable(base), y = tpn_sin(x), loss = total(y);
    if (_i == 0) tpn_write(x, data, sizeof data);
    if (_i == 1) tpn_copy(base, F32(0));
    if (_i == 2) tpn_copy(tpn_select(tpn_detach(x), 0, 1), tpn_scalar(ctx, TPN_F32, 0));
    if (_i == 3) {
        tpn_scope scope = tpn_begin_inference(ctx);
        tpn_copy(tpn_reshape(base, TPN_SHAPE(2, 1)), F32(0));
        tpn_end(scope);
    }
    tpn_tensor grad;
    expect_refused(tpn_backward(loss), TPN_ERROR_GRADIENT, "backward", "sin", "angles");
    expect_refused(tpn_vjp(y, TPN_NONE, 1, &x, &grad), TPN_ERROR_GRADIENT, "vjp", "sin");
    expect(tpn_backward(total(tpn_sin(x))) == TPN_OK);
}

TEST(indices_conditions_and_labels_count_as_saved) {
    tpn_tensor x = tpn_variable(F32(1, 2)), index = I64(0), mask = BOOLS(1, 0),
               label = tpn_scalar(ctx, TPN_I64, 0);
    tpn_tensor taken = tpn_take(x, 0, index), picked = total(tpn_where(mask, x, F32(0)));
    tpn_tensor loss = tpn_cross_entropy(x, label);
    tpn_copy(index, I64(1));
    tpn_copy(mask, BOOLS(0));
    tpn_copy(label, tpn_scalar(ctx, TPN_I64, 1));
    expect_refused(tpn_backward(taken), TPN_ERROR_GRADIENT, "take");
    expect_refused(tpn_backward(picked), TPN_ERROR_GRADIENT, "where");
    expect_refused(tpn_backward(loss), TPN_ERROR_GRADIENT, "cross_entropy");
}

TEST(a_gradient_used_as_an_operand_counts_as_written_by_backward) {
    tpn_tensor x = tpn_variable(F32(3)), w = tpn_variable(F32(1)), y = tpn_mul(w, tpn_grad(x));
    tpn_backward(tpn_mul(x, x));
    expect_refused(tpn_backward(y), TPN_ERROR_GRADIENT, "mul");
}

TEST(a_write_that_backward_does_not_need_is_harmless) {
    tpn_tensor x = tpn_variable(F32(1, 2)), offset = F32(3, 4), aside = F32(5, 6);
    tpn_mul(x, aside);
    tpn_tensor loss = total(tpn_add(x, offset));
    tpn_copy(offset, F32(0));
    tpn_copy(aside, F32(0));
    tpn_backward(loss);
    expect_values(tpn_grad(x), 1, 1);
}

TEST(gradients_that_do_not_exist_are_refused) {
    tpn_tensor x = tpn_variable(F32(1, 2)), y = tpn_neg(x), constant = F32(1), grad;
    expect_refused(tpn_backward(constant), TPN_ERROR_GRADIENT, "backward");
    expect_refused(tpn_backward(total(tpn_isnan(x))), TPN_ERROR_GRADIENT, "backward");
    expect_refused(tpn_backward(y), TPN_ERROR_SHAPE, "backward", "[2]");
    expect_refused(tpn_grad(y), TPN_ERROR_GRADIENT, "grad", "leaf");
    expect_refused(tpn_grad(constant), TPN_ERROR_GRADIENT, "grad");
    expect_refused(tpn_valid(tpn_variable(I64(1))), TPN_ERROR_DTYPE, "variable", "int64");
    expect_refused(tpn_vjp(y, TPN_NONE, 1, &constant, &grad), TPN_ERROR_GRADIENT, "vjp");
    expect_refused(tpn_vjp(y, F32(1, 2, 3), 1, &x, &grad), TPN_ERROR_SHAPE, "vjp", "[2]", "[3]");
    expect_refused(tpn_vjp(y, F64(1, 2), 1, &x, &grad), TPN_ERROR_DTYPE, "vjp", "float64");
    expect_refused(tpn_vjp(y, TPN_NONE, 1, NULL, &grad), TPN_ERROR_ARGUMENT, "vjp");
    expect_refused(tpn_vjp(y, TPN_NONE, 1, &x, NULL), TPN_ERROR_ARGUMENT, "vjp");
    expect_refused(tpn_vjp(y, TPN_NONE, -1, &x, &grad), TPN_ERROR_ARGUMENT, "vjp");
    expect_values(tpn_grad(x), 0, 0);
}

TEST(a_failed_vjp_gives_handles_that_are_safe_to_pass_on) {
    tpn_tensor x = tpn_variable(F32(1, 2)), grad = x;
    expect_refused(tpn_vjp(x, F32(1), 1, &x, &grad), TPN_ERROR_SHAPE, "vjp");
    expect(!tpn_valid(grad));
}

TEST(vjp_may_be_seeded_with_a_leafs_own_gradient) {
    tpn_tensor x = tpn_variable(F32(5, 6)), grad;
    tpn_backward(tpn_sum(x, TPN_ALL));
    tpn_vjp(tpn_add(tpn_add(x, x), x), tpn_grad(x), 1, &x, &grad);
    expect_values(grad, 3, 3);
    expect_values(tpn_grad(x), 1, 1);
}

TEST(a_table_may_change_after_a_take) {
    tpn_tensor x = tpn_variable(F32(5, 6)), y = tpn_take(x, 0, I64(1));
    tpn_copy(x, F32(0));
    tpn_backward(y);
    expect_values(tpn_grad(x), 0, 1);
}

TEST(slicing_step_by_step_takes_no_more_memory_than_the_sequence) {
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(8, 1 << 14))),
               sum = tpn_scalar(ctx, TPN_F32, 0);
    for (int i = 0; i < 8; i++)
        sum = tpn_add(sum, tpn_sum(tpn_select(x, 0, i), TPN_ALL));
    size_t before = tpn_peak_memory(ctx);
    tpn_backward(sum);
    expect(tpn_peak_memory(ctx) - before < sizeof(float) << 16);
    expect_equal(tpn_grad(x), x);
}

TEST(a_failure_without_a_context_reaches_the_next_operands) {
    tpn_tensor x = F32(1);
    expect_refused(tpn_mse(tpn_concat(0, &x, 0), x), TPN_ERROR_HANDLE, "mse", "failed");
    expect_refused(tpn_add(tpn_relu(TPN_NONE), x), TPN_ERROR_HANDLE, "add", "failed");
}
