/* Data sets laid out as MNIST and Fashion-MNIST are. */
#ifndef SUPPORT_MNIST_H
#define SUPPORT_MNIST_H

#include <tapeline.h>

typedef struct {
    int64_t count;
    tpn_tensor images; /* TPN_U8 [count, 28, 28] */
    tpn_tensor labels; /* TPN_I64 [count] */
} dataset;

/* Loads the part called "train" or "t10k" from a folder, gzipped or not. Exits with a message if it cannot.
 */
dataset load_mnist(tpn_context *ctx, const char *folder, const char *part);

#endif
