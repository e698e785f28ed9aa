/* A whole tiny program, timed from outside: it builds the tiny network and takes one step. Then it copies out
 * what Linux says of its memory. startup.py is its twin. */
#include <stdlib.h>
#include <tapeline.h>

int main(void) {
    tpn_context *ctx = tpn_open(NULL);
    tpn_params *params = tpn_params_new(ctx);
    const char *names[] = {"first", "second", "third"};
    const int64_t widths[] = {16, 64, 64, 4};
    tpn_tensor x = tpn_randn(ctx, TPN_F32, TPN_SHAPE(1, widths[0]));
    for (int i = 0; i < 3; i++) {
        tpn_layer layer = tpn_linear_layer(params, names[i], widths[i], widths[i + 1], NULL);
        x = tpn_linear(i > 0 ? tpn_tanh(x) : x, layer.weight, layer.bias);
    }
    tpn_backward(tpn_mse(x, tpn_randn(ctx, TPN_F32, tpn_shape_of(x))));
    tpn_status status = tpn_step(tpn_adam(params, 1e-3, NULL));
    fputs(tpn_error_message(ctx), stderr);
    tpn_close(ctx);

    FILE *report = fopen("/proc/self/status", "r");
    if (report) {
        for (int c = getc(report); c != EOF; c = getc(report))
            putchar(c);
        fclose(report);
    }
    return status == TPN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
