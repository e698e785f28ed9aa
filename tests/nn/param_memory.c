/* Gradients and an optimizer's state take memory only once they are needed. */
#include "tests/harness.h"

enum { SIZE = 1 << 16, BYTES = SIZE * sizeof(float) };

typedef struct {
    tpn_params *params, *large_one;
    tpn_tensor large, small;
    tpn_optimizer *adam;
} model;

static model frozen_model(void) {
    model m = {.params = tpn_params_new(ctx)};
    m.large = tpn_param(m.params, "large", tpn_expand(F32(1), TPN_SHAPE(SIZE)));
    m.small = tpn_param(m.params, "small", F32(2));
    m.large_one = tpn_params_select(m.params, "large");
    tpn_freeze(m.large_one, true);
    m.adam = tpn_adam(m.params, 0.25, NULL);
    return m;
}

static void train_step(void *user) {
    const model *m = user;
    tpn_zero_grad(m->params);
    tpn_tensor loss = tpn_mul(tpn_slice(m->large, 0, 0, 1, 1), m->small);
    tpn_backward(loss);
    tpn_clip_grad_norm(m->params, 100, 2);
    tpn_step_if_loss_finite(m->adam, loss);
}

TEST_EACH(a_frozen_parameter_takes_only_its_weights, 2) {
    reopen((tpn_config){.trap_nan = _i});
    size_t before = tpn_peak_memory(ctx);
    model m = frozen_model();
    train_step(&m);
    expect_near(m.small, 1e-6, 1.75);
    expect(tpn_peak_memory(ctx) - before < BYTES + BYTES / 4);
    expect_values(tpn_norm(tpn_grad(m.large), 1, TPN_ALL), 0);
}

TEST_EACH(it_learns_once_it_is_thawed, 2) {
    model m = frozen_model();
    tpn_freeze(m.large_one, false);
    tpn_plan plan = _i ? tpn_compile(ctx, train_step, &m, 0, NULL) : (tpn_plan){0};
    for (int step = 0; step < 2; step++)
        _i ? (void)tpn_replay(plan) : train_step(&m);
    expect_near(tpn_slice(tpn_grad(m.large), 0, 0, 2, 1), 1e-6, 1.75, 0);
    expect_near(tpn_slice(m.large, 0, 0, 2, 1), 1e-2, 0.5, 1);
}

TEST(inference_needs_no_gradients) {
    size_t before = tpn_peak_memory(ctx);
    tpn_tensor w = tpn_param(tpn_params_new(ctx), "w", tpn_expand(F32(1), TPN_SHAPE(SIZE)));
    tpn_tensor sum = tpn_sum(w, TPN_ALL);
    expect(tpn_peak_memory(ctx) - before < BYTES + BYTES / 4);
    tpn_backward(sum);
    expect_values(tpn_sum(tpn_grad(w), TPN_ALL), SIZE);
}
