/* Tapeline's side of the benchmark. It uses the public API alone; compare.py drives it, and checks each
 * result against PyTorch's on the same data. */
#ifndef BENCH_H
#define BENCH_H

#include <tapeline.h>

enum { MAX_ARGUMENTS = 4, MAX_RESULTS = 2, VOCABULARY = 96 };

typedef struct {
    tpn_context *ctx;
    int threads;     /* 0 for every core */
    int64_t side;    /* of the square matrix that the ops take */
    double seconds;  /* to spend on one measurement */
    tpn_tensor pool; /* the random numbers that both sides draw on */
    int64_t cursor;
} bench;

/* The best time of one step, and a fingerprint of what it computed: the results' dot product with random
 * numbers, and their 2-norm. */
typedef struct {
    double seconds, checksum, norm;
} measurement;

/* Builds its inputs from the numbers in a request, and measures. */
typedef measurement workload(bench *b, const double *arguments);
workload *find_workload(const char *name); /* NULL if there is none */

/* What the processor can do: the time of one floating-point operation, and of reading one byte. */
workload fma_floor, read_floor;

/* Arguments: the batch size, and one of these. */
enum { INFERENCE, TRAINING, REPLAYED_TRAINING };
workload tiny_mlp, mnist_mlp, odd_mlp, mnist_cnn, odd_cnn, small_gpt;

/* Arguments: the number of points, and the radius. */
workload radius_search;

/* In bytes, for the GPT or else the CNN. */
size_t peak_of_training(tpn_device device, bool is_gpt, int64_t batch);

/* Fills the pool with float32 numbers uniform in (-1, 1), none of them 0. */
void fill_pool(bench *b);

/* A copy of the next numbers in the pool. */
tpn_tensor draw(bench *b, tpn_shape shape);

/* The work to time. It runs in a scope of its own, and leaves one or more results. */
typedef void step(void *state, tpn_tensor *results);

/* Fingerprints the results of step number `checked`, counted from 1, and then times further steps. */
measurement measure(bench *b, step *run, void *state, int checked);

#endif
