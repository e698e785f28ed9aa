/* Tapeline's side of the benchmark. It uses the public API alone; compare.py drives it, and checks each
 * result against PyTorch's on the same data. */
#ifndef BENCH_H
#define BENCH_H

#include <tapeline.h>

#include "examples/models/cnn.h"
#include "examples/models/gpt.h"

enum { MAX_ARGUMENTS = 4, MAX_RESULTS = 2 };

#define ODD_CNN ((cnn_sizes){.channels = 3, .side = 27, .filters = {13, 29}, .classes = 7})
#define WIDE_CNN ((cnn_sizes){.channels = 3, .side = 32, .filters = {64, 128, 256}, .classes = 10})
#define BENCH_GPT SMALL_GPT(96)
#define NANO_GPT ((gpt_sizes){.blocks = 6, .width = 384, .heads = 6, .context = 256, .vocabulary = 65})

typedef struct {
    tpn_context *ctx;
    tpn_config config; /* which opened it */
    int64_t side;      /* of the square matrix that the ops take */
    double seconds;    /* to spend on one measurement */
    tpn_tensor pool;   /* the random numbers that both sides draw on */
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
workload tiny_mlp, mnist_mlp, odd_mlp, mnist_cnn, odd_cnn, wide_cnn, small_gpt, nano_gpt;

/* Arguments: the number of points, and the radius. */
workload radius_search;

/* In bytes, for the model cnn, gpt or nano. */
size_t peak_of_training(const tpn_config *config, const char *model, int64_t batch);

/* Fills the pool with float32 numbers uniform in (-1, 1), none of them 0. */
void fill_pool(bench *b);

/* A copy of the next numbers in the pool. */
tpn_tensor draw(bench *b, tpn_shape shape);

/* The work to time. It runs in a scope of its own, and leaves one or more results. */
typedef void step(void *state, tpn_tensor *results);

/* Fingerprints the results of step number `checked`, counted from 1, and then times further steps. */
measurement measure(bench *b, step *run, void *state, int checked);

#endif
