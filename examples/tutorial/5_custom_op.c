/* Lesson 5: your own op, with a wrong formula that gradcheck catches. */
#include <math.h>
#include <tapeline.h>

#include "examples/support/fail.h"

#define TWO_OVER_ROOT_PI 1.1283791670955126

static tpn_tensor erf_forward(tpn_custom_call *call) {
    tpn_tensor y = tpn_clone(tpn_cast(call->x[0], TPN_F64));
    double *values = tpn_data(y);
    for (int64_t i = 0; values && i < tpn_numel(y); i++)
        values[i] = erf(values[i]);
    return tpn_cast(y, tpn_dtype_of(call->x[0]));
}

static void wrong_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    tpn_tensor bell = tpn_exp(tpn_mul_scalar(tpn_mul(call->x[0], call->x[0]), -0.5));
    grads[0] = tpn_mul(call->g, tpn_mul_scalar(bell, TWO_OVER_ROOT_PI));
}

static void right_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    tpn_tensor bell = tpn_exp(tpn_neg(tpn_mul(call->x[0], call->x[0])));
    grads[0] = tpn_mul(call->g, tpn_mul_scalar(bell, TWO_OVER_ROOT_PI));
}

static tpn_tensor apply(const tpn_tensor *x, void *op) { return tpn_custom(op, NULL, 1, x); }

static void check(tpn_custom_op *op, tpn_tensor x, int order) {
    tpn_gradcheck_report report = tpn_gradcheck(apply, op, 1, &x, &(tpn_gradcheck_options){.order = order});
    if (report.passed) printf("gradcheck passed, up to order %d\n", order);
    if (!report.passed) puts(report.message);
}

int main(void) {
    tpn_context *ctx = tpn_open(NULL);
    tpn_tensor x = tpn_name(tpn_variable(tpn_from(ctx, TPN_F64, TPN_SHAPE(3), (double[]){0, 0.5, 1})), "x");

    tpn_custom_op erf_op = {.name = "erf", .forward = erf_forward, .backward = wrong_backward};
    tpn_print_tape(tpn_custom(&erf_op, NULL, 1, &x), stdout, &(tpn_tape_options){.gradients = true});
    puts("");

    check(&erf_op, x, 1);
    puts("");

    erf_op.backward = right_backward;
    check(&erf_op, x, 1);
    puts("");
    fail_on_error(ctx);

    tpn_hessian(apply(&x, &erf_op), x);
    puts(tpn_error_message(ctx));
    tpn_clear_error(ctx);

    erf_op.higher_order = true;
    check(&erf_op, x, 2);

    fail_on_error(ctx);
    tpn_close(ctx);
    return 0;
}
