/* The data, the fingerprint and the clock. measure.py does the same for the peers. */
#include "bench/bench.h"

#include <math.h>
#include <stdlib.h>

#include "examples/support/clock.h"
#include "examples/support/fail.h"

enum { STARTS = 1000003 };               /* the places in the pool where a draw may start */
static const double SHORTEST_RUN = 5e-3; /* seconds: long beside the wait for a GPU at its end */

void fill_pool(bench *b) {
    b->pool = tpn_zeros(b->ctx, TPN_F32, TPN_SHAPE(b->side * b->side + STARTS));
    tpn_scope scope = tpn_begin(b->ctx);
    tpn_tensor uniform = tpn_rand(b->ctx, TPN_F32, tpn_shape_of(b->pool));
    tpn_copy(b->pool, tpn_add_scalar(tpn_mul_scalar(uniform, 2), 0x1p-24 - 1));
    tpn_end(scope);
}

static tpn_tensor next_numbers(bench *b, tpn_shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++)
        count *= shape.dim[i];
    tpn_tensor numbers = tpn_slice(b->pool, 0, b->cursor, b->cursor + count, 1);
    b->cursor = (b->cursor + count) % STARTS;
    return tpn_reshape(numbers, shape);
}

float *read_floats(tpn_tensor t) {
    fail_on_error(t.ctx);
    size_t bytes = (size_t)tpn_numel(t) * sizeof(float);
    float *numbers = malloc(bytes);
    if (!numbers) fail("out of memory for %zu bytes of the pool", bytes);
    tpn_read(t, numbers, bytes);
    fail_on_error(t.ctx);
    return numbers;
}

tpn_tensor draw(bench *b, tpn_shape shape) {
    if (!b->weighing) return tpn_clone(next_numbers(b, shape));
    float *numbers = read_floats(next_numbers(b, shape)); /* the pool is in another context */
    tpn_tensor copy = tpn_from(b->ctx, TPN_F32, shape, numbers);
    free(numbers);
    return copy;
}

static measurement fingerprint(bench *b, const tpn_tensor *results) {
    measurement m = {.peak = tpn_peak_memory(b->ctx)};
    for (int i = 0; i < MAX_RESULTS && tpn_valid(results[i]); i++) {
        tpn_tensor result = tpn_detach(results[i]);
        tpn_tensor weights = tpn_cast(draw(b, tpn_shape_of(result)), tpn_dtype_of(result));
        m.checksum += tpn_item(tpn_sum(tpn_mul(result, weights), TPN_ALL));
        m.norm = hypot(m.norm, tpn_item(tpn_norm(result, 2, TPN_ALL)));
    }
    return m;
}

static double time_steps(const bench *b, step *run, void *state, int64_t steps) {
    tpn_tensor results[MAX_RESULTS];
    tpn_sync(b->ctx);
    double began = seconds_now();
    for (int64_t i = 0; i < steps; i++) {
        tpn_scope scope = tpn_begin(b->ctx);
        run(state, results);
        tpn_end(scope);
    }
    tpn_sync(b->ctx);
    double seconds = seconds_now() - began;
    fail_on_error(b->ctx);
    return seconds;
}

measurement measure_once(bench *b, step *run, void *state) {
    tpn_tensor results[MAX_RESULTS] = {0};
    tpn_scope scope = tpn_begin(b->ctx);
    tpn_sync(b->ctx);
    double began = seconds_now();
    run(state, results);
    tpn_sync(b->ctx);
    double seconds = seconds_now() - began;
    measurement m = fingerprint(b, results);
    m.seconds = seconds;
    tpn_end(scope);
    return m;
}

measurement measure(bench *b, step *run, void *state, int checked) {
    time_steps(b, run, state, checked - 1);
    measurement m = measure_once(b, run, state);
    m.seconds = HUGE_VAL;
    int64_t steps = 1;
    double deadline = seconds_now() + b->seconds;
    do {
        double seconds = time_steps(b, run, state, steps);
        m.seconds = fmin(m.seconds, seconds / (double)steps);
        if (seconds < SHORTEST_RUN) steps *= 2;
    } while (seconds_now() < deadline);
    return m;
}
