/* trap_nan and trap_inf. */
#include "tests/printed.h"

static void trap_both(void) { reopen((tpn_config){.trap_nan = true, .trap_inf = true}); }

TEST(a_trap_names_the_op_the_input_and_the_element) {
    reopen((tpn_config){.trap_nan = true});
    tpn_tensor speeds = tpn_name(F32(4, 0, -6, -7), "speeds");
    expect_refused(tpn_log(speeds), TPN_ERROR_TRAP, "log: NaN at [2] from speeds = -6; guard");
    expect_refused(tpn_div_scalar(speeds, 0), TPN_ERROR_TRAP,
                   "div_scalar: NaN at [1] from speeds = 0, input 2 = 0;");
    tpn_tensor column = tpn_name(TENSOR(TPN_F32, TPN_SHAPE(2, 1), 1, INF), "c");
    expect_refused(tpn_mul(column, speeds), TPN_ERROR_TRAP, "mul: NaN at [1,1] from c = inf, speeds = 0;");
    expect_refused(tpn_sqrt(tpn_neg(leaf("x", F32(2)))), TPN_ERROR_TRAP,
                   "sqrt: NaN at [0] from neg(..) = -2;");
    expect_refused(tpn_sum(tpn_name(F32(1, -INF, INF), "x"), TPN_ALL), TPN_ERROR_TRAP,
                   "sum: NaN from x[1] = -inf;");
    expect_refused(tpn_mean(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0)), TPN_ALL), TPN_ERROR_TRAP,
                   "mean: NaN from input 1; an input is empty");
}

TEST(long_names_leave_space_for_the_values) {
    trap_both();
    char name[400] = "";
    memset(name, 'n', sizeof name - 1);
    tpn_tensor x = leaf(name, F32(0));
    expect_refused(tpn_div(x, x), TPN_ERROR_TRAP, "n... = 0, n", "n... = 0; guard");
    char *trace = printed(tpn_trace_backward, tpn_mul(x, leaf("b", F32(2))));
    expect_holds(trace, "n..., b), with g");
}

TEST(each_trap_is_an_option) {
    expect_values(tpn_log(F32(0, -1)), -INF, NaN);
    reopen((tpn_config){.trap_nan = true});
    expect_values(tpn_log(F32(0)), -INF);
    reopen((tpn_config){.trap_inf = true});
    expect_values(tpn_log(F32(-1, INF)), NaN, INF);
    expect_refused(tpn_log(F32(-1, 0)), TPN_ERROR_TRAP, "log: -inf at [1] from input 1 = 0;");
    expect_refused(tpn_cast(F32(1e5), TPN_F16), TPN_ERROR_TRAP, "cast: inf at [0] from input 1 = 100000;",
                   "wider");
}

TEST(an_old_nan_passes_and_hides_no_new_one) {
    trap_both();
    tpn_tensor x = leaf("x", F32(NaN, 1));
    tpn_backward(tpn_sum(tpn_softmax(tpn_log(x), 0), TPN_ALL));
    expect_values(tpn_grad(x), NaN, NaN);
    expect_refused(tpn_log(F32(NaN, 1, -1)), TPN_ERROR_TRAP, "log: NaN at [2]");
}

TEST(a_composite_op_is_judged_whole) {
    trap_both();
    tpn_tensor x = leaf("x", TENSOR(TPN_F64, TPN_SHAPE(2, 2), 3, 3, 1e200, -1e200));
    tpn_tensor y = tpn_layer_norm(x, TPN_NONE, TPN_NONE, 0); /* divides by 0 and overflows on the way */
    expect_near(y, 1e-15, 0, 0, 1, -1);
    tpn_hessian(y, x);
    tpn_backward(tpn_sum(tpn_max_pool1d(y, 2, &(tpn_window_options){.padding = 1}), TPN_ALL));
    expect_ok();
    expect_refused(tpn_prod(tpn_name(F32(1e30, 1e31), "p"), TPN_ALL), TPN_ERROR_TRAP,
                   "prod: inf from p[1] = 1e31;");
    expect_refused(tpn_std(F32(1), TPN_ALL, 1), TPN_ERROR_TRAP, "std: NaN");
    expect_refused(tpn_matmul(F32(1), F32(1, 2)), TPN_ERROR_SHAPE, "matmul");
    expect_refused(tpn_log(F32(-1)), TPN_ERROR_TRAP, "log: NaN");
}

TEST(backward_is_trapped_before_a_gradient_is_spoiled) {
    trap_both();
    tpn_tensor x = leaf("x", F32(2, -2)), p = leaf("p", F32(2, 2)), loss = tpn_sum(tpn_pow(x, p), TPN_ALL);
    expect_refused(tpn_backward(loss), TPN_ERROR_TRAP,
                   "backward: pow: NaN at [1] in the gradient of p, from x = -2, p = 2, g = 1;");
    expect_values(tpn_grad(p), 0, 0);
    expect_refused(tpn_derivative(loss, p), TPN_ERROR_TRAP, "derivative: pow: NaN at [1]");
    expect_values(tpn_derivative(loss, x), 4, -4);
    expect_holds(printed(tpn_trace_backward, loss), "t1 = sum(t0)");
    expect_error(TPN_ERROR_TRAP, "trace_backward: pow: NaN");
    expect_holds(printed(tpn_write_dot, loss), "gradient [2.77259 NaN]");

    tpn_tensor wide = leaf("wide", F32(1e-30, 1e30, 1e30));
    expect_refused(tpn_backward(tpn_prod(wide, TPN_ALL)), TPN_ERROR_TRAP,
                   "backward: prod: inf at [0] in the gradient of wide");
}

TEST(sums_of_gradients_are_trapped) {
    trap_both();
    tpn_tensor x = leaf("x", F32(0));
    expect_refused(tpn_backward(tpn_sum(tpn_mul(x, F32(3e38, 3e38)), TPN_ALL)), TPN_ERROR_TRAP,
                   "backward: mul: inf at [0] in the gradient of x, from its term[0] = 3e38");
    tpn_tensor loss = tpn_mul_scalar(x, 3e38);
    tpn_backward(loss);
    expect_refused(tpn_backward(loss), TPN_ERROR_TRAP, "backward: mul_scalar: inf", "its sum so far = 3e38");
}

TEST(a_strong_zero_sets_off_nothing) {
    trap_both();
    tpn_tensor x = leaf("x", tpn_zeros(ctx, TPN_F32, TPN_SHAPE(100)));
    tpn_tensor norm = tpn_add(tpn_norm(x, 2, TPN_ALL), tpn_sum(tpn_sqrt(x), TPN_ALL));
    tpn_backward(norm);
    expect_equal(tpn_grad(x), x);
    expect_equal(tpn_hvp(norm, x, tpn_add_scalar(x, 1)), x);
}

TEST(a_layer_is_judged_whole) {
    trap_both();
    tpn_tensor x = leaf("x", TENSOR(TPN_F32, TPN_SHAPE(1, 2), 0, 1e30)), dropped = tpn_dropout(x, 1, true);
    expect_values(dropped, 0, 0);
    expect_holds(printed(table, dropped), "t0    dropout(x)");
    tpn_backward(tpn_sum(dropped, TPN_ALL));
    expect_values(tpn_attention(x, x, x, &(tpn_attention_options){.mask = BOOLS(0)}), 0, 0);
    expect_values(tpn_sample(F32(0, 3e38), 1e-300, NULL), 1);
}

TEST(a_step_is_trapped) {
    reopen((tpn_config){.trap_nan = true});
    tpn_params *params = tpn_params_new(ctx);
    tpn_copy(tpn_grad(tpn_param(params, "w", F32(1, 2))), F32(1, INF));
    expect_refused(tpn_step(tpn_adam(params, 0.1, NULL)), TPN_ERROR_TRAP,
                   "step: NaN at [1] from w = 2, its gradient = inf; the step has been taken");
}

static void one_op(void *x) { tpn_exp(*(tpn_tensor *)x); }
static void only_backward(void *loss) { tpn_backward(*(tpn_tensor *)loss); }

TEST(a_captured_step_cannot_be_trapped) {
    trap_both();
    tpn_tensor x = leaf("x", F32(1)), loss = tpn_exp(x);
    expect(tpn_record(ctx, one_op, &x).generation == 0);
    expect_error(TPN_ERROR_RECORDING, "exp: ", "turn off trap_nan");
    expect(tpn_record(ctx, only_backward, &loss).generation == 0);
    expect_error(TPN_ERROR_RECORDING, "backward: ", "turn off trap_nan");
}
