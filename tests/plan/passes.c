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

/* With a job system, even a build without threads of its own has two. */
CPU_TEST(a_product_its_epilogue_and_a_row_program_are_one_kernel) {
    reopen((tpn_config){.threads = 2, .jobs.parallel_for = run_in_turn});
    step s = {random_tensor(TPN_F32, TPN_SHAPE(1001, 24), -1, 1),
              .weight = random_tensor(TPN_F32, TPN_SHAPE(100, 24), -1, 1)};
    tpn_plan handle;
    const plan *p = compiled(layer_and_softmax, &s, verified(), &handle);
    expect(p->code.count == 1 && p->temporary_bytes == 0 && p->workspace_bytes < 4 * tpn_numel(s.out[0]));
    expect(strstr(plan_text(handle), "fused, in 4 blocks on 2 threads") != NULL);
    expect(compiled(layer_and_softmax, &s, without(PASS_FUSE), &handle)->code.count > 3);
}

static const char *nvrtc_is_missing(device *d) { return d ? "NVRTC was not found" : NULL; }

CUDA_TEST(without_nvrtc_a_plan_runs_and_says_that_it_is_unfused) {
    step s = {random_tensor(TPN_F32, TPN_SHAPE(9, 24), -1, 1),
              .weight = random_tensor(TPN_F32, TPN_SHAPE(100, 24), -1, 1)};
    tpn_plan handle;
    expect(compiled(layer_and_softmax, &s, verified(), &handle)->code.count == 2);
    expect(strstr(plan_text(handle), "unfused") == NULL);

    const backend *usual = ctx->backend;
    backend lacking = *usual;
    lacking.cannot_generate = nvrtc_is_missing;
    ctx->backend = &lacking;
    handle = tpn_compile(ctx, layer_and_softmax, &s, 1, s.out);
    ctx->backend = usual;
    expect(strstr(plan_text(handle), "commands; unfused, as NVRTC was not found\n") != NULL);
    tpn_replay(handle);
    tpn_tensor replayed = s.out[0];
    layer_and_softmax(&s);
    expect_same_bits(replayed, s.out[0]);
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

static void thirds_and_a_gap(void *user) {
    step *s = user;
    tpn_tensor x = tpn_variable(s->x), y = tpn_exp(x), sum = tpn_slice(y, 1, 0, 2, 1);
    for (int64_t first = 2; first + 2 <= tpn_dim(x, 1); first += 2)
        sum = tpn_mul(sum, tpn_slice(y, 1, first, first + 2, 1));
    tpn_vjp(tpn_sum(sum, TPN_ALL), TPN_NONE, 1, &x, s->out);
    s->out[0] = tpn_neg(s->out[0]);
}

TEST_EACH(zeros_are_dropped_only_where_slices_cover_them, 2) {
    step s = {.x = random_tensor(TPN_F32, TPN_SHAPE(300, 6 + _i), -1, 1)};
    tpn_plan handle;
    compiled(thirds_and_a_gap, &s, verified(), &handle);
    expect((strstr(plan_text(handle), "= copy(0.0)") != NULL) == _i);
    replay_poisoned(handle);
    tpn_tensor replayed = s.out[0];
    thirds_and_a_gap(&s);
    expect_same_bits(replayed, s.out[0]);
}

static view random_view(char *memory, layout *l) {
    *l = (layout){.rank = random_below(4)};
    for (int axis = 0; axis < l->rank; axis++) {
        l->dim[axis] = 1 + random_below(4);
        l->stride[axis] = random_below(2) ? random_below(14) - 1 : 6 * random_below(3);
    }
    tpn_finish_layout(l);
    return (view){memory + 64 + 2 * (int64_t)random_below(12), l, random_below(2) ? TPN_F32 : TPN_F16,
                  IN_MEMORY, NULL};
}

static void mark_bytes(const view *v, uint8_t mark) {
    const layout *l = v->layout;
    for (int64_t i = 0; i < l->count; i++) {
        int64_t at = 0, rest = i;
        for (int axis = 0; axis < l->rank; rest /= l->dim[axis++])
            at += rest % l->dim[axis] * l->stride[axis];
        for (int64_t byte = 0; byte < element_size(v->dtype); byte++)
            ((uint8_t *)v->data)[at * element_size(v->dtype) + byte] |= mark;
    }
}

CPU_TEST(views_that_share_a_byte_are_never_called_apart) {
    int apart = 0;
    for (int trial = 0; trial < 50000; trial++) {
        char memory[640] = {0};
        layout layouts[2];
        view a = random_view(memory, &layouts[0]), b = random_view(memory, &layouts[1]);
        if (tpn_may_overlap(&a, &b)) continue;
        mark_bytes(&a, 1);
        mark_bytes(&b, 2);
        expect(memchr(memory, 3, sizeof memory) == NULL);
        apart++;
    }
    expect(apart > 5000);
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
