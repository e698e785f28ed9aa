/* The classifier and the game's learner. */
#include "examples/game/chaser.h"
#include "playground/engine/playground.h"
#include "tests/printed.h"

TEST(the_classifier_learns_opposite_corners) {
    static const float corners[4][3] = {
        {-0.8F, -0.8F, 1}, {0.8F, -0.8F, 0}, {-0.8F, 0.8F, 0}, {0.8F, 0.8F, 1}};
    expect_lacks(playground_classifier_start(0), "error");
    expect_holds(playground_classifier_learn(0, 1), "\"right\":0");
    for (int i = 0; i < CLASSIFIER_POINTS; i++)
        memcpy(playground_classifier_points() + (ptrdiff_t)3 * i, corners[i % 4], sizeof *corners);
    expect_holds(playground_classifier_learn(CLASSIFIER_POINTS, 60), "\"right\":200");
    const float *map = playground_classifier_map();
    expect(map[0] > 0.9 && map[CLASSIFIER_GRID - 1] < 0.1 &&
           map[CLASSIFIER_GRID * CLASSIFIER_GRID - 1] > 0.9);
}

static float miss_after_a_chase(chaser *agent) {
    chaser_body body = {.position = {-0.6F, -0.5F}};
    float miss = 0;
    for (int frame = 0; frame < 180; frame++)
        miss = chaser_move(agent, &body, (const float[]){0.5F, 0.6F}, 1.0F / 60);
    return miss;
}

static void practise(chaser *agent) {
    for (int step = 0; step < 300; step++)
        chaser_learn(agent);
}

TEST(the_chaser_learns_in_flat_memory_and_adapts) {
    static chaser agent;
    chaser_start(&agent, 0);
    expect(miss_after_a_chase(&agent) > 0.5);
    chaser_learn(&agent);
    size_t peak = tpn_peak_memory(agent.ctx);
    practise(&agent);
    expect(miss_after_a_chase(&agent) < 0.03);

    agent.gravity = -5;
    expect(miss_after_a_chase(&agent) > 0.06);
    practise(&agent);
    expect(miss_after_a_chase(&agent) < 0.03);
    expect(tpn_error(agent.ctx) == TPN_OK && tpn_peak_memory(agent.ctx) == peak);

    chaser_start(&agent, 0);
    expect(miss_after_a_chase(&agent) > 0.5);
}
