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

/* A twin that never saw the bad readings ends in the same bits only if the state and the clocks stood still.
 */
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

TEST(the_largest_gradients_are_still_finite) {
    learner l = new_learner(TPN_F64, 2);
    tpn_copy(tpn_grad(l.wide), F64(DBL_MAX));
    expect_values(tpn_step_if_finite(l.optimizer), 1);
    expect(tpn_item(tpn_max(l.wide, TPN_ALL)) < -1e300);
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
