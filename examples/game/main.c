/* The game's loop with no screen: the agent learns once a frame, while it chases a target that jumps about.
 * docs/playground.md shows the same learner in a browser. */
#include "chaser.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"

#include <math.h>

enum { FRAMES_PER_SECOND = 60, SECONDS_PER_TARGET = 2 };

int main(int argc, char **argv) {
    static chaser agent;
    int targets = 10;
    uint64_t seed = 0;
    const flag flags[] = {{"--targets", "to chase, for two seconds each", .count = &targets},
                          {"--seed", "of the weights and the imagined chases", .seed = &seed},
                          {0}};
    parse_flags(argc, argv, "An agent learns to chase a target, by differentiating through its physics.",
                flags);

    chaser_start(&agent, seed);
    chaser_body body = {0};
    for (int i = 0; i < targets; i++) {
        const float target[2] = {0.7F * cosf(2.4F * (float)i), 0.7F * sinf(2.4F * (float)i)};
        float miss = 0;
        for (int frame = 0; frame < SECONDS_PER_TARGET * FRAMES_PER_SECOND; frame++) {
            chaser_learn(&agent);
            miss = chaser_move(&agent, &body, target, 1.0F / FRAMES_PER_SECOND);
        }
        fail_on_error(agent.ctx);
        printf("target %2d  missed by %.3f\n", i + 1, (double)miss);
    }
    printf("used %zu KiB of a buffer of %zu KiB\n", tpn_peak_memory(agent.ctx) >> 10,
           sizeof agent.memory >> 10);
    return 0;
}
