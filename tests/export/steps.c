/* Whole steps, and what the exported files make of the tensors around them. */
#include "tests/export/built.h"
#include "tests/platforms/golden.h"

/* ---- Training ---- */

TEST(an_exported_training_run_ends_in_the_golden_hash) {
    reopen((tpn_config){.reproducible = true});
    golden_model net = golden_begin(ctx);
    tpn_plan plan = tpn_compile(ctx, golden_step, &net, GOLDEN_OUTPUTS, net.outputs);
    built b = build_export(plan, (tpn_export_options){.name = "golden"}, GOLDEN_OUTPUTS, net.outputs);
    golden_result result = {0};
    for (int step = 0; step < GOLDEN_STEPS; step++) {
        tpn_tensor outputs[GOLDEN_OUTPUTS];
        expect(run_export(&b, NULL, outputs) == 0);
        golden_note(&result, step, outputs);
    }
    expect(result.hash == GOLDEN_HASH);
}

enum { VOCABULARY = 70, WIDTH = 8, LENGTH = 5, BATCH = 3 };

typedef struct {
    tpn_params *params;
    tpn_optimizer *optimizer;
    tpn_tensor table, head, scale, in[2], out[2];
    bool skips_bad_steps;
} learner;

static learner new_learner(tpn_context *context, int kind) {
    tpn_dtype dtype = kind == 3 ? TPN_BF16 : kind == 4 ? TPN_F16 : TPN_F32;
    learner m = {tpn_params_new(context), .skips_bad_steps = kind % 2};
    m.table = tpn_param(m.params, "table", tpn_randn(context, dtype, TPN_SHAPE(VOCABULARY, WIDTH + WIDTH)));
    m.head = tpn_param(m.params, "head.weight", tpn_randn(context, dtype, TPN_SHAPE(VOCABULARY, WIDTH)));
    m.scale = tpn_param(m.params, "scale", tpn_ones(context, dtype, TPN_SHAPE(WIDTH)));
    tpn_param(m.params, "empty", tpn_ones(context, dtype, TPN_SHAPE(0)));
    const tpn_sgd_options momentum = {.momentum = kind ? 0.9 : 0, .nesterov = kind > 0, .weight_decay = 0.01};
    m.optimizer = kind < 2 ? tpn_sgd(m.params, 0.05, &momentum) : tpn_adamw(m.params, 0.01, NULL);
    m.in[0] = tpn_zeros(context, TPN_I32, TPN_SHAPE(BATCH, LENGTH));
    m.in[1] = tpn_zeros(context, TPN_I64, TPN_SHAPE(BATCH, LENGTH));
    return m;
}

static void learn(void *user) {
    learner *m = user;
    tpn_tensor both = tpn_embedding(m->in[0], m->table, NULL), x = tpn_slice(both, 2, 0, WIDTH, 1);
    tpn_tensor noise = tpn_randn(x.ctx, tpn_dtype_of(x), tpn_shape_of(x));
    x = tpn_attention(tpn_add(x, noise), x, tpn_slice(both, 2, WIDTH, TPN_END, 1),
                      &(tpn_attention_options){.causal = true, .dropout = 0.25});
    x = tpn_dropout(tpn_layer_norm(x, m->scale, TPN_NONE, 1e-5), 0.125, true);
    tpn_tensor logits = tpn_linear(x, m->head, TPN_NONE);
    m->out[0] = tpn_cross_entropy(logits, m->in[1]);
    m->out[1] = tpn_transpose(m->head, 0, 1);
    tpn_zero_grad(m->params);
    tpn_backward(m->out[0]);
    tpn_clip_grad_norm(m->params, 1, 2);
    if (m->skips_bad_steps)
        tpn_step_if_finite(m->optimizer);
    else
        tpn_step(m->optimizer);
}

static void feed_tokens(const learner *m) {
    for (int i = 0; i < 2; i++) {
        tpn_tensor tokens = random_tensor(tpn_dtype_of(m->in[i]), TPN_SHAPE(BATCH, LENGTH), 0, 6);
        if (i == 1)
            tpn_copy(tpn_select(tpn_select(tokens, 0, 0), 0, 0), tpn_scalar(ctx, TPN_I64, TPN_IGNORE_LABEL));
        tpn_copy(m->in[i], tpn_to(m->in[i].ctx, tokens));
    }
}

/* The export begins from where a replay has left the weights, the moments and the random stream. */
TEST_EACH(an_exported_step_goes_on_training_and_stops_at_a_bad_index, 5) {
    reopen((tpn_config){.reproducible = true});
    learner compiled = new_learner(ctx, _i),
            called = new_learner(open_another((tpn_config){.reproducible = true}), _i);
    tpn_plan plan = tpn_compile(ctx, learn, &compiled, 2, compiled.out);
    tpn_replay(plan);
    learn(&called);
    built b = build_export(plan, (tpn_export_options){"learner", 2, compiled.in}, 2, compiled.out);
    tpn_tensor results[2];
    for (int step = 0; step < 5; step++) {
        feed_tokens(&called);
        tpn_tensor bad[] = {tpn_full(ctx, TPN_I32, TPN_SHAPE(BATCH, LENGTH), step % 2 ? VOCABULARY : -1),
                            called.in[1]};
        expect(run_export(&b, bad, results) == 1);
        expect(run_export(&b, called.in, results) == 0);
        learn(&called);
        for (int i = 0; i < 2; i++)
            expect_same_bits(results[i], called.out[i]);
    }
    expect(strstr(b.header, "head_weight_") && strstr(b.header, "/* head.weight.gradient */"));
}

/* ---- Inputs, constants and names ---- */

typedef struct {
    tpn_tensor x, weight, out[2];
} layer;

static void apply(void *user) {
    layer *l = user;
    l->out[0] = tpn_tanh(tpn_linear(l->x, l->weight, TPN_NONE));
    l->out[1] = tpn_gt(l->x, tpn_scalar(ctx, TPN_F32, 0));
}

static void expect_applies(layer *l, const char *name, built *b) {
    tpn_plan plan = tpn_compile(ctx, apply, l, 2, l->out);
    *b = build_export(plan, (tpn_export_options){name, 1, &l->x}, 2, l->out);
    tpn_copy(l->x, random_tensor(TPN_F32, tpn_shape_of(l->x), -1, 1));
    tpn_tensor results[2];
    expect(run_export(b, &l->x, results) == 0);
    tpn_replay(plan);
    for (int i = 0; i < 2; i++)
        expect_same_bits(results[i], l->out[i]);
}

TEST_EACH(an_input_may_be_any_view_and_a_frozen_weight_is_a_constant, ARRANGEMENTS + 1) {
    reopen((tpn_config){.reproducible = true});
    tpn_tensor x = random_tensor(TPN_F32, TPN_SHAPE(_i < ARRANGEMENTS ? 5 : 0, 7), -1, 1);
    layer l = {arranged(x, (arrangement)(_i % ARRANGEMENTS)),
               .weight = special_tensor(TPN_F32, TPN_SHAPE(40, 7))};
    tpn_name(l.weight, "weight");
    built b;
    expect_applies(&l, "policy", &b);
    expect(!strstr(b.header, "weight") &&
           (_i == ARRANGEMENTS || strstr(b.source, "static const float weight_transposed_values")));
}

typedef struct {
    float position[3];
    int32_t label;
    double secret;
} sample;

static void score(void *user) {
    layer *l = user;
    tpn_tensor flipped = tpn_slice(l->x, 1, 2, 0, -1),
               both = tpn_mul(flipped, tpn_cast(tpn_unsqueeze(l->weight, 1), TPN_F32));
    l->out[0] = tpn_name(tpn_select(both, 1, 0), "mean");
    l->out[1] = tpn_name(tpn_select(both, 1, 1), "spread");
}

CPU_TEST(fields_of_structs_are_inputs_and_what_lies_between_is_left_out) {
    sample all[] = {{{1, 2, 3}, 10, 0.4242}, {{4, 5, 6}, 20, 0.4242}, {{7, 8, 9}, 30, 0.4242}};
    tpn_tensor in[] = {
        tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3, 3), TPN_STRIDES(sizeof(sample), sizeof(float)),
                         all->position),
        tpn_wrap_strided(ctx, TPN_I32, TPN_SHAPE(3), TPN_STRIDES(sizeof(sample)), &all->label)};
    layer l = {in[0], .weight = in[1]};
    built b =
        build_export(tpn_compile(ctx, score, &l, 2, l.out), (tpn_export_options){"fields", 2, in}, 2, l.out);
    all[1].position[2] = -6;
    tpn_tensor results[2];
    expect(run_export(&b, in, results) == 0);
    expect_values(results[0], 30, -120, 270);
    expect_values(results[1], 20, 100, 240);
    expect(strstr(b.header, "float *mean_, float *spread_)") && !strstr(b.source, "values["));
}

/* The step reads the whole table, of which one column is an input. */
static void sum_rows(void *user) {
    layer *l = user;
    l->out[0] = tpn_sum(l->weight, TPN_AXES(1));
}

CPU_TEST(an_input_may_be_a_part_of_what_the_step_reads) {
    layer l = {.weight = counting(TPN_F32, TPN_SHAPE(2, 3))};
    tpn_tensor column = tpn_select(l.weight, 1, 1), result;
    built b = build_export(tpn_compile(ctx, sum_rows, &l, 1, l.out), (tpn_export_options){"rows", 1, &column},
                           1, l.out);
    expect(run_export(&b, (tpn_tensor[]){F32(100, 200)}, &result) == 0);
    expect_values(result, 102, 208);
}

static void differentiate_arm(void *user) {
    layer *l = user;
    tpn_tensor angles = tpn_variable(l->x), turned = tpn_matmul(l->weight, angles);
    l->out[0] = tpn_jacobian(tpn_mul(tpn_sin(turned), tpn_norm(angles, 2, TPN_ALL)), angles);
}

CPU_TEST(a_jacobian_in_float64_exports) {
    reopen((tpn_config){.reproducible = true});
    layer l = {F64(0.5, -1, 2), .weight = random_tensor(TPN_F64, TPN_SHAPE(2, 3), -1, 1)};
    tpn_plan plan = tpn_compile(ctx, differentiate_arm, &l, 1, l.out);
    built b = build_export(plan, (tpn_export_options){"arm", 1, &l.x}, 1, l.out);
    tpn_tensor result;
    expect(run_export(&b, &l.x, &result) == 0);
    differentiate_arm(&l);
    expect_same_bits(result, l.out[0]);
}

typedef struct {
    tpn_tensor in[3], out[3]; /* x, the weight and a seed; the product and its gradients */
} product_step;

static void product_both_ways(void *user) {
    product_step *s = user;
    s->out[0] = tpn_linear(s->in[0], s->in[1], TPN_NONE);
    tpn_vjp(s->out[0], s->in[2], 2, s->in, s->out + 1);
}

/* Rows end in parts of a vector. An infinity meets a seed of 0, which needs a repair. */
CPU_TEST_EACH(products_of_ragged_sizes_have_the_bits_of_their_calls, 6) {
    reopen((tpn_config){.reproducible = true});
    tpn_dtype dtype = _i % 2 ? TPN_F64 : TPN_F32;
    int64_t rows = 5 + 4 * _i, terms = 3 + 7 * _i, columns = 37 - 7 * _i;
    product_step s = {.in = {random_tensor(dtype, TPN_SHAPE(rows, terms), -1, 1),
                             tpn_variable(random_tensor(dtype, TPN_SHAPE(columns, terms), -1, 1)),
                             random_tensor(dtype, TPN_SHAPE(rows, columns), -1, 1)}};
    tpn_copy(tpn_select(s.in[0], 0, 1), tpn_full(ctx, dtype, TPN_SHAPE(terms), INF));
    tpn_copy(tpn_select(s.in[2], 0, 1), tpn_zeros(ctx, dtype, TPN_SHAPE(columns)));
    s.in[0] = tpn_variable(s.in[0]);
    product_step called = s;
    product_both_ways(&called);
    built b = build_export(tpn_compile(ctx, product_both_ways, &s, 3, s.out),
                           (tpn_export_options){"ragged", 3, s.in}, 3, s.out);
    tpn_tensor results[3];
    expect(run_export(&b, s.in, results) == 0);
    for (int i = 0; i < 3; i++)
        expect_same_bits(results[i], called.out[i]);
}

CPU_TEST_EACH(names_of_tensors_stay_text, 6) {
    const char *names[] = {
        "*/ #error out of the comment /*", "line\n#error\\\n?\?/\n", "int", "NAN", "\xc3\xa4\xff 9%s%n", ""};
    reopen((tpn_config){.reproducible = true});
    layer l = {tpn_zeros(ctx, TPN_F32, TPN_SHAPE(1, 2)), .weight = tpn_ones(ctx, TPN_F32, TPN_SHAPE(3, 2))};
    tpn_name(l.x, names[_i]);
    tpn_name(l.weight, names[_i]);
    built b;
    expect_applies(&l, "named", &b);
    expect(!strstr(b.source, "\n#error out") && !strstr(b.source, "\n#error\\"));
}

CPU_TEST_EACH(the_name_may_be_that_of_a_helper, 2) {
    reopen((tpn_config){.reproducible = true});
    learner m = new_learner(ctx, 2);
    tpn_plan plan = tpn_compile(ctx, learn, &m, 2, m.out);
    built b = build_export(plan, (tpn_export_options){_i ? "count" : "attention", 2, m.in}, 2, m.out);
    tpn_tensor results[2];
    expect(run_export(&b, m.in, results) == 0);
    tpn_replay(plan);
    expect_same_bits(results[0], m.out[0]);
}

static void do_nothing(void *user) { (void)user; }

CPU_TEST(a_step_may_do_nothing) {
    built b = build_export(tpn_compile(ctx, do_nothing, NULL, 0, NULL), (tpn_export_options){.name = "idle"},
                           0, NULL);
    expect(run_export(&b, NULL, NULL) == 0);
}
