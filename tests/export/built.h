/* Exports a plan, compiles that with warnings as errors, and loads it. The compiler and its flags are those
 * in the variable TPN_EXPORT_CC, or else "cc -O1". */
#ifndef TAPELINE_TESTS_EXPORT_BUILT_H
#define TAPELINE_TESTS_EXPORT_BUILT_H

#include "tests/harness.h"

typedef struct {
    const char *header, *source; /* as they were written */
    void *state;                 /* which has been set by NAME_init */
    int (*step)(void *state, void **arrays);
    int input_count, output_count;
    const tpn_tensor *outputs;
} built;

/* The outputs are the plan's. */
built build_export(tpn_plan plan, tpn_export_options options, int output_count, const tpn_tensor *outputs);

/* Runs a step on the values of these tensors. If it returns 0, results[] gets its outputs, in ctx. */
int run_export(const built *b, const tpn_tensor *inputs, tpn_tensor *results);

#endif
