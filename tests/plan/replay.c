#include "tests/harness.h"

typedef struct {
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_layer first, last;
    tpn_tensor x, labels, loss;
} model;

static model new_model(tpn_context *context) {
    model m = {.params = tpn_params_new(context)};
    m.first = tpn_conv2d_layer(m.params, "first", 1, 3, 3, 3, NULL);
    m.last = tpn_linear_layer(m.params, "last", 27, 4, NULL);
    m.adam = tpn_adamw(m.params, 0.01, NULL);
    m.x = tpn_zeros(context, TPN_F32, TPN_SHAPE(50, 1, 6, 6));
    m.labels = tpn_zeros(context, TPN_I64, TPN_SHAPE(50));
    return m;
}

static void train(void *user) {
    model *m = user;
    tpn_zero_grad(m->params);
    tpn_tensor h = tpn_conv2d(m->x, m->first.weight, m->first.bias, &(tpn_window_options){.padding = 1});
    h = tpn_dropout(tpn_reshape(tpn_max_pool2d(tpn_gelu(h), 2, 2, NULL), TPN_SHAPE(50, 27)), 0.25, true);
    m->loss = tpn_cross_entropy(tpn_linear(h, m->last.weight, m->last.bias), m->labels);
    tpn_backward(m->loss);
    tpn_clip_grad_norm(m->params, 0.5, 2);
    tpn_step(m->adam);
}

static void feed(model *m, int step) {
    tpn_copy(m->x, tpn_randn(m->x.ctx, TPN_F32, tpn_shape_of(m->x)));
    tpn_copy(m->labels, tpn_randint(m->x.ctx, TPN_SHAPE(50), 0, 4));
    tpn_set_rate(m->adam, 0.01 / (1 + step));
}

TEST(replays_have_the_bits_of_eager_steps) {
    tpn_context *other = open_another((tpn_config){.device = tpn_device_of(ctx)});
    model replayed = new_model(ctx), eager = new_model(other);
    tpn_plan plan = tpn_record(ctx, train, &replayed);
    for (int step = 0; step < 6; step++) {
        feed(&replayed, step);
        feed(&eager, step);
        tpn_replay(plan);
        train(&eager);
        expect_same_bits(replayed.loss, eager.loss);
    }
    for (int i = 0; i < tpn_params_count(eager.params); i++)
        expect_same_bits(tpn_params_at(replayed.params, i), tpn_params_at(eager.params, i));
}

static void double_it(void *user) {
    tpn_tensor *x = user;
    tpn_scope scope = tpn_begin(x->ctx);
    tpn_tensor sum = tpn_add(*x, *x);
    tpn_end_detach(scope, 1, &sum);
    tpn_copy(*x, sum);
}

TEST(capturing_computes_nothing_and_replays_spare_later_tensors) {
    tpn_tensor x = F32(1, 2, 3);
    tpn_plan plan = tpn_record(ctx, double_it, &x);
    expect_values(x, 1, 2, 3);
    tpn_tensor later = F32(7, 8, 9);
    tpn_replay(plan);
    tpn_replay(plan);
    expect_values(x, 4, 8, 12);
    expect_values(later, 7, 8, 9);
}

TEST(the_tape_sees_what_a_replay_overwrites) {
    tpn_tensor x = F32(3);
    tpn_plan plan = tpn_record(ctx, double_it, &x);
    tpn_tensor y = tpn_exp(tpn_variable(x));
    tpn_replay(plan);
    expect_refused(tpn_backward(y), TPN_ERROR_GRADIENT, "exp", "modified");
}

TEST(a_plan_dies_with_its_scope_and_gives_its_memory_back) {
    model m = new_model(ctx);
    size_t peak = 0;
    for (int i = 0; i < 4; i++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_plan plan = tpn_record(ctx, train, &m);
        expect(tpn_replay(plan) == TPN_OK);
        tpn_end(scope);
        expect_refused(tpn_replay(plan), TPN_ERROR_HANDLE, "replay", "scope has ended");
        if (i == 1) peak = tpn_peak_memory(ctx);
    }
    expect(tpn_peak_memory(ctx) == peak);
}

TEST(a_bad_label_in_a_replay_changes_no_weight) {
    model m = new_model(ctx);
    tpn_plan plan = tpn_record(ctx, train, &m);
    tpn_tensor before = tpn_clone(m.last.bias);
    tpn_copy(m.labels, I64(4));
    tpn_replay(plan);
    expect_error(TPN_ERROR_INDEX, "cross_entropy", "4");
    expect_same_bits(m.last.bias, before);
    tpn_copy(m.labels, I64(3));
    tpn_replay(plan);
    expect(tpn_item(tpn_max(tpn_ne(m.last.bias, before), TPN_ALL)) == 1);
}

typedef struct {
    int which;
    tpn_tensor x;
    tpn_scope outer;
} misstep;

static void nothing(void *user) { (void)user; }

static void misbehave(void *user) {
    const misstep *m = user;
    float value = 5;
    switch (m->which) {
    case 0: tpn_item(m->x); break;
    case 1: tpn_write(m->x, &value, sizeof value); break;
    case 2: tpn_from(ctx, TPN_F32, TPN_SCALAR, &value); break;
    case 3: tpn_sync(ctx); break;
    case 4: tpn_data(m->x); break;
    case 5: tpn_param(tpn_params_new(ctx), "w", m->x); break;
    case 6: tpn_end(m->outer); break;
    default: tpn_replay(tpn_record(ctx, nothing, NULL));
    }
}

TEST_EACH(a_step_cannot_reach_the_host, 8) {
    const char *calls[] = {"item", "write", "from", "sync", "data", "param", "end", "record"};
    misstep m = {_i, F32(1), tpn_begin(ctx)};
    tpn_plan plan = tpn_record(ctx, misbehave, &m);
    expect_error(TPN_ERROR_RECORDING, calls[_i], "being recorded");
    expect_refused(tpn_replay(plan), TPN_ERROR_HANDLE, "replay", "failed");
    expect_values(m.x, 1);
    tpn_end(m.outer);
}

static void leave_scope_open(void *user) { *(tpn_scope *)user = tpn_begin_inference(ctx); }

TEST(odd_steps_are_refused_or_harmless) {
    tpn_scope scope;
    expect(tpn_replay(tpn_record(ctx, leave_scope_open, &scope)) != TPN_OK);
    expect_error(TPN_ERROR_SCOPE, "record", "did not end");
    expect(tpn_is_tracked(tpn_exp(tpn_variable(F32(1)))));
    expect_refused(tpn_replay(tpn_record(ctx, NULL, NULL)), TPN_ERROR_ARGUMENT, "record", "NULL");
    expect(tpn_replay(tpn_record(ctx, nothing, NULL)) == TPN_OK);
    expect(tpn_replay((tpn_plan){0}) == TPN_ERROR_HANDLE);
}
