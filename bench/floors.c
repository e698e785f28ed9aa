/* The processor's limits: multiply-adds with nothing to wait for, and reading a matrix once. This file is
 * compiled so that a * b + c fuses. */
#include "bench/bench.h"

#include <math.h>
#include <string.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "examples/support/clock.h"

/* Enough independent chains to hide an FMA's latency, and few enough to stay in registers. Reading from
 * several places at once keeps more loads in flight. */
enum { CHAINS = 12, LINKS = 1 << 20, STREAMS = 4 };

typedef float loop(const float *data, int64_t count);

/* The two loops, on vectors of so many floats. Each returns a sum, so that the compiler must do the work. */
#define DEFINE_LOOPS(lanes)                                                     \
    typedef float vector##lanes __attribute__((vector_size(4 * (lanes))));      \
    TARGET_##lanes static float fma##lanes(const float *data, int64_t links) {  \
        vector##lanes chains[CHAINS];                                           \
        for (int64_t c = 0; c < CHAINS; c++)                                    \
            chains[c] = (vector##lanes){0} + data[c];                           \
        for (int64_t link = 0; link < links; link++)                            \
            for (int c = 0; c < CHAINS; c++)                                    \
                chains[c] = chains[c] * 0.5F + 1.0F;                            \
        for (int c = 1; c < CHAINS; c++)                                        \
            chains[0] += chains[c];                                             \
        return total(lanes, (vector##lanes[]){chains[0]});                      \
    }                                                                           \
    TARGET_##lanes static float read##lanes(const float *data, int64_t count) { \
        vector##lanes sums[STREAMS] = {0};                                      \
        for (int64_t i = 0; i + (lanes) <= count / STREAMS; i += (lanes))       \
            for (int64_t s = 0; s < STREAMS; s++) {                             \
                vector##lanes next;                                             \
                memcpy(&next, data + s * (count / STREAMS) + i, sizeof next);   \
                sums[s] += next;                                                \
            }                                                                   \
        for (int s = 1; s < STREAMS; s++)                                       \
            sums[0] += sums[s];                                                 \
        return total(lanes, (vector##lanes[]){sums[0]});                        \
    }

static float total(int lanes, const void *vector) {
    float sum = 0;
    for (int i = 0; i < lanes; i++)
        sum += ((const float *)vector)[i];
    return sum;
}

#define TARGET_4
DEFINE_LOOPS(4)
#ifdef __x86_64__
#define TARGET_8 __attribute__((target("avx2,fma")))
#define TARGET_16 __attribute__((target("avx512f")))
DEFINE_LOOPS(8)
DEFINE_LOOPS(16)
#endif

typedef struct {
    int lanes;
    loop *fma, *read;
} loops;

static loops widest_loops(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return (loops){16, fma16, read16};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return (loops){8, fma8, read8};
#endif
    return (loops){4, fma4, read4};
}

static int thread_count(const bench *b) {
#ifdef _OPENMP
    return b->config.threads ? b->config.threads : omp_get_num_procs();
#else
    (void)b;
    return 1;
#endif
}

/* The best time in which every thread runs the loop, each `stride` further into the pool, over `units`. */
static measurement time_loop(const bench *b, loop *run, int64_t count, int64_t stride, double units) {
    const float *data = tpn_data(b->pool);
    int threads = thread_count(b);
    measurement m = {.seconds = HUGE_VAL};
    double deadline = seconds_now() + b->seconds;
    do {
        float sum = 0;
        double began = seconds_now();
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
#endif
        for (int t = 0; t < threads; t++)
            sum += run(data + t * stride, count);
        m.seconds = fmin(m.seconds, (seconds_now() - began) / units);
        m.checksum = sum;
    } while (seconds_now() < deadline);
    return m;
}

measurement fma_floor(bench *b, const double *arguments) {
    (void)arguments;
    loops widest = widest_loops();
    return time_loop(b, widest.fma, LINKS, 0, 2.0 * CHAINS * LINKS * widest.lanes * thread_count(b));
}

measurement read_floor(bench *b, const double *arguments) {
    (void)arguments;
    int64_t share = b->side * b->side / thread_count(b);
    return time_loop(b, widest_loops().read, share, share, 4.0 * (double)share * thread_count(b));
}
