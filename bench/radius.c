/* Radius search among points that are uniform in the unit cube. radius.py has SciPy's twin. */
#include "bench/bench.h"

enum { MAX_NEIGHBORS = 32 };

typedef struct {
    tpn_tensor points;
    double radius;
} search;

/* Leaves each point's count, and the index of the nearest but itself. */
static void search_step(void *state, tpn_tensor *results) {
    const search *s = state;
    tpn_neighbors near = tpn_radius(s->points, s->points, s->radius, MAX_NEIGHBORS, NULL);
    results[0] = tpn_cast(near.counts, TPN_F32);
    results[1] = tpn_cast(tpn_slice(near.indices, 1, 1, 2, 1), TPN_F32);
}

measurement radius_search(bench *b, const double *arguments) {
    tpn_tensor centred = draw(b, TPN_SHAPE((int64_t)arguments[0], 3));
    search s = {tpn_add_scalar(tpn_mul_scalar(centred, 0.5), 0.5), arguments[1]};
    return measure(b, search_step, &s, 1);
}
