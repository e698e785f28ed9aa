/* What lasts from step to step loses neither small steps nor its use after one bad batch. */
#include "tests/harness.h"

static const tpn_dtype narrow_dtypes[] = {TPN_F16, TPN_BF16};

typedef struct {
    tpn_params *params;
    tpn_tensor w, other, loss, stepped;
    tpn_optimizer *optimizer;
} model;

static model new_model(tpn_dtype dtype) {
    model m = {.params = tpn_params_new(ctx)};
    m.w = tpn_param(m.params, "w", VECTOR(dtype, 1));
    m.other = tpn_param(m.params, "other", VECTOR(dtype, 1));
    return m;
}

static void step_with(const model *m, double gradient) {
    tpn_copy(tpn_grad(m->w), VECTOR(tpn_dtype_of(m->w), gradient));
    tpn_step(m->optimizer);
}

/* ---- 16 bits ---- */

static void descend_w(void *user) {
    const model *m = user;
    tpn_zero_grad(m->params);
    tpn_backward(m->w);
    tpn_clip_grad_norm(m->params, 10, 2);
    tpn_step(m->optimizer);
}

TEST_EACH(small_steps_add_up_called_and_replayed, 4) {
    tpn_dtype dtype = narrow_dtypes[_i % 2];
    model m = new_model(dtype);
    tpn_adam_options options = tpn_adamw_defaults();
    options.weight_decay = 0.1;
    m.optimizer = tpn_adamw(m.params, 1e-3, &options);
    tpn_plan plan = _i < 2 ? (tpn_plan){0} : tpn_record(ctx, descend_w, &m);
    for (int step = 0; step < 500; step++) {
        if (_i < 2)
            descend_w(&m);
        else
            tpn_replay(plan);
    }
    expect_near(m.w, epsilon_of(dtype), 0.4635);
    expect_near(m.other, epsilon_of(dtype), 0.9512);

    tpn_copy(m.w, VECTOR(dtype, 64)); /* the master copy must not bring the old value back */
    descend_w(&m);
    expect_near(m.w, epsilon_of(dtype), 64);
}

TEST_EACH(gradients_add_up_over_uses_and_over_calls, 2) {
    enum { USES = 3000 };
    tpn_dtype dtype = narrow_dtypes[_i];
    model m = new_model(dtype);
    tpn_tensor x = tpn_variable(VECTOR(dtype, 1)), hidden = tpn_clone(x), *parts = scratch(USES, sizeof x);
    const tpn_tensor used[] = {x, hidden, m.w};
    for (int which = 0; which < COUNT(used); which++) {
        for (int i = 0; i < USES; i++)
            parts[i] = used[which];
        tpn_tensor loss = tpn_sum(tpn_concat(USES, parts, 0), TPN_ALL), leaf = which < 2 ? x : m.w, gradient;
        tpn_copy(tpn_grad(leaf), VECTOR(dtype, 0));
        tpn_backward(loss);
        expect_values(tpn_grad(leaf), rounded_to(dtype, USES));
        tpn_vjp(loss, TPN_NONE, 1, &leaf, &gradient);
        expect_same_bits(gradient, tpn_grad(leaf));
        expect_same_bits(tpn_derivative(loss, leaf), gradient);
    }
    tpn_zero_grad(m.params);
    for (int i = 0; i < USES; i++)
        tpn_backward(m.w);
    expect_values(tpn_grad(m.w), rounded_to(dtype, USES));
}

TEST_EACH(so_do_those_that_come_through_slices, 2) {
    enum { USES = 3000 };
    tpn_dtype dtype = narrow_dtypes[_i];
    tpn_tensor w = tpn_param(tpn_params_new(ctx), "w", VECTOR(dtype, 1, 1, 1)),
               *parts = scratch(USES, sizeof w);
    const tpn_tensor used[] = {w, tpn_clone(w)};
    for (int which = 0; which < COUNT(used); which++) {
        for (int i = 0; i < USES; i++)
            parts[i] = tpn_slice(used[which], 0, 1, 2, 1);
        tpn_backward(tpn_sum(tpn_concat(USES, parts, 0), TPN_ALL));
        expect_values(tpn_grad(w), 0, rounded_to(dtype, USES * (which + 1)), 0);
    }
    for (int i = 0; i < USES; i++)
        tpn_backward(tpn_select(w, 0, 2));
    expect_values(tpn_grad(w), 0, rounded_to(dtype, 2 * USES), rounded_to(dtype, USES));
}

static void average_in(void *pair) {
    tpn_params_lerp(((model *)pair)[0].params, ((model *)pair)[1].params, 1e-4);
}

TEST_EACH(an_average_follows_at_a_small_weight, 2) {
    tpn_dtype dtype = narrow_dtypes[_i];
    model pair[] = {new_model(dtype), new_model(dtype)};
    tpn_copy(pair[1].w, VECTOR(dtype, 2));
    tpn_plan plan = tpn_record(ctx, average_in, pair);
    for (int step = 0; step < 2000; step++)
        tpn_replay(plan);
    expect_near(pair[0].w, epsilon_of(dtype), 2 - pow(1 - 1e-4, 2000));
}

TEST_EACH(so_do_running_statistics, 2) {
    tpn_dtype dtype = narrow_dtypes[_i];
    tpn_batch_norm_state s =
        tpn_batch_norm_layer(tpn_params_new(ctx), "", 1, &(tpn_layer_options){.dtype = dtype});
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 1), 0, 2);
    for (int step = 0; step < 300; step++)
        tpn_batch_norm(x, s, true, &(tpn_batch_norm_options){.momentum = 2e-4});
    expect_near(s.running_var, epsilon_of(dtype), 2 - pow(1 - 2e-4, 300));
}

TEST(a_float16_layer_follows_a_variance_past_its_range) {
    tpn_batch_norm_state s =
        tpn_batch_norm_layer(tpn_params_new(ctx), "", 1, &(tpn_layer_options){.dtype = TPN_F16});
    tpn_tensor x = TENSOR(TPN_F16, TPN_SHAPE(2, 1), 400, 1600);
    for (int step = 0; step < 100; step++)
        tpn_batch_norm(x, s, true, NULL);
    expect_values(s.running_mean, 1000);
    expect_values(s.running_var, 65504);
    expect_near(tpn_batch_norm(x, s, false, NULL), epsilon_of(TPN_F16), -sqrt(0.5), sqrt(0.5));
}

TEST_EACH(batch_norm_takes_float32_state_with_16_bit_input, 2) {
    tpn_batch_norm_state s = tpn_batch_norm_layer(tpn_params_new(ctx), "", 1, NULL);
    tpn_tensor x = TENSOR(narrow_dtypes[_i], TPN_SHAPE(2, 1), -600, 600),
               y = tpn_batch_norm(x, s, true, NULL);
    expect(tpn_dtype_of(y) == narrow_dtypes[_i]);
    expect_values(y, -1, 1);
    expect_near(s.running_var, 1e-6, 72000.9);
    tpn_backward(tpn_select(y, 0, 1));
    expect_near(tpn_grad(s.weight), 1e-6, 1);
    expect_near(tpn_batch_norm(x, s, false, NULL), epsilon_of(narrow_dtypes[_i]), -2.236, 2.236);
}

/* ---- Bad batches ---- */

TEST_EACH(a_channel_that_is_not_finite_keeps_its_statistics, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    double huge = dtype == TPN_F16 ? -INF : dtype == TPN_F64 ? 1e300 : 1e30;
    tpn_batch_norm_state s =
        tpn_batch_norm_layer(tpn_params_new(ctx), "", 4, &(tpn_layer_options){.dtype = dtype});
    tpn_tensor x = TENSOR(dtype, TPN_SHAPE(2, 4), 1, 1, 1, 1, INF, NaN, huge, 3);
    tpn_batch_norm(x, s, true, &(tpn_batch_norm_options){.momentum = 0.5});
    expect_values(s.running_mean, 0, 0, 0, 1);
    expect_values(s.running_var, 1, 1, 1, 1.5);
}

TEST(adam_follows_float64_through_a_huge_gradient) {
    const double spikes[] = {1e21, -3e38};
    for (int i = 0; i < COUNT(spikes); i++) {
        model single = new_model(TPN_F32), wide = new_model(TPN_F64), vast = new_model(TPN_F64);
        model *all[] = {&single, &wide, &vast};
        for (int k = 0; k < COUNT(all); k++) {
            all[k]->optimizer = tpn_adam(all[k]->params, 0.125, NULL);
            for (int step = 0; step < 3; step++)
                step_with(all[k], step ? 1 : spikes[i] * (all[k] == &vast ? 1e200 : 1));
        }
        expect_close(single.w, wide.w, 1e-6, 0);
        expect_close(vast.w, wide.w, 1e-12, 0);
    }
}

static void step_on_loss(void *user) {
    model *m = user;
    tpn_zero_grad(m->params);
    m->loss = tpn_neg(tpn_log(tpn_sigmoid(tpn_mul(m->w, tpn_detach(m->other)))));
    tpn_backward(m->loss);
    m->stepped = tpn_step_if_loss_finite(m->optimizer, m->loss);
}

TEST(a_step_whose_loss_is_not_finite_is_skipped) {
    model m = new_model(TPN_F32);
    m.optimizer = tpn_adamw(tpn_params_select(m.params, "w"), 0.125, NULL);
    tpn_copy(m.other, F32(-120));
    tpn_plan plan = tpn_record(ctx, step_on_loss, &m);
    tpn_replay(plan);
    expect_values(m.loss, INF);
    expect_values(m.stepped, 0);
    expect_values(tpn_step_if_loss_finite(m.optimizer, F64(1, NaN)), 0);
    expect_values(tpn_step_if_loss_finite(m.optimizer, VECTOR(TPN_F16, -INF)), 0);
    expect_refused(tpn_step_if_loss_finite(m.optimizer, I64(1)), TPN_ERROR_DTYPE, "step_if_loss_finite");
    expect_values(m.w, 1);
    tpn_copy(m.other, F32(-1));
    tpn_replay(plan);
    expect_values(m.stepped, 1);
    expect_near(m.w, 1e-6, 0.87375);
}

/* ---- Parameters that a step did not use ---- */

static void only_step(void *user) { tpn_step(((model *)user)->optimizer); }

TEST_EACH(an_unused_parameter_coasts_unless_it_is_skipped, 4) {
    bool skip = _i % 2, replayed = _i / 2;
    model m = new_model(TPN_F32);
    m.optimizer = tpn_adam(m.params, 0.125, NULL);
    tpn_skip_unused(m.optimizer, skip);
    tpn_backward(m.other);
    tpn_step(m.optimizer);
    if (skip)
        expect_refused(tpn_replay(tpn_record(ctx, only_step, &m)), TPN_ERROR_RECORDING, "tpn_zero_grad");
    tpn_plan plan = replayed ? tpn_record(ctx, descend_w, &m) : (tpn_plan){0};
    for (int step = 0; step < 10; step++) {
        if (replayed)
            tpn_replay(plan);
        else
            descend_w(&m);
    }
    expect_near(m.other, 2e-3, skip ? 0.875 : 0.455);
    if (!skip) return;
    expect_near(m.w, 1e-5, -0.25);
    step_with(&m, 1);
    expect_near(m.w, 1e-5, -0.375);
    expect_near(m.other, 1e-6, 0.875);
}
