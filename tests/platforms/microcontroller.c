/* The tiny model trains at batch 1 on a bare processor. The linker keeps the program within its budget of
 * flash and RAM, and the program checks that its stack stayed within its share. */
#include <stdlib.h>
#include <tapeline.h>

enum { INPUTS = 16, HIDDEN = 64, OUTPUTS = 4, STEPS = 2000, UNTOUCHED = 0xa5 };

/* From picolibc's linker script. */
extern volatile unsigned char stack_bottom[] __asm__("__heap_end"), stack_top[] __asm__("__stack");

static size_t stack_size(void) { return (uintptr_t)stack_top - (uintptr_t)stack_bottom; }

/* Spares the top, which is in use already. */
static void paint_stack(void) {
    for (size_t i = 0; i < stack_size() - 1024; i++)
        stack_bottom[i] = UNTOUCHED;
}

static size_t stack_used(void) {
    size_t untouched = 0;
    while (stack_bottom[untouched] == UNTOUCHED)
        untouched++;
    return stack_size() - untouched;
}

/* Learns to give its first inputs back. Returns the mean loss of the last hundred steps. */
static double train(tpn_context *ctx) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer first = tpn_linear_layer(params, "first", INPUTS, HIDDEN, NULL);
    tpn_layer second = tpn_linear_layer(params, "second", HIDDEN, HIDDEN, NULL);
    tpn_layer last = tpn_linear_layer(params, "last", HIDDEN, OUTPUTS, NULL);
    tpn_optimizer *adam = tpn_adam(params, 1e-3, NULL);
    double mean = 0;
    for (int step = 0; step < STEPS; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x = tpn_rand(ctx, TPN_F32, TPN_SHAPE(1, INPUTS));
        tpn_tensor h = tpn_tanh(tpn_linear(x, first.weight, first.bias));
        h = tpn_tanh(tpn_linear(h, second.weight, second.bias));
        tpn_tensor loss = tpn_mse(tpn_linear(h, last.weight, last.bias), tpn_slice(x, 1, 0, OUTPUTS, 1));
        tpn_zero_grad(params);
        tpn_backward(loss);
        tpn_step(adam);
        if (step >= STEPS - 100) mean += tpn_item(loss) / 100;
        tpn_end(scope);
    }
    return mean;
}

int main(void) {
    static char memory[128 << 10];
    paint_stack();
    tpn_context *ctx = tpn_open(&(tpn_config){.memory = memory, .memory_size = sizeof memory});
    double loss = train(ctx);
    printf("loss %g; context %zu bytes; stack %zu of %zu bytes %s\n", loss, tpn_peak_memory(ctx),
           stack_used(), stack_size(), tpn_error_message(ctx));
    /* The best constant guess has a loss of 1 / 12. */
    return tpn_error(ctx) == TPN_OK && loss < 0.002 && stack_used() < stack_size() ? EXIT_SUCCESS
                                                                                   : EXIT_FAILURE;
}
