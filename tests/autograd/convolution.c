/* Convolution and pooling against plain loops, on random geometries; then the edge rules and bad input. */
#include "backends/cpu/cpu.h"
#include "src/context.h"
#include "tests/harness.h"

typedef enum { CONVOLUTION, MAX_POOL, AVG_POOL } window_op;

/* A problem in two dimensions. One of height 1 is run in one dimension. */
typedef struct {
    window_op op;
    bool flat;
    int64_t batch, groups, in, out; /* the last two for each group */
    int64_t size[2], window[2], outputs[2];
    tpn_window_axis axis[2];
} problem;

/* Windows, strides and dilations go up to `most`. An axis is less than `slack` longer than a window. */
static problem sized_problem(window_op op, bool flat, int most, int slack) {
    problem p = {.op = op, .flat = flat, .batch = 1 + random_below(3), .in = 1, .out = 1};
    p.groups = 1 + random_below(3);
    if (op == CONVOLUTION) {
        p.in += random_below(3);
        p.out += random_below(3);
    }
    for (int i = 0; i < 2; i++) {
        int choices = flat && i == 0 ? 1 : most;
        tpn_window_axis *a = &p.axis[i];
        p.window[i] = 1 + random_below(choices);
        a->stride = 1 + random_below(choices);
        a->dilation = 1 + random_below(choices);
        a->padding = random_below(op == CONVOLUTION ? choices : (int)p.window[i] / 2 + 1);
        int64_t span = a->dilation * (p.window[i] - 1) + 1;
        p.size[i] = span + random_below(choices == 1 ? 1 : slack);
        if (p.size[i] > a->padding && random_below(4) == 0) p.size[i] -= a->padding;
        p.outputs[i] = (p.size[i] + 2 * a->padding - span) / a->stride + 1;
    }
    return p;
}

static problem random_problem(window_op op, bool flat) { return sized_problem(op, flat, 3, 5); }

static problem square_problem(window_op op, int64_t batch, int64_t size, int64_t window, tpn_window_axis a) {
    int64_t outputs = (size + 2 * a.padding - a.dilation * (window - 1) - 1) / a.stride + 1;
    return (problem){op, false, batch, 1, 1, 1, {size, size}, {window, window}, {outputs, outputs}, {a, a}};
}

static tpn_tensor apply(const problem *p, tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tpn_window_options o = {.groups = p->op == CONVOLUTION ? p->groups : 0};
    if (!p->flat) {
        o.height = p->axis[0];
        o.width = p->axis[1];
        if (p->op == CONVOLUTION) return tpn_conv2d(x, weight, bias, &o);
        return (p->op == MAX_POOL ? tpn_max_pool2d : tpn_avg_pool2d)(x, p->window[0], p->window[1], &o);
    }
    o.stride = p->axis[1].stride;
    o.padding = p->axis[1].padding;
    o.dilation = p->axis[1].dilation;
    x = tpn_squeeze(x, -2);
    if (p->op == CONVOLUTION) return tpn_unsqueeze(tpn_conv1d(x, tpn_squeeze(weight, -2), bias, &o), -2);
    return tpn_unsqueeze((p->op == MAX_POOL ? tpn_max_pool1d : tpn_avg_pool1d)(x, p->window[1], &o), -2);
}

/* Where in x a tap of an output lies, or -1 in the padding. Both count row-major. */
static int64_t source_of(const problem *p, int64_t output, int64_t tap) {
    int64_t place[] = {output / p->outputs[1] % p->outputs[0], output % p->outputs[1]};
    int64_t step[] = {tap / p->window[1] % p->window[0], tap % p->window[1]};
    int64_t group = output / (p->outputs[0] * p->outputs[1] * p->out); /* counted on through the batch */
    int64_t at = group * p->in + tap / (p->window[0] * p->window[1]);
    for (int i = 0; i < 2; i++) {
        int64_t k = place[i] * p->axis[i].stride - p->axis[i].padding + step[i] * p->axis[i].dilation;
        if (k < 0 || k >= p->size[i]) return -1;
        at = at * p->size[i] + k;
    }
    return at;
}

typedef struct {
    const double *x, *weight, *bias, *seed;
    double *y, *dx, *dweight, *dbias;
} arrays;

static void convolve_one(const problem *p, const arrays *a, int64_t output) {
    int64_t taps = p->in * p->window[0] * p->window[1];
    int64_t filter = output / (p->outputs[0] * p->outputs[1]) % (p->groups * p->out);
    a->y[output] = a->bias[filter];
    a->dbias[filter] += a->seed[output];
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t at = source_of(p, output, tap), w = filter * taps + tap;
        if (at < 0) continue;
        a->y[output] += a->weight[w] * a->x[at];
        a->dx[at] += a->weight[w] * a->seed[output];
        a->dweight[w] += a->x[at] * a->seed[output];
    }
}

static void pool_one(const problem *p, const arrays *a, int64_t output) {
    int64_t taps = p->window[0] * p->window[1], winner = -1;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t at = source_of(p, output, tap);
        if (at >= 0 && (winner < 0 || a->x[at] > a->x[winner])) winner = at;
        if (at < 0 || p->op == MAX_POOL) continue;
        a->y[output] += a->x[at] / (double)taps;
        a->dx[at] += a->seed[output] / (double)taps;
    }
    if (p->op == AVG_POOL) return;
    a->y[output] = winner < 0 ? -INF : a->x[winner];
    if (winner >= 0) a->dx[winner] += a->seed[output];
}

static double *zeros_like(tpn_tensor t) { return scratch(tpn_numel(t), sizeof(double)); }

/* A large one has few digits, so that long sums of its products are exact. */
static tpn_tensor random_leaf(tpn_dtype dtype, tpn_shape shape) {
    tpn_tensor t = tpn_cast(random_tensor(numel_of(shape) > 9000 ? TPN_F16 : dtype, shape, -1, 1), dtype);
    return tpn_variable(arranged(t, (arrangement)random_below(ARRANGEMENTS)));
}

/* Its sums are exact in any order, and it has many ties. */
static tpn_tensor whole_leaf(tpn_dtype dtype, tpn_shape shape) {
    return tpn_variable(arranged(tpn_cast(random_tensor(TPN_I32, shape, -3, 4), dtype),
                                 (arrangement)random_below(ARRANGEMENTS)));
}

typedef tpn_tensor leaf_maker(tpn_dtype dtype, tpn_shape shape);

static tpn_shape image_shape(const problem *p) {
    return TPN_SHAPE(p->batch, p->groups * p->in, p->size[0], p->size[1]);
}
static tpn_shape weight_shape(const problem *p) {
    return TPN_SHAPE(p->groups * p->out, p->in, p->window[0], p->window[1]);
}

static void expect_loops_agree(const problem *p, tpn_dtype dtype, leaf_maker *leaf) {
    int64_t filters = p->groups * p->out;
    tpn_tensor x = leaf(dtype, image_shape(p)), weight = leaf(dtype, weight_shape(p));
    tpn_tensor bias = leaf(dtype, TPN_SHAPE(filters));
    tpn_tensor y = apply(p, x, weight, bias), grads[3];
    expect_shape(y, TPN_SHAPE(p->batch, filters, p->outputs[0], p->outputs[1]));
    tpn_tensor seed = leaf(dtype, tpn_shape_of(y));
    tpn_vjp(y, seed, 3, (tpn_tensor[]){x, weight, bias}, grads);

    arrays a = {values_of(x),  values_of(weight), values_of(bias),    values_of(seed),
                zeros_like(y), zeros_like(x),     zeros_like(weight), zeros_like(bias)};
    for (int64_t output = 0; output < tpn_numel(y); output++)
        (p->op == CONVOLUTION ? convolve_one : pool_one)(p, &a, output);
    double relative = epsilon_of(dtype), absolute = 64 * epsilon_of(dtype == TPN_F64 ? TPN_F64 : TPN_F32);
    expect_array(y, a.y, relative, absolute);
    expect_array(grads[0], a.dx, relative, absolute);
    expect_array(grads[1], a.dweight, relative, absolute);
    expect_array(grads[2], a.dbias, relative, absolute);
    expect_array(apply(p, tpn_select(x, 0, 0), weight, bias), a.y, relative, absolute);
    expect_same_bits(apply(p, tpn_detach(x), weight, bias), y);
}

TEST_EACH(values_and_gradients_match_plain_loops, 6) {
    for (int round = 0; round < 80; round++) {
        note("round %d", round);
        tpn_scope scope = tpn_begin(ctx);
        problem p = random_problem((window_op)(_i / 2), _i % 2);
        expect_loops_agree(&p, (tpn_dtype)(round % FLOAT_DTYPES), random_leaf);
        tpn_end(scope);
    }
}

/* These have long rows, strides that share factors with dilations, and inputs that no window reads. */
TEST_EACH(so_do_larger_windows_and_planes, 6) {
    for (int round = 0; round < 60; round++) {
        note("round %d", round);
        tpn_scope scope = tpn_begin(ctx);
        problem p = sized_problem((window_op)(_i / 2), _i % 2, round % 3 ? 2 + round % 2 : 6, 30);
        expect_loops_agree(&p, round % 5 < FLOAT_DTYPES ? (tpn_dtype)(round % 5) : TPN_F32, whole_leaf);
        tpn_end(scope);
    }
}

/* The usual layers; windows as large as the plane; and more taps than a byte can count. */
TEST_EACH(so_do_common_and_global_windows, 3 * FLOAT_DTYPES) {
    const struct {
        int64_t batch, size, window;
        tpn_window_axis axis;
    } cases[] = {{9, 28, 2, {2, 0, 1, 0}},  {5, 15, 2, {2, 0, 1, 0}}, {6, 17, 3, {2, 1, 1, 0}},
                 {7, 14, 3, {1, 1, 1, 0}},  {5, 4, 4, {1, 0, 1, 0}},  {5, 7, 7, {7, 0, 1, 0}},
                 {2, 40, 40, {1, 0, 1, 0}}, {3, 24, 8, {8, 0, 1, 0}}, {2, 15, 7, {1, 0, 2, 0}},
                 {2, 20, 16, {2, 8, 1, 0}}, {2, 1, 2, {1, 1, 2, 0}}};
    for (int i = 0; i < COUNT(cases); i++) {
        note("case %d", i);
        problem p = square_problem((window_op)(_i % 3), cases[i].batch, cases[i].size, cases[i].window,
                                   cases[i].axis);
        bool rounds_sums = p.op == AVG_POOL && cases[i].window > 8 && p.outputs[0] > 1;
        expect_loops_agree(&p, rounds_sums ? TPN_F64 : (tpn_dtype)(_i / 3), whole_leaf);
    }
}

/* Each output of a weight's gradient has over a thousand chunks of terms. */
TEST(a_long_signal_gives_its_weight_the_whole_sum) {
    problem p = {CONVOLUTION, true,        3,      1,           1,
                 2,           {1, 100001}, {1, 2}, {1, 100000}, {{1, 0, 1, 0}, {1, 0, 1, 0}}};
    expect_loops_agree(&p, TPN_F32, whole_leaf);
}

/* So many groups make a GPU's chunks longer than the least, and each still has several. */
CUDA_TEST(many_groups_give_each_weight_its_whole_sum) {
    enum { GROUPS = 2500 };
    tpn_tensor x = tpn_cast(tpn_randint(ctx, TPN_SHAPE(2, GROUPS, 700), 1, 100), TPN_F32);
    tpn_tensor weight = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(GROUPS, 1, 1)));
    tpn_backward(tpn_sum(tpn_conv1d(x, weight, TPN_NONE, &(tpn_window_options){.groups = GROUPS}), TPN_ALL));
    expect_same_bits(tpn_reshape(tpn_grad(weight), TPN_SHAPE(GROUPS)), tpn_sum(x, TPN_AXES(0, 2)));
}

TEST_EACH(recording_a_gradient_changes_no_bit, 3) {
    reopen((tpn_config){.reproducible = true, .threads = 1});
    for (int round = 0; round < 60; round++) {
        note("round %d", round);
        tpn_scope scope = tpn_begin(ctx);
        problem p = random_problem((window_op)_i, false);
        tpn_tensor x = tpn_variable(special_tensor(TPN_F32, image_shape(&p)));
        if (round % 2) x = random_leaf(TPN_F32, tpn_shape_of(x));
        tpn_tensor weight = random_leaf(TPN_F32, weight_shape(&p));
        tpn_tensor y = apply(&p, x, weight, TPN_NONE), seed = random_tensor(TPN_F32, tpn_shape_of(y), -1, 1);
        tpn_tensor loss = tpn_sum(tpn_mul(y, seed), TPN_ALL), grads[2];
        tpn_vjp(y, seed, 2, (tpn_tensor[]){x, weight}, grads);
        expect_same_bits(grads[0], tpn_derivative(loss, x));
        expect_same_bits(grads[1], tpn_derivative(loss, weight));
        tpn_end(scope);
    }
}

/* The gradients of a loss, as one vector. Checking them to order 2 checks three orders of the op. */
static tpn_tensor slopes_of_loss(const tpn_tensor *x, void *user) {
    tpn_tensor leaf[2], slopes[2];
    for (int i = 0; i < 2; i++)
        leaf[i] = tpn_is_tracked(x[i]) ? x[i] : tpn_variable(x[i]);
    tpn_tensor loss = tpn_sum(tpn_sin(apply(user, leaf[0], leaf[1], TPN_NONE)), TPN_ALL);
    for (int i = 0; i < 2; i++)
        slopes[i] = tpn_reshape(tpn_derivative(loss, leaf[i]), TPN_SHAPE(-1));
    return tpn_concat(2, slopes, 0);
}

TEST_EACH(higher_derivatives_match_finite_differences, 3) {
    for (int round = 0; round < 6; round++) {
        problem p;
        do
            p = sized_problem((window_op)_i, round % 2, 3, 3);
        while (numel_of(image_shape(&p)) + numel_of(weight_shape(&p)) > 36 || p.outputs[1] < 2);
        tpn_tensor x[] = {random_tensor(TPN_F64, image_shape(&p), -1, 1),
                          random_tensor(TPN_F64, weight_shape(&p), -1, 1)};
        tpn_gradcheck_report report =
            tpn_gradcheck(slopes_of_loss, &p, 2, x, &(tpn_gradcheck_options){.order = 2});
        expect_that(report.passed, "round %d: %s", round, report.message);
    }
}

/* The result and its gradient, in a context, for x and a seed that is long enough. */
static void pool_in(tpn_context *context, const problem *p, tpn_tensor x, tpn_tensor seeds,
                    tpn_tensor *results) {
    x = tpn_variable(tpn_to(context, x));
    results[0] = apply(p, x, TPN_NONE, TPN_NONE);
    tpn_tensor seed = tpn_slice(tpn_to(context, seeds), 0, 0, tpn_numel(results[0]), 1);
    tpn_vjp(results[0], tpn_reshape(seed, tpn_shape_of(results[0])), 1, &x, &results[1]);
}

TEST_EACH(pooling_has_the_same_bits_on_any_device_threads_and_vectors, 2 * FLOAT_DTYPES) {
    tpn_context *host = open_another((tpn_config){.threads = 3}),
                *plain = open_another((tpn_config){.threads = 1});
    ((cpu_device *)plain->device)->isa = ISA_PLAIN;
    for (int round = 0; round < 24; round++) {
        note("round %d", round);
        problem p = sized_problem(_i % 2 ? MAX_POOL : AVG_POOL, false, 3, 25);
        if (round % 6 == 0)
            p = square_problem(p.op, round ? 5 : 401, 13, 2, (tpn_window_axis){.stride = 2, .dilation = 1});
        if (round == 1)
            p = square_problem(p.op, 401, 13, 3, (tpn_window_axis){.stride = 2, .padding = 1, .dilation = 1});
        tpn_dtype dtype = (tpn_dtype)(_i / 2);
        tpn_shape shape = image_shape(&p), longer = TPN_SHAPE(4 * numel_of(shape));
        tpn_tensor x = round % 4 < 2 ? special_tensor(dtype, shape) : random_tensor(dtype, shape, -1, 1);
        tpn_tensor seeds = round % 2 ? special_tensor(dtype, longer) : random_tensor(dtype, longer, -1, 1),
                   got[3][2];
        tpn_context *contexts[] = {ctx, host, plain};
        for (int i = 0; i < 3; i++) {
            pool_in(contexts[i], &p, x, seeds, got[i]);
            expect_same_bits(got[i][0], got[0][0]);
            expect_same_bits(got[i][1], got[0][1]);
        }
    }
}

/* Float64 takes a path of its own. A seed of NaN or infinity must reach only its winner. */
TEST(special_values_win_alike_in_float32_and_float64) {
    for (int round = 0; round < 40; round++) {
        note("round %d", round);
        problem p = sized_problem(MAX_POOL, false, 2 + round % 2, 25);
        tpn_tensor x = special_tensor(TPN_F32, image_shape(&p)), narrow[2], wide[2];
        tpn_tensor seeds =
            tpn_div(tpn_cast(random_tensor(TPN_I32, TPN_SHAPE(4 * tpn_numel(x)), -9, 9), TPN_F32),
                    tpn_cast(random_tensor(TPN_I32, TPN_SHAPE(4 * tpn_numel(x)), 0, 3), TPN_F32));
        pool_in(ctx, &p, x, seeds, narrow);
        pool_in(ctx, &p, tpn_cast(x, TPN_F64), tpn_cast(seeds, TPN_F64), wide);
        for (int i = 0; i < 2; i++)
            expect_same_bits(tpn_cast(narrow[i], TPN_F64), wide[i]);
    }
}

TEST_EACH(planes_larger_than_a_tile_match_plain_loops, 3) {
    const int64_t sizes[][2] = {{70, 45}, {3, 1500}};
    for (int i = 0; i < COUNT(sizes); i++) {
        int64_t height = sizes[i][0], width = sizes[i][1];
        problem p = {(window_op)_i,
                     false,
                     3,
                     1,
                     1,
                     1,
                     {height, width},
                     {3, 3},
                     {height, width},
                     {{1, 1, 1, 0}, {1, 1, 1, 0}}};
        expect_loops_agree(&p, TPN_F64, random_leaf);
        expect_loops_agree(&p, TPN_F32, whole_leaf);
    }
}

/* The result, its gradient, x's, and a byte for each winner; and the partial sums of a weight's gradient. */
TEST_EACH(memory_does_not_grow_with_the_windows, 6) {
    reopen((tpn_config){.threads = 1});
    int64_t window = _i < 3 ? 3 : 15;
    problem p = square_problem((window_op)(_i % 3), 16, 64, window,
                               (tpn_window_axis){.stride = 1, .padding = window / 2, .dilation = 1});
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F32, image_shape(&p))),
               weight = tpn_variable(tpn_ones(ctx, TPN_F32, weight_shape(&p)));
    size_t before = tpn_peak_memory(ctx), plain = sizeof(float) * (size_t)tpn_numel(x);
    tpn_backward(tpn_sum(apply(&p, x, weight, TPN_NONE), TPN_ALL));
    expect_ok();
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, 4 * plain);
}

/* The result, a gradient of the weight and a workspace, where copies would take 100 weights. */
TEST(a_weight_is_not_repeated_for_each_sample) {
    reopen((tpn_config){.threads = 1});
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(100, 128, 3, 3));
    tpn_tensor weight = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(128, 64, 3, 3)));
    size_t before = tpn_peak_memory(ctx);
    tpn_backward(tpn_sum(tpn_conv2d(x, weight, TPN_NONE, &(tpn_window_options){.groups = 2}), TPN_ALL));
    ck_assert_uint_lt(tpn_peak_memory(ctx) - before, 3 * sizeof(float) * (size_t)tpn_numel(weight));
    expect_values(tpn_min(tpn_grad(weight), TPN_ALL), 100);
}

typedef struct {
    tpn_tensor x, weight;
    int layers; /* of deep_stage */
} stage;

static void train_stage(void *user) {
    const stage *s = user;
    tpn_tensor y = tpn_conv2d(s->x, s->weight, TPN_NONE, &(tpn_window_options){.padding = 1});
    tpn_backward(
        tpn_sum(tpn_conv2d(tpn_max_pool2d(tpn_relu(y), 2, 2, NULL), s->weight, TPN_NONE, NULL), TPN_ALL));
}

/* Users size their fixed memory, which has one thread, in a context that has every core. */
CPU_TEST_EACH(more_threads_never_lower_the_peak, 8) {
    size_t least = 0;
    for (int threads = 1; threads <= 5; threads++) {
        reopen((tpn_config){.threads = threads});
        stage s = {.x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(8 << _i / 2, 8, 28, 28)),
                   .weight = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(8, 8, 3, 3)))};
        if (_i % 2)
            tpn_replay(tpn_record(ctx, train_stage, &s));
        else
            train_stage(&s);
        expect_ok();
        ck_assert_uint_ge(tpn_peak_memory(ctx), least);
        if (threads == 1) least = tpn_peak_memory(ctx);
    }
}

static void deep_stage(void *user) {
    const stage *s = user;
    tpn_tensor y = s->x;
    for (int i = 0; i < s->layers; i++)
        y = tpn_conv2d(y, s->weight, TPN_NONE, &(tpn_window_options){.padding = 2});
    tpn_backward(tpn_sum(y, TPN_ALL));
}

/* Each further layer keeps its result, but not its 16 chunks of partial sums. */
TEST_EACH(a_capture_shares_one_workspace_for_partial_sums, 3) {
    size_t peaks[2];
    stage s;
    for (int deep = 0; deep < 2; deep++) {
        reopen((tpn_config){.threads = 1 << 2 * _i});
        s.x = random_tensor(TPN_F32, TPN_SHAPE(1, 16, 64, 64), -1, 1);
        s.weight = tpn_variable(random_tensor(TPN_F32, TPN_SHAPE(16, 16, 5, 5), -0.1, 0.1));
        s.layers = deep ? 10 : 4;
        tpn_replay(tpn_record(ctx, deep_stage, &s));
        peaks[deep] = tpn_peak_memory(ctx);
    }
    ck_assert_uint_lt(peaks[1] - peaks[0], 7 * sizeof(float) * (size_t)tpn_numel(s.x));

    tpn_tensor replayed = tpn_clone(tpn_grad(s.weight));
    s.weight = tpn_variable(s.weight);
    deep_stage(&s);
    expect_same_bits(replayed, tpn_grad(s.weight));
}

CPU_TEST_EACH(fixed_memory_of_the_peak_is_enough, 2) {
    tpn_tensor want = TPN_NONE;
    tpn_context *keeper = open_another((tpn_config){0});
    for (size_t fixed = 0, size = 0; fixed < 2; fixed++) {
        reopen((tpn_config){
            .reproducible = true, .memory = fixed ? scratch((int64_t)size, 1) : NULL, .memory_size = size});
        stage s = {.x = tpn_randn(ctx, TPN_F32, TPN_SHAPE(6, 8, 28, 28))};
        s.weight = tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(8, 8, 3, 3)));
        if (_i)
            tpn_replay(tpn_record(ctx, train_stage, &s));
        else
            train_stage(&s);
        if (fixed) expect_same_bits(tpn_grad(s.weight), want);
        want = tpn_to(keeper, tpn_grad(s.weight));
        size = tpn_peak_memory(ctx);
    }
}

static tpn_tensor line(tpn_tensor vector) { return tpn_variable(tpn_reshape(vector, TPN_SHAPE(1, 1, -1))); }

TEST(pooling_strides_by_its_window_and_an_axis_overrides_the_rest) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(1, 3, 7));
    expect_values(tpn_max_pool2d(x, 2, 3, NULL), 9, 12);
    expect_values(tpn_avg_pool2d(x, 2, 3, &(tpn_window_options){.stride = 1, .width = {.stride = 4}}), 4.5,
                  8.5, 11.5, 15.5);
}

/* ---- The edge rules ---- */

TEST_EACH(padding_is_real_zeros, 2) {
    tpn_tensor weight = TENSOR(TPN_F32, TPN_SHAPE(1, 1, 3, 3), INF, 1, 1, 1, 1, 1, 1, 1, 1);
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(1 + _i, 1, 2, 2));
    tpn_tensor y = tpn_conv2d(x, weight, TPN_NONE, &(tpn_window_options){.padding = 1});
    expect_values(tpn_select(y, 0, -1), NaN, NaN, NaN, INF);
}

TEST(an_output_that_the_loss_ignores_cannot_poison_a_convolution) {
    tpn_tensor x = line(F32(2, 3, NaN, INF)), weight = line(F32(1, 10));
    tpn_backward(tpn_select(tpn_conv1d(x, weight, TPN_NONE, NULL), 2, 0));
    expect_values(tpn_grad(weight), 2, 3);
    expect_values(tpn_grad(x), 1, 10, 0, 0);

    x = line(F32(1, 1, 1));
    tpn_backward(tpn_select(tpn_conv1d(x, line(F32(INF, 1)), TPN_NONE, NULL), 2, 0));
    expect_values(tpn_grad(x), INF, 1, 0);
}

/* The gradients multiply by padding, and a stride's phases by the zeros around g. */
TEST(nor_can_an_infinite_weight_reach_inputs_that_it_never_met) {
    tpn_tensor x = line(F32(1, 1, 1, 1, 1, 1, 1, 1)), weight = line(F32(INF, 1, 2));
    tpn_backward(tpn_sum(tpn_conv1d(x, weight, TPN_NONE, &(tpn_window_options){.stride = 2}), TPN_ALL));
    expect_values(tpn_grad(x), INF, 1, INF, 1, INF, 1, 2, 0);

    tpn_tensor grad;
    weight = line(F32(1, 1, 1));
    tpn_vjp(tpn_conv1d(line(F32(2, 3)), weight, TPN_NONE, &(tpn_window_options){.padding = 1}),
            line(F32(INF, 1)), 1, &weight, &grad);
    expect_values(grad, 2, INF, INF);
}

TEST(the_first_winner_takes_a_windows_gradient) {
    tpn_tensor x = line(F32(1, NaN, NaN, 5, 7, 7, 7, 7, -INF, -INF, -INF, -INF, -0.0, 0, 0, -1));
    tpn_tensor y = tpn_max_pool1d(x, 4, NULL);
    expect_same_bits(y, line(F32(NaN, 7, -INF, 0)));
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0);
}

TEST(padding_never_wins) {
    tpn_tensor x = line(F32(-INF, -3)), y = tpn_max_pool1d(x, 2, &(tpn_window_options){.padding = 1});
    expect_values(y, -INF, -3);
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(x), 1, 1);
}

TEST(an_average_does_not_overflow) {
    expect_values(tpn_avg_pool1d(line(F32(0x1p127, 0x1p127, INF, 1)), 2, NULL), 0x1p127, INF);
}

TEST(an_empty_batch_gives_an_empty_result_and_no_gradient) {
    tpn_tensor x = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 1, 4)), weight = line(F32(1, 2));
    tpn_tensor y = tpn_max_pool1d(tpn_conv1d(x, weight, TPN_NONE, NULL), 3, NULL);
    expect_shape(y, TPN_SHAPE(0, 1, 1));
    tpn_backward(tpn_sum(y, TPN_ALL));
    expect_values(tpn_grad(weight), 0, 0);
}

TEST(without_channels_or_a_length_only_the_bias_is_left) {
    const tpn_shape shapes[][2] = {{TPN_SHAPE(1, 0, 2), TPN_SHAPE(2, 0, 3)},
                                   {TPN_SHAPE(1, 1, 0), TPN_SHAPE(2, 1, 1)}};
    for (int i = 0; i < COUNT(shapes); i++) {
        tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F32, shapes[i][0])), bias = tpn_variable(F32(5, 7));
        tpn_tensor weight = tpn_variable(tpn_ones(ctx, TPN_F32, shapes[i][1]));
        tpn_tensor y = tpn_conv1d(x, weight, bias, &(tpn_window_options){.padding = 1});
        expect_values(y, 5, 5, 7, 7);
        tpn_backward(tpn_sum(y, TPN_ALL));
        expect_values(tpn_grad(bias), 2, 2);
        expect_values(tpn_norm(tpn_grad(weight), 1, TPN_ALL), 0);
    }
}

TEST(without_filters_x_gets_zeros) {
    tpn_tensor x = line(F32(1, 2, 3)), grad;
    tpn_vjp(tpn_conv1d(x, tpn_ones(ctx, TPN_F32, TPN_SHAPE(0, 1, 2)), TPN_NONE, NULL), TPN_NONE, 1, &x,
            &grad);
    expect_values(grad, 0, 0, 0);
}

TEST(a_window_of_padding_alone_has_no_winner) {
    tpn_window_options padded = {.stride = 1, .padding = 1};
    tpn_tensor nothing = tpn_variable(tpn_ones(ctx, TPN_F32, TPN_SHAPE(1, 1, 0, 3)));
    expect_values(tpn_max_pool2d(nothing, 2, 2, &padded), -INF, -INF, -INF, -INF);
    expect_values(tpn_avg_pool2d(nothing, 2, 2, &padded), 0, 0, 0, 0);
}

/* ---- Bad input ---- */

TEST(a_convolution_notices_that_its_input_has_changed) {
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(1, 1, 2)),
               y = tpn_conv1d(x, line(F32(1, 2)), TPN_NONE, NULL);
    tpn_copy(x, F32(5));
    expect_refused(tpn_backward(y), TPN_ERROR_GRADIENT, "conv1d saved its input [1,1,2]");
}

TEST(windows_refuse_bad_shapes) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(1, 2, 4, 4)),
               weight = counting(TPN_F32, TPN_SHAPE(3, 2, 3, 3));
    expect_refused(tpn_conv2d(F32(1), weight, TPN_NONE, NULL), TPN_ERROR_SHAPE, "conv2d", "[1]");
    expect_refused(tpn_conv2d(x, F32(1), TPN_NONE, NULL), TPN_ERROR_SHAPE, "conv2d", "[1]");
    expect_refused(tpn_conv1d(x, weight, TPN_NONE, NULL), TPN_ERROR_SHAPE, "conv1d");
    expect_refused(tpn_conv2d(tpn_slice(x, 1, 0, 1, 1), weight, TPN_NONE, NULL), TPN_ERROR_SHAPE, "conv2d",
                   "[3,2,3,3]");
    expect_refused(tpn_conv2d(x, weight, F32(1, 2), NULL), TPN_ERROR_SHAPE, "conv2d", "[2]");
    expect_refused(tpn_conv2d(x, weight, TPN_NONE, &(tpn_window_options){.dilation = 2}), TPN_ERROR_SHAPE,
                   "conv2d");
    expect_refused(tpn_conv2d(x, tpn_slice(weight, 1, 0, 1, 1), TPN_NONE, &(tpn_window_options){.groups = 2}),
                   TPN_ERROR_SHAPE, "conv2d", "groups");
    expect_refused(tpn_max_pool2d(x, 5, 1, NULL), TPN_ERROR_SHAPE, "max_pool2d");
    expect_refused(tpn_avg_pool1d(F32(1, 2), 1, NULL), TPN_ERROR_SHAPE, "avg_pool1d", "[2]");
    expect_refused(tpn_avg_pool2d(tpn_cast(x, TPN_U8), 2, 2, NULL), TPN_ERROR_DTYPE, "avg_pool2d", "uint8");
}

TEST(windows_refuse_bad_options) {
    tpn_tensor x = line(F32(1, 2, 3, 4));
    const tpn_window_options bad[] = {{.stride = -1},        {.padding = -1},        {.dilation = -1},
                                      {.stride = INT64_MAX}, {.padding = INT64_MAX}, {.dilation = INT64_MAX}};
    for (int i = 0; i < COUNT(bad); i++) {
        note("options %d", i);
        expect_refused(tpn_conv1d(x, x, TPN_NONE, &bad[i]), TPN_ERROR_ARGUMENT, "conv1d");
        expect_refused(tpn_max_pool1d(x, 2, &bad[i]), TPN_ERROR_ARGUMENT, "max_pool1d");
    }
    expect_refused(tpn_conv1d(x, x, TPN_NONE, &(tpn_window_options){.groups = -1}), TPN_ERROR_ARGUMENT,
                   "conv1d");
    expect_refused(tpn_max_pool1d(x, 0, NULL), TPN_ERROR_ARGUMENT, "max_pool1d");
    expect_refused(tpn_avg_pool1d(x, 3, &(tpn_window_options){.padding = 2}), TPN_ERROR_ARGUMENT,
                   "avg_pool1d", "padding");
}

TEST(options_that_do_not_apply_are_refused) {
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(1, 1, 4));
    expect_refused(tpn_conv1d(x, x, TPN_NONE, &(tpn_window_options){.width.stride = 2}), TPN_ERROR_ARGUMENT,
                   "conv1d", "width");
    expect_refused(tpn_avg_pool1d(x, 2, &(tpn_window_options){.groups = 2}), TPN_ERROR_ARGUMENT, "avg_pool1d",
                   "groups");
}
