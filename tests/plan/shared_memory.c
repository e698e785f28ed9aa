/* The smallest jobs that reach each kind of GPU kernel in which threads share memory, and that take its loop
 * round more than once. They are small enough for racecheck: see docs/architecture.md. Their inputs are
 * finite, and tests/backends/gpu_attention.c has the paths that attention takes at NaN and infinity. */
#include "tests/plan/settings.h"

enum { MOST_INPUTS = 3 };

typedef tpn_tensor formula_of(const tpn_tensor *x);

static tpn_tensor product(const tpn_tensor *x) { return tpn_relu(tpn_matmul(x[0], x[1])); }
static tpn_tensor convolution(const tpn_tensor *x) {
    return tpn_tanh(tpn_conv2d(x[0], x[1], TPN_NONE, NULL));
}
static tpn_tensor attention(const tpn_tensor *x) {
    return tpn_attention(x[0], x[1], x[2], &(tpn_attention_options){.causal = true});
}
static tpn_tensor masked_attention(const tpn_tensor *x) {
    tpn_tensor mask = tpn_gt_scalar(tpn_arange(x->ctx, TPN_I64, tpn_dim(x[1], -2)), 2);
    return tpn_attention(x[0], x[1], x[2], &(tpn_attention_options){.mask = mask});
}
static tpn_tensor lookup(const tpn_tensor *x) {
    return tpn_take(x[0], 0, tpn_clamp(tpn_arange(x->ctx, TPN_I64, 3000), 0, (double)tpn_dim(x[0], 0) - 1));
}
static tpn_tensor largest(const tpn_tensor *x) { return tpn_topk(x[0], -1, 5).values; }
static tpn_tensor along_rows(const tpn_tensor *x) {
    return tpn_softmax(tpn_layer_norm(x[0], x[1], TPN_NONE, 1e-5), -1);
}
static tpn_tensor along_columns(const tpn_tensor *x) {
    return tpn_add(tpn_max(x[0], TPN_AXES(0)), tpn_norm(tpn_tanh(x[0]), 2, TPN_AXES(0)));
}

typedef enum { SINGLE, DOUBLE, MIXED, REPRODUCIBLE } arithmetic;

static const struct {
    const char *kernel;
    formula_of *formula;
    arithmetic how;
    tpn_shape shapes[MOST_INPUTS];
} jobs[] = {
    {"tiles of 16", product, REPRODUCIBLE, {{2, {20, 200}}, {2, {200, 20}}}},
    {"tiles of 32", product, REPRODUCIBLE, {{3, {88, 17, 70}}, {3, {88, 70, 17}}}},
    {"tiles of 64", product, REPRODUCIBLE, {{3, {88, 33, 70}}, {3, {88, 70, 33}}}},
    {"4 splits", product, SINGLE, {{2, {40, 200}}, {2, {200, 36}}}},
    {"16 splits", product, SINGLE, {{2, {20, 600}}, {2, {600, 20}}}},
    {"4 splits of float64", product, DOUBLE, {{2, {40, 200}}, {2, {200, 36}}}},
    {"a thin product", product, SINGLE, {{2, {1, 600}}, {2, {600, 40}}}},
    {"tensor cores, 1 split", product, MIXED, {{3, {88, 64, 70}}, {3, {88, 70, 64}}}},
    {"tensor cores, 4 splits", product, MIXED, {{2, {40, 200}}, {2, {200, 36}}}},
    {"tensor cores, 8 splits", product, MIXED, {{2, {20, 600}}, {2, {600, 20}}}},
    {"gathered windows", convolution, SINGLE, {{4, {2, 16, 8, 8}}, {4, {8, 16, 3, 3}}}},
    {"gathered windows on tensor cores", convolution, MIXED, {{4, {2, 16, 8, 8}}, {4, {8, 16, 3, 3}}}},
    {"attention, few rows", attention, SINGLE, {{2, {140, 16}}, {2, {140, 16}}, {2, {140, 16}}}},
    {"attention, many rows", attention, SINGLE, {{3, {66, 70, 4}}, {3, {66, 70, 4}}, {3, {66, 70, 4}}}},
    {"attention, wide heads", masked_attention, DOUBLE, {{2, {9, 70}}, {2, {70, 70}}, {2, {70, 70}}}},
    {"attention on tensor cores", attention, MIXED, {{2, {140, 32}}, {2, {140, 32}}, {2, {140, 32}}}},
    {"the same, wide and masked", masked_attention, MIXED, {{2, {70, 72}}, {2, {140, 72}}, {2, {140, 72}}}},
    {"too wide for tensor cores", attention, MIXED, {{2, {20, 132}}, {2, {70, 132}}, {2, {70, 132}}}},
    {"sorted indices", lookup, SINGLE, {{2, {300, 64}}}}, /* the gradient of shorter rows does not sort */
    {"top k", largest, SINGLE, {{2, {2, 3000}}}},
    {"short rows", along_rows, SINGLE, {{2, {70, 100}}, {1, {100}}}},
    {"rows of several chunks", along_rows, SINGLE, {{2, {3, 3000}}, {1, {3000}}}},
    {"columns", along_columns, SINGLE, {{2, {1100, 12}}}},
};

typedef struct {
    formula_of *formula;
    int count;
    tpn_tensor x[MOST_INPUTS], out[1 + MOST_INPUTS];
} both_ways;

static void run_both_ways(void *user) {
    both_ways *s = user;
    s->out[0] = s->formula(s->x);
    tpn_vjp(s->out[0], s->out[0], s->count, s->x, s->out + 1);
}

TEST_EACH(a_small_job_agrees_with_its_plan_and_with_the_cpu, COUNT(jobs)) {
    note("%s", jobs[_i].kernel);
    tpn_config config = {.mixed_precision = jobs[_i].how == MIXED,
                         .reproducible = jobs[_i].how == REPRODUCIBLE};
    reopen(config);
    tpn_context *cpu = open_another(config);
    both_ways eager = {.formula = jobs[_i].formula}, reference = eager;
    for (int i = 0; i < MOST_INPUTS && jobs[_i].shapes[i].rank > 0; i++) {
        tpn_tensor x =
            random_tensor(jobs[_i].how == DOUBLE ? TPN_F64 : TPN_F32, jobs[_i].shapes[i], -0.25, 0.25);
        eager.x[eager.count++] = tpn_variable(x);
        reference.x[reference.count++] = tpn_variable(tpn_to(cpu, x));
    }
    both_ways compiled = eager;
    run_both_ways(&eager);
    run_both_ways(&reference);
    tpn_replay(tpn_compile(ctx, run_both_ways, &compiled, 1 + compiled.count, compiled.out));
    for (int i = 0; i <= eager.count; i++) {
        expect_same_bits(compiled.out[i], eager.out[i]);
        double largest_entry = tpn_item(tpn_norm(reference.out[i], INF, TPN_ALL));
        expect_close(eager.out[i], reference.out[i], 0,
                     (config.mixed_precision ? 3e-2 : 1e-4) * largest_entry);
    }
}
