/* Whole training steps have the eager bits too. Their sizes reach what the random programs are too small for:
 * each tile and split of a product, cuBLAS, tensor cores, 16-bit storage and wide reductions. */
#include "tests/plan/settings.h"

#include "examples/models/cnn.h"
#include "examples/models/gpt.h"
#include "tests/plan/programs.h"

typedef struct {
    const gpt_sizes *transformer; /* or else it is convolutional */
    gpt gpt;
    cnn cnn;
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_tensor x, labels, loss;
} learner;

static void train(void *user) {
    learner *l = user;
    tpn_zero_grad(l->params);
    l->loss = tpn_cross_entropy(l->transformer ? run_gpt(&l->gpt, l->x) : run_cnn(&l->cnn, l->x), l->labels);
    tpn_backward(l->loss);
    tpn_step(l->adam);
}

static learner make_learner(const gpt_sizes *transformer, cnn_sizes convolutional, int64_t batch) {
    tpn_seed(ctx, 1);
    learner l = {transformer, .params = tpn_params_new(ctx)};
    if (transformer) {
        l.gpt = make_sized_gpt(l.params, *transformer);
        l.x = tpn_randint(ctx, TPN_SHAPE(batch, transformer->context), 0, transformer->vocabulary);
        l.labels = tpn_randint(ctx, tpn_shape_of(l.x), 0, transformer->vocabulary);
    } else {
        l.cnn = make_cnn(l.params, convolutional);
        l.x = tpn_randn(ctx, TPN_F32,
                        TPN_SHAPE(batch, convolutional.channels, convolutional.side, convolutional.side));
        l.labels = tpn_randint(ctx, TPN_SHAPE(batch), 0, convolutional.classes);
    }
    l.adam = tpn_adam(l.params, 1e-2, NULL);
    return l;
}

static tpn_plan expect_trains_as_called(const gpt_sizes *transformer, cnn_sizes convolutional,
                                        int64_t batch) {
    learner called = make_learner(transformer, convolutional, batch);
    learner replayed = make_learner(transformer, convolutional, batch);
    tpn_plan step_plan = tpn_compile_with(ctx, train, &replayed, 1, &replayed.loss, verified());
    for (int step = 0; step < 3; step++) {
        tpn_scope scope = tpn_begin(ctx);
        train(&called);
        if (step == 1) replay_poisoned(step_plan);
        if (step != 1) tpn_replay(step_plan);
        expect(isfinite(tpn_item(called.loss)));
        expect_same_bits(replayed.loss, called.loss);
        for (int i = 0; i < tpn_params_count(called.params); i++) {
            note("step %d, %s", step, tpn_params_name(called.params, i));
            expect_same_bits(tpn_grad(tpn_params_at(replayed.params, i)),
                             tpn_grad(tpn_params_at(called.params, i)));
        }
        tpn_end(scope);
    }
    return step_plan;
}

/* A CPU has only the smallest size. */
enum { MODES = 3, SIZES = 3 };

static void reopen_in_mode(int mode) {
    reopen((tpn_config){.mixed_precision = mode > 0, .reproducible = mode == 2});
}

TEST_EACH(a_transformer_trains_with_the_bits_of_its_calls, MODES *SIZES) {
    if (_i >= MODES && !on_cuda()) return;
    static const gpt_sizes sizes[] = {{2, 24, 3, 11, 13}, {2, 128, 4, 64, 96}, {1, 384, 6, 256, 65}};
    static const int64_t batches[] = {3, 16, 40};
    reopen_in_mode(_i % MODES);
    const char *text =
        plan_text(expect_trains_as_called(&sizes[_i / MODES], (cnn_sizes){0}, batches[_i / MODES]));
    expect(strstr(text, "= add(0.0, ") != NULL); /* a slice of the gradient of the queries, keys and values */
    expect((strstr(text, "bfloat16 = matmul(") != NULL) == (on_cuda() && _i % MODES > 0));
}

TEST_EACH(a_convolutional_network_trains_with_the_bits_of_its_calls, MODES *SIZES) {
    if (_i >= MODES && !on_cuda()) return;

    static const cnn_sizes sizes[] = {
        {3, 13, {13, 29}, 7}, {1, 28, {16, 32}, 10}, {3, 32, {64, 128, 256}, 10}};
    static const int64_t batches[] = {5, 64, 32};
    reopen_in_mode(_i % MODES);
    expect_trains_as_called(NULL, sizes[_i / MODES], batches[_i / MODES]);
}

/* ---- One product with its gradients, in random sizes ---- */

typedef struct {
    tpn_tensor x, weight, bias, seed, out[4];
    tpn_window_options windows;
} layer;

static tpn_tensor apply(const layer *l) {
    return tpn_shape_of(l->x).rank == 2 ? tpn_linear(l->x, l->weight, l->bias)
                                        : tpn_conv2d(l->x, l->weight, l->bias, &l->windows);
}

static void both_ways(void *user) {
    layer *l = user;
    l->out[0] = tpn_tanh(apply(l));
    tpn_vjp(l->out[0], l->seed, 3, (tpn_tensor[]){l->x, l->weight, l->bias}, l->out + 1);
}

/* Spread evenly over the powers of two, and often a multiple of 4. */
static int64_t random_size(int bits) {
    int64_t size = (int64_t)exp2(random_between(0, bits));
    return random_below(2) ? size : (size + 3) / 4 * 4;
}

static tpn_tensor drawn(tpn_dtype dtype, tpn_shape shape) {
    return arranged(tpn_mul_scalar(tpn_randn(ctx, dtype, shape), 0.2),
                    random_below(3) ? CONTIGUOUS : (arrangement)random_below(ARRANGEMENTS));
}

static tpn_plan expect_bits_of_calls(layer l) {
    l.x = tpn_variable(l.x);
    l.weight = tpn_variable(l.weight);
    l.bias = tpn_variable(l.bias);
    l.seed = drawn(tpn_dtype_of(l.x), tpn_shape_of(apply(&l)));

    layer called = l;
    both_ways(&called);
    tpn_plan made = tpn_compile_with(ctx, both_ways, &l, COUNT(l.out), l.out, verified());
    tpn_replay(made);
    for (int i = 0; i < COUNT(l.out); i++)
        expect_same_bits(l.out[i], called.out[i]);
    return made;
}

/* An infinity saturates tanh, and so meets a gradient of 0, which needs a repair. */
CUDA_TEST_EACH(a_generated_product_has_the_bits_of_its_call, random_program_count(24)) {
    restart_random((uint64_t)_i);
    reopen((tpn_config){.mixed_precision = random_below(3) == 0, .reproducible = random_below(5) == 0});
    tpn_dtype dtype = random_below(2) ? TPN_F32 : (tpn_dtype)random_below(FLOAT_DTYPES);
    layer l = {.windows = {.stride = 1 + random_below(2),
                           .padding = random_below(3),
                           .groups = 1 + random_below(4) / 3}};
    int64_t groups = l.windows.groups, taps = 1 + random_below(5),
            outputs = groups * random_size(_i % 2 ? 6 : 10);
    int64_t channels = random_size(_i % 2 ? 6 : 12);
    l.x = drawn(dtype,
                _i % 2 ? TPN_SHAPE(random_size(5), groups * channels, 4 + random_size(5), 4 + random_size(5))
                       : TPN_SHAPE(random_size(12), channels));
    l.weight = drawn(dtype, _i % 2 ? TPN_SHAPE(outputs, channels, taps, random_below(3) ? taps : 2)
                                   : TPN_SHAPE(outputs, channels));
    tpn_tensor corner = l.x;
    while (tpn_shape_of(corner).rank > 0)
        corner = tpn_select(corner, 0, -1);
    tpn_copy(corner, tpn_add_scalar(corner, INF));
    l.bias = drawn(dtype, TPN_SHAPE(outputs));
    expect_bits_of_calls(l);
}

/* A call reads such a weight where it lies, and a generated kernel through tiles. */
CUDA_TEST_EACH(a_row_or_two_times_a_weight_has_the_bits_of_its_call, 6) {
    const tpn_dtype dtypes[] = {TPN_F32, TPN_F16, TPN_BF16};
    const int64_t rows = 1 + _i % 2, terms = _i % 2 ? 260 : 1100, outputs = 37;
    layer l = {.x = random_tensor(TPN_F32, TPN_SHAPE(rows, terms), -0.2, 0.2),
               .weight = random_tensor(dtypes[_i / 2], TPN_SHAPE(outputs, terms), -0.2, 0.2),
               .bias = random_tensor(TPN_F32, TPN_SHAPE(outputs), -0.2, 0.2)};
    expect_fused(plan_text(expect_bits_of_calls(l)), "= matmul(", "= tanh(");
}

/* ---- Maps before and after a reduction, in random sizes ---- */

typedef struct {
    tpn_tensor x, out[4];
    int axis;
} reduction_step;

static void reduce_between_maps(void *user) {
    reduction_step *s = user;
    tpn_tensor y = tpn_mul(s->x, s->x), sum = tpn_sum(y, TPN_AXES(s->axis));
    s->out[0] = tpn_sqrt(sum);
    s->out[1] = tpn_max_indexed(y, s->axis).indices;
    s->out[2] = tpn_div(y, tpn_unsqueeze(sum, s->axis));
    s->out[3] = tpn_softmax(s->x, s->axis);
}

CUDA_TEST_EACH(a_generated_reduction_has_the_bits_of_its_call, random_program_count(24)) {
    restart_random((uint64_t)_i);
    tpn_shape shape;
    do
        shape =
            TPN_SHAPE(random_size(8), random_size(14), _i % 4 ? random_size(14) : 1025 + random_below(7168));
    while (numel_of(shape) > 1 << 23);
    reduction_step s = {drawn((tpn_dtype)random_below(FLOAT_DTYPES), shape),
                        .axis = _i % 4 ? random_below(3) : 2},
                   called = s;
    reduce_between_maps(&called);
    tpn_replay(tpn_compile_with(ctx, reduce_between_maps, &s, COUNT(s.out), s.out, verified()));
    for (int i = 0; i < COUNT(s.out); i++)
        expect_same_bits(s.out[i], called.out[i]);
}
