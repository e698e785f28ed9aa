/* Data sets laid out as MNIST and Fashion-MNIST are. */
#ifndef SUPPORT_MNIST_H
#define SUPPORT_MNIST_H

#include <tapeline.h>

typedef struct {
    int64_t count;
    tpn_tensor images; /* TPN_U8 [count, 28, 28] */
    tpn_tensor labels; /* TPN_I64 [count] */
} dataset;

/* Loads the part called "train" or "t10k" from a folder, gzipped or not. Exits with a message if it
 * cannot. */
dataset load_mnist(tpn_context *ctx, const char *folder, const char *part);

/* Memory for a batch, which a captured step can read. */
dataset make_batch(tpn_context *ctx, int64_t count);

/* Copies some rows of the data into a batch. Any rows left over are labelled TPN_IGNORE_LABEL. */
void fill_batch(dataset batch, dataset data, tpn_tensor rows);

/* Images as a network takes them: float32 [count, 1, 28, 28], from 0 to 1. */
tpn_tensor to_pixels(tpn_tensor images);

/* The share of the images whose best score is for the right class. predict(net, pixels) gives the scores. */
double accuracy(dataset data, tpn_tensor (*predict)(const void *net, tpn_tensor pixels), const void *net);

#endif
