/* What the tape did not see, a write or an op, gives an error and never a wrong gradient. */
#include "tests/printed.h"

static tpn_tensor total(tpn_tensor y) { return tpn_sum(y, TPN_ALL); }
static tpn_tensor doubled(tpn_tensor x) { return tpn_name(tpn_mul_scalar(x, 2), "y"); }

TEST_EACH(a_derivative_through_an_overwritten_result_fails, 3) {
    tpn_tensor x = leaf("x", F32(1, 2, 3)), y = doubled(x), part = tpn_slice(y, 0, 1, 3, 1);
    if (_i == 0) tpn_copy(tpn_select(y, 0, 1), tpn_scalar(ctx, TPN_F32, 0));
    if (_i == 1) tpn_write(y, (float[]){2, 0, 6}, 3 * sizeof(float));
    if (_i == 2) tpn_copy(tpn_detach(y), F32(2, 0, 6));
    expect_values(y, 2, 0, 6);
    tpn_tensor loss = total(y);
    expect_refused(tpn_backward(loss), TPN_ERROR_GRADIENT, "backward: mul_scalar's output y was modified");
    expect_refused(tpn_backward(total(part)), TPN_ERROR_GRADIENT, "mul_scalar's output y");
    expect_refused(tpn_jacobian(y, x), TPN_ERROR_GRADIENT, "jacobian: mul_scalar's output y");
    tpn_copy(y, F32(7));
    expect_refused(tpn_derivative(loss, x), TPN_ERROR_GRADIENT, "mul_scalar's output y");
    expect_values(tpn_derivative(total(y), y), 1, 1, 1);
}

TEST(a_write_in_an_inner_scope_or_to_a_composite_counts) {
    tpn_tensor bias = leaf("bias", F32(0, 0)), y = tpn_layer_norm(F32(1, 2), TPN_NONE, bias, 0);
    tpn_scope scope = tpn_begin(ctx);
    tpn_copy(y, tpn_neg(F32(1, 1)));
    tpn_end(scope);
    expect_refused(tpn_backward(total(y)), TPN_ERROR_GRADIENT, "layer_norm's output");
}

TEST(writes_that_leave_the_gradient_right_stay_legal) {
    tpn_tensor x = leaf("x", F32(1, 2)), y = tpn_neg(x), loss = total(y), view = tpn_unsqueeze(x, 0);
    tpn_tensor restart = tpn_variable(y), buffer = F32(0, 0);
    tpn_copy(buffer, y);
    tpn_copy(y, F32(0));
    tpn_copy(x, buffer);
    expect_values(tpn_derivative(loss, x), -1, -1);
    expect_values(tpn_derivative(total(view), x), 1, 1);
    expect_values(tpn_derivative(total(tpn_unsqueeze(restart, 0)), restart), 1, 1);
}

TEST(a_derivative_of_what_was_not_recorded_fails) {
    tpn_tensor x = leaf("x", F32(0, 1)), square = tpn_mul(x, x), gradient;
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor y = tpn_concat(2, (tpn_tensor[]){F32(5), tpn_neg(tpn_sin(square))}, 0);
    expect_refused(tpn_jacobian(y, x), TPN_ERROR_GRADIENT, "jacobian: y depends on x, but was not recorded");
    expect_refused(tpn_derivative(y, square), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_hessian(y, x), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_jvp(y, x, F32(1, 1)), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_hvp(y, x, F32(1, 1)), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_vjp(y, TPN_NONE, 1, &x, &gradient), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_derivative(tpn_derivative(square, x), x), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_derivative(tpn_jacobian(square, x), x), TPN_ERROR_GRADIENT, "not recorded");
    tpn_end(scope);

    tpn_vjp(square, TPN_NONE, 1, &x, &gradient);
    expect_refused(tpn_derivative(total(gradient), x), TPN_ERROR_GRADIENT, "tpn_derivative in place of");
    tpn_tensor w = leaf("w", F32(5));
    expect_refused(tpn_derivative(tpn_mul(w, gradient), x), TPN_ERROR_GRADIENT, "not recorded");
    tpn_backward(total(tpn_mul(w, square)));
    expect_refused(tpn_derivative(tpn_grad(x), w), TPN_ERROR_GRADIENT, "not recorded");
    expect_refused(tpn_derivative(total(tpn_grad(x)), x), TPN_ERROR_GRADIENT, "not recorded");
    expect_values(tpn_derivative(tpn_mul(gradient, x), x), 0, 2);
}

TEST(what_does_not_depend_on_x_still_has_zeros) {
    tpn_tensor x = leaf("x", F32(0, 1)), other = leaf("other", F32(2));
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor used = tpn_sin(x);
    expect_values(tpn_jacobian(tpn_sin(other), x), 0, 0);
    expect_values(tpn_derivative(tpn_sin(F32(1)), x), 0, 0);
    expect_values(tpn_derivative(tpn_detach(used), x), 0, 0);
    expect_values(tpn_derivative(tpn_cast(tpn_gt(x, used), TPN_F32), x), 0, 0);
    tpn_end_detach(scope, 1, &used);
    expect_values(tpn_derivative(used, x), 0, 0);
}
