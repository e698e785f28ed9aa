/* Trains the tiny learner with no Tapeline, on anything that has a C compiler. export_learner writes the two
 * files that it needs:
 *
 *     cc -O2 -iquote . examples/learner/firmware.c learner.c -lm */
#include "learner.h"
#include "task.h"

int main(void) {
    static learner_state state;
    task t = NEW_TASK;
    learner_init(&state);
    for (int step = 0; step < STEPS; step++) {
        draw_readings(&t);
        if (learner_step(&state, t.readings, t.readings, t.prediction, &t.loss) != 0) return 1;
        note_step(&t, step);
    }
    print_outcome(&t);
    return 0;
}
