/* The table of loops for one instruction set and one compute type. Undefines the names that loops.inc
 * gave. */

#include "backends/cpu/convert_loops.inc"
#include "backends/cpu/map_loop.inc"
#include "backends/cpu/reduce_loops.inc"

FORMULAS(DEFINE_MAP_LOOP)
REDUCTIONS(DEFINE_REDUCE_LOOPS)

#ifndef INTEGERS
TARGET static void LOOP(update)(const command *c, step_counter counter, int64_t n, void *weight,
                                const void *gradient, void *mean, void *square) {
    F(update_terms)
    t = F(prepare_update)((update_rule)c->code, *c->update.settings, *c->update.rate, counter);
    real *w = weight, *m = mean, *v = square;
    const real *g = gradient;
    if (c->code == UPDATE_SGD) {
        SIMD for (int64_t i = 0; i < n; i++) w[i] = F(update_weight)(UPDATE_SGD, t, w[i], g[i], NULL, NULL);
    } else if (c->code == UPDATE_MOMENTUM) {
        SIMD for (int64_t i = 0; i < n; i++) {
            w[i] = F(update_weight)(UPDATE_MOMENTUM, t, w[i], g[i], m + i, NULL);
        }
    } else {
        SIMD for (int64_t i = 0; i < n; i++) {
            w[i] = F(update_weight)(UPDATE_ADAM, t, w[i], g[i], m + i, v + i);
        }
    }
}
#endif

static const loops LOOP(loops) = {
    .load = LOOP(load),
    .store = LOOP(store),
    .shared_map = LOOP(shared_map),
    .map = {FORMULAS(MAP_ENTRY)},
    .reduce = {REDUCTIONS(REDUCE_ENTRY)},
    .reset = LOOP(reset),
    .add_lanes = LOOP(add_lanes),
    .sum_columns = IS_COMPACT ? NULL : LOOP(sum_columns),
#ifndef INTEGERS
    .update = LOOP(update),
#endif
};

#undef real
#undef ORDINAL
#undef F
#undef LOOP
#undef FORMULAS
#undef REDUCTIONS
#undef TOTAL
#undef TOTAL_F
