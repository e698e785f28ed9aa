#include "chaser.h"

enum { CHASES = 16, HIDDEN = 24 };

static const double FULL_THRUST = 8, DRAG = 0.6, THRUST_COST = 0.02;

/* Any number of bodies: each tensor is [n, 2]. */
typedef struct {
    tpn_tensor position, velocity, thrust;
} bodies;

/* The network sees where the target lies, and how fast the body moves. */
static tpn_tensor steer(const chaser *c, bodies b, tpn_tensor target) {
    tpn_tensor senses =
        tpn_concat(2, (tpn_tensor[]){tpn_mul_scalar(tpn_sub(target, b.position), 3), b.velocity}, 1);
    tpn_tensor hidden = tpn_tanh(tpn_linear(senses, c->hidden.weight, c->hidden.bias));
    return tpn_tanh(tpn_linear(hidden, c->last.weight, c->last.bias));
}

/* One tick of semi-implicit Euler. The game and the learning share it, and as it is made of ops, it has a
 * gradient. A wall stops the body, so the velocity is that of the move which the walls allowed. */
static bodies tick(const chaser *c, bodies b, tpn_tensor target, double seconds) {
    tpn_tensor gravity = TPN_FROM(c->ctx, TPN_SHAPE(2), (float[]){0, -c->gravity});
    tpn_tensor thrust = steer(c, b, target);
    tpn_tensor force = tpn_add(tpn_mul_scalar(thrust, FULL_THRUST), gravity);
    tpn_tensor velocity =
        tpn_add(tpn_mul_scalar(b.velocity, 1 - DRAG * seconds), tpn_mul_scalar(force, seconds));
    tpn_tensor position = tpn_clamp(tpn_add(b.position, tpn_mul_scalar(velocity, seconds)), -1, 1);
    return (bodies){position, tpn_div_scalar(tpn_sub(position, b.position), seconds), thrust};
}

/* The norm has slope 0 at 0, so a body that is right on its target gives no NaN. */
static tpn_tensor mean_distance(bodies b, tpn_tensor target) {
    return tpn_mean(tpn_norm(tpn_sub(b.position, target), 2, TPN_AXES(1)), TPN_ALL);
}

/* [CHASES, 2], from -1 to 1. */
static tpn_tensor random_pairs(tpn_context *ctx) {
    return tpn_add_scalar(tpn_mul_scalar(tpn_rand(ctx, TPN_F32, TPN_SHAPE(CHASES, 2)), 2), -1);
}

void chaser_start(chaser *c, uint64_t seed) {
    if (c->ctx) tpn_close(c->ctx);
    c->gravity = 2;
    c->ctx = tpn_open(&(tpn_config){.seed = seed, .memory = c->memory, .memory_size = sizeof c->memory});
    c->params = tpn_params_new(c->ctx);
    c->hidden = tpn_linear_layer(c->params, "hidden", 4, HIDDEN, NULL);
    c->last = tpn_linear_layer(c->params, "last", HIDDEN, 2, NULL);
    c->adam = tpn_adam(c->params, 0.001, NULL);
}

float chaser_learn(chaser *c) {
    tpn_scope scope = tpn_begin(c->ctx);
    tpn_tensor target = random_pairs(c->ctx);
    bodies b = {.position = random_pairs(c->ctx)};
    b.velocity = random_pairs(c->ctx);

    tpn_tensor distance = tpn_scalar(c->ctx, TPN_F32, 0), effort = distance;
    for (int i = 0; i < CHASER_TICKS; i++) {
        b = tick(c, b, target, CHASER_TICK_SECONDS);
        distance = tpn_add(distance, mean_distance(b, target));
        effort = tpn_add(effort, tpn_squared_norm(b.thrust, TPN_ALL));
    }
    tpn_tensor loss = tpn_add(distance, tpn_mul_scalar(effort, THRUST_COST / CHASES));

    tpn_zero_grad(c->params);
    tpn_backward(loss);
    tpn_clip_grad_norm(c->params, 1, 2); /* a gradient through many ticks can be huge */
    tpn_step_if_loss_finite(c->adam, loss);
    float mean = (float)tpn_item(distance) / CHASER_TICKS;
    tpn_end(scope);
    return mean;
}

float chaser_move(chaser *c, chaser_body *body, const float target[2], float seconds) {
    tpn_scope scope = tpn_begin_inference(c->ctx);
    tpn_shape one = TPN_SHAPE(1, 2);
    tpn_tensor goal = TPN_FROM(c->ctx, one, target);
    bodies b = {TPN_FROM(c->ctx, one, body->position), TPN_FROM(c->ctx, one, body->velocity),
                TPN_FROM(c->ctx, one, body->thrust)};
    if (seconds > 0) b = tick(c, b, goal, seconds);
    TPN_READ(b.position, body->position, 2);
    TPN_READ(b.velocity, body->velocity, 2);
    TPN_READ(b.thrust, body->thrust, 2);
    float distance = (float)tpn_item(mean_distance(b, goal));
    tpn_end(scope);
    return distance;
}
