/* The test that every change to a plan must pass: a replayed program gives the bits of the same calls. */
#ifndef TAPELINE_TESTS_PLAN_PROGRAM_H
#define TAPELINE_TESTS_PLAN_PROGRAM_H

#include "tests/harness.h"

enum { MAX_PROGRAM_INPUTS = 4, MAX_PROGRAM_OUTPUTS = 16 };

typedef struct {
    /* Sets out[0], out[1], .. from the inputs, in their context, and returns how many it set. It may write to
     * the inputs and draw random numbers, but must make the same calls each time. */
    int (*run)(const void *user, const tpn_tensor *in, tpn_tensor *out);
    const void *user;
    int input_count;
    tpn_tensor examples[MAX_PROGRAM_INPUTS]; /* the first inputs; later ones have their shapes and dtypes */
} program;

/* Captures the program in ctx. Then, for several inputs, of which the last hold zeros, NaN and
 * infinities, expects a replay to give the outputs of calls in another context, and to leave the same inputs.
 * Returns the fraction of the first replay's output elements that are finite and not 0. */
double expect_replays_as_called(const program *p);

#endif
