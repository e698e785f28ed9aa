/* What each pass achieves, as tpn_print_plan shows it, and that the verifier sees a pass go wrong. */
#include "tests/plan/settings.h"

typedef struct {
    tpn_tensor x, weight, labels, out[2];
} step;

static plan *compiled(void (*run)(void *user), step *s, compile_settings settings, tpn_plan *handle) {
    *handle = tpn_compile_with(ctx, run, s, 1, s->out, settings);
    expect_ok();
    return tpn_enter_plan(*handle, "test");
}

static compile_settings without(pass_name pass) {
    compile_settings s = verified();
    s.skipped = 1U << pass;
    return s;
}

static void with_waste(void *user) {
    step *s = user;
    tpn_tensor unused = tpn_exp(s->x), positions = tpn_sin(tpn_arange(ctx, TPN_F32, 4));
    tpn_log(unused);
    s->out[0] = tpn_name(tpn_add(s->x, positions), "y");
}

TEST(dead_code_is_dropped_and_constants_are_computed_once) {
    step s = {.x = tpn_name(F32(1, 2, 3, 4), "x")};
    tpn_plan handle;
    expect(compiled(with_waste, &s, verified(), &handle)->code.count == 1);
    expect(strstr(plan_text(handle), "1 kernel, from the step's 5 commands") != NULL);
    expect(strstr(plan_text(handle), "   1  y[4] = add(x, c2)\n") != NULL);
    compiled(with_waste, &s, without(PASS_DEAD), &handle);
    expect(strstr(plan_text(handle), "log(") != NULL);
    compiled(with_waste, &s, without(PASS_CONSTANTS), &handle);
    expect(strstr(plan_text(handle), "sin(") != NULL);
}

static void layer_and_softmax(void *user) {
    step *s = user;
    s->out[0] = tpn_softmax(tpn_gelu(tpn_linear(s->x, s->weight, TPN_NONE)), 1);
}

CPU_TEST(a_product_its_epilogue_and_a_row_program_are_one_kernel) {
    reopen((tpn_config){.threads = 2});
    step s = {random_tensor(TPN_F32, TPN_SHAPE(1001, 24), -1, 1),
              .weight = random_tensor(TPN_F32, TPN_SHAPE(100, 24), -1, 1)};
    tpn_plan handle;
    const plan *p = compiled(layer_and_softmax, &s, verified(), &handle);
    expect(p->code.count == 1 && p->temporary_bytes == 0 && p->workspace_bytes < 4 * tpn_numel(s.out[0]));
    expect(strstr(plan_text(handle), "fused, in 4 blocks on 2 threads") != NULL);
    expect(compiled(layer_and_softmax, &s, without(PASS_FUSE), &handle)->code.count > 3);
}

CUDA_TEST(a_plan_says_that_it_is_unfused) {
    step s = {.x = F32(1, 2, 3, 4)};
    tpn_plan handle;
    compiled(with_waste, &s, verified(), &handle);
    expect(strstr(plan_text(handle), "unfused") != NULL);
}

enum { LAYERS = 8 };

static void deep_network(void *user) {
    step *s = user;
    tpn_tensor weight = tpn_variable(s->weight), y = s->x;
    for (int i = 0; i < LAYERS; i++)
        y = tpn_relu(tpn_linear(y, weight, TPN_NONE));
    tpn_backward(tpn_cross_entropy(y, s->labels));
    s->out[0] = tpn_grad(weight);
}

static step deep_step(int64_t rows, int64_t width) {
    return (step){random_tensor(TPN_F32, TPN_SHAPE(rows, width), -1, 1),
                  random_tensor(TPN_F32, TPN_SHAPE(width, width), -0.5, 0.5),
                  .labels = random_tensor(TPN_I64, TPN_SHAPE(rows), 0, 3)};
}

/* Each layer keeps its product for relu's gradient, and its activation for the weight's. */
TEST(temporaries_share_memory_and_activations_are_recomputed) {
    step s = deep_step(256, 64);
    int64_t each = 4 * tpn_numel(s.x);
    tpn_plan handle;
    compile_settings thrifty = verified();
    thrifty.recompute_from = 0;
    expect(compiled(deep_network, &s, thrifty, &handle)->temporary_bytes <= (LAYERS + 4) * each);
    int64_t shared = compiled(deep_network, &s, verified(), &handle)->temporary_bytes;
    expect(shared >= (2 * LAYERS - 1) * each && shared <= (2 * LAYERS + 2) * each);
    expect(compiled(deep_network, &s, without(PASS_REUSE), &handle)->temporary_bytes > shared);
}

static void many_branches(void *user) {
    step *s = user;
    tpn_tensor shared = tpn_tanh(s->x), sum = s->x;
    for (int i = 0; i < 30; i++)
        sum = tpn_add(sum, tpn_layer_norm(tpn_mul_scalar(shared, i), TPN_NONE, TPN_NONE, 1e-5));
    s->out[0] = sum;
}

TEST(fusion_makes_no_result_long_before_its_use) {
    step s = deep_step(256, 64);
    tpn_plan handle;
    expect(compiled(many_branches, &s, verified(), &handle)->temporary_bytes <= 5 * (4 * tpn_numel(s.x)));
}

static void long_constant_loop(void *user) {
    tpn_tensor y = tpn_ones(ctx, TPN_F32, TPN_SHAPE(1024));
    for (int i = 0; i < 500; i++)
        y = tpn_sin(y);
    ((step *)user)->out[0] = y;
}

TEST(constants_take_little_memory_however_many_there_are) {
    step s;
    tpn_plan handle;
    int64_t bytes = 0;
    for (const buffer *b = compiled(long_constant_loop, &s, verified(), &handle)->buffers; b; b = b->next)
        bytes += b->storage == STORAGE_CONSTANT ? b->bytes : 0;
    expect(bytes > 0 && bytes <= 64 << 10);
}

static void convolutional_network(void *user) {
    step *s = user;
    tpn_tensor weight = tpn_variable(s->weight), y = s->x;
    for (int i = 0; i < 2; i++)
        y = tpn_max_pool2d(tpn_gelu(tpn_conv2d(y, weight, TPN_NONE, &(tpn_window_options){.padding = 1})), 2,
                           2, NULL);
    tpn_backward(tpn_cross_entropy(tpn_reshape(y, TPN_SHAPE(tpn_dim(y, 0), -1)), s->labels));
    s->out[0] = tpn_grad(weight);
}

/* Products are cut only where they are large, as they are in none of the random programs. */
CPU_TEST_EACH(blocks_of_products_keep_the_bits_on_any_threads, 12) {
    reopen((tpn_config){.threads = 1 + _i % 3, .mixed_precision = _i / 3 % 2});
    void (*run)(void *) = _i < 6 ? deep_network : convolutional_network;
    step s = deep_step(_i < 6 ? 1201 : 49, 17 + _i);
    if (run == convolutional_network) {
        s.x = random_tensor(TPN_F32, TPN_SHAPE(49, 11 + _i, 18, 17), -1, 1);
        s.weight = random_tensor(TPN_F32, TPN_SHAPE(11 + _i, 11 + _i, 3, 3), -0.2, 0.2);
    }
    tpn_plan handle;
    const plan *p = compiled(run, &s, as_if_large(), &handle);
    int cut_products = 0;
    for (int at = 0; at < p->code.count; at++) {
        const instruction *i = p->code.at[at];
        command_kind first =
            i->parts && i->command.fused.blocks > 1 ? i->parts[0]->command.kind : COMMAND_MAP;
        cut_products += first == COMMAND_MATMUL || first == COMMAND_CONVOLUTION;
    }
    expect(cut_products > 0);
    replay_poisoned(handle);
    tpn_tensor replayed = s.out[0];
    run(&s);
    expect_same_bits(replayed, s.out[0]);
}

TEST_EACH(the_verifier_sees_what_a_pass_might_break, 3) {
    const char *words[] = {"read before it is written", "overlaps another", "smaller than a view"};
    step s = deep_step(8, 4);
    tpn_plan handle;
    compile_settings settings = without(PASS_FUSE);
    settings.skipped |= 1U << PASS_CONSTANTS;
    plan *p = compiled(deep_network, &s, settings, &handle);
    if (_i == 0) p->code.at[1] = p->code.at[p->code.count - 1];
    for (buffer *b = p->buffers; b; b = b->next) {
        if (_i == 1) b->offset = 0;
        if (_i == 2) b->bytes /= 2;
    }
    expect_refused(tpn_verify(p, "some"), TPN_ERROR_RECORDING, "after the pass 'some'", words[_i]);
}
