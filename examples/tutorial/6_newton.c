/* Lesson 6: second derivatives and Newton's method. */
#include <tapeline.h>

#include "examples/support/fail.h"

static void second_derivative(tpn_context *ctx) {
    tpn_tensor x = tpn_name(tpn_variable(tpn_scalar(ctx, TPN_F64, 3)), "x");
    tpn_tensor y = tpn_name(tpn_pow_scalar(x, 3), "y");
    tpn_tensor dy = tpn_name(tpn_derivative(y, x), "dy");
    tpn_print_tape(dy, stdout, NULL);
    printf("y'' = %g\n", tpn_item(tpn_derivative(dy, x)));
}

static void newton(tpn_context *ctx) {
    double guess = 2;
    for (int step = 0; step < 7; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x = tpn_variable(tpn_scalar(ctx, TPN_F64, guess));
        tpn_tensor y = tpn_sub(tpn_exp(x), tpn_mul_scalar(x, 2));
        tpn_tensor slope = tpn_derivative(y, x);
        tpn_tensor curvature = tpn_derivative(slope, x);
        guess -= tpn_item(slope) / tpn_item(curvature);
        printf("step %d  x = %.12f\n", step, guess);
        tpn_end(scope);
    }
}

static void hessian(tpn_context *ctx) {
    tpn_tensor p = tpn_variable(tpn_from(ctx, TPN_F64, TPN_SHAPE(2), (double[]){3, 5}));
    tpn_tensor a = tpn_select(p, 0, 0), b = tpn_select(p, 0, 1);
    tpn_print(tpn_hessian(tpn_mul(tpn_mul(a, a), b), p), stdout);
}

int main(void) {
    tpn_context *ctx = tpn_open(NULL);
    second_derivative(ctx);
    puts("");
    newton(ctx);
    puts("");
    hessian(ctx);
    fail_on_error(ctx);
    tpn_close(ctx);
    return 0;
}
