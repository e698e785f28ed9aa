/* The learner of examples/game, for the page. */
#include "answer.h"
#include "examples/game/chaser.h"
#include "playground.h"

static chaser agent;
static chaser_body body;

static void json_pair(json *j, const char *key, const float *xy) {
    json_open(j, key, '[');
    json_number(j, NULL, xy[0]);
    json_number(j, NULL, xy[1]);
    json_close(j, ']');
}

const char *playground_game_start(int seed) {
    chaser_start(&agent, (uint64_t)seed);
    body = (chaser_body){0};
    json *j = begin_answer();
    json_number(j, "bufferBytes", sizeof agent.memory);
    return end_answer_of(agent.ctx);
}

const char *playground_game_learn(double gravity) {
    agent.gravity = (float)gravity;
    json *j = begin_answer();
    json_number(j, "loss", chaser_learn(&agent));
    json_number(j, "peakBytes", (double)tpn_peak_memory(agent.ctx));
    return end_answer_of(agent.ctx);
}

const char *playground_game_move(double gravity, double target_x, double target_y, double seconds) {
    const float target[2] = {(float)target_x, (float)target_y};
    agent.gravity = (float)gravity;
    json *j = begin_answer();
    json_number(j, "distance", chaser_move(&agent, &body, target, (float)seconds));
    json_pair(j, "position", body.position);
    json_pair(j, "thrust", body.thrust);
    json_open(j, "path", '[');
    chaser_body foreseen = body;
    for (int tick = 0; tick < CHASER_TICKS; tick++) {
        chaser_move(&agent, &foreseen, target, CHASER_TICK_SECONDS);
        json_pair(j, NULL, foreseen.position);
    }
    json_close(j, ']');
    return end_answer_of(agent.ctx);
}
