/* An agent that learns to chase a target, by differentiating through its own physics. It is a puck with a
 * thruster, on ice and under gravity, in the square from -1 to 1. Nobody shows it how to steer: it imagines
 * some chases, and backward tells each weight how it changed the distance to the target.
 *
 * All that it needs lies in the struct, so it never allocates. A failure sticks in `ctx`. */
#ifndef GAME_CHASER_H
#define GAME_CHASER_H

#include <tapeline.h>

/* An imagined chase has this many ticks, of this length. */
enum { CHASER_TICKS = 20 };
#define CHASER_TICK_SECONDS 0.07F

typedef struct {
    float position[2], velocity[2];
    float thrust[2]; /* the latest, from -1 to 1 on each axis */
} chaser_body;

/* It must start as zeros, and it is large, so make it static. */
typedef struct {
    float gravity; /* yours to change at any time; the agent then learns to allow for it */
    tpn_context *ctx;
    tpn_params *params;
    tpn_layer hidden, last;
    tpn_optimizer *adam;
    char memory[512 << 10];
} chaser;

/* Starts from random weights. It may be called again, and there is nothing to free. */
void chaser_start(chaser *c, uint64_t seed);

/* One step of learning, which is short enough for every frame. Returns the mean distance from the target in
 * the chases that it imagined. */
float chaser_learn(chaser *c);

/* Steers a body for one frame. Returns its distance from the target. */
float chaser_move(chaser *c, chaser_body *body, const float target[2], float seconds);

#endif
