/* A convolutional classifier: stages of a 3x3 convolution, ReLU and 2x2 pooling, and then a linear layer. */
#ifndef MODELS_CNN_H
#define MODELS_CNN_H

#include <tapeline.h>

enum { CNN_MAX_STAGES = 3 };

typedef struct {
    int64_t channels, side;          /* of the square images */
    int64_t filters[CNN_MAX_STAGES]; /* of each stage, and 0 after the last */
    int64_t classes;
} cnn_sizes;

#define MNIST_CNN ((cnn_sizes){.channels = 1, .side = 28, .filters = {16, 32}, .classes = 10})

typedef struct {
    int stages;
    tpn_layer conv[CNN_MAX_STAGES], output;
} cnn;

cnn make_cnn(tpn_params *params, cnn_sizes sizes);

/* Images [n, channels, side, side] to a score for each class [n, classes]. */
tpn_tensor run_cnn(const cnn *net, tpn_tensor images);

#endif
