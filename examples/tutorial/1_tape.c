/* Lesson 1: a scalar expression and its tape. */
#include <tapeline.h>

int main(void) {
    tpn_context *ctx = tpn_open(NULL);

    tpn_tensor x = tpn_name(tpn_scalar(ctx, TPN_F32, 2), "x");
    tpn_tensor w = tpn_name(tpn_variable(tpn_scalar(ctx, TPN_F32, 3)), "w");
    tpn_tensor b = tpn_name(tpn_variable(tpn_scalar(ctx, TPN_F32, -1)), "b");
    tpn_tensor y = tpn_name(tpn_add(tpn_mul(w, x), b), "y");
    tpn_tensor loss = tpn_name(tpn_mul(y, y), "loss");
    tpn_print_tape(loss, stdout, NULL);
    puts("");

    tpn_trace_backward(loss, stdout);
    printf("dloss/dw = %g, dloss/db = %g\n", tpn_item(tpn_grad(w)), tpn_item(tpn_grad(b)));
    puts("");

    FILE *dot = fopen("tape.dot", "w");
    if (!dot) {
        perror("tape.dot");
        return 1;
    }
    tpn_write_dot(loss, dot);
    fclose(dot);
    if (tpn_error(ctx) != TPN_OK) {
        fprintf(stderr, "error: %s\n", tpn_error_message(ctx));
        return 1;
    }

    if (tpn_print(tpn_grad(x), stdout) != TPN_OK) puts(tpn_error_message(ctx));

    tpn_close(ctx);
    return 0;
}
