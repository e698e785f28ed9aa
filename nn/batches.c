/* Shuffled batches. An epoch's order is a permutation that any part of can be computed alone. */
#include "src/compute.h"
#include "tapeline/training.h"

int64_t tpn_batches_per_epoch(const tpn_batches *batches) {
    if (!batches || batches->rows < 1 || batches->batch_size < 1) return 0;
    return batches->rows / batches->batch_size + (!batches->drop_last && batches->rows % batches->batch_size);
}

tpn_tensor tpn_batch_indices(tpn_context *ctx, const tpn_batches *batches, int64_t step) {
    if (!begin_call(ctx, "batch_indices")) return failed(ctx);
    if (!batches) return handle_of(ctx, tpn_fail(ctx, TPN_ERROR_ARGUMENT, "batches is NULL"));
    int64_t rows = batches->rows, size = batches->batch_size, per_epoch = tpn_batches_per_epoch(batches);
    if (per_epoch == 0)
        return handle_of(ctx, tpn_fail(ctx, TPN_ERROR_ARGUMENT, "%lld rows make no batch of %lld",
                                       (long long)rows, (long long)size));
    if (step < 0) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the step must be 0 or more, not %lld", (long long)step);
    if (!tpn_new_layout(ctx, TPN_SHAPE(rows))) return failed(ctx);

    int64_t first = step % per_epoch * size;
    int64_t key = (int64_t)scramble(skip_draws((int64_t)scramble(batches->seed), step / per_epoch));
    const layout *l = tpn_new_layout(ctx, TPN_SHAPE(least_i64(size, rows - first)));
    tensor *places = tpn_map(ctx, TPN_I64, FORMULA_add, TPN_I64, INPUTS(OFFSETS(l), INTEGER(first)));
    inputs in = INPUTS(INTEGER(key), places, INTEGER(rows));
    return handle_of(ctx, tpn_map_into(ctx, places, FORMULA_shuffled, TPN_I64, in));
}
