/* Tapeline's side of the benchmark. It uses the public API alone; compare.py drives it, and checks each
 * result against the peers' on the same data. */
#ifndef BENCH_H
#define BENCH_H

#include <tapeline.h>

enum { MAX_ARGUMENTS = 4, MAX_RESULTS = 3 };

typedef struct {
    tpn_context *ctx;
    tpn_config config; /* which opened it */
    int64_t side;      /* of the square matrix that the ops take */
    double seconds;    /* to spend on one measurement */
    tpn_tensor pool;   /* the random numbers that all sides draw on */
    int64_t cursor;
    bool weighing; /* the context is this workload's own, so its peak memory is the workload's */
    bool prints_plans;
} bench;

/* The best time of one step, and a fingerprint of what it computed: the results' dot product with random
 * numbers, and their 2-norm. */
typedef struct {
    double seconds, checksum, norm;
    size_t peak; /* of the context's memory, before the fingerprint was taken */
} measurement;

/* Builds its inputs from the numbers in a request, and measures. */
typedef measurement workload(bench *b, const double *arguments);
workload *find_workload(const char *name); /* NULL if there is none */

/* What the processor can do: the time of one floating-point operation, and of reading one byte. */
workload fma_floor, read_floor;

/* Arguments: the batch size, whether to train, and one of these. With COMPILING, the second is how many
 * training steps are compiled as one, and the time is that of compiling them. */
enum { EAGER, COMPILED, EXPORTED, COMPILING };
workload tiny_mlp, mnist_mlp, odd_mlp, mnist_cnn, odd_cnn, wide_cnn, small_gpt, nano_gpt;

/* Arguments: the number of points, and the radius. */
workload radius_search;

/* The costs that must grow no faster than the job. costs.c gives their arguments. */
workload attention, convolution, distances, new_embedding, embedding_gradient, new_parameters, sampling,
    large_linear;

/* robotics.c gives their arguments. */
workload arm_jacobian, calibration_jacobian, solves;

/* Fills the pool with float32 numbers uniform in (-1, 1), none of them 0. */
void fill_pool(bench *b);

/* A copy of the next numbers in the pool. */
tpn_tensor draw(bench *b, tpn_shape shape);

/* A float32 tensor's elements, on the host. The caller frees them. */
float *read_floats(tpn_tensor t);

/* The work to time. It runs in a scope of its own, and leaves one or more results. */
typedef void step(void *state, tpn_tensor *results);

/* Fingerprints the results of step number `checked`, counted from 1, and then times further steps. */
measurement measure(bench *b, step *run, void *state, int checked);

/* A plan of one or two inputs and one output, as exported C. Without a second input, that one is ignored. */
typedef struct {
    void *library, *state;
    int (*step)(void *state, const void *first, const void *second, void *output);
} exported_step;

exported_step build_exported(tpn_plan plan, int input_count, const tpn_tensor *inputs);
void free_exported(exported_step e);

/* For a step that takes memory until tpn_close: times and fingerprints its first run. */
measurement measure_once(bench *b, step *run, void *state);

#endif
