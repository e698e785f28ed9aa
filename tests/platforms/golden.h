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

#endif
