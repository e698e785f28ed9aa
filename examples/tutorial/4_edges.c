/* Lesson 4: kinks, NaN and infinity. */
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/plot.h"

static tpn_tensor three(tpn_context *ctx, const char *name, float a, float b, float c) {
    return tpn_name(tpn_variable(tpn_from(ctx, TPN_F32, TPN_SHAPE(3), (float[]){a, b, c})), name);
}

static tpn_tensor f(tpn_tensor x) {
    tpn_tensor size = tpn_name(tpn_abs(x), "size");
    tpn_tensor square = tpn_name(tpn_pow_scalar(x, 2), "square");
    return tpn_name(tpn_maximum(size, square), "f");
}

static void kinks(tpn_context *ctx) {
    tpn_trace_backward(tpn_sum(f(three(ctx, "x", 0, 1, 2)), TPN_ALL), stdout);

    tpn_tensor x = tpn_variable(tpn_add_scalar(tpn_div_scalar(tpn_arange(ctx, TPN_F32, 49), 16), -1.5));
    tpn_tensor y = f(x);
    series curves[] = {{.x = x, .y = y, .style = LINE}, {.x = x, .y = tpn_derivative(y, x), .style = DOTS}};
    save_plot(&(plot){"f(x) = max(|x|, x^2) as a line, and its derivative as dots", .x_label = "x"}, 2,
              curves, "kinks.svg");
}

static void strong_zero(tpn_context *ctx) {
    tpn_tensor x = three(ctx, "x", 2, 1, 0);
    tpn_tensor logs = tpn_name(tpn_log(x), "logs");
    tpn_tensor product = tpn_name(tpn_mul(x, logs), "product");
    tpn_tensor fallback = tpn_name(tpn_relu(x), "fallback");
    tpn_tensor positive = tpn_name(tpn_gt(x, tpn_scalar(ctx, TPN_F32, 0)), "positive");
    tpn_tensor y = tpn_name(tpn_where(positive, product, fallback), "y");

    FILE *dot = fopen("edges.dot", "w");
    if (!dot) fail("cannot write edges.dot; run this in a folder that you may write to");
    tpn_write_dot(y, dot);
    fclose(dot);
    tpn_trace_backward(tpn_sum(y, TPN_ALL), stdout);
}

static void trap(void) {
    tpn_context *ctx = tpn_open(&(tpn_config){.trap_nan = true});
    tpn_tensor speeds = three(ctx, "speeds", 4, 9, -6);
    if (tpn_backward(tpn_mean(tpn_log(speeds), TPN_ALL)) == TPN_OK)
        tpn_print(tpn_grad(speeds), stdout);
    else
        puts(tpn_error_message(ctx));
    tpn_close(ctx);
}

int main(void) {
    tpn_context *ctx = tpn_open(NULL);
    kinks(ctx);
    puts("");
    strong_zero(ctx);
    puts("");
    fail_on_error(ctx);
    tpn_close(ctx);
    trap();
    return 0;
}
