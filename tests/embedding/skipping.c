/* A step whose gradients are not all finite leaves no trace. */
#include "tests/harness.h"

#include <float.h>

enum { WIDTH = 1500 };

typedef struct {
    tpn_params *params;
    tpn_tensor small, wide, reading, stepped;
    tpn_optimizer *optimizer;
} learner;

/* Rule 0 is Adam, 1 momentum and 2 plain SGD. */
static learner new_learner(tpn_dtype dtype, int rule) {
    learner l = {.params = tpn_params_new(ctx), .reading = tpn_ones(ctx, dtype, TPN_SHAPE(WIDTH))};
    l.small = tpn_param(l.params, "small", tpn_scalar(ctx, dtype, 1));
    tpn_param(l.params, "empty", tpn_zeros(ctx, dtype, TPN_SHAPE(0, 2)));
    l.wide = tpn_param(l.params, "wide", tpn_full(ctx, dtype, TPN_SHAPE(WIDTH), 0.5));
    tpn_sgd_options sgd = {.momentum = rule == 1 ? 0.9 : 0, .weight_decay = 0.1};
    l.optimizer = rule == 0 ? tpn_adamw(l.params, 0.05, NULL) : tpn_sgd(l.params, 0.05, &sgd);
    return l;
}

/* Only the last element of the last gradient depends on this. */
static void sense(const learner *l, double value) {
    tpn_copy(tpn_select(l->reading, 0, -1), tpn_scalar(ctx, tpn_dtype_of(l->reading), value));
}

static void find_gradients(const learner *l) {
    tpn_zero_grad(l->params);
    tpn_backward(tpn_add(tpn_mul(l->small, l->small), tpn_sum(tpn_mul(l->wide, l->reading), TPN_ALL)));
}

static void careful_step(void *user) {
    learner *l = user;
    find_gradients(l);
    l->stepped = tpn_step_if_finite(l->optimizer);
}

/* A twin that never saw the bad readings ends in the same bits only if the state and the clocks stood
 * still. */
TEST_EACH(a_skipped_step_is_as_if_it_had_not_been, FLOAT_DTYPES * 3 * 2) {
    tpn_dtype dtype = (tpn_dtype)(_i % FLOAT_DTYPES);
    int rule = _i / FLOAT_DTYPES % 3;
    bool replayed = _i >= FLOAT_DTYPES * 3;
    learner l = new_learner(dtype, rule), twin = new_learner(dtype, rule);
    tpn_plan plan = {0};
    if (replayed) plan = tpn_record(ctx, careful_step, &l);
    const double readings[] = {NaN, 2, INF, -3, -INF, NaN, 0.5};
    for (int i = 0; i < COUNT(readings); i++) {
        note("reading %d", i);
        sense(&l, readings[i]);
        if (replayed)
            tpn_replay(plan);
        else
            careful_step(&l);
        expect(tpn_dtype_of(l.stepped) == TPN_BOOL);
        expect_shape(l.stepped, TPN_SCALAR);
        expect_values(l.stepped, isfinite(readings[i]) ? 1 : 0);
        if (isfinite(readings[i])) {
            sense(&twin, readings[i]);
            find_gradients(&twin);
            tpn_step(twin.optimizer);
        }
        expect_same_bits(l.small, twin.small);
        expect_same_bits(l.wide, twin.wide);
    }
    expect(tpn_item(l.small) < 1);
}

/* Adam's mean square would be infinite from then on, and the weight would never move again. */
TEST_EACH(a_gradient_whose_square_overflows_is_skipped, 2) {
    learner l = new_learner(_i ? TPN_F64 : TPN_F32, 0);
    double root_of_largest = sqrt(_i ? DBL_MAX : FLT_MAX);
    sense(&l, 1e3 * root_of_largest);
    careful_step(&l);
    expect_values(l.stepped, 0);
    sense(&l, 0.99 * root_of_largest);
    careful_step(&l);
    expect_values(l.stepped, 1);
    expect_near(tpn_select(l.wide, 0, -1), 1e-5, 0.5 * (1 - 0.05 * 0.01) - 0.05);
}

TEST(a_careful_step_is_trapped_like_any_other) {
    reopen((tpn_config){.trap_inf = true});
    tpn_params *params = tpn_params_new(ctx);
    tpn_copy(tpn_grad(tpn_param(params, "w", F32(1))), F32(1e10));
    expect_refused(tpn_step_if_finite(tpn_sgd(params, 1e30, NULL)), TPN_ERROR_TRAP, "step_if_finite", "w");
}

TEST(only_the_gradients_that_the_step_would_use_count) {
    learner l = new_learner(TPN_F32, 0);
    tpn_optimizer *other = tpn_sgd(tpn_params_select(l.params, "small"), 0.25, NULL);
    sense(&l, NaN);
    find_gradients(&l);
    expect_values(tpn_step_if_finite(other), 1);
    expect_values(l.small, 0.5);

    tpn_freeze(l.params, true);
    expect_values(tpn_step_if_finite(l.optimizer), 1);
    expect_values(l.small, 0.5);
}

TEST(an_error_stops_a_careful_step_too) {
    learner l = new_learner(TPN_F32, 0);
    find_gradients(&l);
    tpn_take(l.wide, 0, I64(WIDTH));
    tpn_step_if_finite(l.optimizer);
    expect_error(TPN_ERROR_INDEX, "take");
    expect_values(l.small, 1);
    expect(!tpn_valid(tpn_step_if_finite(NULL)));
}
