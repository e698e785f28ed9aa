/* One training run that must end in the same bits on every platform, device, compiler and thread count. */
#ifndef TAPELINE_TESTS_GOLDEN_H
#define TAPELINE_TESTS_GOLDEN_H

#include <tapeline.h>

/* A change of formula or of the order of a sum changes this. Take the new value from any one platform: the
 * others then test it. */
#define GOLDEN_HASH UINT64_C(0x02dccad7ea1f1a98)

typedef struct {
    uint64_t hash; /* of every step's loss, and of the final parameters */
    double first_loss, last_loss;
} golden_result;

/* The context must be `reproducible`, and keeps any error. */
golden_result golden_run(tpn_context *ctx);
golden_result golden_run_compiled(tpn_context *ctx);

/* ---- The parts of a run ---- */

enum { GOLDEN_STEPS = 8, GOLDEN_OUTPUTS = 9 };

typedef struct {
    tpn_params *params;
    tpn_optimizer *adam;
    tpn_layer first, second, hidden, output;
    tpn_tensor patterns, outputs[GOLDEN_OUTPUTS]; /* a step's loss, and then the parameters */
} golden_model;

golden_model golden_begin(tpn_context *ctx);
void golden_step(void *model);
void golden_note(golden_result *result, int step, const tpn_tensor *outputs);

#endif
