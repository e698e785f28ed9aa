/* What a GPU fuses, and that NVRTC compiles it. same_bits.c and models.c check the results on a real one. */
#include "tests/plan/settings.h"

#include "tests/plan/pretend_gpu.h"
#include "tests/plan/programs.h"

#include <pthread.h>

/* The plan's text. The step's inputs are made before, by the CPU. */
static const char *planned_for(int capability, void (*step)(void *user), void *user, int count,
                               tpn_tensor *outputs) {
    const backend pretend = pretend_backend(), *own_backend = ctx->backend;
    device *own_device = ctx->device;
    ctx->device = open_pretend_gpu(capability);
    ctx->backend = &pretend;
    ctx->kind = TPN_CUDA;
    tpn_plan made = tpn_compile_with(ctx, step, user, count, outputs, verified());
    close_pretend_gpu(ctx->device);
    ctx->device = own_device;
    ctx->backend = own_backend;
    ctx->kind = TPN_CPU;
    expect_ok();
    const char *text = plan_text(made);
    expect_that(!strstr(text, "unfused"), "%.80s", text);
    return text;
}

typedef struct {
    tpn_tensor x, weight, bias, labels, out[2];
} step;

static void classifier(void *user) {
    step *s = user;
    tpn_tensor y = tpn_max_pool2d(tpn_relu(tpn_conv2d(s->x, s->weight, s->bias, NULL)), 2, 2, NULL);
    tpn_tensor loss = tpn_cross_entropy(tpn_reshape(y, TPN_SHAPE(tpn_dim(y, 0), -1)), s->labels);
    tpn_vjp(loss, TPN_NONE, 2, (tpn_tensor[]){s->weight, s->bias}, s->out);
}

static tpn_tensor variable(tpn_shape shape) { return tpn_variable(tpn_zeros(ctx, TPN_F32, shape)); }

CPU_TEST_EACH(products_pooling_and_a_loss_take_their_neighbours, 3) {
    reopen((tpn_config){.mixed_precision = _i > 0});
    step s = {tpn_zeros(ctx, TPN_F32, TPN_SHAPE(64, 3, 10, 10)), variable(TPN_SHAPE(8, 3, 3, 3)),
              variable(TPN_SHAPE(8)), .labels = tpn_zeros(ctx, TPN_I64, TPN_SHAPE(64))};
    const char *text = planned_for(_i < 2 ? 90 : 75, classifier, &s, 2, s.out);
    expect_fused(text, "= convolution(", "= relu(");
    expect_fused(text, "= max_ties(", "= softmax_rest(", "= cross_entropy_gradient(");
    expect_fused(text, "= max_pool_gradient(", "local", "= relu_gradient(");
}

static void residual_block(void *user) {
    step *s = user;
    tpn_tensor y =
        tpn_add(s->x, tpn_linear(tpn_gelu(tpn_linear(s->x, s->weight, s->bias)), s->weight, s->bias));
    tpn_vjp(tpn_layer_norm(y, TPN_NONE, TPN_NONE, 1e-5), s->x, 2, (tpn_tensor[]){s->weight, s->bias}, s->out);
}

CPU_TEST(large_mixed_products_are_finished_by_their_readers_and_stored_in_16_bits) {
    reopen((tpn_config){.mixed_precision = true});
    step s = {tpn_zeros(ctx, TPN_F32, TPN_SHAPE(16384, 384)), variable(TPN_SHAPE(384, 384)),
              .bias = variable(TPN_SHAPE(384))};
    const char *text = planned_for(90, residual_block, &s, 2, s.out);
    expect_fused(text, "bfloat16 = matmul(", "bfloat16 = gelu(");
    expect_fused(text, "= matmul(", "local", "= add(", "= standardize(");
    expect_fused(text, "= matmul(", "= gelu_gradient(", "local", "= sum(");
}

static void renorm_both_ways(void *user) {
    step *s = user;
    s->out[0] = tpn_renorm(s->x, 2, 0, 1);
    tpn_vjp(s->out[0], s->weight, 1, &s->x, &s->out[1]);
}

CPU_TEST(a_row_of_several_chunks_is_read_once) {
    step s = {variable(TPN_SHAPE(1500, 3000)), .weight = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1500, 3000))};
    expect(strstr(planned_for(90, renorm_both_ways, &s, 2, s.out), "1 kernel, ") != NULL);
}

static void sliced_biases(void *user) {
    step *s = user;
    s->out[0] = tpn_tanh(s->bias);
    for (int first = 0; first < 400; first++) {
        tpn_tensor bias = tpn_slice(tpn_tanh(s->bias), 0, first, first + 64, 1);
        tpn_copy(s->labels, tpn_relu(tpn_linear(s->x, s->weight, bias)));
    }
}

/* Before a plan has its memory, the address of one of these slices is that of the product's result. */
CPU_TEST(a_bias_in_another_buffer_is_not_taken_for_the_output) {
    step s = {tpn_zeros(ctx, TPN_F32, TPN_SHAPE(8, 4096)), tpn_zeros(ctx, TPN_F32, TPN_SHAPE(64, 4096)),
              tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2048)), .labels = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(8, 64))};
    expect(!are_fused(planned_for(90, sliced_biases, &s, 1, s.out),
                      (const char *[]){"= matmul(", "= relu(", NULL}));
}

#if defined(__x86_64__) && !defined(TPN_SANITIZED)
static void *plan_renorm(void *user) {
    return without_const(planned_for(90, renorm_both_ways, user, 2, ((step *)user)->out));
}

CPU_TEST(compiling_for_a_gpu_fits_a_small_stack) {
    step s = {variable(TPN_SHAPE(5, 30)), .weight = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(5, 30))};
    pthread_attr_t small;
    pthread_t thread;
    void *text = NULL;
    expect(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 << 10) == 0);
    expect(pthread_create(&thread, &small, plan_renorm, &s) == 0 && pthread_join(thread, &text) == 0);
    expect(strstr(text, "fused") != NULL);
}
#endif

CPU_TEST_EACH(the_kernels_of_a_random_program_compile, random_program_count(8)) {
    program p = random_program(_i);
    instance it = instance_in(ctx, &p);
    planned_for(90, run_instance, &it, MAX_PROGRAM_OUTPUTS, it.out);
}
