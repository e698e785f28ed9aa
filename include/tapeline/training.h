/* The tools around a training loop. None of them waits for the device, or is recorded on the tape. */
#ifndef TAPELINE_TRAINING_H
#define TAPELINE_TRAINING_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Takes all the gradients, but for frozen parameters', as one vector, and scales it by exactly max_norm /
 * norm if its p-norm exceeds max_norm. Any p but NaN; max_norm >= 0. As in tpn_renorm, infinite entries count
 * as equal, and one NaN makes all NaN. Returns the norm from before: a float32 scalar, or float64 if a
 * gradient is. */
TPN_API tpn_tensor tpn_clip_grad_norm(tpn_params *params, double max_norm, double p);

/* average = lerp(average, params, weight), pair by pair in the order that they were added, for a weight from
 * 0 to 1: 1 copies, and 1 - decay after each step keeps a moving average. A pair has one shape, and may have
 * two float dtypes. Buffers are averaged too, but integer ones are copied. */
TPN_API tpn_status tpn_params_lerp(tpn_params *average, const tpn_params *params, double weight);

/* ---- Shuffled batches. Each epoch visits the rows once, in an order of its own. ---- */

typedef struct {
    int64_t rows, batch_size;
    uint64_t seed;
    bool drop_last; /* leave out an epoch's last batch if it is short */
} tpn_batches;

/* 0 if there are no rows or the batch size is under 1. */
TPN_API int64_t tpn_batches_per_epoch(const tpn_batches *batches);

/* The TPN_I64 row numbers of one batch, for tpn_take. Steps count from 0, on through the epochs. The result
 * depends on the arguments alone, so a resumed run needs only its step, and processes agree without a
 * word. */
TPN_API tpn_tensor tpn_batch_indices(tpn_context *ctx, const tpn_batches *batches, int64_t step);

/* ---- Sampling ---- */

/* Zero means default. */
typedef struct {
    int64_t top_k; /* draw among that many of the largest logits; ties go to the first */
    double top_p;  /* then among the fewest of the likeliest whose probabilities add up to this; at most 1 */
} tpn_sample_options;

/* Draws a class from softmax(logits / temperature) for each row: [.., classes] gives TPN_I64 [..].
 * Temperature 0 picks the first largest. A logit of -inf is never drawn; a row that has no other, or that
 * holds a NaN, gives -1. The options may be NULL. */
TPN_API tpn_tensor tpn_sample(tpn_tensor logits, double temperature, const tpn_sample_options *options);

#ifdef __cplusplus
}
#endif

#endif
