/* Contexts on several threads share nothing but constant weights. Meant for ThreadSanitizer, which reports
 * any other sharing. */
#include <pthread.h>
#include <stdlib.h>
#include <tapeline.h>

enum { THREADS = 4, WIDTH = 48, STEPS = 50, MEMORY = 1 << 18 };

typedef struct {
    const float *weights;
    tpn_config config;
    double loss;
} worker;

/* Trains a head of its own on a shared body, and meets each kind of error on the way. */
static void *work(void *argument) {
    worker *w = argument;
    tpn_context *ctx = tpn_open(&w->config);
    tpn_tensor body = tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(WIDTH, WIDTH), w->weights);
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer head = tpn_linear_layer(params, "head", WIDTH, 3, NULL);
    tpn_optimizer *adam = tpn_adam(params, 0.01, NULL);
    for (int step = 0; step < STEPS && tpn_error(ctx) == TPN_OK; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x = tpn_randn(ctx, TPN_F32, TPN_SHAPE(8, WIDTH));
        tpn_tensor h = tpn_dropout(tpn_tanh(tpn_linear(x, tpn_variable(body), TPN_NONE)), 0.1, true);
        tpn_tensor loss = tpn_mse(tpn_linear(h, head.weight, head.bias), tpn_slice(x, 1, 0, 3, 1));
        tpn_zero_grad(params);
        tpn_backward(loss);
        tpn_step_if_finite(adam);
        w->loss = tpn_item(loss);
        if (tpn_copy(body, body) == TPN_ERROR_READ_ONLY) tpn_clear_error(ctx);
        tpn_end(scope);

        /* The contexts that stand for failure are common to all threads, and must never be written. */
        tpn_context *refused = tpn_open(&(tpn_config){.threads = -1});
        tpn_end(tpn_begin(refused));
        tpn_backward(tpn_add(tpn_ones(refused, TPN_F32, TPN_SCALAR), tpn_neg(TPN_NONE)));
        tpn_clear_error(refused);
        tpn_close(refused);
    }
    tpn_close(ctx);
    return NULL;
}

int main(void) {
    static float weights[WIDTH * WIDTH];
    static char memory[THREADS][MEMORY];
    for (int i = 0; i < WIDTH * WIDTH; i++)
        weights[i] = (float)(i * 37 % 101 - 50) / 400;

    worker workers[THREADS], alone = {weights, {.threads = 1}, 0};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = alone;
        if (i % 2) workers[i].config = (tpn_config){.memory = memory[i], .memory_size = MEMORY};
        if (pthread_create(&threads[i], NULL, work, &workers[i]) != 0) return EXIT_FAILURE;
    }
    work(&alone);
    int agreeing = 0;
    for (int i = 0; i < THREADS; i++)
        agreeing += pthread_join(threads[i], NULL) == 0 && workers[i].loss == alone.loss;
    printf("%d of %d threads reach the loss %g\n", agreeing, THREADS, alone.loss);
    return agreeing == THREADS && alone.loss > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
