/* Swings a pole up on a cart, by the iterative linear-quadratic regulator (iLQR), in a static buffer.
 *
 * Each round makes the physics linear around the path so far, with one compiled tpn_batch_jacobian. It then
 * finds the best feedback for that, from the last tick to the first, and tries it. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/plot.h"

/* A moment is the cart's place, the pole's angle from hanging down, their speeds, and then the force. */
enum { STATE = 4, MOMENT = STATE + 1, TICKS = 120, TRIALS = 8 };
static const double TICK = 0.025, CART_MASS = 1, POLE_MASS = 0.3, LENGTH = 0.5, GRAVITY = 9.81,
                    UP = 3.141592653589793;

static tpn_tensor part(tpn_tensor t, int axis, int64_t first, int64_t count) {
    return tpn_slice(t, axis, first, first + count, 1);
}
static tpn_tensor beside(tpn_tensor a, tpn_tensor b) { return tpn_concat(2, (tpn_tensor[]){a, b}, -1); }
static tpn_tensor plus(tpn_tensor a, double c, tpn_tensor b) { return tpn_add(a, tpn_mul_scalar(b, c)); }

/* The states [.., STATE] one tick after the moments [.., MOMENT]. */
static tpn_tensor advance(tpn_tensor moment) {
    tpn_tensor angle = part(moment, -1, 1, 1), spin = part(moment, -1, 3, 1), s = tpn_sin(angle),
               c = tpn_cos(angle);
    tpn_tensor pull = tpn_mul(s, plus(tpn_mul_scalar(c, GRAVITY), LENGTH, tpn_mul(spin, spin)));
    tpn_tensor mass = tpn_add_scalar(tpn_mul_scalar(tpn_mul(s, s), POLE_MASS), CART_MASS);
    tpn_tensor cart = tpn_div(plus(part(moment, -1, STATE, 1), POLE_MASS, pull), mass);
    tpn_tensor pole = tpn_div_scalar(plus(tpn_mul(cart, c), GRAVITY, s), -LENGTH);
    tpn_tensor speeds = plus(part(moment, -1, 2, 2), TICK, beside(cart, pole));
    return beside(plus(part(moment, -1, 0, 2), TICK, speeds), speeds);
}

typedef struct {
    tpn_tensor path, weights; /* [TICKS, MOMENT] */
    tpn_tensor goal;          /* [MOMENT] */
    tpn_tensor
        linear[2];    /* the physics and the residuals at each tick, as matrices that take (1, a change) */
    tpn_tensor gains; /* [TICKS, 1 + STATE]: the change of force for (1, a change of state) */
} problem;

/* The cost is the sum of their squares. */
static tpn_tensor residuals(const problem *p, tpn_tensor path) {
    return tpn_mul(tpn_sub(path, p->goal), p->weights);
}

static void linearise(void *user) {
    problem *p = user;
    tpn_tensor path = tpn_variable(p->path), errors = residuals(p, path);
    tpn_tensor physics = tpn_pad(tpn_batch_jacobian(advance(path), path), 2, 1, 0, 0);
    tpn_tensor keeps_the_1 = part(tpn_eye(path.ctx, TPN_F64, 1 + MOMENT), 0, 0, 1);
    p->linear[0] = tpn_slice_scatter(tpn_pad(physics, 1, 1, 0, 0), keeps_the_1, 1, 0, 1, 1);
    p->linear[1] = beside(tpn_unsqueeze(errors, 2), tpn_batch_jacobian(errors, path));
}

/* Riccati's recursion. The cost to go is a quadratic form in (1, a change of state). */
static void find_gains(const problem *p) {
    tpn_scope scope = tpn_begin_inference(p->path.ctx);
    tpn_tensor to_go = tpn_zeros(scope.ctx, TPN_F64, TPN_SHAPE(1 + STATE, 1 + STATE));
    for (int tick = TICKS - 1; tick >= 0; tick--) {
        tpn_tensor f = tpn_select(p->linear[0], 0, tick), r = tpn_select(p->linear[1], 0, tick);
        tpn_tensor q = tpn_add(tpn_matmul(tpn_transpose(r, 0, 1), r),
                               tpn_matmul(tpn_transpose(f, 0, 1), tpn_matmul(to_go, f)));
        tpn_tensor of_state = part(q, 0, 0, 1 + STATE), of_force = part(q, 0, 1 + STATE, 1);
        tpn_tensor gain =
            tpn_neg(tpn_solve(part(of_force, 1, 1 + STATE, 1), part(of_force, 1, 0, 1 + STATE)));
        tpn_copy(part(p->gains, 0, tick, 1), gain);
        to_go = tpn_add(part(of_state, 1, 0, 1 + STATE), tpn_matmul(part(of_state, 1, 1 + STATE, 1), gain));
        tpn_restart(scope, 1, &to_go);
    }
    tpn_end(scope);
}

/* Tries steps of 1, 1/2, 1/4 and so on side by side, and keeps the best path if it costs less. Returns the
 * cost. */
static double try_gains(const problem *p, double cost) {
    tpn_context *ctx = p->path.ctx;
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor paths = tpn_zeros(ctx, TPN_F64, TPN_SHAPE(TRIALS, TICKS, MOMENT));
    tpn_tensor steps =
        tpn_pow(tpn_scalar(ctx, TPN_F64, 0.5), tpn_unsqueeze(tpn_arange(ctx, TPN_F64, TRIALS), 1));
    tpn_tensor states = tpn_zeros(ctx, TPN_F64, TPN_SHAPE(TRIALS, STATE));
    tpn_scope each_tick = tpn_begin_inference(ctx);
    for (int tick = 0; tick < TICKS; tick++) {
        tpn_tensor before = tpn_select(p->path, 0, tick),
                   change = beside(steps, tpn_sub(states, part(before, 0, 0, STATE)));
        tpn_tensor moments =
            beside(states, tpn_linear(change, part(p->gains, 0, tick, 1), part(before, 0, STATE, 1)));
        tpn_copy(tpn_select(paths, 1, tick), moments);
        states = advance(moments);
        tpn_restart(each_tick, 1, &states);
    }
    tpn_tensor costs = tpn_squared_norm(residuals(p, paths), TPN_AXES(1, 2));
    tpn_indexed best = tpn_sort(costs, 0, false); /* a path that blew up has a NaN, which comes last */
    double least = tpn_item(tpn_select(best.values, 0, 0));
    if (least < cost) tpn_copy(p->path, tpn_take(paths, 0, tpn_select(best.indices, 0, 0)));
    tpn_end(scope);
    return fmin(cost, least);
}

int main(int argc, char **argv) {
    static char memory[1 << 20];
    int rounds = 200;
    const char *svg = "cartpole.svg";
    const flag flags[] = {{"--rounds", "of iLQR, at most", .count = &rounds},
                          {"--plot", "where to save the swing, as SVG", .path = &svg},
                          {0}};
    parse_flags(argc, argv, "Swings a pole up on a cart, by iLQR.", flags);

    tpn_context *ctx = tpn_open(&(tpn_config){.memory = memory, .memory_size = sizeof memory, .threads = 1});
    tpn_tensor on_the_way = TPN_FROM(ctx, TPN_SHAPE(MOMENT), (double[]){0.3, 0.1, 0.02, 0.02, 0.05});
    tpn_tensor at_the_end = TPN_FROM(ctx, TPN_SHAPE(MOMENT), (double[]){5, 5, 1, 1, 0.05});
    problem p = {.path = tpn_zeros(ctx, TPN_F64, TPN_SHAPE(TICKS, MOMENT)),
                 .weights = tpn_slice_scatter(tpn_expand(on_the_way, TPN_SHAPE(TICKS, MOMENT)), at_the_end, 0,
                                              -20, TPN_END, 1),
                 .goal = TPN_FROM(ctx, TPN_SHAPE(MOMENT), (double[]){0, UP, 0, 0, 0}),
                 .gains = tpn_zeros(ctx, TPN_F64, TPN_SHAPE(TICKS, 1 + STATE))};
    tpn_plan plan = tpn_compile(ctx, linearise, &p, 2, p.linear);

    double cost = tpn_item(tpn_squared_norm(residuals(&p, p.path), TPN_ALL)), earlier = INFINITY;
    for (int round = 0; round < rounds && cost < earlier - 2e-3; round++) {
        printf("round %3d  cost %10.4f\n", round, earlier = cost);
        tpn_replay(plan);
        find_gains(&p);
        cost = try_gains(&p, cost);
        fail_on_error(ctx);
    }
    double last[MOMENT];
    TPN_READ(tpn_select(p.path, 0, -1), last, MOMENT);
    fail_on_error(ctx);
    printf("at the end: the pole is %.3f degrees from upright, and the cart %.3f m from home\n",
           fabs(last[1] - UP) * 180 / UP, fabs(last[0]));
    printf("memory: %zu of %zu KiB\n", tpn_peak_memory(ctx) / 1024, sizeof memory / 1024);

    tpn_tensor time = tpn_mul_scalar(tpn_arange(ctx, TPN_F64, TICKS), TICK);
    const series all[] = {{.name = "angle in radians", .x = time, .y = tpn_select(p.path, 1, 1)},
                          {.name = "cart in metres", .x = time, .y = tpn_select(p.path, 1, 0)},
                          {"force in newtons", time, tpn_select(p.path, 1, STATE), .style = FAINT_LINE}};
    save_plot(&(plot){.title = "A pole swings up", .x_label = "seconds"}, 3, all, svg);
    printf("plot: %s\n", svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
